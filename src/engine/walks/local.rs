//! Moves of many stretches of the paths at once, each accepted on its own.
//!
//! One pass over the trials serves them all. Tent-shaped moves of every width, from one trial to the whole series,
//! change the paths on every scale alike, as multigrid methods do (Goodman & Sokal 1989).

use std::ops::Range;

use itertools::Itertools;
use rand::RngExt;

use super::Sweep;
use crate::dynamics::walks::{Path, Walk};
use crate::math::banded::Banded;
use crate::math::noise::fill_normal;
use crate::math::random;
use crate::math::stats::add_scaled;

/// The lengths of the windows within which a large step slides.
const WINDOWS: [usize; 2] = [5, 20];

/// Stretches of one length that begin `offset` before the first trial.
fn stretches(length: usize, period: usize, offset: usize) -> Vec<Range<usize>> {
    (0..length + offset)
        .step_by(period)
        .map(|start| start.saturating_sub(offset)..(start + period - offset).min(length))
        .collect()
}

impl Sweep<'_> {
    /// Accepts or rejects each stretch of a proposal, and returns the share accepted. The proposal must be symmetric,
    /// and a stretch's terms must depend on no other's changes.
    fn judge(&mut self, mut proposal: Vec<Path>, stretches: &[Range<usize>]) -> f64 {
        proposal.iter_mut().zip(self.walks).for_each(|(path, walk)| path.confine(walk));
        let vector = self.vector_for(&proposal);
        let (terms, mut marks, mut accepted) =
            (self.terms_at(&vector, &proposal, true), vec![false; self.length()], 0.0);
        for stretch in stretches {
            let mut log_ratio: f64 = stretch.clone().map(|at| terms.whole[at] - self.terms.whole[at]).sum();
            if stretch.start == 0 && vector != self.walker.vector {
                log_ratio += self.target.log_prior(&vector) - self.target.log_prior(&self.walker.vector);
            }
            if log_ratio + self.stream.sample::<f64, _>(rand_distr::Exp1) > 0.0 {
                marks[stretch.clone()].fill(true);
                accepted += 1.0;
            }
        }
        self.walker.paths.iter_mut().zip(&proposal).for_each(|(path, proposed)| path.blend(proposed, &marks));
        crate::math::stats::blend(&mut self.terms.fits, &terms.fits, &marks);
        crate::math::stats::blend(&mut self.terms.whole, &terms.whole, &marks);
        if marks[0] {
            self.walker.vector = vector;
        }
        accepted / stretches.len().max(1) as f64
    }

    /// The precision that a walk's steps give the height of a tent.
    fn stiffness(&self, own: usize, tent: &[f64]) -> f64 {
        let (walk, vector) = (&self.walks[own], &self.walker.vector);
        let mut steps = [tent, &vec![0.0; walk.memory()]].concat();
        let lags =
            walk.lags().iter().filter(|lag| lag.path == own).map(|lag| (lag.back, lag.weight.at(vector)));
        lags.chain(walk.wanders().then_some((1, 1.0)))
            .for_each(|(back, weight)| add_scaled(&mut steps[back..], -weight, tent));
        steps.iter().map(|step| step * step).sum::<f64>() / walk.sd(vector).powi(2)
    }

    /// Adds tents of one half-width to some paths together, with heights that suit their joint posterior.
    fn pitch_tents(&mut self, members: &[usize], half: usize, size: f64) -> Option<f64> {
        let tent = (1..2 * half).map(|at| 1.0 - (at as f64 / half as f64 - 1.0).abs()).collect_vec();
        let levels = members.iter().map(|&own| self.walks[own].level).collect_vec();
        let information = self.walker.information.select_rows(&levels).select_columns(&levels);
        let mut precision =
            Banded::from_dense(&(information * tent.iter().map(|height| height * height).sum::<f64>()));
        members.iter().enumerate().for_each(|(at, &own)| precision.add(at, at, self.stiffness(own, &tent)));
        let (factor, period) = (precision.factor()?, tent.len() + self.walks.iter().map(Walk::memory).max()?);
        let offset = self.stream.random_range(0..period);
        let (stretches, mut proposal) = (stretches(self.length(), period, offset), self.walker.paths.clone());
        let mut heights = vec![0.0; members.len() * stretches.len()];
        fill_normal(&mut heights, self.stream);
        for (index, (stretch, heights)) in stretches.iter().zip(heights.chunks_mut(members.len())).enumerate()
        {
            factor.solve_upper(heights);
            let tent = tent.get(if index == 0 { offset } else { 0 }..).unwrap_or_default();
            members.iter().zip(heights).for_each(|(&own, height)| {
                add_scaled(&mut proposal[own].raw[stretch.clone()], size * *height, tent)
            });
        }
        Some(self.judge(proposal, &stretches))
    }

    /// Shifts each stretch of a path between two jumps.
    fn shift_segments(&mut self, own: usize, size: f64) -> f64 {
        let (mut proposal, level) = (self.walker.paths.clone(), self.walks[own].level);
        let starts =
            proposal[own].precisions.iter().positions(|&precision| precision == 0.0).chain([self.length()]);
        let segments = starts.tuple_windows().map(|(start, end)| start..end).collect_vec();
        for segment in &segments {
            let precision = segment.len() as f64 * self.walker.information[(level, level)]
                + self.walks[own].bounds.width().powi(-2);
            let shift = size * random::normal(self.stream) / precision.sqrt();
            proposal[own].raw[segment.clone()].iter_mut().for_each(|raw| *raw += shift);
        }
        self.judge(proposal, &segments)
    }

    /// Moves the loosest step of each window to another of its trials.
    fn slide_steps(&mut self, own: usize, window: usize) {
        let (mut proposal, offset) = (self.walker.paths.clone(), self.stream.random_range(0..window));
        let (windows, path) = (stretches(self.length(), window, offset), &mut proposal[own]);
        for steps in
            windows.iter().map(|window| window.start.max(1)..window.end).filter(|steps| steps.len() > 1)
        {
            let loosest =
                steps.clone().min_set_by(|&a, &b| path.precisions[a].total_cmp(&path.precisions[b]));
            path.slide(loosest[self.stream.random_range(0..loosest.len())], self.stream.random_range(steps));
        }
        self.judge(proposal, &windows);
    }

    pub(super) fn move_locally(&mut self) {
        let smooth = self.walks.iter().positions(|walk| walk.sd.is_some()).collect_vec();
        let length = if smooth.is_empty() { 0 } else { self.length() };
        for half in (0..).map(|power| 1 << power).take_while(|&half| half <= length) {
            self.tuned(2.0 / (smooth.len() as f64).sqrt(), |sweep, size| {
                sweep.pitch_tents(&smooth, half, size).unwrap_or(0.0)
            });
        }
        for (own, walk) in self.walks.iter().enumerate().filter(|(_, walk)| !walk.is_normal()) {
            WINDOWS.into_iter().for_each(|window| self.slide_steps(own, window));
            if walk.jump.is_some() {
                self.tuned(2.0, |sweep, size| sweep.shift_segments(own, size));
            }
        }
    }
}
