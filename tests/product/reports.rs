//! Predictions, and the pages that show them.

use driftwalk::{Check, FitOptions, Horizon, Model, Origin, PredictOptions, Prediction, Run, Silent, Table};
use serde_json::Value;

use crate::support::{Desk, csv, design, file, rows, simulate};

const DDM: &str = "family = 'ddm'\n[parameters]\nv = '0 + direction'\na = '0 + cue'";
const TRUTH: [(&str, f64); 4] = [("v.direction", 1.5), ("a.fast", 0.9), ("a.slow", 2.0), ("t0", 0.3)];

fn fitted(text: &str, data: Table) -> Run {
    driftwalk::fit(Model::new(file(text), data).unwrap(), &FitOptions::default(), &Silent).unwrap()
}

fn predict(run: &Run, horizon: Horizon, draws: usize) -> Prediction {
    run.predict(&PredictOptions { horizon, draws, ..PredictOptions::default() }, None, &Silent).unwrap()
}

fn overall<'a>(prediction: &'a Prediction, statistic: &'a str) -> impl Iterator<Item = &'a Check> {
    prediction.checks.iter().filter(move |own| own.statistic == statistic && own.subject.is_none())
}

fn is_covered(check: &Check) -> bool {
    check.observed.zip(check.predicted).is_some_and(|(seen, own)| own.lower <= seen && seen <= own.upper)
}

#[test]
fn the_true_model_covers_its_data_and_a_wrong_one_does_not() {
    let data = simulate(DDM, design(&["1"], 1200), &TRUTH, 1).data;
    let coverage = |text: &str| {
        let options = PredictOptions { by: vec!["cue".into()], ..PredictOptions::default() };
        let found = fitted(text, data.clone()).predict(&options, None, &Silent).unwrap();
        let plain: Vec<_> =
            found.checks.iter().filter(|own| own.against.is_none() && own.observed.is_some()).collect();
        let [mmd, floor] =
            ["mmd", "mmd_floor"].map(|name| overall(&found, name).next().unwrap().predicted.unwrap().mean);
        (plain.iter().filter(|own| is_covered(own)).count() as f64 / plain.len() as f64, mmd / floor)
    };
    let (right, wrong) = (coverage(DDM), coverage(&DDM.replace("0 + cue", "1")));
    assert!(right.0 > 0.85 && right.1 < 1.3 && wrong.0 < 0.4 && wrong.1 > 2.0, "{right:?} {wrong:?}");
}

#[test]
fn forecasts_of_a_walk_are_those_of_the_kalman_filter() {
    let text = "family = 'gaussian'\nparameters = { mean = { prior = 'normal(0, 1)' }, sd = 1 }\ndynamics = [{ kind = 'random_walk', sd = 0.5 }]";
    let data = simulate(text, design(&["1"], 40), &[], 1).data;
    let (mut mean, mut variance, mut held) = (0.0, 0.75f64, 0.0);
    for (trial, value) in data.cells("value").unwrap().map(|own| own.parse::<f64>().unwrap()).enumerate() {
        let (whole, surprise) = (variance + 1.25, value - mean);
        held -= if trial < 30 {
            0.0
        } else {
            0.5 * (surprise * surprise / whole + (std::f64::consts::TAU * whole).ln())
        };
        (mean, variance) = (mean + surprise * (whole - 1.0) / whole, (whole - 1.0) / whole);
    }
    let (run, mut written) = (fitted(text, data), Vec::new());
    let stepwise = predict(&run, Horizon::OneStep(10), 400).log_predictive["1"];
    assert!((stepwise - held).abs() < 0.15, "{stepwise} against {held}");

    let options = PredictOptions { horizon: Horizon::Ahead(8), draws: 4000, ..PredictOptions::default() };
    run.predict(&options, Some(&mut written), &Silent).unwrap();
    let last = rows(std::str::from_utf8(&written).unwrap()).into_iter().filter(|row| row["time"] == "48");
    let gaps: Vec<f64> = last.map(|row| row["value"].parse::<f64>().unwrap() - mean).collect();
    let [shift, square] = [1, 2].map(|power| gaps.iter().map(|own| own.powi(power)).sum::<f64>() / 4000.0);
    assert!(
        gaps.len() == 4000 && shift.abs() < 0.15 && (square / (variance + 3.0) - 1.0).abs() < 0.1,
        "{shift} {square}"
    );
}

#[test]
fn hidden_states_bring_the_autocorrelation_that_a_static_model_lacks() {
    let static_ddm = "family = 'ddm'\n[parameters]\nv = '0 + direction'";
    let text = format!("{static_ddm}\n[[dynamics]]\nkind = 'switching'\nparameters = 'a'");
    let truth = [("v.direction", 1.5), ("a[1]", 0.7), ("a[2]", 2.5), ("t0", 0.3), ("stay", 0.96)];
    let data = simulate(&text, design(&["1"], 600), &truth, 1).data;
    let [switching, fixed] = [&text[..], static_ddm].map(|text| fitted(text, data.clone()));
    let first_lag = |run: &Run| {
        is_covered(overall(&predict(run, Horizon::Fitted, 200), "autocorrelation").next().unwrap())
    };
    assert!(first_lag(&switching) && !first_lag(&fixed));
    let score = |run: &Run| predict(run, Horizon::OneStep(200), 200).log_predictive["1"];
    assert!(score(&switching) > score(&fixed) + 30.0);
}

#[test]
fn new_subjects_vary_more_than_known_ones() {
    let run = fitted(DDM, simulate(DDM, design(&["1", "2", "3"], 100), &TRUTH, 1).data);
    let spread = |origin: Origin| {
        let found =
            run.predict(&PredictOptions { origin, ..PredictOptions::default() }, None, &Silent).unwrap();
        let own = overall(&found, "q50").next().unwrap().predicted.unwrap();
        own.upper - own.lower
    };
    let spreads = [Origin::Posterior, Origin::Population, Origin::Prior].map(spread);
    assert!(spreads.is_sorted(), "{spreads:?}");
}

#[test]
fn a_fit_writes_its_report_and_names_stay_text() {
    let desk = Desk::new();
    desk.write("model.toml", DDM)
        .write("data.csv", csv(&simulate(DDM, design(&["<script>", "=1+1"], 80), &TRUTH, 1).data));
    assert!(desk.expect(0, "fit model.toml --data data.csv --out run").contains("report.html"));
    let page = desk.read("run/report.html");
    assert!(page.contains("Converged") && page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(
        !desk.read("run/figures/subjects.svg").contains("<script")
            && desk.read("run/figures/subjects.csv").contains(",'=1+1,")
    );

    let forecast: Value =
        serde_json::from_str(&desk.expect(0, "predict run --ahead 5 --draws 3 --out ahead.csv --json"))
            .unwrap();
    assert!(forecast["fitted"]["=1+1"] == 80 && rows(&desk.read("ahead.csv")).len() == 3 * 2 * 5);
    for (arguments, message) in [
        ("predict run --out ahead.csv", "exists"),
        ("predict run --holdout 80", "cannot be held out"),
        ("predict run --by cuee", "did you mean `cue`"),
        ("predict run --against rt", "outcome"),
        ("predict run --ahead 0", "from 1"),
        ("predict run --from prior --ahead 3", "own subjects"),
        ("report run run", "--out"),
    ] {
        let printed = desk.run(arguments);
        assert!(printed.status == 2 && printed.err.contains(message), "{arguments}: {printed:?}");
    }

    desk.expect(3, "fit model.toml --data data.csv --out run --overwrite --draws 20 --no-report");
    assert!(!desk.path("run/report.html").exists() && !desk.path("run/figures").exists());
    desk.expect(3, "report run");
    assert!(desk.read("run/report.html").contains("NOT CONVERGED"));
}
