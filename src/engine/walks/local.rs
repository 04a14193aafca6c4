//! Moves of many stretches of the paths at once, each accepted on its own.
//!
//! The paths are held at the end of each stretch, which makes the stretches independent. One pass over the trials
//! serves them all, and a trial that is hard to please holds up only its own. A stretch is several times as long as
//! a held value's influence reaches.

use std::ops::Range;

use itertools::Itertools;
use rand::RngExt;

use super::surrogate::displace;
use super::{Move, Sweep};
use crate::dynamics::walks::{Path, Walk};
use crate::math::noise::fill_normal;
use crate::math::random;
use crate::math::stats::{add_scaled, blend, total};
use crate::sampler::step_size::StepSize;

/// The lengths of the windows within which a large step slides.
const WINDOWS: [usize; 2] = [5, 20];
/// Stretches are this long, times a power of two.
const SHORTEST: usize = 16;
/// A trajectory lasts about a quarter of an orbit, if that takes no more than these steps.
const DURATION: f64 = 1.4;
const MOST_STEPS: usize = 8;

/// Stretches of one length that begin `offset` before the first trial.
fn stretches(length: usize, period: usize, offset: usize) -> Vec<Range<usize>> {
    (0..length + offset)
        .step_by(period)
        .map(|start| start.saturating_sub(offset)..(start + period - offset).min(length))
        .collect()
}

impl Sweep<'_> {
    /// Accepts or rejects each stretch of a proposal, and returns the share accepted. A stretch's terms must depend
    /// on no other's changes, and `excess` is what the proposal adds to its log ratio.
    pub(super) fn judge(
        &mut self,
        proposal: &[Path],
        fits: Option<Vec<f64>>,
        stretches: &[Range<usize>],
        excess: impl Fn(Range<usize>) -> f64,
    ) -> f64 {
        let vector = self.vector_for(proposal);
        let (terms, mut marks, mut accepted) =
            (self.terms_at(&vector, proposal, fits), vec![false; self.length()], 0);
        for stretch in stretches {
            let mut log_ratio = total(&terms.whole[stretch.clone()])
                - total(&self.terms.whole[stretch.clone()])
                + excess(stretch.clone());
            if stretch.start == 0 && vector != self.walker.vector {
                log_ratio += self.target.log_prior(&vector) - self.target.log_prior(&self.walker.vector);
            }
            if log_ratio + self.stream.sample::<f64, _>(rand_distr::Exp1) > 0.0 {
                marks[stretch.clone()].fill(true);
                accepted += stretch.len();
            }
        }
        self.walker.paths.iter_mut().zip(proposal).for_each(|(path, proposed)| path.blend(proposed, &marks));
        blend(&mut self.terms.fits, &terms.fits, &marks);
        blend(&mut self.terms.whole, &terms.whole, &marks);
        if marks[0] {
            self.walker.vector = vector;
        }
        accepted as f64 / self.length() as f64
    }

    /// A length of stretch that suits a path, give or take a factor of two.
    fn period(&mut self, own: usize, reaches: f64) -> usize {
        let walk = &self.walks[own];
        let reach = walk.reach(&self.walker.vector, self.walker.information[(walk.level, walk.level)]);
        let doublings = (reaches * reach.min(self.length() as f64) / SHORTEST as f64).log2()
            + 2.0 * random::uniform(&mut self.stream)
            - 0.5;
        (SHORTEST << doublings as usize).min((4 * self.length()).next_power_of_two().max(SHORTEST))
    }

    /// Stretches at a random offset, and the entries that are held between them.
    pub(super) fn cut(&mut self, period: usize) -> (Vec<Range<usize>>, Vec<usize>) {
        let stretches = stretches(self.length(), period, self.stream.random_range(0..period));
        let (count, memory) = (self.walks.len(), self.walks.iter().map(Walk::memory).max().unwrap_or(0));
        let held = stretches[1..]
            .iter()
            .flat_map(|next| next.start.saturating_sub(memory) * count..next.start * count)
            .collect();
        (stretches, held)
    }

    /// Hamiltonian Monte Carlo in the stand-in's z-scores.
    fn glide(&mut self, period: usize, size: f64) -> Option<f64> {
        let ((stretches, held), count) = (self.cut(period), self.walks.len());
        let mut proposal = self.walker.paths.clone();
        let root = self.root(&self.walker.vector, &proposal, &held)?;
        let mut momenta = vec![0.0; root.scales.len()];
        fill_normal(&mut momenta, &mut self.stream);
        let (mut gains, steps) = (momenta.clone(), ((DURATION / size).round() as usize).clamp(1, MOST_STEPS));
        let size = size * (1.25 - random::uniform(&mut self.stream).powi(2));
        let (mut fits, mut force) = self.force(&root, &proposal);
        for step in 0..steps {
            add_scaled(&mut momenta, if step == 0 { 0.5 * size } else { size }, &force);
            force.iter_mut().zip(&momenta).for_each(|(change, momentum)| *change = size * momentum);
            displace(self.walks, &mut proposal, &root, &mut force);
            (fits, force) = self.force(&root, &proposal);
        }
        add_scaled(&mut momenta, 0.5 * size, &force);
        gains.iter_mut().zip(&momenta).for_each(|(gain, last)| *gain = 0.5 * (*gain * *gain - last * last));
        Some(self.judge(&proposal, Some(fits), &stretches, |trials| {
            total(&gains[trials.start * count..trials.end * count])
        }))
    }

    /// Moves the loosest step of each window to another of its trials.
    fn slide_steps(&mut self, own: usize, window: usize) {
        let (mut proposal, offset) = (self.walker.paths.clone(), self.stream.random_range(0..window));
        let (windows, path) = (stretches(self.length(), window, offset), &mut proposal[own]);
        for steps in
            windows.iter().map(|window| window.start.max(1)..window.end).filter(|steps| steps.len() > 1)
        {
            let least = path.precisions[steps.clone()].iter().copied().fold(f64::INFINITY, f64::min);
            let loosest = || steps.clone().filter(|&at| path.precisions[at] == least);
            if let Some(from) = loosest().nth(self.stream.random_range(0..loosest().count().max(1))) {
                path.slide(from, self.stream.random_range(steps));
            }
        }
        path.confine(&self.walks[own]);
        self.judge(&proposal, None, &windows, |_| 0.0);
    }

    pub(super) fn move_locally(&mut self) {
        let (walks, age) = (self.walks, self.walker.age);
        for own in walks.iter().positions(|walk| !walk.is_normal()) {
            self.slide_steps(own, WINDOWS[age % WINDOWS.len()]);
            for reaches in [2.0, 6.0] {
                let period = self.period(own, reaches);
                self.recast(own, period);
            }
        }
        for (turn, reaches) in [(0, 4.0), (1, 10.0)] {
            let period = self.period((age + turn) % walks.len(), reaches);
            self.tuned(Move::Glide(period), StepSize::new(0.3, DURATION, 0.65), |sweep, size| {
                sweep.glide(period, size)
            });
        }
    }
}
