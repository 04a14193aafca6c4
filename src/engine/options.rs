//! What can be asked of a fit.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::diagnostics::{Estimate, LARGEST_RHAT, SMALLEST_ESS};
use crate::error::{Result, error};
use crate::model::Model;

const TRAIN: &str = "make a network with `driftwalk train`, and give it to `fit --estimator`";
const MOST_CHAINS: usize = 64;
const MOST_ITERATIONS: usize = 10_000_000;

/// A way to compute a posterior.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// The No-U-Turn sampler within Gibbs.
    Nuts,
    /// Plain Hamiltonian Monte Carlo within Gibbs.
    Hmc,
    /// Particle Metropolis within Gibbs, which needs no gradient.
    Pmwg,
    /// For coefficients that change on every trial: particle Gibbs, with Metropolis moves on every time scale.
    Particle,
    /// For one such coefficient: sums over a grid.
    Grid,
    /// The mode, and a Laplace approximation about it.
    Map,
    /// A network that `train` made for the model.
    Amortized,
}

impl Engine {
    pub(crate) fn choose(wanted: Option<Self>, model: &Model) -> Result<Self> {
        let abilities = model.observation.abilities();
        let (walks, gridded) = (!model.walks.laws.is_empty(), super::Grid::suits(model));
        let suited = match walks {
            true if gridded => Self::Grid,
            true => Self::Particle,
            false if abilities.gradient && !model.walks.is_empty() => Self::Nuts,
            false if abilities.gradient => Self::Hmc,
            false => Self::Pmwg,
        };
        let lack = match wanted.unwrap_or(suited) {
            _ if !abilities.density => {
                return Err(error!("this family has no density, so no exact engine can fit it").help(TRAIN));
            }
            Self::Amortized => return Err(error!("the engine `amortized` needs a network").help(TRAIN)),
            Self::Particle | Self::Grid if !walks => "is for coefficients that take a step on every trial",
            Self::Nuts | Self::Hmc | Self::Pmwg if walks => {
                "does not suit coefficients that take a step on every trial"
            }
            Self::Map if !model.walks.is_empty() => "does not take coefficients that change on every trial",
            Self::Grid if !gridded => {
                "takes one walk or one path of jumps between finite bounds, with at most one other unknown and no population"
            }
            Self::Nuts | Self::Hmc if !abilities.gradient => "needs a gradient, which this family lacks",
            Self::Map if model.blocks.is_some() => "does not take dynamics over blocks",
            Self::Map if model.has_ties() || model.has_effects() => "does not take `shared` or `between`",
            engine => return Ok(engine),
        };
        Err(error!("the engine `{}` {lack}", wanted.unwrap_or(suited)).help(format!("use `{suited}`")))
    }

    /// Whether its draws are from the posterior itself.
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Map | Self::Amortized)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// When chains of open length stop.
#[derive(Debug, Clone, Copy)]
pub struct Goal {
    /// What every parameter must reach.
    pub rhat: f64,
    pub ess: f64,
    /// The iterations before the first check, and the most.
    pub first: usize,
    pub most: usize,
    /// The time limit, unless the options have one.
    pub minutes: Option<f64>,
}

impl Goal {
    pub const CONVERGENCE: Self =
        Self { rhat: LARGEST_RHAT, ess: SMALLEST_ESS, first: 300, most: 200_000, minutes: Some(30.0) };

    pub fn is_met(self, estimate: &Estimate) -> bool {
        estimate.reaches(self.rhat, self.ess)
    }
}

/// The shape of each subject's block of the Hamiltonian metric.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// A dense block for each subject.
    #[default]
    #[cfg_attr(feature = "cli", value(alias = "block"))]
    Dense,
    /// Scales only.
    Diagonal,
}

/// The settings of a fit. The defaults need no tuning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FitOptions {
    /// By default, the one that suits the model.
    pub engine: Option<Engine>,
    /// The shape of the metric.
    pub metric: Metric,
    /// One seed gives the same draws on any number of threads.
    pub seed: u64,
    /// By default, all cores.
    pub threads: Option<usize>,
    /// The number of chains.
    pub chains: usize,
    /// The warm-up iterations of each chain; by default as many as the model needs.
    pub warmup: Option<usize>,
    /// The draws of each chain; by default as many as convergence takes.
    pub draws: Option<usize>,
    /// The time limit; by default 30 minutes, or none if `draws` is given.
    pub minutes: Option<f64>,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            engine: None,
            metric: Metric::Dense,
            seed: 1,
            threads: None,
            chains: 4,
            warmup: None,
            draws: None,
            minutes: None,
        }
    }
}

impl FitOptions {
    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        let counts = [
            ("chains", Some(self.chains), 1..=MOST_CHAINS),
            ("warmup", self.warmup, 0..=MOST_ITERATIONS),
            ("draws", self.draws, 1..=MOST_ITERATIONS),
        ];
        if let Some((name, _, range)) =
            counts.iter().find(|(_, count, range)| count.is_some_and(|count| !range.contains(&count)))
        {
            return Err(error!("`{name}` must be from {} to {}", range.start(), range.end()));
        }
        if self.minutes.is_some_and(|minutes| !(minutes > 0.0 && minutes <= 1e6)) {
            return Err(error!("`minutes` must be above zero and at most a million"));
        }
        super::memory::check(model, self)
    }
}
