//! Drawing hidden states and outcomes along a sequence of rows, given the parameters.

use std::ops::Range;

use itertools::Itertools;

use super::learning::{Learner, rewards};
use super::signal::Past;
use super::timeline::{Timeline, View};
use super::{Model, Operand};
use crate::data::Outcome;
use crate::error::{Result, error};
use crate::math::random::Stream;

/// The outcome and the hidden state of each trial.
#[derive(Debug, Clone, Default)]
pub struct Trajectory {
    pub outcomes: Vec<Outcome>,
    pub states: Vec<usize>,
}

/// What is given of one subject.
#[derive(Clone, Copy, Default)]
pub struct Given<'a> {
    pub vector: &'a [f64],
    /// The values of each path, on its link scale.
    pub paths: &'a [&'a [f64]],
    /// The states of the first so many trials.
    pub states: &'a [usize],
    /// The outcomes of the first so many trials. They, and not the simulated ones, bear on later trials.
    pub seen: &'a [Outcome],
    /// In rising order, trials whose outcomes are lost.
    pub gaps: &'a [usize],
}

/// Simulates stretches of one sequence of a table's rows.
pub struct Simulator<'a> {
    model: &'a Model,
    rows: Vec<usize>,
    /// The ordinary trials, and then those of any guessing state.
    timelines: Vec<Timeline>,
    stays: Option<Timeline>,
}

impl<'a> Simulator<'a> {
    pub fn new(model: &'a Model, rows: &[usize]) -> Self {
        let trials =
            rows.iter().enumerate().map(|(number, &row)| (number, row, Outcome::Missing)).collect_vec();
        Self {
            model,
            rows: rows.into(),
            timelines: model.timelines(&trials, None),
            stays: model.stays(&trials, None),
        }
    }

    /// The error is the row of a trial on which a parameter is out of its range.
    pub fn run(
        &self,
        stretch: Range<usize>,
        given: Given<'_>,
        stream: &mut Stream,
    ) -> Result<Trajectory, usize> {
        let (model, rows) = (self.model, &self.rows[stretch.clone()]);
        let values =
            model.rule_coefficients.iter().map(|&at| given.vector[model.layout.maps[0][at]]).collect_vec();
        let (mut learner, mut known) = (Learner::new(model, &values), given.seen.to_vec());
        let mut done = Trajectory { states: given.states.to_vec(), ..Trajectory::default() };
        let (free, chain) = (
            given.seen.len().min(rows.len()),
            model.layout.switches().then(|| model.transitions(given.vector)),
        );
        while done.outcomes.len() < rows.len() {
            // Trials go one at a time only where they hang on outcomes that are yet to be drawn.
            let first = done.outcomes.len();
            let part = first..if model.reacts() { free.max(first + 1) } else { rows.len() };
            let teach = |learner: &mut Learner<'_>, known: &[Outcome], trial: usize| {
                let past = Past { trials: &model.trials, rows, outcomes: known, learned: &[] };
                let rewards = rewards(&model.rules, &past, trial..trial + 1);
                learner.end(rows[trial], known[trial], |rule| rewards[rule][0]);
            };
            for trial in part.clone().filter(|_| !model.rules.is_empty()) {
                if trial > 0 && model.rules.iter().any(|rule| rule.reacts()) {
                    teach(&mut learner, &known, trial - 1);
                }
                learner.begin(rows, trial);
            }
            if learner.has_strayed {
                return Err(rows[first]);
            }
            let past = Past { trials: &model.trials, rows, outcomes: &known, learned: &learner.learned };
            let view = View {
                trials: stretch.start + part.start..stretch.start + part.end,
                origin: stretch.start,
                past: &past,
            };
            if let Some(chain) = &chain {
                let of_state = |state: usize| {
                    self.stays
                        .iter()
                        .flat_map(|own| {
                            own.first_column(model, &view, &model.operands_in(given.vector, state))
                        })
                        .collect_vec()
                };
                let odds = (0..model.layout.states()).flat_map(of_state).collect_vec();
                for trial in done.states.len()..part.end {
                    let from = done.states.last().copied().unwrap_or_else(|| chain.any_state(stream));
                    let factor = odds.get(from * part.len() + trial - first).copied().unwrap_or(1.0);
                    done.states.push(chain.step(from, factor, stream));
                }
            }
            let mut outcomes =
                self.outcomes(&view, given, &done.states, stream).map_err(|lane| rows[first + lane])?;
            given
                .gaps
                .iter()
                .filter(|gap| part.contains(gap))
                .for_each(|gap| outcomes[gap - first] = Outcome::Missing);
            known.extend(outcomes.iter().skip(known.len() - first));
            done.outcomes.extend(outcomes);
        }
        Ok(done)
    }

    fn outcomes(
        &self,
        view: &View<'_>,
        given: Given<'_>,
        states: &[usize],
        stream: &mut Stream,
    ) -> Result<Vec<Outcome>, usize> {
        let (model, part) = (self.model, view.trials.start - view.origin..view.trials.end - view.origin);
        let map_of = |trial: usize| {
            &model.layout.maps
                [states.get(trial).copied().unwrap_or_else(|| model.block_of(view.past.rows[trial]))]
        };
        let changes = |coefficient: usize| {
            model.layout.maps.iter().any(|map| map[coefficient] != model.layout.maps[0][coefficient])
        };
        let along = |at: usize| {
            part.clone().filter(|_| changes(at)).map(|trial| given.vector[map_of(trial)[at]]).collect_vec()
        };
        let changing = (0..model.coefficients.len()).map(along).collect_vec();
        let operand = |(at, values): (usize, &'_ Vec<f64>)| match model.walks.path_of(at) {
            Some(path) => Operand::Many(&given.paths[path][part.clone()]),
            None if values.is_empty() => Operand::One(given.vector[model.layout.maps[0][at]]),
            None => Operand::Many(&changing[at]),
        };
        let operands = changing.iter().enumerate().map(operand).collect_vec();
        let mut outcomes = self.timelines[0].simulate(model, view, &operands, stream);
        if let Some(guesses) = self.timelines.get(1).map(|own| own.simulate(model, view, &operands, stream)) {
            let is_guess = states[part].iter().map(|&state| state + 1 == model.layout.states()).collect_vec();
            crate::math::stats::blend(&mut outcomes, &guesses, &is_guess);
        }
        let failed = |outcome: &Outcome| match outcome {
            Outcome::Omission => !model.observation.abilities().omissions,
            _ => !outcome.number().is_some_and(f64::is_finite),
        };
        outcomes.iter().position(failed).map_or(Ok(outcomes), Err)
    }
}

impl Model {
    /// Refuses a model whose subjects could not be given their rewards.
    pub(crate) fn check_rewards(&self) -> Result<()> {
        self.rules.iter().find(|rule| !rule.knows_all_rewards()).map_or(Ok(()), |rule| {
            Err(error!("the data say only what the response that was given earned, so other responses cannot be simulated")
                .at(&rule.spec.name.place)
                .help("give each response's reward, as in `reward = { left = \"pay_left\", right = \"pay_right\" }`, or one that follows from the outcome, as in `reward = \"correct\"`"))
        })
    }

    pub(crate) fn out_of_range(&self, row: usize) -> crate::error::Error {
        error!("these values take a parameter out of its range on this trial")
            .at(self.trials.table.place(row))
            .help("use a link that keeps it in range, narrower priors, or other values")
    }
}
