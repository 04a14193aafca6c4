//! Paths that change on every trial: their bands, and their changes over a stretch.

use std::io::{self, Write};

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::{self, CsvWriter};
use crate::diagnostics::Moments;
use crate::draws::Draws;
use crate::engine::Bands;
use crate::error::{Result, error};
use crate::math::stats::{add_scaled, difference, mean};
use crate::model::Model;

/// The bands of the mean of some units' paths, over those that reach each trial.
pub fn smoothed(model: &Model, paths: &Draws, units: std::ops::Range<usize>) -> Bands {
    let of_path = |own: usize| units.clone().map(|unit| model.path_columns(unit, own)).collect_vec();
    let columns = (0..model.walks.count()).map(of_path).collect_vec();
    let trial = |trial: usize| {
        let of_path = |ranges: &Vec<std::ops::Range<usize>>| {
            let (columns, mut means) = (
                ranges.iter().filter_map(|range| range.clone().nth(trial)).collect_vec(),
                vec![0.0; paths.total()],
            );
            columns.iter().for_each(|&column| {
                add_scaled(&mut means, 1.0 / columns.len() as f64, &paths.column(column).concat())
            });
            Moments::of(means).figures()
        };
        columns.iter().map(of_path).collect()
    };
    let longest = columns[0].iter().map(ExactSizeIterator::len).max().unwrap_or(0);
    Bands {
        names: model.filtered_names(&[]),
        trials: (0..longest).into_par_iter().map(trial).collect(),
        problem: None,
    }
}

/// A stretch of trials, by the labels of its ends, and the least difference that counts as a change over it.
#[derive(Debug, Clone)]
pub struct Stretch {
    /// The `time` of its first trial, or that trial's number from 1.
    pub from: String,
    /// The same for its last trial.
    pub to: String,
    /// On the scale that the paths are reported on.
    pub by: f64,
}

/// Writes each path's difference between the ends of a stretch. A subject that lacks an end gets empty cells.
pub fn write_changes(
    model: &Model,
    paths: &Draws,
    stretch: &Stretch,
    out: impl Write,
) -> Result<io::Result<()>> {
    let ends = |subject| {
        let times = model.trials.times(subject).into_iter().map(|time| data::code(&time)).collect_vec();
        let [from, to] =
            [&stretch.from, &stretch.to].map(|end| times.iter().position(|time| *time == data::code(end)));
        from.zip(to)
    };
    let ends = model.trials.subjects.iter().map(ends).collect_vec();
    if ends.iter().all(Option::is_none) {
        return Err(error!("no subject has both a trial `{}` and a trial `{}`", stretch.from, stretch.to)
            .help("use the values of the `time` column of `driftwalk paths`"));
    }
    if !(0.0..f64::INFINITY).contains(&stretch.by) {
        return Err(error!("the least change must be a finite number from zero up"));
    }
    let write = || {
        let mut writer = CsvWriter::new(
            out,
            ["subject", "parameter", "mean", "sd", "lower", "upper", "p_rise", "p_fall", "p_change"],
        )?;
        for ((unit, subject), (own, level)) in
            model.trials.subjects.iter().enumerate().cartesian_product(model.walks.levels().enumerate())
        {
            let at = |trial: usize| paths.column(model.path_columns(unit, own).start + trial).concat();
            let row = ends[unit].map_or(vec![f64::NAN; 7], |(from, to)| {
                // A path that has not jumped may still differ by rounding.
                let (changes, least) =
                    (difference(&at(to), &at(from)), stretch.by + 1e-9 * mean(&at(from)).abs());
                let [rise, fall] = [1.0, -1.0].map(|sign| {
                    mean(&changes.iter().map(|change| f64::from(sign * change > least)).collect_vec())
                });
                [&Moments::of(changes).figures()[..], &[rise, fall, rise + fall]].concat()
            });
            writer.texts([&subject.id, &model.slot_name(level)])?.numbers(row)?.end_row()?;
        }
        writer.finish()
    };
    Ok(write())
}
