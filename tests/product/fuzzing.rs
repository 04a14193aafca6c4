//! Model files, contrasts and saved folders that are changed at random give an error or a result, and never a panic.
//!
//! `DRIFTWALK_FUZZ` multiplies the number of cases.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use driftwalk::{Families, FitOptions, Model, ModelFile, Network, Run, Stream, Table, Values};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

const EXTREMES: &str =
    "0 -1 1e308 -1e308 1e-320 inf -inf nan 9223372036854775807 0.5 2 33 1e9 é ( ) , ^ : * / - ! & | == ` [ ]";
const MODELS: [&str; 4] = [
    "family = 'ddm'
    data = { drop = 'x > 2.5', ignore = 'rt < 0.2 & cue == \"fast\"', rt_range = [0.1, 9], deadline = 5, fast_guesses = 'ewma(lambda = 0.2, limit = 0.1)' }
    columns = { y = 'log(x + 3) * 2 ^ block / abs(lag(x, 2) - 7)' }
    contrasts = { cue = 'sum' }
    parameters = { v = '0 + direction * cue + poly(x, 2) + I(y > 1)', a = { formula = 'lag(error) + factor(block)', prior = 'student_t(3, 0, 1)', bounds = [0.3, 5] }, guess = '1' }
    population = { sd = 'gamma(2, rate = 4)', covariance = 'lkj(2)', shared = 't0', between = { a = 'group' } }",
    "family = 'lba'
    parameters = { v = { formula = '0 + match', prior = { match = 'normal(3, 1)', mismatch = 'uniform(-1, 2)' } }, B = { link = 'identity', prior = '1 + beta(2, 3)' }, stay = 'x' }
    dynamics = { kind = 'switching', states = 2, parameters = 'B' }",
    "family = 'ddm'
    learning = { name = 'value', rule = 'internal_reference', input = 'x' }
    parameters = { v = '0 + I(x - value)', t0 = { prior = 'lognormal(-1, 0.3)', link = 'identity' } }
    dynamics = { kind = 'autoregressive', over = 'block', parameters = 'a', sd = 'half_normal(0.2)' }",
    "family = 'rdm'
    dynamics = [{ kind = 'levy_flight', parameters = 'B', sd = 'exponential(rate = 9)', edge = 'clip' }, { kind = 'gaussian_process', parameters = 'v', length = 'uniform(0.1, 1)' }]",
];

/// Tries so many cases, and names all those that panic.
fn fuzz(cases: usize, mut make: impl FnMut(&mut Stream) -> String, attempt: impl Fn(&str)) {
    let cases = cases * std::env::var("DRIFTWALK_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut stream = Stream::seed_from_u64(1);
    let panics = |case: &String| catch_unwind(AssertUnwindSafe(|| attempt(case))).is_err();
    let failures = (0..cases).map(|_| make(&mut stream)).filter(panics).take(10).collect_vec();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn words(text: &str) -> Vec<String> {
    let kind = |(at, own): &(usize, char)| {
        if own.is_alphanumeric() || "_.".contains(*own) { usize::MAX } else { *at }
    };
    text.char_indices().chunk_by(kind).into_iter().map(|(_, word)| word.map(|own| own.1).collect()).collect()
}

/// One of some texts, with a few words replaced, added or taken out.
fn mutant(texts: &[&str], stream: &mut Stream) -> String {
    let (mut own, extremes) = (words(texts.choose(stream).unwrap()), EXTREMES.split(' ').collect_vec());
    for _ in 0..stream.random_range(1..4) {
        let others = words(texts.choose(stream).unwrap());
        let (at, from) = (stream.random_range(0..own.len()), stream.random_range(0..others.len()));
        let is_number = |at: &usize| own[*at].parse::<f64>().is_ok();
        match (stream.random_range(0..6), (at..own.len()).find(is_number)) {
            (0 | 1, Some(at)) => own[at] = extremes[..13].choose(stream).unwrap().to_string(),
            (2, _) => own[at].push_str(extremes.choose(stream).unwrap()),
            (3, _) => own[at].clear(),
            (4, _) => own[at].extend(others[from..].iter().take(stream.random_range(1..9)).cloned()),
            _ => own[at].clone_from(&others[from]),
        }
    }
    own.concat()
}

fn trials() -> Table {
    let mut table = design(&["a", "b", "c"], 24);
    table.set("x", (0..72).map(|row| f64::from(row * 7 % 11) / 2.0 - 2.0)).unwrap();
    table.set("block", (0..72).map(|row| 1 + row % 24 / 8)).unwrap();
    table.set("group", (0..72).map(|row| ["young", "old"][row / 48])).unwrap();
    let truth = [("mu[v.direction]", 3.0), ("mu[a]", 0.3), ("mu[t0]", -1.2), ("sigma", 0.1)];
    simulate("family = 'ddm'\nparameters = { v = '0 + direction' }", table, &truth, 1).data
}

fn join_and_simulate(text: &str, trials: &Table) -> driftwalk::Result<()> {
    let file = ModelFile::parse("model", text, &Families::default())?;
    assert!(!Model::new(file.clone(), trials.clone())?.to_string().is_empty());
    driftwalk::simulate(&Model::for_design(file, trials.clone())?, &Values::default(), 1).map(drop)
}

#[test]
fn model_files() {
    let trials = trials();
    MODELS.iter().for_each(|text| Model::new(file(text), trials.clone()).map(drop).unwrap());
    fuzz(3000, |stream| mutant(&MODELS, stream), |text| drop(join_and_simulate(text, &trials)));
}

#[test]
fn contrasts() {
    let model = Model::new(file("family = 'ddm'\nparameters = { a = '0 + cue' }"), trials()).unwrap();
    let options = FitOptions { draws: Some(10), warmup: Some(10), ..FitOptions::default() };
    let run = driftwalk::fit(model, &options, &driftwalk::Silent).unwrap();
    let texts =
        ["a.fast - a.slow > 0.1", "exp(mu[a.fast]) / (2 * t0[b] + 1) ^ 2", "abs(log(sigma[v])) < 3 & v > 0"];
    fuzz(
        500,
        |stream| mutant(&texts, stream),
        |text| drop(run.hypotheses(&[text]).map(|own| own.to_string())),
    );
}

/// Changes one value, at any depth.
fn disturb(value: &mut Value, stream: &mut Stream) {
    let mut parts = match value {
        Value::Array(parts) => parts.iter_mut().collect(),
        Value::Object(parts) => parts.values_mut().collect(),
        _ => Vec::new(),
    };
    if !parts.is_empty() && stream.random_ratio(9, 10) {
        return disturb(parts.swap_remove(stream.random_range(0..parts.len())), stream);
    }
    let odd = [
        json!(0),
        json!(1),
        json!(-1),
        json!(7),
        json!(u64::MAX),
        json!(1e300),
        json!(null),
        json!([]),
        json!(""),
    ];
    value.clone_from(odd.choose(stream).unwrap());
}

#[test]
fn manifests() {
    let (desk, families) = (Desk::new(), Families::default());
    desk.write("model.toml", "family = 'ddm'").write("data.csv", csv(&trials()));
    desk.expect(3, "fit model.toml --data data.csv --out run --draws 10 --warmup 10 --no-report");
    desk.expect(0, "train model.toml --trials 24 --steps 1 --out net");
    desk.run("calibrate model.toml --trials 24 --replicates 4 --out study");
    let run = |folder: &Path| {
        drop(Run::open_summary(folder).map(|own| own.to_string()));
        drop(Run::open(folder, &families).map(|own| own.methods()));
    };
    let readers = [
        ("run/manifest.json", &run as &dyn Fn(&Path)),
        ("run/summary.json", &run),
        ("net/manifest.json", &|folder| drop(Network::open(folder).map(|own| own.to_string()))),
        ("study/manifest.json", &|folder| drop(driftwalk::report_study(folder))),
    ];
    for (name, read) in readers {
        let sound = desk.read(name);
        let changed = |stream: &mut Stream| {
            let mut value = serde_json::from_str(&sound).unwrap();
            disturb(&mut value, stream);
            value.to_string()
        };
        fuzz(100, changed, |text| read(desk.write(name, text).path(name).parent().unwrap()));
        desk.write(name, sound);
    }
}
