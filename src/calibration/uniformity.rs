//! Whether numbers are uniform, by simultaneous bands about their distribution function (Säilynoja et al. 2022).
//!
//! The statistic is the smallest binomial tail probability of the counts below some points. Its law is summed exactly:
//! the counts grow by Poisson steps, given their total.

use serde::Serialize;
use statrs::distribution::{Binomial, Discrete, Poisson};

/// Where the distribution function is looked at.
pub const POINTS: [f64; 21] = [
    0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9,
    0.95, 0.98,
];
/// A smaller p-value is reported as this.
const SMALLEST: f64 = 1e-10;

/// How many numbers there were, and how many were below each point.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub total: usize,
    below: [usize; POINTS.len()],
}

/// The least and the most of a distribution function at one point.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Band {
    /// The point.
    pub at: f64,
    /// The least.
    pub lower: f64,
    /// The most.
    pub upper: f64,
}

/// For each point, the smaller tail probability of each count.
fn tails(total: usize) -> Vec<Vec<f64>> {
    let of_point = |point: f64| {
        let masses: Vec<f64> = (0..=total as u64)
            .map(|count| Binomial::new(point, total as u64).map_or(0.0, |law| law.pmf(count)))
            .collect();
        let sum = |sum: &mut f64, mass: &f64| {
            *sum += mass;
            Some(*sum)
        };
        let above: Vec<f64> = masses.iter().rev().scan(0.0, sum).collect();
        masses
            .iter()
            .scan(0.0, sum)
            .zip(above.into_iter().rev())
            .map(|(below, above)| below.min(above))
            .collect()
    };
    POINTS.map(of_point).into()
}

/// The counts whose tails are above a threshold.
fn accepted(tails: &[f64], threshold: f64) -> std::ops::Range<usize> {
    let is_kept = |&tail: &f64| tail > threshold * (1.0 + 1e-9);
    tails
        .iter()
        .position(is_kept)
        .zip(tails.iter().rposition(is_kept))
        .map_or(0..0, |(first, last)| first..last + 1)
}

/// The probability that some count's tail is at most the threshold.
fn p_value(tails: &[Vec<f64>], threshold: f64) -> f64 {
    let total = tails[0].len() - 1;
    let poisson = |share: f64, count: usize| {
        Poisson::new(share * total as f64).map_or(0.0, |law| law.pmf(count as u64))
    };
    let (mut masses, mut first, mut before) = (vec![1.0], 0, 0.0);
    for (point, counts) in POINTS
        .into_iter()
        .zip(tails)
        .map(|(point, own)| (point, accepted(own, threshold)))
        .chain([(1.0, total..total + 1)])
    {
        let steps: Vec<f64> =
            (0..counts.end.saturating_sub(first)).map(|step| poisson(point - before, step)).collect();
        let reach = |count: usize| {
            masses
                .iter()
                .zip(steps.iter().take((count + 1).saturating_sub(first)).rev())
                .map(|(mass, step)| mass * step)
                .sum()
        };
        (masses, first, before) = (counts.clone().map(reach).collect(), counts.start, point);
    }
    (1.0 - masses[0] / poisson(1.0, total)).clamp(SMALLEST, 1.0)
}

/// The band that so many uniform numbers leave with at most this probability.
pub fn band(total: usize, level: f64) -> Vec<Band> {
    let (tails, mut bracket) =
        (tails(total), crate::math::interval::Interval::new((level / 50.0).ln(), level.ln()));
    for _ in 0..20 {
        let middle = bracket.at(0.5);
        *(if p_value(&tails, middle.exp()) < level { &mut bracket.low } else { &mut bracket.high }) = middle;
    }
    let of_point = |(at, tails): (f64, &Vec<f64>)| {
        let counts = accepted(tails, bracket.low.exp());
        Band {
            at,
            lower: counts.start as f64 / total as f64,
            upper: counts.end.saturating_sub(1) as f64 / total as f64,
        }
    };
    POINTS.into_iter().zip(&tails).map(of_point).collect()
}

impl Counts {
    pub fn add(&mut self, value: f64) {
        self.total += 1;
        self.below.iter_mut().zip(POINTS).for_each(|(count, point)| *count += usize::from(value < point));
    }

    pub fn shares(&self) -> Vec<f64> {
        self.below.iter().map(|&count| count as f64 / self.total as f64).collect()
    }

    pub fn p_value(&self) -> f64 {
        let tails = tails(self.total);
        let least = tails.iter().zip(self.below).map(|(tails, count)| tails[count]).fold(1.0, f64::min);
        if least < SMALLEST / 50.0 { SMALLEST } else { p_value(&tails, least) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{self, Key};

    #[test]
    fn uniform_numbers_leave_the_band_as_often_as_it_says() {
        let (mut stream, band) = (Key::new(1).stream(), band(60, 0.05));
        let study = |number: usize| {
            let mut counts = Counts::default();
            (0..60).for_each(|_| counts.add(random::uniform(&mut stream)));
            let leaves = counts
                .shares()
                .iter()
                .zip(&band)
                .any(|(share, band)| !(band.lower..=band.upper).contains(share));
            assert!(number > 300 || leaves == (counts.p_value() < 0.05));
            leaves
        };
        let share = (0..40_000).map(study).filter(|&leaves| leaves).count() as f64 / 40_000.0;
        assert!((0.043..0.054).contains(&share), "{share}");
    }
}
