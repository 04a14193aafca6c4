//! A chain's start: from a scattered point to a mode, and from there to a scattered point near it.
//!
//! Subjects climb given the group level, which is then fitted to them, as in the EM algorithm. Each chain
//! searches on its own, so chains that find different modes will say so.

use itertools::Itertools;

use super::Metric;
use super::chain::{Chain, Setup, prior_of};
use super::labels::Pivot;
use super::subject::{Conditional, Subject};
use super::transport::Transport;
use crate::error::Result;
use crate::math::banded::Gaussian;
use crate::math::random::{self, Key, Stream};
use crate::math::stats::{add_scaled, mean};
use crate::model::{Detail, relabelled};
use crate::population::{Covariance, Group, Population, Scatter};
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
        let group = model.population.as_ref().map(broad_group);
        let prior = prior_of(group.as_ref())?;
        let rivals = match (switches, &group) {
            (false, Some(_)) => 0,
            (false, None) => 1,
            (true, Some(_)) => 2,
            (true, None) => 3 * model.layout.states(),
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
            group,
            subjects: subjects.into_iter().collect::<Result<_>>()?,
            transport: Transport::default(),
        };

        let mut stream = search.named("group").stream();
        let rounds = if switches { 6 } else { 2 };
        for round in 0..rounds {
            // Until the labels have settled, correlations would only fit their mistakes.
            let early = round < rounds / 2 + usize::from(switches);
            if switches && early && chain.group.is_some() {
                chain.match_labels(setup);
            }
            chain.refit_group(setup, early, &mut stream)?;
            let (prior, vectors) = (prior_of(chain.group.as_ref())?, chain.vectors(model));
            setup.each(&mut chain.subjects, |unit, subject| {
                // A subject that is stuck may do better from where the others are.
                let mut starts = Vec::new();
                if early && prior.size() > 0 {
                    starts.push([&prior.mean, &vectors[unit][prior.size()..]].concat());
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
        let (key, prior) = (self.key.named("scatter"), prior_of(self.group.as_ref())?);
        setup.each(&mut self.subjects, |unit, subject| {
            subject.scatter(&setup.conditional(unit, subject.detail, &prior), &mut key.branch(unit).stream())
        });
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
                add_scaled(&mut contrast, -1.0 / relabellings.len() as f64, &relabelled(vector, from))
            });
            contrast[setup.model.layout.slots.len()..].fill(0.0);
            contrast
        };
        let contrasts = vectors.iter().map(contrast).collect_vec();
        let pivot = Pivot::fit(setup.model, &contrasts);
        self.subjects
            .iter_mut()
            .zip(&contrasts)
            .for_each(|(subject, contrast)| subject.relabel(pivot.closest(contrast)));
    }

    /// The scatter about the group mean that the subjects are expected to have under their stand-ins.
    pub fn expected_scatter(&self, setup: &Setup<'_>, prior: &Gaussian, centre: &[f64]) -> Scatter {
        let mut scatter = Scatter::new(prior.size());
        for (subject, vector) in self.subjects.iter().zip(self.vectors(setup.model)) {
            scatter.add(&vector, centre, 1.0);
            if let Some(posterior) = subject.tuning.stand_in(prior.size()).posterior(prior) {
                scatter.products += posterior.factor.inverse();
            }
        }
        scatter
    }

    fn refit_group(&mut self, setup: &Setup<'_>, uncorrelated: bool, stream: &mut Stream) -> Result<()> {
        let (Some(population), Some(mut group)) = (&setup.model.population, self.group.clone()) else {
            return Ok(());
        };
        let (prior, vectors) = (prior_of(Some(&group))?, self.vectors(setup.model));
        for (index, law) in population.mean.0.iter().enumerate() {
            let average = mean(&vectors.iter().map(|vector| vector[index]).collect_vec());
            group.mean[index] = if law.support().surrounds(average) { average } else { group.mean[index] };
        }
        for _ in 0..3 {
            let scatter = self.expected_scatter(setup, &prior, &group.mean);
            let conjugate = population.covariance.conjugate(&group.covariance, stream);
            population.update(&mut group, &scatter, conjugate, stream);
        }
        if uncorrelated {
            group.covariance = Covariance::diagonal(group.covariance.sds());
        }
        self.group = Some(group);
        Ok(())
    }
}

/// The law of a subject before any data: as wide as the prior of the mean and the subjects' spread together.
fn broad_group(population: &Population) -> Group {
    let bulks = population.mean.0.iter().map(|law| law.bulk());
    let (mean, sds) = bulks
        .zip(population.covariance.typical_sds())
        .map(|((centre, spread), sd)| (centre, spread.hypot(sd)))
        .unzip();
    Group { mean, covariance: Covariance::diagonal(sds) }
}

/// Makes a borrowed start possible for a unit, by taking from its `own` vector what is out of bounds,
/// and if need be its non-decision times.
fn keep_possible(setup: &Setup<'_>, unit: usize, start: &mut [f64], own: &[f64]) {
    let (model, unit) = (setup.model, &setup.model.units[unit]);
    for index in (0..start.len()).filter(|&index| !unit.bounds[index].surrounds(start[index])).collect_vec() {
        start[index] = own[index];
    }
    if !model.unit_log_likelihood(unit, Detail::Coarse, start, None).is_finite() {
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
