//! Drawing parameters, hidden states and outcomes from a model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use rayon::prelude::*;

use super::predictor::Scope;
use super::record::State;
use super::sheet::{Rows, Sheet, grown};
use super::timeline::Timeline;
use super::{Level, Model, ModelFile, Series, Unit};
use crate::data::{Outcome, Table};
use crate::draws::Variable;
use crate::dynamics::walks;

use crate::error::{Result, error};
use crate::math::lanes::*;
use crate::math::random::{self, Key, Stream};
use crate::observation::Structure;

/// The most trials of a generated design.
const MOST_TRIALS: usize = 20_000_000;

/// Parameter values by name, as a run's summary names them.
///
/// A name without brackets sets every element of its array, and one without its subject sets every
/// subject. The more exact name wins.
#[derive(Debug, Clone, Default)]
pub struct Values(pub HashMap<String, f64>);

/// The outcome and the hidden state of each row of the table.
pub struct Trajectory {
    pub outcomes: Vec<Outcome>,
    pub states: Vec<usize>,
}

impl ModelFile {
    /// A design of subjects and trials with random stimuli, for a model whose formulas name no column.
    pub fn plain_design(&self, subjects: usize, trials: usize, seed: u64) -> Result<Table> {
        let structure = self.observation.structure();
        let names = self
            .parameters
            .iter()
            .flat_map(|spec| spec.formula.names().into_iter().map(move |name| (name, spec)))
            .collect_vec();
        if let Some((name, spec)) = names.iter().find(|(name, _)| !Scope::supplies(structure, name)) {
            return Err(error!("the formula needs the column `{name}`")
                .at(&spec.place)
                .help("give a design that has it, with `--like FILE`"));
        }
        if !(1..=MOST_TRIALS).contains(&subjects.saturating_mul(trials))
            || (self.roles.one_series && subjects > 1)
        {
            return Err(error!(
                "a design needs 1 to {MOST_TRIALS} trials in all, and only one subject under `subject = false`"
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
        let responses = match (declared, &self.roles.upper) {
            (Some(declared), _) => declared.names.clone(),
            (None, _) if structure == Structure::Race => vec!["1".into(), "2".into()],
            (None, upper) => {
                crate::data::boundary_pair(upper.as_ref().map_or("upper", |upper| &upper.text)).into()
            }
        };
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
            .map(|unit| self.draw_unit(&state.level, &mut key.named("unit").branch(unit).stream()))
            .collect::<Result<_>>()?;
        let undisturbed = state.units.clone();
        for ((unit, coordinate), column) in self.unit_columns().iter().copied().zip(shared_columns..) {
            let Some(value) = given[column] else { continue };
            let other = self
                .extra(coordinate)
                .map_or(self.link_of(coordinate).apply_to(crate::Interval::UNIT), |extra| extra.range);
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
        let paths = |(index, unit): (usize, &Unit)| {
            walks::simulate(
                &self.walks.laws,
                &state.units[index],
                unit.timeline().length,
                &mut key.named("paths").branch(index).stream(),
            )
        };
        state.paths = self.units.iter().enumerate().filter(|_| !self.walks.is_empty()).map(paths).collect();
        Ok((state, drawn))
    }

    pub(crate) fn draw_unit(&self, level: &Level, stream: &mut Stream) -> Result<Vec<f64>> {
        let pooled = self.population.as_ref().zip(level.group.as_ref());
        let mut point = pooled
            .map(|(population, group)| population.draw_subject(group, stream, |_| ()))
            .transpose()?
            .unwrap_or_default();
        if let Some((blocks, level)) = self.blocks.as_ref().zip(level.blocks.as_ref()) {
            point = [blocks.draw_path(level, &point, stream), point].concat();
        }
        point.extend(self.own_priors.iter().map(|law| law.draw(stream)));
        Ok(point)
    }

    /// Simulates every row of the table.
    pub(crate) fn simulate(&self, state: &State, key: Key) -> Result<Trajectory> {
        let series = self
            .units
            .iter()
            .zip(&state.units)
            .flat_map(|(unit, point)| unit.series.iter().map(move |series| (series, point)));
        let simulate = |&(series, point): &(&Series, &Vec<f64>)| {
            let mut stream = key.named("trials").branch(series.subject).stream();
            stream.set_stream(series.block as u64);
            match state.paths.get(series.subject) {
                Some(paths) => self.simulate_walks(series, point, paths, &mut stream),
                None => self.simulate_series(series, point, &mut stream),
            }
        };
        let results: Vec<_> = series.collect_vec().par_iter().map(simulate).collect();
        let rows = self.trials.table.len();
        let mut trajectory = Trajectory { outcomes: vec![Outcome::Missing; rows], states: vec![0; rows] };
        for result in results {
            for (row, state, outcome) in result? {
                (trajectory.states[row], trajectory.outcomes[row]) = (state, outcome);
            }
        }
        Ok(trajectory)
    }

    /// The first outcome that the observation model could not draw.
    pub(super) fn first_failure(&self, outcomes: &[Outcome]) -> Option<usize> {
        outcomes.iter().position(|outcome| match outcome {
            Outcome::Omission => !self.file.observation.abilities().omissions,
            _ => !outcome.number().is_some_and(f64::is_finite),
        })
    }

    fn out_of_range(&self, row: usize) -> crate::Error {
        error!("these values take a parameter out of its range on this trial")
            .at(self.trials.table.place(row))
            .help("use a link that keeps it in range, narrower priors, or other values")
    }

    fn simulate_walks(
        &self,
        series: &Series,
        point: &[f64],
        paths: &[walks::Path],
        stream: &mut Stream,
    ) -> Result<Vec<(usize, usize, Outcome)>> {
        let timeline = Timeline::new(
            &self.regressions,
            self.accumulators(),
            series.rows.iter().map(|&row| (row, Outcome::Missing)),
        );
        let outcomes = timeline.simulate(
            self,
            &self.operands_along(point, paths, &self.walks.curves(point, timeline.length)),
            stream,
        );
        let outcomes = outcomes.and_then(|outcomes| self.first_failure(&outcomes).map_or(Ok(outcomes), Err));
        let outcomes = outcomes.map_err(|trial| self.out_of_range(series.rows[trial]))?;
        Ok(series.rows.iter().zip(outcomes).map(|(&row, outcome)| (row, 0, outcome)).collect())
    }

    /// The row, state and outcome of each trial of a series.
    fn simulate_series(
        &self,
        series: &Series,
        point: &[f64],
        stream: &mut Stream,
    ) -> Result<Vec<(usize, usize, Outcome)>> {
        let rows = &series.rows;
        let states = match self.layout.states() {
            1 => vec![0; rows.len()],
            _ => self.transitions(point).simulate(rows.len(), stream),
        };
        let (mut results, mut cells, mut values) =
            (Vec::with_capacity(rows.len()), Vec::new(), Aligned::default());
        for state in 0..self.layout.states() {
            let own =
                rows.iter().zip(&states).filter(|(_, own)| **own == state).map(|(&row, _)| row).collect_vec();
            let laid_out = Rows::new(
                &self.regressions,
                self.accumulators(),
                own.iter().map(|&row| (row, Outcome::Missing)),
            );
            let (trials, lanes) = laid_out.trials();
            let mut in_lane = vec![0; own.len()];
            lanes.into_iter().zip(own).for_each(|(lane, row)| in_lane[lane] = row);
            let mut rows = &in_lane[..];
            for sheet in Sheet::split(self.regressions.len(), &trials) {
                let cells = grown(&mut cells, sheet.cell_count());
                let columns = dispatch!(level(), simd => sheet.columns(simd, self.inputs(point, series, state), cells, &mut values));
                let mut outcomes = vec![Outcome::Missing; sheet.count];
                self.file.observation.simulate(&columns, stream, &mut outcomes);
                if let Some(trial) = sheet.out_of_range(cells).next().or(self.first_failure(&outcomes)) {
                    return Err(self.out_of_range(rows[trial]));
                }
                results.extend(rows.iter().zip(outcomes).map(|(&row, outcome)| (row, state, outcome)));
                rows = &rows[sheet.count..];
            }
        }
        Ok(results)
    }
}
