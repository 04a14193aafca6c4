//! Matrices, their product, and the reuse of their memory.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Its values run row after row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    pub values: Vec<f32>,
    pub columns: usize,
}

/// Some rows of a matrix, or their transpose.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    columns: usize,
    transposed: bool,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { values: vec![0.0; rows * columns], columns }
    }

    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f32) -> Self {
        Self { values: (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect(), columns }
    }

    pub fn rows(&self) -> usize {
        self.values.len().checked_div(self.columns).unwrap_or(0)
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.rows(), self.columns]
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        self.part_mut(row..row + 1)
    }

    pub(super) fn part(&self, rows: Range<usize>) -> View<'_> {
        let values = &self.values[rows.start * self.columns..rows.end * self.columns];
        View { values, columns: self.columns, transposed: false }
    }

    pub(super) fn part_mut(&mut self, rows: Range<usize>) -> &mut [f32] {
        &mut self.values[rows.start * self.columns..rows.end * self.columns]
    }

    pub(super) fn view(&self) -> View<'_> {
        self.part(0..self.rows())
    }

    pub fn add(&mut self, other: &Self) {
        add(&mut self.values, &other.values);
    }
}

pub(super) fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

impl View<'_> {
    pub fn transposed(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The number of rows and of columns, each with its stride.
    fn axes(self) -> [(usize, isize); 2] {
        let rows = (self.values.len().checked_div(self.columns).unwrap_or(0), self.columns as isize);
        if self.transposed { [(self.columns, 1), rows] } else { [rows, (self.columns, 1)] }
    }

    pub fn times(self, other: Self) -> Matrix {
        let mut product = Matrix::zeros(self.axes()[0].0, other.axes()[1].0);
        add_product(&mut product.values, self, other);
        product
    }
}

/// Adds `left * right` to the rows in `sums`.
#[allow(unsafe_code)]
pub(super) fn add_product(sums: &mut [f32], left: View<'_>, right: View<'_>) {
    let ([(rows, left_row), (inner, left_column)], [(shared, right_row), (columns, right_column)]) =
        (left.axes(), right.axes());
    if left.values.is_empty() || right.values.is_empty() {
        return;
    }
    assert!(inner == shared && sums.len() == rows * columns, "the shapes of a product disagree");
    // SAFETY: each view's axes span no more than its slice, `sums` has the product's size, and as it is borrowed
    // mutably it overlaps neither factor.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            inner,
            sums.as_mut_ptr(),
            1,
            columns as isize,
            true,
            left.values.as_ptr(),
            left_column,
            left_row,
            right.values.as_ptr(),
            right_column,
            right_row,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

/// Memory that outlives one pass. Large blocks that are freed go back to the system, and are slow to get again.
#[derive(Debug, Default)]
pub struct Room(Vec<Vec<f32>>);

impl Room {
    /// An empty vector with at least this capacity.
    pub(super) fn take(&mut self, length: usize) -> Vec<f32> {
        let at =
            self.0.partition_point(|spare| spare.capacity() < length).min(self.0.len().saturating_sub(1));
        let mut values = if self.0.is_empty() { Vec::new() } else { self.0.remove(at) };
        values.reserve_exact(length);
        values
    }

    pub fn zeros(&mut self, rows: usize, columns: usize) -> Matrix {
        let mut values = self.take(rows * columns);
        values.resize(rows * columns, 0.0);
        Matrix { values, columns }
    }

    /// Takes back a matrix that it gave.
    pub(super) fn keep(&mut self, Matrix { mut values, .. }: Matrix) {
        values.clear();
        self.0.insert(self.0.partition_point(|spare| spare.capacity() < values.capacity()), values);
    }
}
