use approx::assert_relative_eq;

use super::*;
use crate::math::random::{self, Key};
use crate::prior::Law;
use crate::testing::{errors_from, largest_gap};

fn laws(texts: [&str; 3]) -> Vec<Law> {
    texts.map(|text| Law::parse(text).unwrap()).into()
}

fn priors() -> [CovarianceLaw; 4] {
    let sds = laws(["gamma(4, rate = 4)", "lognormal(0, 0.4)", "half_normal(1)"]);
    [
        CovarianceLaw::InverseWishart { df: 7.0, scales: vec![2.0, 1.0, 3.0] },
        CovarianceLaw::HuangWand { df: 5.0, scales: vec![0.5, 1.0, 0.7] },
        CovarianceLaw::Lkj { shape: 2.0, sds: sds.clone() },
        CovarianceLaw::Diagonal { sds },
    ]
}

/// Geweke's test: alternating subjects and updates must keep the prior. Leaving out the vectors that
/// truncation hid must not.
#[test]
fn updates_keep_the_prior_and_a_broken_one_does_not() {
    let mut stream = Key::new(1).stream();
    for (covariance, bounded, broken) in itertools::iproduct!(priors(), [false, true], [false, true]) {
        if broken && !bounded {
            continue;
        }
        let (mean, bounds) = if bounded {
            (
                laws(["gamma(2, rate = 3)", "student_t(4, 0, 1)", "uniform(-1, 1)"]),
                vec![Interval::POSITIVE, Interval::REAL, Interval::new(-1.0, 1.0)],
            )
        } else {
            (laws(["normal(1, 2)", "normal(0, 1)", "normal(-1, 0.5)"]), vec![Interval::REAL; 3])
        };
        let population = Population {
            mean: LocationPrior(mean),
            covariance: covariance.into(),
            bounds,
            effects: Effects::NONE,
        };
        let features = |group: &Group| -> Vec<f64> {
            let values = [group.mean.clone(), population.covariance.coordinates(&group.covariance)].concat();
            values.into_iter().flat_map(|value| [value.tanh(), value.tanh().powi(2)]).collect()
        };
        let direct: Vec<_> = (0..10_000).map(|_| features(&population.draw_group(&mut stream))).collect();
        let mut group = population.draw_group(&mut stream);
        let mut sweep = |_| {
            let subjects: Vec<_> =
                (0..3).map(|_| population.draw_subject(&group, 0, &mut stream, |_| ()).unwrap()).collect();
            let seen = if broken {
                &Population { bounds: vec![Interval::REAL; 3], ..population.clone() }
            } else {
                &population
            };
            let scatter = seen.scatter(&group, &subjects, &mut stream).unwrap();
            let conjugate = population.covariance.conjugate(&group.covariance, &mut stream);
            population.update(&mut group, &scatter, conjugate, &mut stream);
            features(&group)
        };
        let gap = largest_gap(&direct, &(0..10_000).map(&mut sweep).collect::<Vec<_>>());
        assert_eq!(gap > 4.0, broken, "{gap}: {population:?}");
    }
}

/// The mean over prior draws of (a known density) / (the prior's density) is one only if that is the
/// normalised density of those draws.
#[test]
fn each_prior_density_is_that_of_its_draws() {
    let mut stream = Key::new(2).stream();
    for prior in priors() {
        let draws: Vec<_> = (0..40_000).map(|_| prior.draw(&mut stream)).collect();
        let centre: Vec<f64> = prior.coordinates(&Covariance::diagonal(prior.typical_sds()));
        let narrow = Gaussian::new(centre.clone(), Banded::diagonal(vec![12.0; centre.len()])).unwrap();
        let ratios: Vec<f64> = draws
            .iter()
            .map(|draw| (narrow.log_density(&prior.coordinates(draw)) - prior.log_density(draw)).exp())
            .collect();
        assert!(errors_from(&ratios, 1.0) < 4.0, "{prior:?}");
        assert_relative_eq!(
            Covariance::from_coordinates(3, &prior.coordinates(&draws[0])).matrix(),
            draws[0].matrix(),
            epsilon = 1e-12
        );
    }
}

#[test]
fn each_gradient_matches_finite_differences() {
    let mut stream = Key::new(4).stream();
    let mut scatter = Scatter::new(3);
    (0..5).for_each(|_| scatter.add(&random::normals(&mut stream, 3), &[0.0; 3], 1.0));
    for prior in priors() {
        let covariance = prior.draw(&mut stream);
        for (index, slope) in prior.gradient(&covariance, &scatter).into_iter().enumerate() {
            let [down, up] = [-1e-6, 1e-6].map(|step| {
                let mut coordinates = prior.coordinates(&covariance);
                coordinates[index] += step;
                let moved = Covariance::from_coordinates(3, &coordinates);
                prior.log_density(&moved) + moved.log_likelihood(&scatter)
            });
            assert_relative_eq!(slope, (up - down) / 2e-6, epsilon = 1e-5, max_relative = 1e-6);
        }
    }
}

#[test]
fn an_orthant_has_its_known_probability() {
    let correlation = 0.3 + 0.4 * random::uniform(&mut Key::new(3).stream());
    let covariance = DMatrix::from_row_slice(2, 2, &[4.0, 2.0 * correlation, 2.0 * correlation, 1.0]);
    let probability = rectangle::log_probability(&[0.0, 0.0], &covariance, &[Interval::POSITIVE; 2]).exp();
    assert_relative_eq!(probability, 0.25 + correlation.asin() / std::f64::consts::TAU, max_relative = 1e-3);
}
