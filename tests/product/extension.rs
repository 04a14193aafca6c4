//! An observation model from outside the library.

use std::sync::Arc;

use driftwalk::observation::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use driftwalk::{Families, FitOptions, Interval, Model, ModelFile, Outcome, Silent, Stream};
use rand::RngExt;

use crate::support::*;

/// A race of exponential waits.
struct Waits;

impl Observation for Waits {
    fn describe(&self) -> String {
        "A race of exponential waits".into()
    }

    fn structure(&self) -> Structure {
        Structure::Race
    }

    fn parameters(&self) -> Vec<Parameter> {
        vec![Parameter::new("rate", "events a second", Interval::POSITIVE, Interval::new(0.2, 5.0))]
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, gradient: true, ..Abilities::default() }
    }

    fn evaluate(&self, batch: &Batch<'_>, mut output: Output<'_>) {
        let (rates, trials) = (batch.parameters, batch.rt.len());
        for (trial, rt) in batch.rt.iter().enumerate() {
            let total: f64 = (0..rates.count()).map(|k| rates.column(k)[trial]).sum();
            output.log_density[trial] = rates.column(0)[trial].ln() - total * rt;
            for (k, column) in
                output.gradient.iter_mut().flat_map(|gradient| gradient.chunks_mut(trials)).enumerate()
            {
                column[trial] = if k == 0 { 1.0 / rates.column(0)[trial] - rt } else { -rt };
            }
        }
    }

    fn simulate(&self, rates: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        for (trial, outcome) in outcomes.iter_mut().enumerate() {
            let waits =
                (0..rates.count()).map(|k| (k, -stream.random::<f64>().ln() / rates.column(k)[trial]));
            let (response, rt) = waits.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            *outcome = Outcome::Response { response, rt };
        }
    }
}

#[test]
fn a_registered_family_has_its_conjugate_posterior() {
    let families = Families::default().with("waits", |_| Ok(Arc::new(Waits)));
    let text = "family = 'waits'\nparameters.rate = { formula = '0 + match', link = 'identity', prior = 'gamma(2, rate = 1)' }";
    let file = ModelFile::parse("model", text, &families).unwrap();
    let data =
        driftwalk::simulate(&Model::for_design(file.clone(), design(&["a"], 400)).unwrap(), &values(&[]), 1)
            .unwrap()
            .data;
    let trials = rows(&csv(&data));
    let shape = 2.0 + trials.iter().filter(|row| row["response"] == row["stimulus"]).count() as f64;
    let rate = 1.0 + trials.iter().map(|row| row["rt"].parse::<f64>().unwrap()).sum::<f64>();
    let run = driftwalk::fit(Model::new(file, data).unwrap(), &FitOptions::default(), &Silent).unwrap();
    let estimate = run.summary().get("rate.match").unwrap();
    assert!((estimate.mean - shape / rate).abs() < 4.0 * estimate.mcse_mean.unwrap());
    approx::assert_relative_eq!(estimate.sd, shape.sqrt() / rate, max_relative = 0.12);
}
