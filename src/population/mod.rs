//! Populations: how subjects relate.
//!
//! Subjects' vectors are normal about a group mean, truncated to a box. The population sees plain
//! vectors, and knows nothing of what their entries mean.
//!
//! Truncation would put the box's probability into every update. Instead each update first draws the
//! vectors that a rejection sampler would have thrown away (Rao, Lin & Dunson 2016). With those, the
//! sample is an ordinary normal one, and the conjugate updates are exact.

mod collapsed;
mod covariance;
mod effects;
mod location;
mod rectangle;
mod spread;
mod wishart;

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

pub use collapsed::{Collapsed, Integrated};
pub use covariance::{Covariance, CovarianceLaw};
pub use effects::{Effect, Effects};
pub use location::LocationPrior;
pub use spread::CovariancePrior;
pub use wishart::InverseWishart;

use crate::error::{Result, error};
use crate::math::banded::{Banded, Gaussian};
use crate::math::interval::Interval;
use crate::math::random::Stream;

/// How often a vector is drawn before its box counts as out of reach.
const MOST_TRIES: usize = 1_000_000;

#[derive(Debug, Clone)]
pub struct Population {
    pub mean: LocationPrior,
    pub covariance: CovariancePrior,
    pub bounds: Vec<Interval>,
    pub effects: Effects,
}

/// One value of the group level.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub mean: Vec<f64>,
    pub covariance: Covariance,
    /// The sizes of the effects between subjects.
    pub effects: Vec<f64>,
}

/// The count, sum and summed outer products of vectors' deviations from a centre.
#[derive(Debug, Clone)]
pub struct Scatter {
    pub count: f64,
    pub sum: DVector<f64>,
    pub products: DMatrix<f64>,
}

impl Scatter {
    pub fn new(size: usize) -> Self {
        Self { count: 0.0, sum: DVector::zeros(size), products: DMatrix::zeros(size, size) }
    }

    /// The scatter about zero of some vectors' leading entries.
    pub fn of(size: usize, vectors: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Self {
        let (mut scatter, zero) = (Self::new(size), vec![0.0; size]);
        vectors.into_iter().for_each(|vector| scatter.add(vector.as_ref(), &zero, 1.0));
        scatter
    }

    /// The mean deviation.
    pub fn mean(&self) -> DVector<f64> {
        &self.sum / self.count
    }

    /// The scatter about the vectors' own mean, which takes one from their count.
    pub fn about_its_mean(&self) -> Self {
        Self { count: self.count - 1.0, ..self.recentred(self.mean().as_slice()) }
    }

    /// Adds a vector's leading entries, or with a weight of -1 takes them out.
    pub fn add(&mut self, vector: &[f64], centre: &[f64], weight: f64) {
        let deviation = DVector::from_fn(self.sum.len(), |index, _| vector[index] - centre[index]);
        self.count += weight;
        self.sum.axpy(weight, &deviation, 1.0);
        self.products.ger(weight, &deviation, &deviation, 1.0);
    }

    /// The scatter about a centre that has moved by `shift`.
    pub fn recentred(&self, shift: &[f64]) -> Self {
        let shift = DVector::from_column_slice(shift);
        let sum = &self.sum - &shift * self.count;
        Self {
            count: self.count,
            products: &self.products - &self.sum * shift.transpose() - shift * sum.transpose(),
            sum,
        }
    }
}

impl Group {
    /// One with no effects.
    pub fn new(mean: Vec<f64>, covariance: Covariance) -> Self {
        Self { mean, covariance, effects: Vec::new() }
    }

    /// The law of the vector of a subject with no effects, before truncation.
    pub fn gaussian(&self) -> Option<Gaussian> {
        Gaussian::new(self.mean.clone(), Banded::from_dense(&self.covariance.precision()))
    }
}

impl Population {
    pub fn size(&self) -> usize {
        self.bounds.len()
    }

    pub fn is_bounded(&self) -> bool {
        self.bounds.iter().any(|&bounds| bounds != Interval::REAL)
    }

    pub fn admits(&self, vector: &[f64]) -> bool {
        self.bounds.iter().zip(vector).all(|(bounds, &value)| bounds.surrounds(value))
    }

    pub fn draw_group(&self, stream: &mut Stream) -> Group {
        Group {
            mean: self.mean.draw(stream),
            covariance: self.covariance.draw(stream),
            effects: self.effects.prior.draw(stream),
        }
    }

    /// Draws a subject's vector, handing each one that falls outside the box to `rejected`.
    pub fn draw_subject(
        &self,
        group: &Group,
        subject: usize,
        stream: &mut Stream,
        mut rejected: impl FnMut(Vec<f64>),
    ) -> Result<Vec<f64>> {
        let mean = self.mean_of(group, subject);
        for _ in 0..MOST_TRIES {
            let vector = group.covariance.draw_about(&mean, stream);
            if self.admits(&vector) {
                return Ok(vector);
            }
            rejected(vector);
        }
        Err(error!("the population puts next to no subjects within the bounds")
            .help("widen the bounds, use links in their place, or give the subjects' SDs a narrower prior"))
    }

    /// The vectors that truncation hid before it let a subject's through.
    pub fn hidden_by(&self, group: &Group, subject: usize, stream: &mut Stream) -> Result<Vec<Vec<f64>>> {
        let mut hidden = Vec::new();
        if self.is_bounded() {
            self.draw_subject(group, subject, stream, |vector| hidden.push(vector))?;
        }
        Ok(hidden)
    }

    /// The scatter about their means of the subjects, and of the vectors that truncation hid.
    pub fn scatter(
        &self,
        group: &Group,
        subjects: impl IntoIterator<Item = impl AsRef<[f64]>>,
        stream: &mut Stream,
    ) -> Result<Scatter> {
        let mut scatter = Scatter::new(self.size());
        for (subject, vector) in subjects.into_iter().enumerate() {
            let mean = self.mean_of(group, subject);
            scatter.add(vector.as_ref(), &mean, 1.0);
            self.hidden_by(group, subject, stream)?.iter().for_each(|hidden| scatter.add(hidden, &mean, 1.0));
        }
        Ok(scatter)
    }

    /// Updates the covariance and then the mean. `conjugate` is from [`CovariancePrior::conjugate`].
    pub fn update(
        &self,
        group: &mut Group,
        scatter: &Scatter,
        conjugate: Option<InverseWishart>,
        stream: &mut Stream,
    ) {
        self.covariance.update(&mut group.covariance, scatter, conjugate, stream);
        let precision = group.covariance.precision();
        let pull = &precision * (&scatter.sum + DVector::from_column_slice(&group.mean) * scatter.count);
        self.mean.update(&mut group.mean, &(precision * scatter.count), pull.as_slice(), stream);
    }

    /// The population with its group level integrated out, as far as the prior allows given this one.
    pub fn integrated(&self, group: &Group, stream: &mut Stream) -> Integrated<'_> {
        let conjugate = self.covariance.conjugate(&group.covariance, stream);
        Integrated { population: self, conjugate, covariance: group.covariance.clone() }
    }

    /// The log probability of the box for all of so many subjects. It is exact if [`Population::has_exact_mass`].
    pub fn log_mass(&self, group: &Group, subjects: usize) -> f64 {
        let bits = |subject: usize| self.mean_of(group, subject).into_iter().map(f64::to_bits).collect_vec();
        let own = |(count, bits): (usize, Vec<u64>)| {
            let mean = bits.into_iter().map(f64::from_bits).collect_vec();
            count as f64 * rectangle::log_probability(&mean, &group.covariance.matrix(), &self.bounds)
        };
        (0..subjects).filter(|_| self.is_bounded()).map(bits).sorted().dedup_with_count().map(own).sum()
    }

    pub fn has_exact_mass(&self) -> bool {
        self.covariance.law.is_diagonal()
            || self.bounds.iter().filter(|&&bounds| bounds != Interval::REAL).count() <= 1
    }

    /// The log prior of the mean, the effects and the covariance's coordinates.
    pub fn log_prior(&self, group: &Group) -> f64 {
        self.mean.log_density(&group.mean)
            + self.effects.prior.log_density(&group.effects)
            + self.covariance.log_density(&group.covariance)
    }
}

#[cfg(test)]
mod tests;
