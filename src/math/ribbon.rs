//! Long symmetric matrices with a narrow band, as Markov paths have, and their `L D L'` factors.
//!
//! A solve has one short chain of dependent steps for each row, and no division. An infinite diagonal entry *holds*
//! its coordinate: the factor is then that of the others, and never moves it.

use serde::{Deserialize, Serialize};

/// Calls a function with its width as a constant, where that is small. Zero stands for any other.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            2 => $function::<2>(2, $($argument),*),
            3 => $function::<3>(3, $($argument),*),
            4 => $function::<4>(4, $($argument),*),
            5 => $function::<5>(5, $($argument),*),
            width => $function::<0>(width, $($argument),*),
        }
    };
}

/// The columns of the lower band, each from the diagonal down. They and all vectors end in `width` blank entries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ribbon {
    width: usize,
    values: Vec<f64>,
}

/// A square root of a ribbon's inverse.
#[derive(Debug, Clone)]
pub struct Root {
    lower: Ribbon,
    /// Each coordinate's SD given the later ones.
    pub scales: Vec<f64>,
}

fn subtract_product<const W: usize>(width: usize, band: &[f64], x: &[f64], out: &mut [f64]) {
    let width = if W > 0 { W } else { width };
    for (out, column, x) in itertools::izip!(&mut *out, band.chunks_exact(width), x.windows(width)) {
        *out -= (0..width).map(|below| column[below] * x[below]).sum::<f64>();
    }
    for below in 1..width {
        itertools::izip!(&mut out[below..], band.chunks_exact(width), x)
            .for_each(|(out, column, x)| *out -= column[below] * x);
    }
}

fn factor<const W: usize>(width: usize, band: &mut [f64], variances: &mut [f64]) {
    let width = if W > 0 { W } else { width };
    // What the columns so far take from the next ones. At a constant width it stays in registers.
    let (mut few, mut many) = ([[0.0; W]; W], vec![0.0; width * width]);
    let taken = if W > 0 { few.as_flattened_mut() } else { &mut many[..] };
    for (column, variance) in band.chunks_exact_mut(width).zip(variances) {
        for at in 0..width {
            column[at] -= taken[at];
        }
        let inverse = 1.0 / column[0];
        for below in 1..width {
            for at in 0..width - below {
                taken[(below - 1) * width + at] =
                    taken[below * width + at] + column[below] * column[below + at] * inverse;
            }
            column[below] *= inverse;
        }
        *variance = inverse;
    }
}

fn solve_lower<const W: usize>(width: usize, band: &[f64], x: &mut [f64]) {
    let width = if W > 0 { W } else { width };
    let (mut few, mut many) = ([0.0; W], vec![0.0; width]);
    let taken = if W > 0 { &mut few[..] } else { &mut many[..] };
    for (column, x) in band.chunks_exact(width).zip(x) {
        *x -= taken[0];
        for below in 1..width {
            taken[below - 1] = taken[below] + column[below] * *x;
        }
    }
}

fn solve_upper<const W: usize>(width: usize, band: &[f64], x: &mut [f64]) {
    let width = if W > 0 { W } else { width };
    let (mut few, mut many) = ([0.0; W], vec![0.0; width]);
    let later = if W > 0 { &mut few[..] } else { &mut many[..] };
    for (column, x) in band.chunks_exact(width).zip(x).rev() {
        for below in (1..width).rev() {
            later[below] = later[below - 1];
            *x -= column[below] * later[below];
        }
        later[0] = *x;
    }
}

impl Ribbon {
    /// Zeros, with room for entries as far as `bandwidth` from the diagonal.
    pub fn zeros(size: usize, bandwidth: usize) -> Self {
        let width = bandwidth.max(1) + 1;
        Self { width, values: vec![0.0; (size + width) * width] }
    }

    /// A vector of zeros.
    pub fn blank(&self) -> Vec<f64> {
        vec![0.0; self.values.len() / self.width]
    }

    /// The entry so far below the diagonal.
    pub fn entry(&mut self, column: usize, below: usize) -> &mut f64 {
        &mut self.values[column * self.width + below]
    }

    /// The same in every `stride`-th column from this one on.
    pub fn entries(&mut self, column: usize, below: usize, stride: usize) -> impl Iterator<Item = &mut f64> {
        self.values.iter_mut().skip(column * self.width + below).step_by(stride * self.width)
    }

    pub fn diagonal(&self, at: usize) -> f64 {
        self.values[at * self.width]
    }

    /// Takes the product with `x` from `out`.
    pub fn subtract_product(&self, x: &[f64], out: &mut [f64]) {
        by_width!(self.width, subtract_product(&self.values, x, out));
    }

    /// `None` unless it is positive definite.
    pub fn root(mut self) -> Option<Root> {
        let mut scales = self.blank();
        let size = scales.len() - self.width;
        by_width!(self.width, factor(&mut self.values, &mut scales[..size]));
        scales.iter_mut().for_each(|scale| *scale = scale.sqrt());
        super::stats::total(&scales).is_finite().then_some(Root { lower: self, scales })
    }
}

impl Root {
    /// Turns a gradient by the coordinates into one by their z-scores.
    pub fn whiten(&self, slopes: &mut [f64]) {
        by_width!(self.lower.width, solve_lower(&self.lower.values, slopes));
        slopes.iter_mut().zip(&self.scales).for_each(|(slope, scale)| *slope *= scale);
    }

    /// Turns a change in the z-scores into one in the coordinates.
    pub fn colour(&self, change: &mut [f64]) {
        change.iter_mut().zip(&self.scales).for_each(|(change, scale)| *change *= scale);
        by_width!(self.lower.width, solve_upper(&self.lower.values, change));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{self, Key};

    #[test]
    fn the_root_inverts_the_matrix_over_what_is_not_held() {
        let mut stream = Key::new(1).stream();
        for (bandwidth, size) in itertools::iproduct!(0..7, [1, 3, 12]) {
            let mut ribbon = Ribbon::zeros(size, bandwidth);
            for (column, below) in itertools::iproduct!(0..size, 0..=bandwidth).filter(|(a, b)| a + b < size)
            {
                *ribbon.entry(column, below) = random::uniform(&mut stream) + 14.0 * f64::from(below == 0);
            }
            let (mut wanted, mut held) = (ribbon.blank(), ribbon.clone());
            wanted[..size].copy_from_slice(&random::normals(&mut stream, size));
            *held.entry(size / 2, 0) = f64::INFINITY;
            let (root, mut solved) = (held.root().unwrap(), wanted.clone());
            root.whiten(&mut solved);
            root.colour(&mut solved);
            ribbon.subtract_product(&solved, &mut wanted);
            assert_eq!(solved[size / 2], 0.0);
            assert!(
                (0..size).all(|row| row == size / 2 || wanted[row].abs() < 1e-12),
                "{bandwidth} {wanted:?}"
            );
        }
        assert!(Ribbon::zeros(3, 1).root().is_none());
    }
}
