//! A formula's design matrix, held as its distinct rows.

use indexmap::IndexSet;
use itertools::Itertools;

use super::contrast::{self, Coding, Contrast, Scheme};
use super::formula::{Formula, Term};
use super::predictor::Predictor;
use super::scope::Scope;
use super::signal::Signal;
use crate::data::Setting;
use crate::error::{Result, error};
use crate::syntax::Operator;

/// The most coefficients that a model may have, and so a formula too.
pub const MOST_COEFFICIENTS: usize = 300;

#[derive(Debug, Clone)]
pub struct DesignColumn {
    /// Its levels or term, joined by dots.
    pub label: String,
    /// Whether it is an intercept or a cell mean, and so a value of the parameter, not a change in it.
    pub is_level: bool,
    pub has_covariate: bool,
    /// The product of its variables that follow from the trials so far. The rows hold the rest of it.
    pub running: Option<Signal>,
}

/// Which distinct row each trial and accumulator has.
#[derive(Debug, Clone)]
pub struct Cases {
    index: Vec<u32>,
    width: usize,
}

impl Cases {
    /// All alike.
    pub const ONE: Self = Self { index: Vec::new(), width: 1 };

    /// One for each row of the table.
    pub fn by_row(index: Vec<u32>) -> Self {
        Self { index, width: 1 }
    }

    /// Whether accumulators may differ.
    pub fn is_wide(&self) -> bool {
        self.width > 1
    }

    pub fn get(&self, row: usize, accumulator: usize) -> usize {
        self.index.get(row * self.width + accumulator % self.width).map_or(0, |&index| index as usize)
    }

    /// How often each distinct row occurs.
    pub fn counts(&self, distinct: usize) -> Vec<f64> {
        let mut counts = vec![f64::from(self.index.is_empty()); distinct];
        self.index.iter().for_each(|&index| counts[index as usize] += 1.0);
        counts
    }
}

#[derive(Debug, Clone)]
pub struct Design {
    pub columns: Vec<DesignColumn>,
    /// The nonzero entries of each distinct row.
    pub rows: Vec<Vec<(usize, f64)>>,
    pub cases: Cases,
    /// The name of each variable that the design settles, and its levels if it is a factor.
    pub variables: Vec<(String, Option<Vec<String>>)>,
    /// Columns left out because no trial has them.
    pub empty: Vec<String>,
}

/// One variable's part in a column.
#[derive(Clone)]
struct Piece {
    variable: usize,
    /// For a factor, the name and the weights of one of its codings.
    coded: Option<(String, Vec<f64>)>,
}

impl Design {
    pub fn build(formula: &Formula, scope: &Scope<'_>, contrasts: &[(Setting, Contrast)]) -> Result<Self> {
        let variables: Vec<_> =
            formula.variables.iter().map(|variable| scope.variable(variable)).try_collect()?;
        let predictor = |(name, signal): &(String, Signal)| match signal {
            Signal::Known(own) => Predictor { name: name.clone(), ..Predictor::clone(own) },
            _ => Predictor::covariate(name, vec![1.0; scope.table.len()], 1),
        };
        let predictors = variables.iter().map(predictor).collect_vec();
        let (mut pieces, mut columns) = (Vec::new(), Vec::new());
        for (index, term) in formula.terms.iter().enumerate() {
            let earlier = &formula.terms[..index];
            let has_covariate = term.iter().any(|&variable| predictors[variable].levels.is_none());
            let has_level = columns.iter().any(|column: &DesignColumn| column.is_level);
            let codings = term.iter().map(|&variable| {
                // As in R, a factor needs a column for every level unless the rest of its term is there already.
                let rest: Term = term - &Term::from([variable]);
                let spanned = if rest.is_empty() {
                    has_level
                } else {
                    earlier.iter().any(|other| rest.is_subset(other))
                };
                Ok((spanned, coded(variable, &predictors[variable], spanned, contrasts)?))
            });
            let (spanned, codings): (Vec<bool>, Vec<Vec<Piece>>) = codings.collect::<Result<_>>()?;
            if codings.iter().map(|coding| coding.len() as f64).product::<f64>() + columns.len() as f64
                > MOST_COEFFICIENTS as f64
            {
                return Err(too_many());
            }
            let is_level = !(has_level || has_covariate || spanned.contains(&true));
            let mut signals =
                term.iter().map(|&at| variables[at].1.clone()).filter(|own| !matches!(own, Signal::Known(_)));
            let running = signals
                .next()
                .map(|first| signals.try_fold(first, |a, b| scope.binary(Operator::Times, a, b)))
                .transpose()?;
            // The first variable changes fastest.
            for column in codings.into_iter().rev().multi_cartesian_product() {
                pieces.push(column.into_iter().rev().collect::<Vec<_>>());
                columns.push(DesignColumn {
                    label: String::new(),
                    is_level,
                    has_covariate,
                    running: running.clone(),
                });
            }
        }
        columns
            .iter_mut()
            .zip(labels(&pieces, &predictors)?)
            .for_each(|(column, label)| column.label = label);

        let (cases, distinct) = distinct_cases(&predictors, scope.table.len());
        let entry = |case: &[u64], column: &[Piece]| -> f64 {
            let value = |piece: &Piece| f64::from_bits(case[piece.variable]);
            column
                .iter()
                .map(|piece| match (value(piece), &piece.coded) {
                    (absent, _) if absent.is_nan() => 0.0,
                    (level, Some((_, weights))) => weights[level as usize],
                    (value, None) => value,
                })
                .product()
        };
        let used: Vec<bool> =
            pieces.iter().map(|column| distinct.iter().any(|case| entry(case, column) != 0.0)).collect();
        let empty = columns
            .iter()
            .zip(&used)
            .filter(|(_, used)| !**used)
            .map(|(column, _)| column.label.clone())
            .collect();
        let (columns, pieces): (Vec<_>, Vec<_>) =
            columns.into_iter().zip(pieces).zip(used).filter(|(_, used)| *used).map(|(kept, _)| kept).unzip();
        let row = |case: &Vec<u64>| {
            pieces
                .iter()
                .map(|column| entry(case, column))
                .enumerate()
                .filter(|(_, value)| *value != 0.0)
                .collect()
        };
        let known = predictors
            .into_iter()
            .zip(variables)
            .filter(|(_, (_, signal))| matches!(signal, Signal::Known(_)));
        let variables = known.map(|(predictor, _)| (predictor.name, predictor.levels)).collect();
        Ok(Self { columns, rows: distinct.iter().map(row).collect(), cases, variables, empty })
    }
}

pub fn too_many() -> crate::error::Error {
    error!("the model has more than the limit of {MOST_COEFFICIENTS} coefficients")
        .help("look for a factor with many levels, or a column of numbers that was read as text")
}

fn coded(
    variable: usize,
    predictor: &Predictor,
    spanned: bool,
    contrasts: &[(Setting, Contrast)],
) -> Result<Vec<Piece>> {
    let Some(levels) = &predictor.levels else { return Ok(vec![Piece { variable, coded: None }]) };
    if levels.len() > MOST_COEFFICIENTS {
        return Err(too_many());
    }
    let coding: Coding =
        match contrasts.iter().find(|(name, _)| name.text.eq_ignore_ascii_case(&predictor.name)) {
            _ if !spanned => contrast::indicators(levels),
            Some((name, contrast)) => contrast.coding(levels).map_err(|error| error.at(&name.place))?,
            None => Contrast::Scheme(Scheme::default()).coding(levels)?,
        };
    Ok(coding.into_iter().map(|column| Piece { variable, coded: Some(column) }).collect())
}

/// Short labels, which take in their factors' names where they would collide.
fn labels(columns: &[Vec<Piece>], predictors: &[Predictor]) -> Result<Vec<String>> {
    let label = |column: &Vec<Piece>, long: bool| {
        let part = |piece: &Piece| match (&piece.coded, &predictors[piece.variable].name) {
            (Some((level, _)), name) if long => format!("{name}.{level}"),
            (Some((level, _)), _) => level.clone(),
            (None, name) => name.clone(),
        };
        // Labels become the names of arrays in a folder, and stand inside brackets.
        let safe = |c: char| if c.is_control() || "/\\[],:*?\"<>|".contains(c) { '_' } else { c };
        if column.is_empty() {
            "intercept".into()
        } else {
            column.iter().map(part).join(".").chars().map(safe).collect::<String>()
        }
    };
    let counts = columns.iter().counts_by(|column| label(column, false).to_lowercase());
    let labels: Vec<String> = columns
        .iter()
        .map(|column| label(column, counts[&label(column, false).to_lowercase()] > 1))
        .collect();
    match labels.iter().duplicates_by(|label| label.to_lowercase()).next() {
        Some(twice) => {
            Err(error!("two coefficients would both be called `{twice}`").help("rename a level or a column"))
        }
        None => Ok(labels),
    }
}

/// The distinct combinations of the predictors' values, as bits.
fn distinct_cases(predictors: &[Predictor], rows: usize) -> (Cases, IndexSet<Vec<u64>>) {
    let Some(width) = predictors.iter().map(|predictor| predictor.width).max() else {
        return (Cases::ONE, [Vec::new()].into());
    };
    let (mut distinct, mut case) = (IndexSet::new(), Vec::new());
    let index = |(row, accumulator)| {
        case.clear();
        case.extend(predictors.iter().map(|predictor| predictor.get(row, accumulator).to_bits()));
        distinct.get_index_of(&case).unwrap_or_else(|| distinct.insert_full(case.clone()).0) as u32
    };
    (Cases { index: (0..rows).cartesian_product(0..width).map(index).collect(), width }, distinct)
}
