//! Learning rules joined to their data, and what they have learned on each of a subject's trials.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexSet;
use itertools::Itertools;

use super::Model;
use super::coefficient::Regression;
use super::learning_spec::{Reward, RuleKind, RuleSpec};
use super::predictor::Predictor;
use super::scope::Scope;
use super::signal::{Learned, Past, Signal};
use crate::data::{self, Outcome, Setting, Trials};
use crate::dynamics::learning::Memory;
use crate::error::{Result, error, list};

/// The rate at which a learned column's usual size is measured.
const USUAL_RATE: f64 = 0.3;

#[derive(Debug, Clone)]
pub struct Rule {
    pub spec: RuleSpec,
    /// The input of an internal reference, or the reward of each response.
    pub target: Signal,
    /// What each response stands for on each row.
    pub options: Arc<Predictor>,
    count: usize,
    pub resets: Option<Arc<Predictor>>,
}

/// A value for each response, from a table that names every one.
fn by_response<'a, T>(trials: &Trials, entries: &'a [(Setting, T)]) -> Result<Vec<&'a T>> {
    let is = |key: &Setting, name: &String| data::code(&key.text) == data::code(name);
    if let Some((key, _)) = entries.iter().find(|(key, _)| !trials.responses.iter().any(|name| is(key, name)))
    {
        return Err(error!("`{}` is not a response", key.text)
            .at(&key.place)
            .suggest(&key.text, &trials.responses));
    }
    let own = |name| entries.iter().find(|(key, _)| is(key, name)).map(|(_, value)| value);
    let lack = || error!("this table needs an entry for each of {}", list(&trials.responses));
    trials.responses.iter().map(own).collect::<Option<_>>().ok_or_else(lack)
}

impl Rule {
    pub fn new(spec: &RuleSpec, scope: &Scope<'_>, trials: &Trials) -> Result<Self> {
        let (rows, mut keys) = (trials.table.len(), IndexSet::new());
        let (target, responses, items) = match &spec.kind {
            RuleKind::Reference { input } => (Signal::Known(scope.known(input, false)?), 1, Vec::new()),
            RuleKind::Delta { reward, options, .. } => {
                let target = match reward {
                    Reward::Earned(reward) => scope.reward(reward)?,
                    Reward::Offered(offers) => {
                        let offers =
                            by_response(trials, offers)?.into_iter().map(|own| scope.known(own, true));
                        let offers: Vec<_> = offers.try_collect()?;
                        let values = (0..rows).flat_map(|row| offers.iter().map(move |own| own.get(row, 0)));
                        Signal::Known(Predictor::covariate("", values.collect(), offers.len()).into())
                    }
                };
                let items = if options.is_empty() { Vec::new() } else { by_response(trials, options)? };
                (
                    target,
                    trials.responses.len(),
                    items.into_iter().map(|name| scope.factor(name)).try_collect()?,
                )
            }
        };
        let [by, resets] =
            [&spec.by, &spec.reset].map(|name| name.as_ref().map(|name| scope.factor(name)).transpose());
        let by = by?;
        let option = |(row, response): (usize, usize)| {
            let item = items
                .get(response)
                .map_or(response.to_string(), |own: &Arc<Predictor>| data::code(own.level(row)));
            keys.insert_full((by.as_ref().map(|by| by.get(row, 0) as usize), item)).0 as f64
        };
        let options = Predictor::covariate(
            "",
            (0..rows).cartesian_product(0..responses).map(option).collect(),
            responses,
        );
        Ok(Self { spec: spec.clone(), target, options: options.into(), count: keys.len(), resets: resets? })
    }

    /// Whether it learns from the responses.
    pub fn reacts(&self) -> bool {
        matches!(self.spec.kind, RuleKind::Delta { .. })
    }

    /// Whether the data say what a response that was not given would have earned.
    pub fn knows_all_rewards(&self) -> bool {
        !matches!(self.spec.kind, RuleKind::Delta { reward: Reward::Earned(_), .. })
            || self.target.names_outcomes()
    }
}

/// A rule at work.
struct Track<'a> {
    rule: &'a Rule,
    regression: Option<&'a Regression>,
    memory: Memory,
    /// The last pattern of the rule's parameter, and the rate there with its derivatives.
    pattern: Option<usize>,
    rate: Vec<f64>,
}

/// All rules, going through one subject's trials.
pub struct Learner<'a> {
    trials: &'a Trials,
    tracks: Vec<Track<'a>>,
    /// The rules' coefficients, and their values.
    coefficients: &'a [usize],
    values: &'a [f64],
    pub learned: Vec<Learned>,
    /// Whether a rule's parameter has left its range.
    pub has_strayed: bool,
}

impl<'a> Learner<'a> {
    /// With no regressions, every rule has a usual rate.
    fn with(
        trials: &'a Trials,
        rules: &'a [Rule],
        regressions: &'a [Regression],
        coefficients: &'a [usize],
        values: &'a [f64],
    ) -> Self {
        let track = |rule: &'a Rule| {
            let initial =
                if let RuleKind::Delta { initial, .. } = rule.spec.kind { Some(initial) } else { None };
            Track {
                rule,
                regression: regressions.iter().find(|own| own.parameter.name == rule.spec.parameter.name),
                memory: Memory::new(rule.count, values.len(), initial),
                pattern: None,
                rate: vec![USUAL_RATE; 1 + values.len()],
            }
        };
        let blank = |rule: &Rule| Learned {
            responses: rule.options.width,
            width: 1 + values.len(),
            entries: Vec::new(),
        };
        let (tracks, learned) = (rules.iter().map(track).collect(), rules.iter().map(blank).collect());
        Self { trials, tracks, coefficients, values, learned, has_strayed: false }
    }

    /// `values` are those of the model's rules' coefficients.
    pub fn new(model: &'a Model, values: &'a [f64]) -> Self {
        Self::with(&model.trials, &model.rules, &model.regressions, &model.rule_coefficients, values)
    }

    /// Notes the values with which the next trial begins.
    #[inline]
    pub fn begin(&mut self, rows: &[usize], trial: usize) {
        let row = rows[trial];
        for (Track { rule, regression, memory, pattern, rate }, learned) in
            self.tracks.iter_mut().zip(&mut self.learned)
        {
            if trial > 0
                && rule.resets.as_ref().is_some_and(|own| own.get(row, 0) != own.get(rows[trial - 1], 0))
            {
                memory.forget();
            }
            if let Some(regression) = regression.filter(|own| *pattern != Some(own.cases.get(row, 0))) {
                let own = &regression.patterns[*pattern.insert(regression.cases.get(row, 0))];
                rate[1..]
                    .iter_mut()
                    .zip(self.coefficients)
                    .for_each(|(weight, &at)| *weight = own.weight(at));
                let (value, slope) =
                    regression.link.invert(own.offset + crate::math::stats::dot(&rate[1..], self.values));
                self.has_strayed |= !regression.bounds.contains(value);
                let sign = if rule.reacts() { 1.0 } else { -1.0 };
                rate[1..].iter_mut().for_each(|weight| *weight *= sign * slope);
                rate[0] = if rule.reacts() { value } else { 1.0 - value };
            }
            if let (Signal::Known(input), false) = (&rule.target, rule.reacts()) {
                memory.learn(rule.options.get(row, 0) as usize, input.get(row, 0), rate);
            }
            for response in 0..learned.responses {
                learned
                    .entries
                    .extend(memory.entry(rule.options.get(row, response) as usize).iter().copied());
            }
        }
    }

    /// Learns from a trial's outcome, given each rule's reward. No response, or no reward, teaches nothing.
    #[inline]
    pub fn end(&mut self, row: usize, outcome: Outcome, reward: impl Fn(usize) -> f64) {
        for (at, own) in self.tracks.iter_mut().enumerate().filter(|(_, own)| own.rule.reacts()) {
            if let Some(response) = self.trials.choice(outcome).filter(|_| !reward(at).is_nan()) {
                own.memory.learn(own.rule.options.get(row, response) as usize, reward(at), &own.rate);
            }
        }
    }
}

/// Each rule's reward on some trials.
pub fn rewards(rules: &[Rule], past: &Past<'_>, trials: std::ops::Range<usize>) -> Vec<Vec<f64>> {
    let place = |trial: usize| (trial as u32, past.trials.choice(past.outcomes[trial]).unwrap_or(0) as u32);
    let places = trials.map(place).collect_vec();
    rules.iter().map(|rule| rule.target.at(past, &places, false).values).collect()
}

/// What one subject met and did.
#[derive(Debug)]
pub struct History {
    /// No other history has it.
    id: u64,
    rows: Vec<usize>,
    outcomes: Vec<Outcome>,
    rewards: Vec<Vec<f64>>,
}

impl History {
    pub fn new(trials: &Trials, rules: &[Rule], rows: &[usize], outcome: impl Fn(usize) -> Outcome) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let outcomes = rows.iter().map(|&row| outcome(row)).collect_vec();
        let rewards =
            rewards(rules, &Past { trials, rows, outcomes: &outcomes, learned: &[] }, 0..rows.len());
        Self { id: COUNT.fetch_add(1, Ordering::Relaxed), rows: rows.into(), outcomes, rewards }
    }

    fn teach(&self, mut learner: Learner<'_>) -> Option<Vec<Learned>> {
        learner
            .learned
            .iter_mut()
            .for_each(|own| own.entries.reserve(self.rows.len() * own.responses * own.width));
        for (trial, (&row, &outcome)) in self.rows.iter().zip(&self.outcomes).enumerate() {
            learner.begin(&self.rows, trial);
            learner.end(row, outcome, |rule| self.rewards[rule][trial]);
        }
        (!learner.has_strayed).then_some(learner.learned)
    }

    pub fn past<'a>(&'a self, trials: &'a Trials, learned: &'a [Learned]) -> Past<'a> {
        Past { trials, rows: &self.rows, outcomes: &self.outcomes, learned }
    }

    /// What the rules learn at these values of their coefficients, unless one is out of its range.
    ///
    /// Filters ask on every trial, and states and blocks each ask once, so a thread keeps its last answer.
    pub fn learned(&self, model: &Model, values: Vec<f64>) -> Option<Rc<Vec<Learned>>> {
        type Answer = ((u64, Vec<f64>), Option<Rc<Vec<Learned>>>);
        thread_local!(static LAST: RefCell<Option<Answer>> = const { RefCell::new(None) });
        if model.rules.is_empty() {
            return Some(Rc::default());
        }
        let question = (self.id, values);
        LAST.with_borrow_mut(|last| {
            last.take_if(|(asked, _)| *asked != question);
            let answer = || (question.clone(), self.teach(Learner::new(model, &question.1)).map(Rc::new));
            last.get_or_insert_with(answer).1.clone()
        })
    }
}

/// A signal's mean, mean square and largest size if responses were arbitrary. Default priors follow from these, and
/// so must not depend on the outcomes.
pub fn usual_size(signal: &Signal, trials: &Trials, rules: &[Rule]) -> [f64; 3] {
    let outcome = |row: usize| {
        let mixed = crc32fast::hash(&(row as u64).to_le_bytes()) as usize / 8;
        let number = 0.3 + 0.1 * (mixed % 7) as f64;
        (mixed / 7)
            .checked_rem(trials.responses.len())
            .map_or(Outcome::Value(4.0 * number), |response| Outcome::Response { response, rt: number })
    };
    let of_subject = |rows: &[usize]| {
        let history = History::new(trials, rules, rows, outcome);
        let learned = history.teach(Learner::with(trials, rules, &[], &[], &[])).unwrap_or_default();
        let places = (0..rows.len() as u32).map(|trial| (trial, 0)).collect_vec();
        signal.term(&history.past(trials, &learned), &places, false).values
    };
    let values = trials
        .subjects
        .iter()
        .flat_map(|own| of_subject(&own.rows))
        .filter(|own| own.is_finite())
        .collect_vec();
    let mean = |power: i32| values.iter().map(|value| value.powi(power)).sum::<f64>() / values.len() as f64;
    if mean(2) > 0.0 {
        [mean(1), mean(2), values.iter().fold(0.0, |most, own| own.abs().max(most))]
    } else {
        [0.0, 1.0, 1.0]
    }
}
