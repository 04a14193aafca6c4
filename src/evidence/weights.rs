//! The weights of IS² and of the bridge.

use std::time::Instant;

use rayon::prelude::*;

use super::annealed::Annealed;
use super::estimators::importance;
use super::proposal::Proposal;
use crate::engine::Guides;
use crate::math::random::Key;
use crate::math::stats::{mean, permuted};
use crate::model::{Level, Model, State};
use crate::population::Group;

/// Particles are added until the variance that they give a log weight is about this.
const INNER_VARIANCE: f64 = 0.6;
pub const PARTICLES: std::ops::RangeInclusive<usize> = 32..=2000;
const ANNEALED_PARTICLES: std::ops::RangeInclusive<usize> = 500..=32_000;

/// The weights of some units, which are all of them if they share anything.
pub struct Weights<'a> {
    pub model: &'a Model,
    pub guides: &'a Guides<'a>,
    pub proposal: Option<&'a Proposal<'a>>,
    /// If there is one, it takes the place of the proposal.
    pub annealed: Option<&'a Annealed<'a>>,
    pub units: std::ops::Range<usize>,
    /// The posterior's mean and precision of each group mean, which tell its copies apart.
    pub reference: &'a [(f64, f64)],
    pub particles: usize,
}

impl Weights<'_> {
    fn inner(&self, level: &Level, retained: Option<&State>, key: Key) -> Option<Vec<f64>> {
        let (prior, mut stream) = (self.model.priors(level).ok()?, key.stream());
        let unit = |unit: usize| {
            self.guides.log_evidence(
                unit,
                prior.of(unit),
                retained.map(|state| &state.units[unit][..]),
                self.particles,
                &mut stream,
            )
        };
        Some(self.units.clone().map(unit).collect())
    }

    /// The relabelling that brings a group level nearest the reference.
    fn nearest(&self, group: &Group) -> Vec<usize> {
        let distance = |from: &Vec<usize>| {
            permuted(&group.mean, from)
                .iter()
                .zip(self.reference)
                .map(|(x, (mean, precision))| precision * (x - mean).powi(2))
                .sum::<f64>()
        };
        self.model
            .layout
            .relabellings()
            .into_iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
            .unwrap_or_default()
    }

    /// The log of the number of times that a group level counts.
    fn log_copies(&self, group: &Group) -> f64 {
        (f64::from(self.nearest(group).is_sorted()) * self.model.layout.relabellings().len() as f64).ln()
    }

    fn log_weight(&self, level: &Level, retained: Option<&State>, key: Key) -> Option<f64> {
        let log_copies = level.group.as_ref().map_or(0.0, |group| self.log_copies(group));
        let prior = Some(self.model.log_prior(level) - self.model.log_mass(level) + log_copies)
            .filter(|value| value.is_finite())?;
        let total = prior - self.proposal.map_or(0.0, |proposal| proposal.log_density(level));
        Some(total + self.inner(level, retained, key)?.iter().sum::<f64>()).filter(|total| !total.is_nan())
    }

    pub fn proposed(&self, key: Key) -> f64 {
        if let Some(annealed) = self.annealed {
            return annealed.log_weight(self.particles, |group| self.log_copies(group), key);
        }
        let level = self
            .proposal
            .map_or(Some(Level::default()), |proposal| proposal.draw(&mut key.named("level").stream()));
        level.and_then(|level| self.log_weight(&level, None, key)).unwrap_or(f64::NEG_INFINITY)
    }

    pub fn of_draw(&self, state: &State, key: Key) -> f64 {
        let mut state = state.clone();
        if let Some(group) = state.level.group.as_ref().filter(|_| self.model.layout.switches()) {
            state.relabel(&self.nearest(group));
        }
        self.log_weight(&state.level, Some(&state), key).unwrap_or(f64::NEG_INFINITY)
    }

    /// Sets the number of particles from their noise at a few of the draws.
    fn calibrate_inner(&mut self, draws: &[State], key: Key) {
        for round in 0..2 {
            let twice = |index: usize| {
                let [first, second] = [0, 1].map(|repeat| {
                    self.inner(
                        &draws[index * draws.len() / 8].level,
                        None,
                        key.branch(round).branch(index).branch(repeat),
                    )
                });
                Some(
                    first?
                        .iter()
                        .zip(second?)
                        .map(|(a, b)| 0.5 * (a - b).abs().min(5.0).powi(2))
                        .sum::<f64>(),
                )
            };
            let noise = mean(&(0..8).into_par_iter().filter_map(twice).collect::<Vec<_>>());
            let wanted = (self.particles as f64 * noise / INNER_VARIANCE).min(6.0 * self.particles as f64);
            self.particles = (wanted as usize).clamp(*PARTICLES.start(), *PARTICLES.end());
        }
    }

    /// Doubles the particles of annealed weights until those are steady, or a weight would take too long.
    fn calibrate_annealing(&mut self, deadline: Instant, key: Key) {
        self.particles = *ANNEALED_PARTICLES.start();
        while self.particles < *ANNEALED_PARTICLES.end() {
            let (started, key) = (Instant::now(), key.branch(self.particles));
            let log_weights: Vec<f64> =
                (0..8).into_par_iter().map(|index| self.proposed(key.branch(index))).collect();

            if importance(&log_weights).effective > 4.0 || Instant::now() + 20 * started.elapsed() > deadline
            {
                return;
            }
            self.particles *= 2;
        }
    }

    /// Whether a weight takes whole filters or an annealing.
    pub fn are_costly(&self) -> bool {
        self.annealed.is_some() || !self.model.walks.laws.is_empty()
    }

    /// Sets the number of particles. The filters of a subject that shares nothing have theirs from its guide.
    pub fn calibrate(&mut self, draws: &[State], deadline: Instant, key: Key) {
        if self.annealed.is_some() {
            self.calibrate_annealing(deadline, key);
        } else if self.model.walks.laws.is_empty() || self.proposal.is_some() {
            self.calibrate_inner(draws, key);
        }
    }
}
