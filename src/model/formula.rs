//! Formulas, expanded into terms as R does.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::error::{Result, error};
use crate::syntax::{self, Call, Expression};

const MOST_TERMS: usize = 256;
const HIGHEST_DEGREE: f64 = 10.0;

/// The variables that one term multiplies, by their order of appearance.
pub type Term = BTreeSet<usize>;

#[derive(Debug, Clone)]
pub struct Formula {
    pub text: String,
    /// Names and calls.
    pub variables: Vec<Expression>,
    /// By rising degree. The intercept is the empty term.
    pub terms: Vec<Term>,
}

impl Formula {
    pub fn intercept() -> Self {
        Self { text: "1".into(), variables: Vec::new(), terms: vec![Term::new()] }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim().trim_start_matches('~').trim();
        let mut formula = Self { text: text.into(), ..Self::intercept() };
        let mut terms = formula.terms.clone();
        formula.edit(&syntax::parse(text)?, true, &mut terms)?;
        if terms.is_empty() {
            return Err(error!("this formula has no terms")
                .help("to fix a parameter, write its value without quotes"));
        }
        terms.sort_by_key(Term::len);
        Ok(Self { terms, ..formula })
    }

    /// Every name that the formula mentions.
    pub fn names(&self) -> Vec<&str> {
        self.variables.iter().flat_map(Expression::names).collect()
    }

    /// Adds an expression's terms to a list, or removes them.
    fn edit(&mut self, expression: &Expression, add: bool, terms: &mut Vec<Term>) -> Result<()> {
        let (changed, add) = match expression {
            Expression::Binary(operator @ ("+" | "-"), left, right) => {
                self.edit(left, add, terms)?;
                return self.edit(right, add == (*operator == "+"), terms);
            }
            Expression::Negative(inner) => return self.edit(inner, !add, terms),
            Expression::Number(0.0) => (vec![Term::new()], !add),
            Expression::Number(1.0) => (vec![Term::new()], add),
            _ => (self.expand(expression)?, add),
        };
        if add {
            *terms = limited(terms.drain(..).chain(changed))?;
        } else {
            terms.retain(|term| !changed.contains(term));
        }
        Ok(())
    }

    fn operand(&mut self, expression: &Expression) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        self.edit(expression, true, &mut terms).map(|()| terms)
    }

    fn term_of(&mut self, variable: &Expression) -> Term {
        if !self.variables.contains(variable) {
            self.variables.push(variable.clone());
        }
        self.variables.iter().positions(|known| known == variable).collect()
    }

    fn expand(&mut self, expression: &Expression) -> Result<Vec<Term>> {
        let crossed =
            |left: &[Term], right: &[Term]| limited(left.iter().cartesian_product(right).map(|(a, b)| a | b));
        match expression {
            Expression::Call(call) if call.function == "poly" => {
                Ok(degrees(call)?.into_iter().map(|own| self.term_of(&Expression::Call(own))).collect())
            }
            Expression::Name(_) | Expression::Call(_) => Ok(vec![self.term_of(expression)]),
Expression::Binary("^", base, degree) => match (self.operand(base)?, degree.constant()) {
                (base, Ok(degree)) if base.len() > 1 && degree >= 1.0 && degree.fract() == 0.0 => {
                    (1..base.len().min(degree as usize)).try_fold(base.clone(), |terms, _| crossed(&terms, &base))
                }
                _ => Err(error!("`^` in a formula crosses a sum of terms, as in `(a + b)^2`").help("for a power, write `I(x^2)`")),
            },
            Expression::Binary(operator @ (":" | "*" | "/"), left, right) => {
                let (left, right) = (self.operand(left)?, self.operand(right)?);
                match *operator {
                    ":" => crossed(&left, &right),
                    "*" => limited([left.clone(), right.clone(), crossed(&left, &right)?].concat()),
                    _ => limited([left.clone(), crossed(&[left.into_iter().flatten().collect()], &right)?].concat()),
                }
            }
            Expression::Binary("|", ..) => {
                Err(error!("formulas have no `|` terms").help("every coefficient already varies by subject; [population] says how"))
            }
            _ => Err(error!("a formula's terms are 0, 1, columns and calls")
                .help("put arithmetic and comparisons inside `I()`; to fix a parameter, write its value without quotes")),
        }
    }
}

/// A call of `poly` for each of its columns, with the variable, that degree, and 1 if it is raw.
fn degrees(call: &Call) -> Result<Vec<Call>> {
    let usage = || {
        error!("`poly` takes a variable and a degree from 1 to {HIGHEST_DEGREE}")
            .help("write `poly(trial, 2)`, or `poly(trial, 2, raw = TRUE)`")
    };
    let ((_, variable), rest) = call.arguments.split_first().ok_or_else(usage)?;
    let number = |(name, value): &(Option<String>, Expression)| match value {
        Expression::Name(flag) => crate::data::code(flag)
            .parse()
            .map(|own| (name.clone(), Expression::Number(own)))
            .map_err(|_| usage()),
        _ => Ok((name.clone(), value.clone())),
    };
    let [degree, raw] = Call { arguments: rest.iter().map(number).try_collect()?, ..call.clone() }
        .numbers(["degree", "raw"])?;
    let degree =
        degree.filter(|own| own.fract() == 0.0 && (1.0..=HIGHEST_DEGREE).contains(own)).ok_or_else(usage)?;
    let source = call.source.rsplitn(call.arguments.len(), ',').last().unwrap_or_default();
    let one = |degree: usize| {
        let arguments =
            [variable.clone(), Expression::Number(degree as f64), Expression::Number(raw.unwrap_or(0.0))];
        Call {
            function: call.function.clone(),
            arguments: arguments.map(|own| (None, own)).into(),
            source: source.into(),
        }
    };
    Ok((1..=degree as usize).map(one).collect())
}

fn limited(terms: impl IntoIterator<Item = Term>) -> Result<Vec<Term>> {
    let terms: Vec<Term> = terms.into_iter().unique().take(MOST_TERMS + 1).collect();
    if terms.len() > MOST_TERMS {
        Err(error!("this formula has more than the limit of {MOST_TERMS} terms"))
    } else {
        Ok(terms)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expanded(text: &str) -> String {
        let formula = Formula::parse(text).unwrap();
        let term = |term: &Term| {
            if term.is_empty() { "1".into() } else { term.iter().map(|&v| formula.names()[v]).join(":") }
        };
        formula.terms.iter().map(term).join(" ")
    }

    #[test]
    fn terms_are_those_of_r() {
        assert_eq!(expanded("~ a*b"), "1 a b a:b");
        assert_eq!(expanded("a:b + c - 1"), "c a:b");
        assert_eq!(expanded("-1 + a/b"), "a a:b");
        assert_eq!(expanded("0 + (a + b + c)^2 - a:c"), "a b c a:b b:c");
        assert_eq!(expanded("b:a + a:b + `my column`"), "1 my column b:a");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn terms_are_distinct_and_in_order(text in r"\(?[a-d01]([-+*:/^]\(?[a-d012]\)?){0,6}") {
            if let Ok(formula) = Formula::parse(&text) {
                prop_assert!(formula.terms.iter().all_unique() && formula.terms.is_sorted_by_key(Term::len));
            }
        }
    }
}
