//! Runs chains through search, warm-up and sampling until they converge.
//!
//! Convergence is checked at fixed iterations, so a seed gives the same draws on any number of threads.

mod checks;
mod standing;
mod warm_up;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use itertools::{Itertools, izip};
use rayon::prelude::*;

pub use self::standing::Standing;
use self::standing::{Phase, Tuning, Worker};
use super::chain::{Chain, Lesson, Setup};
use super::labels::Alignment;
use super::modes::Atlas;
use super::{Engine, FitOptions, Goal, Monitor, Posterior, Progress, Stage};
use crate::draws::{Draws, Variable};
use crate::error::{Result, list};
use crate::math::random::Key;
use crate::model::Model;
use crate::store::Journal;

/// Chains run this many iterations between looks at the clock, or fewer where each is many sweeps.
const STRETCH: usize = 50;
const PATH_STRETCH: usize = 5;
/// A fit that is stopped still takes this many draws.
const SHORTEST_RUN: usize = 10;
const FIXED: &str = "Leave out `--draws`, or use `resume --converge`, to run until converged.";

/// A chain of open length is thinned so as to keep at most this many draws.
pub fn most_kept(model: &Model) -> usize {
    (5_000_000 / model.columns().max(1)).clamp(1200, 4000)
}

/// The most draws of whole paths that a chain keeps. Together they are about 200 MB at most.
pub fn most_paths(model: &Model, chains: usize) -> usize {
    (25_000_000 / (chains * model.trials.table.len() * model.walks.count()).max(1)).clamp(20, 1000)
}

/// Whether to go on, or else why the chains end even if they have not converged.
type Next = ControlFlow<Option<&'static str>>;

struct Runner<'a> {
    setup: Setup<'a>,
    options: &'a FitOptions,
    key: Key,
    goal: Goal,
    atlas: Option<Atlas<'a>>,
    monitor: &'a dyn Monitor,
    deadline: Option<Instant>,
    at: Standing,
}

pub fn run(
    model: &Model,
    engine: Engine,
    options: &FitOptions,
    goal: Goal,
    monitor: &dyn Monitor,
    mut journal: Journal<'_, Standing>,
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
    let mut at = journal.from.take().map_or_else(|| start(&setup, options, goal, monitor), Ok)?;
    let (key, atlas) = (Key::new(options.seed), at.atlas.take().map(|own| own.open(model)));
    let mut runner = Runner { setup, options, key, goal, atlas, monitor, deadline, at };
    loop {
        let interruption = runner.interruption();
        if journal.wants(interruption.is_some()) {
            journal.save(runner.standing())?;
        }
        if interruption.is_some() {
            let standing = runner.make_presentable()?;
            return Ok(runner.finish(interruption, standing));
        } else if let Break(ending) = runner.advance()? {
            return Ok(runner.finish(ending, None));
        }
    }
}

fn start(setup: &Setup<'_>, options: &FitOptions, goal: Goal, monitor: &dyn Monitor) -> Result<Standing> {
    let Setup { model, engine, .. } = *setup;
    monitor.progress(Progress {
        engine: Some(engine),
        stage: Stage::Search,
        done: 0,
        planned: 0,
        worst: None,
        loss: None,
    });
    let worker = |index: usize| {
        let mut chain = Chain::search(setup, Key::new(options.seed).branch(index))?;
        chain.scatter(setup).map(|()| Worker::new(chain))
    };
    let workers: Vec<Result<_>> = (0..options.chains).into_par_iter().map(worker).collect();
    let length = options.warmup.unwrap_or(match engine {
        Engine::Pmwg => 400,
        _ if model.blocks.is_some() => 300,
        _ if model.layout.switches() => 200,
        _ => 150,
    });
    Ok(Standing {
        engine,
        phase: Phase::Tuning(Tuning::new(model, length, true)),
        workers: workers.into_iter().try_collect()?,
        atlas: None,
        alignment: Alignment::default(),
        warmup: 0,
        iterations: 0,
        thinning: 1,
        path_thinning: 1,
        worst: None,
        planned: goal.first,
        retunings: 0,
        length,
        is_emptied: false,
    })
}

impl Runner<'_> {
    fn standing(&mut self) -> &Standing {
        self.at.atlas = self.atlas.as_ref().map(Atlas::saved);
        &self.at
    }

    /// Does one stretch of work, or what comes between two.
    fn advance(&mut self) -> Result<Next> {
        match (self.at.phase, self.options.draws.map(|draws| draws * self.at.thinning)) {
            (Phase::Tuning(tuning), _) if tuning.done < tuning.length => self.tune(tuning)?,
            (Phase::Tuning(tuning), _) => self.end_tuning(tuning)?,
            (Phase::Pilot, _) => self.pilot()?,
            (Phase::Sampling, None) => return self.converge(),
            (Phase::Sampling, Some(planned)) if self.at.iterations < planned => self.sample(planned)?,
            (Phase::Sampling, Some(_)) => return Ok(Break(Some(FIXED))),
        }
        Ok(Continue(()))
    }

    /// Takes a few draws if there are none to show. Returns where it stood before that, which is where to go on from.
    fn make_presentable(&mut self) -> Result<Option<Standing>> {
        let is_tuning = matches!(self.at.phase, Phase::Tuning(_));
        let fewest = self.options.draws.unwrap_or(SHORTEST_RUN).min(SHORTEST_RUN);
        let standing = (is_tuning || self.at.iterations < fewest).then(|| self.standing().clone());
        if is_tuning {
            self.align();
            self.forget();
        }
        while self.at.iterations < fewest {
            self.sample(fewest)?;
        }
        Ok(standing)
    }

    /// Why the fit must stop now, if it must.
    fn interruption(&self) -> Option<&'static str> {
        let late = self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        self.monitor
            .cancelled()
            .then_some("The fit was stopped; `resume` goes on with it.")
            .or(late.then_some("The time limit was reached; `resume` goes on, and `--minutes` raises it."))
    }

    fn stretch(&self) -> usize {
        if self.setup.model.walks.is_empty() { STRETCH } else { PATH_STRETCH }
    }

    fn report(&self, stage: Stage, done: usize, planned: usize) {
        let worst = self.at.worst.map(|(_, estimate)| (estimate.rhat.unwrap_or(f64::NAN), estimate.ess()));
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
            self.at.workers.iter_mut().map(|worker| std::mem::take(&mut worker.chain.pools)).collect_vec();
        let key = self.key.named("mend").branch(self.at.workers[0].chain.sweeps);
        self.atlas.iter_mut().for_each(|atlas| atlas.mend(&pools, key));
    }

    /// Samples for one stretch on the way to `planned` iterations.
    fn sample(&mut self, planned: usize) -> Result<()> {
        let (model, thinning) = (self.setup.model, self.at.thinning);
        self.report(Stage::Sampling, self.at.iterations, planned);
        let stretch =
            self.at.iterations..planned.min((self.at.iterations + 1).next_multiple_of(self.stretch()));
        self.at.iterations = stretch.end;
        while stretch.end > most_paths(model, self.at.workers.len()) * self.at.path_thinning {
            self.at.path_thinning *= 2;
            self.at.workers.iter_mut().for_each(|worker| worker.paths.halve());
        }
        let (path_thinning, shares_out_work) = (self.at.path_thinning, self.shares_out_work());
        let setup = Setup { atlas: self.atlas.as_ref(), ..self.setup };
        self.at.workers.par_iter_mut().try_for_each(|worker| {
            stretch.clone().try_for_each(|iteration| {
                let transitions = worker.chain.sweep(&setup, Lesson::default())?;
                for ([diverged, tried], one, subject) in
                    izip!(&mut worker.divergences, &transitions, &worker.chain.subjects)
                {
                    *diverged += usize::from(one.divergent);
                    // A sweep shows at most one divergence, so hundreds of repeats would hide any rate.
                    *tried += if shares_out_work { 1 } else { subject.repeats };
                }
                if !model.walks.is_empty() && (iteration + 1).is_multiple_of(path_thinning) {
                    worker.paths.push(&model.record_with_paths(&worker.chain.state(model)));
                }
                if (iteration + 1).is_multiple_of(thinning) {
                    worker.draws.push(&model.record(&self.at.alignment.apply(worker.chain.state(model))));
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
        Ok(())
    }

    fn finish(mut self, ending: Option<&str>, earlier: Option<Standing>) -> Posterior {
        let model = self.setup.model;
        let estimates = self.estimates();
        let mut problems = ending
            .filter(|_| !estimates.iter().all(|estimate| self.goal.is_met(estimate)))
            .map(String::from)
            .into_iter()
            .collect_vec();
        let names = |units: Vec<usize>| list(units.into_iter().map(|unit| &model.units[unit].label));
        let (jagged, divergent) = (self.jagged_units(), self.divergent_units());
        if !(problems.is_empty() || jagged.is_empty()) {
            problems.push(format!("The posterior of {} has a spike or a sharp edge, as when a non-decision time all but equals the fastest RTs. Look at those trials, or try tighter priors.", names(jagged)));
        }
        if !divergent.is_empty() {
            let names = names(divergent);
            problems.push(format!("More than 1% of the transitions of {names} diverged, so part of the posterior may be unvisited. Try tighter priors, or other links."));
        }
        if self.atlas.as_ref().is_some_and(Atlas::has_unreached) {
            problems.push("Warm-up found a mode that may hold much of the posterior, and no chain reached it. Try another seed, or fewer coefficients that switch.".into());
        }
        let divergences =
            self.standing().workers.iter().flat_map(|worker| &worker.divergences).map(|own| own[0]).sum();
        let statistics = self.at.workers.iter().map(|worker| worker.statistics.clone()).collect();
        let (traces, paths) = self.at.empty();
        let variables =
            ["diverging", "acceptance_rate", "n_steps"].map(|name| Variable::new(name, Vec::new())).into();
        Posterior {
            engine: self.setup.engine,
            draws: Draws { variables: model.variables(), traces },
            paths: if model.walks.is_empty() {
                Draws::default()
            } else {
                Draws { variables: model.variables_with_paths(), traces: paths }
            },
            statistics: Draws { variables, traces: statistics },
            estimates,
            warmup: self.at.warmup,
            thinning: self.at.thinning,
            divergences,
            problems,
            standing: earlier.or(Some(self.at)),
        }
    }
}
