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
    fn expected(&self, what: &str) -> crate::error::Error {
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
            // The labels of an element, as in `mu[1,B.speed]`, are a part of its name.
            word if self.rest.starts_with('[') => {
                let end = self.rest.find(']').ok_or_else(|| error!("a `[` is not closed"))?;
                Ok(Expression::Name([word, self.take(end + 1)].concat()))
            }
            word @ ("TRUE" | "FALSE") => Ok(Expression::Number(f64::from(word == "TRUE"))),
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

/// A call, or a bare name as a call with no arguments.
pub fn parse_call(text: &str) -> Result<Call> {
    let bare = |function: String| Call { function, arguments: Vec::new(), source: String::new() };
    Ok(match parse(text)? {
        Expression::Call(call) => call,
        Expression::Name(function) => bare(function),
        _ => bare(text.into()),
    })
}

/// An operator of arithmetic.
#[derive(Debug, Clone, Copy)]
pub enum Operator {
    Plus,
    Minus,
    Times,
    Divide,
    Power,
    /// Its results if the left number is below the right, equal to it, and above it.
    Compare([bool; 3]),
    /// `|` is settled by a true side, and `&` by a false one.
    SettledBy(bool),
}

impl Operator {
    pub fn of(symbol: &str) -> Result<Self> {
        Ok(match symbol {
            "+" => Self::Plus,
            "-" => Self::Minus,
            "*" => Self::Times,
            "/" => Self::Divide,
            "^" => Self::Power,
            "!=" => Self::Compare([true, false, true]),
            "==" | "<" | ">" | "<=" | ">=" => {
                Self::Compare(['<', '=', '>'].map(|sign| symbol.contains(sign)))
            }
            "&" | "|" => Self::SettledBy(symbol == "|"),
            _ => return Err(error!("`{symbol}` has no meaning in arithmetic")),
        })
    }

    /// Comparisons give 1 or 0. NaN is a value that is not known, as R's `NA` is.
    #[inline]
    pub fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Plus => left + right,
            Self::Minus => left - right,
            Self::Times => left * right,
            Self::Divide => left / right,
            Self::SettledBy(side)
                if [left, right].iter().any(|own| !own.is_nan() && (*own != 0.0) == side) =>
            {
                side.into()
            }
            _ if left.is_nan() || right.is_nan() => f64::NAN,
            Self::Power => left.powf(right),
            Self::SettledBy(side) => (!side).into(),
            Self::Compare(results) => results[usize::from(left >= right) + usize::from(left > right)].into(),
        }
    }

    /// The derivatives by the left number and by the right.
    #[inline]
    pub fn slopes(self, left: f64, right: f64) -> [f64; 2] {
        match self {
            Self::Plus => [1.0, 1.0],
            Self::Minus => [1.0, -1.0],
            Self::Times => [right, left],
            Self::Divide => [1.0 / right, -left / (right * right)],
            Self::Power => [right * left.powf(right - 1.0), left.powf(right) * left.ln()],
            Self::Compare(_) | Self::SettledBy(_) => [0.0; 2],
        }
    }
}

/// A function of one number, and its derivative.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub value: fn(f64) -> f64,
    pub slope: fn(f64) -> f64,
}

impl Call {
    /// The function of one number that this calls, and its argument.
    pub fn arithmetic(&self) -> Result<(Function, &Expression)> {
        const FUNCTIONS: [(&str, Function); 7] = [
            ("I", Function { value: |x| x, slope: |_| 1.0 }),
            ("log", Function { value: f64::ln, slope: f64::recip }),
            ("log2", Function { value: f64::log2, slope: |x| std::f64::consts::LOG2_E / x }),
            ("log10", Function { value: f64::log10, slope: |x| std::f64::consts::LOG10_E / x }),
            ("exp", Function { value: f64::exp, slope: f64::exp }),
            ("sqrt", Function { value: f64::sqrt, slope: |x| 0.5 / x.sqrt() }),
            ("abs", Function { value: f64::abs, slope: f64::signum }),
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
    /// Every name that it mentions.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Name(name) => vec![name],
            Self::Call(call) => call.arguments.iter().flat_map(|(_, argument)| argument.names()).collect(),
            Self::Negative(inner) => inner.names(),
            Self::Binary(_, left, right) => [left.names(), right.names()].concat(),
            Self::Number(_) | Self::Text(_) => Vec::new(),
        }
    }

    /// Its value, given that of each name.
    pub fn evaluate(&self, named: &impl Fn(&str) -> Result<f64>) -> Result<f64> {
        Ok(match self {
            Self::Number(value) => *value,
            Self::Negative(inner) => -inner.evaluate(named)?,
            Self::Binary(symbol, left, right) => {
                Operator::of(symbol)?.apply(left.evaluate(named)?, right.evaluate(named)?)
            }
            Self::Call(call) => {
                let (function, argument) = call.arithmetic()?;
                (function.value)(argument.evaluate(named)?)
            }
            Self::Name(name) => named(name)?,
            Self::Text(text) => return Err(error!("expected a number, not `{text}`")),
        })
    }

    /// The value of an expression that holds only numbers.
    pub fn constant(&self) -> Result<f64> {
        let value = self.evaluate(&|name| Err(error!("expected a number, not `{name}`")))?;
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
