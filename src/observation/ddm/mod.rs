//! The diffusion decision model: a Wiener process of unit noise between two boundaries.
//!
//! It has drift `v`, full separation `a`, relative start `w` and non-decision time `t0`. The drift may
//! vary between trials as N(v, sv), the start uniformly over a width `sw` about `w`, and the non-decision time
//! uniformly from `t0` to `t0 + st0`.

mod density;
mod distribution;
mod series;
mod simulator;
mod variability;

use super::{Abilities, Batch, Chance, Columns, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::interval::Interval;
use crate::math::random::Stream;

/// The number of parameters: v, a, w, t0 and sv, in that order, and then sw and st0.
const PLAIN: usize = 5;
const SET: usize = 7;

pub struct Ddm;

impl Observation for Ddm {
    fn describe(&self) -> String {
        "DDM: noise 1, a is the full separation, w the relative start, and v points to the upper boundary"
            .into()
    }

    fn structure(&self) -> Structure {
        Structure::Boundaries
    }

    fn parameters(&self) -> Vec<Parameter> {
        let new =
            |name, meaning, range, low, high| Parameter::new(name, meaning, range, Interval::new(low, high));
        vec![
            Parameter { unit: "/s", ..new("v", "drift", Interval::REAL, -5.0, 5.0) },
            new("a", "boundary separation", Interval::POSITIVE, 0.5, 4.0),
            Parameter { default: Some(0.5), ..new("w", "relative start", Interval::UNIT, 0.25, 0.75) },
            Parameter::NON_DECISION_TIME,
            Parameter {
                unit: "/s",
                default: Some(0.0),
                ..new("sv", "drift SD", Interval::POSITIVE, 0.15, 3.0)
            },
            Parameter {
                default: Some(0.0),
                optional: true,
                ..new("sw", "range of the start", Interval::UNIT, 0.03, 0.5)
            },
            Parameter {
                unit: "s",
                default: Some(0.0),
                optional: true,
                ..new("st0", "range of the non-decision time", Interval::POSITIVE, 0.02, 0.4)
            },
        ]
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, cdf: true, omissions: false }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        if batch.parameters.count() > PLAIN {
            variability::evaluate(batch, output)
        } else {
            density::evaluate(batch, output)
        }
    }

    fn cdf(&self, parameters: &[f64], response: usize, rt: f64) -> Chance {
        distribution::cdf(parameters, response, rt)
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        simulator::simulate(parameters, stream, outcomes);
    }
}
