//! A batch of trials, laid out for an observation model.
//!
//! Trials are sorted by design cell, so each parameter is constant over long runs. A run costs one link
//! function and one vector fill on the way in, and one vector sum on the way back.

use indexmap::IndexSet;
use itertools::Itertools;

use super::coefficient::Regression;
use crate::data::Outcome;
use crate::math::lanes::*;
use crate::observation::{Batch, Columns, Observation, Output};

/// The most trials in a sheet. Its columns and their derivatives then stay in the fastest cache.
const LONGEST: usize = 192;

/// A stretch of trials, up to `end`, on which a parameter has one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Run {
    end: u32,
    cell: u32,
}

#[derive(Debug, Clone)]
pub struct Sheet {
    /// The trials' rows in the table.
    pub rows: Vec<u32>,
    rt: Vec<f64>,
    response: Vec<f64>,
    /// The distinct values that the sheet needs, each a parameter and one of its patterns.
    cells: Vec<(u32, u32)>,
    /// The distinct columns.
    runs: Vec<Vec<Run>>,
    /// For each of the observation model's columns, its runs.
    sources: Vec<usize>,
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
    /// Lays out some rows. `outcome` gives each one's outcome, whose accumulator is put first.
    pub fn split(
        regressions: &[Regression],
        accumulators: usize,
        rows: &[usize],
        outcome: impl Fn(usize) -> Outcome,
    ) -> Vec<Self> {
        let width = accumulators * regressions.len();
        let patterns = |row: usize| {
            let winner = outcome(row).response().unwrap_or(0) % accumulators;
            let order =
                std::iter::once(winner).chain((0..accumulators).filter(move |&other| other != winner));
            order.flat_map(move |accumulator| {
                regressions.iter().map(move |regression| regression.cases.get(row, accumulator) as u32)
            })
        };
        let keys: Vec<u32> = rows.iter().flat_map(|&row| patterns(row)).collect();
        let rt = |row: usize| outcome(row).rt().unwrap_or(f64::NAN);
        let mut trials: Vec<(&[u32], usize)> = keys.chunks(width).zip(rows.iter().copied()).collect();
        // Within a cell, neighbours in time take the same branches of a density.
        trials.sort_by(|a, b| a.0.cmp(b.0).then(rt(a.1).total_cmp(&rt(b.1))));

        let sheet = |trials: &[(&[u32], usize)]| {
            let lanes = || (0..padded(trials.len())).map(|lane| trials[lane.min(trials.len() - 1)].1);
            let (mut cells, mut runs) = (IndexSet::new(), IndexSet::new());
            let source = |column: usize| {
                let mut end = 0;
                let run = |same: &[(&[u32], usize)]| {
                    end += same.len() as u32;
                    Run {
                        end,
                        cell: cells.insert_full(((column % regressions.len()) as u32, same[0].0[column])).0
                            as u32,
                    }
                };
                runs.insert_full(trials.chunk_by(|a, b| a.0[column] == b.0[column]).map(run).collect_vec()).0
            };
            Self {
                sources: (0..width).map(source).collect(),
                rows: trials.iter().map(|trial| trial.1 as u32).collect(),
                rt: lanes().map(rt).collect(),
                response: lanes().map(|row| outcome(row).response().unwrap_or(0) as f64).collect(),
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
        values: &'a mut Vec<f64>,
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
        let values = grown(values, self.runs.len() * self.lanes() + WIDTH);
        for (source, runs) in self.runs.iter().enumerate() {
            // Each run may write past its end; the next one, or the next column, overwrites that.
            let (column, mut start) = (&mut values[source * self.lanes()..], 0);
            for run in runs {
                let end = if run.end as usize == self.rows.len() { self.lanes() } else { run.end as usize };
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
    pub fn out_of_range<'a>(&'a self, cells: &'a [Cell]) -> impl Iterator<Item = usize> + 'a {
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
        log_density[self.rows.len()..].fill(0.0);
    }

    /// Adds the trials' derivatives, each times its weight, to the coefficients' gradient.
    /// `derivatives` and `weights` must reach one vector past the sheet's end.
    #[inline(always)]
    pub fn pull_back<S: Simd>(
        &self,
        simd: S,
        inputs: Inputs<'_>,
        cells: &[Cell],
        derivatives: &[f64],
        weights: Option<&[f64]>,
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
                let (mut total, mut term) = (zero, zero);
                for at in (start..end).step_by(WIDTH) {
                    total += term;
                    term = load(simd, derivatives, at);
                    if let Some(weights) = weights {
                        let weight = load(simd, weights, at);
                        term = weight.simd_gt(0.0).select(weight * term, zero);
                    }
                }
                total += lanes.simd_le(((end - start - 1) % WIDTH) as f64).select(term, zero);
                let total = slope * total.reduce_sum();
                for &(coefficient, weight) in &pattern.weights {
                    gradient[inputs.map[coefficient]] += weight * total;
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
