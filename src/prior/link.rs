//! Link functions.

use crate::math::elementary::{exp, ln, logistic, softplus};
use crate::math::interval::Interval;
use crate::math::lanes::*;
use crate::math::normal;

/// The map from a parameter's natural scale to that of its formula.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Link {
    Identity,
    Log,
    Logit,
    Probit,
    Softplus,
    /// The logit of the share of the way across an interval.
    ScaledLogit(Interval),
}

impl Link {
    pub const ALL: [Self; 6] = [
        Self::Identity,
        Self::Log,
        Self::Logit,
        Self::Probit,
        Self::Softplus,
        Self::ScaledLogit(Interval::UNIT),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Log => "log",
            Self::Logit => "logit",
            Self::Probit => "probit",
            Self::Softplus => "softplus",
            Self::ScaledLogit(_) => "scaled_logit",
        }
    }

    /// The link that covers a range, if one does exactly.
    pub fn default_for(range: Interval) -> Self {
        Self::ALL.into_iter().find(|link| link.range() == range).unwrap_or(Self::Identity)
    }

    /// The natural values that it can give.
    pub fn range(self) -> Interval {
        match self {
            Self::Identity => Interval::REAL,
            Self::Log | Self::Softplus => Interval::POSITIVE,
            Self::Logit | Self::Probit => Interval::UNIT,
            Self::ScaledLogit(range) => range,
        }
    }

    /// The natural value of a linked one, and its derivative.
    pub fn invert(self, linked: f64) -> (f64, f64) {
        match self {
            Self::Identity => (linked, 1.0),
            Self::Log => [linked.exp(); 2].into(),
            Self::Logit => {
                let value = logistic(linked);
                (value, value * (1.0 - value))
            }
            Self::Probit => (normal::cdf(linked), normal::ln_pdf(linked).exp()),
            Self::Softplus => (softplus(linked), logistic(linked)),
            Self::ScaledLogit(range) => {
                let (share, slope) = Self::Logit.invert(linked);
                (range.at(share).min(range.high), range.width() * slope)
            }
        }
    }

    pub fn natural(self, linked: f64) -> f64 {
        self.invert(linked).0
    }

    /// Replaces whole vectors of linked values by their natural ones.
    #[inline(always)]
    pub fn make_natural<S: Simd>(self, simd: S, values: &mut [f64]) {
        for chunk in values.as_chunks_mut().0 {
            let linked = Lanes::load_array_ref(simd, chunk);
            let natural = match self {
                Self::Identity => return,
                Self::Log => exp(linked),
                Self::Logit => 1.0 / (exp(-linked) + 1.0),
                Self::ScaledLogit(range) => {
                    (range.width() / (exp(-linked) + 1.0) + range.low).min(range.high)
                }
                Self::Probit => Lanes::load_array_ref(simd, &chunk.map(normal::cdf)),
                Self::Softplus => {
                    // The last term restores what adding one rounds away.
                    let small = exp(-linked.abs());
                    let sum = small + 1.0;
                    linked.max(0.0) + ln(sum) + (small - (sum - 1.0)) / sum
                }
            };
            natural.store_array(chunk);
        }
    }

    /// The linked value of a natural one, which must be in the link's range.
    pub fn apply(self, natural: f64) -> f64 {
        match self {
            Self::Identity => natural,
            Self::Log => natural.ln(),
            Self::Logit => natural.ln() - (-natural).ln_1p(),
            Self::Probit => normal::quantile(natural),
            Self::Softplus => natural + (-(-natural).exp_m1()).ln(),
            Self::ScaledLogit(range) => range.unconstrain(natural),
        }
    }

    /// The linked values of the part of an interval that the link can reach.
    pub fn apply_to(self, natural: Interval) -> Interval {
        let reached = natural.intersect(self.range());
        Interval::new(self.apply(reached.low), self.apply(reached.high))
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn each_link_inverts_and_knows_its_derivative() {
        for link in Link::ALL.into_iter().chain([Link::ScaledLogit(Interval::new(-1.0, 3.0))]) {
            assert_eq!(link.apply_to(Interval::REAL), Interval::REAL);
            for linked in [-3.0, 0.1, 2.0] {
                let (natural, slope) = link.invert(linked);
                let mut lanes = [linked; WIDTH];
                dispatch!(level(), simd => link.make_natural(simd, &mut lanes));
                assert_relative_eq!(lanes[2], natural, max_relative = 1e-14);
                assert_relative_eq!(link.apply(natural), linked, epsilon = 1e-10);
                assert_relative_eq!(
                    slope,
                    (link.natural(linked + 1e-6) - link.natural(linked - 1e-6)) / 2e-6,
                    epsilon = 1e-8
                );
            }
        }
    }
}
