//! Judging posteriors: against the truth of simulations, against exact posteriors, and by what they predict.

mod agreement;
mod confusion;
mod distances;
mod prediction;
mod quantities;
mod ranks;
mod sample;
mod uniformity;

pub use agreement::{Agreement, Agreements, Measure, Score, of_bands, of_draws};
pub use confusion::{Bin, Choice, Confusion};
pub use prediction::{Check, Conditions, Origin, Replicator, Statistics, time_bins};
pub use quantities::{filtered_findings, findings};
pub use ranks::{Finding, Quantity, Recovery, Tallies};
pub use sample::Sample;
pub use uniformity::{Band, band};
