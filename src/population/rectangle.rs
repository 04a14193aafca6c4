//! The probability that a normal vector lies in a box.
//!
//! Conditions on one bounded entry after another (Genz 1992), over a fixed low-discrepancy sequence. It is
//! exact if the bounded entries are independent, and otherwise has a relative error of about 1e-3 or less.

use nalgebra::DMatrix;

use crate::math::interval::Interval;
use crate::math::normal::{cdf, quantile};

const POINTS: usize = 1024;
/// A bound further than this many SDs from the mean cuts off nothing.
const FAR: f64 = 7.5;

pub fn log_probability(mean: &[f64], covariance: &DMatrix<f64>, bounds: &[Interval]) -> f64 {
    let matters = |&index: &usize| {
        let reach = FAR * covariance[(index, index)].sqrt();
        !(bounds[index].contains(mean[index] - reach) && bounds[index].contains(mean[index] + reach))
    };
    let entries: Vec<usize> = (0..mean.len()).filter(matters).collect();
    let Some(factor) = covariance.select_rows(&entries).select_columns(&entries).cholesky() else {
        return f64::NAN;
    };
    let (factor, size) = (factor.unpack(), entries.len());
    let independent = (0..size).all(|row| (0..row).all(|column| factor[(row, column)] == 0.0));
    let points = if independent { 1 } else { POINTS };
    let strides: Vec<f64> = (2..)
        .filter(|&n: &u32| (2..n).all(|k| n % k != 0))
        .take(size)
        .map(|prime| f64::from(prime).sqrt())
        .collect();
    let mut standard = vec![0.0; size];
    let mut total = 0.0;
    for point in 1..=points {
        let mut probability = 1.0;
        for (row, &entry) in entries.iter().enumerate() {
            let centre =
                mean[entry] + (0..row).map(|column| factor[(row, column)] * standard[column]).sum::<f64>();
            let [low, high] =
                [bounds[entry].low, bounds[entry].high].map(|end| cdf((end - centre) / factor[(row, row)]));
            probability *= high - low;
            let fraction = (2.0 * (point as f64 * strides[row]).fract() - 1.0).abs();
            standard[row] = quantile(Interval::new(low, high).at(fraction)).clamp(-40.0, 40.0);
        }
        total += probability;
    }
    (total / points as f64).ln()
}
