//! Posteriors of coefficients that change on every trial: smoothing by a Markov chain over whole paths, filtering
//! and the evidence by particles, and all three on a grid where that is small.

mod backward;
mod cloud;
mod filtering;
mod grid;
mod group;
mod guide;
mod lattice;
mod local;
mod lookahead;
mod recast;
mod start;
mod surrogate;
mod whole;

use itertools::Itertools;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

pub use filtering::{FILTER_ERROR, check_filtering, filtering};
pub use grid::{Grid, figures};
pub use guide::Guide;

use self::surrogate::{Frame, Surrogate};
use super::chain::Lesson;
use super::subject::Conditional;
use crate::dynamics::walks::{Path, Walk};
use crate::math::lanes::Aligned;
use crate::math::random::{Key, Stream};
use crate::math::stats::{quantile, sorted};
use crate::model::Inputs;
use crate::sampler::Transition;
use crate::sampler::step_size::StepSize;
use crate::sampler::stride::Stride;
use rand::RngExt;

/// The sweeps in which only the paths move, as they begin flat.
const UNFOLDING: usize = 8;

/// Conditional SMC costs as much as two sweeps, so it comes once in this many.
const REDRAWN: usize = 4;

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
    surrogate: Surrogate,
    steps: Vec<(Move, StepSize)>,
    /// The steps of the parameters of each path's law.
    strides: Vec<Stride>,

    /// Its sweeps so far.
    pub age: usize,
}

/// A move that has a size to tune, with its stretches' length or its number of coefficients.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Move {
    Glide(usize),
    Shift(usize),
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
    /// The frame in which the vector moves, if it is at hand, and the entries that it holds.
    frame: Option<Frame>,
    held: Vec<usize>,
    learns: bool,
    total: Transition,
    scratch: Aligned,
    stream: Stream,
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
            surrogate: Surrogate::default(),
            steps: Vec::new(),
            strides: Vec::new(),

            age: 0,
        }
    }

    pub fn update(
        &mut self,
        target: Conditional<'_>,
        repeats: usize,
        lesson: Lesson,
        stream: &mut Stream,
    ) -> Transition {
        let mut sweep = Sweep::new(target, self, lesson.step_sizes, Key::new(stream.random()));
        if lesson.probe || sweep.walker.age == 0 {
            sweep.measure_information();
        }
        if sweep.walker.age == 0 {
            sweep.begin();
        }
        for _ in 0..repeats {
            let (walks, age) = (sweep.walks, sweep.walker.age);
            sweep.fit_surrogate(!lesson.rough);
            if age < UNFOLDING || age.is_multiple_of(REDRAWN) {
                (0..walks.len()).filter(|&own| !walks[own].is_normal()).for_each(|own| sweep.redraw(own));
            }
            sweep.move_locally();
            sweep.shift_all();
            sweep.walker.age += 1;
            if age >= UNFOLDING {
                sweep.move_parameters();
            }
        }
        let total = sweep.total;
        self.steps.iter_mut().filter(|_| lesson.adopt).for_each(|(_, step)| step.settle());
        Transition { acceptance: total.acceptance / total.evaluations as f64, ..total }
    }
}

impl<'a> Sweep<'a> {
    fn new(target: Conditional<'a>, walker: &'a mut Walker, learns: bool, key: Key) -> Self {
        let (terms, frame, held, total, scratch) = Default::default();
        let walks = &target.model.walks.laws;
        let mut sweep =
            Self { target, walks, walker, terms, frame, held, learns, total, scratch, stream: key.stream() };
        sweep.renew_terms();
        sweep
    }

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

    /// The terms at a vector and paths. The likelihood is worked out unless its `fits` are given.
    fn terms_at(&mut self, vector: &[f64], paths: &[Path], fits: Option<Vec<f64>>) -> Terms {
        let fits = fits.unwrap_or_else(|| self.fits_at(vector, paths, &mut []));
        let mut whole = fits.clone();
        self.walks
            .iter()
            .enumerate()
            .for_each(|(own, walk)| walk.add_log_densities(own, self.walks, vector, paths, &mut whole));
        Terms { fits, whole }
    }

    fn renew_terms(&mut self) {
        let (vector, paths) = (self.walker.vector.clone(), std::mem::take(&mut self.walker.paths));
        self.terms = self.terms_at(&vector, &paths, None);
        self.walker.paths = paths;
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
    fn tuned(&mut self, kind: Move, start: StepSize, attempt: impl FnOnce(&mut Self, f64) -> Option<f64>) {
        let at = self.walker.steps.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.walker.steps.push((kind, start));
            self.walker.steps.len() - 1
        });
        let acceptance = attempt(self, self.walker.steps[at].1.get()).unwrap_or(0.0);
        if self.learns {
            self.walker.steps[at].1.learn(acceptance);
        }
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
