//! The No-U-Turn sampler (Hoffman & Gelman 2014), with multinomial sampling and the generalised U-turn
//! criterion (Betancourt 2017), which is also checked across the seam of every two subtrees.

use std::rc::Rc;

use rand::RngExt;

use super::hamiltonian::{Hamiltonian, Phase};
use super::{Point, Transition};
use crate::math::elementary::log_sum_exp;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, dot};

const DEEPEST: usize = 10;

/// A stretch of trajectory that has not turned.
struct Tree {
    /// Its earliest and its latest state.
    ends: [Rc<Phase>; 2],
    chosen: Rc<Phase>,
    log_weight: f64,
    momentum_sum: Vec<f64>,
}

impl Tree {
    fn leaf(phase: Phase, log_weight: f64) -> Self {
        let phase = Rc::new(phase);
        Self {
            ends: [phase.clone(), phase.clone()],
            momentum_sum: phase.momentum.clone(),
            chosen: phase,
            log_weight,
        }
    }

    /// Joins a tree on at one side, and returns whether the whole has turned.
    fn absorb(&mut self, other: Self, side: usize) -> bool {
        let turned = |sum: &[f64], extra: &[f64], ends: [&Phase; 2]| {
            ends.iter().any(|end| dot(sum, &end.momentum) + dot(extra, &end.momentum) <= 0.0)
        };
        let (far, near) = (&*self.ends[1 - side], &*self.ends[side]);
        let (next, last) = (&*other.ends[1 - side], &*other.ends[side]);
        let has_turned = turned(&self.momentum_sum, &other.momentum_sum, [far, last])
            || turned(&self.momentum_sum, &next.momentum, [far, next])
            || turned(&other.momentum_sum, &near.momentum, [near, last]);
        add_scaled(&mut self.momentum_sum, 1.0, &other.momentum_sum);
        self.log_weight = log_sum_exp(&[self.log_weight, other.log_weight]);
        self.ends[side] = other.ends[side].clone();
        has_turned
    }
}

struct Builder<'a> {
    hamiltonian: &'a Hamiltonian<'a>,
    stream: &'a mut Stream,
    start_energy: f64,
    transition: Transition,
}

impl Builder<'_> {
    /// The `2^depth` states beyond `from`, unless they turn or diverge.
    fn grow(&mut self, from: &Phase, side: usize, depth: usize) -> Option<Tree> {
        if depth == 0 {
            let phase = self.hamiltonian.leapfrog(from, [-1.0, 1.0][side]);
            self.transition.evaluations += 1;
            let error = self.hamiltonian.energy_error(&phase, self.start_energy);
            self.transition.divergent = error == Err(true);
            self.transition.acceptance += (-error.ok()?).exp().min(1.0);
            return Some(Tree::leaf(phase, -error.ok()?));
        }
        let mut tree = self.grow(from, side, depth - 1)?;
        let other = self.grow(&tree.ends[side], side, depth - 1)?;
        if random::accept(self.stream, other.log_weight - log_sum_exp(&[tree.log_weight, other.log_weight])) {
            tree.chosen = other.chosen.clone();
        }
        (!tree.absorb(other, side)).then_some(tree)
    }
}

pub fn step(hamiltonian: &Hamiltonian<'_>, point: Point, stream: &mut Stream) -> (Point, Transition) {
    step_within(DEEPEST, hamiltonian, point, stream)
}

/// A step whose trajectory doubles at most `deepest` times.
pub fn step_within(
    deepest: usize,
    hamiltonian: &Hamiltonian<'_>,
    point: Point,
    stream: &mut Stream,
) -> (Point, Transition) {
    let start = hamiltonian.launch(point, stream);
    let mut builder =
        Builder { hamiltonian, stream, start_energy: start.energy(), transition: Transition::default() };
    let mut tree = Tree::leaf(start, 0.0);
    for depth in 0..deepest {
        let side = usize::from(builder.stream.random::<bool>());
        let Some(other) = builder.grow(&tree.ends[side], side, depth) else { break };
        // Favouring the newer half moves further and is still exact.
        if random::accept(builder.stream, other.log_weight - tree.log_weight) {
            tree.chosen = other.chosen.clone();
        }
        if tree.absorb(other, side) {
            break;
        }
    }
    builder.transition.acceptance /= builder.transition.evaluations as f64;
    (tree.chosen.point.clone(), builder.transition)
}
