//! Runs chains through search, warm-up and sampling until they converge.
//!
//! Convergence is checked at fixed iterations, so a seed gives the same draws on any number of threads.

mod checks;
mod warm_up;

use std::time::{Duration, Instant};

use itertools::Itertools;
use rayon::prelude::*;

use super::chain::{Chain, Lesson, Setup};
use super::labels::Alignment;
use super::modes::Atlas;
use super::{Engine, FitOptions, Goal, Monitor, Posterior, Progress, Stage};
use crate::diagnostics::Estimate;
use crate::draws::{Draws, Trace, Variable};
use crate::error::{Result, error, list};
use crate::math::random::Key;
use crate::model::Model;

/// Chains run this many iterations between looks at the clock, or fewer where each is many sweeps.
const STRETCH: usize = 50;
const PATH_STRETCH: usize = 5;
/// A fit that is stopped still takes this many draws.
const SHORTEST_RUN: usize = 10;

/// A chain of open length is thinned so as to keep at most this many draws.
pub fn most_kept(model: &Model) -> usize {
    (5_000_000 / model.columns().max(1)).clamp(1200, 4000)
}

/// The most draws of whole paths that a chain keeps. Together they are about 200 MB at most.
pub fn most_paths(model: &Model, chains: usize) -> usize {
    (25_000_000 / (chains * model.trials.table.len() * model.walks.count()).max(1)).clamp(20, 1000)
}

/// A chain with what it has recorded.
struct Worker {
    chain: Chain,
    draws: Trace,
    paths: Trace,
    statistics: Trace,
    /// The divergences of each unit.
    divergences: Vec<usize>,
}

struct Runner<'a> {
    setup: Setup<'a>,
    key: Key,
    goal: Goal,
    atlas: Option<Atlas<'a>>,
    monitor: &'a dyn Monitor,
    deadline: Option<Instant>,
    workers: Vec<Worker>,
    alignment: Alignment,
    warmup: usize,
    iterations: usize,
    thinning: usize,
    path_thinning: usize,
    /// The column that failed the last check, and its estimate.
    worst: Option<(usize, Estimate)>,
}

pub fn run(
    model: &Model,
    engine: Engine,
    options: &FitOptions,
    goal: Goal,
    monitor: &dyn Monitor,
) -> Result<Posterior> {
    let minutes = options.minutes.or(goal.minutes.filter(|_| options.draws.is_none()));
    let deadline = minutes.map(|minutes| Instant::now() + Duration::from_secs_f64(60.0 * minutes));
    let setup = Setup {
        model,
        engine,
        metric: options.metric,
        parallel: !options.chains.is_multiple_of(rayon::current_num_threads()),
        atlas: None,
    };
    monitor.progress(Progress {
        engine: Some(engine),
        stage: Stage::Search,
        done: 0,
        planned: 0,
        worst: None,
        loss: None,
    });
    let start = |index: usize| {
        let mut chain = Chain::search(&setup, Key::new(options.seed).branch(index))?;
        chain.scatter(&setup)?;
        Ok(Worker {
            chain,
            draws: Trace::default(),
            paths: Trace::default(),
            statistics: Trace::default(),
            divergences: Vec::new(),
        })
    };
    let workers = (0..options.chains)
        .into_par_iter()
        .map(start)
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<_>>()?;
    let mut runner = Runner {
        setup,
        key: Key::new(options.seed),
        goal,
        atlas: None,
        monitor,
        deadline,
        workers,
        alignment: Alignment::default(),
        warmup: 0,
        iterations: 0,
        thinning: 1,
        path_thinning: 1,
        worst: None,
    };
    let warmup = options.warmup.unwrap_or(match engine {
        Engine::Pmwg => 400,
        _ if model.blocks.is_some() => 300,
        _ if model.layout.switches() => 200,
        _ => 150,
    });
    runner.warm_up(warmup, true)?;
    let ending = match options.draws {
        Some(draws) => runner.sample(draws)?.or(Some("Leave out `--draws` to run until converged.")),
        None => runner.converge(options.warmup.is_none().then_some(warmup))?,
    };
    runner.finish(ending)
}

impl Runner<'_> {
    /// Why the fit must stop now, if it must.
    fn interruption(&self) -> Option<&'static str> {
        let late = self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        self.monitor
            .cancelled()
            .then_some("The fit was cancelled.")
            .or(late.then_some("The time limit was reached; `--minutes` raises it."))
    }

    fn stretch(&self) -> usize {
        if self.setup.model.walks.is_empty() { STRETCH } else { PATH_STRETCH }
    }

    fn report(&self, stage: Stage, done: usize, planned: usize) {
        let worst = self.worst.map(|(_, estimate)| (estimate.rhat.unwrap_or(f64::NAN), estimate.ess()));
        self.monitor.progress(Progress {
            engine: Some(self.setup.engine),
            stage,
            done,
            planned,
            worst,
            loss: None,
        });
    }

    /// Has the chains draw their pools afresh, from charts that have learned where the last ones fell short.
    fn renew_pools(&mut self) {
        let pools =
            self.workers.iter_mut().map(|worker| std::mem::take(&mut worker.chain.pools)).collect_vec();
        let key = self.key.named("mend").branch(self.workers[0].chain.sweeps);
        self.atlas.iter_mut().for_each(|atlas| atlas.mend(&pools, key));
    }

    /// Samples until each chain has done `planned` iterations, or says why it stopped before.
    fn sample(&mut self, planned: usize) -> Result<Option<&'static str>> {
        let (model, thinning) = (self.setup.model, self.thinning);
        while self.iterations < planned {
            self.report(Stage::Sampling, self.iterations, planned);
            if let Some(reason) = self.interruption().filter(|_| self.iterations >= SHORTEST_RUN) {
                return Ok(Some(reason));
            }
            let stretch = self.iterations..planned.min(self.iterations + self.stretch());
            self.iterations = stretch.end;
            while stretch.end > most_paths(model, self.workers.len()) * self.path_thinning {
                self.path_thinning *= 2;
                self.workers.iter_mut().for_each(|worker| worker.paths.halve());
            }
            let path_thinning = self.path_thinning;
            let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
            self.workers.par_iter_mut().try_for_each(|worker| {
                stretch.clone().try_for_each(|iteration| {
                    let transitions = worker.chain.sweep(&setup, Lesson::default())?;
                    worker
                        .divergences
                        .iter_mut()
                        .zip(&transitions)
                        .for_each(|(count, one)| *count += usize::from(one.divergent));
                    if !model.walks.is_empty() && (iteration + 1).is_multiple_of(path_thinning) {
                        worker.paths.push(&model.record_with_paths(&worker.chain.state(model)));
                    }
                    if (iteration + 1).is_multiple_of(thinning) {
                        worker.draws.push(&model.record(&self.alignment.apply(worker.chain.state(model))));
                        let mean = |of: fn(&crate::sampler::Transition) -> f64| {
                            transitions.iter().map(of).sum::<f64>() / transitions.len() as f64
                        };
                        let diverging = f64::from(transitions.iter().any(|one| one.divergent));
                        worker.statistics.push(&[
                            diverging,
                            mean(|one| one.acceptance),
                            mean(|one| one.evaluations as f64),
                        ]);
                    }
                    Ok(())
                })
            })?;
            self.renew_pools();
        }
        Ok(None)
    }

    fn finish(self, ending: Option<&str>) -> Result<Posterior> {
        let model = self.setup.model;
        let estimates = self.estimates();
        let mut problems = ending
            .filter(|_| !estimates.iter().all(|estimate| self.goal.is_met(estimate)))
            .map(String::from)
            .into_iter()
            .collect_vec();
        let divergent = self.divergent_units();
        if !divergent.is_empty() {
            let names = list(divergent.into_iter().map(|unit| &model.units[unit].label));
            problems.push(format!("More than 1% of the transitions of {names} diverged, so part of the posterior may be unvisited. Try tighter priors, or other links."));
        }
        if self.atlas.as_ref().is_some_and(Atlas::has_unreached) {
            problems.push("Warm-up found a mode that may hold much of the posterior, and no chain reached it. Try another seed, or fewer coefficients that switch.".into());
        }
        let chains = self.workers.iter().map(|worker| &worker.chain).collect_vec();
        let checkpoint =
            serde_json::to_string(&chains).map_err(|cause| error!("cannot save the chains: {cause}"))?;
        let divergences = self.workers.iter().flat_map(|worker| &worker.divergences).sum();
        let (traces, paths, statistics) = self
            .workers
            .into_iter()
            .map(|worker| (worker.draws, worker.paths, worker.statistics))
            .multiunzip();
        let variables =
            ["diverging", "acceptance_rate", "n_steps"].map(|name| Variable::new(name, Vec::new())).into();
        Ok(Posterior {
            engine: self.setup.engine,
            draws: Draws { variables: model.variables(), traces },
            paths: if model.walks.is_empty() {
                Draws::default()
            } else {
                Draws { variables: model.variables_with_paths(), traces: paths }
            },
            statistics: Draws { variables, traces: statistics },
            estimates,
            warmup: self.warmup,
            thinning: self.thinning,
            divergences,
            problems,
            checkpoint,
        })
    }
}
