//! One subject's trials in the order of time, for coefficients that change on every one.
//!
//! Lanes are either the trials, for whole paths, or particles on one trial.

use std::ops::Range;

use itertools::Itertools;

use super::Model;
use super::coefficient::Regression;
use super::sheet::Rows;
use crate::data::Outcome;
use crate::dynamics::walks::Path;

use crate::math::lanes::*;
use crate::math::random::Stream;
use crate::math::stats::{add_scaled, total};
use crate::observation::{Batch, Columns, Output};
use crate::prior::Link;

/// The most lanes that are evaluated at once. Their columns then stay in the fastest cache.
const LONGEST: usize = 32 * WIDTH;
/// A value on a bound may pass it by this share, when a link and its inverse have rounded it.
const ROUNDING: f64 = 1e-12;

/// A number in every lane.
#[derive(Debug, Clone, Copy)]
pub enum Operand<'a> {
    One(f64),
    Many(&'a [f64]),
}

impl Operand<'_> {
    fn part(self, lanes: Range<usize>) -> Self {
        if let Self::Many(values) = self { Self::Many(&values[lanes]) } else { self }
    }

    fn write(self, out: &mut [f64]) {
        match self {
            Self::One(value) => out.fill(value),
            Self::Many(values) => {
                out[..values.len()].copy_from_slice(values);
                out[values.len()..].fill(values[0]);
            }
        }
    }
}

#[inline(always)]
fn add_product(sums: &mut [f64], left: Operand<'_>, right: Operand<'_>) {
    match (left, right) {
        (Operand::One(a), Operand::One(b)) => sums.iter_mut().for_each(|sum| *sum += a * b),
        (Operand::One(a), Operand::Many(b)) | (Operand::Many(b), Operand::One(a)) => add_scaled(sums, a, b),
        (Operand::Many(a), Operand::Many(b)) => {
            itertools::izip!(sums, a, b).for_each(|(sum, a, b)| *sum += a * b)
        }
    }
}

/// A number for each trial, or one for all.
#[derive(Debug, Clone, PartialEq)]
struct ByTrial(Vec<f64>);

impl ByTrial {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let values = values.collect_vec();
        Self(if values.iter().all_equal() { values[..1].to_vec() } else { values })
    }

    fn stretch(&self, trials: Range<usize>) -> Self {
        Self(if self.0.len() == 1 { &self.0[..] } else { &self.0[trials] }.to_vec())
    }

    /// On one trial, or with none on each.
    fn at(&self, trial: Option<usize>) -> Operand<'_> {
        match (&self.0[..], trial) {
            ([only], _) => Operand::One(*only),
            (values, Some(trial)) => Operand::One(values[trial]),
            (values, None) => Operand::Many(values),
        }
    }
}

/// One of the observation model's columns: a link of an offset plus weighted coefficients.
#[derive(Debug, Clone, PartialEq)]
struct Column {
    parameter: usize,
    offsets: ByTrial,
    terms: Vec<(usize, ByTrial)>,
}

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
}

/// The lanes of an evaluation, and each coefficient's value in them.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The trial that all lanes are on; without one, each lane is a trial.
    pub trial: Option<usize>,
    pub coefficients: &'a [Operand<'a>],
}

impl Timeline {
    pub(super) fn new(
        regressions: &[Regression],
        accumulators: usize,
        rows: impl Iterator<Item = (usize, Outcome)>,
    ) -> Self {
        let rows = Rows::new(regressions, accumulators, rows);
        let (trials, mut columns) = (rows.in_order().collect_vec(), Vec::new());
        let source = |index: usize| {
            let parameter = index % regressions.len();
            let patterns = || {
                trials.iter().map(|trial| &regressions[parameter].patterns[trial.patterns[index] as usize])
            };
            let used =
                patterns().flat_map(|pattern| &pattern.weights).map(|&(coefficient, _)| coefficient).unique();
            let term = |coefficient: usize| {
                (coefficient, ByTrial::new(patterns().map(|pattern| pattern.weight(coefficient))))
            };
            let column = Column {
                parameter,
                offsets: ByTrial::new(patterns().map(|pattern| pattern.offset)),
                terms: used.sorted().map(term).collect(),
            };
            columns.iter().position(|known| *known == column).unwrap_or_else(|| {
                columns.push(column);
                columns.len() - 1
            })
        };
        Self {
            sources: (0..accumulators * regressions.len()).map(source).collect(),
            length: trials.len(),
            missing: trials.iter().positions(|trial| trial.rt.is_nan()).collect(),
            rt: ByTrial::new(trials.iter().map(|trial| if trial.rt.is_nan() { 1.0 } else { trial.rt })),
            response: ByTrial::new(trials.iter().map(|trial| trial.response as f64)),
            columns,
        }
    }

    /// The design of some of its trials, to simulate.
    pub(super) fn stretch(&self, trials: Range<usize>) -> Self {
        let column = |own: &Column| Column {
            parameter: own.parameter,
            offsets: own.offsets.stretch(trials.clone()),
            terms: own.terms.iter().map(|(at, weights)| (*at, weights.stretch(trials.clone()))).collect(),
        };
        let [rt, response] = [&self.rt, &self.response].map(|own| own.stretch(trials.clone()));
        let (columns, sources) = (self.columns.iter().map(column).collect(), self.sources.clone());
        Self { length: trials.len(), missing: Vec::new(), rt, response, columns, sources }
    }

    /// Fills the columns for some lanes, padded to whole vectors. Returns the lanes in which one is out of range.
    #[inline(always)]
    fn fill<S: Simd>(
        &self,
        simd: S,
        model: &Model,
        values: Inputs<'_>,
        lanes: Range<usize>,
        room: &mut [f64],
    ) -> Vec<usize> {
        let mut strays = Vec::new();
        for (column, out) in self.columns.iter().zip(room.chunks_mut(padded(lanes.len()))) {
            let regression = &model.regressions[column.parameter];
            column.offsets.at(values.trial).part(lanes.clone()).write(out);
            for (coefficient, weights) in &column.terms {
                add_product(
                    out,
                    weights.at(values.trial).part(lanes.clone()),
                    values.coefficients[*coefficient].part(lanes.clone()),
                );
            }
            // Padding copies a real lane, so that it takes no slow path in the observation model.
            let first = out[0];
            out[lanes.len()..].fill(first);
            regression.link.make_natural(simd, out);
            let (low, high) = (regression.bounds.low, regression.bounds.high);
            if out.iter().fold(false, |any, &value| any | (value < low) | (value > high) | value.is_nan()) {
                for (lane, value) in out.iter_mut().enumerate() {
                    let near = value.clamp(low, high);
                    let inside = (near - *value).abs() <= ROUNDING * near.abs();
                    strays.extend((!inside && lane < lanes.len()).then_some(lane));
                    *value = if inside { near } else { regression.parameter.typical.at(0.5) };
                }
            }
        }
        strays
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
        let derived = if slopes.is_empty() { 0 } else { self.sources.len() };
        if values.trial.is_some_and(|trial| self.missing.binary_search(&trial).is_ok()) {
            return out.fill(0.0);
        }
        for (start, out) in (0..).step_by(LONGEST).zip(out.chunks_mut(LONGEST)) {
            let (lanes, length) = (start..start + out.len(), padded(out.len()));
            let (room, rest) = scratch
                .grown((self.columns.len() + 3 + derived) * length)
                .split_at_mut(self.columns.len() * length);
            let (rt, rest) = rest.split_at_mut(length);
            let (response, rest) = rest.split_at_mut(length);
            let (log_density, derivatives) = rest.split_at_mut(length);
            self.rt.at(values.trial).part(lanes.clone()).write(rt);
            self.response.at(values.trial).part(lanes.clone()).write(response);
            let strays = dispatch!(level(), simd => self.fill(simd, model, values, lanes.clone(), room));
            let batch = Batch { parameters: Columns::new(room, &self.sources, length), rt, response };
            model.file.observation.evaluate(
                &batch,
                Output { log_density, gradient: (derived > 0).then_some(&mut *derivatives) },
            );
            for (derivatives, &source) in derivatives.chunks_mut(length).zip(&self.sources) {
                let (column, natural) = (&self.columns[source], &room[source * length..][..length]);
                match model.regressions[column.parameter].link {
                    Link::Identity => (),
                    Link::Log => {
                        derivatives.iter_mut().zip(natural).for_each(|(slope, value)| *slope *= value)
                    }
                    link => derivatives
                        .iter_mut()
                        .zip(natural)
                        .for_each(|(slope, &value)| *slope *= link.invert(link.apply(value)).1),
                }
                for (coefficient, weights) in &column.terms {
                    add_product(
                        &mut slopes[*coefficient][lanes.clone()],
                        weights.at(values.trial).part(lanes.clone()),
                        Operand::Many(derivatives),
                    );
                }
            }
            out.copy_from_slice(&log_density[..out.len()]);
            strays.into_iter().for_each(|lane| out[lane] = f64::NEG_INFINITY);
        }
        for &trial in self.missing.iter().filter(|_| values.trial.is_none()) {
            out[trial] = 0.0;
            slopes.iter_mut().for_each(|slopes| slopes[trial] = 0.0);
        }
    }

    /// An outcome for each trial, or the first trial on which a parameter is out of its range.
    pub(super) fn simulate(
        &self,
        model: &Model,
        coefficients: &[Operand<'_>],
        stream: &mut Stream,
    ) -> Result<Vec<Outcome>, usize> {
        let (mut room, mut outcomes) =
            (vec![0.0; self.columns.len() * padded(self.length)], vec![Outcome::Missing; self.length]);
        let values = Inputs { trial: None, coefficients };
        if let Some(trial) = self
            .fill(fearless_simd::Fallback::new(), model, values, 0..self.length, &mut room)
            .into_iter()
            .min()
        {
            return Err(trial);
        }
        model.file.observation.simulate(
            &Columns::new(&room, &self.sources, padded(self.length)),
            stream,
            &mut outcomes,
        );
        Ok(outcomes)
    }
}

impl Model {
    /// Each coefficient's value: that of the vector, unless `path` gives one for its path.
    pub(crate) fn operands<'a>(
        &self,
        vector: &[f64],
        path: impl Fn(usize) -> Operand<'a>,
    ) -> Vec<Operand<'a>> {
        let mut operands =
            vector[..self.coefficients.len()].iter().map(|&value| Operand::One(value)).collect_vec();
        self.walks.levels().enumerate().for_each(|(own, level)| operands[level] = path(own));
        operands
    }

    /// The same on every trial, given the Markov paths and the curves. Without the first, those stay at their levels.
    pub(crate) fn operands_along<'a>(
        &self,
        vector: &[f64],
        paths: &'a [Path],
        curves: &'a [Vec<f64>],
    ) -> Vec<Operand<'a>> {
        self.operands(vector, |own| match own.checked_sub(self.walks.laws.len()) {
            Some(process) => Operand::Many(&curves[process]),
            None => paths
                .get(own)
                .map_or(Operand::One(vector[self.walks.laws[own].level]), |path| Operand::Many(&path.values)),
        })
    }

    /// The log likelihood of a unit's vector under Gaussian processes. Its gradient is added to `gradient`.
    pub(super) fn smooth_log_likelihood(
        &self,
        unit: usize,
        vector: &[f64],
        gradient: Option<&mut [f64]>,
        scratch: &mut Aligned,
    ) -> f64 {
        let timeline = self.units[unit].timeline();
        let (curves, mut densities) =
            (self.walks.curves(vector, timeline.length), vec![0.0; timeline.length]);
        let mut slopes = vec![densities.clone(); gradient.as_ref().map_or(0, |_| self.coefficients.len())];
        let coefficients = &self.operands_along(vector, &[], &curves);
        timeline.log_densities(
            self,
            Inputs { trial: None, coefficients },
            &mut densities,
            &mut slopes,
            scratch,
        );
        let log_likelihood = total(&densities);
        let Some(gradient) = gradient.filter(|_| log_likelihood.is_finite()) else { return log_likelihood };
        for (coefficient, slopes) in slopes.iter_mut().enumerate() {
            match self.walks.processes.iter().find(|process| process.level == coefficient) {
                Some(process) => process.pull_back(vector, slopes, gradient),
                None => gradient[coefficient] += total(slopes),
            }
        }
        log_likelihood
    }
}
