//! One subject's update within a sweep.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::chain::{Lesson, Setup};
use super::modes::Chart;
use super::particles::{Particles, Plan};
use super::subject::{Conditional, Subject};
use super::walks::Walker;
use super::{Engine, Metric};
use crate::math::banded::Factor;
use crate::math::interval::Interval;
use crate::math::random::{self, Stream};
use crate::math::slice;
use crate::model::Detail;
use crate::sampler::hamiltonian::Hamiltonian;
use crate::sampler::{Point, Target, Transition, hmc, nuts};

/// Each step size is scaled by a random factor, so that a place where the tuned one is too long is no trap.
const JITTER: Interval = Interval::new(0.7, 1.15);

/// Plain HMC runs for this share of the time that NUTS takes to turn.
const DURATION: f64 = 0.45;
/// How many transitions under the coarse likelihood share one check against the true one.
const COARSE_TRANSITIONS: usize = 2;
/// A coarse likelihood whose proposals are accepted less often than this is given up.
const LEAST_AGREEMENT: f64 = 0.8;

/// How often a trajectory doubles at most, while a step size that has collapsed may still recover.
const DEEPEST_TRIAL: usize = 3;

/// The particles of one step of PMwG, and of each block in it.
const PARTICLES: usize = 12;
const BLOCK_STEPS: usize = 4;

/// Slice steps of each coordinate, which need no scale and no smoothness. Their random order makes them reversible.
fn slice_steps(
    target: &Conditional<'_>,
    mut position: Vec<f64>,
    scans: usize,
    stream: &mut Stream,
) -> (Point, Transition) {
    let (size, mut evaluations) = (position.len(), 0);
    let mut order: Vec<usize> = (0..scans * size).map(|at| at % size).collect();
    order.shuffle(stream);
    for at in order {
        let is_free = target.unit.bounds[at] == Interval::REAL;
        let width = if is_free { target.prior_precision(at).powf(-0.5) } else { 2.0 };
        position[at] = slice::step(stream, position[at], width, |value| {
            (position[at], evaluations) = (value, evaluations + 1);
            target.value(&position)
        });
    }
    (target.point(position), Transition { acceptance: 1.0, evaluations, divergent: false })
}

fn hamiltonian_steps(
    setup: &Setup<'_>,
    target: &Conditional<'_>,
    metric: Option<Factor>,
    subject: &mut Subject,
    repeats: usize,
    lesson: Lesson,
    stream: &mut Stream,
) -> (Point, Transition) {
    let (tuning, mut point) = (&mut subject.tuning, target.with_group(&subject.local));
    let is_jagged = tuning.is_jagged();
    if is_jagged && !(lesson.step_sizes && stream.random::<bool>()) {
        let (end, transition) = slice_steps(target, point.position.clone(), repeats, stream);
        return (if end.is_finite() { end } else { point }, transition);
    }
    let metric = metric.unwrap_or_else(|| tuning.metric(target.prior, setup.metric));
    let step_size = tuning.step.get() * JITTER.at(random::uniform(stream));
    let hamiltonian = Hamiltonian { target, metric: &metric, step_size };
    let mut total = Transition::default();
    for _ in 0..repeats {
        let transition;
        (point, transition) = if is_jagged {
            nuts::step_within(DEEPEST_TRIAL, &hamiltonian, point, stream)
        } else if setup.engine == Engine::Hmc && !lesson.rough {
            hmc::step(&hamiltonian, DURATION * tuning.u_turn.0, point, stream)
        } else {
            nuts::step(&hamiltonian, point, stream)
        };
        total.acceptance += transition.acceptance / repeats as f64;
        total.evaluations += transition.evaluations;
        total.divergent |= transition.divergent;
    }
    if lesson.rough && !total.divergent && !is_jagged {
        tuning.u_turn.add(step_size * total.evaluations as f64 / repeats as f64);
    }
    if lesson.step_sizes {
        tuning.step.learn(total.acceptance);
    }
    (point, total)
}

/// Random-walk steps of random blocks. They free a block from a place that particles seldom reach.
fn block_steps(target: &Conditional<'_>, metric: &Factor, vector: &mut [f64], stream: &mut Stream) {
    let Conditional { model, unit, detail, prior } = *target;
    let Some(course) = model.blocks.as_ref().map(|blocks| &blocks.course) else { return };
    for _ in 0..course.blocks() {
        let block = stream.random_range(0..course.blocks());
        let entries = block * course.width..(block + 1) * course.width;
        let factor = metric.block(entries.clone());
        let density = |vector: &[f64]| {
            let log_jacobians = entries
                .clone()
                .map(|at| unit.bounds[at].constrain(unit.bounds[at].unconstrain(vector[at])).log_jacobian);
            model.log_likelihood(unit.part(block), detail, vector, None)
                + prior.log_density(vector)
                + log_jacobians.sum::<f64>()
        };
        let mut here = density(vector);
        for _ in 0..BLOCK_STEPS {
            let (mut proposal, mut step) = (vector.to_vec(), random::normals(stream, course.width));
            factor.solve_upper(&mut step);
            let size = (0.5 + 1.5 * random::uniform(stream)) / (course.width as f64).sqrt();
            entries.clone().zip(step).for_each(|(at, step)| {
                proposal[at] =
                    unit.bounds[at].constrain(unit.bounds[at].unconstrain(vector[at]) + size * step).value
            });
            let there = density(&proposal);
            if unit.surrounds(&proposal, entries.clone()) && random::accept(stream, there - here) {
                vector.copy_from_slice(&proposal);
                here = there;
            }
        }
    }
}

/// Each step spreads its particles, at random, over the whole approximate posterior or near the current point.
fn particle_steps(
    target: &Conditional<'_>,
    subject: &mut Subject,
    repeats: usize,
    lesson: Lesson,
    stream: &mut Stream,
) -> (Point, Transition) {
    let (start, tail) = (target.unit.vector(&subject.local.position), target.model.lasting_start());
    let (mut vector, mut total) = (start.clone(), Transition::default());
    let tails = if tail == 0 {
        PARTICLES
    } else if tail == start.len() {
        1
    } else {
        3
    };
    if let Some(particles) = Particles::new(*target, &subject.tuning) {
        let metric = (tail > 0).then(|| subject.tuning.metric(target.prior, Metric::Dense));
        for _ in 0..repeats {
            // Steps on both sides of the particles keep the whole reversible.
            metric.iter().for_each(|metric| block_steps(target, metric, &mut vector, stream));
            let reach = stream.random::<bool>().then(|| subject.tuning.reach.get());
            let next = particles.run(Some(&vector), Plan { tails, paths: PARTICLES, reach }, stream).vector;
            if lesson.step_sizes && reach.is_some() {
                subject
                    .tuning
                    .reach
                    .learn(f64::from(next[tail..] != vector[tail..]) * (1.0 + 1.0 / tails as f64));
            }
            total.acceptance +=
                next.iter().zip(&vector).filter(|(new, old)| (*new - *old).abs() > 1e-12).count() as f64
                    / (repeats * next.len()) as f64;
            total.evaluations += if tail == 0 { tails } else { tails * PARTICLES };
            vector = next;
            metric.iter().for_each(|metric| block_steps(target, metric, &mut vector, stream));
        }
    }
    let position =
        if vector == start { subject.local.position.clone() } else { target.unit.position(&vector) };
    let point = if lesson.probe { target.point(position) } else { target.without_gradient(position) };
    (if point.is_finite() { point } else { target.with_group(&subject.local) }, total)
}

/// The kernels are reversible, so their result under the coarse likelihood is a Metropolis proposal for the
/// true one, with the ratio of the two as its acceptance ratio (Liu 2001, section 9.4).
///
/// With a `chart`, the metric is that of a mode near the subject. Its choice is then a part of the acceptance ratio.
pub fn move_subject(
    setup: &Setup<'_>,
    target: &Conditional<'_>,
    chart: Option<&Chart<'_>>,
    subject: &mut Subject,
    lesson: Lesson,
    stream: &mut Stream,
) -> Transition {
    if setup.engine == Engine::Particle {
        let walker = subject
            .walker
            .get_or_insert_with(|| Walker::new(target, target.unit.vector(&subject.local.position)));
        let transition = walker.update(*target, subject.repeats, lesson, stream);
        subject.local.position = target.unit.position(&walker.vector);
        return transition;
    }
    let checked = target.detail == Detail::Coarse && !lesson.rough;
    let repeats = subject.repeats * if checked { COARSE_TRANSITIONS } else { 1 };
    let choice =
        chart.filter(|_| setup.engine != Engine::Pmwg && setup.metric == Metric::Dense).map(|chart| {
            let log_choices = chart.log_choices(&subject.local.position);
            let term = random::pick(stream, &log_choices);
            (chart, term, log_choices[term])
        });
    let metric = choice.and_then(|(chart, term, _)| chart.metric(term, target.prior));
    let (point, total) = match setup.engine {
        Engine::Pmwg => particle_steps(target, subject, repeats, lesson, stream),
        _ => hamiltonian_steps(setup, target, metric, subject, repeats, lesson, stream),
    };
    let tuning = &mut subject.tuning;
    if lesson.probe {
        tuning.probe(target, &point);
    }
    if lesson.adopt {
        tuning.adopt(target);
        tuning.step.settle();
        tuning.reach.settle();
    }
    let local = target.without_group(point);
    if !checked {
        if choice.is_none_or(|(chart, term, before)| {
            random::accept(stream, chart.log_choices(&local.position)[term] - before)
        }) {
            subject.place(local, None);
        }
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
