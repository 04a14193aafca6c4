//! Gauss-Legendre quadrature.

use std::f64::consts::PI;

/// Nodes with their weights.
pub type Rule = Vec<(f64, f64)>;

/// The `count`-point rule on (0, 1), by Newton's method on the Legendre recurrence.
pub fn gauss_legendre(count: usize) -> Rule {
    let n = count as f64;
    let legendre = |x: f64| {
        let (before, value) = (1..count).fold((1.0, x), |(before, value), k| {
            let k = k as f64;
            (value, ((2.0 * k + 1.0) * x * value - k * before) / (k + 1.0))
        });
        (value, n * (x * value - before) / (x * x - 1.0))
    };
    (0..count)
        .map(|index| {
            let mut x = -(PI * (index as f64 + 0.75) / (n + 0.5)).cos();
            for _ in 0..8 {
                let (value, slope) = legendre(x);
                x -= value / slope;
            }
            (0.5 + 0.5 * x, 1.0 / ((1.0 - x * x) * legendre(x).1.powi(2)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_is_exact_up_to_its_degree() {
        for count in [4, 13, 48] {
            let degree = 2 * count as i32 - 1;
            let integral: f64 = super::gauss_legendre(count).iter().map(|(x, w)| w * x.powi(degree)).sum();
            approx::assert_relative_eq!(integral, 1.0 / f64::from(degree + 1), max_relative = 1e-13);
        }
    }
}
