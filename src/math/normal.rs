//! The standard normal law, accurate in relative terms far into its tails.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use super::lanes::*;

/// `ln(sqrt(2 pi))`.
pub const LN_SQRT_2PI: f64 = 0.918_938_533_204_672_8;
/// `1 / sqrt(2 pi)`, the density at zero.
pub const PEAK: f64 = 0.398_942_280_401_432_7;

/// The Mills ratio `(1 - cdf(x)) / pdf(x)` for `x` from 0 to 1e30, with a relative error under 2e-14.
///
/// `tools/coefficients.py` fits the rational function.
#[inline(always)]
pub fn mills<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    const TOP: [f64; 9] = [
        1.25331413731552,
        1.86554385755165,
        1.3640555780445418,
        0.6264607755518512,
        0.19596766261395573,
        0.04267832123273635,
        0.006342115599402584,
        0.0005938221065424994,
        2.740944469632113e-05,
    ];
    const BOTTOM: [f64; 10] = [
        1.0,
        2.286373202246439,
        2.41262076404182,
        1.5476111592228639,
        0.667951530060535,
        0.20225495727343115,
        0.04327214337203794,
        0.006369525043828077,
        0.0005938221065433609,
        2.7409444696320693e-05,
    ];
    polynomial(x, &TOP) / polynomial(x, &BOTTOM)
}

pub fn ln_pdf(x: f64) -> f64 {
    -0.5 * x * x - LN_SQRT_2PI
}

pub fn cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

pub fn ln_cdf(x: f64) -> f64 {
    if x > 0.0 {
        (-cdf(-x)).ln_1p()
    } else if x > -30.0 {
        cdf(x).ln()
    } else {
        ln_pdf(x) + mills(splat(fearless_simd::Fallback::new(), (-x).min(1e30)))[0].ln()
    }
}

pub fn quantile(probability: f64) -> f64 {
    -SQRT_2 * statrs::function::erf::erfc_inv(2.0 * probability)
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn the_mills_ratio_matches_erfc() {
        for (_, level) in levels() {
            for step in 0..800 {
                let x = f64::from(step) / 100.0;
                let ratio = dispatch!(level, simd => mills(splat(simd, x))[0]);
                assert_relative_eq!(ratio, cdf(-x) / ln_pdf(x).exp(), max_relative = 4e-14);
            }
        }
    }

    #[test]
    fn the_far_tail_joins_the_near_one() {
        assert_relative_eq!(ln_cdf(-35.0), cdf(-35.0).ln(), max_relative = 1e-14);
        assert_relative_eq!(quantile(cdf(-6.0)), -6.0, max_relative = 1e-12);
    }
}
