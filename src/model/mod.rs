//! A model joined to its data: where the observation model, the dynamics and the population meet.

mod assemble;
mod coarse;
mod coefficient;
mod contrast;
mod data_spec;
mod design;
mod document;
mod dynamics_spec;
mod examples;
mod file;
mod formula;
mod groups;
mod hierarchy;
mod identify;
mod layout;
mod learning;
mod learning_spec;
mod likelihood;
mod onward;
mod operand;
mod parameter_spec;
mod paths;
mod population_spec;
mod predictor;
mod record;
mod scope;
mod sheet;
mod signal;
mod simulate;
mod simulator;
mod structure;
mod timeline;
mod unit;
mod walk_spec;
mod walks;

pub(crate) use examples::Example;
pub use file::ModelFile;
pub(crate) use hierarchy::{BlockLevel, Level, Priors};
pub(crate) use parameter_spec::Role;
pub(crate) use population_spec::Pooling;
pub(crate) use simulator::{Given, Simulator, Trajectory};

pub(crate) use likelihood::Detail;
pub(crate) use operand::Operand;
pub(crate) use record::State;
pub use simulate::Values;
pub(crate) use timeline::Inputs;
pub(crate) use unit::Unit;

use crate::data::{Needs, Table, Trials};
use crate::error::Result;
use crate::observation::{Observation, Structure};
use crate::population::Population;
use crate::prior::Law;

/// A model file joined to a table: everything that a fit or a simulation needs. An invalid one cannot be built.
#[derive(Clone)]
pub struct Model {
    pub(crate) file: ModelFile,
    pub(crate) trials: Trials,
    /// The family, with any guesses and limits.
    pub(crate) observation: std::sync::Arc<dyn Observation>,
    /// What each of its columns holds.
    wires: Vec<sheet::Wire>,
    pub(crate) rules: Vec<learning::Rule>,
    /// The coefficients of the rules' parameters.
    rule_coefficients: Vec<usize>,
    /// Whether a trial depends on earlier outcomes.
    reacts: bool,
    /// The regressions in a state of guessing, if there is one.
    guessing: Vec<coefficient::Regression>,
    /// One for each parameter, in the order of their roles.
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
        let (structure, omissions) = (file.family.structure(), file.family.abilities().omissions);
        let needs = Needs {
            measure: structure.measure(),
            boundaries: structure == Structure::Boundaries,
            omissions,
            outcomes,
        };
        let (table, ignored) = file.filtered(table, outcomes)?;
        let trials = Trials::read(table, &file.roles, needs, &ignored)?;
        assemble::model(file, trials)
    }

    /// Whether a trial depends on earlier outcomes.
    pub(crate) fn reacts(&self) -> bool {
        self.reacts
    }

    /// Whether a trial depends on the trials before it, other than through dynamics.
    pub(crate) fn remembers(&self) -> bool {
        self.coefficients.iter().any(|own| own.running.is_some())
    }

    /// Whether a coordinate is the same for all subjects, but for effects between them.
    pub(crate) fn is_tied(&self, coordinate: usize) -> bool {
        self.population
            .as_ref()
            .zip(coordinate.checked_sub(self.lasting_start()))
            .is_some_and(|(own, entry)| own.covariance.is_tied(entry))
    }

    pub(crate) fn has_ties(&self) -> bool {
        self.population.as_ref().is_some_and(|own| own.covariance.has_ties())
    }

    pub(crate) fn has_effects(&self) -> bool {
        self.population.as_ref().is_some_and(|own| !own.effects.is_empty())
    }

    /// Its model file.
    pub fn file(&self) -> &ModelFile {
        &self.file
    }

    /// What the reader should know about how the data and the model were understood.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn accumulators(&self) -> usize {
        if self.observation.structure() == Structure::Race { self.trials.responses.len() } else { 1 }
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
mod mechanism_tests;
#[cfg(test)]
pub(crate) mod tests;
