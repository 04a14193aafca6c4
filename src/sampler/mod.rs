//! Samplers and optimisers of plain densities. They know no psychology.
//!
//! A kernel owns nothing: it takes a stream, a target, its tuning and a point, and says what happened.
//! Adaptation sits outside it, so a Gibbs sweep can change the target between steps.

pub mod curvature;
pub mod hamiltonian;
pub mod hmc;
pub mod mode;
pub mod nuts;
pub mod step_size;
pub mod stride;

/// A log density with a gradient.
pub trait Target {
    /// The log density, which may be minus infinity. Overwrites `gradient`.
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64;

    /// Whether the density drops to zero at walls, so that meeting one is no sign of a bad step.
    fn has_walls(&self) -> bool {
        false
    }

    fn point(&self, position: Vec<f64>) -> Point {
        let mut gradient = vec![0.0; position.len()];
        Point { log_density: self.evaluate(&position, &mut gradient), position, gradient }
    }
}

impl<F: Fn(&[f64], &mut [f64]) -> f64> Target for F {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        self(position, gradient)
    }
}

/// A position with its log density and gradient.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Point {
    pub position: Vec<f64>,
    pub log_density: f64,
    pub gradient: Vec<f64>,
}

impl Point {
    pub fn is_finite(&self) -> bool {
        self.log_density.is_finite() && self.gradient.iter().all(|slope| slope.is_finite())
    }
}

/// What one step of a kernel did.
#[derive(Debug, Clone, Copy, Default)]
pub struct Transition {
    /// The mean probability of accepting the states visited.
    pub acceptance: f64,
    pub evaluations: usize,
    pub divergent: bool,
}

#[cfg(test)]
mod tests;
