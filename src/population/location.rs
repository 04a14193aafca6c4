//! Independent priors on a vector of means, and its update under a normal likelihood.

use nalgebra::DMatrix;

use crate::math::banded::{Banded, Gaussian};
use crate::math::random::{self, Stream};
use crate::math::slice;
use crate::math::stats::dot;
use crate::prior::Law;

#[derive(Debug, Clone)]
pub struct LocationPrior(pub Vec<Law>);

impl LocationPrior {
    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        self.0.iter().map(|law| law.draw(stream)).collect()
    }

    pub fn log_density(&self, values: &[f64]) -> f64 {
        self.0.iter().zip(values).map(|(law, &value)| law.log_density(value)).sum()
    }

    /// The posterior under the likelihood `exp(pull' x - x' precision x / 2)`, were every prior normal.
    pub fn normal_posterior(&self, precision: &DMatrix<f64>, pull: &[f64]) -> Option<Gaussian> {
        let (mut precision, mut pull) = (Banded::from_dense(precision), pull.to_vec());
        for (index, (centre, spread)) in self.0.iter().map(Law::bulk).enumerate() {
            precision.add(index, index, spread.powi(-2));
            pull[index] += centre * spread.powi(-2);
        }
        Gaussian::from_pull(pull, precision)
    }

    /// Updates the values under that likelihood: a Gibbs draw if every prior is normal, and otherwise
    /// the same draw as a proposal, followed by a slice step for each value.
    pub fn update(&self, values: &mut Vec<f64>, precision: &DMatrix<f64>, pull: &[f64], stream: &mut Stream) {
        let excess = |values: &[f64]| -> f64 {
            let one = |(law, &value): (&Law, &f64)| {
                law.log_density(value) + 0.5 * ((value - law.bulk().0) / law.bulk().1).powi(2)
            };
            self.0.iter().zip(values).filter(|(law, _)| !law.is_normal()).map(one).sum()
        };
        if let Some(proposal) = self.normal_posterior(precision, pull).map(|law| law.draw(stream))
            && random::accept(stream, excess(&proposal) - excess(values))
        {
            *values = proposal;
        }
        if self.0.iter().all(Law::is_normal) {
            return;
        }
        for (index, law) in self.0.iter().enumerate() {
            let own = precision[(index, index)];
            let slope = pull[index] - dot(precision.column(index).as_slice(), values) + own * values[index];
            let width = 2.0 / (own + law.bulk().1.powi(-2)).sqrt();
            values[index] = slice::step(stream, values[index], width, |x| {
                law.log_density(x) + x * (slope - 0.5 * own * x)
            });
        }
    }
}
