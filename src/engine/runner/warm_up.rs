//! Warm-up: tuning the chains, surveying the modes, and sharing out the work among subjects.

use rayon::prelude::*;

use super::{Runner, Worker};
use crate::engine::Stage;
use crate::engine::chain::{Lesson, Setup};
use crate::engine::labels::Alignment;
use crate::engine::modes::Atlas;
use crate::error::Result;
use crate::model::State;

/// Walks are tried for so many draws, to give each subject about this many effective draws for each.
const PILOT: usize = 150;
pub const EFFICIENCY: f64 = 0.2;

impl Runner<'_> {
    /// Tunes the chains, and forgets any draws so far. To `survey` is to look for modes midway, under switching.
    pub(super) fn warm_up(&mut self, mut length: usize, survey: bool) -> Result<()> {
        let model = self.setup.model;
        if survey && model.layout.exchanges() && !model.has_ties() {
            let (chains, is_first) = (self.tune(length / 2)?, self.atlas.is_none());
            if self.interruption().is_none() {
                self.report(Stage::Search, 0, 0);
                self.atlas =
                    Some(Atlas::survey(model, &chains, self.key.named("survey").branch(self.warmup))?);
            }
            for Worker { chain, .. } in &mut self.workers {
                self.alignment.of_all(&chain.state(model)).into_iter().for_each(|from| chain.relabel(from));
                // One step size now serves all of a subject's modes, so it must be cautious.
                chain
                    .subjects
                    .iter_mut()
                    .filter(|_| is_first)
                    .for_each(|subject| subject.tuning.step.tighten());
            }
            length -= length / 2;
        }
        self.tune(length)?;
        self.forget();
        if !model.walks.is_empty() && length > 0 {
            if self.sample(PILOT)?.is_none() {
                self.hasten(|ess, draws| (EFFICIENCY * draws / ess).clamp(0.5, 8.0));
            }
            self.forget();
        }
        Ok(())
    }

    /// Runs one plan of warm-up, and aligns the labels by it. Returns some of each chain's states, so aligned.
    fn tune(&mut self, length: usize) -> Result<Vec<Vec<State>>> {
        let model = self.setup.model;
        let mut examples = vec![Vec::new(); self.workers.len()];
        for start in (0..length).step_by(self.stretch()) {
            self.report(Stage::Warmup, start, length);
            if self.interruption().is_some() {
                break;
            }
            let stretch = start..length.min(start + self.stretch());
            self.warmup += stretch.len();
            let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
            self.workers.par_iter_mut().zip(&mut examples).try_for_each(|(worker, examples)| {
                stretch.clone().try_for_each(|iteration| {
                    if model.layout.switches()
                        && 3 * iteration > length
                        && iteration.is_multiple_of(length / 200 + 1)
                    {
                        examples.push(worker.chain.state(model));
                    }
                    worker.chain.sweep(&setup, Lesson::at(iteration, length)).map(drop)
                })
            })?;
            self.renew_pools();
        }

        examples
            .iter_mut()
            .zip(&self.workers)
            .for_each(|(examples, worker)| examples.push(worker.chain.state(model)));
        self.alignment = Alignment::fit(model, &examples.concat());
        Ok(examples
            .into_iter()
            .map(|states| states.into_iter().map(|state| self.alignment.apply(state)).collect())
            .collect())
    }

    /// Counts the draws so far as warm-up.
    fn forget(&mut self) {
        for worker in &mut self.workers {
            (worker.draws, worker.paths, worker.statistics) = Default::default();
            worker.divergences = vec![0; self.setup.model.units.len()];
        }
        self.warmup += std::mem::take(&mut self.iterations);
        (self.thinning, self.path_thinning) = (1, 1);
    }

    /// Multiplies the work of each subject by a factor, given its least effective sample size and the number of draws.
    pub(super) fn hasten(&mut self, factor: impl Fn(f64, f64) -> f64) {
        let (model, draws) = (self.setup.model, (self.workers.len() * self.workers[0].draws.len()) as f64);
        let (estimates, mut least) = (self.estimates(), vec![draws; model.units.len()]);
        for (column, estimate) in estimates.iter().enumerate() {
            model.unit_of(column).into_iter().for_each(|unit| least[unit] = least[unit].min(estimate.ess()));
        }
        for (subject, &ess) in
            self.workers.iter_mut().flat_map(|worker| worker.chain.subjects.iter_mut().zip(&least))
        {
            subject.hasten(factor(ess, draws), model.has_level());
        }
    }
}
