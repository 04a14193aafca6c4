//! Networks and studies.

use std::path::PathBuf;

use driftwalk::{Destination, Imported, ModelFile, Network, Result, Source, Study, Table, TrainOptions};
use pyo3::prelude::*;

use crate::calls::{Shown, parsed, raised, shown, watched};
use crate::family::families;
use crate::inputs::{Data, Spec, named};

fn read_for(files: &[(String, ModelFile)], data: Data) -> Result<Table> {
    let names: Vec<_> = files.iter().flat_map(|(_, file)| file.column_names()).collect();
    data.read_with(&names, |paths| Table::read_all(paths, &names, "subject"))
}

#[pyfunction]
pub fn train(
    py: Python<'_>,
    models: Vec<(String, Spec)>,
    like: Option<Data>,
    out: (PathBuf, bool),
    options: String,
    show: &Bound<'_, PyAny>,
) -> PyResult<()> {
    watched(py, Some(show), move |watch| {
        let (files, options): (_, TrainOptions) = (named(models)?, parsed(&options)?);
        let design =
            like.map_or_else(|| files[0].1.training_design(options.seed), |own| read_for(&files, own))?;
        driftwalk::train(
            &files,
            &design,
            &options,
            Some(Destination::claim_for_network(&out.0, out.1)?),
            watch,
        )
        .map(drop)
    })
}

#[pyfunction]
pub fn describe_network(folder: PathBuf) -> PyResult<(String, [usize; 2])> {
    Network::open(&folder).map(|own| (own.to_string(), own.trials())).map_err(raised)
}

#[pyfunction]
pub fn classify(py: Python<'_>, folder: PathBuf, data: Data) -> PyResult<Shown> {
    watched(py, None, move |_| {
        let network = Network::open(&folder)?;
        let table = data.read_with(&["subject", "rt"], |paths| match paths {
            [path] => network.read_data(path, &families()),
            _ => Err(driftwalk::Error::new("a network compares models on one data file")),
        })?;
        shown(&network.classify(&table, &families())?)
    })
}

/// The attributes of the Python side's description of a study.
#[derive(FromPyObject)]
pub struct Plan {
    is_benchmark: bool,
    models: Vec<(String, Spec)>,
    design: Option<Data>,
    is_data: bool,
    subjects: usize,
    trials: usize,
    replicates: usize,
    truth: Option<Spec>,
    /// As JSON.
    engine: String,
    network: Option<PathBuf>,
    posterior: Option<PathBuf>,
    export: bool,
    filtering: bool,
    per_trial: bool,
    training_seconds: Option<f64>,
    seconds: Option<f64>,
    level: f64,
    seed: u64,
    shard: String,
    threads: Option<usize>,
    out: PathBuf,
    overwrite: bool,
}

impl Plan {
    fn source(&self) -> Result<Source> {
        Ok(match (&self.network, &self.posterior) {
            (Some(folder), _) => Source::Network(Network::open(folder)?.into()),
            (_, Some(path)) => {
                let mut own = Imported::read(path)?;
                (own.per_trial, own.filtering, own.training_seconds, own.seconds) =
                    (self.per_trial, self.filtering, self.training_seconds, self.seconds);
                Source::Draws(own)
            }
            _ => Source::Exact(parsed(&self.engine)?),
        })
    }
}

#[pyfunction]
pub fn study(py: Python<'_>, plan: Plan, show: &Bound<'_, PyAny>) -> PyResult<Shown> {
    watched(py, Some(show), move |watch| {
        let (source, files) = (plan.source()?, named(plan.models)?);
        let design = plan.design.map_or_else(
            || files[0].1.plain_design(plan.subjects, plan.trials, plan.seed),
            |own| read_for(&files, own),
        )?;
        let mut study = Study::new(files, design, plan.replicates);
        (study.truth, study.shard) = (plan.truth.map(|own| own.read()).transpose()?, plan.shard.parse()?);
        (study.is_data, study.filtering, study.overwrite) = (plan.is_data, plan.filtering, plan.overwrite);
        (study.seed, study.level, study.threads) = (plan.seed, plan.level, plan.threads);
        shown(&match (plan.export, plan.is_benchmark) {
            (true, _) => study.export(plan.is_benchmark, &plan.out)?,
            (_, true) => study.benchmark(&source, &plan.out, watch)?,
            (_, false) => study.calibrate(&source, &plan.out, watch)?,
        })
    })
}

#[pyfunction]
pub fn merge(py: Python<'_>, shards: Vec<PathBuf>, out: PathBuf, overwrite: bool) -> PyResult<Shown> {
    watched(py, None, move |_| shown(&driftwalk::merge(&shards, &out, overwrite)?))
}

#[pyfunction]
pub fn report_study(py: Python<'_>, folder: PathBuf, out: Option<PathBuf>) -> PyResult<String> {
    watched(py, None, move |_| crate::runs::page(&driftwalk::report_study(&folder)?, out))
}
