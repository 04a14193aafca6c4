use approx::assert_relative_eq;

use super::*;

/// Four autoregressive chains on Lehmer's generator: skewed and set apart by `offset`, or rounded into ties.
fn chains((length, persistence, offset, rounding): (usize, f64, f64, f64)) -> Vec<Vec<f64>> {
    let mut seed = 1u64;
    let mut chain = |index: i32| {
        let mut x = 0.0f64;
        let step = |_| {
            seed = seed * 48271 % 2147483647;
            x = persistence * x + seed as f64 / 2147483647.0 - 0.5;
            if rounding > 0.0 {
                (x * rounding).floor() / rounding
            } else {
                x.exp() + offset * f64::from(index)
            }
        };
        (0..length).map(step).collect()
    };
    (0..4).map(&mut chain).collect()
}

#[test]
fn diagnostics_are_those_of_arviz() {
    // R-hat, bulk ESS, tail ESS and the mean's Monte Carlo error, from ArviZ 1.3.0.
    let cases = [
        ((500, 0.0, 0.0, 0.0), [0.9991106245, 2096.250048, 1979.275094, 0.006634609483]),
        ((501, 0.9, 0.0, 0.0), [1.030434428, 116.5068943, 232.3990443, 0.08502772578]),
        ((200, -0.6, 0.0, 0.0), [1.002357828, 2322.47199, 759.6224949, 0.007980171605]),
        ((300, 0.5, 0.3, 0.0), [1.397257603, 8.849283267, 35.97652859, 0.1618850408]),
        ((400, 0.3, 0.0, 8.0), [1.000353867, 859.5160049, 940.1687906, 0.0102763457]),
    ];
    for (case, expected) in cases {
        let chains = chains(case);
        let estimate = Estimate::of(&chains.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let actual =
            [estimate.rhat, estimate.ess_bulk, estimate.ess_tail, estimate.mcse_mean].map(Option::unwrap);
        assert_relative_eq!(actual.as_slice(), expected.as_slice(), max_relative = 1e-7);
    }
}

#[test]
fn stuck_or_short_chains_have_not_converged() {
    assert!(!Estimate::of(&[&[1.0; 1000], &[1.0; 1000]]).has_converged());
    assert!(!Estimate::of(&[&[1.0; 1000], &[2.0; 1000]]).has_converged());
    assert_eq!(Estimate::of(&[&[1.0, 2.0, 3.0]]).rhat, None);
}
