//! Leave-one-out cross-validation over trials, by Pareto-smoothed importance sampling (Vehtari, Gelman & Gabry 2017).
//!
//! What is left out is one trial's outcome. Its subject's other trials stay in, earlier and later, so under
//! dynamics this measures filling a gap, not forecasting. Hidden states are summed out given those trials.

use std::fmt;

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::pareto::{self, LARGEST_SHAPE};
use crate::data::Outcome;
use crate::draws::{Axis, Draws, Trace, Variable};
use crate::dynamics::switching::Conditioning;
use crate::error::{Result, error};
use crate::math::elementary::log_sum_exp;
use crate::math::stats;
use crate::model::Model;

const MOST_DRAWS: usize = 4000;
const MOST_NUMBERS: usize = 1_000_000_000;
/// The trials whose densities at all draws are held at once.
const WINDOW: usize = 2500;
/// The estimate is in doubt if more than this share of the trials have too heavy a tail.
const MOST_DOUBTFUL: f64 = 0.01;

/// The result of leaving out each trial in turn.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Loo {
    /// The expected log predictive density, summed over the trials.
    pub elpd: f64,
    /// Its standard error over trials.
    pub standard_error: f64,
    /// The effective number of parameters.
    pub p_loo: f64,
    /// The number of trials with an outcome.
    pub trials: usize,
    /// How many of them have a Pareto k above 0.7.
    pub high_pareto_k: usize,
    /// The largest Pareto k.
    pub largest_pareto_k: f64,
    /// Why the estimate cannot be trusted, if so.
    pub problems: Vec<String>,
    /// Each trial's term, by subject and then in the order of time.
    #[serde(skip)]
    pub pointwise: Vec<f64>,
}

/// A trial's log predictive density when left out and when not, and its Pareto k.
fn leave_out(log_densities: &[f64]) -> [f64; 3] {
    let mut log_weights = log_densities.iter().map(|value| -value).collect_vec();
    let (shape, total) = (pareto::smooth(&mut log_weights), log_sum_exp(&log_weights));
    stats::add_scaled(&mut log_weights, 1.0, log_densities);
    [log_sum_exp(&log_weights) - total, log_sum_exp(log_densities) - (log_densities.len() as f64).ln(), shape]
}

/// Hands over some rows at a time, with their log densities in each of so many draws.
fn densities(model: &Model, draws: &Draws, most: usize, mut take: impl FnMut(&[usize], Vec<Vec<f64>>)) {
    let points = draws.spread(most).map(|row| model.units_of(&row)).collect_vec();
    for (index, series) in model
        .units
        .iter()
        .enumerate()
        .flat_map(|(index, unit)| unit.series.iter().map(move |series| (index, series)))
    {
        let pointwise = |draw: usize, vector: &[f64]| {
            if model.walks.is_empty() {
                return model.pointwise(series, vector, Conditioning::LeavingOut);
            }
            let path =
                |own: usize| draws.part(draw * draws.total() / points.len(), model.path_columns(index, own));
            model.pointwise_on_paths(index, vector, (0..model.walks.count()).map(path).collect())
        };
        for (window, rows) in series.rows.chunks(WINDOW).enumerate() {
            let part = |(draw, point): (usize, &Vec<Vec<f64>>)| {
                pointwise(draw, &point[index])[window * WINDOW..][..rows.len()].to_vec()
            };
            take(rows, points.par_iter().enumerate().map(part).collect());
        }
    }
}

/// In every draw, the log density of each trial that has an outcome, given all others.
pub fn log_likelihood(model: &Model, draws: &Draws) -> Result<Draws> {
    let trials = &model.trials;
    if trials.table.len() * draws.total() > MOST_NUMBERS {
        return Err(error!("the log likelihoods of all trials would take more than the limit of 8 GB")
            .help("driftwalk's own `loo` needs no such room"));
    }
    let labelled = trials.subjects.iter().flat_map(|own| {
        own.rows.iter().zip(trials.times(own)).map(|(&row, time)| (row, format!("{},{time}", own.id)))
    });
    let (rows, labels): (Vec<_>, _) =
        labelled.filter(|own| trials.outcomes[own.0] != Outcome::Missing).unzip();
    let mut by_row = vec![vec![Vec::new(); trials.table.len()]; draws.chains()];
    densities(model, draws, usize::MAX, |rows, all| {
        for (chain, draws) in by_row.iter_mut().zip(all.chunks(draws.length())) {
            rows.iter()
                .enumerate()
                .for_each(|(trial, &row)| chain[row] = draws.iter().map(|own| own[trial]).collect());
        }
    });
    let traces = by_row
        .into_iter()
        .map(|mut own| Trace(rows.iter().map(|&row| std::mem::take(&mut own[row])).collect()))
        .collect();
    Ok(Draws {
        variables: vec![Variable::new("outcome", vec![Axis { name: "trial".into(), labels }])],
        traces,
    })
}

/// Under walks, the draws must have the whole paths.
pub fn loo(model: &Model, draws: &Draws) -> Loo {
    let mut by_row = vec![[0.0; 3]; model.trials.table.len()];
    densities(model, draws, MOST_DRAWS, |rows, all| {
        let results: Vec<_> = (0..rows.len())
            .into_par_iter()
            .map(|trial| leave_out(&all.iter().map(|draw| draw[trial]).collect_vec()))
            .collect();
        rows.iter().zip(results).for_each(|(&row, result)| by_row[row] = result);
    });
    let rows = model
        .trials
        .subjects
        .iter()
        .flat_map(|subject| &subject.rows)
        .filter(|&&row| model.trials.outcomes[row] != Outcome::Missing);
    let (pointwise, within, shapes): (Vec<f64>, Vec<f64>, Vec<f64>) =
        rows.map(|&row| <(f64, f64, f64)>::from(by_row[row])).multiunzip();
    let (elpd, trials) = (pointwise.iter().sum::<f64>(), pointwise.len());
    let high_pareto_k = shapes.iter().filter(|&&shape| shape > LARGEST_SHAPE).count();
    let doubt = (high_pareto_k as f64 > MOST_DOUBTFUL * trials as f64 || !elpd.is_finite())
        .then(|| format!("{high_pareto_k} of {trials} trials have a Pareto k above {LARGEST_SHAPE}."));
    Loo {
        elpd,
        standard_error: (trials as f64 * stats::variance(&pointwise)).sqrt(),
        p_loo: within.iter().sum::<f64>() - elpd,
        trials,
        high_pareto_k,
        largest_pareto_k: shapes.into_iter().fold(f64::NEG_INFINITY, f64::max),
        problems: doubt.into_iter().collect(),
        pointwise,
    }
}

impl fmt::Display for Loo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        writeln!(
            f,
            "elpd {:.1} (standard error {:.1}); {:.1} effective parameters",
            self.elpd, self.standard_error, self.p_loo
        )?;
        writeln!(
            f,
            "Pareto k is above {LARGEST_SHAPE} for {} of {} trials, and at most {:.2}.",
            self.high_pareto_k, self.trials, self.largest_pareto_k
        )?;
        writeln!(f, "One trial is left out at a time, and predicted from all others, earlier and later.")
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::math::normal::quantile;

    /// The expected values are from R's loo 2.9, with `r_eff = 1`.
    #[test]
    fn a_light_and_a_heavy_tail_match_the_loo_package() {
        for (spread, expected) in [
            (0.3, [-1.2839990035, 0.2087785044, 0.2076260138]),
            (0.8, [-3.0024092159, 2.0691771813, 0.9317566307]),
        ] {
            let log_density =
                |draw: i32| -0.5 * (spread * quantile((f64::from(draw) + 0.5) / 1000.0) + 1.5).powi(2);
            let [elpd, within, shape] = leave_out(&(0..1000).map(log_density).collect_vec());
            assert_relative_eq!(&[elpd, within - elpd, shape][..], &expected[..], epsilon = 1e-7);
        }
    }
}
