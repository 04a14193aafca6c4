//! Guesses, deadlines, filters, groups and hypotheses, from the files on.

use driftwalk::{EvidenceOptions, FitOptions, Model, Run, Silent, Table};

use crate::support::*;

fn fit(text: &str, data: Table) -> Run {
    let run = driftwalk::fit(Model::new(file(text), data).unwrap(), &FitOptions::default(), &Silent).unwrap();
    assert!(run.summary().converged, "{}", run.summary());
    run
}

fn assert_near(run: &Run, name: &str, truth: f64) {
    let estimate = run.summary().get(name).unwrap();
    assert!((estimate.mean - truth).abs() < 3.5 * estimate.sd, "{name}: {estimate:?}");
}

const TRUTH: [(&str, f64); 3] = [("v", 1.0), ("a", 2.0), ("t0", 0.35)];

#[test]
fn with_guessing_one_fast_guess_leaves_t0_alone() {
    let mut data = simulate("family = 'ddm'", design(&["a"], 500), &TRUTH, 1).data;
    let times: Vec<_> = data.cells("rt").unwrap().skip(1).chain(["0.12"]).map(String::from).collect();
    data.set("rt", times).unwrap();
    let run = fit("family = 'ddm'\nparameters.guess = '1'", data);
    assert_near(&run, "t0", 0.35);
    assert!(run.summary().get("t0").unwrap().sd < 0.02);
}

#[test]
fn deadlines_ranges_and_withheld_responses_leave_no_bias() {
    let whole = rows(&csv(&simulate("family = 'ddm'", design(&["a"], 3000), &TRUTH, 1).data));
    for (limits, note) in [
        ("deadline = 1", "are omissions"),
        ("rt_range = [0.6, 1.6]", "outside (0.6, 1.6) s"),
        ("deadline = 1.5\nno_go = 'lower'", "are omissions"),
    ] {
        let line = |row: &std::collections::HashMap<String, String>| {
            let is_unseen = (limits.contains("no_go") && row["response"] == "lower")
                || (limits == "deadline = 1" && row["rt"].parse::<f64>().unwrap() > 1.0);
            if is_unseen { "a,,\n".into() } else { format!("a,{},{}\n", row["response"], row["rt"]) }
        };
        let text = format!("subject,response,rt\n{}", whole.iter().map(line).collect::<String>());
        let run =
            fit(&format!("family = 'ddm'\n[data]\n{limits}"), Table::parse("data", &text, &["rt"]).unwrap());
        TRUTH.iter().for_each(|(name, truth)| assert_near(&run, name, *truth));
        assert!(run.summary().notes.iter().any(|own| own.contains(note)), "{limits}");
    }
}

/// With a known SD and normal priors, the posterior and the evidence of a linear mixed model are integrals over one SD.
#[test]
fn groups_and_shared_coefficients_match_a_linear_model() {
    let (subjects, trials) = (8, 6);
    let mut table = Table::new("design");
    let cells = || (0..subjects * trials).map(|row| (row / trials, (row % trials) as f64));
    table.set("subject", cells().map(|own| own.0)).unwrap();
    table.set("group", cells().map(|own| ["a", "b"][own.0 % 2])).unwrap();
    table.set("x", cells().map(|own| own.1)).unwrap();
    let text = "family = 'gaussian'\nparameters = { mean = 'x', sd = 1 }
[population]\nmean = 'normal(0, 1)'\neffect = 'normal(0, 1)'\nsd = 'half_normal(1)'\nshared = 'mean.x'\nbetween.mean.intercept = 'group'";
    let data = simulate(text, table, &[("sigma", 0.7), ("effect", 0.8)], 1).data;
    let y = nalgebra::DVector::from_vec(
        data.cells("value").unwrap().map(|own| own.parse().unwrap()).collect::<Vec<f64>>(),
    );
    let design = nalgebra::DMatrix::from_fn(y.len(), 3, |row, column| {
        [1.0, (row / trials % 2) as f64, (row % trials) as f64][column]
    });
    // The evidence, and the posterior means of the coefficients, with the group's effect or without.
    let exact = |effect: f64| {
        let design = design.map_with_location(|_, column, own| if column == 1 { effect * own } else { own });
        let node = |at: usize| {
            let sd = (at as f64 + 0.5) * 0.02;
            let own = nalgebra::DMatrix::from_fn(y.len(), y.len(), |a, b| {
                f64::from(a == b) + sd * sd * f64::from(a / trials == b / trials)
            });
            let factor = (own + &design * design.transpose()).cholesky().unwrap();
            let log = -0.5
                * (factor.ln_determinant()
                    + y.dot(&factor.solve(&y))
                    + sd * sd
                    + (y.len() + 1) as f64 * std::f64::consts::TAU.ln());
            (0.04 * log.exp(), 0.04 * log.exp() * design.tr_mul(&factor.solve(&y)))
        };
        let (total, sums) = (0..250).map(node).reduce(|a, b| (a.0 + b.0, a.1 + b.1)).unwrap();
        (total.ln(), sums / total)
    };
    let (run, (log_evidence, means)) = (fit(text, data), exact(1.0));
    for (name, mean) in
        ["mu[mean.intercept]", "effect[mean.intercept,b]", "mu[mean.x]"].into_iter().zip(&means)
    {
        let estimate = run.summary().get(name).unwrap();
        assert!(
            (estimate.mean - mean).abs() < 4.0 * estimate.mcse_mean.unwrap(),
            "{name}: {estimate:?}, not {mean}"
        );
    }
    assert_eq!(run.draws().get("mean.x[3]"), run.draws().get("mu[mean.x]"));
    let evidence = run.evidence(&EvidenceOptions::default()).unwrap();
    assert!(
        (evidence.log_evidence - log_evidence).abs() < 4.0 * evidence.standard_error,
        "{evidence:?}, not {log_evidence}"
    );
    let found = &run.hypotheses(&["effect[mean.intercept,b] > 0"]).unwrap().hypotheses[0];
    assert!(
        (found.log_bayes_factor.unwrap() - (log_evidence - exact(0.0).0)).abs()
            < 4.0 * found.standard_error.unwrap() + 0.03,
        "{found}"
    );
}

#[test]
fn init_reads_one_file_a_subject_and_every_exclusion_is_counted() {
    let desk = Desk::new();
    for (seed, name) in (1..).zip(["007", "7"]) {
        let trials = rows(&csv(&simulate(
            "family = 'ddm'\nparameters.v = '0 + direction'",
            design(&["a"], 200),
            &[("v.direction", 2.0), TRUTH[1], TRUTH[2]],
            seed,
        )
        .data));
        let line = |row: &std::collections::HashMap<String, String>| {
            format!(
                "{};{};{};{:.0}\n",
                row["cue"],
                row["stimulus"],
                row["response"],
                1000.0 * row["rt"].parse::<f64>().unwrap()
            )
        };
        let guesses = (0..20).map(|at| format!("fast;upper;{};{}\n", ["lower", "upper"][at % 2], 100 + at));
        let lines: String = trials.iter().map(line).chain(guesses).collect();
        desk.write(
            &format!("{name}.csv"),
            format!("Cue;Stim;Resp;Reaction Time\npractice;upper;upper;900\n{lines}slow;upper;lower;-1\n"),
        );
    }
    let text = desk.expect(0, "init 007.csv 7.csv");
    assert!(
        text.contains("rt_unit = \"ms\"")
            && text.contains("0 + direction")
            && text.contains("# a = \"0 + Cue\""),
        "{text}"
    );
    desk.write(
        "model.toml",
        text.replace("[data]", "[data]\ndrop = \"cue == 'practice'\"\nfast_guesses = 'ewma'"),
    );
    let printed = desk.expect(0, "fit model.toml --data 007.csv 7.csv --out run");
    for part in [
        "Dropped 2 row(s) with cue == 'practice'. The first is 007.csv:2",
        "Left out 2 trial(s) with `Reaction Time` <= 0",
        "trial(s) as fast guesses",
        "correlation[",
    ] {
        assert!(printed.contains(part), "{part} in {printed}");
    }
    let found: serde_json::Value =
        serde_json::from_str(&desk.expect(0, "hypothesis run t0[007]>0.3 t0[7]>0.3 --json")).unwrap();
    assert!((0..2).all(|at| found["hypotheses"][at]["p_positive"].as_f64().unwrap() > 0.9), "{found}");
    assert!(desk.run("hypothesis run t0[8]").err.contains("not a parameter"));
    assert!(desk.run("check model.toml --data 7.csv 7.csv").err.contains("in both"));
}

#[test]
fn mechanisms_that_cannot_work_are_refused() {
    let data = "subject,group,x,pay,response,rt\n1,a,1,1,upper,0.5\n1,a,2,0,lower,0.6\n2,b,1,1,upper,0.7\n2,b,3,1,lower,0.4";
    let delta = "learning = { name = 'q', rule = 'delta', reward = 'pay' }";
    for (text, part) in [
        (delta, "no formula uses `q`"),
        (&format!("{delta}\nparameters = {{ v = 'q', alpha = 'q' }}"), "belongs to a learning rule"),
        (
            &format!(
                "{delta}\nparameters.v = 'q'\ndynamics = {{ kind = 'switching', parameters = 'alpha' }}"
            ),
            "no dynamics",
        ),
        ("columns.y = 'rt * 2'\nparameters.v = 'y'", "is an outcome"),
        ("columns.y = 'y + 1'\nparameters.v = 'y'", "`y` is not a column"),
        ("data.drop = 'rt > 3'", "use `ignore`"),
        ("data.drop = 'x'", "must be a comparison"),
        ("data.deadline = 1500", "another unit"),
        ("population.between = 'x'", "changes within a subject at data.csv:3"),
        ("population.shared = ['v', 'a', 't0']", "complete"),
        ("parameters.v = 'poly(x, 3)'", "more than 3 different values"),
    ] {
        let printed = Desk::new()
            .write("model.toml", format!("family = 'ddm'\n{text}"))
            .write("data.csv", data)
            .run("check model.toml --data data.csv");
        assert!(printed.status == 2 && printed.err.contains(part), "{text}: {printed:?}");
    }
    let desk = Desk::new();
    desk.write("model.toml", format!("family = 'ddm'\n{delta}\nparameters.v = 'q'")).write("data.csv", data);
    assert!(
        desk.run("simulate model.toml --like data.csv --out new.csv")
            .err
            .contains("give each response's reward")
    );
}
