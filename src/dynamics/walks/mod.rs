//! Values that change on every trial (Schumacher et al. 2023, 2024).
//!
//! Every transition is written in one form. A step either jumps to a uniform point of the bounds, or is normal
//! about a mean that earlier values set:
//!
//! ```text
//! raw[t] ~ N(mean[t], sd^2 / precision[t]),    value[t] = raw[t] reflected or clipped at the bounds
//! ```
//!
//! A jump has precision zero, and a stable step a random one. The raw values have a density even where the
//! clipped ones pile up on a bound. A walk begins at its `level`, and an autoregression begins there and reverts to it.

mod edge;
mod path;

use rand::RngExt;

pub use edge::{Confinement, Edge};
pub use path::Path;

use crate::math::interval::Interval;
use crate::math::noise;
use crate::math::random::{self, Stream};
use crate::math::stats::{add_scaled, log_product};

/// A path that only jumps takes steps of this share of its spread or its bounds, so that it too has a density.
const UNCHANGED: f64 = 1e-5;

/// A parameter of a transition: a number, or a place in the subject's vector.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Setting {
    Fixed(f64),
    Free(usize),
}

impl Setting {
    pub fn at(self, vector: &[f64]) -> f64 {
        match self {
            Self::Fixed(value) => value,
            Self::Free(coordinate) => vector[coordinate],
        }
    }
}

/// One term of an autoregression: the weight of a path's distance from its level, so many trials back.
#[derive(Debug, Clone, Copy)]
pub struct Lag {
    pub path: usize,
    pub back: usize,
    pub weight: Setting,
}

#[derive(Debug, Clone)]
pub enum Mean {
    /// The last value plus a trend.
    Last(Setting),
    /// The level plus some terms.
    Reverting(Vec<Lag>),
}

/// The law of one path.
#[derive(Debug, Clone)]
pub struct Walk {
    /// The coordinate of its first value, or of the value that it reverts to.
    pub level: usize,
    pub mean: Mean,
    /// Without one, the value stays as it is between jumps.
    pub sd: Option<Setting>,
    /// The probability of a jump.
    pub jump: Option<Setting>,
    pub stability: Option<Setting>,
    /// How much such a coefficient varies between studies.
    pub spread: f64,
    pub edge: Edge,
    pub bounds: Interval,
}

impl Walk {
    /// Whether it begins at its level, and never reverts.
    pub fn wanders(&self) -> bool {
        matches!(self.mean, Mean::Last(_))
    }

    /// Whether all its steps are normal with one SD.
    pub fn is_normal(&self) -> bool {
        self.jump.is_none() && self.stability.is_none()
    }

    pub fn lags(&self) -> &[Lag] {
        match &self.mean {
            Mean::Last(_) => &[],
            Mean::Reverting(lags) => lags,
        }
    }

    /// How many trials back its mean looks.
    pub fn memory(&self) -> usize {
        self.lags().iter().map(|lag| lag.back).max().unwrap_or(self.wanders().into())
    }

    pub fn trend(&self, vector: &[f64]) -> f64 {
        if let Mean::Last(trend) = self.mean { trend.at(vector) } else { 0.0 }
    }

    pub fn sd(&self, vector: &[f64]) -> f64 {
        self.sd.map_or_else(|| UNCHANGED * self.bounds.width().min(self.spread), |sd| sd.at(vector))
    }

    /// The terms of a step's mean: a path, how many trials back, and the weight.
    pub fn memories(&self, own: usize, vector: &[f64]) -> impl Iterator<Item = (usize, usize, f64)> {
        self.lags()
            .iter()
            .map(|lag| (lag.path, lag.back, lag.weight.at(vector)))
            .chain(self.wanders().then_some((own, 1, 1.0)))
    }

    /// Roughly how many trials one value bears on, where each trial has this information.
    pub fn reach(&self, vector: &[f64], information: f64) -> f64 {
        let stability = self.stability.map_or(2.0, |stability| stability.at(vector));
        let by_steps = (self.sd(vector) * information.sqrt()).powf(1.0 / (0.5 + 1.0 / stability));
        1.0 / (by_steps + self.jump.map_or(0.0, |jump| 2.0 * jump.at(vector)))
    }

    #[inline(always)]
    pub fn confinement(&self) -> Confinement {
        Confinement { edge: self.edge, bounds: self.bounds }
    }

    /// A raw value within the bounds.
    #[inline(always)]
    pub fn confine(&self, raw: f64) -> f64 {
        self.confinement().apply(raw)
    }

    /// Draws a step for each entry of a path. Its raw values become the steps' noise, or the jumps' targets.
    pub fn draw_steps(&self, vector: &[f64], steps: &mut Path, stream: &mut Stream) {
        steps.precisions.fill(1.0);
        noise::fill_normal(&mut steps.raw, stream);
        if let Some(stability) = self.stability {
            stream.fill(&mut steps.seeds[..]);
            noise::stable_precisions(stability.at(vector), &steps.seeds, &mut steps.precisions);
            steps.raw.iter_mut().zip(&steps.precisions).for_each(|(raw, precision)| *raw /= precision.sqrt());
        }
        let sd = self.sd(vector);
        steps.raw.iter_mut().for_each(|raw| *raw *= sd);
        for at in random::scattered(stream, self.jump.map_or(0.0, |jump| jump.at(vector)), 0..steps.raw.len())
        {
            (steps.raw[at], steps.precisions[at]) = (self.bounds.at(random::uniform(stream)), 0.0);
        }
    }

    /// Gives a path the first value and the precisions that a new vector implies.
    pub fn restate(&self, [old, new]: [&[f64]; 2], path: &mut Path) {
        if self.wanders() {
            (path.raw[0], path.values[0]) = (new[self.level], new[self.level]);
        }
        if let Some(stability) = self.stability.filter(|stability| stability.at(old) != stability.at(new)) {
            noise::stable_precisions(stability.at(new), &path.seeds[1..], &mut path.precisions[1..]);
        }
    }

    /// Writes some steps' means. `earlier` gives a path's values so many trials before each; a shorter slice is
    /// that of the last steps, as the first have no such trial.
    pub fn means<'p>(
        &self,
        own: usize,
        walks: &[Self],
        vector: &[f64],
        earlier: impl Fn(usize, usize) -> &'p [f64],
        means: &mut [f64],
    ) {
        let count = means.len();
        let mut add = |start: Option<f64>, weight: f64, shift: f64, values: &[f64]| {
            start.into_iter().for_each(|start| means.fill(start));
            means[count - values.len()..]
                .iter_mut()
                .zip(values)
                .for_each(|(mean, value)| *mean += weight * (value - shift));
        };
        match &self.mean {
            Mean::Last(trend) => add(Some(trend.at(vector)), 1.0, 0.0, earlier(own, 1)),
            Mean::Reverting(lags) => {
                add(Some(vector[self.level]), 0.0, 0.0, &[]);
                lags.iter().for_each(|lag| {
                    add(
                        None,
                        lag.weight.at(vector),
                        vector[walks[lag.path].level],
                        earlier(lag.path, lag.back),
                    )
                });
            }
        }
    }

    /// The mean of one trial's step, given the paths before it.
    #[inline]
    pub fn mean_on(&self, trial: usize, own: usize, walks: &[Self], vector: &[f64], paths: &[Path]) -> f64 {
        let mut mean = [0.0];
        let earlier = |path: usize, back: usize| {
            trial.checked_sub(back).map_or(&[][..], |at| &paths[path].values[at..=at])
        };
        self.means(own, walks, vector, earlier, &mut mean);
        mean[0]
    }

    /// How far each of a path's raw values lies from the mean that the paths' `values` give it.
    pub fn residuals<'p>(
        &self,
        own: usize,
        walks: &[Self],
        vector: &[f64],
        raw: &[f64],
        values: impl Fn(usize) -> &'p [f64],
    ) -> Vec<f64> {
        let mut residuals = raw.to_vec();
        self.means(
            own,
            walks,
            vector,
            |path, back| &values(path)[..raw.len().saturating_sub(back)],
            &mut residuals,
        );
        residuals.iter_mut().zip(raw).for_each(|(residual, raw)| *residual = raw - *residual);
        residuals
    }

    /// Adds each step's log density, apart from what [`Walk::log_constant`] has.
    pub fn add_log_densities(
        &self,
        own: usize,
        walks: &[Self],
        vector: &[f64],
        paths: &[Path],
        terms: &mut [f64],
    ) {
        let (path, mut squares) =
            (&paths[own], self.residuals(own, walks, vector, &paths[own].raw, |path| &paths[path].values));
        for (square, precision, raw, value) in
            itertools::izip!(&mut squares, &path.precisions, &path.raw, &path.values)
        {
            *square =
                if *precision == 0.0 && raw != value { f64::INFINITY } else { *square * *square * precision };
        }
        add_scaled(terms, -0.5 / self.sd(vector).powi(2), &squares);
    }

    /// The rest of a path's log density, as far as that depends on the vector.
    pub fn log_constant(&self, vector: &[f64], path: &Path) -> f64 {
        let steps = &path.precisions[usize::from(self.wanders())..];
        let jumps =
            self.jump.map_or(0.0, |_| steps.iter().filter(|&&precision| precision == 0.0).count() as f64);
        let others = steps.len() as f64 - jumps;
        let times = |count: f64, log: f64| if count > 0.0 { count * log } else { 0.0 };
        let of_jumps = self.jump.map_or(0.0, |jump| {
            times(jumps, jump.at(vector).ln()) + times(others, (-jump.at(vector)).ln_1p())
        });
        of_jumps - others * self.sd(vector).ln()
            + self.stability.map_or(0.0, |_| 0.5 * log_product(steps.iter().copied()))
    }
}

/// Turns the chosen paths' raw values from what [`Walk::draw_steps`] gives into the paths themselves.
pub fn unroll(walks: &[Walk], chosen: impl Fn(&Walk) -> bool, vector: &[f64], paths: &mut [Path]) {
    for trial in 0..paths.first().map_or(0, |path| path.raw.len()) {
        for (own, walk) in walks.iter().enumerate().filter(|(_, walk)| chosen(walk)) {
            let mean = walk.mean_on(trial, own, walks, vector, paths);
            let path = &mut paths[own];
            if trial == 0 && walk.wanders() {
                (path.raw[0], path.precisions[0]) = (vector[walk.level], 0.0);
            } else if path.precisions[trial] > 0.0 {
                path.raw[trial] += mean;
            }
            path.values[trial] = walk.confine(path.raw[trial]);
        }
    }
}

/// Paths of some length from their law.
pub fn simulate(walks: &[Walk], vector: &[f64], length: usize, stream: &mut Stream) -> Vec<Path> {
    let mut paths: Vec<Path> = walks.iter().map(|walk| Path::blank(walk, length)).collect();
    walks.iter().zip(&mut paths).for_each(|(walk, path)| walk.draw_steps(vector, path, stream));
    unroll(walks, |_| true, vector, &mut paths);
    paths
}
