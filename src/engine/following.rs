//! The posterior of the group level, when each subject keeps its z-scores in its approximate posterior.
//!
//! A subject then moves along its own ridge, where its data leave it free, and stays put across that. Were the
//! stand-ins exact, this would be the posterior with the subjects integrated out. The gradient is that of the true
//! likelihood, so their errors cost no more among many subjects than among few.
//!
//! With the prior's mean `mu` and precision `Q`, and the approximate posterior's mean `m` and precision `L L'`, a
//! subject is at `x = m + inverse(L') z`. Let `g` be the gradient by `x`, `a = inverse(L) g` and `u = inverse(L') a`.
//! The gradient by `mu` is `Q (x - mu + u)`. That by `Q` is a normal likelihood's, with the scatter
//!
//! ```text
//! (x - mu) (x - mu)' + u (m - mu)' + (m - mu) u' + inverse(L') (I + S) inverse(L),    S[i, j] = z[max(i, j)] a[min(i, j)]
//! ```

use itertools::izip;
use nalgebra::{DMatrix, DVector};

use super::chain::Setup;
use super::stand_in::StandIn;
use super::subject::Subject;
use crate::math::banded::Gaussian;
use crate::math::stats::{add_scaled, difference};
use crate::model::Detail;
use crate::population::{Covariance, Population, Scatter};
use crate::prior::Law;
use crate::sampler::Target;

/// Roughly a prior's precision for each of a covariance's coordinates.
const COORDINATE_PRECISION: f64 = 2.0;

/// A subject as it stands.
struct Scored {
    vector: Vec<f64>,
    scores: Vec<f64>,
    detail: Detail,
}

/// Its position is the level's coordinates.
pub struct Following<'a> {
    setup: &'a Setup<'a>,
    population: &'a Population,
    stand_ins: &'a [StandIn],
    subjects: Vec<Scored>,
}

/// A subject's part of the log density, its gradient by the subject's prior mean, and its scatter.
struct Term {
    value: f64,
    by_mean: Vec<f64>,
    products: DMatrix<f64>,
}

impl<'a> Following<'a> {
    pub fn new(
        setup: &'a Setup<'a>,
        population: &'a Population,
        stand_ins: &'a [StandIn],
        posteriors: &[Gaussian],
        subjects: &[Subject],
    ) -> Self {
        let scored = izip!(&setup.model.units, subjects, posteriors).map(|(unit, subject, posterior)| {
            let vector = unit.vector(&subject.local.position);
            Scored { scores: posterior.whiten(&vector), vector, detail: subject.detail }
        });
        Self { setup, population, stand_ins, subjects: scored.collect() }
    }

    fn term(&self, unit: usize, prior: &Gaussian) -> Option<Term> {
        let (model, size, own) = (self.setup.model, prior.size(), &self.subjects[unit]);
        let posterior = self.stand_ins[unit].posterior(prior)?;
        let (mut vector, mut slopes) = (posterior.colour(own.scores.clone()), vec![0.0; own.vector.len()]);
        vector.extend(&own.vector[size..]);
        let value = model.log_likelihood(&model.units[unit].series, own.detail, &vector, Some(&mut slopes))
            + prior.log_density_with(&vector, &mut slopes)
            - posterior.log_peak();
        slopes.truncate(size);
        posterior.factor.solve_lower(&mut slopes);
        let mut products = DMatrix::from_fn(size, size, |row, column| {
            f64::from(row == column) + own.scores[row.max(column)] * slopes[row.min(column)]
        });
        for _ in 0..2 {
            products.as_mut_slice().chunks_mut(size).for_each(|column| posterior.factor.solve_upper(column));
            products.transpose_mut();
        }
        posterior.factor.solve_upper(&mut slopes);
        let (mut deviation, centre) =
            (difference(&vector, &prior.mean), difference(&posterior.mean, &prior.mean));
        for (column, sums) in products.as_mut_slice().chunks_mut(size).enumerate() {
            add_scaled(sums, deviation[column], &deviation);
            add_scaled(sums, centre[column], &slopes);
            add_scaled(sums, slopes[column], &centre);
        }
        add_scaled(&mut deviation, 1.0, &slopes);
        Some(Term { value, by_mean: prior.precision.times(&deviation), products })
    }

    /// The covariance at a position, the log prior there, and each subject's term.
    fn terms(&self, position: &[f64]) -> Option<(Covariance, f64, Vec<Term>)> {
        let (model, level) = (self.setup.model, self.setup.model.level_at(position));
        let priors = model.priors(&level).ok()?;
        let terms =
            self.setup.each(&mut vec![(); self.subjects.len()], |unit, ()| self.term(unit, priors.of(unit)));
        let log_prior = model.log_prior(&level);
        Some((level.group?.covariance, log_prior, terms.into_iter().collect::<Option<_>>()?))
    }

    /// The gradient of some subjects' terms, and of the covariance's prior.
    fn gradient<'t>(
        &self,
        covariance: &Covariance,
        terms: impl Iterator<Item = (usize, &'t Term)>,
    ) -> Vec<f64> {
        let size = self.population.size();
        let (mut gradient, mut scatter) =
            (vec![0.0; size + self.population.effects.all.len()], Scatter::new(size));
        for (unit, term) in terms {
            add_scaled(&mut gradient[..size], 1.0, &term.by_mean);
            self.population.effects.pull_back(unit, &term.by_mean, &mut gradient[size..]);
            scatter.products += &term.products;
            scatter.count += 1.0;
        }
        gradient.extend(self.population.covariance.gradient(covariance, &scatter));
        gradient
    }

    fn locations(&self) -> impl Iterator<Item = &Law> {
        self.population.mean.0.iter().chain(&self.population.effects.prior.0)
    }

    /// The target's precision, from the spread of the subjects' gradients.
    pub fn information(&self, position: &[f64]) -> Option<DMatrix<f64>> {
        let ((covariance, _, terms), size) = (self.terms(position)?, position.len());
        let gradients = terms.iter().enumerate().map(|own| self.gradient(&covariance, [own].into_iter()));
        let of_priors = self.locations().map(|law| law.bulk().1.powi(-2));
        let of_priors =
            DVector::from_iterator(size, of_priors.chain(std::iter::repeat(COORDINATE_PRECISION)).take(size));
        let information =
            Scatter::of(size, gradients).about_its_mean().products + DMatrix::from_diagonal(&of_priors);
        information.iter().all(|value| value.is_finite()).then_some(information)
    }
}

impl Target for Following<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let Some((covariance, log_prior, terms)) = self.terms(position) else { return f64::NEG_INFINITY };
        gradient.copy_from_slice(&self.gradient(&covariance, terms.iter().enumerate()));
        for (law, &value, slope) in izip!(self.locations(), position, gradient) {
            *slope += law.log_density_with_slope(value).1;
        }
        log_prior + terms.iter().map(|term| term.value).sum::<f64>()
    }
}
