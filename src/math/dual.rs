//! Numbers that carry their derivatives, for formulas that are seldom evaluated.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Debug, Clone, Copy)]
pub struct Dual<const N: usize> {
    pub value: f64,
    pub slopes: [f64; N],
}

impl<const N: usize> Dual<N> {
    pub fn constant(value: f64) -> Self {
        Self { value, slopes: [0.0; N] }
    }

    /// The variables that the derivatives are by.
    pub fn variables(values: [f64; N]) -> [Self; N] {
        from_fn(|own| Self { value: values[own], slopes: from_fn(|by| f64::from(by == own)) })
    }

    /// A function of this number, given its value and its derivative here.
    pub fn chain(self, value: f64, slope: f64) -> Self {
        Self { value, slopes: self.slopes.map(|own| own * slope) }
    }

    pub fn sqrt(self) -> Self {
        self.chain(self.value.sqrt(), 0.5 / self.value.sqrt())
    }

    pub fn exp(self) -> Self {
        self.chain(self.value.exp(), self.value.exp())
    }

    fn combine(self, other: Self, value: f64, [by_own, by_other]: [f64; 2]) -> Self {
        Self { value, slopes: from_fn(|at| by_own * self.slopes[at] + by_other * other.slopes[at]) }
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, |$a:ident, $b:ident| $partials:expr) => {
        impl<const N: usize> $name for Dual<N> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.value, other.value);
                self.combine(other, $a.$method($b), $partials)
            }
        }

        impl<const N: usize> $name<f64> for Dual<N> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method(Self::constant(other))
            }
        }
    };
}

operator!(Add, add, |a, b| [1.0, 1.0]);
operator!(Sub, sub, |a, b| [1.0, -1.0]);
operator!(Mul, mul, |a, b| [b, a]);
operator!(Div, div, |a, b| [1.0 / b, -a / (b * b)]);
