//! The reported form of paths that change on every trial.
//!
//! Every draw has each path's last value and its average. Fewer draws are kept with the whole paths.

use itertools::Itertools;

use super::record::{State, axis};
use super::{Inputs, Model, Operand};
use crate::draws::Variable;
use crate::math::lanes::Aligned;
use crate::math::stats::total;

impl Model {
    pub(crate) fn path_names(&self) -> impl Iterator<Item = &str> {
        self.walks.levels().map(|level| self.coefficients[level].name.as_str())
    }

    /// The names of the variables that sum up each unit's paths.
    pub(super) fn digest_names(&self) -> Vec<String> {
        self.path_names().flat_map(|name| [format!("average.{name}"), format!("last.{name}")]).collect()
    }

    /// A path's values on the scale that they are reported on.
    pub(crate) fn natural_path(&self, state: &State, unit: usize, own: usize) -> Vec<f64> {
        let (level, values) =
            match own.checked_sub(self.walks.laws.len()).map(|process| &self.walks.processes[process]) {
                Some(process) => (
                    process.level,
                    process.curve(&state.units[unit], self.units[unit].timeline().length).values,
                ),
                None => (self.walks.laws[own].level, state.paths[unit][own].reported(&self.walks.laws[own])),
            };
        let link = self.link_of(level);
        values.into_iter().map(|value| link.natural(value)).collect()
    }

    pub(super) fn digests(&self, state: &State) -> Vec<f64> {
        let of_path = |own: usize| {
            let paths = (0..self.units.len()).map(|unit| self.natural_path(state, unit, own));
            let (averages, lasts): (Vec<_>, Vec<_>) =
                paths.map(|path| (total(&path) / path.len() as f64, path[path.len() - 1])).unzip();
            averages.into_iter().chain(lasts)
        };
        (0..self.walks.count()).flat_map(of_path).collect()
    }

    /// The arrays of a draw that has the whole paths. Those run through all subjects' trials, one subject after another.
    pub(crate) fn variables_with_paths(&self) -> Vec<Variable> {
        if self.walks.is_empty() {
            return self.variables();
        }
        let labels = self.trials.subjects.iter().flat_map(|subject| {
            self.trials.times(subject).into_iter().map(|time| format!("{},{time}", subject.id))
        });
        let trials = axis("trial", labels);
        let paths =
            self.path_names().map(|name| Variable::new(&format!("path.{name}"), vec![trials.clone()]));
        self.variables().into_iter().chain(paths).collect()
    }

    pub(crate) fn record_with_paths(&self, state: &State) -> Vec<f64> {
        let paths = (0..self.walks.count()).cartesian_product(0..self.units.len());
        self.record(state)
            .into_iter()
            .chain(paths.flat_map(|(own, unit)| self.natural_path(state, unit, own)))
            .collect()
    }

    /// The columns of one of a unit's paths.
    pub(crate) fn path_columns(&self, unit: usize, own: usize) -> std::ops::Range<usize> {
        let before: usize = self.units[..unit].iter().map(|unit| unit.timeline().length).sum();
        let start = self.columns() + own * self.trials.table.len() + before;
        start..start + self.units[unit].timeline().length
    }

    /// The names of the paths, of some static coordinates and of the predictive density, as a filter reports them.
    pub(crate) fn filtered_names(&self, statics: &[usize]) -> Vec<String> {
        let static_name = |&at: &usize| {
            format!("{}{}", if self.walks.path_of(at).is_some() { "mean." } else { "" }, self.slot_name(at))
        };
        self.path_names()
            .map(String::from)
            .chain(statics.iter().map(static_name))
            .chain(["log_predictive".into()])
            .collect()
    }

    /// Each trial's log density at a unit's vector and its paths as they are reported.
    pub(crate) fn pointwise_on_paths(
        &self,
        unit: usize,
        vector: &[f64],
        mut paths: Vec<Vec<f64>>,
    ) -> Vec<f64> {
        for (level, path) in self.walks.levels().zip(&mut paths) {
            path.iter_mut().for_each(|value| *value = self.link_of(level).apply(*value));
        }
        let (timeline, coefficients) =
            (self.units[unit].timeline(), &self.operands(vector, |own| Operand::Many(&paths[own])));
        let mut densities = vec![0.0; timeline.length];
        timeline.log_densities(
            self,
            Inputs { trial: None, coefficients },
            &mut densities,
            &mut [],
            &mut Aligned::default(),
        );
        densities
    }
}
