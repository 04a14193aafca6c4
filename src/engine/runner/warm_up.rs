//! Warm-up: tuning the chains, surveying the modes, and sharing out the work among subjects.

use itertools::Itertools;
use rayon::prelude::*;

use super::{Phase, Runner, Tuning, Worker};
use crate::engine::Stage;
use crate::engine::chain::{Lesson, Setup};
use crate::engine::labels::Alignment;
use crate::engine::modes::Atlas;
use crate::error::Result;
use crate::model::{Model, State};

/// Walks are tried for so many draws, to give each subject about this many effective draws for each.
const PILOT: usize = 150;
pub const EFFICIENCY: f64 = 0.2;
/// Extra work for one subject in this many costs little.
const RARE: usize = 20;
/// The most repeats of a subject on its own; of any under a population, as they do not hasten the group level; and of such a rare one.
const MOST_ALONE: usize = 200;
const MOST_POOLED: usize = 3;
const MOST_RARE: usize = 8;

impl Tuning {
    /// The first plan of a warm-up. To `survey` is to look for modes midway, under switching.
    pub fn new(model: &Model, length: usize, survey: bool) -> Self {
        if survey && model.layout.exchanges() && !model.has_ties() {
            return Self { done: 0, length: length / 2, after_survey: Some(length - length / 2) };
        }
        Self { length, ..Self::default() }
    }
}

impl Runner<'_> {
    /// Does one stretch of a plan.
    pub(super) fn tune(&mut self, tuning: Tuning) -> Result<()> {
        let (model, Tuning { done, length, .. }) = (self.setup.model, tuning);
        self.report(Stage::Warmup, done, length);
        let stretch = done..length.min(done + self.stretch());
        self.at.warmup += stretch.len();
        self.at.phase = Phase::Tuning(Tuning { done: stretch.end, ..tuning });
        let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
        self.at.workers.par_iter_mut().try_for_each(|worker| {
            stretch.clone().try_for_each(|iteration| {
                if model.layout.switches()
                    && 3 * iteration > length
                    && iteration.is_multiple_of(length / 200 + 1)
                {
                    worker.examples.push(worker.chain.state(model));
                }
                worker.chain.sweep(&setup, Lesson::at(iteration, length)).map(drop)
            })
        })?;
        self.renew_pools();
        Ok(())
    }

    /// Aligns the labels by the plan so far. Returns some of each chain's states, so aligned.
    pub(super) fn align(&mut self) -> Vec<Vec<State>> {
        let model = self.setup.model;
        let of_worker = |own: &mut Worker| own.examples.drain(..).chain([own.chain.state(model)]).collect();
        let examples: Vec<Vec<State>> = self.at.workers.iter_mut().map(of_worker).collect();
        self.at.alignment = Alignment::fit(model, &examples.concat());
        examples
            .into_iter()
            .map(|states| states.into_iter().map(|state| self.at.alignment.apply(state)).collect())
            .collect()
    }

    /// Surveys the modes if that comes next, and else forgets any draws so far.
    pub(super) fn end_tuning(&mut self, tuning: Tuning) -> Result<()> {
        let (model, chains) = (self.setup.model, self.align());
        let Some(length) = tuning.after_survey else {
            self.forget();
            self.at.phase =
                if self.shares_out_work() && tuning.length > 0 { Phase::Pilot } else { Phase::Sampling };
            return Ok(());
        };
        self.report(Stage::Search, 0, 0);
        let atlas = Atlas::survey(model, &chains, self.key.named("survey").branch(self.at.warmup))?;
        let is_first = self.atlas.replace(atlas).is_none();
        for Worker { chain, .. } in &mut self.at.workers {
            self.at.alignment.of_all(&chain.state(model)).into_iter().for_each(|from| chain.relabel(from));
            // One step size now serves all of a subject's modes, so it must be cautious.
            chain.subjects.iter_mut().filter(|_| is_first).for_each(|subject| subject.tuning.step.tighten());
        }
        self.at.phase = Phase::Tuning(Tuning::new(model, length, false));
        Ok(())
    }

    /// Whether each subject's work follows its efficiency. Under a population, one whole trajectory is enough for most.
    pub(super) fn shares_out_work(&self) -> bool {
        let model = self.setup.model;
        !model.walks.laws.is_empty() || !(model.walks.is_empty() || model.has_level())
    }

    pub(super) fn pilot(&mut self) -> Result<()> {
        if self.at.iterations < PILOT {
            return self.sample(PILOT);
        }
        self.hasten(|efficiency| (EFFICIENCY / efficiency).clamp(0.5, 8.0));
        self.forget();
        self.at.phase = Phase::Sampling;
        Ok(())
    }

    /// Counts the draws so far as warm-up.
    pub(super) fn forget(&mut self) {
        for worker in &mut self.at.workers {
            (worker.draws, worker.paths, worker.statistics) = Default::default();
            worker.divergences = vec![[0; 2]; self.setup.model.units.len()];
        }
        self.at.warmup += std::mem::take(&mut self.at.iterations);
        (self.at.thinning, self.at.path_thinning) = (1, 1);
    }

    /// Each subject's least effective sample size, for each draw.
    fn efficiencies(&self) -> Vec<f64> {
        let (model, draws) =
            (self.setup.model, (self.at.workers.len() * self.at.workers[0].draws.len()) as f64);
        let mut least = vec![1.0f64; model.units.len()];
        for (column, estimate) in self.estimates().iter().enumerate() {
            model
                .unit_of(column)
                .into_iter()
                .for_each(|unit| least[unit] = least[unit].min(estimate.ess() / draws));
        }
        least
    }

    /// Multiplies the work of each subject by a factor, given its efficiency.
    pub(super) fn hasten(&mut self, factor: impl Fn(f64) -> f64) {
        let (efficiencies, most) =
            (self.efficiencies(), if self.setup.model.has_level() { MOST_POOLED } else { MOST_ALONE });
        for worker in &mut self.at.workers {
            for (subject, &efficiency) in worker.chain.subjects.iter_mut().zip(&efficiencies) {
                subject.hasten(factor(efficiency), most);
            }
        }
    }

    /// How many subjects are too few to add much to the cost of a sweep.
    pub(super) fn few(&self) -> usize {
        self.setup.model.units.len() / RARE
    }

    /// Doubles the work of the few slowest subjects. Among many, those decide when the fit ends.
    pub(super) fn hasten_slowest(&mut self) {
        if self.few() == 0 || self.shares_out_work() {
            return;
        }
        let slow = self.efficiencies().into_iter().enumerate().filter(|own| own.1 < EFFICIENCY);
        for (unit, _) in slow.sorted_by(|a, b| a.1.total_cmp(&b.1)).take(self.few()) {
            for Worker { chain, .. } in &mut self.at.workers {
                chain.subjects[unit].hasten(2.0, MOST_RARE);
            }
        }
    }
}
