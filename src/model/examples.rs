//! A model as a network sees it: series from the prior, the design as numbers, and what identifies the model.
//!
//! Levels and responses come in the order in which a data file first has them, so all of this goes by names.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::signal::Signal;
use super::{Given, Level, Model, ModelFile, Pooling, Role, Simulator};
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

impl Model {
    /// A series from the prior, with some `gaps`. `None` if the draw takes a parameter out of its range, where the model
    /// has no density.
    pub(crate) fn example(
        &self,
        simulator: &Simulator<'_>,
        stretch: Range<usize>,
        gaps: &[usize],
        stream: &mut Stream,
    ) -> Option<Example> {
        let vector = self.vector_in_order(self.draw_unit(&Level::default(), 0, stream).ok()?);
        let (paths, curves) = (
            walks::simulate(&self.walks.laws, &vector, stretch.len(), stream),
            self.walks.curves(&vector, stretch.len()),
        );
        let mut example = Example { vector, paths, curves, outcomes: Vec::new() };
        let paths = (0..self.walks.count()).map(|own| example.values(own)).collect_vec();
        let given = Given { vector: &example.vector, paths: &paths, gaps, ..Given::default() };
        example.outcomes = simulator.run(stretch, given, stream).ok()?.outcomes;
        Some(example)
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
        let mut add = |name: &str, accumulator: Option<usize>, value: &dyn Fn(usize) -> f64| {
            let name =
                accumulator.map_or(name.into(), |own| format!("{name} of accumulator {}", ranks[own] + 1));
            columns
                .insert(name, (0..rows).map(value).map(|own| if own.is_nan() { 0.0 } else { own }).collect());
        };
        for (accumulator, (index, regression)) in
            (0..self.accumulators()).cartesian_product(self.regressions.iter().enumerate())
        {
            let named = (self.accumulators() > 1 && regression.role == Role::Family).then_some(accumulator);
            let pattern = |row: usize| &regression.patterns[regression.cases.get(row, accumulator)];
            add(&format!("the fixed part of {}", regression.parameter.name), named, &|row| {
                pattern(row).offset
            });
            for (at, coefficient) in
                self.coefficients.iter().enumerate().filter(|(_, own)| own.parameter == index)
            {
                add(&format!("the weight of {}", coefficient.name), named, &|row| pattern(row).weight(at));
            }
        }
        // What earlier trials bear on later ones through: the rules' inputs, and which response was right.
        let signals = self
            .coefficients
            .iter()
            .flat_map(|own| &own.running)
            .chain(self.rules.iter().map(|rule| &rule.target));
        let known = signals
            .flat_map(Signal::parts)
            .filter_map(|part| if let Signal::Known(own) = part { Some(own) } else { None });
        let known = known.chain(self.rules.iter().flat_map(|rule| rule.resets.iter().chain([&rule.options])));
        for (number, own) in known.enumerate() {
            for response in 0..own.width {
                add(
                    &format!("input {} of the rules and lags", number + 1),
                    (own.width > 1).then_some(response),
                    &|row| own.get(row, response),
                );
            }
        }
        for response in (0..ranks.len()).filter(|_| self.reacts()) {
            add("the rightness", Some(response), &|row| {
                f64::from(self.trials.stimuli[row] == crate::data::Stimulus::Response(response))
            });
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
        let (limits, range) =
            (&self.trials, self.trials.range().map(|range| format!("RTs within {range} s")));
        let withheld = limits.withheld().map(|own| format!("the no-go response `{}`", limits.responses[own]));
        stated
            .into_iter()
            .chain(names)
            .chain(range)
            .chain(withheld)
            .chain([format!("{} responses", self.trials.responses.len())])
            .collect()
    }
}
