//! Moves of the group level that carry the subjects along.
//!
//! Where subjects' own data say little, they and the group level pin each other, and Gibbs steps crawl. Here
//! a new group level is proposed, and each subject keeps its standardised place in its approximate posterior
//! under the normal stand-in for its likelihood. That is the non-centred parameterisation where data are
//! weak, the centred one where they are strong, and in between where they are in between. A Metropolis step
//! on the true density makes it exact. Each move costs one likelihood, so only those that are needed run.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::chain::{Lesson, Setup};
use super::subject::Subject;
use crate::math::banded::Gaussian;
use crate::math::random::{self, Stream};
use crate::math::stats::add_scaled;
use crate::population::{Covariance, Group, Population};
use crate::sampler::Point;
use crate::sampler::step_size::StepSize;

/// The mean is moved if the group level supplies this share of subjects' precision in some coefficient.
const MEAN_FROM: f64 = 0.3;
/// A coefficient's SD and correlations are moved if it supplies this share.
const SPREAD_FROM: f64 = 0.6;
/// The most moves of the covariance in one sweep; the rest wait their turn.
const MOST_SPREAD_MOVES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Mean,
    Sd(usize),
    Correlations(usize),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Move {
    kind: Kind,
    step: StepSize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Transport {
    mean: Option<Move>,
    spreads: Vec<Move>,
    turn: usize,
    /// Each coefficient's summed share of precision from the group level, and how many terms that has.
    shrinkage: (Vec<f64>, f64),
}

/// A group level, with each subject's approximate posterior under it.
struct Frame {
    group: Group,
    prior: Gaussian,
    posteriors: Vec<Gaussian>,
}

impl Frame {
    fn new(setup: &Setup<'_>, group: Group, subjects: &mut [Subject]) -> Option<Self> {
        let prior = group.gaussian()?;
        let posteriors = setup
            .each(subjects, |_, subject| subject.tuning.approximate_posterior(&prior))
            .into_iter()
            .collect::<Option<_>>()?;
        Some(Self { group, prior, posteriors })
    }
}

/// The law of the group mean given the covariance, with the subjects integrated out under their stand-ins.
pub fn marginal_mean(population: &Population, prior: &Gaussian, posteriors: &[Gaussian]) -> Option<Gaussian> {
    let (size, count, precision) = (prior.size(), posteriors.len() as f64, prior.precision.to_dense());
    let (mut variances, mut deviations) = (DMatrix::zeros(size, size), DVector::zeros(size));
    for posterior in posteriors {
        variances += posterior.factor.inverse();
        deviations += DVector::from_column_slice(&posterior.mean) - DVector::from_column_slice(&prior.mean);
    }
    let information = &precision * count - &precision * variances * &precision;
    let pull = &precision * deviations + &information * DVector::from_column_slice(&prior.mean);
    population.mean.normal_posterior(&information, pull.as_slice())
}

impl Transport {
    /// Chooses the moves from each coefficient's share of precision that the group level supplies.
    pub fn choose(&mut self, population: &Population, shares: &[f64]) {
        let known: Vec<Move> = self.mean.take().into_iter().chain(self.spreads.drain(..)).collect();
        let get = |kind: Kind| {
            let step =
                if kind == Kind::Mean { StepSize::new(0.7, 1.0, 0.5) } else { StepSize::new(0.3, 3.0, 0.35) };
            known.iter().find(|known| known.kind == kind).cloned().unwrap_or(Move { kind, step })
        };
        self.mean = shares.iter().any(|&share| share > MEAN_FROM).then(|| get(Kind::Mean));
        for index in (0..shares.len()).filter(|&index| shares[index] > SPREAD_FROM) {
            self.spreads.push(get(Kind::Sd(index)));
            self.spreads
                .extend((!population.covariance.pairs().is_empty()).then(|| get(Kind::Correlations(index))));
        }
    }

    pub fn sweep(
        &mut self,
        setup: &Setup<'_>,
        group: &mut Group,
        subjects: &mut [Subject],
        lesson: Lesson,
        stream: &mut Stream,
    ) {
        let Some(population) =
            setup.model.population.as_ref().filter(|population| population.has_exact_mass())
        else {
            return;
        };
        let idle = self.mean.is_none() && self.spreads.is_empty() && !lesson.probe;
        if let Some(mut frame) = (!idle).then(|| Frame::new(setup, group.clone(), subjects)).flatten() {
            let count = self.spreads.len();
            let due = (0..count.min(MOST_SPREAD_MOVES))
                .map(|offset| (self.turn + offset) % count)
                .collect::<Vec<_>>();
            self.turn += MOST_SPREAD_MOVES;
            let spreads = self
                .spreads
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| due.contains(index))
                .map(|(_, chosen)| chosen);
            for chosen in self.mean.iter_mut().chain(spreads) {
                let acceptance =
                    attempt(setup, population, chosen, &mut frame, subjects, stream).unwrap_or(0.0);
                if lesson.step_sizes {
                    chosen.step.learn(acceptance);
                }
            }
            if lesson.probe {
                self.measure(&frame);
            }
            *group = frame.group;
        }
        if lesson.adopt {
            self.mean.iter_mut().chain(&mut self.spreads).for_each(|chosen| chosen.step.settle());
            let (sums, count) = std::mem::take(&mut self.shrinkage);
            if count > 0.0 {
                self.choose(population, &sums.iter().map(|sum| sum / count).collect::<Vec<_>>());
            }
        }
    }

    fn measure(&mut self, frame: &Frame) {
        let (sums, count) = &mut self.shrinkage;
        let sds = frame.group.covariance.sds();
        sums.resize(sds.len(), 0.0);
        for variance in frame.posteriors.iter().map(|posterior| posterior.factor.inverse()) {
            sums.iter_mut()
                .enumerate()
                .for_each(|(index, sum)| *sum += variance[(index, index)] / sds[index].powi(2));
            *count += 1.0;
        }
    }
}

/// A new group level, and the log of the ratio of the backward to the forward proposal density.
fn propose(
    population: &Population,
    chosen: &Move,
    frame: &Frame,
    stream: &mut Stream,
) -> Option<(Group, f64)> {
    let (step, size, current) = (chosen.step.get(), population.size(), &frame.group);
    let (Kind::Sd(index) | Kind::Correlations(index)) = chosen.kind else {
        // An autoregressive step, which is reversible under the approximate marginal.
        let marginal = marginal_mean(population, &frame.prior, &frame.posteriors)?;
        let mut standard: Vec<f64> =
            random::normals(stream, size).into_iter().map(|noise| step * noise).collect();
        add_scaled(&mut standard, (1.0 - step * step).max(0.0).sqrt(), &marginal.whiten(&current.mean));
        let mean = marginal.colour(standard);
        let log_ratio = marginal.log_density(&current.mean) - marginal.log_density(&mean);
        return Some((Group { mean, ..current.clone() }, log_ratio));
    };
    let mut coordinates = population.covariance.coordinates(&current.covariance);
    if chosen.kind == Kind::Sd(index) {
        coordinates[index] += step * random::normal(stream);
    } else {
        let pairs = (0..size).flat_map(|row| (0..row).map(move |column| [row, column]));
        for (coordinate, _) in
            coordinates[size..].iter_mut().zip(pairs).filter(|(_, pair)| pair.contains(&index))
        {
            *coordinate += step * random::normal(stream);
        }
    }
    Some((Group { covariance: Covariance::from_coordinates(size, &coordinates), ..current.clone() }, 0.0))
}

/// One Metropolis step. Returns its acceptance probability, or `None` if the proposal is impossible.
fn attempt(
    setup: &Setup<'_>,
    population: &Population,
    chosen: &Move,
    frame: &mut Frame,
    subjects: &mut [Subject],
    stream: &mut Stream,
) -> Option<f64> {
    let (group, mut log_ratio) = propose(population, chosen, frame, stream)?;
    let count = subjects.len() as f64;
    let log_prior = |group: &Group| population.log_prior(group) - count * population.log_mass(group);
    log_ratio += Some(log_prior(&group)).filter(|value| value.is_finite())? - log_prior(&frame.group);
    let proposed = Frame::new(setup, group, subjects)?;
    let carry = |index: usize, subject: &mut Subject| -> Option<(Point, f64)> {
        let (target, before, after) = (
            setup.conditional(index, &proposed.prior),
            &frame.posteriors[index],
            &proposed.posteriors[index],
        );
        let (old, old_position) = (target.unit.vector(&subject.local.position), &subject.local.position);
        let new = after.colour(before.whiten(&old));
        let mut position = target.unit.position(&new);
        position.extend(&old_position[new.len()..]);
        let point = Some(target.local(position)).filter(Point::is_finite)?;
        // The map is linear in the vector, not in its coordinates, so their Jacobians come out again.
        let gain = point.log_density - target.unit.log_jacobian(&point.position)
            + proposed.prior.log_density(&new)
            - after.log_peak();
        let loss = subject.local.log_density - target.unit.log_jacobian(old_position)
            + frame.prior.log_density(&old)
            - before.log_peak();
        Some((point, gain - loss))
    };
    let carried: Vec<(Point, f64)> = setup.each(subjects, carry).into_iter().collect::<Option<_>>()?;
    log_ratio += carried.iter().map(|(_, change)| change).sum::<f64>();
    if random::accept(stream, log_ratio) {
        subjects.iter_mut().zip(carried).for_each(|(subject, (point, _))| subject.local = point);
        *frame = proposed;
    }
    Some(log_ratio.exp()).filter(|ratio| !ratio.is_nan()).map(|ratio| ratio.min(1.0))
}
