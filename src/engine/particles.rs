//! Particles for one subject, given what the subjects share: conditional importance sampling, and conditional
//! SMC with backward sampling over blocks (Andrieu, Doucet & Holenstein 2010; Whiteley 2010).
//!
//! Under its stand-in, the subject's posterior is normal. From the last coordinate backwards it is a Markov
//! chain: first the *tail*, which is all that is not in a block, then each block given the tail and the block
//! after it. Particles follow that chain with Student-t steps, which keeps the weights bounded, and are weighted
//! by the true likelihood over the stand-in. No proposal is centred on the retained particle, so the update is
//! exactly invariant, and without a retained particle the mean weight is an unbiased estimate of the evidence.

use std::ops::Range;

use itertools::Itertools;

use super::stand_in::StandIn;
use super::subject::Conditional;
use crate::math::banded::Gaussian;
use crate::math::elementary::log_sum_exp;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, difference, dot};
use crate::math::student::Student;
use crate::model::relabelled;

/// The stand-in is the mean of the curvature, which is narrower than the posterior, so it is widened by this.
const TEMPERING: f64 = 0.85;
const TAILS: f64 = 10.0;

/// How many particles to use, and how to spread them.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub tails: usize,
    /// The particles of each block, for each tail.
    pub paths: usize,
    /// If given, tails are drawn about an auxiliary point near the retained one, with this share of fresh noise.
    pub reach: Option<f64>,
}

pub struct Particles<'a> {
    target: Conditional<'a>,
    stand_in: StandIn,
    posterior: Gaussian,
    /// The ways to rename the states, if the likelihood is to be summed over them.
    relabellings: Vec<Vec<usize>>,
}

/// A vector, with the log of an estimate of the subject's evidence.
pub struct Outcome {
    pub vector: Vec<f64>,
    pub log_evidence: f64,
}

/// The particles of one block: their deviations from the posterior's mean, and their log weights.
struct Generation {
    deviations: Vec<Vec<f64>>,
    log_weights: Vec<f64>,
}

impl<'a> Particles<'a> {
    /// `stand_in` covers the whole vector.
    pub fn new(target: Conditional<'a>, stand_in: &StandIn) -> Option<Self> {
        let stand_in = stand_in.widened(TEMPERING);
        Some(Self {
            target,
            posterior: stand_in.posterior(target.prior)?,
            stand_in,
            relabellings: Vec::new(),
        })
    }

    /// Keeps particles to the labelling nearest the stand-in, and sums the prior over all labellings. The
    /// likelihood is the same in each, so the evidence is that of the whole symmetric model.
    pub fn over_all_labellings(self) -> Self {
        Self {
            relabellings: Some(self.target.model.layout.relabellings())
                .filter(|all| all.len() > 1)
                .unwrap_or_default(),
            ..self
        }
    }

    /// The labelling of a vector that is nearest the stand-in.
    pub fn nearest_labelling(&self, vector: &[f64]) -> Vec<f64> {
        let fit = |vector: &Vec<f64>| self.stand_in.log_likelihood(vector);
        self.relabellings
            .iter()
            .map(|from| relabelled(vector, from))
            .max_by(|a, b| fit(a).total_cmp(&fit(b)))
            .unwrap_or_else(|| vector.to_vec())
    }

    /// Draws a vector in proportion to its weight. A `retained` vector is one of the particles.
    pub fn run(&self, retained: Option<&[f64]>, plan: Plan, stream: &mut Stream) -> Outcome {
        let tail = self.target.model.lasting_start()..self.posterior.size();
        let (factor, student) = (self.posterior.factor.block(tail.clone()), Student::new(TAILS, tail.len()));
        let own = retained.map(|vector| {
            factor.times_upper(&difference(&vector[tail.clone()], &self.posterior.mean[tail.clone()]))
        });
        let nearby =
            own.as_ref().zip(plan.reach).map(|(own, reach)| student.neighbourhood(own, reach, stream));
        let mut candidates = Vec::new();
        for index in 0..plan.tails {
            let kept = retained.zip(own.as_ref()).filter(|_| index == 0);
            let mut vector = kept.map_or(&self.posterior.mean[..], |(vector, _)| vector).to_vec();
            let standard = kept.map(|(_, own)| own.clone()).unwrap_or_else(|| {
                let standard =
                    if let Some(nearby) = &nearby { nearby.draw(stream) } else { student.draw(stream) };
                let mut deviation = standard.clone();
                factor.solve_upper(&mut deviation);
                add_scaled(&mut vector[tail.clone()], 1.0, &deviation);
                standard
            });
            let mut log_weight =
                student.log_normal_ratio(&standard) + self.tail_potential(&vector, tail.clone());
            if tail.start > 0 && log_weight.is_finite() {
                log_weight += self.path(&mut vector, kept.is_some(), plan.paths, stream);
            }
            candidates.push((vector, if log_weight.is_nan() { f64::NEG_INFINITY } else { log_weight }));
        }
        let log_weights = candidates.iter().map(|(_, log_weight)| *log_weight).collect_vec();
        let log_mean = log_sum_exp(&log_weights) - (plan.tails as f64).ln();
        Outcome {
            vector: candidates.swap_remove(random::pick(stream, &log_weights)).0,
            log_evidence: log_mean + self.stand_in.log_marginal(self.target.prior, &self.posterior),
        }
    }

    /// The log of the true density over the stand-in's, in the terms that involve only the tail.
    fn tail_potential(&self, vector: &[f64], tail: Range<usize>) -> f64 {
        let Conditional { model, unit, detail, prior } = self.target;
        if !unit.surrounds(vector, tail.clone())
            || (!self.relabellings.is_empty() && self.nearest_labelling(vector) != vector)
        {
            return f64::NEG_INFINITY;
        }
        let mut total = model.log_own_priors(vector) - self.stand_in.terms(vector, tail.clone(), tail.start);
        if !self.relabellings.is_empty() {
            total += log_sum_exp(
                &self
                    .relabellings
                    .iter()
                    .map(|from| prior.log_density(&relabelled(vector, from)))
                    .collect_vec(),
            ) - prior.log_density(vector);
        }
        total + if tail.start == 0 { model.log_likelihood(&unit.series, detail, vector, None) } else { 0.0 }
    }

    /// Runs SMC over the blocks given the tail of `vector`, and replaces its blocks by a path drawn backwards.
    /// If `retain`, its blocks are one of the paths. Returns the log of the mean weight.
    fn path(&self, vector: &mut [f64], retain: bool, count: usize, stream: &mut Stream) -> f64 {
        let Conditional { model, unit, detail, .. } = self.target;
        let (mean, factor, tail) = (&self.posterior.mean, &self.posterior.factor, model.lasting_start());
        let (blocks, start) = (model.layout.maps.len(), difference(vector, mean));
        let width = tail / blocks;
        let (span, student) = (|block: usize| block * width..(block + 1) * width, Student::new(TAILS, width));
        // A block's standard normal vector is its own factor times its deviation, plus this.
        let inherited = |block: usize, from_tail: &[f64], later: Option<&Vec<f64>>| {
            let mut sum = from_tail.to_vec();
            later.into_iter().for_each(|later| {
                factor.add_upper_coupling(span(block), span(block + 1).start, later, &mut sum)
            });
            sum
        };
        let steps = (0..blocks).map(|block| {
            let mut from_tail = vec![0.0; width];
            factor.add_upper_coupling(span(block), tail, &start[tail..], &mut from_tail);
            (factor.block(span(block)), from_tail)
        });
        let steps = steps.collect_vec();

        let (mut generations, mut log_evidence) = (Vec::<Generation>::new(), 0.0);
        for (block, (own, from_tail)) in steps.iter().enumerate().rev() {
            let ancestors = generations.last().map(|last| random::resample(stream, &last.log_weights, count));
            let mut generation = Generation { deviations: Vec::new(), log_weights: Vec::new() };
            for index in 0..count {
                let kept = retain && index == 0;
                let later = generations
                    .last()
                    .zip(ancestors.as_ref())
                    .map(|(last, ancestors)| &last.deviations[if kept { 0 } else { ancestors[index] }]);
                let inherited = inherited(block, from_tail, later);
                let (mut deviation, mut standard);
                if kept {
                    deviation = start[span(block)].to_vec();
                    standard = own.times_upper(&deviation);
                    add_scaled(&mut standard, 1.0, &inherited);
                } else {
                    standard = student.draw(stream);
                    deviation = difference(&standard, &inherited);
                    own.solve_upper(&mut deviation);
                }
                span(block).zip(&deviation).for_each(|(at, deviation)| vector[at] = mean[at] + deviation);
                let log_likelihood = if unit.surrounds(vector, span(block)) {
                    model.log_likelihood(unit.part(block), detail, vector, None)
                } else {
                    f64::NEG_INFINITY
                };
                generation.log_weights.push(
                    student.log_normal_ratio(&standard) + log_likelihood
                        - self.stand_in.terms(vector, span(block), tail),
                );
                generation.deviations.push(deviation);
            }
            log_evidence += log_sum_exp(&generation.log_weights) - (count as f64).ln();
            if !log_evidence.is_finite() {
                return f64::NEG_INFINITY;
            }
            generations.push(generation);
        }

        let mut earlier: Option<Vec<f64>> = None;
        for (block, mut generation) in generations.into_iter().rev().enumerate() {
            if let Some(earlier) = &earlier {
                for (log_weight, deviation) in generation.log_weights.iter_mut().zip(&generation.deviations) {
                    let mut standard = inherited(block - 1, &steps[block - 1].1, Some(deviation));
                    add_scaled(&mut standard, 1.0, earlier);
                    *log_weight -= 0.5 * dot(&standard, &standard);
                }
            }
            let chosen = &generation.deviations[random::pick(stream, &generation.log_weights)];
            span(block).zip(chosen).for_each(|(at, deviation)| vector[at] = mean[at] + deviation);
            earlier = Some(steps[block].0.times_upper(chosen));
        }
        log_evidence
    }
}
