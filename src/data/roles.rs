//! Which column plays which part.

use super::table::{Column, Table, same_name};
use crate::error::{Result, list};

/// A value from a model file, with its place there.
#[derive(Debug, Clone, Default)]
pub struct Setting {
    pub text: String,
    pub place: String,
}

/// The declared levels of a column, in order.
#[derive(Debug, Clone)]
pub struct Levels {
    pub column: Setting,
    pub names: Vec<String>,
}

/// A model file's `[data]` and `[levels]`. A role left out is played by the column of its own name.
#[derive(Debug, Clone, Default)]
pub struct Roles {
    pub columns: Vec<(&'static str, Setting)>,
    /// `subject = false`: all rows are one series.
    pub one_series: bool,
    /// The response at the upper boundary.
    pub upper: Option<Setting>,
    /// How many of the file's units make a second, if stated.
    pub rt_per_second: Option<f64>,
    pub levels: Vec<Levels>,
    pub limits: super::limits::Limits,
}

/// What the model asks of the data.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    /// The kind of number that each row has, in place of a response and its time.
    pub measure: Option<super::Measure>,
    /// Exactly two responses, the upper first.
    pub boundaries: bool,
    /// Whether a trial that never finishes has a probability.
    pub omissions: bool,
    /// Whether there are outcomes to read; if not, the table is a design to simulate.
    pub outcomes: bool,
}

impl Roles {
    pub const NAMES: [&str; 10] =
        ["subject", "rt", "response", "stimulus", "block", "correct", "error", "time", "count", "value"];

    pub fn stated(&self, role: &str) -> Option<&Setting> {
        self.columns.iter().find(|(name, _)| *name == role).map(|(_, setting)| setting)
    }

    /// The name of a role's column.
    pub fn name<'a>(&'a self, role: &'a str) -> &'a str {
        self.stated(role).map_or(role, |setting| &setting.text)
    }

    /// A role's column. One that is stated must exist.
    pub fn find<'a>(&self, table: &'a Table, role: &str) -> Result<Option<&'a Column>> {
        match self.stated(role) {
            Some(setting) => table.column(&setting.text).map(Some).map_err(|error| error.at(&setting.place)),
            None => table.find(role),
        }
    }

    pub fn require<'a>(&self, table: &'a Table, role: &str) -> Result<&'a Column> {
        self.find(table, role)?.ok_or_else(|| Self::absent(table, role))
    }

    pub fn absent(table: &Table, role: &str) -> crate::error::Error {
        table
            .no_column(role)
            .help(format!("under [data], set `{role} = \"…\"` to one of {}", list(table.names())))
    }

    /// The declared responses, under their column's name or their role's.
    pub fn responses(&self) -> Option<&Levels> {
        self.levels_of(self.name("response")).or(self.levels_of("response"))
    }

    /// The levels declared for a column.
    pub fn levels_of(&self, name: &str) -> Option<&Levels> {
        self.levels.iter().find(|levels| same_name(&levels.column.text, name))
    }
}
