//! Carrying a path along when the parameters of its steps change.
//!
//! Given the whole path, a step size is known far more closely than the data know it, and given all the steps'
//! z-scores too. So the path is held at every few trials, where the data hold it, and between those its z-scores
//! are held. Some spacing suits any step size, and samplers go through them all.

use itertools::Itertools;
use rand::RngExt;

use super::{Path, Walk, unroll};
use crate::math::noise::stable_precisions;
use crate::math::random::{self, Stream};
use crate::math::stats::{log_product, mean};

/// The log density, without its constant, of independent normal steps given their sum.
fn log_bridge(steps: &[f64], variances: &[f64]) -> f64 {
    let (sum, total) = (steps.iter().sum::<f64>(), variances.iter().sum::<f64>());
    let squares: f64 = steps.iter().zip(variances).map(|(step, variance)| step * step / variance).sum();
    0.5 * (sum * sum / total - squares - log_product(variances.iter().copied().chain([1.0 / total])))
}

impl Walk {
    /// Each step's variance. A jump counts as a very large step.
    fn variances(&self, vector: &[f64], path: &Path) -> Vec<f64> {
        let (square, of_jump) = (self.sd(vector).powi(2), self.bounds.width().powi(2));
        path.precisions[1..]
            .iter()
            .map(|&precision| if precision > 0.0 { square / precision } else { of_jump })
            .collect()
    }

    /// Carries a path from one vector to another, holding it at every `spacing` trials, or with none only on
    /// average. Returns what that adds to the log of a Metropolis ratio.
    pub fn carry(
        &self,
        [old, new]: [&[f64]; 2],
        path: &mut Path,
        spacing: Option<usize>,
        stream: &mut Stream,
    ) -> f64 {
        let before = self.variances(old, path);
        if let Some(stability) = self.stability.filter(|stability| stability.at(old) != stability.at(new)) {
            stable_precisions(stability.at(new), &path.seeds[1..], &mut path.precisions[1..]);
        }
        if spacing == Some(1) {
            return 0.0;
        }
        let after = self.variances(new, path);
        let ratios = after.iter().zip(&before).map(|(after, before)| (after / before).sqrt()).collect_vec();
        let (mut steps, centre) =
            (path.raw.windows(2).map(|pair| pair[1] - pair[0]).collect_vec(), mean(&path.raw));
        let mut log_ratio = 0.0;
        if let Some(spacing) = spacing {
            let first = stream.random_range(0..spacing).min(steps.len());
            for (start, end) in [0]
                .into_iter()
                .chain((first..steps.len()).step_by(spacing))
                .chain([steps.len()])
                .dedup()
                .tuple_windows()
            {
                let (steps, before, after) =
                    (&mut steps[start..end], &before[start..end], &after[start..end]);
                let [sum, total, new_total] =
                    [&*steps, before, after].map(|values| values.iter().sum::<f64>());
                log_ratio += log_bridge(steps, before);
                // With a fresh sum the steps are free, and can be rescaled one by one.
                let release = (total.sqrt() * random::normal(stream) - sum) / total;
                itertools::izip!(&mut *steps, before, &ratios[start..])
                    .for_each(|(step, variance, ratio)| *step = (*step + variance * release) * ratio);
                let hold = (sum - steps.iter().sum::<f64>()) / new_total;
                steps.iter_mut().zip(after).for_each(|(step, variance)| *step += variance * hold);
                log_ratio -= log_bridge(steps, after);
            }
        } else {
            let (from, to) = (self.trend(old), self.trend(new));
            steps.iter_mut().zip(&ratios).for_each(|(step, ratio)| *step = to + (*step - from) * ratio);
            log_ratio = log_product(ratios.into_iter());
        }
        steps.iter().enumerate().for_each(|(at, step)| path.raw[at + 1] = path.raw[at] + step);
        let shift = if spacing.is_none() { centre - mean(&path.raw) } else { 0.0 };
        path.raw.iter_mut().for_each(|raw| *raw += shift);
        path.confine(self);
        log_ratio
    }

    /// Carries all paths that revert, holding their z-scores. Returns the log of that map's Jacobian.
    pub fn carry_reverting(walks: &[Self], [old, new]: [&[f64]; 2], paths: &mut [Path]) -> f64 {
        let mut log_jacobian = 0.0;
        for (own, walk) in walks.iter().enumerate().filter(|(_, walk)| !walk.wanders()) {
            let ratio = walk.sd(new) / walk.sd(old);
            paths[own].raw =
                walk.residuals(own, walks, old, paths).into_iter().map(|residual| ratio * residual).collect();
            log_jacobian += paths[own].raw.len() as f64 * ratio.ln();
        }
        unroll(walks, |walk| !walk.wanders(), new, paths);
        log_jacobian
    }
}
