//! What can be asked of an estimate of the marginal likelihood, and what it says.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::estimators::Constant;
use super::pareto::LARGEST_SHAPE;
use crate::model::Model;

/// An estimate needs this many effective terms.
pub const FEWEST_EFFECTIVE: f64 = 25.0;

/// A way to estimate the marginal likelihood.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Estimator {
    /// Importance sampling squared. It is unbiased, and uses the run only to shape its proposals.
    Is2,
    /// Bridge sampling between the proposal and the run's draws. It copes with a worse proposal.
    Bridge,
    /// Sums over a grid, for a run of that engine.
    #[cfg_attr(feature = "cli", value(skip))]
    #[serde(skip_deserializing)]
    Grid,
}

/// The settings of an estimate of the marginal likelihood.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EvidenceOptions {
    /// By default IS², or the bridge if the weights of that fail their check.
    pub method: Option<Estimator>,
    /// The standard error to reach.
    pub standard_error: f64,
    /// No new round begins that would end after this time.
    pub minutes: f64,
    /// The seed.
    pub seed: u64,
}

impl Default for EvidenceOptions {
    fn default() -> Self {
        Self { method: None, standard_error: 0.05, minutes: 3.0, seed: 1 }
    }
}

/// A log marginal likelihood.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The estimate.
    pub log_evidence: f64,
    /// Its Monte Carlo standard error.
    pub standard_error: f64,
    /// Whether every check passed. If not, `problems` says why.
    pub reliable: bool,
    /// Why the estimate or its error cannot be trusted.
    pub problems: Vec<String>,
    /// The estimator that gave it.
    pub method: Estimator,
    /// The effective number of weights.
    pub effective_size: f64,
    /// For IS², the shape of the weights' tail.
    pub pareto_k: Option<f64>,
    /// With no pooling, each subject's own.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub subjects: IndexMap<String, Evidence>,
}

impl Evidence {
    pub(super) fn new(constant: Constant, method: Estimator) -> Self {
        let Constant { log_value, standard_error, effective, pareto_k } = constant;
        let heavy = pareto_k
            .filter(|&shape| shape > LARGEST_SHAPE)
            .map(|shape| format!("The weights' tail is too heavy (Pareto k = {shape:.2})."));
        let few = (effective.is_nan() || effective < FEWEST_EFFECTIVE)
            .then(|| format!("Only {effective:.0} weights count; fit with more draws, or allow more time."));
        let sound = Self {
            log_evidence: log_value,
            standard_error,
            reliable: true,
            problems: Vec::new(),
            method,
            effective_size: effective,
            pareto_k,
            subjects: IndexMap::new(),
        };
        sound.doubting(&heavy).doubting(&few)
    }

    pub(crate) fn doubting(mut self, problem: &Option<String>) -> Self {
        self.problems.extend(problem.clone());
        Self { reliable: self.problems.is_empty(), ..self }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        let method = match self.method {
            Estimator::Is2 => format!("IS² with {:.0} effective weights", self.effective_size),
            Estimator::Bridge => format!("bridge sampling with {:.0} effective weights", self.effective_size),
            Estimator::Grid => "sums over a grid".into(),
        };
        writeln!(
            f,
            "log evidence {:.2} (standard error {:.2}), by {method}",
            self.log_evidence, self.standard_error
        )?;
        self.subjects.iter().try_for_each(|(id, own)| {
            writeln!(f, "  {id}: {:.2} ({:.2})", own.log_evidence, own.standard_error)
        })
    }
}

/// The evidence of all units that share nothing, from each one's.
pub fn combined(model: &Model, each: Vec<Evidence>) -> Evidence {
    let subjects: IndexMap<String, Evidence> =
        model.units.iter().map(|unit| unit.label.clone()).zip(each).collect();
    let total = Constant {
        log_value: subjects.values().map(|own| own.log_evidence).sum(),
        standard_error: subjects.values().map(|own| own.standard_error).fold(0.0, f64::hypot),
        effective: subjects.values().map(|own| own.effective_size).fold(f64::INFINITY, f64::min),
        pareto_k: subjects.values().filter_map(|own| own.pareto_k).reduce(f64::max),
    };
    let method = subjects
        .values()
        .map(|own| own.method)
        .find(|&method| method != Estimator::Is2)
        .unwrap_or(Estimator::Is2);
    Evidence {
        subjects: if model.pooling == crate::model::Pooling::None { subjects } else { IndexMap::new() },
        ..Evidence::new(total, method)
    }
}
