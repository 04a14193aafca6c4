//! Models and tables as Python gives and takes them.

use std::path::PathBuf;

use driftwalk::{Model, ModelFile, Result, Table};
use pyo3::prelude::*;

use crate::family::families;

#[derive(FromPyObject)]
pub enum Spec {
    /// A name and a text.
    Text((String, String)),
    File(PathBuf),
}

impl Spec {
    pub fn read(&self) -> Result<ModelFile> {
        match self {
            Self::Text((name, text)) => ModelFile::parse(name, text, &families()),
            Self::File(path) => ModelFile::read(path, &families()),
        }
    }

    pub fn join(&self, data: Data) -> Result<Model> {
        let file = self.read()?;
        let table = data.read(&file)?;
        Model::new(file, table)
    }
}

pub fn named(models: Vec<(String, Spec)>) -> Result<Vec<(String, ModelFile)>> {
    if models.is_empty() {
        return Err(driftwalk::Error::new("there is no model"));
    }
    models.into_iter().map(|(name, spec)| Ok((name, spec.read()?))).collect()
}

#[derive(FromPyObject)]
pub enum Data {
    /// As CSV.
    Frame(String),
    Files(Vec<PathBuf>),
}

impl Data {
    pub fn read(self, file: &ModelFile) -> Result<Table> {
        self.read_with(&file.column_names(), |paths| file.read_data(paths))
    }

    pub fn read_with(
        self,
        expected: &[&str],
        read: impl FnOnce(&[PathBuf]) -> Result<Table>,
    ) -> Result<Table> {
        match self {
            Self::Files(paths) => read(&paths),
            Self::Frame(text) => Table::parse("the data frame", &text, expected),
        }
    }
}

pub fn csv(table: &Table) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    table.write(&mut bytes).map(|()| bytes).map_err(crate::calls::plain)
}
