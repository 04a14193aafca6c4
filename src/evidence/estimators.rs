//! A normalising constant from log weights: by importance sampling, or by bridge sampling.

use itertools::Itertools;

use super::pareto;
use crate::diagnostics::Estimate;
use crate::math::elementary::{log_sum_exp, logistic};
use crate::math::stats::{mean, variance};

/// An estimate of a log constant.
#[derive(Debug, Clone, Copy)]
pub struct Constant {
    pub log_value: f64,
    pub standard_error: f64,
    /// The effective number of terms behind it.
    pub effective: f64,
    /// The shape of the weights' tail, where that matters.
    pub pareto_k: Option<f64>,
}

fn effective(terms: &[f64]) -> f64 {
    terms.iter().sum::<f64>().powi(2) / terms.iter().map(|term| term * term).sum::<f64>()
}

fn relative_variance(terms: &[f64]) -> f64 {
    variance(terms) / mean(terms).powi(2) / terms.len() as f64
}

/// The mean of the weights of independent draws from a proposal.
pub fn importance(log_weights: &[f64]) -> Constant {
    let log_value = log_sum_exp(log_weights) - (log_weights.len() as f64).ln();
    let weights = log_weights.iter().map(|log_weight| (log_weight - log_value).exp()).collect_vec();
    Constant {
        log_value,
        standard_error: relative_variance(&weights).sqrt(),
        effective: effective(&weights),
        pareto_k: Some(pareto::smooth(&mut log_weights.to_vec())),
    }
}

/// Meng and Wong's (1996) optimal bridge between weights under the proposal and, in the order of their chains,
/// under the posterior. The error is Frühwirth-Schnatter's (2004), with the chains' autocorrelation.
pub fn bridge(proposed: &[f64], posterior: &[f64]) -> Constant {
    let odds = (posterior.len() as f64 / proposed.len() as f64).ln();
    let terms = |log_value: f64| {
        [(proposed, 1.0), (posterior, -1.0)].map(|(log_weights, side)| {
            log_weights
                .iter()
                .map(|log_weight| logistic(side * (log_weight - log_value + odds)))
                .collect_vec()
        })
    };
    // The constant is where both sides have the same expected number of draws that pass for the other's.
    let finite = proposed.iter().chain(posterior).copied().filter(|value| value.is_finite());
    let (mut low, mut high) = finite
        .minmax_by(f64::total_cmp)
        .into_option()
        .map_or((f64::NAN, f64::NAN), |(low, high)| (low - 50.0, high + 50.0));
    for _ in 0..80 {
        let middle = 0.5 * (low + high);
        let [ours, theirs] = terms(middle).map(|terms| terms.iter().sum::<f64>());
        *(if ours > theirs { &mut low } else { &mut high }) = middle;
    }
    let [ours, theirs] = terms(low);
    let correlated = Estimate::of(&[&theirs]).mcse_mean.map_or(0.0, |error| (error / mean(&theirs)).powi(2));
    Constant {
        log_value: low,
        standard_error: (relative_variance(&ours) + correlated.max(relative_variance(&theirs))).sqrt(),
        effective: effective(&ours).min(effective(&theirs)),
        pareto_k: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{Key, normals};

    /// Log weights that are N(-s^2/2, s^2) under the proposal are N(s^2/2, s^2) under the posterior, and have constant one.
    #[test]
    fn both_estimators_have_the_error_that_they_state() {
        let mut stream = Key::new(1).stream();
        let mut draw = |sd: f64, side: f64, count| {
            normals(&mut stream, count).into_iter().map(|z| sd * z + side * 0.5 * sd * sd).collect_vec()
        };
        let scores = |_| {
            [importance(&draw(0.7, -1.0, 1000)), bridge(&draw(3.0, -1.0, 1000), &draw(3.0, 1.0, 400))]
                .map(|c| c.log_value / c.standard_error)
        };
        let scores = (0..200).map(scores).collect_vec();
        for estimator in 0..2 {
            let scores = scores.iter().map(|both| both[estimator]).collect_vec();
            assert!(mean(&scores).abs() < 0.3 && (0.8..1.2).contains(&variance(&scores).sqrt()));
        }
    }
}
