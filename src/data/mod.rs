//! Tables as people save them, and the trials that they hold.

mod cell;
mod join;
mod limits;
mod read;
mod responses;
mod roles;
mod series;
mod table;
mod trials;
mod write;

pub(crate) use cell::code;
pub(crate) use limits::{Deadline, Ewma};
pub(crate) use read::MOST_ROWS;
pub(crate) use responses::{Stimulus, boundary_pair};
pub(crate) use roles::{Levels, Needs, Roles, Setting};
pub use series::Measure;
pub use table::Table;
pub(crate) use table::{Column, Factor};
pub use trials::Outcome;
pub(crate) use trials::{Subject, Trials, UNIT_DIVIDE};
pub(crate) use write::CsvWriter;
