//! The posterior of the shared means, persistences and spreads, given each subject's z-scores.
//!
//! This is the non-centred step of Yu and Meng's (2011) interweaving. It uses the likelihood's own gradient,
//! so it can follow a ridge that bends. A spread is the SDs, with the correlations held, or for blocks a
//! whole Cholesky factor. Both are on their natural scale and may change sign, which turns the z-scores over; an SD
//! near zero is then an ordinary point, not the neck of a funnel.
//!
//! The factor is taken in a basis that runs from what the data fix best to what they fix least. Its later
//! rows then move only what the data leave free, and those are the entries on which Gibbs steps crawl.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::chain::Setup;
use super::stand_in::StandIn;
use super::subject::Subject;
use crate::dynamics::blocks::{accumulated, accumulated_slopes, innovations};
use crate::math::banded::{Banded, Factor};
use crate::math::stats::{add_scaled, difference};
use crate::model::{Detail, Level, Model};
use crate::population::{Covariance, CovariancePrior, LocationPrior, Scatter};
use crate::prior::Law;
use crate::sampler::Target;

/// The basis of the blocks' factor, as columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Basis(DMatrix<f64>);

impl Basis {
    /// The directions that are uncorrelated both under the covariance and in a typical block's likelihood.
    pub fn fit(model: &Model, level: &Level, stand_ins: &[StandIn]) -> Option<Self> {
        let (blocks, level) = model.blocks.as_ref().zip(level.blocks.as_ref())?;
        let factor = Some(level.covariance.factor()).filter(|_| !blocks.covariance.law.is_diagonal())?;
        let width = factor.nrows();
        let information = DMatrix::from_fn(width, width, |row, column| {
            let starts = stand_ins.iter().cartesian_product((0..blocks.course.size()).step_by(width));
            starts.map(|(stand_in, at)| stand_in.precision.get(at + row, at + column)).sum::<f64>()
        });
        let eigen = factor.tr_mul(&(information * factor)).try_symmetric_eigen(1e-10, 10_000)?;
        let order = (0..width).sorted_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        Some(Self(factor * eigen.eigenvectors.select_columns(&order.collect_vec())))
    }
}

/// The population, or the dynamics over blocks. Its part of a position is its locations, then its spread.
struct Layer<'a> {
    first: usize,
    locations: Vec<&'a Law>,
    prior: &'a CovariancePrior,
    covariance: Covariance,
    /// If there is one, the spread is the rows of a factor in it, and not the SDs.
    basis: Option<&'a DMatrix<f64>>,
    /// How many of a subject's vectors it has.
    repeats: f64,
}

impl<'a> Layer<'a> {
    /// Appends the layer's current values to `start`.
    fn new(
        locations: &[(&'a LocationPrior, &[f64])],
        (prior, covariance): (&'a CovariancePrior, &Covariance),
        basis: Option<&'a Basis>,
        repeats: usize,
        start: &mut Vec<f64>,
    ) -> Option<Self> {
        let layer = Self {
            first: start.len(),
            locations: locations.iter().flat_map(|(prior, _)| &prior.0).collect(),
            prior,
            covariance: covariance.clone(),
            basis: basis.map(|basis| &basis.0),
            repeats: repeats as f64,
        };
        start.extend(locations.iter().flat_map(|(_, values)| *values));
        match layer.basis {
            Some(basis) => {
                let root = basis.clone().lu().solve(covariance.factor())?;
                let factor = (&root * root.transpose()).cholesky()?.unpack();
                start.extend(layer.entries().map(|entry| factor[entry]));
            }
            None => start.extend(prior.part(covariance).sds()),
        }
        Some(layer)
    }

    fn spread(&self) -> usize {
        self.first + self.locations.len()
    }

    /// The row and the column of the factor that each entry of the spread belongs to.
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.prior.varying.iter().flat_map(|&row| {
            (if self.basis.is_some() { 0 } else { row }..=row).map(move |column| (row, column))
        })
    }

    /// The square root of the covariance that z-scores are multiplied by.
    fn root(&self, position: &[f64]) -> DMatrix<f64> {
        let (mut factor, spread) = (self.covariance.factor().clone(), &position[self.spread()..]);
        let Some(basis) = self.basis else {
            for (&row, new) in self.prior.varying.iter().zip(spread) {
                let old = factor.row(row).norm();
                factor.row_mut(row).scale_mut(new / old);
            }
            return factor;
        };
        self.entries().zip(spread).for_each(|(entry, &value)| factor[entry] = value);
        basis * factor
    }

    fn covariance_at(&self, position: &[f64]) -> Option<Covariance> {
        let root = self.root(position);
        match self.basis {
            Some(_) => Covariance::from_matrix(&root * root.transpose()),
            None => Covariance::from_signed_factor(root),
        }
    }

    /// Each diagonal entry of a factor, with its power in the Jacobian from the factor to the covariance.
    fn diagonal(&self) -> impl Iterator<Item = (usize, f64)> {
        let places = self.entries().zip(self.spread()..).filter(|((row, column), _)| row == column);
        places.map(|((row, _), index)| (index, (self.prior.size() - row) as f64))
    }

    /// The log of the Jacobian from the covariance's coordinates to the spread, up to a constant.
    fn log_jacobian(&self, position: &[f64], covariance: &Covariance) -> f64 {
        match self.basis {
            Some(_) => {
                let of_factor = self.diagonal().map(|(index, power)| power * position[index].abs().ln());
                covariance.log_jacobian() - of_factor.sum::<f64>()
            }
            None => covariance.sds().iter().map(|sd| sd.ln()).sum(),
        }
    }

    /// Adds the prior's gradient, and that of a likelihood whose gradient by the root is `by_root`.
    fn add_gradient(
        &self,
        position: &[f64],
        covariance: &Covariance,
        by_root: DMatrix<f64>,
        gradient: &mut [f64],
    ) {
        for (law, index) in self.locations.iter().zip(self.first..) {
            gradient[index] += law.log_density_with_slope(position[index]).1;
        }
        let root = self.root(position);
        let Some(basis) = self.basis else {
            let by_log_sd = self.prior.gradient(covariance, &Scatter::new(self.prior.size()));
            for ((&row, index), by_log_sd) in self.prior.varying.iter().zip(self.spread()..).zip(by_log_sd) {
                gradient[index] += (by_log_sd - 1.0 + by_root.row(row).dot(&root.row(row))) / position[index];
            }
            return;
        };
        let by_factor = basis.tr_mul(&(by_root + 2.0 * self.prior.law.matrix_gradient(covariance) * root));
        self.entries().zip(self.spread()..).for_each(|(entry, index)| gradient[index] += by_factor[entry]);
        self.diagonal().for_each(|(index, power)| gradient[index] += power / position[index]);
    }

    /// Roughly the prior's precision for each entry of the layer.
    fn precisions(&self) -> Vec<f64> {
        let of_sds = DVector::from_vec(self.prior.sd_precisions());
        let of_rows = self.basis.map_or(of_sds.clone(), |basis| basis.map(|x| x * x).tr_mul(&of_sds));
        let of_locations = self.locations.iter().map(|law| law.bulk().1.powi(-2));
        of_locations.chain(self.entries().map(|(row, _)| of_rows[row])).collect()
    }
}

/// A subject as it stands, and its z-scores in each layer, with a column for each vector.
struct Scored {
    vector: Vec<f64>,
    detail: Detail,
    scores: Vec<DMatrix<f64>>,
}

/// A position, with each layer's root there.
pub struct Place<'p> {
    position: &'p [f64],
    roots: Vec<DMatrix<f64>>,
}

pub struct NonCentred<'a> {
    setup: &'a Setup<'a>,
    level: Level,
    layers: Vec<Layer<'a>>,
    pub start: Vec<f64>,
    subjects: Vec<Scored>,
}

impl<'a> NonCentred<'a> {
    pub fn new(
        setup: &'a Setup<'a>,
        level: &Level,
        subjects: &[Subject],
        basis: Option<&'a Basis>,
    ) -> Option<Self> {
        let (model, mut layers, mut start) = (setup.model, Vec::new(), Vec::new());
        let over_blocks = model.blocks.as_ref().zip(level.blocks.as_ref());
        if let Some((population, group)) = model.population.as_ref().zip(level.group.as_ref()) {
            let spread = (&population.covariance, &group.covariance);
            layers.push(Layer::new(
                &[(&population.mean, &group.mean), (&population.effects.prior, &group.effects)],
                spread,
                None,
                1,
                &mut start,
            )?);
        }
        if let Some((blocks, level)) = over_blocks {
            let locations = [(&blocks.trend, &level.trend[..]), (&blocks.persistence, &level.persistence)];
            let spread = (&blocks.covariance, &level.covariance);
            layers.push(Layer::new(&locations, spread, basis, blocks.course.blocks(), &mut start)?);
        }
        let inverses: Vec<_> =
            layers.iter().map(|layer| layer.root(&start).lu().try_inverse()).collect::<Option<_>>()?;
        let scored = |(unit, subject): (usize, &Subject)| {
            let vector = model.units[unit].vector(&subject.local.position);
            let lasting = model.population.as_ref().zip(level.group.as_ref()).map(|(population, group)| {
                let deviation =
                    difference(&vector[model.lasting_start()..], &population.mean_of(group, unit));
                DMatrix::from_vec(deviation.len(), 1, deviation)
            });
            let steps = over_blocks
                .map(|(blocks, level)| innovations(&blocks.noise(level, &vector), &level.persistence));
            let scores = inverses.iter().zip(lasting.iter().chain(&steps)).map(|(a, b)| a * b).collect();
            Scored { vector, detail: subject.detail, scores }
        };
        let subjects = subjects.iter().enumerate().map(scored).collect();
        Some(Self { setup, level: level.clone(), layers, start, subjects })
    }

    pub fn place<'p>(&self, position: &'p [f64]) -> Place<'p> {
        Place { position, roots: self.layers.iter().map(|layer| layer.root(position)).collect() }
    }

    /// The level at a position; the log of the Jacobian from its coordinates to the position, up to a constant;
    /// and the log of the factor by which a subject's space has grown there.
    pub fn level_at(&self, position: &[f64]) -> Option<(Level, f64, f64)> {
        let (mut level, mut log_jacobian, mut growth) = (self.level.clone(), 0.0, 0.0);
        let group = level
            .group
            .iter_mut()
            .map(|group| (vec![&mut group.mean, &mut group.effects], &mut group.covariance));
        let blocks = level
            .blocks
            .iter_mut()
            .map(|blocks| (vec![&mut blocks.trend, &mut blocks.persistence], &mut blocks.covariance));
        for ((locations, covariance), layer) in group.chain(blocks).zip(&self.layers) {
            locations.into_iter().flatten().zip(&position[layer.first..]).for_each(|(old, new)| *old = *new);
            *covariance = layer.covariance_at(position)?;
            log_jacobian += layer.log_jacobian(position, covariance);
            growth +=
                0.5 * layer.repeats * (covariance.log_determinant() - layer.covariance.log_determinant());
        }
        Some((level, log_jacobian, growth))
    }

    /// The places in a position of the blocks' trend and persistences.
    fn block_locations(&self) -> [std::ops::Range<usize>; 2] {
        let layer = &self.layers[self.layers.len() - 1];
        let end = layer.first + self.level.blocks.as_ref().map_or(0, |blocks| blocks.trend.len());
        [layer.first..end, end..layer.spread()]
    }

    /// Where a subject's vector goes, and its blocks' noise there.
    pub fn carry(&self, place: &Place<'_>, subject: usize) -> (Vec<f64>, DMatrix<f64>) {
        let (model, Scored { vector, scores, .. }) = (self.setup.model, &self.subjects[subject]);
        let (mut moved, last) = (vector.clone(), scores.len() - 1);
        let (path, lasting) = moved[..model.pooled()].split_at_mut(model.lasting_start());
        if let Some(population) = &model.population {
            lasting.copy_from_slice((&place.roots[0] * &scores[0]).as_slice());
            add_scaled(lasting, 1.0, place.position);
            population.effects.shift(&place.position[population.size()..], subject, 1.0, lasting);
        }
        let Some(blocks) = &model.blocks else { return (moved, DMatrix::zeros(0, 0)) };
        let [trend, persistence] = self.block_locations().map(|range| &place.position[range]);
        let noise = accumulated(&place.roots[last] * &scores[last], persistence);
        path.copy_from_slice(blocks.path(trend, lasting, &noise).as_slice());
        (moved, noise)
    }

    /// Adds a subject's gradient by its vector to those by the locations and by each root.
    fn pull_back(
        &self,
        place: &Place<'_>,
        (subject, mut slopes, noise): (usize, Vec<f64>, DMatrix<f64>),
        gradient: &mut [f64],
        by_roots: &mut [DMatrix<f64>],
    ) {
        let (model, scores) = (self.setup.model, &self.subjects[subject].scores);
        let (path, lasting) = slopes[..model.pooled()].split_at_mut(model.lasting_start());
        if let Some(blocks) = &model.blocks {
            let ([trend, persistence], last) = (self.block_locations(), scores.len() - 1);
            let by_path = DMatrix::from_column_slice(noise.nrows(), noise.ncols(), path);
            add_scaled(&mut gradient[trend], 1.0, (&by_path * &blocks.course.basis).as_slice());
            blocks.lasting.iter().zip(by_path.row_iter()).for_each(|(&at, row)| lasting[at] += row.sum());
            let kept = &place.position[persistence.clone()];
            by_roots[last] += accumulated_slopes(by_path, &noise, kept, &mut gradient[persistence])
                * scores[last].transpose();
        }
        if let Some(population) = &model.population {
            add_scaled(gradient, 1.0, lasting);
            population.effects.pull_back(subject, lasting, &mut gradient[population.size()..]);
            by_roots[0] += DVector::from_column_slice(lasting) * scores[0].transpose();
        }
    }

    /// The target's precision at the start, under the stand-ins. Without blocks it depends on the z-scores only.
    ///
    /// To be `reused` with other z-scores, it has no terms between entries that turn over apart.
    pub fn metric(&self, stand_ins: &[StandIn], reused: bool) -> Option<Factor> {
        const NUDGE: f64 = 1e-4;
        let (size, pooled) = (self.start.len(), self.setup.model.pooled());
        let nudged = |index: usize| {
            let mut position = self.start.clone();
            position[index] += NUDGE;
            position
        };
        let positions = (0..size).map(nudged).collect_vec();
        let places = positions.iter().map(|position| self.place(position)).collect_vec();
        let mut precision =
            Banded::diagonal(self.layers.iter().flat_map(Layer::precisions).collect()).to_dense();
        for (subject, (stand_in, Scored { vector, .. })) in stand_ins.iter().zip(&self.subjects).enumerate() {
            let shifts = places
                .iter()
                .map(|place| difference(&self.carry(place, subject).0[..pooled], vector))
                .collect_vec();
            let pulls = shifts.iter().flat_map(|shift| stand_in.precision.times(shift));
            precision += DMatrix::from_row_slice(size, pooled, &shifts.concat())
                * DMatrix::from_iterator(pooled, size, pulls)
                / (NUDGE * NUDGE);
        }
        let sign_of = |layer: &Layer<'_>| {
            let columns = layer.entries().map(|(_, column)| Some(layer.first + column));
            layer.locations.iter().map(|_| None).chain(columns).collect_vec()
        };
        let signs = self.layers.iter().flat_map(sign_of).collect_vec();
        let kept =
            |row: usize, column: usize, value| f64::from(!reused || signs[row] == signs[column]) * value;
        Banded::from_dense(&precision.map_with_location(kept)).factor()
    }
}

impl Target for NonCentred<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let (model, place) = (self.setup.model, self.place(position));
        gradient.fill(0.0);
        let Some((level, log_jacobian, _)) = self.level_at(position) else { return f64::NEG_INFINITY };
        let likelihood = |unit: usize, (): &mut ()| {
            let ((moved, noise), mut slopes) = (self.carry(&place, unit), vec![0.0; model.layout.size()]);
            let (series, detail) = (&model.units[unit].series, self.subjects[unit].detail);
            (model.log_likelihood(series, detail, &moved, Some(&mut slopes)), (unit, slopes, noise))
        };
        let (mut total, mut by_roots) =
            (model.log_prior(&level) - log_jacobian, place.roots.iter().map(|root| 0.0 * root).collect_vec());
        for (log_likelihood, own) in self.setup.each(&mut vec![(); self.subjects.len()], likelihood) {
            total += log_likelihood;
            self.pull_back(&place, own, gradient, &mut by_roots);
        }
        let covariances = level.group.iter().map(|group| &group.covariance);
        let covariances = covariances.chain(level.blocks.iter().map(|blocks| &blocks.covariance));
        for (layer, covariance, by_root) in itertools::izip!(&self.layers, covariances, by_roots) {
            layer.add_gradient(position, covariance, by_root, gradient);
        }
        total
    }
}
