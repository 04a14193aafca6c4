//! Climbing to a mode with L-BFGS.

use std::cell::RefCell;

use argmin::core::{CostFunction, Error, Executor, Gradient};
use argmin::solver::linesearch::BacktrackingLineSearch;
use argmin::solver::linesearch::condition::ArmijoCondition;
use argmin::solver::quasinewton::LBFGS;
use argmin_math::*;

use super::{Point, Target};
use crate::math::banded::Factor;
use crate::math::stats::{add_scaled, dot};

/// Climbs from a finite point until the gradient's length under `metric` is below `tolerance`, or `budget`
/// evaluations are spent. Returns the best point seen.
pub fn climb(target: &dyn Target, start: Point, metric: &Factor, tolerance: f64, budget: usize) -> Point {
    let search = RefCell::new(Search { best: start.clone(), last: None, left: budget });
    // A failed line search ends one run; the next forgets the curvature that misled it.
    loop {
        let origin = search.borrow().best.clone();
        let slope = steepness(&origin, metric);
        if slope < tolerance || search.borrow().left == 0 {
            return origin;
        }
        // Scaled so that the first step is at most one unit long.
        let problem =
            Problem { target, metric, origin: &origin.position, unit: slope.max(1.0), search: &search };
        let _ = problem.solve(tolerance);
        if search.borrow().best.log_density <= origin.log_density + 1e-3 * tolerance * tolerance {
            return search.into_inner().best;
        }
    }
}

/// The length of the gradient under a metric.
pub fn steepness(point: &Point, metric: &Factor) -> f64 {
    let mut slope = point.gradient.clone();
    metric.solve_lower(&mut slope);
    dot(&slope, &slope).sqrt()
}

struct Search {
    best: Point,
    last: Option<(Vector, Point)>,
    left: usize,
}

/// The target in whitened coordinates about an origin, as a cost.
struct Problem<'a> {
    target: &'a dyn Target,
    metric: &'a Factor,
    origin: &'a [f64],
    unit: f64,
    search: &'a RefCell<Search>,
}

impl Problem<'_> {
    fn solve(self, tolerance: f64) -> Result<(), Error> {
        let line_search = BacktrackingLineSearch::new(ArmijoCondition::new(1e-4)?).rho(0.3)?;
        let solver = LBFGS::new(line_search, 20).with_tolerance_grad(tolerance / self.unit)?;
        let start = Vector(vec![0.0; self.origin.len()]);
        Executor::new(self, solver).configure(|state| state.param(start)).ctrlc(false).run().map(drop)
    }

    fn visit(&self, place: &Vector) -> Result<Point, Error> {
        let mut search = self.search.borrow_mut();
        if let Some((_, point)) = search.last.as_ref().filter(|(last, _)| last.0 == place.0) {
            return Ok(point.clone());
        }
        if search.left == 0 || place.0.iter().any(|value| !value.is_finite()) {
            return Err(Error::msg("the search is over"));
        }
        let mut position = place.0.clone();
        self.metric.solve_upper(&mut position);
        add_scaled(&mut position, 1.0, self.origin);
        let point = self.target.point(position);
        if point.is_finite() && point.log_density > search.best.log_density {
            search.best = point.clone();
        }
        search.left -= 1;
        search.last = Some((place.clone(), point.clone()));
        Ok(point)
    }
}

impl CostFunction for Problem<'_> {
    type Param = Vector;
    type Output = f64;

    fn cost(&self, place: &Vector) -> Result<f64, Error> {
        let point = self.visit(place)?;
        Ok(if point.is_finite() { -point.log_density / self.unit } else { f64::MAX })
    }
}

impl Gradient for Problem<'_> {
    type Param = Vector;
    type Gradient = Vector;

    fn gradient(&self, place: &Vector) -> Result<Vector, Error> {
        let mut slope = self.visit(place)?.gradient;
        self.metric.solve_lower(&mut slope);
        Ok(Vector(slope).map(|slope| -slope / self.unit))
    }
}

/// The vector arithmetic that argmin asks for.
#[derive(Debug, Clone)]
struct Vector(Vec<f64>);

impl Vector {
    fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().map(|&value| f(value)).collect())
    }

    fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| f(a, b)).collect())
    }
}

macro_rules! implement {
    ($($trait:ty, $on:ty { $($method:item)* })*) => { $(impl $trait for $on { $($method)* })* };
}

implement! {
    ArgminAdd<Self, Self>, Vector { fn add(&self, other: &Self) -> Self { self.zip(other, |a, b| a + b) } }
    ArgminSub<Self, Self>, Vector { fn sub(&self, other: &Self) -> Self { self.zip(other, |a, b| a - b) } }
    ArgminMul<Self, Self>, Vector { fn mul(&self, other: &Self) -> Self { self.zip(other, |a, b| a * b) } }
    ArgminAdd<f64, Self>, Vector { fn add(&self, other: &f64) -> Self { self.map(|a| a + other) } }
    ArgminSub<f64, Self>, Vector { fn sub(&self, other: &f64) -> Self { self.map(|a| a - other) } }
    ArgminMul<f64, Self>, Vector { fn mul(&self, other: &f64) -> Self { self.map(|a| a * other) } }
    ArgminMul<Vector, Vector>, f64 { fn mul(&self, other: &Vector) -> Vector { other.map(|a| a * self) } }
    ArgminDot<Self, f64>, Vector { fn dot(&self, other: &Self) -> f64 { dot(&self.0, &other.0) } }
    ArgminL1Norm<f64>, Vector { fn l1_norm(&self) -> f64 { self.0.iter().map(|a| a.abs()).sum() } }
    ArgminL2Norm<f64>, Vector { fn l2_norm(&self) -> f64 { dot(&self.0, &self.0).sqrt() } }
    ArgminSignum, Vector { fn signum(self) -> Self { self.map(f64::signum) } }
    ArgminZeroLike, Vector { fn zero_like(&self) -> Self { self.map(|_| 0.0) } }
    ArgminMinMax, Vector {
        fn min(a: &Self, b: &Self) -> Self { a.zip(b, f64::min) }
        fn max(a: &Self, b: &Self) -> Self { a.zip(b, f64::max) }
    }
}
