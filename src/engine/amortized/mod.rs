//! The amortized estimator: networks that learn a model's posteriors, or tell models apart, from simulations.

mod answer;
mod familiar;
mod file;
mod inputs;
mod layers;
mod lesson;
mod loss;
mod plan;
mod statics;
mod steps;
mod training;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use answer::Reader;
pub use training::{Schooling, TrainOptions, train};

use self::familiar::Familiar;
use self::inputs::Coding;
use self::plan::Scales;
use crate::error::{Result, error};
use crate::model::Model;
use crate::neural::Matrix;

/// A model that a network was trained on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Taught {
    pub name: String,
    pub text: String,
    signature: Vec<String>,
}

/// How far a network's training went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Training {
    /// The seed.
    pub seed: u64,
    /// The steps of the optimiser.
    pub steps: usize,
    /// The series that were simulated and learned from.
    pub series: usize,
    /// The time that it took.
    pub seconds: f64,
    /// The threads that it ran on.
    pub threads: usize,
    /// The loss on series that were held out.
    pub loss: f64,
    /// Whether it used its whole budget, and was not stopped.
    pub finished: bool,
}

impl Training {
    /// The time that it took on all threads together.
    pub fn cpu_seconds(self) -> f64 {
        self.seconds * self.threads as f64
    }
}

/// What a network was trained on.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Card {
    models: Vec<Taught>,
    /// The fewest and the most trials of a series.
    trials: [usize; 2],
    width: usize,
    members: usize,
    training: Training,
    coding: Coding,
    scales: Scales,
    familiar: Familiar,
}

/// A trained estimator of one model's posteriors, or an ensemble that tells several models apart.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Network {
    card: Card,
    /// The layers of each member.
    members: Vec<Vec<Matrix>>,
}

impl Network {
    /// How far its training went.
    pub fn training(&self) -> Training {
        self.card.training
    }

    /// The fewest and the most trials that a subject may have.
    pub fn trials(&self) -> [usize; 2] {
        self.card.trials
    }

    pub(crate) fn models(&self) -> &[Taught] {
        &self.card.models
    }

    /// Refuses a model that is not the one at this place among its own.
    fn check(&self, place: usize, model: &Model) -> Result<()> {
        model.check_unpooled()?;
        let (own, given) = (&self.card.models[place].signature, model.signature());
        let only = |one: &[String], other: &[String]| one.iter().find(|line| !other.contains(line)).cloned();
        let differences = [("it has", only(own, &given)), ("this one has", only(&given, own))];
        let differences =
            differences.into_iter().filter_map(|(who, line)| Some(format!("{who} {}", line?))).join(", but ");
        if !differences.is_empty() {
            return Err(error!("the network was trained for another model or design: {differences}")
                .help("train one with this model file, and with `--like` these data; [levels] fixes which level is the baseline"));
        }
        check_numbers(model)?;
        let [fewest, most] = self.card.trials;
        match model.trials.subjects.iter().find(|subject| !(fewest..=most).contains(&subject.rows.len())) {
            Some(subject) => Err(error!("the network was trained for another length: {fewest} to {most} trials, but subject `{}` has {}", subject.id, subject.rows.len())
                .help("train one with `--like` these data")),
            None => Ok(()),
        }
    }
}

/// A NaN may be a fault in the data, which a network would pass over as a missing trial.
fn check_numbers(model: &Model) -> Result<()> {
    let (trials, role) =
        (&model.trials, model.observation.structure().measure().map_or("rt", |measure| measure.role()));
    let Ok(mut cells) = trials.table.cells(trials.roles.name(role)) else { return Ok(()) };
    cells.position(|cell| cell.eq_ignore_ascii_case("nan")).map_or(Ok(()), |row| {
        Err(error!("a network takes no NaN")
            .at(trials.table.place(row))
            .help("mend the value or, if the trial is missing, leave the cell empty or write NA"))
    })
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Training { steps, series, seconds, loss, .. }, [fewest, most]) =
            (self.card.training, self.card.trials);
        let weights: usize = self.members.iter().flatten().map(|layer| layer.values.len()).sum();
        match &self.card.models[..] {
            [model] => write!(f, "An estimator for {}", model.name)?,
            models => write!(
                f,
                "{} classifiers for {}",
                self.members.len(),
                crate::error::list(models.iter().map(|own| &own.name))
            )?,
        }
        writeln!(f, ", at {fewest} to {most} trials, with {weights} weights.")?;
        writeln!(
            f,
            "Trained on {series} simulated series in {steps} steps and {seconds:.0} s; held-out loss {loss:.3}."
        )
    }
}

#[cfg(test)]
mod tests;
