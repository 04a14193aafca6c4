//! The posterior of the shared means and spreads, given each subject's z-scores.
//!
//! This is the non-centred step of Yu and Meng's (2011) interweaving. It uses the likelihood's own gradient,
//! so it can follow a ridge that bends. A spread is the SDs, with the correlations held, or for blocks at times
//! the whole Cholesky factor. Both are on their natural scale and may change sign, which turns the z-scores over;
//! an SD near zero is then an ordinary point, not the neck of a funnel.

use itertools::Itertools;
use nalgebra::DMatrix;
use rand::RngExt;

use super::chain::Setup;
use super::stand_in::StandIn;
use super::subject::Subject;
use crate::dynamics::blocks::innovations;
use crate::math::banded::{Banded, Factor};
use crate::math::random::Stream;
use crate::math::stats::difference;
use crate::model::{Detail, Level};
use crate::population::{Covariance, CovariancePrior, LocationPrior, Scatter};
use crate::sampler::Target;

/// How often the blocks' whole factor moves, and not just their SDs.
const WHOLE_FACTOR: f64 = 0.75;

/// The population, or the dynamics over blocks. Its part of a position is its locations, then its spread.
struct Layer<'a> {
    first: usize,
    locations: &'a LocationPrior,
    prior: &'a CovariancePrior,
    covariance: Covariance,
    /// Whether the spread is the factor's rows, and not the SDs.
    whole: bool,
    /// How many of a subject's vectors it has.
    repeats: f64,
}

impl Layer<'_> {
    fn spread(&self) -> usize {
        self.first + self.locations.0.len()
    }

    /// The row and the column of the factor that each entry of the spread belongs to.
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.prior.size())
            .flat_map(|row| (if self.whole { 0 } else { row }..=row).map(move |column| (row, column)))
    }

    /// The spread's factor, whose diagonal may be negative.
    fn signed_factor(&self, position: &[f64]) -> DMatrix<f64> {
        let (mut factor, spread) = (self.covariance.factor().clone(), &position[self.spread()..]);
        if self.whole {
            self.entries().zip(spread).for_each(|(entry, &value)| factor[entry] = value);
        } else {
            self.covariance
                .sds()
                .iter()
                .zip(spread)
                .enumerate()
                .for_each(|(row, (old, new))| factor.row_mut(row).scale_mut(new / old));
        }
        factor
    }

    fn covariance_at(&self, position: &[f64]) -> Covariance {
        Covariance::from_signed_factor(self.signed_factor(position))
    }

    /// The log of the Jacobian from the covariance's coordinates to the spread, up to a constant.
    fn log_jacobian(&self, position: &[f64]) -> f64 {
        let covariance = self.covariance_at(position);
        let of_factor = || {
            covariance
                .factor()
                .diagonal()
                .iter()
                .rev()
                .zip(1..)
                .map(|(value, power)| f64::from(power) * value.ln())
                .sum::<f64>()
        };
        if self.whole {
            covariance.log_jacobian() - of_factor()
        } else {
            covariance.sds().iter().map(|sd| sd.ln()).sum()
        }
    }

    fn write_gradient(&self, position: &[f64], gradient: &mut [f64]) {
        for (law, index) in self.locations.0.iter().zip(self.first..) {
            gradient[index] = law.log_density_with_slope(position[index]).1;
        }
        let covariance = self.covariance_at(position);
        if self.whole {
            let (by_factor, signed) = (self.prior.factor_gradient(&covariance), self.signed_factor(position));
            self.entries().zip(self.spread()..).for_each(|((row, column), index)| {
                gradient[index] = by_factor[(row, column)] * signed[(column, column)].signum()
            });
        } else {
            let by_log_sd = self.prior.gradient(&covariance, &Scatter::new(self.prior.size()));
            (self.spread()..)
                .zip(&by_log_sd[..self.prior.size()])
                .for_each(|(index, slope)| gradient[index] = (slope - 1.0) / position[index]);
        }
    }
}

/// How one subject's vector depends on a position.
struct Carried {
    vector: Vec<f64>,
    detail: Detail,
    /// For each pooled coordinate, the entries of a position that move it, and by how much.
    loadings: Vec<Vec<(usize, f64)>>,
    /// The same for each column of a whole factor. Different columns have independent z-scores, so the metric
    /// leaves out the terms between them.
    by_column: Vec<Vec<(usize, f64)>>,
}

pub struct NonCentred<'a> {
    setup: &'a Setup<'a>,
    level: Level,
    layers: Vec<Layer<'a>>,
    pub start: Vec<f64>,
    subjects: Vec<Carried>,
}

impl<'a> NonCentred<'a> {
    pub fn new(setup: &'a Setup<'a>, level: &Level, subjects: &[Subject], stream: &mut Stream) -> Self {
        let (model, mut layers, mut start) = (setup.model, Vec::new(), Vec::new());
        let group = model
            .population
            .as_ref()
            .zip(level.group.as_ref())
            .map(|(p, group)| (&p.mean, &p.covariance, &group.mean, &group.covariance, 1));
        let blocks =
            model.blocks.as_ref().zip(level.blocks.as_ref()).map(|(b, level)| {
                (&b.trend, &b.covariance, &level.trend, &level.covariance, b.course.blocks())
            });
        for (locations, prior, values, covariance, repeats) in group.into_iter().chain(blocks) {
            let whole = repeats > 1 && !prior.is_diagonal() && stream.random_bool(WHOLE_FACTOR);
            let layer = Layer {
                first: start.len(),
                locations,
                prior,
                covariance: covariance.clone(),
                whole,
                repeats: repeats as f64,
            };
            start.extend(values);
            start.extend(if whole {
                layer.entries().map(|entry| covariance.factor()[entry]).collect()
            } else {
                covariance.sds()
            });
            layers.push(layer);
        }
        let mut target = Self { setup, level: level.clone(), layers, start, subjects: Vec::new() };
        target.subjects = model
            .units
            .iter()
            .zip(subjects)
            .map(|(unit, subject)| target.carried(unit.vector(&subject.local.position), subject.detail))
            .collect();
        target
    }

    fn carried(&self, vector: Vec<f64>, detail: Detail) -> Carried {
        let (model, start) = (self.setup.model, &self.start);
        let (offset, size) = (model.lasting_start(), model.pooled() - model.lasting_start());
        let lasting = |index: usize| {
            vec![(index, 1.0), (size + index, (vector[offset + index] - start[index]) / start[size + index])]
        };
        let (mut loadings, mut by_column) = (Vec::new(), vec![Vec::new(); model.pooled()]);
        if let Some(((blocks, level), layer)) =
            model.blocks.as_ref().zip(self.level.blocks.as_ref()).zip(self.layers.last())
        {
            let (course, noise) = (&blocks.course, blocks.noise(level, &vector));
            let scores = level
                .covariance
                .factor()
                .solve_lower_triangular_unchecked(&innovations(&noise, &level.persistence));
            for (at, (block, entry)) in (0..course.blocks()).cartesian_product(0..course.width).enumerate() {
                let terms = (0..course.powers.len())
                    .map(|term| (layer.first + term * course.width + entry, course.basis[(block, term)]));
                let sd = (!layer.whole)
                    .then(|| (layer.spread() + entry, noise[(entry, block)] / start[layer.spread() + entry]));
                loadings.push(
                    blocks
                        .lasting
                        .get(entry)
                        .into_iter()
                        .flat_map(|&place| lasting(place))
                        .chain(terms)
                        .chain(sd)
                        .collect(),
                );
                for column in (0..=entry).filter(|_| layer.whole) {
                    let kept = level.persistence.get(entry).filter(|_| block > 0).map_or(0.0, |kept| {
                        kept * by_column[at - course.width]
                            .get(column)
                            .map_or(0.0, |own: &(usize, f64)| own.1)
                    });
                    by_column[at].push((
                        layer.spread() + entry * (entry + 1) / 2 + column,
                        kept + scores[(column, block)],
                    ));
                }
            }
        }
        loadings.extend((0..size).map(lasting));
        Carried { vector, detail, loadings, by_column }
    }

    /// The log of the Jacobian from the level's coordinates to a position, up to a constant, and of the factor by
    /// which a subject's space has grown there.
    pub fn log_stretch(&self, position: &[f64]) -> (f64, f64) {
        let growth = |layer: &Layer<'_>| {
            0.5 * layer.repeats
                * (layer.covariance_at(position).log_determinant() - layer.covariance.log_determinant())
        };
        (
            self.layers.iter().map(|layer| layer.log_jacobian(position)).sum(),
            self.layers.iter().map(growth).sum(),
        )
    }

    pub fn level_at(&self, position: &[f64]) -> Level {
        let mut level = self.level.clone();
        let group = level.group.iter_mut().map(|group| (&mut group.mean, &mut group.covariance));
        let blocks = level.blocks.iter_mut().map(|blocks| (&mut blocks.trend, &mut blocks.covariance));
        for ((locations, covariance), layer) in group.chain(blocks).zip(&self.layers) {
            (*locations, *covariance) =
                (position[layer.first..layer.spread()].to_vec(), layer.covariance_at(position));
        }
        level
    }

    /// Where a subject's vector goes.
    pub fn carry(&self, position: &[f64], subject: usize) -> Vec<f64> {
        let (Carried { vector, loadings, by_column, .. }, change) =
            (&self.subjects[subject], difference(position, &self.start));
        let mut moved = vector.clone();
        for (value, loadings, by_column) in itertools::izip!(&mut moved, loadings, by_column) {
            *value +=
                loadings.iter().chain(by_column).map(|&(index, weight)| weight * change[index]).sum::<f64>();
        }
        moved
    }

    /// The target's precision under the stand-ins. It depends on the z-scores only, which do not move.
    pub fn metric(&self, stand_ins: &[StandIn]) -> Option<Factor> {
        let of_priors = |layer: &Layer<'_>| {
            let of_sds = layer.prior.sd_precisions();
            layer
                .locations
                .0
                .iter()
                .map(|law| law.bulk().1.powi(-2))
                .chain(layer.entries().map(|(row, _)| of_sds[row]))
                .collect_vec()
        };
        let mut precision = DMatrix::zeros(self.start.len(), self.start.len());
        for (stand_in, Carried { loadings, by_column, .. }) in stand_ins.iter().zip(&self.subjects) {
            for (row, column, value) in stand_in.precision.entries() {
                let value = if row == column { 0.5 * value } else { value };
                let mut add = |(&(a, left), &(b, right)): (&(usize, f64), &(usize, f64))| {
                    precision[(a, b)] += left * value * right
                };
                loadings[row].iter().cartesian_product(&loadings[column]).for_each(&mut add);
                by_column[row].iter().zip(&by_column[column]).for_each(add);
            }
        }
        Banded::from_dense(
            &(precision.transpose()
                + precision
                + Banded::diagonal(self.layers.iter().flat_map(of_priors).collect()).to_dense()),
        )
        .factor()
    }
}

impl Target for NonCentred<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let model = self.setup.model;
        self.layers.iter().for_each(|layer| layer.write_gradient(position, gradient));
        let likelihood = |unit: usize, (): &mut ()| {
            let (moved, mut slopes) = (self.carry(position, unit), vec![0.0; model.layout.size()]);
            (
                model.log_likelihood(
                    &model.units[unit].series,
                    self.subjects[unit].detail,
                    &moved,
                    Some(&mut slopes),
                ),
                slopes,
            )
        };
        let mut total = model.log_prior(&self.level_at(position)) - self.log_stretch(position).0;
        for ((log_likelihood, slopes), subject) in
            self.setup.each(&mut vec![(); self.subjects.len()], likelihood).into_iter().zip(&self.subjects)
        {
            total += log_likelihood;
            for (slope, loadings, by_column) in
                itertools::izip!(slopes, &subject.loadings, &subject.by_column)
            {
                loadings
                    .iter()
                    .chain(by_column)
                    .for_each(|&(index, weight)| gradient[index] += slope * weight);
            }
        }
        total
    }
}
