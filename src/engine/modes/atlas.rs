//! All subjects' charts, and the regions of the group level that they refer to.

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Pools;
use super::chart::{Chart, Particle, Sample, SavedChart};
use super::pool::{self, Pool};
use super::region::Region;

use crate::error::{Result, error};
use crate::math::elementary::log_sum_exp;
use crate::math::mixture::Part;
use crate::math::random::{self, Key, Stream};

use crate::model::Model;
use crate::population::{Group, Integrated};

/// Regions share the particles and the jumps by this power of their weights, so that a minor mode gets enough.
const FLATTENING: f64 = 0.35;
/// A fit has not converged unless it reaches every region whose log weight is this close to the best.
const IMPORTANT: f64 = 1.5;
/// A chain's pools are from this many draws for each coordinate of a subject.
const POOL_DRAWS: usize = 75;
/// The most times that the charts are mended, and how often a subject must have been stuck.
const MOST_MENDINGS: usize = 20;
const FEWEST_STUCK: usize = 4;
/// Regions that are close must have like affinities, so the evidence for each is scaled to that of so many subjects.
const DECIDING_SUBJECTS: f64 = 3.0;

pub struct Atlas<'a> {
    pub(super) model: &'a Model,
    /// One for each unit.
    pub charts: Vec<Chart<'a>>,
    /// The log of each region's share. Without a population there is one.
    pub(super) log_shares: Vec<f64>,
    /// How many draws a chain's pool is from.
    pub pool_draws: usize,
    mendings: usize,
    /// The regions that may hold much of the posterior, and that no chain has been in.
    unreached: Vec<usize>,
}

/// All of an atlas that is not the model's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedAtlas {
    charts: Vec<SavedChart>,
    log_shares: Vec<f64>,
    mendings: usize,
    unreached: Vec<usize>,
}

impl SavedAtlas {
    pub fn open(self, model: &Model) -> Atlas<'_> {
        let Self { charts, log_shares, mendings, unreached } = self;
        let charts = charts.into_iter().zip(&model.units).map(|(chart, unit)| chart.open(model, unit));
        Atlas { log_shares, mendings, unreached, ..Atlas::new(model, charts.collect()) }
    }
}

impl<'a> Atlas<'a> {
    pub(super) fn new(model: &'a Model, charts: Vec<Chart<'a>>) -> Self {
        Self {
            model,
            charts,
            log_shares: vec![0.0],
            pool_draws: POOL_DRAWS * model.layout.size(),
            mendings: 0,
            unreached: Vec::new(),
        }
    }

    pub fn saved(&self) -> SavedAtlas {
        SavedAtlas {
            charts: self.charts.iter().map(Chart::saved).collect(),
            log_shares: self.log_shares.clone(),
            mendings: self.mendings,
            unreached: self.unreached.clone(),
        }
    }

    /// Whether some region that may hold much of the posterior has had no chain.
    pub fn has_unreached(&self) -> bool {
        !self.unreached.is_empty()
    }

    pub(super) fn each<T: Send>(
        &mut self,
        key: Key,
        work: impl Fn(usize, &mut Chart<'a>, &mut Stream) -> T + Sync,
    ) -> Vec<T> {
        let one = |(unit, chart)| work(unit, chart, &mut key.branch(unit).stream());
        self.charts.par_iter_mut().enumerate().map(one).collect()
    }

    pub(super) fn refer_to(&mut self, regions: &[Region], samples: &[Vec<Sample>]) -> Result<()> {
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
        self.unreached = regions.iter().positions(|region| region.log_weight > best - IMPORTANT).collect();
        Ok(())
    }

    pub(super) fn pool(&self, particles: &[Particle]) -> Pool {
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
        self.unreached.retain(|region| pools.iter().all(|pools| !pools.visited.contains(region)));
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
        Atlas { pool_draws: 20, ..self.saved().open(model) }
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
}
