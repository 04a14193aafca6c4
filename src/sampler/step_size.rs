//! Tuning a step size towards an acceptance rate, by stochastic approximation on its logarithm.

use serde::{Deserialize, Serialize};

/// Gains fall like `count^-0.6` (Robbins & Monro 1951); the result is a running average of the iterates.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepSize {
    target: f64,
    log_largest: f64,
    log_current: f64,
    log_average: f64,
    count: f64,
}

impl StepSize {
    pub fn new(start: f64, largest: f64, target: f64) -> Self {
        Self {
            target,
            log_largest: largest.ln(),
            log_current: start.ln(),
            log_average: start.ln(),
            count: 0.0,
        }
    }

    pub fn get(&self) -> f64 {
        self.log_current.exp()
    }

    pub fn learn(&mut self, acceptance: f64) {
        self.count += 1.0;
        let miss = if acceptance.is_nan() { -self.target } else { acceptance - self.target };
        // Misses are small near a rate of one, so the gain grows there.
        let gain = 0.6 / (1.0 - self.target).sqrt() * (self.count + 2.0).powf(-0.6);
        self.log_current = (self.log_current + gain * miss).clamp(-20.0, self.log_largest);
        self.log_average += (self.log_current - self.log_average) * 2.0 / (self.count + 1.0);
    }

    /// Aims for a third as many rejections.
    pub fn tighten(&mut self) {
        self.target = 1.0 - (1.0 - self.target) / 3.0;
    }

    /// Settles on the average, from which any further learning starts afresh.
    pub fn settle(&mut self) {
        (self.log_current, self.count) = (self.log_average, 0.0);
    }
}
