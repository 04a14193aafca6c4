//! Dynamics: how parameters change over trials. They see densities and plain numbers, never a model.

pub mod blocks;
pub mod learning;
pub mod process;
pub mod switching;
pub mod walks;
