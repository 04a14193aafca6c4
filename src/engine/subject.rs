//! One subject's posterior given the group level, in unconstrained coordinates.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::tuning::Tuning;
use super::walks::Walker;
use crate::math::banded::Gaussian;
use crate::math::interval::Constrained;
use crate::math::stats::{add_scaled, permuted};
use crate::model::{Detail, Model, Unit};
use crate::sampler::{Point, Target, curvature};

/// The target of one unit's update.
#[derive(Clone, Copy)]
pub struct Conditional<'a> {
    pub model: &'a Model,
    pub unit: &'a Unit,
    pub detail: Detail,
    /// The law that the group level gives the leading coordinates. It has none if there is no group.
    pub prior: &'a Gaussian,
}

/// A chain's hold on one unit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Subject {
    /// The position, with all of the log density that does not depend on the group level. A change in
    /// the group therefore costs no likelihood.
    pub local: Point,
    /// The likelihood that `local` holds and that proposals are made with.
    pub detail: Detail,
    /// By how much the true log likelihood exceeds that one here, if known.
    pub excess: Option<f64>,
    pub tuning: Tuning,
    /// Under walks, the paths. `local` then only mirrors their vector.
    pub walker: Option<Walker>,
    /// How many times it moves in each of the chain's sweeps.
    pub repeats: usize,
}

impl Subject {
    pub fn new(target: &Conditional<'_>, vector: &[f64]) -> Self {
        let local = target.local(target.unit.position(vector));
        Self {
            tuning: Tuning::guess(target, &local.position),
            local,
            detail: target.detail,
            excess: None,
            walker: None,
            repeats: if target.model.walks.laws.is_empty() { 1 } else { 2 },
        }
    }

    /// Multiplies the work that it does in each of the chain's sweeps.
    pub fn hasten(&mut self, factor: f64, most: usize) {
        self.repeats = ((self.repeats as f64 * factor).round() as usize).clamp(1, most);
    }

    pub fn place(&mut self, local: Point, excess: Option<f64>) {
        (self.local, self.excess) = (local, excess);
    }

    pub fn excess(&mut self, target: &Conditional<'_>) -> f64 {
        *self.excess.get_or_insert_with(|| target.excess(&self.local))
    }

    /// Gives up the coarse likelihood.
    pub fn refine(&mut self, target: &Conditional<'_>) {
        self.detail = Detail::Exact;
        self.place(Conditional { detail: Detail::Exact, ..*target }.local(self.local.position.clone()), None);
    }

    /// Renames the states. If the tuning `follows` them, the sampler is the same in any labelling.
    pub fn relabel(&mut self, from: &[usize], follows: bool) {
        self.local.position = permuted(&self.local.position, from);
        self.local.gradient = permuted(&self.local.gradient, from);
        if follows {
            self.tuning.relabel(from);
        }
    }
}

impl Unit {
    pub(super) fn constrain(&self, position: &[f64]) -> Vec<Constrained> {
        self.bounds.iter().zip(position).map(|(bounds, &coordinate)| bounds.constrain(coordinate)).collect()
    }

    /// The unit's vector at a position.
    pub(super) fn vector(&self, position: &[f64]) -> Vec<f64> {
        self.bounds
            .iter()
            .zip(position)
            .map(|(bounds, &coordinate)| bounds.constrain(coordinate).value)
            .collect()
    }

    /// The position of a vector. It is not finite if the vector is out of bounds.
    pub(super) fn position(&self, vector: &[f64]) -> Vec<f64> {
        self.bounds.iter().zip(vector).map(|(bounds, &value)| bounds.unconstrain(value)).collect()
    }

    /// The part of a position's log density that does not depend on the group level.
    pub(super) fn log_own_density(&self, model: &Model, position: &[f64], detail: Detail) -> f64 {
        let vector = self.vector(position);
        model.log_likelihood(&self.series, detail, &vector, None)
            + model.log_own_priors(&vector)
            + self.log_jacobian(position)
    }

    pub(super) fn log_jacobian(&self, position: &[f64]) -> f64 {
        self.constrain(position).iter().map(|coordinate| coordinate.log_jacobian).sum()
    }
}

impl Conditional<'_> {
    /// The log prior density of a vector, before the population's truncation.
    pub fn log_prior(&self, vector: &[f64]) -> f64 {
        if !self.unit.surrounds(vector, 0..vector.len()) {
            return f64::NEG_INFINITY;
        }
        self.model.log_own_priors(vector) + self.prior.log_density(vector)
    }

    /// Roughly the prior's centre for one coordinate.
    pub fn prior_centre(&self, at: usize) -> f64 {
        self.prior.mean.get(at).copied().unwrap_or_else(|| self.model.prior_of(at).bulk().0)
    }

    /// Roughly the prior's precision for one coordinate.
    pub fn prior_precision(&self, at: usize) -> f64 {
        if at < self.prior.size() {
            self.prior.precision.get(at, at)
        } else {
            self.model.prior_of(at).bulk().1.powi(-2)
        }
    }

    /// The likelihood, the unit's own priors and the Jacobian, and the group's law too if `whole`.
    fn density(&self, position: &[f64], gradient: &mut [f64], whole: bool) -> f64 {
        let constrained = self.unit.constrain(position);
        let vector: Vec<f64> = constrained.iter().map(|coordinate| coordinate.value).collect();
        gradient.fill(0.0);
        if !self.unit.surrounds(&vector, 0..vector.len()) {
            return f64::NEG_INFINITY;
        }
        let mut total = self.model.log_likelihood(&self.unit.series, self.detail, &vector, Some(gradient));
        for (law, index) in self.model.own_priors.iter().zip(self.model.pooled()..) {
            let (log_density, slope) = law.log_density_with_slope(vector[index]);
            total += log_density;
            gradient[index] += slope;
        }
        if whole {
            total += self.prior.log_density_with(&vector, gradient);
        }
        for (slope, coordinate) in gradient.iter_mut().zip(&constrained) {
            *slope = *slope * coordinate.slope + coordinate.log_jacobian_slope;
            total += coordinate.log_jacobian;
        }
        total
    }

    /// Minus the Hessian, over one part's coordinates, of that part's likelihood. Each coordinate brings its
    /// `share` of the curvature that its own prior and its bounds add.
    pub fn curvature(
        &self,
        position: &[f64],
        part: usize,
        coordinates: &[usize],
        shares: &[f64],
        spreads: &[f64],
    ) -> Option<DMatrix<f64>> {
        let (start, mut pull) = (self.unit.vector(position), vec![0.0; position.len()]);
        self.prior.log_density_with(&start, &mut pull);
        let slopes = |own: &[f64], gradient: &mut [f64]| {
            let (mut vector, mut whole) = (start.clone(), vec![0.0; start.len()]);
            let constrained: Vec<_> = coordinates
                .iter()
                .zip(own)
                .map(|(&at, &coordinate)| self.unit.bounds[at].constrain(coordinate))
                .collect();
            coordinates.iter().zip(&constrained).for_each(|(&at, coordinate)| vector[at] = coordinate.value);
            let value =
                self.model.log_likelihood(self.unit.part(part), self.detail, &vector, Some(&mut whole));
            for ((slope, &at), coordinate) in gradient.iter_mut().zip(coordinates).zip(&constrained) {
                let prior = at
                    .checked_sub(self.model.pooled())
                    .map_or(pull[at], |own| self.model.own_priors[own].log_density_with_slope(vector[at]).1);
                *slope = whole[at] * coordinate.slope
                    + shares[at] * (prior * coordinate.slope + coordinate.log_jacobian_slope);
            }
            value
        };
        let pick = |values: &[f64]| coordinates.iter().map(|&at| values[at]).collect::<Vec<_>>();
        curvature::measure(&slopes, &slopes.point(pick(position)), &pick(spreads))
    }

    /// The part of the density that does not depend on the group level, at a position.
    pub fn local(&self, position: Vec<f64>) -> Point {
        (|position: &[f64], gradient: &mut [f64]| self.density(position, gradient, false)).point(position)
    }

    /// The log density alone.
    pub fn value(&self, position: &[f64]) -> f64 {
        self.unit.log_own_density(self.model, position, self.detail)
            + self.prior.log_density(&self.unit.vector(position))
    }

    /// A point of this target with no gradient, for a kernel that reads none.
    pub fn without_gradient(&self, position: Vec<f64>) -> Point {
        Point { log_density: self.value(&position), gradient: vec![0.0; position.len()], position }
    }

    /// By how much the true log likelihood exceeds this target's at a local point.
    pub fn excess(&self, local: &Point) -> f64 {
        if self.detail == Detail::Exact {
            0.0
        } else {
            self.unit.log_own_density(self.model, &local.position, Detail::Exact) - local.log_density
        }
    }

    fn add_group(&self, mut point: Point, sign: f64) -> Point {
        let constrained = self.unit.constrain(&point.position);
        let vector: Vec<f64> = constrained.iter().map(|coordinate| coordinate.value).collect();
        let mut pull = vec![0.0; vector.len()];
        point.log_density += sign * self.prior.log_density_with(&vector, &mut pull);
        pull.iter_mut().zip(&constrained).for_each(|(pull, coordinate)| *pull *= coordinate.slope);
        add_scaled(&mut point.gradient, sign, &pull);
        point
    }

    /// A local point as a point of this target.
    pub fn with_group(&self, local: &Point) -> Point {
        self.add_group(local.clone(), 1.0)
    }

    /// A point of this target as a local point.
    pub fn without_group(&self, point: Point) -> Point {
        self.add_group(point, -1.0)
    }
}

impl Target for Conditional<'_> {
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        self.density(position, gradient, true)
    }

    fn has_walls(&self) -> bool {
        self.model.has_walls
    }
}
