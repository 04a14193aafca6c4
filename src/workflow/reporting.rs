//! The reports of a run, and of a comparison of runs.

use std::borrow::Borrow;
use std::path::Path;

use itertools::Itertools;

use super::{Comparison, Horizon, PredictOptions, Prediction, Run};
use crate::calibration::{Conditions, Origin};
use crate::engine::{Engine, Monitor};
use crate::error::Result;
use crate::report::page::{self, Figure, Layer, Mark, Panel, Part, Point, Report};
use crate::store::{self, Kind};

/// A report simulates about this many trials, in this many data sets.
const SIMULATED: usize = 1_000_000;
const DATA_SETS: [usize; 2] = [40, 200];

/// Whether a folder holds a study, and not a run.
pub fn is_study(folder: &Path) -> bool {
    store::version(Kind::Study, folder).is_ok()
}

impl Run {
    /// The predictions that a report makes unless it is told otherwise. They are few enough to be quick.
    pub fn report_options(&self) -> PredictOptions {
        PredictOptions {
            draws: (SIMULATED / self.summary().trials).clamp(DATA_SETS[0], DATA_SETS[1]),
            ..PredictOptions::default()
        }
    }

    fn verdict(&self) -> Vec<String> {
        let summary = self.summary();
        let next = match summary.engine {
            Engine::Amortized if !summary.converged => {
                "Next: fit these data with an exact engine, or train a network on a prior that covers them."
            }
            _ if !summary.converged => {
                "Next: look at the traces below. If the chains cover one band, fit for longer. If they stay apart, use fewer coefficients or tighter priors."
            }
            Engine::Amortized => {
                "Next: `driftwalk benchmark` says how far this network is from the exact posterior."
            }
            Engine::Map => "Next: fit again without `--engine map`.",
            _ => {
                "Next: convergence says nothing of the model itself, so check below that its predictions follow the data."
            }
        };
        summary.verdict().lines().map(|line| line.trim().into()).chain([next.into()]).collect()
    }

    fn predictions(&self, heading: &str, prefix: &str, prediction: Result<Prediction>) -> Vec<Part> {
        let own = match prediction {
            Ok(own) => own,
            Err(error) => {
                return vec![Part::Heading(heading.into()), Part::Text(format!("There are none: {error}"))];
            }
        };
        let mut parts =
            Part::section(heading, page::predicted(self.model(), &own.checks, prefix, &own.fitted));
        let doubts = own
            .problems
            .iter()
            .filter(|_| !prefix.is_empty())
            .map(|problem| format!(" NOT RELIABLE. {problem}"))
            .join("");
        let mmd = |name: &str| {
            own.checks
                .iter()
                .find(|own| own.statistic == name && own.subject.is_none())
                .and_then(|own| own.predicted)
        };
        let mmd = mmd("mmd").zip(mmd("mmd_floor")).map(|(own, floor)| format!(" Their maximum mean discrepancy from the data is {:.3}, and would be about {:.3} if the model were right.", own.mean, floor.mean));
        parts.insert(
            parts.len().min(1),
            Part::Text(format!(
                "{} There are {} data sets.{}{doubts}",
                own.description,
                own.draws,
                mmd.unwrap_or_default()
            )),
        );
        parts
    }

    /// A page on the fit, with re-simulations. If the options ask for any other prediction, it has that too.
    pub fn report(&self, options: &PredictOptions, monitor: &dyn Monitor) -> Result<Report> {
        let (model, draws, summary) = (self.model(), self.draws(), self.summary());
        let conditions = Conditions::new(model, &options.by)?;
        options.against.iter().try_for_each(|name| model.covariate(name).map(drop))?;
        let usual = PredictOptions { origin: Origin::Posterior, horizon: Horizon::Fitted, ..options.clone() };
        let is_usual = options.origin == Origin::Posterior && matches!(options.horizon, Horizon::Fitted);
        let other = (!is_usual).then(|| self.predict(options, None, monitor)).transpose()?;
        let figures = || {
            [
                page::estimates(model, draws, summary),
                page::over_time(model, draws, self.paths(), &conditions),
                page::convergence(model, draws, summary),
            ]
        };
        let (prediction, [estimates, over_time, convergence]) =
            rayon::join(|| self.predict(&usual, None, monitor), figures);

        let mut parts = vec![Part::Heading("Estimates".into())];
        parts.extend(
            summary.tables().into_iter().flat_map(|(title, grid)| [Part::Text(title), Part::Table(grid)]),
        );
        parts.extend(summary.notes.iter().map(|note| Part::Text(format!("Note: {note}"))));
        parts.extend(Part::section("Posteriors", estimates));
        parts.extend(Part::section("Change over time", over_time));
        parts.extend(self.predictions("Predictions", "", prediction));
        let (heading, prefix) = if options.origin == Origin::Posterior {
            ("Forecast", "forecast-")
        } else {
            ("New subjects", "new-")
        };
        parts.extend(other.into_iter().flat_map(|own| self.predictions(heading, prefix, Ok(own))));
        parts.extend(Part::section("Convergence", convergence));
        parts.extend([Part::Heading("For a methods section".into()), Part::Text(self.methods())]);
        Ok(Report {
            title: format!("A fit of {} trials", summary.trials),
            is_sound: summary.converged,
            verdict: self.verdict(),
            parts,
        })
    }
}

impl Comparison {
    /// A page on the comparison of these runs, with the predictions of each.
    pub fn report(
        &self,
        runs: &[(String, impl Borrow<Run>)],
        options: &PredictOptions,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let runs: Vec<(_, &Run)> = runs.iter().map(|(name, run)| (name, run.borrow())).collect();
        // All get the conditions of the model that has the most, if their data have those columns.
        let is_common =
            |own: &Conditions| runs.iter().all(|(_, run)| Conditions::new(run.model(), &own.columns).is_ok());
        let each = runs
            .iter()
            .filter_map(|(_, run)| Conditions::new(run.model(), &options.by).ok())
            .filter(is_common);
        let by = each.max_by_key(|own| own.names.len()).map_or_else(|| options.by.clone(), |own| own.columns);
        let options = PredictOptions { by, ..options.clone() };
        let predictions: Vec<_> =
            runs.iter().map(|(_, run)| run.predict(&options, None, monitor)).try_collect()?;
        let panel = |label: &str, of: fn(&super::Compared) -> [f64; 2]| {
            let point = |(row, [value, error]): (usize, [f64; 2])| {
                Point::within(row as f64, [value, error, value - 2.0 * error, value + 2.0 * error])
            };
            Panel::new(
                "",
                ["run", label],
                [Layer::new("", Mark::Points, 0, self.runs.iter().map(of).enumerate().map(point))],
            )
        };
        let panels = [
            panel("log Bayes factor", |own| [own.log_bayes_factor, own.evidence.standard_error]),
            panel("difference in elpd", |own| [own.elpd_difference, own.elpd_difference_error]),
        ];
        let figure = Figure::new(
            "comparison",
            "Against the best run",
            "With two standard errors on each side.",
            panels,
        )
        .in_rows(self.runs.iter().map(|own| &own.run));
        let mut parts =
            vec![Part::Heading("Evidence and LOO".into()), Part::Table(self.grid()), Part::Figure(figure)];
        let named =
            runs.iter().zip(&predictions).map(|((name, _), own)| (&name[..], &own.checks[..])).collect_vec();
        parts.extend(
            runs.first()
                .into_iter()
                .flat_map(|(_, run)| Part::section("Predictions", page::compared(run.model(), &named))),
        );
        parts.push(Part::Heading("For a methods section".into()));
        parts.extend(runs.iter().map(|(name, run)| Part::Text(format!("{name}: {}", run.methods()))));
        parts.push(Part::Text("Marginal likelihoods came from importance sampling squared or bridge sampling, and elpds from Pareto-smoothed importance sampling, with one trial left out at a time.".into()));

        let best = |of: fn(&super::Compared) -> f64| self.runs.iter().max_by(|a, b| of(a).total_cmp(&of(b)));
        let leaders = best(|own| own.probability).zip(best(|own| own.elpd_difference));
        let finding = leaders.map(|(first, second)| {
            format!(
                "The evidence favours {}, with a probability of {:.3}. Leaving trials out favours {}.",
                first.run, first.probability, second.run
            )
        });
        let verdict = match self.problems.is_empty() {
            true => finding
                .into_iter()
                .chain([
                    "Next: the best of these models may still be a poor one, so check its predictions below."
                        .into(),
                ])
                .collect(),
            false => ["NOT RELIABLE. Do not report this comparison.".into()]
                .into_iter()
                .chain(self.problems.clone())
                .chain(["Next: fit the runs until they converge, or give their evidences more `--minutes`."
                    .into()])
                .collect(),
        };
        Ok(Report {
            title: format!("A comparison of {} runs", runs.len()),
            is_sound: self.problems.is_empty(),
            verdict,
            parts,
        })
    }
}
