//! Outcomes that are one number a row, with no response time.

use super::cell;
use super::roles::Roles;
use super::table::Table;
use super::trials::Outcome;
use crate::error::{Result, error};

/// Counts above this are not whole numbers to a double's precision, once they are summed.
const LARGEST_COUNT: f64 = 1e12;

/// What kind of number a series has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// A whole number from zero up, in the column of the role `count`.
    Count,
    /// Any finite number, in the column of the role `value`.
    Real,
    /// Zero or one, in the column of the role `value`.
    Binary,
}

impl Measure {
    /// The role of the column that holds it.
    pub fn role(self) -> &'static str {
        if self == Self::Count { "count" } else { "value" }
    }

    /// Whether a number is of this kind.
    pub fn admits(self, value: f64) -> bool {
        match self {
            Self::Count => value.fract() == 0.0 && (0.0..=LARGEST_COUNT).contains(&value),
            Self::Real => value.abs() < 1e100,
            Self::Binary => value == 0.0 || value == 1.0,
        }
    }

    pub(crate) fn read(self, table: &Table, roles: &Roles) -> Result<Vec<Outcome>> {
        let column = roles.require(table, self.role())?;
        let values = match self {
            Self::Binary => super::responses::correctness(table, column, true)?
                .into_iter()
                .map(|hit| hit.map(f64::from))
                .collect(),
            _ => table.numbers(column)?,
        };
        let outcome = |(row, value): (usize, Option<f64>)| match value {
            // A point between thousands would pass for a decimal one, and the count for a small one.
            Some(value)
                if !self.admits(value)
                    || (self == Self::Count && cell::is_grouped(column.text(row), '.')) =>
            {
                let kind = if self == Self::Count { "a count" } else { "a finite number" };
                Err(error!("`{}` in column `{}` is not {kind}", column.text(row), column.name)
                    .at(table.place(row))
                    .help("write it with no thousands separator, or leave the cell empty if there is none"))
            }
            _ => Ok(value.map_or(Outcome::Missing, Outcome::Value)),
        };
        values.into_iter().enumerate().map(outcome).collect()
    }
}
