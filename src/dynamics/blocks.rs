//! Vectors that move from block to block: a polynomial trend, plus noise that may persist.
//!
//! ```text
//! x[t] = lasting + sum over k of basis[t][k] * trend[k] + e[t]
//! e[1] ~ N(0, covariance),    e[t] ~ N(persistence * e[t - 1], covariance)
//! ```
//!
//! with `persistence` acting entry by entry (Gunawan et al. 2022). Given those, the blocks are jointly normal,
//! with a block-tridiagonal precision.

use nalgebra::{DMatrix, DVector};

use crate::math::banded::Banded;

/// The shape of a path: its blocks, its entries, and the powers of time in its trend.
#[derive(Debug, Clone)]
pub struct Course {
    /// The number of entries that move.
    pub width: usize,
    pub powers: Vec<i32>,
    /// A row for each block and a column for each power.
    pub basis: DMatrix<f64>,
}

impl Course {
    /// Time runs from 1 if `raw`, and otherwise from -1 to 1.
    pub fn new(blocks: usize, width: usize, powers: Vec<i32>, raw: bool) -> Self {
        let time = |block: usize| {
            if raw { block as f64 + 1.0 } else { 2.0 * block as f64 / (blocks - 1) as f64 - 1.0 }
        };
        Self {
            width,
            basis: DMatrix::from_fn(blocks, powers.len(), |block, term| time(block).powi(powers[term])),
            powers,
        }
    }

    pub fn blocks(&self) -> usize {
        self.basis.nrows()
    }

    /// The number of values in a path.
    pub fn size(&self) -> usize {
        self.blocks() * self.width
    }

    /// The trend's value, with a column for each block. `trend` has `width` values for each power.
    pub fn trend(&self, trend: &[f64]) -> DMatrix<f64> {
        DMatrix::from_column_slice(self.width, self.powers.len(), trend) * self.basis.transpose()
    }

    /// How far from its diagonal a path's precision reaches.
    pub fn bandwidth(&self, persists: bool) -> usize {
        (1 + usize::from(persists)) * self.width - 1
    }

    /// The precision of a path's noise. With no `persistence`, blocks are independent.
    pub fn precision(&self, innovation: &DMatrix<f64>, persistence: &[f64]) -> Banded {
        let mut precision = Banded::zeros(self.size(), self.bandwidth(!persistence.is_empty()));
        let kept = |index: usize| persistence.get(index).copied().unwrap_or(0.0);
        let cross = innovation.map_with_location(|_, column, value| -value * kept(column));
        let inner =
            innovation.map_with_location(|row, column, value| value * (1.0 + kept(row) * kept(column)));
        for block in 0..self.blocks() {
            let at = block * self.width;
            precision.add_block(at, at, if block + 1 < self.blocks() { &inner } else { innovation });
            if block > 0 {
                precision.add_block(at, at - self.width, &cross);
            }
        }
        precision
    }

    /// The path that is one entry's weight in every block, and zero elsewhere.
    pub fn direction(&self, entry: usize, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        (0..self.size())
            .map(|at| if at % self.width == entry { weight(at / self.width) } else { 0.0 })
            .collect()
    }
}

/// The independent steps of noise that has a column for each block.
pub fn innovations(noise: &DMatrix<f64>, persistence: &[f64]) -> DMatrix<f64> {
    noise.map_with_location(|entry, block, value| match persistence.get(entry) {
        Some(kept) if block > 0 => value - kept * noise[(entry, block - 1)],
        _ => value,
    })
}

/// The noise that independent steps add up to.
pub fn accumulated(mut steps: DMatrix<f64>, persistence: &[f64]) -> DMatrix<f64> {
    for (block, (entry, kept)) in itertools::iproduct!(1..steps.ncols(), persistence.iter().enumerate()) {
        steps[(entry, block)] += kept * steps[(entry, block - 1)];
    }
    steps
}

/// Turns a gradient by the noise into one by its steps, and adds that by the persistences to `by_persistence`.
pub fn accumulated_slopes(
    mut slopes: DMatrix<f64>,
    noise: &DMatrix<f64>,
    persistence: &[f64],
    by_persistence: &mut [f64],
) -> DMatrix<f64> {
    for (block, (entry, kept)) in
        itertools::iproduct!((1..noise.ncols()).rev(), persistence.iter().enumerate())
    {
        by_persistence[entry] += slopes[(entry, block)] * noise[(entry, block - 1)];
        slopes[(entry, block - 1)] += kept * slopes[(entry, block)];
    }
    slopes
}

/// The likelihood of the persistences, as the precision and the pull of a normal one.
pub fn persistence_likelihood(
    noises: &[DMatrix<f64>],
    innovation: &DMatrix<f64>,
) -> (DMatrix<f64>, DVector<f64>) {
    let (mut squares, mut products) = (0.0 * innovation, 0.0 * innovation);
    for noise in noises {
        let (before, after) = (noise.columns(0, noise.ncols() - 1), noise.columns(1, noise.ncols() - 1));
        squares += before * before.transpose();
        products += after * before.transpose();
    }
    (innovation.component_mul(&squares), (innovation * products).diagonal())
}
