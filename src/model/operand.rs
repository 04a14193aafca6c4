//! The coefficients' values in the lanes of a timeline: the same in all, or one for each.

use std::ops::Range;

use itertools::Itertools;

use super::Model;
use crate::dynamics::walks::Path;
use crate::math::stats::add_scaled;

/// A number in every lane.
#[derive(Debug, Clone, Copy)]
pub enum Operand<'a> {
    One(f64),
    Many(&'a [f64]),
}

impl<'a> Operand<'a> {
    pub(super) fn of(values: &'a [f64]) -> Self {
        if let [only] = values { Self::One(*only) } else { Self::Many(values) }
    }

    pub(super) fn part(self, lanes: Range<usize>) -> Self {
        if let Self::Many(values) = self { Self::Many(&values[lanes]) } else { self }
    }

    pub(super) fn write(self, out: &mut [f64]) {
        match self {
            Self::One(value) => out.fill(value),
            Self::Many(values) => {
                out[..values.len()].copy_from_slice(values);
                out[values.len()..].fill(values[0]);
            }
        }
    }
}

#[inline(always)]
pub(super) fn add_product(sums: &mut [f64], left: Operand<'_>, right: Operand<'_>) {
    match (left, right) {
        (Operand::One(a), Operand::One(b)) => sums.iter_mut().for_each(|sum| *sum += a * b),
        (Operand::One(a), Operand::Many(b)) | (Operand::Many(b), Operand::One(a)) => add_scaled(sums, a, b),
        (Operand::Many(a), Operand::Many(b)) => {
            itertools::izip!(sums, a, b).for_each(|(sum, a, b)| *sum += a * b)
        }
    }
}

impl Model {
    /// Each coefficient's value in a state or a block.
    pub(super) fn operands_in(&self, vector: &[f64], part: usize) -> Vec<Operand<'static>> {
        self.layout.maps[part].iter().map(|&at| Operand::One(vector[at])).collect()
    }

    /// Each coefficient's value: that of the vector, unless `path` gives one for its path.
    pub(crate) fn operands<'a>(
        &self,
        vector: &[f64],
        path: impl Fn(usize) -> Operand<'a>,
    ) -> Vec<Operand<'a>> {
        let mut operands =
            vector[..self.coefficients.len()].iter().map(|&value| Operand::One(value)).collect_vec();
        self.walks.levels().enumerate().for_each(|(own, level)| operands[level] = path(own));
        operands
    }

    /// The same on every trial, given the Markov paths and the curves. Without the first, those stay at their levels.
    pub(crate) fn operands_along<'a>(
        &self,
        vector: &[f64],
        paths: &'a [Path],
        curves: &'a [impl AsRef<[f64]>],
    ) -> Vec<Operand<'a>> {
        self.operands(vector, |own| match own.checked_sub(self.walks.laws.len()) {
            Some(process) => Operand::Many(curves[process].as_ref()),
            None => paths
                .get(own)
                .map_or(Operand::One(vector[self.walks.laws[own].level]), |path| Operand::Many(&path.values)),
        })
    }
}
