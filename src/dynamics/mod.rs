//! Dynamics: how parameters change over trials. They see densities and plain numbers, never a model.

pub mod blocks;
pub mod switching;
