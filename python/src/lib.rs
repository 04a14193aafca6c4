//! The native module of the Python package. It only converts arguments and results.

mod arrays;
mod calls;
mod family;
mod inputs;
mod runs;
mod studies;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::arrays::{density, sample};
    #[pymodule_export]
    use crate::calls::Error;
    #[pymodule_export]
    use crate::family::add_family;
    #[pymodule_export]
    use crate::runs::{Run, check, compare, demo, fit, init, resume, simulate};
    #[pymodule_export]
    use crate::studies::{classify, describe_network, merge, report_study, study, train};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyo3::pyfunction]
    fn main(py: pyo3::Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| driftwalk::cli::main(arguments))
    }
}
