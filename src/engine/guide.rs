//! Unbiased estimates of each subject's evidence given what the subjects share, guided by a finished run.

use rayon::prelude::*;

use super::particles::{Particles, Plan};

use super::subject::{Conditional, Subject};
use super::tuning::Tuning;
use crate::math::banded::Gaussian;
use crate::math::elementary::log_sum_exp;
use crate::math::random::{self, Stream};
use crate::model::{Detail, Model, State};

/// A coarse likelihood is used if its error varies by less than this over the posterior.
const LARGEST_COARSE_ERROR: f64 = 0.5;
/// With blocks, this many values of the lasting coefficients share the particles.
const TAILS_WITH_BLOCKS: usize = 8;

/// A stand-in for each unit's likelihood, and the detail that its particles use.
pub struct Guides<'a> {
    model: &'a Model,
    /// Each unit has one for each labelling of its states.
    units: Vec<(Vec<Tuning>, Detail)>,
    relabellings: Vec<Vec<usize>>,
}

impl<'a> Guides<'a> {
    /// Fits the stand-ins at some draws of the posterior, each with the law that it gives a unit.
    pub fn fit(model: &'a Model, draws: &[(State, Gaussian)]) -> Self {
        let relabellings = model.layout.relabellings();
        let fit = |index: usize| {
            let unit = &model.units[index];
            let target = |prior| Conditional { model, unit, detail: Detail::Coarse, prior };
            let mut tuning = Subject::new(&target(&draws[0].1), &draws[0].0.units[index]).tuning;
            let mut errors = Vec::new();
            // The first round only finds the scales that the second needs.
            for round in [&draws[..draws.len().min(3)], draws] {
                for (state, prior) in round {
                    let local = target(prior).local(unit.position(&state.units[index]));
                    if local.is_finite() {
                        tuning.probe(&target(prior), &target(prior).with_group(&local));
                        errors.push(target(prior).excess(&local));
                    }
                }
                tuning.adopt(&target(&draws[0].1));
            }
            let close =
                unit.has_coarse() && crate::math::stats::variance(&errors).sqrt() < LARGEST_COARSE_ERROR;
            let relabelled = |from: &Vec<usize>| {
                let mut copy = tuning.clone();
                copy.relabel(from);
                copy
            };
            (
                relabellings[1..].iter().map(relabelled).chain([tuning.clone()]).collect(),
                if close { Detail::Coarse } else { Detail::Exact },
            )
        };
        Self { model, units: (0..model.units.len()).into_par_iter().map(fit).collect(), relabellings }
    }

    /// The log of an unbiased estimate of a unit's evidence under `prior`, from about `count` particles.
    ///
    /// Given a `retained` draw of the unit's posterior, it is instead distributed in proportion to its own
    /// value, as bridge sampling needs.
    pub fn log_evidence(
        &self,
        index: usize,
        prior: &Gaussian,
        retained: Option<&[f64]>,
        count: usize,
        stream: &mut Stream,
    ) -> f64 {
        let (tunings, detail) = &self.units[index];
        let target =
            Conditional { model: self.model, unit: &self.model.units[index], detail: *detail, prior };
        // The labellings share out the space, each taking what is nearest its stand-in. One that adds next to
        // nothing is visited only by chance, and then counts for more.
        let copies: Vec<_> = tunings
            .iter()
            .filter_map(|tuning| Some(Particles::new(target, tuning)?.apart_from(&self.relabellings[1..])))
            .collect();
        let whole = log_sum_exp(&copies.iter().map(Particles::approximate_evidence).collect::<Vec<_>>());
        let share = |particles: &Particles<'_>| {
            let chance = (20.0 * (particles.approximate_evidence() - whole).exp()).clamp(0.01, 1.0);
            let retained = retained.filter(|vector| particles.admits(vector));
            (retained.is_some() || random::accept(stream, chance.ln()))
                .then(|| estimate(target, particles, retained, count, stream) - chance.ln())
        };
        log_sum_exp(&copies.iter().filter_map(share).collect::<Vec<_>>())
    }
}

fn estimate(
    target: Conditional<'_>,
    particles: &Particles<'_>,
    retained: Option<&[f64]>,
    count: usize,
    stream: &mut Stream,
) -> f64 {
    let Conditional { model, unit, detail, .. } = target;
    let tails = match model.lasting_start() {
        0 => count,
        start if start == model.layout.size() => 1,
        _ => TAILS_WITH_BLOCKS,
    };

    let outcome = particles.run(retained, Plan { tails, paths: (count / tails).max(2), reach: None }, stream);
    if detail == Detail::Exact || !outcome.log_evidence.is_finite() {
        return outcome.log_evidence;
    }
    // One particle, drawn by its weight, carries the correction for the coarse likelihood.
    let at = |detail| model.log_likelihood(&unit.series, detail, retained.unwrap_or(&outcome.vector), None);
    outcome.log_evidence + at(Detail::Exact) - at(Detail::Coarse)
}
