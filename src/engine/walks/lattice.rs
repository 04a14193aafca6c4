//! A walk on evenly spaced values between its bounds.

use itertools::Itertools;

use crate::dynamics::walks::{Edge, Walk};
use crate::math::lanes::*;
use crate::math::stats::{add_scaled, dot, total};

/// A normal step is cut off at this many SDs.
const REACH: f64 = 7.0;

/// One step on a lattice of `cells + 1` points.
pub struct Step {
    cells: usize,
    edge: Edge,
    /// The probability of each shift from `-reach` to `reach`, and no jump.
    shifts: Vec<f64>,
    jump: f64,
}

/// A point's share of the bounds' width.
pub fn share(cells: usize, point: usize) -> f64 {
    (if point.is_multiple_of(cells) { 0.5 } else { 1.0 }) / cells as f64
}

impl Step {
    pub fn new(walk: &Walk, vector: &[f64], cells: usize) -> Self {
        // A step of many widths is uniform once reflected, and on a bound once clipped.
        let sd =
            (walk.sd(vector) / walk.bounds.width()).min(if walk.edge == Edge::Reflect { 2.0 } else { 50.0 })
                * cells as f64;
        let (jump, reach) = (walk.jump.map_or(0.0, |jump| jump.at(vector)), (REACH * sd).ceil() as i32);
        // The lattice is too coarse for a small step's shape, so that keeps only its variance.
        let shifts = match sd < 0.75 {
            true => vec![0.5 * sd * sd, 1.0 - sd * sd, 0.5 * sd * sd],
            false => {
                (-reach..=reach).map(|shift| (-0.5 * (f64::from(shift) / sd).powi(2)).exp()).collect_vec()
            }
        };
        let scale = (1.0 - jump) / total(&shifts);
        Self { cells, edge: walk.edge, shifts: shifts.into_iter().map(|shift| shift * scale).collect(), jump }
    }

    /// The point that each place of the lattice, extended by the reach on both sides, ends at.
    fn ends(&self) -> impl Iterator<Item = usize> {
        let (cells, reach) = (self.cells as isize, self.shifts.len() as isize / 2);
        (-reach..=cells + reach).map(move |place| match self.edge {
            _ if (0..=cells).contains(&place) => place,
            Edge::Clip => place.clamp(0, cells),
            Edge::Reflect => cells - (place.rem_euclid(2 * cells) - cells).abs(),
        } as usize)
    }

    /// The probabilities of the points after a step.
    pub fn forward(&self, before: &[f64]) -> Vec<f64> {
        let (mut spread, jumped) = (vec![0.0; self.cells + self.shifts.len()], self.jump * total(before));
        dispatch!(level(), _simd => for (at, &shift) in self.shifts.iter().enumerate() {
            add_scaled(&mut spread[at..], shift, before);
        });
        let mut after = (0..=self.cells).map(|point| jumped * share(self.cells, point)).collect_vec();
        self.ends().zip(spread).for_each(|(end, mass)| after[end] += mass);
        after
    }

    /// The mean, from each point, of a function of the point after a step.
    pub fn backward(&self, after: &[f64]) -> Vec<f64> {
        let (extended, shares) = (
            self.ends().map(|end| after[end]).collect_vec(),
            (0..=self.cells).map(|point| share(self.cells, point)),
        );
        let mut before = vec![self.jump * dot(after, &shares.collect_vec()); self.cells + 1];
        dispatch!(level(), _simd => for (at, &shift) in self.shifts.iter().enumerate() {
            add_scaled(&mut before, shift, &extended[at..]);
        });
        before
    }

    /// The probabilities of the next point given this one, under the `odds` that the trials to come give each.
    /// They are those of the shifts and then, if there are jumps, those of jumping to each point.
    pub fn successors(&self) -> impl Fn(usize, &[f64]) -> Vec<(usize, f64)> {
        let ends = self.ends().collect_vec();
        move |point, odds| {
            let shifted =
                ends[point..].iter().zip(&self.shifts).map(|(&end, shift)| (end, shift * odds[end]));
            let jumps = (0..if self.jump > 0.0 { odds.len() } else { 0 })
                .map(|end| (end, self.jump * share(self.cells, end) * odds[end]));
            shifted.chain(jumps).collect()
        }
    }
}
