//! Drawing a design, the parameters and a whole study from a model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use rayon::prelude::*;

use super::predictor::Predictor;
use super::record::State;
use super::{Given, Level, Model, ModelFile, Simulator, Trajectory, Unit};
use crate::data::{MOST_ROWS, Outcome, Table};
use crate::draws::Variable;
use crate::dynamics::walks;

use crate::error::{Result, error};

use crate::math::interval::Interval;
use crate::math::random::{self, Key, Stream};
use crate::observation::Structure;

/// Parameter values by name, as a run's summary names them.
///
/// A name without brackets sets every element of its array, and one without its subject sets every
/// subject. The more exact name wins.
#[derive(Debug, Clone, Default)]
pub struct Values(pub HashMap<String, f64>);

impl ModelFile {
    /// A plain design for a network's series to be drawn from.
    pub fn training_design(&self, seed: u64) -> Result<Table> {
        self.plain_design(1, 20_000, seed)
    }

    /// A design of subjects and trials with random stimuli, for a model whose formulas name no column.
    pub fn plain_design(&self, subjects: usize, trials: usize, seed: u64) -> Result<Table> {
        let (structure, names) = (self.family.structure(), self.design_names());
        let is_made = |name: &str| {
            let own = [
                self.roles.name("subject"),
                self.roles.stated("time").map_or("trial", |time| &time.text),
                self.roles.name("stimulus"),
            ];
            Predictor::is_supplied(structure, name)
                || self.outcome_role(name).is_some()
                || own.iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        if let Some((name, place)) = names.iter().find(|(name, _)| !is_made(name)) {
            return Err(error!("the model needs the column `{name}`")
                .at(*place)
                .help("give a design that has it, with `--like FILE`"));
        }
        if !(1..=MOST_ROWS).contains(&subjects.saturating_mul(trials))
            || (self.roles.one_series && subjects > 1)
        {
            return Err(error!(
                "a design needs 1 to {MOST_ROWS} trials in all, and only one subject under `subject = false`"
            ));
        }
        let rows = || (1..=subjects).cartesian_product(1..=trials);
        let mut table = Table::new("the design");
        table.set(self.roles.name("subject"), rows().map(|(subject, _)| subject))?;
        table.set(
            self.roles.stated("time").map_or("trial", |time| &time.text),
            rows().map(|(_, trial)| trial),
        )?;
        if let Some(spec) =
            self.dynamics.as_ref().filter(|spec| matches!(spec.kind, super::dynamics_spec::Kind::Blocks(_)))
        {
            return Err(error!("these dynamics need a design with blocks")
                .at(&spec.place)
                .help("give one with `--like FILE`"));
        }
        if self.roles.stated("block").is_some() {
            table.set(self.roles.name("block"), rows().map(|_| 1))?;
        }
        if structure.measure().is_some() {
            return Ok(table);
        }
        let declared = self.roles.responses();
        let mut responses = match (declared, &self.roles.upper) {
            (Some(declared), _) => declared.names.clone(),
            (None, _) if structure == Structure::Race => vec!["1".into(), "2".into()],
            (None, upper) => {
                crate::data::boundary_pair(upper.as_ref().map_or("upper", |upper| &upper.text)).into()
            }
        };
        if let Some(no_go) = self
            .roles
            .limits
            .no_go
            .as_ref()
            .filter(|own| declared.is_none() && !responses.contains(&own.text))
        {
            responses[1].clone_from(&no_go.text);
        }
        if structure == Structure::Race
            || !names.is_empty()
            || self
                .roles
                .stated("stimulus")
                .or(self.roles.stated("correct"))
                .or(self.roles.stated("error"))
                .is_some()
        {
            let (mut stream, even) = (Key::new(seed).named("stimuli").stream(), vec![1.0; responses.len()]);
            // Every response comes up once, in order, so that all are known.
            let pick = |row: usize| {
                &responses[if row < responses.len() { row } else { random::categorical(&mut stream, &even) }]
            };
            table.set(self.roles.name("stimulus"), (0..subjects * trials).map(pick))?;
        }
        Ok(table)
    }
}

impl Model {
    /// For each column, the names that can set it, most exact first.
    fn aliases(&self) -> Vec<Vec<String>> {
        let of_variable = |variable: Variable| {
            let shared = Variable::new(
                &variable.name,
                variable.axes.iter().filter(|axis| axis.name != "subject").cloned().collect(),
            )
            .names();
            let names = variable.names().into_iter().zip(shared.into_iter().cycle());
            names.map(|(exact, shared)| vec![exact, shared, variable.name.clone()]).collect_vec()
        };
        self.variables().into_iter().flat_map(of_variable).collect()
    }

    /// The first of these names that sets nothing in this model, as an error.
    pub(crate) fn check_values(&self, values: &Values) -> Result<()> {
        let aliases = self.aliases();
        let known: HashSet<&String> = aliases.iter().flatten().collect();
        match values.0.keys().sorted().find(|name| !known.contains(name)) {
            Some(name) => Err(error!("`{name}` is not a parameter of this model")
                .suggest(name, aliases.iter().flatten().unique())),
            None => Ok(()),
        }
    }

    /// The given values, with all others drawn from the prior given them. Also returns the arrays that had any drawn.
    pub(crate) fn draw_state(&self, values: &Values, key: Key) -> Result<(State, Vec<String>)> {
        let aliases = self.aliases();
        let mut given = aliases
            .iter()
            .map(|names| names.iter().find_map(|name| values.0.get(name).copied()))
            .collect_vec();
        let shared_columns = self.shared_columns();
        // Stated SDs or correlations come with no other correlation.
        for prefix in ["", "block_"] {
            let is = |names: &[String], name: &str| names[2].strip_prefix(prefix) == Some(name);
            if aliases
                .iter()
                .zip(&given)
                .any(|(names, given)| given.is_some() && (is(names, "sigma") || is(names, "correlation")))
            {
                given
                    .iter_mut()
                    .zip(&aliases)
                    .filter(|(_, names)| is(names, "correlation"))
                    .for_each(|(value, _)| *value = value.or(Some(0.0)));
            }
        }
        let drawn = aliases
            .iter()
            .zip(&given)
            .take(shared_columns + self.unit_columns().len())
            .filter(|(_, given)| given.is_none())
            .map(|(names, _)| names[2].clone())
            .dedup()
            .collect();

        let mut state =
            State { level: self.draw_level(&mut key.named("group").stream()), ..State::default() };
        if given[..shared_columns].iter().any(Option::is_some) {
            state.level = self.level_of(
                &self
                    .record_level(&state.level)
                    .iter()
                    .zip(&given)
                    .map(|(&drawn, given)| given.unwrap_or(drawn))
                    .collect_vec(),
            )?;
        }
        state.units = (0..self.units.len())
            .map(|unit| self.draw_unit(&state.level, unit, &mut key.named("unit").branch(unit).stream()))
            .collect::<Result<_>>()?;
        let undisturbed = state.units.clone();
        for ((unit, coordinate), column) in self.unit_columns().iter().copied().zip(shared_columns..) {
            let Some(value) = given[column] else { continue };
            if self.is_tied(coordinate) {
                let name = &aliases[column][2];
                if values.0.keys().any(|own| {
                    own.starts_with(&format!("mu[{name}]"))
                        || (own.starts_with("mu[") && own.ends_with(&format!(",{name}]")))
                }) {
                    continue;
                }
                return Err(error!("`{name}` is shared, so subjects have no values of their own")
                    .help(format!("set `mu[{name}]`, on the link scale")));
            }
            let other = self
                .extra(coordinate)
                .map_or(self.link_of(coordinate).apply_to(Interval::UNIT), |extra| extra.range);
            let bounds = self
                .layout
                .slots
                .get(coordinate)
                .map_or(other, |slot| self.coefficients[slot.coefficient].bounds);
            state.units[unit][coordinate] = self.link_of(coordinate).apply(value);
            if !bounds.contains(state.units[unit][coordinate]) {
                return Err(error!("`{}` cannot be {value}", aliases[column][0])
                    .help("a subject's values are on the natural scale, and must be within their bounds"));
            }
        }
        // Blocks that were not given follow the lasting values that were.
        for ((unit, coordinate), column) in self.unit_columns().iter().copied().zip(shared_columns..) {
            let Some(blocks) =
                self.blocks.as_ref().filter(|_| coordinate < self.lasting_start() && given[column].is_none())
            else {
                continue;
            };
            if let Some(place) =
                blocks.lasting.get(coordinate % blocks.course.width).map(|place| self.lasting_start() + place)
            {
                state.units[unit][coordinate] += state.units[unit][place] - undisturbed[unit][place];
            }
        }
        state.paths = self.draw_paths(&state.units, key);
        Ok((state, drawn))
    }

    fn draw_paths(&self, vectors: &[Vec<f64>], key: Key) -> Vec<Vec<walks::Path>> {
        let paths = |(index, unit): (usize, &Unit)| {
            walks::simulate(
                &self.walks.laws,
                &vectors[index],
                unit.timeline().length,
                &mut key.named("paths").branch(index).stream(),
            )
        };
        self.units.iter().enumerate().filter(|_| !self.walks.is_empty()).map(paths).collect()
    }

    /// Fresh subjects, with their paths, under a level.
    pub(crate) fn draw_subjects(&self, level: Level, key: Key) -> Result<State> {
        let mut stream = key.stream();
        let units: Vec<_> =
            (0..self.units.len()).map(|unit| self.draw_unit(&level, unit, &mut stream)).try_collect()?;
        Ok(State { level, paths: self.draw_paths(&units, key), units })
    }

    /// A row of draws from the prior. Unless it is to be `whole`, it has only what the subjects share.
    pub(crate) fn draw_row(&self, whole: bool, key: Key) -> Result<Vec<f64>> {
        let level = self.draw_level(&mut key.stream());
        if whole {
            Ok(self.record(&self.in_order(self.draw_subjects(level, key.branch(0))?)))
        } else {
            Ok(self.record_level(&self.in_order(State { level, ..State::default() }).level))
        }
    }

    pub(crate) fn draw_unit(&self, level: &Level, unit: usize, stream: &mut Stream) -> Result<Vec<f64>> {
        let pooled = self.population.as_ref().zip(level.group.as_ref());
        let mut point = pooled
            .map(|(population, group)| population.draw_subject(group, unit, stream, |_| ()))
            .transpose()?
            .unwrap_or_default();
        if let Some((blocks, level)) = self.blocks.as_ref().zip(level.blocks.as_ref()) {
            point = [blocks.draw_path(level, &point, stream), point].concat();
        }
        point.extend(self.own_priors.iter().map(|law| law.draw(stream)));
        Ok(point)
    }

    /// The unit that has a subject's parameters.
    pub(crate) fn unit_for(&self, subject: usize) -> usize {
        subject.min(self.units.len() - 1)
    }

    /// Simulates every row of the table.
    pub(crate) fn simulate(&self, state: &State, key: Key) -> Result<Trajectory> {
        self.check_rewards()?;
        let simulate = |(index, subject): (usize, &crate::data::Subject)| {
            let (vector, length) = (&state.units[self.unit_for(index)], subject.rows.len());
            let curves = self.walks.curves(vector, length);
            let paths = state
                .paths
                .get(index)
                .into_iter()
                .flatten()
                .map(|path| &path.values[..])
                .chain(curves.iter().map(Vec::as_slice));
            let given = Given { vector, paths: &paths.collect_vec(), ..Given::default() };
            Simulator::new(self, &subject.rows).run(
                0..length,
                given,
                &mut key.named("trials").branch(index).stream(),
            )
        };
        let results: Vec<_> = self.trials.subjects.par_iter().enumerate().map(simulate).collect();
        Ok(self.by_row(results.into_iter().try_collect().map_err(|row| self.out_of_range(row))?))
    }

    /// The subjects' trials in the order of the table.
    pub(crate) fn by_row(&self, subjects: Vec<Trajectory>) -> Trajectory {
        let rows = self.trials.table.len();
        let mut all = Trajectory { outcomes: vec![Outcome::Missing; rows], states: vec![0; rows] };
        for (subject, own) in self.trials.subjects.iter().zip(subjects) {
            subject.rows.iter().zip(own.outcomes).for_each(|(&row, outcome)| all.outcomes[row] = outcome);
            subject.rows.iter().zip(own.states).for_each(|(&row, state)| all.states[row] = state);
        }
        all
    }
}
