//! Putting results on disk whole or not at all, and the formats of draws.

mod folder;
mod tidy;
mod zarr;

pub use folder::{Destination, Kind, read_json, read_manifest, write_file};
pub use tidy::write_draws;
pub use zarr::{read_zarr, write_zarr};
