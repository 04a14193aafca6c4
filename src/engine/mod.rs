//! Engines: from a model to draws from its posterior.
//!
//! Subjects are independent given the group level, so the exact engines are Gibbs samplers. A sweep moves
//! each subject under its own block of the metric, then the group level, and then both together.

mod alias;
mod chain;
mod guide;
mod kernel;
mod labels;
mod laplace;
mod modes;
mod monitor;
mod noncentred;
mod options;
mod particles;
mod runner;
mod search;
mod stand_in;
mod subject;
mod summed;
mod transport;
mod tuning;
mod walks;

pub(crate) use guide::Guides;
pub(crate) use modes::Atlas;
pub use monitor::{Monitor, Progress, Silent, Stage};
pub use options::{Engine, FitOptions, Metric};

pub(crate) use walks::{Bands, Grid, filter};

use crate::diagnostics::Estimate;
use crate::draws::Draws;
use crate::error::{Result, error};
use crate::model::Model;

/// What an engine returns.
pub(crate) struct Posterior {
    pub engine: Engine,
    pub draws: Draws,
    /// Under walks, fewer draws that have the whole paths too.
    pub paths: Draws,
    /// What the sampler did at each draw.
    pub statistics: Draws,
    /// One for each column of the draws.
    pub estimates: Vec<Estimate>,
    pub warmup: usize,
    /// How many iterations each kept draw stands for.
    pub thinning: usize,
    pub divergences: usize,
    /// Reasons not to trust the draws, beyond what `estimates` show.
    pub problems: Vec<String>,
    /// The chains' last states, as JSON.
    pub checkpoint: String,
}

/// Runs the engine that the options ask for, or the one that suits the model, on the current thread pool.
pub(crate) fn run(model: &Model, options: &FitOptions, monitor: &dyn Monitor) -> Result<Posterior> {
    options.check(model)?;
    if model.layout.size() == 0 {
        return Err(error!("every parameter is fixed, so there is nothing to fit"));
    }
    match Engine::choose(options.engine, model)? {
        Engine::Map => laplace::run(model, options, monitor),
        Engine::Grid => match (summed::run(model, options), options.engine) {
            (Some(posterior), _) => Ok(posterior),
            (None, None) => runner::run(model, Engine::Particle, options, monitor),
            (None, Some(_)) => Err(error!("no grid within the limits is fine enough for these data")
                .help("use `particle`, or narrow the bounds")),
        },
        engine => runner::run(model, engine, options, monitor),
    }
}

#[cfg(test)]
mod tests;
