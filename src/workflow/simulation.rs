//! Simulating a study, and the files of its truth.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::data::{CsvWriter, Table};
use crate::draws::Variable;
use crate::error::{Error, Result, error};
use crate::math::random::Key;
use crate::model::{Model, ModelFile, Values};
use crate::store::write_file;

/// Simulated data, and what they came from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Simulation {
    /// The design with new outcomes, which the same model file can fit.
    pub data: Table,
    /// Every parameter's value, under the name that a fit gives it.
    pub truth: Vec<(String, f64)>,
    /// Under switching, the `subject`, `time` and `state` of each trial.
    pub states: Option<Table>,
    /// Under walks, the `subject`, the `time` and each changing coefficient of each trial.
    pub paths: Option<Table>,
    /// The arrays that had values drawn from the prior.
    pub drawn: Vec<String>,
    /// What to know about how the design and the model were understood.
    pub notes: Vec<String>,
}

/// Simulates every row of a model's table. Parameters that `values` leaves out are drawn from the prior.
pub fn simulate(model: &Model, values: &Values, seed: u64) -> Result<Simulation> {
    model.check_values(values)?;
    let key = Key::new(seed);
    let (state, drawn) = model.draw_state(values, key)?;
    let trajectory = model.simulate(&state, key)?;
    let subjects = &model.trials.subjects;
    let by_trial = || -> Result<Table> {
        let mut table = Table::new("the truth");
        table.set("subject", subjects.iter().flat_map(|subject| subject.rows.iter().map(|_| &subject.id)))?;
        table.set("time", subjects.iter().flat_map(|subject| model.trials.times(subject)))?;
        Ok(table)
    };
    let paths = || {
        let mut table = by_trial()?;
        for (own, name) in model.path_names().enumerate() {
            table.set(name, (0..subjects.len()).flat_map(|unit| model.natural_path(&state, unit, own)))?;
        }
        Ok(table)
    };
    let states = || {
        let mut table = by_trial()?;
        table.set(
            "state",
            subjects.iter().flat_map(|subject| &subject.rows).map(|&row| trajectory.states[row] + 1),
        )?;
        Ok(table)
    };
    Ok(Simulation {
        data: model.trials.table_with(&trajectory.outcomes)?,
        truth: model.variables().iter().flat_map(Variable::names).zip(model.record(&state)).collect(),
        states: model.layout.switches().then(states).transpose()?,
        paths: (!model.walks.is_empty()).then(paths).transpose()?,
        drawn,
        notes: model.notes.clone(),
    })
}

impl super::Run {
    /// Simulates a design from one draw of the posterior. Subjects that the run does not know come from its population.
    pub fn simulate(&self, file: ModelFile, design: Table, seed: u64) -> Result<Simulation> {
        let model = Model::for_design(file.like(self.model()), design)?;
        simulate(&model, &self.random_values(seed).for_subjects_of(&model, self.model()), seed)
    }
}

impl Simulation {
    /// Writes the data to `NAME.csv`, the truth to `NAME.truth.csv` and any states or paths to `NAME.states.csv` or
    /// `NAME.paths.csv`.
    /// Returns the paths written.
    ///
    /// Unless `overwrite`, it replaces only an earlier simulation, which it knows by the truth beside it.
    pub fn save(&self, path: &Path, overwrite: bool) -> Result<Vec<PathBuf>> {
        let [truth, states, paths] =
            ["truth.csv", "states.csv", "paths.csv"].map(|ending| path.with_extension(ending));
        if path
            .extension()
            .is_some_and(|ending| !["csv", "txt"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            return Err(error!("simulated data are written as CSV, so {} would be misnamed", path.display())
                .help("end the name with .csv"));
        }
        if path.exists() && !truth.exists() && !overwrite {
            return Err(error!("{} exists and is not an earlier simulation", path.display())
                .help("choose another name, or add `--overwrite`"));
        }
        write_file(path, |out| self.data.write(out))?;
        write_file(&truth, |out| {
            let mut writer = CsvWriter::new(out, ["name", "value"])?;
            self.truth
                .iter()
                .try_for_each(|(name, value)| writer.texts([name])?.numbers([*value])?.end_row())?;
            writer.finish()
        })?;
        let mut written = vec![path.into(), truth];
        for (table, path) in [(&self.states, states), (&self.paths, paths)] {
            if let Some(table) = table {
                write_file(&path, |out| table.write(out))?;
                written.push(path);
            }
        }
        Ok(written)
    }
}

impl Values {
    /// Reads a TOML or JSON table of names and numbers, or a data file with the columns `name` and `value`.
    pub fn read(path: &Path) -> Result<Self> {
        let text = || std::fs::read_to_string(path).map_err(Error::file("read", path));
        let tree: serde_json::Value = match path.extension().map(|ending| ending.to_ascii_lowercase()) {
            Some(ending) if ending == "toml" => {
                toml::from_str(&text()?).map_err(Error::file("read", path))?
            }
            Some(ending) if ending == "json" => {
                serde_json::from_str(&text()?).map_err(Error::file("read", path))?
            }
            _ => {
                let table = Table::read(path, &["name", "value"])?;
                return Self::unique(
                    table
                        .cells("name")?
                        .map(String::from)
                        .zip(table.covariate(table.column("value")?)?)
                        .collect(),
                );
            }
        };
        let mut pairs = Vec::new();
        flatten(&tree, "", &mut pairs).map_err(|error| error.at(path.display().to_string()))?;
        Self::unique(pairs)
    }

    fn unique(pairs: Vec<(String, f64)>) -> Result<Self> {
        match pairs.iter().map(|(name, _)| name).duplicates().next() {
            Some(name) => Err(error!("`{name}` is given two values")),
            None => Ok(Self(pairs.into_iter().collect())),
        }
    }

    /// Leaves out the values of subjects that a design does not have.
    #[must_use]
    pub fn for_subjects_of(mut self, design: &Model, fitted: &Model) -> Self {
        let wanted: std::collections::HashSet<String> =
            design.variables().iter().flat_map(Variable::names).collect();
        let shared = |variable: &Variable| design.variables().iter().any(|own| own.name == variable.name);
        for variable in fitted
            .variables()
            .iter()
            .filter(|variable| variable.axes.iter().any(|axis| axis.name == "subject") && shared(variable))
        {
            variable
                .names()
                .iter()
                .filter(|name| !wanted.contains(*name))
                .for_each(|name| _ = self.0.remove(name));
        }
        self
    }
}

/// Joins nested keys with dots, since TOML reads `B.speed = 1` as a table in a table.
fn flatten(tree: &serde_json::Value, name: &str, pairs: &mut Vec<(String, f64)>) -> Result<()> {
    match (tree.as_object(), tree.as_f64()) {
        (Some(table), _) => table.iter().try_for_each(|(key, value)| {
            flatten(value, format!("{name}.{key}").trim_start_matches('.'), pairs)
        }),
        (_, Some(value)) => {
            pairs.push((name.into(), value));
            Ok(())
        }
        _ => Err(error!("`{name}` must be a finite number")),
    }
}
