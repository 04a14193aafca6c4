//! The grid engine: independent draws from posteriors that were summed exactly.

use itertools::Itertools;
use rayon::prelude::*;

use super::runner::most_paths;
use super::walks::Grid;
use super::{Engine, FitOptions, Posterior};
use crate::diagnostics::Diagnoser;
use crate::draws::{Draws, Trace};
use crate::math::random::Key;
use crate::model::{Level, Model, State};

const DEFAULT_DRAWS: usize = 1000;
/// Paths are drawn in batches of about this many numbers.
const BATCH: usize = 10_000_000;

/// `None` if some subject's grid cannot be made fine enough.
pub fn run(model: &Model, options: &FitOptions) -> Option<Posterior> {
    let grids: Vec<Grid<'_>> =
        model.units.iter().map(|unit| Grid::solve(model, unit)).collect::<Option<_>>()?;
    let (length, key) = (options.draws.unwrap_or(DEFAULT_DRAWS), Key::new(options.seed));
    let (mut traces, mut paths) =
        (vec![Trace::default(); options.chains], vec![Trace::default(); options.chains]);
    let (count, batch) = (length * options.chains, (BATCH / model.trials.table.len()).max(1));
    for start in (0..count).step_by(batch) {
        let size = batch.min(count - start);
        let mut units = grids
            .iter()
            .enumerate()
            .map(|(unit, grid)| grid.draws(size, key.branch(start).branch(unit)).into_iter())
            .collect_vec();
        for number in start..start + size {
            let (vectors, own): (Vec<_>, Vec<_>) = units
                .iter_mut()
                .filter_map(Iterator::next)
                .map(|(vector, path)| (vector, vec![path]))
                .unzip();
            let state = State { level: Level::default(), units: vectors, paths: own };
            traces[number / length].push(&model.record(&state));
            if number % length < most_paths(model, options.chains) {
                paths[number / length].push(&model.record_with_paths(&state));
            }
        }
    }
    let (draws, diagnoser) =
        (Draws { variables: model.variables(), traces }, Diagnoser::new(options.chains, length));
    Some(Posterior {
        engine: Engine::Grid,
        estimates: (0..model.columns())
            .into_par_iter()
            .map(|column| diagnoser.estimate(&draws.column(column)))
            .collect(),
        draws,
        paths: Draws { variables: model.variables_with_paths(), traces: paths },
        statistics: Draws::default(),
        warmup: 0,
        thinning: 1,
        divergences: 0,
        problems: Vec::new(),
        checkpoint: "[]".into(),
    })
}
