//! Re-simulations and forecasts of a run.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::Run;
use crate::calibration::{Check, Conditions, Origin, Replicator, Statistics};
use crate::data::{CsvWriter, Outcome, Table};
use crate::engine::Monitor;
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::model::{Model, Trajectory};
use crate::report::{self, Grid};

const MOST_DRAWS: usize = 100_000;
/// About the most numbers that are held at once: the statistics of all replicates, and the trials of those in hand.
const MOST_STATISTICS: usize = 20_000_000;
const MOST_TRIALS: usize = 2_000_000;
/// With fewer effective draws than this on some trial, predictions one step ahead are in doubt.
const FEWEST_EFFECTIVE: f64 = 5.0;

/// Which trials are predicted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Horizon {
    /// Those that were fitted.
    #[default]
    Fitted,
    /// So many more of each subject, which repeat its conditions.
    Ahead(usize),
    /// Those of a design, which follow each subject's own.
    Onward(Table),
    /// Each subject's last so many, from a fit to the trials before them.
    HeldOut(usize),
    /// The same, each also given the held-out trials before it.
    OneStep(usize),
}

/// What to predict.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PredictOptions {
    /// Where the subjects come from.
    pub origin: Origin,
    /// Which trials.
    #[serde(skip)]
    pub horizon: Horizon,
    /// The number of simulated data sets.
    pub draws: usize,
    /// The seed.
    pub seed: u64,
    /// The columns that make the conditions; by default the model's factors.
    pub by: Vec<String>,
    /// The covariates that responses are shown against; by default the model's.
    pub against: Vec<String>,
}

impl Default for PredictOptions {
    fn default() -> Self {
        Self {
            origin: Origin::Posterior,
            horizon: Horizon::Fitted,
            draws: 200,
            seed: 1,
            by: Vec::new(),
            against: Vec::new(),
        }
    }
}

/// Statistics of simulated data, beside those of the observed data.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// What was simulated.
    pub description: String,
    /// Why it cannot be trusted.
    pub problems: Vec<String>,
    /// The number of simulated data sets that the statistics are from.
    pub draws: usize,
    /// One step ahead, each subject's summed log predictive density of the held-out trials.
    pub log_predictive: IndexMap<String, f64>,
    /// In a forecast, the number of trials that each subject was fitted on.
    pub fitted: IndexMap<String, usize>,
    /// The statistics.
    pub checks: Vec<Check>,
}

impl Horizon {
    /// From at most one of a number of trials ahead, a design, and a number to hold out.
    pub fn new(
        ahead: Option<usize>,
        design: Option<Table>,
        holdout: Option<usize>,
        one_step: bool,
    ) -> Result<Self> {
        match (ahead, design, holdout, one_step) {
            (None, None, Some(count), true) => Ok(Self::OneStep(count)),
            (None, None, count, false) => Ok(count.map_or(Self::Fitted, Self::HeldOut)),
            (Some(count), None, None, false) => Ok(Self::Ahead(count)),
            (None, Some(design), None, false) => Ok(Self::Onward(design)),
            _ => Err(error!(
                "give at most one of `ahead`, `like` and `holdout`, and one step only with the last"
            )),
        }
    }

    fn describe(&self, origin: Origin) -> String {
        match (self, origin) {
            (Self::Fitted, Origin::Posterior) => {
                "Re-simulations of the same subjects from the posterior.".into()
            }
            (Self::Fitted, Origin::Population) => {
                "New subjects from the fitted population, on the same design.".into()
            }
            (Self::Fitted, Origin::Prior) => "New subjects from the prior, on the same design.".into(),
            (Self::Ahead(count), _) => format!("A forecast of {count} more trials of each subject."),
            (Self::Onward(design), _) => format!("A forecast of {} more trials.", design.len()),
            (Self::HeldOut(count), _) => {
                format!("A forecast of each subject's last {count} trials, from a fit to those before.")
            }
            (Self::OneStep(count), _) => {
                format!("Each subject's last {count} trials, each predicted from the trials before it.")
            }
        }
    }
}

fn write_replicate(
    model: &Model,
    known: &[usize],
    number: usize,
    data: &Trajectory,
    writer: &mut CsvWriter<&mut dyn Write>,
) -> std::io::Result<()> {
    let (trials, number) = (&model.trials, (number + 1).to_string());
    for (subject, &first) in trials.subjects.iter().zip(known) {
        for (&row, time) in subject.rows.iter().zip(trials.times(subject)).skip(first) {
            let outcome = data.outcomes[row];
            writer.texts([&number, &subject.id, &time])?;
            if !trials.responses.is_empty() {
                writer.texts([outcome.response().map_or("", |at| &trials.responses[at])])?;
            }
            writer.numbers(outcome.number().or(Some(f64::NAN)))?.end_row()?;
        }
    }
    Ok(())
}

impl Run {
    /// The model with all trials, and a new fit if the run's own draws will not do.
    fn prepare(
        &self,
        options: &PredictOptions,
        monitor: &dyn Monitor,
    ) -> Result<(Cow<'_, Model>, Option<Run>)> {
        let (model, is_fitted) = (self.model(), matches!(options.horizon, Horizon::Fitted));
        if !(1..=MOST_DRAWS).contains(&options.draws) {
            return Err(error!("`draws` must be from 1 to {MOST_DRAWS}"));
        } else if options.origin != Origin::Posterior && !is_fitted {
            return Err(error!("a forecast is of the run's own subjects, from the posterior"));
        } else if options.origin == Origin::Population && !model.has_level() {
            return Err(error!("this model has no population to draw new subjects from")
                .help("fit several subjects with partial pooling"));
        }
        match options.horizon {
            Horizon::Fitted => (),
            Horizon::OneStep(_) => self.check_density("a prediction from the trials so far")?,
            _ => model.check_rewards()?,
        }
        let whole = match &options.horizon {
            Horizon::Fitted => return Ok((Cow::Borrowed(model), None)),
            &Horizon::HeldOut(count) | &Horizon::OneStep(count) => {
                return Ok((Cow::Borrowed(model), Some(self.refit(model.without_last(count)?, monitor)?)));
            }
            &Horizon::Ahead(count) => model.continued(&model.next_trials(count)?)?,
            Horizon::Onward(design) => model.continued(design)?,
        };
        // A Gaussian process spans all trials, and a new block or level has parameters of its own.
        let is_new = !model.walks.processes.is_empty() || whole.variables() != model.variables();
        let refit = is_new.then(|| self.refit(whole.clone(), monitor)).transpose()?;
        Ok((Cow::Owned(whole), refit))
    }

    /// The same as [`Run::predict`], with the simulated trials in a file.
    pub fn predict_into(
        &self,
        options: &PredictOptions,
        path: &std::path::Path,
        overwrite: bool,
        monitor: &dyn Monitor,
    ) -> Result<Prediction> {
        if path.exists() && !overwrite {
            return Err(error!("{} exists", path.display()).help("choose another name, or add `--overwrite`"));
        }
        let mut found = None;
        let written = crate::store::write_file(path, |out| {
            let own = found.insert(self.predict(options, Some(out), monitor));
            own.as_ref().map(drop).map_err(|_| std::io::ErrorKind::Other.into())
        });
        let found = found.transpose()?;
        written.and_then(|()| found.ok_or_else(|| error!("nothing was simulated")))
    }

    /// Simulates data sets and compares them with the data. Their trials go to `out` as CSV while they are made.
    ///
    /// Holding trials out fits the model again, with the run's options.
    pub fn predict(
        &self,
        options: &PredictOptions,
        out: Option<&mut dyn Write>,
        monitor: &dyn Monitor,
    ) -> Result<Prediction> {
        Conditions::new(self.model(), &options.by)?;
        options.against.iter().try_for_each(|name| self.model().covariate(name).map(drop))?;
        let (model, refit) = self.prepare(options, monitor)?;
        let (model, run, key) =
            (&*model, refit.as_ref().unwrap_or(self), Key::new(options.seed).named("prediction"));
        let held =
            if let Horizon::HeldOut(count) | Horizon::OneStep(count) = options.horizon { count } else { 0 };
        let known = self.model().trials.subjects.iter().map(|own| own.rows.len() - held).collect_vec();
        let is_forecast = !matches!(options.horizon, Horizon::Fitted);
        let firsts = known.iter().map(|&own| if is_forecast { own } else { 0 }).collect_vec();
        let judged = model
            .trials
            .subjects
            .iter()
            .zip(&firsts)
            .map(|(own, &first)| first..own.rows.len())
            .collect_vec();
        let statistics =
            Statistics::new(model, &judged, &Conditions::new(model, &options.by)?, &options.against)?;
        let replicator =
            Replicator::new([model, run.model()], run.paths().unwrap_or(run.draws()), options.origin, &known);

        let is_stepwise = matches!(options.horizon, Horizon::OneStep(_));
        let count = if is_stepwise {
            options.draws.min((4 * MOST_TRIALS / (held * known.len())).max(50))
        } else {
            options.draws
        };
        let foresight = is_stepwise.then(|| replicator.foresee(count, key.named("steps"))).transpose()?;
        let every = count.div_ceil((MOST_STATISTICS / statistics.count()).max(40));
        let is_written = out.is_some();
        let replicate = |number: usize| {
            let mut data = replicator.replicate(number, count, key.branch(number))?;
            for ((subject, &first), own) in
                model.trials.subjects.iter().zip(&known).zip(foresight.iter().flat_map(|own| &own.outcomes))
            {
                subject.rows[first..]
                    .iter()
                    .zip(&own[number])
                    .for_each(|(&row, &outcome): (_, &Outcome)| data.outcomes[row] = outcome);
            }
            Ok((number.is_multiple_of(every).then(|| statistics.measure(&data)), is_written.then_some(data)))
        };
        let failed = |cause: std::io::Error| error!("cannot write the simulated trials: {cause}");
        let outcomes =
            model.observation.structure().measure().map_or(vec!["response", "rt"], |own| vec![own.role()]);
        let mut writer = out
            .map(|out| CsvWriter::new(out, ["draw", "subject", "time"].into_iter().chain(outcomes)))
            .transpose()
            .map_err(failed)?;
        let (mut measured, numbers) = (
            Vec::new(),
            (0..count).filter(|number| is_written || number.is_multiple_of(every)).collect_vec(),
        );
        for numbers in
            numbers.chunks((MOST_TRIALS / model.trials.table.len()).max(rayon::current_num_threads()))
        {
            if monitor.cancelled() {
                return Err(error!("the prediction was cancelled"));
            }
            for (&number, (values, data)) in
                numbers.iter().zip(numbers.par_iter().map(|&own| replicate(own)).collect::<Result<Vec<_>>>()?)
            {
                measured.extend(values);
                writer
                    .iter_mut()
                    .zip(data)
                    .try_for_each(|(writer, data)| write_replicate(model, &firsts, number, &data, writer))
                    .map_err(failed)?;
            }
        }
        writer.map(CsvWriter::finish).transpose().map_err(failed)?;

        let ids = || model.trials.subjects.iter().map(|own| own.id.clone());
        let mut problems = (options.origin != Origin::Prior)
            .then(|| run.summary_doubt())
            .flatten()
            .into_iter()
            .collect_vec();
        problems.extend(foresight.as_ref().filter(|own| own.effective < FEWEST_EFFECTIVE).map(|own| {
            format!("On some held-out trial only {:.1} draws count. Ask for more draws, or hold out fewer trials.", own.effective)
        }));
        let taught = model.check_rewards().map_or(
            " Values are learned from the observed choices, as the data have no other rewards.",
            |()| "",
        );
        Ok(Prediction {
            description: options.horizon.describe(options.origin) + taught,
            problems,
            draws: measured.len(),
            log_predictive: ids().zip(foresight.into_iter().flat_map(|own| own.log_densities)).collect(),
            fitted: ids().zip(known.iter().copied()).filter(|_| is_forecast).collect(),
            checks: statistics.checks(&measured),
        })
    }
}

impl Prediction {
    /// The statistics over all subjects that are no curves, and the first autocorrelation.
    pub(crate) fn grid(&self) -> Grid {
        let mut grid = Grid::new(
            &["condition", "response", "statistic", "observed", "predicted", "2.5%", "97.5%"],
            3..7,
        );
        let is_shown = |own: &&Check| {
            own.subject.is_none()
                && (own.against.is_none() || (own.statistic, own.at) == ("autocorrelation", Some(1.0)))
        };
        for own in self.checks.iter().filter(is_shown) {
            let figures = [
                own.observed,
                own.predicted.map(|own| own.mean),
                own.predicted.map(|own| own.lower),
                own.predicted.map(|own| own.upper),
            ];
            let names = [own.condition.clone(), own.response.clone(), Some(own.statistic.into())];
            grid.rows.push(
                names
                    .into_iter()
                    .chain(figures.map(|own| own.map(|own| report::figure(own, 1.0))))
                    .map(Option::unwrap_or_default)
                    .collect(),
            );
        }
        grid
    }
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        writeln!(f, "{} There are {} data sets.\n\n{}", self.description, self.draws, self.grid())?;
        if !self.log_predictive.is_empty() {
            writeln!(
                f,
                "The held-out trials have a log predictive density of {:.1}.",
                self.log_predictive.values().sum::<f64>()
            )?;
        }
        writeln!(
            f,
            "RTs are in seconds. `mmd_floor` is what `mmd` would be if the model were right. `--json` has each subject, and the curves."
        )
    }
}
