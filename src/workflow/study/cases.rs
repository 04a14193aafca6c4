//! The data sets of a study.

use std::io;
use std::path::Path;

use itertools::Itertools;

use super::Study;
use super::folder::Task;
use crate::calibration::Sample;
use crate::data::{CsvWriter, Table};
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::model::{Model, ModelFile, Values};
use crate::store::write_file;

const MOST_REPLICATES: usize = 1_000_000;
const MOST_TRIES: usize = 1000;

pub struct Cases<'a> {
    pub study: &'a Study,
    pub task: Task,
    /// The models to fit.
    pub files: Vec<ModelFile>,
    /// What replicates take turns to be simulated from: each model, or in a benchmark each subject of the design.
    pub designs: Vec<Model>,
}

impl<'a> Cases<'a> {
    pub fn new(study: &'a Study, task: Task) -> Result<Self> {
        let (count, is_benchmark) = (study.models.len(), task == Task::Benchmark);
        let fault = match () {
            () if !(1..=MOST_REPLICATES).contains(&study.replicates) => {
                format!("`replicates` must be from 1 to {MOST_REPLICATES}")
            }
            () if !(study.level >= 1e-5 && study.level < 1.0) => {
                "`level` must be from 0.00001 up to 1".into()
            }
            () if count == 0 || (is_benchmark && count > 1) => {
                "a benchmark takes one model, and a calibration study one or more".into()
            }
            () if study.is_data && (!is_benchmark || study.truth.is_some()) => {
                "real data have no truth, so only a benchmark takes them".into()
            }
            () if count > 1 && (study.truth.is_some() || study.filtering) => {
                "model recovery takes neither `truth` nor `filtering`".into()
            }
            () => String::new(),
        };
        if !fault.is_empty() {
            return Err(crate::error::Error::new(fault));
        }
        let alone = |file: &ModelFile| if is_benchmark { file.clone().unpooled() } else { file.clone() };
        let mut files = study.models.iter().map(|(_, file)| alone(file)).collect_vec();
        let join = |file: &ModelFile, table: Table| {
            if study.is_data { Model::new(alone(file), table) } else { Model::for_design(alone(file), table) }
        };
        let mut designs: Vec<_> = files
            .iter()
            .map(|file| join(study.truth.as_ref().unwrap_or(file), study.design.clone()))
            .try_collect()?;
        files = files.into_iter().zip(&designs).map(|(file, design)| file.like(design)).collect();
        designs.iter().filter(|_| !study.is_data).try_for_each(Model::check_rewards)?;
        if is_benchmark {
            let whole = designs.remove(0);
            whole.check_unpooled()?;
            designs = whole
                .trials
                .subjects
                .iter()
                .map(|subject| join(&whole.file, whole.trials.table.select(&subject.rows)))
                .try_collect()?;
        }
        Ok(Self { study, task, files, designs })
    }

    pub fn count(&self) -> usize {
        if self.study.is_data { self.designs.len() } else { self.study.replicates * self.files.len() }
    }

    pub fn key(&self, number: usize) -> Key {
        Key::new(self.study.seed).branch(number)
    }

    /// A replicate's data, and its truth unless they are real. A draw that takes a parameter out of its range has no
    /// density, so another is made.
    pub fn case(&self, number: usize) -> Result<(Table, Option<Sample>)> {
        let design = &self.designs[number % self.designs.len()];
        if self.study.is_data {
            return Ok((design.trials.table.clone(), None));
        }
        let attempt = |attempt: usize| {
            let key = self.key(number).named("truth").branch(attempt);
            let (state, _) = design.draw_state(&Values::default(), key)?;
            let data = design.trials.table_with(&design.simulate(&state, key)?.outcomes)?;
            Ok((data, Some(Sample::of_state(design, &design.in_order(state)))))
        };
        (0..MOST_TRIES)
            .map(attempt)
            .find_or_last(Result::is_ok)
            .unwrap_or_else(|| Err(error!("nothing was simulated")))
    }

    pub fn export(&self, folder: &Path) -> Result<()> {
        if self.designs[0].trials.table.column("replicate").is_ok() {
            return Err(error!(
                "the design has a column `replicate`, which is the name of the one that numbers the data sets"
            )
            .help("rename it"));
        }
        let cases = || {
            (0..self.count()).map(|number| {
                io::Result::Ok(((number + 1).to_string(), self.case(number).map_err(io::Error::other)?))
            })
        };
        write_file(&folder.join("data.csv"), |out| {
            let first = self.case(0).map_err(io::Error::other)?.0;
            let mut writer = CsvWriter::new(out, ["replicate"].into_iter().chain(first.names()))?;
            for case in cases() {
                let (number, (data, _)) = case?;
                let mut columns: Vec<_> =
                    first.names().map(|name| data.cells(name)).try_collect().map_err(io::Error::other)?;
                (0..data.len()).try_for_each(|_| {
                    writer.texts([&number])?.texts(columns.iter_mut().filter_map(Iterator::next))?.end_row()
                })?;
            }
            writer.finish()
        })?;
        write_file(&folder.join("truth.csv"), |out| {
            let mut writer = CsvWriter::new(out, ["replicate", "name", "value"])?;
            for case in cases() {
                let (number, (_, truth)) = case?;
                truth.unwrap_or_default().0.iter().try_for_each(|(name, value)| {
                    writer.texts([&number, name])?.numbers([value[0]])?.end_row()
                })?;
            }
            writer.finish()
        })
    }
}
