//! The reported form of one value of all parameters: named arrays, on the scales that people read.
//!
//! The group level is on the link scale: `mu`, `sigma` and `correlation`. A subject's intercepts and cell
//! means are on the natural scale, and its effects on the link scale.

use itertools::Itertools;
use nalgebra::DMatrix;

use super::layout::relabelled;
use super::{Detail, Model};
use crate::draws::{Axis, Variable};
use crate::dynamics::switching::weight_index;
use crate::error::{Result, error};
use crate::population::{Covariance, Group};
use crate::prior::Link;

/// One value of all parameters.
#[derive(Debug, Clone)]
pub struct State {
    pub group: Option<Group>,
    pub units: Vec<Vec<f64>>,
}

impl State {
    /// Renames the states in the group and in every unit.
    pub fn relabel(&mut self, from: &[usize]) {
        self.units.iter_mut().for_each(|unit| *unit = relabelled(unit, from));
        if let Some(group) = &mut self.group {
            let order = &from[..group.mean.len()];
            let matrix = group.covariance.matrix().select_rows(order).select_columns(order);
            group.covariance = Covariance::from_matrix(matrix)
                .unwrap_or_else(|| Covariance::diagonal(relabelled(&group.covariance.sds(), from)));
            group.mean = relabelled(&group.mean, from);
        }
    }
}

/// A variable that each unit has: its name, its other axis, and the coordinates along that.
struct Own {
    name: String,
    axis: Option<Axis>,
    coordinates: Vec<usize>,
}

fn axis(name: &str, labels: impl IntoIterator<Item = impl ToString>) -> Axis {
    Axis { name: name.into(), labels: labels.into_iter().map(|label| label.to_string()).collect() }
}

impl Model {
    /// A coordinate's label at the group level, such as `B.speed`, or `1,B.speed` in state 1.
    fn slot_label(&self, coordinate: usize) -> String {
        let slot = self.layout.slots[coordinate];
        let name = &self.coefficients[slot.coefficient].name;
        slot.state.map_or_else(|| name.clone(), |state| format!("{},{name}", state + 1))
    }

    /// A coordinate's name in tables, such as `B.speed`, or `B.speed[1]` in state 1.
    pub(crate) fn slot_name(&self, coordinate: usize) -> String {
        let slot = self.layout.slots[coordinate];
        let name = &self.coefficients[slot.coefficient].name;
        slot.state.map_or_else(|| name.clone(), |state| format!("{name}[{}]", state + 1))
    }

    /// The link between a coordinate and its reported value.
    pub(crate) fn link_of(&self, coordinate: usize) -> Link {
        self.layout
            .slots
            .get(coordinate)
            .map_or(Link::Identity, |slot| self.coefficients[slot.coefficient].link)
    }

    pub(crate) fn has_subject_axis(&self) -> bool {
        self.population.is_some() || self.units.len() > 1
    }

    fn own_variables(&self) -> Vec<Own> {
        let (states, first) = (self.layout.states(), self.layout.slots.len());
        let mut own = Vec::new();
        for (index, coefficient) in self.coefficients.iter().enumerate() {
            let coordinates = self.layout.maps.iter().map(|map| map[index]).dedup().collect_vec();
            own.push(Own {
                name: coefficient.name.clone(),
                axis: (coordinates.len() > 1).then(|| axis("state", 1..=states)),
                coordinates,
            });
        }
        if states > 1 {
            own.push(Own {
                name: "stay".into(),
                axis: Some(axis("state", 1..=states)),
                coordinates: (first..first + states).collect(),
            });
        }
        if states > 2 {
            let moves = || (0..states).cartesian_product(0..states).filter(|(from, to)| from != to);
            let labels = moves().map(|(from, to)| format!("{},{}", from + 1, to + 1));
            let coordinates = moves().map(|(from, to)| first + weight_index(states, from, to)).collect();
            own.push(Own { name: "leave".into(), axis: Some(axis("move", labels)), coordinates });
        }
        own
    }

    /// The reported arrays.
    pub fn variables(&self) -> Vec<Variable> {
        let mut variables = Vec::new();
        if let Some(population) = &self.population {
            let coefficients =
                axis("coefficient", (0..population.size()).map(|coordinate| self.slot_label(coordinate)));
            let pairs = population
                .covariance
                .pairs()
                .into_iter()
                .map(|(a, b)| format!("{},{}", coefficients.labels[a], coefficients.labels[b]));
            let correlation = Variable::new("correlation", vec![axis("pair", pairs)]);
            variables.extend(["mu", "sigma"].map(|name| Variable::new(name, vec![coefficients.clone()])));
            variables.extend(Some(correlation).filter(|variable| variable.size() > 0));
        }
        let subjects =
            self.has_subject_axis().then(|| axis("subject", self.units.iter().map(|unit| &unit.label)));
        let own = |own: Own| Variable::new(&own.name, subjects.iter().cloned().chain(own.axis).collect());
        variables.into_iter().chain(self.own_variables().into_iter().map(own)).collect()
    }

    /// The number of columns that describe the group level. They come first.
    pub(crate) fn group_columns(&self) -> usize {
        self.population
            .as_ref()
            .map_or(0, |population| 2 * population.size() + population.covariance.pairs().len())
    }

    /// The unit and the coordinate of each of the other columns.
    pub(crate) fn unit_columns(&self) -> Vec<(usize, usize)> {
        self.own_variables()
            .into_iter()
            .flat_map(|own| (0..self.units.len()).cartesian_product(own.coordinates))
            .collect()
    }

    /// A state as one row of draws.
    pub(crate) fn record(&self, state: &State) -> Vec<f64> {
        let mut row = Vec::new();
        if let Some((population, group)) = self.population.as_ref().zip(state.group.as_ref()) {
            let (sds, matrix) = (group.covariance.sds(), group.covariance.matrix());
            row.extend(group.mean.iter().chain(&sds));
            row.extend(
                population.covariance.pairs().into_iter().map(|(a, b)| matrix[(a, b)] / (sds[a] * sds[b])),
            );
        }
        let (others, weights) = (self.layout.states() - 1, self.layout.slots.len() + self.layout.states());
        let value = |(unit, coordinate): (usize, usize)| {
            let point = &state.units[unit];
            match coordinate.checked_sub(weights) {
                Some(weight) => {
                    point[coordinate] / point[coordinate - weight % others..][..others].iter().sum::<f64>()
                }
                None => self.link_of(coordinate).natural(point[coordinate]),
            }
        };
        row.extend(self.unit_columns().into_iter().map(value));
        row
    }

    /// The group level of a row of draws.
    pub(crate) fn group_of(&self, row: &[f64]) -> Result<Option<Group>> {
        let Some(population) = &self.population else { return Ok(None) };
        let (size, sds) = (population.size(), &row[population.size()..2 * population.size()]);
        let mut matrix = DMatrix::from_fn(size, size, |a, b| if a == b { sds[a] * sds[a] } else { 0.0 });
        for ((a, b), correlation) in population.covariance.pairs().into_iter().zip(&row[2 * size..]) {
            matrix[(a, b)] = correlation * sds[a] * sds[b];
            matrix[(b, a)] = matrix[(a, b)];
        }
        let invalid = || {
            error!("these SDs and correlations do not make a covariance matrix")
                .help("each `sigma` must be above zero, and the correlations consistent")
        };
        let covariance =
            Covariance::from_matrix(matrix).filter(|_| sds.iter().all(|&sd| sd > 0.0)).ok_or_else(invalid)?;
        Ok(Some(Group { mean: row[..size].to_vec(), covariance }))
    }

    /// The units' vectors in a row of draws. Weights of leaving come back scaled, which changes no likelihood.
    pub(crate) fn units_of(&self, row: &[f64]) -> Vec<Vec<f64>> {
        let mut units = vec![vec![0.0; self.layout.size()]; self.units.len()];
        for ((unit, coordinate), &value) in self.unit_columns().into_iter().zip(&row[self.group_columns()..])
        {
            units[unit][coordinate] = self.link_of(coordinate).apply(value);
        }
        units
    }

    /// Each subject's parameters on their link scales, from a draw with the columns of [`Model::variables`].
    pub fn subject_vectors(&self, draw: &[f64]) -> Result<Vec<Vec<f64>>> {
        let columns = self.group_columns() + self.units.len() * self.layout.size();
        if draw.len() == columns {
            Ok(self.units_of(draw))
        } else {
            Err(error!("a draw has {columns} columns, not {}", draw.len()))
        }
    }

    /// The log likelihood at vectors like those of [`Model::subject_vectors`]. Their gradients are added to `gradients`.
    pub fn log_likelihood_at(
        &self,
        vectors: &[Vec<f64>],
        mut gradients: Option<&mut [Vec<f64>]>,
    ) -> Result<f64> {
        let fits = |vectors: &[Vec<f64>]| {
            vectors.len() == self.units.len()
                && vectors.iter().all(|vector| vector.len() == self.layout.size())
        };
        if !(fits(vectors) && gradients.as_deref().is_none_or(fits)) {
            return Err(error!("expected {} vectors of {} numbers", self.units.len(), self.layout.size()));
        }
        let unit = |(index, unit): (usize, _)| {
            self.unit_log_likelihood(
                unit,
                Detail::Exact,
                &vectors[index],
                gradients.as_mut().map(|all| &mut all[index][..]),
            )
        };
        Ok(self.units.iter().enumerate().map(unit).sum())
    }
}
