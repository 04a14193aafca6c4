//! How well an approximate posterior of one subject agrees with the exact one.
//!
//! The exact draws are cut into two halves, of different chains. Each figure compares a half with as many approximate
//! draws, and its noise floor compares the halves with each other.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Sample;
use super::distances::{two_sample_tests, wasserstein};
use super::quantities::chosen_trials;
use crate::diagnostics::Moments;
use crate::math::stats::{mean, sorted};
use crate::model::Model;

/// A way to compare two posteriors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The distance between the means, in exact SDs.
    Error,
    /// The approximate SD over the exact one.
    SdRatio,
    /// The Wasserstein distance, in exact SDs.
    Wasserstein,
    /// The maximum mean discrepancy.
    Mmd,
    /// The accuracy of a classifier that tells the draws apart.
    C2st,
    /// How often the central 95% interval holds the truth.
    Coverage,
    /// The mean size of a path's steps over that of the exact ones.
    Roughness,
}

impl Measure {
    pub(crate) const ALL: [Self; 7] = [
        Self::Error,
        Self::SdRatio,
        Self::Wasserstein,
        Self::Mmd,
        Self::C2st,
        Self::Coverage,
        Self::Roughness,
    ];
    pub(crate) const NAMES: [&str; 7] =
        ["error", "sd_ratio", "wasserstein", "mmd", "c2st", "coverage", "roughness"];
}

/// A figure beside its noise floor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Of the approximate posterior.
    pub value: f64,
    /// Of the exact one, against other exact draws.
    pub floor: f64,
}

/// The figures of one parameter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agreement {
    /// Its name as in a run; `joint` stands for all together.
    pub name: String,
    /// For one trial of a path, its number from 1.
    pub trial: Option<usize>,
    /// Those that apply.
    pub scores: IndexMap<Measure, Score>,
}

/// The means of the figures over data sets. Its memory does not grow with their number.
#[derive(Default)]
pub struct Agreements(IndexMap<(String, Option<usize>), Sums>);

/// Each measure's sum and count.
type Sums = IndexMap<Measure, (Score, f64)>;

impl Agreements {
    pub fn add(&mut self, Agreement { name, trial, scores }: Agreement) {
        let own = self.0.entry((name, trial)).or_default();
        for (measure, score) in scores {
            let (sum, count) = own.entry(measure).or_default();
            (sum.value, sum.floor, *count) = (sum.value + score.value, sum.floor + score.floor, *count + 1.0);
        }
    }

    pub fn means(self) -> Vec<Agreement> {
        let mean = |(measure, (sum, count)): (Measure, (Score, f64))| {
            (measure, Score { value: sum.value / count, floor: sum.floor / count })
        };
        self.0
            .into_iter()
            .map(|((name, trial), sums)| Agreement {
                name,
                trial,
                scores: sums.into_iter().map(mean).collect(),
            })
            .collect()
    }
}

/// A measure between two exact posteriors and an approximate one. It takes an exact one first.
fn scored<T: ?Sized, const N: usize>(
    measures: [Measure; N],
    [first, second, other]: [&T; 3],
    of: impl Fn(&T, &T) -> [f64; N],
) -> Vec<(Measure, Score)> {
    let [one, another, there, back] =
        [(first, other), (second, other), (first, second), (second, first)].map(|(a, b)| of(a, b));
    let score = |at: usize| {
        (measures[at], Score { value: 0.5 * (one[at] + another[at]), floor: 0.5 * (there[at] + back[at]) })
    };
    (0..N).map(score).filter(|(_, score)| (score.value + score.floor).is_finite()).collect()
}

/// From each posterior's mean, SD and 95% interval.
fn of_figures(all: [&[f64; 4]; 3], truth: Option<f64>) -> Vec<(Measure, Score)> {
    let covers = |own: &[f64; 4], truth: f64| {
        f64::from(own[2] <= truth + 1e-7 * truth.abs() && truth - 1e-7 * truth.abs() <= own[3])
    };
    let coverage = truth
        .into_iter()
        .flat_map(|truth| scored([Measure::Coverage], all, |_, other| [covers(other, truth)]));
    // A value that the exact draws all have on a bound has no SD to measure by.
    let has_spread = all[..2].iter().all(|own| own[1] > 1e-9 * own[0].abs());
    let moments = scored([Measure::Error, Measure::SdRatio], all, |exact, other| {
        [(other[0] - exact[0]).abs() / exact[1], other[1] / exact[1]]
    });
    moments.into_iter().filter(|_| has_spread).chain(coverage).collect()
}

fn of_values(all: [&[f64]; 3], truth: Option<f64>) -> Vec<(Measure, Score)> {
    let all = all.map(|own| sorted(own.to_vec()));
    let figures = all.each_ref().map(|own| Moments::of_sorted(own)).map(Moments::figures);
    let mut scores = of_figures(figures.each_ref(), truth);
    if scores.iter().any(|score| score.0 == Measure::Error) {
        let sd = 0.5 * (figures[0][1] + figures[1][1]);
        scores.extend(scored([Measure::Wasserstein], all.each_ref(), |exact, other| {
            [wasserstein(exact, other) / sd]
        }));
    }
    scores
}

fn tested(columns: &[[&[f64]; 3]]) -> Vec<(Measure, Score)> {
    let all = [0, 1, 2].map(|set| columns.iter().map(|own| own[set]).collect_vec());
    scored([Measure::Mmd, Measure::C2st], all.each_ref(), |exact, other| two_sample_tests(exact, other))
}

/// A path's trials, and before them their mean with some further figures.
fn over_time(
    name: &str,
    trials: impl Iterator<Item = Vec<(Measure, Score)>>,
    whole: Vec<(Measure, Score)>,
) -> Vec<Agreement> {
    let trials = trials
        .zip(1..)
        .map(|(scores, trial)| Agreement {
            name: name.into(),
            trial: Some(trial),
            scores: scores.into_iter().collect(),
        })
        .collect_vec();
    let mut sums = Agreements::default();
    trials.iter().for_each(|own| sums.add(Agreement { trial: None, ..own.clone() }));
    let mut all = sums.means();
    all.iter_mut().for_each(|mean| mean.scores.extend(whole.clone()));
    [all, trials].concat()
}

/// Smoothing posteriors of a model of one subject. Only `joint` draws have a roughness, and tests over many trials at once.
pub fn of_draws(
    model: &Model,
    exact: &Sample,
    other: &Sample,
    truth: Option<&Sample>,
    joint: bool,
) -> Vec<Agreement> {
    let (names, half) = (Sample::names(model), exact.len() / 2);
    let sets = |column: usize| {
        let (exact, other) = (exact.0.get(&names[column])?, other.0.get(&names[column])?);
        Some([&exact[..half], &exact[half..], &other[..half.min(other.len())]])
    };
    let truth = |column: usize| Some(truth?.0.get(&names[column])?[0]);
    let (mut all, mut together) = (Vec::new(), Vec::new());
    for (column, own) in (0..model.unit_columns().len())
        .filter(|&column| !model.is_weight(column))
        .filter_map(|column| Some((column, sets(column)?)))
    {
        all.push(Agreement {
            name: names[column].clone(),
            trial: None,
            scores: [of_values(own, truth(column)), tested(&[own])].concat().into_iter().collect(),
        });
        together.push(own);
    }
    for (own, name) in model.path_names().enumerate() {
        let columns = model.path_columns(0, own);
        let Some(path) = columns.clone().map(sets).collect::<Option<Vec<_>>>() else { continue };
        let chosen = chosen_trials(path.len());
        let of_trial = |(trial, column): (usize, usize)| {
            [
                of_values(path[trial], truth(column)),
                if chosen.contains(&trial) { tested(&path[trial..=trial]) } else { Vec::new() },
            ]
            .concat()
        };
        let step = |set: usize| {
            mean(
                &path
                    .windows(2)
                    .flat_map(|pair| pair[0][set].iter().zip(pair[1][set]).map(|(a, b)| (a - b).abs()))
                    .collect_vec(),
            )
        };
        let some = chosen.iter().map(|&trial| path[trial]).collect_vec();
        let whole = joint.then(|| {
            [
                tested(&some),
                scored([Measure::Roughness], [0, 1, 2].map(step).each_ref(), |exact, other| [other / exact]),
            ]
            .concat()
        });
        all.extend(over_time(
            &format!("path.{name}"),
            columns.enumerate().map(of_trial),
            whole.unwrap_or_default(),
        ));
        together.extend(some);
    }
    all.extend((joint && together.len() > 1).then(|| Agreement {
        name: "joint".into(),
        trial: None,
        scores: tested(&together).into_iter().collect(),
    }));
    all
}

/// Filtering posteriors, as each path's figures on each trial: from two exact filters, and from the approximate one.
pub fn of_bands(
    model: &Model,
    bands: [&[Option<Vec<[f64; 4]>>]; 3],
    truth: Option<&Sample>,
) -> Vec<Agreement> {
    let names = Sample::names(model);
    let of_path = |(own, name): (usize, &str)| {
        let [Some(first), Some(second), Some(other)] = bands.map(|all| all.get(own)?.as_ref()) else {
            return Vec::new();
        };
        let truths = names[model.path_columns(0, own)].iter().map(|name| Some(truth?.0.get(name)?[0]));
        let trials = itertools::izip!(first, second, other, truths)
            .map(|(first, second, other, truth)| of_figures([first, second, other], truth));
        over_time(&format!("filtered.{name}"), trials, Vec::new())
    };
    model.path_names().enumerate().flat_map(of_path).collect()
}
