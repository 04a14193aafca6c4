//! The recurrence of a long short-term memory (Hochreiter & Schmidhuber 1997), and its derivative.
//!
//! Rows run through all series at one time, and then through the next time. A row of gates has four parts: input,
//! forget, candidate and output.

use std::ops::Range;

use super::activation::{SINGLES, read, sigmoid, tanh, write};
use super::matrix::{Matrix, Room, add_product};
use crate::math::lanes::*;

pub struct Pass {
    series: usize,
    reversed: bool,
    /// After [`Pass::backward`], the slopes by the gates' inputs.
    pub gates: Matrix,
    pub cells: Matrix,
}

/// The rows of a layer's weights that act on its own state: the last ones.
fn recurrent(weights: &Matrix) -> Range<usize> {
    weights.rows() - weights.columns / 4..weights.rows()
}

impl Pass {
    /// Each time's rows, in the order of reading, with those of the time before.
    fn times(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, Option<Range<usize>>)> + use<> {
        let (series, reversed, count) = (self.series, self.reversed, self.gates.rows() / self.series);
        let rows = move |step: usize| {
            let start = series * if reversed { count - 1 - step } else { step };
            start..start + series
        };
        (0..count).map(move |step| (rows(step), step.checked_sub(1).map(rows)))
    }

    /// Runs from what the inputs add to the gates, and returns the states too.
    pub fn forward(
        weights: &Matrix,
        gates: Matrix,
        series: usize,
        reversed: bool,
        room: &mut Room,
    ) -> (Self, Matrix) {
        let (rows, width) = (gates.rows(), gates.columns / 4);
        let (mut pass, mut states) =
            (Self { series, reversed, gates, cells: room.zeros(rows, width) }, room.zeros(rows, width));
        let mut carried = vec![0.0; series * width];
        for (now, before) in pass.times() {
            let gates = pass.gates.part_mut(now.clone());
            if let Some(before) = before {
                add_product(gates, states.part(before), weights.part(recurrent(weights)));
            }
            let own = states.part_mut(now.clone());
            dispatch!(level(), simd => for (row, gates) in gates.chunks_exact_mut(4 * width).enumerate() {
                for at in (0..width).step_by(SINGLES) {
                    let (input, forget) = (sigmoid(read(simd, gates, at)), sigmoid(read(simd, gates, width + at)));
                    let (new, output) = (tanh(read(simd, gates, 2 * width + at)), sigmoid(read(simd, gates, 3 * width + at)));
                    let cell = forget.mul_add(read(simd, &carried, row * width + at), input * new);
                    write(cell, &mut carried, row * width + at);
                    write(output * tanh(cell), own, row * width + at);
                    write(input, gates, at);
                    write(forget, gates, width + at);
                    write(new, gates, 2 * width + at);
                    write(output, gates, 3 * width + at);
                }
            });
            pass.cells.part_mut(now).copy_from_slice(&carried);
        }
        (pass, states)
    }

    /// Takes the slopes by the states back through time, and adds to the gradient of the recurrent weights.
    pub fn backward(
        &mut self,
        weights: &Matrix,
        states: &Matrix,
        slopes: &mut Matrix,
        gradient: &mut Matrix,
    ) {
        let (width, first) = (states.columns, recurrent(weights).start);
        let back = Matrix::from_fn(4 * width, width, |gate, state| weights.row(first + state)[gate]);
        let (mut carried, blank) = (vec![0.0; self.series * width], vec![0.0; self.series * width]);
        for (now, before) in self.times().rev() {
            let (cells, own) = (&self.cells.values[now.start * width..], &slopes.values[now.start * width..]);
            let earlier =
                before.as_ref().map_or(&blank[..], |before| &self.cells.values[before.start * width..]);
            let gates = self.gates.part_mut(now.clone());
            dispatch!(level(), simd => for (row, gates) in gates.chunks_exact_mut(4 * width).enumerate() {
                for at in (0..width).step_by(SINGLES) {
                    let (input, forget) = (read(simd, gates, at), read(simd, gates, width + at));
                    let (new, output) = (read(simd, gates, 2 * width + at), read(simd, gates, 3 * width + at));
                    let place = row * width + at;
                    let (shown, slope) = (tanh(read(simd, cells, place)), read(simd, own, place) * output);
                    let cell = slope.mul_add(1.0 - shown * shown, read(simd, &carried, place));
                    write(cell * forget, &mut carried, place);
                    write(cell * input * new * (1.0 - input), gates, at);
                    write(cell * forget * read(simd, earlier, place) * (1.0 - forget), gates, width + at);
                    write(cell * input * (1.0 - new * new), gates, 2 * width + at);
                    write(slope * shown * (1.0 - output), gates, 3 * width + at);
                }
            });
            if let Some(before) = before {
                add_product(slopes.part_mut(before), self.gates.part(now), back.view());
            }
        }
        let (early, late) = (0..states.rows() - self.series, self.series..states.rows());
        let (from, to) = if self.reversed { (late, early) } else { (early, late) };
        add_product(
            gradient.part_mut(recurrent(weights)),
            states.part(from).transposed(),
            self.gates.part(to),
        );
    }
}
