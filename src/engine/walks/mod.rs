//! Posteriors of coefficients that change on every trial: smoothing by a Markov chain over whole paths, filtering
//! and the evidence by particles, and all three on a grid where that is small.

mod backward;
mod cloud;
mod filtering;
mod grid;
mod guide;
mod lattice;
mod local;
mod lookahead;
mod whole;

use itertools::Itertools;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

pub use filtering::filter;
pub use grid::Grid;
pub use guide::Guide;

use super::chain::Lesson;
use super::subject::Conditional;
use crate::dynamics::walks::{Path, Walk};
use crate::math::lanes::Aligned;
use crate::math::random::Stream;
use crate::math::stats::{quantile, sorted};
use crate::model::Inputs;
use crate::sampler::Transition;
use crate::sampler::step_size::StepSize;

/// The sweeps in which only the paths move, as they begin flat.
const UNFOLDING: usize = 8;
/// Under a population there are few repeats, as they do not hasten the group level.
const MOST_REPEATS: [usize; 2] = [400, 6];

/// Some quantities' mean, SD and central 95% interval on each trial of one subject.
#[derive(Debug, Clone, Default)]
pub struct Bands {
    pub names: Vec<String>,
    pub trials: Vec<Vec<[f64; 4]>>,
    /// Why they are not as accurate as they should be.
    pub problem: Option<String>,
}

/// A chain's hold on one subject's vector and paths.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Walker {
    pub vector: Vec<f64>,
    pub paths: Vec<Path>,
    /// What one trial says about the coefficients, on average.
    information: DMatrix<f64>,
    /// The size of each move of a sweep, in their order.
    steps: Vec<StepSize>,
    /// The sweeps of this subject for each of the chain's.
    repeats: usize,
    age: usize,
}

/// Each trial's log likelihood, and the same with the log densities of its steps.
#[derive(Debug, Clone, Default)]
struct Terms {
    fits: Vec<f64>,
    whole: Vec<f64>,
}

/// A walker on the move.
struct Sweep<'a> {
    target: Conditional<'a>,
    walks: &'a [Walk],
    walker: &'a mut Walker,
    terms: Terms,
    learns: bool,
    /// How many moves with a size this sweep has made.
    moves: usize,
    total: Transition,
    scratch: Aligned,
    stream: &'a mut Stream,
}

impl Walker {
    /// Flat paths at a vector.
    pub fn new(target: &Conditional<'_>, vector: Vec<f64>) -> Self {
        let (model, length) = (target.model, target.unit.timeline().length);
        let flat = |walk: &Walk| {
            let mut path = Path::blank(walk, length);
            path.raw.fill(vector[walk.level]);
            // These bits give a stable step of the usual size.
            path.seeds.fill(1 << 63 | 1 << 31);
            walk.stability.iter().for_each(|stability| {
                crate::math::noise::stable_precisions(
                    stability.at(&vector),
                    &path.seeds,
                    &mut path.precisions,
                )
            });
            path.precisions[0] = f64::from(!walk.wanders());
            path.confine(walk);
            path
        };
        let typical = model.coefficients.iter().map(|coefficient| coefficient.spread.powi(-2)).collect_vec();
        let information = DMatrix::from_diagonal(&typical.into());
        Self {
            paths: model.walks.laws.iter().map(flat).collect(),
            vector,
            information,
            steps: Vec::new(),
            repeats: 1,
            age: 0,
        }
    }

    /// Multiplies the work that it does in each of the chain's sweeps.
    pub fn hasten(&mut self, factor: f64, pooled: bool) {
        self.repeats =
            ((self.repeats as f64 * factor).round() as usize).clamp(1, MOST_REPEATS[usize::from(pooled)]);
    }

    pub fn update(&mut self, target: Conditional<'_>, lesson: Lesson, stream: &mut Stream) -> Transition {
        let (walks, repeats) = (&target.model.walks.laws[..], self.repeats);
        let (terms, scratch, total) = Default::default();
        let mut sweep = Sweep {
            target,
            walks,
            walker: self,
            terms,
            learns: lesson.step_sizes,
            moves: 0,
            total,
            scratch,
            stream,
        };
        sweep.terms = sweep.current_terms();
        if lesson.probe {
            sweep.measure_information();
        }
        for _ in 0..repeats {
            sweep.moves = 0;
            (0..walks.len()).filter(|&own| !walks[own].is_normal()).for_each(|own| sweep.redraw(own));
            sweep.move_locally();
            sweep.shift_all();
            sweep.walker.age += 1;
            if sweep.walker.age > UNFOLDING {
                sweep.move_parameters();
            }
        }
        let total = sweep.total;
        self.steps.iter_mut().filter(|_| lesson.adopt).for_each(StepSize::settle);
        Transition { acceptance: total.acceptance / total.evaluations as f64, ..total }
    }
}

impl Sweep<'_> {
    fn length(&self) -> usize {
        self.target.unit.timeline().length
    }

    /// Each trial's log likelihood. Its derivatives are added to any `slopes`.
    fn fits_at(&mut self, vector: &[f64], paths: &[Path], slopes: &mut [Vec<f64>]) -> Vec<f64> {
        let (model, mut fits) = (self.target.model, vec![0.0; self.length()]);
        let curves = model.walks.curves(vector, fits.len());
        let inputs = Inputs { trial: None, coefficients: &model.operands_along(vector, paths, &curves) };
        self.target.unit.timeline().log_densities(model, inputs, &mut fits, slopes, &mut self.scratch);
        fits
    }

    /// The terms at a vector and paths. The likelihood is worked out only if they have `moved`.
    fn terms_at(&mut self, vector: &[f64], paths: &[Path], moved: bool) -> Terms {
        let fits = if moved { self.fits_at(vector, paths, &mut []) } else { self.terms.fits.clone() };
        let mut whole = fits.clone();
        self.walks
            .iter()
            .enumerate()
            .for_each(|(own, walk)| walk.add_log_densities(own, self.walks, vector, paths, &mut whole));
        Terms { fits, whole }
    }

    fn current_terms(&mut self) -> Terms {
        let (vector, paths) = (self.walker.vector.clone(), std::mem::take(&mut self.walker.paths));
        let terms = self.terms_at(&vector, &paths, true);
        self.walker.paths = paths;
        terms
    }

    /// The vector with the first values that some paths have.
    fn vector_for(&self, paths: &[Path]) -> Vec<f64> {
        let mut vector = self.walker.vector.clone();
        self.walks
            .iter()
            .zip(paths)
            .filter(|(walk, _)| walk.wanders())
            .for_each(|(walk, path)| vector[walk.level] = path.raw[0]);
        vector
    }

    /// Makes a move of a size that is tuned. The move returns how much of it was accepted.
    fn tuned(&mut self, start: f64, attempt: impl FnOnce(&mut Self, f64) -> f64) {
        if self.moves == self.walker.steps.len() {
            self.walker.steps.push(StepSize::new(start, 4.0, 0.36));
        }
        let acceptance = attempt(self, self.walker.steps[self.moves].get());
        if self.learns {
            self.walker.steps[self.moves].learn(acceptance);
        }
        self.moves += 1;
        self.total.evaluations += 1;
        self.total.acceptance += acceptance;
    }

    /// Updates the information from the trials' scores, the largest of which are cut down.
    fn measure_information(&mut self) {
        let (length, count) = (self.length(), self.target.model.coefficients.len());
        let mut slopes = vec![vec![0.0; length]; count];
        self.fits_at(&self.walker.vector.clone(), &self.walker.paths.clone(), &mut slopes);
        for slopes in &mut slopes {
            slopes.iter_mut().filter(|slope| !slope.is_finite()).for_each(|slope| *slope = 0.0);
            let sizes = sorted(
                slopes.iter().map(|slope| slope.abs()).filter(|&size| size > 0.0).chain([0.0]).collect(),
            );
            let most = quantile(&sizes, 0.98);
            slopes.iter_mut().for_each(|slope| *slope = slope.clamp(-most, most));
        }
        let scores = DMatrix::from_vec(length, count, slopes.concat());
        self.walker.information =
            0.75 * &self.walker.information + 0.25 / length as f64 * scores.tr_mul(&scores);
    }
}

#[cfg(test)]
mod tests;
