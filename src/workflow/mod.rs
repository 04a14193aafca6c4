//! The operations that every front end calls.

mod comparison;
mod demo;
mod density;
mod fitting;
mod init;
mod network;
mod paths;
mod points;
mod prediction;
mod reporting;
mod resume;
mod run;
mod simulation;
mod study;

use std::path::Path;

pub use comparison::{Compared, Comparison, compare};
pub use demo::{Demo, demo};
pub use density::{Densities, densities, distributions};
pub use fitting::{fit, fit_into, fit_with};
pub use init::init;
pub use network::{Classification, Classified, Weighed, train};
pub use points::Arrays;
pub use prediction::{Horizon, PredictOptions, Prediction};
pub use reporting::is_study;
pub use resume::{ResumeOptions, Resumed, resume};
pub use run::{Hypotheses, Run};
pub use simulation::{Simulation, simulate};
pub use study::{
    Benchmark, Calibration, Costs, Findings, Imported, Shard, Source, Study, Troubles, merge, report_study,
};

use crate::error::{Result, error};
use crate::model::{Model, ModelFile};
use crate::observation::Families;

const MOST_THREADS: usize = 1024;

/// Does some work on so many threads, or on all cores.
pub(crate) fn on_threads<T: Send>(
    threads: Option<usize>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    match threads {
        None => work(),
        Some(threads @ 1..=MOST_THREADS) => rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .map_err(|cause| error!("cannot start threads: {cause}"))?
            .install(work),
        Some(_) => Err(error!("`threads` must be from 1 to {MOST_THREADS}")),
    }
}

/// Reads a model file and a data file, or several that each hold their own subjects, and joins them.
pub fn load_model(model: &Path, data: &[impl AsRef<Path>], families: &Families) -> Result<Model> {
    let file = ModelFile::read(model, families)?;
    let table = file.read_data(data)?;
    Model::new(file, table)
}
