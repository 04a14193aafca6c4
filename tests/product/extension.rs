//! An observation model from outside the library.

use std::sync::Arc;

use driftwalk::observation::{Abilities, Batch, Columns, Observation, Output, Parameter, Structure};
use driftwalk::{
    Engine, EvidenceOptions, Families, FitOptions, Interval, Model, ModelFile, Outcome, Silent, Stream,
};
use rand::RngExt;

use crate::support::*;

/// A race of exponential waits.
struct Waits {
    gradient: bool,
}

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
        Abilities { density: true, gradient: self.gradient, ..Abilities::default() }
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
fn a_registered_family_has_its_conjugate_posterior_evidence_and_loo() {
    for (gradient, engine) in [(true, Engine::Hmc), (false, Engine::Pmwg)] {
        let families = Families::default().with("waits", move |_| Ok(Arc::new(Waits { gradient })));
        let text = "family = 'waits'\nparameters.rate = { formula = '0 + match', link = 'identity', prior = 'gamma(2, rate = 1)' }";
        let file = ModelFile::parse("model", text, &families).unwrap();
        let data = driftwalk::simulate(
            &Model::for_design(file.clone(), design(&["a"], 400)).unwrap(),
            &values(&[]),
            1,
        )
        .unwrap()
        .data;
        let trials: Vec<(usize, f64)> = rows(&csv(&data))
            .iter()
            .map(|row| (usize::from(row["response"] != row["stimulus"]), row["rt"].parse().unwrap()))
            .collect();
        let shapes = [0, 1].map(|kind| 2.0 + trials.iter().filter(|trial| trial.0 == kind).count() as f64);
        let rate = 1.0 + trials.iter().map(|trial| trial.1).sum::<f64>();

        let run = driftwalk::fit(Model::new(file, data).unwrap(), &FitOptions::default(), &Silent).unwrap();
        assert_eq!((run.summary().engine, run.summary().converged), (engine, true));
        let estimate = run.summary().get("rate.match").unwrap();
        assert!((estimate.mean - shapes[0] / rate).abs() < 4.0 * estimate.mcse_mean.unwrap());
        approx::assert_relative_eq!(estimate.sd, shapes[0].sqrt() / rate, max_relative = 0.12);

        let evidence = run.evidence(&EvidenceOptions::default()).unwrap();
        let exact: f64 = shapes.iter().map(|shape| libm::lgamma(*shape) - shape * rate.ln()).sum();
        assert!(
            evidence.reliable
                && (evidence.subjects["a"].log_evidence - exact).abs() < 4.0 * evidence.standard_error,
            "{evidence:?} {exact}"
        );
        let left_out = |&(kind, rt): &(usize, f64)| {
            (shapes[kind] - 1.0).ln() + (shapes[0] + shapes[1] - 1.0) * (rate - rt).ln()
                - (shapes[0] + shapes[1]) * rate.ln()
        };
        approx::assert_relative_eq!(
            run.loo().unwrap().elpd,
            trials.iter().map(left_out).sum::<f64>(),
            epsilon = 0.3
        );
    }
}
