//! A record of whole layers as they are applied, from which their gradients follow.
//!
//! A layer's weights are one matrix: rows for each of its inputs in turn, one for its bias, and last any recurrent ones.

use super::activation::swish;
use super::lstm::Pass;
use super::matrix::{Matrix, Room, add, add_product};
use crate::math::random::{self, Stream};

/// A layer, with its numbers of inputs and of outputs.
#[derive(Debug, Clone, Copy)]
pub enum Layer {
    Hidden(usize, usize),
    Output(usize, usize),
    Lstm(usize, usize),
}

impl Layer {
    pub fn shape(self) -> [usize; 2] {
        match self {
            Self::Hidden(inputs, outputs) | Self::Output(inputs, outputs) => [inputs + 1, outputs],
            Self::Lstm(inputs, width) => [inputs + 1 + width, 4 * width],
        }
    }

    /// First weights. An LSTM's memories last from one step to `longest` (Tallec & Ollivier 2018).
    pub fn start(self, longest: usize, stream: &mut Stream) -> Matrix {
        let ([rows, columns], (bias, gain)) = (
            self.shape(),
            match self {
                Self::Hidden(inputs, _) => (inputs, 1.4),
                Self::Output(inputs, _) => (inputs, 0.1),
                Self::Lstm(inputs, _) => (inputs, 1.0),
            },
        );
        let draws = random::normals(stream, rows * columns);
        let mut weights = Matrix::from_fn(rows, columns, |row, column| {
            (gain * draws[row * columns + column] / (rows as f64).sqrt()) as f32
        });
        if let Self::Lstm(_, width) = self {
            for unit in 0..width {
                let lasting = (longest as f32).ln() * (unit as f32 / width as f32).powf(1.5);
                (weights.row_mut(bias)[unit], weights.row_mut(bias)[width + unit]) = (-lasting, lasting);
            }
        }
        weights
    }
}

/// A matrix on a tape.
#[derive(Debug, Clone, Copy)]
pub struct Var(usize);

enum Origin {
    Given,
    /// A layer, its inputs, and the derivatives of any activation.
    Dense(usize, Vec<Var>, Option<Matrix>),
    Lstm(usize, Vec<Var>, Pass),
    Rows(Var, Vec<usize>),
    /// With the row that each largest value came from.
    Pooled(Var, Vec<u32>),
}

pub struct Tape<'a> {
    weights: &'a [Matrix],
    pub room: &'a mut Room,
    learns: bool,
    origins: Vec<Origin>,
    values: Vec<Matrix>,
    slopes: Vec<Option<Matrix>>,
}

impl<'a> Tape<'a> {
    /// Only a tape that `learns` can go backward.
    pub fn new(weights: &'a [Matrix], room: &'a mut Room, learns: bool) -> Self {
        Self { weights, room, learns, origins: Vec::new(), values: Vec::new(), slopes: Vec::new() }
    }

    fn push(&mut self, origin: Origin, value: Matrix) -> Var {
        self.origins.push(origin);
        self.values.push(value);
        self.slopes.push(None);
        Var(self.values.len() - 1)
    }

    /// A matrix from the tape's room.
    pub fn given(&mut self, value: Matrix) -> Var {
        self.push(Origin::Given, value)
    }

    pub fn given_row(&mut self, row: &[f32]) -> Var {
        let mut value = self.room.zeros(1, row.len());
        value.values.copy_from_slice(row);
        self.given(value)
    }

    pub fn value(&self, var: Var) -> &Matrix {
        &self.values[var.0]
    }

    /// A value, and the loss's slopes by it, to be added to.
    pub fn with_slopes(&mut self, var: Var) -> (&Matrix, &mut Matrix) {
        let value = &self.values[var.0];
        (value, self.slopes[var.0].get_or_insert_with(|| self.room.zeros(value.rows(), value.columns)))
    }

    /// Where nothing is learned, an input of one row stands for all rows.
    fn affine(&mut self, layer: usize, inputs: &[Var]) -> Matrix {
        let (weights, mut first) = (&self.weights[layer], 0);
        let parts: Vec<_> = inputs
            .iter()
            .map(|input| {
                let input = &self.values[input.0];
                first += input.columns;
                (input, weights.part(first - input.columns..first))
            })
            .collect();
        let (rows, mut bias) =
            (parts.iter().map(|part| part.0.rows()).max().unwrap_or(0), weights.row(first).to_vec());
        let (single, whole): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.0.rows() == 1);
        single.into_iter().for_each(|(input, weights)| add_product(&mut bias, input.view(), weights));
        let mut values = self.room.take(rows * bias.len());
        (0..rows).for_each(|_| values.extend_from_slice(&bias));
        whole.into_iter().for_each(|(input, weights)| add_product(&mut values, input.view(), weights));
        Matrix { values, columns: bias.len() }
    }

    pub fn output(&mut self, layer: usize, input: Var) -> Var {
        let value = self.affine(layer, &[input]);
        self.push(Origin::Dense(layer, vec![input], None), value)
    }

    pub fn hidden(&mut self, layer: usize, inputs: &[Var]) -> Var {
        let mut value = self.affine(layer, inputs);
        let mut slopes = self.learns.then(|| self.room.zeros(value.rows(), value.columns));
        swish(&mut value.values, slopes.as_mut().map_or(&mut [], |slopes| &mut slopes.values));
        self.push(Origin::Dense(layer, inputs.to_vec(), slopes), value)
    }

    /// The states of so many series, read forward or in reverse.
    pub fn lstm(&mut self, layer: usize, inputs: &[Var], series: usize, reversed: bool) -> Var {
        let gates = self.affine(layer, inputs);
        let (pass, states) = Pass::forward(&self.weights[layer], gates, series, reversed, self.room);
        self.push(Origin::Lstm(layer, inputs.to_vec(), pass), states)
    }

    pub fn rows(&mut self, input: Var, rows: Vec<usize>) -> Var {
        let source = &self.values[input.0];
        let mut value =
            Matrix { values: self.room.take(rows.len() * source.columns), columns: source.columns };
        rows.iter().for_each(|&row| value.values.extend_from_slice(source.row(row)));
        self.push(Origin::Rows(input, rows), value)
    }

    /// For each series, every column's mean over time and then its largest value.
    pub fn pooled(&mut self, input: Var, series: usize) -> Var {
        let source = &self.values[input.0];
        let (width, share) = (source.columns, series as f32 / source.rows() as f32);
        let (mut value, mut places) = (self.room.zeros(series, 2 * width), vec![0; series * width]);
        (0..series).for_each(|own| value.row_mut(own)[width..].fill(f32::MIN));
        for row in 0..source.rows() {
            let (means, tops) = value.row_mut(row % series).split_at_mut(width);
            for (mean, top, place, &x) in
                itertools::izip!(means, tops, &mut places[row % series * width..], source.row(row))
            {
                (*mean, *place, *top) = (
                    *mean + share * x,
                    if x > *top { row as u32 } else { *place },
                    if x > *top { x } else { *top },
                );
            }
        }
        self.push(Origin::Pooled(input, places), value)
    }

    fn affine_backward(&mut self, layer: usize, inputs: &[Var], slopes: &Matrix, gradient: &mut Matrix) {
        let (weights, mut first) = (&self.weights[layer], 0);
        for &input in inputs {
            let own = first..first + self.value(input).columns;
            add_product(gradient.part_mut(own.clone()), self.value(input).view().transposed(), slopes.view());
            first = own.end;
            if !matches!(self.origins[input.0], Origin::Given) {
                add_product(
                    &mut self.with_slopes(input).1.values,
                    slopes.view(),
                    weights.part(own).transposed(),
                );
            }
        }
        (0..slopes.rows()).for_each(|row| add(gradient.row_mut(first), slopes.row(row)));
    }

    /// Adds the loss's gradient by each layer's weights.
    pub fn backward(mut self, gradients: &mut [Matrix]) {
        while let Some(at) = self.origins.len().checked_sub(1) {
            let (mut origin, value) = (self.origins.remove(at), self.values.remove(at));
            if let Some(mut slopes) = self.slopes.remove(at) {
                match &mut origin {
                    Origin::Given => (),
                    Origin::Dense(layer, inputs, factors) => {
                        let factors = factors.as_ref().map_or(&[][..], |factors| &factors.values);
                        slopes.values.iter_mut().zip(factors).for_each(|(slope, factor)| *slope *= factor);
                        self.affine_backward(*layer, inputs, &slopes, &mut gradients[*layer]);
                    }
                    Origin::Lstm(layer, inputs, pass) => {
                        pass.backward(&self.weights[*layer], &value, &mut slopes, &mut gradients[*layer]);
                        self.affine_backward(*layer, inputs, &pass.gates, &mut gradients[*layer]);
                    }
                    Origin::Rows(input, rows) => {
                        let sums = self.with_slopes(*input).1;
                        rows.iter()
                            .enumerate()
                            .for_each(|(own, &row)| add(sums.row_mut(row), slopes.row(own)));
                    }
                    Origin::Pooled(input, places) => unpool(&slopes, places, self.with_slopes(*input).1),
                }
                self.room.keep(slopes);
            }
            self.release(origin, value);
        }
    }

    fn release(&mut self, origin: Origin, value: Matrix) {
        self.room.keep(value);
        match origin {
            Origin::Dense(_, _, Some(factors)) => self.room.keep(factors),
            Origin::Lstm(_, _, pass) => {
                [pass.gates, pass.cells].into_iter().for_each(|own| self.room.keep(own))
            }
            _ => (),
        }
    }
}

fn unpool(slopes: &Matrix, places: &[u32], sums: &mut Matrix) {
    let (series, width) = (slopes.rows(), sums.columns);
    let share = series as f32 / sums.rows() as f32;
    for row in 0..sums.rows() {
        sums.row_mut(row)
            .iter_mut()
            .zip(slopes.row(row % series))
            .for_each(|(sum, slope)| *sum += share * slope);
    }
    for (at, &row) in places.iter().enumerate() {
        sums.row_mut(row as usize)[at % width] += slopes.row(at / width)[width + at % width];
    }
}

impl Drop for Tape<'_> {
    fn drop(&mut self) {
        while let Some((origin, value)) = self.origins.pop().zip(self.values.pop()) {
            self.release(origin, value);
        }
        self.slopes.drain(..).flatten().for_each(|slopes| self.room.keep(slopes));
    }
}
