//! The move of a group level that has many subjects: HMC on all of it, with the subjects following.

mod following;
mod straight;

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use self::following::Following;
use self::straight::{POWERS, Straight, Visit};
use super::subject::Subject;
use super::transport::Mover;
use crate::math::banded::Banded;
use crate::math::random::{self, Stream};
use crate::model::{Detail, Level, Model};
use crate::sampler::hamiltonian::Hamiltonian;
use crate::sampler::step_size::StepSize;
use crate::sampler::{Point, Target, hmc};

/// A population is crowded from this many subjects for each of its coefficients.
const FEWEST_SUBJECTS: usize = 8;
/// The most that a trajectory lasts on average, in time and in steps. Half a period goes further than an independent draw.
const LONGEST: f64 = 3.0;
const MOST_STEPS: f64 = 12.0;
/// The most visits of a subject that are kept.
const MOST_VISITS: usize = 150;
/// The share of warm-up's sweeps that measure the metric.
const MEASURED: f64 = 0.3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Crowd {
    step: StepSize,
    duration: StepSize,
    /// The precision of the level's coordinates, and how often it has been measured.
    information: Option<(DMatrix<f64>, f64)>,
    /// Each subject's, since its stand-in was last fitted.
    visits: Vec<Vec<Visit>>,
    straights: Vec<Straight>,
}

impl Default for Crowd {
    fn default() -> Self {
        let (information, visits, straights) = Default::default();
        let (step, duration) = (StepSize::new(0.5, 1.5, 0.75), StepSize::new(LONGEST, LONGEST, 0.3));
        Self { step, duration, information, visits, straights }
    }
}

impl Crowd {
    pub fn suits(model: &Model) -> bool {
        let is_plain = model.blocks.is_none() && !model.has_ties() && !model.layout.switches();
        is_plain
            && model.population.as_ref().is_some_and(|own| model.units.len() >= FEWEST_SUBJECTS * own.size())
    }

    /// Notes where the subjects are, and when the lesson says so fits their stand-ins, all with the power that suits them best.
    pub fn learn(&mut self, mover: &Mover<'_>, subjects: &[Subject]) {
        let (setup, model) = (mover.setup, mover.setup.model);
        self.visits.resize(subjects.len(), Vec::new());
        setup.each(&mut self.visits, |unit, visits| {
            let vector = model.units[unit].vector(&subjects[unit].local.position);
            visits.drain(..visits.len().saturating_sub(MOST_VISITS));
            visits.push(Visit::new(model, unit, subjects[unit].detail, vector));
        });
        if !mover.lesson.adopt {
            return;
        }
        let mut visits = std::mem::take(&mut self.visits);
        let fits =
            POWERS.map(|power| setup.each(&mut visits, |_, visits| Straight::fit(model, visits, power)));
        let entropy = |fits: &[Option<(Straight, f64)>]| fits.iter().flatten().map(|own| own.1).sum::<f64>();
        let mut best = fits.into_iter().min_by(|a, b| entropy(a).total_cmp(&entropy(b))).unwrap_or_default();
        self.straights = setup.each(&mut best, |unit, fit| {
            let mut straight = fit.take().map_or_else(|| mover.stand_ins[unit].clone().into(), |own| own.0);
            if subjects[unit].detail == Detail::Coarse {
                straight.correct(model, unit, &visits[unit]);
            }
            straight
        });
        self.information.iter_mut().for_each(|(_, count)| *count = 0.0);
    }

    pub fn has_stand_ins(&self) -> bool {
        !self.straights.is_empty()
    }

    pub fn settle(&mut self) {
        self.step.settle();
        self.duration.settle();
    }

    pub fn lead(
        &mut self,
        mover: &Mover<'_>,
        level: &mut Level,
        subjects: &mut [Subject],
        stream: &mut Stream,
    ) -> Option<()> {
        let (model, learns) = (mover.setup.model, mover.lesson.step_sizes);
        if !self.has_stand_ins() {
            self.straights = mover.stand_ins.iter().cloned().map(Straight::from).collect();
        }
        let target = &Following::new(mover.setup, level, &self.straights, subjects)?;
        let start = Some(target.point(model.coordinates(level))).filter(Point::is_finite)?;
        if self.information.is_none() || (learns && random::uniform(stream) < MEASURED) {
            let measured = target.information(&start.position)?;
            let (mean, count) = self.information.get_or_insert_with(|| (measured.clone(), 0.0));
            *count += 1.0;
            *mean += (measured - &*mean) * 2.0 / (*count + 1.0);
        }
        let metric = &Banded::from_dense(&self.information.as_ref()?.0).factor()?;
        let duration = self.duration.get().min(MOST_STEPS * self.step.get());
        let step_size = self.step.get().min(duration) * (0.8 + 0.3 * random::uniform(stream));
        let (end, transition) =
            hmc::step(&Hamiltonian { target, metric, step_size }, duration, start.clone(), stream);
        if learns {
            self.step.learn(transition.acceptance);
        }
        let proposed = (end.position != start.position).then(|| model.level_at(&end.position))?;
        let carried = target.carried(&proposed)?;
        let (carry, log_ratio) =
            (|unit: usize, _: &[f64]| carried[unit].clone(), start.log_density - end.log_density);
        let acceptance = mover.attempt(proposed, log_ratio, carry, level, subjects, stream);
        // The trajectory knows nothing of truncation, so where that refuses its ends it must be shorter.
        learns.then(|| self.duration.learn(acceptance.unwrap_or(0.0)))
    }
}

#[cfg(test)]
mod tests;
