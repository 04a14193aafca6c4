//! Densities and simulators on NumPy arrays.

use driftwalk::Arrays;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::calls::raised;
use crate::family::{failure, families};

type Given<'py> = PyReadonlyArray1<'py, f64>;
type Made<'py> = Bound<'py, PyArray1<f64>>;

#[derive(FromPyObject)]
pub struct Points<'py> {
    family: String,
    conventions: Vec<(String, String)>,
    trials: usize,
    parameters: Vec<(String, Given<'py>)>,
}

impl Points<'_> {
    fn arrays(&self) -> PyResult<Arrays<'_>> {
        let parameters = self
            .parameters
            .iter()
            .map(|(name, values)| Ok((&name[..], values.as_slice()?)))
            .collect::<PyResult<_>>()?;
        Ok(Arrays {
            family: &self.family,
            conventions: self.conventions.clone(),
            trials: self.trials,
            parameters,
        })
    }
}

#[pyfunction]
pub fn density<'py>(
    py: Python<'py>,
    points: Points<'py>,
    rt: Given<'py>,
    response: Given<'py>,
    cumulative: bool,
    gradient: bool,
) -> PyResult<Vec<(String, Made<'py>)>> {
    let (arrays, rt, response) = (points.arrays()?, rt.as_slice()?, response.as_slice()?);
    let found =
        py.detach(|| arrays.densities(rt, response, cumulative, gradient, &families())).map_err(raised)?;
    Ok(found.0.into_iter().map(|(name, values)| (name, values.into_pyarray(py))).collect())
}

#[pyfunction]
pub fn sample<'py>(py: Python<'py>, points: Points<'py>, seed: u64) -> PyResult<[Made<'py>; 2]> {
    let arrays = points.arrays()?;
    let made = py.detach(|| arrays.simulate(seed, &families()));
    Ok(failure().and_then(|()| made.map_err(raised))?.map(|own| own.into_pyarray(py)))
}
