//! Each command, and the run folder.

use itertools::Itertools;

use crate::support::*;

const MODEL: &str = "family = 'ddm'\n[parameters]\nv = '0 + direction'\na = '0 + cue'\n";
const TRUTH: [(&str, f64); 5] =
    [("mu[v.direction]", 1.5), ("mu[a.fast]", 0.0), ("mu[a.slow]", 0.5), ("mu[t0]", -1.2), ("sigma", 0.25)];
const FIT: &str = "fit model.toml --data data.csv";

fn study(subjects: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.write("model.toml", MODEL)
        .write("data.csv", csv(&simulate(MODEL, design(subjects, 200), &TRUTH, 1).data));
    desk
}

fn summary(desk: &Desk, run: &str) -> serde_json::Value {
    serde_json::from_str(&desk.expect(0, &format!("summary {run} --json"))).unwrap()
}

#[test]
fn a_run_stands_alone_and_keeps_its_subjects_names() {
    let desk = study(&["007", "7", "10", "2", "=1+1", "Zoë, B."]);
    assert!(desk.expect(0, &format!("{FIT} --out run")).starts_with("Converged"));
    std::fs::rename(desk.path("run"), desk.path("moved")).unwrap();
    std::fs::remove_file(desk.path("data.csv")).unwrap();
    let summary = summary(&desk, "moved");
    assert_eq!(summary["converged"], true);
    let parameters = summary["parameters"].as_array().unwrap();
    assert!(parameters.iter().all(|p| p["rhat"].as_f64() <= Some(1.01)
        && p["ess_bulk"].as_f64() >= Some(400.0)
        && p["ess_tail"].as_f64() >= Some(400.0)));
    let draws = rows(&desk.read("moved/draws.csv"));
    for name in ["mu[a.slow]", "t0[007]", "t0[7]", "t0[=1+1]", "t0[Zoë, B.]"] {
        let mean =
            draws.iter().map(|row| row[name].parse::<f64>().unwrap()).sum::<f64>() / draws.len() as f64;
        approx::assert_relative_eq!(
            parameters.iter().find(|p| p["name"] == name).unwrap()["mean"].as_f64().unwrap(),
            mean,
            epsilon = 1e-10
        );
    }
    assert!(desk.read("moved/data.csv").contains("\n'=1+1,"));
    let run = driftwalk::Run::open(&desk.path("moved"), &driftwalk::Families::default()).unwrap();
    assert_eq!(run.draws().get("t0[=1+1]").unwrap()[0][0].to_string(), draws[0]["t0[=1+1]"]);

    desk.expect(0, "simulate model.toml --like moved/data.csv --from moved --seed 1 --out again.csv");
    let truth = rows(&desk.read("again.truth.csv"));
    let value =
        |name: &str| truth.iter().find(|row| row["name"] == name).unwrap()["value"].parse::<f64>().unwrap();
    let close = |row: &std::collections::HashMap<String, String>, name: &str| {
        (row[name].parse::<f64>().unwrap() - value(name)).abs() < 1e-12
    };
    assert!(draws.iter().any(|row| close(row, "t0[7]") && close(row, "mu[t0]")));
}

#[test]
fn one_seed_gives_the_same_draws_on_any_number_of_threads() {
    let desk = study(&["a", "b", "c"]);
    let draws = |options: &str| {
        desk.run(&format!("{FIT} --out run --overwrite {options}"));
        desk.read("run/draws.csv")
    };
    assert!(["--threads 1", "--threads 2", "--threads 8"].map(draws).iter().all_equal());
    assert_ne!(draws("--draws 20"), draws("--draws 20 --seed 2"));
}

#[test]
fn a_short_fit_says_that_it_has_not_converged_and_is_not_overwritten_unasked() {
    let desk = study(&["a", "b"]);
    assert!(desk.expect(3, &format!("{FIT} --out run --draws 20")).starts_with("NOT CONVERGED"));
    assert_eq!(summary(&desk, "run")["converged"], false);
    assert!(rows(&desk.read("run/summary.csv")).iter().all(|row| row["converged"] == "false"));
    assert!(desk.run(&format!("{FIT} --out run --draws 1")).err.contains("--overwrite"));
    assert_eq!(rows(&desk.read("run/draws.csv")).len(), 80);
    desk.write("run/notes.txt", "mine")
        .expect(3, &format!("{FIT} --out run --draws 1 --chains 1 --warmup 0 --overwrite"));
    assert_eq!((rows(&desk.read("run/draws.csv")).len(), desk.read("run/notes.txt").as_str()), (1, "mine"));
    assert!(desk.run(&format!("{FIT} --out . --overwrite")).err.contains("is not a run"));
    assert!(desk.expect(3, &format!("{FIT} --out late --minutes 0.000001")).contains("time limit"));

    desk.write("run/manifest.json", desk.read("run/manifest.json").replace("\"format\":1", "\"format\":99"));
    assert!(desk.run("summary run").err.contains("format 99"));
    std::fs::remove_dir_all(desk.path("late/posterior.zarr/posterior/t0/c")).unwrap();
    assert!(desk.run("paths late").err.contains("damaged"));
}

#[test]
fn simulated_data_can_be_fitted_with_the_same_file() {
    let desk = Desk::new();
    let models = [
        "family = 'ddm'",
        "family = 'ddm'\ndata = { response = 'correct', upper = 1, rt_unit = 'ms', rt = 'RT', subject = 'id' }",
        "family = 'ddm'\ndata = { upper = 'left' }\nparameters = { v = 'direction' }",
        "family = 'lba'\ndrift = 'normal'\nparameters = { v = 'match' }\nlevels = { response = ['a', 'b', 'c'] }",
        "family = 'lba'\ndata = { correct = 'acc' }\nparameters = { v = '0 + match' }\ndynamics = { kind = 'switching', states = 3 }",
    ];
    for model in models {
        desk.write("model.toml", model)
            .expect(0, "simulate model.toml --subjects 3 --trials 50 --seed 1 --out data.csv");
        assert!(desk.expect(0, "check model.toml --data data.csv").contains("150 rows; 3 subject(s)"));
        desk.expect(3, &format!("{FIT} --out run --overwrite --warmup 20 --draws 10"));
        let names =
            |path: &str| rows(&desk.read(path)).into_iter().map(|row| row["name"].clone()).collect_vec();
        assert_eq!(names("run/summary.csv"), names("data.truth.csv"));
    }
    desk.write("real.csv", "precious");
    assert_eq!(desk.run("simulate model.toml --trials 5 --out real.csv").status, 2);
    assert_eq!(desk.read("real.csv"), "precious");
}

#[test]
fn simulating_like_a_file_replaces_its_outcomes() {
    let desk = Desk::new();
    desk.write(
        "model.toml",
        "family = 'ddm'\ndata = { upper = 'left' }\nparameters = { v = '0 + direction' }",
    );
    desk.write(
        "like.csv",
        "subject,stimulus,Response,correct,RT,note\n1,left,right,0,9,x\n1,right,left,0,9,y\n",
    );
    desk.write("values.toml", "v.direction = 200\na = 1\nt0 = 0.3")
        .expect(0, "simulate model.toml --like like.csv --values values.toml --out new.csv");
    for row in rows(&desk.read("new.csv")) {
        assert!(
            row["Response"] == row["stimulus"]
                && row["correct"] == "1"
                && row["RT"].starts_with("0.30")
                && row.len() == 6
        );
    }
    desk.write("values.toml", "v.dirction = 1");
    assert!(
        desk.run("simulate model.toml --like like.csv --values values.toml --out new.csv")
            .err
            .contains("did you mean `v.direction`")
    );
}

#[test]
fn density_prints_the_reference_tables() {
    let desk = Desk::new();
    for (family, table) in [
        ("lba", include_str!("../reference/lba_density.csv")),
        ("ddm", include_str!("../reference/ddm_density.csv")),
    ] {
        let printed =
            desk.write("points.csv", table).expect(0, &format!("density {family} points.csv --gradient"));
        assert!(table.lines().next().unwrap().ends_with(printed.lines().next().unwrap()));
        for (actual, expected) in rows(&printed).into_iter().zip_eq(rows(table)) {
            for (name, value) in actual {
                let [actual, expected] = [&value, &expected[&name]].map(|text| text.parse::<f64>().unwrap());
                assert!(
                    (actual - expected).abs()
                        <= if name == "log_density" { 1e-9 } else { 1e-6 } * expected.abs().max(1.0)
                );
            }
        }
    }
}

#[test]
fn the_demo_converges_and_its_paths_are_probabilities() {
    let desk = Desk::new();
    let printed = desk.expect(0, "demo --out run");
    assert!(printed.contains("Converged") && printed.contains("truth"));
    let [smoothed, filtered] = ["paths run", "paths run --filtering"].map(|command| desk.expect(0, command));
    assert!(smoothed.starts_with("subject,time,parameter,mean,sd,lower,upper\n1,1,state[1],"));
    let [smoothed, filtered] = [smoothed, filtered].map(|text| {
        rows(&text)
            .into_iter()
            .filter(|row| row["parameter"].starts_with("state"))
            .map(|row| row["mean"].parse::<f64>().unwrap())
            .collect_vec()
    });
    assert!(smoothed.chunks(2).chain(filtered.chunks(2)).all(|pair| (pair[0] + pair[1] - 1.0).abs() < 1e-9));
    approx::assert_relative_eq!(smoothed.last().unwrap(), filtered.last().unwrap(), epsilon = 1e-9);
    assert_ne!(smoothed[0], filtered[0]);
}
