//! One step of a path, given its earlier values and the static parameters.
//!
//! The first guess is the transition itself, so a network learns only how the data bend it. A step is learned before
//! the bounds act, where it has a density, and then goes through the model's own edge.

use super::inputs::{soft, squeezed};
use super::plan::{AT_BOUNDS, Hint, Plan, Track, WITHIN, inside, reflected};
use super::statics::below;
use crate::dynamics::walks::{Path, Walk};
use crate::math::random::Stream;
use crate::neural::mixture::{Frame, Target};

/// The inputs for each path.
pub const INPUTS: usize = 9;
/// The bits of the parts that are steps. The others within the bounds begin afresh.
const STEPS: u8 = 0b1111;
const FRESH: u8 = WITHIN & !STEPS;
/// A step that passes a bound after more than this many SDs is learned by where it ends.
const FAR: f64 = 5.0;

#[derive(Clone, Copy)]
pub struct Step<'a> {
    track: &'a Track,
    walk: &'a Walk,
    mean: f64,
    sd: f64,
    jump: f64,
    hint: Hint,
}

impl Plan<'_> {
    pub fn step_inputs(&self) -> usize {
        self.plains.len() + INPUTS * self.stepping().count()
    }

    pub fn step<'a>(
        &'a self,
        track: &'a Track,
        vector: &[f64],
        paths: &[Path],
        trial: usize,
        hint: Hint,
    ) -> Step<'a> {
        let (walks, walk) = (&self.model.walks.laws, &self.model.walks.laws[track.own]);
        let jump = walk.jump.map_or(0.0, |jump| jump.at(vector));
        Step {
            track,
            walk,
            mean: walk.mean_on(trial, track.own, walks, vector, paths),
            sd: walk.sd(vector).max(1e-12 * track.bulk.spread),
            jump,
            hint,
        }
    }
}

impl Step<'_> {
    /// Whether it is the first value of a walk, which is drawn with the static parameters.
    pub fn is_start(&self, trial: usize) -> bool {
        trial == 0 && self.walk.wanders()
    }

    /// `before` is the hint of the trial before.
    pub fn write_inputs(&self, before: Hint, inputs: &mut [f32]) {
        let Self { mean, sd, hint, track, .. } = *self;
        let (gap, both) = (soft((hint.mean - mean) / hint.sd, 8.0), (sd * sd + hint.sd * hint.sd).sqrt());
        let near = |distance: f64| sd / (sd + 0.5 * distance.abs());
        let own: [f64; INPUTS] = [
            soft(track.bulk.score(mean), 6.0),
            gap,
            3.0 * sd / both,
            3.0 * gap * sd / both,
            0.5 * f64::from(((sd / hint.sd).max(1e-3) as f32).ln()) + 0.7,
            squeezed(10.0 * (hint.mean - before.mean) / hint.sd),
            2.0 * (near(mean - track.bounds.low) - near(track.bounds.high - mean)),
            soft((hint.ceiling - mean) / sd, 4.0) - 4.0,
            soft((hint.ceiling - mean) / both, 3.0) - 3.0,
        ];
        inputs[..INPUTS].copy_from_slice(&own.map(|input| input as f32));
    }

    pub fn frame(&self) -> Frame {
        let (Self { mean, sd, jump, hint, track, walk }, mut frame) = (*self, Frame::default());
        let (stays, wild) = ((1.0 - jump).max(1e-9), f64::from(walk.stability.is_some()));
        frame.set(0, stays, mean, 0.0);
        if walk.sd.is_some() {
            // The data pull a step by its variance over the path's SD. Errors on any larger scale would add up over trials.
            let share = sd / (sd * sd + hint.sd * hint.sd).sqrt();
            let pulled = mean + 0.5 * sd * share * soft((hint.mean - mean) / hint.sd, 8.0);
            frame.set(0, stays, pulled, sd);
            frame.set(1, 0.2 * stays, pulled, sd * (0.7 + 1.8 * wild));
            frame.reaches[..2].iter_mut().for_each(|reach| *reach *= 1.5 * share);
            if hint.ceiling < mean + 4.0 * sd {
                frame.set(2, 0.1 * stays, hint.ceiling - 0.3 * sd, 0.3 * sd);
            }
            frame.set(3, 0.03 * wild, mean, 8.0 * sd);
        }
        let fresh = 0.5 * jump + 0.005 * wild + 1e-9;
        frame.set(4, fresh + 0.003 * f64::from(walk.jump.is_none()), hint.mean, hint.sd);
        frame.set(5, fresh, track.bulk.centre, track.bulk.spread);
        track.add_atoms(&mut frame, 0.002 * wild);
        frame
    }

    pub fn target(&self, path: &Path, trial: usize, stream: &mut Stream) -> Target {
        let (raw, value) = (path.raw[trial], path.values[trial]);
        let is_far = self.walk.stability.is_some() && (raw - self.mean).abs() > FAR * self.sd;
        match () {
            () if path.precisions[trial] == 0.0 => {
                Target { value: self.track.blurred(self.track.bounds, value, stream), parts: FRESH }
            }
            () if self.walk.jump.is_some() || (raw != value && !is_far) => {
                Target { value: raw, parts: STEPS }
            }
            () => self.track.atom(value).filter(|_| is_far).unwrap_or(Target { value, parts: WITHIN }),
        }
    }

    /// Gives a path the value that a draw from the mixture stands for.
    pub fn settle(&self, (part, drawn): (usize, f64), path: &mut Path, trial: usize) {
        let is_step = STEPS >> part & 1 == 1 || AT_BOUNDS.contains(&part);
        let value = if is_step { self.walk.confine(drawn) } else { reflected(self.track.bounds, drawn) };
        let allowed = below(self.track.bounds, self.hint.ceiling);
        let possible =
            if value < self.hint.ceiling { value } else { inside(allowed, reflected(allowed, value)) };
        (path.raw[trial], path.values[trial], path.precisions[trial]) =
            (possible, possible, f64::from(is_step && possible == value));
    }
}
