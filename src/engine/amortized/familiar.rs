//! Whether a series is like those that a network was trained on.
//!
//! A series is summed up by a few statistics. It is strange if one of its quantiles is beyond those of nearly all
//! simulated series, or if it is far from its nearest neighbours among them. Together these flag about 1% of the
//! model's own series.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::inputs::{Coding, Design};
use super::lesson::MOST_MISSING;
use crate::data::Outcome;
use crate::math::stats::{mean, quantile, sorted};

/// The quantiles whose own values are checked.
const SHARES: [f64; 3] = [0.05, 0.5, 0.95];
/// The share of simulated series that each end of each quantile's range flags, and the share that distance does.
const BEYOND: f64 = 0.001;
const FAR: f64 = 0.005;
const NEIGHBOUR: usize = 4;

/// The quantiles of a series' numbers, and its statistics.
pub struct Digest([f64; 3], Vec<f64>);

impl Digest {
    /// `None` unless it has a number.
    pub fn of(coding: &Coding, design: &Design, outcomes: &[Outcome]) -> Option<Self> {
        let numbers = outcomes.iter().filter_map(|&outcome| coding.tamed(outcome)).collect_vec();
        let change =
            numbers.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum::<f64>() / numbers.len() as f64;
        let numbers = sorted(numbers);
        let (least, most, quantiles @ [low, middle, high]) =
            (*numbers.first()?, *numbers.last()?, SHARES.map(|share| quantile(&numbers, share)));
        let gaps =
            [low - least, middle - low, high - middle, most - high, change].map(|gap| (gap + 0.02).ln());
        let recorded = outcomes
            .iter()
            .filter(|&&outcome| outcome != Outcome::Missing)
            .map(|outcome| outcome.response().map(|own| design.ranks[own]))
            .collect_vec();
        let share = |rank: usize| {
            recorded.iter().filter(|&&own| own == Some(rank)).count() as f64 / recorded.len() as f64
        };
        Some(Self(
            quantiles,
            [middle].into_iter().chain(gaps).chain((0..design.ranks.len()).map(share)).collect(),
        ))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Familiar {
    ranges: [[f64; 2]; 3],
    /// The rows of the matrix that makes the statistics uncorrelated, and the simulated series after it.
    whitening: Vec<Vec<f64>>,
    neighbours: Vec<Vec<f32>>,
    farthest: f64,
}

impl Familiar {
    pub fn new(digests: &[Digest]) -> Option<Self> {
        let size = digests.first()?.1.len();
        let centre = DVector::from_fn(size, |at, _| mean(&digests.iter().map(|own| own.1[at]).collect_vec()));
        let centred = DMatrix::from_fn(digests.len(), size, |row, at| digests[row].1[at] - centre[at]);
        let covariance =
            centred.tr_mul(&centred) / digests.len() as f64 + DMatrix::identity(size, size) * 1e-3;
        let whitening = covariance.cholesky()?.l().try_inverse()?;
        let range = |at: usize| {
            let values = sorted(digests.iter().map(|own| own.0[at]).collect());
            [BEYOND, 1.0 - BEYOND].map(|share| quantile(&values, share))
        };
        let whitening = whitening.row_iter().map(|row| row.iter().copied().collect()).collect();
        let mut familiar =
            Self { ranges: std::array::from_fn(range), whitening, neighbours: Vec::new(), farthest: 0.0 };
        familiar.neighbours = digests.iter().map(|digest| familiar.whitened(digest)).collect();
        // Each of these is its own nearest neighbour.
        let distances =
            familiar.neighbours.par_iter().map(|point| familiar.distance(point, NEIGHBOUR + 1)).collect();
        Some(Self { farthest: quantile(&sorted(distances), 1.0 - FAR), ..familiar })
    }

    fn whitened(&self, digest: &Digest) -> Vec<f32> {
        self.whitening
            .iter()
            .map(|row| row.iter().zip(&digest.1).map(|(weight, value)| weight * value).sum::<f64>() as f32)
            .collect()
    }

    fn distance(&self, point: &[f32], rank: usize) -> f64 {
        let squares = self
            .neighbours
            .iter()
            .map(|other| other.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum::<f32>());
        squares.k_smallest_by(rank, f32::total_cmp).next_back().map_or(f64::INFINITY, f64::from)
    }

    /// What is strange about a series, if anything is.
    pub fn doubt(&self, coding: &Coding, design: &Design, outcomes: &[Outcome]) -> Option<String> {
        let missing = outcomes.iter().filter(|&&outcome| outcome == Outcome::Missing).count() as f64;
        let Some(digest) =
            Digest::of(coding, design, outcomes).filter(|_| missing <= MOST_MISSING * outcomes.len() as f64)
        else {
            return Some("too few of its trials have an outcome".into());
        };
        let [numbers, less, more] = if design.ranks.is_empty() {
            ["numbers", "lower", "higher"]
        } else {
            ["RTs", "shorter", "longer"]
        };
        let beyond = digest.0.iter().zip(self.ranges).find_map(|(&value, [low, high])| {
            (value < low).then_some(less).or((value > high).then_some(more))
        });
        match beyond {
            Some(how) => Some(format!("its {numbers} are {how} than those of nearly all simulated series")),
            None => (self.distance(&self.whitened(&digest), NEIGHBOUR) > self.farthest)
                .then(|| "its outcomes are unlike those of the simulated series".into()),
        }
    }
}
