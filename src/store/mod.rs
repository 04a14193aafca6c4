//! Putting results on disk whole or not at all, and the formats of draws.

mod arrays;
mod checkpoint;
mod destination;
mod folder;
mod tensors;
mod tidy;
mod zarr;

pub use arrays::{Array, read_arrays};
pub use checkpoint::{Journal, read_checkpoint, write_checkpoint};
pub use destination::Destination;
pub use folder::{Kind, read_json, read_manifest, version, write_file, write_manifest};
pub use tensors::{tensor, to_tensors};
pub use tidy::write_draws;
pub use zarr::{read_zarr, write_zarr};
