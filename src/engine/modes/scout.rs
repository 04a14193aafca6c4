//! Finding one subject's modes, and their shapes.

use itertools::Itertools;
use nalgebra::DVector;

use crate::engine::Metric;
use crate::engine::subject::{Conditional, Subject};
use crate::math::banded::Factor;
use crate::math::mixture::Part;
use crate::math::random::{self, Stream};
use crate::math::stats::{difference, dot};
use crate::sampler::hamiltonian::Hamiltonian;
use crate::sampler::step_size::StepSize;
use crate::sampler::{Point, Target, hmc, mode};

/// A climb ends within about this many posterior SDs of the top, and tops this close are one.
const TOLERANCE: f64 = 0.1;
const SAME_MODE: f64 = 2.0;
const MOST_MODES: usize = 10;
/// A mode whose Laplace evidence is this far below the best is left out.
const NEGLIGIBLE: f64 = 12.0;

/// The top that a position leads to, with the factor of the precision there.
fn measured(target: &Conditional<'_>, position: &[f64]) -> (Point, Factor) {
    let mut subject = Subject::new(target, &target.unit.vector(position));
    subject.climb(target, Vec::new(), TOLERANCE);
    (target.with_group(&subject.local), subject.tuning.metric(target.prior, Metric::Dense))
}

/// The Laplace approximations of the distinct modes that some starts lead to.
pub fn modes(target: &Conditional<'_>, starts: &[Vec<f64>]) -> Vec<Part> {
    let (metric, budget) = (measured(target, &starts[0]).1, 100 + 10 * starts[0].len());
    let points = starts.iter().map(|position| target.point(position.clone())).filter(Point::is_finite);
    let tops = points.map(|point| mode::climb(target, point, &metric, TOLERANCE, budget));
    let mut modes: Vec<(Point, Factor)> = Vec::new();
    let is_new = |top: &Point, modes: &[(Point, Factor)]| {
        let gaps =
            modes.iter().map(|(mode, metric)| metric.times_upper(&difference(&top.position, &mode.position)));
        gaps.into_iter().all(|gap| dot(&gap, &gap) > SAME_MODE * SAME_MODE)
    };
    for top in tops.sorted_by(|a, b| b.log_density.total_cmp(&a.log_density)) {
        if modes.first().is_none_or(|best| top.log_density > best.0.log_density - 2.0 * NEGLIGIBLE)
            && is_new(&top, &modes)
        {
            let found = measured(target, &top.position);
            modes.extend(is_new(&found.0, &modes).then_some(found));
        }
    }
    let height = |(top, metric): &(Point, Factor)| top.log_density - metric.log_determinant();
    modes.sort_by(|a, b| height(b).total_cmp(&height(a)));
    let kept = modes.iter().take(MOST_MODES).filter(|mode| height(mode) > height(&modes[0]) - NEGLIGIBLE);
    kept.map(|(top, metric)| Part {
        share: 1.0,
        centre: DVector::from_column_slice(&top.position),
        scale: metric.inverse(),
    })
    .collect()
}

/// Positions along a short chain, which follows a mode's ridges where its approximation does not.
pub fn wander(
    target: &Conditional<'_>,
    start: Vec<f64>,
    metric: &Factor,
    count: usize,
    stream: &mut Stream,
) -> Vec<Vec<f64>> {
    let (mut point, mut step) = (target.point(start), StepSize::new(0.55, 1.0, 0.75));
    let next = |_| {
        let step_size = step.get().max(0.05) * (0.6 + 0.6 * random::uniform(stream));
        let (end, transition) =
            hmc::step(&Hamiltonian { target, metric, step_size }, 1.5, point.clone(), stream);
        step.learn(transition.acceptance);
        point = end;
        point.position.clone()
    };
    (0..count).map(next).dedup().collect()
}
