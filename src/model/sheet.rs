//! A batch of trials, laid out for an observation model.
//!
//! Trials are sorted by design cell, so each parameter is constant over long runs. A run costs one link
//! function and one vector fill on the way in, and one vector sum on the way back. Trials that are the same
//! in every respect, as many are when RTs are whole milliseconds, share a lane.

use indexmap::IndexSet;
use itertools::Itertools;

use super::coefficient::Regression;
use crate::data::Outcome;
use crate::math::lanes::*;
use crate::observation::{Batch, Columns, Observation, Output};

/// The most trials in a sheet. Its columns and their derivatives then stay in the fastest cache.
const LONGEST: usize = 16 * WIDTH;

/// One column of an observation model: a parameter, and the place of its accumulator. The one that responded comes first.
#[derive(Debug, Clone, Copy)]
pub struct Wire {
    pub position: usize,
    pub parameter: usize,
}

impl Wire {
    pub fn accumulator(self, outcome: Outcome) -> usize {
        let winner = outcome.response().unwrap_or(0);
        self.position.checked_sub(1).map_or(winner, |other| other + usize::from(other >= winner))
    }
}

/// A stretch of trials, up to `end`, on which a parameter has one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Run {
    end: u32,
    cell: u32,
}

#[derive(Debug, Clone)]
pub struct Sheet {
    /// The number of lanes in use.
    pub count: usize,
    /// How many trials each lane stands for; zero for one that only pads.
    pub weights: Vec<f64>,
    rt: Vec<f64>,
    response: Vec<f64>,
    /// The distinct values that the sheet needs, each a parameter and one of its patterns.
    cells: Vec<(u32, u32)>,
    /// The distinct columns.
    runs: Vec<Vec<Run>>,
    /// For each of the observation model's columns, its runs.
    sources: Vec<usize>,
}

/// What decides a trial's density.
#[derive(Debug, Clone, Copy)]
pub struct Trial<'a> {
    /// The pattern of each of the observation model's columns.
    pub patterns: &'a [u32],
    pub response: usize,
    pub rt: f64,
    pub weight: f64,
}

/// The patterns and outcomes of some rows of the table.
pub struct Rows {
    patterns: Vec<u32>,
    outcomes: Vec<Outcome>,
}

impl Rows {
    pub fn new(
        regressions: &[Regression],
        wires: &[Wire],
        rows: impl Iterator<Item = (usize, Outcome)>,
    ) -> Self {
        let (mut patterns, mut outcomes) = (Vec::new(), Vec::new());
        for (row, outcome) in rows {
            patterns.extend(
                wires
                    .iter()
                    .map(|wire| regressions[wire.parameter].cases.get(row, wire.accumulator(outcome)) as u32),
            );
            outcomes.push(outcome);
        }
        Self { patterns, outcomes }
    }

    /// A trial for each row. One without an outcome has NaN for its RT.
    pub fn in_order(&self) -> impl Iterator<Item = Trial<'_>> {
        let trial = |(patterns, outcome): (_, &Outcome)| Trial {
            patterns,
            response: outcome.response().unwrap_or(0),
            rt: outcome.number().unwrap_or(f64::NAN),
            weight: 1.0,
        };
        let width = self.patterns.len() / self.outcomes.len().max(1);
        self.patterns.chunks(width.max(1)).zip(&self.outcomes).map(trial)
    }

    /// The distinct trials, sorted by cell and then by RT, and which of them each row is.
    pub fn trials(&self) -> (Vec<Trial<'_>>, Vec<usize>) {
        let mut all = self.in_order().enumerate().collect_vec();
        all.sort_by(|(_, a), (_, b)| {
            (a.patterns, a.response).cmp(&(b.patterns, b.response)).then(a.rt.total_cmp(&b.rt))
        });
        let (mut distinct, mut places) = (Vec::new(), vec![0; all.len()]);
        for same in
            all.chunk_by(|(_, a), (_, b)| (a.rt, a.response, a.patterns) == (b.rt, b.response, b.patterns))
        {
            same.iter().for_each(|&(row, _)| places[row] = distinct.len());
            distinct.push(Trial { weight: same.len() as f64, ..same[0].1 });
        }
        (distinct, places)
    }
}

/// The coefficients, and the rules that make parameters of them.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub regressions: &'a [Regression],
    pub point: &'a [f64],
    /// Where in `point` each coefficient is.
    pub map: &'a [usize],
}

/// A cell's value, and its derivative by the linear predictor. NaN marks one outside its range.
pub type Cell = (f64, f64);

impl Sheet {
    /// Lays out trials in order. Only the last sheet is padded, so a trial's lane through all sheets is its index.
    pub fn split(wires: &[Wire], trials: &[Trial<'_>]) -> Vec<Self> {
        let sheet = |trials: &[Trial<'_>]| {
            let lanes = || (0..padded(trials.len())).map(|lane| &trials[lane.min(trials.len() - 1)]);
            let (mut cells, mut runs) = (IndexSet::new(), IndexSet::new());
            let source = |column: usize| {
                let mut end = 0;
                let run = |same: &[Trial<'_>]| {
                    end += same.len() as u32;
                    Run {
                        end,
                        cell: cells.insert_full((wires[column].parameter as u32, same[0].patterns[column])).0
                            as u32,
                    }
                };
                runs.insert_full(
                    trials.chunk_by(|a, b| a.patterns[column] == b.patterns[column]).map(run).collect_vec(),
                )
                .0
            };
            Self {
                sources: (0..trials[0].patterns.len()).map(source).collect(),
                count: trials.len(),
                weights: trials
                    .iter()
                    .map(|trial| trial.weight)
                    .pad_using(padded(trials.len()) + WIDTH, |_| 0.0)
                    .collect(),
                rt: lanes().map(|trial| trial.rt).collect(),
                response: lanes().map(|trial| trial.response as f64).collect(),
                cells: cells.into_iter().collect(),
                runs: runs.into_iter().collect(),
            }
        };
        trials.chunks(LONGEST).map(sheet).collect()
    }

    /// The number of trials, padded to whole vectors.
    pub fn lanes(&self) -> usize {
        self.rt.len()
    }

    pub fn gradient_size(&self) -> usize {
        self.lanes() * self.sources.len()
    }

    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    /// Computes the cells and fills the columns from them.
    #[inline(always)]
    pub fn columns<'a, S: Simd>(
        &'a self,
        simd: S,
        inputs: Inputs<'_>,
        cells: &mut [Cell],
        values: &'a mut Aligned,
    ) -> Columns<'a> {
        for (cell, &(parameter, pattern)) in cells.iter_mut().zip(&self.cells) {
            let regression = &inputs.regressions[parameter as usize];
            let pattern = &regression.patterns[pattern as usize];
            let linked = pattern
                .weights
                .iter()
                .fold(pattern.offset, |sum, &(c, weight)| sum + weight * inputs.point[inputs.map[c]]);
            *cell = regression.link.invert(linked);
            if !regression.bounds.contains(cell.0) {
                *cell = (regression.parameter.typical.at(0.5), f64::NAN);
            }
        }
        let values = values.grown(self.runs.len() * self.lanes() + WIDTH);
        for (source, runs) in self.runs.iter().enumerate() {
            // Each run may write past its end; the next one, or the next column, overwrites that.
            let (column, mut start) = (&mut values[source * self.lanes()..], 0);
            for run in runs {
                let end = if run.end as usize == self.count { self.lanes() } else { run.end as usize };
                let value = splat(simd, cells[run.cell as usize].0);
                for chunk in column[start..start + padded(end - start)].as_chunks_mut::<WIDTH>().0 {
                    value.store_slice(chunk);
                }
                start = end;
            }
        }
        Columns::new(values, &self.sources, self.lanes())
    }

    /// The trials, by their place in the sheet, on which a parameter is out of its range.
    fn out_of_range<'a>(&'a self, cells: &'a [Cell]) -> impl Iterator<Item = usize> + 'a {
        let any = cells[..self.cells.len()].iter().any(|cell| cell.1.is_nan());
        let spans = |runs: &'a Vec<Run>| {
            runs.iter().scan(0, |start, run| Some((std::mem::replace(start, run.end), run)))
        };
        let runs = self.runs.iter().filter(move |_| any).flat_map(spans);
        runs.filter(|(_, run)| cells[run.cell as usize].1.is_nan())
            .flat_map(|(start, run)| start as usize..run.end as usize)
    }

    /// Writes each trial's log density. Lanes that only pad get zero.
    #[inline(always)]
    pub fn evaluate(
        &self,
        observation: &dyn Observation,
        parameters: Columns<'_>,
        cells: &[Cell],
        output: Output<'_>,
    ) {
        let Output { log_density, gradient } = output;
        let log_density = &mut log_density[..self.lanes()];
        let gradient = gradient.map(|gradient| &mut gradient[..self.gradient_size()]);
        observation.evaluate(
            &Batch { parameters, rt: &self.rt, response: &self.response },
            Output { log_density, gradient },
        );
        self.out_of_range(cells).for_each(|trial| log_density[trial] = f64::NEG_INFINITY);
        log_density[self.count..].fill(0.0);
    }

    /// The sum over trials of a value that each lane has.
    #[inline(always)]
    pub fn total<S: Simd>(&self, simd: S, values: &[f64]) -> f64 {
        let mut total = splat(simd, 0.0);
        for (value, weight) in values[..self.lanes()].as_chunks().0.iter().zip(self.weights.as_chunks().0) {
            total = Lanes::load_array_ref(simd, value).mul_add(Lanes::load_array_ref(simd, weight), total);
        }
        total.reduce_sum()
    }

    /// Adds the lanes' derivatives, each times its weight, to the coefficients' gradient.
    /// `derivatives` and `weights` must reach one vector past the sheet's end.
    #[inline(always)]
    pub fn pull_back<S: Simd>(
        &self,
        simd: S,
        inputs: Inputs<'_>,
        cells: &[Cell],
        derivatives: &[f64],
        weights: &[f64],
        gradient: &mut [f64],
    ) {
        let (zero, lanes) = (splat(simd, 0.0), Lanes::from_fn(simd, |lane| lane as f64));
        for (column, &source) in self.sources.iter().enumerate() {
            let (derivatives, mut end) = (&derivatives[column * self.lanes()..], 0);
            for run in &self.runs[source] {
                let start = std::mem::replace(&mut end, run.end as usize);
                let ((parameter, pattern), slope) =
                    (self.cells[run.cell as usize], cells[run.cell as usize].1);
                let pattern = &inputs.regressions[parameter as usize].patterns[pattern as usize];
                if pattern.weights.is_empty() || slope.is_nan() {
                    continue;
                }
                let whole = (end - start - 1) / WIDTH * WIDTH;
                let last = load(simd, weights, start + whole) * load(simd, derivatives, start + whole);
                let mut total = lanes.simd_lt((end - start - whole) as f64).select(last, zero);
                let (derivatives, weights) = (&derivatives[start..end], &weights[start..end]);
                for (derivative, weight) in
                    derivatives[..whole].as_chunks().0.iter().zip(weights.as_chunks().0)
                {
                    total = Lanes::load_array_ref(simd, weight)
                        .mul_add(Lanes::load_array_ref(simd, derivative), total);
                }
                let mut total = total.reduce_sum();
                if total.is_nan() {
                    // A trial that is impossible in this state has no weight, and may have no derivative.
                    total = derivatives
                        .iter()
                        .zip(weights)
                        .filter(|(_, weight)| **weight > 0.0)
                        .map(|(d, w)| d * w)
                        .sum();
                }
                for &(coefficient, weight) in &pattern.weights {
                    gradient[inputs.map[coefficient]] += weight * slope * total;
                }
            }
        }
    }
}

/// A buffer's first `length` entries, after making it that long.
pub fn grown<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.len() < length {
        buffer.resize(length, T::default());
    }
    &mut buffer[..length]
}
