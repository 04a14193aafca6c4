//! Helpers that the unit tests share.

use crate::{Estimate, Families, Model, ModelFile, Table, Values};

/// Property tests that are quick, and the same on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// How many Monte Carlo errors the mean of a chain lies from `expected`.
pub fn errors_from(chain: &[f64], expected: f64) -> f64 {
    let estimate = Estimate::of(&[chain]);
    ((estimate.mean - expected) / estimate.mcse_mean.unwrap_or(0.0)).abs()
}

/// The largest difference between the column means of two chains, in combined Monte Carlo errors.
pub fn largest_gap(first: &[Vec<f64>], second: &[Vec<f64>]) -> f64 {
    let gap = |column: usize| {
        let [a, b] = [first, second]
            .map(|rows| Estimate::of(&[&rows.iter().map(|row| row[column]).collect::<Vec<_>>()]));
        let error = a.mcse_mean.unwrap_or(0.0).hypot(b.mcse_mean.unwrap_or(0.0));
        if a.mean == b.mean { 0.0 } else { (a.mean - b.mean).abs() / error }
    };
    (0..first[0].len()).map(gap).max_by(f64::total_cmp).unwrap()
}

/// A model of simulated data. Its design has three blocks, the factor `cue` and the covariate `x`.
pub fn simulated(text: &str, subjects: usize, trials: usize, values: &[(&str, f64)]) -> Model {
    let file = ModelFile::parse("model", text, &Families::default()).unwrap();
    let (mut design, rows) = (Table::new("design"), 0..subjects * trials);
    design.set("subject", rows.clone().map(|row| row / trials + 1)).unwrap();
    design.set("block", rows.clone().map(|row| 3 * (row % trials) / trials + 1)).unwrap();
    design.set("cue", rows.clone().map(|row| ["a", "b"][row % 2])).unwrap();
    design.set("x", rows.clone().map(|row| (row % 7) as f64 / 3.0 - 1.0)).unwrap();
    design.set("stimulus", rows.map(|row| ["upper", "lower"][row / 2 % 2])).unwrap();
    let values = Values(values.iter().map(|&(name, value)| (name.into(), value)).collect());
    let data = crate::simulate(&Model::for_design(file.clone(), design).unwrap(), &values, 1).unwrap().data;
    Model::new(file, data).unwrap()
}
