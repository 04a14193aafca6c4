//! The quantities that a calibration study ranks.

use itertools::Itertools;

use super::{Finding, Sample};
use crate::engine::Bands;
use crate::math::random::Stream;
use crate::math::stats::total;
use crate::model::{Detail, Model};

/// Subjects are alike, so the first few stand for all.
const SUBJECTS: usize = 3;
const TRIALS: usize = 10;
/// Chains are thinned to this many draws for a rank, which is at most half of their effective number.
const RANKED: usize = 99;

/// Some trials, evenly spread from the first to the last.
pub fn chosen_trials(length: usize) -> Vec<usize> {
    (0..TRIALS).map(|at| at * (length - 1) / (TRIALS - 1)).dedup().collect()
}

/// The truth of a column. Where the data are from a model in which a path is constant, it is that constant.
fn truth_of(truth: &Sample, name: &str) -> Option<f64> {
    let constant = || {
        let own = ["path.", "average.", "last."].iter().find_map(|prefix| name.strip_prefix(prefix))?;
        let (bare, labels) = own.trim_end_matches(']').split_once('[').unwrap_or((own, ""));
        let subject = if name.starts_with("path.") { labels.rsplit_once(',')?.0 } else { labels };
        truth.0.get(&format!("{bare}[{subject}]")).or(truth.0.get(bare))
    };
    Some(truth.0.get(name).or_else(constant)?[0])
}

fn log_likelihood(model: &Model, row: &[f64]) -> f64 {
    let of_unit = |(unit, vector): (usize, &Vec<f64>)| match model.walks.count() {
        0 => model.log_likelihood(&model.units[unit].series, Detail::Exact, vector, None),
        count => total(&model.pointwise_on_paths(
            unit,
            vector,
            (0..count).map(|own| row[model.path_columns(unit, own)].to_vec()).collect(),
        )),
    };
    model.units_of(row).iter().enumerate().map(of_unit).sum::<f64>().max(f64::MIN)
}

/// What the subjects share, the first subjects' parameters and some trials of their paths. If the draws are `whole`,
/// that is joint and of the model that made the data, also the log likelihood, which the prior itself would fail.
pub fn findings(
    model: &Model,
    truth: &Sample,
    sample: &Sample,
    whole: bool,
    stream: &mut Stream,
) -> Vec<Finding> {
    let names = Sample::names(model);
    let statics = (0..model.columns()).filter(|&column| {
        model.unit_of(column).is_none_or(|unit| unit < SUBJECTS) && !model.is_weight(column)
    });
    let paths = (0..model.walks.count()).cartesian_product(0..model.units.len().min(SUBJECTS)).flat_map(
        |(own, unit)| {
            let columns = model.path_columns(unit, own);
            chosen_trials(columns.len()).into_iter().map(move |trial| columns.start + trial)
        },
    );
    let of_column =
        |name: &String| Some(Finding::new(name, truth_of(truth, name)?, sample.0.get(name)?, RANKED, stream));
    let mut findings = statics.chain(paths).map(|column| &names[column]).filter_map(of_column).collect_vec();
    let rows = truth.rows(model).and_then(|mut rows| rows.next()).zip(sample.rows(model));
    if let Some((truth, rows)) = rows.filter(|_| whole && model.observation.abilities().density) {
        let draws =
            rows.step_by(sample.len().div_ceil(RANKED)).map(|row| log_likelihood(model, &row)).collect_vec();
        findings.push(Finding {
            moments: None,
            ..Finding::new("log_likelihood", log_likelihood(model, &truth), &draws, RANKED, stream)
        });
    }
    findings
}

/// The recovery of some trials of the first subject's paths by its filtering bands.
pub fn filtered_findings(model: &Model, truth: &Sample, bands: &Bands) -> Vec<Finding> {
    let names = Sample::names(model);
    let finding = |(own, trial): (usize, usize)| {
        let (name, [mean, sd, lower, upper]) =
            (&names[model.path_columns(0, own).start + trial], bands.trials[trial][own]);
        let truth = truth_of(truth, name)?;
        let moments = Some([truth, mean, sd]).filter(|_| (mean + sd).is_finite());
        Some(Finding {
            name: name.replacen("path.", "filtered.", 1),
            moments,
            place: None,
            covered: Some((lower..=upper).contains(&truth)),
        })
    };
    (0..model.walks.count())
        .cartesian_product(chosen_trials(bands.trials.len()))
        .filter_map(finding)
        .collect()
}
