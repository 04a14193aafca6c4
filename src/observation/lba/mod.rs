//! The linear ballistic accumulator (Brown & Heathcote 2008), with any number of accumulators.
//!
//! Each starts uniformly on (0, A), has threshold `A + B` and a drift drawn from N(v, sv). With
//! `t = rt - t0`, `z1 = (B/t - v)/sv`, `z2 = ((A + B)/t - v)/sv` and `G(z) = z cdf(z) + pdf(z)`,
//!
//! ```text
//! density   f = [v (cdf(z2) - cdf(z1)) + sv (pdf(z1) - pdf(z2))] / A
//! survivor  S = t sv [G(z2) - G(z1)] / A
//! ```
//!
//! and a trial's density is the winner's `f` times every loser's `S`. Truncating the drift at zero
//! makes them `f / cdf(v/sv)` and `(S - cdf(-v/sv)) / cdf(v/sv)`.

mod careful;
mod density;

use rand::RngExt;

use super::{Abilities, Batch, Chance, Columns, Conventions, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::error::Result;
use crate::math::interval::Interval;
use crate::math::random::{self, Stream};

/// The number of parameters of one accumulator: B, A, v, sv and t0, in that order.
const SET: usize = 5;

pub struct Lba {
    truncated: bool,
}

impl Lba {
    pub fn new(conventions: &mut Conventions) -> Result<Self> {
        Ok(Self { truncated: conventions.choose("drift", &["truncated", "normal"])? == 0 })
    }
}

impl Observation for Lba {
    fn describe(&self) -> String {
        let drift = if self.truncated { "truncated at zero" } else { "not truncated" };
        format!("LBA: starts uniform on (0, A), threshold A + B, drifts normal(v, sv) and {drift}")
    }

    fn structure(&self) -> Structure {
        Structure::Race
    }

    fn parameters(&self) -> Vec<Parameter> {
        let scalable = |name, meaning, range, low, high| Parameter {
            scalable: true,
            ..Parameter::new(name, meaning, range, Interval::new(low, high))
        };
        vec![
            scalable("B", "threshold gap", Interval::POSITIVE, 0.15, 4.0),
            scalable("A", "start range", Interval::POSITIVE, 0.12, 3.0),
            Parameter { unit: "/s", ..scalable("v", "mean drift", Interval::REAL, -2.0, 6.0) },
            Parameter {
                unit: "/s",
                default: Some(1.0),
                ..scalable("sv", "drift SD", Interval::POSITIVE, 0.3, 3.0)
            },
            Parameter::NON_DECISION_TIME,
        ]
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, cdf: false, omissions: !self.truncated }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        density::evaluate(self.truncated, batch, output);
    }

    fn survivor(&self, parameters: &[f64], rt: f64) -> Chance {
        let own = |&own: &[f64; SET]| {
            if rt > own[4] { careful::accumulator(false, self.truncated, rt, own) } else { (0.0, [0.0; SET]) }
        };
        Chance::of_all(parameters.as_chunks().0.iter().map(own))
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        outcomes.fill(Outcome::Omission);
        for response in 0..parameters.count() / SET {
            let [gap, range, mean, sd, t0] = std::array::from_fn(|k| parameters.column(SET * response + k));
            for (i, outcome) in outcomes.iter_mut().enumerate() {
                let drift = if self.truncated {
                    sd[i] * excess_over(-mean[i] / sd[i], stream)
                } else {
                    mean[i] + sd[i] * random::normal(stream)
                };
                let rt = t0[i] + (gap[i] + range[i] * stream.random::<f64>()) / drift;
                if drift > 0.0 && outcome.rt().is_some_and(|best| rt < best) {
                    *outcome = Outcome::Response { response, rt };
                }
            }
        }
    }
}

/// By how much a standard normal draw exceeds `floor`, given that it does. Far out this is Robert's
/// (1995) exponential rejection.
fn excess_over(floor: f64, stream: &mut Stream) -> f64 {
    loop {
        if floor < 0.0 {
            let excess = random::normal(stream) - floor;
            if excess > 0.0 {
                return excess;
            }
        } else {
            let rate = 0.5 * (floor + floor.hypot(2.0));
            let excess = -random::uniform(stream).ln() / rate;
            if !floor.is_finite() || random::accept(stream, -0.5 * (floor + excess - rate).powi(2)) {
                return excess;
            }
        }
    }
}
