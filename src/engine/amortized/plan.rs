//! What a network predicts of a model, and on which scales.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::inputs::Bulk;
use crate::dynamics::walks::{Confinement, Edge};
use crate::error::{Result, error};
use crate::math::elementary::logistic;
use crate::math::interval::Interval;
use crate::math::normal;
use crate::math::random::Stream;
use crate::model::{Example, Model};
use crate::neural::mixture::{Frame, Target};

/// The parts of a mixture that are atoms at the two bounds, and the bits of all others.
pub const AT_BOUNDS: [usize; 2] = [6, 7];
pub const WITHIN: u8 = 0b11_1111;
/// Within about this share of a path's spread from a bound, a value may stand for its mirror image.
const MIRROR: f64 = 0.03;
/// A warp's knots are this many SDs apart, and reach this many of those steps.
const KNOT_STEP: f64 = 0.25;
const KNOTS: usize = 16;

/// A map under which a prior is nearly standard normal. Its knots are quantiles on the unconstrained scale.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Warp(Vec<f64>);

/// By name, the bulk of each path and the warp of each other parameter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scales {
    paths: BTreeMap<String, Bulk>,
    statics: BTreeMap<String, Warp>,
}

impl Scales {
    /// `examples` are from the first model. A classifier learns only the paths that all have.
    pub fn new(models: &[&Model], examples: &[&Example]) -> Self {
        let model = models[0];
        let shared = |(_, name): &(usize, &str)| models.iter().all(|model| model.path_names().contains(name));
        let bulk = |(own, name): (usize, &str)| {
            let values = examples
                .iter()
                .flat_map(|example| example.values(own).iter().step_by(1 + example.outcomes.len() / 8));
            (name.to_string(), Bulk::of(values.copied()))
        };
        let warp = |(coordinate, name): (usize, String)| {
            let law = model.prior_of(coordinate);
            let knot = |at: usize| {
                law.support().unconstrain(law.quantile(normal::cdf((at as f64 - KNOTS as f64) * KNOT_STEP)))
            };
            // Knots that rounding has put on a bound, or on one another, are set apart.
            let knots = (0..=2 * KNOTS).map(knot).map(|knot| knot.clamp(-1e300, 1e300)).scan(
                f64::MIN,
                |last, knot| {
                    *last = knot.max(last.next_up());
                    Some(*last)
                },
            );
            (name, Warp(knots.collect()))
        };
        let statics = model
            .coordinate_names()
            .into_iter()
            .enumerate()
            .filter(|&(at, _)| models.len() == 1 && Role::of(model, at) == Role::Plain);
        Self {
            paths: model.path_names().enumerate().filter(shared).map(bulk).collect(),
            statics: statics.map(warp).collect(),
        }
    }
}

/// A static parameter with its warp.
pub struct Plain<'a> {
    pub coordinate: usize,
    support: Interval,
    knots: &'a [f64],
}

impl Plain<'_> {
    pub fn score(&self, value: f64) -> f64 {
        let free = self.support.unconstrain(value);
        let at = self.knots.partition_point(|&knot| knot < free).clamp(1, 2 * KNOTS) - 1;
        (KNOT_STEP
            * (at as f64 - KNOTS as f64 + (free - self.knots[at]) / (self.knots[at + 1] - self.knots[at])))
            .clamp(-7.0, 7.0)
    }

    /// It is always strictly within the prior's support.
    pub fn value(&self, score: f64) -> f64 {
        let place = score.clamp(-7.0, 7.0) / KNOT_STEP + KNOTS as f64;
        let at = (place as usize).min(2 * KNOTS - 1);
        inside(
            self.support,
            self.support
                .constrain(Interval::new(self.knots[at], self.knots[at + 1]).at(place - at as f64))
                .value,
        )
    }

    pub fn frame() -> Frame {
        let mut frame = Frame::default();
        [1.0, 1.0, 0.7, 0.5].into_iter().enumerate().for_each(|(part, sd)| frame.set(part, sd, 0.0, sd));
        frame
    }
}

pub fn inside(bounds: Interval, value: f64) -> f64 {
    value.max(bounds.low.next_up()).min(bounds.high.next_down())
}

pub fn reflected(bounds: Interval, value: f64) -> f64 {
    Confinement { edge: Edge::Reflect, bounds }.apply(value)
}

/// A coefficient that changes on every trial.
#[derive(Debug, Clone, Copy)]
pub struct Track {
    /// Its path, and its coordinate.
    pub own: usize,
    pub level: usize,
    pub bulk: Bulk,
    pub bounds: Interval,
    pub clips: bool,
}

/// The mean and SD that a network gives a path on one trial, and what that trial's RT keeps it below.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hint {
    pub mean: f64,
    pub sd: f64,
    pub ceiling: f64,
}

impl Track {
    /// Adds an atom at each bound that clips.
    pub fn add_atoms(&self, frame: &mut Frame, weight: f64) {
        for (part, bound) in AT_BOUNDS.into_iter().zip([self.bounds.low, self.bounds.high]) {
            if self.clips && bound.is_finite() {
                frame.set(part, weight, bound, 0.0);
            }
        }
    }

    /// The first guess at its value on one trial. Two parts follow the ceiling, as fast RTs pin a value just below that.
    pub fn frame(&self, ceiling: f64) -> Frame {
        let (mut frame, Bulk { centre, spread }) = (Frame::default(), self.bulk);
        [1.0, 0.8, 0.6, 0.4]
            .into_iter()
            .enumerate()
            .for_each(|(part, share)| frame.set(part, share, centre, share * spread));
        if ceiling.is_finite() {
            [(4, 0.15 * spread), (5, 0.03 * spread)]
                .into_iter()
                .for_each(|(part, sd)| frame.set(part, 0.2, ceiling - sd, sd));
        }
        self.add_atoms(&mut frame, 0.05);
        frame
    }

    /// A value or, near a bound, perhaps its mirror image. That law is smooth across the bound, and reflecting it gives the value's.
    pub fn blurred(&self, bounds: Interval, value: f64, stream: &mut Stream) -> f64 {
        let bound = if value - bounds.low < bounds.high - value { bounds.low } else { bounds.high };
        let distance = (value - bound).abs() / (MIRROR * self.bulk.spread);
        if distance < 8.0 && stream.random::<f64>() < logistic(-distance) {
            2.0 * bound - value
        } else {
            value
        }
    }

    /// The atom that a value is, if it is one.
    pub fn atom(&self, value: f64) -> Option<Target> {
        let side =
            [self.bounds.low, self.bounds.high].iter().position(|&bound| self.clips && bound == value)?;
        Some(Target { value, parts: 1 << AT_BOUNDS[side] })
    }

    pub fn target(&self, value: f64, stream: &mut Stream) -> Target {
        self.atom(value)
            .unwrap_or_else(|| Target { value: self.blurred(self.bounds, value, stream), parts: WITHIN })
    }
}

/// How a coordinate is drawn. The roles are drawn in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Plain,
    /// The first value of a walk.
    Start,
    /// A Gaussian process's weight at one of its nodes.
    Weight {
        node: usize,
        process: usize,
    },
}

impl Role {
    fn of(model: &Model, coordinate: usize) -> Self {
        let weight = |(process, own): (usize, &crate::dynamics::process::Process)| {
            coordinate
                .checked_sub(own.first)
                .filter(|&node| node < own.nodes.len())
                .map(|node| Self::Weight { node, process })
        };
        let other = if model.walks.is_start(coordinate) { Self::Start } else { Self::Plain };
        model.walks.processes.iter().enumerate().find_map(weight).unwrap_or(other)
    }
}

/// One model's parameters, in the order of their names.
pub struct Plan<'a> {
    pub model: &'a Model,
    pub tracks: Vec<Track>,
    pub plains: Vec<Plain<'a>>,
    /// The coordinates in the order in which they are drawn, each with the track that it bears on. A classifier has none.
    pub order: Vec<(usize, Role, Option<usize>)>,
}

impl<'a> Plan<'a> {
    pub fn new(model: &'a Model, scales: &'a Scales, classifies: bool) -> Result<Self> {
        let (names, damaged) = (model.coordinate_names(), || {
            error!("the network's manifest does not describe its model").help("train it again")
        });
        let track = |(name, &bulk): (&String, &Bulk)| {
            let (own, level) = model
                .walks
                .levels()
                .enumerate()
                .find(|&(_, level)| model.coefficients[level].name == *name)?;
            let edge = model.walks.laws.get(own).map_or_else(
                || model.walks.processes[own - model.walks.laws.len()].confinement.edge,
                |walk| walk.edge,
            );
            Some(Track {
                own,
                level,
                bulk,
                bounds: model.coefficients[level].bounds,
                clips: classifies || edge == Edge::Clip,
            })
        };
        let plain = |(name, Warp(knots)): (&String, &'a Warp)| {
            let coordinate =
                names.iter().position(|own| own == name).filter(|_| knots.len() == 2 * KNOTS + 1)?;
            Some(Plain { coordinate, support: model.prior_of(coordinate).support(), knots })
        };
        let tracks: Vec<_> = scales.paths.iter().map(track).collect::<Option<_>>().ok_or_else(damaged)?;
        let plains: Vec<_> = scales.statics.iter().map(plain).collect::<Option<_>>().ok_or_else(damaged)?;
        let entry = |at: usize| {
            let level = model.extra(at).map_or(at, |extra| extra.coefficient);
            (at, Role::of(model, at), tracks.iter().position(|track| track.level == level))
        };
        let rank = |&(at, role, _): &(usize, Role, _)| {
            (
                if let Role::Weight { node, .. } = role { Role::Weight { node, process: 0 } } else { role },
                &names[at],
            )
        };
        let order = (0..names.len()).filter(|_| !classifies).map(entry).sorted_by_key(rank).collect_vec();
        let is_whole = tracks.len() == model.walks.count()
            && plains.len() == order.iter().filter(|own| own.1 == Role::Plain).count();
        (classifies || is_whole).then_some(Self { model, tracks, plains, order }).ok_or_else(damaged)
    }

    pub fn classifies(&self) -> bool {
        self.order.is_empty()
    }

    /// The tracks that take steps, each with its place among all.
    pub fn stepping(&self) -> impl Iterator<Item = (usize, &Track)> {
        self.tracks
            .iter()
            .enumerate()
            .filter(|(_, track)| !self.classifies() && track.own < self.model.walks.laws.len())
    }
}
