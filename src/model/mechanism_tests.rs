//! Learning rules, lags and guessing states against likelihoods that are written out.

use approx::assert_relative_eq;

use super::*;
use crate::math::random::Key;
use crate::testing::simulated;

fn model(text: &str, data: &str) -> Model {
    let file = ModelFile::parse("model", text, &crate::Families::default()).unwrap();
    Model::new(file, Table::parse("data", data, &["rt"]).unwrap()).unwrap()
}

/// Each trial's log density.
fn pointwise(model: &Model, point: &[f64]) -> Vec<f64> {
    model.pointwise(&model.units[0].series[0], point, crate::dynamics::switching::Conditioning::LeavingOut)
}

const TRIALS: &str = "subject,block,item,x,pay,stimulus,response,rt
1,1,a,2,1,upper,upper,0.5
1,1,b,4,0,upper,lower,0.6
1,1,a,0,0,lower,upper,0.7
1,1,a,1,1,lower,,
1,1,a,3,1,lower,lower,0.4
1,2,a,1,1,upper,upper,0.8";

/// Asserts that a drift of `0 + term`, with a slope of 1, is these values.
fn assert_drifts(term: &str, rest: &str, others: &[f64], expected: [f64; 6]) {
    let head = format!(
        "family = 'ddm'\n{rest}\n[parameters]\na = 1.5\nt0 = 0.2\nv = '0 + {}'",
        term.replace('\'', "\"")
    );
    let found = pointwise(&model(&head, TRIALS), &[&[1.0], others].concat());
    let lines =
        TRIALS.lines().zip(["drift".to_string()].into_iter().chain(expected.map(|own| own.to_string())));
    let data: String = lines.map(|(line, drift)| format!("{line},{drift}\n")).collect();
    let plain = model("family = 'ddm'\nparameters = { a = 1.5, t0 = 0.2, v = '0 + drift' }", &data);
    assert_relative_eq!(&found[..], &pointwise(&plain, &[1.0])[..], epsilon = 1e-6);
}

#[test]
fn rules_and_lags_have_the_values_that_they_state() {
    let logit = |p: f64| (p / (1.0 - p)).ln();
    let reference =
        "[columns]\ny = 'x * 2'\n[[learning]]\nname = 'r'\nrule = 'internal_reference'\ninput = 'y'";
    assert_drifts("I(r - x)", reference, &[logit(0.75)], [2.0, 1.0, 3.75, 2.3125, 0.984375, 2.48828125]);
    let delta = "[[learning]]\nname = 'q'\nrule = 'delta'\nreward = 'pay'\ninitial = 0.5\nby = 'item'\nreset = 'block'";
    assert_drifts("q", delta, &[logit(0.2)], [0.0, 0.0, 0.1, -0.02, -0.02, 0.0]);
    assert_drifts(
        "q.total",
        &delta.replace("'pay'", "'correct'"),
        &[logit(0.2)],
        [1.0, 1.0, 1.1, 0.98, 0.98, 1.0],
    );
    assert_drifts("lag(error)", "", &[], [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    assert_drifts("I(lag(correct) == 0)", "", &[], [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    assert_drifts("lag(response)", "", &[], [0.0, 1.0, -1.0, 1.0, 0.0, -1.0]);
    assert_drifts("I(lag(response, 2) == 'lower')", "", &[], [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    assert_drifts("lag(rt, otherwise = 1):x", "", &[], [2.0, 2.0, 0.0, 0.7, 3.0, 0.4]);
    assert_drifts("lag(x)", "", &[], [0.0, 2.0, 4.0, 0.0, 1.0, 3.0]);
}

#[test]
fn an_ignored_trial_still_teaches() {
    let text = "family = 'ddm'\nparameters = { a = 1.5, t0 = 0.2, v = '0 + lag(response)' }";
    let (all, ignoring) = (
        pointwise(&model(text, TRIALS), &[1.0]),
        model(&format!("{text}\ndata.ignore = 'rt == 0.6'"), TRIALS),
    );
    assert_eq!(pointwise(&ignoring, &[1.0]), [all[0], 0.0, all[2], 0.0, all[4], all[5]]);
}

#[test]
fn truth_values_are_numbers_in_a_filter() {
    let data = "subject,response,rt,censor\n1,upper,0.5,FALSE\n1,lower,0.6,TRUE\n1,lower,0.7,false";
    for filter in ["censor", "censor == 1", "censor == TRUE", "censor != FALSE", "censor == \"TRUE\""] {
        let text = format!("family = 'ddm'\nparameters = {{ a = 1.5, t0 = 0.2 }}\ndata.ignore = '{filter}'");
        let counted: Vec<_> = pointwise(&model(&text, data), &[1.0]).iter().map(|&own| own != 0.0).collect();
        assert_eq!(counted, [true, false, true], "{filter}");
    }
}

#[test]
fn polynomials_are_orthonormal_and_keep_their_basis() {
    let data: String = (1..=5).map(|x| format!("1,{x},upper,0.5\n")).collect();
    let fitted =
        model("family = 'ddm'\nparameters.v = 'poly(x, 2)'", &format!("subject,x,response,rt\n{data}"));
    let columns = |model: &Model| {
        ["poly1(x)", "poly2(x)"]
            .map(|name| model.design_columns()[&format!("the weight of v.{name}")].clone())
    };
    let [linear, square] = columns(&fitted);
    assert_relative_eq!(
        &linear[..],
        &[-2.0, -1.0, 0.0, 1.0, 2.0].map(|own| own / 10f64.sqrt())[..],
        epsilon = 1e-12
    );
    assert_relative_eq!(
        &square[..],
        &[2.0, -1.0, -2.0, -1.0, 2.0].map(|own| own / 14f64.sqrt())[..],
        epsilon = 1e-12
    );
    let later = Model::for_design(
        fitted.file.clone(),
        Table::parse("design", "subject,x\n1,3\n1,6\n1,7", &["x"]).unwrap(),
    )
    .unwrap();
    assert_relative_eq!(columns(&later)[1][1], 7.0 / 14f64.sqrt(), epsilon = 1e-12);
}

#[test]
fn a_guessing_state_is_the_sum_over_all_sequences() {
    let text = "family = 'ddm'\nguessing.rt = 'uniform(0, 2)'\nparameters = { v = '1', a = 1.5, t0 = 0.45, stay = 'x' }";
    let switching = model(&format!("{text}\ndynamics = {{ kind = 'switching', guessing = true }}"), TRIALS);
    let (slopes, stays, xs) = ([0.5, -0.3], [0.8, 0.6], [2.0, 4.0, 0.0, 1.0, 3.0, 1.0]);
    let possible =
        model("family = 'ddm'\nparameters = { v = '1', a = 1.5, t0 = 0.45 }", &TRIALS.replace("0.4\n", "\n"));
    let mut densities =
        pointwise(&possible, &[1.0]).into_iter().map(|own| [own.exp(), 0.25]).collect::<Vec<_>>();
    (densities[3], densities[4]) = ([1.0; 2], [0.0, 0.25]);
    let sequence = |bits: usize| {
        let step = |trial: usize| {
            let (from, to) = (bits >> trial & 1, bits >> (trial + 1) & 1);
            let odds = stays[from] / (1.0 - stays[from]) * f64::exp(slopes[from] * xs[trial]);
            densities[trial][to] * if from == to { odds } else { 1.0 } / (1.0 + odds)
        };
        0.5 * (0..6).map(step).product::<f64>()
    };
    let found =
        switching.log_likelihood_at(&[vec![slopes[0], slopes[1], 1.0, stays[0], stays[1]]], None).unwrap();
    assert_relative_eq!(found, (0..128).map(sequence).sum::<f64>().ln(), epsilon = 1e-10);
}

const LEARNING: &str =
    "learning = [{ name = 'q', rule = 'delta', reward = 'correct', by = 'stimulus', reset = 'block' },
  { name = 'r', rule = 'internal_reference', input = 'x' }]
population = { mean = 'normal(0, 0.3)', covariance = 'diagonal', sd = 'half_normal(0.1)' }";

fn cases() -> Vec<String> {
    let families = [
        "family = 'ddm'\nparameters = { v = 'q + I(r * q - x)', a = 'lag(error) + I(exp(r))', alpha = '0 + cue', guess = 'x', stay = 'x + lag(rt)' }\ndata.deadline = 3",
        "family = 'rdm'\nparameters = { v = 'q + q.total', B = 'lag(response) + r:cue', stay = 'r' }",
    ];
    let dynamics = [
        "",
        "dynamics = { kind = 'trend', over = 'block', parameters = 'v' }",
        "dynamics = { kind = 'switching', parameters = 'v' }",
        "dynamics = { kind = 'switching', guessing = true }",
        "dynamics = { kind = 'switching', guessing = true, states = 3, parameters = 'v' }",
        "dynamics = { kind = 'gaussian_process', parameters = 'v', amplitude = 'half_normal(0.02)', length = 0.3 }",
    ];
    let case = |(family, dynamics): (&str, &str)| {
        let family = if dynamics.contains("switching") {
            family.into()
        } else {
            family.replace(", stay = 'x + lag(rt)'", "").replace(", stay = 'r'", "")
        };
        format!("{family}\n{LEARNING}\n{dynamics}")
    };
    itertools::iproduct!(families, dynamics).map(case).collect()
}

#[test]
fn gradients_through_rules_and_transitions_match_finite_differences() {
    cases().iter().for_each(|text| super::tests::assert_gradients(&simulated(text, 2, 300, &[]), None));
}

/// The score has a mean of zero only if the data come from the likelihood.
#[test]
fn simulators_follow_their_likelihoods() {
    for text in cases().iter().filter(|text| !text.contains("process")) {
        let design = simulated(text, 2, 60, &[]);
        let state = design.draw_state(&Values::default(), Key::new(2)).unwrap().0;
        let score = |seed: u64| {
            let outcomes = design.simulate(&state, Key::new(seed)).unwrap().outcomes;
            let (model, mut gradient) =
                (design.clone().with_outcomes(outcomes), vec![0.0; design.layout.size()]);
            model.log_likelihood(&model.units[0].series, Detail::Exact, &state.units[0], Some(&mut gradient));
            gradient
        };
        let scores: Vec<_> = (0..600).map(score).collect();
        for at in (0..design.layout.size()).filter(|&at| scores[0][at] != 0.0) {
            let own: Vec<_> = scores.iter().map(|score| score[at]).collect();
            assert!(crate::testing::errors_from(&own, 0.0) < 4.5, "{at}: {text}");
        }
    }
}
