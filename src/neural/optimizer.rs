//! SOAP (Vyas et al. 2024): Adam in the eigenvectors of the covariances of a layer's gradient, by rows and by columns.

use nalgebra::DMatrix;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::matrix::{Matrix, View};

const MOMENTUM: f32 = 0.95;
const MEMORY: f32 = 0.99;
/// The eigenvectors are brought up to date once in this many steps, and more often at first.
const REFRESH: usize = 32;
/// A gradient is cut to this many times the usual length, and a step to this many times the usual size.
const LONGEST: f32 = 2.5;

/// The covariance on one side of a gradient, and its eigenvectors as columns.
#[derive(Clone, Serialize, Deserialize)]
struct Side {
    covariance: Matrix,
    axes: Matrix,
}

impl Side {
    fn new(size: usize) -> Self {
        let axes = Matrix::from_fn(size, size, |row, column| f32::from(row == column));
        Self { covariance: Matrix::zeros(size, size), axes }
    }

    fn learn(&mut self, gradient: View<'_>) {
        self.covariance.values.iter_mut().for_each(|value| *value *= MEMORY);
        super::matrix::add_product(&mut self.covariance.values, gradient, gradient.transposed());
    }

    /// One step of orthogonal iteration, which keeps each axis in its place.
    fn refresh(&mut self) {
        let (size, product) = (self.axes.columns, self.covariance.view().times(self.axes.view()));
        let top = product.values.iter().fold(f32::MIN_POSITIVE, |top, value| top.max(value.abs()));
        let entry = |row: usize, column: usize| {
            f64::from(product.row(row)[column] / top) + 1e-7 * f64::from(self.axes.row(row)[column])
        };
        let axes = DMatrix::from_fn(size, size, entry).qr().q();
        self.axes = Matrix::from_fn(size, size, |row, column| {
            if axes[(row, column)].abs() > 1e-12 { axes[(row, column)] as f32 } else { 0.0 }
        });
    }
}

/// The state of one layer. Its moments are in the axes of its sides.
#[derive(Clone, Serialize, Deserialize)]
struct Moments {
    sides: [Side; 2],
    first: Matrix,
    second: Matrix,
}

impl Moments {
    fn turned(&self, matrix: &Matrix) -> Matrix {
        self.sides[0].axes.view().transposed().times(matrix.view()).view().times(self.sides[1].axes.view())
    }

    fn turned_back(&self, matrix: &Matrix) -> Matrix {
        self.sides[0].axes.view().times(matrix.view()).view().times(self.sides[1].axes.view().transposed())
    }

    fn step(&mut self, weights: &mut Matrix, gradient: &Matrix, rate: f32, age: usize) {
        if age.is_multiple_of(2) {
            self.sides[0].learn(gradient.view());
            self.sides[1].learn(gradient.view().transposed());
        }
        if age.is_multiple_of(REFRESH) || age.is_power_of_two() {
            let first = self.turned_back(&self.first);
            self.sides.iter_mut().for_each(Side::refresh);
            self.first = self.turned(&first);
        }
        let [first_share, second_share] =
            [MOMENTUM, MEMORY].map(|kept| 1.0 - kept.powi(age.min(10_000) as i32));
        let mut step = self.turned(gradient);
        for (own, first, second) in
            itertools::izip!(&mut step.values, &mut self.first.values, &mut self.second.values)
        {
            *first += (1.0 - MOMENTUM) * (*own - *first);
            *second += (1.0 - MEMORY) * (*own * *own + 1e-16 - *second);
            *own =
                -rate * (*first / (first_share * (*second / second_share).sqrt())).clamp(-LONGEST, LONGEST);
        }
        weights.add(&self.turned_back(&step));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Optimizer {
    layers: Vec<Moments>,
    age: usize,
    /// The usual length of a gradient.
    length: f32,
}

impl Optimizer {
    pub fn new(weights: &[Matrix]) -> Self {
        let layer = |weights: &Matrix| {
            let zeros = Matrix::zeros(weights.rows(), weights.columns);
            Moments { sides: weights.shape().map(Side::new), first: zeros.clone(), second: zeros }
        };
        Self { layers: weights.iter().map(layer).collect(), age: 0, length: f32::INFINITY }
    }

    /// A gradient that is not finite is passed over.
    pub fn step(&mut self, weights: &mut [Matrix], gradients: &mut [Matrix], rate: f32) {
        let length =
            gradients.iter().flat_map(|own| &own.values).map(|slope| slope * slope).sum::<f32>().sqrt();
        if !length.is_normal() {
            return;
        }
        let kept = length.min(LONGEST * self.length);
        self.length = if self.age == 0 { length } else { 0.95 * self.length + 0.05 * kept };
        self.age += 1;
        (&mut self.layers, weights, gradients).into_par_iter().with_max_len(1).for_each(
            |(moments, weights, gradient)| {
                gradient.values.iter_mut().for_each(|slope| *slope *= kept / length);
                moments.step(weights, gradient, rate, self.age);
            },
        );
    }
}
