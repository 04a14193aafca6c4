//! The values of one path, with what is needed to give them a density.

use serde::{Deserialize, Serialize};

use super::Walk;
use crate::math::stats::blend;

/// Its entries are one path's trials, or many particles on one trial.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Path {
    /// The values before the bounds act.
    pub raw: Vec<f64>,
    pub values: Vec<f64>,
    /// Each step's precision, relative to the walk's. It is zero for a jump, and for a walk's first value.
    pub precisions: Vec<f64>,
    /// For stable steps, the random bits behind each precision.
    pub seeds: Vec<u64>,
}

impl Path {
    pub fn blank(walk: &Walk, length: usize) -> Self {
        let seeds = vec![0; if walk.stability.is_some() { length } else { 0 }];
        Self { raw: vec![0.0; length], values: vec![0.0; length], precisions: vec![1.0; length], seeds }
    }

    /// Sets the values from the raw ones.
    pub fn confine(&mut self, walk: &Walk) {
        self.values.copy_from_slice(&self.raw);
        let (low, high) = (walk.bounds.low, walk.bounds.high);
        if self.raw.iter().fold(false, |outside, &raw| outside | (raw < low) | (raw > high)) {
            self.values.iter_mut().for_each(|value| *value = walk.confine(*value));
        }
    }

    /// Turns slopes by the values into slopes by the raw ones.
    pub fn through_edge(&self, walk: &Walk, slopes: &mut [f64]) {
        if self.raw.iter().zip(&self.values).fold(false, |any, (raw, value)| any | (raw != value)) {
            slopes
                .iter_mut()
                .zip(&self.raw)
                .for_each(|(slope, &raw)| *slope *= walk.confinement().slope(raw));
        }
    }

    /// The trials whose values are no step from the last: a walk's first, and its jumps.
    pub fn fresh_starts(&self, walk: &Walk) -> impl Iterator<Item = usize> {
        let candidates = if walk.jump.is_some() { self.raw.len() } else { walk.wanders().into() };
        (0..candidates).filter(|&trial| self.precisions[trial] == 0.0)
    }

    /// The values as they are reported. Those of a path that only jumps stay exactly as they are between its jumps.
    pub fn reported(&self, walk: &Walk) -> Vec<f64> {
        let mut values = self.values.clone();
        for trial in (1..values.len()).filter(|&trial| walk.sd.is_none() && self.precisions[trial] > 0.0) {
            values[trial] = values[trial - 1];
        }
        values
    }

    /// Gives one entry the kind of step that another path has at `from`.
    pub fn take_step(&mut self, at: usize, other: &Self, from: usize) {
        self.precisions[at] = other.precisions[from];
        self.seeds.get_mut(at).into_iter().for_each(|seed| *seed = other.seeds[from]);
    }

    /// Makes one entry that of another path.
    pub fn take(&mut self, at: usize, other: &Self, from: usize) {
        (self.raw[at], self.values[at]) = (other.raw[from], other.values[from]);
        self.take_step(at, other, from);
    }

    /// Takes the marked entries of another path.
    pub fn blend(&mut self, other: &Self, marks: &[bool]) {
        blend(&mut self.raw, &other.raw, marks);
        blend(&mut self.values, &other.values, marks);
        blend(&mut self.precisions, &other.precisions, marks);
        blend(&mut self.seeds, &other.seeds, marks);
    }

    /// Moves the step into one trial to another, and the steps between up by one. The values before and after stay.
    pub fn slide(&mut self, from: usize, to: usize) {
        let (span, step) = (from.min(to)..=from.max(to), self.raw[from] - self.raw[from - 1]);
        fn rotate<T>(values: Option<&mut [T]>, forward: bool) {
            values
                .into_iter()
                .for_each(|values| if forward { values.rotate_left(1) } else { values.rotate_right(1) });
        }
        rotate(self.precisions.get_mut(span.clone()), from < to);
        rotate(self.seeds.get_mut(span), from < to);
        (from..to).for_each(|at| self.raw[at] = self.raw[at + 1] - step);
        (to..from).rev().for_each(|at| self.raw[at] = self.raw[at - 1] + step);
    }
}
