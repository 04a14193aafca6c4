//! Symmetric banded matrices, and normal laws with a banded precision.
//!
//! One storage serves the diagonal, dense and block cases, which differ only in their bandwidth. The
//! last few rows may be full, for values that all blocks share; a Cholesky factor has the same shape.

use std::ops::Range;

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::normal::LN_SQRT_2PI;
use super::random::{self, Stream};
use super::stats::{add_scaled, difference, dot};

/// A symmetric matrix, stored as the rows of its lower band.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Banded {
    size: usize,
    bandwidth: usize,
    /// The number of rows before the full ones.
    banded: usize,
    values: Vec<f64>,
}

impl Banded {
    pub fn zeros(size: usize, bandwidth: usize) -> Self {
        Self::with_border(size, bandwidth, 0)
    }

    /// Zeros, of which the last `border` rows are full.
    pub fn with_border(size: usize, bandwidth: usize, border: usize) -> Self {
        let (bandwidth, banded) = (bandwidth.min(size.saturating_sub(1)), size - border);
        Self { size, bandwidth, banded, values: vec![0.0; banded * (bandwidth + 1) + border * size] }
    }

    pub fn bandwidth(&self) -> usize {
        self.bandwidth
    }

    pub fn scaled(mut self, factor: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value *= factor);
        self
    }

    pub fn diagonal(values: Vec<f64>) -> Self {
        Self { size: values.len(), bandwidth: 0, banded: values.len(), values }
    }

    pub fn from_dense(matrix: &DMatrix<f64>) -> Self {
        let mut banded = Self::zeros(matrix.nrows(), matrix.nrows());
        banded.add_block(0, 0, matrix);
        banded
    }

    pub fn to_dense(&self) -> DMatrix<f64> {
        DMatrix::from_fn(self.size, self.size, |row, column| self.get(row, column))
    }

    fn first(&self, row: usize) -> usize {
        if row < self.banded { row.saturating_sub(self.bandwidth) } else { 0 }
    }

    fn place(&self, row: usize, column: usize) -> usize {
        if row < self.banded {
            (row + 1) * self.bandwidth + column
        } else {
            self.banded * (self.bandwidth + 1) + (row - self.banded) * self.size + column
        }
    }

    /// The part of a row from `from` up to `to`, both within the lower band.
    fn span(&self, row: usize, from: usize, to: usize) -> &[f64] {
        &self.values[self.place(row, from)..self.place(row, to)]
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        let (row, column) = (row.max(column), row.min(column));
        if column < self.first(row) { 0.0 } else { self.values[self.place(row, column)] }
    }

    /// Adds to an entry of the lower band; entries outside it are left out.
    pub fn add(&mut self, row: usize, column: usize, value: f64) {
        if (self.first(row)..=row).contains(&column) {
            let place = self.place(row, column);
            self.values[place] += value;
        }
    }

    /// Adds the part of a block that falls in the lower band.
    pub fn add_block(&mut self, top: usize, left: usize, block: &DMatrix<f64>) {
        for row in 0..block.nrows() {
            for column in 0..block.ncols() {
                self.add(top + row, left + column, block[(row, column)]);
            }
        }
    }

    /// Adds `diag(scales) other diag(scales)`, as far as both matrices reach.
    pub fn add_rescaled(&mut self, other: &Self, scales: impl Fn(usize) -> f64) {
        for row in 0..other.size.min(self.size) {
            for column in other.first(row)..=row {
                self.add(row, column, scales(row) * scales(column) * other.values[other.place(row, column)]);
            }
        }
    }

    /// The terms of `x' A x / 2` in these entries, alone or with those from `shared` on.
    pub fn half_form(&self, entries: Range<usize>, shared: usize, x: impl Fn(usize) -> f64) -> f64 {
        let entries = entries.start..entries.end.min(self.size);
        let own = entries.clone().map(|row| {
            x(row) * (self.along(row, entries.start..row, &x) + 0.5 * self.get(row, row) * x(row))
        });
        own.chain(
            (shared.max(entries.end)..self.size).map(|row| x(row) * self.along(row, entries.clone(), &x)),
        )
        .sum()
    }

    /// The sum of a row's entries left of the diagonal in these columns, each times its `x`.
    pub fn along(&self, row: usize, columns: Range<usize>, x: impl Fn(usize) -> f64) -> f64 {
        (columns.start.max(self.first(row))..columns.end)
            .map(|column| self.values[self.place(row, column)] * x(column))
            .sum()
    }

    /// The product with a vector.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.size];
        for row in 0..self.size {
            let first = self.first(row);
            product[row] = dot(self.span(row, first, row + 1), &vector[first..]);
            add_scaled(&mut product[first..row], vector[row], self.span(row, first, row));
        }
        product
    }

    /// The Cholesky factor, if the matrix is positive definite.
    pub fn factor(mut self) -> Option<Factor> {
        for row in 0..self.size {
            for column in self.first(row)..=row {
                let first = self.first(row).max(self.first(column));
                let place = self.place(row, column);
                let rest =
                    self.values[place] - dot(self.span(row, first, column), self.span(column, first, column));
                self.values[place] = if column < row {
                    rest / self.values[self.place(column, column)]
                } else if rest > 0.0 && rest.is_finite() {
                    rest.sqrt()
                } else {
                    return None;
                };
            }
        }
        Some(Factor(self))
    }
}

/// The lower triangle `L` of a matrix `L L'`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Factor(Banded);

impl Factor {
    pub fn identity(size: usize) -> Self {
        Self(Banded::diagonal(vec![1.0; size]))
    }

    /// `ln det L`.
    pub fn log_determinant(&self) -> f64 {
        (0..self.0.size).map(|row| self.0.get(row, row).ln()).sum()
    }

    /// Replaces `x` by `inverse(L) x`.
    pub fn solve_lower(&self, x: &mut [f64]) {
        for row in 0..self.0.size {
            let first = self.0.first(row);
            let span = self.0.span(row, first, row + 1);
            x[row] = (x[row] - dot(span, &x[first..row])) / span[row - first];
        }
    }

    /// Replaces `x` by `inverse(L') x`.
    pub fn solve_upper(&self, x: &mut [f64]) {
        for row in (0..self.0.size).rev() {
            let first = self.0.first(row);
            let span = self.0.span(row, first, row + 1);
            x[row] /= span[row - first];
            let solved = x[row];
            add_scaled(&mut x[first..row], -solved, span);
        }
    }

    /// Replaces `x` by `inverse(L L') x`.
    pub fn solve(&self, x: &mut [f64]) {
        self.solve_lower(x);
        self.solve_upper(x);
    }

    /// `L' x`.
    pub fn times_upper(&self, x: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.0.size];
        for row in 0..self.0.size {
            let first = self.0.first(row);
            add_scaled(&mut product[first..=row], x[row], self.0.span(row, first, row + 1));
        }
        product
    }

    /// `L x`.
    pub fn times_lower(&self, x: &[f64]) -> Vec<f64> {
        (0..self.0.size)
            .map(|row| dot(self.0.span(row, self.0.first(row), row + 1), &x[self.0.first(row)..]))
            .collect()
    }

    /// A square on the diagonal.
    pub fn block(&self, span: Range<usize>) -> Self {
        let mut block = Banded::zeros(span.len(), span.len());
        span.clone().for_each(|row| {
            (span.start..=row)
                .for_each(|column| block.add(row - span.start, column - span.start, self.0.get(row, column)))
        });
        Self(block)
    }

    /// Adds the part of `L' x` over `columns` that comes from later entries of `x`, those from `first` on.
    pub fn add_upper_coupling(&self, columns: Range<usize>, first: usize, later: &[f64], sum: &mut [f64]) {
        for (row, &value) in (first..).zip(later) {
            let from = columns.start.max(self.0.first(row)).min(columns.end);
            if from < columns.end {
                add_scaled(&mut sum[from - columns.start..], value, self.0.span(row, from, columns.end));
            }
        }
    }

    /// `inverse(L L')`.
    pub fn inverse(&self) -> DMatrix<f64> {
        let size = self.0.size;
        let mut inverse = DMatrix::identity(size, size);
        inverse.as_mut_slice().chunks_mut(size.max(1)).for_each(|column| self.solve(column));
        inverse
    }
}

/// A multivariate normal law, held by its precision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gaussian {
    pub mean: Vec<f64>,
    pub precision: Banded,
    pub factor: Factor,
    log_peak: f64,
}

impl Gaussian {
    /// `None` unless the precision is positive definite.
    pub fn new(mean: Vec<f64>, precision: Banded) -> Option<Self> {
        let factor = precision.clone().factor()?;
        let log_peak = factor.log_determinant() - mean.len() as f64 * LN_SQRT_2PI;
        Some(Self { mean, precision, factor, log_peak })
    }

    /// The law with density proportional to `exp(pull' x - x' precision x / 2)`.
    pub fn from_pull(pull: Vec<f64>, precision: Banded) -> Option<Self> {
        let mut law = Self::new(pull, precision)?;
        law.factor.solve(&mut law.mean);
        Some(law)
    }

    pub fn size(&self) -> usize {
        self.mean.len()
    }

    /// The standard normal vector that stands for the leading coordinates of a point.
    pub fn whiten(&self, point: &[f64]) -> Vec<f64> {
        self.factor.times_upper(&difference(point, &self.mean))
    }

    /// The point that a standard normal vector stands for.
    pub fn colour(&self, mut standard: Vec<f64>) -> Vec<f64> {
        self.factor.solve_upper(&mut standard);
        add_scaled(&mut standard, 1.0, &self.mean);
        standard
    }

    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        self.colour(random::normals(stream, self.size()))
    }

    /// The log density at the mean.
    pub fn log_peak(&self) -> f64 {
        self.log_peak
    }

    /// The log density of the leading coordinates of a point.
    pub fn log_density(&self, point: &[f64]) -> f64 {
        let standard = self.whiten(point);
        self.log_peak - 0.5 * dot(&standard, &standard)
    }

    /// The same, adding its gradient to `gradient`.
    pub fn log_density_with(&self, point: &[f64], gradient: &mut [f64]) -> f64 {
        let deviation = difference(point, &self.mean);
        let pull = self.precision.times(&deviation);
        add_scaled(gradient, -1.0, &pull);
        self.log_peak - 0.5 * dot(&pull, &deviation)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use nalgebra::DVector;

    use super::*;
    use crate::math::random::Key;

    #[test]
    fn every_bandwidth_agrees_with_dense_algebra() {
        let mut stream = Key::new(1).stream();
        for (bandwidth, border) in itertools::iproduct!(0..7, 0..3) {
            let mut banded = Banded::with_border(6, bandwidth, border);
            banded.add_block(0, 0, &DMatrix::from_vec(6, 6, random::normals(&mut stream, 36)));
            banded.add_rescaled(&Banded::diagonal(vec![1.0; 6]), |_| 4.0);
            let (dense, x) = (banded.to_dense(), DVector::from_vec(random::normals(&mut stream, 6)));
            assert_relative_eq!(DVector::from_vec(banded.times(x.as_slice())), &dense * &x, epsilon = 1e-12);
            let law = Gaussian::new(vec![0.0; 6], banded).unwrap();
            assert_relative_eq!(law.factor.inverse() * &dense, DMatrix::identity(6, 6), epsilon = 1e-12);
            let expected = 0.5 * (dense.determinant().ln() - x.dot(&(&dense * &x))) - 6.0 * LN_SQRT_2PI;
            assert_relative_eq!(law.log_density(x.as_slice()), expected, epsilon = 1e-10);
            assert_relative_eq!(law.log_density_with(x.as_slice(), &mut [0.0; 6]), expected, epsilon = 1e-10);
            assert_relative_eq!(DVector::from_vec(law.colour(law.whiten(x.as_slice()))), x, epsilon = 1e-12);
        }
    }
}
