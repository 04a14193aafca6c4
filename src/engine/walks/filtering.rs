//! The filtering posterior of one subject: its paths and static parameters, given the trials so far.
//!
//! Islands are independent, and each trial weights them by their evidence up to it. So the static parameters are
//! learned as the trials arrive, and the islands' spread gives the Monte Carlo error. Islands are added until that
//! is small on every trial, and stop at the last trial that still needs them. Where the posterior of some trial is too
//! unlike the guide's, a new guide is fitted to it, for the trials up to there.

use itertools::Itertools;
use rayon::prelude::*;

use super::cloud::Cloud;
use super::guide::PARTICLES;
use super::{Bands, Grid, Guide};
use crate::error::{Result, error};
use crate::math::elementary::exponentiate;
use crate::math::random::{self, Key, Stream};
use crate::math::stats::{dot, total};
use crate::model::{Level, Model};

/// The usual Monte Carlo error to reach for each path's mean, in posterior SDs, and the effective islands that must vouch for it.
pub const FILTER_ERROR: f64 = 0.04;
const FEWEST_EFFECTIVE: f64 = 30.0;
const ROUND: usize = 64;
/// The most steps of particles that a subject gets, for each of its trials.
const MOST_WORK: usize = 6_000_000;
/// A guide is given up if, after this many islands, its last trial in need has this many times the error to reach.
const PATIENCE: usize = 384;
const HOPELESS: f64 = 2.25;
/// A new guide is fitted to this many draws, of which about this many are distinct.
const GUIDING: usize = 200;
const DISTINCT: f64 = 40.0;
/// The particles of an island that count towards the intervals, and the points that sum up all of those.
const SAMPLED: usize = 8;
const SKETCH: usize = 200;

/// What an island says of one quantity on one trial.
struct View {
    mean: f64,
    variance: f64,
    sample: Vec<f64>,
}

impl View {
    fn of(cloud: &Cloud, values: &[f64], chosen: &[usize]) -> Self {
        let mean = dot(&cloud.weights, values);
        let variance =
            cloud.weights.iter().zip(values).map(|(weight, value)| weight * (value - mean).powi(2)).sum();
        Self { mean, variance, sample: chosen.iter().map(|&at| values[at]).collect() }
    }
}

/// The weighted sums over islands for one quantity on one trial. Means are measured from `origin`.
#[derive(Clone, Default)]
struct Sums {
    origin: Option<f64>,
    /// Of the mean and of the mean square by the weights, and of the mean and its square by the squared weights.
    first: [f64; 2],
    second: [f64; 2],
    /// Evenly spaced quantiles.
    sketch: Vec<f64>,
}

/// The islands so far, on one trial. Weights are relative to the largest.
#[derive(Clone)]
struct Tally {
    /// The number of its first island, and how many it has.
    first: usize,
    count: usize,
    top: f64,
    weight: f64,
    squared_weight: f64,
    sums: Vec<Sums>,
}

/// The points at these shares of the total weight. It sorts the points.
pub(super) fn quantiles(points: &mut [(f64, f64)], shares: impl Iterator<Item = f64>) -> Vec<f64> {
    points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (total, mut at, mut passed) = (points.iter().map(|point| point.1).sum::<f64>(), 0, 0.0);
    let quantile = |share: f64| {
        while at + 1 < points.len() && passed + points[at].1 < share * total {
            (passed, at) = (passed + points[at].1, at + 1);
        }
        points[at].0
    };
    shares.map(quantile).collect()
}

impl Tally {
    fn log_evidence(&self) -> f64 {
        self.top + (self.weight / self.count as f64).ln()
    }

    fn add(&mut self, islands: &[&(f64, Vec<View>)], offset: f64) {
        self.count += ROUND;
        let Some(top) = islands.iter().map(|island| island.0).reduce(f64::max).map(|top| top.max(self.top))
        else {
            return;
        };
        let (fade, weights) =
            ((self.top - top).exp(), islands.iter().map(|island| (island.0 - top).exp()).collect_vec());
        for (index, sums) in self.sums.iter_mut().enumerate() {
            let origin = *sums.origin.get_or_insert(islands[0].1[index].mean);
            (sums.first, sums.second) =
                (sums.first.map(|sum| sum * fade), sums.second.map(|sum| sum * fade * fade));
            let mut points =
                sums.sketch.iter().map(|&value| (value, self.weight * fade / SKETCH as f64)).collect_vec();
            for (View { mean, variance, sample }, weight) in
                islands.iter().map(|island| &island.1[index]).zip(&weights)
            {
                let (mean, square) = (mean - origin, weight * weight);
                sums.first =
                    [sums.first[0] + weight * mean, sums.first[1] + weight * (variance + mean * mean)];
                sums.second = [sums.second[0] + square * mean, sums.second[1] + square * mean * mean];
                points.extend(sample.iter().map(|&value| (value, weight / sample.len() as f64)));
            }
            sums.sketch = quantiles(&mut points, (0..SKETCH).map(|at| (at as f64 + offset) / SKETCH as f64));
        }
        self.weight = self.weight * fade + weights.iter().sum::<f64>();
        (self.top, self.squared_weight) = (top, self.squared_weight * fade * fade + dot(&weights, &weights));
    }

    fn moments(&self, sums: &Sums) -> (f64, f64) {
        let mean = sums.first[0] / self.weight;
        (mean, (sums.first[1] / self.weight - mean * mean).max(0.0).sqrt())
    }

    /// The largest Monte Carlo error of the first quantities, in their SDs. It is infinite if too few islands count.
    fn error(&self, paths: usize) -> f64 {
        let error = |sums: &Sums| {
            let (mean, sd) = self.moments(sums);
            (sums.second[1] - 2.0 * mean * sums.second[0] + mean * mean * self.squared_weight).max(0.0).sqrt()
                / (self.weight * sd)
        };
        let enough = self.weight.powi(2) > FEWEST_EFFECTIVE * self.squared_weight;
        if enough { self.sums[..paths].iter().map(error).fold(0.0, f64::max) } else { f64::INFINITY }
    }

    fn figures(&self, sums: &Sums) -> [f64; 4] {
        let (mean, sd) = self.moments(sums);
        let end = |share: f64| {
            sums.sketch
                .get((share * SKETCH as f64).round() as usize - 1..)
                .map_or(f64::NAN, |pair| 0.5 * (pair[0] + pair[1]))
        };
        [mean + sums.origin.unwrap_or(f64::NAN), sd, end(0.025), end(0.975)]
    }
}

/// An island's vector, and each trial's log weight and views for as long as it lasts.
fn island(
    model: &Model,
    guide: &Guide<'_>,
    prior: &crate::math::banded::Gaussian,
    key: Key,
) -> (Vec<f64>, Vec<(f64, Vec<View>)>) {
    let mut own = Vec::new();
    let (mut trials, mut picking): (_, Stream) = (Vec::new(), key.branch(0).stream());
    guide.island(prior, &mut key.stream(), |vector, log_weight, cloud| {
        vector.clone_into(&mut own);
        let chosen = random::spread_over(&mut picking, &cloud.weights, SAMPLED);
        let path =
            |(walk, particles): (&crate::dynamics::walks::Walk, &crate::dynamics::walks::Path)| match model
                .link_of(walk.level)
            {
                crate::prior::Link::Identity => View::of(cloud, &particles.values, &chosen),
                link => View::of(
                    cloud,
                    &particles.values.iter().map(|&value| link.natural(value)).collect_vec(),
                    &chosen,
                ),
            };
        let constant = |value: f64| View { mean: value, variance: 0.0, sample: vec![value] };
        let statics = guide.statics.iter().map(|&at| constant(model.link_of(at).natural(vector[at])));
        trials.push((
            log_weight,
            model.walks.laws.iter().zip(&cloud.particles).map(path).chain(statics).collect(),
        ));
    });
    (own, trials)
}

/// Draws of the vector given the trials up to one, from islands' vectors and log weights. The weights are flattened until enough count.
fn resampled(islands: &[(Vec<f64>, Vec<f64>)], trial: usize, stream: &mut Stream) -> Option<Vec<Vec<f64>>> {
    let (vectors, logs): (Vec<_>, Vec<f64>) =
        islands.iter().filter_map(|(vector, logs)| Some((vector, logs.get(trial)?))).unzip();
    let flattened = |step: i32| {
        let mut weights = logs.iter().map(|log| log * 0.8f64.powi(step)).collect_vec();
        exponentiate(&mut weights);
        let sum = total(&weights);
        (sum * sum > DISTINCT * dot(&weights, &weights))
            .then(|| weights.iter().map(|weight| weight / sum).collect_vec())
    };
    Some(
        random::spread_over(stream, &(0..40).find_map(flattened)?, GUIDING)
            .into_iter()
            .map(|at| vectors[at].clone())
            .collect(),
    )
}

pub fn check_filtering(model: &Model) -> Result<()> {
    if model.has_level() {
        return Err(error!(
            "a population is estimated from all subjects' trials, so it has no filtering paths"
        )
        .help("fit with `pooling = \"none\"`, or leave out `--filtering`"));
    }
    if !model.walks.processes.is_empty() {
        return Err(error!(
            "a Gaussian process is estimated from all trials, so it has no exact filtering paths"
        )
        .help("leave out `--filtering`"));
    }
    Ok(())
}

/// The filtering bands of a unit that shares nothing with others, and each trial's log predictive density.
/// `draws` are of its vector given all trials.
pub fn filtering(
    model: &Model,
    index: usize,
    draws: &[Vec<f64>],
    may_sum: bool,
    goal: f64,
    key: Key,
) -> Result<Bands> {
    check_filtering(model)?;
    if let Some(grid) =
        (may_sum && Grid::suits(model)).then(|| Grid::solve(model, &model.units[index])).flatten()
    {
        return Ok(grid.bands(true));
    }
    let (unit, prior, mut stream) = (&model.units[index], model.prior(&Level::default())?, key.stream());
    let (paths, length) = (model.walks.laws.len(), unit.timeline().length);
    let guide_for = |draws: &[Vec<f64>], trials: usize, key: Key| {
        let mut guide = Guide::fit(model, unit, &prior, draws, trials, key);
        guide.widen(draws, &mut key.stream());
        guide
    };
    let (mut guide, mut aim) = (guide_for(draws, length, key.named("guide")), length);
    let blank = Tally {
        first: 0,
        count: 0,
        top: f64::MIN,
        weight: 0.0,
        squared_weight: 0.0,
        sums: vec![Sums::default(); paths + guide.statics.len()],
    };
    // The best tally of each trial so far, and those of the present guide.
    let (mut tallies, mut present, mut weighed, mut work) =
        (vec![blank.clone(); length], vec![blank.clone(); length], Vec::new(), 0);
    for count in (0..).step_by(ROUND) {
        let islands: Vec<_> = (count..count + ROUND)
            .into_par_iter()
            .map(|number| island(model, &guide, &prior, key.branch(number)))
            .collect();
        let offset = random::uniform(&mut stream);
        (&mut present[..guide.trials], &mut tallies).into_par_iter().enumerate().for_each(
            |(trial, (tally, best))| {
                tally.add(&islands.iter().filter_map(|island| island.1.get(trial)).collect_vec(), offset);
                if tally.first == best.first || tally.error(paths) <= best.error(paths) {
                    best.clone_from(tally);
                }
            },
        );
        weighed.drain(..weighed.len().saturating_sub(10 * PATIENCE));
        weighed.extend(
            islands
                .into_iter()
                .map(|(vector, trials)| (vector, trials.iter().map(|trial| trial.0).collect_vec())),
        );
        work += ROUND * guide.particles * guide.trials;
        let Some(last) =
            tallies.iter().rposition(|tally| tally.error(paths) > goal).filter(|_| work < MOST_WORK * length)
        else {
            break;
        };
        guide.trials = last + 1;
        if weighed.len() >= PATIENCE && present[last].error(paths) > HOPELESS * goal {
            let (fewest, draws) = (
                if aim == last + 1 { 2 * guide.particles } else { 0 },
                resampled(&weighed, last, &mut stream).unwrap_or_else(|| draws.to_vec()),
            );
            (guide, aim) = (guide_for(&draws, last + 1, key.named("guide").branch(count)), last + 1);
            guide.particles = guide.particles.max(fewest.min(*PARTICLES.end()));
            present.fill(Tally { first: count + ROUND, ..blank.clone() });
            weighed.clear();
        }
    }
    let (error, mut before) = (tallies.iter().map(|tally| tally.error(paths)).fold(0.0, f64::max), 0.0);
    let trial = |tally: &Tally| {
        let predictive = [
            tally.log_evidence() - std::mem::replace(&mut before, tally.log_evidence()),
            f64::NAN,
            f64::NAN,
            f64::NAN,
        ];
        tally.sums.iter().map(|sums| tally.figures(sums)).chain([predictive]).collect()
    };
    let problem = (error > goal).then(|| {
        let (worst, label) =
            (tallies.iter().position(|tally| tally.error(paths) == error).unwrap_or(0) + 1, &unit.label);
        let how = if error.is_finite() {
            format!("has a Monte Carlo error of {error:.2} SD")
        } else {
            "has collapsed".into()
        };
        format!("The filter of subject {label} {how} at its trial {worst}.")
    });
    Ok(Bands {
        names: model.filtered_names(&guide.statics),
        trials: tallies.iter().map(trial).collect(),
        problem,
    })
}
