//! Named arrays of equally weighted draws.

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// One dimension of a variable, with a label for each position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// The dimension's name, such as `subject`.
    pub name: String,
    /// The labels along it.
    pub labels: Vec<String>,
}

/// An array that has a value in every draw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// Its name, such as `mu`.
    pub name: String,
    /// Its dimensions; the last varies fastest.
    pub axes: Vec<Axis>,
}

impl Variable {
    pub(crate) fn new(name: &str, axes: Vec<Axis>) -> Self {
        Self { name: name.into(), axes }
    }

    /// The number of its elements.
    pub fn size(&self) -> usize {
        self.axes.iter().map(|axis| axis.labels.len()).product()
    }

    /// The names of its elements, such as `mu[B.speed]`.
    pub fn names(&self) -> Vec<String> {
        if self.axes.is_empty() {
            return vec![self.name.clone()];
        }
        let labels = self.axes.iter().map(|axis| &axis.labels).multi_cartesian_product();
        labels.map(|labels| format!("{}[{}]", self.name, labels.iter().join(","))).collect()
    }
}

/// One chain's draws, as a series for each column.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace(pub Vec<Vec<f64>>);

impl Trace {
    pub fn push(&mut self, row: &[f64]) {
        self.0.resize(row.len(), Vec::new());
        self.0.iter_mut().zip(row).for_each(|(series, &value)| series.push(value));
    }

    pub fn extend(&mut self, rows: &[&[f64]]) {
        self.0.resize(rows.first().map_or(self.0.len(), |row| row.len()), Vec::new());
        self.0
            .par_iter_mut()
            .enumerate()
            .with_min_len(64)
            .for_each(|(column, series)| series.extend(rows.iter().map(|row| row[column])));
    }

    pub fn len(&self) -> usize {
        self.0.first().map_or(0, Vec::len)
    }

    /// Keeps every second draw.
    pub fn halve(&mut self) {
        self.0.iter_mut().for_each(|series| *series = series.iter().copied().skip(1).step_by(2).collect());
    }
}

/// The draws of several chains of one length. A column is one element of one variable.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draws {
    pub(crate) variables: Vec<Variable>,
    pub(crate) traces: Vec<Trace>,
}

impl Draws {
    /// The variables, in the order of the columns.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The name of each column.
    pub fn names(&self) -> Vec<String> {
        self.variables.iter().flat_map(Variable::names).collect()
    }

    /// The number of chains.
    pub fn chains(&self) -> usize {
        self.traces.len()
    }

    /// The number of draws in each chain.
    pub fn length(&self) -> usize {
        self.traces.first().map_or(0, Trace::len)
    }

    /// The draws of the column of that name, chain by chain.
    pub fn get(&self, name: &str) -> Option<Vec<&[f64]>> {
        self.names().iter().position(|known| known == name).map(|column| self.column(column))
    }

    /// Adds a variable from its values, chain after chain.
    pub(crate) fn add_scalar(&mut self, name: &str, values: Vec<f64>) {
        let chains = values.chunks(self.length());
        self.traces.iter_mut().zip(chains).for_each(|(trace, values)| trace.0.push(values.to_vec()));
        self.variables.push(Variable::new(name, Vec::new()));
    }

    pub(crate) fn column(&self, column: usize) -> Vec<&[f64]> {
        self.traces.iter().map(|trace| trace.0[column].as_slice()).collect()
    }

    /// One draw of every column. Draws are numbered through all chains.
    pub(crate) fn row(&self, draw: usize) -> Vec<f64> {
        self.part(draw, 0..self.traces[0].0.len())
    }

    /// One draw of some columns.
    pub(crate) fn part(&self, draw: usize, columns: std::ops::Range<usize>) -> Vec<f64> {
        self.traces[draw / self.length()].0[columns]
            .iter()
            .map(|series| series[draw % self.length()])
            .collect()
    }

    /// Every draw of all columns, chain after chain.
    pub fn rows(&self) -> impl Iterator<Item = Vec<f64>> {
        self.spread(usize::MAX)
    }

    /// Adds every value to a checksum.
    pub(crate) fn digest(&self, sum: &mut crc32fast::Hasher) {
        for series in self.traces.iter().flat_map(|trace| &trace.0) {
            sum.update(series.iter().map(|value| value.to_le_bytes()).collect_vec().as_flattened());
        }
    }

    pub(crate) fn total(&self) -> usize {
        self.chains() * self.length()
    }

    /// At most `most` draws, evenly spread.
    pub(crate) fn spread(&self, most: usize) -> impl Iterator<Item = Vec<f64>> {
        let count = most.min(self.total());
        (0..count).map(move |index| self.row(index * self.total() / count))
    }
}
