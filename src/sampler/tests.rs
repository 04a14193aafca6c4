use std::collections::HashMap;

use approx::assert_relative_eq;
use nalgebra::DMatrix;
use nuts_rs::{Chain, CpuLogpFunc, CpuMath, DiagNutsSettings, HasDims, LogpError, Settings};

use super::hamiltonian::Hamiltonian;
use super::step_size::StepSize;
use super::*;
use crate::math::banded::{Banded, Factor};
use crate::math::random::Key;
use crate::testing::{errors_from, largest_gap};

/// The log of a gamma(3) variable, and a normal about it of unit variance.
fn skewed(x: &[f64], gradient: &mut [f64]) -> f64 {
    gradient.copy_from_slice(&[3.0 - x[0].exp() + x[1] - x[0], x[0] - x[1]]);
    3.0 * x[0] - x[0].exp() - 0.5 * (x[1] - x[0]).powi(2)
}

fn features(x: &[f64]) -> Vec<f64> {
    vec![x[0].exp(), (x[1] - x[0]).powi(2), x[0], x[1] * x[1]]
}

fn sample(plain: bool, metric: &Factor, seed: u64) -> Vec<Vec<f64>> {
    let (mut stream, mut point, mut step) =
        (Key::new(seed).stream(), skewed.point(vec![3.0, -2.0]), StepSize::new(1.0, 2.0, 0.8));
    let mut iterate = |iteration| {
        let (hamiltonian, transition) =
            (Hamiltonian { target: &skewed, metric, step_size: step.get() }, point.clone());
        let (next, transition) = if plain {
            hmc::step(&hamiltonian, 2.0, transition, &mut stream)
        } else {
            nuts::step(&hamiltonian, transition, &mut stream)
        };
        match iteration {
            0..300 => step.learn(transition.acceptance),
            300 => step.settle(),
            _ => {}
        }
        point = next;
        features(&point.position)
    };
    (0..30_000).map(&mut iterate).skip(301).collect()
}

#[test]
fn both_kernels_find_known_moments_under_any_metric() {
    let dense = Banded::from_dense(&DMatrix::from_row_slice(2, 2, &[4.0, -1.0, -1.0, 1.0]));
    for (plain, metric) in itertools::iproduct!([false, true], [Banded::diagonal(vec![4.0, 1.0]), dense]) {
        let draws = sample(plain, &metric.factor().unwrap(), 1);
        for (column, expected) in [3.0, 1.0, 1.5 - std::f64::consts::EULER_GAMMA].into_iter().enumerate() {
            assert!(errors_from(&draws.iter().map(|row| row[column]).collect::<Vec<_>>(), expected) < 4.0);
        }
    }
}

#[derive(Debug)]
struct Skewed;

impl std::fmt::Display for Skewed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("skewed")
    }
}

impl std::error::Error for Skewed {}

impl LogpError for Skewed {
    fn is_recoverable(&self) -> bool {
        true
    }
}

impl HasDims for Skewed {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        [("unconstrained_parameter".into(), 2)].into()
    }
}

impl CpuLogpFunc for Skewed {
    type LogpError = Self;
    type ExpandedVector = Vec<f64>;
    type FlowParameters = ();

    fn dim(&self) -> usize {
        2
    }

    fn logp(&mut self, position: &[f64], gradient: &mut [f64]) -> Result<f64, Self> {
        Ok(skewed(position, gradient))
    }

    fn expand_vector<R: rand::Rng + ?Sized>(
        &mut self,
        _: &mut R,
        position: &[f64],
    ) -> Result<Vec<f64>, nuts_rs::CpuMathError> {
        Ok(position.to_vec())
    }
}

#[test]
fn nuts_agrees_with_an_independent_implementation() {
    let mut chain =
        DiagNutsSettings::default().new_chain(0, CpuMath::new(Skewed), &mut Key::new(2).stream()).unwrap();
    chain.set_position(&[0.5, 0.2]).unwrap();
    let theirs: Vec<_> = (0..20_000).map(|_| features(&chain.draw().unwrap().0)).skip(1000).collect();
    assert!(largest_gap(&theirs, &sample(false, &Factor::identity(2), 3)) < 4.0);
}

#[test]
fn a_step_that_is_far_too_long_diverges() {
    let hamiltonian = Hamiltonian { target: &skewed, metric: &Factor::identity(2), step_size: 100.0 };
    let (point, transition) =
        nuts::step(&hamiltonian, skewed.point(vec![0.0, 0.0]), &mut Key::new(1).stream());
    assert!(transition.divergent);
    assert_eq!(point.position, [0.0, 0.0]);
}

#[test]
fn a_climb_reaches_the_mode_past_a_wall() {
    let walled =
        |x: &[f64], gradient: &mut [f64]| if x[0] > 1.2 { f64::NEG_INFINITY } else { skewed(x, gradient) };
    let top = mode::climb(&walled, walled.point(vec![-6.0, -9.0]), &Factor::identity(2), 1e-6, 500);
    assert_relative_eq!(top.position.as_slice(), [3f64.ln(); 2].as_slice(), epsilon = 1e-4);
    let curvature = curvature::measure(&walled, &top, &[1.0; 2]).unwrap();
    assert_relative_eq!(curvature, DMatrix::from_row_slice(2, 2, &[4.0, -1.0, -1.0, 1.0]), epsilon = 1e-3);
}
