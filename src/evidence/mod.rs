//! How well a model predicts its data: the marginal likelihood, and leave-one-out cross-validation.

mod annealed;
mod estimators;
mod loo;
mod marginal;
mod pareto;
mod proposal;

pub use loo::{Loo, loo};
pub use marginal::{Estimator, Evidence, EvidenceOptions, estimate};

#[cfg(test)]
mod tests;
