//! One chain, and its Gibbs sweep.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::kernel::move_subject;
use super::modes::{Atlas, Pools};
use super::subject::{Conditional, Subject};
use super::transport::Transport;
use super::{Engine, Metric, labels};
use crate::error::Result;

use crate::math::random::{Key, Stream};
use crate::model::{Detail, Level, Model, Priors, State};
use crate::sampler::Transition;
use crate::sampler::stride::Stride;

/// What stays the same through a fit.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub model: &'a Model,
    pub engine: Engine,
    pub metric: Metric,
    /// Whether there are threads to spare for a chain's subjects.
    pub parallel: bool,
    /// Under switching, the modes that warm-up has found.
    pub atlas: Option<&'a Atlas<'a>>,
}

impl Setup<'_> {
    /// Does the same for every item, in parallel if that pays.
    pub fn each<S: Send, T: Send>(
        &self,
        items: &mut [S],
        work: impl Fn(usize, &mut S) -> T + Sync,
    ) -> Vec<T> {
        if self.parallel {
            items.par_iter_mut().enumerate().map(|(index, item)| work(index, item)).collect()
        } else {
            items.iter_mut().enumerate().map(|(index, item)| work(index, item)).collect()
        }
    }

    pub fn conditional<'a>(&'a self, unit: usize, detail: Detail, priors: &'a Priors) -> Conditional<'a> {
        Conditional { model: self.model, unit: &self.model.units[unit], detail, prior: priors.of(unit) }
    }
}

/// What a sweep learns.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lesson {
    pub step_sizes: bool,
    /// Still finding its way: NUTS whatever the engine, and the coarse likelihood unchecked.
    pub rough: bool,
    /// Measure each subject's curvature.
    pub probe: bool,
    /// Take up what has been learned.
    pub adopt: bool,
}

impl Lesson {
    /// The plan of a warm-up: settle in, then learn the curvature in two windows, and last the step sizes.
    pub fn at(iteration: usize, warmup: usize) -> Self {
        const PROBES: usize = 32;
        let [settled, first, second] = [10, 35, 75].map(|percent| warmup * percent / 100);
        let probe = (settled..second).contains(&iteration)
            && iteration.is_multiple_of((second - settled).div_ceil(PROBES));
        Self {
            step_sizes: true,
            rough: iteration < second,
            probe,
            adopt: [first, second, warmup].contains(&(iteration + 1)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chain {
    pub key: Key,
    pub sweeps: usize,
    pub level: Level,
    pub subjects: Vec<Subject>,
    pub transport: Transport,
    /// Under walks, the steps of each group mean and SD.
    pub strides: Vec<Stride>,
    #[serde(skip)]
    pub pools: Pools,
}

impl Chain {
    pub fn vectors(&self, model: &Model) -> Vec<Vec<f64>> {
        model
            .units
            .iter()
            .zip(&self.subjects)
            .map(|(unit, subject)| unit.vector(&subject.local.position))
            .collect()
    }

    pub fn state(&self, model: &Model) -> State {
        let paths =
            self.subjects.iter().filter_map(|subject| Some(subject.walker.as_ref()?.paths.clone())).collect();
        State { level: self.level.clone(), units: self.vectors(model), paths }
    }

    /// Renames the states of the whole chain.
    pub fn relabel(&mut self, from: &[usize]) {
        let mut state = State { level: self.level.clone(), ..State::default() };
        state.relabel(from);
        self.level = state.level;
        self.subjects.iter_mut().for_each(|subject| subject.relabel(from, true));
    }

    /// Updates every subject, then the group level, then both together. Returns what each subject's kernel did.
    pub fn sweep(&mut self, setup: &Setup<'_>, lesson: Lesson) -> Result<Vec<Transition>> {
        let key = self.key.branch(self.sweeps);
        self.sweeps += 1;
        if let Some(atlas) = setup.atlas {
            let moved = self.jump(setup, atlas, key.named("jump"))?;
            if lesson.step_sizes {
                self.transport.note_jump(moved);
            }
        }
        let prior = setup.model.priors(&self.level)?;
        let transitions = setup.each(&mut self.subjects, |unit, subject| {
            let (target, mut stream) =
                (setup.conditional(unit, subject.detail, &prior), key.branch(unit).stream());
            move_subject(
                setup,
                &target,
                setup.atlas.map(|atlas| &atlas.charts[unit]),
                subject,
                lesson,
                &mut stream,
            )
        });
        let mut stream = key.stream();
        self.update_level(setup.model, &self.vectors(setup.model), true, &mut stream)?;
        self.flip_persistence(setup.model, &mut stream)?;
        if setup.engine == Engine::Particle {
            self.carry_walkers(setup, lesson, key.named("carry"))?;
        } else if setup.model.has_ties()
            || (setup.model.has_level() && setup.model.observation.abilities().gradient)
        {
            self.transport.sweep(setup, &mut self.level, &mut self.subjects, lesson, &mut stream);
        }
        Ok(transitions)
    }

    /// A Gibbs update of all that the subjects share, given their vectors. It may `exchange` their labels.
    pub fn update_level(
        &mut self,
        model: &Model,
        vectors: &[Vec<f64>],
        exchange: bool,
        stream: &mut Stream,
    ) -> Result<()> {
        if let Some((blocks, level)) = model.blocks.as_ref().zip(self.level.blocks.as_mut()) {
            blocks.update(level, vectors, stream);
        }
        let Some((population, group)) = model.population.as_ref().zip(self.level.group.as_mut()) else {
            return Ok(());
        };
        if model.has_effects() {
            population.regress(
                group,
                vectors.iter().map(|vector| &vector[model.lasting_start()..]),
                stream,
            )?;
        }
        let mut scatter = population.scatter(
            group,
            vectors.iter().map(|vector| &vector[model.lasting_start()..]),
            stream,
        )?;
        let conjugate = population.covariance.conjugate(&group.covariance, stream);
        for (unit, subject) in
            self.subjects.iter_mut().enumerate().filter(|_| exchange && model.layout.exchanges())
        {
            let vector = &mut vectors[unit].clone();
            population.effects.shift(&group.effects, unit, -1.0, vector);
            if let Some(from) =
                labels::exchange(model, group, conjugate.as_ref(), &mut scatter, vector, stream)
            {
                subject.relabel(&from, !self.pools.are_drawn());
            }
        }
        population.update(group, &scatter, conjugate, stream);
        Ok(())
    }
}
