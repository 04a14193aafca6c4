//! Several files, one a subject, as one table.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;

use super::table::{Column, Table, same_name};
use crate::error::{Result, error};

impl Table {
    /// Reads files as [`Table::read`] does, and puts their rows one after another.
    ///
    /// If there are several, one that has no column named `subject` gets its own name as the subject.
    pub fn read_all(paths: &[impl AsRef<Path>], expected: &[&str], subject: &str) -> Result<Self> {
        if let [only] = paths {
            return Self::read(only.as_ref(), expected);
        }
        let (mut parts, mut owners) = (Vec::new(), HashMap::new());
        for path in paths.iter().map(AsRef::as_ref) {
            let mut part = Self::read(path, expected)?;
            if part.find(subject)?.is_none() {
                part.set(subject, vec![path.file_stem().unwrap_or_default().to_string_lossy(); part.len()])?;
            }
            for id in &part.column(subject)?.texts {
                if let Some(other) = owners.insert(id.clone(), part.source.clone()) {
                    return Err(error!("subject `{id}` is in both {other} and {}", part.source)
                        .help("give each person their own id, and put one person's sessions in one file"));
                }
            }
            parts.push(part);
        }
        Self::stacked(&format!("the {} data files", parts.len()), &parts)
    }

    /// The rows of some tables, one after another. A column that one lacks is empty there.
    pub(crate) fn stacked(source: &str, parts: &[Self]) -> Result<Self> {
        let mut whole = Self::new(source);
        for name in parts.iter().flat_map(Self::names).unique_by(|name| name.to_lowercase()) {
            let mut column = Column { name: name.into(), ..Column::default() };
            for part in parts {
                let own = part.find(name)?;
                (0..part.len()).for_each(|row| column.push(own.map_or("", |own| own.text(row))));
            }
            if let Some(part) = parts.iter().find(|part| !part.names().any(|own| same_name(own, name))) {
                whole.notes.push(format!(
                    "Column `{name}` is not in every file; it counts as empty in {}.",
                    part.source
                ));
            }
            whole.columns.push(column);
        }
        for part in parts {
            whole.origins.extend(std::iter::repeat_n(std::sync::Arc::from(&part.source[..]), part.len()));
            whole.lines.extend(&part.lines);
            whole.notes.extend(part.notes.iter().map(|note| format!("{}: {note}", part.source)));
        }
        Ok(whole)
    }
}
