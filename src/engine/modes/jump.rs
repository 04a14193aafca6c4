//! A chain's move between modes: all subjects at once, among their pools.
//!
//! The chain's own subjects are the held particles, and the rest are independent draws from the charts. That joint
//! law is kept by any swap that suits the weights, by any move of the held particles, and by drawing the rest
//! afresh. So the move is exact, however poor the charts are.
//!
//! To reach another region it is a tempered transition (Neal 1996): the subjects are uncoupled under their own
//! region's references, drawn afresh under the other's, and coupled again.

use super::Atlas;
use super::pool::{self, Path, Pool};
use crate::engine::chain::{Chain, Setup};
use crate::error::Result;
use crate::math::random::{self, Key, Stream};
use crate::population::{Collapsed, Group, Population};

/// The sweeps over the pools before and after a tempered transition, and on each leg of it.
const PLAIN: usize = 120;
const TEMPERED: usize = 400;
/// How often a transition to a chain's own region is tried. It frees a chain from a mode that no region has.
const RESTARTS: f64 = 0.4;
/// A subject that has held its particle through this many moves is in a place that its chart lacks.
const STUCK: usize = 3;

/// What a chain keeps from one move to the next. It may be thrown away at any time.
#[derive(Debug, Clone, Default)]
pub struct Pools {
    pools: Vec<Pool>,
    units: Vec<Holding>,
    /// The regions that the chain has been in.
    pub(super) visited: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
struct Holding {
    /// The particles' positions, by their numbers.
    positions: Vec<Vec<f64>>,
    /// The number of moves since the held particle last changed.
    unchanged: usize,
    stuck_at: Vec<Vec<f64>>,
}

impl Pools {
    pub fn are_drawn(&self) -> bool {
        !self.pools.is_empty()
    }

    /// The positions at which a unit was stuck.
    pub fn stuck_at(&self, unit: usize) -> &[Vec<f64>] {
        self.units.get(unit).map_or(&[], |holding| &holding.stuck_at)
    }

    fn draw(setup: &Setup<'_>, atlas: &Atlas<'_>, key: Key) -> Self {
        let one = |unit: usize, (): &mut ()| {
            let (pool, particles) = atlas.draw_pool(unit, atlas.pool_draws, key);
            let positions =
                [Vec::new()].into_iter().chain(particles.into_iter().map(|particle| particle.position));
            (pool, Holding { positions: positions.collect(), ..Holding::default() })
        };
        let (pools, units) = setup.each(&mut vec![(); atlas.charts.len()], one).into_iter().unzip();
        Self { pools, units, visited: Vec::new() }
    }

    /// Moves the held particles, and returns a group level for them. If that is `None`, nothing has moved.
    fn move_together(
        &mut self,
        atlas: &Atlas<'_>,
        population: &Population,
        group: &Group,
        stream: &mut Stream,
    ) -> Result<Option<Group>> {
        let mut hidden = Vec::new();
        for unit in 0..self.pools.len() {
            for mut vector in population.hidden_by(group, unit, stream)? {
                population.effects.shift(&group.effects, unit, -1.0, &mut vector);
                hidden.push(vector);
            }
        }
        // The effects are held, and the particles are taken net of them meanwhile.
        let translate = |pools: &mut [Pool], factor: f64| {
            for (unit, pool) in pools.iter_mut().enumerate().filter(|_| !population.effects.is_empty()) {
                let mut shift = vec![0.0; population.size()];
                population.effects.shift(&group.effects, unit, factor, &mut shift);
                pool.translate(&shift);
            }
        };
        translate(&mut self.pools, -1.0);
        let (integrated, before) =
            (population.integrated(group, stream), pool::scatter(&self.pools, &hidden));
        let law_at = |pools: &[Pool]| integrated.at(&pool::scatter(pools, &hidden));
        // The steps read the same backwards, so together they are reversible, as the last acceptance needs.
        let mut attempt = || {
            let (mut pools, mut law) = (self.pools.clone(), law_at(&self.pools)?);
            let plain = Path { region: 0, couplings: [1.0; 2], sweeps: atlas.sweeps(PLAIN) };
            pool::anneal(&mut pools, &mut law, plain, stream);
            let from = atlas.own_region(&pools, stream);
            self.visited.push(from);
            if let Some(there) = tempered(atlas, from, &pools, &law, law_at, stream) {
                (pools, law) = there;
            }
            pool::anneal(&mut pools, &mut law, plain, stream);
            let after = pool::scatter(&pools, &hidden);
            let proposed = integrated.draw_group(&after, stream)?;
            let log_ratio =
                integrated.log_correction(&proposed, &after)? - integrated.log_correction(group, &before)?;
            random::accept(stream, log_ratio).then(|| {
                self.pools = pools;
                proposed
            })
        };
        let moved = attempt().map(|own| Group { effects: group.effects.clone(), ..own });
        translate(&mut self.pools, 1.0);
        Ok(moved)
    }
}

/// The pools and their law in another region, if a transition there is accepted.
fn tempered(
    atlas: &Atlas<'_>,
    from: usize,
    pools: &[Pool],
    law: &Collapsed,
    law_at: impl FnOnce(&[Pool]) -> Option<Collapsed>,
    stream: &mut Stream,
) -> Option<(Vec<Pool>, Collapsed)> {
    let to = Some(atlas.any_region(stream)).filter(|&to| to != from || random::uniform(stream) < RESTARTS)?;
    let (mut moved, sweeps) = (pools.to_vec(), atlas.sweeps(TEMPERED));
    let descent = pool::anneal(
        &mut moved,
        &mut law.clone(),
        Path { region: from, couplings: [1.0, 0.0], sweeps },
        stream,
    );
    let here = pool::log_total(pools, from) - descent + atlas.log_affinities(pools)[from];
    let ascent = pool::ascend(&mut moved, law_at, to, sweeps, stream)?;
    random::accept(stream, ascent.log_weight + atlas.log_affinities(&moved)[to] - here)
        .then_some((moved, ascent.law))
}

impl Chain {
    /// Returns the share of the subjects that moved.
    pub fn jump(&mut self, setup: &Setup<'_>, atlas: &Atlas<'_>, key: Key) -> Result<f64> {
        let (model, mut stream) = (setup.model, key.stream());
        if !self.pools.are_drawn() {
            self.pools = Pools::draw(setup, atlas, key);
        }
        let Pools { pools, units, .. } = &mut self.pools;
        for (pool, holding, chart, subject) in itertools::izip!(pools, units, &atlas.charts, &self.subjects) {
            pool.hold(&chart.particle_at(&subject.local.position, subject.local.log_density));
            holding.positions[pool.number()].clone_from(&subject.local.position);
        }
        match model.population.as_ref().zip(self.level.group.as_ref()) {
            Some((population, group)) => {
                self.level.group = self
                    .pools
                    .move_together(atlas, population, group, &mut stream)?
                    .or(self.level.group.take());
            }
            None => self.pools.pools.iter_mut().for_each(|pool| pool.scramble(0, &mut stream)),
        }
        let (prior, Pools { pools, units, .. }) = (model.priors(&self.level)?, &mut self.pools);
        let moved = setup.each(
            &mut self.subjects.iter_mut().zip(units).collect::<Vec<_>>(),
            |unit, (subject, holding)| {
                let position = holding.positions[pools[unit].number()].clone();
                holding.unchanged =
                    if position == subject.local.position { holding.unchanged + 1 } else { 0 };
                match holding.unchanged {
                    0 => subject.place(setup.conditional(unit, subject.detail, &prior).local(position), None),
                    STUCK.. => holding.stuck_at.push(position),
                    _ => (),
                }
                f64::from(holding.unchanged == 0)
            },
        );
        Ok(crate::math::stats::mean(&moved))
    }
}
