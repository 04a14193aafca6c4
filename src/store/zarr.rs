//! Draws as a Zarr v3 store in ArviZ's schema.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use zarrs::array::{Array, ArrayBuilder, DataType, Element, FillValue, data_type};
use zarrs::filesystem::FilesystemStore;
use zarrs::group::GroupBuilder;

use crate::draws::{Draws, Trace, Variable};
use crate::error::{Error, Result};

pub(super) type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Writes groups such as `posterior` and `sample_stats`.
pub fn write_zarr(path: &Path, groups: &[(&str, &Draws)]) -> Result<()> {
    let write = || -> Fallible<()> {
        let store = Arc::new(FilesystemStore::new(path)?);
        GroupBuilder::new().build(store.clone(), "/")?.store_metadata()?;
        groups
            .iter()
            .filter(|(_, draws)| draws.total() > 0)
            .try_for_each(|(name, draws)| write_group(&store, name, draws))?;
        // xarray warns unless the root lists every array.
        let metadata = zarrs::node::Node::open(&store, "/")?.consolidate_metadata().unwrap_or_default();
        let mut root = zarrs::group::Group::open(store, "/")?;
        root.set_consolidated_metadata(Some(
            zarrs::metadata_ext::group::consolidated_metadata::ConsolidatedMetadata {
                metadata,
                ..Default::default()
            },
        ));
        Ok(root.store_metadata()?)
    };
    write().map_err(Error::file("write", path))
}

/// A new array of one chunk for each step along its first axis, or of one chunk if it has only that axis.
fn create(
    store: &Arc<FilesystemStore>,
    path: &str,
    axes: &[(&str, usize)],
    kind: DataType,
    fill: FillValue,
) -> Fallible<Array<FilesystemStore>> {
    let shape = axes.iter().map(|&(_, length)| length as u64).collect_vec();
    let chunk = shape
        .iter()
        .enumerate()
        .map(|(axis, &length)| if axis == 0 && shape.len() > 2 { 1 } else { length })
        .collect_vec();
    let array = ArrayBuilder::new(shape, chunk, kind, fill)
        .dimension_names(Some(axes.iter().map(|axis| axis.0)))
        .build(store.clone(), path)?;
    array.store_metadata()?;
    Ok(array)
}

fn fill<T: Element>(array: &Array<FilesystemStore>, values: Vec<T>) -> Fallible<()> {
    Ok(array.store_array_subset(&array.subset_all(), values)?)
}

fn write_group(store: &Arc<FilesystemStore>, group: &str, draws: &Draws) -> Fallible<()> {
    let attributes =
        [("inference_library", "driftwalk"), ("inference_library_version", env!("CARGO_PKG_VERSION"))];
    let attributes = attributes.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    GroupBuilder::new()
        .attributes(attributes)
        .build(store.clone(), &format!("/{group}"))?
        .store_metadata()?;
    let path = |name: &str| format!("/{group}/{name}");
    let samples = [("chain", draws.chains()), ("draw", draws.length())];
    for (name, length) in samples {
        fill(
            &create(store, &path(name), &[(name, length)], data_type::int64(), (-1i64).into())?,
            (0..length as i64).collect(),
        )?;
    }
    for axis in draws.variables.iter().flat_map(|variable| &variable.axes).unique_by(|axis| &axis.name) {
        fill(
            &create(
                store,
                &path(&axis.name),
                &[(&axis.name, axis.labels.len())],
                data_type::string(),
                "".into(),
            )?,
            axis.labels.clone(),
        )?;
    }
    let mut first = 0;
    for variable in &draws.variables {
        let axes = samples
            .into_iter()
            .chain(variable.axes.iter().map(|axis| (axis.name.as_str(), axis.labels.len())))
            .collect_vec();
        let columns = draws.traces.iter().map(|trace| &trace.0[first..first + variable.size()]);
        let values = columns.flat_map(|columns| {
            (0..draws.length()).flat_map(move |draw| columns.iter().map(move |series| series[draw]))
        });
        if variable.name == "diverging" {
            fill(
                &create(store, &path(&variable.name), &axes, data_type::bool(), false.into())?,
                values.map(|value| value > 0.0).collect(),
            )?;
        } else {
            fill(
                &create(store, &path(&variable.name), &axes, data_type::float64(), f64::NAN.into())?,
                values.collect(),
            )?;
        }
        first += variable.size();
    }
    Ok(())
}

/// Reads these variables of one group, which must have `chains` chains of `length` draws.
pub fn read_zarr(
    path: &Path,
    group: &str,
    variables: Vec<Variable>,
    chains: usize,
    length: usize,
) -> Result<Draws> {
    let read = || -> Fallible<Vec<Trace>> {
        let store = Arc::new(FilesystemStore::new(path)?);
        let mut traces = Vec::new();
        for variable in &variables {
            let (array, size) =
                (Array::open(store.clone(), &format!("/{group}/{}", variable.name))?, variable.size());
            let expected =
                [chains, length].into_iter().chain(variable.axes.iter().map(|axis| axis.labels.len()));
            let values: Vec<f64> = if array.shape().iter().map(|&n| n as usize).eq(expected) {
                array.retrieve_array_subset(&array.subset_all())?
            } else {
                Vec::new()
            };
            if values.is_empty() || values.iter().any(|value| value.is_nan()) {
                return Err(format!("the draws of `{}` are damaged or incomplete", variable.name).into());
            }
            traces.resize(chains, Trace::default());
            for (trace, values) in traces.iter_mut().zip(values.chunks(length * size)) {
                trace.0.extend(
                    (0..size).map(|element| values[element..].iter().step_by(size).copied().collect()),
                );
            }
        }
        Ok(traces)
    };
    Ok(Draws { traces: read().map_err(Error::file("read", path))?, variables })
}
