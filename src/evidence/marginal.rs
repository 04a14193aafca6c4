//! The marginal likelihood, by IS² (Tran, Scharth, Pitt & Kohn) or by bridge sampling.
//!
//! What the subjects share is drawn from a proposal. Given each draw, fresh particles estimate each subject's
//! evidence without bias, so the weights are independent and their spread holds all of the error.
//!
//! Under switching, the posterior has one copy for each naming of the states. The proposal covers the copy that
//! the run reports. Draws nearer another copy get no weight, and the rest are multiplied by the number of copies.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::annealed::Annealed;
use super::estimators::Constant;
use super::proposal::Proposal;
use super::result::{Estimator, Evidence, EvidenceOptions, combined};
use super::rounds::Aim;
use super::weights::Weights;
use crate::draws::Draws;
use crate::engine::{Engine, Grid, Guides};
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::math::stats::{mean, variance};
use crate::model::{Model, State};

const FEWEST_DRAWS: usize = 200;
const MOST_DRAWS: usize = 8000;

pub fn estimate(model: &Model, draws: &Draws, options: &EvidenceOptions) -> Result<Evidence> {
    if !(options.standard_error > 0.0 && options.minutes > 0.0 && options.minutes <= 1e6) {
        return Err(error!("the standard error and the time limit must be above zero"));
    }
    if options.method == Some(Estimator::Bridge) && !model.walks.laws.is_empty() {
        return Err(error!("bridge sampling does not suit coefficients that take a step on every trial")
            .help("use `is2`"));
    }
    let too_few = || {
        error!("the run has too few distinct draws to shape a proposal")
            .help(format!("fit with at least {FEWEST_DRAWS} draws in all"))
    };
    if draws.total() < FEWEST_DRAWS {
        return Err(too_few());
    }
    let (key, started, allowed) =
        (Key::new(options.seed), Instant::now(), Duration::from_secs_f64(60.0 * options.minutes));
    let mut stream = key.named("draws").stream();
    let states: Vec<State> =
        draws.spread(MOST_DRAWS).map(|row| model.state_of(&row, &mut stream)).collect::<Result<_>>()?;
    let guides = Guides::fit(model, &states, draws.chains(), key.named("guides"))?;
    let column = |index: usize| draws.column(index).concat();
    let reference = (0..model.mean_coordinates().len())
        .map(column)
        .map(|values| (mean(&values), 1.0 / variance(&values)))
        .collect_vec();
    let weights = |proposal, units| Weights {
        model,
        guides: &guides,
        proposal,
        annealed: None,
        units,
        reference: &reference,
        particles: *super::weights::PARTICLES.start(),
    };

    let mut doubtful = None;
    if let Guides::Charted(atlas) = &guides
        && options.method != Some(Estimator::Bridge)
        && let Some(annealed) = Annealed::fit(model, atlas, &states, &mut stream)
    {
        let weights = Weights { annealed: Some(&annealed), ..weights(None, 0..model.units.len()) };
        let may_fall_back = options.method.is_none() && annealed.may_collapse();
        let deadline = started + allowed / if may_fall_back { 2 } else { 1 };
        let evidence = Aim { draws: &states, options, deadline }.estimate(weights, key);
        if evidence.reliable || !may_fall_back {
            return Ok(evidence);
        }
        doubtful = Some(evidence);
    }
    if model.has_level() {
        // The bridge needs draws that the proposal has not seen: the last third of each chain.
        let length = states.len().div_ceil(draws.chains());
        let (seen, unseen): (Vec<_>, Vec<_>) =
            states.into_iter().enumerate().partition_map(|(index, state)| {
                if 3 * (index % length) < 2 * length {
                    itertools::Either::Left(state)
                } else {
                    itertools::Either::Right(state)
                }
            });
        let proposal =
            Proposal::fit(model, &seen, &mut key.named("proposal").stream()).ok_or_else(too_few)?;
        let aim = Aim { draws: &unseen, options, deadline: started + allowed };
        let evidence = aim.estimate(weights(Some(&proposal), 0..model.units.len()), key);
        return Ok(doubtful
            .filter(|annealed| !evidence.reliable && annealed.effective_size > evidence.effective_size)
            .unwrap_or(evidence));
    }
    let count = model.units.len();
    let each =
        EvidenceOptions { standard_error: options.standard_error / (count as f64).sqrt(), ..options.clone() };
    let aim = Aim { draws: &states, options: &each, deadline: started + allowed };
    let all = (0..count).map(|unit| (weights(None, unit..unit + 1), key.branch(unit)));
    Ok(combined(model, aim.estimate_each(all)))
}

/// The evidence by sums over a grid, if one is fine enough for every unit.
pub fn summed(model: &Model) -> Option<Evidence> {
    let own = |unit| {
        let grid = Grid::solve(model, unit)?;
        let constant = Constant {
            log_value: grid.log_evidence,
            standard_error: grid.error,
            effective: f64::INFINITY,
            pareto_k: None,
        };
        Some(Evidence::new(constant, Estimator::Grid))
    };
    Some(combined(model, model.units.iter().map(own).collect::<Option<_>>()?))
}

/// The evidence by sums if a run's draws came from a grid, and otherwise by weights.
pub fn of_run(model: &Model, engine: Engine, draws: &Draws, options: &EvidenceOptions) -> Result<Evidence> {
    let summed = (engine == Engine::Grid && options.method.is_none()).then(|| summed(model));
    summed.flatten().map_or_else(|| estimate(model, draws, options), Ok)
}
