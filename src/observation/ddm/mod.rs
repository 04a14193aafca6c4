//! The diffusion decision model: a Wiener process of unit noise between two boundaries.
//!
//! It has drift `v`, full separation `a`, relative start `w` and non-decision time `t0`. The drift may
//! vary between trials as N(v, sv).

mod density;
mod series;
mod simulator;

use super::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::interval::Interval;
use crate::math::random::Stream;

/// The number of parameters: v, a, w, t0 and sv, in that order.
const SET: usize = 5;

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
        ]
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, ..Abilities::default() }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        density::evaluate(batch, output);
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        simulator::simulate(parameters, stream, outcomes);
    }
}
