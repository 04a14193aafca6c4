//! A proposal for what the subjects share, fitted to posterior draws.
//!
//! It mixes a normal law, a wide Student-t that bounds the weights, and, for a full covariance, the conjugate
//! conditionals at the draws. Their shares are those that fit held-out draws best.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::seq::IndexedRandom;

use crate::math::banded::{Banded, Factor};
use crate::math::elementary::log_sum_exp;
use crate::math::normal::LN_SQRT_2PI;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, difference};
use crate::math::student::Student;
use crate::model::{Level, Model, State};
use crate::population::{Covariance, Group, InverseWishart, Scatter};

const LEAST_SHARE: f64 = 0.03;
const MOST_CONDITIONALS: usize = 1000;
/// The degrees of freedom of the nearly normal law and of the wide one.
const DEGREES: [f64; 2] = [300.0, 8.0];

/// The group level's posterior given one draw of the subjects, under a flat prior on the mean.
struct Conditional {
    mean: DVector<f64>,
    law: InverseWishart,
    log_constant: f64,
}

pub struct Proposal<'a> {
    model: &'a Model,
    centre: Vec<f64>,
    /// The factor of the coordinates' covariance.
    spread: Factor,
    conditionals: Vec<Conditional>,
    /// The shares of the two Student laws and of the conditionals.
    shares: [f64; 3],
}

impl<'a> Proposal<'a> {
    pub fn fit(model: &'a Model, draws: &[State], stream: &mut Stream) -> Option<Self> {
        let (training, held_out) = draws.split_at(draws.len() * 4 / 5);
        let held_out =
            held_out.iter().step_by(held_out.len() / 200 + 1).map(|state| &state.level).collect_vec();
        // With few draws for their dimension, correlations are best shrunk towards zero.
        let scored = [0.0, 0.1, 0.25, 0.5, 0.8].into_iter().filter_map(|shrinkage| {
            let proposal = Self::normal(model, training, shrinkage)?;
            Some((
                held_out.iter().map(|level| proposal.components(level)[0]).sum::<f64>(),
                shrinkage,
                proposal,
            ))
        });
        let (_, shrinkage, mut trial) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        trial.conditionals = conditionals(model, training, stream);
        let densities = held_out.iter().map(|level| trial.components(level)).collect_vec();
        let mut shares = [1.0 / 3.0; 3];
        for _ in 0..30 {
            let responsibility =
                |own: &[f64; 3], part: usize| shares[part] * (own[part] - mixed(own, &shares)).exp();
            shares = [0, 1, 2].map(|part| {
                densities.iter().map(|own| responsibility(own, part)).sum::<f64>() / densities.len() as f64
            });
        }
        shares[1] += LEAST_SHARE;
        let shares = Some(shares.map(|share| share / (1.0 + LEAST_SHARE)))
            .filter(|shares| shares.iter().all(|share| share.is_finite()))?;
        Some(Self {
            shares,
            conditionals: conditionals(model, draws, stream),
            ..Self::normal(model, draws, shrinkage)?
        })
    }

    fn normal(model: &'a Model, draws: &[State], shrinkage: f64) -> Option<Self> {
        let points = draws.iter().map(|state| model.coordinates(&state.level)).collect_vec();
        let mut scatter = Scatter::new(points.first()?.len());
        points.iter().for_each(|point| scatter.add(point, &points[0], 1.0));
        let shift = &scatter.sum / scatter.count;
        let covariance = scatter.recentred(shift.as_slice()).products / (scatter.count - 1.0);
        let shrunk =
            covariance.map_with_location(
                |row, column, value| if row == column { value } else { (1.0 - shrinkage) * value },
            );
        let centre = points[0].iter().zip(&shift).map(|(first, shift)| first + shift).collect();
        Some(Self {
            model,
            centre,
            spread: Banded::from_dense(&shrunk).factor()?,
            conditionals: Vec::new(),
            shares: [1.0, 0.0, 0.0],
        })
    }

    fn components(&self, level: &Level) -> [f64; 3] {
        let mut standard = difference(&self.model.coordinates(level), &self.centre);
        self.spread.solve_lower(&mut standard);
        let [near, wide] = DEGREES.map(|df| {
            Student::new(df, standard.len()).log_density(&standard) - self.spread.log_determinant()
        });
        let Some(Group { mean, covariance, .. }) =
            level.group.as_ref().filter(|_| !self.conditionals.is_empty())
        else {
            return [near, wide, f64::NEG_INFINITY];
        };
        let (precision, count, size) =
            (covariance.precision(), self.model.units.len() as f64, mean.len() as f64);
        let (mean, log_determinant) = (DVector::from_column_slice(mean), covariance.log_determinant());
        let one = |own: &Conditional| {
            let gap = &mean - &own.mean;
            own.log_constant
                - 0.5
                    * ((own.law.df + size + 2.0) * log_determinant
                        + precision.dot(&own.law.scale)
                        + count * gap.dot(&(&precision * &gap)))
        };
        let shared = covariance.log_jacobian() + size * (0.5 * count.ln() - LN_SQRT_2PI)
            - (self.conditionals.len() as f64).ln();
        [near, wide, shared + log_sum_exp(&self.conditionals.iter().map(one).collect_vec())]
    }

    /// The log density of a level's coordinates.
    pub fn log_density(&self, level: &Level) -> f64 {
        mixed(&self.components(level), &self.shares)
    }

    pub fn draw(&self, stream: &mut Stream) -> Option<Level> {
        let Some(&df) = DEGREES.get(random::categorical(stream, &self.shares)) else {
            let own = self.conditionals.choose(stream)?;
            let covariance = own.law.draw(stream)?;
            let of_mean =
                Covariance::from_factor(covariance.factor() / (self.model.units.len() as f64).sqrt())?;
            return Some(Level {
                group: Some(Group::new(of_mean.draw_about(own.mean.as_slice(), stream), covariance)),
                blocks: None,
            });
        };
        let mut point = self.spread.times_lower(&Student::new(df, self.centre.len()).draw(stream));
        add_scaled(&mut point, 1.0, &self.centre);
        Some(self.model.level_at(&point))
    }
}

fn mixed(log_densities: &[f64; 3], shares: &[f64; 3]) -> f64 {
    log_sum_exp(&[0, 1, 2].map(|part| shares[part].ln() + log_densities[part]))
}

fn conditionals(model: &Model, draws: &[State], stream: &mut Stream) -> Vec<Conditional> {
    let Some(population) = model.population.as_ref().filter(|population| {
        model.blocks.is_none()
            && !model.has_ties()
            && !model.has_effects()
            && !population.covariance.law.is_diagonal()
    }) else {
        return Vec::new();
    };
    let size = population.size();
    let conditional = |state: &State| {
        let group = state.level.group.as_ref()?;
        let scatter = Scatter::of(size, &state.units);
        let vague = || InverseWishart {
            df: size as f64 + 2.0,
            scale: DMatrix::from_diagonal(&group.covariance.matrix().diagonal()),
        };
        let prior = population.covariance.conjugate(&group.covariance, stream).unwrap_or_else(vague);
        let law = prior.given(&scatter.about_its_mean());
        Some(Conditional { mean: scatter.mean(), log_constant: law.log_normaliser()?, law })
    };
    draws.iter().step_by(draws.len().div_ceil(MOST_CONDITIONALS)).filter_map(conditional).collect()
}
