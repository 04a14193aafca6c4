//! How well a model predicts its data: the marginal likelihood, and leave-one-out cross-validation.

mod annealed;
mod estimators;
mod hypothesis;
mod loo;
mod marginal;
mod pareto;
mod proposal;
mod result;
mod rounds;
mod weights;

pub use loo::{Loo, log_likelihood, loo};
pub use marginal::of_run;
pub use result::{Estimator, Evidence, EvidenceOptions};

#[cfg(test)]
mod tests;
pub use hypothesis::Hypothesis;
