//! Coefficients that change on every trial, against exact answers.

use std::collections::HashMap;

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use crate::support::{Desk, rows};

const TRIALS: usize = 30;
const MISSING: usize = 11;

/// A normal series about a normal path: the path's covariance for each value of one unknown, and that one's prior weight.
struct Linear {
    values: Vec<f64>,
    cases: Vec<(f64, DMatrix<f64>)>,
}

impl Linear {
    /// `covariance` takes the unknown, which is uniform from 0.1 to 0.8, and two trials.
    fn new(covariance: impl Fn(f64, usize, usize) -> f64) -> Self {
        let values =
            (0..TRIALS).map(|at| (at as f64 / 5.0).sin() * 1.5 + (at as f64 * 2.3).sin() * 0.6).collect();
        let case = |at: i32| {
            (
                1.0 / 70.0,
                DMatrix::from_fn(TRIALS, TRIALS, |s, t| covariance(0.105 + 0.01 * f64::from(at), s, t)),
            )
        };
        Self { values, cases: (0..70).map(case).collect() }
    }

    /// The log evidence of the first trials, and the mean and SD of the path on one trial given them. These are the
    /// Kalman filter's and smoother's answers, by dense algebra.
    fn given(&self, trials: usize, trial: usize) -> [f64; 3] {
        let seen = (0..trials).filter(|&at| at != MISSING).collect_vec();
        let values = DVector::from_iterator(seen.len(), seen.iter().map(|&at| self.values[at]));
        let mut sums = [0.0; 3];
        for (prior, covariance) in &self.cases {
            let across = covariance.select_rows(&seen);
            let factor = (across.select_columns(&seen)
                + 0.25 * DMatrix::<f64>::identity(seen.len(), seen.len()))
            .cholesky()
            .unwrap();
            let (pull, own) = (factor.solve(&values), across.column(trial).into_owned());
            let weight = prior
                * (-0.5
                    * (values.dot(&pull)
                        + factor.ln_determinant()
                        + seen.len() as f64 * std::f64::consts::TAU.ln()))
                .exp();
            let (mean, variance) =
                (own.dot(&pull), covariance[(trial, trial)] - own.dot(&factor.solve(&own)));
            sums.iter_mut()
                .zip([1.0, mean, variance + mean * mean])
                .for_each(|(sum, term)| *sum += weight * term);
        }
        [sums[0].ln(), sums[1] / sums[0], (sums[2] / sums[0] - (sums[1] / sums[0]).powi(2)).sqrt()]
    }

    /// `tolerance` is in posterior SDs, and half as much in the log evidence.
    fn check(&self, dynamics: &str, engine: &str, filters: bool, tolerance: f64) {
        let (desk, cell) =
            (
                Desk::new(),
                |at: usize| if at == MISSING { String::new() } else { self.values[at].to_string() },
            );
        desk.write(
            "data.csv",
            format!("day,value\n{}", (0..TRIALS).map(|at| format!("{at},{}\n", cell(at))).join("")),
        );
        let parameters = "mean = { prior = 'normal(0, 1)', bounds = [-8, 8] }\nsd = 0.5";
        desk.write(
            "model.toml",
            format!("family = 'gaussian'\n[parameters]\n{parameters}\n[[dynamics]]\n{dynamics}"),
        );
        desk.expect(0, &format!("fit model.toml --data data.csv --out run --engine {engine} --draws 2000"));
        let column = |command: &str, name: &str| -> Vec<HashMap<String, String>> {
            rows(&desk.expect(0, command)).into_iter().filter(|row| row["parameter"] == name).collect()
        };
        let number = |row: &HashMap<String, String>, name: &str| row[name].parse::<f64>().unwrap();
        for (command, filtering) in
            [("paths run", false), ("paths run --filtering", true)].into_iter().take(1 + usize::from(filters))
        {
            for (trial, row) in (0..TRIALS).zip_eq(column(command, "mean")) {
                let [_, mean, sd] = self.given(if filtering { trial + 1 } else { TRIALS }, trial);
                let gaps = [
                    number(&row, "mean") - mean,
                    number(&row, "sd") - sd,
                    0.25 * (number(&row, "upper") - number(&row, "lower") - 3.95 * sd),
                ];
                assert!(
                    gaps.iter().zip([1.0, 1.0, 2.0]).all(|(gap, room)| gap.abs() < room * tolerance * sd),
                    "{dynamics} {command}: {row:?} against {mean} {sd}"
                );
            }
        }
        let (evidence, exact) = (
            serde_json::from_str::<serde_json::Value>(&desk.expect(0, "evidence run --json --error 0.02"))
                .unwrap(),
            self.given(TRIALS, 0)[0],
        );
        let error = evidence["standard_error"].as_f64().unwrap();
        assert!(
            (evidence["log_evidence"].as_f64().unwrap() - exact).abs() < 4.0 * error.max(0.002)
                && error <= 0.02,
            "{dynamics}: {evidence} against {exact}"
        );
        if filters {
            let predictive: f64 =
                column("paths run --filtering", "log_predictive").iter().map(|row| number(row, "mean")).sum();
            assert!((predictive - exact).abs() < 4.0 * tolerance, "{dynamics}: {predictive} against {exact}");
        }
    }
}

#[test]
fn a_random_walk_matches_the_kalman_answers() {
    let (linear, dynamics) = (
        Linear::new(|sd, s, t| 1.0 + sd * sd * s.min(t) as f64),
        "kind = 'random_walk'\nsd = 'uniform(0.1, 0.8)'",
    );
    linear.check(dynamics, "grid", true, 0.03);
    linear.check(dynamics, "particle", true, 0.15);
}

#[test]
fn an_autoregression_matches_the_kalman_answers() {
    let covariance = |sd: f64, s: usize, t: usize| {
        1.0 + sd * sd * (0..=s.min(t)).map(|at| 0.7f64.powi((s + t - 2 * at) as i32)).sum::<f64>()
    };
    Linear::new(covariance).check(
        "kind = 'autoregressive'\nsd = 'uniform(0.1, 0.8)'\npersistence = 0.7",
        "particle",
        true,
        0.15,
    );
}

#[test]
fn a_gaussian_process_matches_its_closed_form() {
    let covariance = |length: f64, s: usize, t: usize| {
        1.0 + 0.64 * (-0.5 * (s.abs_diff(t) as f64 / (TRIALS - 1) as f64 / length).powi(2)).exp()
    };
    Linear::new(covariance).check(
        "kind = 'gaussian_process'\namplitude = 0.8\nlength = 'uniform(0.1, 0.8)'",
        "nuts",
        false,
        0.15,
    );
}

#[test]
fn three_successes_of_eight_have_their_evidence() {
    let desk = Desk::new();
    desk.write("data.csv", "value\n1\n0\n0\nyes\n0\nTRUE\n0\n0\n");
    desk.write(
        "model.toml",
        "family = 'bernoulli'\n[parameters]\np = { link = 'identity', prior = 'uniform(0, 1)' }",
    );
    desk.expect(0, "fit model.toml --data data.csv --out run");
    let evidence: serde_json::Value =
        serde_json::from_str(&desk.expect(0, "evidence run --json --error 0.005")).unwrap();
    assert!((evidence["log_evidence"].as_f64().unwrap() + 504f64.ln()).abs() < 0.02, "{evidence}");
}

#[test]
fn a_jump_is_found_where_it_is_and_not_elsewhere() {
    let desk = Desk::new();
    desk.write(
        "data.csv",
        format!(
            "year,count\n{}",
            (0..40).map(|at| format!("{},{}\n", 1900 + at, [2, 12][at / 20] + at % 2)).join("")
        ),
    );
    let model = "family = 'poisson'\ndata = { time = 'year' }\n[parameters]\nrate = { bounds = [0.5, 30] }\n[[dynamics]]\nkind = 'jumps'";
    desk.write("model.toml", model);
    let chances = ["grid", "particle"].map(|engine| {
        desk.expect(0, &format!("fit model.toml --data data.csv --out {engine} --engine {engine}"));
        ["1917 1922", "1902 1908"].map(|ends| {
            rows(&desk.expect(0, &format!("paths {engine} --change {ends}")))[0]["p_change"]
                .parse::<f64>()
                .unwrap()
        })
    });
    assert!(
        chances[0][0] > 0.99
            && chances[0][1] < 0.2
            && chances[1][0] > 0.99
            && (chances[0][1] - chances[1][1]).abs() < 0.04,
        "{chances:?}"
    );
    assert!(desk.run("paths grid --change 1917 2000").err.contains("no subject has"));
    desk.write("data.csv", "year,count\n1,2\n2,2.5\n");
    assert!(desk.run("check model.toml --data data.csv").err.contains("not a count"));
}

#[test]
fn a_population_of_walks_is_recovered_with_its_mean_path() {
    let desk = Desk::new();
    desk.write("model.toml", "family = 'ddm'\n[parameters]\nv = '0 + direction'\n[[dynamics]]\nkind = 'random_walk'\nparameters = 'a'");
    desk.write("values.toml", "'v.direction' = 1.5\na = 1.5\nt0 = 0.3\n'sd.a' = 0.04");
    desk.expect(
        0,
        "simulate model.toml --subjects 4 --trials 150 --values values.toml --seed 1 --out data.csv",
    );
    desk.expect(3, "fit model.toml --data data.csv --out run --draws 90");
    let (truth, bands) = (rows(&desk.read("data.paths.csv")), rows(&desk.expect(0, "paths run")));
    let covers = |(truth, band): &(&HashMap<String, String>, &HashMap<String, String>)| {
        let [value, lower, upper] =
            [&truth["a"], &band["lower"], &band["upper"]].map(|cell| cell.parse::<f64>().unwrap());
        (lower..upper).contains(&value)
    };
    assert!(truth.iter().zip(&bands).filter(covers).count() > 500);
    assert_eq!(bands.iter().filter(|row| row["subject"] == "(mean)").count(), 150);
    assert!(desk.expect(3, "loo run").contains("600 trials"));
}
