//! The DDM's log density and gradient over lanes.
//!
//! At the lower boundary, with `t = rt - t0` and the drift's variability integrated out,
//!
//! ```text
//! f = g(t / a^2, w) / a^2 * exp[((sv a w)^2 - 2 v a w - v^2 t) / 2 (1 + sv^2 t)] / sqrt(1 + sv^2 t)
//! ```
//!
//! The upper boundary is `v -> -v`, `w -> 1 - w`.

use super::PLAIN;
use super::series::standard;
use crate::math::elementary::ln;
use crate::math::lanes::*;
use crate::observation::{Batch, Output};

pub fn evaluate(batch: &Batch<'_>, output: Output<'_>) {
    let Output { log_density, gradient } = output;
    dispatch!(batch.parameters.level, simd => match gradient {
        Some(gradient) => trials::<_, true>(simd, batch, log_density, gradient),
        None => trials::<_, false>(simd, batch, log_density, &mut []),
    });
}

#[inline(always)]
fn trials<S: Simd, const GRADIENT: bool>(
    simd: S,
    batch: &Batch<'_>,
    log_density: &mut [f64],
    gradient: &mut [f64],
) {
    let count = batch.rt.len();
    let columns: [&[f64]; PLAIN] = std::array::from_fn(|k| batch.parameters.column(k));
    for at in (0..count).step_by(WIDTH) {
        let upper = load(simd, batch.response, at).simd_eq(0.0);
        let sign = upper.select(splat(simd, -1.0), splat(simd, 1.0));
        let (v, a, w) =
            (load(simd, columns[0], at) * sign, load(simd, columns[1], at), load(simd, columns[2], at));
        let (t, sv) = (load(simd, batch.rt, at) - load(simd, columns[3], at), load(simd, columns[4], at));
        let w = upper.select(1.0 - w, w);

        let inverse_a = 1.0 / a;
        let scale = inverse_a * inverse_a;
        let g = standard(t * scale, w);
        let (variance, distance) = (sv * sv, a * w);
        let shrink = 1.0 / variance.mul_add(t, 1.0);
        let tilt = ((variance * distance - v * 2.0) * distance - v * v * t) * shrink * 0.5;
        let square = g.factor * g.factor * scale * scale * shrink;
        let valid = t.min(a).min(w).min(1.0 - w).min(g.factor).simd_gt(0.0)
            & square.simd_gt(f64::MIN_POSITIVE)
            & square.simd_lt(f64::MAX);
        let value = ln(square).mul_add(0.5, g.exponent + tilt);
        store(valid.select(value, splat(simd, f64::NEG_INFINITY)), log_density, at);

        if GRADIENT {
            // The mean of this trial's drift given its outcome.
            let drift = (v - variance * distance) * shrink;
            let by_v = -(distance + v * t) * shrink;
            let by_a = (g.by_time * t).mul_add(scale, 1.0) * inverse_a * -2.0 - w * drift;
            let by_w = g.by_start - a * drift;
            let by_t0 = drift.mul_add(drift, variance * shrink) * 0.5 - g.by_time * scale;
            let by_sv = sv * by_v.mul_sub(by_v, t * shrink);
            for (k, derivative) in [by_v * sign, by_a, by_w * sign, by_t0, by_sv].into_iter().enumerate() {
                store(derivative, gradient, k * count + at);
            }
        }
    }
}
