//! Moves of the group level that carry the subjects along.
//!
//! Where subjects' own data say little, they and the group level pin each other, and Gibbs steps crawl. Two
//! moves cure that. Each costs likelihoods, so they run only if warm-up shows the need. Entries that all subjects share
//! move by these alone, and for them the mean moves as the covariance does.
//!
//! The means and spreads move with each subject's z-scores held fixed (see [`super::noncentred`]).
//!
//! The covariance moves by HMC with the subjects integrated out, under normal stand-ins for their
//! likelihoods. Each subject keeps its standardised place in its approximate posterior, which is non-centred
//! where data are weak and centred where they are strong. A Metropolis step on the true likelihood makes it exact.
//!
//! Among many subjects the stand-ins' errors add up. There one move of the whole level, under the true likelihood, takes
//! the place of both (see [`super::crowd`]).

use serde::{Deserialize, Serialize};

use super::chain::{Lesson, Setup};
use super::crowd::Crowd;
use super::noncentred::{Basis, NonCentred};
use super::stand_in::{self, StandIn};
use super::subject::Subject;
use super::tuning::Average;
use crate::math::banded::{Banded, Factor, Gaussian};
use crate::math::random::{self, Stream};

use crate::model::{Level, Priors};
use crate::population::{Group, Population};
use crate::sampler::hamiltonian::Hamiltonian;
use crate::sampler::step_size::StepSize;
use crate::sampler::{Point, Target, hmc, nuts};

/// The moves run if, in some direction, the group level supplies this share of the subjects' precision.
const NEEDED_FROM: f64 = 0.5;
/// An inverse-Wishart prior keeps the covariance from collapsing, so its Gibbs steps hold up for longer.
const NEEDED_FROM_WITH_FLOOR: f64 = 0.8;
/// Under that prior, jumps that move this share of the subjects do the work of both moves.
const ENOUGH_JUMPED: f64 = 0.8;
/// The most leapfrog steps of a covariance move, on average.
const MOST_STEPS: f64 = 40.0;
/// How often the trajectory of a shift doubles at most.
const DEEPEST_SHIFT: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transport {
    pub active: bool,
    /// The share of the subjects' precision that the group level supplies, where that is largest.
    shrinkage: Average,
    /// The share of the subjects that a jump between modes moves.
    jumped: Average,
    shift_step: StepSize,
    step: StepSize,
    duration: StepSize,
    /// The share of the way to an independent draw that the mean is moved.
    stride: StepSize,
    /// The mean squared gradient by each of the covariance's coordinates, which is their metric.
    information: Vec<Average>,
    crowd: Crowd,
    /// Over blocks, the basis of a shift and its metric. They cost too much to work out for every sweep.
    chart: Option<(Option<Basis>, Factor)>,
}

impl Default for Transport {
    fn default() -> Self {
        Self {
            active: true,
            shrinkage: Average(0.7),
            jumped: Average(0.0),
            shift_step: StepSize::new(0.5, 1.5, 0.8),
            step: StepSize::new(0.2, 1.5, 0.8),
            duration: StepSize::new(1.5, 3.0, 0.5),
            stride: StepSize::new(0.5, 1.0, 0.45),
            information: Vec::new(),
            crowd: Crowd::default(),
            chart: None,
        }
    }
}

/// A group level, with each subject's approximate posterior under it.
struct Frame {
    group: Group,
    prior: Priors,
    posteriors: Vec<Gaussian>,
}

/// What the moves of one sweep share.
pub struct Mover<'a> {
    pub setup: &'a Setup<'a>,
    pub stand_ins: Vec<StandIn>,
    pub lesson: Lesson,
}

impl Transport {
    pub fn note_jump(&mut self, moved: f64) {
        self.jumped.add(moved);
    }

    pub fn sweep(
        &mut self,
        setup: &Setup<'_>,
        level: &mut Level,
        subjects: &mut [Subject],
        lesson: Lesson,
        stream: &mut Stream,
    ) {
        if !(self.active || lesson.rough) {
            return;
        }
        let (model, is_crowded) = (setup.model, Crowd::suits(setup.model));
        // A crowd has stand-ins of its own, which begin as these.
        let needed =
            if is_crowded && !lesson.rough && self.crowd.has_stand_ins() { 0 } else { subjects.len() };
        let stand_ins =
            subjects[..needed].iter().map(|subject| subject.tuning.stand_in(model.pooled())).collect();
        let mover = Mover { setup, stand_ins, lesson };
        let frame = if is_crowded {
            self.move_crowd(&mover, level, subjects, stream)
        } else {
            self.move_few(&mover, level, subjects, stream)
        };
        if let Some((frame, population)) = frame.zip(model.population.as_ref()).filter(|_| lesson.rough) {
            self.shrinkage.add(frame.shrinkage());
            if lesson.adopt {
                self.active = model.has_ties()
                    || if population.covariance.law.has_floor() {
                        self.shrinkage.0 > NEEDED_FROM_WITH_FLOOR && self.jumped.0 < ENOUGH_JUMPED
                    } else {
                        self.shrinkage.0 > NEEDED_FROM
                    };
            }
        }
        if lesson.adopt {
            self.crowd.settle();
            [&mut self.shift_step, &mut self.step, &mut self.duration, &mut self.stride]
                .into_iter()
                .for_each(StepSize::settle);
        }
    }

    /// Returns the frame after the move, while warm-up still judges the need for it.
    fn move_crowd(
        &mut self,
        mover: &Mover<'_>,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<Frame> {
        if mover.lesson.rough {
            self.crowd.learn(mover, subjects);
        }
        if self.active {
            self.crowd.lead(mover, level, subjects, stream);
        }
        mover.frame(level.group.as_ref().filter(|_| mover.lesson.rough)?.clone())
    }

    /// Both moves. Returns the frame between them, if there is a plain population.
    fn move_few(
        &mut self,
        mover: &Mover<'_>,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<Frame> {
        let Mover { setup, lesson, ref stand_ins } = *mover;
        let is_charted = setup.model.blocks.is_some();
        if is_charted
            && (self.chart.is_none() || (lesson.rough && (lesson.adopt || random::uniform(stream) < 0.05)))
        {
            let basis = Basis::fit(setup.model, level, stand_ins);
            let metric = NonCentred::new(setup, level, subjects, basis.as_ref())
                .and_then(|target| target.metric(stand_ins, true));
            self.chart = metric.map(|metric| (basis, metric));
        }
        if self.active && is_charted == self.chart.is_some() {
            let acceptance = mover.shift(self.shift_step.get(), self.chart.as_ref(), level, subjects, stream);
            if lesson.step_sizes {
                self.shift_step.learn(acceptance.unwrap_or(0.0));
            }
        }
        // Blocks have few trials each, so they always need the first move. The second is for a plain population.
        let population = setup.model.population.as_ref().filter(|_| !is_charted)?;
        let frame = self.move_mean(mover, population, level, subjects, stream)?;
        if self.active {
            self.move_covariance(mover, population, &frame, level, subjects, stream);
        }
        Some(frame)
    }

    /// If some entries are tied, the mean takes a step that is reversible under the stand-ins.
    /// Returns the frame after that.
    fn move_mean(
        &mut self,
        mover: &Mover<'_>,
        population: &Population,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<Frame> {
        let frame = mover.frame(level.group.clone()?)?;
        let law = population
            .covariance
            .has_ties()
            .then(|| stand_in::marginal_mean(population, &frame.prior, &frame.posteriors));
        let Some(law) = law.flatten() else { return Some(frame) };
        let (stride, old) =
            (self.stride.get() * (0.3 + 0.7 * random::uniform(stream).sqrt()), &frame.group.mean);
        let scores = law
            .whiten(old)
            .into_iter()
            .map(|own| own * (1.0 - stride * stride).sqrt() + stride * random::normal(stream));
        let mean = law.colour(scores.collect());
        let log_ratio = law.log_density(old) - law.log_density(&mean);
        let acceptance = mover
            .frame(Group { mean, ..frame.group.clone() })
            .and_then(|proposed| mover.carry(&frame, &proposed, log_ratio, level, subjects, stream));
        if mover.lesson.step_sizes {
            self.stride.learn(acceptance.unwrap_or(0.0));
        }
        mover.frame(level.group.clone()?)
    }

    fn move_covariance(
        &mut self,
        mover: &Mover<'_>,
        population: &Population,
        frame: &Frame,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) {
        let prior = &population.covariance;
        let at = |coordinates: &[f64]| {
            mover.frame(Group { covariance: prior.at(coordinates), ..frame.group.clone() })
        };
        // By Fisher's identity, the marginal's gradient is that of the expected complete-data density.
        let target = |coordinates: &[f64], gradient: &mut [f64]| {
            let Some(frame) = at(coordinates) else { return f64::NEG_INFINITY };
            gradient.copy_from_slice(&prior.gradient(
                &frame.group.covariance,
                &stand_in::expected_scatter(&frame.prior, &frame.posteriors),
            ));
            let marginals =
                mover.stand_ins.iter().zip(&frame.posteriors).enumerate().map(
                    |(unit, (stand_in, posterior))| stand_in.log_marginal(frame.prior.of(unit), posterior),
                );
            prior.log_density(&frame.group.covariance) + marginals.sum::<f64>()
        };
        let start = target.point(prior.coordinates(&frame.group.covariance));
        self.information.resize(start.position.len(), Average(subjects.len() as f64));
        if !start.is_finite() {
            return;
        }
        if mover.lesson.rough {
            self.information
                .iter_mut()
                .zip(&start.gradient)
                .for_each(|(mean, slope)| mean.add((slope * slope).min(25.0 * mean.0)));
        }
        let metric = Banded::diagonal(self.information.iter().map(|mean| mean.0.max(0.5)).collect()).factor();
        let metric = metric.unwrap_or_else(|| Factor::identity(start.position.len()));
        let duration = self.duration.get().min(MOST_STEPS * self.step.get());
        let step_size = (self.step.get() * (0.4 + 0.8 * random::uniform(stream))).min(duration);
        let (end, transition) = hmc::step(
            &Hamiltonian { target: &target, metric: &metric, step_size },
            duration,
            start.clone(),
            stream,
        );
        let proposed = (end.position != start.position).then(|| at(&end.position)).flatten();
        let acceptance = proposed.map(|proposed| {
            mover.carry(frame, &proposed, start.log_density - end.log_density, level, subjects, stream)
        });
        if mover.lesson.step_sizes {
            self.step.learn(transition.acceptance);
            acceptance.into_iter().for_each(|acceptance| self.duration.learn(acceptance.unwrap_or(0.0)));
        }
    }
}

impl Frame {
    fn shrinkage(&self) -> f64 {
        let variance = stand_in::summed_variance(self.prior.base.size(), &self.posteriors)
            / self.posteriors.len() as f64;
        let Some(factor) = self.prior.base.precision.to_dense().cholesky().map(|factor| factor.unpack())
        else {
            return 1.0;
        };
        factor
            .tr_mul(&(variance * &factor))
            .try_symmetric_eigen(1e-6, 10_000)
            .map_or(1.0, |eigen| eigen.eigenvalues.max())
    }
}

impl Mover<'_> {
    fn frame(&self, group: Group) -> Option<Frame> {
        let prior = self.setup.model.priors(&Level { group: Some(group.clone()), blocks: None }).ok()?;
        let posteriors = self
            .stand_ins
            .iter()
            .enumerate()
            .map(|(unit, own)| own.posterior(prior.of(unit)))
            .collect::<Option<_>>()?;
        Some(Frame { group, prior, posteriors })
    }

    /// A Metropolis step from one frame to another, in which each subject keeps its place in its approximate posterior.
    fn carry(
        &self,
        from: &Frame,
        to: &Frame,
        log_ratio: f64,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<f64> {
        let carry = |unit: usize, old: &[f64]| {
            let (before, after) = (&from.posteriors[unit], &to.posteriors[unit]);
            (after.colour(before.whiten(old)), before.log_peak() - after.log_peak())
        };
        self.attempt(
            Level { group: Some(to.group.clone()), blocks: None },
            log_ratio,
            carry,
            level,
            subjects,
            stream,
        )
    }

    /// Moves the locations and spreads by NUTS. Returns its mean acceptance probability.
    fn shift(
        &self,
        step: f64,
        chart: Option<&(Option<Basis>, Factor)>,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<f64> {
        let target =
            NonCentred::new(self.setup, level, subjects, chart.and_then(|(basis, _)| basis.as_ref()))?;
        let start = Some(target.point(target.start.clone())).filter(Point::is_finite)?;
        let metric = chart
            .map_or_else(|| target.metric(&self.stand_ins, false), |(_, metric)| Some(metric.clone()))?;
        let hamiltonian = Hamiltonian {
            target: &target,
            metric: &metric,
            step_size: step * (0.6 + 0.6 * random::uniform(stream)),
        };
        let (end, transition) = nuts::step_within(DEEPEST_SHIFT, &hamiltonian, start.clone(), stream);
        // The prior of a level is a density of its coordinates, and NUTS's target one of its own position.
        let ((_, before, _), (proposed, after, growth)) =
            (target.level_at(&start.position)?, target.level_at(&end.position)?);
        let place = target.place(&end.position);
        let carry = |unit: usize, _: &[f64]| (target.carry(&place, unit).0, growth);
        self.attempt(
            proposed,
            start.log_density - end.log_density - (after - before),
            carry,
            level,
            subjects,
            stream,
        );
        Some(transition.acceptance)
    }

    /// The log of the ratio of the truncation's normalising constants, or an exact stand-in for it.
    fn truncation(&self, from: &Level, to: &Level, stream: &mut Stream) -> Option<f64> {
        let model = self.setup.model;
        let Some(population) = model.population.as_ref().filter(|population| !population.has_exact_mass())
        else {
            return Some(model.log_mass(from) - model.log_mass(to));
        };
        // The vectors that truncation hid are subjects without data. They are carried too, and must stay hidden.
        let (old, new) = (from.group.as_ref()?, to.group.as_ref()?);
        let (before, after) = (old.gaussian()?, new.gaussian()?);
        for unit in 0..model.units.len() {
            for mut vector in population.hidden_by(old, unit, stream).ok()? {
                population.effects.shift(&old.effects, unit, -1.0, &mut vector);
                let mut carried = after.colour(before.whiten(&vector));
                population.effects.shift(&new.effects, unit, 1.0, &mut carried);
                if population.admits(&carried) {
                    return None;
                }
            }
        }
        Some(0.0)
    }

    /// A Metropolis step, given the log ratio of the backward to the forward proposal density. `carry` takes
    /// a subject's index and vector; it gives the new vector and the log
    /// of that map's Jacobian. Returns the acceptance probability, or `None` if the proposal is impossible.
    pub fn attempt(
        &self,
        proposed: Level,
        mut log_ratio: f64,
        carry: impl Fn(usize, &[f64]) -> (Vec<f64>, f64) + Sync,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<f64> {
        let (setup, checked) = (self.setup, !self.lesson.rough);
        log_ratio += Some(setup.model.log_prior(&proposed)).filter(|value| value.is_finite())?
            - setup.model.log_prior(level);
        log_ratio += self.truncation(level, &proposed, stream)?;
        let (before, after) = (setup.model.priors(level).ok()?, setup.model.priors(&proposed).ok()?);
        let update = |index: usize, subject: &mut Subject| -> Option<(Point, Option<f64>, f64)> {
            let target = setup.conditional(index, subject.detail, &after);

            let old = target.unit.vector(&subject.local.position);
            let (new, log_jacobian) = carry(index, &old);
            let mut position = target.unit.position(&new);
            position.extend(&subject.local.position[new.len()..]);
            let point = Some(target.local(position)).filter(Point::is_finite)?;
            // The map is linear in the vector, not in its coordinates, so their Jacobians come out again.
            let of_vector = |point: &Point| point.log_density - target.unit.log_jacobian(&point.position);
            let gain = of_vector(&point) + after.of(index).log_density(&new) + log_jacobian;
            let loss = of_vector(&subject.local) + before.of(index).log_density(&old);
            let excess = checked.then(|| target.excess(&point));
            Some((point, excess, gain - loss + excess.map_or(0.0, |excess| excess - subject.excess(&target))))
        };
        let carried: Vec<_> = setup.each(subjects, update).into_iter().collect::<Option<_>>()?;
        log_ratio += carried.iter().map(|(.., change)| change).sum::<f64>();
        if random::accept(stream, log_ratio) {
            subjects
                .iter_mut()
                .zip(carried)
                .for_each(|(subject, (point, excess, _))| subject.place(point, excess));
            *level = proposed;
        }
        Some(random::acceptance(log_ratio))
    }
}
