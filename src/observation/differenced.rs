//! Derivatives by central differences, for a model that has none of its own.
//!
//! They only guide the search for a start and the shape of proposals. No draw's exactness rests on them.

use std::sync::Arc;

use super::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::random::Stream;

const STEP: f64 = 1e-6;

pub struct Differenced(pub Arc<dyn Observation>);

impl Observation for Differenced {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn structure(&self) -> Structure {
        self.0.structure()
    }

    fn parameters(&self) -> Vec<Parameter> {
        self.0.parameters()
    }

    fn abilities(&self) -> Abilities {
        Abilities { cdf: false, ..self.0.abilities() }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        self.0.evaluate(batch, Output { log_density: output.log_density, gradient: None });
        let Some(gradient) = output.gradient else { return };
        let (given, trials, kinds) = (batch.parameters, batch.rt.len(), self.0.parameters());
        let (mut values, mut moved) = ([given.values, given.column(0)].concat(), vec![0.0; trials]);
        for (column, derivatives) in gradient.chunks_mut(trials).enumerate() {
            let mut sources = given.sources.to_vec();
            sources[column] = given.values.len() / trials;
            let range = kinds[column % kinds.len()].range;
            let step = |value: f64| STEP * (1.0 + value.abs()).min(value - range.low).min(range.high - value);
            derivatives.fill(0.0);
            for sign in [1.0, -1.0] {
                values[sources[column] * trials..]
                    .iter_mut()
                    .zip(given.column(column))
                    .for_each(|(new, &old)| *new = old + sign * step(old));
                let parameters = Columns { values: &values, sources: &sources, ..given };
                self.0.evaluate(
                    &Batch { parameters, ..*batch },
                    Output { log_density: &mut moved, gradient: None },
                );
                for ((derivative, moved), &value) in
                    derivatives.iter_mut().zip(&moved).zip(given.column(column))
                {
                    *derivative += 0.5 * sign * moved / step(value);
                }
            }
            derivatives
                .iter_mut()
                .filter(|derivative| !derivative.is_finite())
                .for_each(|derivative| *derivative = 0.0);
        }
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        self.0.simulate(parameters, stream, outcomes);
    }
}
