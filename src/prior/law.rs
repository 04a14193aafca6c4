//! Laws of one number: a standard shape, shifted, stretched and truncated.

use std::f64::consts::PI;
use std::fmt;

use libm::lgamma;
use statrs::function::beta::checked_beta_reg;
use statrs::function::gamma::{checked_gamma_lr, checked_gamma_ur};

use crate::error::{Result, error};
use crate::math::elementary::{logistic, softplus};
use crate::math::interval::Interval;
use crate::math::normal;
use crate::math::random::{self, Stream};

/// Truncation must leave at least this much of a law.
const LEAST_MASS: f64 = 1e-9;

/// A law before it is shifted and stretched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Normal,
    Logistic,
    Student { df: f64 },
    LogNormal { sd: f64 },
    Gamma { shape: f64 },
    InverseGamma { shape: f64 },
    Beta { a: f64, b: f64 },
}

impl Shape {
    fn support(self) -> Interval {
        match self {
            Self::Normal | Self::Logistic | Self::Student { .. } => Interval::REAL,
            Self::LogNormal { .. } | Self::Gamma { .. } | Self::InverseGamma { .. } => Interval::POSITIVE,
            Self::Beta { .. } => Interval::UNIT,
        }
    }

    /// The log density without its constant, and its derivative.
    fn kernel(self, x: f64) -> (f64, f64) {
        match self {
            Self::Normal => (-0.5 * x * x, -x),
            Self::Logistic => (-softplus(x) - softplus(-x), 1.0 - 2.0 * logistic(x)),
            Self::Student { df } => {
                (-0.5 * (df + 1.0) * (x * x / df).ln_1p(), -(df + 1.0) * x / (df + x * x))
            }
            Self::LogNormal { sd } => {
                (-x.ln() - 0.5 * (x.ln() / sd).powi(2), -(1.0 + x.ln() / (sd * sd)) / x)
            }
            Self::Gamma { shape } => ((shape - 1.0) * x.ln() - x, (shape - 1.0) / x - 1.0),
            Self::InverseGamma { shape } => (-(shape + 1.0) * x.ln() - 1.0 / x, (1.0 / x - shape - 1.0) / x),
            Self::Beta { a, b } => {
                ((a - 1.0) * x.ln() + (b - 1.0) * (-x).ln_1p(), (a - 1.0) / x - (b - 1.0) / (1.0 - x))
            }
        }
    }

    /// The log of the kernel's integral.
    fn log_integral(self) -> f64 {
        match self {
            Self::Normal => normal::LN_SQRT_2PI,
            Self::Logistic => 0.0,
            Self::Student { df } => lgamma(0.5 * df) - lgamma(0.5 * (df + 1.0)) + 0.5 * (df * PI).ln(),
            Self::LogNormal { sd } => normal::LN_SQRT_2PI + sd.ln(),
            Self::Gamma { shape } | Self::InverseGamma { shape } => lgamma(shape),
            Self::Beta { a, b } => lgamma(a) + lgamma(b) - lgamma(a + b),
        }
    }

    fn cdf(self, x: f64) -> f64 {
        if !self.support().surrounds(x) {
            return f64::from(x >= self.support().high);
        }
        match self {
            Self::Normal => normal::cdf(x),
            Self::Logistic => logistic(x),
            Self::Student { df } => {
                let tail = 0.5 * checked_beta_reg(0.5 * df, 0.5, df / (df + x * x)).unwrap_or(f64::NAN);
                if x < 0.0 { tail } else { 1.0 - tail }
            }
            Self::LogNormal { sd } => normal::cdf(x.ln() / sd),
            Self::Gamma { shape } => checked_gamma_lr(shape, x).unwrap_or(0.0),
            Self::InverseGamma { shape } => checked_gamma_ur(shape, 1.0 / x).unwrap_or(0.0),
            Self::Beta { a, b } => checked_beta_reg(a, b, x).unwrap_or(f64::NAN),
        }
    }

    fn draw(self, stream: &mut Stream) -> f64 {
        match self {
            Self::Normal => random::normal(stream),
            Self::Logistic => Interval::UNIT.unconstrain(random::uniform(stream)),
            Self::Student { df } => {
                random::normal(stream) * (0.5 * df / random::gamma(stream, 0.5 * df)).sqrt()
            }
            Self::LogNormal { sd } => (sd * random::normal(stream)).exp(),
            Self::Gamma { shape } => random::gamma(stream, shape),
            Self::InverseGamma { shape } => 1.0 / random::gamma(stream, shape),
            Self::Beta { a, b } => 1.0 / (1.0 + random::gamma(stream, b) / random::gamma(stream, a)),
        }
    }
}

/// A normalised law of one number.
#[derive(Debug, Clone)]
pub struct Law {
    text: String,
    shape: Shape,
    location: f64,
    scale: f64,
    support: Interval,
    log_constant: f64,
    /// The median, and half the width of the central 68%.
    bulk: (f64, f64),
}

impl Law {
    /// The law of `location + scale * shape`, kept to `bounds`. The scale must be positive.
    pub(super) fn new(
        text: String,
        shape: Shape,
        location: f64,
        scale: f64,
        bounds: Interval,
    ) -> Result<Self> {
        let whole =
            Interval::new(location + scale * shape.support().low, location + scale * shape.support().high);
        let mut law = Self {
            text,
            shape,
            location,
            scale,
            support: whole.intersect(bounds),
            log_constant: 0.0,
            bulk: (location, scale),
        };
        let mass = law.probabilities().width();
        if law.support.is_empty() || mass.is_nan() || mass < LEAST_MASS {
            return Err(error!(
                "the prior `{}` has next to no mass in {bounds}, where the value must lie",
                law.text
            )
            .help(
                "priors are on the link scale and bounds on the natural one; move the prior or the bounds",
            ));
        }
        law.log_constant = -shape.log_integral() - scale.ln() - mass.ln();
        if !law.is_normal() {
            law.bulk = (law.quantile(0.5), 0.5 * (law.quantile(0.84) - law.quantile(0.16)));
        }
        if !(law.log_constant.is_finite()
            && (1e-100..1e100).contains(&law.bulk.1)
            && law.bulk.0.abs() < 1e12 * law.bulk.1)
        {
            return Err(error!("the prior `{}` is too narrow or too wide to compute with", law.text));
        }
        Ok(law)
    }

    /// The same law, renormalised within bounds.
    pub fn truncated(&self, bounds: Interval) -> Result<Self> {
        let mut law = Self::new(
            self.text.clone(),
            self.shape,
            self.location,
            self.scale,
            self.support.intersect(bounds),
        )
        .map_err(|error| {
            Self::new(self.text.clone(), self.shape, self.location, self.scale, bounds).err().unwrap_or(error)
        })?;
        if law.support != self.support {
            law.text = format!("{} within {}", self.text, law.support);
        }
        Ok(law)
    }

    pub fn support(&self) -> Interval {
        self.support
    }

    /// Whether this is a normal law with no truncation, so that [`Law::bulk`] is its mean and SD.
    pub fn is_normal(&self) -> bool {
        self.shape == Shape::Normal && self.support == Interval::REAL
    }

    /// The centre and spread of a normal law that resembles this one.
    pub fn bulk(&self) -> (f64, f64) {
        self.bulk
    }

    /// The log density and its derivative.
    pub fn log_density_with_slope(&self, value: f64) -> (f64, f64) {
        if !self.support.surrounds(value) {
            return (f64::NEG_INFINITY, 0.0);
        }
        let (kernel, slope) = self.shape.kernel((value - self.location) / self.scale);
        (kernel + self.log_constant, slope / self.scale)
    }

    pub fn log_density(&self, value: f64) -> f64 {
        self.log_density_with_slope(value).0
    }

    /// The log density at each value.
    pub fn log_densities(&self, values: &[f64]) -> Vec<f64> {
        let is_flat = self.shape == Shape::Beta { a: 1.0, b: 1.0 };
        let one = |&value: &f64| {
            if is_flat && self.support.surrounds(value) { self.log_constant } else { self.log_density(value) }
        };
        values.iter().map(one).collect()
    }

    fn whole_cdf(&self, value: f64) -> f64 {
        self.shape.cdf((value - self.location) / self.scale)
    }

    fn probabilities(&self) -> Interval {
        Interval::new(self.whole_cdf(self.support.low), self.whole_cdf(self.support.high))
    }

    pub fn cdf(&self, value: f64) -> f64 {
        let whole = self.probabilities();
        ((self.whole_cdf(value) - whole.low) / whole.width()).clamp(0.0, 1.0)
    }

    /// A quantile, by bisection on a scale that reaches any magnitude.
    pub fn quantile(&self, probability: f64) -> f64 {
        let wanted = self.probabilities().at(probability);
        let value = |place: f64| self.support.constrain(place.sinh()).value;
        let mut bracket = Interval::new(-200.0, 200.0);
        for _ in 0..80 {
            let middle = bracket.at(0.5);
            *(if self.whole_cdf(value(middle)) < wanted { &mut bracket.low } else { &mut bracket.high }) =
                middle;
        }
        value(bracket.high)
    }

    pub fn draw(&self, stream: &mut Stream) -> f64 {
        let mut tries = (0..20).map(|_| self.location + self.scale * self.shape.draw(stream));
        tries
            .find(|&value| self.support.surrounds(value))
            .unwrap_or_else(|| self.quantile(random::uniform(stream)))
    }
}

impl fmt::Display for Law {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::math::quadrature::gauss_legendre;
    use crate::math::random::Key;

    #[test]
    fn each_law_is_normalised_and_matches_its_draws_and_slope() {
        let texts = [
            "normal(1, 2)",
            "half_normal(0.5)",
            "student_t(3, 1, 2)",
            "half_cauchy(2)",
            "logistic(1, 2)",
            "lognormal(0.3, 0.5)",
            "gamma(shape = 5, rate = 3)",
            "exponential(scale = 2)",
            "inverse_gamma(3, 2)",
            "1 + 2 * beta(1.5, 2.5)",
            "uniform(-1, 3)",
        ];
        let mut stream = Key::new(1).stream();
        for (text, bounds) in itertools::iproduct!(texts, [Interval::REAL, Interval::new(1.2, 1.3)]) {
            let law = Law::parse(text).unwrap().truncated(bounds).unwrap();
            let middle = Interval::new(law.quantile(0.1), law.quantile(0.8));
            let mass: f64 =
                gauss_legendre(64).iter().map(|&(x, w)| w * law.log_density(middle.at(x)).exp()).sum();
            assert_relative_eq!(mass * middle.width(), 0.7, epsilon = 1e-7);
            let inside = (0..4000).filter(|_| middle.contains(law.draw(&mut stream))).count();
            assert!(inside.abs_diff(2800) < 120, "{law}: {inside}");
            let x = middle.at(0.4);
            let slope = (law.log_density(x + 1e-6) - law.log_density(x - 1e-6)) / 2e-6;
            assert_relative_eq!(law.log_density_with_slope(x).1, slope, epsilon = 1e-6);
        }
    }

    #[test]
    fn arguments_mean_what_they_say() {
        let median = |text| Law::parse(text).unwrap().quantile(0.5);
        assert_relative_eq!(median("exponential(rate = 4)"), 2f64.ln() / 4.0, epsilon = 1e-9);
        assert_relative_eq!(median("gamma(1, scale = 4)"), 2f64.ln() * 4.0, epsilon = 1e-9);
        assert_relative_eq!(median("lognormal(log(0.3), 1)"), 0.3, epsilon = 1e-9);
        assert_relative_eq!(median("half_cauchy(2) - 1"), 1.0, epsilon = 1e-9);
        for text in [
            "gamma(2, 3)",
            "exponential(2)",
            "normal(0, 0)",
            "uniform(1, 1)",
            "normal(0)",
            "beta(1, 2, 3)",
            "1 - beta(1, 2)",
        ] {
            assert!(Law::parse(text).is_err(), "{text}");
        }
    }
}
