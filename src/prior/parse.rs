//! Reading a law from text such as `gamma(shape = 5, rate = 3)` or `1 + beta(2, 2)`.

use super::law::{Law, Shape};
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::syntax::{self, Call, Expression};

const LAWS: [&str; 13] = [
    "normal",
    "half_normal",
    "student_t",
    "half_student_t",
    "cauchy",
    "half_cauchy",
    "logistic",
    "lognormal",
    "gamma",
    "exponential",
    "inverse_gamma",
    "beta",
    "uniform",
];

/// A shape, its location and scale, and whether only its upper half is kept.
type Parts = (Shape, f64, f64, bool);

impl Law {
    pub fn parse(text: &str) -> Result<Self> {
        let (shape, location, scale, half) = parts(&syntax::parse(text)?)?;
        let bounds = if half { Interval::new(location, f64::INFINITY) } else { Interval::REAL };
        Self::new(text.trim().into(), shape, location, scale, bounds)
    }
}

fn parts(expression: &Expression) -> Result<Parts> {
    let malformed = || {
        error!(
            "a prior is a law such as `normal(0, 1)`, to which a number may be added or by which a positive one may be multiplied"
        )
    };
    match expression {
        Expression::Call(call) => law(call),
        Expression::Binary(operator @ ("+" | "-" | "*"), left, right) => {
            let (number, inner) = match (left.constant(), right.constant()) {
                (_, Ok(number)) => (if *operator == "-" { -number } else { number }, left),
                (Ok(number), _) if *operator != "-" => (number, right),
                _ => return Err(malformed()),
            };
            let (shape, location, scale, half) = parts(inner)?;
            match *operator {
                "*" if number > 0.0 => Ok((shape, location * number, scale * number, half)),
                "*" => Err(malformed()),
                _ => Ok((shape, location + number, scale, half)),
            }
        }
        _ => Err(malformed()),
    }
}

/// All of a law's arguments. Only those that give a position may be zero or less.
fn arguments<const N: usize>(call: &Call, names: [&str; N]) -> Result<[f64; N]> {
    let (function, mut values) = (&call.function, [0.0; N]);
    for ((value, given), name) in values.iter_mut().zip(call.numbers(names)?).zip(names) {
        *value = given.ok_or_else(|| {
            error!("`{function}` needs `{name}`").help(format!("write {function}({})", names.join(", ")))
        })?;
        if *value <= 0.0 && !["mean", "location", "meanlog", "low", "high"].contains(&name) {
            return Err(error!("`{name}` of `{function}` must be above zero, not {value}"));
        }
        if *value > 1e6 && ["df", "shape", "a", "b"].contains(&name) {
            return Err(error!("`{name}` of `{function}` is above the limit of a million"));
        }
    }
    Ok(values)
}

fn law(call: &Call) -> Result<Parts> {
    let name = call.function.to_lowercase();
    let named = |wanted: &str| call.arguments.iter().any(|(name, _)| name.as_deref() == Some(wanted));
    let whole = |shape, [location, scale]: [f64; 2]| (shape, location, scale, false);
    let half = |shape, [scale]: [f64; 1]| (shape, 0.0, scale, true);
    Ok(match name.as_str() {
        "normal" => whole(Shape::Normal, arguments(call, ["mean", "sd"])?),
        "half_normal" => half(Shape::Normal, arguments(call, ["sd"])?),
        "logistic" => whole(Shape::Logistic, arguments(call, ["location", "scale"])?),
        "cauchy" => whole(Shape::Student { df: 1.0 }, arguments(call, ["location", "scale"])?),
        "half_cauchy" => half(Shape::Student { df: 1.0 }, arguments(call, ["scale"])?),
        "student_t" => {
            let [df, location, scale] = arguments(call, ["df", "location", "scale"])?;
            whole(Shape::Student { df }, [location, scale])
        }
        "half_student_t" => {
            let [df, scale] = arguments(call, ["df", "scale"])?;
            half(Shape::Student { df }, [scale])
        }
        "lognormal" => {
            let [mean, sd] = arguments(call, ["meanlog", "sdlog"])?;
            whole(Shape::LogNormal { sd }, [0.0, mean.exp()])
        }
        "gamma" | "exponential" => {
            if named("rate") == named("scale") {
                return Err(error!("`{name}` must name either its `rate` or its `scale`, since tools differ on which is meant")
                    .help("write `gamma(shape = 2, rate = 3)` or `exponential(scale = 0.5)`, for example"));
            }
            let second = if named("rate") { "rate" } else { "scale" };
            let [shape, value] = if name == "gamma" {
                arguments(call, ["shape", second])?
            } else {
                [1.0, arguments(call, [second])?[0]]
            };
            whole(Shape::Gamma { shape }, [0.0, if named("rate") { 1.0 / value } else { value }])
        }
        "inverse_gamma" => {
            let [shape, scale] = arguments(call, ["shape", "scale"])?;
            whole(Shape::InverseGamma { shape }, [0.0, scale])
        }
        "beta" => {
            let [a, b] = arguments(call, ["a", "b"])?;
            whole(Shape::Beta { a, b }, [0.0, 1.0])
        }
        "uniform" => match arguments(call, ["low", "high"])? {
            [low, high] if low < high => whole(Shape::Beta { a: 1.0, b: 1.0 }, [low, high - low]),
            _ => return Err(error!("`low` of `uniform` must be below `high`")),
        },
        _ => return Err(error!("`{name}` is not a law").suggest(&name, LAWS)),
    })
}
