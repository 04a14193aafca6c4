//! A unit: the trials that share one vector of parameters. It is a subject, or under complete pooling all of them.

use std::sync::Arc;

use itertools::Itertools;

use super::Pooling;
use super::learning::History;
use super::sheet::{Rows, Sheet};
use super::timeline::{Numbered, Timeline};
use super::{Detail, Model};
use crate::data::Outcome;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::math::lanes::{WIDTH, padded};
use crate::math::random::{self, Stream};

/// How many starting points are tried before the data count as impossible.
const MOST_STARTS: usize = 300;

/// A coarse likelihood is kept only if it has at most this share of the trials.
const COARSE_SHARE: f64 = 0.4;
/// Trials are laid out by cell only if each has this many on average.
const FEWEST_IN_A_CELL: usize = 2;

/// One subject's trials, or those of one of its blocks.
#[derive(Debug, Clone)]
pub struct Series {
    pub subject: usize,
    pub block: usize,
    /// The rows of the table, in the order of time.
    pub rows: Vec<usize>,
    /// The trials by cell or, in place of that, in the order of time.
    pub(super) sheets: Vec<Sheet>,
    pub(super) timelines: Vec<Timeline>,
    /// The factors on the odds of staying, if there are any.
    pub(super) stays: Option<Timeline>,
    /// Far fewer trials with almost the same likelihood, if there are such.
    pub(super) coarse: Option<Vec<Sheet>>,
    /// Where each trial, in the order of time, is among the sheets' lanes. Missing trials come after them.
    pub(super) places: Vec<u32>,
    stride: usize,
}

impl Series {
    /// The number of places, with a vector's worth to spare.
    pub(super) fn stride(&self) -> usize {
        self.stride
    }
}

/// A coordinate that one trial's RT bounds from above.
#[derive(Debug, Clone, Copy)]
pub struct Cap {
    pub coordinate: usize,
    pub row: usize,
}

#[derive(Debug, Clone)]
pub struct Unit {
    pub label: String,
    /// In the order of their blocks.
    pub series: Vec<Series>,
    /// Where each coordinate can lie, given its bounds, its prior and the data.
    pub bounds: Vec<Interval>,
    pub caps: Vec<Cap>,
    /// The RT that a non-decision time begins below.
    fastest: f64,
}

impl Unit {
    /// Its trials in the order of time. The model must have walks.
    pub fn timeline(&self) -> &Timeline {
        &self.series[0].timelines[0]
    }

    /// The series of one block, or all if there are no blocks.
    pub fn part(&self, block: usize) -> &[Series] {
        &self.series[self.series.partition_point(|series| series.block < block)
            ..self.series.partition_point(|series| series.block <= block)]
    }

    /// Whether these entries of a vector are strictly within their bounds.
    pub fn surrounds(&self, vector: &[f64], mut entries: std::ops::Range<usize>) -> bool {
        entries.all(|at| self.bounds[at].surrounds(vector[at]))
    }

    /// Whether its coarse likelihood is cheaper than the true one.
    pub fn has_coarse(&self) -> bool {
        self.series.iter().any(|series| series.coarse.is_some())
    }
}

impl Model {
    pub(super) fn build_units(&self) -> Result<Vec<Unit>> {
        let subjects = 0..self.trials.subjects.len();
        if self.pooling == Pooling::Complete {
            return Ok(vec![self.unit("all", subjects.collect())?]);
        }
        subjects.map(|subject| self.unit(&self.trials.subjects[subject].id, vec![subject])).collect()
    }

    /// Whether a coefficient bears on any of a unit's trials in the chosen blocks.
    pub(crate) fn acts_in(&self, unit: &Unit, coefficient: usize, chosen: impl Fn(usize) -> bool) -> bool {
        let regression = &self.regressions[self.coefficients[coefficient].parameter];
        let rows = unit.series.iter().filter(|series| chosen(series.block)).flat_map(|series| &series.rows);
        let mut patterns = rows
            .cartesian_product(0..self.accumulators())
            .map(|(&row, accumulator)| &regression.patterns[regression.cases.get(row, accumulator)]);
        patterns.any(|pattern| pattern.weights.iter().any(|&(own, _)| own == coefficient))
    }

    pub(crate) fn block_of(&self, row: usize) -> usize {
        self.blocks.as_ref().map_or(0, |blocks| blocks.of_row[row])
    }

    fn series(&self, subject: usize, own: &[Numbered], history: Option<&Arc<History>>) -> Series {
        let outcomes = own.iter().map(|&(_, row, outcome)| (row, outcome));
        let rows = Rows::new(
            &self.regressions,
            &self.wires,
            outcomes.clone().filter(|(_, outcome)| *outcome != Outcome::Missing),
        );
        let in_order = || Series {
            subject,
            block: self.block_of(own[0].1),
            rows: own.iter().map(|trial| trial.1).collect(),
            sheets: Vec::new(),
            timelines: Vec::new(),
            stays: self.stays(own, history),
            coarse: None,
            places: (0..own.len() as u32).collect(),
            stride: padded(own.len()) + WIDTH,
        };
        let (trials, lanes) = rows.trials();
        let cells = trials.chunk_by(|a, b| a.patterns == b.patterns).count();
        let is_running = self
            .coefficients
            .iter()
            .any(|own| own.running.is_some() && self.regressions[own.parameter].role != super::Role::Stay);
        if is_running
            || !self.walks.is_empty()
            || (cells > 2 * WIDTH && FEWEST_IN_A_CELL * cells > trials.len())
        {
            return Series { timelines: self.timelines(own, history), ..in_order() };
        }
        let (spare, mut lanes) = (padded(trials.len()), lanes.into_iter());
        let place = |(_, outcome)| {
            (outcome != Outcome::Missing).then(|| lanes.next()).flatten().unwrap_or(spare) as u32
        };
        let thins = !self.layout.switches() && self.observation.structure().measure().is_none();
        let coarse = thins.then(|| super::coarse::thinned(&trials, self.file.guessing.is_some()));
        let sheets = |trials: &[_]| Sheet::split(&self.wires, trials);
        Series {
            sheets: sheets(&trials),
            coarse: coarse
                .filter(|coarse| (coarse.len() as f64) < COARSE_SHARE * trials.len() as f64)
                .map(|coarse| sheets(&coarse)),
            places: outcomes.map(place).collect(),
            stride: spare + WIDTH,
            ..in_order()
        }
    }

    fn unit(&self, label: &str, subjects: Vec<usize>) -> Result<Unit> {
        let rows = subjects.iter().flat_map(|&subject| &self.trials.subjects[subject].rows);
        let pooled = self.population.iter().flat_map(|population| population.bounds.iter().copied());
        let mut bounds: Vec<Interval> = std::iter::repeat_n(Interval::REAL, self.lasting_start())
            .chain(pooled)
            .chain(self.own_priors.iter().map(|law| law.support()))
            .collect();
        let mut caps = vec![None; bounds.len()];
        // A non-decision time that is one coefficient, in every state, must stay below its trials' RTs.
        for regression in self.regressions.iter().filter(|regression| regression.caps) {
            for &row in rows.clone() {
                let Some((coefficient, ceiling)) = regression.ceiling(row, self.trials.outcomes[row]) else {
                    continue;
                };
                let coordinate = self.layout.maps[self.block_of(row)][coefficient];
                let lasts = self.layout.slots[coordinate].state.is_none()
                    && self.walks.path_of(coefficient).is_none()
                    && !self.is_tied(coordinate);
                if lasts && ceiling < bounds[coordinate].high {
                    (bounds[coordinate].high, caps[coordinate]) = (ceiling, Some(Cap { coordinate, row }));
                }
                if bounds[coordinate].is_empty() {
                    return Err(error!(
                        "this RT is faster than the bounds or the prior of `{}` allow",
                        self.coefficients[coefficient].name
                    )
                    .at(self.trials.table.place(row))
                    .help("lower the bound, or remove the trial if it is a fast guess"));
                }
            }
        }
        let times =
            crate::math::stats::sorted(rows.filter_map(|&row| self.trials.outcomes[row].rt()).collect());
        let fastest = times
            .get(if self.file.guessing.is_some() { times.len() / 8 } else { 0 })
            .copied()
            .unwrap_or(f64::INFINITY);
        let of_subject = |subject: usize| {
            let rows = &self.trials.subjects[subject].rows;
            let history = self.remembers().then(|| {
                Arc::new(History::new(&self.trials, &self.rules, rows, |row| self.trials.recorded[row]))
            });
            let trials =
                rows.iter().enumerate().map(|(number, &row)| (number, row, self.trials.outcomes[row]));
            let trials = trials.sorted_by_key(|trial| self.block_of(trial.1)).collect_vec();
            let blocks = trials.chunk_by(|a, b| self.block_of(a.1) == self.block_of(b.1));
            blocks.map(|own| self.series(subject, own, history.as_ref())).collect_vec()
        };
        Ok(Unit {
            label: label.into(),
            series: subjects.into_iter().flat_map(of_subject).collect(),
            bounds,
            caps: caps.into_iter().flatten().collect(),
            fastest,
        })
    }

    /// A random plausible vector at which the unit's data are possible.
    pub(crate) fn scattered_start(&self, unit: &Unit, stream: &mut Stream) -> Result<Vec<f64>> {
        let mut point = Vec::new();
        for attempt in 0..MOST_STARTS {
            // Effects shrink towards zero, and after that the search widens to the whole prior.
            let shrink = 0.7f64.powi(attempt as i32 % 20);
            let fractions = unit.bounds.iter().map(|_| random::uniform(stream)).collect_vec();
            let coordinate = |(index, bounds): (usize, &Interval)| {
                let other = self.extra(index).map_or(
                    self.link_of(index).apply_to(Interval::new(0.7, 0.95)),
                    |extra| {
                        let (centre, spread) = extra.prior.bulk();
                        Interval::new(centre - 0.5 * spread, centre + spread)
                    },
                );
                let range = self.layout.slots.get(index).map_or(other, |slot| {
                    let coefficient = &self.coefficients[slot.coefficient];
                    let early =
                        coefficient.link.apply_to(Interval::new(0.3 * unit.fastest, 0.9 * unit.fastest));
                    match coefficient.is_level {
                        true if self.regressions[coefficient.parameter].parameter.below_rt
                            && early.width().is_finite() =>
                        {
                            early
                        }
                        true => coefficient.start,
                        false if attempt < 40 => {
                            Interval::new(shrink * coefficient.start.low, shrink * coefficient.start.high)
                        }
                        false => Interval::new(-shrink * coefficient.spread, shrink * coefficient.spread),
                    }
                });
                // A coefficient starts alike in all blocks.
                let slot = self.layout.slots.get(index).filter(|_| self.blocks.is_some());
                let bounds =
                    slot.map_or(*bounds, |slot| bounds.intersect(self.coefficients[slot.coefficient].bounds));
                let (usable, fraction) =
                    (range.intersect(bounds), fractions[slot.map_or(index, |slot| slot.coefficient)]);
                let reach = (range.width().max(1e-6)).min(bounds.width()) * fraction * shrink;
                match usable.is_empty() {
                    false => usable.at(fraction),
                    true if bounds.low >= range.high => bounds.low + reach,
                    true => bounds.high - reach,
                }
            };
            point = unit.bounds.iter().enumerate().map(coordinate).collect();
            if self.log_likelihood(&unit.series, Detail::Exact, &point, None).is_finite() {
                return Ok(point);
            }
        }
        let error = error!("no parameter values were found that make this trial of subject `{}` possible", unit.label)
            .help("look for a fixed or bounded t0 above its RT, or a formula that cannot keep its parameter in range");
        Err(self
            .impossible_row(unit, &point)
            .into_iter()
            .fold(error, |error, row| error.at(self.trials.table.place(row))))
    }
}
