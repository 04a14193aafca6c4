//! Pools of particles for all subjects, and the chain that picks one of each.
//!
//! A subject's likelihood does not depend on the group level, so its particles are evaluated once. Choosing among
//! them then costs no likelihood, and about a thousandth of a Hamiltonian step. At a *coupling* of zero each
//! subject follows its own reference law for one region of the group level, and at one they follow the population
//! together; between, the log densities are mixed in proportion.

use itertools::Itertools;
use rand::RngExt;

use super::chart::Particle;
use crate::math::elementary::{exp, log_sum_exp};
use crate::math::lanes::*;
use crate::math::random::{self, Stream};
use crate::population::{Collapsed, Scatter};

/// One subject's particles. One is held, and the rest lie eight to a block.
///
/// A particle is a row: its pooled entries, its number, its log weight, and its log density in each region.
#[derive(Debug, Clone)]
pub struct Pool {
    size: usize,
    held: Vec<f64>,
    blocks: Vec<[f64; WIDTH]>,
}

fn row(particle: &Particle, number: usize) -> Vec<f64> {
    [&particle.pooled[..], &[number as f64, particle.log_weight], &particle.log_references].concat()
}

impl Pool {
    /// Particles are numbered from one. The held one, which [`Pool::hold`] sets, is number zero.
    pub fn new(size: usize, regions: usize, particles: &[Particle]) -> Self {
        let mut empty = vec![[0.0; WIDTH]; size + 2 + regions];
        empty[size + 1] = [f64::NEG_INFINITY; WIDTH];
        let mut blocks = empty.repeat(particles.len().div_ceil(WIDTH).max(1));
        for (index, particle) in particles.iter().enumerate() {
            let block = blocks[index / WIDTH * empty.len()..].iter_mut();
            block.zip(row(particle, index + 1)).for_each(|(lanes, value)| lanes[index % WIDTH] = value);
        }
        Self { size, held: empty.iter().map(|lanes| lanes[0]).collect(), blocks }
    }

    /// The number of the held particle.
    pub fn number(&self) -> usize {
        self.held[self.size] as usize
    }

    /// The held particle's pooled entries.
    pub fn pooled(&self) -> &[f64] {
        &self.held[..self.size]
    }

    pub fn log_reference(&self, region: usize) -> f64 {
        self.held[self.size + 2 + region]
    }

    /// Replaces the held particle, which keeps its number.
    pub fn hold(&mut self, particle: &Particle) {
        self.held = row(particle, self.number());
    }

    /// Adds to every particle's pooled entries.
    pub fn translate(&mut self, shift: &[f64]) {
        crate::math::stats::add_scaled(&mut self.held, 1.0, shift);
        for (lanes, shift) in
            self.blocks.chunks_mut(self.held.len()).flat_map(|block| block.iter_mut().zip(shift))
        {
            lanes.iter_mut().for_each(|value| *value += shift);
        }
    }

    #[inline(always)]
    fn swap(&mut self, block: usize, lane: usize) {
        let block = self.blocks[block * self.held.len()..].iter_mut();
        self.held.iter_mut().zip(block).for_each(|(held, lanes)| std::mem::swap(held, &mut lanes[lane]));
    }

    /// The log weights under a region's reference. The held particle's is last.
    fn log_weights(&self, region: usize) -> Vec<f64> {
        let (weight, reference) = (self.size + 1, self.size + 2 + region);
        let others = self
            .blocks
            .chunks(self.held.len())
            .flat_map(|block| block[weight].into_iter().zip(block[reference]));
        others.chain([(self.held[weight], self.held[reference])]).map(|(a, b)| a + b).collect()
    }

    /// The log of the summed weights under a region's reference.
    pub fn log_total(&self, region: usize) -> f64 {
        log_sum_exp(&self.log_weights(region))
    }

    /// Holds a particle drawn as a coupling of zero has it.
    pub fn scramble(&mut self, region: usize, stream: &mut Stream) {
        let log_weights = self.log_weights(region);
        let index = random::pick(stream, &log_weights);
        if index + 1 < log_weights.len() {
            self.swap(index / WIDTH, index % WIDTH);
        }
    }
}

/// The scatter about zero of the held particles and of some `hidden` vectors.
pub fn scatter(pools: &[Pool], hidden: &[Vec<f64>]) -> Scatter {
    Scatter::of(pools[0].size, pools.iter().map(Pool::pooled).chain(hidden.iter().map(Vec::as_slice)))
}

/// A change of the coupling.
#[derive(Debug, Clone, Copy)]
pub struct Path {
    pub region: usize,
    pub couplings: [f64; 2],
    pub sweeps: usize,
}

/// Follows a path, and returns its log weight (Neal 2001). Each step is a Gibbs choice between a random subject's
/// held particle and a random block, so it is reversible. `law` must be at the held particles.
pub fn anneal(pools: &mut [Pool], law: &mut Collapsed, path: Path, stream: &mut Stream) -> f64 {
    let (Path { region, couplings: [from, to], .. }, steps) = (path, path.sweeps.max(1) * pools.len());
    let (length, weight) = (pools[0].held.len(), pools[0].size + 1);
    let reference = weight + 1 + region;
    let mut log_reference: f64 = pools.iter().map(|pool| pool.held[reference]).sum();
    let (rise, mut log_weight, mut old) = ((to - from) / (steps + 1) as f64, 0.0, pools[0].held.clone());
    let counts = pools.iter().map(|pool| (pool.blocks.len() / length) as u32).collect_vec();
    dispatch!(level(), simd => for step in 1..=steps {
        log_weight += rise * (law.log_density - log_reference);
        let (coupling, unit) = (from + rise * step as f64, stream.random_range(0..counts.len() as u32) as usize);
        let (pool, block) = (&mut pools[unit], stream.random_range(0..counts[unit]) as usize);
        let candidates = &pool.blocks[block * length..][..length];
        let gains = law.gains(simd, &pool.held, candidates);
        let by_weight = Lanes::load_array_ref(simd, &candidates[weight]) - pool.held[weight];
        let by_reference = Lanes::load_array_ref(simd, &candidates[reference]) - pool.held[reference];
        let odds = exp((gains - by_reference).mul_add(coupling, by_weight + by_reference).min(600.0));
        let (mut left, mut lane) = (stream.random::<f64>() * (1.0 + odds.reduce_sum()) - 1.0, 0);
        if left < 0.0 {
            continue;
        }
        while lane + 1 < WIDTH && left >= odds[lane] {
            (left, lane) = (left - odds[lane], lane + 1);
        }
        if odds[lane] > 0.0 {
            old.copy_from_slice(&pool.held);
            pool.swap(block, lane);
            law.replace(simd, &old, &pool.held, gains[lane]);
            log_reference += by_reference[lane];
        }
    });
    log_weight + rise * (law.log_density - log_reference)
}

/// Where an annealing from independent subjects ends.
pub struct Ascent {
    pub law: Collapsed,
    /// Its exponential is unbiased for the sum, over all choices of particles, of their weights times the law.
    pub log_weight: f64,
}

/// Draws the subjects afresh from a region's references, and anneals them to the population.
pub fn ascend(
    pools: &mut [Pool],
    law_at: impl FnOnce(&[Pool]) -> Option<Collapsed>,
    region: usize,
    sweeps: usize,
    stream: &mut Stream,
) -> Option<Ascent> {
    pools.iter_mut().for_each(|pool| pool.scramble(region, stream));
    let mut law = law_at(pools)?;
    let log_weight = anneal(pools, &mut law, Path { region, couplings: [0.0, 1.0], sweeps }, stream);
    Some(Ascent { law, log_weight: log_weight + log_total(pools, region) })
}

pub fn log_total(pools: &[Pool], region: usize) -> f64 {
    pools.iter().map(|pool| pool.log_total(region)).sum()
}
