//! Another estimator's draws.

use std::path::Path;

use itertools::Itertools;

use crate::calibration::Sample;
use crate::error::{Result, error, list};
use crate::model::Model;
use crate::store::{self, Array};

const AXES: [&str; 3] = ["replicate", "draw", "trial"];
const FEWEST_DRAWS: usize = 10;

/// Draws for each of a study's exported replicates, on the scales that a run reports.
#[derive(Debug, Clone)]
pub struct Imported {
    /// Their axes are in the order of [`AXES`].
    arrays: Vec<Array>,
    /// Whether each trial was drawn on its own, so that the draws are no paths.
    pub per_trial: bool,
    /// Whether each trial's draws are given only the trials up to it.
    pub filtering: bool,
    /// The CPU seconds that training took.
    pub training_seconds: Option<f64>,
    /// The CPU seconds that one data set takes.
    pub seconds: Option<f64>,
}

/// An array with its axes in order. One of length one at the end, beyond those, is passed over.
fn ordered(array: Array) -> Result<Array> {
    let Array { name, axes, shape, strides, .. } = &array;
    let count = if axes.is_none() && shape.get(3..) == Some(&[1]) { 3 } else { shape.len() };
    let place = |at: usize| {
        axes.as_ref()
            .map_or(Some(at), |names| names.iter().position(|own| own.eq_ignore_ascii_case(AXES[at])))
            .filter(|&at| at < count)
    };
    let order: Vec<_> =
        (0..count.min(3)).map(place).collect::<Option<_>>().filter(|_| (2..=3).contains(&count)).ok_or_else(
            || {
                let has = axes.as_ref().map_or(format!("the shape ({})", shape.iter().join(", ")), |names| {
                    format!("the axes {}", list(names))
                });
                error!("`{name}` has {has}, but needs `replicate`, `draw` and, for a path, `trial`")
            },
        )?;
    let [shape, strides] = [shape, strides].map(|all| order.iter().map(|&at| all[at]).collect());
    Ok(Array { shape, strides, ..array })
}

impl Imported {
    /// Reads an npz file, a Zarr store or a table.
    pub fn read(path: &Path) -> Result<Self> {
        let arrays = store::read_arrays(path, &AXES)?
            .into_iter()
            .map(ordered)
            .try_collect()
            .map_err(|error| error.at(path.display().to_string()))?;
        Ok(Self { arrays, per_trial: false, filtering: false, training_seconds: None, seconds: None })
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "imported {} draws",
            if self.filtering {
                "filtering"
            } else if self.per_trial {
                "per-trial smoothing"
            } else {
                "joint smoothing"
            }
        )
    }

    pub(super) fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for Array { name, strides, values, .. } in &self.arrays {
            hasher.update(format!("{name}{strides:?}{:?}", self.seconds).as_bytes());
            values.iter().for_each(|value| hasher.update(&value.to_le_bytes()));
        }
        hasher.finalize()
    }

    /// The path that an array is, if it is one.
    fn path(model: &Model, array: &Array) -> Option<usize> {
        model
            .path_names()
            .position(|name| array.name.strip_prefix("path.").unwrap_or(&array.name) == name)
            .filter(|_| array.shape.len() == 3)
    }

    /// `trials` are those of the longest replicate.
    pub(super) fn check(&self, model: &Model, replicates: usize, trials: usize) -> Result<()> {
        let Some(first) = self.arrays.first() else { return Err(error!("the file of draws has no array")) };
        let mut names = Sample::names(model);
        names.truncate(model.columns());
        for array @ Array { name, shape, .. } in &self.arrays {
            let is_path = name.starts_with("path.") && model.path_names().contains(&name[5..]);
            if !is_path && !names.contains(name) {
                return Err(error!("`{name}` is not a parameter of this model").suggest(
                    name,
                    names.iter().cloned().chain(model.path_names().map(|own| format!("path.{own}"))),
                ));
            }
            let expected = &[replicates, first.shape[1].max(FEWEST_DRAWS), trials]
                [..if is_path { 3 } else { shape.len() }];
            if shape != expected {
                let described = |shape: &[usize]| {
                    shape.iter().zip(AXES).map(|(length, axis)| format!("{length} {axis}s")).join(" by ")
                };
                return Err(error!(
                    "`{name}` has {}, but {} were expected",
                    described(shape),
                    described(expected)
                ));
            }
            if self
                .arrays
                .iter()
                .filter(|other| {
                    Self::path(model, other).is_some() && Self::path(model, other) == Self::path(model, array)
                })
                .count()
                > 1
            {
                return Err(error!("the path of `{name}` is given twice"));
            }
        }
        Ok(())
    }

    /// One replicate's draws. A static parameter that has draws on every trial takes those of the last.
    pub(super) fn sample(&self, model: &Model, number: usize) -> Result<Sample> {
        let (names, trials, mut sample) = (Sample::names(model), model.trials.table.len(), Sample::default());
        for array @ Array { name, shape, strides, values, .. } in &self.arrays {
            let first =
                |trial: usize| number * strides[0] + strides.get(2).map_or(0, |stride| trial * stride);
            let column = |trial: usize| {
                (0..shape[1]).map(|draw| values[first(trial) + draw * strides[1]]).collect_vec()
            };
            let Some(own) = Self::path(model, array) else {
                sample.0.insert(name.clone(), column(trials - 1));
                continue;
            };
            let start = model.path_columns(0, own).start;
            sample.0.extend((0..trials).map(|trial| (names[start + trial].clone(), column(trial))));
            // A walk's first value is a parameter too.
            for (at, &(unit, coordinate)) in
                model.unit_columns().iter().enumerate().filter(|_| !self.filtering)
            {
                if model.walks.is_start(coordinate) && model.walks.path_of(coordinate) == Some(own) {
                    sample
                        .0
                        .entry(names[model.shared_columns() + at].clone())
                        .or_insert_with(|| column(model.path_columns(unit, own).start - start));
                }
            }
        }
        match sample.0.iter().find(|(_, values)| !values.iter().all(|value| value.is_finite())) {
            Some((name, _)) => Err(error!("a draw of `{name}` is not a finite number")),
            None => Ok(sample),
        }
    }
}
