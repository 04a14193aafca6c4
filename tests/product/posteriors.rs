//! Posteriors against known answers and known truths.

use driftwalk::{Engine, Families, FitOptions, Metric, Model, Run, Silent, Simulation, Table};
use itertools::Itertools;

use crate::support::*;

fn fit(text: &str, data: &Table, options: FitOptions) -> Run {
    driftwalk::fit(Model::new(file(text), data.clone()).unwrap(), &options, &Silent).unwrap()
}

fn converged(text: &str, data: &Table) -> Run {
    let run = fit(text, data, FitOptions::default());
    assert!(run.summary().converged, "{}", run.summary());
    run
}

/// Every true value is within four posterior SDs, and about as many as should be are in their 95% interval.
fn assert_recovered(run: &Run, simulation: &Simulation) {
    let pairs = simulation
        .truth
        .iter()
        .map(|(name, value)| (name, *value, run.summary().get(name).unwrap()))
        .collect_vec();
    for (name, value, estimate) in &pairs {
        assert!((estimate.mean - value).abs() < 4.0 * estimate.sd, "{name} = {value}: {estimate:?}");
    }
    let covered =
        pairs.iter().filter(|(_, value, estimate)| (estimate.lower..estimate.upper).contains(value)).count();
    assert!(covered as f64 > 0.8 * pairs.len() as f64, "{covered} of {}", pairs.len());
}

#[test]
fn every_engine_matches_a_grid() {
    let text = "family = 'ddm'\n[parameters]\nv = 1.0\na = { prior = 'normal(0, 1)' }\nt0 = { link = 'identity', prior = 'gamma(3, rate = 10)' }";
    let data = simulate(text, design(&["one"], 300), &[("a", 1.2), ("t0", 0.3)], 1).data;
    let model = Model::new(file(text), data.clone()).unwrap();
    let (mut mass, mut sums) = (0.0, [0.0; 2]);
    for (log_a, t0) in (0..200)
        .map(|i| -0.1 + 0.003 * f64::from(i))
        .cartesian_product((0..200).map(|i| 0.24 + 0.0005 * f64::from(i)))
    {
        let weight = (model.log_likelihood_at(&[vec![log_a, t0]], None).unwrap() - 0.5 * log_a * log_a
            + 2.0 * t0.ln()
            - 10.0 * t0)
            .exp();
        (mass, sums) = (mass + weight, [sums[0] + weight * log_a.exp(), sums[1] + weight * t0]);
    }
    for (engine, metric) in [
        (Engine::Nuts, Metric::Dense),
        (Engine::Nuts, Metric::Diagonal),
        (Engine::Hmc, Metric::Dense),
        (Engine::Map, Metric::Dense),
    ] {
        let run = fit(
            text,
            &data,
            FitOptions { engine: Some(engine), metric, draws: Some(3000), ..FitOptions::default() },
        );
        assert!(run.summary().converged && run.summary().approximate != engine.is_exact());
        for (name, sum) in ["a", "t0"].into_iter().zip(sums) {
            let estimate = run.summary().get(name).unwrap();
            assert!(
                (estimate.mean - sum / mass).abs()
                    < estimate.mcse_mean.map_or(0.2 * estimate.sd, |error| 4.0 * error),
                "{engine} {name}"
            );
        }
    }
}

#[test]
fn every_population_recovers_its_truth_and_the_mode_is_near() {
    let base = "family = 'lba'\n[parameters]\nB = 'cue'\nv = '0 + match'\nA = 0.5\n[population]\n";
    let truth = [
        ("mu[B.intercept]", -0.3),
        ("mu[B.slow]", 0.4),
        ("mu[v.match]", 3.0),
        ("mu[v.mismatch]", 1.5),
        ("mu[t0]", -1.5),
        ("sigma", 0.2),
    ];
    let simulation = simulate(base, design(&["a", "b", "c", "d", "e", "f", "g", "h"], 300), &truth, 1);
    for covariance in ["huang_wand", "inverse_wishart(8, 0.2)", "lkj(2)", "diagonal"] {
        let text = format!("{base}covariance = '{covariance}'");
        let (run, mode) = (
            converged(&text, &simulation.data),
            fit(&text, &simulation.data, FitOptions { engine: Some(Engine::Map), ..FitOptions::default() }),
        );
        assert!(mode.summary().converged, "{}", mode.summary());
        for (name, value) in &truth[..5] {
            let (exact, approximate) = (run.summary().get(name).unwrap(), mode.summary().get(name).unwrap());
            assert!((exact.mean - value).abs() < 4.0 * exact.sd, "{covariance} {name}");
            assert!(
                (exact.mean - approximate.mean).abs() < exact.sd
                    && (0.5..1.3).contains(&(approximate.sd / exact.sd)),
                "{covariance} {name}"
            );
        }
    }
    assert_eq!(
        converged(&format!("{base}pooling = 'complete'"), &simulation.data).summary().parameters.len(),
        5
    );
}

#[test]
fn subjects_of_very_different_speed_always_get_a_start() {
    let text = "family = 'ddm'\npopulation = { pooling = 'none' }";
    for order in [["a", "b", "c"], ["c", "a", "b"]] {
        let simulation = simulate(
            text,
            design(&order, 200),
            &[("v", 1.0), ("a", 1.0), ("t0[a]", 0.15), ("t0[b]", 0.42), ("t0[c]", 0.87)],
            1,
        );
        assert_recovered(&converged(text, &simulation.data), &simulation);
        for seed in 0..50 {
            let run = fit(
                "family = 'ddm'",
                &simulation.data,
                FitOptions { seed, chains: 1, warmup: Some(0), draws: Some(1), ..FitOptions::default() },
            );
            assert!(run.draws().rows().flatten().all(f64::is_finite));
        }
    }
}

#[test]
fn a_fast_guess_is_named() {
    let data = csv(&simulate(
        "family = 'ddm'",
        design(&["a"], 300),
        &[("v", 1.0), ("a", 1.0), ("t0", 0.35)],
        1,
    )
    .data);
    let notes = |text: &str| {
        converged("family = 'ddm'", &Table::parse("trials.csv", text, &["rt"]).unwrap())
            .summary()
            .notes
            .join("\n")
    };
    assert!(notes(&format!("{data}a,fast,upper,upper,0.12\n")).contains("trials.csv:302"));
    assert_eq!(notes(&data), "");
}

#[test]
fn renaming_levels_changes_no_draw_and_an_empty_cell_fits() {
    let text =
        "family = 'lba'\nparameters = { B = 'cue', v = '0 + match' }\npopulation = { pooling = 'none' }";
    let data = csv(&simulate(
        text,
        design(&["a"], 100),
        &[
            ("B.intercept", 1.0),
            ("B.slow", 0.3),
            ("v.match", 9.0),
            ("v.mismatch", 0.0),
            ("A", 0.3),
            ("t0", 0.2),
        ],
        1,
    )
    .data);
    assert!(rows(&data).iter().all(|row| row["response"] == row["stimulus"]));
    let draws = |data: &str| {
        converged(text, &Table::parse("data", data, &["rt"]).unwrap()).draws().rows().collect_vec()
    };
    assert_eq!(draws(&data), draws(&data.replace("fast", "z").replace("slow", "a")));
}

fn assert_switching_is_recovered(states: usize, population: &str, subjects: &[&str], truth: &[(&str, f64)]) {
    let text = format!(
        "family = 'lba'\n[parameters]\nB = '1'\nv = '0 + match'\nA = 0.4\n[population]\n{population}\n[[dynamics]]\nkind = 'switching'\nstates = {states}\nparameters = ['B', 'v.match']"
    );
    let simulation = simulate(&text, design(subjects, 500), truth, 1);
    let run = converged(&text, &simulation.data);
    assert_recovered(&run, &simulation);

    let mut paths = Vec::new();
    run.write_paths(false, &mut paths).unwrap().unwrap();
    let probabilities = rows(std::str::from_utf8(&paths).unwrap())
        .into_iter()
        .filter(|row| row["parameter"].starts_with("state"))
        .map(|row| row["mean"].parse::<f64>().unwrap())
        .collect_vec();
    let truth = simulation.states.unwrap();
    let right = probabilities
        .chunks(states)
        .zip_eq(truth.cells("state").unwrap())
        .filter(|(trial, state)| trial[state.parse::<usize>().unwrap() - 1] > 0.5)
        .count();
    assert!(right as f64 > 0.85 * truth.len() as f64, "{right} of {}", truth.len());
}

#[test]
fn two_states_are_recovered() {
    let truth = [
        ("mu[1,B]", -0.9),
        ("mu[2,B]", 0.4),
        ("mu[1,v.match]", 2.0),
        ("mu[2,v.match]", 3.0),
        ("mu[v.mismatch]", 1.0),
        ("mu[t0]", -1.5),
        ("sigma", 0.2),
        ("stay", 0.93),
    ];
    assert_switching_is_recovered(2, "covariance = 'lkj(2)'", &["a", "b", "c", "d", "e", "f"], &truth);
    let truth = [
        ("B[1]", 0.4),
        ("B[2]", 1.5),
        ("v.match[1]", 2.0),
        ("v.match[2]", 3.0),
        ("v.mismatch", 1.0),
        ("t0", 0.2),
        ("stay", 0.93),
    ];
    assert_switching_is_recovered(2, "pooling = 'none'", &["a", "b"], &truth);
}

#[test]
fn three_states_are_recovered() {
    let truth = [
        ("mu[1,B]", -1.0),
        ("mu[2,B]", 0.2),
        ("mu[3,B]", 1.2),
        ("mu[1,v.match]", 2.0),
        ("mu[2,v.match]", 3.0),
        ("mu[3,v.match]", 3.5),
        ("mu[v.mismatch]", 1.0),
        ("mu[t0]", -1.5),
        ("sigma", 0.15),
        ("stay", 0.93),
        ("leave", 0.5),
    ];
    assert_switching_is_recovered(3, "covariance = 'diagonal'", &["a", "b", "c", "d", "e"], &truth);
}

#[test]
fn the_example_models_parse() {
    for entry in std::fs::read_dir("examples")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "toml"))
    {
        assert!(
            driftwalk::ModelFile::read(&entry, &Families::default()).unwrap().column_names().contains(&"rt")
        );
    }
}
