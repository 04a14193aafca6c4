//! Contrasts: how a factor's levels become columns beside an intercept.

use super::document::Node;
use crate::error::{Result, error, list};

/// A column's name, and its weight at each level.
pub type Coding = Vec<(String, Vec<f64>)>;

#[derive(Debug, Clone, Copy, Default)]
pub enum Scheme {
    /// Each later level less the first.
    #[default]
    Treatment,
    /// Each level but the last, less the mean of all.
    Sum,
    /// Each later level less the mean of those before it.
    Helmert,
    /// Each later level less the one before it.
    Difference,
}

#[derive(Debug, Clone)]
pub enum Contrast {
    Scheme(Scheme),
    Custom(Coding),
}

/// A column for each level.
pub fn indicators(levels: &[String]) -> Coding {
    let column = |(own, name): (usize, &String)| {
        (name.clone(), (0..levels.len()).map(|level| f64::from(level == own)).collect())
    };
    levels.iter().enumerate().map(column).collect()
}

impl Contrast {
    pub fn read(node: &Node<'_>) -> Result<Self> {
        if !node.is_table() {
            let schemes = [
                ("treatment", Scheme::Treatment),
                ("sum", Scheme::Sum),
                ("helmert", Scheme::Helmert),
                ("difference", Scheme::Difference),
            ];
            return node.choice(&schemes).map(Self::Scheme);
        }
        let weight = |item: &Node<'_>| {
            item.number()
                .ok()
                .filter(|weight| weight.is_finite())
                .ok_or_else(|| item.must_be("a list of numbers"))
        };
        let column = |entry: &Node<'_>| {
            Ok((entry.key.to_string(), entry.items().iter().map(weight).collect::<Result<_>>()?))
        };
        node.entries()?.iter().map(column).collect::<Result<_>>().map(Self::Custom)
    }

    pub fn coding(&self, levels: &[String]) -> Result<Coding> {
        let count = levels.len();
        let scheme = match self {
            Self::Scheme(scheme) => scheme,
            Self::Custom(coding)
                if !coding.is_empty() && coding.iter().all(|(_, weights)| weights.len() == count) =>
            {
                return Ok(coding.clone());
            }
            Self::Custom(_) => {
                return Err(error!("each contrast needs one weight for each of {}", list(levels)));
            }
        };
        let column = |own: usize| {
            let weight = |level: usize| match scheme {
                Scheme::Treatment => f64::from(level == own),
                Scheme::Sum => f64::from(level == own - 1) - f64::from(level == count - 1),
                Scheme::Helmert => {
                    (own as f64 * f64::from(level == own) - f64::from(level < own)) / (own + 1) as f64
                }
                Scheme::Difference => f64::from(level >= own) - (count - own) as f64 / count as f64,
            };
            (
                levels[own - usize::from(matches!(scheme, Scheme::Sum))].clone(),
                (0..count).map(weight).collect(),
            )
        };
        Ok((1..count).map(column).collect())
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::{DMatrix, DVector};

    use super::*;

    #[test]
    fn coefficients_are_the_stated_differences() {
        let levels = ["a", "b", "c"].map(String::from);
        for (scheme, expected) in [
            (Scheme::Treatment, [1.0, 2.0, 7.0]),
            (Scheme::Sum, [4.0, -3.0, -1.0]),
            (Scheme::Helmert, [4.0, 2.0, 6.0]),
            (Scheme::Difference, [4.0, 2.0, 5.0]),
        ] {
            let coding = Contrast::Scheme(scheme).coding(&levels).unwrap();
            let design = DMatrix::from_fn(
                3,
                3,
                |level, column| if column == 0 { 1.0 } else { coding[column - 1].1[level] },
            );
            let coefficients = design.lu().solve(&DVector::from_vec(vec![1.0, 3.0, 8.0])).unwrap();
            approx::assert_relative_eq!(coefficients.as_slice(), expected.as_slice(), epsilon = 1e-12);
        }
    }
}
