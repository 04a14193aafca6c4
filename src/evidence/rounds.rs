//! Weights, added in growing rounds until the error is small or the time is spent.

use std::time::{Duration, Instant};

use itertools::Itertools;
use rayon::prelude::*;

use super::estimators::{bridge, importance};
use super::result::{Estimator, Evidence, EvidenceOptions, FEWEST_EFFECTIVE};
use super::weights::Weights;
use crate::math::random::Key;
use crate::model::State;

const FIRST_ROUND: usize = 200;
const FIRST_COSTLY_ROUND: usize = 24;
/// Importance sampling gives way to the bridge if its weights still fail their check at this many.
const PATIENCE: usize = 400;
const MOST_WEIGHTS: usize = 200_000;

/// What the rounds aim at.
#[derive(Clone, Copy)]
pub struct Aim<'a> {
    /// The draws that the proposal has not seen.
    pub draws: &'a [State],
    pub options: &'a EvidenceOptions,
    pub deadline: Instant,
}

/// One estimate's log weights so far.
struct Rounds<'a> {
    weights: Weights<'a>,
    aim: Aim<'a>,
    key: Key,
    method: Estimator,
    proposed: Vec<f64>,
    /// For the bridge, those of the draws, by their index.
    posterior: Vec<(usize, f64)>,
    /// The most that one weight has taken, as the mean of a round.
    cost: Duration,
}

impl Rounds<'_> {
    fn count(&self) -> usize {
        self.proposed.len() + self.posterior.len()
    }

    fn add(&mut self) -> Evidence {
        let (Aim { draws, options, deadline }, weights, key) = (self.aim, &self.weights, self.key);
        let (started, before, done) = (Instant::now(), self.count(), self.proposed.len());
        let wanted =
            (done + done / 2).max(if weights.are_costly() { FIRST_COSTLY_ROUND } else { FIRST_ROUND });
        self.proposed
            .par_extend((done..wanted).into_par_iter().map(|index| weights.proposed(key.branch(index))));
        let mut evidence = Evidence::new(importance(&self.proposed), Estimator::Is2);
        let late = Instant::now() + 2 * started.elapsed() > deadline;
        if options.method.is_none()
            && !(weights.are_costly() || evidence.reliable)
            && (wanted >= PATIENCE || late || evidence.effective_size < FEWEST_EFFECTIVE / 3.0)
        {
            self.method = Estimator::Bridge;
        }
        if self.method == Estimator::Bridge {
            // Each stretch of this order is spread evenly over the chains.
            let order = (0..draws.len()).sorted_by_key(|index| index.reverse_bits());
            let fresh = order.take(wanted).skip(self.posterior.len()).collect_vec();
            let weigh =
                |index: usize| (index, weights.of_draw(&draws[index], key.named("posterior").branch(index)));
            self.posterior.par_extend(fresh.into_par_iter().map(weigh));
            self.posterior.sort_by_key(|own| own.0);
            let of_draws = self.posterior.iter().map(|own| own.1).collect_vec();
            evidence = Evidence::new(bridge(&self.proposed, &of_draws), self.method);
        }
        self.cost = self.cost.max(started.elapsed() / (self.count() - before) as u32);
        evidence
    }

    /// Whether an estimate needs another round, and there is time for it.
    fn goes_on(&self, evidence: &Evidence) -> bool {
        let (sides, most) =
            if self.method == Estimator::Bridge { (2, 4 * self.aim.draws.len()) } else { (1, MOST_WEIGHTS) };
        !(evidence.reliable && evidence.standard_error <= self.aim.options.standard_error)
            && self.proposed.len() < most
            && Instant::now() + self.cost * (self.proposed.len() / 2 * sides) as u32 <= self.aim.deadline
    }
}

impl<'a> Aim<'a> {
    fn begin(self, mut weights: Weights<'a>, key: Key) -> (Rounds<'a>, Evidence) {
        weights.calibrate(self.draws, self.deadline, key.named("pilot"));
        let (method, (proposed, posterior, cost)) =
            (self.options.method.unwrap_or(Estimator::Is2), Default::default());
        let mut rounds = Rounds { weights, aim: self, key, method, proposed, posterior, cost };
        let evidence = rounds.add();
        (rounds, evidence)
    }

    /// Several estimates that share the time. Each round goes to the one whose variance a further weight cuts most.
    pub fn estimate_each(self, all: impl Iterator<Item = (Weights<'a>, Key)>) -> Vec<Evidence> {
        let mut all = all.map(|(weights, key)| self.begin(weights, key)).collect_vec();
        let gain =
            |own: &(Rounds<'_>, Evidence)| own.1.standard_error.min(1.0).powi(2) / own.0.count() as f64;
        while let Some((rounds, evidence)) = all
            .iter_mut()
            .filter(|(rounds, evidence)| rounds.goes_on(evidence))
            .max_by(|a, b| gain(a).total_cmp(&gain(b)))
        {
            *evidence = rounds.add();
        }
        all.into_iter().map(|own| own.1).collect()
    }

    pub fn estimate(self, weights: Weights<'a>, key: Key) -> Evidence {
        self.estimate_each([(weights, key)].into_iter()).swap_remove(0)
    }
}
