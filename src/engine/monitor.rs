//! Watching and stopping a fit.

use super::Engine;

/// What a fit is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Searching for modes to start from.
    Search,
    /// Tuning the sampler.
    Warmup,
    /// Drawing.
    Sampling,
    /// Training a network.
    Training,
    /// Doing the replicates of a study.
    Replicates,
}

/// How far a fit has come.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The engine at work, unless this is a study.
    pub engine: Option<Engine>,
    /// The current stage.
    pub stage: Stage,
    /// The iterations of this stage that each chain has done, or in training the percentage.
    pub done: usize,
    /// Where the stage ends, or where convergence is next checked.
    pub planned: usize,
    /// The R-hat and effective sample size of the parameter that failed the last check.
    pub worst: Option<(f64, f64)>,
    /// In training, the loss on series that are held out.
    pub loss: Option<f64>,
}

impl Progress {
    /// The stage and the latest figures, in a few words each.
    pub fn labels(&self) -> [String; 2] {
        let stage = match self.stage {
            Stage::Search => "searching",
            Stage::Warmup => "warming up",
            Stage::Sampling => "sampling",
            Stage::Training => "training",
            Stage::Replicates => "replicates",
        };
        let worst = self.worst.map(|(rhat, ess)| format!("R-hat {rhat:.3}, ESS {ess:.0}"));
        let figures = worst.or(self.loss.map(|loss| format!("held-out loss {loss:.3}")));
        [self.engine.map_or(stage.into(), |engine| format!("{engine}: {stage}")), figures.unwrap_or_default()]
    }
}

/// Callbacks from a running fit. They are called between short stretches of work.
pub trait Monitor: Sync {
    /// Reports progress.
    fn progress(&self, _progress: Progress) {}

    /// Whether to stop now and keep the draws so far.
    fn cancelled(&self) -> bool {
        false
    }
}

/// A monitor that does nothing.
#[derive(Debug, Clone, Copy)]
pub struct Silent;

impl Monitor for Silent {}
