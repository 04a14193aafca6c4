//! Particles for one subject, given what the subjects share: conditional importance sampling, and conditional
//! SMC with backward sampling over blocks (Andrieu, Doucet & Holenstein 2010; Whiteley 2010).
//!
//! Under its stand-in, the subject's posterior is normal. From the last coordinate backwards it is a Markov
//! chain: first the *tail*, which is all that is not in a block, then each block given the tail and the block
//! after it. Particles follow that chain with Student-t steps, which keeps the weights bounded, and are weighted
//! by the true likelihood over the stand-in. No proposal is centred on the retained particle, so the update is
//! exactly invariant, and without a retained particle the mean weight is an unbiased estimate of the evidence.
//!
//! A posterior that leans against a bound is far from normal. So the normal law is that of a *straightened*
//! vector, whose bounded entries are linear in their unconstrained coordinates.

use std::ops::Range;

use itertools::Itertools;

use super::stand_in::StandIn;
use super::subject::Conditional;
use super::tuning::Tuning;
use crate::math::banded::Gaussian;
use crate::math::elementary::log_sum_exp;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, difference, dot};
use crate::math::student::Student;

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
    /// For each entry, the coordinate of the stand-in's centre, and the straightened entry's slope by that.
    tangents: Vec<(f64, f64)>,
    posterior: Gaussian,
}

/// A vector, with the log of an estimate of the subject's evidence.
pub struct Outcome {
    pub vector: Vec<f64>,
    pub log_evidence: f64,
}

/// A vector, and the same straightened.
#[derive(Clone)]
struct Both {
    vector: Vec<f64>,
    straight: Vec<f64>,
}

/// One block's entries: less the prior's mean, the same straightened, and straightened less the posterior's mean.
struct Particle {
    true_gap: Vec<f64>,
    straight_gap: Vec<f64>,
    deviation: Vec<f64>,
}

struct Generation {
    particles: Vec<Particle>,
    log_weights: Vec<f64>,
}

impl<'a> Particles<'a> {
    pub fn new(target: Conditional<'a>, tuning: &Tuning) -> Option<Self> {
        let stand_in = tuning.stand_in(target.unit.bounds.len()).widened(TEMPERING);
        let tangents =
            target.unit.position(&stand_in.centre).into_iter().zip(tuning.slopes.iter().copied()).collect();
        Some(Self { target, tangents, posterior: stand_in.posterior(target.prior)?, stand_in })
    }

    fn straighten(&self, vector: &[f64]) -> Both {
        let entries =
            itertools::izip!(self.target.unit.position(vector), &self.tangents, &self.stand_in.centre);
        Both {
            vector: vector.to_vec(),
            straight: entries
                .map(|(coordinate, (origin, slope), centre)| centre + slope * (coordinate - origin))
                .collect(),
        }
    }

    /// Puts some entries at a deviation from the posterior's mean. Returns the log of the bending's Jacobian.
    fn bend(&self, both: &mut Both, entries: Range<usize>, deviation: &[f64]) -> f64 {
        let place = |(at, deviation): (usize, &f64)| {
            let ((origin, slope), bounds) = (self.tangents[at], self.target.unit.bounds[at]);
            both.straight[at] = self.posterior.mean[at] + deviation;
            let bent = bounds.constrain(origin + (both.straight[at] - self.stand_in.centre[at]) / slope);
            both.vector[at] = bent.value;
            if bounds.surrounds(bent.value) { bent.slope / slope } else { 0.0 }
        };
        entries.zip(deviation).map(place).product::<f64>().ln()
    }

    /// The log of the prior over the stand-in model, in the terms of some entries alone or with the tail.
    fn mismatch(&self, both: &Both, entries: Range<usize>) -> f64 {
        let (prior, tail) = (self.target.prior, self.target.model.lasting_start());
        let [exact, straight] = [&both.vector, &both.straight]
            .map(|values| prior.precision.half_form(entries.clone(), tail, |at| values[at] - prior.mean[at]));
        straight - exact - self.stand_in.terms(&both.straight, entries, tail)
    }

    /// The same in the terms that join a block, which begins at `first`, to the one after it.
    fn joint_mismatch(&self, first: usize, own: &Particle, later: &Particle) -> f64 {
        let (precision, next) = (&self.target.prior.precision, first + own.deviation.len());
        let form = |own: &[f64], later: &[f64]| {
            (next..)
                .zip(later)
                .map(|(row, gap)| gap * precision.along(row, first..next, |at| own[at - first]))
                .sum::<f64>()
        };
        form(&own.straight_gap, &later.straight_gap) - form(&own.true_gap, &later.true_gap)
    }

    /// The log evidence under the stand-in.
    fn approximate_evidence(&self) -> f64 {
        self.stand_in.log_marginal(self.target.prior, &self.posterior)
    }

    /// Draws a vector in proportion to its weight. A `retained` vector is one of the particles.
    pub fn run(&self, retained: Option<&[f64]>, plan: Plan, stream: &mut Stream) -> Outcome {
        let (mean, tail) = (&self.posterior.mean, self.target.model.lasting_start()..self.posterior.size());
        let (factor, student) = (self.posterior.factor.block(tail.clone()), Student::new(TAILS, tail.len()));
        let start = self.straighten(retained.unwrap_or(&self.stand_in.centre));
        let own = factor.times_upper(&difference(&start.straight[tail.clone()], &mean[tail.clone()]));
        let nearby = plan.reach.map(|reach| student.neighbourhood(&own, reach, stream));
        let mut candidates = Vec::new();
        for index in 0..plan.tails {
            let kept = retained.is_some() && index == 0;
            let standard = match &nearby {
                _ if kept => own.clone(),
                Some(nearby) => nearby.draw(stream),
                None => student.draw(stream),
            };
            let (mut both, mut deviation) = (start.clone(), standard.clone());
            factor.solve_upper(&mut deviation);
            let mut log_weight =
                self.bend(&mut both, tail.clone(), &deviation) + student.log_normal_ratio(&standard);
            if log_weight.is_finite() {
                log_weight += self.mismatch(&both, tail.clone()) + self.tail_potential(&both.vector);
            }
            if tail.start > 0 && log_weight.is_finite() {
                log_weight += self.path(&mut both, kept, plan.paths, stream);
            }
            // Bending there and back rounds, and a retained tail must stay as it is.
            both.vector[tail.clone()]
                .iter_mut()
                .zip(&start.vector[tail.clone()])
                .filter(|_| kept)
                .for_each(|(new, old)| *new = *old);
            candidates.push((both.vector, if log_weight.is_nan() { f64::NEG_INFINITY } else { log_weight }));
        }
        let log_weights = candidates.iter().map(|(_, log_weight)| *log_weight).collect_vec();
        let log_mean = log_sum_exp(&log_weights) - (plan.tails as f64).ln();
        Outcome {
            vector: candidates.swap_remove(random::pick(stream, &log_weights)).0,
            log_evidence: log_mean + self.approximate_evidence(),
        }
    }

    /// The tail's own priors, and the likelihood if there are no blocks.
    fn tail_potential(&self, vector: &[f64]) -> f64 {
        let Conditional { model, unit, detail, .. } = self.target;
        model.log_own_priors(vector)
            + if model.blocks.is_none() {
                model.log_likelihood(&unit.series, detail, vector, None)
            } else {
                0.0
            }
    }

    /// Runs SMC over the blocks given the tail, and replaces the blocks by a path drawn backwards. If `retain`,
    /// they are one of the paths. Returns the log of the mean weight.
    fn path(&self, both: &mut Both, retain: bool, count: usize, stream: &mut Stream) -> f64 {
        let Conditional { model, unit, detail, prior } = self.target;
        let (factor, tail, start) =
            (&self.posterior.factor, model.lasting_start(), difference(&both.straight, &self.posterior.mean));
        let width = tail / model.layout.maps.len();
        let (span, student) = (|block: usize| block * width..(block + 1) * width, Student::new(TAILS, width));
        let factors = (0..tail / width).map(|block| factor.block(span(block))).collect_vec();
        // A block's standard normal vector is its own factor times its deviation, plus this.
        let inherited = |block: usize, later: Option<&Particle>| {
            let mut sum = vec![0.0; width];
            factor.add_upper_coupling(span(block), tail, &start[tail..], &mut sum);
            later.into_iter().for_each(|later| {
                factor.add_upper_coupling(span(block), span(block).end, &later.deviation, &mut sum)
            });
            sum
        };
        let standardised = |block: usize, deviation: &[f64], later: Option<&Particle>| {
            let mut standard = inherited(block, later);
            add_scaled(&mut standard, 1.0, &factors[block].times_upper(deviation));
            standard
        };

        let (mut generations, mut log_evidence) = (Vec::<Generation>::new(), 0.0);
        for (block, own) in factors.iter().enumerate().rev() {
            let ancestors = generations.last().map(|last| random::resample(stream, &last.log_weights, count));
            let grow = |index: usize| {
                let kept = retain && index == 0;
                let later = generations
                    .last()
                    .zip(ancestors.as_ref())
                    .map(|(last, ancestors)| &last.particles[if kept { 0 } else { ancestors[index] }]);
                let (mut deviation, standard);
                if kept {
                    deviation = start[span(block)].to_vec();
                    standard = standardised(block, &deviation, later);
                } else {
                    standard = student.draw(stream);
                    deviation = difference(&standard, &inherited(block, later));
                    own.solve_upper(&mut deviation);
                }
                let mut log_weight = self.bend(both, span(block), &deviation)
                    + student.log_normal_ratio(&standard)
                    + self.mismatch(both, span(block));
                let [true_gap, straight_gap] = [&both.vector, &both.straight]
                    .map(|values| difference(&values[span(block)], &prior.mean[span(block)]));
                let particle = Particle { true_gap, straight_gap, deviation };
                log_weight +=
                    later.map_or(0.0, |later| self.joint_mismatch(span(block).start, &particle, later));
                (
                    particle,
                    if log_weight.is_finite() {
                        log_weight + model.log_likelihood(unit.part(block), detail, &both.vector, None)
                    } else {
                        f64::NEG_INFINITY
                    },
                )
            };
            let (particles, log_weights): (_, Vec<f64>) = (0..count).map(grow).unzip();
            log_evidence += log_sum_exp(&log_weights) - (count as f64).ln();
            if !log_evidence.is_finite() {
                return f64::NEG_INFINITY;
            }
            generations.push(Generation { particles, log_weights });
        }

        let mut earlier: Option<Particle> = None;
        for (block, Generation { mut particles, mut log_weights }) in
            generations.into_iter().rev().enumerate()
        {
            if let Some(earlier) = &earlier {
                for (log_weight, particle) in
                    log_weights.iter_mut().zip(&particles).filter(|(log_weight, _)| log_weight.is_finite())
                {
                    let standard = standardised(block - 1, &earlier.deviation, Some(particle));
                    *log_weight += self.joint_mismatch(span(block - 1).start, earlier, particle)
                        - 0.5 * dot(&standard, &standard);
                }
            }
            let chosen = particles.swap_remove(random::pick(stream, &log_weights));
            self.bend(both, span(block), &chosen.deviation);
            earlier = Some(chosen);
        }
        log_evidence
    }
}
