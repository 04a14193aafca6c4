//! Covariance matrices and their priors.
//!
//! Where a covariance must be a point of the whole space, its coordinates are the log SDs followed, row
//! by row, by the inverse hyperbolic tangents of the canonical partial correlations (Lewandowski,
//! Kurowicka & Joe 2009). Every prior has a normalised density in those coordinates.

use std::f64::consts::LN_2;

use itertools::Itertools;
use libm::lgamma;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::{InverseWishart, Scatter};
use crate::math::random::{self, Stream};
use crate::math::slice;
use crate::prior::Law;

/// A positive definite matrix, held as its lower Cholesky factor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Covariance(pub(super) DMatrix<f64>);

impl Covariance {
    pub fn from_factor(factor: DMatrix<f64>) -> Option<Self> {
        let sound = factor.iter().all(|value| value.is_finite())
            && factor.diagonal().iter().all(|&value| value > 0.0);
        sound.then_some(Self(factor))
    }

    pub fn from_matrix(matrix: DMatrix<f64>) -> Option<Self> {
        Self::from_factor(matrix.cholesky()?.unpack())
    }

    pub fn diagonal(sds: Vec<f64>) -> Self {
        Self(DMatrix::from_diagonal(&DVector::from_vec(sds)))
    }

    /// From the log SDs alone if there are only `size` coordinates.
    pub fn from_coordinates(size: usize, coordinates: &[f64]) -> Self {
        let mut covariance = Self(DMatrix::zeros(size, size));
        (0..size).for_each(|row| covariance.set_row(row, coordinates));
        covariance
    }

    /// Takes one row of the factor from the coordinates.
    fn set_row(&mut self, row: usize, coordinates: &[f64]) {
        let partials = coordinates.iter().skip(self.size() + (row * row - row) / 2);
        let mut left = coordinates[row].exp();
        for (column, partial) in (0..row).zip(partials) {
            self.0[(row, column)] = left * partial.tanh();
            left /= partial.cosh();
        }
        self.0[(row, row)] = left;
    }

    pub fn factor(&self) -> &DMatrix<f64> {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.nrows()
    }

    pub fn matrix(&self) -> DMatrix<f64> {
        &self.0 * self.0.transpose()
    }

    fn inverse_factor(&self) -> DMatrix<f64> {
        let mut inverse = DMatrix::identity(self.size(), self.size());
        self.0.solve_lower_triangular_unchecked_mut(&mut inverse);
        inverse
    }

    pub fn precision(&self) -> DMatrix<f64> {
        let inverse = self.inverse_factor();
        inverse.tr_mul(&inverse)
    }

    pub fn sds(&self) -> Vec<f64> {
        self.0.row_iter().map(|row| row.norm()).collect()
    }

    /// From a lower triangle whose diagonal may be negative.
    pub fn from_signed_factor(factor: DMatrix<f64>) -> Option<Self> {
        Self::from_factor(
            factor.map_with_location(|_, column, value| value * factor[(column, column)].signum()),
        )
    }

    pub fn log_determinant(&self) -> f64 {
        2.0 * self.0.diagonal().iter().map(|value| value.ln()).sum::<f64>()
    }

    pub fn draw_about(&self, mean: &[f64], stream: &mut Stream) -> Vec<f64> {
        let noise = &self.0 * DVector::from_vec(random::normals(stream, self.size()));
        noise.iter().zip(mean).map(|(noise, mean)| noise + mean).collect()
    }

    /// The log likelihood of vectors with this scatter about their mean, without its constant.
    pub fn log_likelihood(&self, scatter: &Scatter) -> f64 {
        -0.5 * (scatter.count * self.log_determinant() + self.precision().dot(&scatter.products))
    }

    /// The log of the Jacobian from the coordinates of a full covariance to its entries.
    pub fn log_jacobian(&self) -> f64 {
        let size = self.size() as f64;
        size * LN_2
            + (size + 1.0) * self.sds().iter().map(|sd| sd.ln()).sum::<f64>()
            + self.log_partial_kernel(0.5 * size)
    }

    /// Each partial coordinate with its column, row by row.
    fn partials(&self) -> Vec<(usize, f64)> {
        let mut partials = Vec::new();
        for row in 0..self.size() {
            let (start, mut left) = (partials.len(), self.0[(row, row)]);
            for column in (0..row).rev() {
                partials.push((column, (self.0[(row, column)] / left).asinh()));
                left = left.hypot(self.0[(row, column)]);
            }
            partials[start..].reverse();
        }
        partials
    }

    /// The sum over columns `c` of `(power - c / 2) ln(1 - z^2)` for the partial correlations `z`.
    fn log_partial_kernel(&self, power: f64) -> f64 {
        let mut total = 0.0;
        for row in 1..self.size() {
            // The logs of the squared lengths that remain along the row telescope.
            let (mut left, mut product) = (self.0[(row, row)].powi(2), 0.0);
            for column in (0..row).rev() {
                let whole = left + self.0[(row, column)].powi(2);
                product += (power - 0.5 * column as f64) * (left / whole).ln();
                left = whole;
            }
            total += product;
        }
        total
    }
}

#[derive(Debug, Clone)]
pub enum CovarianceLaw {
    /// With scale matrix `diag(scales)`.
    InverseWishart {
        df: f64,
        scales: Vec<f64>,
    },
    /// Half-t SDs of these scales and `df` degrees of freedom (Huang & Wand 2013).
    HuangWand {
        df: f64,
        scales: Vec<f64>,
    },
    Lkj {
        shape: f64,
        sds: Vec<Law>,
    },
    Diagonal {
        sds: Vec<Law>,
    },
}

impl CovarianceLaw {
    pub fn size(&self) -> usize {
        match self {
            Self::InverseWishart { scales, .. } | Self::HuangWand { scales, .. } => scales.len(),
            Self::Lkj { sds, .. } | Self::Diagonal { sds } => sds.len(),
        }
    }

    pub fn is_diagonal(&self) -> bool {
        matches!(self, Self::Diagonal { .. })
    }

    /// Whether it keeps the covariance from collapsing.
    pub fn has_floor(&self) -> bool {
        matches!(self, Self::InverseWishart { .. })
    }

    /// The pairs of entries that can be correlated.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        (0..if self.is_diagonal() { 0 } else { self.size() }).tuple_combinations().collect()
    }

    /// How many numbers a covariance has: its SDs and its correlations.
    pub fn coordinate_count(&self) -> usize {
        self.size() + self.pairs().len()
    }

    /// A typical SD for each entry.
    pub fn typical_sds(&self) -> Vec<f64> {
        match self {
            Self::InverseWishart { df, scales } => scales
                .iter()
                .map(|scale| (scale / (df - scales.len() as f64 + 1.0).max(1.0)).sqrt())
                .collect(),
            Self::HuangWand { scales, .. } => scales.clone(),
            Self::Lkj { sds, .. } | Self::Diagonal { sds } => sds.iter().map(|law| law.bulk().0).collect(),
        }
    }

    /// Roughly the prior's precision for each SD, given the rest.
    pub fn sd_precisions(&self) -> Vec<f64> {
        match self {
            Self::InverseWishart { df, .. } | Self::HuangWand { df, .. } => {
                self.typical_sds().iter().map(|sd| 2.0 * df / (sd * sd)).collect()
            }
            Self::Lkj { sds, .. } | Self::Diagonal { sds } => {
                sds.iter().map(|law| law.bulk().1.powi(-2)).collect()
            }
        }
    }

    pub fn coordinates(&self, covariance: &Covariance) -> Vec<f64> {
        let partials = if self.is_diagonal() { Vec::new() } else { covariance.partials() };
        covariance
            .sds()
            .into_iter()
            .map(f64::ln)
            .chain(partials.into_iter().map(|(_, partial)| partial))
            .collect()
    }

    /// The shape of the symmetric beta law of the LKJ's partial correlations in a column.
    fn partial_shape(&self, shape: f64, column: usize) -> f64 {
        shape + 0.5 * (self.size() - 2 - column) as f64
    }

    pub fn draw(&self, stream: &mut Stream) -> Covariance {
        let size = self.size();
        let law = match self {
            Self::InverseWishart { .. } => self.conjugate_with(|_, _| 0.0),
            Self::HuangWand { .. } => self.conjugate_with(|_, rate| random::gamma(stream, 0.5) / rate),
            Self::Lkj { sds, .. } | Self::Diagonal { sds } => {
                let mut coordinates: Vec<f64> = sds.iter().map(|law| law.draw(stream).ln()).collect();
                if let Self::Lkj { shape, .. } = self {
                    for shape in
                        (0..size).flat_map(|row| 0..row).map(|column| self.partial_shape(*shape, column))
                    {
                        coordinates
                            .push(0.5 * (random::gamma(stream, shape) / random::gamma(stream, shape)).ln());
                    }
                }
                return Covariance::from_coordinates(size, &coordinates);
            }
        };
        law.and_then(|law| law.draw(stream)).unwrap_or_else(|| self.draw(stream))
    }

    /// The log density of a covariance's coordinates.
    pub fn log_density(&self, covariance: &Covariance) -> f64 {
        let (size, sds) = (self.size() as f64, covariance.sds());
        let log_sds: f64 = sds.iter().map(|sd| sd.ln()).sum();
        let of_sds =
            |laws: &[Law]| log_sds + laws.iter().zip(&sds).map(|(law, &sd)| law.log_density(sd)).sum::<f64>();
        // What inverse-Wishart laws share, with the Jacobian from the matrix to its coordinates.
        let shared = |df: f64| {
            let jacobian = covariance.log_jacobian();
            InverseWishart::log_constant(df, self.size())
                - 0.5 * (df + size + 1.0) * covariance.log_determinant()
                + jacobian
        };
        let over_entries = |scales: &[f64], term: &dyn Fn(f64, f64) -> f64| -> f64 {
            scales
                .iter()
                .zip(covariance.precision().diagonal().iter())
                .map(|(&scale, &precision)| term(scale, precision))
                .sum()
        };
        match self {
            Self::InverseWishart { df, scales } => {
                shared(*df)
                    + over_entries(scales, &|scale, precision| 0.5 * (df * scale.ln() - scale * precision))
            }
            Self::HuangWand { df, scales } => {
                let (inner, power) = (df + size - 1.0, 0.5 * (df + size));
                let constant = 0.5 * inner * (2.0 * df).ln() + lgamma(power) - lgamma(0.5);
                shared(inner)
                    + over_entries(scales, &|scale, precision| {
                        constant - scale.ln() - power * (df * precision + scale.powi(-2)).ln()
                    })
            }
            Self::Lkj { shape, sds } => {
                let constant = |column: usize| {
                    let shape = self.partial_shape(*shape, column);
                    (size - 1.0 - column as f64) * (lgamma(shape + 0.5) - lgamma(shape) - lgamma(0.5))
                };
                of_sds(sds)
                    + covariance.log_partial_kernel(shape + 0.5 * size - 1.0)
                    + (0..self.size() - 1).map(constant).sum::<f64>()
            }
            Self::Diagonal { sds } => of_sds(sds),
        }
    }

    /// In a gradient, inverse-Wishart laws act as more vectors, with a diagonal scatter.
    fn with_pseudo_vectors(&self, inverse_factor: &DMatrix<f64>, mut scatter: Scatter) -> Scatter {
        let (Self::InverseWishart { df, scales } | Self::HuangWand { df, scales }) = self else {
            return scatter;
        };
        let (mixed, size) = (matches!(self, Self::HuangWand { .. }), scales.len() as f64);
        scatter.count += df + if mixed { 2.0 * size } else { size + 1.0 };
        for (index, &scale) in scales.iter().enumerate() {
            let mixing =
                || df * (df + size) / (df * inverse_factor.column(index).norm_squared() + scale.powi(-2));
            scatter.products[(index, index)] += if mixed { mixing() } else { scale };
        }
        scatter
    }

    /// For a full covariance, the gradient of the log density of its entries, as a symmetric matrix.
    pub fn matrix_gradient(&self, covariance: &Covariance) -> DMatrix<f64> {
        let precision = covariance.precision();
        if let Self::Lkj { shape, sds } = self {
            let power = self.size() as f64 + 2.0 * shape - 2.0;
            let by_variance =
                |(law, sd): (&Law, f64)| 0.5 * (law.log_density_with_slope(sd).1 - power / sd) / sd;
            let diagonal = sds.iter().zip(covariance.sds()).map(by_variance).collect();
            return (shape - 1.0) * precision + DMatrix::from_diagonal(&DVector::from_vec(diagonal));
        }
        let pseudo = self.with_pseudo_vectors(&covariance.inverse_factor(), Scatter::new(self.size()));
        0.5 * (&precision * pseudo.products * &precision - pseudo.count * precision)
    }

    /// The gradient by the coordinates of [`CovarianceLaw::log_density`] plus the log likelihood of a scatter.
    pub fn gradient(&self, covariance: &Covariance, scatter: &Scatter) -> Vec<f64> {
        let (size, factor, sds) = (self.size(), &covariance.0, covariance.sds());
        let (dimensions, inverse) = (size as f64, covariance.inverse_factor());
        let total = self.with_pseudo_vectors(&inverse, scatter.clone());
        let (power, mut gradient) = match self {
            Self::InverseWishart { .. } | Self::HuangWand { .. } => {
                (0.5 * dimensions, vec![dimensions + 1.0; size])
            }
            Self::Lkj { sds: laws, .. } | Self::Diagonal { sds: laws } => {
                let shape = if let Self::Lkj { shape, .. } = self { *shape } else { 0.0 };
                (
                    shape + 0.5 * dimensions - 1.0,
                    laws.iter()
                        .zip(&sds)
                        .map(|(law, &sd)| 1.0 + sd * law.log_density_with_slope(sd).1)
                        .collect(),
                )
            }
        };
        let by_factor = inverse.tr_mul(&(&inverse * &total.products * inverse.transpose()));
        for row in 0..size {
            let start = gradient.len();
            let (mut left, mut later) =
                (factor[(row, row)], by_factor[(row, row)] * factor[(row, row)] - total.count);
            for column in (0..row).rev().filter(|_| !self.is_diagonal()) {
                let whole = left.hypot(factor[(row, column)]);
                let partial = factor[(row, column)] / whole;
                gradient.push(
                    by_factor[(row, column)] * left * left / whole
                        - partial * (later + 2.0 * power - column as f64),
                );
                later += by_factor[(row, column)] * factor[(row, column)];
                left = whole;
            }
            gradient[start..].reverse();
            gradient[row] += later;
        }
        gradient
    }

    /// The inverse-Wishart law, given how to draw each of Huang and Wand's mixing precisions from its prior rate.
    fn conjugate_with(&self, mut mixing: impl FnMut(usize, f64) -> f64) -> Option<InverseWishart> {
        let (df, diagonal) = match self {
            Self::InverseWishart { df, scales } => (*df, scales.clone()),
            Self::HuangWand { df, scales } => {
                let entry = |(index, scale): (usize, &f64)| 2.0 * df * mixing(index, scale.powi(-2));
                (df + scales.len() as f64 - 1.0, scales.iter().enumerate().map(entry).collect())
            }
            _ => return None,
        };
        Some(InverseWishart { df, scale: DMatrix::from_diagonal(&DVector::from_vec(diagonal)) })
    }

    /// The prior as an inverse-Wishart law, if it is one or a mixture of them. A mixture's member is drawn
    /// given the current covariance.
    pub fn conjugate(&self, current: &Covariance, stream: &mut Stream) -> Option<InverseWishart> {
        let Self::HuangWand { df, .. } = self else { return self.conjugate_with(|_, _| 0.0) };
        let (precision, shape) = (current.precision(), 0.5 * (df + self.size() as f64));
        self.conjugate_with(|index, rate| {
            random::gamma(stream, shape) / (rate + df * precision[(index, index)])
        })
    }

    /// If the prior is a mixture of inverse-Wishart laws, the log density of the logs of a member's diagonal.
    pub fn log_mixing_density(&self, member: &InverseWishart) -> Option<f64> {
        let Self::HuangWand { df, scales } = self else { return None };
        let standard =
            scales.iter().enumerate().map(|(at, scale)| member.scale[(at, at)] / (2.0 * df * scale * scale));
        Some(standard.map(|value| 0.5 * value.ln() - value - lgamma(0.5)).sum())
    }

    /// Updates a covariance given a scatter: by a Gibbs draw if `conjugate`, else by slice steps.
    pub fn update(
        &self,
        covariance: &mut Covariance,
        scatter: &Scatter,
        conjugate: Option<InverseWishart>,
        stream: &mut Stream,
    ) {
        if let Some(prior) = conjugate {
            if let Some(draw) = prior.given(scatter).draw(stream) {
                *covariance = draw;
            }
            return;
        }
        let (Self::Lkj { sds, .. } | Self::Diagonal { sds }) = self else { return };
        let (mut coordinates, width) = (self.coordinates(covariance), 2.5 / (scatter.count + 1.0).sqrt());
        let partials = (0..sds.len()).flat_map(|row| (0..row).map(move |column| (row, Some(column))));
        let entries = (0..sds.len()).map(|row| (row, None)).chain(partials).take(coordinates.len());
        // Under these priors the coordinates are independent.
        for (index, (row, column)) in entries.enumerate() {
            coordinates[index] = slice::step(stream, coordinates[index], width, |value| {
                let log_prior = match (self, column) {
                    (Self::Lkj { shape, .. }, Some(column)) => {
                        -2.0 * self.partial_shape(*shape, column) * value.cosh().ln()
                    }
                    _ => sds[row].log_density(value.exp()) + value,
                };
                if self.is_diagonal() {
                    return log_prior
                        - scatter.count * value
                        - 0.5 * scatter.products[(row, row)] * (-2.0 * value).exp();
                }
                coordinates[index] = value;
                covariance.set_row(row, &coordinates);
                log_prior + covariance.log_likelihood(scatter)
            });
            covariance.set_row(row, &coordinates);
        }
    }
}
