//! Studies: many replicates of simulating, fitting and judging, kept in a folder as they end.

mod benchmark;
mod calibrate;
mod cases;
mod folder;
mod imported;
mod page;
mod source;

use std::fmt;
use std::path::Path;

use serde::Serialize;

pub use benchmark::{Benchmark, Costs};
pub use calibrate::Calibration;
pub use folder::{Shard, merge};
pub use imported::Imported;
pub use page::report_study;
pub use source::Source;

use self::cases::Cases;
use self::folder::{Folder, Task};
use crate::data::Table;
use crate::engine::Monitor;
use crate::error::Result;
use crate::model::ModelFile;

/// What a study simulates, and how it is run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Study {
    /// The model to fit, with its name. Several make a study of model recovery.
    pub models: Vec<(String, ModelFile)>,
    /// The subjects and conditions of each replicate. A benchmark takes one of its subjects at a time.
    pub design: Table,
    /// For a benchmark, whether to take the design's own outcomes, with a replicate for each subject.
    pub is_data: bool,
    /// The model that the data come from, if that is not the one fitted.
    pub truth: Option<ModelFile>,
    /// The number of replicates, for each model.
    pub replicates: usize,
    /// The seed. A replicate depends only on it and on its own number.
    pub seed: u64,
    /// The probability that a calibrated posterior fails, over all quantities together.
    pub level: f64,
    /// Whether filtering posteriors are judged too.
    pub filtering: bool,
    /// The part of the replicates to do.
    pub shard: Shard,
    /// By default, all cores.
    pub threads: Option<usize>,
    /// Whether to replace another study in the folder.
    pub overwrite: bool,
}

impl Study {
    /// A study with a seed of 1, at the 1% level.
    pub fn new(models: Vec<(String, ModelFile)>, design: Table, replicates: usize) -> Self {
        let (is_data, filtering, overwrite) = Default::default();
        Self {
            models,
            design,
            is_data,
            truth: None,
            replicates,
            seed: 1,
            level: 0.01,
            filtering,
            shard: Shard::WHOLE,
            threads: None,
            overwrite,
        }
    }

    /// Checks a source of posteriors against the truth. Replicates that the folder has already are not done again.
    pub fn calibrate(&self, source: &Source, out: &Path, monitor: &dyn Monitor) -> Result<Findings> {
        let cases = Cases::new(self, Task::Calibrate)?;
        source.check(&cases)?;
        let folder = Folder::open(&cases, source, out)?;
        folder.complete(self.threads, monitor, |number| calibrate::replicate(&cases, source, number))
    }

    /// Compares a source of posteriors with the exact ones, which the folder keeps for any other source.
    pub fn benchmark(&self, source: &Source, out: &Path, monitor: &dyn Monitor) -> Result<Findings> {
        let cases = Cases::new(self, Task::Benchmark)?;
        source.check(&cases)?;
        let folder = Folder::open(&cases, source, out)?;
        folder.complete(self.threads, monitor, |number| benchmark::replicate(&cases, source, out, number))
    }

    /// Writes the data and the truth of the replicates of [`Study::calibrate`], or of a `benchmark`, for another estimator.
    pub fn export(&self, benchmark: bool, out: &Path) -> Result<Findings> {
        let cases = Cases::new(self, if benchmark { Task::Benchmark } else { Task::Calibrate })?;
        Folder::open(&cases, &Source::Exact(None), out)?;
        cases.export(out).map(|()| Findings::Exported { replicates: cases.count() })
    }
}

/// How a study ended.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Findings {
    /// A whole calibration study.
    Calibration(Box<Calibration>),
    /// A whole benchmark.
    Benchmark(Benchmark),
    /// A shard, or a study that was cancelled.
    Part {
        /// The replicates that the folder has.
        done: usize,
        /// Those of the whole study.
        replicates: usize,
    },
    /// The data and the truth were written.
    Exported {
        /// The number of replicates.
        replicates: usize,
    },
}

impl Findings {
    /// Whether no check failed.
    pub fn is_sound(&self) -> bool {
        match self {
            Self::Calibration(own) => own.passed,
            Self::Benchmark(own) => own.troubles.are_few(),
            _ => true,
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calibration(own) => own.fmt(f),
            Self::Benchmark(own) => own.fmt(f),
            Self::Part { done, replicates } => writeln!(
                f,
                "The folder has {done} of the study's {replicates} replicates. `driftwalk merge` joins shards."
            ),
            Self::Exported { replicates } => writeln!(
                f,
                "Wrote data.csv and truth.csv, with {replicates} replicates. Give their draws to `--posterior`."
            ),
        }
    }
}

/// The replicates that went wrong.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Troubles {
    /// All replicates, sound or not.
    pub replicates: usize,
    /// Those that gave no posterior.
    pub failed: usize,
    /// Those whose fit did not converge, or whose data a network flagged. They count in every figure.
    pub not_converged: usize,
    /// What the first few of them said.
    pub messages: Vec<String>,
}

impl Troubles {
    /// Whether at most a tenth went wrong.
    pub fn are_few(&self) -> bool {
        10 * (self.failed + self.not_converged) <= self.replicates
    }
}

impl fmt::Display for Troubles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} replicates; {} failed, and {} did not converge or were flagged.",
            self.replicates, self.failed, self.not_converged
        )?;
        self.messages.iter().try_for_each(|message| writeln!(f, "  {message}"))
    }
}
