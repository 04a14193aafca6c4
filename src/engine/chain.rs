//! One chain, and its Gibbs sweep.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::subject::{Conditional, Subject};
use super::transport::Transport;
use super::{Engine, Metric, labels};
use crate::error::{Result, error};
use crate::math::banded::{Banded, Gaussian};
use crate::math::interval::Interval;
use crate::math::random::{self, Key, Stream};
use crate::model::{Detail, Model, State};
use crate::population::Group;
use crate::sampler::hamiltonian::Hamiltonian;
use crate::sampler::{Transition, hmc, nuts};

/// Each step size is scaled by a random factor, so that a place where the tuned one is too long is no trap.
const JITTER: Interval = Interval::new(0.7, 1.15);

/// Plain HMC runs for this share of the time that NUTS takes to turn.
const DURATION: f64 = 0.45;
/// How many transitions under the coarse likelihood share one check against the true one.
const COARSE_TRANSITIONS: usize = 2;
/// A coarse likelihood whose proposals are accepted less often than this is given up.
const LEAST_AGREEMENT: f64 = 0.8;

/// What stays the same through a fit.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub model: &'a Model,
    pub engine: Engine,
    pub metric: Metric,
    /// Whether there are threads to spare for a chain's subjects.
    pub parallel: bool,
}

impl Setup<'_> {
    /// Does the same for every item, in parallel if that pays.
    pub fn each<S: Send, T: Send>(
        &self,
        items: &mut [S],
        work: impl Fn(usize, &mut S) -> T + Sync,
    ) -> Vec<T> {
        if self.parallel {
            items.par_iter_mut().enumerate().map(|(index, item)| work(index, item)).collect()
        } else {
            items.iter_mut().enumerate().map(|(index, item)| work(index, item)).collect()
        }
    }

    pub fn conditional<'a>(&'a self, unit: usize, detail: Detail, prior: &'a Gaussian) -> Conditional<'a> {
        Conditional { model: self.model, unit: &self.model.units[unit], detail, prior }
    }
}

/// What a sweep learns.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lesson {
    pub step_sizes: bool,
    /// Still finding its way: NUTS whatever the engine, and the coarse likelihood unchecked.
    pub rough: bool,
    /// Measure each subject's curvature.
    pub probe: bool,
    /// Take up what has been learned.
    pub adopt: bool,
}

impl Lesson {
    /// The plan of a warm-up: settle in, then learn the curvature in two windows, and last the step sizes.
    pub fn at(iteration: usize, warmup: usize) -> Self {
        const PROBES: usize = 32;
        let [settled, first, second] = [10, 35, 75].map(|percent| warmup * percent / 100);
        let probe = (settled..second).contains(&iteration)
            && iteration.is_multiple_of((second - settled).div_ceil(PROBES));
        Self {
            step_sizes: true,
            rough: iteration < second,
            probe,
            adopt: [first, second, warmup].contains(&(iteration + 1)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chain {
    pub key: Key,
    pub sweeps: usize,
    pub group: Option<Group>,
    pub subjects: Vec<Subject>,
    pub transport: Transport,
}

/// The law of a unit's pooled coordinates; it has no coordinates if there is no group.
pub fn prior_of(group: Option<&Group>) -> Result<Gaussian> {
    group.map_or_else(|| Gaussian::new(Vec::new(), Banded::zeros(0, 0)), Group::gaussian).ok_or_else(|| {
        error!("the subjects' covariance became singular")
            .help("use a diagonal covariance, or a prior that keeps it further from singular")
    })
}

impl Chain {
    pub fn vectors(&self, model: &Model) -> Vec<Vec<f64>> {
        model
            .units
            .iter()
            .zip(&self.subjects)
            .map(|(unit, subject)| unit.vector(&subject.local.position))
            .collect()
    }

    pub fn state(&self, model: &Model) -> State {
        State { group: self.group.clone(), units: self.vectors(model) }
    }

    /// Updates every subject, then the group level, then both together. Returns what each subject's kernel did.
    pub fn sweep(&mut self, setup: &Setup<'_>, lesson: Lesson) -> Result<Vec<Transition>> {
        let (key, prior) = (self.key.branch(self.sweeps), prior_of(self.group.as_ref())?);
        self.sweeps += 1;
        let transitions = setup.each(&mut self.subjects, |unit, subject| {
            move_subject(
                setup,
                &setup.conditional(unit, subject.detail, &prior),
                subject,
                lesson,
                &mut key.branch(unit).stream(),
            )
        });
        let mut stream = key.stream();
        self.update_group(setup.model, &mut stream)?;
        if let Some(group) = &mut self.group {
            self.transport.sweep(setup, group, &mut self.subjects, lesson, &mut stream);
        }
        Ok(transitions)
    }

    pub fn update_group(&mut self, model: &Model, stream: &mut Stream) -> Result<()> {
        let vectors = self.vectors(model);
        let Some((population, group)) = model.population.as_ref().zip(self.group.as_mut()) else {
            return Ok(());
        };
        let mut scatter = population.scatter(group, &vectors, stream)?;
        let conjugate = population.covariance.conjugate(&group.covariance, stream);
        if model.layout.switches() {
            for (subject, vector) in self.subjects.iter_mut().zip(&vectors) {
                if let Some(from) =
                    labels::exchange(model, group, conjugate.as_ref(), &mut scatter, vector, stream)
                {
                    subject.relabel(&from);
                }
            }
        }
        population.update(group, &scatter, conjugate, stream);
        Ok(())
    }
}

/// The kernels are reversible, so their result under the coarse likelihood is a Metropolis proposal for the
/// true one, with the ratio of the two as its acceptance ratio (Liu 2001, section 9.4).
fn move_subject(
    setup: &Setup<'_>,
    target: &Conditional<'_>,
    subject: &mut Subject,
    lesson: Lesson,
    stream: &mut Stream,
) -> Transition {
    let (tuning, checked) = (&mut subject.tuning, target.detail == Detail::Coarse && !lesson.rough);
    let metric = tuning.metric(target.prior, setup.metric);
    let step_size = tuning.step.get() * JITTER.at(random::uniform(stream));
    let hamiltonian = Hamiltonian { target, metric: &metric, step_size };
    let (mut point, mut total) = (target.with_group(&subject.local), Transition::default());
    let (plain, repeats) =
        (setup.engine == Engine::Hmc && !lesson.rough, if checked { COARSE_TRANSITIONS } else { 1 });
    for _ in 0..repeats {
        let transition;
        (point, transition) = if plain {
            hmc::step(&hamiltonian, DURATION * tuning.u_turn.0, point, stream)
        } else {
            nuts::step(&hamiltonian, point, stream)
        };
        total.acceptance += transition.acceptance / repeats as f64;
        total.evaluations += transition.evaluations;
        total.divergent |= transition.divergent;
    }
    if lesson.rough && !total.divergent {
        tuning.u_turn.add(step_size * total.evaluations as f64);
    }
    if lesson.step_sizes {
        tuning.step.learn(total.acceptance);
    }
    if lesson.probe {
        tuning.probe(target, &point);
    }
    if lesson.adopt {
        tuning.adopt(target);
        tuning.step.settle();
    }
    let local = target.without_group(point);
    if !checked {
        subject.place(local, None);
        return total;
    }
    let excess = target.excess(&local);
    let log_ratio = excess - subject.excess(target);
    if random::accept(stream, log_ratio) {
        subject.place(local, Some(excess));
    }
    if lesson.step_sizes {
        subject.tuning.agreement.add(random::acceptance(log_ratio));
        if lesson.adopt && subject.tuning.agreement.0 < LEAST_AGREEMENT {
            subject.refine(target);
        }
    }
    total
}
