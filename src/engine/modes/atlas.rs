//! The survey that charts every subject's modes, and finds the group's.
//!
//! Each subject climbs from many starts. Then, in rounds, its particles are drawn, and the pools are annealed many
//! times from independent subjects to the population. The first round starts from a broad law that knows neither
//! the chains' modes nor their labels. Where the annealings end gives the regions that the next round starts from,
//! and the charts are fitted to those. Nothing here needs to be exact, as the result only shapes proposals.

use itertools::Itertools;
use rayon::prelude::*;

use super::Pools;
use super::chart::{Chart, Particle, Sample};
use super::pool::{self, Ascent, Path, Pool};
use super::region::{Region, overall};
use crate::engine::labels::Pivot;

use crate::error::{Result, error};
use crate::math::elementary::log_sum_exp;
use crate::math::mixture::Part;
use crate::math::random::{self, Key, Stream};
use crate::math::stats::permuted;
use crate::model::{Detail, Level, Model, State};
use crate::population::{Group, Integrated};

/// Regions share the particles and the jumps by this power of their weights, so that a minor mode gets enough.
const FLATTENING: f64 = 0.35;
/// A chain's pools are from this many draws for each coordinate of a subject.
const POOL_DRAWS: usize = 75;
/// The most times that the charts are mended, and how often a subject must have been stuck.
const MOST_MENDINGS: usize = 20;
const FEWEST_STUCK: usize = 4;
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
/// Regions that are close must have like affinities, so the evidence for each is scaled to that of so many subjects.
const DECIDING_SUBJECTS: f64 = 3.0;

pub struct Atlas<'a> {
    model: &'a Model,
    /// One for each unit.
    pub charts: Vec<Chart<'a>>,
    /// The log of each region's share. Without a population there is one.
    log_shares: Vec<f64>,
    /// How many draws a chain's pool is from.
    pub pool_draws: usize,
    mendings: usize,
}

impl<'a> Atlas<'a> {
    /// `chains` has some states of each chain, all with their labels aligned.
    pub fn survey(model: &'a Model, chains: &[Vec<State>], key: Key) -> Result<Self> {
        let states = chains.concat();
        let groups = states.iter().filter_map(|state| state.level.group.clone()).collect_vec();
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
        let mut atlas = Self {
            model,
            charts: charts.into_iter().collect::<Result<_>>()?,
            log_shares: vec![0.0],
            pool_draws: POOL_DRAWS * model.layout.size(),
            mendings: 0,
        };

        let mut stream = key.stream();
        let integrated = |states: &Vec<State>| {
            Some(model.population.as_ref()?.integrated(states.last()?.level.group.as_ref()?, &mut stream))
        };
        let populations = chains.iter().filter_map(integrated).collect_vec();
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

            for (population, states) in
                populations.iter().zip(chains).filter(|_| round == 0 || visits.is_empty()).collect_vec()
            {
                let snapshots =
                    states.iter().step_by(states.len().div_ceil(SNAPSHOTS)).map(|state| state.units.clone());
                visits.extend(Region::visited(best - 3.0, population, &snapshots.collect_vec()));
            }
            regions = Region::gather(visits, negligible);
            regions.extend(
                broad.clone().filter(|_| round == 0).map(|broad| Region { log_weight: best, ..broad }),
            );

            atlas.refer_to(&regions, &samples)?;
            atlas.each(key.named("fit"), |unit, chart, stream| {
                chart.learn(&samples[unit], steps * model.layout.size(), stream)
            });
        }
        Ok(atlas)
    }

    fn each<T: Send>(
        &mut self,
        key: Key,
        work: impl Fn(usize, &mut Chart<'a>, &mut Stream) -> T + Sync,
    ) -> Vec<T> {
        let one = |(unit, chart)| work(unit, chart, &mut key.branch(unit).stream());
        self.charts.par_iter_mut().enumerate().map(one).collect()
    }

    fn refer_to(&mut self, regions: &[Region], samples: &[Vec<Sample>]) -> Result<()> {
        if regions.is_empty() {
            return Ok(());
        }
        let best = regions.iter().map(|region| region.log_weight).fold(f64::MIN, f64::max);
        let flattened = regions
            .iter()
            .map(|region| FLATTENING * (region.log_weight - best).max(-5.0) - region.crowding(regions).ln())
            .collect_vec();
        let log_shares = flattened.iter().map(|own| own - log_sum_exp(&flattened)).collect_vec();
        let refer = |(unit, chart): (usize, &mut Chart<'_>)| {
            let part = |(region, log_share): (&Region, &f64)| Part {
                share: log_share.exp(),
                ..region.references[unit].clone()
            };
            chart.refer_to(regions.iter().zip(&log_shares).map(part).collect(), &samples[unit])
        };
        self.charts
            .par_iter_mut()
            .enumerate()
            .try_for_each(refer)
            .ok_or_else(|| error!("a covariance became singular"))?;
        self.log_shares = log_shares;
        Ok(())
    }

    fn pool(&self, particles: &[Particle]) -> Pool {
        Pool::new(self.model.pooled(), self.log_shares.len(), particles)
    }

    /// A unit's pool from so many draws, and its particles.
    pub fn draw_pool(&self, unit: usize, draws: usize, key: Key) -> (Pool, Vec<Particle>) {
        let (chart, mut stream) = (&self.charts[unit], key.branch(unit).stream());
        let particles = chart.particles(&chart.sample(draws, &mut stream), &mut stream);
        (self.pool(&particles), particles)
    }

    /// So many sweeps, or fewer if the pools are too small to need them.
    pub fn sweeps(&self, wanted: usize) -> usize {
        wanted.min(self.pool_draws / 2)
    }

    /// Extends the charts to where some chains' subjects were stuck. Their pools are then out of date.
    ///
    /// This adapts the sampler to its own past, so it is done only a bounded number of times.
    pub fn mend(&mut self, pools: &[Pools], key: Key) {
        if self.mendings == MOST_MENDINGS {
            return;
        }
        let mended = self.each(key, |unit, chart, stream| {
            let stuck_at = pools.iter().flat_map(|pools| pools.stuck_at(unit)).cloned().collect_vec();

            (stuck_at.len() >= FEWEST_STUCK).then(|| chart.mend(stuck_at, stream))
        });

        self.mendings += usize::from(mended.iter().any(Option::is_some));
    }

    /// Takes two regions, about the means of two group levels, however near those are.
    #[cfg(test)]
    pub fn divide(&mut self, groups: [&Group; 2]) {
        let region = |(group, log_weight)| Region { log_weight, ..Region::broad(self.model, group).unwrap() };
        let regions = groups.into_iter().zip([0.0, -2.0]).map(region).collect_vec();
        let samples = self.each(Key::new(1), |_, chart, stream| chart.sample(300, stream));
        self.refer_to(&regions, &samples).unwrap();
    }

    /// The same atlas with small pools, for other data.
    #[cfg(test)]
    pub fn for_data<'b>(&self, model: &'b Model) -> Atlas<'b> {
        let charts =
            self.charts.iter().enumerate().map(|(unit, chart)| chart.for_data(model, unit)).collect();
        Atlas { model, charts, log_shares: self.log_shares.clone(), pool_draws: 20, mendings: 0 }
    }

    /// A group level from one annealing of pools of so many draws, with a log weight that is unbiased for the evidence.
    pub fn estimate(
        &self,
        pools: &mut [Pool],
        population: &Integrated<'_>,
        draws: usize,
        stream: &mut Stream,
    ) -> Option<(Group, f64)> {
        let (region, law_at) =
            (self.any_region(stream), |pools: &[Pool]| population.at(&pool::scatter(pools, &[])));
        let ascent = pool::ascend(pools, law_at, region, draws, stream)?;
        let scatter = pool::scatter(pools, &[]);
        let group = population.draw_group(&scatter, stream)?;
        let corrections = population.log_correction(&group, &scatter)? + self.log_affinities(pools)[region];
        Some((group, ascent.log_weight + corrections - pools.len() as f64 * (draws as f64).ln()))
    }

    /// A region, drawn by its share.
    pub fn any_region(&self, stream: &mut Stream) -> usize {
        random::pick(stream, &self.log_shares)
    }

    /// The log probability with which the held particles are assigned to each region, over that region's share.
    pub fn log_affinities(&self, pools: &[Pool]) -> Vec<f64> {
        let power = (DECIDING_SUBJECTS / pools.len() as f64).min(1.0);
        let fit = |(region, log_share): (usize, &f64)| {
            power * pools.iter().map(|pool| pool.log_reference(region) - log_share).sum::<f64>()
        };
        let fits = self.log_shares.iter().enumerate().map(fit).collect_vec();
        let total = log_sum_exp(
            &fits.iter().zip(&self.log_shares).map(|(fit, log_share)| fit + log_share).collect_vec(),
        );
        fits.into_iter().map(|fit| fit - total).collect()
    }

    /// The region that the held particles are assigned to, at random.
    pub fn own_region(&self, pools: &[Pool], stream: &mut Stream) -> usize {
        random::pick(
            stream,
            &self.log_affinities(pools).iter().zip(&self.log_shares).map(|(a, b)| a + b).collect_vec(),
        )
    }

    /// Anneals the pools of some samples many times, from each region and under each population in turn.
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
            let (region, turn) = (index % self.log_shares.len(), index / self.log_shares.len());
            let population = populations.get(turn % populations.len().max(1))?;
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
        let vector = model.draw_unit(level, stream)?;
        if unit.surrounds(&vector, 0..vector.len())
            && model.log_likelihood(&unit.series, Detail::Exact, &vector, None).is_finite()
        {
            return Ok(vector);
        }
    }
    model.scattered_start(unit, stream)
}
