//! Races of independent accumulators with simple finishing times: the racing diffusion model and the lognormal race.
//!
//! A trial's density is the winner's density times every loser's survivor. With `t = rt - t0` and the Mills ratio `M`:
//!
//! ```text
//! Wald       z = (B - v t) / (s sqrt(t))    f = pdf(z) B / (s t^1.5)    S = cdf(z) - pdf(z) M((B + v t) / (s sqrt(t)))
//! lognormal  z = (m - ln t) / s             f = pdf(z) / (s t)          S = cdf(z)
//! ```
//!
//! `pdf(z)` is factored out of a small survivor, so that none underflows.

use rand::RngExt;

use super::{Abilities, Batch, Chance, Columns, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::elementary::{exp, ln};
use crate::math::interval::Interval;
use crate::math::lanes::*;
use crate::math::normal::{LN_SQRT_2PI, mills};
use crate::math::random::{self, Stream};

/// A law of finishing times with `N` parameters, the last of which is `t0`.
pub trait Runner<const N: usize>: Send + Sync {
    const DESCRIPTION: &str;

    fn parameters() -> [Parameter; N];

    /// The log density of a decision time or, for a loser, its log survivor; and the derivatives of that.
    fn factor<S: Simd>(own: [Lanes<S>; N], time: Lanes<S>, winner: bool) -> (Lanes<S>, [Lanes<S>; N]);

    fn draw(own: [f64; N], stream: &mut Stream) -> f64;
}

/// The log of `cdf(z) - pdf(z) less`, and `pdf(z)` over that difference.
#[inline(always)]
fn log_survivor<S: Simd>(z: Lanes<S>, less: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    let (log_pdf, tail, late) =
        ((z * -0.5).mul_add(z, -LN_SQRT_2PI), mills(z.abs().min(1e30)), z.simd_lt(0.0));
    let (pdf, one) = (exp(log_pdf), splat(z.simd, 1.0));
    let core = late.select(tail - less, 1.0 - pdf * (tail + less));
    let log = late.select(log_pdf, splat(z.simd, 0.0)) + ln(core);
    (
        core.simd_gt(f64::MIN_POSITIVE).select(log, splat(z.simd, f64::NEG_INFINITY)),
        late.select(one, pdf) / core,
    )
}

pub struct Wald;

impl Runner<4> for Wald {
    const DESCRIPTION: &str =
        "Racing diffusion model: each accumulator runs from 0 to B, with drift v and noise s";

    fn parameters() -> [Parameter; 4] {
        let scalable = |name, meaning, low, high| Parameter {
            scalable: true,
            ..Parameter::new(name, meaning, Interval::POSITIVE, Interval::new(low, high))
        };
        [
            Parameter { unit: "/s", ..scalable("v", "drift", 0.3, 8.0) },
            scalable("B", "threshold", 0.4, 4.0),
            Parameter { default: Some(1.0), ..scalable("s", "noise", 0.4, 2.5) },
            Parameter::NON_DECISION_TIME,
        ]
    }

    #[inline(always)]
    fn factor<S: Simd>(
        [v, gap, s, _]: [Lanes<S>; 4],
        time: Lanes<S>,
        winner: bool,
    ) -> (Lanes<S>, [Lanes<S>; 4]) {
        let (unit, root) = (1.0 / s, 1.0 / time.sqrt());
        let (v, gap) = (v * unit, gap * unit);
        let (z, mirror, height) =
            ((gap - v * time) * root, (gap + v * time) * root, gap * root * root * root);
        let (log, by_v, by_gap, by_t0);
        if winner {
            let value = (z * -0.5).mul_add(z, ln(height) - LN_SQRT_2PI);
            log = height.simd_gt(f64::MIN_POSITIVE).select(value, splat(z.simd, f64::NEG_INFINITY));
            (by_v, by_gap, by_t0) =
                (z * time * root, 1.0 / gap - z * root, (3.0 - z * mirror) * root * root * 0.5);
        } else {
            let ratio = mills(mirror.min(1e30));
            let (value, hazard) = log_survivor(z, ratio);
            (log, by_v, by_gap, by_t0) =
                (value, hazard * gap * ratio * -2.0, hazard * (root - v * ratio) * 2.0, hazard * height);
        }
        (log, [by_v * unit, by_gap * unit, -(by_v * v + by_gap * gap) * unit, by_t0])
    }

    /// By the method of Michael, Schucany and Haas (1976).
    fn draw([v, gap, s, _]: [f64; 4], stream: &mut Stream) -> f64 {
        let (pull, half) = (v * gap / (s * s), 0.5 * random::normal(stream).powi(2));
        let spread = pull + half + (half * (2.0 * pull + half)).sqrt();
        if stream.random::<f64>() * (spread + pull) <= spread {
            (gap / s).powi(2) / spread
        } else {
            spread * (s / v).powi(2)
        }
    }
}

pub struct LogNormal;

impl Runner<3> for LogNormal {
    const DESCRIPTION: &str = "Lognormal race: the log of each accumulator's decision time is normal(m, s)";

    fn parameters() -> [Parameter; 3] {
        [
            Parameter::new("m", "mean log decision time", Interval::REAL, Interval::new(-3.0, 1.5)),
            Parameter::new("s", "SD of the log decision time", Interval::POSITIVE, Interval::new(0.15, 2.0)),
            Parameter::NON_DECISION_TIME,
        ]
    }

    #[inline(always)]
    fn factor<S: Simd>([m, s, _]: [Lanes<S>; 3], time: Lanes<S>, winner: bool) -> (Lanes<S>, [Lanes<S>; 3]) {
        let (unit, log_time) = (1.0 / s, ln(time));
        let z = (m - log_time) * unit;
        if winner {
            let log = (z * -0.5).mul_add(z, ln(unit) - log_time - LN_SQRT_2PI);
            return (log, [-z * unit, z.mul_sub(z, 1.0) * unit, (1.0 - z * unit) / time]);
        }
        let (log, hazard) = log_survivor(z, splat(z.simd, 0.0));
        (log, [hazard * unit, -hazard * z * unit, hazard * unit / time])
    }

    fn draw([m, s, _]: [f64; 3], stream: &mut Stream) -> f64 {
        (m + s * random::normal(stream)).exp()
    }
}

pub struct Race<R, const N: usize>(pub R);

impl<R: Runner<N>, const N: usize> Race<R, N> {
    /// An accumulator that has not begun cannot win, and cannot have finished.
    #[inline(always)]
    fn factor<S: Simd>(own: [Lanes<S>; N], rt: Lanes<S>, winner: bool) -> (Lanes<S>, [Lanes<S>; N]) {
        let (time, zero) = (rt - own[N - 1], splat(rt.simd, 0.0));
        let begun = time.simd_gt(1e-100);
        let (log, mut slopes) = R::factor(own, begun.select(time.min(1e100), zero + 1.0), winner);
        for slope in &mut slopes {
            *slope = begun.select(*slope, zero);
        }
        let impossible = splat(rt.simd, f64::NEG_INFINITY);
        (
            begun.select(log.simd_eq(log).select(log, impossible), if winner { impossible } else { zero }),
            slopes,
        )
    }
}

impl<R: Runner<N>, const N: usize> Observation for Race<R, N> {
    fn describe(&self) -> String {
        R::DESCRIPTION.into()
    }

    fn structure(&self) -> Structure {
        Structure::Race
    }

    fn parameters(&self) -> Vec<Parameter> {
        R::parameters().into()
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, ..Abilities::default() }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        let (Output { log_density, mut gradient }, trials) = (output, batch.rt.len());
        log_density.fill(0.0);
        dispatch!(batch.parameters.level, simd => for first in (0..batch.parameters.count()).step_by(N) {
            for at in (0..trials).step_by(WIDTH) {
                let mut own = [splat(simd, 0.0); N];
                for (column, own) in own.iter_mut().enumerate() {
                    *own = load(simd, batch.parameters.column(first + column), at);
                }
                let (log, slopes) = Self::factor(own, load(simd, batch.rt, at), first == 0);
                store(load(simd, log_density, at) + log, log_density, at);
                if let Some(gradient) = &mut gradient {
                    for (column, slope) in slopes.into_iter().enumerate() {
                        store(slope, gradient, (first + column) * trials + at);
                    }
                }
            }
        });
    }

    fn survivor(&self, parameters: &[f64], rt: f64) -> Chance {
        let lanes = |value: f64| splat(fearless_simd::Fallback::new(), value);
        let each =
            parameters.as_chunks::<N>().0.iter().map(|own| Self::factor(own.map(lanes), lanes(rt), false));
        Chance::of_all(each.map(|(log, slopes)| (log[0], slopes.map(|slope| slope[0]))))
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        outcomes.fill(Outcome::Omission);
        for response in 0..parameters.count() / N {
            for (trial, outcome) in outcomes.iter_mut().enumerate() {
                let own: [f64; N] =
                    std::array::from_fn(|column| parameters.column(N * response + column)[trial]);
                let rt = own[N - 1] + R::draw(own, stream);
                if outcome.rt().is_some_and(|best| rt < best) {
                    *outcome = Outcome::Response { response, rt };
                }
            }
        }
    }
}
