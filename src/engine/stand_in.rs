//! Normal stand-ins for subjects' likelihoods, under which the subjects integrate out.

use std::ops::Range;

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::math::banded::{Banded, Gaussian};
use crate::math::stats::{add_scaled, difference, dot};
use crate::model::Priors;
use crate::population::{Population, Scatter};

/// The log likelihood `slope' d - d' precision d / 2` of the deviation `d` from a centre.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub precision: Banded,
    pub centre: Vec<f64>,
    pub slope: Vec<f64>,
}

impl StandIn {
    /// The same with its precision scaled down, which leaves the posterior's centre where it is.
    pub fn widened(&self, factor: f64) -> Self {
        Self { precision: self.precision.clone().scaled(factor), ..self.clone() }
    }

    /// The terms of the log likelihood in these entries, alone or with those from `shared` on.
    pub fn terms(&self, vector: &[f64], entries: Range<usize>, shared: usize) -> f64 {
        let deviation = |at: usize| vector[at] - self.centre[at];
        let linear: f64 = entries.clone().map(|at| self.slope[at] * deviation(at)).sum();
        linear - self.precision.half_form(entries, shared, deviation)
    }

    /// The subject's posterior under a prior of its leading entries.
    pub fn posterior(&self, prior: &Gaussian) -> Option<Gaussian> {
        let mut precision = self.precision.clone();
        precision.add_rescaled(&prior.precision, |_| 1.0);
        let mut pull = prior.precision.times(&difference(&prior.mean, &self.centre));
        pull.resize(self.slope.len(), 0.0);
        add_scaled(&mut pull, 1.0, &self.slope);
        let mut posterior = Gaussian::from_pull(pull, precision)?;
        add_scaled(&mut posterior.mean, 1.0, &self.centre);
        Some(posterior)
    }

    pub fn log_likelihood(&self, vector: &[f64]) -> f64 {
        let deviation = difference(vector, &self.centre);
        dot(&self.slope, &deviation) - 0.5 * dot(&self.precision.times(&deviation), &deviation)
    }

    /// The log likelihood of the prior that gave `posterior`, with the subject integrated out.
    pub fn log_marginal(&self, prior: &Gaussian, posterior: &Gaussian) -> f64 {
        self.log_likelihood(&posterior.mean) + prior.log_density(&posterior.mean) - posterior.log_peak()
    }
}

/// The subjects' summed posterior covariances.
pub fn summed_variance(size: usize, posteriors: &[Gaussian]) -> DMatrix<f64> {
    posteriors.iter().fold(DMatrix::zeros(size, size), |sum, posterior| sum + posterior.factor.inverse())
}

/// The scatter about their priors' means that subjects are expected to have.
pub fn expected_scatter(priors: &Priors, posteriors: &[Gaussian]) -> Scatter {
    let size = priors.base.size();
    let mut scatter = Scatter { products: summed_variance(size, posteriors), ..Scatter::new(size) };
    posteriors
        .iter()
        .enumerate()
        .for_each(|(unit, posterior)| scatter.add(&posterior.mean, &priors.of(unit).mean, 1.0));
    scatter
}

/// The law of the group mean given the covariance.
pub fn marginal_mean(population: &Population, priors: &Priors, posteriors: &[Gaussian]) -> Option<Gaussian> {
    let (prior, deviations) = (&priors.base, expected_scatter(priors, posteriors).sum);
    let (precision, mean) = (prior.precision.to_dense(), DVector::from_column_slice(&prior.mean));
    let information = &precision * posteriors.len() as f64
        - &precision * summed_variance(prior.size(), posteriors) * &precision;
    population.mean.normal_posterior(&information, (&precision * deviations + &information * mean).as_slice())
}
