//! Everything above the subjects: the population, and the dynamics over blocks.
//!
//! Together they give the leading coordinates of each unit's vector one normal law.

use itertools::Itertools;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::dynamics::blocks::{self, Course};
use crate::error::{Result, error};
use crate::math::banded::{Banded, Gaussian};
use crate::math::random::{self, Stream};
use crate::math::stats::dot;
use crate::population::{Covariance, CovariancePrior, Group, LocationPrior, Scatter};

/// Dynamics over blocks, with their priors.
#[derive(Debug, Clone)]
pub struct Blocks {
    pub course: Course,
    pub labels: Vec<String>,
    /// The block of each row of the table.
    pub of_row: Vec<usize>,
    /// For each coefficient that moves, its place among the subject's lasting values. Empty if they have none.
    pub lasting: Vec<usize>,
    pub trend: LocationPrior,
    pub persistence: LocationPrior,
    pub covariance: CovariancePrior,
}

/// One value of the parameters of the dynamics over blocks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BlockLevel {
    pub trend: Vec<f64>,
    pub persistence: Vec<f64>,
    pub covariance: Covariance,
}

/// One value of all that the subjects share.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Level {
    pub group: Option<Group>,
    pub blocks: Option<BlockLevel>,
}

/// The law of each unit's pooled coordinates, before truncation.
pub struct Priors {
    /// That of a subject with no effects.
    pub base: Gaussian,
    /// Empty unless there are effects.
    own: Vec<Gaussian>,
}

impl Priors {
    pub fn of(&self, unit: usize) -> &Gaussian {
        self.own.get(unit).unwrap_or(&self.base)
    }
}

impl Blocks {
    /// The blocks that lie this far from a unit's lasting values and the trend, with a column for each.
    pub fn path(&self, trend: &[f64], lasting: &[f64], noise: &DMatrix<f64>) -> DMatrix<f64> {
        let mut path = self.course.trend(trend) + noise;
        self.lasting
            .iter()
            .enumerate()
            .for_each(|(entry, &place)| path.row_mut(entry).add_scalar_mut(lasting[place]));
        path
    }

    /// How far a unit's blocks lie from its lasting values and the trend.
    pub fn noise(&self, level: &BlockLevel, vector: &[f64]) -> DMatrix<f64> {
        let (path, lasting) = vector.split_at(self.course.size());
        let path = DMatrix::from_column_slice(self.course.width, self.course.blocks(), path);
        -self.path(&level.trend, lasting, &-path)
    }

    /// A Gibbs update of the covariance, the persistences and the trend.
    pub fn update(&self, level: &mut BlockLevel, vectors: &[Vec<f64>], stream: &mut Stream) {
        let course = &self.course;
        let noises = vectors.iter().map(|vector| self.noise(level, vector)).collect_vec();
        let mut scatter =
            Scatter { count: (vectors.len() * course.blocks()) as f64, ..Scatter::new(course.width) };
        noises
            .iter()
            .map(|noise| blocks::innovations(noise, &level.persistence))
            .for_each(|steps| scatter.products += &steps * steps.transpose());
        let conjugate = self.covariance.conjugate(&level.covariance, stream);
        self.covariance.update(&mut level.covariance, &scatter, conjugate, stream);

        let innovation = level.covariance.precision();
        if !level.persistence.is_empty() {
            let (precision, pull) = blocks::persistence_likelihood(&noises, &innovation);
            self.persistence.update(&mut level.persistence, &precision, pull.as_slice(), stream);
        }
        if !level.trend.is_empty() {
            let precision = course.precision(&innovation, &level.persistence);
            let direction = |index: usize| {
                course.direction(index % course.width, |block| course.basis[(block, index / course.width)])
            };
            let directions = (0..level.trend.len()).map(direction).collect_vec();
            let pulls = directions.iter().map(|direction| precision.times(direction)).collect_vec();
            let total = noises
                .iter()
                .fold(course.trend(&level.trend) * vectors.len() as f64, |total, noise| total + noise);
            let information = DMatrix::from_fn(pulls.len(), pulls.len(), |row, column| {
                vectors.len() as f64 * dot(&pulls[row], &directions[column])
            });
            self.trend.update(
                &mut level.trend,
                &information,
                &pulls.iter().map(|pull| dot(pull, total.as_slice())).collect_vec(),
                stream,
            );
        }
    }

    /// The joint law of the blocks and, after them, the lasting values.
    fn gaussian(&self, level: &BlockLevel, lasting: &Gaussian) -> Option<Gaussian> {
        let (course, start) = (&self.course, self.course.size());
        let path = course.precision(&level.covariance.precision(), &level.persistence);
        let mut precision = Banded::with_border(start + lasting.size(), path.bandwidth(), lasting.size());
        precision.add_rescaled(&path, |_| 1.0);
        precision.add_block(start, start, &lasting.precision.to_dense());
        let mut mean = course.trend(&level.trend);
        for (entry, &place) in self.lasting.iter().enumerate() {
            mean.row_mut(entry).add_scalar_mut(lasting.mean[place]);
            for (at, pull) in path.times(&course.direction(entry, |_| 1.0)).into_iter().enumerate() {
                precision.add(start + place, at, -pull);
                precision.add(start + place, start + self.lasting[at % course.width], pull);
            }
        }
        Gaussian::new([mean.as_slice(), &lasting.mean].concat(), precision)
    }

    /// A path about a subject's lasting values.
    pub fn draw_path(&self, level: &BlockLevel, lasting: &[f64], stream: &mut Stream) -> Vec<f64> {
        let scores = DMatrix::from_vec(
            self.course.width,
            self.course.blocks(),
            random::normals(stream, self.course.size()),
        );
        let noise = blocks::accumulated(level.covariance.factor() * scores, &level.persistence);
        self.path(&level.trend, lasting, &noise).as_slice().into()
    }
}

impl Model {
    /// Where in a unit's vector the population's coordinates begin.
    pub(crate) fn lasting_start(&self) -> usize {
        self.blocks.as_ref().map_or(0, |blocks| blocks.course.size())
    }

    pub(crate) fn has_level(&self) -> bool {
        self.population.is_some() || self.blocks.is_some()
    }

    /// Each unit's law.
    pub(crate) fn priors(&self, level: &Level) -> Result<Priors> {
        let (base, start) = (self.prior(level)?, self.lasting_start());
        let Some((population, group)) =
            self.population.as_ref().zip(level.group.as_ref()).filter(|_| self.has_effects())
        else {
            return Ok(Priors { base, own: Vec::new() });
        };
        let own = |unit: usize| {
            let (mut law, mut shift) = (base.clone(), vec![0.0; population.size()]);
            population.effects.shift(&group.effects, unit, 1.0, &mut shift);
            let of_block = |at: usize| {
                self.blocks
                    .as_ref()
                    .and_then(|own| own.lasting.get(at % own.course.width))
                    .map_or(0.0, |&place| shift[place])
            };
            law.mean
                .iter_mut()
                .zip((0..start).map(of_block).chain(shift.iter().copied()))
                .for_each(|(mean, shift)| *mean += shift);
            law
        };
        Ok(Priors { own: (0..self.units.len()).map(own).collect(), base })
    }

    /// The law of the pooled coordinates of a unit with no effects. It has none if nothing is shared.
    pub(crate) fn prior(&self, level: &Level) -> Result<Gaussian> {
        let lasting = level
            .group
            .as_ref()
            .map_or_else(|| Gaussian::new(Vec::new(), Banded::zeros(0, 0)), Group::gaussian);
        let whole = match self.blocks.as_ref().zip(level.blocks.as_ref()) {
            Some((blocks, level)) => lasting.and_then(|lasting| blocks.gaussian(level, &lasting)),
            None => lasting,
        };
        whole.ok_or_else(|| {
            error!("a covariance became singular")
                .help("use a diagonal covariance, or a prior that keeps it further from singular")
        })
    }

    pub(crate) fn draw_level(&self, stream: &mut Stream) -> Level {
        let group = self.population.as_ref().map(|population| population.draw_group(stream));
        let blocks = self.blocks.as_ref().map(|blocks| BlockLevel {
            trend: blocks.trend.draw(stream),
            persistence: blocks.persistence.draw(stream),
            covariance: blocks.covariance.draw(stream),
        });
        Level { group, blocks }
    }

    /// The log prior density of a level's [coordinates](Model::coordinates).
    pub(crate) fn log_prior(&self, level: &Level) -> f64 {
        let of_blocks = |(blocks, level): (&Blocks, &BlockLevel)| {
            blocks.trend.log_density(&level.trend)
                + blocks.persistence.log_density(&level.persistence)
                + blocks.covariance.log_density(&level.covariance)
        };
        let of_group = self
            .population
            .as_ref()
            .zip(level.group.as_ref())
            .map_or(0.0, |(population, group)| population.log_prior(group));
        of_group + self.blocks.as_ref().zip(level.blocks.as_ref()).map_or(0.0, of_blocks)
    }

    /// The log of the probability that truncation leaves to all subjects together.
    pub(crate) fn log_mass(&self, level: &Level) -> f64 {
        self.population
            .as_ref()
            .zip(level.group.as_ref())
            .map_or(0.0, |(population, group)| population.log_mass(group, self.units.len()))
    }

    /// A level as a point: means, trends and persistences as they are, and covariances by their coordinates.
    pub(crate) fn coordinates(&self, level: &Level) -> Vec<f64> {
        let mut point = Vec::new();
        if let Some((population, group)) = self.population.as_ref().zip(level.group.as_ref()) {
            point.extend(
                group
                    .mean
                    .iter()
                    .chain(&group.effects)
                    .copied()
                    .chain(population.covariance.coordinates(&group.covariance)),
            );
        }
        if let Some((blocks, level)) = self.blocks.as_ref().zip(level.blocks.as_ref()) {
            point.extend(
                level
                    .trend
                    .iter()
                    .chain(&level.persistence)
                    .copied()
                    .chain(blocks.covariance.coordinates(&level.covariance)),
            );
        }
        point
    }

    pub(crate) fn level_at(&self, coordinates: &[f64]) -> Level {
        let mut rest = coordinates.iter().copied();
        let mut take = |count: usize| rest.by_ref().take(count).collect_vec();

        let group = self.population.as_ref().map(|population| Group {
            mean: take(population.size()),
            effects: take(population.effects.all.len()),
            covariance: population.covariance.at(&take(population.covariance.law.coordinate_count())),
        });
        let blocks = self.blocks.as_ref().map(|blocks| BlockLevel {
            trend: take(blocks.trend.0.len()),
            persistence: take(blocks.persistence.0.len()),
            covariance: Covariance::from_coordinates(
                blocks.course.width,
                &take(blocks.covariance.law.coordinate_count()),
            ),
        });
        Level { group, blocks }
    }
}
