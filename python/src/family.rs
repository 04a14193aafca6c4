//! Families whose simulators are Python functions.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use driftwalk::observation::{Abilities, Batch, Columns, Measure, Observation, Output, Parameter, Structure};
use driftwalk::{Families, Interval, Outcome, Stream};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::calls::raised;

static FAMILIES: LazyLock<Mutex<Families>> = LazyLock::new(Mutex::default);
/// The first exception of a simulator, until the call that met it raises it.
static FAILURE: Mutex<Option<PyErr>> = Mutex::new(None);

pub fn families() -> Families {
    FAMILIES.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

pub fn failure() -> PyResult<()> {
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
}

struct Simulated {
    name: String,
    structure: Structure,
    parameters: Vec<Parameter>,
    function: Py<PyAny>,
}

impl Simulated {
    fn call(
        &self,
        py: Python<'_>,
        parameters: &Columns<'_>,
        seed: u64,
        outcomes: &mut [Outcome],
    ) -> PyResult<()> {
        let columns: Vec<_> = (0..parameters.count())
            .map(|at| PyArray1::from_slice(py, &parameters.column(at)[..outcomes.len()]))
            .collect();
        let (rt, response): (PyReadonlyArray1<'_, f64>, PyReadonlyArray1<'_, f64>) =
            self.function.bind(py).call1((seed, columns))?.extract()?;
        let codes = if self.structure == Structure::Race {
            (1..=parameters.count() / self.parameters.len()).map(|own| own as f64).collect()
        } else {
            vec![1.0, 0.0]
        };
        for (outcome, (&rt, &code)) in
            outcomes.iter_mut().zip(rt.as_slice()?.iter().zip(response.as_slice()?))
        {
            *outcome = match (
                self.structure,
                codes.iter().position(|&own| own == code.max(0.0) && !code.is_nan()),
            ) {
                (Structure::Series(measure), _) if measure.admits(rt) => Outcome::Value(rt),
                (Structure::Boundaries | Structure::Race, _) if rt == f64::INFINITY => Outcome::Omission,
                (Structure::Boundaries | Structure::Race, Some(response)) if rt > 0.0 => {
                    Outcome::Response { response, rt }
                }
                _ => {
                    return Err(raised(format!(
                        "the simulator of `{}` gave {rt} with the response {code}, which is no outcome",
                        self.name
                    )));
                }
            };
        }
        Ok(())
    }
}

impl Observation for Simulated {
    fn describe(&self) -> String {
        format!("The Python simulator `{}`", self.name)
    }

    fn structure(&self) -> Structure {
        self.structure
    }

    fn parameters(&self) -> Vec<Parameter> {
        self.parameters.clone()
    }

    fn abilities(&self) -> Abilities {
        Abilities { omissions: !matches!(self.structure, Structure::Series(_)), ..Abilities::default() }
    }

    fn evaluate(&self, _: &Batch<'_>, output: Output<'_>) {
        output.log_density.fill(f64::NAN);
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        let seed = rand::RngExt::random(stream);
        if let Some(Err(error)) = Python::try_attach(|py| self.call(py, parameters, seed, outcomes)) {
            outcomes.fill(Outcome::Missing);
            FAILURE.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        }
    }
}

/// Each parameter has a name, its range, and its usual values.
#[pyfunction]
pub fn add_family(
    name: String,
    outcome: &str,
    parameters: Vec<(String, [f64; 2], [f64; 2])>,
    function: Py<PyAny>,
) -> PyResult<()> {
    let structure = match outcome {
        "boundaries" => Structure::Boundaries,
        "race" => Structure::Race,
        "count" => Structure::Series(Measure::Count),
        "value" => Structure::Series(Measure::Real),
        _ => return Err(raised("`outcome` must be `boundaries`, `race`, `count` or `value`")),
    };
    let parameter = |(name, range, usual): (String, [f64; 2], [f64; 2])| match range[0] < usual[0]
        && usual[0] < usual[1]
        && usual[1] < range[1]
    {
        true => Ok(Parameter::new(
            name.leak(),
            "",
            Interval::new(range[0], range[1]),
            Interval::new(usual[0], usual[1]),
        )),
        false => {
            Err(raised(format!("the usual values of `{name}` must rise, and lie strictly within its range")))
        }
    };
    if parameters.is_empty() || Families::default().build(&name, &mut Default::default()).is_ok() {
        return Err(raised("a family needs parameters, and a name of its own"));
    }
    let family = Arc::new(Simulated {
        parameters: parameters.into_iter().map(parameter).collect::<PyResult<_>>()?,
        name: name.clone(),
        structure,
        function,
    });
    let all = families().with(&name, move |_| Ok(family.clone()));
    *FAMILIES.lock().unwrap_or_else(PoisonError::into_inner) = all;
    Ok(())
}
