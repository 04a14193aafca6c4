//! Sampling until the checks pass, and what to do while they fail.

use std::ops::ControlFlow::{Break, Continue};

use itertools::Itertools;
use rayon::prelude::*;

use super::warm_up::EFFICIENCY;
use super::{Next, Phase, Runner, STRETCH, Tuning, most_kept};
use crate::diagnostics::{Diagnoser, Estimate};
use crate::draws::Trace;
use crate::error::Result;

/// A subject whose transitions diverge more often than this may have a region that is never visited.
const MOST_DIVERGENT: f64 = 0.01;
/// If R-hat is still above `STRAYING` after this many draws, those count as warm-up.
const PATIENCE: usize = 1200;
const STRAYING: f64 = 1.1;
/// How often warm-up is taken up again.
const MOST_RETUNINGS: usize = 3;
/// Chains this far apart after all that are in different modes, and more draws will not help.
const HOPELESS: f64 = 1.3;
/// Against the limit on iterations, this many sweeps of a subject's walks count as one.
const SWEEPS: usize = 6;

impl Runner<'_> {
    /// Samples for a stretch, or else checks and plans what comes next.
    pub(super) fn converge(&mut self) -> Result<Next> {
        let planned = self.at.planned.max(self.at.iterations);
        if self.at.iterations == planned {
            return Ok(self.check(planned));
        }
        while planned > most_kept(self.setup.model) * self.at.thinning {
            self.at.thinning *= 2;
            let traces = self.at.workers.iter_mut().flat_map(|own| [&mut own.draws, &mut own.statistics]);
            traces.for_each(Trace::halve);
        }
        self.sample(planned).map(Continue)
    }

    /// Unless the options fix its length, warm-up is taken up again, for longer, where that helps.
    fn check(&mut self, done: usize) -> Next {
        let (divergent, patient) = (self.divergent_units(), done < PATIENCE);
        self.at.worst = self.failure(!patient);
        let rhat = self.at.worst.map_or(1.0, |(_, estimate)| estimate.rhat.unwrap_or(f64::INFINITY));
        let straying = !patient && rhat > STRAYING;
        let may_retune = self.options.warmup.is_none() && self.at.retunings < MOST_RETUNINGS;
        if may_retune && (!divergent.is_empty() || (straying && self.at.retunings < 2)) {
            // Subjects near the limit would each cross it in turn, and use up the retunings.
            let suspects = self.diverging(0.3 * MOST_DIVERGENT);
            for worker in &mut self.at.workers {
                suspects.iter().for_each(|&unit| worker.chain.subjects[unit].tuning.step.tighten());
            }
            let are_few = (1..=self.few()).contains(&divergent.len());
            let grows = straying || (self.atlas.is_none() && !are_few);
            self.at.length *= if grows { 2 } else { 1 };
            let length = if grows { self.at.length } else { self.at.length / 2 };
            self.at.phase = Phase::Tuning(Tuning::new(self.setup.model, length, straying));
            (self.at.planned, self.at.retunings) = (self.goal.first, self.at.retunings + 1);
        } else if self.at.worst.is_none() && (divergent.is_empty() || !patient) {
            return Break(None);
        } else if !patient && rhat > HOPELESS {
            return Break(Some(
                "The chains stay apart, as they do in different modes; more draws would not help. Try fewer states or coefficients, or tighter priors.",
            ));
        } else if done.max(self.sweeps_of_walks() / SWEEPS) >= self.goal.most {
            return Break(Some(
                "The chains mix too slowly to converge. Try fewer coefficients, or tighter priors.",
            ));
        } else {
            self.hasten_slowest();
            if self.shares_out_work() {
                self.hasten(|efficiency| if efficiency < 0.5 * EFFICIENCY { 1.5 } else { 1.0 });
            }
            // Sweeps with jumps cost far more than a check does.
            self.at.planned =
                (done + 1.max(done / if self.atlas.is_some() { 10 } else { 4 })).next_multiple_of(STRETCH);
        }
        Continue(())
    }

    /// The most sweeps that the walks of one subject have had.
    fn sweeps_of_walks(&self) -> usize {
        self.at.workers[0]
            .chain
            .subjects
            .iter()
            .flat_map(|subject| &subject.walker)
            .map(|walker| walker.age)
            .max()
            .unwrap_or(0)
    }

    fn estimator(&self) -> impl Fn(usize) -> Estimate + Sync {
        let diagnoser = Diagnoser::new(self.at.workers.len(), self.at.workers[0].draws.len());
        move |column| {
            diagnoser.estimate(
                &self.at.workers.iter().map(|worker| worker.draws.0[column].as_slice()).collect_vec(),
            )
        }
    }

    pub(super) fn estimates(&self) -> Vec<Estimate> {
        (0..self.at.workers[0].draws.0.len()).into_par_iter().map(self.estimator()).collect()
    }

    /// A column that has not converged: the one with the largest R-hat if `thorough`, else the first found.
    fn failure(&self, thorough: bool) -> Option<(usize, Estimate)> {
        let estimate = self.estimator();
        let failed =
            |column| Some((column, estimate(column))).filter(|(_, estimate)| !self.goal.is_met(estimate));
        let columns = (0..self.at.workers[0].draws.0.len()).into_par_iter();
        let rhat = |(_, estimate): &(usize, Estimate)| estimate.rhat.unwrap_or(f64::INFINITY);
        match self.at.worst.and_then(|(column, _)| failed(column)) {
            Some(still) if !thorough || (self.at.iterations > 2 * PATIENCE && rhat(&still) < STRAYING) => {
                Some(still)
            }
            _ if thorough => columns.filter_map(failed).max_by(|a, b| rhat(a).total_cmp(&rhat(b))),
            _ => columns.find_map_first(failed),
        }
    }

    /// The units whose step sizes have collapsed in most chains.
    pub(super) fn jagged_units(&self) -> Vec<usize> {
        let count = |unit: usize| {
            self.at.workers.iter().filter(|own| own.chain.subjects[unit].tuning.is_jagged()).count()
        };
        (0..self.setup.model.units.len()).filter(|&unit| 2 * count(unit) > self.at.workers.len()).collect()
    }

    pub(super) fn divergent_units(&self) -> Vec<usize> {
        self.diverging(MOST_DIVERGENT)
    }

    /// The units of which more than this share of the transitions diverged.
    fn diverging(&self, share: f64) -> Vec<usize> {
        let count = |unit: usize, at: usize| {
            self.at.workers.iter().map(|own| own.divergences[unit][at]).sum::<usize>() as f64
        };
        (0..self.setup.model.units.len()).filter(|&unit| count(unit, 0) > share * count(unit, 1)).collect()
    }
}
