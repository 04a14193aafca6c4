//! The LBA's log density and gradient over lanes.
//!
//! Value and derivatives share two exponentials and two Mills ratios for each accumulator. The winner's
//! leading exponential is factored out, so it cannot underflow. Each lane measures how many digits its
//! differences cancel, and one that loses more than four is redone by [`careful`], which keeps the log
//! density within 1e-9 everywhere.

use super::{SET, careful};
use crate::math::elementary::{exp_or_tiny, ln};
use crate::math::lanes::*;
use crate::math::normal::{LN_SQRT_2PI, PEAK, mills};
use crate::observation::{Batch, Output};

const LARGEST_CANCELLATION: f64 = 1e4;
/// Factors between this and its inverse are multiplied in pairs before a logarithm is taken.
const SMALLEST_FACTOR: f64 = 1e-140;

pub fn evaluate(truncated: bool, batch: &Batch<'_>, output: Output<'_>) {
    let Output { log_density, gradient } = output;
    dispatch!(batch.parameters.level, simd => match (truncated, gradient) {
        (true, Some(gradient)) => race::<_, true, true>(simd, batch, log_density, gradient),
        (false, Some(gradient)) => race::<_, false, true>(simd, batch, log_density, gradient),
        (true, None) => race::<_, true, false>(simd, batch, log_density, &mut []),
        (false, None) => race::<_, false, false>(simd, batch, log_density, &mut []),
    });
}

/// One accumulator's factor of the density, as `value * exp(exponent)`, with the derivatives of its log.
struct Factor<S: Simd> {
    value: Lanes<S>,
    exponent: Lanes<S>,
    gradient: [Lanes<S>; SET],
}

/// What truncation needs of `v / sv`, kept while that stays the same from vector to vector.
struct Truncation<S: Simd> {
    ratio: Lanes<S>,
    pdf: Lanes<S>,
    /// The probability of a negative drift.
    lost: Lanes<S>,
    inverse_kept: Lanes<S>,
}

impl<S: Simd> Truncation<S> {
    #[inline(always)]
    fn new(ratio: Lanes<S>) -> Self {
        let pdf = exp_or_tiny((ratio * -0.5).mul_add(ratio, -LN_SQRT_2PI));
        let tail = pdf * mills(ratio.abs());
        let positive = ratio.simd_gt(0.0);
        let kept = positive.select(1.0 - tail, tail);
        Self { ratio, pdf, lost: positive.select(tail, 1.0 - tail), inverse_kept: 1.0 / kept }
    }
}

#[inline(always)]
fn race<S: Simd, const TRUNCATED: bool, const GRADIENT: bool>(
    simd: S,
    batch: &Batch<'_>,
    log_density: &mut [f64],
    gradient: &mut [f64],
) {
    const STRETCH: usize = 16 * WIDTH;
    let trials = batch.rt.len();
    let mut product = [1.0; STRETCH];
    log_density.fill(0.0);
    for start in (0..trials).step_by(STRETCH) {
        let stretch = start..trials.min(start + STRETCH);
        let accumulators = batch.parameters.count() / SET;
        for index in 0..accumulators {
            let mut pass = Pass { batch, index, start, product: &mut product[..stretch.len()] };
            if index == 0 {
                pass.run::<S, true, TRUNCATED, GRADIENT>(simd, log_density, gradient);
            } else {
                pass.run::<S, false, TRUNCATED, GRADIENT>(simd, log_density, gradient);
            }
            if index % 2 == 1 || index + 1 == accumulators {
                for at in stretch.clone().step_by(WIDTH) {
                    store(
                        load(simd, log_density, at) + ln(load(simd, &product, at - start)),
                        log_density,
                        at,
                    );
                }
                product.fill(1.0);
            }
        }
    }
}

/// One accumulator over a stretch of trials.
struct Pass<'a> {
    batch: &'a Batch<'a>,
    index: usize,
    start: usize,
    product: &'a mut [f64],
}

impl Pass<'_> {
    #[inline(always)]
    fn run<S: Simd, const WINNER: bool, const TRUNCATED: bool, const GRADIENT: bool>(
        &mut self,
        simd: S,
        log_density: &mut [f64],
        gradient: &mut [f64],
    ) {
        let (first, trials) = (SET * self.index, self.batch.rt.len());
        let columns: [&[f64]; SET] = std::array::from_fn(|k| self.batch.parameters.column(first + k));
        let mut truncation = Truncation::new(splat(simd, 0.0));
        for offset in (0..self.product.len()).step_by(WIDTH) {
            let at = self.start + offset;
            let (gap, range) = (load(simd, columns[0], at), load(simd, columns[1], at));
            let (mean, sd) = (load(simd, columns[2], at), load(simd, columns[3], at));
            let time = load(simd, self.batch.rt, at) - load(simd, columns[4], at);
            if TRUNCATED && (mean / sd).simd_ne(truncation.ratio).any_true() {
                truncation = Truncation::new(mean / sd);
            }
            let (factor, trusted) =
                accumulator::<S, WINNER, TRUNCATED>([gap, range, mean, sd, time], &truncation);
            let product = load(simd, self.product, offset);
            store(product * factor.value, self.product, offset);
            if WINNER {
                store(factor.exponent, log_density, at);
            }
            if GRADIENT {
                for k in 0..SET {
                    store(factor.gradient[k], gradient, (first + k) * trials + at);
                }
            }
            if trusted != (1 << WIDTH) - 1 {
                let product = product.to_array();
                for lane in (0..WIDTH).filter(|lane| trusted >> lane & 1 == 0) {
                    self.product[offset + lane] = product[lane];
                    self.redo(at + lane, TRUNCATED, log_density, gradient);
                }
            }
        }
    }

    #[inline(never)]
    fn redo(&self, trial: usize, truncated: bool, log_density: &mut [f64], gradient: &mut [f64]) {
        let first = SET * self.index;
        let parameters = std::array::from_fn(|k| self.batch.parameters.column(first + k)[trial]);
        let (value, derivatives) =
            careful::accumulator(self.index == 0, truncated, self.batch.rt[trial], parameters);
        log_density[trial] = if self.index == 0 { value } else { log_density[trial] + value };
        for (column, derivative) in gradient.chunks_mut(self.batch.rt.len()).skip(first).zip(derivatives) {
            column[trial] = derivative;
        }
    }
}

/// The winner's density or a loser's survivor, and a bit for each lane whose result is accurate.
#[inline(always)]
fn accumulator<S: Simd, const WINNER: bool, const TRUNCATED: bool>(
    [gap, range, mean, sd, time]: [Lanes<S>; SET],
    truncation: &Truncation<S>,
) -> (Factor<S>, u64) {
    let (zero, one) = (splat(time.simd, 0.0), splat(time.simd, 1.0));
    let early = time.simd_le(0.0);
    let time = early.select(one, time);
    let shared = 1.0 / (time * sd * range);
    let (rate, inverse_range) = (shared * range, shared * time * sd);
    let (inverse_sd, width) = (rate * time, range * rate);
    // The drifts, in SDs, that finish just now from the highest and the lowest start.
    let near = gap * rate;
    let ratio = mean * inverse_sd;
    let z1 = near - ratio;
    let z2 = z1 + width;

    let peak = if WINNER { z1.max(0.0).min(z2) } else { zero };
    let exponent = peak * peak * -0.5;
    let pdf1 = exp_or_tiny((z1 * -0.5).mul_add(z1, -exponent)) * PEAK;
    let pdf2 = exp_or_tiny((z2 * -0.5).mul_add(z2, -exponent)) * PEAK;
    let (tail1, tail2) = (pdf1 * mills(z1.abs()), pdf2 * mills(z2.abs()));
    // cdf(z) is a step at zero less a signed tail. Keeping the two apart keeps both tails exact.
    let (above1, above2) = (z1.simd_ge(0.0), z2.simd_ge(0.0));
    let (signed1, signed2) = (above1.select(tail1, -tail1), above2.select(tail2, -tail2));
    let step2 = above2.select(one, zero);
    let between = above1.select(zero, step2) + (signed1 - signed2);

    let (core, terms, mut value, by_gap, by_range, by_ratio);
    if WINNER {
        core = ratio.mul_add(between, pdf1 - pdf2);
        terms = ratio.abs().mul_add(tail1 + tail2, pdf1 + pdf2);
        value = core * sd * inverse_range;
        by_range = (near + width) * pdf2;
        by_gap = by_range - near * pdf1;
        by_ratio = between - by_gap;
    } else {
        let ramp = z2.max(0.0).min(width);
        let whole = ramp + (z1.mul_add(signed1, -pdf1) - z2.mul_add(signed2, -pdf2));
        let (lost, pdf) = if TRUNCATED { (truncation.lost, truncation.pdf) } else { (zero, zero) };
        core = if TRUNCATED { whole - width * lost } else { whole };
        terms = ramp + pdf1 + pdf2;
        value = core * time * sd * inverse_range;
        by_range = if TRUNCATED { step2 - signed2 - lost } else { step2 - signed2 };
        by_gap = between;
        by_ratio = if TRUNCATED { width.mul_sub(pdf, between) } else { -between };
    }
    let mut trusted = (core * LARGEST_CANCELLATION).simd_gt(terms) & value.simd_gt(SMALLEST_FACTOR);
    let inverse_core = early.select(zero, 1.0 / core);
    let mut by_ratio = by_ratio * inverse_core;
    if TRUNCATED {
        value *= truncation.inverse_kept;
        by_ratio -= early.select(zero, truncation.pdf * truncation.inverse_kept);
        trusted &= truncation.inverse_kept.simd_lt(1.0 / SMALLEST_FACTOR);
    }
    trusted &= value.simd_lt(1.0 / SMALLEST_FACTOR) & (gap.min(range).min(sd)).simd_gt(0.0);

    let by_gap = by_gap * inverse_core * rate;
    let by_range = (by_range * inverse_core).mul_sub(rate, early.select(zero, inverse_range));
    // Rescaling the evidence changes nothing, and rescaling time only a density's unit. That gives the rest.
    let lengths = gap.mul_add(by_gap, range * by_range);
    let by_sd = -ratio.mul_add(by_ratio, lengths) * inverse_sd;
    let by_t0 = (if WINNER { lengths + 1.0 } else { lengths }) * rate * sd;
    let factor = Factor {
        value: early.select(one, value),
        exponent: early.select(splat(time.simd, f64::NEG_INFINITY), exponent),
        gradient: [by_gap, by_range, by_ratio * inverse_sd, by_sd, by_t0],
    };
    (factor, (trusted | early).to_bitmask())
}
