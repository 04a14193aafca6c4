//! What people read: descriptions of models, summaries of runs, paths, and pages with figures.

mod describe;
mod modes;
pub mod page;
mod paths;
mod summary;
mod text;
mod walks;

pub use modes::Mode;
pub(crate) use modes::modes;
pub use paths::{block_bands, state_bands, write_bands};
pub use summary::{Headline, ParameterSummary, Summary};
pub use text::{Grid, figure};
pub use walks::{Stretch, smoothed, write_changes};
