//! The trials that an observation model is handed, and the room for its results.

use crate::math::lanes::{self, Level};

/// Parameter values, trial by trial. Columns that are equal share their storage.
#[derive(Debug, Clone, Copy)]
pub struct Columns<'a> {
    pub(crate) values: &'a [f64],
    /// For each column, which stretch of `values` holds it.
    pub(crate) sources: &'a [usize],
    /// The length of a column: the trials, padded to whole vectors with copies of the last.
    pub(crate) length: usize,
    pub(crate) level: Level,
}

impl<'a> Columns<'a> {
    /// Column `c` is the `sources[c]`-th stretch of `length` values.
    pub fn new(values: &'a [f64], sources: &'a [usize], length: usize) -> Self {
        Self { values, sources, length, level: lanes::level() }
    }

    /// The first so many columns.
    pub(crate) fn first(&self, count: usize) -> Self {
        Self { sources: &self.sources[..count], ..*self }
    }

    /// The number of columns.
    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// One column. It may be longer than the number of outcomes asked of a simulator.
    #[inline(always)]
    pub fn column(&self, index: usize) -> &'a [f64] {
        &self.values[self.sources[index] * self.length..][..self.length]
    }
}

/// Trials with their parameters. All slices have one length, a multiple of eight.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// The parameters on their natural scale.
    pub parameters: Columns<'a>,
    /// Response times in seconds; infinite for an omission. For a series, its numbers.
    pub rt: &'a [f64],
    /// The index of each response, as a number so that it loads into lanes.
    pub response: &'a [f64],
}

/// Where an observation model writes its results.
#[derive(Debug)]
pub struct Output<'a> {
    /// One log density for each trial.
    pub log_density: &'a mut [f64],
    /// If wanted, the derivatives: that of trial `i` by column `c` is at `c * trials + i`.
    pub gradient: Option<&'a mut [f64]>,
}
