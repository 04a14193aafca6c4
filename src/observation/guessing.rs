//! Guesses: a share of the trials get a random response, at a time that has its own law.

use itertools::Itertools;

use super::{Batch, Chance, Output, Parameter};
use crate::math::elementary::{exp, ln};
use crate::math::interval::Interval;
use crate::math::lanes::*;
use crate::math::normal::{self, LN_SQRT_2PI};
use crate::math::random::{self, Stream};
use crate::prior::Law;

/// The law of a guess's time, in seconds.
#[derive(Debug, Clone)]
pub enum Guessing {
    Stated(Law),
    /// Lognormal, with its median and its SD as parameters.
    Estimated,
}

impl Guessing {
    /// The probability of a guess, and then any of its time.
    pub fn parameters(&self) -> Vec<Parameter> {
        let new =
            |name, meaning, range, low, high| Parameter::new(name, meaning, range, Interval::new(low, high));
        let all = [
            Parameter {
                unit: "probability",
                ..new("guess", "probability of a guess", Interval::UNIT, 0.003, 0.4)
            },
            Parameter {
                unit: "s",
                ..new("guess_rt", "median time of a guess", Interval::POSITIVE, 0.08, 0.9)
            },
            new("guess_sd", "SD of the log time of a guess", Interval::POSITIVE, 0.1, 1.0),
        ];
        all[..self.count()].into()
    }

    pub fn count(&self) -> usize {
        if matches!(self, Self::Estimated) { 3 } else { 1 }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Stated(law) => format!("a guess is any response, at a time that is {law} in seconds"),
            Self::Estimated => "a guess is any response, at a lognormal time with median guess_rt".into(),
        }
    }

    /// The probability that a guess comes before a time, or else `after` it. Its slopes are by all of `own`.
    pub fn tail(&self, own: &[f64], rt: f64, after: bool) -> Chance {
        match *self {
            Self::Stated(ref law) => Chance::constant(if after { 1.0 - law.cdf(rt) } else { law.cdf(rt) }, 1),
            Self::Estimated => {
                let sign = if after { -1.0 } else { 1.0 };
                let z = ((rt / own[1]).ln() / own[2]).clamp(-1e10, 1e10);
                let height = -sign * normal::ln_pdf(z).exp() / own[2];
                Chance { value: normal::cdf(sign * z), slopes: vec![0.0, height / own[1], height * z] }
            }
        }
    }

    pub fn draw(&self, own: &[f64], stream: &mut Stream) -> f64 {
        match self {
            Self::Stated(law) => law.draw(stream),
            Self::Estimated => own[1] * (own[2] * random::normal(stream)).exp(),
        }
    }

    /// Mixes guesses into the results of the columns before `first`, which is the first of its own.
    pub fn mix(&self, batch: &Batch<'_>, first: usize, responses: usize, output: Output<'_>) {
        let (Output { log_density, mut gradient }, trials) = (output, batch.rt.len());
        let stated = match self {
            Self::Stated(law) => law.log_densities(batch.rt),
            Self::Estimated => Vec::new(),
        };
        let columns = (first..first + self.count()).map(|own| batch.parameters.column(own)).collect_vec();
        let log_share = -(responses as f64).ln();
        dispatch!(batch.parameters.level, simd => for at in (0..trials).step_by(WIDTH) {
            let (zero, none) = (splat(simd, 0.0), splat(simd, f64::NEG_INFINITY));
            let (log_guess, by_median, by_sd) = if stated.is_empty() {
                let (rt, median, unit) = (load(simd, batch.rt, at), load(simd, columns[1], at), 1.0 / load(simd, columns[2], at));
                let z = ln(rt / median) * unit;
                ((z * -0.5).mul_add(z, ln(unit / rt) - LN_SQRT_2PI), z * unit / median, z.mul_sub(z, 1.0) * unit)
            } else {
                (load(simd, &stated, at), zero, zero)
            };
            let (log_guess, log_own, chance) = (log_guess + log_share, load(simd, log_density, at), load(simd, columns[0], at));
            let top = chance.simd_lt(1.0).select(log_own, none).max(chance.simd_gt(0.0).select(log_guess, none));
            let (own, guessed) = (exp(log_own - top), exp(log_guess - top));
            let total = (1.0 - chance).mul_add(own, chance * guessed);
            store(total.simd_gt(f64::MIN_POSITIVE).select(top + ln(total), none), log_density, at);
            let Some(gradient) = &mut gradient else { continue };
            let (kept, rest) = ((1.0 - chance) * own / total, chance * guessed / total);
            for column in 0..first {
                let slope = load(simd, gradient, column * trials + at) * kept;
                store(kept.simd_gt(0.0).select(slope, zero), gradient, column * trials + at);
            }
            for (column, slope) in (first..first + columns.len()).zip([(guessed - own) / total, rest * by_median, rest * by_sd]) {
                store(slope, gradient, column * trials + at);
            }
        });
    }
}
