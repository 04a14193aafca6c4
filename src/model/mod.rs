//! A model joined to its data: where the observation model, the dynamics and the population meet.

mod assemble;
mod coarse;
mod coefficient;
mod contrast;
mod design;
mod document;
mod dynamics_spec;
mod examples;
mod file;
mod formula;
mod hierarchy;
mod identify;
mod layout;
mod likelihood;
mod paths;
mod predictor;
mod record;
mod sheet;
mod simulate;
mod structure;
mod timeline;
mod unit;
mod walk_spec;
mod walks;

pub(crate) use examples::{Example, Simulator};
pub use file::ModelFile;
pub(crate) use file::Pooling;
pub(crate) use hierarchy::{BlockLevel, Level};

pub(crate) use likelihood::Detail;
pub(crate) use record::State;
pub use simulate::Values;
pub(crate) use timeline::{Inputs, Operand};
pub(crate) use unit::{Series, Unit};

use crate::data::{Needs, Table, Trials};
use crate::error::Result;
use crate::observation::Structure;
use crate::population::Population;
use crate::prior::Law;

/// A model file joined to a table: everything that a fit or a simulation needs. An invalid one cannot be built.
#[derive(Clone)]
pub struct Model {
    pub(crate) file: ModelFile,
    pub(crate) trials: Trials,
    /// One for each of the observation model's parameters.
    pub(crate) regressions: Vec<coefficient::Regression>,
    pub(crate) coefficients: Vec<coefficient::Coefficient>,
    pub(crate) layout: layout::Layout,
    pub(crate) pooling: Pooling,
    pub(crate) blocks: Option<hierarchy::Blocks>,
    /// The coefficients that change on every trial.
    pub(crate) walks: walks::Walks,
    /// The law of each unit's lasting coefficients, under partial pooling.
    pub(crate) population: Option<Population>,
    /// The independent priors of the remaining coordinates.
    pub(crate) own_priors: Vec<Law>,
    pub(crate) units: Vec<Unit>,
    /// Whether the density drops to zero somewhere inside the coordinates' bounds.
    pub(crate) has_walls: bool,
    /// The formulas' variables, each with its levels if it is a factor.
    pub(crate) predictors: Vec<(String, Option<Vec<String>>)>,
    /// What the reader should know about how the data and the model were understood.
    pub(crate) notes: Vec<String>,
    unit_columns: std::sync::OnceLock<Vec<(usize, usize)>>,
}

impl Model {
    /// Joins a model file to data.
    pub fn new(file: ModelFile, data: Table) -> Result<Self> {
        Self::with_table(file, data, true)
    }

    /// Joins a model file to a design to simulate. Any outcomes in the table only name the responses.
    pub fn for_design(file: ModelFile, design: Table) -> Result<Self> {
        Self::with_table(file, design, false)
    }

    fn with_table(file: ModelFile, table: Table, outcomes: bool) -> Result<Self> {
        let boundaries = file.observation.structure() == Structure::Boundaries;
        let trials = Trials::read(
            table,
            &file.roles,
            Needs {
                measure: file.observation.structure().measure(),
                boundaries,
                omissions: file.observation.abilities().omissions,
                outcomes,
            },
        )?;
        assemble::model(file, trials)
    }

    /// What the reader should know about how the data and the model were understood.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn accumulators(&self) -> usize {
        if self.file.observation.structure() == Structure::Race { self.trials.responses.len() } else { 1 }
    }

    /// A coordinate's own prior, or that of its group mean. There must be no blocks.
    pub(crate) fn prior_of(&self, coordinate: usize) -> &Law {
        let pooled = self.population.as_ref().and_then(|population| population.mean.0.get(coordinate));
        pooled.unwrap_or_else(|| &self.own_priors[coordinate - self.pooled()])
    }

    /// How many leading coordinates of a unit's vector are normal given what subjects share.
    pub(crate) fn pooled(&self) -> usize {
        self.layout.size() - self.own_priors.len()
    }
}

#[cfg(test)]
pub(crate) mod tests;
