//! One subject's modes, as a law that particles are drawn from.
//!
//! A position is drawn from a cover of the modes, and its states are then named in proportion to a *reference*
//! law, which stands in for the population. Its weight is its density under the likelihood and the reference, over
//! its density of being drawn. A light particle is dropped at random, or else made heavier, so a pool holds few
//! that are never chosen.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cover::Cover;
use super::scout;
use crate::engine::subject::Conditional;
use crate::math::banded::{Banded, Factor, Gaussian};
use crate::math::elementary::log_sum_exp;
use crate::math::mixture::{Mixture, Part};
use crate::math::random::{self, Stream};
use crate::math::stats::{mean, permuted};
use crate::model::{Detail, Level, Model, Unit};

/// The most by which one region's share of the reference is raised, on the log scale.
const MOST_RAISED: f64 = 10.0;
/// A term is chosen to shape a step by this power of its density, so that the choice suits the step's end too.
const SOFTNESS: f64 = 0.3;
/// The share of the particles that are kept.
const KEPT: f64 = 0.35;
/// The share of the draws for a subject's evidence that come from its prior.
const FROM_PRIOR: f64 = 0.25;
/// The steps that are taken from each sample that is resampled.
const STEPS: usize = 5;
/// They are taken under a reference with this many times its variance, which allows for its tails.
const INFLATION: f64 = 1.15;
/// In each round, the positions of earlier rounds keep this share of their weight.
const MEMORY: f64 = 0.6;

#[derive(Debug, Clone)]
pub struct Particle {
    pub position: Vec<f64>,
    /// The entries of its vector that the population bears on.
    pub pooled: Vec<f64>,
    /// Its weight is this times the density of a reference.
    pub log_weight: f64,
    /// One for each region.
    pub log_references: Vec<f64>,
}

/// A position, with the log of the subject's own density there over the cover's.
pub type Sample = (Vec<f64>, f64);

pub struct Chart<'a> {
    model: &'a Model,
    unit: &'a Unit,
    cover: Cover,
    /// The weighted positions that the cover is fitted to.
    known: Vec<(Vec<f64>, f64)>,
    /// How many of those, the first, are draws of the posterior.
    given: usize,
    /// It has a part for each region. There is none without a population.
    reference: Option<Mixture>,
    /// The least log weight of a particle that is kept.
    least: f64,
}

/// All of a chart that is not the model's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedChart {
    cover: Cover,
    known: Vec<(Vec<f64>, f64)>,
    given: usize,
    reference: Option<Mixture>,
    least: f64,
}

impl SavedChart {
    pub fn open<'a>(self, model: &'a Model, unit: &'a Unit) -> Chart<'a> {
        let Self { cover, known, given, reference, least } = self;
        Chart { model, unit, cover, known, given, reference, least }
    }
}

impl<'a> Chart<'a> {
    /// Covers the modes that some starts lead to under a prior, and some known positions.
    pub fn new(
        model: &'a Model,
        unit: &'a Unit,
        prior: &Gaussian,
        starts: &[Vec<f64>],
        known: Vec<Vec<f64>>,
        stream: &mut Stream,
    ) -> Option<Self> {
        let modes = scout::modes(&Conditional { model, unit, detail: Detail::Exact, prior }, starts);
        let (cover, given) = (Cover::new(model, unit, modes.clone())?, known.len());
        let known = known.into_iter().map(|position| (position, 0.5)).collect();
        let mut chart = Self { model, unit, cover, known, given, reference: None, least: f64::MIN };
        for mode in modes {
            chart.wander(prior, mode.centre.data.into(), 4 * unit.bounds.len(), stream);
        }
        chart.cover.refit(&chart.known, stream);
        Some(chart)
    }

    /// The log probability of choosing each term of the cover to shape a step from a position.
    pub fn log_choices(&self, position: &[f64]) -> Vec<f64> {
        let softened = self.cover.log_terms(position).into_iter().map(|term| SOFTNESS * term).collect_vec();
        let total = log_sum_exp(&softened);
        softened.into_iter().map(|term| term - total).collect()
    }

    /// The factor of a term's precision. Half of the group's is added, as that may be far above what is usual.
    pub fn metric(&self, term: usize, prior: &Gaussian) -> Option<Factor> {
        let (centre, mut precision) = self.cover.shape(term)?;
        let centre = self.unit.constrain(&centre);
        precision.add_rescaled(&prior.precision, |at| 0.5f64.sqrt() * centre[at].slope);
        precision.factor()
    }

    fn wander(&mut self, prior: &Gaussian, start: Vec<f64>, steps: usize, stream: &mut Stream) -> Option<()> {
        let target = Conditional { model: self.model, unit: self.unit, detail: Detail::Exact, prior };
        let metric =
            self.metric(self.cover.log_terms(&start).into_iter().position_max_by(f64::total_cmp)?, prior)?;
        self.known.extend(
            scout::wander(&target, start, &metric, steps, stream).into_iter().map(|position| (position, 1.0)),
        );
        Some(())
    }

    /// Wanders from a sample, in a naming and under a region's reference that suit it.
    fn wander_from(&mut self, position: &[f64], steps: usize, stream: &mut Stream) -> Option<()> {
        let position = permuted(
            position,
            &self.cover.relabellings[random::pick(stream, &self.log_references(position))],
        );
        let prior = match &self.reference {
            Some(law) => {
                let part = &law.parts()[random::pick(stream, &law.log_terms(&self.unit.vector(&position)))];
                Gaussian::new(
                    part.centre.as_slice().into(),
                    Banded::from_dense(&(part.scale.clone().cholesky()?.inverse() / INFLATION)),
                )?
            }
            None => self.model.prior(&Level::default()).ok()?,
        };
        self.wander(&prior, position, steps, stream)
    }

    fn investigate(&mut self, position: &[f64], stream: &mut Stream) {
        self.cover.add_part(position);
        self.wander_from(position, 4 * position.len(), stream);
    }

    /// Extends the cover to some positions at which chains were stuck.
    pub fn mend(&mut self, stuck_at: Vec<Vec<f64>>, stream: &mut Stream) {
        self.investigate(&stuck_at[stuck_at.len() / 2], stream);
        self.known.extend(stuck_at.into_iter().map(|position| (position, 1.0)));
        self.cover.refit(&self.known, stream);
    }

    pub fn saved(&self) -> SavedChart {
        let Self { given, least, .. } = *self;
        SavedChart {
            cover: self.cover.clone(),
            known: self.known.clone(),
            given,
            reference: self.reference.clone(),
            least,
        }
    }

    /// Resamples, moves the results, and fits the cover to where they go. A sample that outweighs the rest gets a
    /// longer chain and a part of its own, as it may be the only sign of a mode.
    pub fn learn(&mut self, samples: &[Sample], steps: usize, stream: &mut Stream) {
        let log_weights = self.log_weights(samples);
        let total = log_sum_exp(&log_weights);

        self.known[self.given..].iter_mut().for_each(|(_, weight)| *weight *= MEMORY);
        let heavy = total - 0.5 * (samples.len() as f64).ln();
        let heaviest = (0..samples.len()).sorted_by(|&a, &b| log_weights[b].total_cmp(&log_weights[a]));
        for at in heaviest.take(2).filter(|&at| log_weights[at] > heavy + 0.7) {
            self.investigate(&samples[at].0, stream);
        }
        let cut = log_weights.iter().map(|log_weight| log_weight.min(heavy)).collect_vec();
        for at in random::resample(stream, &cut, if cut.is_empty() { 0 } else { steps / STEPS }) {
            self.wander_from(&samples[at].0, STEPS, stream);
        }
        self.cover.refit(&self.known, stream);
        self.set_least(&self.sample(200, stream));
    }

    fn weigh(&self, position: Vec<f64>, log_density: f64) -> Sample {
        let log_ratio = log_density - self.cover.log_density(&position);
        (position, log_ratio)
    }

    fn possible(&self, position: Vec<f64>) -> Option<Sample> {
        let inside = self.unit.surrounds(&self.unit.vector(&position), 0..position.len());
        let log_density = inside.then(|| self.unit.log_own_density(self.model, &position, Detail::Exact))?;
        log_density.is_finite().then(|| self.weigh(position, log_density))
    }

    /// Those of some draws from the cover that are possible.
    pub fn sample(&self, count: usize, stream: &mut Stream) -> Vec<Sample> {
        (0..count).filter_map(|_| self.possible(self.cover.draw(stream))).collect()
    }

    /// A sample's vector in each naming of its states.
    fn namings(&self, position: &[f64]) -> impl Iterator<Item = Vec<f64>> {
        let vector = self.unit.vector(position);
        self.cover.relabellings.iter().map(move |from| permuted(&vector, from))
    }

    /// The log of an unbiased estimate of the subject's evidence under `prior`, from `count` draws. A `retained`
    /// vector takes the place of one. Some draws are from the prior, which may be far narrower than the cover.
    pub fn log_evidence(
        &self,
        prior: &Gaussian,
        retained: Option<&[f64]>,
        count: usize,
        stream: &mut Stream,
    ) -> f64 {
        let (model, unit, relabellings) = (self.model, self.unit, &self.cover.relabellings);
        let draw = |_| {
            if random::uniform(stream) < FROM_PRIOR {
                return [prior.draw(stream), model.own_priors.iter().map(|law| law.draw(stream)).collect()]
                    .concat();
            }
            let vector = unit.vector(&self.cover.draw(stream));
            let fits =
                relabellings.iter().map(|from| prior.log_density(&permuted(&vector, from))).collect_vec();
            permuted(&vector, &relabellings[random::pick(stream, &fits)])
        };
        let log_weight = |vector: Vec<f64>| {
            let (position, of_group) = (unit.position(&vector), prior.log_density(&vector));
            let fits =
                relabellings.iter().map(|from| prior.log_density(&permuted(&vector, from))).collect_vec();
            let of_cover = self.cover.log_density(&position) - unit.log_jacobian(&position) + of_group
                - log_sum_exp(&fits);
            let of_prior = of_group + model.log_own_priors(&vector);
            model.log_likelihood(&unit.series, Detail::Exact, &vector, None) + of_prior
                - log_sum_exp(&[FROM_PRIOR.ln() + of_prior, (1.0 - FROM_PRIOR).ln() + of_cover])
        };
        let vectors = (usize::from(retained.is_some())..count).map(draw).chain(retained.map(<[f64]>::to_vec));
        let log_weights = vectors.filter(|vector| unit.surrounds(vector, 0..vector.len())).map(log_weight);
        log_sum_exp(&log_weights.collect_vec()) - (count as f64).ln()
    }

    /// The log reference density of each naming of a position's states.
    fn log_references(&self, position: &[f64]) -> Vec<f64> {
        self.namings(position)
            .map(|vector| self.reference.as_ref().map_or(0.0, |law| law.log_density(&vector)))
            .collect()
    }

    fn log_weights(&self, samples: &[Sample]) -> Vec<f64> {
        samples
            .iter()
            .map(|(position, log_ratio)| log_ratio + log_sum_exp(&self.log_references(position)))
            .collect()
    }

    /// A particle that weighs this much under all regions' references together, before light ones are dropped.
    fn particle(&self, position: Vec<f64>, log_weight: f64) -> Particle {
        let mut pooled = self.unit.vector(&position);
        pooled.truncate(self.model.pooled());
        let log_references = self.reference.as_ref().map_or(vec![0.0], |law| law.log_terms(&pooled));
        Particle {
            position,
            pooled,
            log_weight: log_weight.max(self.least) - log_sum_exp(&log_references),
            log_references,
        }
    }

    /// The particle at a position where the subject's own log density is known.
    pub fn particle_at(&self, position: &[f64], log_density: f64) -> Particle {
        self.particle(position.to_vec(), self.log_weights(&[self.weigh(position.to_vec(), log_density)])[0])
    }

    /// The particles that samples leave. Their summed weight is unbiased for the number of draws times the subject's
    /// evidence under a reference.
    pub fn particles(&self, samples: &[Sample], stream: &mut Stream) -> Vec<Particle> {
        let kept = |(position, log_ratio): &Sample| {
            let references = self.log_references(position);
            let (log_weight, naming) =
                (log_ratio + log_sum_exp(&references), random::pick(stream, &references));
            random::accept(stream, log_weight - self.least)
                .then(|| self.particle(permuted(position, &self.cover.relabellings[naming]), log_weight))
        };
        samples.iter().filter_map(kept).collect()
    }

    /// Takes a reference for each region. Their shares are to be those of the subject's posterior, so each is
    /// divided by the subject's evidence under it. `None` if one of them is singular.
    pub fn refer_to(&mut self, mut parts: Vec<Part>, samples: &[Sample]) -> Option<()> {
        let whole =
            |parts: &[Part]| Mixture::new(parts.to_vec()).filter(|law| law.parts().len() == parts.len());
        let law = &whole(&parts)?;
        let terms = samples
            .iter()
            .flat_map(|(position, log_ratio)| {
                self.namings(position).map(move |vector| (log_ratio, law.log_terms(&vector)))
            })
            .collect_vec();
        let evidence = |part: usize| {
            log_sum_exp(&terms.iter().map(|(log_ratio, terms)| *log_ratio + terms[part]).collect_vec())
        };
        let evidences = (0..parts.len()).map(|part| evidence(part) - parts[part].share.ln()).collect_vec();
        let best = evidences.iter().copied().fold(f64::MIN, f64::max);
        parts
            .iter_mut()
            .zip(evidences)
            .for_each(|(part, own)| part.share *= (best - own).min(MOST_RAISED).exp());
        self.reference = Some(whole(&parts)?);
        self.set_least(&samples[..samples.len().min(500)]);
        Some(())
    }

    fn set_least(&mut self, samples: &[Sample]) {
        let log_weights = self.log_weights(samples);
        let Some((mut low, mut high)) = log_weights.iter().copied().minmax_by(f64::total_cmp).into_option()
        else {
            return;
        };
        high -= KEPT.ln();
        for _ in 0..30 {
            self.least = 0.5 * (low + high);
            let kept = mean(
                &log_weights
                    .iter()
                    .map(|log_weight| random::acceptance(log_weight - self.least))
                    .collect_vec(),
            );
            *(if kept > KEPT { &mut low } else { &mut high }) = self.least;
        }
    }
}
