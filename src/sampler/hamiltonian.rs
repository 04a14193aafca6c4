//! Hamiltonian dynamics: the leapfrog integrator under a diagonal, block or dense metric.
//!
//! With the metric `L L'`, momenta are kept as `inverse(L) p`. They are then standard normal, and lengths
//! and angles are the ordinary ones.

use super::{Point, Target};
use crate::math::banded::Factor;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, dot};

/// An energy error above this is a divergence.
const LARGEST_ERROR: f64 = 1000.0;

pub struct Hamiltonian<'a> {
    pub target: &'a dyn Target,
    /// The factor of a matrix close to the target's precision.
    pub metric: &'a Factor,
    pub step_size: f64,
}

/// A point with a momentum.
#[derive(Debug, Clone)]
pub struct Phase {
    pub point: Point,
    pub momentum: Vec<f64>,
    force: Vec<f64>,
}

impl Phase {
    pub fn energy(&self) -> f64 {
        0.5 * dot(&self.momentum, &self.momentum) - self.point.log_density
    }
}

impl Hamiltonian<'_> {
    fn force(&self, point: &Point) -> Vec<f64> {
        let mut force = point.gradient.clone();
        self.metric.solve_lower(&mut force);
        force
    }

    /// Gives a point a fresh momentum.
    pub fn launch(&self, point: Point, stream: &mut Stream) -> Phase {
        Phase { momentum: random::normals(stream, point.position.len()), force: self.force(&point), point }
    }

    /// One leapfrog step, forward if `direction` is 1 and backward if it is -1.
    pub fn leapfrog(&self, from: &Phase, direction: f64) -> Phase {
        let step = direction * self.step_size;
        let mut momentum = from.momentum.clone();
        add_scaled(&mut momentum, 0.5 * step, &from.force);
        let mut position: Vec<f64> = momentum.iter().map(|momentum| step * momentum).collect();
        self.metric.solve_upper(&mut position);
        add_scaled(&mut position, 1.0, &from.point.position);
        let point = self.target.point(position);
        let force = self.force(&point);
        add_scaled(&mut momentum, 0.5 * step, &force);
        Phase { point, momentum, force }
    }

    /// The energy gained since the start. If the trajectory must stop, the error says whether it diverged.
    pub fn energy_error(&self, phase: &Phase, start: f64) -> Result<f64, bool> {
        let error = phase.energy() - start;
        if error < LARGEST_ERROR {
            Ok(error)
        } else {
            Err(!(self.target.has_walls() && phase.point.log_density == f64::NEG_INFINITY))
        }
    }
}
