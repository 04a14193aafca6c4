//! The posterior of the group mean, when each subject follows it as far as its approximate posterior would.
//!
//! A subject then moves along its own ridge, where its data leave it free, and stays put across that. The map is a
//! shear, so it has no Jacobian, and the gradient is that of the true likelihood.

use super::chain::Setup;
use super::subject::Subject;
use crate::math::banded::Gaussian;
use crate::math::stats::{add_scaled, difference};
use crate::model::{Detail, Priors};
use crate::population::LocationPrior;
use crate::sampler::Target;

pub struct Following<'a> {
    pub setup: &'a Setup<'a>,
    pub mean_prior: &'a LocationPrior,
    /// The mean as it stands, and the subjects' priors and approximate posteriors under it.
    pub start: &'a [f64],
    pub priors: &'a Priors,
    pub posteriors: &'a [Gaussian],
    /// From [`Following::places`].
    pub subjects: Vec<(Vec<f64>, Detail)>,
}

impl Following<'_> {
    pub fn places(setup: &Setup<'_>, subjects: &[Subject]) -> Vec<(Vec<f64>, Detail)> {
        let units = setup.model.units.iter().zip(subjects);
        units.map(|(unit, subject)| (unit.vector(&subject.local.position), subject.detail)).collect()
    }

    /// Where a subject's vector goes.
    pub fn carry(&self, mean: &[f64], unit: usize) -> Vec<f64> {
        let (mut step, mut vector) =
            (self.priors.base.precision.times(&difference(mean, self.start)), self.subjects[unit].0.clone());
        self.posteriors[unit].factor.solve(&mut step);
        add_scaled(&mut vector, 1.0, &step);
        vector
    }
}

impl Target for Following<'_> {
    fn evaluate(&self, mean: &[f64], gradient: &mut [f64]) -> f64 {
        let (model, size, shift) = (self.setup.model, mean.len(), difference(mean, self.start));
        let of_subject = |unit: usize, (): &mut ()| {
            let (vector, series) = (self.carry(mean, unit), &model.units[unit].series);
            let (mut slopes, mut pull) = (vec![0.0; vector.len()], vec![0.0; size]);
            let value = model.log_likelihood(series, self.subjects[unit].1, &vector, Some(&mut slopes))
                + self.priors.of(unit).log_density_with(&difference(&vector[..size], &shift), &mut pull);
            slopes.truncate(size);
            add_scaled(&mut slopes, 1.0, &pull);
            self.posteriors[unit].factor.solve(&mut slopes);
            (value, difference(&self.priors.base.precision.times(&slopes), &pull))
        };
        let mut total = 0.0;
        for (law, &value, slope) in itertools::izip!(&self.mean_prior.0, mean, &mut *gradient) {
            let own = law.log_density_with_slope(value);
            (total, *slope) = (total + own.0, own.1);
        }
        for (value, slopes) in self.setup.each(&mut vec![(); self.subjects.len()], of_subject) {
            total += value;
            add_scaled(gradient, 1.0, &slopes);
        }
        total
    }
}
