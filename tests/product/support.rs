//! A scratch folder to run commands in, and small studies.

use std::collections::HashMap;
use std::path::PathBuf;

use driftwalk::{Families, Model, ModelFile, Simulation, Table, Values};

pub struct Desk(tempfile::TempDir);

#[derive(Debug)]
pub struct Printed {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn run(&self, arguments: &str) -> Printed {
        let output = assert_cmd::cargo::cargo_bin_cmd!("driftwalk")
            .current_dir(self.0.path())
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Printed { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Runs a command that must end with this status, and returns its output.
    pub fn expect(&self, status: i32, arguments: &str) -> String {
        let printed = self.run(arguments);
        assert_eq!(printed.status, status, "{arguments}: {}{}", printed.out, printed.err);
        printed.out
    }
}

pub fn rows(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

pub fn file(text: &str) -> ModelFile {
    ModelFile::parse("model.toml", text, &Families::default()).unwrap()
}

pub fn values(pairs: &[(&str, f64)]) -> Values {
    Values(pairs.iter().map(|&(name, value)| (name.into(), value)).collect())
}

/// A design with two cues and two stimuli.
pub fn design(subjects: &[&str], trials: usize) -> Table {
    let (mut table, rows) = (Table::new("design"), 0..subjects.len() * trials);
    table.set("subject", rows.clone().map(|row| subjects[row / trials])).unwrap();
    table.set("cue", rows.clone().map(|row| ["fast", "slow"][row % 2])).unwrap();
    table.set("stimulus", rows.map(|row| ["upper", "lower"][row / 2 % 2])).unwrap();
    table
}

pub fn simulate(text: &str, design: Table, truth: &[(&str, f64)], seed: u64) -> Simulation {
    driftwalk::simulate(&Model::for_design(file(text), design).unwrap(), &values(truth), seed).unwrap()
}

pub fn csv(table: &Table) -> String {
    let mut bytes = Vec::new();
    table.write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}
