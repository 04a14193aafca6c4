//! What lies between any model of choices and the data: guesses, a deadline, a withheld response, and a range of RTs.
//!
//! Let `U(t)` be the probability that no response has been seen by time `t`, guesses and withheld responses included.
//! An omission has the probability `U(deadline)`. Data that were cut to a range are divided by `U(low) - U(high)`, or by
//! `U(low)` if the deadline comes first.

use std::sync::Arc;

use itertools::Itertools;
use rand::RngExt;

use super::chance::{self, CANCELLED};
use super::{Abilities, Batch, Chance, Columns, Guessing, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::interval::Interval;
use crate::math::lanes::padded;
use crate::math::random::Stream;

/// How often a trial is simulated before the range counts as out of its reach.
const MOST_TRIES: usize = 20_000;

/// Its columns follow all those of the family: those of guessing, and then any deadline.
pub struct Procedure {
    pub family: Arc<dyn Observation>,
    pub responses: usize,
    pub guessing: Option<Guessing>,
    pub has_deadline: bool,
    /// The response that is never seen.
    pub withheld: Option<usize>,
    pub range: Option<Interval>,
}

impl Procedure {
    pub const DEADLINE: Parameter = Parameter {
        unit: "s",
        ..Parameter::new("deadline", "deadline", Interval::POSITIVE, Interval::new(0.5, 5.0))
    };

    /// How many of all columns are the family's.
    fn own(&self, columns: usize) -> usize {
        columns - self.guessing.as_ref().map_or(0, Guessing::count) - usize::from(self.has_deadline)
    }

    fn deadline(&self, point: &[f64]) -> f64 {
        if self.has_deadline { point[point.len() - 1] } else { f64::INFINITY }
    }

    /// The probability of an event, from that under the family and that for a guess.
    fn mixed(
        &self,
        point: &[f64],
        of_family: impl Fn(&[f64]) -> Chance,
        of_guess: impl Fn(&Guessing, &[f64]) -> Chance,
    ) -> Chance {
        let (own, rest) = point.split_at(self.own(point.len()));
        let (chance, mut total) =
            (self.guessing.as_ref().map_or(0.0, |_| rest[0]), Chance::constant(0.0, point.len()));
        let kept = of_family(own);
        if let Some(guessed) = self.guessing.as_ref().map(|guessing| of_guess(guessing, rest)) {
            let slopes = vec![0.0; own.len()].into_iter().chain(guessed.slopes).collect();
            total = total.plus(chance, &Chance { slopes, ..guessed });
            total.slopes[own.len()] = guessed.value - kept.value;
        }
        total.plus(1.0 - chance, &kept)
    }

    /// `U` at a time. In a race, `withheld` is the place of that accumulator in the point. If it `is_subtracted`
    /// from a large number, a tiny one needs no digits of its own.
    fn unseen(&self, point: &[f64], withheld: Option<usize>, rt: f64, is_subtracted: bool) -> Chance {
        let of_family = |own: &[f64]| {
            let is_rough = is_subtracted && self.family.structure() == Structure::Boundaries;
            let left = if is_rough {
                chance::remainder(&*self.family, own, rt)
            } else {
                self.family.survivor(own, rt)
            };
            withheld.iter().fold(left, |sum, &at| sum.plus(1.0, &self.family.cdf(own, at, rt)))
        };
        let share = withheld.map_or(0.0, |_| 1.0 / self.responses as f64);
        self.mixed(point, of_family, |law, own| {
            law.tail(own, rt, true).plus(share, &law.tail(own, rt, false))
        })
    }

    /// The probability that a trial is not cut.
    fn kept(&self, point: &[f64], withheld: Option<usize>, Interval { low, high }: Interval) -> Chance {
        let later = self.unseen(point, withheld, low, false);
        if high >= self.deadline(point) {
            return later;
        }
        let whole = later.value;
        let within = later.plus(-1.0, &self.unseen(point, withheld, high, whole > 0.01));
        if within.value > CANCELLED * whole {
            return within;
        }
        let of_family = |own: &[f64]| chance::any_between(&*self.family, own, [low, high]);
        self.mixed(point, of_family, |law, own| {
            law.tail(own, high, false).plus(-1.0, &law.tail(own, low, false))
        })
    }

    /// The place of the withheld response on a trial, whose own response comes first in a race.
    fn withheld_beside(&self, response: usize) -> Option<usize> {
        let moves = |own: usize| self.family.structure() == Structure::Race && own < response;
        self.withheld.map(|own| own + usize::from(moves(own)))
    }

    /// One try at each trial. What is cut is left missing.
    fn attempt(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        let (own, mut point) = (self.own(parameters.count()), Vec::new());
        self.family.simulate(&parameters.first(own), stream, outcomes);
        for (trial, outcome) in outcomes.iter_mut().enumerate() {
            point.clear();
            point.extend((own..parameters.count()).map(|column| parameters.column(column)[trial]));
            if let Some(law) = self.guessing.as_ref().filter(|_| stream.random::<f64>() < point[0]) {
                *outcome = Outcome::Response {
                    response: stream.random_range(0..self.responses),
                    rt: law.draw(&point, stream),
                };
            }
            let (Some(rt), deadline) = (outcome.rt(), self.deadline(&point)) else { continue };
            if rt >= deadline || (self.withheld.is_some() && outcome.response() == self.withheld) {
                *outcome = Outcome::Omission;
            }
            if self.range.is_some_and(|range| outcome.is_cut(range, deadline)) {
                *outcome = Outcome::Missing;
            }
        }
    }
}

impl Observation for Procedure {
    fn describe(&self) -> String {
        let range = self.range.map(|range| format!("RTs are truncated to {range} s"));
        let guessing = self.guessing.as_ref().map(Guessing::describe);
        let deadline = self.has_deadline.then(|| "a trial that reaches the deadline is an omission".into());
        let withheld = self.withheld.map(|_| "the no-go response is seen as an omission".into());
        [Some(self.family.describe()), guessing, deadline, withheld, range].into_iter().flatten().join("; ")
    }

    fn structure(&self) -> Structure {
        self.family.structure()
    }

    fn parameters(&self) -> Vec<Parameter> {
        self.family.parameters()
    }

    fn abilities(&self) -> Abilities {
        let own = self.family.abilities();
        Abilities { omissions: own.omissions || self.has_deadline || self.withheld.is_some(), ..own }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        let (Output { log_density, mut gradient }, trials, all) = (output, batch.rt.len(), batch.parameters);
        let own = self.own(all.count());
        let (of_family, rest) =
            gradient.as_deref_mut().map(|gradient| gradient.split_at_mut(own * trials)).unzip();
        rest.into_iter().for_each(|rest| rest.fill(0.0));
        if self.guessing.is_some() && all.column(own).iter().all(|&chance| chance == 1.0) {
            log_density.fill(f64::NEG_INFINITY);
        } else {
            self.family.evaluate(
                &Batch { parameters: all.first(own), ..*batch },
                Output { log_density, gradient: of_family },
            );
        }
        if let Some(guessing) = &self.guessing {
            guessing.mix(
                batch,
                own,
                self.responses,
                Output { log_density, gradient: gradient.as_deref_mut() },
            );
        }
        // Neighbours are mostly of one cell, and share their probabilities.
        let (mut point, mut place, mut omitted, mut kept) = (vec![f64::NAN; all.count()], None, None, None);
        for trial in (0..trials).filter(|&trial| self.range.is_some() || batch.rt[trial].is_infinite()) {
            let withheld = self.withheld_beside(batch.response[trial] as usize);
            if withheld != place
                || point.iter().enumerate().any(|(column, &own)| own != all.column(column)[trial])
            {
                point.iter_mut().enumerate().for_each(|(column, own)| *own = all.column(column)[trial]);
                (place, omitted, kept) = (withheld, None, None);
            }
            let mut apply = |chance: &(Chance, f64), keep: bool, sign: f64| {
                let (Chance { value, slopes }, log) = chance;
                let before = if keep { log_density[trial] } else { 0.0 };
                log_density[trial] = if *value > 1e-290 { before + sign * log } else { f64::NEG_INFINITY };
                for (column, slope) in
                    gradient.iter_mut().flat_map(|gradient| gradient.chunks_mut(trials)).zip(slopes)
                {
                    column[trial] = sign * slope / value + if keep { column[trial] } else { 0.0 };
                }
            };
            let with_log = |chance: Chance| {
                let log = chance.value.ln();
                (chance, log)
            };
            if batch.rt[trial].is_infinite() {
                apply(
                    omitted.get_or_insert_with(|| {
                        with_log(self.unseen(&point, withheld, self.deadline(&point), false))
                    }),
                    false,
                    1.0,
                );
            }
            if let Some(range) = self.range {
                apply(kept.get_or_insert_with(|| with_log(self.kept(&point, withheld, range))), true, -1.0);
            }
        }
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        self.attempt(parameters, stream, outcomes);
        let (sources, mut left) = ((0..parameters.count()).collect_vec(), (0..outcomes.len()).collect_vec());
        for tries in 0..self.range.map_or(0, |_| MOST_TRIES) {
            left.retain(|&trial| outcomes[trial] == Outcome::Missing);
            // Once many tries have failed, one trial settles whether any can succeed.
            let (again, length) = if tries < 100 || tries % 100 == 0 {
                (left.len(), padded(left.len()))
            } else {
                (1, padded(1))
            };
            if left.is_empty() {
                break;
            }
            let column = |&column: &usize| {
                (0..length).map(|at| parameters.column(column)[left[at % again]]).collect_vec()
            };
            let (values, mut fresh) =
                (sources.iter().flat_map(column).collect_vec(), vec![Outcome::Missing; again]);
            self.attempt(&Columns::new(&values, &sources, length), stream, &mut fresh);
            left.iter().zip(fresh).for_each(|(&trial, outcome)| outcomes[trial] = outcome);
        }
    }
}
