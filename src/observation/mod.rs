//! Observation models: how one trial arises from its parameters.
//!
//! A model implements [`Observation`] and is registered by name in [`Families`]. It sees a [`Batch`] of
//! trials with their parameters on the natural scale, and knows nothing of formulas, dynamics or subjects.

mod batch;
mod chance;
mod ddm;
mod differenced;
mod guessing;
mod lba;
mod procedure;
mod race;
mod series;
mod stepped;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use batch::{Batch, Columns, Output};
pub use chance::Chance;
pub(crate) use guessing::Guessing;
pub(crate) use procedure::Procedure;

pub use crate::data::Measure;
use crate::data::Outcome;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::math::random::Stream;

/// How a model's parameters relate to its responses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Structure {
    /// One set of parameters; response 0 is the upper boundary and response 1 the lower.
    Boundaries,
    /// One set of parameters for each response, the sets being interchangeable.
    Race,
    /// One set of parameters, and no response: each trial has a number, which comes in place of its RT.
    Series(Measure),
}

impl Structure {
    pub(crate) fn measure(self) -> Option<Measure> {
        if let Self::Series(measure) = self { Some(measure) } else { None }
    }
}

/// One parameter of an observation model.
#[derive(Debug, Clone)]
pub struct Parameter {
    /// Its name in model files.
    pub name: &'static str,
    /// What it is, in a few words.
    pub meaning: &'static str,
    /// Its unit, or nothing.
    pub unit: &'static str,
    /// The values that it can take. The default link follows from them.
    pub range: Interval,
    /// Where it lies in most studies. Default priors and starting points follow from this.
    pub typical: Interval,
    /// The value at which it is fixed when a model file leaves it out; without one it is estimated.
    pub default: Option<f64>,
    /// Whether a trial is impossible unless its RT exceeds this parameter.
    pub below_rt: bool,
    /// Whether it is one of a set that can all be multiplied by one number without changing any density.
    pub scalable: bool,
    /// Whether it is one of some last parameters that are left out of the columns unless a model file names any of them.
    /// Their ranges may depend on the other parameters.
    pub optional: bool,
}

impl Parameter {
    /// A parameter that is estimated by default and has no special role.
    pub const fn new(name: &'static str, meaning: &'static str, range: Interval, typical: Interval) -> Self {
        Self {
            name,
            meaning,
            unit: "",
            range,
            typical,
            default: None,
            below_rt: false,
            scalable: false,
            optional: false,
        }
    }

    /// The non-decision time `t0`.
    pub const NON_DECISION_TIME: Self = Self {
        unit: "s",
        below_rt: true,
        ..Self::new("t0", "non-decision time", Interval::POSITIVE, Interval::new(0.08, 0.8))
    };
}

/// What a model can compute, beside simulating. Each engine checks this once.
#[derive(Debug, Clone, Copy, Default)]
pub struct Abilities {
    /// Whether [`Observation::evaluate`] gives log densities.
    pub density: bool,
    /// Whether it also gives their gradients.
    pub gradient: bool,
    /// Whether [`Observation::cdf`] is in closed form.
    pub cdf: bool,
    /// Whether a trial may never finish, and that has a probability in [`Observation::evaluate`].
    pub omissions: bool,
}

/// An observation model: a density and a simulator for single trials.
///
/// Parameters come as [`Columns`], in the order of [`Observation::parameters`]. A race has that list once
/// for each accumulator.
pub trait Observation: Send + Sync {
    /// The model and its conventions, in one line.
    fn describe(&self) -> String;

    /// How its parameters relate to its responses.
    fn structure(&self) -> Structure;

    /// Its parameters; for a race, those of one accumulator.
    fn parameters(&self) -> Vec<Parameter>;

    /// What it can compute.
    fn abilities(&self) -> Abilities;

    /// Writes each trial's log density, and its derivative by each column if `output` has room for that.
    ///
    /// In a race, the accumulator that responded comes first. An impossible trial gets minus infinity,
    /// and its derivatives are ignored.
    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>);

    /// The probability of this response by this time, for one trial whose accumulators are in the order of the responses.
    /// By default it is a quadrature of the density.
    fn cdf(&self, parameters: &[f64], response: usize, rt: f64) -> Chance {
        chance::between(self, parameters, response, [0.0, rt])
    }

    /// The probability of no response by this time. By default it follows from [`Observation::cdf`].
    fn survivor(&self, parameters: &[f64], rt: f64) -> Chance {
        chance::survivor(self, parameters, rt)
    }

    /// Draws an outcome for each trial. In a race, accumulators come in the order of the responses.
    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]);
}

/// The top-level keys of a model file that belong to its family, such as the LBA's `drift`.
#[derive(Debug, Clone, Default)]
pub struct Conventions {
    given: BTreeMap<String, String>,
    asked: Vec<String>,
}

impl Conventions {
    pub(crate) fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { given: given.into_iter().collect(), asked: Vec::new() }
    }

    /// The keys that the family knows.
    pub(crate) fn asked(&self) -> &[String] {
        &self.asked
    }

    /// Which of the choices a key names. The first is the default.
    pub fn choose(&mut self, key: &str, choices: &[&str]) -> Result<usize> {
        self.asked.push(key.into());
        let Some(value) = self.given.get(key) else { return Ok(0) };
        let unknown = || error!("`{value}` is not a choice for `{key}`").suggest(value, choices);
        choices.iter().position(|choice| choice.eq_ignore_ascii_case(value)).ok_or_else(unknown)
    }
}

type Builder = dyn Fn(&mut Conventions) -> Result<Arc<dyn Observation>> + Send + Sync;

/// The observation models that a model file can name as its `family`.
#[derive(Clone)]
pub struct Families(BTreeMap<String, Arc<Builder>>);

impl Default for Families {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with("ddm", |_| Ok(Arc::new(ddm::Ddm)))
            .with("lba", |conventions| Ok(Arc::new(lba::Lba::new(conventions)?)))
            .with("rdm", |_| Ok(Arc::new(race::Race(race::Wald))))
            .with("lnr", |_| Ok(Arc::new(race::Race(race::LogNormal))))
            .with("levy", |_| Ok(Arc::new(stepped::Levy)))
            .with("lca", |_| Ok(Arc::new(stepped::Leaky)))
            .with("poisson", |_| Ok(Arc::new(series::Series(Measure::Count))))
            .with("gaussian", |_| Ok(Arc::new(series::Series(Measure::Real))))
            .with("bernoulli", |_| Ok(Arc::new(series::Series(Measure::Binary))))
    }
}

impl Families {
    /// Adds a family. A convention that `build` does not ask for is an error in a model file.
    #[must_use]
    pub fn with(
        mut self,
        name: &str,
        build: impl Fn(&mut Conventions) -> Result<Arc<dyn Observation>> + Send + Sync + 'static,
    ) -> Self {
        self.0.insert(name.to_lowercase(), Arc::new(build));
        self
    }

    /// Builds the family of that name.
    pub fn build(&self, name: &str, conventions: &mut Conventions) -> Result<Arc<dyn Observation>> {
        let unknown = || error!("`{name}` is not a family").suggest(name, self.0.keys());
        let family = self.0.get(&name.to_lowercase()).ok_or_else(unknown)?(conventions)?;
        Ok(if family.abilities().gradient { family } else { Arc::new(differenced::Differenced(family)) })
    }
}

#[cfg(test)]
mod procedure_tests;
#[cfg(test)]
mod tests;
