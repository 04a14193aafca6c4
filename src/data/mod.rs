//! Tables as people save them, and the trials that they hold.

mod cell;
mod read;
mod responses;
mod roles;
mod series;
mod table;
mod trials;
mod write;

pub(crate) use cell::code;
pub(crate) use responses::{Stimulus, boundary_pair};
pub(crate) use roles::{Levels, Needs, Roles, Setting};
pub use series::Measure;
pub use table::Table;
pub use trials::Outcome;
pub(crate) use trials::Trials;
pub(crate) use write::CsvWriter;
