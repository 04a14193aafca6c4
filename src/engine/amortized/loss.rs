//! What training minimises: minus the log densities that the heads give the truth, in a weighted sum.

use itertools::Itertools;
use rand::RngExt;

use super::inputs::{Series, squeezed};
use super::layers::{self, Hints, Reading};
use super::lesson::Lesson;
use super::plan::{AT_BOUNDS, Plain, Plan, WITHIN};
use super::statics::Unfolding;
use super::steps;
use crate::math::elementary::log_sum_exp;
use crate::math::random::Stream;
use crate::neural::mixture::{Frame, OUTPUTS, Target};
use crate::neural::{Tape, Var};

/// Beside a trial's marginals: a trial's steps, a series' static parameters where there are paths, and a series' model.
const STEP_WEIGHT: f64 = 3.0;
const STATIC_WEIGHT: f64 = 0.3;
const CLASS_WEIGHT: f64 = 3.0;
/// Neighbouring trials teach the filtering head much the same, so it learns from one in this many.
const FILTERED: usize = 4;

/// Series of one length that are being learned. There is a plan for each model.
pub struct Batch<'a> {
    pub plans: &'a [Plan<'a>],
    pub lessons: &'a [Lesson<'a>],
}

/// The mean over rows of the losses of some mixtures, times a weight. `site` gives those of a row and a place.
fn scored(
    tape: &mut Tape<'_>,
    outputs: Var,
    weight: f64,
    mut site: impl FnMut(usize, usize) -> Option<(Frame, Target)>,
) -> f64 {
    let (outputs, slopes) = tape.with_slopes(outputs);
    let (factor, mut loss) = (weight / outputs.rows().max(1) as f64, 0.0);
    for row in 0..outputs.rows() {
        for (place, (own, slopes)) in
            outputs.row(row).chunks(OUTPUTS).zip(slopes.row_mut(row).chunks_mut(OUTPUTS)).enumerate()
        {
            loss += site(row, place).map_or(0.0, |(frame, target)| frame.loss(own, target, factor, slopes));
        }
    }
    factor * loss
}

impl Batch<'_> {
    pub fn series(&self) -> Vec<Series<'_>> {
        self.lessons.iter().map(Lesson::series).collect()
    }

    /// The lesson and the trial of a row.
    fn at(&self, row: usize) -> (&Lesson<'_>, usize) {
        (&self.lessons[row % self.lessons.len()], row / self.lessons.len())
    }

    fn marginal(&self, row: usize, track: usize, stream: &mut Stream) -> (Frame, Target) {
        let (Lesson { model, rows, truth }, trial) = self.at(row);
        let (plan, track) = (&self.plans[*model], &self.plans[*model].tracks[track]);
        let ceiling = plan.model.ceiling(track.level, rows[trial], truth.outcomes[trial]);
        (track.frame(ceiling), track.target(truth.values(track.own)[trial], stream))
    }

    /// The size of a track's step, on a log scale. One that is as good as none is an atom.
    fn step_size(&self, row: usize, track: usize) -> Option<(Frame, Target)> {
        let ((lesson, trial), mut frame) = (self.at(row), Plain::frame());
        let track = &self.plans[lesson.model].tracks[track];
        let values = lesson.truth.values(track.own);
        let size = (values[trial] - values[trial.checked_sub(1)?]).abs() / track.bulk.spread;
        frame.set(4, 0.1, 3.0, 0.7);
        frame.set(AT_BOUNDS[0], 0.5, 0.0, 0.0);
        Some((
            frame,
            Target {
                value: squeezed(200.0 * size) - 1.5,
                parts: if size < 2e-4 { 1 << AT_BOUNDS[0] } else { WITHIN },
            },
        ))
    }

    /// The loss, whose slopes it leaves on the tape. No slope goes through the hints, which only a posterior has.
    pub fn loss(
        &self,
        tape: &mut Tape<'_>,
        reading: Reading,
        hints: Option<&Hints>,
        stream: &mut Stream,
    ) -> f64 {
        let tracks = self.plans[0].tracks.len();
        let marginals = scored(tape, reading.marginals, 1.0, |row, place| match place.checked_sub(tracks) {
            None => Some(self.marginal(row, place, stream)),
            Some(track) => self.step_size(row, track),
        });
        let Some(hints) = hints else { return marginals + self.of_classes(tape, reading) };
        let (statics, unfoldings) = self.of_statics(tape, reading, hints, stream);
        marginals
            + statics
            + self.of_filter(tape, reading, &unfoldings, stream)
            + self.of_steps(tape, reading, hints, &unfoldings, stream)
    }

    fn of_classes(&self, tape: &mut Tape<'_>, reading: Reading) -> f64 {
        let odds = layers::classes(tape, reading);
        let ((odds, slopes), factor) = (tape.with_slopes(odds), CLASS_WEIGHT / self.lessons.len() as f64);
        let of_lesson = |(row, lesson): (usize, &Lesson<'_>)| {
            let odds = odds.row(row).iter().map(|&own| f64::from(own)).collect_vec();
            let total = log_sum_exp(&odds);
            for (model, slope) in slopes.row_mut(row).iter_mut().enumerate() {
                *slope = (factor
                    * ((odds[model] - total).max(-40.0).exp() - f64::from(model == lesson.model)))
                    as f32;
            }
            factor * (total - odds[lesson.model])
        };
        self.lessons.iter().enumerate().map(of_lesson).sum()
    }

    fn of_statics(
        &self,
        tape: &mut Tape<'_>,
        reading: Reading,
        hints: &Hints,
        stream: &mut Stream,
    ) -> (f64, Vec<Unfolding>) {
        let (plan, count, mut loss) = (&self.plans[0], self.lessons.len(), 0.0);
        let mut unfoldings = vec![plan.unfolding(); count];
        for (place, &(coordinate, _, track)) in plan.order.iter().enumerate() {
            let (first, mut inputs) = (
                count * plan.focus(place, self.lessons[0].rows.len()),
                tape.room.zeros(count, plan.static_inputs()),
            );
            let site = |(row, own): (usize, &mut Unfolding)| {
                let (hint, value) =
                    (hints.at(first + row, track), self.lessons[row].truth.vector[coordinate]);
                let frame = plan.static_frame(place, own, hint, inputs.row_mut(row));
                plan.settle(place, own, value, hint);
                (frame, plan.static_target(place, value, stream))
            };
            let sites = unfoldings.iter_mut().enumerate().map(site).collect_vec();
            let focus = tape.rows(reading.features, (first..first + count).collect());
            let outputs = layers::unfolded(tape, place, [reading.pooled, focus], inputs);
            loss +=
                scored(tape, outputs, if plan.tracks.is_empty() { 1.0 } else { STATIC_WEIGHT }, |row, _| {
                    Some(sites[row])
                });
        }
        (loss, unfoldings)
    }

    fn of_filter(
        &self,
        tape: &mut Tape<'_>,
        reading: Reading,
        unfoldings: &[Unfolding],
        stream: &mut Stream,
    ) -> f64 {
        let (count, length, phase) =
            (self.lessons.len(), self.lessons[0].rows.len(), stream.random_range(0..FILTERED));
        let rows = (0..count * length)
            .filter(|row| (row / count + row % count + phase).is_multiple_of(FILTERED))
            .collect_vec();
        let outputs = layers::filtered(tape, reading, &rows);
        scored(tape, outputs, 1.0, |row, place| {
            Some(match place.checked_sub(self.plans[0].tracks.len()) {
                None => self.marginal(rows[row], place, stream),
                Some(plain) => (
                    Plain::frame(),
                    Target { value: unfoldings[rows[row] % count].known[plain].into(), parts: WITHIN },
                ),
            })
        })
    }

    fn of_steps(
        &self,
        tape: &mut Tape<'_>,
        reading: Reading,
        hints: &Hints,
        unfoldings: &[Unfolding],
        stream: &mut Stream,
    ) -> f64 {
        let (plan, count, rows) = (&self.plans[0], self.lessons.len(), tape.value(reading.inputs).rows());
        let (stepping, plains) = (plan.stepping().collect_vec(), plan.plains.len());
        if stepping.is_empty() {
            return 0.0;
        }
        let step = |row: usize, place: usize| {
            let ((lesson, trial), (at, track)) = (self.at(row), stepping[place]);
            plan.step(track, &lesson.truth.vector, &lesson.truth.paths, trial, hints.at(row, at))
        };
        let mut inputs = tape.room.zeros(rows, plan.step_inputs());
        for row in 0..rows {
            let (known, own) = inputs.row_mut(row).split_at_mut(plains);
            known.copy_from_slice(&unfoldings[row % count].known[..plains]);
            for (place, own) in own.chunks_mut(steps::INPUTS).enumerate() {
                step(row, place)
                    .write_inputs(hints.at(row.checked_sub(count).unwrap_or(row), stepping[place].0), own);
            }
        }
        let outputs = layers::stepped(tape, [reading.backward, reading.features], inputs);
        scored(tape, outputs, STEP_WEIGHT, |row, place| {
            let ((lesson, trial), step) = (self.at(row), step(row, place));
            (!step.is_start(trial)).then(|| {
                (step.frame(), step.target(&lesson.truth.paths[stepping[place].1.own], trial, stream))
            })
        })
    }
}
