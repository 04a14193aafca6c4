//! Whole data sets simulated from a run's draws, or from the prior.

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::Outcome;
use crate::draws::Draws;
use crate::error::{Result, error};
use crate::math::elementary::{exponentiate, log_sum_exp};
use crate::math::random::{self, Key, Stream};
use crate::math::stats::{dot, total};
use crate::model::{Given, Model, Simulator, State, Trajectory};

/// A draw that takes a parameter out of its range has no density, so another is made, this many times at most.
const MOST_TRIES: usize = 200;
const PARTICLES: usize = 128;

/// Where the parameters of simulated subjects come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Origin {
    /// The run's own subjects, with their paths and hidden states.
    #[default]
    Posterior,
    /// New subjects from the fitted population.
    Population,
    /// New subjects from the prior.
    Prior,
}

pub struct Replicator<'a> {
    /// The model with all trials, and the one that the draws are of.
    model: &'a Model,
    fitted: &'a Model,
    /// Under walks, those that have the paths.
    draws: &'a Draws,
    origin: Origin,
    /// How many of each subject's trials were fitted.
    known: &'a [usize],
    simulators: Vec<Simulator<'a>>,
    /// Each subject's outcomes as they were recorded.
    recorded: Vec<Vec<Outcome>>,
}

/// Each held-out trial, predicted from the trials before it.
pub struct Foresight {
    /// For each subject and replicate, the held-out trials' outcomes.
    pub outcomes: Vec<Vec<Vec<Outcome>>>,
    /// For each subject, their summed log predictive density.
    pub log_densities: Vec<f64>,
    /// The fewest effective draws that any trial had.
    pub effective: f64,
}

impl<'a> Replicator<'a> {
    pub fn new(
        [model, fitted]: [&'a Model; 2],
        draws: &'a Draws,
        origin: Origin,
        known: &'a [usize],
    ) -> Self {
        let subjects = &model.trials.subjects;
        let simulators = subjects.par_iter().map(|own| Simulator::new(model, &own.rows)).collect();
        let recorded = subjects
            .iter()
            .map(|own| own.rows.iter().map(|&row| model.trials.recorded[row]).collect())
            .collect();
        Self { model, fitted, draws, origin, known, simulators, recorded }
    }

    /// A subject's paths in a draw, on their link scales.
    fn paths(&self, draw: usize, subject: usize) -> Vec<Vec<f64>> {
        let path = |(own, level): (usize, usize)| {
            let link = self.fitted.link_of(level);
            self.draws
                .part(draw, self.fitted.path_columns(subject, own))
                .into_iter()
                .map(|value| link.apply(value))
                .collect()
        };
        self.fitted.walks.levels().enumerate().map(path).collect()
    }

    fn simulate(
        &self,
        subject: usize,
        given: Given<'_>,
        paths: &[Vec<f64>],
        stream: &mut Stream,
    ) -> Result<Trajectory> {
        let given = Given { paths: &paths.iter().map(Vec::as_slice).collect_vec(), ..given };
        self.simulators[subject]
            .run(0..self.recorded[subject].len(), given, stream)
            .map_err(|row| self.model.out_of_range(row))
    }

    fn attempt(&self, draw: usize, key: Key) -> Result<Trajectory> {
        let (model, mut stream, row) =
            (self.model, key.stream(), self.draws.part(draw, 0..self.fitted.columns()));
        let state = match self.origin {
            Origin::Posterior => State { units: self.fitted.units_of(&row), ..State::default() },
            Origin::Population => model.draw_subjects(self.fitted.level_of(&row)?, key.branch(0))?,
            Origin::Prior => {
                model.in_order(model.draw_subjects(model.draw_level(&mut stream), key.branch(0))?)
            }
        };
        let of_subject = |(subject, recorded): (usize, &Vec<Outcome>)| {
            let (unit, known) = (model.unit_for(subject), self.known[subject]);
            let (vector, mut states, mut paths) = (&state.units[unit], Vec::new(), Vec::new());
            if self.origin == Origin::Posterior {
                paths = self.paths(draw, subject);
                model.carry_on(subject, vector, &mut paths, [known, 1], &mut stream);
                if model.layout.switches() && model.observation.abilities().density {
                    states = self.fitted.draw_states(
                        &self.fitted.units[unit].series[subject - unit],
                        vector,
                        &mut stream,
                    );
                    states.truncate(known);
                }
            } else if let Some(own) = state.paths.get(subject) {
                paths.extend(
                    own.iter()
                        .map(|path| path.values.clone())
                        .chain(model.walks.curves(vector, recorded.len())),
                );
            }
            // A re-simulation learns from its own outcomes, unless their rewards are not known.
            let seen = if known < recorded.len() || model.check_rewards().is_err() {
                &recorded[..known]
            } else {
                &[]
            };
            self.simulate(
                subject,
                Given { vector, states: &states, seen, ..Given::default() },
                &paths,
                &mut stream,
            )
        };
        Ok(model.by_row(self.recorded.iter().enumerate().map(of_subject).try_collect()?))
    }

    /// The draw of one of so many replicates.
    fn draw_for(&self, number: usize, count: usize) -> usize {
        number * self.draws.total() / count
    }

    pub fn replicate(&self, number: usize, count: usize, key: Key) -> Result<Trajectory> {
        let attempt = |attempt: usize| {
            self.attempt((self.draw_for(number, count) + attempt) % self.draws.total(), key.branch(attempt))
        };
        (0..MOST_TRIES)
            .map(attempt)
            .find_or_last(Result::is_ok)
            .unwrap_or_else(|| Err(error!("nothing was simulated")))
    }

    /// A subject's held-out trials under one draw: an outcome for each, and the log density of the real one.
    fn foresee_with(
        &self,
        draw: usize,
        subject: usize,
        stream: &mut Stream,
    ) -> Option<(Vec<Outcome>, Vec<f64>)> {
        let (model, known) = (self.model, self.known[subject]);
        let vector = &self
            .fitted
            .units_of(&self.draws.part(draw, 0..self.fitted.columns()))
            .swap_remove(model.unit_for(subject));
        let mut paths = self.paths(draw, subject);
        let (logs, states) = match model.walks.is_empty() {
            true => Some(model.foresee(subject, vector, stream))
                .map(|(logs, states)| (logs[known..].to_vec(), states))?,
            false => (model.carry_on(subject, vector, &mut paths, [known, PARTICLES], stream), Vec::new()),
        };
        let given = Given { vector, states: &states, seen: &self.recorded[subject], ..Given::default() };
        Some((self.simulate(subject, given, &paths, stream).ok()?.outcomes.split_off(known), logs))
    }

    /// Each draw is weighted by its subject's held-out trials so far, so the parameters learn from those too.
    pub fn foresee(&self, count: usize, key: Key) -> Result<Foresight> {
        let mut all = Foresight { outcomes: Vec::new(), log_densities: Vec::new(), effective: f64::INFINITY };
        for subject in 0..self.known.len() {
            let one = |number: usize| {
                self.foresee_with(
                    self.draw_for(number, count),
                    subject,
                    &mut key.branch(subject).branch(number).stream(),
                )
            };
            let islands: Vec<_> = (0..count).into_par_iter().filter_map(one).collect();
            let trials = islands
                .first()
                .ok_or_else(|| error!("every draw takes a parameter out of its range on a held-out trial"))?
                .0
                .len();
            let (mut logs, mut outcomes, mut sum, mut stream) =
                (vec![0.0; islands.len()], vec![Vec::new(); count], 0.0, key.branch(subject).stream());
            for trial in 0..trials {
                let mut weights = logs.clone();
                exponentiate(&mut weights);
                all.effective = all.effective.min(total(&weights).powi(2) / dot(&weights, &weights));
                outcomes
                    .iter_mut()
                    .zip(random::resample(&mut stream, &logs, count))
                    .for_each(|(own, at)| own.push(islands[at].0[trial]));
                let after = logs
                    .iter()
                    .zip(&islands)
                    .map(|(log, island)| (log + island.1[trial]).max(f64::NEG_INFINITY))
                    .collect_vec();
                sum += log_sum_exp(&after) - log_sum_exp(&logs);
                // A trial that no draw allows teaches nothing.
                logs = if log_sum_exp(&after).is_finite() { after } else { logs };
            }
            all.outcomes.push(outcomes);
            all.log_densities.push(sum);
        }
        Ok(all)
    }
}
