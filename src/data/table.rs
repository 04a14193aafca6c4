//! A table of text, with each row's line in its file.

use compact_str::CompactString;
use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;

use super::cell;
use super::roles::Levels;
use crate::error::{Error, Result, error};

/// The most levels that a factor may have.
const MOST_LEVELS: usize = 1000;

/// Named columns of text. Rows are trials, in the order in which they were run.
#[derive(Debug, Clone, Default)]
pub struct Table {
    pub(crate) source: String,
    pub(crate) columns: Vec<Column>,
    pub(super) lines: Vec<usize>,
    /// Each row's file, if there are several.
    pub(super) origins: Vec<std::sync::Arc<str>>,
    /// What reading left out or interpreted.
    pub(crate) notes: Vec<String>,
}

/// A column, as its distinct texts and an index into them for each row.
#[derive(Debug, Clone, Default)]
pub struct Column {
    pub name: String,
    pub(super) texts: IndexSet<CompactString, foldhash::fast::RandomState>,
    pub(super) rows: Vec<u32>,
}

/// A column read as categories.
#[derive(Debug, Clone)]
pub struct Factor {
    pub levels: Vec<String>,
    /// Each row's level, unless it is missing.
    pub rows: Vec<Option<u32>>,
}

impl Column {
    /// An accent is the same whether or not it was saved apart from its letter.
    pub(super) fn push(&mut self, text: &str) {
        let composed = || if text.is_ascii() { text.into() } else { text.nfc().collect() };
        let index = self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(composed()).0);
        self.rows.push(index as u32);
    }

    pub fn text(&self, row: usize) -> &str {
        &self.texts[self.rows[row] as usize]
    }

    /// Whether most of its filled cells are numbers, so that the rest are slips and not categories.
    pub fn is_numeric(&self) -> bool {
        let numeric = |text: &str| cell::number(&text.replace(',', "")).is_some();
        let votes: Vec<i64> = self
            .texts
            .iter()
            .map(|text| {
                if cell::is_blank(text) {
                    0
                } else if numeric(text) {
                    1
                } else {
                    -1
                }
            })
            .collect();
        self.rows.iter().map(|&index| votes[index as usize]).sum::<i64>() > 0
    }
}

impl Factor {
    /// The level that a code stands for.
    pub fn find(&self, text: &str) -> Option<usize> {
        let wanted = cell::code(text);
        self.levels.iter().position(|level| cell::code(level) == wanted)
    }

    /// A level that is all but a far commoner one, and has the same digits. Returns its first row, and both levels.
    pub fn slip(&self) -> Option<(usize, [&str; 2])> {
        const RARER: usize = 20;
        let mut counts = vec![0; self.levels.len()];
        self.rows.iter().flatten().for_each(|&level| counts[level as usize] += 1);
        let levels = || self.levels.iter().zip(&counts).enumerate();
        let common: Vec<_> = levels().filter(|(_, (_, count))| RARER * **count >= self.rows.len()).collect();
        let digits = |text: &str| text.replace(|own: char| !own.is_ascii_digit(), "");
        levels().find_map(|(level, (text, count))| {
            let (_, (meant, _)) = common.iter().find(|(_, (meant, usual))| {
                RARER * count <= **usual
                    && cell::resembles(text, meant)
                    && digits(text) == digits(meant)
                    && cell::number(text).is_none()
            })?;
            Some((self.rows_at(level).next()?, [text.as_str(), meant]))
        })
    }

    pub(super) fn rows_at(&self, level: usize) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(move |&row| self.rows[row] == Some(level as u32))
    }
}

impl Table {
    /// An empty table. `source` is its name in messages.
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// Adds a column, or replaces the one of that name. All columns must have one length.
    pub fn set<T: ToString>(&mut self, name: &str, cells: impl IntoIterator<Item = T>) -> Result<()> {
        let mut column = Column { name: name.into(), ..Column::default() };
        cells.into_iter().for_each(|cell| column.push(cell.to_string().trim()));
        if self.columns.is_empty() && self.lines.is_empty() {
            self.lines = (2..column.rows.len() + 2).collect();
        } else if column.rows.len() != self.len() {
            return Err(error!(
                "column `{name}` has {} rows, but the table has {}",
                column.rows.len(),
                self.len()
            ));
        }
        self.remove(name);
        self.columns.push(column);
        Ok(())
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The cells of a column.
    pub fn cells(&self, name: &str) -> Result<impl Iterator<Item = &str>> {
        let column = self.column(name)?;
        Ok((0..self.len()).map(move |row| column.text(row)))
    }

    /// Some of its rows.
    pub(crate) fn select(&self, rows: &[usize]) -> Self {
        let column = |old: &Column| {
            let mut column = Column { name: old.name.clone(), ..Column::default() };
            rows.iter().for_each(|&row| column.push(old.text(row)));
            column
        };
        let (columns, lines) =
            (self.columns.iter().map(column).collect(), rows.iter().map(|&row| self.lines[row]).collect());
        let origins = rows.iter().filter_map(|&row| self.origins.get(row).cloned()).collect();
        Self { columns, lines, origins, source: self.source.clone(), notes: self.notes.clone() }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.columns.retain(|column| !same_name(&column.name, name));
    }

    /// A row's file and line.
    pub(crate) fn place(&self, row: usize) -> String {
        format!("{}:{}", self.origins.get(row).map_or(&self.source[..], |own| own), self.lines[row])
    }

    /// The column of that name, in any letter case.
    pub(crate) fn find(&self, name: &str) -> Result<Option<&Column>> {
        let mut found: Vec<_> = self.columns.iter().filter(|column| same_name(&column.name, name)).collect();
        if found.iter().any(|column| column.name == name) {
            found.retain(|column| column.name == name);
        }
        if found.len() > 1 {
            return Err(error!("{} has {} columns called `{name}`", self.source, found.len())
                .help("rename all but one"));
        }
        Ok(found.pop())
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        self.find(name)?.ok_or_else(|| self.no_column(name))
    }

    pub(crate) fn no_column(&self, name: &str) -> Error {
        error!("`{name}` is not a column of {}", self.source).suggest(name, self.names())
    }

    /// The names of its columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Reads each distinct text of a column once; a failure names the first row that holds it.
    pub(crate) fn convert<T: Copy>(
        &self,
        column: &Column,
        read: impl FnMut(&str) -> Result<T>,
    ) -> Result<Vec<T>> {
        let values: Vec<Result<T>> = column.texts.iter().map(CompactString::as_str).map(read).collect();
        let value = |(row, &index): (usize, &u32)| {
            values[index as usize].clone().map_err(|error| error.at(self.place(row)))
        };
        column.rows.iter().enumerate().map(value).collect()
    }

    /// A column as numbers; blank cells give `None`.
    pub(crate) fn numbers(&self, column: &Column) -> Result<Vec<Option<f64>>> {
        let name = &column.name;
        self.convert(column, |text| match cell::number(text) {
            Some(value) => Ok(Some(value)),
            None if cell::is_blank(text) => Ok(None),
            None if cell::is_grouped(text, ',') => {
                Err(error!("the comma of `{text}` in column `{name}` could mark decimals or thousands")
                    .help("save the column with decimal points and no thousands separator"))
            }
            None => Err(error!("`{text}` in column `{name}` is not a number")
                .help("write a plain number, or leave the cell empty if there is none")),
        })
    }

    /// A column of finite numbers, none missing.
    pub(crate) fn covariate(&self, column: &Column) -> Result<Vec<f64>> {
        let filled = |(row, value): (usize, Option<f64>)| {
            value.filter(|v| v.is_finite()).ok_or_else(|| self.gap(column, row))
        };
        self.numbers(column)?.into_iter().enumerate().map(filled).collect()
    }

    pub(crate) fn gap(&self, column: &Column, row: usize) -> Error {
        error!("column `{}` has no usable value in this row", column.name)
            .at(self.place(row))
            .help("fill in the cell, or remove the row")
    }

    /// A column as categories, in the declared order or else that of first appearance.
    pub(crate) fn factor(&self, column: &Column, declared: Option<&Levels>) -> Result<Factor> {
        self.categories(column, declared, cell::is_missing)
    }

    pub(super) fn categories(
        &self,
        column: &Column,
        declared: Option<&Levels>,
        missing: impl Fn(&str) -> bool,
    ) -> Result<Factor> {
        let name = &column.name;
        let mut levels = declared.map(|declared| declared.names.clone()).unwrap_or_default();
        let mut codes: IndexSet<String> = levels.iter().map(|level| cell::code(level)).collect();
        let rows = self.convert(column, |text| {
            let code = cell::code(text);
            if let Some(index) = codes.get_index_of(&code) {
                Ok(Some(index as u32))
            } else if missing(text) {
                Ok(None)
            } else if declared.is_some() {
                Err(error!("`{text}` is not among the [levels] of `{name}`").suggest(text, &levels))
            } else if levels.len() == MOST_LEVELS {
                Err(error!("column `{name}` has more than the limit of {MOST_LEVELS} levels"))
            } else {
                levels.push(if cell::number(text).is_some() { code.clone() } else { text.into() });
                Ok(Some(codes.insert_full(code).0 as u32))
            }
        })?;
        Ok(Factor { levels, rows })
    }
}

pub(super) fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}
