//! The posterior of the shared means and SDs, given the correlations and each subject's z-scores.
//!
//! This is the non-centred step of Yu and Meng's (2011) interweaving. It uses the likelihood's own gradient,
//! so it can follow a ridge that bends. The SDs are on their natural scale and may change sign, which turns
//! the z-scores over; an SD near zero is then an ordinary point, not the neck of a funnel.

use itertools::Itertools;

use super::chain::Setup;
use super::stand_in::StandIn;
use super::subject::Subject;
use crate::math::banded::{Banded, Factor};
use crate::math::stats::difference;
use crate::model::{Detail, Level, Model};
use crate::population::{Covariance, CovariancePrior, LocationPrior, Scatter};
use crate::sampler::Target;

/// The population, or the dynamics over blocks. Its part of a position is its locations, then its SDs.
struct Layer<'a> {
    first: usize,
    locations: &'a LocationPrior,
    prior: &'a CovariancePrior,
    covariance: Covariance,
    /// How many of a subject's vectors it has.
    repeats: f64,
}

impl Layer<'_> {
    fn sds(&self) -> std::ops::Range<usize> {
        self.first + self.locations.0.len()..self.first + self.locations.0.len() + self.prior.size()
    }
}

/// For each pooled coordinate of a subject's vector, the entries of a position that move it, and by how much.
type Loadings = Vec<Vec<(usize, f64)>>;

pub struct NonCentred<'a> {
    setup: &'a Setup<'a>,
    level: Level,
    layers: Vec<Layer<'a>>,
    pub start: Vec<f64>,
    subjects: Vec<(Vec<f64>, Loadings, Detail)>,
}

fn loadings(model: &Model, level: &Level, start: &[f64], vector: &[f64]) -> Loadings {
    let (offset, size) = (model.lasting_start(), model.pooled() - model.lasting_start());
    let lasting = |index: usize| {
        vec![(index, 1.0), (size + index, (vector[offset + index] - start[index]) / start[size + index])]
    };
    let mut loadings = Loadings::new();
    if let Some((blocks, level)) = model.blocks.as_ref().zip(level.blocks.as_ref()) {
        let (course, noise) = (&blocks.course, blocks.noise(level, vector));
        for (block, entry) in (0..course.blocks()).cartesian_product(0..course.width) {
            let terms = (0..course.powers.len())
                .map(|term| (2 * size + term * course.width + entry, course.basis[(block, term)]));
            let sd = 2 * size + level.trend.len() + entry;
            let shared = blocks.lasting.get(entry).into_iter().flat_map(|&place| lasting(place));
            loadings.push(shared.chain(terms).chain([(sd, noise[(entry, block)] / start[sd])]).collect());
        }
    }
    loadings.into_iter().chain((0..size).map(lasting)).collect()
}

impl<'a> NonCentred<'a> {
    pub fn new(setup: &'a Setup<'a>, level: &Level, subjects: &[Subject]) -> Self {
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
            layers.push(Layer {
                first: start.len(),
                locations,
                prior,
                covariance: covariance.clone(),
                repeats: repeats as f64,
            });
            start.extend(values.iter().copied().chain(covariance.sds()));
        }
        let vectors = model
            .units
            .iter()
            .zip(subjects)
            .map(|(unit, subject)| (unit.vector(&subject.local.position), subject.detail));
        let subjects = vectors
            .map(|(vector, detail)| (vector.clone(), loadings(model, level, &start, &vector), detail))
            .collect();
        Self { setup, level: level.clone(), layers, start, subjects }
    }

    fn stretches(&self, layer: &Layer<'_>, position: &[f64]) -> Vec<f64> {
        layer.sds().map(|index| position[index] / self.start[index]).collect()
    }

    /// The log of the factors by which the SDs grow, and of that by which a subject's space does.
    pub fn log_stretch(&self, position: &[f64]) -> (f64, f64) {
        let of = |layer: &Layer<'_>| {
            self.stretches(layer, position).into_iter().map(|stretch| stretch.abs().ln()).sum::<f64>()
        };
        (self.layers.iter().map(of).sum(), self.layers.iter().map(|layer| layer.repeats * of(layer)).sum())
    }

    pub fn level_at(&self, position: &[f64]) -> Level {
        let mut level = self.level.clone();
        let group = level.group.iter_mut().map(|group| (&mut group.mean, &mut group.covariance));
        let blocks = level.blocks.iter_mut().map(|blocks| (&mut blocks.trend, &mut blocks.covariance));
        for ((locations, covariance), layer) in group.chain(blocks).zip(&self.layers) {
            *locations = position[layer.first..layer.sds().start].to_vec();
            *covariance = layer.covariance.rescaled(&self.stretches(layer, position));
        }
        level
    }

    /// Where a subject's vector goes.
    pub fn carry(&self, position: &[f64], subject: usize) -> Vec<f64> {
        let ((vector, loadings, _), change) = (&self.subjects[subject], difference(position, &self.start));
        let moved = |(at, value): (usize, &f64)| {
            value
                + loadings
                    .get(at)
                    .into_iter()
                    .flatten()
                    .map(|&(index, weight)| weight * change[index])
                    .sum::<f64>()
        };
        vector.iter().enumerate().map(moved).collect()
    }

    /// The target's precision under the stand-ins. It depends on the z-scores only, which do not move.
    pub fn metric(&self, stand_ins: &[StandIn]) -> Option<Factor> {
        let of_priors = |layer: &Layer<'_>| {
            layer
                .locations
                .0
                .iter()
                .map(|law| law.bulk().1.powi(-2))
                .chain(layer.prior.sd_precisions())
                .collect_vec()
        };
        let mut precision = Banded::diagonal(self.layers.iter().flat_map(of_priors).collect()).to_dense();
        for (stand_in, (_, loadings, _)) in stand_ins.iter().zip(&self.subjects) {
            for (row, column, value) in stand_in.precision.entries() {
                for (&(a, left), &(b, right)) in loadings[row].iter().cartesian_product(&loadings[column]) {
                    precision[(a, b)] += left * value * right;
                    precision[(b, a)] += if row == column { 0.0 } else { left * value * right };
                }
            }
        }
        Banded::from_dense(&precision).factor()
    }
}

impl Target for NonCentred<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let model = self.setup.model;
        for layer in &self.layers {
            for (law, index) in layer.locations.0.iter().zip(layer.first..) {
                gradient[index] = law.log_density_with_slope(position[index]).1;
            }
            let covariance = layer.covariance.rescaled(&self.stretches(layer, position));
            for (index, by_log_sd) in
                layer.sds().zip(layer.prior.gradient(&covariance, &Scatter::new(layer.prior.size())))
            {
                gradient[index] = (by_log_sd - 1.0) / position[index];
            }
        }
        let likelihood = |unit: usize, (): &mut ()| {
            let (moved, mut slopes) = (self.carry(position, unit), vec![0.0; model.layout.size()]);
            (
                model.log_likelihood(
                    &model.units[unit].series,
                    self.subjects[unit].2,
                    &moved,
                    Some(&mut slopes),
                ),
                slopes,
            )
        };
        let mut total = model.log_prior(&self.level_at(position)) - self.log_stretch(position).0;
        for ((log_likelihood, slopes), (_, loadings, _)) in
            self.setup.each(&mut vec![(); self.subjects.len()], likelihood).into_iter().zip(&self.subjects)
        {
            total += log_likelihood;
            for (slope, loading) in slopes.iter().zip(loadings) {
                loading.iter().for_each(|&(index, weight)| gradient[index] += slope * weight);
            }
        }
        total
    }
}
