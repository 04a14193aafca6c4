//! Calibration studies and benchmarks.

use std::io::Write;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::{Desk, rows};

/// Given four values, the mean is normal about a fifth of their sum, with a variance of a fifth.
const NORMAL: &str = "family = 'gaussian'\n[parameters]\nmean = { prior = 'normal(0, 1)' }\nsd = 1";
const DRAWS: usize = 100;

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Draws for each exported replicate. `law` turns its exact mean and SD into those to draw with.
fn draws(desk: &Desk, law: impl Fn(f64, f64) -> (f64, f64)) -> Vec<Vec<f64>> {
    let mut stream = driftwalk::Stream::seed_from_u64(1);
    let of_replicate = |trials: &[std::collections::HashMap<String, String>]| {
        let (mean, sd) = law(
            trials.iter().map(|row| row["value"].parse::<f64>().unwrap()).sum::<f64>() / 5.0,
            0.2f64.sqrt(),
        );
        (0..DRAWS).map(|_| mean + sd * stream.sample::<f64, _>(rand_distr::StandardNormal)).collect()
    };
    rows(&desk.read("study/data.csv")).chunks(4).map(of_replicate).collect()
}

fn as_csv(draws: &[Vec<f64>]) -> String {
    let lines = draws.iter().enumerate().flat_map(|(replicate, own)| {
        own.iter().enumerate().map(move |(draw, value)| format!("{draw},{replicate},{value}\n"))
    });
    format!("draw,replicate,mean\n{}", lines.rev().join(""))
}

#[test]
fn the_exact_posterior_passes_and_three_wrong_ones_fail() {
    let (desk, study) = (Desk::new(), "calibrate model.toml --trials 4 --replicates 500 --out study");
    desk.write("model.toml", NORMAL).expect(0, &format!("{study} --export"));
    let judge = |status: i32, law: fn(f64, f64) -> (f64, f64)| {
        json(
            &desk
                .write("draws.csv", as_csv(&draws(&desk, law)))
                .expect(status, &format!("{study} --posterior draws.csv --json")),
        )
    };
    let exact = judge(0, |mean, sd| (mean, sd));
    assert!(
        exact["passed"] == true
            && (exact["quantities"][0]["recovery"]["contraction"].as_f64().unwrap() - 0.8).abs() < 0.04,
        "{exact}"
    );
    judge(3, |mean, sd| (mean + 0.3 * sd, sd));
    judge(3, |mean, sd| (mean, 0.7 * sd));
    let prior = judge(3, |_, _| (0.0, 1.0));
    assert!(
        prior["quantities"][0]["p_value"].as_f64().unwrap() > 0.005
            && prior["quantities"][1]["name"] == "log_likelihood",
        "{prior}"
    );
    assert!(desk.expect(0, study).starts_with("PASSED"));
    desk.write("other.toml", NORMAL.replace("sd = 1", "sd = 2"))
        .expect(3, &format!("{study} --truth other.toml --overwrite"));
    assert!(!desk.path("study/truth.csv").exists());
}

#[test]
fn shards_and_a_broken_study_give_the_result_of_an_unbroken_one() {
    let (desk, study) = (Desk::new(), "calibrate model.toml --subjects 2 --trials 30 --replicates 14 --json");
    desk.write("model.toml", "family = 'poisson'");
    let whole = desk.run(&format!("{study} --out whole")).out;
    assert_eq!(json(&whole)["replicates"], 14);
    (1..=3).for_each(|shard| {
        _ = desk.expect(0, &format!("{study} --shard {shard}/3 --threads {shard} --out part{shard}"))
    });
    assert!(desk.run("merge part1 part3 --out joined").err.contains("2/3"));
    assert!(desk.run("merge part1 part2 part3 part2 --out joined").err.contains("2/3 is given twice"));
    assert!(desk.run("merge part1 part2 whole --out joined").err.contains("not shards of one study"));
    assert_eq!(desk.run("merge part3 part1 part2 --out joined --json").out, whole);
    assert!(desk.run(&format!("{study} --seed 2 --out whole")).err.contains("another model, design or seed"));

    let mut process = std::process::Command::new(env!("CARGO_BIN_EXE_driftwalk"));
    let mut process = process
        .current_dir(desk.path("."))
        .args(format!("{study} --threads 1 --out broken").split(' '))
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let begun = || {
        std::fs::read_dir(desk.path("broken/results"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|own| own.path().join("3.json").exists())
    };
    while !begun() && process.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    process.kill().and_then(|()| process.wait()).unwrap();
    assert_eq!(desk.run(&format!("{study} --out broken")).out, whole);
}

#[test]
fn a_benchmark_measures_a_known_error_from_any_format() {
    let (desk, study) = (Desk::new(), "benchmark model.toml --trials 4 --replicates 30 --out study --json");
    desk.write("model.toml", NORMAL).expect(0, &format!("{study} --export"));
    let draws = draws(&desk, |mean, sd| (mean + sd, 1.5 * sd));
    let found =
        json(&desk.write("draws.csv", as_csv(&draws)).expect(0, &format!("{study} --posterior draws.csv")));
    let score = |measure: &str, side: &str| found["parameters"][0]["scores"][measure][side].as_f64().unwrap();
    assert!(
        (score("error", "value") - 1.0).abs() < 0.08 && (score("sd_ratio", "value") - 1.5).abs() < 0.08,
        "{found}"
    );
    assert!(
        score("error", "floor") < 0.12
            && score("c2st", "value") > 0.6
            && (score("c2st", "floor") - 0.5).abs() < 0.04,
        "{found}"
    );

    let by_draw = (0..DRAWS).flat_map(|draw| draws.iter().map(move |own| own[draw])).collect_vec();
    let npz = |key: &str, shape: &[u64]| {
        use npyz::WriterBuilder;
        let mut archive = zip::ZipWriter::new(std::fs::File::create(desk.path("draws.npz")).unwrap());
        archive.start_file(format!("{key}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        let mut writer =
            npyz::WriteOptions::new().default_dtype().shape(shape).writer(&mut archive).begin_nd().unwrap();
        writer.extend(by_draw.iter().copied()).and_then(|()| writer.finish()).unwrap();
        archive.finish().unwrap().flush().unwrap();
        desk.run(&format!("{study} --posterior draws.npz"))
    };
    assert_eq!(json(&npz("mean@draw,replicate", &[100, 30]).out)["parameters"], found["parameters"]);
    assert!(npz("mean", &[100, 30]).err.contains("100 replicates by 30 draws, but 30 replicates"));
    assert!(npz("maen@draw,replicate", &[100, 30]).err.contains("`mean`"));
    assert!(npz("mean@sample,replicate", &[100, 30]).err.contains("needs `replicate`, `draw`"));

    let store =
        std::sync::Arc::new(zarrs::filesystem::FilesystemStore::new(desk.path("draws.zarr")).unwrap());
    zarrs::group::GroupBuilder::new().build(store.clone(), "/").unwrap().store_metadata().unwrap();
    let mut builder = zarrs::array::ArrayBuilder::new(
        vec![100, 30],
        vec![50, 30],
        zarrs::array::data_type::float64(),
        f64::NAN,
    );
    let array = builder.dimension_names(Some(["draw", "replicate"])).build(store, "/mean").unwrap();
    array.store_metadata().unwrap();
    array.store_array_subset(&array.subset_all(), by_draw).unwrap();
    let again = json(&desk.expect(0, &format!("{study} --posterior draws.zarr")));
    assert!(again["parameters"] == found["parameters"] && again["costs"]["exact"] == found["costs"]["exact"]);
}

#[test]
fn exact_evidences_recover_their_models() {
    let desk = Desk::new();
    desk.write("near.toml", NORMAL).write("far.toml", NORMAL.replace("(0, 1)", "(2, 1)"));
    let found =
        json(&desk.expect(0, "calibrate near.toml far.toml --trials 4 --replicates 150 --out study --json"));
    // The best rule is right with the probability that a normal draw is below 1 / sqrt(1.25).
    assert!((found["recovery"]["accuracy"].as_f64().unwrap() - 0.814).abs() < 0.07, "{found}");
}
