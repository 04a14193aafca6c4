//! Geweke's (2004) test of whole sweeps: simulating data and updating the parameters, in turn, must keep the prior.

use super::chain::{Chain, Lesson, Setup};
use super::*;
use crate::math::random::Key;
use crate::model::{Detail, State, Values};
use crate::sampler::step_size::StepSize;
use crate::testing::{largest_gap, simulated};

const SWEEPS: usize = 20_000;
const PRIORS: &str = "family = 'ddm'\n[parameters]\nv = { prior = 'normal(1, 1)' }\n";

fn features(model: &Model, state: &State) -> Vec<f64> {
    let row = model.record(state);
    // The product of two subjects' differences between states shows whether their labels agree as they should.
    let contrast = |unit: usize| state.units[unit][0] - state.units[unit][1];
    row.into_iter()
        .chain([contrast(0) * contrast(1), model.log_likelihood_at(&state.units, None).unwrap() / 10.0])
        .flat_map(|value| [value.tanh(), value.tanh().powi(2)])
        .collect()
}

/// The largest gap between the prior and the chain, in Monte Carlo errors.
fn geweke(text: &str, engine: Engine, lesson: Lesson, jumps: bool) -> f64 {
    geweke_among(3, text, engine, lesson, jumps, |_| ())
}

/// `prepare` changes the chain once it is tuned.
fn geweke_among(
    subjects: usize,
    text: &str,
    engine: Engine,
    lesson: Lesson,
    jumps: bool,
    prepare: fn(&mut Chain),
) -> f64 {
    let (mut model, key) = (simulated(&format!("{PRIORS}{text}"), subjects, 4, &[]), Key::new(1));
    let from_prior = |model: &Model, draw| {
        model.draw_state(&Values::default(), key.named("prior").branch(draw)).unwrap().0
    };
    let with_data = |model: &Model, state: &State, key: Key| {
        model.clone().with_outcomes(model.simulate(state, key).unwrap().outcomes)
    };
    let joint = |draw| {
        let state = from_prior(&model, draw);
        features(&with_data(&model, &state, key.named("direct").branch(draw)), &state)
    };
    let direct: Vec<_> = (0..SWEEPS).map(joint).collect();

    let setup = |model| Setup { model, engine, metric: Metric::Dense, parallel: false, atlas: None };
    let tuned_on = model.clone();
    let mut chain = Chain::search(&setup(&tuned_on), key).unwrap();
    let warm = |iteration| {
        chain.sweep(&setup(&tuned_on), Lesson::at(iteration, 100)).unwrap();
        chain.state(&tuned_on)
    };
    let states: Vec<State> = (0..100).map(warm).collect();
    let atlas = jumps.then(|| {
        let mut atlas = Atlas::survey(&tuned_on, std::slice::from_ref(&states), key).unwrap();
        states[50].level.group.iter().zip(&states[99].level.group).for_each(|(a, b)| atlas.divide([a, b]));
        atlas
    });
    chain.transport.active = true;
    prepare(&mut chain);
    let (mut state, mut successive) = (from_prior(&model, SWEEPS), Vec::new());
    for sweep in 0..SWEEPS {
        model = with_data(&model, &state, key.named("data").branch(sweep));
        let atlas = atlas.as_ref().map(|atlas| atlas.for_data(&model));
        let (setup, prior) = (
            Setup { model: &model, atlas: atlas.as_ref(), ..setup(&tuned_on) },
            model.priors(&state.level).unwrap(),
        );
        for (unit, subject) in chain.subjects.iter_mut().enumerate() {
            subject.detail = if model.units[unit].has_coarse() { Detail::Coarse } else { Detail::Exact };
            subject.place(
                setup
                    .conditional(unit, subject.detail, &prior)
                    .local(model.units[unit].position(&state.units[unit])),
                None,
            );
        }
        (chain.level, chain.pools) = (state.level, Default::default());
        chain.sweep(&setup, lesson).unwrap();
        state = chain.state(&model);
        successive.push(features(&model, &state));
    }
    largest_gap(&direct, &successive)
}

const UNBOUNDED: &str = "a = { prior = 'normal(0.3, 0.3)' }\nt0 = 0.2\n";
const BOUNDED: &str = "a = { link = 'identity', bounds = [0.8, 2], prior = 'gamma(9, rate = 7)' }
    t0 = { link = 'identity', bounds = [0.1, 0.5], prior = 'beta(3, 7)' }\n";

fn assert_exact(text: &str, engine: Engine) {
    let gap = geweke(text, engine, Lesson::default(), false);
    assert!(gap < 4.0, "{gap}: {text}");
}

#[test]
fn a_full_covariance_keeps_its_prior() {
    assert_exact(&format!("{UNBOUNDED}[population]\ncovariance = 'huang_wand(0.3, df = 6)'"), Engine::Nuts);
    assert_exact(&format!("{UNBOUNDED}[population]\ncovariance = 'lkj(2)'"), Engine::Hmc);
}

#[test]
fn a_crowd_keeps_its_prior() {
    for text in [
        format!("{UNBOUNDED}[population]\ncovariance = 'diagonal'"),
        format!("{UNBOUNDED}[population]\ncovariance = 'lkj(2)'\nbetween = {{ a = 'I(subject > 8)' }}\neffect = 'normal(0, 0.1)'"),
        "a = { link = 'identity', bounds = [0.8, 2], prior = 'gamma(9, rate = 7)' }\nt0 = 0.2\n[population]\ncovariance = 'inverse_wishart(8, 0.2)'".into(),
    ] {
        let gap = geweke_among(16, &text, Engine::Hmc, Lesson::default(), false, |_| ());
        assert!(gap < 4.0, "{gap}: {text}");
    }
}

#[test]
fn slice_steps_keep_the_prior() {
    let collapse = |chain: &mut Chain| {
        chain.subjects.iter_mut().for_each(|own| own.tuning.step = StepSize::new(1e-3, 1.0, 0.8));
        assert!(chain.subjects[0].tuning.is_jagged());
    };
    for text in [
        format!("{UNBOUNDED}[population]\ncovariance = 'lkj(2)'"),
        format!("{BOUNDED}[population]\npooling = 'none'"),
    ] {
        let gap = geweke_among(3, &text, Engine::Hmc, Lesson::default(), false, collapse);
        assert!(gap < 4.0, "{gap}: {text}");
    }
}

#[test]
fn truncated_subjects_keep_their_prior() {
    assert_exact(
        &format!("{BOUNDED}[population]\ncovariance = 'diagonal'\nsd = 'half_normal(0.2)'"),
        Engine::Hmc,
    );
    assert_exact(&format!("{BOUNDED}[population]\ncovariance = 'inverse_wishart(8, 0.2)'"), Engine::Nuts);
    assert_exact(&format!("{BOUNDED}[population]\npooling = 'none'"), Engine::Hmc);
}

#[test]
fn label_exchanges_keep_the_prior() {
    let switching = |states, covariance| {
        format!(
            "{UNBOUNDED}[population]\ncovariance = '{covariance}'\n[[dynamics]]\nkind = 'switching'\nparameters = 'v'\nstates = {states}"
        )
    };
    assert_exact(&switching(2, "inverse_wishart(7, 1)"), Engine::Hmc);
    assert_exact(&switching(3, "diagonal"), Engine::Nuts);
}

#[test]
fn jumps_between_modes_keep_the_prior() {
    for (parameters, population, rest) in [
        (UNBOUNDED, "covariance = 'inverse_wishart(7, 1)'", ""),
        (UNBOUNDED, "covariance = 'huang_wand(0.4, df = 6)'", "pool_stay = true"),
        (BOUNDED, "covariance = 'inverse_wishart(9, 0.3)'", ""),
        (UNBOUNDED, "covariance = 'diagonal'", "states = 3"),
        (UNBOUNDED, "pooling = 'none'", ""),
    ] {
        let text = format!(
            "{parameters}[population]\n{population}\n[[dynamics]]\nkind = 'switching'\nparameters = ['v', 'a']\n{rest}"
        );
        let gap = geweke(&text, Engine::Hmc, Lesson::default(), true);
        assert!(gap < 4.0, "{gap}: {text}");
    }
}

#[test]
fn particles_keep_the_prior() {
    assert_exact(&format!("{UNBOUNDED}[population]\ncovariance = 'inverse_wishart(7, 0.5)'"), Engine::Pmwg);
    assert_exact(&format!("{BOUNDED}[population]\npooling = 'none'"), Engine::Pmwg);
}

#[test]
fn persistences_that_change_sign_keep_their_prior() {
    let dynamics =
        "[[dynamics]]\nover = 'block'\nkind = 'autoregressive'\nparameters = 'a'\nsubject_means = false";
    let priors = "persistence = 'uniform(-0.7, 1)'\ncovariance = 'inverse_wishart(8, 0.3)'";
    let parameters = "a = { formula = '0 + factor(block)', prior = 'normal(0.3, 0.3)' }\nt0 = 0.2";
    assert_exact(&format!("{parameters}\n{dynamics}\n{priors}"), Engine::Pmwg);
}

#[test]
fn blocks_keep_their_prior_under_both_kinds_of_kernel() {
    let common = format!(
        "{UNBOUNDED}[population]\ncovariance = 'inverse_wishart(8, 0.4)'\n[[dynamics]]\nover = 'block'\n"
    );
    for engine in [Engine::Hmc, Engine::Pmwg] {
        assert_exact(
            &format!(
                "{common}kind = 'autoregressive'\npersistence = 'uniform(0.3, 1)'\nsubject_means = false"
            ),
            engine,
        );
        assert_exact(
            &format!(
                "{common}kind = 'autoregressive'\nparameters = 'v'\ndegree = 1\nsd = 'half_normal(0.5)'"
            ),
            engine,
        );
    }
    assert_exact(&format!("{common}kind = 'trend'\nparameters = 'a'\nsubject_means = false"), Engine::Pmwg);
    // A non-decision time that moves is bounded by each block's fastest RT.
    let bounded = "a = 1.2\nt0 = { prior = 'normal(-1, 0.3)' }\n[population]\ncovariance = 'lkj(3)'\nsd = 'gamma(8, rate = 30)'\n";
    assert_exact(
        &format!("{bounded}[[dynamics]]\nover = 'block'\nkind = 'autoregressive'\nsubject_means = false"),
        Engine::Pmwg,
    );
}

#[test]
fn shared_coefficients_and_effects_between_subjects_keep_their_prior() {
    let groups =
        "[population]\nbetween = { a = 'subject', v = 'I(subject == 2)' }\neffect = 'normal(0, 0.1)'\n";
    assert_exact(
        &format!("{UNBOUNDED}{groups}shared = 'v'\ncovariance = 'huang_wand(0.3, df = 6)'"),
        Engine::Hmc,
    );
    // A mean that is many SDs outside its bounds is refused, so these effects are small and no SD is tiny.
    let small = groups.replace("normal(0, 0.1)", "uniform(-0.05, 0.05)");
    assert_exact(
        &format!("{BOUNDED}{small}shared = 'v'\ncovariance = 'inverse_wishart(8, 0.2)'"),
        Engine::Pmwg,
    );
    assert_exact(
        &format!("{BOUNDED}{small}shared = 't0'\ncovariance = 'diagonal'\nsd = 'gamma(12, rate = 60)'"),
        Engine::Hmc,
    );
    let blocks =
        "[[dynamics]]\nover = 'block'\nkind = 'autoregressive'\nparameters = 'v'\nsd = 'half_normal(0.5)'";
    assert_exact(
        &format!("{UNBOUNDED}{groups}shared = 'a'\ncovariance = 'inverse_wishart(8, 0.4)'\n{blocks}"),
        Engine::Hmc,
    );
    let switching =
        "covariance = 'inverse_wishart(7, 1)'\n[[dynamics]]\nkind = 'switching'\nparameters = 'v'";
    let gap = geweke(
        &format!("{UNBOUNDED}{}{switching}", groups.replace("0.1", "0.4")),
        Engine::Hmc,
        Lesson::default(),
        true,
    );
    assert!(gap < 4.0, "{gap}");
}

#[test]
fn a_sweep_that_trusts_the_coarse_likelihood_fails() {
    let unchecked = Lesson { rough: true, ..Lesson::default() };
    assert!(
        geweke(&format!("{UNBOUNDED}[population]\npooling = 'none'"), Engine::Nuts, unchecked, false) > 4.0
    );
}
