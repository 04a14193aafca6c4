//! The static parameters of one draw, each given those before it.

use nalgebra::DMatrix;

use super::inputs::{soft, squeezed};
use super::plan::{Hint, Plain, Plan, Role, WITHIN, inside, reflected};
use crate::math::interval::Interval;
use crate::math::random::Stream;
use crate::neural::mixture::{Frame, Target};

/// The inputs that compare a path with what the network makes of it.
const GUIDES: usize = 5;

/// A subject's vector as it is filled in.
#[derive(Clone)]
pub struct Unfolding {
    pub vector: Vec<f64>,
    /// The inputs that tell the values so far, other than weights. The plain ones come first.
    pub known: Vec<f32>,
    /// The Cholesky factor of each Gaussian process, once it is needed.
    factors: Vec<Option<DMatrix<f64>>>,
}

impl Plan<'_> {
    fn told(&self) -> usize {
        self.order.partition_point(|own| own.1 <= Role::Start)
    }

    pub fn static_inputs(&self) -> usize {
        GUIDES + 2 * self.told() + self.tracks.len()
    }

    /// The trial that says most about a place in the order.
    pub fn focus(&self, place: usize, length: usize) -> usize {
        match self.order[place].1 {
            Role::Plain => length - 1,
            Role::Start => 0,
            Role::Weight { node, process } => {
                (self.model.walks.processes[process].nodes[node] * (length - 1) as f64).round() as usize
            }
        }
    }

    pub fn unfolding(&self) -> Unfolding {
        Unfolding {
            vector: vec![0.0; self.order.len()],
            known: vec![0.0; self.told()],
            factors: vec![None; self.model.walks.processes.len()],
        }
    }

    /// The first guess at a place in the order, and the inputs that go with it. `hint` is that of its track at its focus.
    pub fn static_frame(&self, place: usize, own: &mut Unfolding, hint: Hint, inputs: &mut [f32]) -> Frame {
        let ((_, role, track), mut frame) = (self.order[place], Plain::frame());
        let (guides, rest) = inputs.split_at_mut(GUIDES);
        rest[..own.known.len()].copy_from_slice(&own.known);
        rest[own.known.len()
            + if place < own.known.len() { place } else { own.known.len() + track.unwrap_or(0) }] = 2.0;
        match role {
            Role::Plain => (),
            Role::Start => {
                (0..4).for_each(|part| {
                    frame.set(part, frame.weights[part], hint.mean, frame.sds[part] * hint.sd)
                });
                if hint.ceiling < hint.mean + 5.0 * hint.sd {
                    frame.set(4, 0.2, hint.ceiling - hint.sd, 0.5 * hint.sd);
                }
            }
            Role::Weight { node, process } => {
                let (law, vector) = (&self.model.walks.processes[process], &own.vector);
                let (factor, amplitude) = (
                    own.factors[process].get_or_insert_with(|| law.factor(vector)),
                    law.amplitude.at(vector),
                );
                let expected = vector[law.level]
                    + amplitude
                        * (0..node).map(|at| factor[(node, at)] * vector[law.first + at]).sum::<f64>();
                let (gap, reach) =
                    ((hint.mean - expected) / hint.sd, amplitude * factor[(node, node)] / hint.sd);
                let share = reach / reach.hypot(1.0);
                let pull = soft(gap * share / reach.hypot(1.0), 8.0);
                (2..4).for_each(|part| frame.set(part, 1.0, pull, 1.0 / reach.hypot(1.0)));
                let own = [soft(gap, 5.0), 2.0 * share, pull, squeezed(reach), squeezed(node as f64)];
                guides.copy_from_slice(&own.map(|input| input as f32));
            }
        }
        frame
    }

    fn start_bounds(&self, coordinate: usize) -> Interval {
        self.model.prior_of(coordinate).support()
    }

    pub fn static_target(&self, place: usize, value: f64, stream: &mut Stream) -> Target {
        let value = match self.order[place] {
            (_, Role::Plain, _) => self.plains[place].score(value),
            (coordinate, Role::Start, Some(track)) => {
                self.tracks[track].blurred(self.start_bounds(coordinate), value, stream)
            }
            _ => value,
        };
        Target { value, parts: WITHIN }
    }

    /// The value that a draw from the mixture stands for.
    pub fn static_value(&self, place: usize, drawn: f64, hint: Hint) -> f64 {
        match self.order[place] {
            (_, Role::Plain, _) => self.plains[place].value(drawn),
            (coordinate, Role::Start, _) => {
                let bounds = below(self.start_bounds(coordinate), hint.ceiling);
                inside(bounds, reflected(bounds, drawn))
            }
            _ => drawn,
        }
    }

    pub fn settle(&self, place: usize, own: &mut Unfolding, value: f64, hint: Hint) {
        own.vector[self.order[place].0] = value;
        match self.order[place].1 {
            Role::Plain => own.known[place] = self.plains[place].score(value) as f32,
            Role::Start => own.known[place] = soft((value - hint.mean) / hint.sd, 5.0) as f32,
            Role::Weight { .. } => (),
        }
    }
}

/// The part of some bounds that is below a ceiling, or all of them if there is none.
pub fn below(bounds: Interval, ceiling: f64) -> Interval {
    if bounds.surrounds(ceiling) { Interval::new(bounds.low, ceiling) } else { bounds }
}
