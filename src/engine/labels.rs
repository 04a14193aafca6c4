//! The labels of hidden states: exchanging one subject's, and naming them alike in every draw.
//!
//! The model is the same under any renaming of its states, and it is sampled that way, with no order imposed.

use itertools::Itertools;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::math::banded::Banded;
use crate::math::random::{self, Stream};
use crate::math::stats::{self, difference, dot, permuted};
use crate::model::{Model, State};
use crate::population::{Group, InverseWishart, Scatter};

/// A Metropolis step that renames one subject's states, which leaves its likelihood alone. If it is
/// accepted, `scatter` is brought up to date and the relabelling is returned.
///
/// Given the covariance, which has fitted itself to this subject, that is hardly ever accepted. So where the
/// prior is `conjugate` the covariance is integrated out, which leaves a multivariate t given the other
/// subjects. The covariance must then be drawn afresh before it is used.
pub fn exchange(
    model: &Model,
    group: &Group,
    conjugate: Option<&InverseWishart>,
    scatter: &mut Scatter,
    vector: &[f64],
    stream: &mut Stream,
) -> Option<Vec<usize>> {
    let mut order = (0..model.layout.naming.len()).collect_vec();
    order.shuffle(stream);
    if order.is_sorted() {
        return None;
    }
    let from = model.layout.relabelling(&order);
    let proposal = permuted(vector, &from);
    let mut others = scatter.clone();
    others.add(vector, &group.mean, -1.0);
    let law = conjugate.map(|prior| prior.given(&others));
    let factor =
        Banded::from_dense(&law.as_ref().map_or_else(|| group.covariance.matrix(), |law| law.scale.clone()))
            .factor()?;
    let log_density = |vector: &[f64]| {
        let mut standard = difference(vector, &group.mean);
        factor.solve_lower(&mut standard);
        let distance = dot(&standard, &standard);
        law.as_ref().map_or(-0.5 * distance, |law| -0.5 * (law.df + 1.0) * distance.ln_1p())
    };
    random::accept(stream, log_density(&proposal) - log_density(vector)).then(|| {
        others.add(&proposal, &group.mean, 1.0);
        *scatter = others;
        from
    })
}

/// A fixed point of reference: a sample is given the labelling that brings it closest.
/// A sample is one or more units' vectors, end to end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pivot {
    relabellings: Vec<Vec<usize>>,
    centre: Vec<f64>,
    weights: Vec<f64>,
}

fn renamed(sample: &[f64], from: &[usize]) -> Vec<f64> {
    sample.chunks(from.len()).flat_map(|vector| permuted(vector, from)).collect()
}

impl Pivot {
    /// Alternates between relabelling the samples and averaging them, as k-means does (Celeux 1998).
    /// The states end up in the rising order of the coefficient that names them.
    pub fn fit(model: &Model, samples: &[Vec<f64>]) -> Self {
        let (relabellings, last) = (model.layout.relabellings(), &samples[samples.len() - 1]);
        let spread_over = |samples: &[Vec<f64>]| -> (Vec<f64>, Vec<f64>) {
            let column = |index: usize| samples.iter().map(|sample| sample[index]).collect_vec();
            (0..last.len())
                .map(column)
                .map(|values| (stats::mean(&values), stats::variance(&values).max(0.0)))
                .unzip()
        };
        // The spread over all labellings is the first scale, and a floor under the later ones.
        let (_, overall) = spread_over(
            &samples
                .iter()
                .cartesian_product(&relabellings)
                .step_by(samples.len() / 64 * 2 + 1)
                .map(|(s, from)| renamed(s, from))
                .collect_vec(),
        );
        let mut pivot = Self {
            relabellings,
            centre: last.clone(),
            weights: overall.iter().map(|variance| 1.0 / variance.max(1e-200)).collect(),
        };
        for _ in 0..6 {
            let (centre, variances) = spread_over(
                &samples.iter().map(|sample| renamed(sample, pivot.closest(sample))).collect_vec(),
            );
            pivot.centre = centre;
            pivot.weights = variances
                .iter()
                .zip(&overall)
                .map(|(own, overall)| 1.0 / (own + 0.05 * overall).max(1e-200))
                .collect();
        }
        let level = |state: usize| {
            pivot.centre.chunks(model.layout.size()).map(|unit| unit[model.layout.naming[state]]).sum::<f64>()
        };
        let from = model.layout.relabelling(
            &(0..model.layout.naming.len()).sorted_by(|&a, &b| level(a).total_cmp(&level(b))).collect_vec(),
        );
        Self { centre: renamed(&pivot.centre, &from), weights: renamed(&pivot.weights, &from), ..pivot }
    }

    pub fn closest(&self, sample: &[f64]) -> &[usize] {
        self.closest_in(sample, usize::MAX)
    }

    /// The same, by each vector's `leading` entries alone.
    pub fn closest_in(&self, sample: &[f64], leading: usize) -> &[usize] {
        let distance = |from: &[usize]| -> f64 {
            let terms =
                itertools::izip!(renamed(sample, from), &self.centre, &self.weights, (0..from.len()).cycle());
            terms
                .filter(|term| term.3 < leading)
                .map(|(value, centre, weight, _)| weight * (value - centre).powi(2))
                .sum()
        };
        self.relabellings
            .iter()
            .map(|from| (distance(from), from))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(&[], |best| best.1)
    }
}

/// Names the states of each draw: those of all units at once if a population ties them, else unit by unit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Alignment(Vec<Pivot>);

impl Alignment {
    pub fn fit(model: &Model, states: &[State]) -> Self {
        let pivot =
            |sample: &dyn Fn(&State) -> Vec<f64>| Pivot::fit(model, &states.iter().map(sample).collect_vec());
        Self(match &model.population {
            _ if !model.layout.switches() => Vec::new(),
            Some(_) => vec![pivot(&|state| state.units.concat())],
            None => (0..model.units.len()).map(|unit| pivot(&|state| state.units[unit].clone())).collect(),
        })
    }

    /// The relabelling of a whole state, if a population ties its units.
    pub fn of_all(&self, state: &State) -> Option<&[usize]> {
        self.0
            .first()
            .filter(|_| state.level.group.is_some())
            .map(|pivot| pivot.closest(&state.units.concat()))
    }

    pub fn apply(&self, mut state: State) -> State {
        match self.of_all(&state) {
            Some(from) => state.relabel(from),
            None => state
                .units
                .iter_mut()
                .zip(&self.0)
                .for_each(|(unit, pivot)| *unit = permuted(unit, pivot.closest(unit))),
        }
        state
    }
}
