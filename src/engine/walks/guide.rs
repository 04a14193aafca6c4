//! Filters for one subject whose static parameters are drawn from a proposal, guided by a finished run.
//!
//! Each such filter is an *island*: its weight is unbiased for the evidence of the trials so far.

use itertools::Itertools;
use nalgebra::DMatrix;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::cloud::{Cloud, Filter};
use super::lookahead::Lookahead;
use crate::engine::subject::Conditional;
use crate::math::banded::Gaussian;
use crate::math::elementary::log_sum_exp;
use crate::math::mixture::{Mixture, Part};
use crate::math::random::{self, Key, Stream};
use crate::math::stats::{mean, quantile, sorted};
use crate::model::{Detail, Model, Unit};
use crate::population::Scatter;
use crate::prior::Law;

/// Particles are added until the variance of a filter's log evidence is below this.
const NOISE: f64 = 1.0;
pub const PARTICLES: std::ops::RangeInclusive<usize> = 128..=40_000;
/// The share of the islands whose parameters come from their priors.
const FROM_PRIOR: f64 = 0.12;

pub struct Guide<'a> {
    model: &'a Model,
    unit: &'a Unit,
    /// The coordinates that are not first values of paths.
    pub statics: Vec<usize>,
    /// A vector in the middle of the posterior.
    typical: Vec<f64>,
    /// The proposal of the static coordinates, unconstrained. There is none if there are none.
    proposal: Option<Mixture>,
    lookahead: Lookahead,
    pub particles: usize,
    /// How many of the first trials its islands take.
    pub trials: usize,
}

fn moments(points: &[Vec<f64>]) -> Part {
    let scatter = Scatter::of(points[0].len(), points);
    Part { share: 1.0, centre: scatter.mean(), scale: scatter.about_its_mean().products / scatter.count }
}

impl<'a> Guide<'a> {
    /// `draws` are of the unit's vector given so many `trials`, and `prior` is a typical one.
    pub fn fit(
        model: &'a Model,
        unit: &'a Unit,
        prior: &Gaussian,
        draws: &[Vec<f64>],
        trials: usize,
        key: Key,
    ) -> Self {
        let (statics, mut stream) =
            ((0..model.layout.size()).filter(|&at| !model.walks.is_start(at)).collect_vec(), key.stream());
        let median = |at: usize| quantile(&sorted(draws.iter().map(|draw| draw[at]).collect()), 0.5);
        let (typical, target) = (
            (0..model.layout.size()).map(median).collect_vec(),
            Conditional { model, unit, detail: Detail::Exact, prior },
        );
        let filter = Filter {
            target,
            vector: &typical,
            conditional: None,
            lookahead: None,
            trials,
            reversed: false,
            count: 0,
        };
        let lookahead = Lookahead::fit(filter, &mut stream);
        let mut guide = Self {
            model,
            unit,
            statics,
            typical,
            proposal: None,
            lookahead,
            particles: *PARTICLES.start(),
            trials,
        };
        guide.proposal = guide.fit_proposal(draws, &mut stream);
        for round in 0.. {
            let noise = |index: usize| {
                let (vector, mut stream) =
                    (&draws[index * draws.len() / 8], key.branch(round).branch(index).stream());
                let [first, second] =
                    [(); 2].map(|()| guide.filter(prior, vector).run(&mut stream, |_, _| ()));
                0.5 * (first - second).abs().min(6.0).powi(2)
            };
            let noise = mean(&(0..8).into_par_iter().map(noise).collect::<Vec<_>>());
            guide.particles =
                ((guide.particles as f64 * (noise / NOISE).clamp(1.0, 4.0)) as usize).min(*PARTICLES.end());
            if noise < 2.0 * NOISE || guide.particles == *PARTICLES.end() {
                break;
            }
        }
        guide
    }

    fn law(&self, coordinate: usize) -> &Law {
        self.model.prior_of(coordinate)
    }

    fn point(&self, vector: &[f64]) -> Vec<f64> {
        self.statics.iter().map(|&at| self.unit.bounds[at].unconstrain(vector[at])).collect()
    }

    fn fit_proposal(&self, draws: &[Vec<f64>], stream: &mut Stream) -> Option<Mixture> {
        self.statics.first()?;
        let points = draws.iter().map(|draw| self.point(draw)).collect_vec();
        let (whole, count) = (moments(&points), (points.len() / (100 * self.statics.len())).clamp(1, 4));
        let part = |point: &Vec<f64>| Part {
            centre: 0.5 * (&whole.centre + nalgebra::DVector::from_column_slice(point)),
            ..whole.clone()
        };
        let start = Mixture::new(points.sample(stream, count).map(part).collect())?;
        let (points, order) =
            (points.into_iter().map(|point| (point, 1.0)).collect_vec(), [(0..self.statics.len()).collect()]);
        (0..8).try_fold(start, |mixture, _| mixture.refitted(&points, &order))
    }

    /// Adds to the proposal the laws that lie between the prior and the posterior, as those given the first trials do.
    pub fn widen(&mut self, draws: &[Vec<f64>], stream: &mut Stream) -> Option<()> {
        let mut parts = self.proposal.as_ref()?.parts().to_vec();
        let from_prior = (0..1000).map(|_| self.point(&self.draw_from_prior(stream))).collect_vec();
        let ends = [moments(&from_prior), moments(&draws.iter().map(|draw| self.point(draw)).collect_vec())];
        let precisions: Vec<DMatrix<f64>> =
            ends.iter().map(|end| end.scale.clone().try_inverse()).collect::<Option<_>>()?;
        for seen in (1..).map(|power| 0.4f64.powi(power)).take_while(|seen| seen * self.trials as f64 > 2.0) {
            let [before, after] = [(1.0 - seen) * &precisions[0], seen * &precisions[1]];
            let scale = (&before + &after).try_inverse()?;
            parts.push(Part {
                share: 0.4,
                centre: &scale * (before * &ends[0].centre + after * &ends[1].centre),
                scale,
            });
        }
        self.proposal = Some(Mixture::new(parts)?);
        Some(())
    }

    fn draw_from_prior(&self, stream: &mut Stream) -> Vec<f64> {
        let mut vector = self.typical.clone();
        self.statics.iter().for_each(|&at| vector[at] = self.law(at).draw(stream));
        vector
    }

    /// A vector, and the log density with which its static entries were drawn.
    pub fn draw(&self, stream: &mut Stream) -> (Vec<f64>, f64) {
        let mut vector = self.draw_from_prior(stream);
        let of_prior =
            |vector: &[f64]| self.statics.iter().map(|&at| self.law(at).log_density(vector[at])).sum::<f64>();
        let Some(proposal) = &self.proposal else { return (vector.clone(), of_prior(&vector)) };
        if random::uniform(stream) > FROM_PRIOR {
            self.statics
                .iter()
                .zip(proposal.draw(stream))
                .for_each(|(&at, x)| vector[at] = self.unit.bounds[at].constrain(x).value);
        }
        let point = self.point(&vector);
        let log_jacobian: f64 = self
            .statics
            .iter()
            .zip(&point)
            .map(|(&at, &x)| self.unit.bounds[at].constrain(x).log_jacobian)
            .sum();
        let log_density = log_sum_exp(&[
            FROM_PRIOR.ln() + of_prior(&vector),
            (1.0 - FROM_PRIOR).ln() + proposal.log_density(&point) - log_jacobian,
        ]);
        (vector, log_density)
    }

    fn filter<'f>(&'f self, prior: &'f Gaussian, vector: &'f [f64]) -> Filter<'f> {
        let target = Conditional { model: self.model, unit: self.unit, detail: Detail::Exact, prior };
        Filter {
            target,
            vector,
            conditional: None,
            lookahead: Some(&self.lookahead),
            trials: self.trials,
            reversed: false,
            count: self.particles,
        }
    }

    /// Runs an island, showing `observe` its vector, its log weight and its cloud on each trial. Returns its last log weight.
    pub fn island(
        &self,
        prior: &Gaussian,
        stream: &mut Stream,
        mut observe: impl FnMut(&[f64], f64, &Cloud),
    ) -> f64 {
        let (vector, log_density) = self.draw(stream);
        if !(self.unit.surrounds(&vector, 0..vector.len()) && log_density.is_finite()) {
            return f64::NEG_INFINITY;
        }
        self.filter(prior, &vector)
            .run(stream, |_, cloud| observe(&vector, cloud.log_evidence - log_density, cloud))
            - log_density
    }

    /// The log of an unbiased estimate of the unit's evidence under `prior`, from so many islands.
    pub fn log_evidence(&self, prior: &Gaussian, islands: usize, stream: &mut Stream) -> f64 {
        log_sum_exp(&(0..islands).map(|_| self.island(prior, stream, |_, _, _| ())).collect_vec())
            - (islands as f64).ln()
    }
}
