//! Variables that follow from the trials so far: learned values, earlier outcomes, and arithmetic on those.
//!
//! NaN stands for a value that a trial does not have, as the first has no trial before it.

use std::sync::Arc;

use itertools::{Itertools, izip};

use super::predictor::Predictor;
use crate::data::{Outcome, Trials};
use crate::syntax::{Function, Operator};

/// A trial's number among its subject's, and an accumulator.
pub type Place = (u32, u32);

/// Something that an outcome has.
#[derive(Debug, Clone, Copy)]
pub enum Aspect {
    /// The RT, or the number of a series.
    Number,
    /// One if its being right is this.
    Right(bool),
    /// One for this response.
    Response(usize),
    /// One for the accumulator that responded.
    Won,
    /// +1 for the upper boundary, and -1 for the lower.
    Side,
}

/// What is taken of the values of a trial's responses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Own,
    Difference,
    Total,
}

#[derive(Debug, Clone)]
pub enum Signal {
    Known(Arc<Predictor>),
    Learned { rule: usize, reading: Reading },
    Outcome(Aspect),
    Lag { of: Arc<Signal>, back: u32, otherwise: f64 },
    Call(Function, Arc<Signal>),
    Binary(Operator, Arc<Signal>, Arc<Signal>),
}

/// One rule's values: on each trial and for each response, a value and its derivatives.
#[derive(Debug, Clone, Default)]
pub struct Learned {
    pub responses: usize,
    pub width: usize,
    pub entries: Vec<f64>,
}

/// One subject's trials so far.
#[derive(Clone, Copy)]
pub struct Past<'a> {
    pub trials: &'a Trials,
    pub rows: &'a [usize],
    pub outcomes: &'a [Outcome],
    pub learned: &'a [Learned],
}

/// A signal's values, with their derivatives by each of the rules' coefficients if they have any.
#[derive(Debug, Default)]
pub struct Values {
    pub values: Vec<f64>,
    pub slopes: Vec<Vec<f64>>,
}

impl Signal {
    /// Itself and all that it is made of.
    pub fn parts(&self) -> Vec<&Self> {
        let inner = match self {
            Self::Lag { of, .. } | Self::Call(_, of) => of.parts(),
            Self::Binary(_, left, right) => [left.parts(), right.parts()].concat(),
            _ => Vec::new(),
        };
        [vec![self], inner].concat()
    }

    pub fn names_outcomes(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Self::Outcome(_)))
    }

    /// Its values as a term of a formula, which adds nothing where it has none.
    pub fn term(&self, past: &Past<'_>, places: &[Place], slopes: bool) -> Values {
        let mut own = self.at(past, places, slopes);
        for at in 0..places.len() {
            if own.values[at].is_nan() {
                own.values[at] = 0.0;
                own.slopes.iter_mut().for_each(|slopes| slopes[at] = 0.0);
            }
        }
        own
    }

    pub fn at(&self, past: &Past<'_>, places: &[Place], slopes: bool) -> Values {
        let plain = |values: Vec<f64>| Values { values, slopes: Vec::new() };
        let each = || places.iter().map(|&(trial, accumulator)| (trial as usize, accumulator as usize));
        match self {
            Self::Known(own) => {
                plain(each().map(|(trial, accumulator)| own.get(past.rows[trial], accumulator)).collect())
            }
            Self::Outcome(aspect) => plain(
                each()
                    .map(|(trial, accumulator)| aspect.of(past, trial, accumulator).unwrap_or(f64::NAN))
                    .collect(),
            ),
            &Self::Learned { rule, reading } => {
                let &Learned { responses, width, ref entries } = &past.learned[rule];
                let column = |offset: usize| {
                    let get = |trial: usize, response: usize| {
                        entries[(trial * responses + response) * width + offset]
                    };
                    let value = |(trial, accumulator): (usize, usize)| match reading {
                        Reading::Own => get(trial, accumulator.min(responses - 1)),
                        Reading::Difference => get(trial, 0) - get(trial, 1),
                        Reading::Total => (0..responses).map(|response| get(trial, response)).sum(),
                    };
                    each().map(value).collect_vec()
                };
                Values { values: column(0), slopes: (1..width).filter(|_| slopes).map(column).collect() }
            }
            &Self::Lag { ref of, back, otherwise } => {
                let earlier =
                    places.iter().map(|&(trial, own)| (trial.saturating_sub(back), own)).collect_vec();
                let mut own = of.at(past, &earlier, slopes);
                for (at, &(trial, _)) in places.iter().enumerate() {
                    if trial < back || own.values[at].is_nan() {
                        own.values[at] = otherwise;
                        own.slopes.iter_mut().for_each(|slopes| slopes[at] = 0.0);
                    }
                }
                own
            }
            Self::Call(function, of) => {
                let mut own = of.at(past, places, slopes);
                for slopes in &mut own.slopes {
                    slopes
                        .iter_mut()
                        .zip(&own.values)
                        .for_each(|(slope, &value)| *slope *= (function.slope)(value));
                }
                own.values
                    .iter_mut()
                    .filter(|own| !own.is_nan())
                    .for_each(|own| *own = failed((function.value)(*own)));
                own
            }
            Self::Binary(operator, left, right) => {
                let (left, right) = (left.at(past, places, slopes), right.at(past, places, slopes));
                let mut slopes = vec![vec![0.0; places.len()]; left.slopes.len().max(right.slopes.len())];
                for (side, own) in [&left, &right].into_iter().enumerate() {
                    for (sums, own) in slopes.iter_mut().zip(&own.slopes) {
                        izip!(sums, own, &left.values, &right.values)
                            .for_each(|(sum, slope, &a, &b)| *sum += slope * operator.slopes(a, b)[side]);
                    }
                }
                let value = |(&a, &b): (&f64, &f64)| match operator.apply(a, b) {
                    value if a.is_nan() || b.is_nan() => value,
                    value => failed(value),
                };
                Values { values: left.values.iter().zip(&right.values).map(value).collect(), slopes }
            }
        }
    }
}

/// Arithmetic that has no result must make its trial impossible, and not pass for a value that is absent.
fn failed(value: f64) -> f64 {
    if value.is_nan() { f64::INFINITY } else { value }
}

impl Aspect {
    fn of(self, past: &Past<'_>, trial: usize, accumulator: usize) -> Option<f64> {
        let outcome = *past.outcomes.get(trial)?;
        let choice = || past.trials.choice(outcome);
        Some(match self {
            Self::Number => outcome.number().filter(|number| number.is_finite())?,
            Self::Right(wanted) => f64::from(past.trials.is_right(past.rows[trial], outcome)? == wanted),
            Self::Response(wanted) => f64::from(choice()? == wanted),
            Self::Won => f64::from(choice()? == accumulator),
            Self::Side => 1.0 - 2.0 * choice()? as f64,
        })
    }
}
