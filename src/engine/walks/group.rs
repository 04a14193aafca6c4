//! Moves of a group mean and SD, or of an effect between subjects, that carry every subject along, and with it its paths.
//!
//! Where subjects are much alike, or their data say little, Gibbs steps leave the group level almost where it is.
//! Here the subjects' z-scores are held (Yu & Meng 2011), and so are those of the vectors that truncation hid. An SD may
//! change its sign, which turns them over, so one near zero is an ordinary point.

use itertools::Itertools;

use super::Sweep;
use crate::engine::chain::{Chain, Lesson, Setup};
use crate::error::Result;
use crate::math::random::{self, Key};
use crate::model::Detail;
use crate::population::{Covariance, Group};
use crate::sampler::stride::Stride;

impl Chain {
    pub(in crate::engine) fn carry_walkers(
        &mut self,
        setup: &Setup<'_>,
        lesson: Lesson,
        key: Key,
    ) -> Result<()> {
        let (prior, mut stream) = (setup.model.priors(&self.level)?, key.stream());
        let Some((population, group)) = setup.model.population.as_ref().zip(self.level.group.as_mut()) else {
            return Ok(());
        };
        let mut hidden = Vec::new();
        for unit in 0..self.subjects.len() {
            hidden.extend(
                population.hidden_by(group, unit, &mut stream)?.into_iter().map(|vector| (unit, vector)),
            );
        }
        let walkers = self.subjects.iter_mut().filter_map(|subject| subject.walker.as_mut()).enumerate();
        let mut sweeps = walkers
            .map(|(unit, walker)| {
                Sweep::new(setup.conditional(unit, Detail::Exact, &prior), walker, false, key.branch(unit))
            })
            .collect_vec();
        let log_prior =
            |group: &Group, at: usize| population.log_prior(group) - group.covariance.sds()[at].ln();
        for number in 0..population.size() + group.effects.len() {
            let effect = number.checked_sub(population.size());
            let at = effect.map_or(number, |own| population.effects.all[own].entries[0]);
            let (sd, is_tied) = (group.covariance.sds()[at], population.covariance.is_tied(at));
            if number == self.strides.len() {
                let of_prior =
                    effect.map_or(&population.mean.0[at], |own| &population.effects.prior.0[own]).bulk().1;
                self.strides.push(Stride::new(vec![
                    if is_tied || effect.is_some() {
                        0.05 * of_prior
                    } else {
                        0.3 * sd
                    };
                    2
                ]));
            }
            let (step, mut factor, mut shifted) =
                (self.strides[number].draw(&mut stream), group.covariance.factor().clone(), group.clone());
            // The two steps get independent signs, as turning over reverses only that of the SD.
            let scale = if is_tied || effect.is_some() {
                1.0
            } else {
                1.0 + step[1].copysign(random::normal(&mut stream)) / sd
            };
            factor.row_mut(at).scale_mut(scale);
            *effect.map_or(&mut shifted.mean[at], |own| &mut shifted.effects[own]) += step[0];
            let carry = |unit: usize, vector: &[f64]| {
                let mut vector = vector.to_vec();
                vector[at] = population.mean_of(&shifted, unit)[at]
                    + scale * (vector[at] - population.mean_of(group, unit)[at]);
                vector
            };
            let (carried, mut acceptance) =
                (hidden.iter().map(|(unit, vector)| (*unit, carry(*unit, vector))).collect_vec(), 0.0);
            if let Some(moved) = Covariance::from_signed_factor(factor)
                .map(|covariance| Group { covariance, ..shifted.clone() })
                && log_prior(&moved, at).is_finite()
                && !carried.iter().any(|(_, vector)| population.admits(vector))
                && sweeps
                    .iter()
                    .enumerate()
                    .all(|(unit, sweep)| population.admits(&carry(unit, &sweep.walker.vector)))
                && let Some(proposals) = setup
                    .each(&mut sweeps, |unit, sweep| sweep.carried(carry(unit, &sweep.walker.vector)))
                    .into_iter()
                    .collect::<Option<Vec<_>>>()
            {
                let log_ratio = log_prior(&moved, at) - log_prior(group, at)
                    + proposals.iter().map(|proposal| proposal.log_ratio).sum::<f64>();
                if random::accept(&mut stream, log_ratio) {
                    sweeps.iter_mut().zip(proposals).for_each(|(sweep, proposal)| sweep.accept(proposal));
                    (*group, hidden) = (moved, carried);
                }
                acceptance = random::acceptance(log_ratio);
            }
            if lesson.step_sizes {
                self.strides[number].learn(acceptance);
            }
        }
        for (subject, unit) in self.subjects.iter_mut().zip(&setup.model.units) {
            subject.walker.iter().for_each(|walker| subject.local.position = unit.position(&walker.vector));
        }
        Ok(())
    }
}
