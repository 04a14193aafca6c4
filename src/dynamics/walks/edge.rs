//! What happens to a value that passes a bound.

use crate::math::interval::Interval;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Reflect,
    Clip,
}

#[derive(Debug, Clone, Copy)]
pub struct Confinement {
    pub edge: Edge,
    pub bounds: Interval,
}

impl Confinement {
    /// The value within the bounds, and its derivative.
    #[inline(always)]
    fn fold(self, raw: f64) -> (f64, f64) {
        let Interval { low, high } = self.bounds;
        if raw >= low && raw <= high {
            return (raw, 1.0);
        }
        let (folded, slope) = match self.edge {
            Edge::Clip => (raw, 0.0),
            Edge::Reflect if (high - low).is_finite() => {
                let past = (raw - low).rem_euclid(2.0 * (high - low)) - (high - low);
                (high - past.abs(), -past.signum())
            }
            Edge::Reflect => (2.0 * raw.clamp(low, high) - raw, -1.0),
        };
        (folded.clamp(low, high), slope)
    }

    #[inline(always)]
    pub fn apply(self, raw: f64) -> f64 {
        self.fold(raw).0
    }

    #[inline(always)]
    pub fn slope(self, raw: f64) -> f64 {
        self.fold(raw).1
    }
}
