//! The posterior of the group's means and SDs given the correlations and each subject's z-scores.
//!
//! This is the non-centred step of Yu and Meng's (2011) interweaving. It uses the likelihood's own gradient,
//! so it can follow a ridge that bends. The SDs are on their natural scale and may change sign, which turns
//! the z-scores over; an SD near zero is then an ordinary point, not the neck of a funnel.

use itertools::Itertools;
use nalgebra::DMatrix;

use super::chain::Setup;
use super::stand_in::StandIn;
use super::subject::Subject;
use crate::math::banded::{Banded, Factor};
use crate::model::Detail;
use crate::population::{Group, Population, Scatter};
use crate::sampler::Target;

/// A position is the means followed by the SDs.
pub struct NonCentred<'a> {
    setup: &'a Setup<'a>,
    population: &'a Population,
    group: Group,
    sds: Vec<f64>,
    subjects: Vec<(Vec<f64>, Detail)>,
}

impl<'a> NonCentred<'a> {
    pub fn new(setup: &'a Setup<'a>, population: &'a Population, group: Group, subjects: &[Subject]) -> Self {
        let subjects = setup
            .model
            .units
            .iter()
            .zip(subjects)
            .map(|(unit, subject)| (unit.vector(&subject.local.position), subject.detail));
        Self { setup, population, sds: group.covariance.sds(), group, subjects: subjects.collect() }
    }

    pub fn start(&self) -> Vec<f64> {
        [&self.group.mean[..], &self.sds].concat()
    }

    fn score(&self, vector: &[f64], index: usize) -> f64 {
        (vector[index] - self.group.mean[index]) / self.sds[index]
    }

    fn stretches(&self, position: &[f64]) -> Vec<f64> {
        position[self.sds.len()..].iter().zip(&self.sds).map(|(new, old)| new / old).collect()
    }

    /// The log of the factor by which a subject's space is stretched.
    pub fn log_stretch(&self, position: &[f64]) -> f64 {
        self.stretches(position).into_iter().map(|stretch| stretch.abs().ln()).sum()
    }

    pub fn group_at(&self, position: &[f64]) -> Group {
        Group {
            mean: position[..self.sds.len()].to_vec(),
            covariance: self.group.covariance.rescaled(&self.stretches(position)),
        }
    }

    /// Where the pooled entries of a subject's vector go.
    pub fn carry(&self, position: &[f64], vector: &[f64]) -> Vec<f64> {
        let size = self.sds.len();
        (0..size).map(|index| position[index] + position[size + index] * self.score(vector, index)).collect()
    }

    /// The target's precision under the stand-ins. It depends on the z-scores only, which do not move.
    pub fn metric(&self, stand_ins: &[StandIn]) -> Option<Factor> {
        let size = self.sds.len();
        let of_means = self.population.mean.0.iter().map(|law| law.bulk().1.powi(-2));
        let mut precision =
            Banded::diagonal(of_means.chain(self.population.covariance.sd_precisions()).collect()).to_dense();
        for (stand_in, (vector, _)) in stand_ins.iter().zip(&self.subjects) {
            let weights = (0..2 * size)
                .map(|index| if index < size { 1.0 } else { self.score(vector, index - size) })
                .collect_vec();
            let own = stand_in.precision.to_dense();
            precision += DMatrix::from_fn(2 * size, 2 * size, |row, column| {
                weights[row] * weights[column] * own[(row % size, column % size)]
            });
        }
        Banded::from_dense(&precision).factor()
    }
}

impl Target for NonCentred<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let (model, size, group) = (self.setup.model, self.sds.len(), self.group_at(position));
        let by_log_sd = self.population.covariance.gradient(&group.covariance, &Scatter::new(size));
        for (index, law) in self.population.mean.0.iter().enumerate() {
            gradient[index] = law.log_density_with_slope(position[index]).1;
            gradient[size + index] = (by_log_sd[index] - 1.0) / position[size + index];
        }
        let likelihood = |unit: usize, (): &mut ()| {
            let (vector, detail) = &self.subjects[unit];
            let (moved, mut slopes) =
                ([&self.carry(position, vector), &vector[size..]].concat(), vec![0.0; vector.len()]);
            (model.unit_log_likelihood(&model.units[unit], *detail, &moved, Some(&mut slopes)), slopes)
        };
        let mut total = self.population.log_prior(&group) - self.log_stretch(position);
        for ((log_likelihood, slopes), (vector, _)) in
            self.setup.each(&mut vec![(); self.subjects.len()], likelihood).into_iter().zip(&self.subjects)
        {
            total += log_likelihood;
            for index in 0..size {
                gradient[index] += slopes[index];
                gradient[size + index] += slopes[index] * self.score(vector, index);
            }
        }
        total
    }
}
