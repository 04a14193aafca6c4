use approx::assert_relative_eq;

use super::*;
use crate::engine::chain::{Chain, Lesson, Setup};
use crate::engine::{Engine, Metric};
use crate::math::random::Key;
use crate::testing::simulated;

#[test]
fn the_gradient_is_that_of_the_density_and_a_level_that_stays_moves_no_subject() {
    let text =
        "family = 'ddm'\nparameters.v.prior = 'normal(1, 1)'\npopulation.between = { a = 'I(subject > 8)' }";
    let model = simulated(text, 24, 30, &[]);
    let setup =
        Setup { model: &model, engine: Engine::Hmc, metric: Metric::Dense, parallel: false, atlas: None };
    let (mut chain, mut visits) = (Chain::search(&setup, Key::new(1)).unwrap(), vec![Vec::new(); 24]);
    for iteration in 0..30 {
        chain.sweep(&setup, Lesson::at(iteration, 30)).unwrap();
        for (unit, vector) in chain.vectors(&model).into_iter().enumerate() {
            visits[unit].push(Visit::new(&model, unit, Detail::Coarse, vector));
        }
    }
    for power in POWERS {
        let fit = |(unit, visits): (usize, &Vec<Visit>)| {
            let mut straight = Straight::fit(&model, visits, power).unwrap().0;
            straight.correct(&model, unit, visits);
            straight
        };
        let straights: Vec<_> = visits.iter().enumerate().map(fit).collect();
        let target = Following::new(&setup, &chain.level, &straights, &chain.subjects).unwrap();
        for ((carried, log_jacobian), vector) in
            target.carried(&chain.level).unwrap().iter().zip(chain.vectors(&model))
        {
            assert_relative_eq!(&carried[..], &vector[..], epsilon = 1e-10);
            assert!(log_jacobian.abs() < 1e-10);
        }
        let point = target.point(model.coordinates(&chain.level));
        for (at, slope) in point.gradient.iter().enumerate() {
            let [down, up] = [-1e-6, 1e-6].map(|step| {
                let mut position = point.position.clone();
                position[at] += step;
                target.point(position).log_density
            });
            assert_relative_eq!(*slope, (up - down) / 2e-6, epsilon = 1e-4, max_relative = 1e-5);
        }
    }
}
