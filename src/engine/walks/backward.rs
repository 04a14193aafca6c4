//! Particle Gibbs for one path given the others: conditional SMC, and then backward sampling (Whiteley 2010).
//!
//! It leans on no stand-in, so it reaches jumps, large steps and values past an edge that the other moves seldom do.

use super::Sweep;
use super::cloud::{Cloud, Filter};
use crate::math::elementary::exponentiate;
use crate::math::random;

const PARTICLES: usize = 24;

impl Sweep<'_> {
    pub(super) fn redraw(&mut self, own: usize) {
        let (walk, vector, mut clouds) =
            (&self.walks[own], &self.walker.vector, Vec::with_capacity(self.length()));
        let conditional = Some((own, &self.walker.paths[..]));
        let filter = Filter {
            target: self.target,
            vector,
            conditional,
            lookahead: None,
            trials: self.length(),
            reversed: false,
            count: PARTICLES,
        };
        if filter.run(&mut self.stream, |_, cloud| clouds.push(cloud.clone())).is_finite() {
            let (path, scale) = (&mut self.walker.paths[own], -0.5 / walk.sd(vector).powi(2));
            for (trial, Cloud { particles, mut weights, .. }) in clouds.into_iter().enumerate().rev() {
                if let Some((next, &precision)) = path.raw.get(trial + 1).zip(path.precisions.get(trial + 1))
                {
                    let odds = |at: usize| {
                        if weights[at] > 0.0 {
                            scale * precision * (next - particles[0].values[at]).powi(2)
                        } else {
                            f64::NEG_INFINITY
                        }
                    };
                    let mut odds: [f64; PARTICLES] = std::array::from_fn(odds);
                    exponentiate(&mut odds);
                    weights.iter_mut().zip(odds).for_each(|(weight, odds)| *weight *= odds);
                }
                path.take(trial, &particles[0], random::categorical(&mut self.stream, &weights));
            }
            self.walker.vector = self.vector_for(&self.walker.paths);
        }
        self.renew_terms();
    }
}
