//! Open intervals, and the smooth map onto one from the whole line.

use std::fmt;

use super::elementary::{logistic, softplus};

/// An interval; either end may be infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Interval {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// A point of an interval, as the image of an unconstrained coordinate.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Constrained {
    pub value: f64,
    /// The derivative of the value by the coordinate.
    pub slope: f64,
    pub log_jacobian: f64,
    /// The derivative of `log_jacobian` by the coordinate.
    pub log_jacobian_slope: f64,
}

impl Interval {
    /// The whole line.
    pub const REAL: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    /// From zero upwards.
    pub const POSITIVE: Self = Self::new(0.0, f64::INFINITY);
    /// From zero to one.
    pub const UNIT: Self = Self::new(0.0, 1.0);

    /// The interval between two ends.
    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// Whether the value is finite and inside, or on an end.
    pub fn contains(self, value: f64) -> bool {
        self.low <= value && value <= self.high && value.is_finite()
    }

    /// Whether the value is strictly inside.
    pub fn surrounds(self, value: f64) -> bool {
        self.low < value && value < self.high
    }

    pub(crate) fn is_empty(self) -> bool {
        self.low.partial_cmp(&self.high) != Some(std::cmp::Ordering::Less)
    }

    pub(crate) fn width(self) -> f64 {
        self.high - self.low
    }

    /// The point at a fraction of the way across.
    pub(crate) fn at(self, fraction: f64) -> f64 {
        self.low + fraction * self.width()
    }

    pub(crate) fn intersect(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    /// Maps a coordinate into the interval, increasingly.
    pub(crate) fn constrain(self, coordinate: f64) -> Constrained {
        let (value, slope, log_jacobian, log_jacobian_slope) =
            match (self.low.is_finite(), self.high.is_finite()) {
                (false, false) => (coordinate, 1.0, 0.0, 0.0),
                (true, false) => {
                    let gap = coordinate.exp();
                    (self.low + gap, gap, coordinate, 1.0)
                }
                (false, true) => {
                    let gap = (-coordinate).exp();
                    (self.high - gap, gap, -coordinate, -1.0)
                }
                (true, true) => {
                    let log_jacobian = self.width().ln() - softplus(coordinate) - softplus(-coordinate);
                    let share = logistic(coordinate);
                    (self.at(share), log_jacobian.exp(), log_jacobian, 1.0 - 2.0 * share)
                }
            };
        Constrained { value, slope, log_jacobian, log_jacobian_slope }
    }

    /// The coordinate of a value; not finite unless the value is strictly inside.
    pub(crate) fn unconstrain(self, value: f64) -> f64 {
        match (self.low.is_finite(), self.high.is_finite()) {
            (false, false) => value,
            (true, false) => (value - self.low).ln(),
            (false, true) => -(self.high - value).ln(),
            (true, true) => (value - self.low).ln() - (self.high - value).ln(),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |end: f64| if end.abs() > 1e-2 { (end * 1e4).round() / 1e4 } else { end };
        write!(f, "({}, {})", short(self.low), short(self.high))
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn each_map_inverts_and_knows_its_derivatives() {
        let below = Interval::new(f64::NEG_INFINITY, -1.5);
        for interval in [Interval::REAL, Interval::POSITIVE, below, Interval::new(-2.0, 5.0)] {
            for coordinate in [-3.0, 0.2, 4.0] {
                let [down, here, up] = [-1e-6, 0.0, 1e-6].map(|step| interval.constrain(coordinate + step));
                assert_relative_eq!(interval.unconstrain(here.value), coordinate, epsilon = 1e-12);
                assert_relative_eq!(here.slope, (up.value - down.value) / 2e-6, max_relative = 1e-7);
                assert_relative_eq!(here.log_jacobian, here.slope.ln(), epsilon = 1e-12);
                let slope = (up.log_jacobian - down.log_jacobian) / 2e-6;
                assert_relative_eq!(here.log_jacobian_slope, slope, epsilon = 1e-7);
            }
        }
    }
}
