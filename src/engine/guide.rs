//! Unbiased estimates of each subject's evidence given what the subjects share, guided by a finished run.

use itertools::Itertools;
use rayon::prelude::*;

use super::modes::Atlas;
use super::particles::{Particles, Plan};
use super::subject::{Conditional, Subject};
use super::tuning::Tuning;
use super::walks::Guide;
use crate::error::Result;
use crate::math::banded::Gaussian;
use crate::math::random::{Key, Stream};
use crate::model::{Detail, Model, State};

/// A coarse likelihood is used if its error varies by less than this over the posterior.
const LARGEST_COARSE_ERROR: f64 = 0.5;
/// With blocks, this many values of the lasting coefficients share the particles.
const TAILS_WITH_BLOCKS: usize = 8;
/// An island counts as this many particles.
const ISLAND: usize = 32;
/// How many draws a stand-in is fitted at, and how many an atlas.
const PROBED: usize = 48;
const CHARTED: usize = 2000;

pub enum Guides<'a> {
    /// A stand-in for each unit's likelihood, and the detail that its particles use.
    Normal(&'a Model, Vec<(Tuning, Detail)>),
    /// Under switching, each unit's modes.
    Charted(Atlas<'a>),
    /// Under walks, each unit's filters. Their particles come in islands.
    Filtered(Vec<Guide<'a>>),
}

impl<'a> Guides<'a> {
    /// Fits the guides to the draws of some chains, one after another.
    pub fn fit(model: &'a Model, draws: &[State], chains: usize, key: Key) -> Result<Self> {
        let spread = |count: usize| draws.iter().step_by(draws.len().div_ceil(count));
        if !model.walks.laws.is_empty() {
            let prior = model.priors(&draws[draws.len() / 2].level)?;
            let guide = |(index, unit): (usize, _)| {
                let own = spread(CHARTED).map(|state| state.units[index].clone()).collect_vec();
                Guide::fit(model, unit, prior.of(index), &own, unit.timeline().length, key.branch(index))
            };
            return Ok(Self::Filtered(model.units.par_iter().enumerate().map(guide).collect()));
        }
        if model.layout.exchanges() && model.has_ties() {
            return Err(crate::error::error!(
                "there is no evidence for shared coefficients beside states that can be exchanged"
            )
            .help("use `loo`, or remove `shared`"));
        } else if model.layout.exchanges() {
            let draws = spread(CHARTED).cloned().collect_vec();
            let chains = draws.chunks(draws.len().div_ceil(chains)).map(<[State]>::to_vec).collect_vec();
            return Atlas::survey(model, &chains, key).map(Self::Charted);
        }
        let draws: Vec<_> =
            spread(PROBED).map(|state| Ok((state, model.priors(&state.level)?))).collect::<Result<_>>()?;
        let fit = |index: usize| {
            let unit = &model.units[index];
            let target = |draw: usize| Conditional {
                model,
                unit,
                detail: Detail::Coarse,
                prior: draws[draw].1.of(index),
            };
            let mut tuning = Subject::new(&target(0), &draws[0].0.units[index]).tuning;
            let mut errors = Vec::new();
            // The first round only finds the scales that the second needs.
            for round in [&draws[..draws.len().min(3)], &draws] {
                for (draw, (state, _)) in round.iter().enumerate() {
                    let local = target(draw).local(unit.position(&state.units[index]));
                    if local.is_finite() {
                        tuning.probe(&target(draw), &target(draw).with_group(&local));
                        errors.push(target(draw).excess(&local));
                    }
                }
                tuning.adopt(&target(0));
            }
            let close =
                unit.has_coarse() && crate::math::stats::variance(&errors).sqrt() < LARGEST_COARSE_ERROR;
            (tuning, if close { Detail::Coarse } else { Detail::Exact })
        };
        Ok(Self::Normal(model, (0..model.units.len()).into_par_iter().map(fit).collect()))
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
        let (model, (tuning, detail)) = match self {
            Self::Charted(atlas) => return atlas.charts[index].log_evidence(prior, retained, count, stream),
            Self::Filtered(guides) => {
                return guides[index].log_evidence(prior, count.div_ceil(ISLAND), stream);
            }
            Self::Normal(model, units) => (model, &units[index]),
        };
        let unit = &model.units[index];
        let Some(particles) = Particles::new(Conditional { model, unit, detail: *detail, prior }, tuning)
        else {
            return f64::NEG_INFINITY;
        };
        let tails = match model.lasting_start() {
            0 => count,
            start if start == model.layout.size() => 1,
            _ => TAILS_WITH_BLOCKS,
        };
        let outcome =
            particles.run(retained, Plan { tails, paths: (count / tails).max(2), reach: None }, stream);
        if *detail == Detail::Exact || !outcome.log_evidence.is_finite() {
            return outcome.log_evidence;
        }
        // One particle, drawn by its weight, carries the correction for the coarse likelihood.
        let at =
            |detail| model.log_likelihood(&unit.series, detail, retained.unwrap_or(&outcome.vector), None);
        outcome.log_evidence + at(Detail::Exact) - at(Detail::Coarse)
    }
}
