//! A law that covers one subject's modes: a mixture over its positions, averaged over the namings of its states.
//!
//! Thresholds, drifts and times trade off along lines that are straight on their natural scale, and bent on the
//! log scale. Near zero it is the other way round. So the mixture is over the square roots of such parameters.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use crate::math::banded::Banded;
use crate::math::elementary::log_sum_exp;
use crate::math::interval::Interval;
use crate::math::mixture::{Mixture, Part};
use crate::math::random::Stream;
use crate::math::stats::permuted;
use crate::model::{Model, Unit};
use crate::prior::Link;

/// Parts are added freely up to the first number, and for a reason up to the second.
const USUAL_PARTS: usize = 16;
const MOST_PARTS: usize = 32;
/// A part is added for every so many points, for each coordinate.
const POINTS_FOR_A_PART: f64 = 14.0;
const EM_STEPS: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Cover {
    pub relabellings: Vec<Vec<usize>>,
    /// Whether each coordinate is a log.
    logs: Vec<bool>,
    mixture: Mixture,
}

impl Cover {
    /// From normal laws over positions.
    pub fn new(model: &Model, unit: &Unit, modes: Vec<Part>) -> Option<Self> {
        let is_log =
            |(at, bounds): (usize, &Interval)| model.link_of(at) == Link::Log && *bounds == Interval::REAL;
        let (logs, mixture) = (unit.bounds.iter().enumerate().map(is_log).collect(), Mixture::new(modes)?);
        let cover = Self { relabellings: model.layout.relabellings(), logs, mixture };
        let straightened = |part: &Part| {
            let centre = cover.straighten(part.centre.as_slice());
            let slopes = DMatrix::from_diagonal(&DVector::from_vec(cover.slopes(&centre)));
            Part {
                share: part.share,
                centre: DVector::from_vec(centre),
                scale: &slopes * &part.scale * &slopes,
            }
        };
        Some(Self {
            mixture: Mixture::new(cover.mixture.parts().iter().map(straightened).collect())?,
            ..cover
        })
    }

    fn straighten(&self, position: &[f64]) -> Vec<f64> {
        position.iter().zip(&self.logs).map(|(&x, &log)| if log { (0.5 * x).exp() } else { x }).collect()
    }

    /// It is not finite where a root is negative.
    fn bend(&self, straight: &[f64]) -> Vec<f64> {
        straight.iter().zip(&self.logs).map(|(&x, &log)| if log { 2.0 * x.ln() } else { x }).collect()
    }

    /// The derivative of each straightened coordinate by the position's.
    fn slopes(&self, straight: &[f64]) -> Vec<f64> {
        straight.iter().zip(&self.logs).map(|(&x, &log)| if log { 0.5 * x } else { 1.0 }).collect()
    }

    /// A position, which may not be finite.
    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        self.bend(&self.mixture.draw(stream))
    }

    /// The log of the density of [`Cover::draw`], summed over the namings of a position's states.
    pub fn log_density(&self, position: &[f64]) -> f64 {
        let straight = self.straighten(position);
        let namings =
            self.relabellings.iter().map(|from| self.mixture.log_density(&permuted(&straight, from)));
        let log_slopes = position
            .iter()
            .zip(&self.logs)
            .filter(|(_, log)| **log)
            .map(|(x, _)| 0.5 * x - std::f64::consts::LN_2);
        log_sum_exp(&namings.collect_vec()) + log_slopes.sum::<f64>()
    }

    /// The logs of the terms of that sum, for each part in each naming, up to a constant.
    pub fn log_terms(&self, position: &[f64]) -> Vec<f64> {
        let straight = self.straighten(position);
        self.relabellings.iter().flat_map(|from| self.mixture.log_terms(&permuted(&straight, from))).collect()
    }

    fn term(&self, index: usize) -> (&[usize], &Part) {
        let parts = self.mixture.parts();
        (&self.relabellings[index / parts.len()], &parts[index % parts.len()])
    }

    /// The position at a term's centre, and its precision there.
    pub fn shape(&self, term: usize) -> Option<(Vec<f64>, Banded)> {
        let (from, part) = self.term(term);
        let back = (0..from.len()).sorted_by_key(|&at| from[at]).collect_vec();
        let (centre, scale) =
            (permuted(part.centre.as_slice(), &back), part.scale.select_rows(&back).select_columns(&back));
        let slopes = DVector::from_vec(self.slopes(&centre));
        Some((
            self.bend(&centre),
            Banded::from_dense(&scale.cholesky()?.inverse().component_mul(&(&slopes * slopes.transpose()))),
        ))
    }

    /// Adds a part at a position, with the scale of the nearest.
    pub fn add_part(&mut self, position: &[f64]) -> Option<()> {
        if self.mixture.parts().len() >= MOST_PARTS {
            return None;
        }
        let (from, nearest) =
            self.term(self.log_terms(position).into_iter().position_max_by(f64::total_cmp)?);
        let centre = DVector::from_vec(permuted(&self.straighten(position), from));
        let part = Part { share: 0.05, centre, scale: 0.8 * &nearest.scale };
        self.mixture = Mixture::new([self.mixture.parts(), &[part]].concat())?;
        Some(())
    }

    /// Fits the mixture to weighted positions, with as many parts as they can bear.
    pub fn refit(&mut self, points: &[(Vec<f64>, f64)], stream: &mut Stream) -> Option<()> {
        let count = points.iter().map(|(_, weight)| weight).sum::<f64>();
        let affordable = (count / (POINTS_FOR_A_PART * self.logs.len() as f64)) as usize;
        for _ in self.mixture.parts().len()..affordable.min(USUAL_PARTS) {
            self.add_part(&points.choose(stream)?.0);
        }
        let points =
            points.iter().map(|(position, weight)| (self.straighten(position), *weight)).collect_vec();
        for _ in 0..EM_STEPS {
            self.mixture = self.mixture.refitted(&points, &self.relabellings)?;
        }
        Some(())
    }
}
