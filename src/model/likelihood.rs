//! A subject's log likelihood and its gradient: the observation model, summed over any hidden states.

use std::cell::RefCell;

use super::Model;
use super::sheet::{Cell, Inputs, Sheet, grown};
use super::unit::{Series, Unit};
use crate::dynamics::switching::{self, Conditioning, Posterior, Transitions};
use crate::math::elementary::exp_or_tiny;
use crate::math::lanes::*;
use crate::math::stats::total;
use crate::observation::Output;

/// A state this much less likely than the best on a trial counts as impossible there.
const NEGLIGIBLE: f64 = -300.0;

/// Which likelihood to compute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Detail {
    Exact,
    /// That of a few trials that stand in for all, where there are such.
    Coarse,
}

#[derive(Default)]
struct Scratch {
    values: Aligned,
    cells: Vec<Cell>,
    densities: Aligned,
    derivatives: Aligned,
    probabilities: Aligned,
    forward: Vec<f64>,
    /// For trials in the order of time, each state's derivatives by each coefficient on each trial.
    slopes: Vec<Vec<f64>>,
    /// Each state's factors on the odds of staying, and their derivatives likewise.
    factors: Vec<f64>,
    factor_slopes: Vec<Vec<f64>>,
}

/// So many rows of so many zeros.
fn zeroed(rows: &mut Vec<Vec<f64>>, count: usize, length: usize) -> &mut [Vec<f64>] {
    for row in grown(rows, count) {
        row.clear();
        row.resize(length, 0.0);
    }
    &mut rows[..count]
}

/// Adds each coefficient's derivatives on all trials, each times its weight, to the gradient. A trial with no weight
/// may have no derivative.
fn gather(slopes: &[Vec<f64>], weights: &[f64], map: &[usize], gradient: &mut [f64]) {
    for (slopes, &at) in slopes.iter().zip(map) {
        gradient[at] += slopes
            .iter()
            .zip(weights)
            .map(|(slope, &weight)| if weight == 0.0 { 0.0 } else { slope * weight })
            .sum::<f64>();
    }
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Lends this thread's buffers. They are taken out meanwhile, so an observation model may use threads itself.
fn with_scratch<T>(work: impl FnOnce(&mut Scratch) -> T) -> T {
    let mut scratch = SCRATCH.take();
    let result = work(&mut scratch);
    SCRATCH.set(scratch);
    result
}

#[inline(always)]
fn relative<S: Simd>(log_ratio: Lanes<S>) -> Lanes<S> {
    log_ratio.simd_gt(NEGLIGIBLE).select(exp_or_tiny(log_ratio), splat(log_ratio.simd, 0.0))
}

impl Model {
    pub(super) fn inputs<'a>(&'a self, point: &'a [f64], series: &Series, state: usize) -> Inputs<'a> {
        let is_guessing = self.layout.guesses() && state + 1 == self.layout.states();
        Inputs {
            regressions: if is_guessing { &self.guessing } else { &self.regressions },
            point,
            map: &self.layout.maps[series.block + state],
        }
    }

    /// The log likelihood of a unit's vector on some of its series. Its gradient is added to `gradient`.
    ///
    /// Markov paths over trials count as flat, which serves only to find a start.
    pub(crate) fn log_likelihood(
        &self,
        series: &[Series],
        detail: Detail,
        point: &[f64],
        mut gradient: Option<&mut [f64]>,
    ) -> f64 {
        let total = with_scratch(|scratch| {
            if !self.walks.processes.is_empty() {
                return self.smooth_log_likelihood(series[0].subject, point, gradient, &mut scratch.values);
            }
            let mut total = 0.0;
            for series in series {
                let gradient = gradient.as_deref_mut();
                let sheets =
                    series.coarse.as_ref().filter(|_| detail == Detail::Coarse).unwrap_or(&series.sheets);
                if !series.timelines.is_empty() && !self.layout.switches() {
                    total += self.in_order_of_time(series, point, scratch, gradient);
                    continue;
                }
                total += dispatch!(level(), simd => if self.layout.switches() {
                    self.switching(simd, series, point, scratch, gradient)
                } else {
                    self.unchanging(simd, sheets, self.inputs(point, series, 0), scratch, gradient)
                });
            }
            total
        });
        if total.is_finite() { total } else { f64::NEG_INFINITY }
    }

    #[inline(always)]
    fn unchanging<S: Simd>(
        &self,
        simd: S,
        sheets: &[Sheet],
        inputs: Inputs<'_>,
        scratch: &mut Scratch,
        mut gradient: Option<&mut [f64]>,
    ) -> f64 {
        let mut total = 0.0;
        for sheet in sheets {
            let cells = grown(&mut scratch.cells, sheet.cell_count());
            let log_density = scratch.densities.grown(sheet.lanes());
            let derivatives = scratch.derivatives.grown(sheet.gradient_size() + WIDTH);
            let columns = sheet.columns(simd, inputs, cells, &mut scratch.values);
            sheet.evaluate(
                &*self.observation,
                columns,
                cells,
                Output { log_density, gradient: gradient.is_some().then_some(&mut *derivatives) },
            );
            total += sheet.total(simd, log_density);
            if !total.is_finite() {
                break;
            }
            if let Some(gradient) = gradient.as_deref_mut() {
                sheet.pull_back(simd, inputs, cells, derivatives, &sheet.weights, gradient);
            }
        }
        total
    }

    fn in_order_of_time(
        &self,
        series: &Series,
        point: &[f64],
        scratch: &mut Scratch,
        gradient: Option<&mut [f64]>,
    ) -> f64 {
        self.along_timelines(series, point, scratch, gradient.is_some());
        if let Some(gradient) = gradient {
            scratch
                .slopes
                .iter()
                .zip(&self.layout.maps[series.block])
                .for_each(|(slopes, &at)| gradient[at] += total(slopes));
        }
        total(&scratch.densities[..series.rows.len()])
    }

    /// The log likelihood of a unit's vector under Gaussian processes. Its gradient is added to `gradient`.
    fn smooth_log_likelihood(
        &self,
        unit: usize,
        vector: &[f64],
        gradient: Option<&mut [f64]>,
        scratch: &mut Aligned,
    ) -> f64 {
        let timeline = self.units[unit].timeline();
        let curves = self.walks.processes.iter().map(|process| process.curve(vector, timeline.length));
        let (curves, mut densities): (Vec<_>, _) = (curves.collect(), vec![0.0; timeline.length]);
        let mut slopes = vec![densities.clone(); gradient.as_ref().map_or(0, |_| self.coefficients.len())];
        let coefficients = &self.operands_along(vector, &[], &curves);
        timeline.log_densities(
            self,
            super::Inputs { trial: None, coefficients },
            &mut densities,
            &mut slopes,
            scratch,
        );
        let log_likelihood = total(&densities);
        let Some(gradient) = gradient.filter(|_| log_likelihood.is_finite()) else { return log_likelihood };
        for (coefficient, slopes) in slopes.iter_mut().enumerate() {
            match self.walks.processes.iter().zip(&curves).find(|(process, _)| process.level == coefficient) {
                Some((process, curve)) => process.pull_back(vector, curve, slopes, gradient),
                None => gradient[coefficient] += total(slopes),
            }
        }
        log_likelihood
    }

    /// Leaves each state's log densities in the scratch, if the trials are in the order of time.
    fn along_timelines(&self, series: &Series, point: &[f64], scratch: &mut Scratch, with_gradient: bool) {
        let (states, trials, count) =
            (self.layout.states(), series.rows.len(), self.coefficients.len() * usize::from(with_gradient));
        let slopes = zeroed(&mut scratch.slopes, states * count, trials);
        for (state, out) in
            scratch.densities.grown(states * series.stride()).chunks_mut(series.stride()).enumerate()
        {
            let timeline =
                series.timelines.get(usize::from(state + 1 == states)).unwrap_or(&series.timelines[0]);
            let values =
                super::Inputs { trial: None, coefficients: &self.operands_in(point, series.block + state) };
            timeline.log_densities(
                self,
                values,
                &mut out[..trials],
                &mut slopes[state * count..][..count],
                &mut scratch.values,
            );
            out[trials..].fill(0.0);
        }
    }

    /// Leaves each state's factors on the odds of staying in the scratch.
    fn stay_factors(&self, series: &Series, point: &[f64], scratch: &mut Scratch, with_gradient: bool) {
        let (states, trials, count) =
            (self.layout.states(), series.rows.len(), self.coefficients.len() * usize::from(with_gradient));
        let Some(stays) = &series.stays else { return scratch.factors.clear() };
        scratch.factors.resize(states * trials, 0.0);
        let slopes = zeroed(&mut scratch.factor_slopes, states * count, trials);
        for (state, out) in scratch.factors.chunks_mut(trials).enumerate() {
            let values = super::Inputs { trial: None, coefficients: &self.operands_in(point, state) };
            stays.values(self, values, out, &mut slopes[state * count..][..count], &mut scratch.values);
        }
    }

    /// Leaves each state's log densities in the scratch, `series.stride()` apart.
    #[inline(always)]
    fn log_densities<S: Simd>(
        &self,
        simd: S,
        series: &Series,
        point: &[f64],
        scratch: &mut Scratch,
        with_gradient: bool,
    ) {
        if !series.timelines.is_empty() {
            return self.along_timelines(series, point, scratch, with_gradient);
        }
        let states = self.layout.states();
        let room = |size: fn(&Sheet) -> usize| states * series.sheets.iter().map(size).sum::<usize>();
        let mut cells = grown(&mut scratch.cells, room(Sheet::cell_count));
        let mut derivatives = scratch.derivatives.grown(room(Sheet::gradient_size) + WIDTH);
        for (state, mut log_density) in
            scratch.densities.grown(states * series.stride()).chunks_mut(series.stride()).enumerate()
        {
            for sheet in &series.sheets {
                let columns =
                    sheet.columns(simd, self.inputs(point, series, state), cells, &mut scratch.values);
                let output = Output { log_density, gradient: with_gradient.then_some(&mut *derivatives) };
                sheet.evaluate(&*self.observation, columns, cells, output);
                cells = &mut cells[sheet.cell_count()..];
                derivatives = &mut derivatives[sheet.gradient_size()..];
                log_density = &mut log_density[sheet.lanes()..];
            }
            // Missing trials are placed here.
            log_density.fill(0.0);
        }
    }

    /// Turns log densities into densities relative to each trial's best state, and returns the log of what was taken out.
    #[inline(always)]
    fn relative_densities<S: Simd>(&self, simd: S, series: &Series, scratch: &mut Scratch) -> f64 {
        let densities = scratch.densities.grown(self.layout.states() * series.stride());
        let best = scratch.values.grown(series.stride());
        best.copy_from_slice(&densities[..series.stride()]);
        for state in densities.chunks(series.stride()).skip(1) {
            for (best, own) in best.as_chunks_mut().0.iter_mut().zip(state.as_chunks().0) {
                Lanes::load_array_ref(simd, best).max(Lanes::load_array_ref(simd, own)).store_array(best);
            }
        }
        if self.layout.states() == 2 {
            // The better state has one, so a single exponential serves both.
            let (first, second) = densities.split_at_mut(series.stride());
            for (first, second) in first.as_chunks_mut().0.iter_mut().zip(second.as_chunks_mut().0) {
                let lead = Lanes::load_array_ref(simd, first) - Lanes::load_array_ref(simd, second);
                let (worse, one) = (relative(-lead.abs()), splat(simd, 1.0));
                lead.simd_gt(0.0).select(one, worse).store_array(first);
                lead.simd_gt(0.0).select(worse, one).store_array(second);
            }
        }
        for state in densities.chunks_mut(series.stride()).filter(|_| self.layout.states() > 2) {
            for (own, best) in state.as_chunks_mut().0.iter_mut().zip(best.as_chunks().0) {
                let gap = Lanes::load_array_ref(simd, own) - Lanes::load_array_ref(simd, best);
                relative(gap).store_array(own);
            }
        }
        if !series.timelines.is_empty() {
            return total(&best[..series.rows.len()]);
        }
        let (mut total, mut best) = (0.0, &*best);
        for sheet in &series.sheets {
            total += sheet.total(simd, best);
            best = &best[sheet.lanes()..];
        }
        total
    }

    /// The parameters of the hidden chain, on their natural scale.
    fn chain_parameters(&self, point: &[f64]) -> Vec<f64> {
        (self.layout.slots.len()..self.layout.size()).map(|at| self.link_of(at).natural(point[at])).collect()
    }

    pub(super) fn transitions(&self, point: &[f64]) -> Transitions {
        Transitions::new(self.layout.states(), &self.chain_parameters(point))
    }

    #[inline(always)]
    fn switching<S: Simd>(
        &self,
        simd: S,
        series: &Series,
        point: &[f64],
        scratch: &mut Scratch,
        gradient: Option<&mut [f64]>,
    ) -> f64 {
        self.stay_factors(series, point, scratch, gradient.is_some());
        self.log_densities(simd, series, point, scratch, gradient.is_some());
        let (scale, mut chain) = (self.relative_densities(simd, series, scratch), self.transitions(point));
        let probabilities = scratch.probabilities.grown(self.layout.states() * series.stride());
        let posterior =
            Posterior { conditioning: Conditioning::Smoothing, probabilities, scratch: &mut scratch.forward };
        let trials = switching::Series {
            densities: &scratch.densities,
            stride: series.stride(),
            places: &series.places,
            factors: &scratch.factors,
        };
        let total = scale + chain.log_likelihood(&trials, gradient.is_some().then_some(posterior));
        let Some(gradient) = gradient.filter(|_| total.is_finite()) else { return total };
        for (at, slope) in (self.layout.slots.len()..).zip(chain.gradient(&self.chain_parameters(point))) {
            gradient[at] += slope * self.link_of(at).invert(point[at]).1;
        }
        let (mut cells, mut derivatives) = (&scratch.cells[..], &scratch.derivatives[..]);
        for state in 0..self.layout.states() {
            let (mut weights, count, map) = (
                &scratch.probabilities[state * series.stride()..],
                self.coefficients.len(),
                &self.layout.maps[state],
            );
            if series.stays.is_some() {
                gather(
                    &scratch.factor_slopes[state * count..],
                    &chain.by_factors[state * series.rows.len()..],
                    map,
                    gradient,
                );
            }
            if !series.timelines.is_empty() {
                gather(&scratch.slopes[state * count..], weights, map, gradient);
            }
            for sheet in &series.sheets {
                sheet.pull_back(
                    simd,
                    self.inputs(point, series, state),
                    cells,
                    derivatives,
                    weights,
                    gradient,
                );
                (cells, derivatives, weights) = (
                    &cells[sheet.cell_count()..],
                    &derivatives[sheet.gradient_size()..],
                    &weights[sheet.lanes()..],
                );
            }
        }
        total
    }

    /// Each state's probability on each trial of a series, trial by trial.
    pub(crate) fn state_probabilities(
        &self,
        series: &Series,
        point: &[f64],
        conditioning: Conditioning,
    ) -> Vec<f64> {
        let (states, trials) = (self.layout.states(), series.places.len());
        with_scratch(|scratch| {
            self.stay_factors(series, point, scratch, false);
            dispatch!(level(), simd => { self.log_densities(simd, series, point, scratch, false);
                self.relative_densities(simd, series, scratch);
            });
            // Trials that share a lane have their own probabilities, so each gets its own place.
            let lanes = scratch.densities.chunks(series.stride()).take(states);
            let densities: Vec<f64> =
                lanes.flat_map(|state| series.places.iter().map(|&place| state[place as usize])).collect();
            let (places, probabilities): (Vec<u32>, _) =
                ((0..trials as u32).collect(), scratch.probabilities.grown(states * trials));
            let posterior = Posterior { conditioning, probabilities, scratch: &mut scratch.forward };
            self.transitions(point).log_likelihood(
                &switching::Series {
                    densities: &densities,
                    stride: trials,
                    places: &places,
                    factors: &scratch.factors,
                },
                Some(posterior),
            );
            (0..trials * states).map(|at| probabilities[at % states * trials + at / states]).collect()
        })
    }

    /// A draw of a series' hidden states, given its trials.
    pub(crate) fn draw_states(
        &self,
        series: &Series,
        point: &[f64],
        stream: &mut crate::math::random::Stream,
    ) -> Vec<usize> {
        let (filtered, count) =
            (self.state_probabilities(series, point, Conditioning::Filtering), self.layout.states());
        let factors = with_scratch(|scratch| {
            self.stay_factors(series, point, scratch, false);
            scratch.factors.clone()
        });
        let (chain, mut states) = (self.transitions(point), vec![0; series.rows.len()]);
        for (trial, own) in filtered.chunks(count).enumerate().rev() {
            let onward = |from: usize| {
                states.get(trial + 1).map_or(1.0, |&to| {
                    chain.row(from, factors.get(from * states.len() + trial + 1).copied().unwrap_or(1.0))[to]
                })
            };
            let weights: [f64; switching::MOST_STATES] =
                std::array::from_fn(|from| own.get(from).map_or(0.0, |own| own * onward(from)));
            states[trial] = crate::math::random::categorical(stream, &weights);
        }
        states
    }

    /// The log density of each trial of a series, given the vector and some other trials. Missing ones get zero.
    pub(crate) fn pointwise(&self, series: &Series, point: &[f64], conditioning: Conditioning) -> Vec<f64> {
        let states = self.layout.states();
        let odds = if states > 1 {
            self.state_probabilities(series, point, conditioning)
        } else {
            vec![1.0; series.places.len()]
        };
        with_scratch(|scratch| {
            dispatch!(level(), simd => self.log_densities(simd, series, point, scratch, false));
            let trial = |(&place, odds): (&u32, &[f64])| {
                let own = |state: usize| scratch.densities[state * series.stride() + place as usize];
                let best = (0..states).map(own).fold(f64::MIN, f64::max);
                if states == 1 {
                    own(0)
                } else {
                    best + (0..states).map(|state| odds[state] * (own(state) - best).exp()).sum::<f64>().ln()
                }
            };
            series.places.iter().zip(odds.chunks(states)).map(trial).collect()
        })
    }

    /// The log density of the entries of a vector that have independent priors.
    pub(crate) fn log_own_priors(&self, vector: &[f64]) -> f64 {
        self.own_priors.iter().zip(&vector[self.pooled()..]).map(|(law, &value)| law.log_density(value)).sum()
    }

    /// The table row of the first trial that is impossible in every state.
    pub(crate) fn impossible_row(&self, unit: &Unit, point: &[f64]) -> Option<usize> {
        let impossible = |series: &Series| {
            with_scratch(|scratch| {
                self.log_densities(fearless_simd::Fallback::new(), series, point, scratch, false);
                let in_state = |place: u32, state: usize| {
                    scratch.densities[state * series.stride() + place as usize].is_finite()
                };
                let trial = series
                    .places
                    .iter()
                    .position(|&place| !(0..self.layout.states()).any(|state| in_state(place, state)))?;
                Some(series.rows[trial])
            })
        };
        unit.series.iter().find_map(impossible)
    }
}
