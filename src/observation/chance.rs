//! Probabilities of stretches of time, and their quadrature for a model that has only a density.
//!
//! Panels in log time march away from a known end until they add nothing. One in which the integrand varies much is
//! halved, which leaves a relative error of about 1e-9.

use std::sync::LazyLock;

use itertools::Itertools;

use super::{Batch, Columns, Observation, Output, Structure};
use crate::math::quadrature::{Rule, gauss_legendre};
use crate::math::stats::{add_scaled, dot};

const NODES: usize = 16;
static RULE: LazyLock<Rule> = LazyLock::new(|| gauss_legendre(NODES));
/// A panel's width, and the most that the log of the integrand may vary within it.
const PANEL: f64 = 0.7;
const MOST_FALL: f64 = 8.0;
const MOST_PANELS: usize = 60;
const MOST_HALVINGS: usize = 14;
const NEGLIGIBLE: f64 = 1e-12;
/// A difference that is a smaller share than this of its terms has lost too many digits.
pub(super) const CANCELLED: f64 = 1e-5;

/// A probability, with its derivative by each of a trial's parameters.
#[derive(Debug, Clone, PartialEq)]
pub struct Chance {
    /// The probability.
    pub value: f64,
    /// Its derivatives.
    pub slopes: Vec<f64>,
}

impl Chance {
    /// A probability that depends on none of so many parameters.
    pub fn constant(value: f64, parameters: usize) -> Self {
        Self { value, slopes: vec![0.0; parameters] }
    }

    /// This plus a multiple of another.
    #[must_use]
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        self.value += factor * other.value;
        add_scaled(&mut self.slopes, factor, &other.slopes);
        self
    }

    /// The product of independent events, each given by its log and the derivatives of that by its own parameters.
    pub(super) fn of_all<const N: usize>(events: impl Iterator<Item = (f64, [f64; N])>) -> Self {
        let (logs, slopes): (Vec<_>, Vec<_>) = events.unzip();
        let value = logs.iter().sum::<f64>().exp();
        let slope = |own: f64| if value > 0.0 { value * own } else { 0.0 };
        Self { value, slopes: slopes.into_iter().flatten().map(slope).collect() }
    }
}

/// The number of responses of a trial that has so many parameters.
pub(super) fn responses<O: Observation + ?Sized>(model: &O, parameters: usize) -> usize {
    if model.structure() == Structure::Race { parameters / model.parameters().len() } else { 2 }
}

struct Integral<'a, O: ?Sized> {
    model: &'a O,
    values: Vec<f64>,
    /// The parameter of each column, with the responding accumulator first.
    sources: Vec<usize>,
    response: f64,
    onset: f64,
    total: Chance,
}

impl<O: Observation + ?Sized> Integral<'_, O> {
    /// Adds a panel of log times. Returns whether any beyond its `end` could matter.
    fn panel(&mut self, start: f64, end: f64, halvings: usize) -> bool {
        let logs: [f64; NODES] = std::array::from_fn(|node| start + (end - start) * RULE[node].0);
        let (mut terms, mut gradient) = ([0.0; NODES], vec![0.0; self.values.len()]);
        let batch = Batch {
            parameters: Columns::new(&self.values, &self.sources, NODES),
            rt: &logs.map(|log| self.onset + log.exp()),
            response: &[self.response; NODES],
        };
        self.model.evaluate(&batch, Output { log_density: &mut terms, gradient: Some(&mut gradient) });
        add_scaled(&mut terms, 1.0, &logs);
        let (least, most) = terms.iter().copied().minmax().into_option().unwrap_or_default();
        if most - least > MOST_FALL && most.exp() > NEGLIGIBLE * self.total.value && halvings < MOST_HALVINGS
        {
            let middle = 0.5 * (start + end);
            let ends = if terms[0] >= terms[NODES - 1] { [start, end] } else { [end, start] };
            ends.into_iter().for_each(|end| _ = self.panel(middle, end, halvings + 1));
        } else if most.exp() > 0.0 {
            let weights: [f64; NODES] =
                std::array::from_fn(|node| (end - start).abs() * RULE[node].1 * terms[node].exp());
            self.total.value += weights.iter().sum::<f64>();
            for (column, &source) in gradient.chunks_mut(NODES).zip(&self.sources) {
                column
                    .iter_mut()
                    .zip(weights)
                    .filter(|(_, weight)| *weight == 0.0)
                    .for_each(|(own, _)| *own = 0.0);
                self.total.slopes[source] += dot(column, &weights);
            }
        }
        terms[NODES - 1] > terms[NODES - 2] || terms[NODES - 1].exp() > NEGLIGIBLE * self.total.value
    }

    fn march(&mut self, mut start: f64, goal: f64) {
        for _ in 0..MOST_PANELS {
            let end = goal.clamp(start - PANEL, start + PANEL);
            if end == start || !self.panel(start, end, 0) {
                break;
            }
            start = end;
        }
    }
}

/// The probability of a response between two times, by quadrature.
pub(super) fn between<O: Observation + ?Sized>(
    model: &O,
    parameters: &[f64],
    response: usize,
    [from, to]: [f64; 2],
) -> Chance {
    let (kinds, mut sources) = (model.parameters(), (0..parameters.len()).collect_vec());
    if model.structure() == Structure::Race {
        sources.rotate_left(response * kinds.len());
    }
    let onset = kinds.iter().position(|kind| kind.below_rt).map_or(0.0, |at| parameters[sources[at]]);
    let mut integral = Integral {
        model,
        values: parameters.iter().flat_map(|&value| [value; NODES]).collect(),
        sources,
        response: response as f64,
        onset,
        total: Chance::constant(0.0, parameters.len()),
    };
    let [low, high] = [from, to].map(|end| (end - onset).max(0.0).ln());
    if low < high {
        let middle = 0f64.clamp(low, high);
        integral.march(middle, low);
        integral.march(middle, high);
    }
    integral.total
}

/// The same for any response.
pub(super) fn any_between<O: Observation + ?Sized>(model: &O, parameters: &[f64], ends: [f64; 2]) -> Chance {
    let each =
        (0..responses(model, parameters.len())).map(|response| between(model, parameters, response, ends));
    each.fold(Chance::constant(0.0, parameters.len()), |sum, own| sum.plus(1.0, &own))
}

/// One less every response's distribution function.
pub(super) fn remainder<O: Observation + ?Sized>(model: &O, parameters: &[f64], rt: f64) -> Chance {
    let each = (0..responses(model, parameters.len())).map(|response| model.cdf(parameters, response, rt));
    each.fold(Chance::constant(1.0, parameters.len()), |left, own| left.plus(-1.0, &own))
}

/// The remainder or, where that cancels, the tails' quadrature.
pub(super) fn survivor<O: Observation + ?Sized>(model: &O, parameters: &[f64], rt: f64) -> Chance {
    let left = remainder(model, parameters, rt);
    if left.value > CANCELLED { left } else { any_between(model, parameters, [rt, f64::INFINITY]) }
}
