//! Runs chains through search, warm-up and sampling until they converge.
//!
//! Convergence is checked at fixed iterations, so a seed gives the same draws on any number of threads.

use std::time::{Duration, Instant};

use itertools::Itertools;
use rayon::prelude::*;

use super::chain::{Chain, Lesson, Setup};
use super::labels::Alignment;
use super::modes::Atlas;
use super::{Engine, FitOptions, Monitor, Posterior, Progress, Stage};
use crate::diagnostics::{Diagnoser, Estimate};
use crate::draws::{Draws, Trace, Variable};
use crate::error::{Result, error, list};
use crate::math::random::Key;
use crate::model::{Model, State};

const DEFAULT_MINUTES: f64 = 30.0;
/// Chains run this many iterations between looks at the clock.
const STRETCH: usize = 50;
const FIRST_CHECK: usize = 300;
/// A subject whose transitions diverge more often than this may have a region that is never visited.
const MOST_DIVERGENT: f64 = 0.01;
/// If R-hat is still above `STRAYING` after this many draws, those count as warm-up.
const PATIENCE: usize = 1200;
const STRAYING: f64 = 1.1;
/// How often warm-up is taken up again.
const MOST_RETUNINGS: usize = 3;
/// Chains this far apart after all that are in different modes, and more draws will not help.
const HOPELESS: f64 = 1.3;
const MOST_ITERATIONS: usize = 200_000;

/// A chain of open length is thinned so as to keep at most this many draws.
pub fn most_kept(model: &Model) -> usize {
    (5_000_000 / model.columns().max(1)).clamp(1200, 4000)
}

/// A chain with what it has recorded.
struct Worker {
    chain: Chain,
    draws: Trace,
    statistics: Trace,
    /// The divergences of each unit.
    divergences: Vec<usize>,
}

struct Runner<'a> {
    setup: Setup<'a>,
    key: Key,
    atlas: Option<Atlas<'a>>,
    monitor: &'a dyn Monitor,
    deadline: Option<Instant>,
    workers: Vec<Worker>,
    alignment: Alignment,
    warmup: usize,
    iterations: usize,
    thinning: usize,
    /// The column that failed the last check, and its estimate.
    worst: Option<(usize, Estimate)>,
}

pub fn run(model: &Model, engine: Engine, options: &FitOptions, monitor: &dyn Monitor) -> Result<Posterior> {
    let minutes = options.minutes.or(options.draws.is_none().then_some(DEFAULT_MINUTES));
    let deadline = minutes.map(|minutes| Instant::now() + Duration::from_secs_f64(60.0 * minutes));
    let setup = Setup {
        model,
        engine,
        metric: options.metric,
        parallel: !options.chains.is_multiple_of(rayon::current_num_threads()),
        atlas: None,
    };
    monitor.progress(Progress { engine, stage: Stage::Search, done: 0, planned: 0, worst: None });
    let start = |index: usize| {
        let mut chain = Chain::search(&setup, Key::new(options.seed).branch(index))?;
        chain.scatter(&setup)?;
        Ok(Worker { chain, draws: Trace::default(), statistics: Trace::default(), divergences: Vec::new() })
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
        atlas: None,
        monitor,
        deadline,
        workers,
        alignment: Alignment::default(),
        warmup: 0,
        iterations: 0,
        thinning: 1,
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

    fn report(&self, stage: Stage, done: usize, planned: usize) {
        let worst = self.worst.map(|(_, estimate)| (estimate.rhat.unwrap_or(f64::NAN), estimate.ess()));
        self.monitor.progress(Progress { engine: self.setup.engine, stage, done, planned, worst });
    }

    /// Tunes the chains, and forgets any draws so far. To `survey` is to look for modes midway, under switching.
    fn warm_up(&mut self, mut length: usize, survey: bool) -> Result<()> {
        let model = self.setup.model;
        if survey && model.layout.switches() {
            let (chains, is_first) = (self.tune(length / 2)?, self.atlas.is_none());
            if self.interruption().is_none() {
                self.report(Stage::Search, 0, 0);
                self.atlas =
                    Some(Atlas::survey(model, &chains, self.key.named("survey").branch(self.warmup))?);
            }
            for Worker { chain, .. } in &mut self.workers {
                self.alignment.of_all(&chain.state(model)).into_iter().for_each(|from| chain.relabel(from));
                // One step size now serves all of a subject's modes, so it must be cautious.
                chain
                    .subjects
                    .iter_mut()
                    .filter(|_| is_first)
                    .for_each(|subject| subject.tuning.step.tighten());
            }
            length -= length / 2;
        }
        self.tune(length)?;
        for worker in &mut self.workers {
            (worker.draws, worker.statistics, worker.divergences) =
                (Trace::default(), Trace::default(), vec![0; model.units.len()]);
        }
        self.warmup += std::mem::take(&mut self.iterations);
        self.thinning = 1;
        Ok(())
    }

    /// Runs one plan of warm-up, and aligns the labels by it. Returns some of each chain's states, so aligned.
    fn tune(&mut self, length: usize) -> Result<Vec<Vec<State>>> {
        let model = self.setup.model;
        let mut examples = vec![Vec::new(); self.workers.len()];
        for start in (0..length).step_by(STRETCH) {
            self.report(Stage::Warmup, start, length);
            if self.interruption().is_some() {
                break;
            }
            let stretch = start..length.min(start + STRETCH);
            self.warmup += stretch.len();
            let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
            self.workers.par_iter_mut().zip(&mut examples).try_for_each(|(worker, examples)| {
                stretch.clone().try_for_each(|iteration| {
                    if model.layout.switches()
                        && 3 * iteration > length
                        && iteration.is_multiple_of(length / 200 + 1)
                    {
                        examples.push(worker.chain.state(model));
                    }
                    worker.chain.sweep(&setup, Lesson::at(iteration, length)).map(drop)
                })
            })?;
            self.renew_pools();
        }

        examples
            .iter_mut()
            .zip(&self.workers)
            .for_each(|(examples, worker)| examples.push(worker.chain.state(model)));
        self.alignment = Alignment::fit(model, &examples.concat());
        Ok(examples
            .into_iter()
            .map(|states| states.into_iter().map(|state| self.alignment.apply(state)).collect())
            .collect())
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
            if let Some(reason) = self.interruption().filter(|_| self.iterations > 0) {
                return Ok(Some(reason));
            }
            let stretch = self.iterations..planned.min(self.iterations + STRETCH);
            self.iterations = stretch.end;
            let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
            self.workers.par_iter_mut().try_for_each(|worker| {
                stretch.clone().try_for_each(|iteration| {
                    let transitions = worker.chain.sweep(&setup, Lesson::default())?;
                    worker
                        .divergences
                        .iter_mut()
                        .zip(&transitions)
                        .for_each(|(count, one)| *count += usize::from(one.divergent));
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

    /// Samples until every check passes. Given `warmup`, tunes again for longer than that where it helps.
    fn converge(&mut self, mut warmup: Option<usize>) -> Result<Option<&'static str>> {
        let (mut planned, mut retunings) = (FIRST_CHECK, 0);
        loop {
            while planned > most_kept(self.setup.model) * self.thinning {
                self.thinning *= 2;
                self.workers
                    .iter_mut()
                    .flat_map(|worker| [&mut worker.draws, &mut worker.statistics])
                    .for_each(Trace::halve);
            }
            if let Some(reason) = self.sample(planned)? {
                return Ok(Some(reason));
            }
            let (divergent, patient) = (self.divergent_units(), planned < PATIENCE);
            self.worst = self.failure(!patient);
            let rhat = self.worst.map_or(1.0, |(_, estimate)| estimate.rhat.unwrap_or(f64::INFINITY));
            let straying = !patient && rhat > STRAYING;
            if let Some(length) = warmup.as_mut().filter(|_| {
                retunings < MOST_RETUNINGS && (!divergent.is_empty() || (straying && retunings < 2))
            }) {
                for worker in &mut self.workers {
                    divergent.iter().for_each(|&unit| worker.chain.subjects[unit].tuning.step.tighten());
                }
                if straying || self.atlas.is_none() {
                    *length *= 2;
                }
                self.warm_up(if straying || self.atlas.is_none() { *length } else { *length / 2 }, straying)?;
                (planned, retunings) = (FIRST_CHECK, retunings + 1);
            } else if self.worst.is_none() && (divergent.is_empty() || !patient) {
                return Ok(None);
            } else if !patient && rhat > HOPELESS {
                return Ok(Some(
                    "The chains stay apart, so the posterior has several modes; more draws would not help. Try fewer states or coefficients, or tighter priors.",
                ));
            } else if planned >= MOST_ITERATIONS {
                return Ok(Some(
                    "The chains mix too slowly to converge. Try fewer coefficients, or tighter priors.",
                ));
            } else {
                planned = (planned * 5 / 4).next_multiple_of(STRETCH);
            }
        }
    }

    fn estimator(&self) -> impl Fn(usize) -> Estimate + Sync {
        let diagnoser = Diagnoser::new(self.workers.len(), self.workers[0].draws.len());
        move |column| {
            diagnoser
                .estimate(&self.workers.iter().map(|worker| worker.draws.0[column].as_slice()).collect_vec())
        }
    }

    /// A column that has not converged: the one with the largest R-hat if `thorough`, else the first found.
    fn failure(&self, thorough: bool) -> Option<(usize, Estimate)> {
        let estimate = self.estimator();
        let failed =
            |column| Some((column, estimate(column))).filter(|(_, estimate)| !estimate.has_converged());
        let columns = (0..self.workers[0].draws.0.len()).into_par_iter();
        let rhat = |(_, estimate): &(usize, Estimate)| estimate.rhat.unwrap_or(f64::INFINITY);
        match self.worst.and_then(|(column, _)| failed(column)) {
            Some(still) if !thorough || (self.iterations > 2 * PATIENCE && rhat(&still) < STRAYING) => {
                Some(still)
            }
            _ if thorough => columns.filter_map(failed).max_by(|a, b| rhat(a).total_cmp(&rhat(b))),
            _ => columns.find_map_first(failed),
        }
    }

    fn divergent_units(&self) -> Vec<usize> {
        let allowed = MOST_DIVERGENT * (self.iterations * self.workers.len()) as f64;
        let count = |unit: usize| self.workers.iter().map(|worker| worker.divergences[unit]).sum::<usize>();
        (0..self.setup.model.units.len()).filter(|&unit| count(unit) as f64 > allowed).collect()
    }

    fn finish(self, ending: Option<&str>) -> Result<Posterior> {
        let model = self.setup.model;
        let estimates: Vec<Estimate> =
            (0..self.workers[0].draws.0.len()).into_par_iter().map(self.estimator()).collect();
        let mut problems = ending
            .filter(|_| !estimates.iter().all(Estimate::has_converged))
            .map(String::from)
            .into_iter()
            .collect_vec();
        let divergent = self.divergent_units();
        if !divergent.is_empty() {
            let names = list(divergent.into_iter().map(|unit| &model.units[unit].label));
            problems.push(format!("More than 1% of the transitions of {names} diverged, so part of the posterior may be unvisited. Try tighter priors, or other links."));
        }
        let chains = self.workers.iter().map(|worker| &worker.chain).collect_vec();
        let checkpoint =
            serde_json::to_string(&chains).map_err(|cause| error!("cannot save the chains: {cause}"))?;
        let divergences = self.workers.iter().flat_map(|worker| &worker.divergences).sum();
        let (traces, statistics) =
            self.workers.into_iter().map(|worker| (worker.draws, worker.statistics)).unzip();
        let variables =
            ["diverging", "acceptance_rate", "n_steps"].map(|name| Variable::new(name, Vec::new())).into();
        Ok(Posterior {
            engine: self.setup.engine,
            draws: Draws { variables: model.variables(), traces },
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
