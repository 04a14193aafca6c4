//! A normal stand-in for the posterior of a subject's paths, given their laws' parameters and kinds of step.
//!
//! Each trial's log likelihood is replaced by a quadratic with its mean slope and curvature in warm-up. The walks'
//! steps are normal already, apart from their edges, so the whole has a banded precision. Moves are made in its
//! z-scores and judged by the true density: it decides how fast they mix, and never what they sample.
//!
//! It knows nothing of edges, so a raw value far past one is held, by a draw that the move's ratio allows for.
//!
//! A vector here has all paths' raw values on the first trial, then on the second, and so on.

use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::Sweep;
use crate::dynamics::walks::{Path, Walk};
use crate::math::ribbon::{Ribbon, Root};
use crate::math::stats::{add_scaled, log_product};

/// Curvatures are measured over this share of a coefficient's spread.
const NUDGE: f64 = 1e-5;
/// A raw value is held if it is about this many steps past an edge.
const MARGIN: f64 = 2.0;
/// A trial is taken to say at least this much, in units of the spread.
const LEAST_INFORMATION: f64 = 1e-3;
/// A slope beyond this is that of a point which will be rejected.
const STEEPEST: f64 = 1e12;

/// The quadratics, as `pull' x - x' curvature x / 2`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Surrogate {
    curvature: Ribbon,
    pull: Vec<f64>,
    /// That margin for each path.
    margins: Vec<f64>,
    probes: Option<Probes>,
}

/// Sums over some paths of their values, slopes and curvatures. The last come by the path that was nudged.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Probes {
    sums: Vec<Vec<f64>>,
    weight: f64,
    count: usize,
}

/// The stand-in at one vector, with some values held, and some paths' z-scores under it.
#[derive(Clone)]
pub struct Frame {
    root: Root,
    scores: Vec<f64>,
}

/// The terms of a step's residual: how far back in a vector each lies, how many trials that is, and its weight.
fn terms(walks: &[Walk], own: usize, vector: &[f64]) -> Vec<(usize, usize, f64)> {
    let earlier = walks[own]
        .memories(own, vector)
        .map(|(path, back, weight)| (back * walks.len() + own - path, back, -weight));
    [(0, 0, 1.0)].into_iter().chain(earlier).collect()
}

/// Adds each path's own values to a vector.
fn interleave<'v>(each: impl ExactSizeIterator<Item = &'v [f64]>, mut sum: Vec<f64>) -> Vec<f64> {
    let count = each.len();
    for (own, values) in each.enumerate() {
        sum.chunks_exact_mut(count).zip(values).for_each(|(trial, value)| trial[own] += value);
    }
    sum
}

/// Moves paths by a change in their z-scores.
pub fn displace(walks: &[Walk], paths: &mut [Path], root: &Root, change: &mut [f64]) {
    root.colour(change);
    for (own, (path, walk)) in paths.iter_mut().zip(walks).enumerate() {
        path.raw.iter_mut().zip(change.chunks_exact(walks.len())).for_each(|(raw, trial)| *raw += trial[own]);
        path.confine(walk);
    }
}

impl Frame {
    /// Gives this frame's paths the z-scores that another has. Returns the log of that map's Jacobian.
    pub fn take_scores(&mut self, other: &Self, walks: &[Walk], paths: &mut [Path]) -> f64 {
        self.scores.iter_mut().zip(&other.scores).for_each(|(own, other)| *own = other - *own);
        displace(walks, paths, &self.root, &mut self.scores);
        self.scores.clone_from(&other.scores);
        log_product(
            self.root
                .scales
                .iter()
                .zip(&other.root.scales)
                .map(|(new, old)| if new == old { 1.0 } else { new / old }),
        )
    }
}

impl Surrogate {
    /// Takes the probes' means, with any negative curvature removed. They then count half.
    fn adopt(&mut self, walks: &[Walk], vector: &[f64], length: usize) {
        let Some(Probes { sums, weight, .. }) = &mut self.probes else { return };
        let count = walks.len();
        let typical =
            |own: usize| sums[2 + own][own..].iter().step_by(count).map(|sum| sum.abs()).sum::<f64>();
        let units = (0..count).map(|own| typical(own).max(1e-100).sqrt()).collect_vec();
        let reach = (0..count).flat_map(|own| terms(walks, own, vector)).map(|(offset, ..)| offset);
        self.curvature = Ribbon::zeros(count * length, reach.fold(count - 1, usize::max));
        for first in (0..length).map(|trial| trial * count) {
            let mean = |a: usize, b: usize| 0.5 * (sums[2 + a][first + b] + sums[2 + b][first + a]) / *weight;
            let Some(mut eigen) = DMatrix::from_fn(count, count, |a, b| mean(a, b) / (units[a] * units[b]))
                .try_symmetric_eigen(1e-12, 200)
            else {
                continue;
            };
            eigen.eigenvalues = DVector::map(&eigen.eigenvalues, |value| value.max(0.0));
            let curvature = eigen.recompose();
            for (a, b) in (0..count).flat_map(|a| (a..count).map(move |b| (a, b))) {
                *self.curvature.entry(first + a, b - a) = curvature[(a, b)] * units[a] * units[b];
            }
        }
        let [mut centres, mut pull] = [self.curvature.blank(), self.curvature.blank()];
        add_scaled(&mut centres, -1.0 / *weight, &sums[0]);
        add_scaled(&mut pull, 1.0 / *weight, &sums[1]);
        self.curvature.subtract_product(&centres, &mut pull);
        (self.pull, self.margins) = (pull, walks.iter().map(|walk| MARGIN * walk.sd(vector)).collect());
        sums.iter_mut().flatten().chain([weight]).for_each(|sum| *sum *= 0.5);
    }
}

impl Sweep<'_> {
    /// Each trial's log likelihood, and its slope by each path's value.
    fn slopes_at(&mut self, paths: &[Path]) -> (Vec<f64>, Vec<Vec<f64>>) {
        let mut slopes = vec![vec![0.0; self.length()]; self.target.model.coefficients.len()];
        let fits = self.fits_at(&self.walker.vector.clone(), paths, &mut slopes);
        let mut slopes = self.walks.iter().map(|walk| std::mem::take(&mut slopes[walk.level])).collect_vec();
        for slopes in &mut slopes {
            for (slope, fit) in slopes.iter_mut().zip(&fits) {
                *slope = if (slope.abs() < STEEPEST) & (*fit > f64::MIN) { *slope } else { 0.0 };
            }
        }
        (fits, slopes)
    }

    /// Adds the present paths to what the quadratics are fitted to, or if they are `settled` ends that.
    pub(super) fn fit_surrogate(&mut self, settled: bool) {
        let (walks, length) = (self.walks, self.length());
        if settled && !self.walker.surrogate.pull.is_empty() {
            self.walker.surrogate.adopt(walks, &self.walker.vector, length);
            self.walker.surrogate.probes = None;
            return;
        }
        let mut paths = self.walker.paths.clone();
        let (here, mut measured) = (self.slopes_at(&paths).1, Vec::new());
        for (own, walk) in walks.iter().enumerate() {
            let nudge = NUDGE * self.target.model.coefficients[walk.level].spread;
            paths[own].values.iter_mut().for_each(|value| *value += nudge);
            let (fits, mut there) = self.slopes_at(&paths);
            paths[own].confine(walk);
            for (there, here) in there.iter_mut().zip(&here) {
                izip!(&mut *there, here, &fits).for_each(|(there, here, fit)| {
                    *there = f64::from(fit.is_finite()) * (here - *there) / nudge
                });
            }
            measured.push(there);
        }
        measured.insert(0, here);
        measured.insert(0, paths.into_iter().map(|path| path.values).collect());
        let blank =
            || Probes { sums: vec![vec![0.0; length * walks.len()]; measured.len()], weight: 0.0, count: 0 };
        let probes = self.walker.surrogate.probes.get_or_insert_with(blank);
        for (sum, each) in probes.sums.iter_mut().zip(&measured) {
            *sum = interleave(each.iter().map(Vec::as_slice), std::mem::take(sum));
        }
        (probes.weight, probes.count) = (probes.weight + 1.0, probes.count + 1);
        if (probes.count >> probes.count.trailing_zeros()) <= 3 {
            self.walker.surrogate.adopt(walks, &self.walker.vector, length);
        }
    }

    /// The centre and precision of a normal law for a value that is no step: the first, or one after a jump.
    fn anchor(&self, walk: &Walk, trial: usize) -> (f64, f64) {
        match trial {
            0 => (self.target.prior_centre(walk.level), self.target.prior_precision(walk.level)),
            _ => (walk.bounds.at(0.5), 12.0 / walk.bounds.width().powi(2)),
        }
    }

    /// Adds the steps' slopes to those by the paths' values, and all of them to a `sum` by the raw values. With
    /// `loose` values in place of the paths' own, there are no edges.
    fn with_steps(
        &self,
        vector: &[f64],
        paths: &[Path],
        loose: Option<&[Vec<f64>]>,
        mut slopes: Vec<Vec<f64>>,
        sum: Vec<f64>,
    ) -> Vec<f64> {
        let pull_of = |(own, walk): (usize, &Walk)| {
            let values = |path: usize| &loose.map_or(&paths[path].values, |loose| &loose[path])[..];
            let (mut pulls, precision) =
                (walk.residuals(own, self.walks, vector, &paths[own].raw, values), walk.sd(vector).powi(-2));
            pulls
                .iter_mut()
                .zip(&paths[own].precisions)
                .for_each(|(pull, relative)| *pull *= precision * relative);
            for (path, back, weight) in walk.memories(own, vector) {
                add_scaled(&mut slopes[path], weight, pulls.get(back..).unwrap_or_default());
            }
            for trial in paths[own].fresh_starts(walk) {
                let (centre, precision) = self.anchor(walk, trial);
                pulls[trial] = precision * (paths[own].raw[trial] - centre);
            }
            pulls
        };
        let pulls = self.walks.iter().enumerate().map(pull_of).collect_vec();
        for (slopes, pulls, path, walk) in izip!(&mut slopes, pulls, paths, self.walks) {
            if loose.is_none() {
                path.through_edge(walk, slopes);
            }
            add_scaled(slopes, -1.0, &pulls);
        }
        interleave(slopes.iter().map(Vec::as_slice), sum)
    }

    /// Each trial's log likelihood, and the true log density's gradient by the z-scores.
    pub(super) fn force(&mut self, root: &Root, paths: &[Path]) -> (Vec<f64>, Vec<f64>) {
        let (fits, slopes) = self.slopes_at(paths);
        let mut force =
            self.with_steps(&self.walker.vector, paths, None, slopes, vec![0.0; root.scales.len()]);
        root.whiten(&mut force);
        (fits, force)
    }

    /// The mean and variance with which each trial observes one path, given the others.
    pub(super) fn observations(&self, own: usize) -> impl Iterator<Item = (f64, f64)> {
        let (Surrogate { curvature, pull, .. }, paths, walk) =
            (&self.walker.surrogate, &self.walker.paths, &self.walks[own]);
        let others =
            paths.iter().enumerate().map(|(at, path)| if at == own { &[][..] } else { &path.values[..] });
        let (mut pull, least) = (pull.clone(), LEAST_INFORMATION / walk.spread.powi(2));
        curvature.subtract_product(&interleave(others, curvature.blank()), &mut pull);
        (0..self.length()).map(move |trial| trial * paths.len() + own).map(move |at| {
            let variance = 1.0 / (curvature.diagonal(at) + least);
            ((pull[at] + least * paths[own].raw[0]) * variance, variance)
        })
    }

    /// For each raw value past an edge, its entry and minus the log of its probability of not being held.
    fn overshoots<'p>(&'p self, paths: &'p [Path]) -> impl Iterator<Item = (usize, f64)> {
        paths
            .iter()
            .zip(&self.walker.surrogate.margins)
            .enumerate()
            .filter(|(_, (path, _))| path.raw != path.values)
            .flat_map(move |(own, (path, margin))| {
                let past = izip!(0.., &path.raw, &path.values).filter(|(_, raw, value)| raw != value);
                past.map(move |(trial, raw, value)| {
                    (trial * paths.len() + own, ((raw - value) / margin).powi(2))
                })
            })
    }

    /// Draws which entries are held for being past an edge.
    pub(super) fn hold_overshoots(&mut self) -> Vec<usize> {
        let overshoots = self.overshoots(&self.walker.paths).collect_vec();
        overshoots
            .into_iter()
            .filter(|(_, depth)| !crate::math::random::accept(&mut self.stream, -depth))
            .map(|(at, _)| at)
            .collect()
    }

    /// What that draw adds to the log ratio of a proposal, on each trial.
    pub(super) fn holding_ratios(&self, proposal: &[Path]) -> Vec<f64> {
        let mut ratios = vec![0.0; self.length()];
        self.overshoots(&self.walker.paths).for_each(|(at, depth)| ratios[at / proposal.len()] += depth);
        self.overshoots(proposal).for_each(|(at, depth)| ratios[at / proposal.len()] -= depth);
        ratios
    }

    /// The root of the stand-in's covariance, with some entries held.
    pub(super) fn root(&self, vector: &[f64], paths: &[Path], held: &[usize]) -> Option<Root> {
        let (mut precision, count) = (self.walker.surrogate.curvature.clone(), paths.len());
        for (own, (walk, path)) in self.walks.iter().zip(paths).enumerate() {
            let (terms, scale) = (terms(self.walks, own, vector), walk.sd(vector).powi(-2));
            for (&(far, back, weight), &(near, _, other)) in
                terms.iter().cartesian_product(&terms).filter(|(a, b)| a.0 >= b.0)
            {
                let (entries, scale) =
                    (precision.entries(back * count + own - far, far - near, count), scale * weight * other);
                entries
                    .zip(path.precisions.get(back..).unwrap_or_default())
                    .for_each(|(entry, relative)| *entry += scale * relative);
            }
            path.fresh_starts(walk)
                .for_each(|trial| *precision.entry(trial * count + own, 0) += self.anchor(walk, trial).1);
        }
        held.iter().for_each(|&at| *precision.entry(at, 0) = f64::INFINITY);
        precision.root()
    }

    pub(super) fn frame(&self, vector: &[f64], paths: &[Path], held: &[usize]) -> Option<Frame> {
        let (Surrogate { curvature, pull, .. }, count) = (&self.walker.surrogate, paths.len());
        let mut loose = paths.iter().map(|path| path.raw.clone()).collect_vec();
        held.iter().for_each(|at| loose[at % count][at / count] = paths[at % count].values[at / count]);
        let mut scores =
            self.with_steps(vector, paths, Some(&loose), vec![vec![0.0; self.length()]; count], pull.clone());
        curvature
            .subtract_product(&interleave(loose.iter().map(Vec::as_slice), curvature.blank()), &mut scores);
        let root = self.root(vector, paths, held)?;
        root.whiten(&mut scores);
        scores.iter_mut().for_each(|score| *score = -*score);
        Some(Frame { root, scores })
    }
}
