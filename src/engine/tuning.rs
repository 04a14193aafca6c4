//! What a chain learns about one subject in warm-up: a normal stand-in for its likelihood, and a step size.
//!
//! The stand-in's precision is the likelihood's curvature, averaged over the posterior. Adding the group's
//! current precision gives a metric that follows the group level wherever it goes.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::Metric;
use super::stand_in::StandIn;
use super::subject::Conditional;
use crate::math::banded::{Banded, Factor, Gaussian};
use crate::math::interval::Interval;
use crate::math::stats::{add_scaled, difference};
use crate::model::relabelled;
use crate::sampler::step_size::StepSize;
use crate::sampler::{Point, curvature};

/// The least precision of a bounded coordinate, which is the log of a distance.
const LEAST_BOUNDED_PRECISION: f64 = 0.2;
const TARGET_ACCEPTANCE: f64 = 0.85;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tuning {
    /// The likelihood's precision over the unconstrained coordinates.
    information: Banded,
    /// The typical derivative of each entry of the vector by its coordinate.
    slopes: Vec<f64>,
    /// The vector at which the posterior is centred, and the group's pull away from there.
    centre: Vec<f64>,
    tension: Vec<f64>,
    pub step: StepSize,
    /// The mean duration of NUTS's trajectories, from which plain HMC takes its own.
    pub u_turn: Average,
    /// The mean probability with which the true likelihood accepts the coarse one's proposals.
    pub agreement: Average,
    probes: Option<Probes>,
}

/// A running mean that forgets.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Average(pub f64);

impl Average {
    pub fn add(&mut self, value: f64) {
        self.0 += 0.05 * (value - self.0);
    }
}

/// Sums over the points probed so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Probes {
    count: f64,
    information: DMatrix<f64>,
    squared_slopes: Vec<f64>,
    centre: Vec<f64>,
    tension: Vec<f64>,
}

impl Tuning {
    /// A first guess from the sizes that coefficients usually have.
    pub fn guess(target: &Conditional<'_>, position: &[f64]) -> Self {
        let (model, constrained) = (target.model, target.unit.constrain(position));
        let precision = |(index, bounds): (usize, &Interval)| match model.layout.slots.get(index) {
            Some(slot) if *bounds == Interval::REAL => {
                (0.5 * model.coefficients[slot.coefficient].start.width()).powi(-2)
            }
            _ => 4.0,
        };
        Self {
            information: Banded::diagonal(target.unit.bounds.iter().enumerate().map(precision).collect()),
            slopes: constrained.iter().map(|coordinate| coordinate.slope).collect(),
            centre: target.unit.vector(position),
            tension: vec![0.0; position.len()],
            step: StepSize::new((position.len() as f64).powf(-0.25), 2.0, TARGET_ACCEPTANCE),
            u_turn: Average(4.0),
            agreement: Average(1.0),
            probes: None,
        }
    }

    fn precision(&self, prior: &Gaussian, metric: Metric) -> Banded {
        let size = self.slopes.len();
        let mut precision = Banded::zeros(size, if metric == Metric::Dense { size } else { 0 });
        precision.add_rescaled(&self.information, |_| 1.0);
        precision.add_rescaled(&prior.precision, |index| self.slopes[index]);
        precision
    }

    /// The factor of the posterior's precision over the unconstrained coordinates.
    pub fn metric(&self, prior: &Gaussian, metric: Metric) -> Factor {
        let factor = |metric| self.precision(prior, metric).factor();
        factor(metric)
            .or_else(|| factor(Metric::Diagonal))
            .unwrap_or_else(|| Factor::identity(self.slopes.len()))
    }

    /// The stand-in over the first `size` entries of the vector.
    pub fn stand_in(&self, size: usize) -> StandIn {
        let mut precision = Banded::zeros(size, size);
        precision.add_rescaled(&self.information, |index| 1.0 / self.slopes[index]);
        StandIn { precision, centre: self.centre[..size].to_vec(), slope: self.tension[..size].to_vec() }
    }

    fn spreads(&self, prior: &Gaussian) -> Vec<f64> {
        let precision = self.precision(prior, Metric::Diagonal);
        (0..self.slopes.len()).map(|index| precision.get(index, index).powf(-0.5)).collect()
    }

    /// Measures the curvature at a point of the target. That takes one gradient for each coordinate.
    pub fn probe(&mut self, target: &Conditional<'_>, point: &Point) {
        let (prior, size) = (target.prior, point.position.len());
        let Some(mut information) = curvature::measure(target, point, &self.spreads(prior)) else { return };
        let slopes: Vec<f64> =
            target.unit.constrain(&point.position).iter().map(|coordinate| coordinate.slope).collect();
        for (row, column) in itertools::iproduct!(0..prior.size(), 0..prior.size()) {
            information[(row, column)] -= slopes[row] * slopes[column] * prior.precision.get(row, column);
        }
        // The gradient has mean zero, so a Newton step takes noise out of the centre and adds no bias.
        let mut step = point.gradient.clone();
        self.metric(prior, Metric::Dense).solve(&mut step);
        let mut centre = target.unit.vector(&point.position);
        centre
            .iter_mut()
            .zip(step.iter().zip(&self.slopes))
            .for_each(|(centre, (step, slope))| *centre += step * slope);

        let zeros = || vec![0.0; size];
        let probes = self.probes.get_or_insert_with(|| Probes {
            count: 0.0,
            information: DMatrix::zeros(size, size),
            squared_slopes: zeros(),
            centre: zeros(),
            tension: zeros(),
        });
        probes.count += 1.0;
        probes.information += information;
        probes.squared_slopes.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += slope * slope);
        add_scaled(&mut probes.tension, 1.0, &prior.precision.times(&difference(&centre, &prior.mean)));
        add_scaled(&mut probes.centre, 1.0, &centre);
    }

    /// Replaces the stand-in by the mean of the probes since the last call.
    pub fn adopt(&mut self, target: &Conditional<'_>) {
        let Some(probes) = self.probes.take() else { return };
        let mean = |sums: Vec<f64>| sums.into_iter().map(|sum| sum / probes.count).collect::<Vec<_>>();
        let least = |(index, bounds): (usize, &Interval)| match index.checked_sub(target.model.pooled()) {
            _ if *bounds != Interval::REAL => LEAST_BOUNDED_PRECISION,
            Some(own) => 0.5 * target.model.own_priors[own].bulk().1.powi(-2),
            None => 0.0,
        };
        let floor = Banded::diagonal(target.unit.bounds.iter().enumerate().map(least).collect()).to_dense();
        let excess = &probes.information / probes.count - &floor;
        let Some(excess) = curvature::repaired(&excess, &self.spreads(target.prior), |value| value.max(0.0))
        else {
            return;
        };
        self.information = Banded::from_dense(&(excess + floor));
        self.slopes =
            mean(probes.squared_slopes).into_iter().map(|square| square.sqrt().max(1e-100)).collect();
        (self.centre, self.tension) = (mean(probes.centre), mean(probes.tension));
    }

    pub fn relabel(&mut self, from: &[usize]) {
        let square = |matrix: &DMatrix<f64>| matrix.select_rows(from).select_columns(from);
        self.information = Banded::from_dense(&square(&self.information.to_dense()));
        let mut vectors = vec![&mut self.slopes, &mut self.centre, &mut self.tension];
        if let Some(probes) = &mut self.probes {
            probes.information = square(&probes.information);
            vectors.extend([&mut probes.squared_slopes, &mut probes.centre, &mut probes.tension]);
        }
        vectors.into_iter().for_each(|vector| *vector = relabelled(vector, from));
    }
}
