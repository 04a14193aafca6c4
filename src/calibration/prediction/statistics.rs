//! What is compared between observed and simulated data.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::discrepancy::Reference;
use super::groups::{Bins, Conditions, time_bins};
use crate::data::{Measure as Kind, Outcome, Stimulus};
use crate::diagnostics::Moments;
use crate::error::Result;
use crate::math::interval::Interval;
use crate::math::stats::{mean, quantile, sorted, total};
use crate::model::{Model, Trajectory};

const QUANTILES: [f64; 5] = [0.1, 0.3, 0.5, 0.7, 0.9];
const DENSITY_BINS: usize = 36;
const LAGS: usize = 20;
const MOST_COVARIATES: usize = 4;
const NONE: usize = usize::MAX;

/// One statistic of some trials, as it was observed and as it is predicted.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `accuracy`, `share`, `omissions`, `mean`, a quantile such as `q10`, `density`, `autocorrelation`, `mmd` or `mmd_floor`.
    pub statistic: &'static str,
    /// The subject, unless it is over all.
    pub subject: Option<String>,
    /// The condition, unless it is over all.
    pub condition: Option<String>,
    /// The hidden state, if it is of one.
    pub state: Option<usize>,
    /// The response, or `correct` or `error`, unless it is over all.
    pub response: Option<String>,
    /// What it is a function of: `trial`, `rt`, `lag` or a covariate.
    pub against: Option<String>,
    /// The value of that.
    pub at: Option<f64>,
    /// In the data.
    pub observed: Option<f64>,
    /// Over the simulated data sets that have it.
    pub predicted: Option<Moments>,
}

#[derive(Debug, Clone, Copy)]
enum Measure {
    /// The share of a class among the trials that have one, or of a response among all.
    Class(usize),
    Response(usize),
    Omissions,
    Mean,
    /// Of a class, or of all responses; and the place among the quantiles.
    Quantile(Option<usize>, usize),
    /// In each bin.
    Density(Option<usize>),
}

/// Groups of trials, and what is measured on each.
struct Layer {
    /// Empty if the groups are the hidden states.
    of_row: Vec<usize>,
    groups: usize,
    measures: Vec<Measure>,
}

/// A group's numbers in rising order, all together and then class by class, and its counts of responses and then omissions.
#[derive(Clone)]
struct Bucket {
    numbers: Vec<Vec<f64>>,
    counts: Vec<f64>,
}

pub struct Statistics<'a> {
    model: &'a Model,
    /// Whether the classes are `correct` and `error`, and not the responses.
    is_judged: bool,
    classes: usize,
    range: (Interval, usize),
    layers: Vec<Layer>,
    /// Each subject's rows that are judged, and its reference.
    subjects: Vec<(&'a [usize], Option<Reference>)>,
    /// The trials that were fitted, but have no outcome to compare.
    hidden: Vec<bool>,
    labels: Vec<Check>,
}

impl<'a> Statistics<'a> {
    /// Only each subject's `judged` trials count, except over time.
    pub fn new(
        model: &'a Model,
        judged: &[Range<usize>],
        conditions: &Conditions,
        against: &[String],
    ) -> Result<Self> {
        let (trials, rows) = (&model.trials, model.trials.table.len());
        let is_judged =
            2 * trials.stimuli.iter().filter(|own| matches!(own, Stimulus::Response(_))).count() > rows;
        let numbers = |rows: &mut dyn Iterator<Item = usize>| {
            sorted(
                rows.filter_map(|row| trials.outcomes[row].number()).filter(|own| own.is_finite()).collect(),
            )
        };
        let (mut subject_of, mut is_counted, mut hidden) =
            (vec![0; rows], vec![false; rows], vec![false; rows]);
        let mut subjects = Vec::new();
        for (at, (subject, judged)) in trials.subjects.iter().zip(judged).enumerate() {
            let own = &subject.rows[judged.clone()];
            let has_outcomes = own.iter().any(|&row| trials.outcomes[row] != Outcome::Missing);
            subject.rows.iter().for_each(|&row| {
                (subject_of[row], hidden[row]) = (at, trials.outcomes[row] == Outcome::Missing)
            });
            own.iter().for_each(|&row| (is_counted[row], hidden[row]) = (true, hidden[row] && has_outcomes));
            subjects.push((own, Reference::new(&numbers(&mut own.iter().copied()))));
        }
        let range = density_range(&numbers(&mut (0..rows)), model.observation.structure().measure());
        let classes = if is_judged { 2 } else { trials.responses.len() };
        let mut own = Self {
            model,
            is_judged,
            classes,
            range,
            layers: Vec::new(),
            subjects,
            hidden,
            labels: Vec::new(),
        };
        own.plan(conditions, against, &subject_of, &is_counted)?;
        Ok(own)
    }

    fn plan(
        &mut self,
        conditions: &Conditions,
        against: &[String],
        subject_of: &[usize],
        is_counted: &[bool],
    ) -> Result<()> {
        let (model, trials) = (self.model, &self.model.trials);
        let classes = if self.classes == 0 { vec![None] } else { (0..self.classes).map(Some).collect() };
        let responses = (0..trials.responses.len())
            .take(if trials.responses.len() == 2 { 1 } else { usize::MAX })
            .map(Measure::Response)
            .collect_vec();
        let omissions = (model.observation.abilities().omissions).then_some(Measure::Omissions);
        let shares = if self.is_judged { vec![Measure::Class(0)] } else { responses.clone() }
            .into_iter()
            .chain(omissions)
            .collect_vec();
        let quantiles = classes
            .iter()
            .cartesian_product(0..QUANTILES.len())
            .map(|(&class, at)| Measure::Quantile(class, at));
        let (spread, densities) = (
            shares.iter().copied().chain(quantiles).collect_vec(),
            classes.iter().map(|&own| Measure::Density(own)).collect_vec(),
        );
        let course =
            [&shares[..], &[Measure::Mean], &[0, 2, 4].map(|at| Measure::Quantile(None, at))].concat();

        let by_condition = Axis::new(
            &conditions.of_row,
            conditions.names.iter().map(|name| Check {
                condition: Some(name.clone()).filter(|own| !own.is_empty()),
                ..Check::default()
            }),
        );
        let by_subject = Axis::new(
            subject_of,
            trials.subjects.iter().map(|own| Check { subject: Some(own.id.clone()), ..Check::default() }),
        );
        let by_bins = |name: &str, bins: Bins| {
            Axis::new(
                &bins.of_row,
                bins.centres.iter().map(|&at| Check {
                    against: Some(name.into()),
                    at: Some(at),
                    ..Check::default()
                }),
            )
        };
        let all = vec![true; is_counted.len()];
        self.add(&[&by_condition], is_counted, [&spread[..], &densities].concat());
        self.add(&[&by_subject, &by_condition], is_counted, spread);
        self.add(&[&by_subject], is_counted, densities.clone());
        let coarse = by_bins("trial", time_bins(model, 24, (20 / trials.subjects.len()).max(2)));
        self.add(&[&coarse], &all, course.clone());
        if conditions.names.len() > 1 {
            self.add(&[&by_condition, &coarse], &all, course.clone());
        }
        let fine = by_bins(
            "trial",
            time_bins(
                model,
                (1200 / trials.subjects.len()).clamp(8, 100),
                10 * conditions.names.len().min(3),
            ),
        );
        self.add(&[&by_subject, &by_condition, &fine], &all, course[..=shares.len()].into());
        let usual = model
            .predictors
            .iter()
            .filter(|own| own.1.is_none() && own.0 != "direction" && against.is_empty())
            .map(|own| &own.0);
        let usual = usual.filter_map(|name| Some((name, model.covariate(name).ok()?))).take(MOST_COVARIATES);
        let asked: Vec<_> =
            against.iter().map(|name| model.covariate(name).map(|values| (name, values))).try_collect()?;
        for (name, values) in asked.into_iter().chain(usual).filter(|(name, _)| *name != "trial") {
            self.add(
                &[&by_condition, &by_bins(name, Bins::of_covariate(&values))],
                is_counted,
                [&responses[..], &[Measure::Quantile(None, 2)]].concat(),
            );
        }
        if model.layout.switches() {
            self.label(
                (1..=model.layout.states()).map(|state| Check { state: Some(state), ..Check::default() }),
                &densities,
            );
            self.layers.push(Layer {
                of_row: Vec::new(),
                groups: model.layout.states(),
                measures: densities,
            });
        }
        let lag = |lag: usize| Check {
            statistic: "autocorrelation",
            against: Some("lag".into()),
            at: Some(lag as f64),
            ..Check::default()
        };
        self.labels.extend((1..=LAGS).map(lag));
        let subjects = trials
            .subjects
            .iter()
            .map(|own| Some(own.id.clone()))
            .chain([None])
            .cartesian_product(["mmd", "mmd_floor"]);
        self.labels.extend(subjects.map(|(subject, statistic)| Check {
            statistic,
            subject,
            ..Check::default()
        }));
        Ok(())
    }

    /// Adds the combinations of some axes that the counted rows have.
    fn add(&mut self, axes: &[&Axis], is_counted: &[bool], measures: Vec<Measure>) {
        let key = |row: usize| axes.iter().fold(0, |key, axis| key * axis.labels.len() + axis.of_row[row]);
        let firsts = is_counted
            .iter()
            .positions(|&own| own)
            .unique_by(|&row| key(row))
            .sorted_by_key(|&row| key(row))
            .collect_vec();
        let keys = firsts.iter().map(|&row| key(row)).collect_vec();
        let of_row = (0..is_counted.len())
            .map(|row| keys.binary_search(&key(row)).ok().filter(|_| is_counted[row]).unwrap_or(NONE))
            .collect();
        let label = |&row: &usize| {
            axes.iter().map(|axis| axis.labels[axis.of_row[row]].clone()).fold(Check::default(), |a, b| {
                Check {
                    subject: a.subject.or(b.subject),
                    condition: a.condition.or(b.condition),
                    against: a.against.or(b.against),
                    at: a.at.or(b.at),
                    ..a
                }
            })
        };
        self.label(firsts.iter().map(label), &measures);
        self.layers.push(Layer { of_row, groups: keys.len(), measures });
    }

    fn label(&mut self, groups: impl Iterator<Item = Check>, measures: &[Measure]) {
        let (responses, (range, bins)) = (&self.model.trials.responses, self.range);
        let class = |own: Option<usize>| {
            own.map(|at| if self.is_judged { ["correct", "error"][at].into() } else { responses[at].clone() })
        };
        for (group, &measure) in
            groups.flat_map(|group| measures.iter().map(move |measure| (group.clone(), measure)))
        {
            let (statistic, response) = match measure {
                Measure::Class(_) => ("accuracy", None),
                Measure::Response(at) => ("share", Some(responses[at].clone())),
                Measure::Omissions => ("omissions", None),
                Measure::Mean => ("mean", None),
                Measure::Quantile(own, at) => (["q10", "q30", "q50", "q70", "q90"][at], class(own)),
                Measure::Density(own) => ("density", class(own)),
            };
            let own = Check { statistic, response, ..group };
            match measure {
                Measure::Density(_) => self.labels.extend((0..bins).map(|bin| Check {
                    against: Some("rt".into()),
                    at: Some(range.at((bin as f64 + 0.5) / bins as f64)),
                    ..own.clone()
                })),
                _ => self.labels.push(own),
            }
        }
    }

    /// The number of statistics.
    pub fn count(&self) -> usize {
        self.labels.len()
    }

    /// Every statistic of one data set. It is NaN where there is none.
    pub fn measure(&self, data: &Trajectory) -> Vec<f32> {
        let (trials, mut values) = (&self.model.trials, Vec::with_capacity(self.count()));
        let mut order = (0..self.hidden.len())
            .filter(|&row| !self.hidden[row])
            .filter_map(|row| Some((data.outcomes[row].number()?, row)))
            .collect_vec();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let describe = |&(number, row): &(f64, usize)| {
            let outcome = data.outcomes[row];
            let class = if self.is_judged {
                trials.is_right(row, outcome).map(|hit| usize::from(!hit))
            } else {
                outcome.response()
            };
            (number, row, class, outcome.response().unwrap_or(trials.responses.len()))
        };
        let order = order.iter().map(describe).collect_vec();
        let mut buckets = Vec::new();
        for layer in &self.layers {
            buckets.resize(
                buckets.len().max(layer.groups),
                Bucket { numbers: vec![Vec::new(); 1 + self.classes], counts: Vec::new() },
            );
            for bucket in &mut buckets[..layer.groups] {
                bucket.numbers.iter_mut().for_each(Vec::clear);
                bucket.counts.clear();
                bucket.counts.resize(trials.responses.len() + 1 + self.classes, 0.0);
            }
            let of_row = if layer.of_row.is_empty() { &data.states } else { &layer.of_row };
            for &(number, row, class, response) in &order {
                let Some(bucket) = of_row.get(row).and_then(|&group| buckets.get_mut(group)) else {
                    continue;
                };
                bucket.counts[response] += 1.0;
                class.into_iter().for_each(|class| bucket.counts[trials.responses.len() + 1 + class] += 1.0);
                if number.is_finite() {
                    bucket.numbers[0].push(number);
                    class.into_iter().for_each(|class| bucket.numbers[1 + class].push(number));
                }
            }
            for (bucket, &measure) in buckets[..layer.groups].iter().cartesian_product(&layer.measures) {
                self.read(bucket, measure, &mut values);
            }
        }
        self.of_subjects(data, &mut values);
        values.into_iter().map(|value| value as f32).collect()
    }

    fn read(&self, bucket: &Bucket, measure: Measure, values: &mut Vec<f64>) {
        let (numbers, (range, bins)) =
            (|class: Option<usize>| &bucket.numbers[class.map_or(0, |own| own + 1)], self.range);
        let (outcomes, classes) = bucket.counts.split_at(bucket.counts.len() - self.classes);
        match measure {
            Measure::Class(own) => values.push(classes[own] / total(classes)),
            Measure::Response(own) => values.push(outcomes[own] / total(outcomes)),
            Measure::Omissions => values.push(outcomes[outcomes.len() - 1] / total(outcomes)),
            Measure::Mean => values.push(mean(numbers(None))),
            Measure::Quantile(class, at) => values
                .push(numbers(class).first().map_or(f64::NAN, |_| quantile(numbers(class), QUANTILES[at]))),
            Measure::Density(class) => {
                let below = (0..=bins).map(|edge| {
                    numbers(class).partition_point(|&own| own < range.at(edge as f64 / bins as f64))
                });
                values.extend(
                    below
                        .tuple_windows()
                        .map(|(low, high)| ((high - low) * bins) as f64 / (range.width() * total(outcomes))),
                );
            }
        }
    }

    /// The mean autocorrelations, and each subject's discrepancies with their means.
    fn of_subjects(&self, data: &Trajectory, values: &mut Vec<f64>) {
        let (mut correlations, mut discrepancies) = (vec![Vec::new(); LAGS], Vec::new());
        for (rows, reference) in &self.subjects {
            let number =
                |&row: &usize| data.outcomes[row].number().filter(|own| own.is_finite() && !self.hidden[row]);
            let (series, numbers) =
                (rows.iter().map(number).collect_vec(), rows.iter().filter_map(number).collect_vec());
            let centre = mean(&numbers);
            let deviations = nalgebra::DVector::from_iterator(
                series.len(),
                series.iter().map(|own| own.map_or(0.0, |own| own - centre)),
            );
            let product = |lag: usize| {
                deviations.rows(lag, series.len() - lag).dot(&deviations.rows(0, series.len() - lag))
            };
            let square = product(0);
            (1..series.len())
                .zip(&mut correlations)
                .filter(|_| square > 0.0)
                .for_each(|(lag, own)| own.push(product(lag) / square));
            discrepancies.push(reference.as_ref().map_or([f64::NAN; 2], |own| own.discrepancies(&numbers)));
        }
        let means = [0, 1].map(|at| {
            mean(&discrepancies.iter().map(|own| own[at]).filter(|own| own.is_finite()).collect_vec())
        });
        values.extend(
            correlations.iter().map(|own| mean(own)).chain(discrepancies.into_iter().flatten()).chain(means),
        );
    }

    /// Each statistic of the data beside those of some replicates.
    pub fn checks(&self, replicates: &[Vec<f32>]) -> Vec<Check> {
        let observed =
            self.measure(&Trajectory { outcomes: self.model.trials.outcomes.clone(), states: Vec::new() });
        let check = |(at, label): (usize, &Check)| {
            let values =
                replicates.iter().map(|own| f64::from(own[at])).filter(|own| own.is_finite()).collect_vec();
            let observed = Some(f64::from(observed[at]))
                .filter(|own| own.is_finite() && !label.statistic.starts_with("mmd"));
            Check { observed, predicted: (!values.is_empty()).then(|| Moments::of(values)), ..label.clone() }
        };
        self.labels
            .par_iter()
            .enumerate()
            .map(check)
            .filter(|own| own.observed.is_some() || own.predicted.is_some())
            .collect()
    }
}

/// One way to sort rows, with what each group is called.
struct Axis {
    of_row: Vec<usize>,
    labels: Vec<Check>,
}

impl Axis {
    fn new(of_row: &[usize], labels: impl Iterator<Item = Check>) -> Self {
        Self { of_row: of_row.into(), labels: labels.collect() }
    }
}

/// The range and the number of the bins of a density, for some sorted numbers. Whole numbers are in their middles.
fn density_range(numbers: &[f64], kind: Option<Kind>) -> (Interval, usize) {
    let [low, high] = [0.0, 0.99].map(|share| numbers.first().map_or(share, |_| quantile(numbers, share)));
    if matches!(kind, Some(Kind::Count | Kind::Binary)) {
        let (first, width) =
            ((low - 1.0).max(0.0).floor() - 0.5, ((high - low + 3.0) / DENSITY_BINS as f64).ceil());
        let bins = ((high + 1.5 - first) / width).ceil();
        return (Interval::new(first, first + bins * width), bins as usize);
    }
    let margin = 0.06 * (high - low).max(1e-9 * high.abs()).max(1e-9);
    (
        Interval::new(if kind.is_none() { (low - margin).max(0.0) } else { low - margin }, high + margin),
        DENSITY_BINS,
    )
}
