//! Predictions: data simulated from a run, and their statistics beside those of the observed data.

mod discrepancy;
mod groups;
mod replicates;
mod statistics;

pub use groups::{Conditions, time_bins};
pub use replicates::{Origin, Replicator};
pub use statistics::{Check, Statistics};
