//! What people read: descriptions of models, summaries of runs, and paths.

mod describe;
mod modes;
mod paths;
mod summary;
mod text;
mod walks;

pub use modes::Mode;
pub(crate) use modes::modes;
pub use paths::{write_block_paths, write_paths};
pub use summary::{Headline, ParameterSummary, Summary};
pub use text::{Grid, figure};
pub use walks::{Stretch, smoothed, write_bands, write_changes};
