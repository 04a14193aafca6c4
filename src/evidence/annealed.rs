//! IS² for a switching population, whose covariance has too many entries for any proposal to match.
//!
//! The group level is integrated out instead. Each weight takes fresh particles for every subject, and anneals the
//! choice among them from independent subjects to the population. Under Huang and Wand's prior, the diagonal of the
//! inverse-Wishart scale is drawn from a proposal.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use crate::engine::Atlas;
use crate::math::elementary::log_sum_exp;
use crate::math::mixture::{Mixture, Part};
use crate::math::random::{Key, Stream};
use crate::model::{Model, State};
use crate::population::{Group, Integrated, Scatter};

/// The annealings that share a weight's particles.
const ASCENTS: usize = 8;
/// Up to this size a proposal can match a covariance, which copes better with SDs near zero than annealing does.
const SMALL: usize = 6;

pub struct Annealed<'a> {
    atlas: &'a Atlas<'a>,
    population: Integrated<'a>,
    /// The proposal for the logs of the scale's diagonal, if that is not fixed.
    scales: Option<Mixture>,
}

impl<'a> Annealed<'a> {
    /// `None` unless the population has a conjugate prior and no bounds or effects, and annealing suits it.
    pub fn fit(model: &'a Model, atlas: &'a Atlas<'a>, draws: &[State], stream: &mut Stream) -> Option<Self> {
        let population = model
            .population
            .as_ref()
            .filter(|population| !population.is_bounded() && !model.has_effects())?;
        let groups = draws.iter().filter_map(|state| state.level.group.as_ref()).collect_vec();
        let laws: Vec<_> = groups
            .iter()
            .map(|group| population.covariance.conjugate(&group.covariance, stream))
            .collect::<Option<_>>()?;
        let logs = Scatter::of(
            population.size(),
            laws.iter().map(|law| law.scale.diagonal().map(f64::ln).data.as_vec().clone()),
        );
        let part =
            Part { share: 1.0, centre: logs.mean(), scale: logs.about_its_mean().products / logs.count };
        let scales = match population.covariance.law.log_mixing_density(laws.first()?) {
            Some(_) if population.size() <= SMALL => return None,
            Some(_) => Some(Mixture::new(vec![part])?),
            None => None,
        };
        Some(Self { atlas, population: population.integrated(groups[0], stream), scales })
    }

    /// Whether the prior lets SDs come near zero. Where the data do too, the weights can be heavy.
    pub fn may_collapse(&self) -> bool {
        self.scales.is_some()
    }

    fn draw_population(&self, stream: &mut Stream) -> (Integrated<'a>, f64) {
        let (mut population, mut log_weight) = (self.population.clone(), 0.0);
        if let Some((scales, law)) = self.scales.as_ref().zip(population.conjugate.as_mut()) {
            let logs = scales.draw(stream);
            law.scale = DMatrix::from_diagonal(&DVector::from_column_slice(&logs).map(f64::exp));
            let prior = self.population.population.covariance.law.log_mixing_density(law);
            log_weight = prior.unwrap_or(f64::NEG_INFINITY) - scales.log_density(&logs);
        }
        (population, log_weight)
    }

    /// The log of an unbiased estimate of the evidence, with each group level counted `log_copies` times.
    pub fn log_weight(&self, particles: usize, log_copies: impl Fn(&Group) -> f64, key: Key) -> f64 {
        let pools = (0..self.atlas.charts.len()).map(|unit| self.atlas.draw_pool(unit, particles, key).0);
        let (mut pools, mut stream) = (pools.collect_vec(), key.stream());
        let ascent = |_| {
            let (population, of_scales) = self.draw_population(&mut stream);
            let end = self.atlas.estimate(&mut pools, &population, particles, &mut stream);
            end.map(|(group, log_weight)| of_scales + log_weight + log_copies(&group))
                .filter(|value| !value.is_nan())
        };
        log_sum_exp(&(0..ASCENTS).filter_map(ascent).collect_vec()) - (ASCENTS as f64).ln()
    }
}
