//! A family's parameters trial by trial, from a table or from arrays.

use std::borrow::Cow;

use itertools::Itertools;

use crate::data::Table;
use crate::error::{Error, Result, error};
use crate::math::lanes::padded;
use crate::observation::{Conventions, Families, Observation, Structure};

const MOST_ACCUMULATORS: usize = 32;

/// Named columns of numbers.
pub(super) trait Sheet {
    fn rows(&self) -> usize;
    /// A column's own name, if there is one for this.
    fn name(&self, wanted: &str) -> Result<Option<&str>>;
    /// A value for each row, or one for all.
    fn values(&self, name: &str) -> Result<Cow<'_, [f64]>>;
    fn lacks(&self, name: &str) -> Error;
    fn place(&self, row: usize) -> String;
}

impl Sheet for Table {
    fn rows(&self) -> usize {
        self.len()
    }

    fn name(&self, wanted: &str) -> Result<Option<&str>> {
        Ok(self.find(wanted)?.map(|column| &column.name[..]))
    }

    fn values(&self, name: &str) -> Result<Cow<'_, [f64]>> {
        self.covariate(self.column(name)?).map(Cow::Owned)
    }

    fn lacks(&self, name: &str) -> Error {
        self.no_column(name)
    }

    fn place(&self, row: usize) -> String {
        Table::place(self, row)
    }
}

/// A family, and its parameters on each of some trials.
///
/// A DDM's response is 1 at the upper boundary, and 0 or -1 at the lower. A race's is an accumulator's number from 1.
#[derive(Debug, Clone, Default)]
pub struct Arrays<'a> {
    /// The family's name.
    pub family: &'a str,
    /// Its conventions, such as `drift`.
    pub conventions: Vec<(String, String)>,
    /// The number of trials.
    pub trials: usize,
    /// Each has a value for every trial, or one for all. In a race, `v1`, `v2` and so on give each accumulator its own.
    pub parameters: Vec<(&'a str, &'a [f64])>,
}

impl Sheet for Arrays<'_> {
    fn rows(&self) -> usize {
        self.trials
    }

    fn name(&self, wanted: &str) -> Result<Option<&str>> {
        Ok(self.parameters.iter().map(|own| own.0).find(|own| *own == wanted))
    }

    fn values(&self, name: &str) -> Result<Cow<'_, [f64]>> {
        let own = self.parameters.iter().find(|own| own.0 == name).ok_or_else(|| self.lacks(name))?;
        self.check_length(name, own.1).map(|()| own.1.into())
    }

    fn lacks(&self, name: &str) -> Error {
        error!("`{name}` is not given")
    }

    fn place(&self, row: usize) -> String {
        format!("at index {row}")
    }
}

impl Arrays<'_> {
    pub(super) fn check_length(&self, name: &str, values: &[f64]) -> Result<()> {
        let wrong = || error!("`{name}` has {} values, but there are {} trials", values.len(), self.trials);
        [1, self.trials].contains(&values.len()).then_some(()).ok_or_else(wrong)
    }

    /// The family and the points. Whatever it has no use for is an error.
    pub(super) fn read(&self, families: &Families) -> Result<(std::sync::Arc<dyn Observation>, Points<'_>)> {
        let mut conventions = Conventions::new(self.conventions.clone());
        let observation = families.build(self.family, &mut conventions)?;
        let points = Points::new(&*observation, self)?;
        let used = points
            .columns
            .iter()
            .filter_map(|own| own.0)
            .chain(conventions.asked().iter().map(String::as_str))
            .collect_vec();
        let mut given =
            self.parameters.iter().map(|own| own.0).chain(self.conventions.iter().map(|own| &own.0[..]));
        match given.find(|name| !used.contains(name)) {
            Some(name) => Err(error!("the family `{}` has no use for `{name}`", self.family)
                .suggest(name, observation.parameters().iter().map(|own| own.name))),
            None => Ok((observation, points)),
        }
    }
}

pub(super) struct Points<'a> {
    /// The parameter columns, with their names unless they are defaults.
    pub columns: Vec<(Option<&'a str>, Cow<'a, [f64]>)>,
    /// For each accumulator, the column of each parameter.
    pub sets: Vec<Vec<usize>>,
}

/// A row's value in a column that may have one for all.
pub(super) fn cell(values: &[f64], row: usize) -> f64 {
    values[row.min(values.len() - 1)]
}

/// Appends some rows of such a column, padded to whole vectors.
pub(super) fn append(out: &mut Vec<f64>, values: &[f64], rows: &std::ops::Range<usize>) {
    let end = out.len() + padded(rows.len());
    out.extend_from_slice(values.get(rows.clone()).unwrap_or_default());
    out.resize(end, cell(values, rows.end - 1));
}

impl<'a> Points<'a> {
    pub fn new(observation: &dyn Observation, sheet: &'a impl Sheet) -> Result<Self> {
        let (mut parameters, race) = (observation.parameters(), observation.structure() == Structure::Race);
        let find = |name: &str| sheet.name(name).ok().flatten();
        let is_full = parameters.iter().any(|own| own.optional && find(own.name).is_some());
        parameters.retain(|own| is_full || !own.optional);
        let numbered = |name: &str, number: usize| find(&format!("{name}{number}")).filter(|_| race);
        let last = (1..=MOST_ACCUMULATORS)
            .rfind(|&number| parameters.iter().any(|own| numbered(own.name, number).is_some()));
        let mut points =
            Self { columns: Vec::new(), sets: vec![Vec::new(); if race { last.unwrap_or(2) } else { 1 }] };
        for (index, parameter) in (0..points.sets.len()).cartesian_product(&parameters) {
            let name = numbered(parameter.name, index + 1)
                .map_or_else(|| sheet.name(parameter.name), |own| Ok(Some(own)))?;
            if let Some(known) = points.columns.iter().position(|(own, _)| own.is_some() && *own == name) {
                points.sets[index].push(known);
                continue;
            }
            let values = match (name, parameter.default) {
                (Some(name), _) => sheet.values(name)?,
                (None, Some(default)) => vec![default].into(),
                (None, None) if last.is_some() => {
                    return Err(sheet.lacks(&format!("{}{}", parameter.name, index + 1)));
                }
                (None, None) => return Err(sheet.lacks(parameter.name)),
            };
            if let Some(row) = values
                .iter()
                .take(sheet.rows())
                .position(|&value| !(value.is_finite() && parameter.range.contains(value)))
            {
                return Err(error!(
                    "`{}` must be in {}, not {}",
                    parameter.name, parameter.range, values[row]
                )
                .at(sheet.place(row)));
            }
            points.sets[index].push(points.columns.len());
            points.columns.push((name, values));
        }
        Ok(points)
    }
}
