//! A subject's stand-in, in coordinates that straighten its ridge.
//!
//! Thresholds, start ranges and non-decision times trade off almost linearly, so on the scale of their logs a ridge bends,
//! and a subject that is carried in a straight line falls off it. Here each log is turned part of the way back, by a
//! Box-Cox map about the subject's centre. Far from there the map goes on linearly, so it covers the whole line.

use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::engine::stand_in::StandIn;
use crate::math::banded::Banded;
use crate::math::stats::{add_scaled, difference};
use crate::model::{Detail, Model};
use crate::population::Scatter;
use crate::prior::Link;
use crate::sampler::curvature;

/// The powers that are tried. Zero keeps the logs, and one would give the natural scale.
pub const POWERS: [f64; 3] = [0.0, 0.4, 0.8];
/// How far from the centre the map bends.
const REACH: f64 = 0.8;
/// A stand-in is fitted only to this many visits for each coordinate, or more.
const FEWEST_VISITS: usize = 3;
/// The error of a coarse likelihood is measured at this many of them.
const CHECKED: usize = 4;

/// A vector that warm-up came to, and the likelihood's gradient there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visit {
    vector: Vec<f64>,
    gradient: Vec<f64>,
}

impl Visit {
    pub fn new(model: &Model, unit: usize, detail: Detail, vector: Vec<f64>) -> Self {
        let mut gradient = vec![0.0; vector.len()];
        model.log_likelihood(&model.units[unit].series, detail, &vector, Some(&mut gradient));
        Self { vector, gradient }
    }
}

/// The map of one entry.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bend {
    centre: f64,
    power: f64,
    /// Where it ends, as straight distances from the centre.
    ends: [f64; 2],
}

impl Bend {
    fn new(centre: f64, power: f64) -> Self {
        let end = |distance: f64| if power == 0.0 { 0.0 } else { (power * distance).exp_m1() / power };
        Self { centre, power, ends: [-REACH, REACH].map(end) }
    }

    /// A value's straight coordinate, and the derivative of that by the value.
    pub fn straighten(self, value: f64) -> (f64, f64) {
        if self.power == 0.0 {
            return (value, 1.0);
        }
        let near = (value - self.centre).clamp(-REACH, REACH);
        let rate = (self.power * near).exp();
        (self.centre + (rate - 1.0) / self.power + rate * (value - self.centre - near), rate)
    }

    /// The value at a straight coordinate, its derivative, the log of that, and the derivative of the log.
    pub fn bend(self, straight: f64) -> [f64; 4] {
        if self.power == 0.0 {
            return [straight, 1.0, 0.0, 0.0];
        }
        let (distance, [low, high]) = (straight - self.centre, self.ends);
        let (near, rate) = (distance.clamp(low, high), 1.0 + self.power * distance.clamp(low, high));
        let (log_rate, curving) = (rate.ln(), if near == distance { -self.power / rate } else { 0.0 });
        [self.centre + log_rate / self.power + (distance - near) / rate, 1.0 / rate, -log_rate, curving]
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Straight {
    /// One for each pooled entry.
    pub bends: Vec<Bend>,
    /// Over the straight coordinates.
    pub stand_in: StandIn,
    /// The gradient of the true log likelihood less the coarse one's, by the vector.
    pub excess: Vec<f64>,
}

impl From<StandIn> for Straight {
    fn from(stand_in: StandIn) -> Self {
        let size = stand_in.centre.len();
        Self { bends: vec![Bend::new(0.0, 0.0); size], stand_in, excess: vec![0.0; size] }
    }
}

impl Straight {
    /// Regresses the gradient on the straight coordinates. Also returns the entropy of the normal law that fits the visits
    /// there, as a law of the vector, which is least where they are most nearly normal.
    pub fn fit(model: &Model, visits: &[Visit], power: f64) -> Option<(Self, f64)> {
        let (size, pooled) = (model.layout.size(), model.pooled());
        let middle = (visits.len() >= FEWEST_VISITS * size)
            .then(|| Scatter::of(size, visits.iter().map(|own| &own.vector)).mean())?;
        let bend = |at: usize| {
            Bend::new(middle[at], if at < pooled && model.link_of(at) == Link::Log { power } else { 0.0 })
        };
        let (mut bends, mut log_rates) = ((0..size).map(bend).collect_vec(), 0.0);
        // Each row is the straight coordinates, and then the gradient by them.
        let mut scatter = Scatter::new(2 * size);
        for Visit { vector, gradient } in visits {
            let (straight, rates): (Vec<_>, Vec<_>) =
                izip!(&bends, vector).map(|(bend, &own)| bend.straighten(own)).unzip();
            log_rates += rates.iter().map(|rate| rate.ln()).sum::<f64>();
            let slopes = gradient.iter().zip(rates).map(|(slope, rate)| slope / rate);
            scatter.add(&straight.into_iter().chain(slopes).collect_vec(), &vec![0.0; 2 * size], 1.0);
        }
        let (means, products) = (scatter.mean(), scatter.about_its_mean().products);
        let spreads = (0..pooled).map(|at| products[(at, at)].sqrt()).collect_vec();
        let factor = products.view((0, 0), (size, size)).into_owned().cholesky()?;
        let slopes: DMatrix<f64> =
            factor.solve(&products.view((0, size), (size, pooled))).rows(0, pooled).into();
        let precision =
            curvature::repaired(&(-0.5 * (slopes.transpose() + slopes)), &spreads, |own| own.max(0.0))?;
        let part = |means: &DVector<f64>, first: usize| means.as_slice()[first..][..pooled].to_vec();
        let stand_in = StandIn {
            precision: Banded::from_dense(&precision),
            centre: part(&means, 0),
            slope: part(&means, size),
        };
        bends.truncate(pooled);
        Some((
            Self { bends, stand_in, excess: vec![0.0; pooled] },
            0.5 * factor.ln_determinant() - log_rates / scatter.count,
        ))
    }

    /// Measures the excess at the last of some visits that were made with a coarse likelihood.
    pub fn correct(&mut self, model: &Model, unit: usize, visits: &[Visit]) {
        for Visit { vector, gradient } in visits.iter().rev().take(CHECKED) {
            let excess =
                difference(&Visit::new(model, unit, Detail::Exact, vector.clone()).gradient, gradient);
            if excess.iter().all(|slope| slope.is_finite()) {
                add_scaled(&mut self.excess, 1.0 / CHECKED as f64, &excess);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn a_bend_inverts_and_knows_its_derivatives() {
        for (power, straight) in POWERS.into_iter().cartesian_product([-9.0, -1.2, -0.5, 0.0, 4.0]) {
            let bend = Bend::new(-1.0, power);
            let [down, [value, slope, log_slope, curving], up] =
                [-1e-6, 0.0, 1e-6].map(|step| bend.bend(straight + step));
            let (back, rate) = bend.straighten(value);
            let found = [back, 1.0 / rate, (up[0] - down[0]) / 2e-6, slope.ln(), (up[2] - down[2]) / 2e-6];
            assert_relative_eq!(
                &found[..],
                &[straight, slope, slope, log_slope, curving][..],
                epsilon = 1e-7
            );
        }
    }
}
