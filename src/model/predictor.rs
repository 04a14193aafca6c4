//! The values of a formula's variables: columns, `factor()`, arithmetic, and those that the model supplies.

use itertools::Itertools;

use crate::data::{self, Outcome, Stimulus, Trials};
use crate::error::{Result, error, list};
use crate::observation::Structure;
use crate::syntax::{self, Expression};

/// A variable's value on each row, or on each row and accumulator.
#[derive(Debug, Clone)]
pub struct Predictor {
    pub name: String,
    /// A factor's levels, which its values index. A covariate has none.
    pub levels: Option<Vec<String>>,
    values: Vec<f64>,
    /// How many values each row has.
    pub width: usize,
}

impl Predictor {
    pub fn get(&self, row: usize, accumulator: usize) -> f64 {
        self.values[row * self.width + accumulator % self.width]
    }

    fn covariate(name: &str, values: Vec<f64>, width: usize) -> Self {
        Self { name: name.into(), levels: None, values, width }
    }

    fn map(mut self, f: impl Fn(f64) -> f64) -> Self {
        self.values.iter_mut().for_each(|value| *value = f(*value));
        Self { levels: None, ..self }
    }
}

/// Where variables come from.
pub struct Scope<'a> {
    pub trials: &'a Trials,
    pub structure: Structure,
}

impl Scope<'_> {
    /// Whether the model supplies a variable of this name.
    pub fn supplies(structure: Structure, name: &str) -> bool {
        let names: &[&str] = match structure {
            Structure::Race => &["accumulator", "match"],
            Structure::Boundaries => &["direction"],
            Structure::Series(_) => &[],
        };
        names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn predictor(&self, expression: &Expression) -> Result<Predictor> {
        match expression {
            Expression::Name(name) => self.named(name, false),
            Expression::Call(call) if call.function == "factor" => match call.only_argument()? {
                Expression::Name(name) => self.named(name, true),
                inner => Ok(as_factor(Predictor { name: call.source.clone(), ..self.finite(inner)? })),
            },
            Expression::Call(call) => {
                let name = if call.function == "I" {
                    call.source.clone()
                } else {
                    format!("{}({})", call.function, call.source)
                };
                Ok(Predictor { name, ..self.finite(expression)? })
            }
            _ => self.finite(expression),
        }
    }

    fn finite(&self, expression: &Expression) -> Result<Predictor> {
        let result = self.arithmetic(expression)?;
        match result.values.iter().position(|value| !value.is_finite()) {
            Some(at) => Err(error!(
                "the arithmetic gives {} for {}",
                result.values[at],
                self.trials.table.place(at / result.width)
            )),
            None => Ok(result),
        }
    }

    fn arithmetic(&self, expression: &Expression) -> Result<Predictor> {
        let rows = self.trials.table.len();
        match expression {
            Expression::Number(value) => Ok(Predictor::covariate("", vec![*value; rows], 1)),
            Expression::Negative(inner) => Ok(self.arithmetic(inner)?.map(|value| -value)),
            Expression::Call(call) => {
                let (function, argument) = call.arithmetic()?;
                Ok(self.arithmetic(argument)?.map(function))
            }
            Expression::Binary(operator, left, right) => {
                if let ("==" | "!=", Expression::Name(name), Expression::Text(level)) =
                    (*operator, &**left, &**right)
                {
                    let factor = self.named(name, true)?;
                    let levels = factor.levels.as_deref().unwrap_or_default();
                    let unknown = || error!("`{level}` is not a level of `{name}`").suggest(level, levels);
                    let wanted = levels
                        .iter()
                        .position(|own| data::code(own) == data::code(level))
                        .ok_or_else(unknown)?;
                    return Ok(factor.map(|level| f64::from((level == wanted as f64) == (*operator == "=="))));
                }
                let (left, right) = (self.arithmetic(left)?, self.arithmetic(right)?);
                let width = left.width.max(right.width);
                let value = |(row, k)| syntax::apply(operator, left.get(row, k), right.get(row, k));
                Ok(Predictor::covariate(
                    "",
                    (0..rows).cartesian_product(0..width).map(value).collect::<Result<_>>()?,
                    width,
                ))
            }
            Expression::Name(name) => {
                Some(self.named(name, false)?).filter(|found| found.levels.is_none()).ok_or_else(|| {
                    error!("`{name}` is a factor, so it cannot enter arithmetic")
                        .help(format!("compare it with a level, as in `I({name} == 'level')`"))
                })
            }
            Expression::Text(text) => {
                Err(error!("'{text}' can only be compared with a factor, as in `I(column == '{text}')`"))
            }
        }
    }

    fn named(&self, name: &str, factor: bool) -> Result<Predictor> {
        let Trials { table, roles, .. } = self.trials;
        let plays = |role| roles.name(role).eq_ignore_ascii_case(name);
        if Self::supplies(self.structure, name) {
            if table.find(name)?.is_some() && !plays("stimulus") {
                return Err(error!(
                    "`{name}` is both a column of {} and a variable that the model supplies",
                    table.source
                )
                .help("rename the column"));
            }
            let supplied = self.supplied(&name.to_lowercase())?;
            return Ok(if factor && supplied.levels.is_none() { as_factor(supplied) } else { supplied });
        }
        let column = table.column(name)?;
        if self
            .structure
            .measure()
            .map_or(["rt", "response", "correct", "error"].into_iter().any(plays), |measure| {
                plays(measure.role())
            })
        {
            return Err(error!("`{name}` is an outcome of the trial, so its parameters cannot depend on it")
                .help("use the stimulus, or `match` in a race and `direction` in a DDM"));
        }
        let declared = roles.levels_of(name);
        if !factor && declared.is_none() && column.is_numeric() {
            return Ok(Predictor::covariate(name, table.covariate(column)?, 1));
        }
        let factor = table.factor(column, declared)?;
        let level =
            |(row, level): (usize, &Option<u32>)| level.map(f64::from).ok_or_else(|| table.gap(column, row));
        let values = factor.rows.iter().enumerate().map(level).collect::<Result<_>>()?;
        Ok(Predictor { name: name.into(), levels: Some(factor.levels), values, width: 1 })
    }

    fn supplied(&self, name: &str) -> Result<Predictor> {
        let Trials { table, responses, stimuli, outcomes, .. } = self.trials;
        let width = responses.len();
        let cases = || stimuli.iter().cartesian_product(0..width);
        if name == "accumulator" {
            return Ok(Predictor {
                name: name.into(),
                levels: Some(responses.clone()),
                values: cases().map(|(_, k)| k as f64).collect(),
                width,
            });
        }
        if !stimuli.iter().any(|stimulus| matches!(stimulus, Stimulus::Response(_))) {
            return Err(error!("`{name}` needs to know the right response, but no stimulus equals a response ({})", list(responses))
                .help("under [data], name a `stimulus` column that is coded like the responses; with two responses and no such column, a 0/1 `correct` column will do"));
        }
        if let Some(row) = (0..table.len())
            .find(|&row| stimuli[row] == Stimulus::Unknown && outcomes[row] != Outcome::Missing)
        {
            return Err(error!("`{name}` needs the stimulus, which this row lacks")
                .at(table.place(row))
                .help("fill in the cell, or remove the row"));
        }
        if name == "match" {
            let mut levels = vec!["match".to_string(), "mismatch".to_string()];
            let flipped = self
                .trials
                .roles
                .levels_of(name)
                .is_some_and(|declared| declared.names[0].eq_ignore_ascii_case("mismatch"));
            levels.rotate_left(flipped.into());
            let values = cases()
                .map(|(stimulus, k)| f64::from((*stimulus == Stimulus::Response(k)) == flipped))
                .collect();
            return Ok(Predictor { name: name.into(), levels: Some(levels), values, width });
        }
        let direction = |stimulus: &Stimulus| {
            if let Stimulus::Response(side) = stimulus { 1.0 - 2.0 * *side as f64 } else { 0.0 }
        };
        Ok(Predictor::covariate(name, stimuli.iter().map(direction).collect(), 1))
    }
}

fn as_factor(mut predictor: Predictor) -> Predictor {
    let mut seen = indexmap::IndexSet::new();
    predictor
        .values
        .iter_mut()
        .for_each(|value| *value = seen.insert_full((*value + 0.0).to_bits()).0 as f64);
    Predictor {
        levels: Some(seen.into_iter().map(|bits| f64::from_bits(bits).to_string()).collect()),
        ..predictor
    }
}
