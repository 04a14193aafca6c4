//! The mode, and a Laplace approximation about it.
//!
//! The joint mode of a hierarchical model has no spread between subjects, so it is of no use. As in mixed
//! models, the group level is the mode of its own posterior with the subjects integrated out by Laplace's
//! method, found by EM, and each subject is at its mode given that. Draws of the mean and the subjects come
//! from their joint normal approximation, in mirrored pairs so that their centre is the mode itself.
//! Each draw's covariance comes from its exact conditional.

use itertools::Itertools;
use rayon::prelude::*;

use super::chain::{Chain, Setup};
use super::labels::Alignment;
use super::stand_in::{marginal_mean, summed_variance};
use super::{Engine, FitOptions, Metric, Monitor, Posterior, Progress, Stage};
use crate::diagnostics::{Estimate, Moments};
use crate::draws::{Draws, Trace};
use crate::error::{Result, list};
use crate::math::banded::{Banded, Gaussian};
use crate::math::random::{self, Key};
use crate::math::stats::{add_scaled, difference};
use crate::model::{Level, Model, Priors, State};
use crate::population::{Group, Population, Scatter};
use crate::sampler::{Target, mode};

const DEFAULT_DRAWS: usize = 1000;
const MOST_ROUNDS: usize = 400;
/// EM has settled when a round moves nothing by more than this many posterior SDs.
const SETTLED: f64 = 0.003;
const TOLERANCE: f64 = 1e-3;

pub fn run(model: &Model, options: &FitOptions, monitor: &dyn Monitor) -> Result<Posterior> {
    let setup = Setup { model, engine: Engine::Map, metric: Metric::Dense, parallel: true, atlas: None };
    let key = Key::new(options.seed);
    let progress = |done| {
        monitor.progress(Progress {
            engine: Some(Engine::Map),
            stage: Stage::Search,
            done,
            planned: MOST_ROUNDS,
            worst: None,
            loss: None,
        })
    };
    progress(0);
    let chains: Vec<Chain> = (0..options.chains)
        .into_par_iter()
        .map(|chain| Chain::search(&setup, key.branch(chain)))
        .collect::<Result<_>>()?;
    let mut chain = best_of(&setup, chains)?;
    let prior = setup.model.priors(&chain.level)?;
    setup.each(&mut chain.subjects, |unit, subject| {
        subject.refine(&setup.conditional(unit, subject.detail, &prior))
    });

    let mut problems = vec!["The search for the mode had not settled when it ended.".to_string()];
    for round in (0..MOST_ROUNDS).take_while(|_| !monitor.cancelled()) {
        progress(round);
        let prior = setup.model.priors(&chain.level)?;
        setup.each(&mut chain.subjects, |unit, subject| {
            subject.climb(&setup.conditional(unit, subject.detail, &prior), Vec::new(), TOLERANCE)
        });
        let (Some(population), Some(group)) = (&model.population, &chain.level.group) else {
            if round > 0 {
                problems.clear();
                break;
            }
            continue;
        };
        let products = summed_variance(prior.base.size(), &posteriors(&chain, &prior).unwrap_or_default());
        let mut scatter = Scatter { products, ..Scatter::new(prior.base.size()) };
        chain.vectors(model).iter().for_each(|vector| scatter.add(vector, &group.mean, 1.0));
        let (next, moved) = maximise(population, group, &scatter);
        if moved < SETTLED {
            problems.clear();
            break;
        }
        chain.level.group = Some(next);
    }
    let prior = setup.model.priors(&chain.level)?;
    let steep = |&(unit, subject): &(usize, &super::subject::Subject)| {
        let point = setup.conditional(unit, subject.detail, &prior).with_group(&subject.local);
        !(0.0..0.1).contains(&mode::steepness(&point, &subject.tuning.metric(&prior.base, Metric::Dense)))
    };
    let stuck = chain
        .subjects
        .iter()
        .enumerate()
        .filter(steep)
        .map(|(unit, _)| &model.units[unit].label)
        .collect_vec();
    if !stuck.is_empty() {
        problems.push(format!("No smooth mode was found for {}.", list(stuck)));
    }

    let trace = draw(
        &setup,
        &chain,
        &prior,
        options.draws.unwrap_or(DEFAULT_DRAWS) * options.chains,
        key.named("laplace"),
    )?;
    Ok(Posterior {
        engine: Engine::Map,
        estimates: trace
            .0
            .par_iter()
            .map(|series| Estimate::without_diagnostics(Moments::of(series.clone())))
            .collect(),
        draws: Draws { variables: model.variables(), traces: vec![trace] },
        paths: Draws::default(),
        statistics: Draws::default(),
        warmup: 0,
        thinning: 1,
        divergences: 0,
        problems,
        standing: None,
    })
}

fn posteriors(chain: &Chain, prior: &Priors) -> Option<Vec<Gaussian>> {
    chain
        .subjects
        .iter()
        .map(|subject| subject.tuning.stand_in(prior.base.size()).posterior(&prior.base))
        .collect()
}

/// The search that reached the highest Laplace evidence; with no group, the best for each unit.
fn best_of(setup: &Setup<'_>, mut chains: Vec<Chain>) -> Result<Chain> {
    let height = |chain: &Chain, prior: &Priors, unit: usize| {
        let subject = &chain.subjects[unit];
        setup.conditional(unit, subject.detail, prior).with_group(&subject.local).log_density
            - subject.tuning.metric(&prior.base, Metric::Dense).log_determinant()
    };
    let mut best = chains.swap_remove(0);
    for rival in chains {
        let priors = [setup.model.priors(&best.level)?, setup.model.priors(&rival.level)?];
        let gains = (0..best.subjects.len())
            .map(|unit| height(&rival, &priors[1], unit) - height(&best, &priors[0], unit))
            .collect_vec();
        match (&setup.model.population, &best.level.group, &rival.level.group) {
            (Some(population), Some(old), Some(new)) => {
                if gains.iter().sum::<f64>() + population.log_prior(new) > population.log_prior(old) {
                    best = rival;
                }
            }
            _ => gains
                .iter()
                .positions(|&gain| gain > 0.0)
                .for_each(|unit| best.subjects[unit] = rival.subjects[unit].clone()),
        }
    }
    Ok(best)
}

/// The group level that is most probable given a scatter about `group.mean`, and how many SDs away it is.
fn maximise(population: &Population, group: &Group, scatter: &Scatter) -> (Group, f64) {
    let size = population.size();
    let at = |point: &[f64]| Group::new(point[..size].to_vec(), population.covariance.at(&point[size..]));
    let start = [group.mean.clone(), population.covariance.coordinates(&group.covariance)].concat();
    let mut spreads = group.covariance.sds();
    spreads.resize(start.len(), 1.0);
    spreads.iter_mut().for_each(|spread| *spread /= scatter.count.sqrt());
    let target = |point: &[f64], gradient: &mut [f64]| {
        let moved = at(point);
        let about = scatter.recentred(&difference(&moved.mean, &group.mean));
        let pull = moved.covariance.precision() * &about.sum;
        let by_mean = population
            .mean
            .0
            .iter()
            .zip(&moved.mean)
            .zip(&pull)
            .map(|((law, &mean), pull)| law.log_density_with_slope(mean).1 + pull);
        gradient.copy_from_slice(
            &by_mean.chain(population.covariance.gradient(&moved.covariance, &about)).collect_vec(),
        );
        let mass = population.log_mass(&moved, 1);
        for index in (0..point.len()).filter(|_| mass < -1e-9) {
            let mut nudged = point.to_vec();
            nudged[index] += 1e-6 * spreads[index];
            gradient[index] -=
                scatter.count * (population.log_mass(&at(&nudged), 1) - mass) / (1e-6 * spreads[index]);
        }
        population.log_prior(&moved) + moved.covariance.log_likelihood(&about) - scatter.count * mass
    };
    let Some(metric) = Banded::diagonal(spreads.iter().map(|spread| spread.powi(-2)).collect()).factor()
    else {
        return (group.clone(), f64::NAN);
    };
    let top = mode::climb(&target, target.point(start.clone()), &metric, TOLERANCE, 30).position;
    (
        at(&top),
        metric
            .times_upper(&difference(&top, &start))
            .into_iter()
            .fold(0.0, |most, step| step.abs().max(most)),
    )
}

fn draw(setup: &Setup<'_>, chain: &Chain, prior: &Priors, count: usize, key: Key) -> Result<Trace> {
    let (model, mut stream, mut trace) = (setup.model, key.stream(), Trace::default());
    let marginal = model
        .population
        .as_ref()
        .zip(posteriors(chain, prior))
        .and_then(|(population, posteriors)| marginal_mean(population, prior, &posteriors));
    let metrics =
        chain.subjects.iter().map(|subject| subject.tuning.metric(&prior.base, Metric::Dense)).collect_vec();
    let alignment = Alignment::fit(model, &[chain.state(model)]);
    let mut group = chain.level.group.clone();
    for _ in 0..count.div_ceil(2) {
        let mut shift = random::normals(&mut stream, prior.base.size());
        marginal.iter().for_each(|marginal| marginal.factor.solve_upper(&mut shift));
        let pull = prior.base.precision.times(&shift);
        let offset = |unit: usize| {
            let slopes = model.units[unit].constrain(&chain.subjects[unit].local.position);
            let mut offset = (0..slopes.len())
                .map(|index| pull.get(index).map_or(0.0, |pull| pull * slopes[index].slope))
                .collect_vec();
            metrics[unit].solve_lower(&mut offset);
            add_scaled(&mut offset, 1.0, &random::normals(&mut stream, slopes.len()));
            metrics[unit].solve_upper(&mut offset);
            offset
        };
        let offsets = (0..model.units.len()).map(offset).collect_vec();
        for sign in [1.0, -1.0].into_iter().take(count - trace.len()) {
            let vector = |unit: usize| {
                let mut position = chain.subjects[unit].local.position.clone();
                add_scaled(&mut position, sign, &offsets[unit]);
                model.units[unit].vector(&position)
            };
            let units = (0..model.units.len()).map(vector).collect_vec();
            if let Some((population, group)) = model.population.as_ref().zip(group.as_mut()) {
                // A mean that would leave its prior's support stays at the mode.
                let moved = |((mode, shift), law): ((&f64, &f64), &crate::prior::Law)| {
                    Some(mode + sign * shift).filter(|&mean| law.support().surrounds(mean)).unwrap_or(*mode)
                };
                group.mean = prior.base.mean.iter().zip(&shift).zip(&population.mean.0).map(moved).collect();
                let scatter = population.scatter(group, &units, &mut stream)?;
                let conjugate = population.covariance.conjugate(&group.covariance, &mut stream);
                population.covariance.update(&mut group.covariance, &scatter, conjugate, &mut stream);
            }
            trace.push(&model.record(&alignment.apply(State {
                level: Level { group: group.clone(), blocks: None },
                units,
                paths: Vec::new(),
            })));
        }
    }
    Ok(trace)
}
