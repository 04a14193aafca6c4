//! The particle loop that the filter, its look-ahead and conditional SMC share. Lanes are particles.
//!
//! Particles take their steps from the walks' own laws. They are resampled systematically on every trial, by their
//! weights and by how well they suit the trials to come; the weights then undo the second part (Pitt & Shephard 1999).

use itertools::Itertools;

use super::lookahead::Lookahead;
use crate::dynamics::walks::Path;
use crate::engine::subject::Conditional;
use crate::math::elementary::{exponentiate, log_sum_exp};
use crate::math::lanes::Aligned;
use crate::math::random::{self, Stream};
use crate::math::stats::total;
use crate::model::{Inputs, Operand};

/// The share of the first values that come from their priors, where a look-ahead gives the rest.
const FROM_PRIOR: f64 = 0.3;

/// The particles on one trial.
#[derive(Debug, Clone)]
pub struct Cloud {
    /// One for each path that moves.
    pub particles: Vec<Path>,
    /// They sum to one.
    pub weights: Vec<f64>,
    /// Its exponential is unbiased for the density of the trials so far and of the vector, less its first values.
    pub log_evidence: f64,
}

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub target: Conditional<'a>,
    pub vector: &'a [f64],
    /// If given, only this path moves. The first particle follows its present values, and the other paths stay.
    pub conditional: Option<(usize, &'a [Path])>,
    pub lookahead: Option<&'a Lookahead>,
    /// How many of the first trials to take, and whether from last to first.
    pub trials: usize,
    pub reversed: bool,
    pub count: usize,
}

/// Each slot's ancestor. To `retain` is to condition on the first slot's being the first particle.
fn resample(weights: &[f64], retain: bool, ancestors: &mut Vec<usize>, stream: &mut Stream) {
    let count = weights.len();
    let start = random::uniform(stream) * if retain { count as f64 * weights[0] } else { 1.0 };
    let (mut end, last) =
        (1.0 - start.fract(), weights.iter().rposition(|&weight| weight > 0.0).unwrap_or(0));
    ancestors.clear();
    ancestors.resize(count + 1, 0);
    for weight in &weights[..last] {
        end += count as f64 * weight;
        ancestors[(end as usize).min(count)] += 1;
    }
    ancestors.pop();
    (1..count).for_each(|slot| ancestors[slot] += ancestors[slot - 1]);
    if retain {
        ancestors.rotate_left((start as usize).min(count - 1));
        ancestors[0] = 0;
    }
}

fn gather(values: &[f64], ancestors: &[usize], out: &mut Vec<f64>) {
    out.clear();
    out.extend(ancestors.iter().map(|&ancestor| values[ancestor]));
}

impl Filter<'_> {
    fn moving(&self) -> std::ops::Range<usize> {
        self.conditional.map_or(0..self.target.model.walks.laws.len(), |(own, _)| own..own + 1)
    }

    /// Draws the walks' first values, and returns their log weights.
    fn begin(&self, particles: &mut [Path], trial: usize, stream: &mut Stream) -> Vec<f64> {
        let (model, mut vector) = (self.target.model, self.vector.to_vec());
        let mut starts = model.walks.laws[self.moving()]
            .iter()
            .zip(particles)
            .filter(|(walk, _)| walk.wanders())
            .collect_vec();
        let laws = starts.iter().map(|(walk, _)| &model.coefficients[walk.level].prior).collect_vec();
        let guide = self.lookahead.and_then(|lookahead| lookahead.law_at(trial));
        let particle = |index: usize| {
            let values = match &guide {
                _ if index == 0 && self.conditional.is_some() => {
                    starts.iter().map(|(walk, _)| self.vector[walk.level]).collect()
                }
                Some(guide) if random::uniform(stream) > FROM_PRIOR => guide.draw(stream),
                _ => laws.iter().map(|law| law.draw(stream)).collect_vec(),
            };
            for ((walk, particles), &value) in starts.iter_mut().zip(&values) {
                (vector[walk.level], particles.precisions[index]) = (value, 0.0);
                (particles.raw[index], particles.values[index]) = (value, walk.confine(value));
            }
            let of_laws: f64 = laws.iter().zip(&values).map(|(law, &value)| law.log_density(value)).sum();
            let mixed = |guide: &crate::math::mixture::Mixture| {
                log_sum_exp(&[
                    FROM_PRIOR.ln() + of_laws,
                    (1.0 - FROM_PRIOR).ln() + guide.log_density(&values),
                ])
            };
            (self.target.log_prior(&vector) - guide.as_ref().map_or(of_laws, mixed)).max(f64::NEG_INFINITY)
        };
        (0..self.count).map(particle).collect()
    }

    /// Runs through the trials, showing each one's cloud to `observe`. Returns the last log evidence, or minus
    /// infinity as soon as no particle is possible.
    pub fn run(&self, stream: &mut Stream, mut observe: impl FnMut(usize, &Cloud)) -> f64 {
        let (model, timeline, moving) = (self.target.model, self.target.unit.timeline(), self.moving());
        let (walks, curves, count) =
            (&model.walks.laws, model.walks.curves(self.vector, timeline.length), self.count);
        let particles = walks[moving.clone()].iter().map(|walk| Path::blank(walk, count)).collect();
        let mut cloud = Cloud { particles, weights: vec![1.0 / count as f64; count], log_evidence: 0.0 };
        // For each moving path, its particles' values one trial back, two trials back, and so on.
        let memory = walks[moving.clone()].iter().map(|walk| walk.memory()).max().unwrap_or(0);
        let mut earlier = vec![vec![Vec::new(); memory]; moving.len()];
        let (mut ancestors, mut chances, mut spare, mut scratch) =
            (Vec::new(), Vec::new(), vec![0.0; count], Aligned::default());
        for step in 0..self.trials {
            let trial = if self.reversed { self.trials - 1 - step } else { step };
            if step > 0 {
                chances.clone_from(&cloud.weights);
                self.lookahead
                    .into_iter()
                    .for_each(|lookahead| lookahead.tilt(trial, &cloud.particles, &mut chances));
                resample(&chances, self.conditional.is_some(), &mut ancestors, stream);
                chances
                    .iter_mut()
                    .zip(&cloud.weights)
                    .for_each(|(chance, weight)| *chance = weight / (*chance * count as f64));
                gather(&chances, &ancestors, &mut cloud.weights);
                for (earlier, particles) in earlier.iter_mut().zip(&cloud.particles) {
                    for back in (0..memory.min(step)).rev() {
                        let (recent, older) = earlier.split_at_mut(back);
                        gather(recent.last().unwrap_or(&particles.values), &ancestors, &mut older[0]);
                    }
                }
            }
            for (own, particles) in moving.clone().zip(&mut cloud.particles) {
                walks[own].draw_steps(self.vector, particles, stream);
                walks[own].means(
                    own,
                    walks,
                    self.vector,
                    |path, back| &earlier[path - moving.start][back - 1],
                    &mut spare,
                );
                itertools::izip!(&mut particles.raw, &particles.precisions, &spare)
                    .for_each(|(raw, &precision, &mean)| *raw += if precision > 0.0 { mean } else { 0.0 });
                particles.confine(&walks[own]);
                self.conditional.into_iter().for_each(|(_, paths)| particles.take(0, &paths[own], trial));
            }
            let firsts = (step == 0).then(|| self.begin(&mut cloud.particles, trial, stream));
            let operand = |own: usize| match self.conditional {
                _ if own >= walks.len() => Operand::One(curves[own - walks.len()][trial]),
                Some((_, paths)) if own != moving.start => Operand::One(paths[own].values[trial]),
                _ => Operand::Many(&cloud.particles[own - moving.start].values),
            };
            timeline.log_densities(
                model,
                Inputs { trial: Some(trial), coefficients: &model.operands(self.vector, operand) },
                &mut spare,
                &mut [],
                &mut scratch,
            );
            firsts.into_iter().for_each(|firsts| crate::math::stats::add_scaled(&mut spare, 1.0, &firsts));
            let top = exponentiate(&mut spare);
            cloud.weights.iter_mut().zip(&spare).for_each(|(weight, fit)| *weight *= fit);
            let sum = total(&cloud.weights);
            if !(sum > 1e-290 && top.is_finite()) {
                return f64::NEG_INFINITY;
            }
            cloud.weights.iter_mut().for_each(|weight| *weight *= 1.0 / sum);
            cloud.log_evidence += top + sum.ln();
            observe(trial, &cloud);
        }
        cloud.log_evidence
    }
}
