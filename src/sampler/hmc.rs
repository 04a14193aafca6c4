//! Plain Hamiltonian Monte Carlo (Neal 2011), with a trajectory of random length.

use super::hamiltonian::Hamiltonian;
use super::{Point, Transition};
use crate::math::interval::Interval;
use crate::math::random::{self, Stream};

/// A trajectory's duration is random within this share of the mean, so that no period of the target resonates.
const VARIATION: Interval = Interval::new(0.5, 1.5);
const MOST_STEPS: usize = 1024;

/// Under a metric that fits, a `duration` of pi / 2 gives an independent draw.
pub fn step(
    hamiltonian: &Hamiltonian<'_>,
    duration: f64,
    point: Point,
    stream: &mut Stream,
) -> (Point, Transition) {
    let steps = ((duration * VARIATION.at(random::uniform(stream)) / hamiltonian.step_size).round() as usize)
        .clamp(1, MOST_STEPS);
    let mut phase = hamiltonian.launch(point.clone(), stream);
    let (start, mut error) = (phase.energy(), 0.0);
    for evaluations in 1..=steps {
        phase = hamiltonian.leapfrog(&phase, 1.0);
        match hamiltonian.energy_error(&phase, start) {
            Ok(so_far) => error = so_far,
            Err(divergent) => {
                // Smaller steps would meet a wall just the same, so it must not shrink them without end.
                let acceptance = if divergent { 0.0 } else { 1.0 - 1.0 / evaluations as f64 };
                return (point, Transition { acceptance, evaluations, divergent });
            }
        }
    }
    let transition = Transition { acceptance: (-error).exp().min(1.0), evaluations: steps, divergent: false };
    (if random::accept(stream, -error) { phase.point } else { point }, transition)
}
