//! A Gaussian process over a subject's trials, as a smooth function of a few standard normal weights.
//!
//! Time runs from 0 to 1, and the covariance is `amplitude^2 exp(-(s - t)^2 / 2 length^2)`. The weights give the
//! process at some nodes, through the Cholesky factor of their covariance; elsewhere it is its mean given those.
//! The nodes are close enough that no covariance is off by 0.5% of the variance, at any length down to `shortest`.
//! They come in order from coarse to fine, so at a long length the later weights have no effect.

use std::ops::Range;

use itertools::Itertools;
use nalgebra::{DMatrix, DVector, DVectorView};

use super::walks::{Confinement, Setting};
use crate::math::elementary::exponentiate;
use crate::math::interval::Interval;
use crate::math::stats::{add_scaled, total};

/// The distance between nodes, as a share of the shortest length.
const SPACING: f64 = 0.6;
/// The process is worked out at this many points for each node, and joined by straight lines.
const POINTS: usize = 6;
const JITTER: f64 = 1e-8;

#[derive(Debug, Clone)]
pub struct Process {
    /// The coordinate of its mean, and that of its first weight.
    pub level: usize,
    pub first: usize,
    pub amplitude: Setting,
    pub length: Setting,
    pub nodes: Vec<f64>,
    pub confinement: Confinement,
}

/// The correlations at one length.
struct Basis {
    /// At each signed distance between points.
    kernel: Vec<f64>,
    /// The point that each node is at.
    rows: Vec<usize>,
    /// Its lower triangle is the factor of the nodes' own.
    factor: DMatrix<f64>,
}

impl Basis {
    /// Each node's correlations with the points.
    fn columns(&self) -> impl Iterator<Item = &[f64]> {
        let points = self.kernel.len() / 2;
        self.rows.iter().map(move |row| &self.kernel[points - row..][..=points])
    }
}

/// The process at one vector.
pub struct Curve {
    basis: Basis,
    shape: Vec<f64>,
    pub values: Vec<f64>,
}

impl AsRef<[f64]> for Curve {
    fn as_ref(&self) -> &[f64] {
        &self.values
    }
}

impl Process {
    /// How many nodes lengths down to this one need.
    pub fn node_count(shortest: f64) -> usize {
        ((1.0 / (SPACING * shortest)).ceil() as usize).saturating_add(1).max(4)
    }

    /// Evenly spaced times, each next as far as can be from those before it.
    pub fn nodes(count: usize) -> Vec<f64> {
        let mut order = vec![count / 2];
        while let Some(next) = (0..count)
            .filter(|at| !order.contains(at))
            .max_by_key(|at| order.iter().map(|own| own.abs_diff(*at)).min())
        {
            order.push(next);
        }
        order.into_iter().map(|at| at as f64 / (count - 1) as f64).collect()
    }

    fn points(&self) -> usize {
        POINTS * (self.nodes.len() - 1)
    }

    fn basis(&self, length: f64) -> Basis {
        let (count, points) = (self.nodes.len(), self.points());
        let log =
            |at: usize| (-0.5 * (at.abs_diff(points) as f64 / (points as f64 * length)).powi(2)).max(-200.0);
        let mut kernel = (0..=2 * points).map(log).collect_vec();
        exponentiate(&mut kernel);
        let rows = self.nodes.iter().map(|node| (node * points as f64 + 0.5) as usize).collect_vec();
        let own = DMatrix::from_fn(count, count, |a, b| {
            kernel[points + rows[a] - rows[b]] + if a == b { JITTER } else { 0.0 }
        });
        let factor = own
            .cholesky()
            .map_or_else(|| DMatrix::from_element(count, count, f64::NAN), |factor| factor.unpack_dirty());
        Basis { kernel, rows, factor }
    }

    /// Its lower triangle turns the weights into the process at the nodes, with unit amplitude and no mean.
    pub fn factor(&self, vector: &[f64]) -> DMatrix<f64> {
        self.basis(self.length.at(vector)).factor
    }

    /// The process at the points, with unit amplitude and no mean.
    fn shape(&self, vector: &[f64], basis: &Basis) -> Vec<f64> {
        let (weights, mut shape) = (
            DVector::from_column_slice(&vector[self.first..][..self.nodes.len()]),
            vec![0.0; self.points() + 1],
        );
        let loadings = basis.factor.tr_solve_lower_triangular_unchecked(&weights);
        basis.columns().zip(&loadings).for_each(|(column, &loading)| add_scaled(&mut shape, loading, column));
        shape
    }

    /// The trials between each point and the next, with each one's share of the way.
    fn pieces(
        &self,
        trials: usize,
    ) -> impl Iterator<Item = (Range<usize>, impl Iterator<Item = f64> + use<>)> + use<> {
        let (points, last) = (self.points(), (trials - 1).max(1));
        let (pace, start) = (points as f64 / last as f64, move |at: usize| {
            if at < points { (at * last).div_ceil(points).min(trials) } else { trials }
        });
        (0..points).map(move |at| {
            let own = start(at)..start(at + 1);
            (
                own.clone(),
                (own.start as i32..own.end as i32).map(move |trial| f64::from(trial) * pace - at as f64),
            )
        })
    }

    /// The values on some trials before the bounds act, and whether they do.
    fn raw(&self, vector: &[f64], shape: &[f64], trials: usize) -> (Vec<f64>, bool) {
        let ends =
            shape.iter().map(|shape| vector[self.level] + self.amplitude.at(vector) * shape).collect_vec();
        let mut raw = Vec::with_capacity(trials);
        for ((_, shares), ends) in self.pieces(trials).zip(ends.windows(2)) {
            let (first, rise) = (ends[0], ends[1] - ends[0]);
            raw.extend(shares.map(|share| first + share * rise));
        }
        (raw, !ends.iter().all(|&end| self.confinement.bounds.surrounds(end)))
    }

    pub fn curve(&self, vector: &[f64], trials: usize) -> Curve {
        let basis = self.basis(self.length.at(vector));
        let shape = self.shape(vector, &basis);
        let (mut values, confined) = self.raw(vector, &shape, trials);
        if confined {
            values.iter_mut().for_each(|value| *value = self.confinement.apply(*value));
        }
        Curve { basis, shape, values }
    }

    /// Adds to the vector's gradient, given its curve and the slopes by each trial's value.
    pub fn pull_back(&self, vector: &[f64], curve: &Curve, slopes: &mut [f64], gradient: &mut [f64]) {
        let (length, amplitude, Curve { basis, shape, .. }) =
            (self.length.at(vector), self.amplitude.at(vector), curve);
        if self.confinement.bounds != Interval::REAL && self.raw(vector, shape, 1).1 {
            self.raw(vector, shape, slopes.len())
                .0
                .into_iter()
                .zip(&mut *slopes)
                .for_each(|(raw, slope)| *slope *= self.confinement.slope(raw));
        }
        let mut by_point = vec![0.0; shape.len()];
        for (at, (own, shares)) in self.pieces(slopes.len()).enumerate() {
            let [all, later] = slopes[own]
                .iter()
                .zip(shares)
                .fold([0.0; 2], |[all, later], (slope, share)| [all + slope, later + slope * share]);
            by_point[at] += all - later;
            by_point[at + 1] += later;
        }
        gradient[self.level] += total(&by_point);
        let along = |values: &[f64]| DVectorView::from(values).dot(&DVectorView::from(&by_point[..]));
        let by_weight = basis
            .factor
            .solve_lower_triangular_unchecked(&DVector::from_vec(basis.columns().map(along).collect()));
        add_scaled(&mut gradient[self.first..], amplitude, by_weight.as_slice());
        if let Setting::Free(at) = self.amplitude {
            gradient[at] += along(shape);
        }
        // A sampler stays exact with any force that depends on the position alone, so a difference will do.
        if let Setting::Free(at) = self.length {
            let step = 1e-4 * length;
            gradient[at] +=
                amplitude * (along(&self.shape(vector, &self.basis(length + step))) - along(shape)) / step;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dynamics::walks::Edge;

    #[test]
    fn the_weights_give_the_kernel_at_every_length_that_is_allowed() {
        const TRIALS: usize = 157;
        for (shortest, factor) in itertools::iproduct!([0.03, 0.1, 1.0], [1.0, 1.7, 8.0, 100.0]) {
            let (nodes, length) = (Process::nodes(Process::node_count(shortest)), shortest * factor);
            let confinement = Confinement { edge: Edge::Reflect, bounds: Interval::REAL };
            let process = Process {
                level: 0,
                first: 1,
                amplitude: Setting::Fixed(2.0),
                length: Setting::Fixed(length),
                nodes,
                confinement,
            };
            let size = process.nodes.len();
            let column = |weight: usize| {
                process.curve(&(0..=size).map(|at| f64::from(at == weight + 1)).collect_vec(), TRIALS).values
            };
            let basis = DMatrix::from_iterator(TRIALS, size, (0..size).flat_map(column));
            let kernel = |s: usize, t: usize| {
                4.0 * (-0.5 * (s.abs_diff(t) as f64 / (TRIALS - 1) as f64 / length).powi(2)).exp()
            };
            let error = (&basis * basis.transpose() - DMatrix::from_fn(TRIALS, TRIALS, kernel)).amax();
            assert!(error < 0.005 * 4.0, "{error} at {length} of {shortest}");
        }
    }
}
