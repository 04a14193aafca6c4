//! A Gaussian process over a subject's trials, as a smooth function of a few standard normal weights.
//!
//! Time runs from 0 to 1, and the covariance is `amplitude^2 exp(-(s - t)^2 / 2 length^2)`. The weights give the
//! process at some nodes, through the Cholesky factor of their covariance; elsewhere it is its mean given those.
//! The nodes are close enough that no covariance is off by 0.5% of the variance, at any length down to `shortest`.
//! They come in order from coarse to fine, so at a long length the later weights have no effect.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use super::walks::{Confinement, Setting};
use crate::math::elementary::exponentiate;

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

    /// The correlations of the points with the nodes, and the factor of the nodes' own.
    fn correlations(&self, length: f64) -> (DMatrix<f64>, DMatrix<f64>) {
        let (count, points) = (self.nodes.len(), POINTS * (self.nodes.len() - 1));
        let log = |row: usize, node: usize| {
            -0.5 * ((row as f64 / points as f64 - self.nodes[node]) / length).powi(2)
        };
        let mut across = DMatrix::from_fn(points + 1, count, |row, node| log(row, node).max(-200.0));
        exponentiate(across.as_mut_slice());
        let rows = self.nodes.iter().map(|node| (node * points as f64).round() as usize).collect_vec();
        let own = across.select_rows(&rows) + JITTER * DMatrix::identity(count, count);
        (
            across,
            own.cholesky()
                .map_or_else(|| DMatrix::from_element(count, count, f64::NAN), |factor| factor.unpack()),
        )
    }

    /// The process at the points, with unit amplitude and no mean.
    fn shape(&self, vector: &[f64], (across, factor): &(DMatrix<f64>, DMatrix<f64>)) -> DVector<f64> {
        across
            * factor.tr_solve_lower_triangular_unchecked(&DVector::from_column_slice(
                &vector[self.first..][..self.nodes.len()],
            ))
    }

    /// For each of some trials, the point before it and its share of the way to the next.
    fn places(&self, trials: usize) -> impl Iterator<Item = (usize, f64)> {
        let points = POINTS * (self.nodes.len() - 1);
        let pace = points as f64 / (trials - 1).max(1) as f64;
        (0..trials as u32).map(move |trial| {
            let place = f64::from(trial) * pace;
            let before = (place as u32).min(points as u32 - 1);
            (before as usize, place - f64::from(before))
        })
    }

    /// The values on some trials, before the bounds act.
    fn raw(&self, vector: &[f64], shape: &DVector<f64>, trials: usize) -> impl Iterator<Item = f64> {
        let (level, amplitude, shape) = (vector[self.level], self.amplitude.at(vector), shape.as_slice());
        self.places(trials)
            .map(move |(at, share)| level + amplitude * (shape[at] + share * (shape[at + 1] - shape[at])))
    }

    pub fn values(&self, vector: &[f64], trials: usize) -> Vec<f64> {
        let shape = self.shape(vector, &self.correlations(self.length.at(vector)));
        self.raw(vector, &shape, trials).map(|raw| self.confinement.apply(raw)).collect()
    }

    /// Adds to the vector's gradient, given the slopes by each trial's value.
    pub fn pull_back(&self, vector: &[f64], slopes: &[f64], gradient: &mut [f64]) {
        let (length, amplitude) = (self.length.at(vector), self.amplitude.at(vector));
        let correlations = self.correlations(length);
        let shape = self.shape(vector, &correlations);
        let mut by_point = DVector::zeros(shape.len());
        for ((at, share), raw, slope) in
            itertools::izip!(self.places(slopes.len()), self.raw(vector, &shape, slopes.len()), slopes)
        {
            let slope = slope * self.confinement.slope(raw);
            by_point[at] += slope * (1.0 - share);
            by_point[at + 1] += slope * share;
        }
        gradient[self.level] += by_point.sum();
        let by_weight = correlations.1.solve_lower_triangular_unchecked(&correlations.0.tr_mul(&by_point));
        crate::math::stats::add_scaled(&mut gradient[self.first..], amplitude, by_weight.as_slice());
        if let Setting::Free(at) = self.amplitude {
            gradient[at] += by_point.dot(&shape);
        }
        // A sampler stays exact with any force that depends on the position alone, so a difference will do.
        if let Setting::Free(at) = self.length {
            let step = 1e-4 * length;
            gradient[at] += amplitude
                * by_point.dot(&(self.shape(vector, &self.correlations(length + step)) - shape))
                / step;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dynamics::walks::Edge;
    use crate::math::interval::Interval;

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
                process.values(&(0..=size).map(|at| f64::from(at == weight + 1)).collect_vec(), TRIALS)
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
