//! Geweke's (2004) test of the sweep over paths, for every transition.

use itertools::Itertools;

use crate::engine::chain::{Chain, Lesson, Setup};
use crate::engine::{Engine, Metric};
use crate::math::random::Key;
use crate::model::{Model, State, Values};
use crate::testing::{largest_gap, simulated};

const SWEEPS: usize = 12_000;

fn features(model: &Model, state: &State) -> Vec<f64> {
    let paths = (0..model.walks.count()).map(|own| model.natural_path(state, 0, own)).collect_vec();
    let fit = model.pointwise_on_paths(0, &state.units[0], paths.clone()).iter().sum::<f64>() / 10.0;
    let of_paths = paths
        .iter()
        .flat_map(|path| [path[4], (path[5] - path[4]).abs(), f64::from((path[2] - path[1]).abs() < 1e-9)]);
    model
        .record(state)
        .into_iter()
        .chain(of_paths)
        .chain([fit + 1.0])
        .flat_map(|value| [value.tanh(), value.tanh().powi(2)])
        .collect()
}

/// The largest gap between the prior and the chain, in Monte Carlo errors. A `stale` chain sweeps under its last data.
fn geweke(parameters: &str, dynamics: &str, subjects: usize, sweeps: usize, stale: bool) -> f64 {
    let text = format!(
        "family = 'gaussian'\nparameters = {{ {parameters} }}\ndynamics = [{dynamics}]\n[population]\n{}",
        if subjects > 1 { "covariance = 'diagonal'\nsd = 'gamma(9, rate = 30)'" } else { "" }
    );
    let (first, key) = (simulated(&text, subjects, 9, &[]), Key::new(1));
    let from_prior = |draw| first.draw_state(&Values::default(), key.named("prior").branch(draw)).unwrap().0;
    let with_data =
        |state: &State, key: Key| first.clone().with_outcomes(first.simulate(state, key).unwrap().outcomes);
    let joint = |draw| {
        let state = from_prior(draw);
        features(&with_data(&state, key.named("direct").branch(draw)), &state)
    };
    let direct = (0..sweeps).map(joint).collect_vec();

    let setup = Setup {
        model: &first,
        engine: Engine::Particle,
        metric: Metric::Dense,
        parallel: false,
        atlas: None,
    };
    let mut chain = Chain::search(&setup, key).unwrap();
    (0..100).for_each(|iteration| drop(chain.sweep(&setup, Lesson::at(iteration, 100)).unwrap()));
    let sweep = |sweep: usize| {
        let model = with_data(&chain.state(&first), key.named("data").branch(sweep));
        chain
            .sweep(&Setup { model: if stale { &first } else { &model }, ..setup }, Lesson::default())
            .unwrap();
        features(&model, &chain.state(&model))
    };
    largest_gap(&direct, &(0..sweeps).map(sweep).collect_vec())
}

const BOUNDED: &str = "mean = { prior = 'normal(0.3, 1)', bounds = [-1, 1.5] }, sd = 1";
const BOTH: &str = "mean = { prior = 'normal(0, 1)' }, sd = { prior = 'normal(0, 0.3)', bounds = [0.5, 3] }";

fn assert_exact(parameters: &str, dynamics: &str, subjects: usize) {
    assert_exact_over(parameters, dynamics, subjects, SWEEPS);
}

fn assert_exact_over(parameters: &str, dynamics: &str, subjects: usize, sweeps: usize) {
    // Threads would only pass these tiny jobs back and forth.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let gap = pool.install(|| geweke(parameters, dynamics, subjects, sweeps, false));
    assert!(gap < 4.0, "{gap}: {dynamics}");
}

#[test]
fn random_walks_keep_their_prior() {
    assert_exact(BOUNDED, "{ kind = 'random_walk', sd = 'half_normal(0.6)', edge = 'clip' }", 1);
    // A trend mixes so slowly that a short chain understates its own Monte Carlo error.
    let trend = "{ kind = 'random_walk', sd = 'half_normal(0.3)', trend = 'normal(0, 0.1)' }";
    assert_exact_over(BOTH, trend, 1, 100_000);
    assert_exact(BOTH, "{ kind = 'random_walk', parameters = 'mean', sd = 'gamma(4, rate = 12)' }", 2);
    assert_exact(BOUNDED, "{ kind = 'random_walk', sd = 'half_normal(0.6)' }", 1);
}

#[test]
fn jumps_and_flights_keep_their_prior() {
    assert_exact(BOUNDED, "{ kind = 'mixture_walk', sd = 'half_normal(0.4)', jump = 'beta(2, 6)' }", 1);
    assert_exact(BOUNDED, "{ kind = 'jumps', jump = 'beta(2, 6)' }", 1);
    assert_exact(BOUNDED, "{ kind = 'levy_flight', sd = 'half_normal(0.4)', edge = 'clip' }", 1);
    assert_exact(
        BOTH,
        "{ kind = 'levy_flight', parameters = 'mean', sd = 0.2 }, { kind = 'jumps', parameters = 'sd', jump = 0.2 }",
        1,
    );
}

#[test]
fn paths_that_revert_keep_their_prior() {
    assert_exact(BOUNDED, "{ kind = 'autoregressive', order = 2, sd = 'half_normal(0.6)' }", 1);
    assert_exact(
        BOTH,
        "{ kind = 'autoregressive', sd = 'half_normal(0.4)', coupling = 'normal(0, 0.3)', edge = 'clip' }",
        1,
    );
    assert_exact(
        BOTH,
        "{ kind = 'independent', parameters = 'sd' }, { kind = 'gaussian_process', parameters = 'mean', amplitude = 'half_normal(1)', length = 'uniform(0.5, 1)' }",
        1,
    );
}

#[test]
fn a_sweep_that_ignores_the_data_fails() {
    assert!(geweke(BOUNDED, "{ kind = 'random_walk', sd = 'half_normal(0.6)' }", 1, SWEEPS, true) > 4.0);
}
