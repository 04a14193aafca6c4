//! Metropolis moves of a subject's vector, which carry its whole paths along.
//!
//! Given a path, its step size is known far more closely than the data know it. So the paths keep their z-scores
//! under the stand-in, which is almost as good as integrating them out.

use itertools::Itertools;

use super::surrogate::Frame;
use super::{Move, Sweep, Terms};
use crate::dynamics::walks::{Path, Setting};
use crate::math::banded::Banded;
use crate::math::interval::Interval;
use crate::math::{random, slice};
use crate::sampler::step_size::StepSize;
use crate::sampler::stride::Stride;

/// Where a subject would go.
pub struct Proposal {
    vector: Vec<f64>,
    paths: Vec<Path>,
    terms: Terms,
    frame: Option<Frame>,
    /// The log of its Metropolis ratio, apart from the vector's prior.
    pub log_ratio: f64,
}

/// A value after a step in the root of its distance from a bound, and the log of the ratio of the Jacobians. Unlike
/// a log, that leaves no long tail where a step size may be zero. A step past the bound gives NaN.
fn stepped(bounds: Interval, value: f64, step: f64) -> (f64, f64) {
    let (end, side) = if bounds.low.is_finite() { (bounds.low, 1.0) } else { (bounds.high, -1.0) };
    if end.is_infinite() {
        return (value + step, 0.0);
    }
    let root = (side * (value - end)).sqrt();
    (if root + step > 0.0 { end + side * (root + step).powi(2) } else { f64::NAN }, (step / root).ln_1p())
}

impl Sweep<'_> {
    fn log_density(&self, vector: &[f64], paths: &[Path], terms: &Terms) -> f64 {
        let constants = self.walks.iter().zip(paths).map(|(walk, path)| walk.log_constant(vector, path));
        crate::math::stats::total(&terms.whole) + constants.sum::<f64>()
    }

    fn proposal(
        &mut self,
        vector: Vec<f64>,
        paths: Vec<Path>,
        frame: Option<Frame>,
        log_jacobian: f64,
    ) -> Proposal {
        let terms = self.terms_at(&vector, &paths, None);
        let log_ratio = log_jacobian + self.log_density(&vector, &paths, &terms)
            - self.log_density(&self.walker.vector, &self.walker.paths, &self.terms);
        Proposal { vector, paths, terms, frame, log_ratio }
    }

    /// Carries the paths to another vector. Between such moves, the frame of the present one is kept.
    pub(super) fn carried(&mut self, vector: Vec<f64>) -> Option<Proposal> {
        if !self.target.unit.surrounds(&vector, 0..vector.len()) {
            return None;
        }
        let mut paths = self.walker.paths.clone();
        if self.frame.is_none() {
            self.held = self.hold_overshoots();
            self.held.extend(self.walks.iter().positions(|walk| walk.wanders()));
            self.frame = self.frame(&self.walker.vector, &paths, &self.held);
        }
        self.walks
            .iter()
            .zip(&mut paths)
            .for_each(|(walk, path)| walk.restate([&self.walker.vector, &vector], path));
        let (old, mut new) = (self.frame.as_ref()?, self.frame(&vector, &paths, &self.held)?);
        let log_jacobian = new.take_scores(old, self.walks, &mut paths)
            + crate::math::stats::total(&self.holding_ratios(&paths));
        Some(self.proposal(vector, paths, Some(new), log_jacobian))
    }

    pub(super) fn accept(&mut self, Proposal { vector, paths, terms, frame, .. }: Proposal) {
        (self.walker.vector, self.walker.paths, self.terms, self.frame) = (vector, paths, terms, frame);
    }

    /// Returns the probability of accepting.
    fn attempt(&mut self, proposal: Proposal, log_jacobian: f64) -> f64 {
        let log_ratio = proposal.log_ratio + log_jacobian + self.target.log_prior(&proposal.vector)
            - self.target.log_prior(&self.walker.vector);
        if random::accept(&mut self.stream, log_ratio) {
            self.accept(proposal);
        }
        random::acceptance(log_ratio)
    }

    /// Shifts some coefficients together, each with its whole path.
    fn shift(&mut self, members: &[usize], size: f64) -> Option<f64> {
        let information = self.walker.information.select_rows(members).select_columns(members);
        let mut precision = Banded::from_dense(&(information * self.length() as f64));
        members
            .iter()
            .enumerate()
            .for_each(|(at, &member)| precision.add(at, at, self.target.prior_precision(member)));
        let (mut shifts, mut vector, mut paths) = (
            random::normals(&mut self.stream, members.len()),
            self.walker.vector.clone(),
            self.walker.paths.clone(),
        );
        precision.factor()?.solve_upper(&mut shifts);
        for (&member, shift) in members.iter().zip(shifts) {
            vector[member] += size * shift;
            if let Some(own) = self.target.model.walks.walk_of(member) {
                paths[own].raw.iter_mut().for_each(|raw| *raw += size * shift);
                paths[own].confine(&self.walks[own]);
            }
        }
        let proposal = self.proposal(vector, paths, None, 0.0);
        Some(self.attempt(proposal, 0.0))
    }

    pub(super) fn shift_all(&mut self) {
        let all = (0..self.target.model.coefficients.len()).collect_vec();
        let fixed = all
            .iter()
            .copied()
            .filter(|&member| self.target.model.walks.walk_of(member).is_none())
            .collect_vec();
        for members in [&all, &fixed].into_iter().cycle().take(1 + 4 * fixed.len()) {
            let start = StepSize::new(2.0 / (members.len() as f64).sqrt(), 4.0, 0.33);
            self.tuned(Move::Shift(members.len()), start, |sweep, size| sweep.shift(members, size));
        }
    }

    /// Changes some parameters of the paths' laws together.
    fn change(&mut self, group: usize, coordinates: &[usize]) {
        let (bounds, mut vector, mut log_jacobian) =
            (&self.target.unit.bounds, self.walker.vector.clone(), 0.0);
        for (&at, step) in coordinates.iter().zip(&self.walker.strides[group].draw(&mut self.stream)) {
            let (there, log_ratio) = stepped(bounds[at], vector[at], *step);
            (vector[at], log_jacobian) = (there, log_jacobian + log_ratio);
        }
        let acceptance = self.carried(vector).map_or(0.0, |proposal| self.attempt(proposal, log_jacobian));
        if self.learns {
            self.walker.strides[group].learn(acceptance);
        }
    }

    /// Draws each probability of a jump, given the jumps.
    fn draw_jumps(&mut self) {
        for (walk, path) in self.walks.iter().zip(&self.walker.paths) {
            let Some(Setting::Free(at)) = walk.jump else { continue };
            let mut vector = self.walker.vector.clone();
            self.walker.vector[at] = slice::step(&mut self.stream, vector[at], 0.05, |jump| {
                vector[at] = jump;
                self.target.log_prior(&vector) + walk.log_constant(&vector, path)
            });
        }
    }

    pub(super) fn move_parameters(&mut self) {
        let model = self.target.model;
        self.draw_jumps();
        let of_path = |(own, walk): (usize, &crate::dynamics::walks::Walk)| {
            let extras = model.walks.extras.iter().zip(model.coefficients.len()..);
            let extras = extras.filter(|(extra, _)| {
                model.walks.walk_of(extra.coefficient) == Some(own) && extra.key != "jump"
            });
            extras.map(|(_, at)| at).chain((!walk.wanders()).then_some(walk.level)).collect_vec()
        };
        let of_processes = (model.coefficients.len()..model.layout.size()).filter(|&at| {
            model.extra(at).is_some_and(|extra| model.walks.walk_of(extra.coefficient).is_none())
        });
        self.frame = None;
        for (group, coordinates) in
            self.walks.iter().enumerate().map(of_path).chain(of_processes.map(|at| vec![at])).enumerate()
        {
            if group == self.walker.strides.len() {
                self.walker.strides.push(Stride::new(vec![0.05; coordinates.len()]));
            }
            coordinates.iter().for_each(|_| self.change(group, &coordinates));
        }
    }
}
