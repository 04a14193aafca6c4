//! The survey that charts every subject's modes, and finds the group's.
//!
//! Each subject climbs from many starts. Then, in rounds, its particles are drawn, and the pools are annealed many
//! times from independent subjects to the population. The first round starts from a broad law that knows neither
//! the chains' modes nor their labels. Where the annealings end gives the regions that the next round starts from,
//! and the charts are fitted to those. Nothing here needs to be exact, as the result only shapes proposals.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::Atlas;
use super::chart::{Chart, Sample};
use super::pool::{self, Ascent, Path, Pool};
use super::region::{Region, overall};
use crate::engine::labels::Pivot;
use crate::error::{Result, error};
use crate::math::random::{Key, Stream};
use crate::math::stats::permuted;
use crate::model::{Detail, Level, Model, State};
use crate::population::{Group, Integrated};

/// The climbs of each subject from random points.
const STARTS: usize = 48;
/// Each round's Hamiltonian steps for each coordinate of a subject, and how far below the best a region's log weight
/// may be. Early weights are noisy, and a region that is dropped is not found again.
const ROUNDS: [(usize, f64); 4] = [(30, 30.0), (40, 25.0), (60, 16.0), (110, 12.0)];
/// The draws of a round, for each coordinate of a subject.
const SAMPLES: usize = 130;
/// The annealings of a round, twice as many while the broad law is among the regions, and the sweeps of each.
const ANNEALINGS: usize = 24;
const EXPLORING_SWEEPS: usize = 600;
const SNAPSHOTS: usize = 10;

impl<'a> Atlas<'a> {
    /// `chains` has some states of each chain, all with their labels aligned.
    pub fn survey(model: &'a Model, chains: &[Vec<State>], key: Key) -> Result<Self> {
        let states = chains.concat();
        // With effects between subjects, each has its own mean.
        let own_means = |state: &State| {
            let both = model.population.as_ref().zip(state.level.group.as_ref());
            let units = 0..if model.has_effects() { model.units.len() } else { 1 };
            units
                .filter_map(|unit| {
                    both.map(|(own, group)| Group::new(own.mean_of(group, unit), group.covariance.clone()))
                })
                .collect_vec()
        };
        let groups = states.iter().flat_map(own_means).collect_vec();
        let level = Level { group: overall(&groups), blocks: None };
        let prior = model.prior(&level)?;
        let known = |unit: usize| {
            states.iter().map(|state| model.units[unit].position(&state.units[unit])).collect_vec()
        };
        let chart = |index: usize| {
            let (unit, known, mut stream) = (&model.units[index], known(index), key.branch(index).stream());
            let mut starts = known.iter().step_by(known.len().div_ceil(8)).cloned().collect_vec();
            for start in 0..STARTS {
                starts.push(unit.position(&random_start(model, index, &level, start % 4 == 0, &mut stream)?));
            }
            Chart::new(model, unit, &prior, &starts, known, &mut stream)
                .ok_or_else(|| error!("no mode was found for subject `{}`", unit.label))
        };
        let charts = (0..model.units.len()).into_par_iter().map(chart).collect::<Vec<_>>();
        let mut atlas = Self::new(model, charts.into_iter().collect::<Result<_>>()?);

        let mut stream = key.stream();
        let mut integrated = |state: &State| {
            Some(model.population.as_ref()?.integrated(state.level.group.as_ref()?, &mut stream))
        };
        let spread = || states.iter().step_by(states.len().div_ceil(2 * ANNEALINGS));
        let populations = spread().filter_map(&mut integrated).collect_vec();
        // Unless the prior keeps the SDs from zero, they range too widely for pools to explore. The chains show how far.
        let has_floor =
            model.population.as_ref().is_none_or(|population| population.covariance.law.has_floor());
        let seen = populations.iter().zip(spread()).filter_map(|(population, state)| {
            Region::visited(0.0, population, std::slice::from_ref(&state.units))
        });
        let seen = Region::union(&seen.filter(|_| !has_floor).collect_vec(), 1.5);
        let pivot = Pivot::fit(model, &states.iter().map(|state| state.units.concat()).collect_vec());
        let broad = level.group.and_then(|group| Region::broad(model, &group));
        let mut regions = Vec::from_iter(broad.clone());
        for (round, (steps, negligible)) in ROUNDS.into_iter().enumerate() {
            let (key, count) = (key.named("round").branch(round), SAMPLES * model.layout.size());
            let samples = atlas.each(key.named("samples"), |_, chart, stream| chart.sample(count, stream));
            atlas.refer_to(&regions, &samples)?;
            let mut visits =
                atlas.explore(&populations, &samples, &pivot, if round < 2 { 2 } else { 1 }, key);
            let best = visits.iter().map(|visit| visit.log_weight).reduce(f64::max).unwrap_or(0.0);

            for states in chains.iter().filter(|_| round == 0 || visits.is_empty()).collect_vec() {
                let Some(population) = states.last().and_then(&mut integrated) else { continue };
                let snapshots =
                    states.iter().step_by(states.len().div_ceil(SNAPSHOTS)).map(|state| state.units.clone());
                visits.extend(Region::visited(best - 3.0, &population, &snapshots.collect_vec()));
            }
            regions = Region::gather(visits, negligible);
            let kept = broad.iter().filter(|_| round == 0).chain(&seen);
            regions.extend(kept.map(|region| Region {
                log_weight: if round == 0 { best } else { best - 2.0 },
                ..region.clone()
            }));
            atlas.refer_to(&regions, &samples)?;
            atlas.each(key.named("fit"), |unit, chart, stream| {
                chart.learn(&samples[unit], steps * model.layout.size(), stream)
            });
        }
        Ok(atlas)
    }

    /// Anneals the pools of some samples many times, from each region in turn, and under a random one of the populations.
    fn explore(
        &self,
        populations: &[Integrated<'_>],
        samples: &[Vec<Sample>],
        pivot: &Pivot,
        effort: usize,
        key: Key,
    ) -> Vec<Region> {
        let (model, sweeps) = (self.model, EXPLORING_SWEEPS);
        let pool = |(unit, chart): (usize, &Chart<'_>)| {
            self.pool(&chart.particles(&samples[unit], &mut key.named("pools").branch(unit).stream()))
        };
        let pools: Vec<Pool> = self.charts.par_iter().enumerate().map(pool).collect();
        let visit = |index: usize| {
            let (mut pools, mut stream) = (pools.clone(), key.branch(index).stream());
            let (region, population) = (index % self.log_shares.len(), populations.choose(&mut stream)?);
            let law_at = |pools: &[Pool]| population.at(&pool::scatter(pools, &[]));
            let Ascent { mut law, log_weight } =
                pool::ascend(&mut pools, law_at, region, sweeps, &mut stream)?;
            let snapshot = |_| {
                pool::anneal(
                    &mut pools,
                    &mut law,
                    Path { region, couplings: [1.0; 2], sweeps: sweeps / (3 * SNAPSHOTS) },
                    &mut stream,
                );
                let padded = |pool: &Pool| {
                    pool.pooled().iter().copied().pad_using(model.layout.size(), |_| 0.0).collect_vec()
                };
                let vectors = pools.iter().map(padded).collect_vec();
                let from = pivot.closest_in(&vectors.concat(), model.pooled());
                vectors.iter().map(|vector| permuted(vector, from)).collect()
            };
            Region::visited(log_weight, population, &(0..SNAPSHOTS).map(snapshot).collect_vec())
                .filter(|_| log_weight.is_finite())
        };
        (0..effort * ANNEALINGS).into_par_iter().filter_map(visit).collect()
    }
}

/// A vector from the subjects' law at which a unit's data are possible, or a `scattered` one that ignores that law.
fn random_start(
    model: &Model,
    unit: usize,
    level: &Level,
    scattered: bool,
    stream: &mut Stream,
) -> Result<Vec<f64>> {
    let unit = &model.units[unit];
    for _ in 0..if scattered { 0 } else { 30 } {
        let vector = model.draw_unit(level, 0, stream)?;
        if unit.surrounds(&vector, 0..vector.len())
            && model.log_likelihood(&unit.series, Detail::Exact, &vector, None).is_finite()
        {
            return Ok(vector);
        }
    }
    model.scattered_start(unit, stream)
}
