//! The architecture: which layers there are, and what each reads.
//!
//! One LSTM reads the trials forward, and the filtering head reads its state. A second reads the trials and the first
//! one's states in reverse. The two states give each trial's features, from which come each path's marginal law there.
//! The heads for static parameters and for steps read the features, and take those marginals as hints.

use super::inputs::Series;
use super::plan::{Hint, Plan};
use crate::neural::mixture::OUTPUTS;
use crate::neural::{Layer, Matrix, Tape, Var};

/// The first layer of each part. A head has two hidden layers and then its output, or one for each static parameter.
const CODE: usize = 0;
const FORWARD: usize = 1;
const BACKWARD: usize = 2;
const MARGINAL: usize = 3;
const CLASS: usize = 6;
const FILTER: usize = 6;
const STEP: usize = 9;
const STATIC: usize = 12;

/// Some series, as they have been read.
#[derive(Clone, Copy)]
pub struct Reading {
    pub inputs: Var,
    pub forward: Var,
    pub backward: Var,
    pub features: Var,
    pub marginals: Var,
    /// One row for each series.
    pub pooled: Var,
}

pub fn layers(plan: &Plan<'_>, inputs: usize, width: usize, models: usize) -> Vec<Layer> {
    let code = (width / 2).next_multiple_of(16);
    let head = |inputs: usize, outputs: usize| {
        [Layer::Hidden(inputs, width), Layer::Hidden(width, width), Layer::Output(width, outputs)]
    };
    let mut layers = vec![
        Layer::Hidden(inputs, code),
        Layer::Lstm(inputs + code, width),
        Layer::Lstm(inputs + width, width),
    ];
    // A classifier learns the sizes of steps too, which tell it where to look.
    layers
        .extend(head(inputs + 2 * width, OUTPUTS * plan.tracks.len() * (1 + usize::from(plan.classifies()))));
    if plan.classifies() {
        layers.extend(head(2 * width, models));
    } else {
        layers.extend(head(inputs + width, OUTPUTS * (plan.tracks.len() + plan.plains.len())));
        layers.extend(head(2 * width + plan.step_inputs(), OUTPUTS * plan.stepping().count()));
        layers.extend(&head(3 * width + plan.static_inputs(), 0)[..2]);
        layers.extend(plan.order.iter().map(|_| Layer::Output(width, OUTPUTS)));
    }
    layers
}

fn hidden(tape: &mut Tape<'_>, first: usize, inputs: &[Var]) -> Var {
    let own = tape.hidden(first, inputs);
    tape.hidden(first + 1, &[own])
}

fn head(tape: &mut Tape<'_>, first: usize, inputs: &[Var]) -> Var {
    let own = hidden(tape, first, inputs);
    tape.output(first + 2, own)
}

pub fn read(tape: &mut Tape<'_>, inputs: Matrix, series: usize) -> Reading {
    let inputs = tape.given(inputs);
    let code = tape.hidden(CODE, &[inputs]);
    let forward = tape.lstm(FORWARD, &[inputs, code], series, false);
    let backward = tape.lstm(BACKWARD, &[inputs, forward], series, true);
    let features = hidden(tape, MARGINAL, &[inputs, forward, backward]);
    Reading {
        inputs,
        forward,
        backward,
        features,
        marginals: tape.output(MARGINAL + 2, features),
        pooled: tape.pooled(features, series),
    }
}

/// Each model's log odds.
pub fn classes(tape: &mut Tape<'_>, reading: Reading) -> Var {
    head(tape, CLASS, &[reading.pooled])
}

/// On some rows, the mixtures of the tracks and then of the plain parameters.
pub fn filtered(tape: &mut Tape<'_>, reading: Reading, rows: &[usize]) -> Var {
    let inputs = [reading.inputs, reading.forward].map(|own| tape.rows(own, rows.to_vec()));
    head(tape, FILTER, &inputs)
}

/// The mixtures of the steps, from the backward states, the features and the steps' own inputs.
pub fn stepped(tape: &mut Tape<'_>, [backward, features]: [Var; 2], inputs: Matrix) -> Var {
    let inputs = tape.given(inputs);
    head(tape, STEP, &[backward, features, inputs])
}

/// The mixture of a place in the order, from the pooled features, those at its focus, and its own inputs.
pub fn unfolded(tape: &mut Tape<'_>, place: usize, [pooled, focus]: [Var; 2], inputs: Matrix) -> Var {
    let inputs = tape.given(inputs);
    let own = hidden(tape, STATIC, &[pooled, focus, inputs]);
    tape.output(STATIC + 2 + place, own)
}

/// A hint for each track on each row of a reading.
pub struct Hints {
    all: Vec<Hint>,
    tracks: usize,
}

impl Hints {
    pub fn new(plan: &Plan<'_>, marginals: &Matrix, series: &[Series<'_>]) -> Self {
        let hint = |(row, (at, track)): (usize, (usize, &super::plan::Track))| {
            let (own, trial) = (series[row % series.len()], row / series.len());
            let ceiling = plan.model.ceiling(track.level, own.rows[trial], own.outcomes[trial]);
            let (mean, sd) = track.frame(ceiling).corrected(&marginals.row(row)[at * OUTPUTS..]).moments();
            Hint { mean, sd: sd.max(1e-4 * track.bulk.spread), ceiling }
        };
        let all = (0..marginals.rows())
            .flat_map(|row| plan.tracks.iter().enumerate().map(move |track| (row, track)));
        Self { all: all.map(hint).collect(), tracks: plan.tracks.len() }
    }

    pub fn at(&self, row: usize, track: impl Into<Option<usize>>) -> Hint {
        track.into().map_or_else(Hint::default, |track| self.all[row * self.tracks + track])
    }
}
