//! The prior of a covariance in which some entries are tied to their mean, by a tiny SD and no correlation.

use itertools::Itertools;
use nalgebra::DMatrix;

use super::{Covariance, CovarianceLaw, InverseWishart, Scatter};
use crate::math::random::Stream;

#[derive(Debug, Clone)]
pub struct CovariancePrior {
    /// The law of the entries that vary. A covariance's coordinates are theirs.
    pub law: CovarianceLaw,
    /// Each entry's SD, if it is tied.
    ties: Vec<Option<f64>>,
    pub varying: Vec<usize>,
}

impl From<CovarianceLaw> for CovariancePrior {
    fn from(law: CovarianceLaw) -> Self {
        Self::new(vec![None; law.size()], law)
    }
}

impl CovariancePrior {
    pub fn new(ties: Vec<Option<f64>>, law: CovarianceLaw) -> Self {
        Self { law, varying: ties.iter().positions(Option::is_none).collect(), ties }
    }

    pub fn size(&self) -> usize {
        self.ties.len()
    }

    pub fn has_ties(&self) -> bool {
        self.varying.len() < self.size()
    }

    pub fn is_tied(&self, entry: usize) -> bool {
        self.ties.get(entry).is_some_and(Option::is_some)
    }

    /// The covariance of the entries that vary.
    pub fn part(&self, whole: &Covariance) -> Covariance {
        Covariance(whole.0.select_rows(&self.varying).select_columns(&self.varying))
    }

    /// The covariance of all entries, from that of those that vary.
    pub fn whole(&self, part: Covariance) -> Covariance {
        let mut factor =
            DMatrix::from_diagonal(&self.ties.iter().map(|sd| sd.unwrap_or(0.0)).collect_vec().into());
        for ((a, &row), (b, &column)) in
            self.varying.iter().enumerate().cartesian_product(self.varying.iter().enumerate())
        {
            factor[(row, column)] = part.0[(a, b)];
        }
        Covariance(factor)
    }

    fn scatter(&self, whole: &Scatter) -> Scatter {
        let products = whole.products.select_rows(&self.varying).select_columns(&self.varying);
        Scatter { count: whole.count, sum: whole.sum.select_rows(&self.varying), products }
    }

    fn merged(&self, varying: Vec<f64>, tied: impl Fn(f64) -> f64) -> Vec<f64> {
        let mut varying = varying.into_iter();
        self.ties.iter().filter_map(|sd| sd.map(&tied).or_else(|| varying.next())).collect()
    }

    pub fn typical_sds(&self) -> Vec<f64> {
        self.merged(self.law.typical_sds(), |sd| sd)
    }

    pub fn sd_precisions(&self) -> Vec<f64> {
        self.merged(self.law.sd_precisions(), |sd| sd.powi(-2))
    }

    pub fn coordinates(&self, covariance: &Covariance) -> Vec<f64> {
        self.law.coordinates(&self.part(covariance))
    }

    pub fn at(&self, coordinates: &[f64]) -> Covariance {
        self.whole(Covariance::from_coordinates(self.varying.len(), coordinates))
    }

    pub fn draw(&self, stream: &mut Stream) -> Covariance {
        self.whole(self.law.draw(stream))
    }

    pub fn log_density(&self, covariance: &Covariance) -> f64 {
        self.law.log_density(&self.part(covariance))
    }

    pub fn gradient(&self, covariance: &Covariance, scatter: &Scatter) -> Vec<f64> {
        self.law.gradient(&self.part(covariance), &self.scatter(scatter))
    }

    /// As [`CovarianceLaw::conjugate`]. With ties, the whole has no such law.
    pub fn conjugate(&self, current: &Covariance, stream: &mut Stream) -> Option<InverseWishart> {
        if self.has_ties() { None } else { self.law.conjugate(current, stream) }
    }

    pub fn update(
        &self,
        covariance: &mut Covariance,
        scatter: &Scatter,
        conjugate: Option<InverseWishart>,
        stream: &mut Stream,
    ) {
        let mut part = self.part(covariance);
        let conjugate = if self.has_ties() { self.law.conjugate(&part, stream) } else { conjugate };
        self.law.update(&mut part, &self.scatter(scatter), conjugate, stream);
        *covariance = self.whole(part);
    }
}
