//! The probability that the DDM has reached a boundary by a time.
//!
//! At the lower boundary, with `s = 1 + sv^2 t`, the Mills ratio `M` and the images `r = aw, 2a - aw, 2a + aw, ...`,
//!
//! ```text
//! F = exp[((sv a w)^2 - 2 v a w - v^2 t) / 2s] sum of (-1)^j pdf(r / sqrt(t)) [M(x(-1)) + M(x(1))]
//! x(k) = (r s + k (v - sv^2 a w) t) / sqrt(t s)
//! ```
//!
//! This is the small-time density integrated term by term. The sum runs until its terms are 1e-16 of the first.
//!
//! Late, and with no `sv`, the large-time density gives a shorter sum for what is still to come:
//!
//! ```text
//! F = P(lower) - 2 pi exp(-v a w - v^2 t / 2) sum of k sin(k pi w) exp(-(k pi)^2 t / 2a^2) / ((v a)^2 + (k pi)^2)
//! ```

use std::f64::consts::PI;

use super::variability::Span;
use super::{PLAIN, SET};
use crate::math::dual::Dual;
use crate::math::normal::{LN_SQRT_2PI, ln_cdf, ln_pdf};
use crate::observation::Chance;

/// After this many times `a^2` seconds, less than 1e-17 of the trials are left.
const OVER: f64 = 8.0;
const MOST_IMAGES: usize = 40;
/// It is late after this many times `a^2` seconds. Terms that are smaller than the first by this much, on the log scale, are left out.
const LATE: f64 = 0.3;
const NEGLIGIBLE: f64 = 37.0;

fn log_mills(x: Dual<PLAIN>) -> Dual<PLAIN> {
    let log = ln_cdf(-x.value) - ln_pdf(x.value);
    x.chain(log, x.value - (-log).exp())
}

/// `(1 - exp(-x)) / x`, for `x` from zero.
fn mean_decay(x: Dual<PLAIN>) -> Dual<PLAIN> {
    let at = x.value;
    if at < 1e-4 {
        return x.chain(1.0 - at * (0.5 - at * (1.0 / 6.0 - at / 24.0)), at * (1.0 / 3.0 - at / 8.0) - 0.5);
    }
    let value = -(-at).exp_m1() / at;
    x.chain(value, (1.0 - at * value - value) / at)
}

/// `drift` is `v a`, and `time` is `t / a^2`.
fn late(drift: Dual<PLAIN>, w: Dual<PLAIN>, time: Dual<PLAIN>) -> Dual<PLAIN> {
    let (rest, rate) = (w * -1.0 + 1.0, drift * if drift.value < 0.0 { -2.0 } else { 2.0 });
    let ever = rest * mean_decay(rate * rest) / mean_decay(rate);
    let ever = if drift.value < 0.0 { ever } else { ever * (rate * w * -1.0).exp() };
    let turns = (1..)
        .map(|k| f64::from(k) * PI)
        .take_while(|turn| (turn * turn - PI * PI) * time.value < 2.0 * NEGLIGIBLE);
    turns.fold(ever, |total, turn| {
        let ((sine, cosine), decay) = ((turn * w.value).sin_cos(), drift * drift + turn * turn);
        total - w.chain(sine, turn * cosine) * (decay * time * -0.5 - drift * w).exp() / decay * (2.0 * turn)
    })
}

/// Its derivatives are by `v`, `a`, `w`, the decision time and `sv`.
fn lower(point: [f64; PLAIN]) -> Dual<PLAIN> {
    let [v, a, w, t, sv] = Dual::variables(point);
    let t = if t.value > OVER * a.value * a.value { a * a * OVER } else { t };
    if sv.value == 0.0 && t.value > LATE * a.value * a.value {
        return late(v * a, w, t / (a * a));
    }
    let (distance, stretch) = (a * w, sv * sv * t + 1.0);
    let tilt = ((sv * sv * distance - v * 2.0) * distance - v * v * t) / stretch * 0.5 - LN_SQRT_2PI;
    let (pull, spread, mut total) = ((v - sv * sv * distance) * t, (t * stretch).sqrt(), Dual::constant(0.0));
    for image in 0..MOST_IMAGES {
        let sign = if image % 2 == 0 { 1.0 } else { -1.0 };
        let reach = a * image.next_multiple_of(2) as f64 + distance * sign;
        let part = |side: f64| {
            (tilt - reach * reach / t * 0.5 + log_mills((reach * stretch + pull * side) / spread)).exp()
        };
        let term = part(-1.0) + part(1.0);
        total = total + term * sign;
        if term.value <= 1e-16 * total.value.abs() {
            break;
        }
    }
    total
}

pub fn cdf(parameters: &[f64], response: usize, rt: f64) -> Chance {
    let all: [f64; SET] = std::array::from_fn(|at| parameters.get(at).copied().unwrap_or(0.0));
    let mut total = Chance::constant(0.0, parameters.len());
    let Some(span) = Span::new(all, response as f64, rt.min(1e9)) else { return total };
    span.nodes(true, |node| {
        let Dual { value, slopes: [by_v, by_a, by_w, by_time, by_sv] } =
            lower([span.v, span.a, node.start, node.time, span.sv]);
        let slopes =
            span.slopes([by_v, by_a, by_w, -by_time, by_sv], [by_w * node.across, -by_time * node.along]);
        total.value += node.weight * value;
        crate::math::stats::add_scaled(&mut total.slopes, node.weight, &slopes);
    });
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sums_agree() {
        for (v, w, t) in
            itertools::iproduct!([-9.0, -1.0, -1e-6, 0.0, 1e-3, 2.0, 12.0], [0.02, 0.5, 0.97], [0.7, 3.0])
        {
            let [late, early] = [0.0, 1e-300].map(|sv| lower([v, 1.5, w, t, sv]));
            approx::assert_relative_eq!(late.value, early.value, epsilon = 0.0, max_relative = 1e-11);
            approx::assert_abs_diff_eq!(late.slopes[..], early.slopes[..], epsilon = 1e-9 * late.value);
        }
    }
}
