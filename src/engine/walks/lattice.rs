//! A walk on evenly spaced values between its bounds.

use itertools::Itertools;

use crate::dynamics::walks::{Edge, Walk};
use crate::math::lanes::*;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, dot, total};

/// A normal step is cut off at this many SDs.
const REACH: f64 = 7.0;

/// One step on a lattice of `cells + 1` points.
pub struct Step {
    cells: usize,
    /// The point that each place of the lattice, extended by the reach on both sides, ends at.
    ends: Vec<usize>,
    /// The probability of a jump to each point, if there are jumps.
    jumps: Vec<f64>,
    /// The probability of each shift from `-reach` to `reach`, and no jump.
    shifts: Vec<f64>,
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
        let (last, reach) = (cells as isize, shifts.len() as isize / 2);
        let end = |place: isize| match walk.edge {
            _ if (0..=last).contains(&place) => place,
            Edge::Clip => place.clamp(0, last),
            Edge::Reflect => last - (place.rem_euclid(2 * last) - last).abs(),
        } as usize;
        Self {
            cells,
            ends: (-reach..=last + reach).map(end).collect(),
            jumps: (0..=cells).filter(|_| jump > 0.0).map(|point| jump * share(cells, point)).collect(),
            shifts: shifts.into_iter().map(|shift| shift * scale).collect(),
        }
    }

    /// The probabilities of the points after a step.
    pub fn forward(&self, before: &[f64]) -> Vec<f64> {
        let (mut spread, reach) = (vec![0.0; self.ends.len()], self.shifts.len() / 2);
        dispatch!(level(), _simd => for (at, &shift) in self.shifts.iter().enumerate() {
            add_scaled(&mut spread[at..], shift, before);
        });
        let mut after = spread[reach..][..=self.cells].to_vec();
        (0..reach)
            .chain(reach + self.cells + 1..spread.len())
            .for_each(|place| after[self.ends[place]] += spread[place]);
        add_scaled(&mut after, total(before), &self.jumps);
        after
    }

    /// The mean, from each point, of a function of the point after a step.
    pub fn backward(&self, after: &[f64]) -> Vec<f64> {
        let extended = self.ends.iter().map(|&end| after[end]).collect_vec();
        let mut before = vec![dot(after, &self.jumps); self.cells + 1];
        dispatch!(level(), _simd => for (at, &shift) in self.shifts.iter().enumerate() {
            add_scaled(&mut before, shift, &extended[at..]);
        });
        before
    }

    /// Draws the next point given this one, under the `odds` that the trials to come give each.
    pub fn next(&self, point: usize, odds: &[f64], room: &mut Vec<f64>, stream: &mut Stream) -> usize {
        room.clear();
        room.extend(self.ends[point..].iter().zip(&self.shifts).map(|(&end, shift)| shift * odds[end]));
        room.extend(self.jumps.iter().zip(odds).map(|(jump, odds)| jump * odds));
        let picked = random::categorical(stream, room);
        picked.checked_sub(self.shifts.len()).unwrap_or_else(|| self.ends[point + picked])
    }
}
