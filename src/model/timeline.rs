//! One subject's trials in the order of time, for parameters that change on every one.
//!
//! Lanes are either the trials, for whole paths, or particles on one trial.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Model;
use super::coefficient::Regression;
use super::learning::History;
use super::operand::{Operand, add_product};
use super::parameter_spec::Role;
use super::sheet::Wire;
use super::signal::{Past, Place, Values};
use crate::data::Outcome;
use crate::math::interval::Interval;
use crate::math::lanes::*;
use crate::math::random::Stream;
use crate::math::stats::add_scaled;
use crate::observation::{Batch, Columns, Output};
use crate::prior::Link;

/// The most lanes that are evaluated at once. Their columns then stay in the fastest cache.
const LONGEST: usize = 32 * WIDTH;
/// A value on a bound may pass it by this share, when a link and its inverse have rounded it.
const ROUNDING: f64 = 1e-12;

/// A number for each trial, or one for all.
#[derive(Debug, Clone, PartialEq)]
struct ByTrial(Vec<f64>);

impl ByTrial {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let values = values.collect_vec();
        Self(if values.iter().all_equal() { values[..1].to_vec() } else { values })
    }

    fn on(&self, trials: &Range<usize>) -> Operand<'_> {
        Operand::of(if self.0.len() == 1 { &self.0 } else { &self.0[trials.clone()] })
    }
}

/// One of the observation model's columns: a link of an offset plus weighted coefficients.
#[derive(Debug, Clone, PartialEq)]
struct Column {
    parameter: usize,
    link: Link,
    bounds: Interval,
    offsets: ByTrial,
    terms: Vec<(usize, ByTrial)>,
    /// Each trial's place, if a term follows from the trials so far.
    places: Vec<Place>,
}

/// A trial's number among its subject's, its row of the table, and its outcome.
pub type Numbered = (usize, usize, Outcome);

#[derive(Debug, Clone)]
pub struct Timeline {
    pub length: usize,
    /// In rising order.
    missing: Vec<usize>,
    rt: ByTrial,
    response: ByTrial,
    /// The distinct columns, and which of them each of the observation model's is.
    columns: Vec<Column>,
    sources: Vec<usize>,
    history: Option<Arc<History>>,
}

/// Some trials of a timeline to simulate, in a subject whose first is its trial `origin`.
pub struct View<'a> {
    pub trials: Range<usize>,
    pub origin: usize,
    pub past: &'a Past<'a>,
}

/// The lanes that are filled at once.
struct Stretch<'a> {
    /// The trials, which are one if the lanes are particles.
    view: View<'a>,
    lanes: usize,
    /// The place of the first lane in a coefficient's values.
    first: usize,
    coefficients: &'a [Operand<'a>],
    slopes: bool,
}

/// What filling the columns found.
#[derive(Default)]
struct Filled {
    /// The lanes in which a column is out of its range.
    strays: Vec<usize>,
    /// For each column and term, its weights if they follow from the trials so far.
    weights: Vec<Vec<Option<Values>>>,
}

/// The lanes of an evaluation, and each coefficient's value in them.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The trial that all lanes are on; without one, each lane is a trial.
    pub trial: Option<usize>,
    pub coefficients: &'a [Operand<'a>],
}

impl Stretch<'_> {
    fn coefficient(&self, at: usize) -> Operand<'_> {
        self.coefficients[at].part(self.first..self.first + self.lanes)
    }
}

impl Timeline {
    fn new(
        model: &Model,
        regressions: &[Regression],
        wires: &[Wire],
        trials: &[Numbered],
        history: Option<&Arc<History>>,
    ) -> Self {
        let mut columns = Vec::new();
        let source = |wire: &Wire| {
            let Regression { link, bounds, ref patterns, ref cases, .. } = regressions[wire.parameter];
            let patterns = trials
                .iter()
                .map(|&(_, row, outcome)| &patterns[cases.get(row, wire.accumulator(outcome))])
                .collect_vec();
            let mut used = vec![false; model.coefficients.len()];
            patterns.iter().flat_map(|pattern| &pattern.weights).for_each(|own| used[own.0] = true);
            let term = |at: usize| (at, ByTrial::new(patterns.iter().map(|pattern| pattern.weight(at))));
            let terms = used.into_iter().positions(|used| used).map(term).collect_vec();
            let is_running = terms.iter().any(|own| model.coefficients[own.0].running.is_some());
            let places = trials
                .iter()
                .filter(|_| is_running)
                .map(|&(number, _, own)| (number as u32, wire.accumulator(own) as u32));
            let offsets = ByTrial::new(patterns.iter().map(|pattern| pattern.offset));
            let column =
                Column { parameter: wire.parameter, link, bounds, offsets, terms, places: places.collect() };
            columns.iter().position(|known| *known == column).unwrap_or_else(|| {
                columns.push(column);
                columns.len() - 1
            })
        };
        Self {
            sources: wires.iter().map(source).collect(),
            length: trials.len(),
            missing: trials.iter().positions(|trial| trial.2 == Outcome::Missing).collect(),
            rt: ByTrial::new(trials.iter().map(|trial| trial.2.number().unwrap_or(1.0))),
            response: ByTrial::new(trials.iter().map(|trial| trial.2.response().unwrap_or(0) as f64)),
            history: history.cloned(),
            columns,
        }
    }

    /// Fills the columns, padded to whole vectors.
    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, model: &Model, stretch: &Stretch<'_>, room: &mut [f64]) -> Filled {
        let (mut filled, lanes, trials) = (Filled::default(), stretch.lanes, &stretch.view.trials);
        for (column, out) in self.columns.iter().zip(room.chunks_mut(padded(lanes))) {
            column.offsets.on(trials).write(out);
            let running = column.running(model, stretch);
            for (term, (coefficient, weights)) in column.terms.iter().enumerate() {
                add_product(
                    out,
                    weights_of(&running, term, weights, trials),
                    stretch.coefficient(*coefficient),
                );
            }
            filled.weights.extend(stretch.slopes.then_some(running));
            // Padding copies a real lane, so that it takes no slow path in the observation model.
            let first = out[0];
            out[lanes..].fill(first);
            // An exponential takes NaN for zero, so that is looked for first.
            for lane in (0..lanes).filter(|_| !column.places.is_empty()) {
                filled.strays.extend((!out[lane].is_finite()).then_some(lane));
            }
            column.link.make_natural(simd, out);
            let (low, high) = (column.bounds.low, column.bounds.high);
            if out.iter().fold(false, |any, &value| any | (value < low) | (value > high) | !value.is_finite())
            {
                for (lane, value) in out.iter_mut().enumerate() {
                    let near = value.clamp(low, high);
                    let inside = (near - *value).abs() <= ROUNDING * near.abs();
                    filled.strays.extend((!inside && lane < lanes).then_some(lane));
                    *value = if inside {
                        near
                    } else {
                        model.regressions[column.parameter].parameter.typical.at(0.5)
                    };
                }
            }
        }
        filled
    }

    /// Writes the log density in each lane. Its derivative by each coefficient is added to that one's `slopes`, if there are any.
    pub fn log_densities(
        &self,
        model: &Model,
        values: Inputs<'_>,
        out: &mut [f64],
        slopes: &mut [Vec<f64>],
        scratch: &mut Aligned,
    ) {
        self.evaluate(
            model,
            &|batch, output| model.observation.evaluate(batch, output),
            values,
            out,
            slopes,
            scratch,
        );
    }

    /// The same for the value of the first column.
    pub fn values(
        &self,
        model: &Model,
        values: Inputs<'_>,
        out: &mut [f64],
        slopes: &mut [Vec<f64>],
        scratch: &mut Aligned,
    ) {
        let copy = |batch: &Batch<'_>, output: Output<'_>| {
            output.log_density.copy_from_slice(batch.parameters.column(0));
            output.gradient.into_iter().for_each(|gradient| gradient.fill(1.0));
        };
        self.evaluate(model, &copy, values, out, slopes, scratch);
    }

    fn evaluate(
        &self,
        model: &Model,
        kernel: &dyn Fn(&Batch<'_>, Output<'_>),
        values: Inputs<'_>,
        out: &mut [f64],
        slopes: &mut [Vec<f64>],
        scratch: &mut Aligned,
    ) {
        let derived = if slopes.is_empty() { 0 } else { self.sources.len() };
        if values.trial.is_some_and(|trial| self.missing.binary_search(&trial).is_ok()) {
            return out.fill(0.0);
        }
        let rule_value =
            |&at: &usize| if let Operand::One(value) = values.coefficients[at] { value } else { f64::NAN };
        let learned = self
            .history
            .as_ref()
            .map(|own| own.learned(model, model.rule_coefficients.iter().map(rule_value).collect()));
        let past = match self.history.as_ref().zip(learned.as_ref()) {
            Some((history, Some(learned))) => history.past(&model.trials, learned),
            Some((_, None)) => return out.fill(f64::NEG_INFINITY),
            None => Past { trials: &model.trials, rows: &[], outcomes: &[], learned: &[] },
        };
        for (first, out) in (0..).step_by(LONGEST).zip(out.chunks_mut(LONGEST)) {
            let (trials, length) =
                (values.trial.map_or(first..first + out.len(), |trial| trial..trial + 1), padded(out.len()));
            let (room, rest) = scratch
                .grown((self.columns.len() + 3 + derived) * length)
                .split_at_mut(self.columns.len() * length);
            let (rt, rest) = rest.split_at_mut(length);
            let (response, rest) = rest.split_at_mut(length);
            let (log_density, derivatives) = rest.split_at_mut(length);
            self.rt.on(&trials).write(rt);
            self.response.on(&trials).write(response);
            let view = View { trials, origin: 0, past: &past };
            let stretch = Stretch {
                view,
                lanes: out.len(),
                first,
                coefficients: values.coefficients,
                slopes: derived > 0,
            };
            let filled = dispatch!(level(), simd => self.fill(simd, model, &stretch, room));
            let batch = Batch { parameters: Columns::new(room, &self.sources, length), rt, response };
            kernel(&batch, Output { log_density, gradient: (derived > 0).then_some(&mut *derivatives) });
            dispatch!(level(), _simd => self.pull_back(model, &stretch, &filled, room, derivatives, slopes));
            out.copy_from_slice(&log_density[..out.len()]);
            filled.strays.into_iter().for_each(|lane| out[lane] = f64::NEG_INFINITY);
        }
        for &trial in self.missing.iter().filter(|_| values.trial.is_none()) {
            out[trial] = 0.0;
            slopes.iter_mut().for_each(|slopes| slopes[trial] = 0.0);
        }
    }

    /// Adds the derivatives by the observation model's columns, if there are any, to those by the coefficients.
    #[inline(always)]
    fn pull_back(
        &self,
        model: &Model,
        stretch: &Stretch<'_>,
        filled: &Filled,
        room: &[f64],
        derivatives: &mut [f64],
        slopes: &mut [Vec<f64>],
    ) {
        let (length, columns) = (padded(stretch.lanes), self.columns.iter().enumerate());
        for ((source, column), running) in
            columns.zip(&filled.weights).filter(|(own, _)| !own.1.terms.is_empty())
        {
            let mut copies = derivatives.chunks_mut(length).zip(&self.sources).filter(|own| *own.1 == source);
            let Some((sum, _)) = copies.next() else { continue };
            for (copy, _) in copies {
                add_scaled(sum, 1.0, copy);
            }
            column.pull_back(model, stretch, running, &room[source * length..][..length], sum, slopes);
        }
    }

    fn columns_in(
        &self,
        model: &Model,
        view: &View<'_>,
        coefficients: &[Operand<'_>],
    ) -> (Vec<f64>, Vec<usize>) {
        let (view, lanes) = (View { trials: view.trials.clone(), ..*view }, view.trials.len());
        let (mut room, stretch) = (
            vec![0.0; self.columns.len() * padded(lanes)],
            Stretch { view, lanes, first: 0, coefficients, slopes: false },
        );
        let strays = dispatch!(level(), simd => self.fill(simd, model, &stretch, &mut room)).strays;
        (room, strays)
    }

    pub(super) fn first_column(
        &self,
        model: &Model,
        view: &View<'_>,
        coefficients: &[Operand<'_>],
    ) -> Vec<f64> {
        self.columns_in(model, view, coefficients).0[..view.trials.len()].into()
    }

    /// An outcome for each trial. It is missing where a parameter is out of its range.
    pub(super) fn simulate(
        &self,
        model: &Model,
        view: &View<'_>,
        coefficients: &[Operand<'_>],
        stream: &mut Stream,
    ) -> Vec<Outcome> {
        let ((room, strays), mut outcomes) =
            (self.columns_in(model, view, coefficients), vec![Outcome::Missing; view.trials.len()]);
        model.observation.simulate(
            &Columns::new(&room, &self.sources, padded(outcomes.len())),
            stream,
            &mut outcomes,
        );
        strays.into_iter().for_each(|lane| outcomes[lane] = Outcome::Missing);
        outcomes
    }
}

#[inline(always)]
fn weights_of<'a>(
    running: &'a [Option<Values>],
    term: usize,
    own: &'a ByTrial,
    trials: &Range<usize>,
) -> Operand<'a> {
    running
        .get(term)
        .and_then(Option::as_ref)
        .map_or_else(|| own.on(trials), |weights| Operand::of(&weights.values))
}

impl Column {
    /// The weights of the terms that follow from the trials so far.
    fn running(&self, model: &Model, stretch: &Stretch<'_>) -> Vec<Option<Values>> {
        let View { trials, origin, past } = &stretch.view;
        let Some(places) = self.places.get(trials.clone()) else { return Vec::new() };
        let places =
            places.iter().map(|&(trial, accumulator)| (trial - *origin as u32, accumulator)).collect_vec();
        let term = |(coefficient, weights): &(usize, ByTrial)| {
            let mut own =
                model.coefficients[*coefficient].running.as_ref()?.term(past, &places, stretch.slopes);
            for values in own.slopes.iter_mut().chain([&mut own.values]) {
                match weights.on(trials) {
                    Operand::One(weight) => values.iter_mut().for_each(|value| *value *= weight),
                    Operand::Many(weights) => {
                        values.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight)
                    }
                }
            }
            Some(own)
        };
        self.terms.iter().map(term).collect()
    }

    /// Adds the derivatives by its values to those by the coefficients.
    #[inline(always)]
    fn pull_back(
        &self,
        model: &Model,
        stretch: &Stretch<'_>,
        running: &[Option<Values>],
        natural: &[f64],
        derivatives: &mut [f64],
        slopes: &mut [Vec<f64>],
    ) {
        let pairs = derivatives.iter_mut().zip(natural);
        match self.link {
            Link::Identity => (),
            Link::Log => pairs.for_each(|(slope, value)| *slope *= value),
            Link::Logit => pairs.for_each(|(slope, value)| *slope *= value * (1.0 - value)),
            link => pairs.for_each(|(slope, &value)| *slope *= link.invert(link.apply(value)).1),
        }
        let lanes = stretch.first..stretch.first + stretch.lanes;
        for (term, (coefficient, weights)) in self.terms.iter().enumerate() {
            let weights = weights_of(running, term, weights, &stretch.view.trials);
            add_product(&mut slopes[*coefficient][lanes.clone()], weights, Operand::Many(derivatives));
            for (by_rule, &at) in running
                .get(term)
                .into_iter()
                .flatten()
                .flat_map(|own| &own.slopes)
                .zip(&model.rule_coefficients)
            {
                let mut pull = vec![0.0; stretch.lanes];
                add_product(&mut pull, Operand::of(by_rule), stretch.coefficient(*coefficient));
                add_product(&mut slopes[at][lanes.clone()], Operand::Many(&pull), Operand::Many(derivatives));
            }
        }
    }
}

impl Model {
    /// The timeline of some trials, and then the same in any state of guessing.
    pub(super) fn timelines(&self, trials: &[Numbered], history: Option<&Arc<History>>) -> Vec<Timeline> {
        let all = [&self.regressions, &self.guessing].into_iter().filter(|own| !own.is_empty());
        all.map(|regressions| Timeline::new(self, regressions, &self.wires, trials, history)).collect()
    }

    /// The timeline of the factor on the odds of staying, if that has a formula. A missing trial has one too.
    pub(super) fn stays(&self, trials: &[Numbered], history: Option<&Arc<History>>) -> Option<Timeline> {
        let wire =
            Wire { position: 0, parameter: self.regressions.iter().position(|own| own.role == Role::Stay)? };
        Some(Timeline {
            missing: Vec::new(),
            ..Timeline::new(self, &self.regressions, &[wire], trials, history)
        })
    }
}
