//! A series of trials as the numbers that a network reads.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::data::Outcome;
use crate::error::{Result, error};
use crate::math::stats::{mean, quantile, sorted, variance};
use crate::model::Model;
use crate::neural::{Matrix, Room};

/// The inputs that tell a trial's place, and then those of its number.
const PLACE: usize = 4;
const NUMBER: usize = 5;
/// A design's value may be this share of the trained range outside it.
const MARGIN: f64 = 0.1;

/// Where some values lie.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bulk {
    pub centre: f64,
    pub spread: f64,
}

impl Bulk {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values = sorted(values.filter(|value| value.is_finite()).collect());
        if values.is_empty() {
            return Self { centre: 1.0, spread: 1.0 };
        }
        let [low, centre, high] = [0.16, 0.5, 0.84].map(|share| quantile(&values, share));
        Self { centre, spread: if high > low { 0.5 * (high - low) } else { 1.0 } }
    }

    pub fn score(self, value: f64) -> f64 {
        (value - self.centre) / self.spread
    }
}

/// Nearly `x` while that is small, and never beyond `most`.
pub fn soft(x: f64, most: f64) -> f64 {
    let x = x.clamp(-1e30, 1e30);
    x / (1.0 + (x / most).powi(2)).sqrt()
}

/// Nearly `x` while that is small, and its log when it is large.
pub fn squeezed(x: f64) -> f64 {
    f64::from((1.0 + x.abs().min(1e30) as f32).ln()).copysign(x)
}

/// A column of the design, as it was in training.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Column {
    range: [f64; 2],
    /// Unless it is constant, or the same as another.
    read_as: Option<Bulk>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Coding {
    /// Of the RTs, or of a series' numbers.
    pub numbers: Bulk,
    responses: usize,
    columns: BTreeMap<String, Column>,
}

/// The rows of a table and their outcomes, in the order of time.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub rows: &'a [usize],
    pub outcomes: &'a [Outcome],
}

/// What a coding makes of one table.
pub struct Design {
    /// The inputs of each row.
    inputs: Matrix,
    pub ranks: Vec<usize>,
}

/// The design columns of several models of one table.
fn columns_of(models: &[&Model]) -> BTreeMap<String, Vec<f64>> {
    let named = |(model, number): (&&Model, usize)| {
        model.design_columns().into_iter().map(move |(name, values)| {
            (if number > 1 { format!("{name} in model {number}") } else { name }, values)
        })
    };
    models.iter().zip(1..).flat_map(named).collect()
}

fn range(values: &[f64]) -> [f64; 2] {
    values.iter().copied().minmax().into_option().map_or([0.0; 2], Into::into)
}

impl Coding {
    pub fn new(models: &[&Model], numbers: Bulk) -> Self {
        let all = columns_of(models);
        let column = |(at, (name, values)): (usize, (&String, &Vec<f64>))| {
            let is_read = !values.iter().all_equal() && all.values().take(at).all(|other| other != values);
            let read_as = is_read.then(|| Bulk { centre: mean(values), spread: variance(values).sqrt() });
            (name.clone(), Column { range: range(values), read_as })
        };
        Self {
            numbers,
            responses: models[0].trials.responses.len(),
            columns: all.iter().enumerate().map(column).collect(),
        }
    }

    pub fn width(&self) -> usize {
        PLACE
            + NUMBER
            + self.responses
            + self.columns.values().filter(|column| column.read_as.is_some()).count()
    }

    /// Refuses a design with values that training never had.
    pub fn design(&self, models: &[&Model]) -> Result<Design> {
        let (all, ranks, mut read) = (columns_of(models), models[0].response_ranks(), Vec::new());
        if !all.keys().eq(self.columns.keys()) || ranks.len() != self.responses {
            return Err(error!("the network was trained for another design")
                .help("train one with `--like` these data"));
        }
        for ((name, Column { range: [low, high], read_as }), values) in self.columns.iter().zip(all.values())
        {
            let margin = MARGIN * (high - low) + 1e-9 * high.abs();
            if let Some(row) = values.iter().position(|&value| value < low - margin || value > high + margin)
            {
                return Err(error!("the network was trained for another design: {name} was from {low} to {high}, but here it is {}", values[row])
                    .at(models[0].trials.table.place(row))
                    .help("train one with `--like` these data"));
            }
            read.extend(read_as.map(|bulk| (bulk, values)));
        }
        let inputs = Matrix::from_fn(models[0].trials.table.len(), read.len(), |row, at| {
            read[at].0.score(read[at].1[row]) as f32
        });
        Ok(Design { inputs, ranks })
    }

    /// A number on a scale on which its tails are short.
    pub fn tamed(&self, outcome: Outcome) -> Option<f64> {
        match outcome {
            Outcome::Response { rt, .. } => Some((rt.max(1e-6) / self.numbers.centre).ln()),
            Outcome::Value(value) => Some(squeezed(2.0 * self.numbers.score(value))),
            Outcome::Omission | Outcome::Missing => None,
        }
    }

    /// Series of one length, a time after another.
    pub fn inputs(&self, design: &Design, all: &[Series<'_>], room: &mut Room) -> Matrix {
        let length = all[0].rows.len();
        let (mut inputs, mut lasts) = (room.zeros(length * all.len(), self.width()), vec![None; all.len()]);
        for trial in 0..length {
            let (before, after) = (trial as f32 + 1.0, (length - trial) as f32);
            let place: [f32; PLACE] = [
                0.5 * before.ln() - 2.0,
                2.0 / before,
                0.5 * after.ln() - 2.0,
                2.0 * before / length as f32 - 1.0,
            ];
            for (own, (series, last)) in all.iter().zip(&mut lasts).enumerate() {
                let (row, outcome) = (inputs.row_mut(trial * all.len() + own), series.outcomes[trial]);
                row[..PLACE].copy_from_slice(&place);
                let (number, rest) = row[PLACE..].split_at_mut(NUMBER);
                match self.tamed(outcome).zip(outcome.number()) {
                    Some((tamed, value)) => {
                        let score = self.numbers.score(value);
                        let change = 0.4 * squeezed(50.0 * (score - last.replace(score).unwrap_or(score)));
                        number[..3].copy_from_slice(
                            &[1.5 * tamed, soft(score, 6.0), change].map(|input| input as f32),
                        );
                    }
                    None => number[3 + usize::from(outcome == Outcome::Omission)] = 2.0,
                }
                outcome.response().into_iter().for_each(|response| rest[design.ranks[response]] = 1.0);
                rest[self.responses..].copy_from_slice(design.inputs.row(series.rows[trial]));
            }
        }
        inputs
    }
}
