//! The posterior of the group level, when each subject keeps its z-scores in its approximate posterior.
//!
//! A subject then moves along its own ridge, where its data leave it free, and stays put across that. Were the
//! stand-ins exact, this would be the posterior with the subjects integrated out. The gradient is that of the true
//! likelihood, so their errors cost no more among many subjects than among few.
//!
//! With the prior's mean `mu` and precision `Q`, and the approximate posterior's mean `m` and precision `L L'`, a
//! subject `x` has the straight coordinates `m + inverse(L') z`. Let `g` be the gradient by those,
//! `a = inverse(L) g` and `u = inverse(L') a`.
//! The gradient by `mu` is `Q (x - mu + u)`. That by `Q` is a normal likelihood's, with the scatter
//!
//! ```text
//! (x - mu) (x - mu)' + u (m - mu)' + (m - mu) u' + inverse(L') (I + S) inverse(L),    S[i, j] = z[max(i, j)] a[min(i, j)]
//! ```

use itertools::izip;
use nalgebra::{DMatrix, DVector};

use super::straight::Straight;
use crate::engine::chain::Setup;
use crate::engine::subject::Subject;
use crate::math::banded::Gaussian;
use crate::math::stats::{add_scaled, difference, dot};
use crate::model::{Detail, Level};
use crate::population::{Covariance, Population, Scatter};
use crate::prior::Law;
use crate::sampler::Target;

/// Roughly a prior's precision for each of a covariance's coordinates.
const COORDINATE_PRECISION: f64 = 2.0;

/// A subject as it stands.
struct Scored {
    vector: Vec<f64>,
    scores: Vec<f64>,
    /// The log of the Jacobian from the z-scores to the vector.
    log_jacobian: f64,
    detail: Detail,
}

/// Its position is the level's coordinates.
pub struct Following<'a> {
    setup: &'a Setup<'a>,
    population: &'a Population,
    straights: &'a [Straight],
    subjects: Vec<Scored>,
}

/// A subject's part of the log density, its gradient by the subject's prior mean, and its scatter.
struct Term {
    value: f64,
    by_mean: Vec<f64>,
    products: DMatrix<f64>,
}

/// The vector of some entries, and the log of the Jacobian from their z-scores.
fn vector_of(posterior: &Gaussian, entries: &[[f64; 4]]) -> (Vec<f64>, f64) {
    (
        entries.iter().map(|own| own[0]).collect(),
        entries.iter().map(|own| own[2]).sum::<f64>() - posterior.log_peak(),
    )
}

impl<'a> Following<'a> {
    pub fn new(
        setup: &'a Setup<'a>,
        level: &Level,
        straights: &'a [Straight],
        subjects: &[Subject],
    ) -> Option<Self> {
        let (model, priors) = (setup.model, setup.model.priors(level).ok()?);
        let scored = |(unit, (subject, own)): (usize, (&Subject, &Straight))| {
            let (vector, posterior) =
                (model.units[unit].vector(&subject.local.position), own.stand_in.posterior(priors.of(unit))?);
            let (straight, rates): (Vec<_>, Vec<f64>) =
                izip!(&own.bends, &vector).map(|(bend, &value)| bend.straighten(value)).unzip();
            let log_jacobian = -rates.iter().product::<f64>().ln() - posterior.log_peak();
            Some(Scored { scores: posterior.whiten(&straight), vector, log_jacobian, detail: subject.detail })
        };
        let subjects = subjects.iter().zip(straights).enumerate().map(scored).collect::<Option<_>>()?;
        Some(Self { setup, population: model.population.as_ref()?, straights, subjects })
    }

    /// A subject's approximate posterior under a prior, and its entries there as [`super::straight::Bend::bend`] gives them.
    fn place(&self, unit: usize, prior: &Gaussian) -> Option<(Gaussian, Vec<[f64; 4]>)> {
        let (own, scores) = (&self.straights[unit], self.subjects[unit].scores.clone());
        let posterior = own.stand_in.posterior(prior)?;
        let entries =
            izip!(&own.bends, posterior.colour(scores)).map(|(bend, straight)| bend.bend(straight)).collect();
        Some((posterior, entries))
    }

    /// Each subject's pooled entries under a level, and the log of the Jacobian from where they stand.
    pub fn carried(&self, level: &Level) -> Option<Vec<(Vec<f64>, f64)>> {
        let priors = self.setup.model.priors(level).ok()?;
        let carry = |(unit, own): (usize, &Scored)| {
            let (posterior, entries) = self.place(unit, priors.of(unit))?;
            let (vector, log_jacobian) = vector_of(&posterior, &entries);
            Some((vector, log_jacobian - own.log_jacobian))
        };
        self.subjects.iter().enumerate().map(carry).collect()
    }

    fn term(&self, unit: usize, prior: &Gaussian) -> Option<Term> {
        let (model, size, own) = (self.setup.model, prior.size(), &self.subjects[unit]);
        let ((posterior, entries), excess) = (self.place(unit, prior)?, &self.straights[unit].excess);
        let ((mut vector, log_jacobian), mut slopes) =
            (vector_of(&posterior, &entries), vec![0.0; own.vector.len()]);
        vector.extend(&own.vector[size..]);
        let value = model.log_likelihood(&model.units[unit].series, own.detail, &vector, Some(&mut slopes))
            + dot(excess, &vector)
            + prior.log_density_with(&vector, &mut slopes)
            + log_jacobian;
        slopes.truncate(size);
        for (slope, excess, [_, rate, _, curving]) in izip!(&mut slopes, excess, entries) {
            *slope = (*slope + excess) * rate + curving;
        }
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
