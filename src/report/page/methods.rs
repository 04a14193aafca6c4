//! A paragraph for a methods section.

use itertools::Itertools;

use crate::engine::{Engine, FitOptions};
use crate::model::Model;
use crate::report::Summary;

pub fn methods(model: &Model, summary: &Summary, options: &FitOptions, version: &str) -> String {
    let formulas = model
        .regressions
        .iter()
        .filter_map(|own| {
            Some(format!("{} ~ {} ({} link)", own.parameter.name, own.formula.as_ref()?, own.link.name()))
        })
        .join("; ");
    let prior = |row: &Vec<String>| {
        let sd = Some(&row[3])
            .filter(|own| !["", "shared"].contains(&&own[..]))
            .map(|own| format!(", with the subjects' SD {own}"));
        format!("{} ~ {}{}", row[0], row[2], sd.unwrap_or_default())
    };
    let priors = model.priors_grid().rows[1..].iter().map(prior).chain(model.other_priors()).join("; ");
    let sampler = match summary.engine {
        Engine::Hmc => "Hamiltonian Monte Carlo within Gibbs",
        Engine::Nuts => "the No-U-Turn sampler within Gibbs",
        Engine::Pmwg => "particle Metropolis within Gibbs",
        Engine::Particle => "particle Gibbs with Metropolis moves of whole paths",
        Engine::Grid => "sums over a grid",
        Engine::Map => "a Laplace approximation about its mode",
        Engine::Amortized => {
            "a neural network that was trained on the model's simulations, and is approximate"
        }
    };
    let length = match summary.warmup {
        0 => format!("{} draws", summary.chains * summary.draws),
        warmup => format!(
            "{} chains of {} draws, thinned by {}, after {warmup} iterations of warm-up",
            summary.chains, summary.draws, summary.thinning
        ),
    };
    let checks = if summary.approximate {
        String::new()
    } else {
        format!(
            " {} There were {} divergent transitions.",
            summary.verdict().lines().map(str::trim).join(" "),
            summary.divergences
        )
    };
    let text = format!(
        "We fitted {} trials of {} subject(s) with driftwalk {version}. {}. The formulas were {formulas}. The priors{}, on the link scale, were {priors}. \
         The posterior came from {sampler} ({length}; seed {}).{checks}",
        summary.trials,
        summary.subjects,
        summary.model.join(". "),
        if model.has_level() { " of the group means" } else { "" },
        options.seed,
    );
    text.replace('`', "")
}
