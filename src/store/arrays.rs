//! Named arrays from other programs: NumPy's npz, Zarr, or a long table.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use zarrs::filesystem::FilesystemStore;

use super::zarr::Fallible;
use crate::data::Table;
use crate::error::{Error, Result};

const MOST_NUMBERS: u64 = 1_000_000_000;

#[derive(Debug, Clone)]
pub struct Array {
    pub name: String,
    /// The names of the axes, if the file has them.
    pub axes: Option<Vec<String>>,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub values: Vec<f64>,
}

/// The strides of an array whose last axis varies fastest.
fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

fn checked(shape: &[u64]) -> Fallible<Vec<usize>> {
    let size = shape
        .iter()
        .try_fold(1u64, |size, &length| size.checked_mul(length))
        .filter(|&size| size <= MOST_NUMBERS);
    size.map(|_| shape.iter().map(|&length| length as usize).collect())
        .ok_or(format!("an array may have at most {MOST_NUMBERS} numbers").into())
}

fn widened(singles: Vec<f32>) -> Vec<f64> {
    singles.into_iter().map(f64::from).collect()
}

/// A key such as `path.v@draw,replicate,trial` names its axes.
fn from_npz(path: &Path) -> Fallible<Vec<Array>> {
    let mut archive = zip::ZipArchive::new(std::io::BufReader::new(std::fs::File::open(path)?))?;
    let count = archive.len();
    let array = |index: usize| -> Fallible<Array> {
        let entry = archive.by_index(index)?;
        let key = String::from_utf8_lossy(entry.name_raw()).trim_end_matches(".npy").to_string();
        let file = npyz::NpyFile::new(std::io::BufReader::new(entry))?;
        let (shape, strides) =
            (checked(file.shape())?, file.strides().iter().map(|&stride| stride as usize).collect());
        let values = match file.try_data::<f64>() {
            Ok(doubles) => doubles.try_collect()?,
            Err(file) => {
                widened(file.into_vec().map_err(|_| format!("`{key}` must hold floating-point numbers"))?)
            }
        };
        let (name, axes) = key.split_once('@').map_or((&key[..], None), |(name, axes)| {
            (name, Some(axes.split(',').map(|axis| axis.trim().into()).collect()))
        });
        Ok(Array { name: name.into(), axes, shape, strides, values })
    };

    (0..count).map(array).collect()
}

/// An array that is named after an axis only labels it.
fn from_zarr(path: &Path, axes: &[&str]) -> Fallible<Vec<Array>> {
    let store = Arc::new(FilesystemStore::new(path)?);
    let mut arrays = Vec::new();
    for own in zarrs::group::Group::open(store, "/")?.child_arrays()? {
        let name = own.path().as_str().trim_start_matches('/').to_string();
        if !axes.contains(&&name[..]) {
            let (shape, all) = (checked(own.shape())?, own.subset_all());
            let values = if *own.data_type() == zarrs::array::data_type::float32() {
                widened(own.retrieve_array_subset(&all)?)
            } else {
                own.retrieve_array_subset(&all)?
            };
            let axes = own.dimension_names().as_ref().and_then(|names| names.iter().cloned().collect());
            arrays.push(Array { name, axes, strides: strides(&shape), shape, values });
        }
    }
    Ok(arrays.into_iter().sorted_by(|a, b| a.name.cmp(&b.name)).collect())
}

/// The columns named after axes number the rows, and every other one is an array.
fn from_table(table: &Table, axes: &[&str]) -> Result<Vec<Array>> {
    let numbers = |name: &str| table.covariate(table.column(name)?);
    let axes = axes.iter().filter(|axis| table.column(axis).is_ok()).collect_vec();
    let (mut places, mut shape) = (vec![0usize; table.len()], Vec::new());
    for axis in &axes {
        let labels = numbers(axis)?;
        let levels = crate::math::stats::sorted(labels.clone()).into_iter().dedup().collect_vec();
        places.iter_mut().zip(labels).for_each(|(place, label)| {
            *place = *place * levels.len() + levels.partition_point(|&level| level < label)
        });
        shape.push(levels.len());
    }
    if shape.iter().map(|&length| length as f64).product::<f64>() != table.len() as f64
        || !places.iter().all_unique()
    {
        return Err(Error::new(format!(
            "{} must have one row for each {}, but has {} rows for {}",
            table.source,
            axes.iter().join(" and "),
            table.len(),
            shape.iter().join(" by ")
        )));
    }
    let array = |name: &str| {
        let mut values = numbers(name)?;
        places.iter().zip(values.clone()).for_each(|(&place, value)| values[place] = value);
        Ok(Array {
            name: name.into(),
            axes: Some(axes.iter().map(ToString::to_string).collect()),
            shape: shape.clone(),
            strides: strides(&shape),
            values,
        })
    };
    table
        .names()
        .filter(|name| !name.is_empty() && !axes.iter().any(|axis| axis.eq_ignore_ascii_case(name)))
        .map(array)
        .collect()
}

/// `axes` are the names that axes may have.
pub fn read_arrays(path: &Path, axes: &[&str]) -> Result<Vec<Array>> {
    if path.is_dir() {
        from_zarr(path, axes).map_err(Error::file("read", path))
    } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npz")) {
        from_npz(path).map_err(Error::file("read", path))
    } else {
        from_table(&Table::read(path, axes)?, axes)
    }
}
