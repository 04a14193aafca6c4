//! Accumulators that have no density, and are simulated in steps of a millisecond.
//!
//! The step is part of each model: a boundary is looked for only after a whole one. The time of the crossing is uniform
//! within it, and a trial that has not ended after 20 s is an omission.

use rand::RngExt;

use super::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use crate::data::Outcome;
use crate::math::interval::Interval;
use crate::math::noise;
use crate::math::random::{self, Stream};

const STEP: f64 = 0.001;
const MOST_STEPS: usize = 20_000;
/// Noise is drawn for this many steps at once.
const BLOCK: usize = 64;
const ABILITIES: Abilities = Abilities { density: false, gradient: false, cdf: false, omissions: true };

fn ended(response: usize, t0: f64, step: usize, stream: &mut Stream) -> Outcome {
    Outcome::Response { response, rt: t0 + STEP * (step as f64 + random::uniform(stream)) }
}

/// The Lévy-flight accumulator (Voss et al. 2019): the DDM with symmetric stable noise.
pub struct Levy;

impl Observation for Levy {
    fn describe(&self) -> String {
        "Lévy-flight accumulator: a DDM in steps of 1 ms, whose noise is stable with index alpha and scale 1/sqrt(2)".into()
    }

    fn structure(&self) -> Structure {
        Structure::Boundaries
    }

    fn parameters(&self) -> Vec<Parameter> {
        let alpha = Parameter::new(
            "alpha",
            "stability of the noise",
            Interval::new(1.0, 2.0),
            Interval::new(1.1, 1.95),
        );
        super::ddm::Ddm.parameters().into_iter().take(4).chain([alpha]).collect()
    }

    fn abilities(&self) -> Abilities {
        ABILITIES
    }

    fn evaluate(&self, _: &Batch<'_>, output: Output<'_>) {
        output.log_density.fill(f64::NAN);
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        let (mut normals, mut precisions, mut seeds) = ([0.0; BLOCK], [0.0; BLOCK], [0; BLOCK]);
        let mut trial = |[v, a, w, t0, alpha]: [f64; 5]| {
            let (mut position, scale) = (w * a, STEP.powf(1.0 / alpha));
            for first in (0..MOST_STEPS).step_by(BLOCK) {
                stream.fill(&mut seeds);
                noise::fill_normal(&mut normals, stream);
                noise::stable_precisions(alpha, &seeds, &mut precisions);
                normals
                    .iter_mut()
                    .zip(&precisions)
                    .for_each(|(step, precision)| *step = v * STEP + scale * *step / precision.sqrt());
                let crosses = |step: &f64| {
                    position += step;
                    position <= 0.0 || position >= a
                };
                if let Some(step) = normals.iter().position(crosses) {
                    return ended((position <= 0.0).into(), t0, first + step, stream);
                }
            }
            Outcome::Omission
        };
        for (at, outcome) in outcomes.iter_mut().enumerate() {
            *outcome = trial(std::array::from_fn(|column| parameters.column(column)[at]));
        }
    }
}

/// The leaky competing accumulator (Usher & McClelland 2001).
pub struct Leaky;

impl Observation for Leaky {
    fn describe(&self) -> String {
        "LCA: in steps of 1 ms, each accumulator gains v, loses leak times itself and inhibition times the others, has noise 1, and runs from a floor of 0 to a".into()
    }

    fn structure(&self) -> Structure {
        Structure::Race
    }

    fn parameters(&self) -> Vec<Parameter> {
        let rate = |name, meaning, range, low, high| Parameter {
            unit: "/s",
            ..Parameter::new(name, meaning, range, Interval::new(low, high))
        };
        vec![
            rate("v", "input", Interval::REAL, 0.0, 6.0),
            Parameter::new("a", "threshold", Interval::POSITIVE, Interval::new(0.4, 2.0)),
            rate("leak", "leak", Interval::POSITIVE, 0.3, 6.0),
            rate("inhibition", "inhibition by the others", Interval::POSITIVE, 0.3, 6.0),
            Parameter::NON_DECISION_TIME,
        ]
    }

    fn abilities(&self) -> Abilities {
        ABILITIES
    }

    fn evaluate(&self, _: &Batch<'_>, output: Output<'_>) {
        output.log_density.fill(f64::NAN);
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        let count = parameters.count() / 5;
        let mut normals = vec![0.0; BLOCK * count];
        let mut trial = |sets: Vec<[f64; 5]>| {
            let mut levels = vec![0.0f64; count];
            for first in (0..MOST_STEPS).step_by(BLOCK) {
                noise::fill_normal(&mut normals, stream);
                for (step, normals) in normals.chunks(count).enumerate() {
                    let (sum, mut leader) = (levels.iter().sum::<f64>(), (0, 0.0));
                    for (own, (level, [v, a, leak, inhibition, _], normal)) in
                        itertools::izip!(&mut levels, &sets, normals).enumerate()
                    {
                        *level = (*level
                            + STEP * (v - leak * *level - inhibition * (sum - *level))
                            + STEP.sqrt() * normal)
                            .max(0.0);
                        leader = if *level - a > leader.1 { (own, *level - a) } else { leader };
                    }
                    if leader.1 > 0.0 {
                        return ended(leader.0, sets[leader.0][4], first + step, stream);
                    }
                }
            }
            Outcome::Omission
        };
        for (at, outcome) in outcomes.iter_mut().enumerate() {
            *outcome = trial(
                (0..count)
                    .map(|own| std::array::from_fn(|column| parameters.column(5 * own + column)[at]))
                    .collect(),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::Key;
    use crate::math::stats::mean;

    /// The share of first responses, and the mean RT.
    fn simulated(family: &dyn Observation, parameters: &[f64]) -> (f64, f64) {
        const COUNT: usize = 8000;
        let (values, sources): (Vec<_>, Vec<_>) =
            (parameters.iter().flat_map(|&value| [value; COUNT]).collect(), (0..parameters.len()).collect());
        let mut outcomes = vec![Outcome::Missing; COUNT];
        family.simulate(&Columns::new(&values, &sources, COUNT), &mut Key::new(1).stream(), &mut outcomes);
        let average = |of: fn(&Outcome) -> f64| mean(&outcomes.iter().map(of).collect::<Vec<_>>());
        (average(|own| f64::from(own.response() == Some(0))), average(|own| own.rt().unwrap()))
    }

    /// Looking only after each step moves a boundary out by this much (Siegmund 1979).
    const OVERSHOOT: f64 = 0.5826 * 0.031_622_8;

    #[test]
    fn normal_noise_gives_the_ddm_and_cauchy_noise_its_exit_time() {
        let ((upper, rt), half) = (simulated(&Levy, &[1.0, 1.5, 0.5, 0.3, 2.0]), 0.75 + OVERSHOOT);
        assert!(
            (upper - 1.0 / (1.0 + (-2.0 * half).exp())).abs() < 0.015
                && (rt - 0.3 - half * half.tanh()).abs() < 0.015,
            "{upper} {rt}"
        );
        // A Cauchy process of unit scale leaves (-r, r) from its middle after a mean time of r (Getoor 1961).
        let (upper, rt) = simulated(&Levy, &[0.0, 1.0, 0.5, 0.0, 1.0]);
        assert!((upper - 0.5).abs() < 0.02 && (rt - 0.5 * 2f64.sqrt()).abs() < 0.025, "{upper} {rt}");
    }

    #[test]
    fn a_lone_accumulator_is_a_reflected_diffusion_and_inhibition_helps_the_stronger() {
        let (_, rt) = simulated(&Leaky, &[0.0, 0.8, 0.0, 0.0, 0.2]);
        assert!((rt - 0.2 - (0.8 + 2.0 * OVERSHOOT).powi(2)).abs() < 0.025, "{rt}");
        let [free, inhibited, leaky] = [(0.0, 0.0), (0.0, 6.0), (2.0, 0.0)].map(|(leak, inhibition)| {
            simulated(&Leaky, &[3.0, 1.5, leak, inhibition, 0.2, 2.0, 1.5, leak, inhibition, 0.2])
        });
        assert!(inhibited.0 > free.0 + 0.01 && leaky.1 > free.1 + 0.1, "{free:?} {inhibited:?} {leaky:?}");
    }
}
