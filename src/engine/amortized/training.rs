//! Training on fresh simulations, for a time or for a number of steps.

use std::time::Instant;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::familiar::{Digest, Familiar};
use super::inputs::{Bulk, Coding, Design};
use super::layers::{self, Hints};
use super::lesson::{Lesson, Teacher};
use super::loss::Batch;
use super::plan::{Plan, Scales};
use super::{Card, Network, Taught, Training};
use crate::engine::{Engine, Monitor, Progress, Stage};
use crate::error::{Result, error};
use crate::math::random::{Key, Stream};
use crate::model::Model;
use crate::neural::{Matrix, Optimizer, Room, Tape};
use crate::store::Journal;

const MOST_TRIALS: usize = 20_000;
const MOST_MODELS: usize = 32;
const MOST_PARAMETERS: usize = 1000;
const DEFAULT_MINUTES: f64 = 5.0;
/// The members of an ensemble, and the shards of a batch when their number must not depend on the threads.
const MEMBERS: usize = 4;
const FIXED_SHARDS: usize = 4;
/// The series from which the scales are taken, and those that show what is familiar.
const PILOT: usize = 256;
const FAMILIAR: usize = 3000;
/// A shard has about this many trials.
const SHARD: usize = 1600;
/// An estimator begins on series of this many trials, which teach most for their cost. They grow to their full length
/// over this share of the training.
const FIRST_LENGTH: f64 = 128.0;
const GROWING: f64 = 0.65;
/// The largest learning rate, times the root of the width.
const RATE: f64 = 0.064;
const WARM_UP: f64 = 0.02;
/// The held-out loss is taken this many times.
const CHECKS: f64 = 20.0;

/// The settings of training. The defaults need no tuning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainOptions {
    /// The time to train for; by default five minutes.
    pub minutes: Option<f64>,
    /// A number of steps, in place of a time. One seed then gives the same network on any number of threads.
    pub steps: Option<usize>,
    /// The most trials of a series; by default those of the design's longest subject.
    pub trials: Option<usize>,
    /// The fewest; by default 80% of `trials`, or of those of the shortest subject.
    pub shortest: Option<usize>,
    /// The seed.
    pub seed: u64,
    /// By default, all cores.
    pub threads: Option<usize>,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self { minutes: None, steps: None, trials: None, shortest: None, seed: 1, threads: None }
    }
}

impl TrainOptions {
    /// The fewest and the most trials of a series, if the options and the models can be trained on.
    fn check(&self, models: &[&Model]) -> Result<[usize; 2]> {
        let Some(first) = models.first().filter(|_| models.len() <= MOST_MODELS) else {
            return Err(error!("a network takes from 1 to {MOST_MODELS} models"));
        };
        models.iter().try_for_each(|model| model.check_unpooled().and(model.check_rewards()))?;
        let lengths = first.trials.subjects.iter().map(|subject| subject.rows.len()).minmax().into_option();
        let (least, most) = self.trials.map(|trials| (trials, trials)).or(lengths).unwrap_or_default();
        let fewest = self.shortest.unwrap_or(least - least / 5);
        let outcomes = |model: &Model| {
            (model.observation.structure().measure(), model.trials.responses.clone(), model.response_ranks())
        };
        let fault = match (self.minutes, self.steps) {
            (Some(_), Some(_)) => "give `minutes` or `steps`, not both".into(),
            (Some(minutes), _) if !(minutes > 0.0 && minutes <= 1e6) => {
                "`minutes` must be above zero and at most a million".into()
            }
            (_, Some(0)) => "`steps` must be at least 1".into(),
            _ if !(1..=MOST_TRIALS).contains(&most) => {
                format!("a network takes from 1 to {MOST_TRIALS} trials of a subject")
            }
            _ if !(1..=most).contains(&fewest) => format!("`shortest` must be from 1 to {most}"),
            _ if models.iter().any(|model| model.layout.size() > MOST_PARAMETERS) => {
                format!("a network takes at most {MOST_PARAMETERS} parameters")
            }
            _ if models.iter().any(|model| outcomes(model) != outcomes(first)) => {
                "the models must read the same responses, in the same order, to be told apart".into()
            }
            _ => return Ok([fewest, most]),
        };
        Err(crate::error::Error::new(fault))
    }
}

/// How much one step takes on.
struct Size {
    width: usize,
    /// The shards of each member's batch, and the fewest series of each.
    shards: usize,
    fewest: usize,
}

impl Size {
    /// A small network learns more than a large one in a short time.
    fn new(options: &TrainOptions, members: usize, trials: usize) -> Self {
        let threads = rayon::current_num_threads();
        let shards = options.steps.map_or(threads, |_| FIXED_SHARDS).div_ceil(members);
        let seconds = options
            .steps
            .map_or(60.0 * options.minutes.unwrap_or(DEFAULT_MINUTES) * threads as f64, |steps| {
                0.05 * steps as f64
            });
        let effort = seconds / (members as f64 * (trials as f64 / 400.0).max(1.0));
        let width =
            [(60.0, 32), (500.0, 48), (5000.0, 64)].iter().find(|own| effort < own.0).map_or(96, |own| own.1);
        Self { width, shards, fewest: if members > 1 { 16 } else { 4 } }
    }

    /// The series of a shard, if they have up to so many trials.
    fn series(&self, trials: usize) -> usize {
        (SHARD / trials).max(self.fewest).min(4 * MOST_TRIALS / trials).min(64)
    }
}

/// What the shards share.
struct Course<'a> {
    plans: Vec<Plan<'a>>,
    coding: &'a Coding,
    design: Design,
}

impl Course<'_> {
    /// The loss. With `gradients`, its gradient is added to them.
    fn learn(
        &self,
        weights: &[Matrix],
        lessons: &[Lesson<'_>],
        room: &mut Room,
        gradients: Option<&mut [Matrix]>,
        stream: &mut Stream,
    ) -> f64 {
        let batch = Batch { plans: &self.plans, lessons };
        let (series, plan) = (batch.series(), &self.plans[0]);
        let inputs = self.coding.inputs(&self.design, &series, room);
        let mut tape = Tape::new(weights, room, gradients.is_some());
        let reading = layers::read(&mut tape, inputs, lessons.len());
        let hints = (!plan.classifies()).then(|| Hints::new(plan, tape.value(reading.marginals), &series));
        let loss = batch.loss(&mut tape, reading, hints.as_ref(), stream);
        gradients.into_iter().zip([tape]).for_each(|(gradients, tape)| tape.backward(gradients));
        loss
    }
}

/// Where training stands between two steps.
#[derive(Serialize, Deserialize)]
pub struct Schooling {
    network: Network,
    /// One for each member.
    optimizers: Vec<Optimizer>,
    /// The seconds before the first step.
    begun: f64,
    /// The number of the last check of the held-out loss.
    checked: f64,
}

/// All that is known of a network before it learns.
pub(super) fn card(
    named: &[(String, &Model)],
    teacher: &Teacher<'_>,
    trials: [usize; 2],
    key: Key,
) -> Result<Card> {
    let models = named.iter().map(|own| own.1).collect_vec();
    let lessons = |key: Key, count: usize| {
        let mut stream = key.stream();
        teacher.lessons(count, teacher.length(&mut stream), &mut stream)
    };
    let pilot = lessons(key.named("pilot"), PILOT * models.len().min(4))?;
    let numbers = pilot
        .iter()
        .flat_map(|own| own.truth.outcomes.iter().step_by(1 + trials[1] / 16))
        .filter_map(|outcome| outcome.number());
    let coding = Coding::new(&models, Bulk::of(numbers));
    let (design, key) = (coding.design(&models)?, key.named("familiar"));
    let digest = |at: usize| Ok(Digest::of(&coding, &design, &lessons(key.branch(at), 1)?[0].truth.outcomes));
    let digests: Vec<_> = (0..FAMILIAR).into_par_iter().map(digest).collect::<Result<_>>()?;
    Ok(Card {
        models: named
            .iter()
            .map(|(name, model)| Taught {
                name: name.clone(),
                text: model.file.text.clone(),
                signature: model.signature(),
            })
            .collect(),
        trials,
        width: 0,
        members: if models.len() > 1 { MEMBERS } else { 1 },
        training: Training::default(),
        scales: Scales::new(
            &models,
            &pilot.iter().filter(|own| own.model == 0).map(|own| &own.truth).collect_vec(),
        ),
        familiar: Familiar::new(&digests.into_iter().flatten().collect_vec())
            .ok_or_else(|| error!("the prior gives no series with a usable outcome"))?,
        coding,
    })
}

/// Trains on named models of one design, on the current thread pool.
pub fn train(
    named: &[(String, &Model)],
    options: &TrainOptions,
    monitor: &dyn Monitor,
    mut journal: Journal<'_, Schooling>,
) -> Result<Network> {
    let (started, models, key) =
        (Instant::now(), named.iter().map(|own| own.1).collect_vec(), Key::new(options.seed));
    let trials = options.check(&models)?;
    let teacher = Teacher::new(&models, trials, key.named("design"));
    let known = journal.from.as_ref().map(|own| own.network.card.clone());
    let card = known.map_or_else(|| card(named, &teacher, trials, key), Ok)?;
    let size = Size::new(options, card.members, trials[1]);
    let plans =
        models.iter().map(|model| Plan::new(model, &card.scales, models.len() > 1)).collect::<Result<_>>()?;
    let course = Course { plans, coding: &card.coding, design: card.coding.design(&models)? };
    let layers = layers::layers(&course.plans[0], card.coding.width(), size.width, models.len());
    let start = |member: usize| {
        let mut stream = key.named("weights").branch(member).stream();
        layers.iter().map(|layer| layer.start(trials[1], &mut stream)).collect_vec()
    };
    let mut at = journal.from.take().unwrap_or_else(|| {
        let members = (0..card.members).map(start).collect_vec();
        Schooling {
            optimizers: members.iter().map(|weights| Optimizer::new(weights)).collect(),
            network: Network { card: Card { width: size.width, ..card.clone() }, members },
            begun: started.elapsed().as_secs_f64(),
            checked: -1.0,
        }
    });
    // The memory and the gradient of each shard of each member.
    let shards =
        |weights: &Vec<Matrix>| (0..size.shards).map(|_| (Room::default(), weights.clone())).collect_vec();
    let mut benches = at.network.members.iter().map(shards).collect_vec();
    let held_out =
        teacher.lessons(4 * size.series(trials[1]), trials[1], &mut key.named("held out").stream())?;

    let (budget, steps_key) = (60.0 * options.minutes.unwrap_or(DEFAULT_MINUTES), key.named("steps"));
    let Training { steps: first, mut series, seconds: earlier, .. } = card.training;
    for step in first.. {
        let (seconds, Schooling { network, begun, checked, .. }) =
            (earlier + started.elapsed().as_secs_f64(), &mut at);
        let done = options
            .steps
            .map_or((seconds - *begun) / (budget - *begun).max(0.5 * budget), |steps| {
                step as f64 / steps as f64
            })
            .min(1.0);
        let (ends, mut loss) = (done == 1.0 || monitor.cancelled(), network.card.training.loss);
        if ends || (done * CHECKS).floor() > *checked {
            let (weights, parts) =
                (&network.members[0], held_out.chunks(size.series(trials[1])).collect_vec());
            let shares = parts.par_chunks(parts.len().div_ceil(size.shards)).zip(&mut benches[0]);
            let losses = shares.flat_map_iter(|(parts, (room, _))| {
                parts.iter().map(|lessons| course.learn(weights, lessons, room, None, &mut key.stream()))
            });
            (*checked, loss) =
                ((done * CHECKS).floor(), losses.collect::<Vec<_>>().iter().sum::<f64>() / 4.0);
        }
        if !loss.is_finite() {
            return Err(error!("training broke down, as the prior gives values too extreme to learn from")
                .help("use narrower priors, or `bounds`"));
        }

        network.card.training = Training {
            seed: options.seed,
            steps: step,
            series,
            seconds,
            threads: rayon::current_num_threads(),
            loss,
            finished: done == 1.0,
        };
        let (share, stage) = ((100.0 * done) as usize, Stage::Training);
        monitor.progress(Progress {
            engine: Some(Engine::Amortized),
            stage,
            done: share,
            planned: 100,
            worst: None,
            loss: Some(loss),
        });
        if done < 1.0 && journal.wants(ends) {
            journal.save(&at)?;
        }
        if ends {
            break;
        }
        let (key, rate) = (
            steps_key.branch(step),
            RATE / (at.network.card.width as f64).sqrt() * ((done + 1e-3) / WARM_UP).min(1.0) * (1.0 - done),
        );
        let grown = if card.members > 1 { 1.0 } else { (done / GROWING).min(1.0) };
        let longest =
            (trials[1] as f64 * (FIRST_LENGTH / trials[1] as f64).min(1.0).powf(1.0 - grown)) as usize;
        let (length, count) = (teacher.length(&mut key.stream()).min(longest), size.series(longest));
        series += card.members * size.shards * count;
        (&mut benches, &mut at.optimizers, &mut at.network.members)
            .into_par_iter()
            .enumerate()
            .try_for_each(|(member, (shards, optimizer, weights))| {
                shards.par_iter_mut().enumerate().try_for_each(|(shard, (room, gradients))| {
                    let mut stream = key.branch(member).branch(shard).stream();
                    gradients.iter_mut().for_each(|gradient| gradient.values.fill(0.0));
                    course.learn(
                        weights,
                        &teacher.lessons(count, length, &mut stream)?,
                        room,
                        Some(gradients),
                        &mut stream,
                    );
                    Ok(())
                })?;
                let (first, others) = shards.split_at_mut(1);
                others.iter().for_each(|other| {
                    first[0].1.iter_mut().zip(&other.1).for_each(|(sum, own)| sum.add(own))
                });
                optimizer.step(weights, &mut first[0].1, rate as f32);
                Ok(())
            })?;
    }
    Ok(at.network)
}
