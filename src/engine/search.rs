//! A chain's start: from a scattered point to a mode, and from there to a scattered point near it.
//!
//! Subjects climb given the group level, which is then fitted to them, as in the EM algorithm. Each chain
//! searches on its own, so chains that find different modes will say so.

use itertools::Itertools;

use super::Metric;
use super::chain::{Chain, Setup};
use super::labels::Pivot;
use super::subject::{Conditional, Subject};
use super::transport::Transport;
use crate::error::Result;

use crate::math::random::{self, Key, Stream};
use crate::math::stats::{self, add_scaled, permuted};
use crate::model::{BlockLevel, Detail, Level, Model};
use crate::population::{Covariance, CovariancePrior, Group, LocationPrior};
use crate::sampler::{Point, Target, mode};

/// A climb ends within about this many posterior SDs of the top.
const TOLERANCE: f64 = 0.3;
/// Chains start this much more widely than the Laplace approximation.
const OVERDISPERSION: f64 = 1.5;

impl Subject {
    /// Climbs from the current position and from other `starts`, keeps the best, and measures the curvature there.
    pub fn climb(&mut self, target: &Conditional<'_>, starts: Vec<Vec<f64>>, tolerance: f64) {
        let (metric, budget) =
            (self.tuning.metric(target.prior, Metric::Dense), 60 + 8 * self.local.position.len());
        let others = starts
            .into_iter()
            .map(|vector| target.point(target.unit.position(&vector)))
            .filter(Point::is_finite);
        let tops = others
            .chain([target.with_group(&self.local)])
            .map(|start| mode::climb(target, start, &metric, tolerance, budget));
        if let Some(best) = tops.max_by(|a, b| a.log_density.total_cmp(&b.log_density)) {
            self.tuning.probe(target, &best);
            self.tuning.adopt(target);
            self.place(target.without_group(best), None);
        }
    }

    fn scatter(&mut self, target: &Conditional<'_>, stream: &mut Stream) {
        let (metric, top) = (self.tuning.metric(target.prior, Metric::Dense), target.with_group(&self.local));
        let mut offset = random::normals(stream, top.position.len());
        metric.solve_upper(&mut offset);
        for shrink in [1.0, 0.5, 0.25, 0.1] {
            let mut position = top.position.clone();
            add_scaled(&mut position, shrink * OVERDISPERSION, &offset);
            let point = target.point(position);
            if point.is_finite() && point.log_density > top.log_density - 3.0 * (offset.len() + 3) as f64 {
                self.place(target.without_group(point), None);
                return;
            }
        }
    }
}

impl Chain {
    /// A chain at a mode.
    pub fn search(setup: &Setup<'_>, key: Key) -> Result<Self> {
        let (model, switches) = (setup.model, setup.model.layout.switches());
        let search = key.named("search");
        let level = broad_level(model);
        let prior = model.priors(&level)?;
        let rivals = match (switches, model.has_level()) {
            (false, true) => 0,
            (false, false) => 1,
            (true, true) => 2,
            (true, false) => 3 * model.layout.states(),
        };
        let subjects = setup.each(&mut vec![(); model.units.len()], |unit, ()| {
            // Subjects share a chain's first start, so that chains differ at the group level.
            let detail = if model.units[unit].has_coarse() { Detail::Coarse } else { Detail::Exact };
            let (target, mut stream) =
                (setup.conditional(unit, detail, &prior), search.branch(unit).stream());
            let mut subject =
                Subject::new(&target, &model.scattered_start(target.unit, &mut search.stream())?);
            let starts = (0..rivals)
                .map(|_| model.scattered_start(target.unit, &mut stream))
                .collect::<Result<_>>()?;
            subject.climb(&target, starts, TOLERANCE);
            Ok(subject)
        });
        let mut chain = Self {
            key,
            sweeps: 0,
            level,
            subjects: subjects.into_iter().collect::<Result<_>>()?,
            transport: Transport::default(),
            strides: Vec::new(),
            pools: Default::default(),
        };

        let mut stream = search.named("group").stream();
        let rounds = if switches { 6 } else { 2 };
        for round in 0..rounds {
            // Until the labels have settled, correlations would only fit their mistakes.
            let early = round < rounds / 2 + usize::from(switches);
            if switches && early && model.has_level() {
                chain.match_labels(setup);
            }
            chain.refit_level(setup, early, &mut stream)?;
            if round == 0 {
                chain.tie(setup, &mut stream)?;
            }
            let (prior, vectors) = (model.priors(&chain.level)?, chain.vectors(model));
            setup.each(&mut chain.subjects, |unit, subject| {
                // A subject that is stuck may do better from where the others are.
                let mut starts = Vec::new();
                if early && prior.base.size() > 0 {
                    starts.push([&prior.of(unit).mean, &vectors[unit][prior.base.size()..]].concat());
                    starts.extend(switches.then(|| vectors[(unit + round + 1) % vectors.len()].clone()));
                    starts.iter_mut().for_each(|start| keep_possible(setup, unit, start, &vectors[unit]));
                }
                subject.climb(&setup.conditional(unit, subject.detail, &prior), starts, TOLERANCE);
            });
        }
        Ok(chain)
    }

    /// Moves each subject away from its mode.
    pub fn scatter(&mut self, setup: &Setup<'_>) -> Result<()> {
        let (key, prior) = (self.key.named("scatter"), setup.model.priors(&self.level)?);
        setup.each(&mut self.subjects, |unit, subject| {
            subject.scatter(&setup.conditional(unit, subject.detail, &prior), &mut key.branch(unit).stream())
        });
        Ok(())
    }

    /// Gives all subjects one value of what they share: their mean or, for a non-decision time, their least.
    fn tie(&mut self, setup: &Setup<'_>, stream: &mut Stream) -> Result<()> {
        let (model, start, vectors) = (setup.model, setup.model.lasting_start(), self.vectors(setup.model));
        let tied = (start..model.pooled()).filter(|&at| model.is_tied(at)).collect_vec();
        let Some((population, group)) =
            model.population.as_ref().zip(self.level.group.as_mut()).filter(|_| !tied.is_empty())
        else {
            return Ok(());
        };
        for &at in &tied {
            let values = stats::sorted(vectors.iter().map(|vector| vector[at]).collect());
            let caps =
                model.layout.slots.get(at).is_some_and(|slot| {
                    model.regressions[model.coefficients[slot.coefficient].parameter].caps
                });
            let value = if caps { values[0] } else { stats::mean(&values) };
            let prior = &population.mean.0[at - start];
            group.mean[at - start] = if prior.support().surrounds(value) { value } else { prior.bulk().0 };
        }
        for (effect, size, law) in
            itertools::izip!(&population.effects.all, &mut group.effects, &population.effects.prior.0)
        {
            *size = if model.is_tied(start + effect.entries[0]) { law.bulk().0 } else { *size };
        }
        let priors = model.priors(&self.level)?;
        for (unit, (subject, vector)) in self.subjects.iter_mut().zip(vectors).enumerate() {
            let target = setup.conditional(unit, subject.detail, &priors);
            let others = (0..50).filter_map(|_| model.scattered_start(target.unit, stream).ok());
            let placed = std::iter::once(vector).chain(others).map(|mut vector| {
                tied.iter().for_each(|&at| vector[at] = target.prior.mean[at]);
                target.local(target.unit.position(&vector))
            });
            placed
                .into_iter()
                .find(Point::is_finite)
                .into_iter()
                .for_each(|point| subject.place(point, None));
        }
        Ok(())
    }

    /// Gives each subject the labels that make it most like the others.
    fn match_labels(&mut self, setup: &Setup<'_>) {
        let vectors = self.vectors(setup.model);
        // What matters is how a subject's states differ from one another, not its overall level.
        let relabellings = setup.model.layout.relabellings();
        let contrast = |vector: &Vec<f64>| {
            let mut contrast = vector.clone();
            relabellings.iter().for_each(|from| {
                add_scaled(&mut contrast, -1.0 / relabellings.len() as f64, &permuted(vector, from))
            });
            contrast[setup.model.layout.slots.len()..].fill(0.0);
            contrast
        };
        let contrasts = vectors.iter().map(contrast).collect_vec();
        let pivot = Pivot::fit(setup.model, &contrasts);
        self.subjects
            .iter_mut()
            .zip(&contrasts)
            .for_each(|(subject, contrast)| subject.relabel(pivot.closest(contrast), true));
    }

    /// Fits what the subjects share to them. Noise about their modes keeps it from taking those for certain.
    fn refit_level(&mut self, setup: &Setup<'_>, uncorrelated: bool, stream: &mut Stream) -> Result<()> {
        let (model, prior, modes) =
            (setup.model, setup.model.priors(&self.level)?, self.vectors(setup.model));
        let posteriors = self
            .subjects
            .iter()
            .map(|subject| subject.tuning.stand_in(prior.base.size()).posterior(&prior.base))
            .collect_vec();
        for _ in 0..8 {
            let mut vectors = modes.clone();
            for (vector, posterior) in vectors.iter_mut().zip(&posteriors) {
                let mut noise = random::normals(stream, prior.base.size());
                posterior.iter().for_each(|posterior| {
                    posterior.factor.solve_upper(&mut noise);
                    add_scaled(vector, 1.0, &noise);
                });
            }
            self.update_level(model, &vectors, false, stream)?;
        }
        if let Some((level, broad)) = self.level.blocks.as_mut().zip(broad_level(model).blocks) {
            level.persistence = broad.persistence;
        }
        if let Some(group) = self.level.group.as_mut().filter(|_| uncorrelated) {
            group.covariance = Covariance::diagonal(group.covariance.sds());
        }
        Ok(())
    }
}

/// The law of a subject before any data: as wide as the prior of the mean and the spread about it together.
fn broad_level(model: &Model) -> Level {
    let centres = |prior: &LocationPrior| prior.0.iter().map(|law| law.bulk().0).collect_vec();
    let widened = |prior: &CovariancePrior, means: &LocationPrior| {
        let spread = |index: usize| means.0.get(index).map_or(0.0, |law| law.bulk().1);
        Covariance::diagonal(
            prior.typical_sds().into_iter().enumerate().map(|(index, sd)| sd.hypot(spread(index))).collect(),
        )
    };
    Level {
        group: model.population.as_ref().map(|population| Group {
            mean: centres(&population.mean),
            covariance: widened(&population.covariance, &population.mean),
            effects: centres(&population.effects.prior),
        }),
        blocks: model.blocks.as_ref().map(|blocks| BlockLevel {
            trend: centres(&blocks.trend),
            // Blocks that no trial sees then follow their neighbours. From zero they could settle into alternating.
            persistence: blocks.persistence.0.iter().map(|law| law.quantile(0.85)).collect(),
            covariance: widened(&blocks.covariance, &blocks.trend),
        }),
    }
}

/// Makes a borrowed start possible for a unit, by taking from its `own` vector what is out of bounds,
/// and if need be its non-decision times.
fn keep_possible(setup: &Setup<'_>, unit: usize, start: &mut [f64], own: &[f64]) {
    let (model, unit) = (setup.model, &setup.model.units[unit]);
    for index in (0..start.len()).filter(|&index| !unit.bounds[index].surrounds(start[index])).collect_vec() {
        start[index] = own[index];
    }
    if !model.log_likelihood(&unit.series, Detail::Coarse, start, None).is_finite() {
        let below_rt = |coefficient: usize| {
            model.regressions[model.coefficients[coefficient].parameter].parameter.below_rt
        };
        model
            .layout
            .slots
            .iter()
            .positions(|slot| below_rt(slot.coefficient))
            .for_each(|index| start[index] = own[index]);
    }
}
