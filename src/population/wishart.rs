//! The inverse-Wishart law.

use std::f64::consts::{LN_2, PI};

use nalgebra::DMatrix;

use super::{Covariance, Scatter};
use crate::math::random::{self, Stream};

#[derive(Debug, Clone)]
pub struct InverseWishart {
    pub df: f64,
    pub scale: DMatrix<f64>,
}

impl InverseWishart {
    /// The posterior after normal vectors of known mean.
    pub fn given(&self, scatter: &Scatter) -> Self {
        Self { df: self.df + scatter.count, scale: &self.scale + &scatter.products }
    }

    /// A draw by Bartlett's decomposition, arranged to give the Cholesky factor directly.
    pub fn draw(&self, stream: &mut Stream) -> Option<Covariance> {
        let size = self.scale.nrows();
        let bartlett = DMatrix::from_fn(size, size, |row, column| match row.cmp(&column) {
            std::cmp::Ordering::Less => 0.0,
            std::cmp::Ordering::Equal => {
                (2.0 * random::gamma(stream, 0.5 * (self.df - (size - 1 - row) as f64))).sqrt()
            }
            std::cmp::Ordering::Greater => random::normal(stream),
        });
        let inverse = bartlett.solve_lower_triangular(&DMatrix::identity(size, size))?;
        Covariance::from_factor(self.scale.clone().cholesky()?.unpack() * inverse)
    }

    /// The log of the constant of the density.
    pub fn log_normaliser(&self) -> Option<f64> {
        let log_determinant = Covariance::from_matrix(self.scale.clone())?.log_determinant();
        Some(Self::log_constant(self.df, self.scale.nrows()) + 0.5 * self.df * log_determinant)
    }

    /// The log of the constant of the density, apart from the scale's determinant.
    pub fn log_constant(df: f64, size: usize) -> f64 {
        let gammas: f64 = (0..size).map(|index| libm::lgamma(0.5 * (df - index as f64))).sum();
        let size = size as f64;
        -0.5 * df * size * LN_2 - 0.25 * size * (size - 1.0) * PI.ln() - gammas
    }
}
