//! The reported form of one value of all parameters: named arrays, on the scales that people read.
//!
//! What subjects share is on the link scale. A subject's intercepts and cell means are on the natural scale,
//! and its effects on the link scale.

use itertools::Itertools;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::hierarchy::{BlockLevel, Level};
use super::{Detail, Model};
use crate::draws::{Axis, Variable};
use crate::dynamics::switching::weight_index;
use crate::dynamics::walks::Path;
use crate::error::{Result, error};
use crate::math::random::{self, Stream};
use crate::math::stats::permuted;
use crate::population::{Covariance, CovariancePrior, Group};
use crate::prior::Link;

/// One value of all parameters.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub level: Level,
    pub units: Vec<Vec<f64>>,
    /// Under walks, the paths of each unit.
    pub paths: Vec<Vec<Path>>,
}

impl State {
    /// Renames the states in the group and in every unit.
    pub fn relabel(&mut self, from: &[usize]) {
        self.units.iter_mut().for_each(|unit| *unit = permuted(unit, from));
        if let Some(group) = &mut self.level.group {
            let order = &from[..group.mean.len()];
            let matrix = group.covariance.matrix().select_rows(order).select_columns(order);
            group.covariance = Covariance::from_matrix(matrix)
                .unwrap_or_else(|| Covariance::diagonal(permuted(&group.covariance.sds(), from)));
            group.mean = permuted(&group.mean, from);
        }
    }
}

/// A variable that each unit has: its name, its other axis, and the coordinates along that.
pub(super) struct Own {
    pub name: String,
    pub axis: Option<Axis>,
    pub coordinates: Vec<usize>,
}

pub(super) fn axis(name: &str, labels: impl IntoIterator<Item = impl ToString>) -> Axis {
    Axis { name: name.into(), labels: labels.into_iter().map(|label| label.to_string()).collect() }
}

fn covariance_variables(prefix: &str, prior: &CovariancePrior, entries: Axis) -> [Variable; 2] {
    let pairs =
        prior.law.pairs().into_iter().map(|(a, b)| format!("{},{}", entries.labels[a], entries.labels[b]));
    let correlation =
        Variable::new(&format!("{prefix}correlation"), vec![axis(&format!("{prefix}pair"), pairs)]);
    [Variable::new(&format!("{prefix}sigma"), vec![entries]), correlation]
}

fn record_covariance(prior: &CovariancePrior, covariance: &Covariance, row: &mut Vec<f64>) {
    let covariance = prior.part(covariance);
    let (sds, matrix) = (covariance.sds(), covariance.matrix());
    row.extend(&sds);
    row.extend(prior.law.pairs().into_iter().map(|(a, b)| matrix[(a, b)] / (sds[a] * sds[b])));
}

fn read_covariance(prior: &CovariancePrior, row: &mut impl Iterator<Item = f64>) -> Result<Covariance> {
    let sds = row.take(prior.varying.len()).collect_vec();
    let mut matrix =
        DMatrix::from_fn(sds.len(), sds.len(), |a, b| if a == b { sds[a] * sds[a] } else { 0.0 });
    for ((a, b), correlation) in prior.law.pairs().into_iter().zip(row) {
        matrix[(a, b)] = correlation * sds[a] * sds[b];
        matrix[(b, a)] = matrix[(a, b)];
    }
    Covariance::from_matrix(matrix)
        .filter(|_| sds.iter().all(|&sd| sd > 0.0))
        .map(|part| prior.whole(part))
        .ok_or_else(|| {
            error!("these SDs and correlations do not make a covariance matrix")
                .help("each SD must be above zero, and the correlations consistent")
        })
}

impl Model {
    /// The parameter of a walk that a coordinate is, if it is one.
    pub(crate) fn extra(&self, coordinate: usize) -> Option<&super::walks::Extra> {
        self.walks.extras.get(coordinate.checked_sub(self.layout.slots.len())?)
    }

    /// A coordinate's name, and its state.
    fn name_and_state(&self, coordinate: usize) -> (&str, Option<usize>) {
        match self.layout.slots.get(coordinate) {
            Some(slot) => (&self.coefficients[slot.coefficient].name, slot.state),
            None => self
                .extra(coordinate)
                .map_or(("stay", Some(coordinate - self.layout.slots.len())), |extra| (&extra.name, None)),
        }
    }

    /// A coordinate's label at the group level, such as `B.speed`, or `1,B.speed` in state 1.
    fn slot_label(&self, coordinate: usize) -> String {
        let (name, state) = self.name_and_state(coordinate);
        state.map_or_else(|| name.into(), |state| format!("{},{name}", state + 1))
    }

    /// A coordinate's name in tables, such as `B.speed`, or `B.speed[1]` in state 1.
    pub(crate) fn slot_name(&self, coordinate: usize) -> String {
        let (name, state) = self.name_and_state(coordinate);
        state.map_or_else(|| name.into(), |state| format!("{name}[{}]", state + 1))
    }

    /// The relabelling that numbers the states by their values of the naming coefficient in a vector.
    fn ordering(&self, vector: &[f64]) -> Vec<usize> {
        let naming = &self.layout.naming;
        self.layout.relabelling(
            &(0..naming.len())
                .sorted_by(|&a, &b| vector[naming[a]].total_cmp(&vector[naming[b]]))
                .collect_vec(),
        )
    }

    pub(crate) fn vector_in_order(&self, vector: Vec<f64>) -> Vec<f64> {
        if self.layout.switches() { permuted(&vector, &self.ordering(&vector)) } else { vector }
    }

    /// A state with its hidden states numbered by the group's means or, without a group, by each unit's own values.
    pub(crate) fn in_order(&self, mut state: State) -> State {
        match state.level.group.as_ref().filter(|_| self.layout.switches()) {
            Some(group) => state.relabel(&self.ordering(&group.mean)),
            None => state.units = state.units.into_iter().map(|unit| self.vector_in_order(unit)).collect(),
        }
        state
    }

    /// Whether a column is a weight of a Gaussian process.
    pub(crate) fn is_weight(&self, column: usize) -> bool {
        let own = column.checked_sub(self.shared_columns()).and_then(|own| self.unit_columns().get(own));
        own.and_then(|&(_, coordinate)| self.extra(coordinate)).is_some_and(|extra| !extra.is_pooled())
    }

    /// The link between a coordinate and its reported value.
    pub(crate) fn link_of(&self, coordinate: usize) -> Link {
        let is_logit = self.layout.pools_stays && self.layout.stays().contains(&coordinate);
        self.layout
            .slots
            .get(coordinate)
            .map_or(if is_logit { Link::Logit } else { Link::Identity }, |slot| {
                self.coefficients[slot.coefficient].link
            })
    }

    /// How many coefficients have the trend's intercept as their group mean.
    fn intercepts(&self) -> usize {
        self.blocks
            .as_ref()
            .filter(|blocks| blocks.lasting.is_empty())
            .map_or(0, |blocks| blocks.course.width)
    }

    /// For each element of `mu`, which are the first columns, a coordinate that it is the mean of.
    pub(crate) fn mean_coordinates(&self) -> Vec<usize> {
        (self.lasting_start()..self.pooled()).chain(0..self.intercepts()).collect()
    }

    pub(super) fn own_variables(&self) -> Vec<Own> {
        let (states, slots) = (self.layout.states(), &self.layout.slots);
        let mut own = Vec::new();
        for (index, coefficient) in self.coefficients.iter().enumerate() {
            let (lasting, moving): (Vec<_>, Vec<_>) = slots
                .iter()
                .positions(|slot| slot.coefficient == index)
                .partition(|&at| slots[at].block.is_none());
            if !lasting.is_empty() {
                own.push(Own {
                    name: coefficient.name.clone(),
                    axis: (lasting.len() > 1).then(|| {
                        axis(if lasting.len() < states { "engaged" } else { "state" }, 1..=lasting.len())
                    }),
                    coordinates: lasting,
                });
            }
            if let Some(blocks) = self.blocks.as_ref().filter(|_| !moving.is_empty()) {
                own.push(Own {
                    name: format!("block.{}", coefficient.name),
                    axis: Some(axis("block", &blocks.labels)),
                    coordinates: moving,
                });
            }
        }
        let mut first = slots.len();
        for same in self.walks.extras.chunk_by(|a, b| a.name == b.name) {
            let axis = (same.len() > 1).then(|| {
                axis(&format!("node.{}", self.coefficients[same[0].coefficient].name), 1..=same.len())
            });
            own.push(Own {
                name: same[0].name.clone(),
                axis,
                coordinates: (first..first + same.len()).collect(),
            });
            first += same.len();
        }
        if states > 1 {
            own.push(Own {
                name: "stay".into(),
                axis: Some(axis("state", 1..=states)),
                coordinates: self.layout.stays().collect(),
            });
        }
        if states > 2 {
            let moves = || (0..states).cartesian_product(0..states).filter(|(from, to)| from != to);
            let labels = moves().map(|(from, to)| format!("{},{}", from + 1, to + 1));
            let coordinates =
                moves().map(|(from, to)| slots.len() + weight_index(states, from, to)).collect();
            own.push(Own { name: "leave".into(), axis: Some(axis("move", labels)), coordinates });
        }
        own
    }

    fn shared_variables(&self) -> Vec<Variable> {
        let labelled = |name, coordinates: Vec<usize>| {
            axis(name, coordinates.into_iter().map(|coordinate| self.slot_label(coordinate)))
        };
        let mut variables = vec![Variable::new("mu", vec![labelled("coefficient", self.mean_coordinates())])];
        if let Some(population) = &self.population {
            let name = if self.intercepts() == 0 && !self.has_ties() { "coefficient" } else { "varying" };
            variables.extend(covariance_variables(
                "",
                &population.covariance,
                labelled(
                    name,
                    population.covariance.varying.iter().map(|at| self.lasting_start() + at).collect(),
                ),
            ));
            variables.push(Variable::new(
                "effect",
                vec![axis("term", population.effects.all.iter().map(|own| &own.name))],
            ));
        }
        if let Some(blocks) = &self.blocks {
            let moving = labelled("moving", (0..blocks.course.width).collect());
            variables.push(Variable::new(
                "trend",
                vec![axis("power", blocks.course.powers.iter().filter(|&&power| power > 0)), moving.clone()],
            ));
            variables.extend(
                (!blocks.persistence.0.is_empty())
                    .then(|| Variable::new("persistence", vec![moving.clone()])),
            );
            variables.extend(covariance_variables("block_", &blocks.covariance, moving));
        }
        variables.retain(|variable| variable.size() > 0);
        variables
    }

    /// The reported arrays.
    pub fn variables(&self) -> Vec<Variable> {
        let subjects = (self.has_level() || self.units.len() > 1)
            .then(|| axis("subject", self.units.iter().map(|unit| &unit.label)));
        let own = |own: Own| Variable::new(&own.name, subjects.iter().cloned().chain(own.axis).collect());
        let digests =
            self.digest_names().into_iter().map(|name| Own { name, axis: None, coordinates: Vec::new() });
        self.shared_variables()
            .into_iter()
            .chain(self.own_variables().into_iter().chain(digests).map(own))
            .collect()
    }

    /// The number of columns that describe what subjects share. They come first.
    pub(crate) fn shared_columns(&self) -> usize {
        let of_blocks = self.blocks.as_ref().map_or(0, |blocks| {
            blocks.trend.0.len() + blocks.persistence.0.len() + blocks.covariance.law.coordinate_count()
        });
        of_blocks
            + self.population.as_ref().map_or(0, |population| {
                population.size()
                    + population.effects.all.len()
                    + population.covariance.law.coordinate_count()
            })
    }

    pub(crate) fn columns(&self) -> usize {
        self.shared_columns() + self.units.len() * (self.layout.size() + 2 * self.walks.count())
    }

    /// The unit that a column belongs to, unless the subjects share it.
    pub(crate) fn unit_of(&self, column: usize) -> Option<usize> {
        let own = column.checked_sub(self.shared_columns())?;
        Some(self.unit_columns().get(own).map_or(own % self.units.len(), |&(unit, _)| unit))
    }

    /// The unit and the coordinate of each of the other columns.
    pub(crate) fn unit_columns(&self) -> &[(usize, usize)] {
        self.unit_columns.get_or_init(|| {
            let columns = |own: Own| (0..self.units.len()).cartesian_product(own.coordinates);
            self.own_variables().into_iter().flat_map(columns).collect()
        })
    }

    pub(super) fn record_level(&self, level: &Level) -> Vec<f64> {
        let (intercepts, slopes) =
            level.blocks.as_ref().map(|blocks| blocks.trend.split_at(self.intercepts())).unwrap_or_default();
        let mut row =
            level.group.iter().flat_map(|group| &group.mean).chain(intercepts).copied().collect_vec();
        if let Some((population, group)) = self.population.as_ref().zip(level.group.as_ref()) {
            record_covariance(&population.covariance, &group.covariance, &mut row);
            row.extend(&group.effects);
        }
        if let Some((blocks, level)) = self.blocks.as_ref().zip(level.blocks.as_ref()) {
            row.extend(slopes.iter().chain(&level.persistence));
            record_covariance(&blocks.covariance, &level.covariance, &mut row);
        }
        row
    }

    /// A state as one row of draws.
    pub(crate) fn record(&self, state: &State) -> Vec<f64> {
        let (others, weights) = (self.layout.states() - 1, self.layout.stays().end);
        let value = |(unit, coordinate): (usize, usize)| {
            let point = &state.units[unit];
            match coordinate.checked_sub(weights).filter(|_| others > 1) {
                Some(weight) => {
                    point[coordinate] / point[coordinate - weight % others..][..others].iter().sum::<f64>()
                }
                None => self.link_of(coordinate).natural(
                    match self.population.as_ref().zip(state.level.group.as_ref()) {
                        Some((population, group)) if self.is_tied(coordinate) => {
                            population.mean_of(group, unit)[coordinate - self.lasting_start()]
                        }
                        _ => point[coordinate],
                    },
                ),
            }
        };
        self.record_level(&state.level)
            .into_iter()
            .chain(self.unit_columns().iter().copied().map(value))
            .chain(self.digests(state))
            .collect()
    }

    /// What the subjects share in a row of draws.
    pub(crate) fn level_of(&self, row: &[f64]) -> Result<Level> {
        let (mut row, mut level) = (row.iter().copied(), Level::default());
        let mean = row.by_ref().take(self.pooled() - self.lasting_start()).collect();
        let mut trend = row.by_ref().take(self.intercepts()).collect_vec();
        if let Some(population) = &self.population {
            let covariance = read_covariance(&population.covariance, &mut row)?;
            level.group = Some(Group {
                mean,
                covariance,
                effects: row.by_ref().take(population.effects.all.len()).collect(),
            });
        }
        if let Some(blocks) = &self.blocks {
            trend.extend(row.by_ref().take(blocks.trend.0.len() - trend.len()));
            let persistence = row.by_ref().take(blocks.persistence.0.len()).collect();
            level.blocks = Some(BlockLevel {
                trend,
                persistence,
                covariance: read_covariance(&blocks.covariance, &mut row)?,
            });
        }
        Ok(level)
    }

    /// The units' vectors in a row of draws. Weights of leaving come back scaled, which changes no likelihood.
    pub(crate) fn units_of(&self, row: &[f64]) -> Vec<Vec<f64>> {
        let mut units = vec![vec![0.0; self.layout.size()]; self.units.len()];
        for ((unit, coordinate), &value) in
            self.unit_columns().iter().copied().zip(&row[self.shared_columns()..])
        {
            units[unit][coordinate] = self.link_of(coordinate).apply(value);
        }
        units
    }

    /// A row of draws as a draw of the whole posterior. The sums of the weights of leaving are not recorded. No
    /// data bear on them, so they come from their prior.
    pub(crate) fn state_of(&self, row: &[f64], stream: &mut Stream) -> Result<State> {
        let (mut units, states) = (self.units_of(row), self.layout.states());
        for unit in units.iter_mut().filter(|_| states > 2) {
            for weights in unit[self.layout.stays().end..].chunks_mut(states - 1) {
                let sum = random::gamma(stream, weights.len() as f64);
                weights.iter_mut().for_each(|weight| *weight *= sum);
            }
        }
        Ok(State { level: self.level_of(row)?, units, paths: Vec::new() })
    }

    /// Each subject's parameters on their link scales, from a draw with the columns of [`Model::variables`].
    pub fn subject_vectors(&self, draw: &[f64]) -> Result<Vec<Vec<f64>>> {
        if draw.len() == self.columns() {
            Ok(self.units_of(draw))
        } else {
            Err(error!("a draw has {} columns, not {}", self.columns(), draw.len()))
        }
    }

    /// The log likelihood at vectors like those of [`Model::subject_vectors`]. Their gradients are added to `gradients`.
    pub fn log_likelihood_at(
        &self,
        vectors: &[Vec<f64>],
        mut gradients: Option<&mut [Vec<f64>]>,
    ) -> Result<f64> {
        if !self.walks.laws.is_empty() {
            return Err(error!("the likelihood of this model depends on its paths too"));
        }
        let fits = |vectors: &[Vec<f64>]| {
            vectors.len() == self.units.len()
                && vectors.iter().all(|vector| vector.len() == self.layout.size())
        };
        if !(fits(vectors) && gradients.as_deref().is_none_or(fits)) {
            return Err(error!("expected {} vectors of {} numbers", self.units.len(), self.layout.size()));
        }
        let unit = |index: usize| {
            self.log_likelihood(
                &self.units[index].series,
                Detail::Exact,
                &vectors[index],
                gradients.as_mut().map(|all| &mut all[index][..]),
            )
        };
        Ok((0..vectors.len()).map(unit).sum())
    }
}
