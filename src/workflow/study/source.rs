//! Where a study's posteriors come from.

use std::time::Instant;

use itertools::Itertools;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::Imported;
use super::cases::Cases;
use super::folder::Task;
use crate::calibration::Sample;
use crate::engine::{self, Bands, Engine, FitOptions, Goal, Network, Posterior, Reader, Silent};
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::model::Model;
use crate::store::Journal;

/// The most draws of a replicate that are judged.
const MOST_DRAWS: usize = 1000;

/// What a study judges.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Source {
    /// An engine, or by default the one that suits the model.
    Exact(Option<Engine>),
    /// A trained network.
    Network(Box<Network>),
    /// Another program's draws for the exported data.
    Draws(Imported),
}

/// What tells one source from another in a study's folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub name: String,
    pub checksum: u32,
    pub filtering: bool,
    /// The CPU seconds of training.
    pub training: Option<f64>,
}

/// One replicate's posterior.
pub struct Answer {
    pub sample: Sample,
    pub doubt: Option<String>,
    pub seconds: Option<f64>,
}

/// A fit with no time limit, so that it is the same on any machine.
pub fn fit(
    model: &Model,
    engine: Option<Engine>,
    network: Option<&Network>,
    goal: Goal,
    key: Key,
) -> Result<Posterior> {
    engine::run(
        model,
        network,
        &FitOptions { engine, seed: key.stream().random(), ..FitOptions::default() },
        goal,
        &Silent,
        Journal::none(),
    )
}

impl Answer {
    pub fn new(
        model: &Model,
        engine: Option<Engine>,
        network: Option<&Network>,
        goal: Goal,
        key: Key,
    ) -> Result<Self> {
        let started = Instant::now();
        let Posterior { draws, paths, problems, .. } = fit(model, engine, network, goal, key)?;
        let seconds = Some(started.elapsed().as_secs_f64());
        let sample = Sample::of_draws(if model.walks.is_empty() { &draws } else { &paths }, MOST_DRAWS);
        Ok(Self {
            sample: sample.label_free(model, &mut key.stream()),
            doubt: problems.into_iter().next(),
            seconds,
        })
    }

    /// The first subject's exact filter, guided by these draws. It is to have a `share` of the usual precision.
    pub fn filter(&self, model: &Model, share: f64, key: Key) -> Result<Bands> {
        let draws = self
            .sample
            .rows(model)
            .into_iter()
            .flatten()
            .map(|row| model.units_of(&row).swap_remove(0))
            // A draw that was kept in single precision may have been rounded onto a bound.
            .filter(|vector| model.units[0].surrounds(vector, 0..vector.len()))
            .collect_vec();
        engine::filtering(model, 0, &draws, true, engine::FILTER_ERROR / share.sqrt(), key)
    }
}

impl Source {
    /// Whether its draws are of whole paths given all trials.
    pub(super) fn is_joint(&self) -> bool {
        !matches!(self, Self::Draws(imported) if imported.per_trial || imported.filtering)
    }

    pub(super) fn judged(&self, filtering: bool) -> Judged {
        let (name, checksum, training) = match self {
            Self::Exact(engine) => (
                engine.map_or("the default engine".into(), |engine| format!("the engine `{engine}`")),
                0,
                None,
            ),
            Self::Network(network) => {
                ("a network".into(), network.checksum(), Some(network.training().cpu_seconds()))
            }
            Self::Draws(imported) => (imported.describe(), imported.checksum(), imported.training_seconds),
        };
        Judged { name, checksum, filtering, training }
    }

    /// Refuses what would fail in every replicate.
    pub(super) fn check(&self, cases: &Cases<'_>) -> Result<()> {
        let (study, table) = (cases.study, &cases.designs[0].trials.table);
        let models: Vec<_> =
            cases.files.iter().map(|file| Model::for_design(file.clone(), table.clone())).try_collect()?;
        let is_exact = cases.task == Task::Benchmark || matches!(self, Self::Exact(_));
        if study.filtering && models[0].walks.is_empty() {
            return Err(error!(
                "no coefficient of this model changes on every trial, so there is nothing to filter"
            ));
        } else if is_exact && (study.filtering || matches!(self, Self::Draws(imported) if imported.filtering))
        {
            engine::check_filtering(&models[0])?;
        }
        models.iter().filter(|_| is_exact).try_for_each(|model| Engine::choose(None, model).map(drop))?;
        match self {
            Self::Exact(engine) => {
                models.iter().try_for_each(|model| Engine::choose(*engine, model).map(drop))
            }
            Self::Network(_) if models.len() > 1 && models[0].trials.subjects.len() > 1 => {
                Err(error!("a network tells models apart for one subject at a time"))
            }
            Self::Network(network) => Reader::new(network, &models.iter().collect_vec()).map(drop),
            Self::Draws(_) if models.len() > 1 => {
                Err(error!("draws are of one model, so they cannot tell several apart"))
            }
            Self::Draws(imported) => imported.check(
                &models[0],
                cases.count(),
                cases.designs.iter().map(|own| own.trials.table.len()).max().unwrap_or(0),
            ),
        }
    }

    pub(super) fn answer(&self, model: &Model, number: usize, goal: Goal, key: Key) -> Result<Answer> {
        match self {
            Self::Exact(engine) => Answer::new(model, *engine, None, goal, key),
            Self::Network(network) => Answer::new(model, None, Some(network), goal, key),
            Self::Draws(imported) => {
                let sample = imported.sample(model, number)?.label_free(model, &mut key.stream());
                Ok(Answer { sample, doubt: None, seconds: imported.seconds })
            }
        }
    }

    /// The first subject's filtering bands, unless it has only draws.
    pub(super) fn bands(&self, model: &Model, answer: &Answer, key: Key) -> Result<Option<Bands>> {
        match self {
            Self::Exact(_) => answer.filter(model, 1.0, key).map(Some),
            Self::Network(network) => Ok(Some(Reader::new(network, &[model])?.filtering(0))),
            Self::Draws(_) => Ok(None),
        }
    }
}
