//! Making and unmaking one path's jumps and large steps, with the path integrated out (Gerlach, Carter & Kohn 2000).
//!
//! Under the stand-in, and given the other paths, each trial observes the path with normal noise. A scan over the
//! steps, in a random direction, is then reversible for their kinds. The path keeps its z-scores, and each stretch is
//! judged by how much the true density differs from the stand-in's.

use itertools::Itertools;
use rand::RngExt;

use super::Sweep;
use crate::dynamics::walks::Path;
use crate::math::normal::PEAK;
use crate::math::random::{self, Stream};
use crate::math::stats::total;

/// What is known of a value.
#[derive(Clone, Copy)]
struct Belief {
    mean: f64,
    variance: f64,
}

impl Belief {
    /// Together with another, which is a step of this variance away. That may be infinite.
    fn and(self, other: Self, step: f64) -> Self {
        let gain = self.variance / (self.variance + other.variance + step);
        Self {
            mean: self.mean + gain * (other.mean - self.mean),
            variance: (gain * (other.variance + step)).min(self.variance),
        }
    }
}

/// One path, less its trend.
struct Line {
    /// What each trial alone says of its raw value, and of the value that the next step leaves from. They differ
    /// only where it is held past an edge.
    trials: [Vec<Belief>; 2],
    step_variance: f64,
}

impl Line {
    /// What each trial and those after it say of its raw value.
    fn ahead(&self, precisions: &[f64]) -> Vec<Belief> {
        let mut beliefs = self.trials[0].clone();
        (1..beliefs.len()).rev().for_each(|at| {
            beliefs[at - 1] = beliefs[at - 1].and(beliefs[at], self.step_variance / precisions[at])
        });
        beliefs
    }

    /// What each trial and those before it say of its value.
    fn behind(&self, precisions: &[f64]) -> Vec<Belief> {
        let mut beliefs = self.trials[1].clone();
        (1..beliefs.len()).for_each(|at| {
            beliefs[at] = beliefs[at].and(beliefs[at - 1], self.step_variance / precisions[at])
        });
        beliefs
    }

    /// Offers each step of a path the kind that it has in `offers`. `of_jump` is a jump's density times its prior odds.
    fn scan(&self, path: &mut Path, offers: &Path, of_jump: f64, stream: &mut Stream) {
        let (forward, length) = (stream.random::<bool>(), path.raw.len());
        let far = if forward { self.ahead(&path.precisions) } else { self.behind(&path.precisions) };
        let own = &self.trials[usize::from(forward)];
        let mut near = own[if forward { 0 } else { length - 1 }];
        for turn in 1..length {
            let (at, next) = if forward { (turn, turn) } else { (length - turn, length - turn - 1) };
            let (square, known) = ((near.mean - far[next].mean).powi(2), near.variance + far[next].variance);
            // Twice the log density of the gap is the first less the log of the second.
            let [old, new] = [path.precisions[at], offers.precisions[at]].map(|precision| {
                let variance = known + self.step_variance / precision;
                if precision > 0.0 { (-square / variance, variance) } else { (0.0, (PEAK / of_jump).powi(2)) }
            });
            if (new.0 - old.0).exp() * old.1 > new.1 * random::uniform(stream).powi(2) {
                path.take_step(at, offers, at);
            }
            near = own[next].and(near, self.step_variance / path.precisions[at]);
        }
    }

    /// Moves raw values to other precisions. Returns the log ratio of the stand-in's densities on each trial, old over new.
    fn carry(&self, raw: &mut [f64], precisions: [&[f64]; 2]) -> Vec<f64> {
        let (ahead, mut ratios) = (precisions.map(|precisions| self.ahead(precisions)), vec![0.0; raw.len()]);
        let mut lasts = [self.trials[1][0].mean; 2];
        for at in 1..raw.len() {
            let own = self.trials[0][at];
            let mut values = [raw[at]; 2];
            if own.variance > 0.0 {
                let [old, new] = [0, 1].map(|side| {
                    ahead[side][at].and(
                        Belief { mean: lasts[side], variance: 0.0 },
                        self.step_variance / precisions[side][at],
                    )
                });
                values[1] = new.mean + (values[0] - old.mean) * (new.variance / old.variance).sqrt();
                ratios[at] =
                    0.5 * ((values[1] - own.mean).powi(2) - (values[0] - own.mean).powi(2)) / own.variance;
            }
            let [old, new] = [0, 1].map(|side| (values[side] - lasts[side]).powi(2) * precisions[side][at]);
            ratios[at] += 0.5 * (new - old) / self.step_variance;
            (raw[at], lasts) =
                (values[1], if own.variance > 0.0 { values } else { [self.trials[1][at].mean; 2] });
        }
        ratios
    }
}

impl Sweep<'_> {
    pub(super) fn recast(&mut self, own: usize, period: usize) {
        let ((stretches, mut held), walk, count) = (self.cut(period), &self.walks[own], self.walks.len());
        held.extend(self.hold_overshoots().into_iter().chain([own]));
        let (vector, path, mut proposal) =
            (&self.walker.vector, &self.walker.paths[own], self.walker.paths.clone());
        let trend = walk.trend(vector);
        let belief =
            |trial: usize, mean: f64, variance: f64| Belief { mean: mean - trend * trial as f64, variance };
        let observed = self
            .observations(own)
            .enumerate()
            .map(|(trial, (mean, variance))| belief(trial, mean, variance))
            .collect_vec();
        let (mut line, mut offers) = (
            Line { trials: [observed.clone(), observed], step_variance: walk.sd(vector).powi(2) },
            path.clone(),
        );
        match walk.jump {
            Some(_) => offers.precisions.iter_mut().for_each(|precision| *precision = 1.0 - *precision),
            None => walk.draw_steps(vector, &mut offers, &mut self.stream),
        }
        for trial in held.iter().filter(|&at| at % count == own).map(|at| at / count) {
            (line.trials[0][trial], line.trials[1][trial]) =
                (belief(trial, path.raw[trial], 0.0), belief(trial, path.values[trial], 0.0));
            // No jump lands past an edge.
            if walk.jump.is_some() && path.raw[trial] != path.values[trial] {
                offers.take_step(trial, path, trial);
            }
        }
        let (jump, moved) = (walk.jump.map_or(0.0, |jump| jump.at(vector)), &mut proposal[own]);
        line.scan(moved, &offers, jump / (1.0 - jump) / walk.bounds.width(), &mut self.stream);
        let mut raw =
            path.raw.iter().enumerate().map(|(trial, &raw)| belief(trial, raw, 0.0).mean).collect_vec();
        let ratios = line.carry(&mut raw, [&path.precisions, &moved.precisions]);
        (0..raw.len())
            .filter(|&trial| line.trials[0][trial].variance > 0.0)
            .for_each(|trial| moved.raw[trial] = raw[trial] + trend * trial as f64);
        moved.confine(walk);
        let holding = self.holding_ratios(&proposal);
        self.judge(&proposal, None, &stretches, |trials| {
            total(&ratios[trials.clone()]) + total(&holding[trials])
        });
    }
}
