//! Matrices by name, as safetensors.

use itertools::Itertools;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::error::{Result, error};

/// Lays out matrices, each with its name and its numbers of rows and columns.
pub fn to_tensors<'a>(matrices: impl Iterator<Item = (String, [usize; 2], &'a [f32])>) -> Result<Vec<u8>> {
    let bytes = matrices
        .map(|(name, shape, values)| {
            (name, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect_vec())
        })
        .collect_vec();
    let views = bytes
        .iter()
        .map(|(name, shape, bytes)| Ok((name, TensorView::new(Dtype::F32, shape.to_vec(), bytes)?)));
    views
        .try_collect()
        .and_then(|views: Vec<_>| safetensors::serialize(views, None))
        .map_err(|cause| error!("cannot lay out a matrix: {cause}"))
}

/// A matrix's values and its number of columns, if the bytes have one of that name.
pub fn tensor(bytes: &[u8], name: &str) -> Option<(Vec<f32>, usize)> {
    let view = SafeTensors::deserialize(bytes).ok()?.tensor(name).ok()?;
    Some((
        view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        *view.shape().last()?,
    ))
}
