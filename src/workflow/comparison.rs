//! Comparing runs on the same data.

use std::borrow::Borrow;
use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::Run;
use crate::data;
use crate::error::{Result, error};
use crate::evidence::{Evidence, EvidenceOptions, Loo};
use crate::math::elementary::log_sum_exp;
use crate::math::stats;
use crate::model::Model;
use crate::report::Grid;

/// One run among those compared.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// The run's name.
    pub run: String,
    /// Its marginal likelihood.
    pub evidence: Evidence,
    /// Its log evidence less the largest.
    pub log_bayes_factor: f64,
    /// Its posterior probability, if all are equally probable beforehand.
    pub probability: f64,
    /// Its leave-one-out score.
    pub loo: Loo,
    /// Its elpd less the largest.
    pub elpd_difference: f64,
    /// The standard error of that, from the differences on each trial.
    pub elpd_difference_error: f64,
}

/// Runs side by side.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// In the order given.
    pub runs: Vec<Compared>,
    /// Why any of the figures cannot be trusted.
    pub problems: Vec<String>,
}

/// Each trial with an outcome: its subject, its row, and its RT or its number.
fn answered(model: &Model) -> impl Iterator<Item = (&str, usize, f64)> {
    let rows = model
        .trials
        .subjects
        .iter()
        .flat_map(|subject| subject.rows.iter().map(|&row| (subject.id.as_str(), row)));
    rows.filter_map(|(id, row)| Some((id, row, model.trials.outcomes[row].number()?)))
}

/// Whether two models explain the same trials. One may code responses by key and the other by accuracy.
fn same_data(first: &Model, second: &Model) -> bool {
    let Some(pairs) =
        answered(first).zip_longest(answered(second)).map(|pair| pair.both()).collect::<Option<Vec<_>>>()
    else {
        return false;
    };
    let response = |model: &Model, row: usize| {
        model.trials.outcomes[row].response().map(|response| data::code(&model.trials.responses[response]))
    };
    let cell = |model: &Model, name: &str, row: usize| {
        model.trials.table.find(name).ok().flatten().map(|column| data::code(column.text(row)))
    };
    // A model's responses must be in the other's table, under one name or another.
    let explains = |own: &Model, other: &Model, rows: &dyn Fn(usize) -> [usize; 2]| {
        let names = ["response", "correct", "error"].map(|role| own.trials.roles.name(role));
        let name = names.into_iter().find(|name| cell(own, name, 0).is_some()).unwrap_or_default();
        (0..pairs.len()).map(rows).all(|[a, b]| cell(own, name, a) == cell(other, name, b))
    };
    let same_times = pairs.iter().all(|(a, b)| a.0 == b.0 && (a.2 == b.2 || (a.2 - b.2).abs() <= 1e-9));
    same_times
        && (pairs.iter().all(|(a, b)| response(first, a.1) == response(second, b.1))
            || explains(first, second, &|at| [pairs[at].0.1, pairs[at].1.1])
                && explains(second, first, &|at| [pairs[at].1.1, pairs[at].0.1]))
}

/// Compares named runs. They must be of the same trials, in the same order.
pub fn compare(runs: &[(String, impl Borrow<Run>)], options: &EvidenceOptions) -> Result<Comparison> {
    let runs = &runs.iter().map(|(name, run)| (name, run.borrow())).collect_vec()[..];
    let [(first_name, first), others @ ..] = runs else { return Err(error!("there are no runs to compare")) };
    if let Some((name, _)) = others.iter().find(|(_, run)| !same_data(first.model(), run.model())) {
        return Err(error!(
            "{first_name} and {name} were fitted to different data, so they cannot be compared"
        )
        .help("fit every model to the same file"));
    }
    let evidences: Vec<Evidence> =
        runs.iter().map(|(_, run)| run.evidence(options)).collect::<Result<_>>()?;
    let (loos, logs) = (
        runs.iter().map(|(_, run)| run.loo()).collect::<Result<Vec<_>>>()?,
        evidences.iter().map(|evidence| evidence.log_evidence).collect_vec(),
    );
    let best = loos
        .iter()
        .max_by(|a, b| a.elpd.total_cmp(&b.elpd))
        .map(|loo| loo.pointwise.clone())
        .unwrap_or_default();
    let compared = |((name, _), evidence, loo): (&(&String, &Run), Evidence, Loo)| {
        let differences = stats::difference(&loo.pointwise, &best);
        Compared {
            run: name.to_string(),
            log_bayes_factor: evidence.log_evidence - logs.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            probability: (evidence.log_evidence - log_sum_exp(&logs)).exp(),
            elpd_difference: differences.iter().sum(),
            elpd_difference_error: (differences.len() as f64 * stats::variance(&differences)).sqrt(),
            evidence,
            loo,
        }
    };
    let runs = itertools::izip!(runs, evidences, loos).map(compared).collect_vec();
    let problems = runs
        .iter()
        .flat_map(|own| {
            own.evidence
                .problems
                .iter()
                .chain(&own.loo.problems)
                .unique()
                .map(|problem| format!("{}: {problem}", own.run))
        })
        .collect();
    Ok(Comparison { runs, problems })
}

impl Comparison {
    pub(super) fn grid(&self) -> Grid {
        let mut grid = Grid::new(
            &["run", "log evidence", "s.e.", "log Bayes factor", "probability", "elpd", "difference", "s.e."],
            1..8,
        );
        for own in &self.runs {
            let figures = [
                (own.evidence.log_evidence, 2),
                (own.evidence.standard_error, 2),
                (own.log_bayes_factor, 2),
                (own.probability, 3),
                (own.loo.elpd, 1),
                (own.elpd_difference, 1),
                (own.elpd_difference_error, 1),
            ];
            grid.rows.push(
                [own.run.clone()]
                    .into_iter()
                    .chain(figures.map(|(value, decimals)| format!("{value:.decimals$}")))
                    .collect(),
            );
        }
        grid
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        let grid = self.grid();
        writeln!(
            f,
            "{grid}Bayes factors and differences are against the best run; probabilities assume equal odds beforehand."
        )
    }
}
