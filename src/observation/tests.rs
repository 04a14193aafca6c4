//! Each density against high-precision values, against one as its total mass, and against its simulator.

use approx::assert_relative_eq;

use super::*;
use crate::math::lanes::{Level, WIDTH, levels};
use crate::math::quadrature::gauss_legendre;
use crate::math::random::{Key, uniform};

pub fn family(name: &str, drift: Option<&str>) -> Arc<dyn Observation> {
    let mut conventions = Conventions::new(drift.map(|drift| ("drift".into(), drift.into())));
    Families::default().build(name, &mut conventions).unwrap()
}

fn repeated(parameters: &[f64], length: usize) -> (Vec<f64>, Vec<usize>) {
    (parameters.iter().flat_map(|&value| vec![value; length]).collect(), (0..parameters.len()).collect())
}

/// The log density and gradient of one trial. Race parameters are in the order of the responses.
pub fn point(
    model: &dyn Observation,
    level: Level,
    parameters: &[f64],
    response: usize,
    rt: f64,
) -> (f64, Vec<f64>) {
    let (values, mut sources) = repeated(parameters, WIDTH);
    if model.structure() == Structure::Race {
        sources[..(response + 1) * model.parameters().len()].rotate_right(model.parameters().len());
    }
    let parameters = Columns { level, ..Columns::new(&values, &sources, WIDTH) };
    let batch = Batch { parameters, rt: &[rt; WIDTH], response: &[response as f64; WIDTH] };
    let (mut alone, mut log_density, mut gradient) = ([0.0; WIDTH], [0.0; WIDTH], values.clone());
    model.evaluate(&batch, Output { log_density: &mut alone, gradient: None });
    model.evaluate(&batch, Output { log_density: &mut log_density, gradient: Some(&mut gradient) });
    assert_eq!(alone, log_density);
    let by_source = |source| gradient[WIDTH * sources.iter().position(|&own| own == source).unwrap() + 2];
    (log_density[2], (0..sources.len()).map(by_source).collect())
}

fn assert_close(actual: f64, expected: f64, tolerance: f64, context: &dyn std::fmt::Debug) {
    assert!(
        (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
        "{actual} != {expected}: {context:?}"
    );
}

fn reference(table: &str) -> Vec<BTreeMap<String, String>> {
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).deserialize().map(|row| row.unwrap()).collect();
    assert_eq!(rows.len(), 400);
    rows
}

#[test]
fn the_lba_matches_high_precision_values_at_every_level() {
    for row in reference(include_str!("../../tests/reference/lba_density.csv")) {
        let get = |name: &str| row[name].parse::<f64>().unwrap();
        let parameters = ["B", "A", "v1", "sv", "t0", "B", "A", "v2", "sv", "t0"].map(get);
        for (name, level) in levels() {
            let (value, g) = point(&*family("lba", Some(&row["drift"])), level, &parameters, 0, get("rt"));
            assert_close(value, get("log_density"), 1e-9, &(name, &row));
            let gradient = [g[0] + g[5], g[1] + g[6], g[2], g[7], g[3] + g[8], g[4] + g[9]];
            for (actual, column) in gradient.into_iter().zip(["d_B", "d_A", "d_v1", "d_v2", "d_sv", "d_t0"]) {
                assert_close(actual, get(column), 1e-6, &(name, column, &row));
            }
        }
    }
}

#[test]
fn the_ddm_matches_high_precision_values_at_every_level() {
    for row in reference(include_str!("../../tests/reference/ddm_density.csv")) {
        let get = |name: &str| row[name].parse::<f64>().unwrap();
        let (names, response) = (["v", "a", "w", "t0", "sv"], usize::from(row["response"] == "lower"));
        for (name, level) in levels() {
            let (value, gradient) = point(&*family("ddm", None), level, &names.map(get), response, get("rt"));
            assert_close(value, get("log_density"), 1e-9, &(name, &row));
            for (actual, column) in gradient.into_iter().zip(names) {
                assert_close(actual, get(&format!("d_{column}")), 1e-6, &(name, column, &row));
            }
        }
    }
}

#[test]
fn cases_that_other_tools_get_wrong() {
    let (ddm, level) = (family("ddm", None), levels()[0].1);
    assert_relative_eq!(
        point(&*ddm, level, &[1.0, 2.0, 0.5, 0.0, 0.0], 0, 1e-4).0,
        -4986.103478,
        epsilon = 1e-6
    );
    assert_relative_eq!(
        point(&*ddm, level, &[1.0, 0.1, 0.5, 0.0, 0.0], 0, 10.0).0,
        -4934.002301,
        epsilon = 1e-6
    );
    assert_relative_eq!(
        point(&*ddm, level, &[1.0, 1.0, 0.3, 0.0, 0.5], 0, 2.0).1[2],
        1.49916734,
        epsilon = 1e-8
    );
    let lba = |drift, range: f64, v1, v2| {
        let parameters = [1.0 - range, range, v1, 1.0, 0.0, 1.0 - range, range, v2, 1.0, 0.0];
        point(&*family("lba", Some(drift)), level, &parameters, 0, 0.8).0.exp()
    };
    for range in [1e-9, 1e-30, 0.0] {
        assert_relative_eq!(lba("truncated", range, 2.0, 1.0), 0.25183045, epsilon = 1e-8);
    }
    assert_relative_eq!(lba("normal", 0.5, 1.0, 0.5), 0.30671048, epsilon = 1e-8);
    assert_relative_eq!(lba("truncated", 0.5, 1.0, 0.5), 0.28318339, epsilon = 1e-8);
}

#[test]
fn gradients_of_unequal_accumulators_match_finite_differences() {
    let mut stream = Key::new(1).stream();
    for case in 0..200 {
        let model = family("lba", Some(["normal", "truncated"][case % 2]));
        let parameters: Vec<f64> = (0..5 * (2 + case % 3))
            .map(|k| [2.0, 2.0, 4.0, 2.0, 0.9][k % 5] * (0.1 + uniform(&mut stream)))
            .collect();
        let rt = if case % 10 == 0 { f64::INFINITY } else { parameters[4] + 0.1 + uniform(&mut stream) };
        assert_gradient(&*model, &parameters, parameters.len(), 0, rt);
    }
}

/// Checks the derivatives by the first `free` parameters.
pub fn assert_gradient(model: &dyn Observation, parameters: &[f64], free: usize, response: usize, rt: f64) {
    let level = levels()[0].1;
    for (k, &derivative) in point(model, level, parameters, response, rt).1.iter().enumerate().take(free) {
        let [down, up] = [-1e-6, 1e-6].map(|step| {
            let mut moved = parameters.to_vec();
            moved[k] += step;
            point(model, level, &moved, response, rt).0
        });
        assert_close(derivative, (up - down) / 2e-6, 1e-5, &(k, rt, &parameters));
    }
}

#[test]
fn each_density_has_unit_mass_and_matches_its_simulator() {
    let three = [0.6, 0.5, 1.5, 1.0, 0.2, 0.9, 0.3, 0.4, 0.7, 0.2, 0.4, 1.0, -0.5, 1.2, 0.2];
    let cases: [(_, &[f64], usize); 11] = [
        (family("rdm", None), &[2.0, 1.2, 1.0, 0.2, 0.05, 0.9, 1.3, 0.2, 9.0, 3.0, 0.5, 0.2], 3),
        (family("lnr", None), &[-0.8, 0.5, 0.2, 1.0, 2.0, 0.2, -0.5, 0.15, 0.2], 3),
        (family("ddm", None), &[-1.0, 1.0, 0.3, 0.2, 1.0, 0.5, 0.3], 2),
        (family("lba", Some("normal")), &three, 3),
        (family("lba", Some("truncated")), &three, 3),
        (family("lba", Some("normal")), &[0.5, 0.5, 0.2, 1.0, 0.2, 0.5, 0.5, -0.3, 1.0, 0.2], 2),
        (family("ddm", None), &[1.0, 1.0, 0.5, 0.2, 0.0], 2),
        (family("ddm", None), &[0.0, 2.0, 0.3, 0.2, 0.0], 2),
        (family("ddm", None), &[-2.5, 1.4, 0.9, 0.2, 1.5], 2),
        (family("ddm", None), &[0.4, 0.6, 0.03, 0.2, 0.0], 2),
        (family("ddm", None), &[9.0, 3.0, 0.2, 0.2, 0.5], 2),
    ];
    for (seed, (model, parameters, responses)) in cases.into_iter().enumerate() {
        let (responses, reach) =
            ((0..responses).collect::<Vec<_>>(), (Interval::POSITIVE, model.abilities().omissions));
        levels().into_iter().for_each(|(_, level)| {
            assert_mass_and_simulator(&*model, level, parameters, &responses, reach, seed)
        });
    }
}

/// The outcomes are these responses within a range of RTs, and omissions if the model `omits`. Non-decision times begin at 0.2.
pub fn assert_mass_and_simulator(
    model: &dyn Observation,
    level: Level,
    parameters: &[f64],
    responses: &[usize],
    (range, omits): (Interval, bool),
    seed: usize,
) {
    const DRAWS: usize = 100_000;
    let ((values, sources), mut outcomes, rule) =
        (repeated(parameters, DRAWS), vec![Outcome::Missing; DRAWS], gauss_legendre(16));
    model.simulate(
        &Columns { level, ..Columns::new(&values, &sources, DRAWS) },
        &mut Key::new(seed as u64).stream(),
        &mut outcomes,
    );
    let check = |probability: f64, count: usize| {
        let error = (DRAWS as f64 * probability * (1.0 - probability).abs()).sqrt() + 1.0;
        assert!((count as f64 - DRAWS as f64 * probability).abs() < 4.5 * error, "{seed}: {parameters:?}");
    };
    let mut mass = if omits { point(model, level, parameters, 0, f64::INFINITY).0.exp() } else { 0.0 };
    check(mass, outcomes.iter().filter(|outcome| **outcome == Outcome::Omission).count());
    // Panels of equal width in log decision time, from a microsecond to a year, and even ones over the usual RTs.
    let edges = (-56..70)
        .map(|panel| 0.2 + (f64::from(panel) / 4.0).exp())
        .chain((0..=500).map(|step| f64::from(step) / 100.0));
    let edges = crate::math::stats::sorted(edges.filter(|&edge| range.contains(edge)).collect());
    for &wanted in responses {
        let times = outcomes.iter().filter(|outcome| outcome.response() == Some(wanted));
        let (times, mut cumulative) =
            (crate::math::stats::sorted(times.filter_map(|outcome| outcome.rt()).collect()), 0.0);
        for panel in edges.windows(2).map(|ends| Interval::new(ends[0], ends[1])) {
            let density = |node| point(model, level, parameters, wanted, panel.at(node)).0.exp();
            cumulative +=
                panel.width() * rule.iter().map(|&(node, weight)| weight * density(node)).sum::<f64>();
            check(cumulative, times.partition_point(|&rt| rt < panel.high));
        }
        mass += cumulative;
    }
    assert!((mass - 1.0).abs() < 1e-6, "{mass} for {seed}: {parameters:?}");
}
