//! Posteriors with many modes, as switching models have: finding the modes, and moving between them.

mod atlas;
mod chart;
mod cover;
mod jump;
mod pool;
mod region;
mod scout;
mod survey;

pub use atlas::{Atlas, SavedAtlas};
pub use chart::Chart;
pub use jump::Pools;
