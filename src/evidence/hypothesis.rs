//! Contrasts of a run's parameters, and Savage-Dickey ratios for their being zero.
//!
//! The ratio is the prior's density at zero over the posterior's. Each is a local likelihood estimate with a normal kernel
//! and a log-quadratic shape (Hjort & Jones 1996), which has no bias for a normal law, even in its tails.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use crate::diagnostics::Estimate;
use crate::draws::Draws;
use crate::error::{Result, error};
use crate::math::normal::LN_SQRT_2PI;
use crate::math::random::Key;
use crate::math::stats::{mean, quantile, sorted, variance};
use crate::model::Model;
use crate::prior::Link;
use crate::syntax::{self, Expression};

const PRIOR_DRAWS: usize = 100_000;
/// The kernels' SDs, as shares of the draws' spread.
const POSTERIOR_KERNEL: f64 = 0.6;
const PRIOR_KERNEL: f64 = 0.15;
/// With fewer draws than this beyond zero, the density there rests on the shape of the tail.
const FEWEST_BEYOND: usize = 10;
const BATCHES: usize = 8;

/// What a run says of a contrast.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Hypothesis {
    /// As it was asked.
    pub contrast: String,
    /// Its posterior.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The posterior probability that it is above zero.
    pub p_positive: f64,
    /// The same under the prior.
    pub prior_positive: f64,
    /// The log Bayes factor for the model against the same with the contrast at zero, if the prior has both signs.
    pub log_bayes_factor: Option<f64>,
    /// The Monte Carlo error of that.
    pub standard_error: Option<f64>,
    /// Whether zero is so far in a tail that the Bayes factor gives only an order of magnitude.
    pub extrapolated: bool,
}

/// The log density at zero.
fn log_density(values: &[f64], kernel: f64) -> f64 {
    let ordered = sorted(values.to_vec());
    let spread = 0.5 * (quantile(&ordered, 0.84) - quantile(&ordered, 0.16));
    // In a tail the kernel widens, so that it always has draws under it.
    let distances = sorted(values.iter().map(|value| value.abs()).collect());
    let width = (kernel * spread).max(quantile(&distances, 0.02));
    let weights = values.iter().map(|value| (-0.5 * (value / width).powi(2)).exp()).collect_vec();
    let moment = |power: i32| {
        values.iter().zip(&weights).map(|(x, w)| w * x.powi(power)).sum::<f64>() / weights.iter().sum::<f64>()
    };
    let local = moment(2) - moment(1).powi(2);
    mean(&weights).ln() - LN_SQRT_2PI - 0.5 * (local.ln() + moment(1).powi(2) / local)
}

/// A comparison is the difference of its sides, taken so that it holds where that is positive.
fn parse(text: &str) -> Result<Expression> {
    let text = if text.contains(['<', '>']) || text.contains("==") {
        text.into()
    } else {
        text.replacen('=', "==", 1)
    };
    Ok(match syntax::parse(&text)? {
        Expression::Binary(">" | ">=" | "==" | "!=", left, right)
        | Expression::Binary("<" | "<=", right, left) => Expression::Binary("-", left, right),
        other => other,
    })
}

impl Hypothesis {
    pub(crate) fn new(model: &Model, draws: &Draws, text: &str) -> Result<Self> {
        let expression = parse(text).map_err(|error| error.at(text))?;
        let typical = model
            .mean_coordinates()
            .into_iter()
            .enumerate()
            .map(|(column, at)| (model.slot_name(at), (column, model.link_of(at))));
        let known: HashMap<_, _> = typical
            .chain(draws.names().into_iter().zip((0..).map(|column| (column, Link::Identity))))
            .collect();
        let find = |name: &str| {
            let unknown = || {
                error!("`{name}` is not a parameter of this run")
                    .at(text)
                    .suggest(name, known.keys().sorted_by_key(|own| (own.len(), *own)))
            };
            known.get(name).or(known.get(&name.replace(", ", ","))).copied().ok_or_else(unknown)
        };
        let named: Vec<_> = expression
            .names()
            .into_iter()
            .unique()
            .map(|name| find(name).map(|own| (name, own)))
            .try_collect()?;
        let last = named
            .iter()
            .map(|(_, own)| own.0)
            .max()
            .ok_or_else(|| error!("this names no parameter").at(text))?;
        let value = |cell: &dyn Fn(usize) -> f64| {
            let of_name = |name: &str| {
                Ok(named
                    .iter()
                    .find(|own| own.0 == name)
                    .map_or(f64::NAN, |(_, (at, link))| link.natural(cell(*at))))
            };
            expression.evaluate(&of_name).map_err(|error| error.at(text))
        };
        let posterior: Vec<f64> =
            (0..draws.total()).map(|draw| value(&|at| draws.part(draw, at..at + 1)[0])).try_collect()?;
        if !posterior.iter().all(|own| own.is_finite()) {
            return Err(error!("this is not a finite number at every draw").at(text));
        }
        let whole = last >= model.shared_columns();
        let count = if whole {
            (300 * PRIOR_DRAWS / (model.columns() + model.walks.count() * model.trials.table.len()))
                .clamp(4000, PRIOR_DRAWS)
        } else {
            PRIOR_DRAWS
        };
        let of_prior = |draw: usize| {
            model.draw_row(whole, Key::new(1).branch(draw)).and_then(|row| value(&|at| row[at])).ok()
        };
        let prior: Vec<f64> =
            (0..count).into_par_iter().filter_map(of_prior).filter(|own| own.is_finite()).collect();
        Ok(Self::judged(text, &posterior, draws.length(), &prior))
    }

    fn judged(text: &str, posterior: &[f64], length: usize, prior: &[f64]) -> Self {
        let beyond =
            |values: &[f64]| [1.0, -1.0].map(|sign| values.iter().filter(|&own| sign * own > 0.0).count());
        let share = |values: &[f64]| beyond(values)[0] as f64 / values.len() as f64;
        let is_nested =
            !beyond(prior).contains(&0) && !prior.contains(&0.0) && posterior.len() >= 20 * BATCHES;
        let with_error = |values: &[f64], kernel: f64| {
            let batches =
                values.chunks_exact(values.len() / BATCHES).map(|own| log_density(own, kernel)).collect_vec();
            (log_density(values, kernel), variance(&batches) / BATCHES as f64)
        };
        let ratio =
            is_nested.then(|| (with_error(prior, PRIOR_KERNEL), with_error(posterior, POSTERIOR_KERNEL)));
        let ratio = ratio.map(|(prior, posterior)| (prior.0 - posterior.0, (prior.1 + posterior.1).sqrt()));
        let (log_bayes_factor, standard_error) = ratio.filter(|own| (own.0 + own.1).is_finite()).unzip();
        Self {
            contrast: text.into(),
            estimate: Estimate::of(&posterior.chunks(length).collect_vec()),
            p_positive: share(posterior),
            prior_positive: share(prior),
            log_bayes_factor,
            standard_error,
            extrapolated: is_nested
                && [posterior, prior].into_iter().flat_map(beyond).any(|count| count < FEWEST_BEYOND),
        }
    }
}

impl fmt::Display for Hypothesis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [mean, sd, lower, upper] = self.estimate.figures().map(|value| {
            format!("{value:.*}", (2.0 - self.estimate.sd.log10().floor()).clamp(2.0, 12.0) as usize)
        });
        writeln!(f, "{}\n  mean {mean}, SD {sd}, 95% interval {lower} to {upper}", self.contrast)?;
        writeln!(
            f,
            "  above zero with probability {:.4}; under the prior, {:.2}",
            self.p_positive, self.prior_positive
        )?;
        let Some((log, error)) = self.log_bayes_factor.zip(self.standard_error) else {
            return writeln!(
                f,
                "  no Savage-Dickey ratio, as zero is not inside a smooth prior, or the draws are too few"
            );
        };
        let (side, factor) = (if log > 0.0 { "against" } else { "for" }, log.abs().exp());
        let factor = if factor < 1e4 { format!("{factor:.1}") } else { format!("{factor:.0e}") };
        let doubt = if self.extrapolated {
            "; zero is beyond nearly all draws, so this is an order of magnitude only"
        } else {
            ""
        };
        writeln!(
            f,
            "  Savage-Dickey Bayes factor {factor} {side} zero (its log has a Monte Carlo error of {error:.2}){doubt}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::{normal, random};

    #[test]
    fn the_ratio_of_two_normal_laws_is_found_near_and_far() {
        let mut stream = Key::new(1).stream();
        let prior = random::normals(&mut stream, PRIOR_DRAWS);
        for score in [0.0, 1.0, 2.5, 5.0] {
            let posterior =
                random::normals(&mut stream, 4000).iter().map(|own| 0.1 * (own + score)).collect_vec();
            let found = Hypothesis::judged("x", &posterior, 1000, &prior);
            let exact = normal::ln_pdf(0.0) - normal::ln_pdf(score) + 0.1f64.ln();
            assert!(
                (found.log_bayes_factor.unwrap() - exact).abs() < 4.0 * found.standard_error.unwrap(),
                "{found}"
            );
            assert_eq!(found.extrapolated, score > 3.0);
        }
    }
}
