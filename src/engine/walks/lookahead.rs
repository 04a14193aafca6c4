//! Where the walks must be, to suit the trials to come.
//!
//! A filter that knows only the past is lost when a fast response needs a non-decision time that would have had to
//! start falling many trials before. A walk's law is the same backwards, so a filter that runs from the last trial
//! to the first says where it must be. Each trial keeps that filter's mean and covariance, under heavy tails.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use super::cloud::{Cloud, Filter};
use crate::dynamics::walks::Path;
use crate::math::lanes::*;
use crate::math::mixture::{Mixture, Part};
use crate::math::random::Stream;
use crate::math::stats::{add_scaled, dot, total};

/// The share of the particles that ignores the look-ahead. It bounds the weights, and keeps the filter's own bulk.
const UNGUIDED: f64 = 0.25;
const PILOT_PARTICLES: usize = 3000;

pub struct Lookahead {
    /// The paths that wander.
    members: Vec<usize>,
    /// For each trial, the members' law given it and all later ones, and the inverse of its scale's root.
    laws: Vec<Option<(Part, DMatrix<f64>)>>,
}

impl Lookahead {
    /// Runs a filter backwards, forwards and backwards again, each time guided by the last.
    pub fn fit(filter: Filter<'_>, stream: &mut Stream) -> Self {
        let walks = &filter.target.model.walks.laws;
        let members = walks.iter().positions(|walk| walk.wanders()).collect_vec();
        let steps =
            DVector::from_vec(members.iter().map(|&own| walks[own].sd(filter.vector).powi(2)).collect());
        let law_of = |cloud: &Cloud| {
            let centre = DVector::from_vec(
                members.iter().map(|&own| dot(&cloud.weights, &cloud.particles[own].values)).collect(),
            );
            let deviations = DMatrix::from_fn(cloud.weights.len(), members.len(), |row, at| {
                cloud.weights[row].sqrt() * (cloud.particles[members[at]].values[row] - centre[at])
            });
            let scale = 1.2 * deviations.tr_mul(&deviations) + DMatrix::from_diagonal(&steps);
            let inverse = scale.clone().cholesky()?.unpack().try_inverse()?;
            Some((Part { share: 1.0, centre, scale }, inverse))
        };
        let mut last = None;
        for reversed in [true, false, true].into_iter().filter(|_| !members.is_empty()) {
            let mut laws = vec![None; filter.trials];
            Filter { reversed, lookahead: last.as_ref(), count: PILOT_PARTICLES, ..filter }
                .run(stream, |trial, cloud| laws[trial] = law_of(cloud));
            last = Some(Self { members: members.clone(), laws });
        }
        last.unwrap_or(Self { members, laws: Vec::new() })
    }

    pub fn law_at(&self, trial: usize) -> Option<Mixture> {
        Mixture::new(vec![self.laws.get(trial)?.as_ref()?.0.clone()])
    }

    /// Turns the weights of particles that are about to take a trial into their chances of being resampled.
    pub fn tilt(&self, trial: usize, particles: &[Path], weights: &mut [f64]) {
        let Some(Some((law, inverse))) = self.laws.get(trial) else { return };
        let (mut suits, mut standard) = (vec![1.0; weights.len()], vec![0.0; weights.len()]);
        dispatch!(level(), _simd => {
            for row in 0..self.members.len() {
                standard.fill(-inverse.row(row).tr_dot(&law.centre));
                (0..=row).for_each(|at| add_scaled(&mut standard, inverse[(row, at)], &particles[self.members[at]].values));
                suits.iter_mut().zip(&standard).for_each(|(base, z)| *base += 0.1 * z * z);
            }
            suits.iter_mut().zip(&*weights).for_each(|(suit, weight)| *suit = weight / (suit.powi(2) * suit.powi(4)));
            let scale = (1.0 - UNGUIDED) / total(&suits);
            if scale.is_finite() {
                weights.iter_mut().zip(&suits).for_each(|(weight, suit)| *weight = UNGUIDED * *weight + scale * suit);
            }
        });
    }
}
