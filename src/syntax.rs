//! The expression syntax that formulas and priors share, with R's operators and precedence.

use crate::error::{Result, error};

/// The longest expression, in bytes.
const LONGEST: usize = 2000;
/// The deepest nesting of brackets and operators.
const DEEPEST: usize = 40;

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Number(f64),
    Text(String),
    Name(String),
    Call(Call),
    Negative(Box<Expression>),
    Binary(&'static str, Box<Expression>, Box<Expression>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub function: String,
    pub arguments: Vec<(Option<String>, Expression)>,
    /// What stands between the brackets, without spaces.
    pub source: String,
}

/// Each operator and how tightly it binds. Longer spellings come first.
const OPERATORS: [(&str, u8); 14] = [
    ("==", 3),
    ("!=", 3),
    ("<=", 3),
    (">=", 3),
    ("<", 3),
    (">", 3),
    ("|", 1),
    ("&", 2),
    ("+", 4),
    ("-", 4),
    ("*", 5),
    ("/", 5),
    (":", 6),
    ("^", 8),
];
const NEGATION: u8 = 7;

pub fn parse(text: &str) -> Result<Expression> {
    if text.len() > LONGEST {
        return Err(error!("this expression is longer than the limit of {LONGEST} characters"));
    }
    let mut parser = Parser { rest: text };
    let expression = parser.expression(0, 0)?;
    if parser.rest.trim().is_empty() { Ok(expression) } else { Err(parser.expected("an operator")) }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> crate::Error {
        match self.rest.trim() {
            "" => error!("expected {what} at the end"),
            rest => error!("expected {what} at `{rest}`"),
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn expression(&mut self, weakest: u8, depth: usize) -> Result<Expression> {
        if depth > DEEPEST {
            return Err(error!("this expression is nested deeper than the limit of {DEEPEST}"));
        }
        let mut left = if self.eat("-") {
            Expression::Negative(Box::new(self.expression(NEGATION, depth + 1)?))
        } else {
            self.atom(depth + 1)?
        };
        loop {
            let next = OPERATORS.iter().find(|(symbol, _)| self.rest.trim_start().starts_with(symbol));
            let Some(&(symbol, power)) = next.filter(|(_, power)| *power >= weakest) else { return Ok(left) };
            self.eat(symbol);
            let right = self.expression(if symbol == "^" { power } else { power + 1 }, depth + 1)?;
            left = Expression::Binary(symbol, Box::new(left), Box::new(right));
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Expression> {
        if self.eat("(") {
            let inner = self.expression(0, depth)?;
            return if self.eat(")") { Ok(inner) } else { Err(self.expected("`)`")) };
        }
        for quote in ["`", "'", "\""] {
            if self.eat(quote) {
                let text =
                    self.take(self.rest.find(quote).ok_or_else(|| error!("a {quote} is not closed"))?).into();
                self.eat(quote);
                return Ok(if quote == "`" { Expression::Name(text) } else { Expression::Text(text) });
            }
        }
        self.rest = self.rest.trim_start();
        let numeric = self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let in_word = |&(at, c): &(usize, char)| {
            let exponent_sign = numeric && "+-".contains(c) && self.rest[..at].ends_with(['e', 'E']);
            c.is_alphanumeric() || "._".contains(c) || exponent_sign
        };
        let length = self.rest.char_indices().take_while(in_word).map(|(_, c)| c.len_utf8()).sum();
        match self.take(length) {
            "" => Err(self.expected("a name or a number")),
            word if numeric => {
                word.parse().map(Expression::Number).map_err(|_| error!("`{word}` is not a number"))
            }
            word if self.eat("(") => self.call(word, depth),
            word => Ok(Expression::Name(word.into())),
        }
    }

    fn call(&mut self, function: &str, depth: usize) -> Result<Expression> {
        let (inside, mut arguments) = (self.rest, Vec::new());
        while !self.eat(")") {
            if !arguments.is_empty() && !self.eat(",") {
                return Err(self.expected("`,` or `)`"));
            }
            arguments.push(match self.expression(0, depth)? {
                Expression::Name(name) if self.eat("=") => (Some(name), self.expression(0, depth)?),
                value => (None, value),
            });
        }
        let source = inside[..inside.len() - self.rest.len() - 1].split_whitespace().collect();
        Ok(Expression::Call(Call { function: function.into(), arguments, source }))
    }
}

/// Applies an operator to two numbers. Comparisons give 1 or 0.
pub fn apply(operator: &str, left: f64, right: f64) -> Result<f64> {
    Ok(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        "^" => left.powf(right),
        "==" => f64::from(left == right),
        "!=" => f64::from(left != right),
        "<" => f64::from(left < right),
        ">" => f64::from(left > right),
        "<=" => f64::from(left <= right),
        ">=" => f64::from(left >= right),
        "&" => f64::from(left != 0.0 && right != 0.0),
        "|" => f64::from(left != 0.0 || right != 0.0),
        _ => return Err(error!("`{operator}` has no meaning in arithmetic")),
    })
}

type Function = fn(f64) -> f64;

impl Call {
    /// The function of one number that this calls, and its argument.
    pub fn arithmetic(&self) -> Result<(Function, &Expression)> {
        const FUNCTIONS: [(&str, Function); 7] = [
            ("I", std::convert::identity),
            ("log", f64::ln),
            ("log2", f64::log2),
            ("log10", f64::log10),
            ("exp", f64::exp),
            ("sqrt", f64::sqrt),
            ("abs", f64::abs),
        ];
        let name = &self.function;
        let unknown = || error!("`{name}` is not a function").suggest(name, FUNCTIONS.map(|(name, _)| name));
        Ok((FUNCTIONS.iter().find(|(known, _)| known == name).ok_or_else(unknown)?.1, self.only_argument()?))
    }

    pub fn only_argument(&self) -> Result<&Expression> {
        match self.arguments.as_slice() {
            [(None, argument)] => Ok(argument),
            _ => Err(error!("`{}` takes one argument", self.function)),
        }
    }

    /// The numbers given for `names`, by name or else in order.
    pub fn numbers<const N: usize>(&self, names: [&str; N]) -> Result<[Option<f64>; N]> {
        let (function, mut values) = (&self.function, [None; N]);
        let (named, in_order): (Vec<_>, Vec<_>) = self.arguments.iter().partition(|(name, _)| name.is_some());
        for (name, value) in named.into_iter().chain(in_order) {
            let place = match name {
                Some(name) => names
                    .iter()
                    .position(|known| known == name)
                    .ok_or_else(|| error!("`{function}` has no argument `{name}`").suggest(name, names))?,
                None => values
                    .iter()
                    .position(Option::is_none)
                    .ok_or_else(|| error!("`{function}` has too many arguments"))?,
            };
            if values[place].replace(value.constant()?).is_some() {
                return Err(error!("`{function}` is given `{}` twice", names[place]));
            }
        }
        Ok(values)
    }
}

impl Expression {
    /// The value of an expression that holds only numbers.
    pub fn constant(&self) -> Result<f64> {
        let value = match self {
            Self::Number(value) => *value,
            Self::Negative(inner) => -inner.constant()?,
            Self::Binary(operator, left, right) => apply(operator, left.constant()?, right.constant()?)?,
            Self::Call(call) => {
                let (function, argument) = call.arithmetic()?;
                function(argument.constant()?)
            }
            Self::Text(word) | Self::Name(word) => return Err(error!("expected a number, not `{word}`")),
        };
        if value.is_finite() { Ok(value) } else { Err(error!("expected a finite number, not {value}")) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn precedence_is_that_of_r() {
        for (text, value) in [
            ("-2^2", -4.0),
            ("2^3^2", 512.0),
            ("1-2-3", -4.0),
            ("2^-1*4", 2.0),
            ("1e-1*10 == 1 & 2 > 1", 1.0),
        ] {
            assert_eq!(parse(text).unwrap().constant().unwrap(), value, "{text}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse(&"(".repeat(1000)).unwrap_err().message.contains("limit"));
        assert!(parse(&"-".repeat(1000)).unwrap_err().message.contains("limit"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_number_survives_any_surroundings(value in 0.0..1e9f64, noise in "[-+*/:^()`'=,<. a-eé0-9]{0,24}") {
            prop_assert_eq!(parse(&format!(" ({value:e}) ")).unwrap(), Expression::Number(value));
            let unclosed = format!("(({noise}");
            prop_assert!(noise.contains(')') || parse(&unclosed).is_err());
            let _ = parse(&noise).and_then(|expression| expression.constant());
        }
    }
}
