//! Fitting a model, in memory or into a folder with checkpoints.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::resume::{ResumeOptions, journalled, kept, unfinished};
use super::run::{CHECKPOINT, DATA, MODEL, Run};
use crate::data::Table;
use crate::engine::{self, FitOptions, Goal, Monitor, Network, Silent, Standing};
use crate::error::{Result, error};
use crate::model::{Model, ModelFile};
use crate::observation::Families;
use crate::store::{self, Destination, Journal, Kind};

/// All that a fit was given, so that a checkpoint stands alone.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub model: String,
    /// As CSV.
    pub data: String,
    /// They name the lines of the files as they were first read.
    notes: Vec<String>,
    network: Option<Network>,
    options: FitOptions,
    /// The time so far.
    seconds: f64,
}

impl Job {
    pub fn new(model: &Model, network: Option<&Network>, options: &FitOptions, seconds: f64) -> Self {
        Self {
            model: model.file.text.clone(),
            data: model.trials.table.to_csv(),
            notes: model.notes.clone(),
            network: network.cloned(),
            options: options.clone(),
            seconds,
        }
    }

    fn join(&self, families: &Families) -> Result<Model> {
        let mut model = join(&self.model, &self.data, families)?;
        model.notes.clone_from(&self.notes);
        Ok(model)
    }
}

/// The model of the texts that a run keeps.
pub(super) fn join(model: &str, data: &str, families: &Families) -> Result<Model> {
    let file = ModelFile::parse(MODEL, model, families)?;
    let table = Table::parse(DATA, data, &file.column_names())?;
    Model::new(file, table)
}

/// Fits a model. A fit that does not converge is still a run; its summary says so.
pub fn fit(model: Model, options: &FitOptions, monitor: &dyn Monitor) -> Result<Run> {
    run(model, None, options, monitor, Journal::none(), 0.0)
}

/// Fits a model with a network that was trained for it. The draws are independent and approximate.
pub fn fit_with(model: Model, network: &Network, options: &FitOptions) -> Result<Run> {
    run(model, Some(network), options, &Silent, Journal::none(), 0.0)
}

/// Fits a model, with a network if one is given, and saves the run. Meanwhile it keeps checkpoints for
/// [`resume`](crate::resume). A fit that is cancelled replaces no run that is there, and leaves only its checkpoint.
pub fn fit_into(
    model: Model,
    network: Option<&Network>,
    options: &FitOptions,
    destination: Destination,
    monitor: &dyn Monitor,
) -> Result<Run> {
    let job = Job::new(&model, network, options, 0.0);
    carry_out(&job, model, None, &destination, monitor)
}

pub(super) fn resume(
    folder: &Path,
    changes: &ResumeOptions,
    families: &Families,
    monitor: &dyn Monitor,
) -> Result<Run> {
    if changes.converge && changes.draws.is_some() {
        return Err(error!("give `draws` or `converge`, not both"));
    } else if !Kind::Run.unfinished(folder).exists() {
        store::version(Kind::Run, folder)?;
    }
    let destination = Destination::claim(folder, true)?;
    let (mut job, from) =
        unfinished(Kind::Run, folder)?.map_or_else(|| last_checkpoint(folder, families), Ok)?;
    let FitOptions { draws, minutes, threads, .. } = &mut job.options;
    *draws = changes.draws.or(*draws).filter(|_| !changes.converge);
    (*minutes, *threads) = (changes.minutes.or(*minutes), changes.threads.or(*threads));
    carry_out(&job, job.join(families)?, from, &destination, monitor)
}

/// That of a finished run, with its draws.
fn last_checkpoint(folder: &Path, families: &Families) -> Result<(Job, Option<Standing>)> {
    let (run, path) = (Run::open(folder, families)?, folder.join(CHECKPOINT));
    let (job, standing): (Job, Option<Standing>) = store::read_checkpoint(&path)?;
    let foreign = || error!("{} is that of another run", path.display());
    if !run.came_from(&job) {
        return Err(foreign());
    }
    Ok((job, standing.map(|own| own.refilled(run.draws, run.paths).ok_or_else(foreign)).transpose()?))
}

fn carry_out(
    job: &Job,
    model: Model,
    from: Option<Standing>,
    destination: &Destination,
    monitor: &dyn Monitor,
) -> Result<Run> {
    // Options that will be refused must not replace those of a checkpoint.
    job.options.check(&model)?;
    from.iter().try_for_each(|own| own.check(&job.options))?;
    let started = Instant::now();
    let now = || Job { seconds: job.seconds + started.elapsed().as_secs_f64(), ..job.clone() };
    let run = journalled(&destination.unfinished(Kind::Run)?, now, from, |journal| {
        run(model, job.network.as_ref(), &job.options, monitor, journal, job.seconds)
    })?;
    if !(monitor.cancelled() && destination.is_filled()) {
        run.save_job(&now(), destination).map_err(kept)?;
    }
    Ok(run)
}

/// `earlier` is the time that it has had before.
pub(super) fn run(
    model: Model,
    network: Option<&Network>,
    options: &FitOptions,
    monitor: &dyn Monitor,
    journal: Journal<'_, Standing>,
    earlier: f64,
) -> Result<Run> {
    let started = Instant::now();
    super::on_threads(options.threads, || {
        let posterior = engine::run(&model, network, options, Goal::CONVERGENCE, monitor, journal)?;
        Ok(Run::new(model, network, options, posterior, earlier + started.elapsed().as_secs_f64()))
    })
}
