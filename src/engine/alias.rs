//! Changing the sign of a persistence that the data see only squared.
//!
//! If a coefficient acts only in every second block, as when conditions alternate, a negative persistence with the
//! unseen blocks' noise turned over explains the data as well as a positive one. No small step joins the two.

use itertools::Itertools;
use rand::RngExt;

use super::chain::Chain;
use crate::error::Result;
use crate::math::random::{self, Stream};
use crate::model::Model;

impl Chain {
    /// A Metropolis step for one random coefficient. It leaves every likelihood alone.
    pub fn flip_persistence(&mut self, model: &Model, stream: &mut Stream) -> Result<()> {
        let Some((blocks, level)) = model
            .blocks
            .as_ref()
            .zip(self.level.blocks.as_ref())
            .filter(|(_, level)| !level.persistence.is_empty())
        else {
            return Ok(());
        };
        let (width, entry) = (blocks.course.width, stream.random_range(0..level.persistence.len()));
        let unseen = |unit| {
            (0..2).find(|parity| {
                !model.acts_in(unit, model.layout.slots[entry].coefficient, |block| block % 2 == *parity)
            })
        };
        let Some(parities) = model.units.iter().map(unseen).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let (old, mut proposed) = (self.vectors(model), self.level.clone());
        proposed.blocks.iter_mut().for_each(|level| level.persistence[entry] *= -1.0);
        let flipped = |(vector, parity): (&Vec<f64>, usize)| {
            let (mut vector, noise) = (vector.clone(), blocks.noise(level, vector));
            (parity..noise.ncols())
                .step_by(2)
                .for_each(|block| vector[block * width + entry] -= 2.0 * noise[(entry, block)]);
            vector
        };
        let new = old.iter().zip(parities).map(flipped).collect_vec();
        let log_density = |level, vectors: &[Vec<f64>]| -> Result<f64> {
            let prior = model.priors(level)?;
            Ok(model.log_prior(level)
                + vectors
                    .iter()
                    .enumerate()
                    .map(|(unit, vector)| prior.of(unit).log_density(vector))
                    .sum::<f64>())
        };
        if random::accept(stream, log_density(&proposed, &new)? - log_density(&self.level, &old)?) {
            // What no trial sees has no bounds, so it is its own coordinate.
            for (subject, old, new) in itertools::izip!(&mut self.subjects, old, new) {
                (0..old.len())
                    .filter(|&at| new[at] != old[at])
                    .for_each(|at| subject.local.position[at] = new[at]);
            }
            self.level = proposed;
        }
        Ok(())
    }
}
