//! One subject's filtering and smoothing posteriors and its evidence, by sums over a grid.
//!
//! It serves one path with finite bounds and at most one other unknown. The path's lattice is refined until the
//! evidence stops changing and every filter is several points wide. The unknown's nodes are evenly spaced on its
//! unconstrained scale, and refined until none has much of the posterior.

use itertools::Itertools;
use rayon::prelude::*;

use super::Bands;
use super::filtering::quantiles;
use super::lattice::{Step, share};
use crate::dynamics::walks::{Confinement, Edge, Mean, Path, Setting, Walk};
use crate::math::elementary::{exponentiate, log_sum_exp};
use crate::math::lanes::Aligned;
use crate::math::random::{self, Key};
use crate::math::stats::{add_scaled, dot, total};
use crate::model::{Inputs, Model, Operand, Unit};

/// The most points of the lattice, over all trials.
const MOST_POINTS: usize = 4_000_000;
const MOST_CELLS: usize = 4096;
const MOST_NODES: usize = 800;
const LARGEST_CHANGE: f64 = 0.004;
/// The largest probability that one point, apart from a bound, or one node may have.
const HEAVIEST: f64 = 0.17;
/// Nodes are summed in groups of this many, in a fixed order.
const GROUP: usize = 8;

/// One value of the unknown.
struct Node {
    vector: Vec<f64>,
    /// Its log prior probability, and then that plus the log evidence up to each trial.
    log_weights: Vec<f64>,
}

pub struct Grid<'a> {
    model: &'a Model,
    unit: &'a Unit,
    walk: &'a Walk,
    points: Vec<f64>,
    start: Vec<f64>,
    /// For each trial, the log of a factor, and each point's likelihood over that.
    fits: Vec<(f64, Vec<f64>)>,
    nodes: Vec<Node>,
    /// The distance between nodes.
    spacing: f64,
    pub log_evidence: f64,
    /// By how much the last refinement changed that.
    pub error: f64,
}

/// The mean, SD and central 95% interval of weighted values.
pub fn figures(values: &[f64], weights: &[f64]) -> [f64; 4] {
    let (sum, mut points) =
        (total(weights), values.iter().copied().zip(weights.iter().copied()).collect_vec());
    let (mean, ends) = (dot(values, weights) / sum, quantiles(&mut points, [0.025, 0.975].into_iter()));
    [
        mean,
        (points.iter().map(|(value, weight)| weight * (value - mean).powi(2)).sum::<f64>() / sum).sqrt(),
        ends[0],
        ends[1],
    ]
}

impl<'a> Grid<'a> {
    pub fn suits(model: &Model) -> bool {
        let fits = |walk: &Walk| {
            matches!(walk.mean, Mean::Last(Setting::Fixed(0.0)))
                && walk.stability.is_none()
                && walk.bounds.width().is_finite()
        };
        matches!(&model.walks.laws[..], [walk] if fits(walk))
            && model.coefficients.len() == 1
            && model.layout.size() <= 2
            && !model.has_level()
    }

    /// `None` if no grid within the limits is fine enough.
    pub fn solve(model: &'a Model, unit: &'a Unit) -> Option<Self> {
        let (mut cells, mut nodes, mut last) = (128, 48, f64::NAN);
        while cells <= MOST_CELLS && cells * unit.timeline().length <= MOST_POINTS && nodes <= MOST_NODES {
            let grid = Self::at(model, unit, cells, nodes);
            let (weights, change) = (grid.weights(unit.timeline().length), (grid.log_evidence - last).abs());
            let (heaviest, filters) =
                (weights.iter().position_max_by(|a, b| a.total_cmp(b))?, weights.len() > 1);
            let sharp = grid
                .filter(&grid.nodes[heaviest])
                .0
                .iter()
                .any(|filter| filter[1..cells].iter().any(|&mass| mass > HEAVIEST));
            if filters && weights[0].max(weights[nodes - 1]) > 1e-3 {
                return None;
            } else if filters && weights[heaviest] > HEAVIEST {
                nodes *= 2;
            } else if change < LARGEST_CHANGE && !sharp {
                return Some(Self { error: change, ..grid });
            } else {
                (cells, last) = (2 * cells, grid.log_evidence);
            }
        }
        None
    }

    fn at(model: &'a Model, unit: &'a Unit, cells: usize, nodes: usize) -> Self {
        let (walk, first) = (&model.walks.laws[0], model.prior_of(0));
        let points = (0..=cells).map(|point| walk.bounds.at(point as f64 / cells as f64)).collect_vec();
        let edge = |point: usize| first.cdf(walk.bounds.at((point as f64 - 0.5) / cells as f64));
        let start = (0..=cells).map(|point| edge(point + 1) - edge(point)).collect();
        let (coefficients, mut scratch) = (&[Operand::Many(&points)], Aligned::default());
        let fit = |trial: usize| {
            let mut fits = points.clone();
            unit.timeline().log_densities(
                model,
                Inputs { trial: Some(trial), coefficients },
                &mut fits,
                &mut [],
                &mut scratch,
            );
            (exponentiate(&mut fits), fits)
        };
        let fits = (0..unit.timeline().length).map(fit).collect();
        let (mut spacing, mut priors) = (0.0, vec![(vec![0.0], 0.0)]);
        if let Some(extra) = model.walks.extras.first() {
            let [low, high] = [1e-5, 1.0 - 1e-9]
                .map(|share| unit.bounds[1].unconstrain(extra.prior.quantile(share)).clamp(-700.0, 30.0));
            spacing = (high - low) / (nodes - 1) as f64;
            let node = |at: usize| unit.bounds[1].constrain(low + at as f64 * spacing);
            priors = (0..nodes)
                .map(node)
                .map(|node| {
                    (
                        vec![0.0, node.value],
                        extra.prior.log_density(node.value) + node.log_jacobian + spacing.ln(),
                    )
                })
                .collect();
        }
        let mut grid = Self {
            model,
            unit,
            walk,
            points,
            start,
            fits,
            nodes: Vec::new(),
            spacing,
            log_evidence: 0.0,
            error: 0.0,
        };
        let weigh = |(vector, log_prior): (Vec<f64>, f64)| {
            let node = Node { vector, log_weights: vec![log_prior] };
            Node { log_weights: grid.filter(&node).1, ..node }
        };
        grid.nodes = priors.into_par_iter().map(weigh).collect();
        Self { log_evidence: grid.log_evidence_to(unit.timeline().length), ..grid }
    }

    fn step(&self, node: &Node) -> Step {
        Step::new(self.walk, &node.vector, self.points.len() - 1)
    }

    /// A node's filter on each trial, and its log weights.
    fn filter(&self, node: &Node) -> (Vec<Vec<f64>>, Vec<f64>) {
        let (step, mut filters, mut log_weights) =
            (self.step(node), Vec::<Vec<f64>>::new(), vec![node.log_weights[0]]);
        for (log_factor, fits) in &self.fits {
            let mut masses = filters.last().map_or_else(|| self.start.clone(), |last| step.forward(last));
            log_weights.push(log_weights[filters.len()] + log_factor + weigh(&mut masses, fits).ln());
            filters.push(masses);
        }
        (filters, log_weights)
    }

    /// For each trial, each point's likelihood of it and all later ones, up to a factor.
    fn odds(&self, step: &Step) -> Vec<Vec<f64>> {
        let mut odds = Vec::<Vec<f64>>::new();
        for (_, fits) in self.fits.iter().rev() {
            let mut own = odds.last().map_or_else(|| vec![1.0; fits.len()], |later| step.backward(later));
            weigh(&mut own, fits);
            odds.push(own);
        }
        odds.into_iter().rev().collect()
    }

    fn log_evidence_to(&self, trials: usize) -> f64 {
        log_sum_exp(&self.nodes.iter().map(|node| node.log_weights[trials]).collect_vec())
    }

    /// The nodes' posterior probabilities given so many trials.
    fn weights(&self, trials: usize) -> Vec<f64> {
        let log_evidence = self.log_evidence_to(trials);
        self.nodes.iter().map(|node| (node.log_weights[trials] - log_evidence).exp()).collect()
    }

    pub fn bands(&self, filtering: bool) -> Bands {
        let length = self.fits.len();
        let weights =
            (1..=length).map(|trials| self.weights(if filtering { trials } else { length })).collect_vec();
        let add = |mut sums: Vec<Vec<f64>>, index: usize| {
            let (step, filters) = (self.step(&self.nodes[index]), self.filter(&self.nodes[index]).0);
            let odds = if filtering { Vec::new() } else { self.odds(&step) };
            for (trial, mut masses) in filters.into_iter().enumerate() {
                odds.get(trial + 1)
                    .into_iter()
                    .for_each(|later| _ = weigh(&mut masses, &step.backward(later)));
                add_scaled(&mut sums[trial], weights[trial][index], &masses);
            }
            sums
        };
        let (zeros, counted) = (
            || vec![vec![0.0; self.points.len()]; length],
            (0..self.nodes.len()).filter(|&index| weights.iter().any(|all| all[index] > 1e-9)).collect_vec(),
        );
        let groups: Vec<_> = counted
            .par_chunks(counted.len().div_ceil(GROUP))
            .map(|group| group.iter().copied().fold(zeros(), add))
            .collect();
        let values = self.points.iter().map(|&point| self.model.link_of(0).natural(point)).collect_vec();
        let statics = (1..self.model.layout.size()).filter(|_| filtering).collect_vec();
        let trial = |trial: usize| {
            let mut masses = vec![0.0; values.len()];
            groups.iter().for_each(|group| add_scaled(&mut masses, 1.0, &group[trial]));
            let unknown = statics.iter().map(|&at| {
                figures(&self.nodes.iter().map(|node| node.vector[at]).collect_vec(), &weights[trial])
            });
            let predictive =
                [self.log_evidence_to(trial + 1) - self.log_evidence_to(trial), f64::NAN, f64::NAN, f64::NAN];
            [figures(&values, &masses)]
                .into_iter()
                .chain(unknown)
                .chain(filtering.then_some(predictive))
                .collect()
        };
        Bands {
            names: self.model.filtered_names(&statics),
            trials: (0..length).map(trial).collect(),
            problem: None,
        }
    }

    /// Independent draws of the vector and the path. Values are spread evenly over the cells about their points.
    pub fn draws(&self, count: usize, key: Key) -> Vec<(Vec<f64>, Vec<Path>)> {
        let (weights, mut stream) = (self.weights(self.fits.len()), key.stream());
        let by_node = (0..count).into_group_map_by(|_| random::categorical(&mut stream, &weights));
        let of_node = |(index, numbers): (usize, Vec<usize>)| {
            let step = self.step(&self.nodes[index]);
            let odds = self.odds(&step);
            let draw = |number: usize| {
                let mut stream = key.branch(number).stream();
                let first = self.start.iter().zip(&odds[0]).map(|(mass, odds)| mass * odds).collect_vec();
                let (mut points, mut room) = (vec![random::categorical(&mut stream, &first)], first);
                for odds in &odds[1..] {
                    points.push(step.next(points[points.len() - 1], odds, &mut room, &mut stream));
                }
                (
                    number,
                    self.spread(
                        &self.nodes[index],
                        &points,
                        [(); 2].map(|()| random::uniform(&mut stream) - 0.5),
                    ),
                )
            };
            numbers.into_iter().map(draw).collect_vec()
        };
        let all: Vec<_> = by_node.into_par_iter().flat_map_iter(of_node).collect();
        all.into_iter().sorted_by_key(|(number, _)| *number).map(|(_, draw)| draw).collect()
    }

    /// The vector and the path at some points and a node, moved by these shares of a cell.
    fn spread(&self, node: &Node, points: &[usize], [across, along]: [f64; 2]) -> (Vec<f64>, Vec<Path>) {
        let (cell, mut path) = (
            self.walk.bounds.width() * share(self.points.len() - 1, 1),
            Path::blank(self.walk, points.len()),
        );
        path.raw = points.iter().map(|&point| self.points[point] + across * cell).collect();
        path.raw[0] = Confinement { edge: Edge::Reflect, bounds: self.walk.bounds }.apply(path.raw[0]);
        // Only a path without steps needs to know its jumps, and each of its moves is one.
        path.precisions[1..].iter_mut().zip(points.windows(2)).for_each(|(precision, pair)| {
            *precision = f64::from(self.walk.sd.is_some() || pair[0] == pair[1]);
        });
        path.confine(self.walk);
        let unknown = node.vector.get(1).map(|&value| {
            self.unit.bounds[1].constrain(self.unit.bounds[1].unconstrain(value) + along * self.spacing).value
        });
        ([path.values[0]].into_iter().chain(unknown).collect(), vec![path])
    }
}

/// Multiplies masses by odds and scales them to sum to one. Returns their sum before that.
fn weigh(masses: &mut [f64], odds: &[f64]) -> f64 {
    masses.iter_mut().zip(odds).for_each(|(mass, odds)| *mass *= odds);
    let sum = total(masses);
    // Subnormal numbers would be slow.
    masses.iter_mut().for_each(|mass| *mass = if *mass > 1e-150 * sum { *mass / sum } else { 0.0 });
    sum
}
