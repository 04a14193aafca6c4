//! One LBA accumulator where the closed form cancels: a tiny start range, far tails, or an omission.
//!
//! With the start's place `x` on (0, 1), `z = z1 + (z2 - z1) x` and `m_k` the integral of `x^k pdf(z)`,
//!
//! ```text
//! f = (B m_0 + A m_1) / (t^2 sv)        S = P(floor < z < z1) + (z2 - z1) (m_0 - m_1)
//! ```
//!
//! where the floor is `-v/sv` under truncation, else minus infinity. Every term is positive, and
//! Gauss-Legendre quadrature over the stretch that holds the mass gives it to about 1e-13.

use std::sync::LazyLock;

use super::SET;
use crate::math::elementary::log_sum_exp;
use crate::math::normal::{ln_cdf, ln_pdf};
use crate::math::quadrature::{Rule, gauss_legendre};

/// Mass further than this below the peak, in log density, is left out.
const DEPTH: f64 = 40.0;

/// Rules, each with the largest fall in log density that it integrates to full accuracy.
static RULES: LazyLock<[(f64, Rule); 3]> = LazyLock::new(|| {
    [(1e-3, 5), (1.0, 12), (f64::INFINITY, 48)].map(|(fall, count)| (fall, gauss_legendre(count)))
});

/// The law of `x` on (0, 1) with density proportional to `pdf(start + width x)`.
struct Tilted {
    /// The log of the integral of `pdf(start + width x)`.
    log_mass: f64,
    /// The means of `x`, `1 - x`, `z`, `x z` and `x^2 z`.
    means: [f64; 5],
}

impl Tilted {
    fn new(start: f64, width: f64) -> Self {
        let peak = start.max(0.0).min(start + width);
        // Offsets from the peak, which stay exact however far out it is.
        let reach = 2.0 * DEPTH / (peak.abs() + (peak * peak + 2.0 * DEPTH).sqrt());
        let before = if start >= 0.0 { 0.0 } else { width.min(-start) };
        let (low, high) = (-before.min(reach), (width - before).min(reach));
        let (from, span) =
            if width > 0.0 { ((before + low) / width, (high - low) / width) } else { (0.0, 1.0) };
        let fall = |offset: f64| offset * (peak + 0.5 * offset);
        let rule = RULES.iter().find(|(most, _)| fall(low).max(fall(high)) <= *most).unwrap_or(&RULES[2]);
        let (mut mass, mut sums) = (0.0, [0.0; 5]);
        for (node, weight) in &rule.1 {
            let (x, offset) = (from + span * node, low + (high - low) * node);
            let (z, weight) = (peak + offset, weight * (-fall(offset)).exp());
            mass += weight;
            for (sum, term) in sums.iter_mut().zip([x, 1.0 - x, z, x * z, x * x * z]) {
                *sum += weight * term;
            }
        }
        Self { log_mass: ln_pdf(peak) + (mass * span).ln(), means: sums.map(|sum| sum / mass) }
    }
}

/// The log of the winner's density or a loser's survivor, and its derivatives by B, A, v, sv and t0.
pub fn accumulator(winner: bool, truncated: bool, rt: f64, parameters: [f64; SET]) -> (f64, [f64; SET]) {
    const IMPOSSIBLE: (f64, [f64; SET]) = (f64::NEG_INFINITY, [0.0; SET]);
    let [gap, range, mean, sd, t0] = parameters;
    let (time, ratio) = (rt - t0, mean / sd);
    if !(gap >= 0.0 && range >= 0.0 && sd > 0.0 && time > 0.0) || (truncated && rt == f64::INFINITY) {
        return IMPOSSIBLE;
    }
    let rate = 1.0 / (time * sd);
    let (near, width) = (gap * rate, range * rate);
    let z1 = near - ratio;
    let (mut log_value, by_gap, by_range, mut by_ratio);
    if rt == f64::INFINITY {
        log_value = ln_cdf(-ratio);
        (by_gap, by_range, by_ratio) = (0.0, 0.0, -(ln_pdf(ratio) - log_value).exp());
    } else if winner {
        let Tilted { log_mass, means: [x, _, z, xz, xxz] } = Tilted::new(z1, width);
        let distance = gap + range * x;
        log_value = log_mass + (distance * rate / time).ln();
        by_ratio = (gap * z + range * xz) / distance;
        by_gap = 1.0 / distance - rate * by_ratio;
        by_range = (x - rate * (gap * xz + range * xxz)) / distance;
    } else {
        let Tilted { log_mass, means: [x, rest, ..] } = Tilted::new(z1, width);
        let slower = if truncated { Tilted::new(-ratio, near).log_mass + near.ln() } else { ln_cdf(z1) };
        log_value = log_sum_exp(&[slower, log_mass + (width * rest).ln()]);
        let hazard = (log_mass - log_value).exp();
        (by_gap, by_range) = (rate * hazard, rate * hazard * x);
        by_ratio = if truncated { (ln_pdf(ratio) - log_value).exp() - hazard } else { -hazard };
    }
    if truncated {
        let log_kept = ln_cdf(ratio);
        log_value -= log_kept;
        by_ratio -= (ln_pdf(ratio) - log_kept).exp();
    }
    if !log_value.is_finite() {
        return IMPOSSIBLE;
    }
    let lengths = gap * by_gap + range * by_range;
    let by_t0 = (lengths + f64::from(u8::from(winner))) / time;
    (log_value, [by_gap, by_range, by_ratio / sd, -(lengths + ratio * by_ratio) / sd, by_t0])
}
