//! The marginal likelihood, by IS² (Tran, Scharth, Pitt & Kohn) or by bridge sampling.
//!
//! What the subjects share is drawn from a proposal. Given each draw, fresh particles estimate each subject's
//! evidence without bias, so the weights are independent and their spread holds all of the error.
//!
//! Under switching, the posterior has one copy for each naming of the states. The proposal covers the copy that
//! the run reports. Draws nearer another copy get no weight, and the rest are multiplied by the number of copies.

use std::fmt;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::annealed::Annealed;
use super::estimators::{Constant, bridge, importance};
use super::pareto::LARGEST_SHAPE;
use super::proposal::Proposal;
use crate::draws::Draws;
use crate::engine::Guides;
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::math::stats::{mean, permuted, variance};
use crate::model::{Level, Model, State};
use crate::population::Group;

const FEWEST_DRAWS: usize = 200;
const MOST_DRAWS: usize = 8000;

const FIRST_ROUND: usize = 200;
const FIRST_ANNEALED_ROUND: usize = 24;
/// Importance sampling gives way to the bridge if its weights still fail their check at this many.
const PATIENCE: usize = 400;
const MOST_WEIGHTS: usize = 200_000;
/// An estimate needs this many effective terms.
const FEWEST_EFFECTIVE: f64 = 25.0;
/// Particles are added until the variance that they give a log weight is about this.
const INNER_VARIANCE: f64 = 0.6;
const PARTICLES: std::ops::RangeInclusive<usize> = 32..=2000;
const ANNEALED_PARTICLES: std::ops::RangeInclusive<usize> = 500..=32_000;

/// A way to estimate the marginal likelihood.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Estimator {
    /// Importance sampling squared. It is unbiased, and uses the run only to shape its proposals.
    Is2,
    /// Bridge sampling between the proposal and the run's draws. It copes with a worse proposal.
    Bridge,
}

/// The settings of an estimate of the marginal likelihood.
#[derive(Debug, Clone)]
pub struct EvidenceOptions {
    /// By default IS², or the bridge if the weights of that fail their check.
    pub method: Option<Estimator>,
    /// The standard error to reach.
    pub standard_error: f64,
    /// No new round begins that would end after this time.
    pub minutes: f64,
    /// The seed.
    pub seed: u64,
}

impl Default for EvidenceOptions {
    fn default() -> Self {
        Self { method: None, standard_error: 0.05, minutes: 3.0, seed: 1 }
    }
}

/// A log marginal likelihood.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The estimate.
    pub log_evidence: f64,
    /// Its Monte Carlo standard error.
    pub standard_error: f64,
    /// Whether every check passed. If not, `problems` says why.
    pub reliable: bool,
    /// Why the estimate or its error cannot be trusted.
    pub problems: Vec<String>,
    /// The estimator that gave it.
    pub method: Estimator,
    /// The effective number of weights.
    pub effective_size: f64,
    /// For IS², the shape of the weights' tail.
    pub pareto_k: Option<f64>,
    /// With no pooling, each subject's own.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub subjects: IndexMap<String, Evidence>,
}

impl Evidence {
    fn new(constant: Constant, method: Estimator) -> Self {
        let Constant { log_value, standard_error, effective, pareto_k } = constant;
        let heavy = pareto_k
            .filter(|&shape| shape > LARGEST_SHAPE)
            .map(|shape| format!("The weights' tail is too heavy (Pareto k = {shape:.2})."));
        let few = (effective.is_nan() || effective < FEWEST_EFFECTIVE)
            .then(|| format!("Only {effective:.0} weights count; fit with more draws, or allow more time."));
        let sound = Self {
            log_evidence: log_value,
            standard_error,
            reliable: true,
            problems: Vec::new(),
            method,
            effective_size: effective,
            pareto_k,
            subjects: IndexMap::new(),
        };
        sound.doubting(&heavy).doubting(&few)
    }

    pub(crate) fn doubting(mut self, problem: &Option<String>) -> Self {
        self.problems.extend(problem.clone());
        Self { reliable: self.problems.is_empty(), ..self }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        let method = if self.method == Estimator::Is2 { "IS²" } else { "bridge sampling" };
        writeln!(
            f,
            "log evidence {:.2} (standard error {:.2}), by {method} with {:.0} effective weights",
            self.log_evidence, self.standard_error, self.effective_size
        )?;
        self.subjects.iter().try_for_each(|(id, own)| {
            writeln!(f, "  {id}: {:.2} ({:.2})", own.log_evidence, own.standard_error)
        })
    }
}

/// The weights of some units, which are all of them if they share anything.
struct Weights<'a> {
    model: &'a Model,
    guides: &'a Guides<'a>,
    proposal: Option<&'a Proposal<'a>>,
    /// If there is one, it takes the place of the proposal.
    annealed: Option<&'a Annealed<'a>>,
    units: std::ops::Range<usize>,
    /// The posterior's mean and precision of each group mean, which tell its copies apart.
    reference: &'a [(f64, f64)],
    particles: usize,
}

impl Weights<'_> {
    fn inner(&self, level: &Level, retained: Option<&State>, key: Key) -> Option<Vec<f64>> {
        let (prior, mut stream) = (self.model.prior(level).ok()?, key.stream());
        let unit = |unit: usize| {
            self.guides.log_evidence(
                unit,
                &prior,
                retained.map(|state| &state.units[unit][..]),
                self.particles,
                &mut stream,
            )
        };
        Some(self.units.clone().map(unit).collect())
    }

    /// The relabelling that brings a group level nearest the reference.
    fn nearest(&self, group: &Group) -> Vec<usize> {
        let distance = |from: &Vec<usize>| {
            permuted(&group.mean, from)
                .iter()
                .zip(self.reference)
                .map(|(x, (mean, precision))| precision * (x - mean).powi(2))
                .sum::<f64>()
        };
        self.model
            .layout
            .relabellings()
            .into_iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
            .unwrap_or_default()
    }

    /// The log of the number of times that a group level counts.
    fn log_copies(&self, group: &Group) -> f64 {
        (f64::from(self.nearest(group).is_sorted()) * self.model.layout.relabellings().len() as f64).ln()
    }

    fn log_weight(&self, level: &Level, retained: Option<&State>, key: Key) -> Option<f64> {
        let log_copies = level.group.as_ref().map_or(0.0, |group| self.log_copies(group));
        let prior = Some(self.model.log_prior(level) - self.model.log_mass(level) + log_copies)
            .filter(|value| value.is_finite())?;
        let total = prior - self.proposal.map_or(0.0, |proposal| proposal.log_density(level));
        Some(total + self.inner(level, retained, key)?.iter().sum::<f64>()).filter(|total| !total.is_nan())
    }

    fn proposed(&self, key: Key) -> f64 {
        if let Some(annealed) = self.annealed {
            return annealed.log_weight(self.particles, |group| self.log_copies(group), key);
        }
        let level = self
            .proposal
            .map_or(Some(Level::default()), |proposal| proposal.draw(&mut key.named("level").stream()));
        level.and_then(|level| self.log_weight(&level, None, key)).unwrap_or(f64::NEG_INFINITY)
    }

    fn of_draw(&self, state: &State, key: Key) -> f64 {
        let mut state = state.clone();
        if let Some(group) = state.level.group.as_ref().filter(|_| self.model.layout.switches()) {
            state.relabel(&self.nearest(group));
        }
        self.log_weight(&state.level, Some(&state), key).unwrap_or(f64::NEG_INFINITY)
    }

    /// Sets the number of particles from their noise at a few of the draws.
    fn calibrate(&mut self, draws: &[State], key: Key) {
        for round in 0..2 {
            let twice = |index: usize| {
                let [first, second] = [0, 1].map(|repeat| {
                    self.inner(
                        &draws[index * draws.len() / 8].level,
                        None,
                        key.branch(round).branch(index).branch(repeat),
                    )
                });
                Some(
                    first?
                        .iter()
                        .zip(second?)
                        .map(|(a, b)| 0.5 * (a - b).abs().min(5.0).powi(2))
                        .sum::<f64>(),
                )
            };
            let noise = mean(&(0..8).into_par_iter().filter_map(twice).collect::<Vec<_>>());
            let wanted = (self.particles as f64 * noise / INNER_VARIANCE).min(6.0 * self.particles as f64);
            self.particles = (wanted as usize).clamp(*PARTICLES.start(), *PARTICLES.end());
        }
    }

    /// Doubles the particles of annealed weights until those are steady, or a weight would take too long.
    fn calibrate_annealing(&mut self, deadline: Instant, key: Key) {
        self.particles = *ANNEALED_PARTICLES.start();
        while self.particles < *ANNEALED_PARTICLES.end() {
            let (started, key) = (Instant::now(), key.branch(self.particles));
            let log_weights: Vec<f64> =
                (0..8).into_par_iter().map(|index| self.proposed(key.branch(index))).collect();

            if variance(&log_weights) < INNER_VARIANCE || Instant::now() + 20 * started.elapsed() > deadline {
                return;
            }
            self.particles *= 2;
        }
    }

    /// Adds weights in growing rounds. `draws` are those that the proposal has not seen.
    fn run(mut self, draws: &[State], options: &EvidenceOptions, deadline: Instant, key: Key) -> Evidence {
        let (first_round, may_bridge) = if self.annealed.is_some() {
            self.calibrate_annealing(deadline, key.named("pilot"));
            (FIRST_ANNEALED_ROUND, false)
        } else {
            self.calibrate(draws, key.named("pilot"));
            (FIRST_ROUND, options.method.is_none())
        };
        let (mut proposed, mut posterior, mut method) =
            (Vec::new(), Vec::<(usize, f64)>::new(), options.method.unwrap_or(Estimator::Is2));
        // Each stretch of this order is spread evenly over the chains.
        let order = (0..draws.len()).sorted_by_key(|index| index.reverse_bits()).collect_vec();
        let (mut wanted, mut cost) = (first_round, Duration::ZERO);
        loop {
            let (started, before) = (Instant::now(), proposed.len() + posterior.len());
            proposed.par_extend(
                (proposed.len()..wanted).into_par_iter().map(|index| self.proposed(key.branch(index))),
            );
            let mut evidence = Evidence::new(importance(&proposed), Estimator::Is2);
            let late = Instant::now() + 2 * started.elapsed() > deadline;
            if may_bridge
                && !evidence.reliable
                && (wanted >= PATIENCE || late || evidence.effective_size < FEWEST_EFFECTIVE / 3.0)
            {
                method = Estimator::Bridge;
            }
            if method == Estimator::Bridge {
                let fresh = &order[posterior.len()..wanted.min(order.len())];
                posterior.par_extend(fresh.par_iter().map(|&index| {
                    (index, self.of_draw(&draws[index], key.named("posterior").branch(index)))
                }));
                posterior.sort_by_key(|&(index, _)| index);
                evidence = Evidence::new(
                    bridge(&proposed, &posterior.iter().map(|&(_, log_weight)| log_weight).collect_vec()),
                    method,
                );
            }

            cost = cost.max(started.elapsed() / (proposed.len() + posterior.len() - before).max(1) as u32);
            let added = wanted / 2 * if method == Estimator::Bridge { 2 } else { 1 };
            let exhausted =
                wanted >= if method == Estimator::Bridge { 4 * draws.len() } else { MOST_WEIGHTS };
            if (evidence.reliable && evidence.standard_error <= options.standard_error)
                || exhausted
                || Instant::now() + cost * added as u32 > deadline
            {
                return evidence;
            }
            wanted += wanted / 2;
        }
    }
}

pub fn estimate(model: &Model, draws: &Draws, options: &EvidenceOptions) -> Result<Evidence> {
    if !(options.standard_error > 0.0 && options.minutes > 0.0 && options.minutes <= 1e6) {
        return Err(error!("the standard error and the time limit must be above zero"));
    }
    let too_few = || {
        error!("the run has too few distinct draws to shape a proposal")
            .help(format!("fit with at least {FEWEST_DRAWS} draws in all"))
    };
    if draws.total() < FEWEST_DRAWS {
        return Err(too_few());
    }
    let (key, started, allowed) =
        (Key::new(options.seed), Instant::now(), Duration::from_secs_f64(60.0 * options.minutes));
    let mut stream = key.named("draws").stream();
    let states: Vec<State> =
        draws.spread(MOST_DRAWS).map(|row| model.state_of(&row, &mut stream)).collect::<Result<_>>()?;
    let guides = Guides::fit(model, &states, draws.chains(), key.named("guides"))?;
    let column = |index: usize| draws.column(index).concat();
    let reference = (0..model.mean_coordinates().len())
        .map(column)
        .map(|values| (mean(&values), 1.0 / variance(&values)))
        .collect_vec();
    let weights = |proposal, units| Weights {
        model,
        guides: &guides,
        proposal,
        annealed: None,
        units,
        reference: &reference,
        particles: *PARTICLES.start(),
    };

    if let Guides::Charted(atlas) = &guides
        && options.method != Some(Estimator::Bridge)
        && let Some(annealed) = Annealed::fit(model, atlas, &states, &mut stream)
    {
        let weights = Weights { annealed: Some(&annealed), ..weights(None, 0..model.units.len()) };
        return Ok(weights.run(&states, options, started + allowed, key));
    }
    if model.has_level() {
        // The bridge needs draws that the proposal has not seen: the last third of each chain.
        let length = states.len().div_ceil(draws.chains());
        let (seen, unseen): (Vec<_>, Vec<_>) =
            states.into_iter().enumerate().partition_map(|(index, state)| {
                if 3 * (index % length) < 2 * length {
                    itertools::Either::Left(state)
                } else {
                    itertools::Either::Right(state)
                }
            });
        let proposal =
            Proposal::fit(model, &seen, &mut key.named("proposal").stream()).ok_or_else(too_few)?;
        return Ok(weights(Some(&proposal), 0..model.units.len()).run(
            &unseen,
            options,
            started + allowed,
            key,
        ));
    }
    let count = model.units.len();
    let each =
        EvidenceOptions { standard_error: options.standard_error / (count as f64).sqrt(), ..options.clone() };
    let own = |unit: usize| {
        weights(None, unit..unit + 1).run(
            &states,
            &each,
            started + allowed.mul_f64((unit + 1) as f64 / count as f64),
            key.branch(unit),
        )
    };
    let subjects: IndexMap<String, Evidence> =
        (0..count).map(|unit| (model.units[unit].label.clone(), own(unit))).collect();
    let total = Constant {
        log_value: subjects.values().map(|own| own.log_evidence).sum(),
        standard_error: subjects.values().map(|own| own.standard_error).fold(0.0, f64::hypot),
        effective: subjects.values().map(|own| own.effective_size).fold(f64::INFINITY, f64::min),
        pareto_k: subjects.values().filter_map(|own| own.pareto_k).reduce(f64::max),
    };
    let method = subjects
        .values()
        .map(|own| own.method)
        .find(|&method| method == Estimator::Bridge)
        .unwrap_or(Estimator::Is2);
    Ok(Evidence {
        subjects: if model.pooling == crate::model::Pooling::None { subjects } else { IndexMap::new() },
        ..Evidence::new(total, method)
    })
}
