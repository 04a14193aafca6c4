//! Fits, what can be asked of them, and simulations.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use driftwalk::{
    Destination, Draws, Horizon, Model, Network, PredictOptions, Result, Resumed, Stretch, Values,
};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::calls::{Shown, Watch, parsed, plain, raised, shown, watched};
use crate::family::families;
use crate::inputs::{Data, Spec, csv};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Run(Arc<driftwalk::Run>);

/// The options of a prediction as JSON, the trials ahead, their design, those held out, and whether one at a time.
#[derive(FromPyObject)]
pub struct Predicting(String, Option<usize>, Option<Data>, Option<usize>, bool);

impl Predicting {
    fn options(self, run: &driftwalk::Run) -> Result<PredictOptions> {
        let design = self.2.map(|own| own.read(run.model().file())).transpose()?;
        Ok(PredictOptions { horizon: Horizon::new(self.1, design, self.3, self.4)?, ..parsed(&self.0)? })
    }
}

/// The labels of the columns, the number of chains, and the values of one draw after another.
type Matrix<'py> = (Vec<String>, usize, Bound<'py, PyArray1<f64>>);

fn matrix<'py>(py: Python<'py>, labels: Vec<String>, draws: &Draws) -> Matrix<'py> {
    (labels, draws.chains(), py.detach(|| draws.rows().flatten().collect::<Vec<_>>()).into_pyarray(py))
}

impl Run {
    fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        show: Option<&Bound<'_, PyAny>>,
        work: impl FnOnce(&driftwalk::Run, &Watch) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let run = Arc::clone(&self.0);
        watched(py, show, move |watch| work(&run, watch))
    }
}

#[pymethods]
impl Run {
    #[new]
    fn open(py: Python<'_>, folder: PathBuf) -> PyResult<Self> {
        watched(py, None, move |_| Ok(Self(driftwalk::Run::open(&folder, &families())?.into())))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf, overwrite: bool) -> PyResult<()> {
        py.detach(|| self.0.save(Destination::claim(&folder, overwrite)?)).map_err(raised)
    }

    fn summary(&self) -> PyResult<(Shown, String, String)> {
        Ok((shown(self.0.summary()).map_err(raised)?, self.0.summary().verdict(), self.0.methods()))
    }

    fn draws<'py>(&self, py: Python<'py>) -> Matrix<'py> {
        matrix(py, self.0.draws().names(), self.0.draws())
    }

    fn log_likelihood<'py>(&self, py: Python<'py>) -> PyResult<Matrix<'py>> {
        let draws = self.ask(py, None, |run, _| run.log_likelihood())?;
        Ok(matrix(py, draws.variables()[0].axes[0].labels.clone(), &draws))
    }

    /// CSV, and any doubts.
    fn paths(&self, py: Python<'_>, filtering: bool) -> PyResult<(Vec<u8>, Vec<String>)> {
        self.ask(py, None, move |run, _| {
            let mut csv = Vec::new();
            run.write_paths(filtering, &mut csv)?.map(|problems| (csv, problems)).map_err(plain)
        })
    }

    fn changes(&self, py: Python<'_>, from: String, to: String, by: f64) -> PyResult<Vec<u8>> {
        self.ask(py, None, move |run, _| {
            let mut csv = Vec::new();
            run.write_changes(&Stretch { from, to, by }, &mut csv)?.map(|()| csv).map_err(plain)
        })
    }

    fn evidence(&self, py: Python<'_>, options: String) -> PyResult<Shown> {
        self.ask(py, None, move |run, _| shown(&run.evidence(&parsed(&options)?)?))
    }

    fn loo(&self, py: Python<'_>) -> PyResult<Shown> {
        self.ask(py, None, |run, _| shown(&run.loo()?))
    }

    fn hypotheses(&self, py: Python<'_>, contrasts: Vec<String>) -> PyResult<Shown> {
        self.ask(py, None, move |run, _| shown(&run.hypotheses(&contrasts)?))
    }

    fn predict(
        &self,
        py: Python<'_>,
        predicting: Predicting,
        out: Option<(PathBuf, bool)>,
        show: &Bound<'_, PyAny>,
    ) -> PyResult<Shown> {
        self.ask(py, Some(show), move |run, watch| match (predicting.options(run)?, out) {
            (options, Some((path, overwrite))) => {
                shown(&run.predict_into(&options, &path, overwrite, watch)?)
            }
            (options, None) => shown(&run.predict(&options, None, watch)?),
        })
    }

    fn report_draws(&self) -> usize {
        self.0.report_options().draws
    }

    fn report(
        &self,
        py: Python<'_>,
        predicting: Predicting,
        out: Option<PathBuf>,
        show: &Bound<'_, PyAny>,
    ) -> PyResult<String> {
        self.ask(py, Some(show), move |run, watch| page(&run.report(&predicting.options(run)?, watch)?, out))
    }
}

/// A report's HTML. It is saved too if there is a folder.
pub fn page(report: &driftwalk::Report, out: Option<PathBuf>) -> Result<String> {
    out.map(|folder| report.save(&folder)).transpose().map(|_| report.html())
}

#[pyfunction]
pub fn check(py: Python<'_>, model: Spec, data: Data) -> PyResult<String> {
    watched(py, None, move |_| Ok(model.join(data)?.to_string()))
}

#[pyfunction]
pub fn init(py: Python<'_>, data: Vec<PathBuf>) -> PyResult<String> {
    watched(py, None, move |_| driftwalk::init(&data))
}

#[pyfunction]
pub fn fit(
    py: Python<'_>,
    model: Spec,
    data: Data,
    network: Option<PathBuf>,
    out: Option<(PathBuf, bool)>,
    options: String,
    show: &Bound<'_, PyAny>,
) -> PyResult<Run> {
    watched(py, Some(show), move |watch| {
        let (model, options) = (model.join(data)?, parsed(&options)?);
        let run = match (network.as_deref().map(Network::open).transpose()?, out) {
            (network, Some((folder, overwrite))) => driftwalk::fit_into(
                model,
                network.as_ref(),
                &options,
                Destination::claim(&folder, overwrite)?,
                watch,
            ),
            (Some(network), None) => driftwalk::fit_with(model, &network, &options),
            (None, None) => driftwalk::fit(model, &options, watch),
        };
        Ok(Run(run?.into()))
    })
}

/// The run, unless the folder is a network's.
#[pyfunction]
pub fn resume(
    py: Python<'_>,
    folder: PathBuf,
    options: String,
    show: &Bound<'_, PyAny>,
) -> PyResult<Option<Run>> {
    watched(py, Some(show), move |watch| {
        match driftwalk::resume(&folder, &parsed(&options)?, &families(), watch)? {
            Resumed::Run(run) => Ok(Some(Run(run.into()))),
            Resumed::Network(_) => Ok(None),
        }
    })
}

#[pyfunction]
pub fn demo(py: Python<'_>, options: String, show: &Bound<'_, PyAny>) -> PyResult<(String, Run)> {
    watched(py, Some(show), move |watch| {
        driftwalk::demo(&parsed(&options)?, None, watch).map(|own| (own.to_string(), Run(own.run.into())))
    })
}

/// With a folder, it writes a report too.
#[pyfunction]
pub fn compare(
    py: Python<'_>,
    runs: Vec<(String, Run)>,
    options: String,
    report: Option<PathBuf>,
) -> PyResult<Shown> {
    watched(py, None, move |watch| {
        let runs: Vec<_> = runs.into_iter().map(|(name, run)| (name, run.0)).collect();
        let comparison = driftwalk::compare(&runs, &parsed(&options)?)?;
        report
            .map(|folder| comparison.report(&runs, &runs[0].1.report_options(), watch)?.save(&folder))
            .transpose()?;
        shown(&comparison)
    })
}

/// The data, the truth, and any states and paths. The tables are CSV.
type Simulated = (Vec<u8>, Vec<(String, f64)>, Option<Vec<u8>>, Option<Vec<u8>>);

#[pyfunction]
pub fn simulate(
    py: Python<'_>,
    model: Spec,
    like: Option<Data>,
    size: [usize; 2],
    values: HashMap<String, f64>,
    run: Option<Run>,
    seed: u64,
) -> PyResult<Simulated> {
    watched(py, None, move |_| {
        let file = model.read()?;
        let design = like.map_or_else(|| file.plain_design(size[0], size[1], seed), |own| own.read(&file))?;
        let made = match run {
            Some(run) => run.0.simulate(file, design, seed)?,
            None => driftwalk::simulate(&Model::for_design(file, design)?, &Values(values), seed)?,
        };
        let [states, paths] = [&made.states, &made.paths].map(|own| own.as_ref().map(csv).transpose());
        Ok((csv(&made.data)?, made.truth, states?, paths?))
    })
}
