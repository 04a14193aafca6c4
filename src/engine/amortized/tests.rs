use itertools::Itertools;

use super::layers::{self, Hints};
use super::lesson::Teacher;
use super::loss::Batch;
use super::plan::Plan;
use super::{Reader, TrainOptions, train, training};
use crate::math::random::Key;
use crate::neural::tests::check_gradients;
use crate::neural::{Room, Tape};
use crate::{Families, FitOptions, Model, ModelFile, Silent, Values};

const TRIALS: usize = 12;
const BOUNDED: &str = "family = 'ddm'\n[parameters]\nv = { bounds = [-1, 3] }\na = { bounds = [0.5, 3] }\nt0 = { link = 'identity', bounds = [0.1, 0.6] }\n";

fn design(dynamics: &[&str]) -> Model {
    let text = format!("{BOUNDED}{}", dynamics.iter().map(|own| format!("[[dynamics]]\n{own}\n")).join(""));
    let file = ModelFile::parse("model", &text, &Families::default()).unwrap();
    Model::for_design(file.clone(), file.plain_design(1, TRIALS, 1).unwrap()).unwrap()
}

fn every_kind() -> Vec<Model> {
    [
        &[][..],
        &["kind = 'switching'\nstates = 3\nparameters = 'v'"],
        &[
            "kind = 'jumps'\nparameters = 't0'",
            "kind = 'levy_flight'\nparameters = 'v'\nedge = 'clip'\nsd = 1",
            "kind = 'mixture_walk'\nparameters = 'a'",
        ],
        &[
            "kind = 'gaussian_process'\nparameters = 'v'\nlength = 'uniform(0.5, 1)'",
            "kind = 'autoregressive'\nparameters = 'a'",
        ],
    ]
    .map(design)
    .into()
}

#[test]
fn the_loss_has_the_gradient_of_its_differences() {
    let (kinds, walks) =
        (every_kind(), ["random_walk", "jumps"].map(|kind| design(&[&format!("kind = '{kind}'")])));
    for models in kinds.iter().map(|model| vec![model]).chain([walks.iter().collect()]) {
        let (key, named) = (Key::new(1), models.iter().map(|&model| (String::new(), model)).collect_vec());
        let (teacher, mut stream) = (Teacher::new(&models, [TRIALS; 2], key), key.stream());
        let card = training::card(&named, &teacher, [TRIALS; 2], key).unwrap();
        let plans = models
            .iter()
            .map(|model| Plan::new(model, &card.scales, models.len() > 1).unwrap())
            .collect_vec();
        let mut layers = layers::layers(&plans[0], card.coding.width(), 16, models.len());
        let weights = layers.drain(..).map(|layer| layer.start(TRIALS, &mut stream)).collect_vec();
        let (lessons, design) =
            (teacher.lessons(3, TRIALS, &mut stream).unwrap(), card.coding.design(&models).unwrap());
        let batch = Batch { plans: &plans, lessons: &lessons };
        let read = |tape: &mut Tape<'_>| {
            let inputs = card.coding.inputs(&design, &batch.series(), tape.room);
            layers::read(tape, inputs, 3)
        };
        let mut room = Room::default();
        let mut tape = Tape::new(&weights, &mut room, false);
        let marginals = read(&mut tape).marginals;
        let hints =
            (models.len() == 1).then(|| Hints::new(&plans[0], tape.value(marginals), &batch.series()));
        check_gradients(&weights, |tape| {
            let reading = read(tape);
            batch.loss(tape, reading, hints.as_ref(), &mut key.stream())
        });
    }
}

#[test]
fn even_a_network_that_knows_nothing_stays_in_the_support() {
    for design in every_kind() {
        let options = TrainOptions { steps: Some(2), ..TrainOptions::default() };
        let mut network =
            train(&[(String::new(), &design)], &options, &Silent, crate::store::Journal::none()).unwrap();
        network.members[0].iter_mut().flat_map(|layer| &mut layer.values).for_each(|weight| *weight *= 3.0);
        let model =
            Model::new(design.file.clone(), crate::simulate(&design, &Values::default(), 1).unwrap().data)
                .unwrap();
        let posterior = Reader::new(&network, &[&model]).unwrap().posterior(&FitOptions::default());
        for row in posterior.draws.rows() {
            assert!(model.log_own_priors(&model.units_of(&row)[0]).is_finite(), "{row:?}");
        }
        for (own, level) in model.walks.levels().enumerate() {
            let bounds = model.regressions[model.coefficients[level].parameter].bounds;
            let mut values =
                model.path_columns(0, own).flat_map(|column| posterior.paths.column(column).concat());
            assert!(values.all(|value| value >= bounds.low - 1e-12 && value <= bounds.high + 1e-12));
        }
    }
}
