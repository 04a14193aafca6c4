//! What the names and the arithmetic of formulas, derived columns, rules and filters stand for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::ModelFile;
use super::learning_spec::{Arithmetic, RuleKind};
use super::predictor::{Predictor, Recurrence};
use super::signal::{Aspect, Reading, Signal};
use crate::data::{self, Setting, Stimulus, Table, Trials};
use crate::error::{Result, error};
use crate::observation::Structure;
use crate::syntax::{Call, Expression, Operator};

/// The most operations in a variable that follows from the trials so far, and the longest lag.
const MOST_PARTS: usize = 500;
const LONGEST_LAG: f64 = 1000.0;

/// What an expression may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Reach {
    /// The first so many of the derived columns.
    derived: usize,
    learned: bool,
    outcomes: bool,
    /// Whether a cell may be empty.
    gaps: bool,
}

pub struct Scope<'a> {
    file: &'a ModelFile,
    pub table: &'a Table,
    /// `None` while the rows are being filtered.
    trials: Option<&'a Trials>,
    derived: RefCell<HashMap<(usize, Reach), Signal>>,
    /// The polynomials of each variable of a `poly`.
    pub bases: RefCell<HashMap<String, Recurrence>>,
}

fn known(predictor: Predictor) -> Signal {
    Signal::Known(predictor.into())
}

impl super::Model {
    /// Each row's value of a column of the design, a derived one, or arithmetic on those.
    pub(crate) fn covariate(&self, text: &str) -> Result<Vec<f64>> {
        let (scope, setting) = (
            Scope::new(&self.file, &self.trials.table, Some(&self.trials)),
            Setting { text: text.into(), place: format!("in `{text}`") },
        );
        let expression = match self.trials.table.find(text)? {
            Some(_) => Expression::Name(text.into()),
            None => crate::syntax::parse(text)?,
        };
        Ok(scope.known(&Arithmetic { expression, setting }, false)?.values.clone())
    }
}

impl<'a> Scope<'a> {
    pub fn new(file: &'a ModelFile, table: &'a Table, trials: Option<&'a Trials>) -> Self {
        Self { file, table, trials, derived: RefCell::default(), bases: file.bases.clone().into() }
    }

    fn reach(&self) -> Reach {
        Reach { derived: self.file.columns.len(), learned: false, outcomes: false, gaps: false }
    }

    fn structure(&self) -> Structure {
        self.file.family.structure()
    }

    /// A variable of a formula, and its name.
    pub fn variable(&self, expression: &Expression) -> Result<(String, Signal)> {
        let reach = Reach { learned: true, ..self.reach() };
        let (name, signal) = match expression {
            Expression::Call(call) if call.function == "factor" => {
                let name =
                    if let Expression::Name(name) = call.only_argument()? { name } else { &call.source };
                (name.clone(), Signal::Known(self.categories(call.only_argument()?, reach)?))
            }
            Expression::Call(call) if call.function == "poly" => self.polynomial(call, reach)?,
            Expression::Call(call) if call.function == "I" => {
                (call.source.clone(), self.number(expression, reach)?)
            }
            Expression::Call(call) => {
                (format!("{}({})", call.function, call.source), self.value(expression, false, reach)?)
            }
            _ => (expression.names().concat(), self.value(expression, false, reach)?),
        };
        self.check_finite(&signal).map(|()| (name, signal))
    }

    fn check_finite(&self, signal: &Signal) -> Result<()> {
        let Signal::Known(own) = signal else { return Ok(()) };
        own.values.iter().position(|value| value.is_infinite()).map_or(Ok(()), |at| {
            Err(error!("the arithmetic gives {} for {}", own.values[at], self.table.place(at / own.width)))
        })
    }

    fn only_known(signal: Signal) -> Result<Arc<Predictor>> {
        match signal {
            Signal::Known(own) => Ok(own),
            _ => {
                Err(error!("this must follow from the design alone, and not from outcomes or learned values"))
            }
        }
    }

    /// A number for each row that needs no outcome. With `gaps`, a row may lack it.
    pub fn known(&self, own: &Arithmetic, gaps: bool) -> Result<Arc<Predictor>> {
        let checked = |signal| self.check_finite(&signal).and_then(|()| Self::only_known(signal));
        let whole = |own: Arc<Predictor>| match own.values.iter().position(|value| value.is_nan() && !gaps) {
            _ if own.width > 1 => Err(error!("this must be the same for all accumulators")),
            Some(row) => Err(error!("this has no value for {}", self.table.place(row))),
            None => Ok(own),
        };
        let signal = self.number(&own.expression, Reach { gaps, ..self.reach() });
        signal.and_then(checked).and_then(whole).map_err(|error| error.at(&own.setting.place))
    }

    /// A number that may name the trial's own outcome.
    pub fn reward(&self, own: &Arithmetic) -> Result<Signal> {
        let signal = self.number(&own.expression, Reach { outcomes: true, gaps: true, ..self.reach() });
        signal
            .and_then(|signal| self.check_finite(&signal).map(|()| signal))
            .map_err(|error| error.at(&own.setting.place))
    }

    /// The rows that a filter picks. One that it has no value for is not among them.
    pub fn picks(&self, own: &Arithmetic, outcomes: bool) -> Result<Vec<bool>> {
        let picks = |own: Arc<Predictor>| match own
            .values
            .iter()
            .all(|&value| value.is_nan() || value == 0.0 || value == 1.0)
        {
            true => Ok(own.values.iter().map(|&value| value == 1.0).collect()),
            false => Err(error!("a filter must be a comparison").help("write one such as `block == 0`")),
        };
        let signal = self.number(&own.expression, Reach { outcomes, gaps: true, ..self.reach() });
        signal.and_then(Self::only_known).and_then(picks).map_err(|error| error.at(&own.setting.place))
    }

    /// A column as categories, one for each row.
    pub fn factor(&self, name: &Setting) -> Result<Arc<Predictor>> {
        let whole = |own: Arc<Predictor>| {
            (own.width == 1 && !own.values.iter().any(|value| value.is_nan()))
                .then_some(own)
                .ok_or_else(|| error!("`{}` must have one value on every row", name.text))
        };
        self.categories(&Expression::Name(name.text.clone()), self.reach())
            .and_then(whole)
            .map_err(|error| error.at(&name.place))
    }

    fn categories(&self, expression: &Expression, reach: Reach) -> Result<Arc<Predictor>> {
        let own = Self::only_known(self.value(expression, true, reach)?)?;
        Ok(if own.levels.is_some() { own } else { own.to_factor().into() })
    }

    /// A formula has made one call for each degree.
    fn polynomial(&self, call: &Call, reach: Reach) -> Result<(String, Signal)> {
        let [(_, variable), (_, degree), (_, raw)] = &call.arguments[..] else {
            return Err(error!("`poly` needs a degree"));
        };
        let (variable, degree) = (self.number(variable, reach)?, degree.constant()?);
        if raw.constant()? == 1.0 {
            return Ok((
                format!("{}^{degree}", call.source),
                self.binary(Operator::Power, variable, self.constant(degree))?,
            ));
        }
        let mut bases = self.bases.borrow_mut();
        let own = Self::only_known(variable)?
            .polynomial(degree as usize, bases.entry(call.source.clone()).or_default())?;
        Ok((format!("poly{degree}({})", call.source), known(own)))
    }

    fn constant(&self, value: f64) -> Signal {
        known(Predictor::covariate("", vec![value; self.table.len()], 1))
    }

    fn number(&self, expression: &Expression, reach: Reach) -> Result<Signal> {
        match self.value(expression, false, reach)? {
            Signal::Known(own) if own.levels.is_some() => {
                let levels = own.levels.as_deref().unwrap_or_default();
                let truths: Option<Vec<f64>> = levels
                    .iter()
                    .map(|level| level.to_lowercase().parse::<bool>().ok().map(f64::from))
                    .collect();
                truths.map(|truths| known(own.map(|level| truths[level as usize]))).ok_or_else(|| {
                    error!("`{}` is a factor, so it cannot enter arithmetic", own.name)
                        .help(format!("compare it with a level, as in `I({} == '{}')`", own.name, levels[0]))
                })
            }
            signal => Ok(signal),
        }
    }

    /// With `factor`, a column of numbers is read as categories.
    fn value(&self, expression: &Expression, factor: bool, reach: Reach) -> Result<Signal> {
        match expression {
            Expression::Number(value) => Ok(self.constant(*value)),
            Expression::Negative(inner) => {
                self.binary(Operator::Minus, self.constant(0.0), self.number(inner, reach)?)
            }
            Expression::Call(call) if call.function == "lag" => self.lag(call, factor, reach),
            Expression::Call(call) => {
                let (function, argument) = call.arithmetic()?;
                match self.number(argument, reach)? {
                    Signal::Known(own) => self.defined(own.map(function.value), |at| own.values[at].is_nan()),
                    signal => Ok(Signal::Call(function, signal.into())),
                }
            }
            Expression::Binary(symbol, left, right) => match self.comparison(symbol, left, right, reach)? {
                Some(signal) => Ok(signal),
                None => {
                    self.binary(Operator::of(symbol)?, self.number(left, reach)?, self.number(right, reach)?)
                }
            },
            Expression::Name(name) => self.named(name, factor, reach),
            Expression::Text(text) => {
                Err(error!("'{text}' can only be compared with a factor, as in `I(column == '{text}')`"))
            }
        }
    }

    /// A result may lack a value only where what it came from does.
    fn defined(&self, result: Predictor, excused: impl Fn(usize) -> bool) -> Result<Signal> {
        match result.values.iter().positions(|value| value.is_nan()).find(|&at| !excused(at)) {
            Some(at) => Err(error!("the arithmetic gives NaN for {}", self.table.place(at / result.width))),
            None => Ok(known(result)),
        }
    }

    pub fn binary(&self, operator: Operator, left: Signal, right: Signal) -> Result<Signal> {
        let (Signal::Known(a), Signal::Known(b)) = (&left, &right) else {
            let signal = Signal::Binary(operator, left.into(), right.into());
            return (signal.parts().len() <= MOST_PARTS)
                .then_some(signal)
                .ok_or_else(|| error!("this has more than the limit of {MOST_PARTS} operations"));
        };
        let width = a.width.max(b.width);
        let pair = |at: usize| [a, b].map(|own| own.get(at / width, at % width));
        let values = (0..self.table.len() * width).map(pair).map(|[a, b]| operator.apply(a, b));
        self.defined(Predictor::covariate("", values.collect(), width), |at| {
            pair(at).iter().any(|own| own.is_nan())
        })
    }

    fn trials(&self, name: &str) -> Result<&'a Trials> {
        self.trials
            .ok_or_else(|| error!("a filter takes only columns and arithmetic, so it cannot use `{name}`"))
    }

    fn lag(&self, call: &Call, factor: bool, reach: Reach) -> Result<Signal> {
        let Some(((None, inner), rest)) = call.arguments.split_first() else {
            return Err(error!("`lag` needs a variable"));
        };
        let [back, otherwise] =
            Call { arguments: rest.into(), ..call.clone() }.numbers(["trials", "otherwise"])?;
        let back = back.unwrap_or(1.0);
        if back.fract() != 0.0 || !(1.0..=LONGEST_LAG).contains(&back) {
            return Err(error!("`lag` goes back a whole number of trials, from 1 to {LONGEST_LAG}"));
        }
        let (trials, reach) = (self.trials("lag")?, Reach { outcomes: true, ..reach });
        let signal =
            if otherwise.is_some() { self.number(inner, reach)? } else { self.value(inner, factor, reach)? };
        let otherwise = otherwise.unwrap_or(f64::NAN);
        Ok(match signal {
            Signal::Known(own) => known(own.lagged(trials, back as usize, otherwise)),
            signal => Signal::Lag { of: signal.into(), back: back as u32, otherwise },
        })
    }

    /// The comparison of a column's codes with one of them, if that is what this is.
    fn comparison(
        &self,
        symbol: &'static str,
        left: &Expression,
        right: &Expression,
        reach: Reach,
    ) -> Result<Option<Signal>> {
        let is_response =
            left.names().into_iter().any(|name| self.file.outcome_role(name) == Some("response"));
        let level = match (symbol, right) {
            ("==" | "!=", Expression::Text(level)) => level.clone(),
            ("==" | "!=", _) if is_response && right.constant().is_ok() => right.constant()?.to_string(),
            _ => return Ok(None),
        };
        let unknown = |name: &str, levels: &[String]| {
            let wanted = levels.iter().position(|own| data::code(own) == data::code(&level));
            wanted.ok_or_else(|| error!("`{level}` is not a level of `{name}`").suggest(&level, levels))
        };
        let equal = match (left, self.trials) {
            (Expression::Call(call), _) if call.function == "lag" && !call.arguments.is_empty() => {
                let mut call = call.clone();
                call.arguments[0].1 =
                    Expression::Binary(symbol, call.arguments[0].1.clone().into(), right.clone().into());
                return self.lag(&call, false, reach).map(Some);
            }
            (Expression::Name(name), None) if self.derivation(name, reach).is_none() => {
                let is_subject = self.file.roles.name("subject").eq_ignore_ascii_case(name);
                let is = |text: &str| {
                    Ok(f64::from(if is_subject {
                        text == level
                    } else {
                        data::code(text) == data::code(&level)
                    }))
                };
                self.check_not_outcome(name, reach)?;
                known(Predictor::covariate(name, self.table.convert(self.table.column(name)?, is)?, 1))
            }
            (Expression::Name(name), Some(trials)) if is_response => {
                self.check_not_outcome(name, reach)?;
                Signal::Outcome(Aspect::Response(unknown(name, &trials.responses)?))
            }
            (Expression::Name(name), _) => {
                let factor = self.categories(left, reach)?;
                let wanted = unknown(name, factor.levels.as_deref().unwrap_or_default())?;
                known(factor.map(|level| f64::from(level == wanted as f64)))
            }
            _ => return Ok(None),
        };
        self.binary(Operator::of(symbol)?, equal, self.constant(1.0)).map(Some)
    }

    fn derivation(&self, name: &str, reach: Reach) -> Option<usize> {
        self.file.columns[..reach.derived].iter().position(|(own, _)| own.text.eq_ignore_ascii_case(name))
    }

    fn check_not_outcome(&self, name: &str, reach: Reach) -> Result<()> {
        match self.trials {
            _ if reach.outcomes || self.file.outcome_role(name).is_none() => Ok(()),
            Some(_) => Err(error!("`{name}` is an outcome of the trial, so its parameters cannot depend on it")
                .help("use the stimulus, `match` in a race, `direction` in a DDM, or the last trial's outcome with `lag()`")),
            None => Err(error!("`{name}` is an outcome, and `drop` goes by the design")
                .help("use `ignore`, which keeps the trial's place in time, or `rt_range`")),
        }
    }

    fn named(&self, name: &str, factor: bool, reach: Reach) -> Result<Signal> {
        if let Some(at) = self.derivation(name, reach) {
            if let Some(signal) = self.derived.borrow().get(&(at, reach)) {
                return Ok(signal.clone());
            }
            let own = &self.file.columns[at].1;
            let signal = self
                .value(&own.expression, false, Reach { derived: at, ..reach })
                .map_err(|error| error.at(&own.setting.place))?;
            self.derived.borrow_mut().insert((at, reach), signal.clone());
            return Ok(signal);
        }
        if let Some(signal) = self.supplied(name, reach)? {
            if self.table.find(name)?.is_some()
                && !self.file.roles.name("stimulus").eq_ignore_ascii_case(name)
            {
                return Err(error!(
                    "`{name}` is both a column of {} and a variable that the model supplies",
                    self.table.source
                )
                .help("rename one of them"));
            }
            return Ok(signal);
        }
        self.check_not_outcome(name, reach)?;
        if let Some((role, trials)) = self.file.outcome_role(name).zip(self.trials) {
            let is_judged = trials.stimuli.iter().any(|own| matches!(own, Stimulus::Response(_)));
            return Ok(Signal::Outcome(match role {
                "correct" | "error" if !is_judged => {
                    return Err(error!("`{name}` needs to know the correct response")
                        .help("under [data], name a `stimulus` or a `correct` column"));
                }
                "correct" | "error" => Aspect::Right(role == "correct"),
                "response" if self.structure() == Structure::Race => Aspect::Won,
                "response" => Aspect::Side,
                _ => Aspect::Number,
            }));
        }
        let (table, column, declared) =
            (self.table, self.table.column(name)?, self.file.roles.levels_of(name));
        if !factor && (reach.gaps || declared.is_none()) && column.is_numeric() {
            let values = if reach.gaps {
                table.numbers(column)?.into_iter().map(|own| own.unwrap_or(f64::NAN)).collect()
            } else {
                table.covariate(column)?
            };
            return Ok(known(Predictor::covariate(name, values, 1)));
        }
        let factor = table.factor(column, declared.filter(|_| self.trials.is_some()))?;
        if let Some((row, [text, meant])) =
            (declared.is_none() && self.trials.is_some()).then(|| factor.slip()).flatten()
        {
            return Err(error!("`{text}` is a rare level of `{name}`, and looks like `{meant}`")
                .at(table.place(row))
                .help(format!(
                    "correct the cell; if it is a level of its own, list those of `{name}` under [levels]"
                )));
        }
        let level = |(row, level): (usize, &Option<u32>)| {
            level.map(f64::from).or(reach.gaps.then_some(f64::NAN)).ok_or_else(|| table.gap(column, row))
        };
        let values = factor.rows.iter().enumerate().map(level).try_collect()?;
        Ok(known(Predictor { name: name.into(), levels: Some(factor.levels), values, width: 1 }))
    }

    /// A variable that the family or a learning rule supplies, if the name is one.
    fn supplied(&self, name: &str, reach: Reach) -> Result<Option<Signal>> {
        if Predictor::is_supplied(self.structure(), name)
            && (self.trials.is_some() || self.table.find(name)?.is_none())
        {
            return Ok(Some(known(Predictor::supplied(self.trials(name)?, &name.to_lowercase())?)));
        }
        let Some((rule, is_total)) = self.file.rule_of(name) else { return Ok(None) };
        if !reach.learned {
            return Err(error!("`{name}` is learned, so only a parameter's formula can use it"));
        }
        let is_delta = matches!(self.file.rules[rule].kind, RuleKind::Delta { .. });
        let own = if is_delta && self.structure() == Structure::Boundaries {
            Reading::Difference
        } else {
            Reading::Own
        };
        Ok(Some(Signal::Learned { rule, reading: if is_total { Reading::Total } else { own } }))
    }

    /// Whether a signal has a value for each accumulator.
    pub fn is_wide(&self, signal: &Signal) -> bool {
        signal.parts().into_iter().any(|part| match part {
            Signal::Known(own) => own.width > 1,
            Signal::Learned { rule, reading } => {
                *reading == Reading::Own && matches!(self.file.rules[*rule].kind, RuleKind::Delta { .. })
            }
            other => matches!(other, Signal::Outcome(Aspect::Won)),
        })
    }
}
