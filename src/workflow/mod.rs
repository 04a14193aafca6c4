//! The operations that every front end calls.

mod comparison;
mod demo;
mod density;
mod paths;
mod run;
mod simulation;

use std::path::Path;

pub use comparison::{Compared, Comparison, compare};
pub use demo::{Demo, demo};
pub use density::{Densities, densities};
pub use run::{Run, fit};
pub use simulation::{Simulation, simulate};

use crate::data::Table;
use crate::error::Result;
use crate::model::{Model, ModelFile};
use crate::observation::Families;

/// Reads a model file and a data file, and joins them.
pub fn load_model(model: &Path, data: &Path, families: &Families) -> Result<Model> {
    let file = ModelFile::read(model, families)?;
    let table = Table::read(data, &file.column_names())?;
    Model::new(file, table)
}
