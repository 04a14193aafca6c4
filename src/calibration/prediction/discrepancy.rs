//! The maximum mean discrepancy between a subject's observed and simulated numbers.
//!
//! It is the root of its biased estimate, under a normal kernel whose SD is 0.7 of the subject's interquartile range. It is
//! worked out on a grid of a quarter of that SD.

use crate::math::interval::Interval;
use crate::math::stats::{difference, dot, quantile};

/// The points of the grid, and how many of them the kernel reaches over.
const GRID: usize = 128;
const REACH: usize = 20;

/// A subject's observed numbers on the grid.
pub struct Reference {
    grid: Interval,
    shares: Vec<f64>,
}

impl Reference {
    pub fn new(sorted: &[f64]) -> Option<Self> {
        let [low, middle, high] =
            [0.25, 0.5, 0.75].map(|share| sorted.first().map_or(0.0, |_| quantile(sorted, share)));
        let step = 0.25 * 0.7 * (high - low);
        let grid = Interval::new(middle - 0.25 * step * GRID as f64, middle + 0.75 * step * GRID as f64);
        (step > 0.0).then(|| Self { shares: Self::shares(grid, sorted), grid })
    }

    /// Each number is shared between its two nearest points.
    fn shares(grid: Interval, numbers: &[f64]) -> Vec<f64> {
        let (mut shares, weight) = (vec![0.0; GRID + 2], 1.0 / numbers.len() as f64);
        for place in numbers.iter().map(|own| ((own - grid.low) / grid.width()).clamp(0.0, 1.0) * GRID as f64)
        {
            let (below, past) = (place as usize, place - (place as usize) as f64);
            (shares[below], shares[below + 1]) =
                (shares[below] + weight * (1.0 - past), shares[below + 1] + weight * past);
        }
        shares
    }

    /// The discrepancy from some numbers, and what it would be between two samples of their law.
    pub fn discrepancies(&self, numbers: &[f64]) -> [f64; 2] {
        let form = |own: &[f64]| {
            let term = |gap: usize| (-0.5 * (gap as f64 / 4.0).powi(2)).exp() * dot(&own[gap..], own);
            2.0 * (0..=REACH).map(term).sum::<f64>() - term(0)
        };
        let shares = Self::shares(self.grid, numbers);
        let apart = form(&difference(&shares, &self.shares));
        [apart, 2.0 * (1.0 - form(&shares)) / numbers.len() as f64]
            .map(|square| if numbers.is_empty() { f64::NAN } else { square.max(0.0).sqrt() })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::math::random::{Key, normals};
    use crate::math::stats::{mean, sorted};

    #[test]
    fn the_discrepancy_on_a_grid_is_that_of_the_double_sum() {
        let mut stream = Key::new(1).stream();
        let [first, second] = [0.3, 0.4]
            .map(|sd| sorted(normals(&mut stream, 400).into_iter().map(|own| (sd * own).exp()).collect()));
        let sd = 0.7 * (quantile(&first, 0.75) - quantile(&first, 0.25));
        let kernel = |a: &[f64], b: &[f64]| {
            mean(
                &a.iter()
                    .cartesian_product(b)
                    .map(|(a, b)| (-0.5 * ((a - b) / sd).powi(2)).exp())
                    .collect_vec(),
            )
        };
        let exact =
            (kernel(&first, &first) + kernel(&second, &second) - 2.0 * kernel(&first, &second)).sqrt();
        approx::assert_relative_eq!(
            Reference::new(&first).unwrap().discrepancies(&second)[0],
            exact,
            max_relative = 0.03
        );
    }
}
