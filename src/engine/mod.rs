//! Engines: from a model to draws from its posterior.
//!
//! Subjects are independent given the group level, so the exact engines are Gibbs samplers. A sweep moves
//! each subject under its own block of the metric, then the group level, and then both together.

mod alias;
mod amortized;
mod chain;
mod crowd;
mod guide;
mod independent;
mod kernel;
mod labels;
mod laplace;
mod memory;
mod modes;
mod monitor;
mod noncentred;
mod options;
mod particles;
mod runner;
mod search;
mod stand_in;
mod subject;
mod transport;
mod tuning;
mod walks;

pub use amortized::{Network, TrainOptions, Training};
pub(crate) use amortized::{Reader, Schooling, train};
pub(crate) use guide::Guides;
pub(crate) use modes::Atlas;
pub use monitor::{Monitor, Progress, Silent, Stage};
pub(crate) use options::Goal;
pub use options::{Engine, FitOptions, Metric};
pub(crate) use runner::Standing;
pub(crate) use walks::{Bands, FILTER_ERROR, Grid, check_filtering, filtering};

use crate::diagnostics::Estimate;
use crate::draws::Draws;
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::model::Model;
use crate::store::Journal;

const GRID_DRAWS: usize = 1000;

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
    /// Where to go on from, if there are chains.
    pub standing: Option<Standing>,
}

/// `None` if some subject's grid cannot be made fine enough.
fn summed(model: &Model, options: &FitOptions) -> Option<Posterior> {
    let grids: Vec<_> = model.units.iter().map(|unit| Grid::solve(model, unit)).collect::<Option<_>>()?;
    let draws = |unit: usize, start, count| {
        grids[unit].draws(count, Key::new(options.seed).branch(start).branch(unit))
    };
    Some(independent::posterior(
        model,
        Engine::Grid,
        options.chains,
        options.draws.unwrap_or(GRID_DRAWS),
        draws,
    ))
}

/// Asks a network, or runs the engine that the options ask for or that suits the model, on the current thread pool.
pub(crate) fn run(
    model: &Model,
    network: Option<&Network>,
    options: &FitOptions,
    goal: Goal,
    monitor: &dyn Monitor,
    journal: Journal<'_, Standing>,
) -> Result<Posterior> {
    options.check(model)?;
    if let Some(network) = network {
        return match options.engine {
            None | Some(Engine::Amortized) => Ok(Reader::new(network, &[model])?.posterior(options)),
            Some(engine) => {
                Err(error!("the engine `{engine}` takes no network").help("leave out one of the two"))
            }
        };
    }
    if model.layout.size() == 0 {
        return Err(error!("every parameter is fixed, so there is nothing to fit"));
    }
    match Engine::choose(journal.from.as_ref().map(|own| own.engine).or(options.engine), model)? {
        Engine::Map => laplace::run(model, options, monitor),
        Engine::Grid => match (summed(model, options), options.engine) {
            (Some(posterior), _) => Ok(posterior),
            (None, None) => runner::run(model, Engine::Particle, options, goal, monitor, journal),
            (None, Some(_)) => Err(error!("no grid within the limits is fine enough for these data")
                .help("use `particle`, or narrow the bounds")),
        },
        engine => runner::run(model, engine, options, goal, monitor, journal),
    }
}

#[cfg(test)]
mod tests;
