use approx::assert_relative_eq;

use super::*;
use crate::data::Outcome;
use crate::math::random::Key;
use crate::testing::simulated;

impl Model {
    /// The same model and design with other outcomes. Its coarse likelihood is a bad one, that of each
    /// subject's first trial alone, so that a sampler is right only if it corrects for it.
    pub(crate) fn with_outcomes(mut self, outcomes: Vec<Outcome>) -> Self {
        let firsts = self.trials.subjects.iter().map(|subject| subject.rows[0]).collect::<Vec<_>>();
        self.trials.outcomes = (0..outcomes.len())
            .map(|row| if firsts.contains(&row) { outcomes[row] } else { Outcome::Missing })
            .collect();
        let crude = self.build_units().unwrap();
        (self.trials.recorded, self.trials.outcomes) = (outcomes.clone(), outcomes);
        self.units = self.build_units().unwrap();
        for (unit, crude) in self
            .units
            .iter_mut()
            .zip(crude)
            .filter(|(unit, _)| !self.layout.switches() && unit.series[0].timelines.is_empty())
        {
            unit.series
                .iter_mut()
                .zip(crude.series)
                .for_each(|(series, crude)| series.coarse = Some(crude.sheets));
        }
        self
    }
}

const LBA: &str = "family = 'lba'
    parameters = { B = 'cue + accumulator', v = '0 + match + match:x', sv = { formula = '0 + match', fixed = { mismatch = 1 } } }
    population = { mean = 'normal(0, 0.3)', covariance = 'diagonal', sd = 'half_normal(0.1)' }";
const DDM: &str = "family = 'ddm'
    parameters = { v = '0 + direction:cue', a = { link = 'softplus' }, w = { formula = 'x', link = 'probit' }, sv = '1' }
    population = { mean = 'normal(0, 0.3)', pooling = 'complete' }";

#[test]
fn gradients_match_finite_differences() {
    let dynamics = [
        "",
        "dynamics = { kind = 'trend', over = 'block', parameters = 'v' }",
        "dynamics = { kind = 'switching' }",
        "dynamics = { kind = 'switching', states = 3, parameters = ['v', 't0'] }",
        "dynamics = { kind = 'gaussian_process', amplitude = 'half_normal(0.02)', length = 0.3 }",
    ];
    for (base, dynamics) in itertools::iproduct!([LBA, DDM], dynamics) {
        let base = if dynamics.contains("block") || dynamics.contains("process") {
            base.replace("complete", "partial")
        } else {
            base.into()
        };
        let mut model = simulated(&format!("{base}\n{dynamics}"), 2, 300, &[]);
        // Missing trials and trials that are the same take their own paths.
        for row in (0..590).step_by(29) {
            (model.trials.outcomes[row], model.trials.outcomes[row + 1]) =
                (Outcome::Missing, model.trials.outcomes[(row + 29).min(599)]);
        }
        model.units = model.build_units().unwrap();
        // Some trials are impossible in the first state.
        let late = model
            .layout
            .slots
            .iter()
            .position(|slot| slot.state == Some(0) && model.coefficients[slot.coefficient].name == "t0");
        assert_gradients(&model, late);
    }
}

/// At a scattered start, with one coordinate `raised`.
pub fn assert_gradients(model: &Model, raised: Option<usize>) {
    let unit = &model.units[0];
    let mut point = model.scattered_start(unit, &mut Key::new(1).stream()).unwrap();
    raised.into_iter().for_each(|at| point[at] += 1.5);
    for detail in [Detail::Exact, Detail::Coarse] {
        let mut gradient = vec![0.0; point.len()];
        let value = model.log_likelihood(&unit.series, detail, &point, Some(&mut gradient));
        assert_relative_eq!(
            value,
            model.log_likelihood(&unit.series, detail, &point, None),
            max_relative = 1e-13
        );
        for (index, slope) in gradient.into_iter().enumerate() {
            let [down, up] = [-1e-6, 1e-6].map(|step| {
                let mut moved = point.clone();
                moved[index] += step;
                model.log_likelihood(&unit.series, detail, &moved, None)
            });
            assert_relative_eq!(slope, (up - down) / 2e-6, epsilon = 1e-4, max_relative = 1e-5);
        }
    }
}

#[test]
fn the_likelihood_is_the_sum_of_the_trials_densities() {
    let truth = [("v", 1.0), ("a.a", 1.0), ("a.b", 2.0), ("t0", 0.3)];
    let mut table = simulated("family = 'ddm'\nparameters = { a = '0 + cue' }", 1, 3000, &truth).trials.table;
    let rounded: Vec<String> =
        table.cells("rt").unwrap().map(|rt| format!("{:.3}", rt.parse::<f64>().unwrap())).collect();
    table.set("rt", rounded).unwrap();
    let file = ModelFile::parse(
        "model",
        "family = 'ddm'\nparameters = { a = '0 + cue' }",
        &crate::Families::default(),
    )
    .unwrap();
    let model = Model::new(file, table.clone()).unwrap();
    for (name, values) in [("v", [1.0; 2]), ("a", [1.0, 2.0]), ("t0", [0.3; 2]), ("w", [0.5; 2])] {
        table.set(name, (0..3000).map(|row| values[row % 2])).unwrap();
    }
    let expected: f64 =
        crate::densities("ddm", &table, false, &crate::Families::default()).unwrap().0[0].1.iter().sum();
    let point = [0.0, 2f64.ln(), 1.0, 0.3f64.ln()];
    assert_relative_eq!(
        model.log_likelihood(&model.units[0].series, Detail::Exact, &point, None),
        expected,
        max_relative = 1e-12
    );
    assert!(model.units[0].has_coarse());
    assert_relative_eq!(
        model.log_likelihood(&model.units[0].series, Detail::Coarse, &point, None),
        expected,
        epsilon = 0.5
    );
}

#[test]
fn a_missing_trial_keeps_its_place_in_time() {
    let text = "family = 'ddm'\ndynamics = { kind = 'switching', parameters = 'v' }";
    let likelihood = |rows: &str, stay: f64| {
        let table = Table::parse("data", &format!("subject,response,rt\n{rows}"), &["rt"]).unwrap();
        let model =
            Model::new(ModelFile::parse("model", text, &crate::Families::default()).unwrap(), table).unwrap();
        model.log_likelihood(&model.units[0].series, Detail::Exact, &[-2.0, 2.0, 0.0, -2.0, stay, stay], None)
    };
    // Two steps that stay with probability 0.9 are one that stays with 0.82.
    assert_relative_eq!(
        likelihood("1,upper,0.5\n1,,\n1,lower,0.6", 0.9),
        likelihood("1,upper,0.5\n1,lower,0.6", 0.82),
        epsilon = 1e-12
    );
}

#[test]
fn a_trial_left_out_is_predicted_from_all_others() {
    let mut model = simulated(
        "family = 'ddm'\ndynamics = { kind = 'switching' }",
        1,
        40,
        &[("t0[1]", 0.2), ("t0[2]", 0.6), ("a", 1.0)],
    );
    let point = [0.0, 1.0, 0.2f64.ln(), 0.0, -1.0, 0.6f64.ln(), 0.8, 0.7];
    let likelihood =
        |model: &Model| model.log_likelihood(&model.units[0].series, Detail::Exact, &point, None);
    let (whole, pointwise) = (
        likelihood(&model),
        model.pointwise(
            &model.units[0].series[0],
            &point,
            crate::dynamics::switching::Conditioning::LeavingOut,
        ),
    );
    for (row, expected) in pointwise.into_iter().enumerate() {
        let outcome = std::mem::replace(&mut model.trials.outcomes[row], Outcome::Missing);
        model.units = model.build_units().unwrap();
        assert_relative_eq!(whole - likelihood(&model), expected, epsilon = 1e-9);
        model.trials.outcomes[row] = outcome;
    }
}

#[test]
fn a_state_survives_being_recorded() {
    let model = simulated(
        &format!("{LBA}\ndynamics = {{ kind = 'switching', states = 3, parameters = 'B' }}")
            .replace("diagonal", "lkj"),
        3,
        20,
        &[],
    );
    let (mut state, _) = model.draw_state(&Values::default(), Key::new(1)).unwrap();
    let row = model.record(&state);
    assert_eq!(row.len(), model.variables().iter().map(crate::Variable::size).sum::<usize>());
    let again = model.record(&State {
        level: model.level_of(&row).unwrap(),
        units: model.units_of(&row),
        ..State::default()
    });
    assert_relative_eq!(row.as_slice(), again.as_slice(), epsilon = 1e-12);
    let before = model.log_likelihood_at(&state.units, None).unwrap();
    state.relabel(&model.layout.relabelling(&[2, 0, 1]));
    assert_relative_eq!(model.log_likelihood_at(&state.units, None).unwrap(), before, max_relative = 1e-12);
}
