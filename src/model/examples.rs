//! A model as a network sees it: series from the prior, the design as numbers, and what identifies the model.
//!
//! Levels and responses come in the order in which a data file first has them, so all of this goes by names.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::sheet::Rows;
use super::timeline::Timeline;
use super::{Level, Model, ModelFile, Operand, Pooling};
use crate::data::Outcome;
use crate::dynamics::walks::{self, Path};
use crate::error::{Result, error};
use crate::math::random::Stream;

/// One subject's parameters and outcomes.
pub struct Example {
    pub vector: Vec<f64>,
    pub paths: Vec<Path>,
    pub curves: Vec<Vec<f64>>,
    pub outcomes: Vec<Outcome>,
}

impl Example {
    /// The values of a path of either kind, on the link scale.
    pub fn values(&self, own: usize) -> &[f64] {
        self.paths.get(own).map_or_else(|| &self.curves[own - self.paths.len()], |path| &path.values)
    }
}

/// Simulates stretches of one long sequence of a table's rows.
pub struct Simulator<'a> {
    model: &'a Model,
    timeline: Timeline,
}

impl<'a> Simulator<'a> {
    pub fn new(model: &'a Model, rows: &[usize]) -> Self {
        let rows = rows.iter().map(|&row| (row, Outcome::Missing));
        Self { model, timeline: Timeline::new(&model.regressions, model.accumulators(), rows) }
    }

    /// `None` if the prior's draw takes a parameter out of its range, where the model has no density.
    pub fn example(&self, stretch: Range<usize>, stream: &mut Stream) -> Option<Example> {
        let (model, length) = (self.model, stretch.len());
        let vector = model.vector_in_order(model.draw_unit(&Level::default(), stream).ok()?);
        let (paths, curves) = (
            walks::simulate(&model.walks.laws, &vector, length, stream),
            model.walks.curves(&vector, length),
        );
        let (mut operands, mut switched) = (model.operands_along(&vector, &paths, &curves), Vec::new());
        if model.layout.switches() {
            let states = model.transitions(&vector).simulate(length, stream);
            let along = |coefficient: usize| {
                states.iter().map(|&state| vector[model.layout.maps[state][coefficient]]).collect_vec()
            };
            switched.extend((0..model.coefficients.len()).map(along));
            operands = switched.iter().map(|values| Operand::Many(values)).collect();
        }
        let outcomes = self.timeline.stretch(stretch).simulate(model, &operands, stream).ok()?;
        model.first_failure(&outcomes).is_none().then_some(Example { vector, paths, curves, outcomes })
    }
}

impl ModelFile {
    /// The same, with each subject on its own unless the file says otherwise.
    #[must_use]
    pub(crate) fn unpooled(mut self) -> Self {
        self.population.pooling.get_or_insert(Pooling::None);
        self
    }
}

impl Model {
    pub(crate) fn check_unpooled(&self) -> Result<()> {
        if self.blocks.is_some() {
            Err(error!(
                "a network takes one subject at a time, but dynamics over blocks tie subjects together"
            )
            .help("use an exact engine"))
        } else if self.has_level() || self.units.len() < self.trials.subjects.len() {
            Err(error!("a network takes one subject at a time, but this model pools subjects")
                .help("add `pooling = \"none\"` under [population]"))
        } else if self.layout.size() == 0 {
            Err(error!("every parameter is fixed, so there is nothing to learn"))
        } else {
            Ok(())
        }
    }

    /// A name for each coordinate that no other has.
    pub(crate) fn coordinate_names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.layout.size()];
        for own in self.own_variables() {
            for (place, &coordinate) in own.coordinates.iter().enumerate() {
                names[coordinate] =
                    own.axis.as_ref().map_or(own.name.clone(), |_| format!("{}[{:03}]", own.name, place + 1));
            }
        }
        names
    }

    /// Each response's place among them all, which for a race is that of its name.
    pub(crate) fn response_ranks(&self) -> Vec<usize> {
        let names = self.trials.responses.iter().map(|name| crate::data::code(name)).collect_vec();
        let rank = |own: usize| {
            if self.accumulators() > 1 {
                names.iter().filter(|name| **name < names[own]).count()
            } else {
                own
            }
        };
        (0..names.len()).map(rank).collect()
    }

    /// The weight of each coefficient, and each fixed part, on every row and for every accumulator.
    pub(crate) fn design_columns(&self) -> BTreeMap<String, Vec<f64>> {
        let (mut columns, ranks, rows) = (BTreeMap::new(), self.response_ranks(), self.trials.table.len());
        let all =
            Rows::new(&self.regressions, self.accumulators(), (0..rows).map(|row| (row, Outcome::Missing)));
        let mut add = |name: &str, index: usize, values: Vec<f64>| {
            let accumulator = ranks.get(index / self.regressions.len()).filter(|_| self.accumulators() > 1);
            columns.insert(
                accumulator.map_or(name.into(), |rank| format!("{name} of accumulator {}", rank + 1)),
                values,
            );
        };
        for (index, regression) in
            self.regressions.iter().cycle().take(self.accumulators() * self.regressions.len()).enumerate()
        {
            let patterns =
                || all.in_order().map(|trial| &regression.patterns[trial.patterns[index] as usize]);
            add(
                &format!("the fixed part of {}", regression.parameter.name),
                index,
                patterns().map(|own| own.offset).collect(),
            );
            for (at, coefficient) in self
                .coefficients
                .iter()
                .enumerate()
                .filter(|(_, own)| own.parameter == index % self.regressions.len())
            {
                add(
                    &format!("the weight of {}", coefficient.name),
                    index,
                    patterns().map(|own| own.weight(at)).collect(),
                );
            }
        }
        columns
    }

    /// What a coefficient must stay below for a trial to be possible.
    pub(crate) fn ceiling(&self, coefficient: usize, row: usize, outcome: Outcome) -> f64 {
        let ceiling = self.regressions[self.coefficients[coefficient].parameter].ceiling(row, outcome);
        ceiling.filter(|own| own.0 == coefficient).map_or(f64::INFINITY, |own| own.1)
    }

    /// Statements that two models share if they are the same, whatever their data.
    pub(crate) fn signature(&self) -> Vec<String> {
        fn lines(name: &str, value: &toml::Value) -> Vec<String> {
            match value {
                _ if ["data", "levels", "population.pooling"].contains(&name) => Vec::new(),
                toml::Value::Table(table) => table
                    .iter()
                    .flat_map(|(key, value)| lines(format!("{name}.{key}").trim_start_matches('.'), value))
                    .collect(),
                toml::Value::Array(all) if all.iter().any(toml::Value::is_table) => all
                    .iter()
                    .zip(1..)
                    .flat_map(|(value, number)| lines(&format!("{name}[{number}]"), value))
                    .collect(),
                _ => vec![format!("`{name} = {}`", value.to_string().replace(' ', ""))],
            }
        }
        let stated =
            self.file.text.parse().map(|table| lines("", &toml::Value::Table(table))).unwrap_or_default();
        let names =
            self.coordinate_names().into_iter().sorted().map(|name| format!("the parameter `{name}`"));
        stated
            .into_iter()
            .chain(names)
            .chain([format!("{} responses", self.trials.responses.len())])
            .collect()
    }
}
