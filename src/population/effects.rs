//! Factors and covariates of subjects, which shift the means that they are drawn about.

use nalgebra::{DMatrix, DVector};

use super::{Group, LocationPrior, Population};
use crate::error::Result;
use crate::math::random::Stream;
use crate::math::stats::difference;

#[derive(Debug, Clone)]
pub struct Effect {
    pub name: String,
    /// The entries that it shifts.
    pub entries: Vec<usize>,
    /// What it is multiplied by for each subject.
    pub values: Vec<f64>,
}

#[derive(Debug, Clone)]
pub struct Effects {
    pub all: Vec<Effect>,
    pub prior: LocationPrior,
}

impl Effects {
    #[cfg(test)]
    pub const NONE: Self = Self { all: Vec::new(), prior: LocationPrior(Vec::new()) };

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Adds `factor` times a subject's shift, under effects of these sizes, to a vector.
    pub fn shift(&self, sizes: &[f64], subject: usize, factor: f64, vector: &mut [f64]) {
        for (effect, size) in self.all.iter().zip(sizes) {
            effect.entries.iter().for_each(|&at| vector[at] += factor * size * effect.values[subject]);
        }
    }

    /// Adds to the derivatives by the sizes, given those by a subject's vector.
    pub fn pull_back(&self, subject: usize, slopes: &[f64], gradient: &mut [f64]) {
        for (effect, sum) in self.all.iter().zip(gradient) {
            *sum += effect.values[subject] * effect.entries.iter().map(|&at| slopes[at]).sum::<f64>();
        }
    }
}

impl Population {
    /// The mean that a subject is drawn about.
    pub fn mean_of(&self, group: &Group, subject: usize) -> Vec<f64> {
        let mut mean = group.mean.clone();
        self.effects.shift(&group.effects, subject, 1.0, &mut mean);
        mean
    }

    /// A Gibbs update of the mean and the effects together, which is a regression of the subjects' vectors.
    pub fn regress<'v>(
        &self,
        group: &mut Group,
        vectors: impl Iterator<Item = &'v [f64]>,
        stream: &mut Stream,
    ) -> Result<()> {
        let (size, count, precision) =
            (self.size(), self.size() + self.effects.all.len(), group.covariance.precision());
        let (mut information, mut pull) = (DMatrix::zeros(count, count), DVector::zeros(count));
        let mut locations = [&group.mean[..], &group.effects].concat();
        for (subject, vector) in vectors.enumerate() {
            let (mean, mut design) = (self.mean_of(group, subject), DMatrix::<f64>::identity(size, count));
            for (column, effect) in (size..).zip(&self.effects.all) {
                effect.entries.iter().for_each(|&at| design[(at, column)] = effect.values[subject]);
            }
            let hidden = self.hidden_by(group, subject, stream)?;
            let seen = hidden.iter().map(Vec::as_slice).chain([vector]);
            let sum =
                seen.fold(DVector::zeros(size), |sum, own| sum + DVector::from_vec(difference(own, &mean)));
            let weighted = design.tr_mul(&precision);
            information += (1 + hidden.len()) as f64 * &weighted * design;
            pull += weighted * sum;
        }
        pull += &information * DVector::from_column_slice(&locations);
        LocationPrior([&self.mean.0[..], &self.effects.prior.0].concat()).update(
            &mut locations,
            &information,
            pull.as_slice(),
            stream,
        );
        group.effects = locations.split_off(size);
        group.mean = locations;
        Ok(())
    }
}
