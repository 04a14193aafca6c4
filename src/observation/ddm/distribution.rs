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

use super::variability::Span;
use super::{PLAIN, SET};
use crate::math::dual::Dual;
use crate::math::normal::{LN_SQRT_2PI, ln_cdf, ln_pdf};
use crate::observation::Chance;

/// After this many times `a^2` seconds, less than 1e-17 of the trials are left.
const OVER: f64 = 8.0;
const MOST_IMAGES: usize = 40;

fn log_mills(x: Dual<PLAIN>) -> Dual<PLAIN> {
    let log = ln_cdf(-x.value) - ln_pdf(x.value);
    x.chain(log, x.value - (-log).exp())
}

/// Its derivatives are by `v`, `a`, `w`, the decision time and `sv`.
fn lower(point: [f64; PLAIN]) -> Dual<PLAIN> {
    let [v, a, w, t, sv] = Dual::variables(point);
    let t = if t.value > OVER * a.value * a.value { a * a * OVER } else { t };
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
