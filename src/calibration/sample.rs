//! Draws by name, from any estimator.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::draws::{Draws, Variable};
use crate::model::{Model, State};

/// Columns under the names that a run gives them. All have one length.
#[derive(Debug, Clone, Default)]
pub struct Sample(pub IndexMap<String, Vec<f64>>);

impl Sample {
    /// At most so many draws, evenly spread and chain after chain.
    pub fn of_draws(draws: &Draws, most: usize) -> Self {
        let count = most.min(draws.total());
        let column = |at: usize| {
            let chains = draws.column(at);
            (0..count)
                .map(|draw| draw * draws.total() / count)
                .map(|draw| chains[draw / draws.length()][draw % draws.length()])
                .collect()
        };
        Self(draws.names().into_iter().zip((0..).map(column)).collect())
    }

    /// One draw, with its paths.
    pub fn of_state(model: &Model, state: &State) -> Self {
        Self(
            Self::names(model)
                .into_iter()
                .zip(model.record_with_paths(state).into_iter().map(|value| vec![value]))
                .collect(),
        )
    }

    /// Those of all columns, with the paths last.
    pub fn names(model: &Model) -> Vec<String> {
        model.variables_with_paths().iter().flat_map(Variable::names).collect()
    }

    pub fn len(&self) -> usize {
        self.0.values().next().map_or(0, Vec::len)
    }

    /// Whole draws in a model's order, unless a parameter is lacking. What only sums up a path may be.
    pub fn rows<'a>(&'a self, model: &Model) -> Option<impl Iterator<Item = Vec<f64>> + use<'a>> {
        let digests = model.shared_columns() + model.unit_columns().len()..model.columns();
        let column = |(at, name): (usize, &String)| {
            if digests.contains(&at) { Some(None) } else { self.0.get(name).map(Some) }
        };
        let columns: Vec<_> = Self::names(model).iter().enumerate().map(column).collect::<Option<_>>()?;
        Some(
            (0..self.len())
                .map(move |draw| columns.iter().map(|own| own.map_or(0.0, |own| own[draw])).collect_vec()),
        )
    }

    /// Numbers each draw's states by a rule that looks at that draw alone, so that no quantity depends on the labels.
    #[must_use]
    pub fn label_free(self, model: &Model, stream: &mut crate::math::random::Stream) -> Self {
        let Some(rows) = self.rows(model).filter(|_| model.layout.switches()) else { return self };
        let ordered = |row: Vec<f64>| {
            model.state_of(&row, stream).map_or(row, |state| model.record(&model.in_order(state)))
        };
        let rows = rows.map(ordered).collect_vec();
        Self(
            Self::names(model)
                .into_iter()
                .enumerate()
                .map(|(at, name)| (name, rows.iter().map(|row| row[at]).collect()))
                .collect(),
        )
    }
}
