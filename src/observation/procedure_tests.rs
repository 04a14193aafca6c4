//! Distribution functions, deadlines, guesses and ranges against known values, their densities and their simulators.

use approx::assert_relative_eq;

use super::tests::{assert_gradient, assert_mass_and_simulator, family, point};
use super::*;
use crate::math::lanes::level;
use crate::math::quadrature::gauss_legendre;
use crate::math::random::{Key, uniform};
use crate::prior::Law;

fn procedure(name: &str) -> Procedure {
    Procedure {
        family: family(name, None),
        responses: 2,
        guessing: None,
        has_deadline: false,
        withheld: None,
        range: None,
    }
}

fn lapses() -> Option<Guessing> {
    Some(Guessing::Stated(Law::parse("uniform(0, 5)").unwrap()))
}

#[test]
fn cases_that_other_tools_get_wrong() {
    let ddm = family("ddm", None);
    let peaked = point(&*ddm, level(), &[0.5, 0.5, 0.3, 0.14, 0.0, 0.0, 0.16], 1, 0.3).0;
    assert_relative_eq!(peaked.exp(), 3.9138103, max_relative = 1e-6);
    for (w, expected) in [(0.96, 0.14759634), (0.995, 0.01976505)] {
        assert_relative_eq!(ddm.cdf(&[-2.0, 1.0, w, 0.0, 0.0], 1, 0.7).value, expected, epsilon = 1e-8);
    }
    let timed = Procedure { has_deadline: true, ..procedure("ddm") };
    assert_relative_eq!(
        point(&timed, level(), &[1.0, 2.0, 0.5, 0.3, 0.0, 1.0], 0, f64::INFINITY).0.exp(),
        0.41522575,
        epsilon = 1e-8
    );
    let lapsing = Procedure { guessing: lapses(), ..timed };
    assert_relative_eq!(
        point(&lapsing, level(), &[1.0, 2.0, 0.5, 0.3, 0.0, 0.1, 1.0], 0, f64::INFINITY).0.exp(),
        0.45370318,
        epsilon = 1e-8
    );
}

/// The reference is a fixed rule of 640 by 96 nodes, over log time and the square root of the start.
#[test]
fn the_full_ddm_is_accurate_to_a_millionth() {
    let (ddm, rule, mut stream) = (family("ddm", None), gauss_legendre(16), Key::new(1).stream());
    let panels = |count: usize| {
        (0..count)
            .flat_map(|at| rule.iter().map(move |(x, w)| ((at as f64 + x) / count as f64, w / count as f64)))
            .collect::<Vec<_>>()
    };
    let (times, starts) = (panels(40), panels(6));
    for case in 0..400 {
        let mut draw = |low: f64, high: f64| low + (high - low) * uniform(&mut stream);
        let (v, a, w, sv) =
            (draw(-7.0, 7.0), draw(-1.0, 1.6).exp(), draw(0.05, 0.95), draw(-1.0, 3.0).max(0.0));
        let (sw, st0, rt) =
            (2.0 * w.min(1.0 - w) * draw(-0.2, 1.0).max(0.0), draw(-4.0, 0.0).exp(), draw(-4.0, 2.0).exp());
        let reach = (rt / (rt - st0).max(rt.min((a * (w - 0.5 * sw)).powi(2)) / 1000.0)).ln();
        let nodes = itertools::iproduct!(&times, &starts).map(|(&(x, p), &(y, q))| {
            let time = rt * (-reach * x).exp();
            (time, w + sw * (y * y - 0.5), p * q * 2.0 * y * reach * time / st0)
        });
        let (times, starts, weights): (Vec<_>, Vec<_>, Vec<_>) = itertools::multiunzip(nodes);
        let count = times.len();
        let (values, mut logs) = (
            [vec![v; count], vec![a; count], starts, vec![0.0; count], vec![sv; count]].concat(),
            vec![0.0; count],
        );
        let batch = Batch {
            parameters: Columns::new(&values, &[0, 1, 2, 3, 4], count),
            rt: &times,
            response: &vec![1.0; count],
        };
        ddm.evaluate(&batch, Output { log_density: &mut logs, gradient: None });
        let exact =
            crate::math::elementary::exponentiate(&mut logs) + crate::math::stats::dot(&logs, &weights).ln();
        let parameters = [v, a, w, 0.0, sv, sw, st0];
        assert!(
            (point(&*ddm, level(), &parameters, 1, rt).0 - exact).abs() < 1e-6,
            "{case}: {parameters:?} at {rt}"
        );
    }
}

const DDM: [f64; 5] = [1.2, 1.4, 0.4, 0.2, 0.8];
const FULL: [f64; 7] = [1.2, 1.4, 0.4, 0.2, 0.8, 0.3, 0.15];
const LBA: [f64; 10] = [0.6, 0.5, 1.5, 1.0, 0.2, 0.9, 0.3, 0.4, 0.7, 0.25];
const RDM: [f64; 8] = [2.0, 1.2, 1.0, 0.2, 0.7, 0.9, 1.3, 0.25];
const LNR: [f64; 6] = [-0.8, 0.5, 0.2, -0.2, 0.9, 0.25];

fn families() -> [(&'static str, &'static [f64]); 5] {
    [("ddm", &DDM), ("ddm", &FULL), ("lba", &LBA), ("rdm", &RDM), ("lnr", &LNR)]
}

#[test]
fn closed_forms_agree_with_quadrature_far_into_the_tails() {
    for ((name, parameters), rt) in itertools::iproduct!(families(), [0.22, 0.3, 0.7, 3.0, 12.0]) {
        let model = family(name, None);
        let agree = |own: Chance, other: Chance| {
            assert_relative_eq!(own.value, other.value, max_relative = 1e-6);
            assert_relative_eq!(
                &own.slopes[..],
                &other.slopes[..],
                max_relative = 1e-4,
                epsilon = 1e-5 * own.value
            );
        };
        // The full DDM's density bends sharply just after `t0 + st0`, so the quadrature is cut there.
        let quadrature = |responses: std::ops::Range<usize>, [from, to]: [f64; 2]| {
            let cuts = [0.0, 0.35, 0.36, 0.38, 0.42, 0.5, f64::INFINITY].map(|cut: f64| cut.clamp(from, to));
            let parts = itertools::iproduct!(responses, cuts.windows(2))
                .map(|(response, ends)| chance::between(&*model, parameters, response, [ends[0], ends[1]]));
            parts.fold(Chance::constant(0.0, parameters.len()), |sum, own| sum.plus(1.0, &own))
        };
        (0..2).for_each(|response| {
            agree(model.cdf(parameters, response, rt), quadrature(response..response + 1, [0.0, rt]))
        });
        agree(model.survivor(parameters, rt), quadrature(0..2, [rt, f64::INFINITY]));
    }
}

#[test]
fn every_procedure_has_unit_mass_its_simulator_and_its_gradient() {
    let range = |low, high| Some(Interval::new(low, high));
    for (name, own) in families() {
        let cases: [(Procedure, &[f64]); 6] = [
            (procedure(name), &[]),
            (Procedure { guessing: lapses(), has_deadline: true, ..procedure(name) }, &[0.1, 1.0]),
            (
                Procedure { guessing: Some(Guessing::Estimated), range: range(0.4, 1.5), ..procedure(name) },
                &[0.3, 0.5, 0.6],
            ),
            (
                Procedure {
                    withheld: Some(0),
                    has_deadline: true,
                    range: range(0.4, f64::INFINITY),
                    guessing: lapses(),
                    ..procedure(name)
                },
                &[0.2, 1.5],
            ),
            (Procedure { withheld: Some(1), ..procedure(name) }, &[]),
            (Procedure { has_deadline: true, range: range(0.0, 0.8), ..procedure(name) }, &[1.0]),
        ];
        for (seed, (model, rest)) in cases.iter().enumerate() {
            let (parameters, deadline) =
                ([own, rest].concat(), if model.has_deadline { rest[rest.len() - 1] } else { f64::INFINITY });
            let range = model.range.unwrap_or(Interval::POSITIVE);
            let seen = (0..2).filter(|&response| model.withheld != Some(response)).collect::<Vec<_>>();
            let omits = model.abilities().omissions && range.high >= deadline;
            assert_mass_and_simulator(
                model,
                level(),
                &parameters,
                &seen,
                (range.intersect(Interval::new(0.0, deadline)), omits),
                seed,
            );
            let free = parameters.len() - usize::from(model.has_deadline);
            seen.iter().for_each(|&response| assert_gradient(model, &parameters, free, response, 0.6));
            if omits {
                assert_gradient(model, &parameters, free, 0, f64::INFINITY);
            }
        }
    }
}

#[test]
fn a_range_that_holds_next_to_nothing_still_has_unit_mass() {
    let model = Procedure { range: Some(Interval::new(0.0, 0.25)), ..procedure("ddm") };
    let density = |response, x: f64| {
        point(&model, level(), &[0.5, 3.0, 0.5, 0.2, 0.0], response, 0.22 + 0.03 * x).0.exp()
    };
    let mass: f64 =
        gauss_legendre(48).iter().map(|&(x, weight)| 0.03 * weight * (density(0, x) + density(1, x))).sum();
    assert_relative_eq!(mass, 1.0, epsilon = 1e-6);
}
