//! Random-walk proposals whose size and shape are tuned by their acceptance (Vihola 2012).

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::math::random::{self, Stream};

/// A step's length is within this share of the shape's. Short steps would be wasted.
const SPREAD: f64 = 0.3;
const ACCEPTANCE: f64 = 0.33;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stride {
    shape: DMatrix<f64>,
    /// The direction of the last step, before it was shaped.
    last: DVector<f64>,
    count: f64,
}

impl Stride {
    pub fn new(sizes: Vec<f64>) -> Self {
        let last = DVector::from_vec(sizes);
        Self { shape: DMatrix::from_diagonal(&last), last, count: 0.0 }
    }

    /// A step from a symmetric law.
    pub fn draw(&mut self, stream: &mut Stream) -> DVector<f64> {
        self.last = DVector::from_vec(random::normals(stream, self.last.len())).normalize();
        &self.shape * &self.last * (1.0 + SPREAD * random::normal(stream))
    }

    /// Stretches or shrinks the shape along the last step.
    pub fn learn(&mut self, acceptance: f64) {
        self.count += 1.0;
        let gain = (self.last.len() as f64 * self.count.min(400.0).powf(-0.55)).min(0.7);
        let along = &self.shape * &self.last;
        self.shape.ger((gain * (acceptance - ACCEPTANCE)).exp_m1(), &along, &self.last, 1.0);
    }
}
