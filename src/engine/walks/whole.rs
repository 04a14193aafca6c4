//! Metropolis moves of a subject's vector, which carry its whole paths along.

use itertools::Itertools;

use super::{Sweep, Terms};
use crate::dynamics::walks::{Path, Walk};
use crate::math::banded::Banded;
use crate::math::random;

/// A path is held at every so many trials, for each power of this.
const SPACING_RATIO: usize = 4;

impl Sweep<'_> {
    fn log_density(&self, vector: &[f64], paths: &[Path], terms: &Terms) -> f64 {
        let constants = self.walks.iter().zip(paths).map(|(walk, path)| walk.log_constant(vector, path));
        terms.whole.iter().sum::<f64>() + constants.sum::<f64>() + self.target.log_prior(vector)
    }

    /// Returns the probability of accepting. The likelihood is worked out only if a coefficient has `moved`.
    fn attempt(&mut self, vector: Vec<f64>, paths: Vec<Path>, moved: bool, log_ratio: f64) -> f64 {
        let terms = self.terms_at(&vector, &paths, moved);
        let log_ratio = log_ratio + self.log_density(&vector, &paths, &terms)
            - self.log_density(&self.walker.vector, &self.walker.paths, &self.terms);
        if random::accept(self.stream, log_ratio) {
            (self.walker.vector, self.walker.paths, self.terms) = (vector, paths, terms);
        }
        random::acceptance(log_ratio)
    }

    /// Shifts some coefficients together, each with its whole path.
    fn shift(&mut self, members: &[usize], size: f64) -> Option<f64> {
        let information = self.walker.information.select_rows(members).select_columns(members);
        let mut precision = Banded::from_dense(&(information * self.length() as f64));
        members
            .iter()
            .enumerate()
            .for_each(|(at, &member)| precision.add(at, at, self.target.prior_precision(member)));
        let (mut shifts, mut vector, mut paths) = (
            random::normals(self.stream, members.len()),
            self.walker.vector.clone(),
            self.walker.paths.clone(),
        );
        precision.factor()?.solve_upper(&mut shifts);
        for (&member, shift) in members.iter().zip(shifts) {
            vector[member] += size * shift;
            if let Some(own) = self.target.model.walks.walk_of(member) {
                paths[own].raw.iter_mut().for_each(|raw| *raw += size * shift);
                paths[own].confine(&self.walks[own]);
            }
        }
        Some(self.attempt(vector, paths, true, 0.0))
    }

    pub(super) fn shift_all(&mut self) {
        let all = (0..self.target.model.coefficients.len()).collect_vec();
        let fixed = all
            .iter()
            .copied()
            .filter(|&member| self.target.model.walks.walk_of(member).is_none())
            .collect_vec();
        for members in [&all, &fixed].into_iter().cycle().take(1 + 2 * fixed.len()) {
            self.tuned(2.0 / (members.len() as f64).sqrt(), |sweep, size| {
                sweep.shift(members, size).unwrap_or(0.0)
            });
        }
    }

    /// Changes one parameter of a path's law. A Markov path is held at every `spacing` trials, or with none is let go.
    fn change(&mut self, coordinate: usize, own: Option<usize>, spacing: Option<usize>, size: f64) -> f64 {
        let (bounds, old) = (self.target.unit.bounds[coordinate], self.walker.vector.clone());
        let here = bounds.unconstrain(old[coordinate]);
        let (there, mut paths) =
            (bounds.constrain(here + size * random::normal(self.stream)), self.walker.paths.clone());
        if !bounds.surrounds(there.value) {
            return 0.0;
        }
        let mut new = old.clone();
        new[coordinate] = there.value;
        let mut log_ratio = there.log_jacobian - bounds.constrain(here).log_jacobian;
        if let Some((own, walk)) = own.map(|own| (own, &self.walks[own])).filter(|(_, walk)| walk.wanders()) {
            log_ratio += walk.carry([&old, &new], &mut paths[own], spacing, self.stream);
            new[walk.level] = paths[own].raw[0];
        } else if own.is_some() && spacing.is_none() {
            log_ratio += Walk::carry_reverting(self.walks, [&old, &new], &mut paths);
        }
        self.attempt(new, paths, spacing != Some(1), log_ratio)
    }

    pub(super) fn move_parameters(&mut self) {
        let (model, length) = (self.target.model, self.length());
        let extras = model
            .walks
            .extras
            .iter()
            .zip(model.coefficients.len()..)
            .map(|(extra, at)| (at, model.walks.walk_of(extra.coefficient), extra.key));
        let means = self
            .walks
            .iter()
            .enumerate()
            .filter(|(_, walk)| !walk.wanders())
            .map(|(own, walk)| (walk.level, Some(own), "mean"));
        for (coordinate, own, key) in extras.chain(means).collect_vec() {
            let scales =
                own.is_some_and(|own| self.walks[own].wanders()) && ["sd", "stability"].contains(&key);
            let spacings = (0..)
                .map(|power| SPACING_RATIO.pow(power))
                .take_while(|&spacing| (spacing == 1 && own.is_some()) || (scales && spacing < length));
            for spacing in spacings.map(Some).chain((key != "jump").then_some(None)) {
                let size = if self.target.unit.bounds[coordinate].width().is_finite() { 1.0 } else { 0.3 };
                self.tuned(size, |sweep, size| sweep.change(coordinate, own, spacing, size));
            }
        }
    }
}
