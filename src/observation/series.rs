//! Series with one number a row: Poisson counts, normal values, and successes.

use rand::RngExt;

use super::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use crate::data::{Measure, Outcome};
use crate::math::elementary::ln;
use crate::math::interval::Interval;
use crate::math::lanes::*;
use crate::math::normal::LN_SQRT_2PI;
use crate::math::random::{self, Stream};

/// The usual law of a kind of number.
pub struct Series(pub Measure);

/// The logarithm, which is minus infinity at zero.
#[inline(always)]
fn ln_from_zero<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    x.simd_ge(f64::MIN_POSITIVE).select(ln(x), splat(x.simd, f64::NEG_INFINITY))
}

impl Series {
    /// The log density without any factorial, and its derivatives.
    #[inline(always)]
    fn lanes<S: Simd>(&self, simd: S, batch: &Batch<'_>, at: usize) -> (Lanes<S>, [Lanes<S>; 2]) {
        let (value, first, zero) =
            (load(simd, batch.rt, at), load(simd, batch.parameters.column(0), at), splat(simd, 0.0));
        let some = value.simd_gt(0.0);
        match self.0 {
            Measure::Count => (
                some.select(value * ln_from_zero(first), zero) - first,
                [some.select(value / first, zero) - 1.0, zero],
            ),
            Measure::Binary => {
                let chance = some.select(first, 1.0 - first);
                (ln_from_zero(chance), [value.mul_sub(2.0, 1.0) / chance, zero])
            }
            Measure::Real => {
                let sd = load(simd, batch.parameters.column(1), at);
                let (rate, gap) = (1.0 / sd, value - first);
                let z = gap * rate;
                let log_density = (z * -0.5).mul_add(z, ln_from_zero(rate) - LN_SQRT_2PI);
                (
                    sd.simd_gt(1e-150).select(log_density, splat(simd, f64::NEG_INFINITY)),
                    [z * rate, z.mul_sub(z, 1.0) * rate],
                )
            }
        }
    }
}

impl Observation for Series {
    fn describe(&self) -> String {
        match self.0 {
            Measure::Count => "Poisson counts",
            Measure::Real => "Normal values",
            Measure::Binary => "Bernoulli values: p is the probability of a 1",
        }
        .into()
    }

    fn structure(&self) -> Structure {
        Structure::Series(self.0)
    }

    fn parameters(&self) -> Vec<Parameter> {
        let new =
            |name, meaning, range, low, high| Parameter::new(name, meaning, range, Interval::new(low, high));
        match self.0 {
            Measure::Count => vec![new("rate", "mean count", Interval::POSITIVE, 0.05, 200.0)],
            Measure::Real => vec![
                new("mean", "mean", Interval::REAL, -20.0, 20.0),
                new("sd", "SD", Interval::POSITIVE, 0.05, 20.0),
            ],
            Measure::Binary => vec![new("p", "probability of a 1", Interval::UNIT, 0.05, 0.95)],
        }
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, ..Abilities::default() }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        let (Output { log_density, mut gradient }, count) = (output, batch.rt.len());
        dispatch!(batch.parameters.level, simd => for at in (0..count).step_by(WIDTH) {
            let (value, slopes) = self.lanes(simd, batch, at);
            store(value, log_density, at);
            if let Some(gradient) = &mut gradient {
                for (column, slope) in gradient.chunks_mut(count).zip(slopes) {
                    store(slope, column, at);
                }
            }
        });
        let mut done = 0;
        for same in batch.rt.chunk_by(|a, b| a == b).filter(|_| self.0 == Measure::Count) {
            let log_factorial = statrs::function::factorial::ln_factorial(same[0] as u64);
            log_density[done..][..same.len()].iter_mut().for_each(|value| *value -= log_factorial);
            done += same.len();
        }
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        for (at, (outcome, &first)) in outcomes.iter_mut().zip(parameters.column(0)).enumerate() {
            *outcome = Outcome::Value(match self.0 {
                Measure::Count if first == 0.0 => 0.0,
                Measure::Count => rand_distr::Poisson::new(first).map_or(f64::NAN, |law| stream.sample(law)),
                Measure::Real => first + parameters.column(1)[at] * random::normal(stream),
                Measure::Binary => f64::from(random::uniform(stream) < first),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use statrs::distribution::{Continuous, Discrete, Normal, Poisson};

    use super::*;

    fn at(measure: Measure, value: f64, parameters: &[f64]) -> (f64, Vec<f64>) {
        let values: Vec<f64> = parameters.iter().flat_map(|&parameter| [parameter; WIDTH]).collect();
        let batch = Batch {
            parameters: Columns::new(&values, &[0, 1][..parameters.len()], WIDTH),
            rt: &[value; WIDTH],
            response: &[0.0; WIDTH],
        };
        let (mut log_density, mut gradient) = ([0.0; WIDTH], values.clone());
        Series(measure)
            .evaluate(&batch, Output { log_density: &mut log_density, gradient: Some(&mut gradient) });
        (log_density[5], gradient.into_iter().step_by(WIDTH).collect())
    }

    #[test]
    fn densities_and_gradients_are_right() {
        for (measure, value, parameters, expected) in [
            (Measure::Count, 0.0, vec![2.5], -2.5),
            (Measure::Count, 400.0, vec![380.0], Poisson::new(380.0).unwrap().ln_pmf(400)),
            (Measure::Real, -1.0, vec![0.5, 2.0], Normal::new(0.5, 2.0).unwrap().ln_pdf(-1.0)),
            (Measure::Binary, 0.0, vec![0.2], 0.8f64.ln()),
            (Measure::Binary, 1.0, vec![0.2], 0.2f64.ln()),
        ] {
            let (log_density, gradient) = at(measure, value, &parameters);
            assert_relative_eq!(log_density, expected, epsilon = 1e-10);
            for (index, slope) in gradient.into_iter().enumerate() {
                let [down, up] = [-1e-6, 1e-6].map(|step| {
                    let mut moved = parameters.clone();
                    moved[index] += step;
                    at(measure, value, &moved).0
                });
                assert_relative_eq!(slope, (up - down) / 2e-6, epsilon = 1e-6);
            }
        }
        assert_eq!([0.0, 3.0].map(|count| at(Measure::Count, count, &[0.0]).0), [0.0, f64::NEG_INFINITY]);
    }
}
