//! Where a fit stands between two stretches of work: all that it takes to go on exactly as it would have.

use serde::{Deserialize, Serialize};

use crate::diagnostics::Estimate;
use crate::draws::{Draws, Trace};
use crate::engine::chain::Chain;
use crate::engine::labels::Alignment;
use crate::engine::modes::SavedAtlas;
use crate::engine::{Engine, FitOptions};
use crate::error::{Result, error};
use crate::model::State;

/// A chain with what it has recorded.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Worker {
    pub chain: Chain,
    pub draws: Trace,
    pub paths: Trace,
    pub statistics: Trace,
    /// The divergences of each unit, and the transitions that they are among.
    pub divergences: Vec<[usize; 2]>,
    /// Some states of this plan of warm-up, to align the labels by.
    pub examples: Vec<State>,
}

impl Worker {
    pub fn new(chain: Chain) -> Self {
        let (draws, paths, statistics, divergences, examples) = Default::default();
        Self { chain, draws, paths, statistics, divergences, examples }
    }
}

/// One plan of warm-up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tuning {
    pub done: usize,
    pub length: usize,
    /// If a survey of the modes comes next, the length of the plan after that.
    pub after_survey: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Phase {
    Tuning(Tuning),
    /// Trying the walks, to share out the work among subjects.
    Pilot,
    Sampling,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub(in crate::engine) engine: Engine,
    pub(super) phase: Phase,
    pub(super) workers: Vec<Worker>,
    /// It is brought up to date only for a checkpoint.
    pub(super) atlas: Option<SavedAtlas>,
    pub(super) alignment: Alignment,
    pub(super) warmup: usize,
    pub(super) iterations: usize,
    pub(super) thinning: usize,
    pub(super) path_thinning: usize,
    /// The column that failed the last check, and its estimate.
    pub(super) worst: Option<(usize, Estimate)>,
    /// The iterations at which convergence is next checked.
    pub(super) planned: usize,
    /// How often warm-up was taken up again, and the length that it has grown to.
    pub(super) retunings: usize,
    pub(super) length: usize,
    /// Whether its draws and paths have gone into a posterior.
    pub(super) is_emptied: bool,
}

impl Standing {
    /// Refuses options that would lose draws.
    pub fn check(&self, options: &FitOptions) -> Result<()> {
        let has = self.iterations / self.thinning;
        if matches!(self.phase, Phase::Sampling) && options.draws.is_some_and(|draws| draws < has) {
            return Err(error!("each chain has {has} draws already").help("ask for more than that"));
        }
        Ok(())
    }

    /// Hands over the traces of the draws, and of the paths.
    pub(super) fn empty(&mut self) -> (Vec<Trace>, Vec<Trace>) {
        self.is_emptied = true;
        self.workers
            .iter_mut()
            .map(|own| (std::mem::take(&mut own.draws), std::mem::take(&mut own.paths)))
            .unzip()
    }

    /// Takes them back, if it lacks them. `None` if they are not its own.
    pub fn refilled(mut self, draws: Draws, paths: Draws) -> Option<Self> {
        if std::mem::take(&mut self.is_emptied) {
            if (draws.chains(), draws.length()) != (self.workers.len(), self.iterations / self.thinning) {
                return None;
            }
            self.workers.iter_mut().zip(draws.traces).for_each(|(own, trace)| own.draws = trace);
            self.workers.iter_mut().zip(paths.traces).for_each(|(own, trace)| own.paths = trace);
        }
        Some(self)
    }
}
