//! Posteriors whose draws are independent, and are made subject by subject.

use itertools::Itertools;
use rayon::prelude::*;

use super::runner::most_paths;
use super::{Engine, Posterior};
use crate::diagnostics::{Diagnoser, Estimate, Moments};
use crate::draws::{Draws, Trace};
use crate::dynamics::walks::Path;
use crate::model::{Level, Model, State};

/// Paths are drawn in batches of about this many numbers.
const BATCH: usize = 10_000_000;

/// A unit's vector, and its paths.
pub type Draw = (Vec<f64>, Vec<Path>);

/// `draws` is given a unit, the number of its first draw and a count, and returns so many.
pub fn posterior(
    model: &Model,
    engine: Engine,
    chains: usize,
    length: usize,
    draws: impl Fn(usize, usize, usize) -> Vec<Draw> + Sync,
) -> Posterior {
    let (mut traces, mut paths) = (vec![Trace::default(); chains], vec![Trace::default(); chains]);
    let numbers = model.trials.table.len() * model.walks.laws.len() + model.columns();
    let (count, batch) = (length * chains, (BATCH / numbers).max(1));
    let with_paths = if model.walks.is_empty() { 0 } else { most_paths(model, chains) };
    for start in (0..count).step_by(batch) {
        let size = batch.min(count - start);
        let mut units: Vec<_> =
            (0..model.units.len()).into_par_iter().map(|unit| draws(unit, start, size).into_iter()).collect();
        let state = |_| {
            let (units, paths) = units.iter_mut().filter_map(Iterator::next).unzip();
            State { level: Level::default(), units, paths }
        };
        let record = |(at, state): (usize, State)| {
            if (start + at) % length < with_paths {
                model.record_with_paths(&state)
            } else {
                model.record(&state)
            }
        };
        let rows: Vec<_> =
            (0..size).map(state).collect_vec().into_par_iter().enumerate().map(record).collect();
        for (chain, rows) in &(start..).zip(&rows).chunk_by(|(number, _)| number / length) {
            let rows = rows.map(|(_, row)| &row[..]).collect_vec();
            traces[chain].extend(&rows.iter().map(|row| &row[..model.columns()]).collect_vec());
            paths[chain].extend(&rows[..rows.partition_point(|row| row.len() > model.columns())]);
        }
    }
    let (draws, diagnoser) = (Draws { variables: model.variables(), traces }, Diagnoser::new(chains, length));
    let estimate = |column: usize| match engine.is_exact() {
        true => diagnoser.estimate(&draws.column(column)),
        false => Estimate::without_diagnostics(Moments::of(draws.column(column).concat())),
    };
    Posterior {
        engine,
        estimates: (0..model.columns()).into_par_iter().map(estimate).collect(),
        draws,
        paths: if with_paths > 0 {
            Draws { variables: model.variables_with_paths(), traces: paths }
        } else {
            Draws::default()
        },
        statistics: Draws::default(),
        warmup: 0,
        thinning: 1,
        divergences: 0,
        problems: Vec::new(),
        standing: None,
    }
}
