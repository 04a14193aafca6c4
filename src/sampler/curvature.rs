//! A target's curvature, by differences of its gradient.

use nalgebra::DMatrix;

use super::{Point, Target};

/// The step of a difference, as a share of the coordinate's spread.
const STEP: f64 = 1e-4;

/// Minus the Hessian at a point, given roughly each coordinate's spread. `None` if a neighbour is impossible.
pub fn measure(target: &dyn Target, point: &Point, spreads: &[f64]) -> Option<DMatrix<f64>> {
    let size = spreads.len();
    let mut curvature = DMatrix::zeros(size, size);
    for (column, spread) in spreads.iter().enumerate() {
        let (step, moved) = [STEP * spread, -STEP * spread].into_iter().find_map(|step| {
            let mut position = point.position.clone();
            position[column] += step;
            Some((step, target.point(position))).filter(|(_, moved)| moved.is_finite())
        })?;
        for row in 0..size {
            curvature[(row, column)] = (point.gradient[row] - moved.gradient[row]) / step;
        }
    }
    Some((&curvature + curvature.transpose()) * 0.5)
}

/// Passes the eigenvalues of a symmetric matrix through `repair`, in units of each coordinate's spread.
pub fn repaired(matrix: &DMatrix<f64>, spreads: &[f64], repair: impl Fn(f64) -> f64) -> Option<DMatrix<f64>> {
    let scales = DMatrix::from_fn(spreads.len(), spreads.len(), |row, column| spreads[row] * spreads[column]);
    let scaled =
        Some(matrix.component_mul(&scales)).filter(|scaled| scaled.iter().all(|value| value.is_finite()))?;
    let mut eigen = scaled.try_symmetric_eigen(f64::EPSILON, 100_000)?;
    eigen.eigenvalues.apply(|value| *value = repair(*value));
    Some(eigen.recompose().component_div(&scales))
}
