//! Both estimators against the plain mean of the likelihood over the prior, which is usable on very few trials.

use super::estimators::importance;
use super::marginal::estimate;
use super::*;
use crate::math::random::Key;
use crate::testing::simulated;
use crate::{FitOptions, Silent, Values};

fn assert_matches_the_prior_mean(rest: &str) {
    let model = simulated(
        &format!("family = 'ddm'\n[parameters]\nv = {{ prior = 'normal(1, 0.7)' }}\n{rest}"),
        2,
        6,
        &[],
    );
    let likelihood = |draw| {
        model
            .log_likelihood_at(
                &model.draw_state(&Values::default(), Key::new(2).branch(draw)).unwrap().0.units,
                None,
            )
            .unwrap()
    };
    let plain = importance(&(0..40_000).map(likelihood).collect::<Vec<_>>());
    assert!(plain.standard_error < 0.06, "{plain:?}: {rest}");
    let run = crate::fit(model, &FitOptions { draws: Some(1500), ..FitOptions::default() }, &Silent).unwrap();
    for method in [Estimator::Is2, Estimator::Bridge] {
        let options =
            EvidenceOptions { method: Some(method), standard_error: 0.03, ..EvidenceOptions::default() };
        let evidence = estimate(run.model(), run.draws(), &options).unwrap();
        let gap =
            (evidence.log_evidence - plain.log_value) / evidence.standard_error.hypot(plain.standard_error);
        assert!(gap.abs() < 4.0 && evidence.standard_error < 0.06, "{evidence:?} against {plain:?}: {rest}");
    }
}

const NARROW: &str =
    "a = { prior = 'normal(0.2, 0.15)' }\nt0 = { prior = 'normal(-1.5, 0.15)' }\n[population]\n";

#[test]
fn populations() {
    assert_matches_the_prior_mean(&format!("{NARROW}covariance = 'inverse_wishart(12, 0.2)'"));
    assert_matches_the_prior_mean(&format!("{NARROW}covariance = 'huang_wand(0.1, df = 8)'"));
    assert_matches_the_prior_mean(&format!("{NARROW}pooling = 'none'"));
    let bounded = "a = { link = 'identity', bounds = [1, 1.6], prior = 'gamma(9, rate = 7)' }\nt0 = 0.2";
    assert_matches_the_prior_mean(&format!(
        "{bounded}\n[population]\ncovariance = 'diagonal'\nsd = 'gamma(9, rate = 30)'"
    ));
}

/// A wrong count of the states' namings would be off by ln 2 or ln 6.
#[test]
fn switching() {
    let dynamics =
        |states| format!("\n[[dynamics]]\nkind = 'switching'\nparameters = 'v'\nstates = {states}");
    assert_matches_the_prior_mean(&format!("{NARROW}covariance = 'inverse_wishart(12, 0.2)'{}", dynamics(2)));
    assert_matches_the_prior_mean(&format!(
        "{NARROW}covariance = 'huang_wand(0.1, df = 8)'{}\npool_stay = true",
        dynamics(2)
    ));
    assert_matches_the_prior_mean(&format!(
        "{NARROW}covariance = 'diagonal'\nsd = 'gamma(9, rate = 60)'{}",
        dynamics(2)
    ));
    assert_matches_the_prior_mean(&format!("{NARROW}pooling = 'none'{}", dynamics(3)));
}

#[test]
fn blocks() {
    let common = format!("{NARROW}covariance = 'inverse_wishart(12, 0.1)'\n[[dynamics]]\nover = 'block'\n");
    assert_matches_the_prior_mean(&format!("{common}kind = 'autoregressive'\nsubject_means = false"));
    assert_matches_the_prior_mean(&format!(
        "{common}kind = 'trend'\nparameters = ['v', 't0']\nprior = 'normal(0, 0.1)'"
    ));
}
