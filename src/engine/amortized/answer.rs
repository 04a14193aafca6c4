//! What a trained network says of data: joint draws, filtering bands, or the models' probabilities.

use itertools::Itertools;
use rayon::prelude::*;

use super::inputs::{Design, Series};
use super::layers::{self, Hints, Reading};
use super::plan::{Plain, Plan, reflected};
use super::statics::{Unfolding, below};
use super::{Network, steps};
use crate::data::Outcome;
use crate::dynamics::walks::Path;
use crate::engine::walks::figures;
use crate::engine::{Bands, Engine, FitOptions, Posterior, independent};
use crate::error::{Result, error};
use crate::math::elementary::log_sum_exp;
use crate::math::random::{Key, Stream};
use crate::model::{Detail, Model};
use crate::neural::mixture::OUTPUTS;
use crate::neural::{Matrix, Room, Tape};

const DEFAULT_DRAWS: usize = 250;
/// Draws are made this many at a time.
const CHUNK: usize = 128;
/// Draws at which the data are impossible are made again, this many times at most.
const MOST_REDRAWS: usize = 30;

/// A network with data that it suits.
pub struct Reader<'a> {
    network: &'a Network,
    plan: Plan<'a>,
    design: Design,
    /// Each subject's outcomes.
    outcomes: Vec<Vec<Outcome>>,
}

/// What the heads need of one subject.
struct Context {
    backward: Matrix,
    features: Matrix,
    pooled: Matrix,
    hints: Hints,
}

impl<'a> Reader<'a> {
    /// The models must be the network's own, in its order, and of one table.
    pub fn new(network: &'a Network, models: &[&'a Model]) -> Result<Self> {
        let card = &network.card;
        match (card.models.len(), models.len()) {
            (1, 1) => (),
            (_, 1) => {
                return Err(error!("this network tells models apart, and has no posterior")
                    .help("use it with `compare --estimator`"));
            }
            (own, given) if own != given => {
                return Err(error!("this network is for {own} model(s), not {given}"));
            }
            _ => (),
        }
        models.iter().enumerate().try_for_each(|(place, model)| network.check(place, model))?;
        let (plan, trials) = (Plan::new(models[0], &card.scales, models.len() > 1)?, &models[0].trials);
        let layers = layers::layers(&plan, card.coding.width(), card.width, models.len());
        if !network.members.iter().all(|own| {
            own.iter()
                .map(|layer| layer.values.len())
                .eq(layers.iter().map(|layer| layer.shape().iter().product::<usize>()))
        }) {
            return Err(error!("the network's weights do not match its manifest").help("train it again"));
        }
        let outcomes = trials
            .subjects
            .iter()
            .map(|subject| subject.rows.iter().map(|&row| trials.outcomes[row]).collect())
            .collect();
        Ok(Self { network, plan, design: card.coding.design(models)?, outcomes })
    }

    fn series(&self, subject: usize) -> Series<'_> {
        Series { rows: &self.plan.model.trials.subjects[subject].rows, outcomes: &self.outcomes[subject] }
    }

    /// Has a member read some subjects of one length.
    fn read<T>(
        &self,
        member: usize,
        subjects: &[usize],
        then: impl FnOnce(&mut Tape<'_>, Reading) -> T,
    ) -> T {
        let (mut room, series) =
            (Room::default(), subjects.iter().map(|&subject| self.series(subject)).collect_vec());
        let inputs = self.network.card.coding.inputs(&self.design, &series, &mut room);
        let mut tape = Tape::new(&self.network.members[member], &mut room, false);
        let reading = layers::read(&mut tape, inputs, subjects.len());
        then(&mut tape, reading)
    }

    /// Why a subject's data lie outside what the network was trained on, if they do.
    pub fn doubt(&self, subject: usize) -> Option<String> {
        let card = &self.network.card;
        card.familiar.doubt(&card.coding, &self.design, &self.outcomes[subject])
    }

    /// A sentence for each subject in doubt, and one if training was cut short.
    pub fn problems(&self) -> Vec<String> {
        let subjects = self.plan.model.trials.subjects.par_iter().enumerate();
        let flagged = subjects.filter_map(|(at, subject)| {
            Some(format!(
                "Subject `{}` is outside what the network was trained on: {}.",
                subject.id,
                self.doubt(at)?
            ))
        });
        flagged
            .chain(
                (!self.network.training().finished).then(|| "The network's training was cut short.".into()),
            )
            .collect()
    }

    /// Each model's log probability by an ensemble, from those of its members.
    pub fn pooled(members: &[Vec<f64>]) -> Vec<f64> {
        let of_model = |model: usize| log_sum_exp(&members.iter().map(|logs| logs[model]).collect_vec());
        (0..members[0].len()).map(|model| of_model(model) - (members.len() as f64).ln()).collect()
    }

    /// For each subject, each member's log probability of each model.
    pub fn log_probabilities(&self) -> Vec<Vec<Vec<f64>>> {
        let subjects = (0..self.outcomes.len()).collect_vec();
        let groups = subjects
            .chunk_by(|&a, &b| self.outcomes[a].len() == self.outcomes[b].len())
            .flat_map(|same| same.chunks(12));
        let of_group = |group: &[usize]| {
            let of_member = |member: usize| {
                self.read(member, group, |tape, reading| {
                    let odds = layers::classes(tape, reading);
                    tape.value(odds).clone()
                })
            };
            let normalised = |odds: &[f32]| {
                let odds = odds.iter().map(|&own| f64::from(own)).collect_vec();
                let total = log_sum_exp(&odds);
                odds.iter().map(|own| own - total).collect_vec()
            };
            let members = (0..self.network.members.len()).map(of_member).collect_vec();
            (0..group.len())
                .map(|row| members.iter().map(|odds| normalised(odds.row(row))).collect_vec())
                .collect_vec()
        };
        groups.collect_vec().into_par_iter().flat_map_iter(of_group).collect()
    }

    /// One subject's paths and static parameters, given the trials up to each.
    pub fn filtering(&self, subject: usize) -> Bands {
        let (Plan { model, tracks, plains, .. }, series) = (&self.plan, self.series(subject));
        let outputs = self.read(0, &[subject], |tape, reading| {
            let outputs = layers::filtered(tape, reading, &(0..series.rows.len()).collect_vec());
            tape.value(outputs).clone()
        });
        let statics = plains.iter().enumerate().sorted_by_key(|(_, plain)| plain.coordinate).collect_vec();
        let of_trial = |trial: usize| {
            let summed = |frame: crate::neural::mixture::Frame,
                          place: usize,
                          coordinate: usize,
                          value: &dyn Fn(f64) -> f64| {
                let points = frame.corrected(&outputs.row(trial)[place * OUTPUTS..]);
                let (values, weights): (Vec<_>, Vec<_>) = points
                    .points()
                    .map(|(drawn, weight)| (model.link_of(coordinate).natural(value(drawn)), weight))
                    .unzip();
                figures(&values, &weights)
            };
            let paths =
                tracks.iter().enumerate().sorted_by_key(|(_, track)| track.own).map(|(place, track)| {
                    let ceiling = model.ceiling(track.level, series.rows[trial], series.outcomes[trial]);
                    summed(track.frame(ceiling), place, track.level, &|drawn| {
                        reflected(below(track.bounds, ceiling), drawn)
                    })
                });
            paths
                .chain(statics.iter().map(|(place, plain)| {
                    summed(Plain::frame(), tracks.len() + place, plain.coordinate, &|drawn| {
                        plain.value(drawn)
                    })
                }))
                .collect()
        };
        let names = model.filtered_names(&statics.iter().map(|own| own.1.coordinate).collect_vec());
        Bands { names, trials: (0..series.rows.len()).into_par_iter().map(of_trial).collect(), problem: None }
    }

    fn context(&self, subject: usize) -> Context {
        self.read(0, &[subject], |tape, reading| {
            let [backward, features, pooled] =
                [reading.backward, reading.features, reading.pooled].map(|own| tape.value(own).clone());
            Context {
                backward,
                features,
                pooled,
                hints: Hints::new(&self.plan, tape.value(reading.marginals), &[self.series(subject)]),
            }
        })
    }

    fn draw_statics(
        &self,
        context: &Context,
        count: usize,
        room: &mut Room,
        stream: &mut Stream,
    ) -> Vec<Unfolding> {
        let (plan, mut unfoldings) = (&self.plan, vec![self.plan.unfolding(); count]);
        for (place, &(_, _, track)) in plan.order.iter().enumerate() {
            let (focus, mut inputs) =
                (plan.focus(place, context.features.rows()), room.zeros(count, plan.static_inputs()));
            let hint = context.hints.at(focus, track);
            let frames = unfoldings
                .iter_mut()
                .enumerate()
                .map(|(row, own)| plan.static_frame(place, own, hint, inputs.row_mut(row)))
                .collect_vec();
            let mut tape = Tape::new(&self.network.members[0], room, false);
            let shared = [context.pooled.row(0), context.features.row(focus)].map(|row| tape.given_row(row));
            let outputs = layers::unfolded(&mut tape, place, shared, inputs);
            for (row, (own, frame)) in unfoldings.iter_mut().zip(frames).enumerate() {
                let (_, drawn) = frame.corrected(tape.value(outputs).row(row)).draw(stream);
                plan.settle(place, own, plan.static_value(place, drawn, hint), hint);
            }
        }
        unfoldings
    }

    fn draw_paths(
        &self,
        context: &Context,
        unfoldings: &[Unfolding],
        room: &mut Room,
        stream: &mut Stream,
    ) -> Vec<Vec<Path>> {
        let (plan, length, hints) = (&self.plan, context.features.rows(), &context.hints);
        let (stepping, plains) = (plan.stepping().collect_vec(), plan.plains.len());
        let mut all = vec![
            plan.model.walks.laws.iter().map(|walk| Path::blank(walk, length)).collect_vec();
            unfoldings.len()
        ];
        let mut steps = Vec::new();
        for trial in (0..length).filter(|_| !stepping.is_empty()) {
            let mut inputs = room.zeros(unfoldings.len(), plan.step_inputs());
            for (row, (unfolding, paths)) in unfoldings.iter().zip(&all).enumerate() {
                let (known, own) = inputs.row_mut(row).split_at_mut(plains);
                known.copy_from_slice(&unfolding.known[..plains]);
                for (&(at, track), own) in stepping.iter().zip(own.chunks_mut(steps::INPUTS)) {
                    steps.push(plan.step(track, &unfolding.vector, paths, trial, hints.at(trial, at)));
                    steps[steps.len() - 1].write_inputs(hints.at(trial.saturating_sub(1), at), own);
                }
            }
            let mut tape = Tape::new(&self.network.members[0], room, false);
            let shared = [&context.backward, &context.features].map(|own| tape.given_row(own.row(trial)));
            let outputs = layers::stepped(&mut tape, shared, inputs);
            for (at, (step, outputs)) in
                steps.drain(..).zip(tape.value(outputs).values.chunks(OUTPUTS)).enumerate()
            {
                let (row, track) = (at / stepping.len(), stepping[at % stepping.len()].1);
                let drawn = if step.is_start(trial) {
                    (0, unfoldings[row].vector[track.level])
                } else {
                    step.frame().corrected(outputs).draw(stream)
                };
                step.settle(drawn, &mut all[row][track.own], trial);
            }
        }
        all
    }

    /// Joint draws of one subject, and whether the data are possible at all of them.
    fn draws(&self, subject: usize, count: usize, key: Key) -> (Vec<independent::Draw>, bool) {
        let (model, context) = (self.plan.model, self.context(subject));
        // The steps keep below their ceilings themselves, and under a Gaussian process too few draws would pass.
        let is_checked = model.observation.abilities().density && model.walks.is_empty();
        let unit = &model.units[subject];
        let is_possible = |own: &Unfolding| match is_checked {
            true => model.log_likelihood(&unit.series, Detail::Exact, &own.vector, None).is_finite(),
            false => {
                unit.caps.iter().all(|cap| own.vector[cap.coordinate] < unit.bounds[cap.coordinate].high)
            }
        };
        let chunk = |first: usize| {
            let (count, mut room, mut stream) =
                (CHUNK.min(count - first), Room::default(), key.branch(first).stream());
            let (mut kept, mut others) = (Vec::new(), Vec::new());
            for _ in 0..MOST_REDRAWS {
                let possible: Vec<_>;
                (possible, others) = self
                    .draw_statics(&context, count, &mut room, &mut stream)
                    .into_iter()
                    .partition(is_possible);
                kept.extend(possible);
                if kept.len() >= count {
                    break;
                }
            }
            let (is_whole, kept) =
                (kept.len() >= count, kept.into_iter().chain(others).take(count).collect_vec());
            let paths = self.draw_paths(&context, &kept, &mut room, &mut stream);
            (kept.into_iter().map(|own| model.vector_in_order(own.vector)).zip(paths).collect_vec(), is_whole)
        };
        let (chunks, wholes): (Vec<_>, Vec<bool>) =
            (0..count).into_par_iter().step_by(CHUNK).map(chunk).unzip();
        (chunks.into_iter().flatten().collect(), !wholes.contains(&false))
    }

    pub fn posterior(&self, options: &FitOptions) -> Posterior {
        let (model, key, impossible) =
            (self.plan.model, Key::new(options.seed), std::sync::Mutex::new(Vec::new()));
        let draws = |subject: usize, start: usize, count: usize| {
            let (draws, is_whole) = self.draws(subject, count, key.branch(start).branch(subject));
            impossible.lock().into_iter().filter(|_| !is_whole).for_each(|mut all| all.push(subject));
            draws
        };
        let posterior = independent::posterior(
            model,
            Engine::Amortized,
            options.chains,
            options.draws.unwrap_or(DEFAULT_DRAWS),
            draws,
        );
        let impossible = impossible.into_inner().unwrap_or_default().into_iter().sorted().dedup();
        let impossible = impossible.map(|at| {
            format!(
                "The data of subject `{}` are impossible at most of the network's draws.",
                model.units[at].label
            )
        });
        Posterior { problems: self.problems().into_iter().chain(impossible).collect(), ..posterior }
    }
}
