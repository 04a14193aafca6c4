//! Where a subject's step sizes and paths begin.
//!
//! One path can stand in for another's changes, or follow the noise, and a chain that begins so may stay in a mode of
//! no weight. So each chain tries random step sizes, and begins at those with the best evidence by a rough filter.

use rand::RngExt;

use super::Sweep;
use super::cloud::Filter;
use crate::dynamics::walks::Setting;
use crate::math::interval::Interval;
use crate::math::random;
use crate::math::stats::{dot, total};

/// The least step tried is this share of the SD with which one trial measures its coefficient.
const CALM: f64 = 0.03;
/// The tries over the whole range, and those about the best so far.
const TRIES: [usize; 2] = [20, 16];
const PARTICLES: usize = 192;
/// About what a flat path's log evidence loses for having been fitted.
const FITTED: f64 = 3.0;

impl Sweep<'_> {
    /// A vector's log evidence, and each path's filtering means.
    fn rough_filter(&mut self, vector: &[f64]) -> (f64, Vec<Vec<f64>>) {
        let (mut means, trials) = (vec![Vec::new(); self.walks.len()], self.length());
        let filter = Filter {
            target: self.target,
            vector,
            conditional: None,
            lookahead: None,
            trials,
            reversed: false,
            count: PARTICLES,
        };
        let log_evidence = filter.run(&mut self.stream, |_, cloud| {
            means
                .iter_mut()
                .zip(&cloud.particles)
                .for_each(|(means, own)| means.push(dot(&cloud.weights, &own.values)));
        });
        (log_evidence, means)
    }

    /// The paths must be flat.
    pub(super) fn begin(&mut self) {
        let mut ranges = Vec::new();
        for walk in self.walks {
            let Some(Setting::Free(at)) = walk.sd else { continue };
            let (calm, lowest) = (
                CALM / self.walker.information[(walk.level, walk.level)].sqrt(),
                self.target.unit.bounds[at].low,
            );
            let (centre, spread) = self.target.model.prior_of(at).bulk();
            self.walker.vector[at] = self.walker.vector[at]
                .min(lowest + calm.max(0.1 * lowest) * self.stream.random_range(0.3..1.0));
            ranges.push((at, Interval::new(self.walker.vector[at].ln(), (centre.abs() + 4.0 * spread).ln())));
        }
        self.renew_terms();
        let flat = total(&self.terms.fits) + self.target.log_prior(&self.walker.vector)
            - FITTED * self.walks.len() as f64;
        let mut best = (f64::NEG_INFINITY, Vec::new(), self.walker.vector.clone());
        for number in (0..TRIES[0] + TRIES[1]).filter(|_| !ranges.is_empty()) {
            let mut vector = best.2.clone();
            for &(at, range) in &ranges {
                let anywhere = range.at(random::uniform(&mut self.stream).sqrt());
                vector[at] = if number < TRIES[0] {
                    anywhere
                } else {
                    vector[at].ln() + 0.6 * random::normal(&mut self.stream)
                }
                .exp();
            }
            if self.target.unit.surrounds(&vector, 0..vector.len()) {
                let (log_evidence, means) = self.rough_filter(&vector);
                best = if log_evidence > best.0 { (log_evidence, means, vector) } else { best };
            }
        }
        if best.0 > flat {
            self.take_start(best.2, best.1);
        }
    }

    /// Paths with other kinds of step stay flat, and so do all if the data would otherwise be impossible.
    fn take_start(&mut self, mut vector: Vec<f64>, means: Vec<Vec<f64>>) {
        let mut paths = self.walker.paths.clone();
        self.walker.vector.clone_from(&vector);
        for (walk, path, means) in
            itertools::izip!(self.walks, &mut paths, means).filter(|own| own.0.is_normal())
        {
            path.raw = means;
            path.confine(walk);
            vector[walk.level] = if walk.wanders() { path.raw[0] } else { vector[walk.level] };
        }
        if self.target.unit.surrounds(&vector, 0..vector.len())
            && total(&self.terms_at(&vector, &paths, None).whole).is_finite()
        {
            (self.walker.vector, self.walker.paths) = (vector, paths);
        }
        self.renew_terms();
    }
}
