//! The exponential, logarithm and sine over lanes, each with a relative error under 1e-15. That of
//! `exp(x)` grows by `2e-16 |x|`, as much as rounding `x` itself would cause.
//!
//! `tools/coefficients.py` fits the polynomials.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::lanes::*;

/// Adding this rounds to an integer, which then stands in the low bits.
const ROUND: f64 = 6_755_399_441_055_744.0;

/// `exp(x)`. It is zero below -707 and for NaN, and saturates above 709.
#[inline(always)]
pub fn exp<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    x.simd_gt(-707.0).select(exp_within_range(x.min(709.0)), splat(x.simd, 0.0))
}

/// `exp(x)` for `x` at most 709, with `x` raised to -700 so that products stay clear of subnormals.
#[inline(always)]
pub fn exp_or_tiny<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    exp_within_range(x.max(-700.0))
}

#[inline(always)]
fn exp_within_range<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    const SERIES: [f64; 11] = [
        1.0,
        1.000000000000001,
        0.4999999999999955,
        0.166666666666161,
        0.041666666667133256,
        0.008333333367125407,
        0.0013888888764410118,
        0.00019841190892269935,
        2.4801691076360487e-05,
        2.7632540200043634e-06,
        2.7557224265780087e-07,
    ];
    let shifted = x.mul_add(LOG2_E, ROUND);
    let rest = (shifted - ROUND).mul_add(-LN_2, x);
    Lanes::from_bits(polynomial(rest, &SERIES).to_bits() + (shifted.to_bits() << 52))
}

/// `ln(x)` for positive, finite, normal `x`.
#[inline(always)]
pub fn ln<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    const SERIES: [f64; 8] = [
        2.0,
        0.6666666666666765,
        0.3999999999929852,
        0.28571428761430145,
        0.22222196979270922,
        0.1818363558507559,
        0.15312430553797213,
        0.14810668426369247,
    ];
    // Split x into 2^power times a mantissa between 1/sqrt(2) and sqrt(2).
    let bits = x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let power = Lanes::from_bits((bits >> 52) | ROUND.to_bits()) - (ROUND + 1023.0);
    let mantissa = Lanes::from_bits((bits & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    power.mul_add(LN_2, ratio * polynomial(ratio * ratio, &SERIES))
}

/// `sin(pi x)` for `x` between -1/2 and 1/2.
#[inline(always)]
pub fn sin_pi<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    const SERIES: [f64; 8] = [
        std::f64::consts::PI,
        -5.167712780049753,
        2.550164039859776,
        -0.5992645287757042,
        0.0821458782564925,
        -0.007370361071338816,
        0.00046597761604053804,
        -2.1122951876502972e-05,
    ];
    x * polynomial(x * x, &SERIES)
}

/// `1 / (1 + exp(-x))`.
pub fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(1 + exp(x))`.
pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// Replaces logs by their exponentials relative to the largest, which it returns. NaN gives zero.
pub fn exponentiate(values: &mut [f64]) -> f64 {
    let (chunks, rest) = values.as_chunks_mut::<WIDTH>();
    let mut last = [f64::NEG_INFINITY; WIDTH];
    last[..rest.len()].copy_from_slice(rest);
    let top = dispatch!(level(), simd => {
        let mut tops = splat(simd, f64::NEG_INFINITY);
        for chunk in chunks.iter().chain([&last]) {
            let values = Lanes::load_array_ref(simd, chunk);
            tops = values.simd_gt(tops).select(values, tops);
        }
        let top = tops.reduce_max();
        for chunk in chunks.iter_mut().chain([&mut last]) {
            exp(Lanes::load_array_ref(simd, chunk) - top).store_array(chunk);
        }
        top
    });
    rest.copy_from_slice(&last[..rest.len()]);
    top
}

/// `ln(sum(exp(values)))`.
pub fn log_sum_exp(values: &[f64]) -> f64 {
    let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if top.is_infinite() {
        return top;
    }
    top + values.iter().map(|value| (value - top).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn every_level_matches_the_standard_library() {
        for (_, level) in levels() {
            for step in 0..=2000 {
                let unit = f64::from(step) / 1000.0 - 1.0;
                let (x, half) = (700.0 * unit.powi(3), unit / 2.0);
                let [exponential, logarithm, sine] = dispatch!(level, simd => {
                    [exp(splat(simd, x))[3], ln(splat(simd, x.exp()))[3], sin_pi(splat(simd, half))[3]]
                });
                assert_relative_eq!(
                    exponential,
                    x.exp(),
                    epsilon = 0.0,
                    max_relative = 1e-15 + 2e-16 * x.abs()
                );
                assert_relative_eq!(logarithm, x.exp().ln(), epsilon = 0.0, max_relative = 1e-15);
                assert_relative_eq!(sine, (std::f64::consts::PI * half).sin(), max_relative = 1e-15);
            }
            assert_eq!(dispatch!(level, simd => exp(splat(simd, f64::NEG_INFINITY))[0]), 0.0);
        }
    }
}
