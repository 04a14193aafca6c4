//! Regions of the group level, each with a reference law for every subject.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use crate::math::elementary::log_sum_exp;
use crate::math::mixture::Part;
use crate::math::stats::permuted;
use crate::model::Model;
use crate::population::{Covariance, Group, Integrated, Scatter};

const MOST_REGIONS: usize = 6;
/// The spread of the group mean counts this often in a reference, so that its tails have particles too.
const REACH: f64 = 3.0;
/// Visits are to one region if their means are within this many standard errors, beyond one for each entry.
const NEAR: f64 = 4.5;

#[derive(Debug, Clone)]
pub struct Region {
    /// A rough log evidence.
    pub log_weight: f64,
    /// Each subject's law given the others.
    pub references: Vec<Part>,
}

/// The law with the mean and the covariance of some laws together.
/// The spread of their centres counts `reach` times.
fn merged<'p>(parts: impl Iterator<Item = &'p Part> + Clone, reach: f64) -> Option<Part> {
    let centres = Scatter::of(parts.clone().next()?.centre.len(), parts.clone().map(|part| &part.centre));
    let total = parts.fold(reach * centres.about_its_mean().products, |sum, part| sum + &part.scale);
    Some(Part { share: 1.0, centre: centres.mean(), scale: total / centres.count })
}

/// One normal law for all the subjects of some group levels.
pub fn overall(groups: &[Group]) -> Option<Group> {
    let part = |group: &Group| Part {
        share: 1.0,
        centre: DVector::from_column_slice(&group.mean),
        scale: group.covariance.matrix(),
    };
    let Part { centre, scale, .. } = merged(groups.iter().map(part).collect_vec().iter(), 1.0)?;
    Some(Group::new(centre.data.into(), Covariance::from_matrix(scale)?))
}

impl Region {
    /// All of the group level: a law that is the same under any naming of the states, and has no correlations.
    pub fn broad(model: &Model, group: &Group) -> Option<Self> {
        let renamed = |from: &Vec<usize>| {
            Group::new(
                permuted(&group.mean, from),
                Covariance::diagonal(permuted(&group.covariance.sds(), from)),
            )
        };
        let Group { mean, covariance, .. } =
            overall(&model.layout.relabellings().iter().map(renamed).collect_vec())?;
        let scale = DMatrix::from_diagonal(&covariance.matrix().diagonal());
        let part = Part { share: 1.0, centre: DVector::from_vec(mean), scale };
        Some(Self { log_weight: 0.0, references: vec![part; model.units.len()] })
    }

    /// The place of some snapshots, each with all subjects' vectors.
    pub fn visited(
        log_weight: f64,
        population: &Integrated<'_>,
        snapshots: &[Vec<Vec<f64>>],
    ) -> Option<Self> {
        let zero = vec![0.0; population.population.size()];
        let snapshot = |vectors: &Vec<Vec<f64>>| {
            let all = Scatter::of(zero.len(), vectors);
            let given_others = |vector: &Vec<f64>| {
                let mut others = all.clone();
                others.add(vector, &zero, if vectors.len() > 1 { -1.0 } else { 0.0 });
                let (centre, scale) = population.predictive(&others);
                Part { share: 1.0, centre, scale }
            };
            Self { log_weight, references: vectors.iter().map(given_others).collect() }
        };
        Self::union(&snapshots.iter().map(snapshot).collect_vec(), REACH)
    }

    /// One region that covers some. The spread of their centres counts `reach` times.
    pub fn union(regions: &[Self], reach: f64) -> Option<Self> {
        let reference = |unit: usize| merged(regions.iter().map(|region| &region.references[unit]), reach);
        Some(Self {
            log_weight: log_sum_exp(&regions.iter().map(|region| region.log_weight).collect_vec())
                - (regions.len() as f64).ln(),
            references: (0..regions.first()?.references.len()).map(reference).collect::<Option<_>>()?,
        })
    }

    /// The squared distance between two regions' means, in standard errors.
    fn distance(&self, other: &Self) -> Option<f64> {
        let (own, other) = (merged(self.references.iter(), 1.0)?, merged(other.references.iter(), 1.0)?);
        let gap = own.centre - other.centre;
        Some(2.0 * self.references.len() as f64 * gap.dot(&(own.scale + other.scale).cholesky()?.solve(&gap)))
    }

    /// The distance within which visits are to one region.
    fn near(&self) -> f64 {
        self.references[0].centre.len() as f64 + NEAR * NEAR
    }

    /// How many of some regions are on the same mode as this one, counting those that are further off in part.
    pub fn crowding(&self, regions: &[Self]) -> f64 {
        regions
            .iter()
            .filter_map(|other| self.distance(other))
            .map(|distance| (-0.5 * distance / self.near()).exp())
            .sum::<f64>()
            .max(1.0)
    }

    /// Joins visits into a few regions, leaving out those whose log weight is `negligible` or more below the best.
    /// The first region grows from the best visit, and each next from the visit that is furthest from all so far.
    pub fn gather(mut visits: Vec<Self>, negligible: f64) -> Vec<Self> {
        visits.sort_by(|a, b| b.log_weight.total_cmp(&a.log_weight));
        let Some(best) = visits.first().map(|best| best.log_weight) else { return visits };
        visits.retain(|visit| visit.log_weight > best - negligible);
        let near = visits.first().map_or(0.0, Self::near);
        let (mut nearest, mut seed) = (vec![(f64::INFINITY, 0); visits.len()], Some(0));
        for region in 0..MOST_REGIONS {
            let Some(from) = seed.and_then(|seed| visits.get(seed)) else { break };
            for (nearest, visit) in nearest.iter_mut().zip(&visits) {
                if let Some(distance) = from.distance(visit).filter(|&distance| distance < nearest.0) {
                    *nearest = (distance, region);
                }
            }
            let claim = |at: usize| nearest[at].0.min(4.0 * near).ln() + 0.1 * visits[at].log_weight;
            seed = (0..visits.len())
                .filter(|&at| nearest[at].0 > near)
                .max_by(|&a, &b| claim(a).total_cmp(&claim(b)));
        }
        let members = |region: usize| {
            visits
                .iter()
                .zip(&nearest)
                .filter(|(_, nearest)| nearest.1 == region && nearest.0 < 2.0 * near)
                .map(|(visit, _)| visit.clone())
                .collect_vec()
        };
        (0..MOST_REGIONS).filter_map(|region| Self::union(&members(region), REACH)).collect()
    }
}
