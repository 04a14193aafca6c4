//! Layers, mixture densities and an optimiser. Numbers are single precision, and a matrix's rows are cases.

mod activation;
mod lstm;
mod matrix;
pub mod mixture;
mod optimizer;
mod tape;

pub use matrix::{Matrix, Room};
pub use optimizer::Optimizer;
pub use tape::{Layer, Tape, Var};

#[cfg(test)]
pub mod tests;
