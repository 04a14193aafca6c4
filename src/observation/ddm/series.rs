//! The first-passage density `g(u, w)` at the lower boundary, for no drift and unit separation.
//!
//! ```text
//! g = sum over all k of (w + 2k) exp(-(w + 2k)^2 / 2u) / sqrt(2 pi u^3)      small u
//!   = pi * sum over k > 0 of k exp(-k^2 pi^2 u / 2) sin(k pi w)              large u
//! ```
//!
//! (Navarro & Fuss 2009). With the leading exponential factored out, five terms below `SWITCH` and four
//! above it leave a relative error under 1e-13, however small the density is. Near a boundary the small
//! series also rounds by about `1e-16 / min(w, 1 - w)`.

use std::f64::consts::PI;

use crate::math::elementary::{exp_or_tiny, sin_pi};
use crate::math::lanes::*;
use crate::math::normal::PEAK;

const SWITCH: f64 = 0.33;

/// `g = factor * exp(exponent)`, with the derivatives of `ln g`.
#[derive(Clone, Copy)]
pub struct Standard<S: Simd> {
    pub factor: Lanes<S>,
    pub exponent: Lanes<S>,
    pub by_time: Lanes<S>,
    pub by_start: Lanes<S>,
}

#[inline(always)]
pub fn standard<S: Simd>(time: Lanes<S>, start: Lanes<S>) -> Standard<S> {
    let short = time.simd_lt(SWITCH);
    if short.all_true() {
        return small_time(time, start);
    }
    let large = large_time(time, start);
    if short.all_false() {
        return large;
    }
    let small = small_time(time, start);
    Standard {
        factor: short.select(small.factor, large.factor),
        exponent: short.select(small.exponent, large.exponent),
        by_time: short.select(small.by_time, large.by_time),
        by_start: short.select(small.by_start, large.by_start),
    }
}

#[inline(always)]
fn small_time<S: Simd>(u: Lanes<S>, w: Lanes<S>) -> Standard<S> {
    let rate = 1.0 / u;
    // Each image's weight relative to the leading one is a product of these two. Below exp(-70) they
    // change nothing, and their powers would be slow subnormal numbers.
    let back = exp_or_tiny((rate * 2.0 * (w - 1.0)).max(-70.0));
    let mirror = exp_or_tiny((rate * -4.0 * w).max(-70.0));
    let ahead = back * mirror;
    let far_back = back * back * back * ahead;
    let images =
        [(w - 2.0, back), (w + 2.0, ahead), (w - 4.0, far_back), (w + 4.0, far_back * mirror * mirror)];
    let mut sums = [splat(u.simd, 1.0), w, w * w, w * w * w];
    for (distance, weight) in images {
        let mut term = weight;
        for sum in &mut sums {
            *sum += term;
            term *= distance;
        }
    }
    let inverse = 1.0 / sums[1];
    Standard {
        factor: sums[1] * rate * rate.sqrt() * PEAK,
        exponent: w * w * rate * -0.5,
        by_time: (sums[3] * inverse * rate).mul_sub(0.5, 1.5) * rate,
        by_start: (sums[0] - sums[2] * rate) * inverse,
    }
}

#[inline(always)]
fn large_time<S: Simd>(u: Lanes<S>, w: Lanes<S>) -> Standard<S> {
    let exponent = u * (-0.5 * PI * PI);
    let decay = exp_or_tiny(exponent.max(-30.0));
    let square = decay * decay;
    let (sine, cosine) = (sin_pi(w.min(1.0 - w)), sin_pi(0.5 - w));
    let (mut sines, mut cosines) = ((splat(u.simd, 0.0), sine), (splat(u.simd, 1.0), cosine));
    let (mut weight, mut ratio) = (splat(u.simd, 1.0), decay);
    let (mut sum, mut by_time, mut by_start) = (sine, sine, cosine);
    for k in [2.0, 3.0, 4.0] {
        ratio *= square;
        weight *= ratio;
        sines = (sines.1, (cosine * 2.0).mul_sub(sines.1, sines.0));
        cosines = (cosines.1, (cosine * 2.0).mul_sub(cosines.1, cosines.0));
        sum = (weight * sines.1).mul_add(k, sum);
        by_time = (weight * sines.1).mul_add(k * k * k, by_time);
        by_start = (weight * cosines.1).mul_add(k * k, by_start);
    }
    let inverse = PI / sum;
    Standard {
        factor: sum * PI,
        exponent,
        by_time: by_time * inverse * (-0.5 * PI),
        by_start: by_start * inverse,
    }
}
