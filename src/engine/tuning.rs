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
use crate::math::stats::{add_scaled, difference, permuted};
use crate::model::Model;
use crate::sampler::step_size::StepSize;
use crate::sampler::{Point, curvature};

/// The least precision of a bounded coordinate, which is the log of a distance.
const LEAST_BOUNDED_PRECISION: f64 = 0.2;
const TARGET_ACCEPTANCE: f64 = 0.85;
/// Under a metric that fits, a smooth posterior takes steps far longer than this.
const SHORTEST_STEP: f64 = 0.02;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tuning {
    /// The likelihood's precision over the unconstrained coordinates.
    information: Banded,
    /// The typical derivative of each entry of the vector by its coordinate.
    pub slopes: Vec<f64>,
    /// The vector at which the posterior is centred, and the group's pull away from there.
    centre: Vec<f64>,
    tension: Vec<f64>,
    pub step: StepSize,
    /// How far local particles reach.
    pub reach: StepSize,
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
    /// One matrix for each part of the likelihood.
    information: Vec<DMatrix<f64>>,
    squared_slopes: Vec<f64>,
    position: Vec<f64>,
    tension: Vec<f64>,
}

/// Zeros in the shape of a unit's posterior precision.
fn shaped(model: &Model) -> Banded {
    let size = model.layout.size();
    model.blocks.as_ref().map_or_else(
        || Banded::zeros(size, size),
        |blocks| {
            let bandwidth = blocks.course.bandwidth(!blocks.persistence.0.is_empty());
            Banded::with_border(size, bandwidth, size - blocks.course.size())
        },
    )
}

/// For each coordinate, one over the number of parts that it is in.
fn shares(size: usize, parts: &[Vec<usize>]) -> Vec<f64> {
    let mut counts = vec![0.0f64; size];
    parts.iter().flatten().for_each(|&at| counts[at] += 1.0);
    counts.into_iter().map(|count| 1.0 / count.max(1.0)).collect()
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
        let mut information = shaped(model);
        target
            .unit
            .bounds
            .iter()
            .enumerate()
            .map(precision)
            .enumerate()
            .for_each(|(index, value)| information.add(index, index, value));
        Self {
            information,
            slopes: constrained.iter().map(|coordinate| coordinate.slope).collect(),
            centre: target.unit.vector(position),
            tension: vec![0.0; position.len()],
            step: StepSize::new((position.len() as f64).powf(-0.25), 2.0, TARGET_ACCEPTANCE),
            reach: StepSize::new(0.6, 1.0, 0.7),
            u_turn: Average(4.0),
            agreement: Average(1.0),
            probes: None,
        }
    }

    /// Whether the step size has collapsed, as it does where a non-decision time all but touches some RTs.
    pub fn is_jagged(&self) -> bool {
        self.step.get() < SHORTEST_STEP
    }

    fn precision(&self, prior: &Gaussian, metric: Metric) -> Banded {
        let mut precision = if metric == Metric::Dense {
            self.information.clone().scaled(0.0)
        } else {
            Banded::zeros(self.slopes.len(), 0)
        };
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
        let mut precision = if size == self.slopes.len() {
            self.information.clone().scaled(0.0)
        } else {
            Banded::zeros(size, size)
        };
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
        let (parts, spreads) = (target.model.layout.parts(), self.spreads(prior));
        let shares = shares(size, &parts);
        let measure = |(part, coordinates): (usize, &Vec<usize>)| {
            target.curvature(&point.position, part, coordinates, &shares, &spreads)
        };
        let Some(information) = parts.iter().enumerate().map(measure).collect::<Option<Vec<_>>>() else {
            return;
        };
        let slopes = target.unit.constrain(&point.position).into_iter().map(|coordinate| coordinate.slope);
        // The gradient has mean zero, so a Newton step takes noise out of the centre.
        let mut step = point.gradient.clone();
        self.metric(prior, Metric::Dense).solve(&mut step);
        step.iter_mut()
            .zip(&target.unit.bounds)
            .filter(|(_, bounds)| **bounds != Interval::REAL)
            .for_each(|(step, _)| *step = step.clamp(-2.0, 2.0));
        let mut centre = target.unit.vector(&point.position);
        centre
            .iter_mut()
            .zip(step.iter().zip(&self.slopes))
            .for_each(|(centre, (step, slope))| *centre += step * slope);

        let zeros = || vec![0.0; size];
        let probes = self.probes.get_or_insert_with(|| Probes {
            count: 0.0,
            information: information.iter().map(|part| part * 0.0).collect(),
            squared_slopes: zeros(),
            position: zeros(),
            tension: zeros(),
        });
        probes.count += 1.0;
        probes.information.iter_mut().zip(information).for_each(|(sum, part)| *sum += part);
        probes.squared_slopes.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += slope * slope);
        add_scaled(&mut probes.tension, 1.0, &prior.precision.times(&difference(&centre, &prior.mean)));
        add_scaled(&mut probes.position, 1.0, &point.position);
        add_scaled(&mut probes.position, 1.0, &step);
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
        let (floor, spreads): (Vec<f64>, _) =
            (target.unit.bounds.iter().enumerate().map(least).collect(), self.spreads(target.prior));
        let (parts, mut information) = (target.model.layout.parts(), shaped(target.model));
        let shares = shares(floor.len(), &parts);
        floor.iter().enumerate().for_each(|(at, &value)| information.add(at, at, value));
        for (coordinates, sum) in parts.iter().zip(&probes.information) {
            let mut excess = sum / probes.count;
            coordinates
                .iter()
                .enumerate()
                .for_each(|(own, &at)| excess[(own, own)] -= shares[at] * floor[at]);
            let spreads: Vec<f64> = coordinates.iter().map(|&at| spreads[at]).collect();
            let Some(excess) = curvature::repaired(&excess, &spreads, |value| value.max(0.0)) else { return };
            for ((a, &row), (b, &column)) in
                itertools::iproduct!(coordinates.iter().enumerate(), coordinates.iter().enumerate())
            {
                information.add(row, column, excess[(a, b)]);
            }
        }
        self.information = information;
        self.slopes =
            mean(probes.squared_slopes).into_iter().map(|square| square.sqrt().max(1e-100)).collect();
        (self.centre, self.tension) = (target.unit.vector(&mean(probes.position)), mean(probes.tension));
    }

    pub fn relabel(&mut self, from: &[usize]) {
        let square = |matrix: &DMatrix<f64>| matrix.select_rows(from).select_columns(from);
        self.information = Banded::from_dense(&square(&self.information.to_dense()));
        let mut vectors = vec![&mut self.slopes, &mut self.centre, &mut self.tension];
        if let Some(probes) = &mut self.probes {
            probes.information.iter_mut().for_each(|part| *part = square(part));
            vectors.extend([&mut probes.squared_slopes, &mut probes.position, &mut probes.tension]);
        }
        vectors.into_iter().for_each(|vector| *vector = permuted(vector, from));
    }
}
