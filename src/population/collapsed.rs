//! The law of all subjects' vectors, with the group level integrated out.
//!
//! For `n` vectors with mean `m` and scatter `S` about it, an inverse-Wishart prior gives
//!
//! ```text
//! g(m) |scale + S| ^ -((df + n - 1) / 2)
//! ```
//!
//! where `g` is a normal stand-in for the prior of the group mean. Any other prior's covariance is held, and
//! only the mean is integrated out. [`Integrated::log_correction`] makes up for the stand-in.
//!
//! Replacing one vector changes `S` by two outer products, so its inverse is kept up to date and each candidate
//! costs one quadratic form.

use std::f64::consts::PI;

use nalgebra::{DMatrix, DVector};

use super::{Covariance, Group, InverseWishart, Population, Scatter};
use crate::math::banded::{Banded, Gaussian};
use crate::math::elementary::ln;
use crate::math::lanes::*;
use crate::math::random::Stream;
use crate::math::stats::{add_scaled, dot};

/// A population whose group level is integrated out.
#[derive(Clone)]
pub struct Integrated<'a> {
    pub population: &'a Population,
    pub conjugate: Option<InverseWishart>,
    /// The covariance that is held if there is no conjugate prior.
    pub covariance: Covariance,
}

/// The law at some vectors, ready to have one of them replaced.
#[derive(Debug, Clone, Default)]
pub struct Collapsed {
    count: f64,
    mean: Vec<f64>,
    /// The inverse of the prior's scale plus the scatter, or of the held covariance. Rows are padded to whole vectors.
    inverse: Vec<f64>,
    /// The power of the determinant, unless the covariance is held.
    power: Option<f64>,
    /// The centre and the precision of each entry under `g`.
    stand_in: Vec<(f64, f64)>,
    /// The mean of the others, and the inverse times the deviation from it of the vector that is up for replacement.
    others: Vec<f64>,
    pull: Vec<f64>,
    /// The weight of the pull's outer product in the inverse without that vector.
    leverage: f64,
    deviations: Vec<[f64; WIDTH]>,
    /// The log density of the vectors. Its constant is right under a conjugate prior.
    pub log_density: f64,
}

impl Integrated<'_> {
    fn stand_in(&self, count: f64) -> Vec<(f64, f64)> {
        let laws = self.population.mean.0.iter().zip(self.population.covariance.typical_sds());
        laws.map(|(law, sd)| (law.bulk().0, 1.0 / (law.bulk().1.powi(2) + sd * sd / count))).collect()
    }

    /// The covariance's posterior, given a scatter about zero.
    fn posterior(&self, scatter: &Scatter) -> Option<InverseWishart> {
        self.conjugate.as_ref().map(|prior| prior.given(&scatter.about_its_mean()))
    }

    /// The law at vectors with this scatter about zero.
    pub fn at(&self, scatter: &Scatter) -> Option<Collapsed> {
        let (size, count, mean) = (self.population.size(), scatter.count, scatter.mean());
        let (posterior, stand_in) = (self.posterior(scatter), self.stand_in(count));
        let (matrix, log_density) = match self.conjugate.as_ref().zip(posterior.as_ref()) {
            Some((prior, posterior)) => {
                let constant = -0.5 * size as f64 * (count.ln() + (count - 1.0) * (2.0 * PI).ln());
                let log_ratio = prior.log_normaliser()? - posterior.log_normaliser()?;
                (Covariance::from_matrix(posterior.scale.clone())?, constant + log_ratio)
            }
            None => (self.covariance.clone(), self.covariance.log_likelihood(&scatter.about_its_mean())),
        };
        Some(Collapsed {
            count,
            log_density: log_density + log_stand_in(&stand_in, mean.iter().copied()),
            mean: mean.data.into(),
            inverse: matrix.precision().resize_vertically(padded(size), 0.0).data.into(),
            power: posterior.map(|posterior| 0.5 * posterior.df),
            stand_in,
            others: vec![0.0; size],
            pull: vec![0.0; padded(size)],
            leverage: 0.0,
            deviations: vec![[0.0; WIDTH]; size],
        })
    }

    /// The centre and the scale of one more vector's law, given others with this scatter about zero.
    pub fn predictive(&self, scatter: &Scatter) -> (DVector<f64>, DMatrix<f64>) {
        let freedom = |law: &InverseWishart| (law.df + 1.0 - self.population.size() as f64).max(1.0);
        let scale = self
            .posterior(scatter)
            .map_or_else(|| self.covariance.matrix(), |law| &law.scale / freedom(&law));
        (scatter.mean(), scale * (1.0 + 1.0 / scatter.count))
    }

    /// The likelihood that the vectors' mean gives the group's, and the law that the group's is drawn from.
    fn laws_of_mean(&self, covariance: &Covariance, scatter: &Scatter) -> Option<[Gaussian; 2]> {
        let precision = covariance.precision() * scatter.count;
        let posterior =
            self.population.mean.normal_posterior(&precision, (&precision * scatter.mean()).as_slice())?;
        Some([Gaussian::new(scatter.mean().data.into(), Banded::from_dense(&precision))?, posterior])
    }

    /// A group level for vectors with this scatter about zero.
    pub fn draw_group(&self, scatter: &Scatter, stream: &mut Stream) -> Option<Group> {
        let covariance =
            self.posterior(scatter).map_or(Some(self.covariance.clone()), |law| law.draw(stream))?;
        Some(Group::new(self.laws_of_mean(&covariance, scatter)?[1].draw(stream), covariance))
    }

    /// The log of the true joint density of vectors and a group level, over that of the collapsed law and
    /// [`Integrated::draw_group`].
    pub fn log_correction(&self, group: &Group, scatter: &Scatter) -> Option<f64> {
        let [likelihood, drawn] =
            self.laws_of_mean(&group.covariance, scatter)?.map(|law| law.log_density(&group.mean));
        let stand_in = log_stand_in(&self.stand_in(scatter.count), scatter.mean().iter().copied());
        Some(self.population.mean.log_density(&group.mean) + likelihood - drawn - stand_in)
    }
}

fn log_stand_in(stand_in: &[(f64, f64)], mean: impl Iterator<Item = f64>) -> f64 {
    -0.5 * stand_in
        .iter()
        .zip(mean)
        .map(|((centre, precision), x)| precision * (x - centre).powi(2))
        .sum::<f64>()
}

impl Collapsed {
    /// The weight in the scatter of one vector's deviation from the others' mean.
    fn weight(&self) -> f64 {
        1.0 - 1.0 / self.count
    }

    /// Sets the pull to the inverse times a vector's deviation from the others, and returns their weighted product.
    #[inline(always)]
    fn pull_towards<S: Simd>(&mut self, simd: S, vector: &[f64]) -> f64 {
        let stride = self.pull.len();
        for at in (0..stride).step_by(WIDTH) {
            let mut total = splat(simd, 0.0);
            for (row, (value, others)) in self.inverse.chunks(stride).zip(vector.iter().zip(&self.others)) {
                total = load(simd, row, at).mul_add(value - others, total);
            }
            store(total, &mut self.pull, at);
        }
        self.weight() * (dot(&self.pull[..self.others.len()], vector) - dot(&self.pull, &self.others))
    }

    /// Adds a multiple of the pull's outer product to the inverse.
    #[inline(always)]
    fn add_pull<S: Simd>(&mut self, simd: S, weight: f64) {
        for (row, &own) in self.inverse.chunks_mut(self.pull.len().max(1)).zip(&self.pull) {
            for (entry, pull) in row.as_chunks_mut().0.iter_mut().zip(self.pull.as_chunks().0) {
                let sum = Lanes::load_array_ref(simd, pull)
                    .mul_add(weight * own, Lanes::load_array_ref(simd, entry));
                sum.store_array(entry);
            }
        }
    }

    /// The gain in log density if each of eight candidates, a row for each entry, were to replace a vector.
    #[inline(always)]
    pub fn gains<S: Simd>(&mut self, simd: S, vector: &[f64], candidates: &[[f64; WIDTH]]) -> Lanes<S> {
        let (share, zero) = (1.0 / self.count, splat(simd, 0.0));
        if self.mean.is_empty() {
            return zero;
        }
        let reach = 1.0 / (self.count - 1.0).max(1.0);
        for ((others, mean), value) in self.others.iter_mut().zip(&self.mean).zip(vector) {
            *others = mean + (mean - value) * reach;
        }
        let own = self.pull_towards(simd, vector);
        self.leverage = if self.power.is_some() { self.weight() / (1.0 - own) } else { 0.0 };
        let (mut half_form, mut along, mut of_mean) = (zero, zero, zero);
        for (entry, row) in self.inverse.chunks(self.pull.len()).enumerate() {
            let candidate = Lanes::load_array_ref(simd, &candidates[entry]);
            let deviation = candidate - self.others[entry];
            deviation.store_array(&mut self.deviations[entry]);
            let mut sum = deviation * (0.5 * row[entry]);
            for (earlier, &value) in self.deviations.iter().zip(&row[..entry]) {
                sum = Lanes::load_array_ref(simd, earlier).mul_add(value, sum);
            }
            (half_form, along) =
                (sum.mul_add(deviation, half_form), deviation.mul_add(self.pull[entry], along));
            let ((centre, precision), shift) = (self.stand_in[entry], (candidate - vector[entry]) * share);
            of_mean = shift.mul_add(0.5, self.mean[entry] - centre).mul_add(shift * precision, of_mean);
        }
        let form = (along * along).mul_add(self.leverage, half_form * 2.0) * self.weight();
        match self.power {
            Some(power) => ln((form.max(0.0).min(1e300) + 1.0) * (1.0 - own)) * -power - of_mean,
            None => (form - own) * -0.5 - of_mean,
        }
    }

    /// Replaces the vector of the last call of [`Collapsed::gains`] by one with that gain.
    #[inline(always)]
    pub fn replace<S: Simd>(&mut self, simd: S, old: &[f64], new: &[f64], gain: f64) {
        self.log_density += gain;
        add_scaled(&mut self.mean, 1.0 / self.count, new);
        add_scaled(&mut self.mean, -1.0 / self.count, old);
        if self.power.is_some() {
            self.add_pull(simd, self.leverage);
            let own = self.pull_towards(simd, new);
            self.add_pull(simd, -self.weight() / (1.0 + own));
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use itertools::Itertools;

    use super::*;
    use crate::math::interval::Interval;
    use crate::math::random::{Key, normals};
    use crate::population::{CovarianceLaw, LocationPrior};
    use crate::prior::Law;

    #[test]
    fn replacing_vectors_gives_the_law_at_the_new_ones() {
        const SIZE: usize = 10;
        let (mut stream, laws) = (Key::new(1).stream(), |text| vec![Law::parse(text).unwrap(); SIZE]);
        let priors = [
            CovarianceLaw::InverseWishart { df: 14.0, scales: vec![2.0; SIZE] },
            CovarianceLaw::Lkj { shape: 3.0, sds: laws("gamma(9, rate = 9)") },
        ];
        for (covariance, count, (_, level)) in itertools::iproduct!(priors, [1, 6], levels()) {
            let population = Population {
                mean: LocationPrior(laws("normal(1, 0.5)")),
                covariance: covariance.into(),
                effects: crate::population::Effects::NONE,
                bounds: vec![Interval::REAL; SIZE],
            };
            let integrated = population.integrated(&population.draw_group(&mut stream), &mut stream);
            let mut vectors = (0..count).map(|_| normals(&mut stream, SIZE)).collect_vec();
            let mut law = integrated.at(&Scatter::of(SIZE, &vectors)).unwrap();
            for step in 0..20 {
                let (new, old) = (normals(&mut stream, SIZE), &mut vectors[step % count]);
                let candidates = new.iter().map(|&value| [value; WIDTH]).collect_vec();
                dispatch!(level, simd => {
                    let gain = law.gains(simd, old, &candidates)[3];
                    law.replace(simd, old, &new, gain);
                });
                *old = new;
                assert_relative_eq!(
                    law.log_density,
                    integrated.at(&Scatter::of(SIZE, &vectors)).unwrap().log_density,
                    epsilon = 1e-8
                );
            }
        }
    }
}
