//! What subjects have in common beyond a mean: entries that do not vary, and effects between subjects.

use itertools::Itertools;
use nalgebra::DMatrix;

use super::coefficient::rounded;
use super::design::Design;
use super::file::{Laws, ModelFile};
use super::population_spec::Between;
use super::scope::Scope;
use crate::data::{Setting, Trials};
use crate::error::{Result, error};
use crate::math::stats::{mean, variance};
use crate::population::{Effect, Effects, LocationPrior};
use crate::prior::Law;

/// A shared entry is sampled as one whose subjects have this share of its prior's spread as their SD.
const TIED: f64 = 1e-4;
const MOST_EFFECTS: usize = 300;

/// One entry of the population.
pub struct Entry<'a> {
    pub name: &'a str,
    /// Its parameter, or its key in a walk.
    pub kind: &'a str,
    /// How widely it varies between studies.
    pub spread: f64,
}

fn select(entries: &[Entry<'_>], name: &Setting) -> Result<Vec<usize>> {
    let found = entries.iter().positions(|own| own.name == name.text || own.kind == name.text).collect_vec();
    let unknown = || {
        error!("`{}` is not a parameter or coefficient that the population has", name.text)
            .at(&name.place)
            .suggest(&name.text, entries.iter().flat_map(|own| [own.kind, own.name]).unique())
    };
    (!found.is_empty()).then_some(found).ok_or_else(unknown)
}

/// The SD that stands for none, for each entry that is shared.
pub fn ties(shared: &[Setting], entries: &[Entry<'_>], priors: &[Law]) -> Result<Vec<Option<f64>>> {
    let mut ties = vec![None; entries.len()];
    for name in shared {
        for at in select(entries, name)? {
            ties[at] = Some(TIED * entries[at].spread.min(priors[at].bulk().1));
        }
    }
    match shared.first() {
        Some(first) if !ties.contains(&None) => {
            Err(error!("everything is shared, so there is no population")
                .at(&first.place)
                .help("use `pooling = \"complete\"`"))
        }
        _ => Ok(ties),
    }
}

/// A term's label, whether it has a covariate, and its value for each subject.
type Term = (String, bool, Vec<f64>);

fn terms(
    between: &Between,
    file: &ModelFile,
    scope: &Scope<'_>,
    trials: &Trials,
) -> Result<(Vec<Term>, Design)> {
    if !between.formula.terms[0].is_empty() {
        return Err(
            error!("the group mean is this formula's intercept, so it needs one").help("remove `0 +`")
        );
    }
    let design = Design::build(&between.formula, scope, &file.contrasts)?;
    if design.cases.is_wide() || design.columns.iter().any(|column| column.running.is_some()) {
        return Err(error!("`between` takes columns that have one value for each subject"));
    }
    let case = |rows: &[usize]| match rows
        .iter()
        .find(|&&row| design.cases.get(row, 0) != design.cases.get(rows[0], 0))
    {
        Some(&row) => {
            Err(error!("`{}` changes within a subject at {}", between.formula.text, trials.table.place(row))
                .help("put what changes from trial to trial in the parameter's own formula"))
        }
        None => Ok(&design.rows[design.cases.get(rows[0], 0)]),
    };
    let rows: Vec<_> = trials.subjects.iter().map(|subject| case(&subject.rows)).try_collect()?;
    let value = |subject: usize, column: usize| {
        rows[subject].iter().find(|own| own.0 == column).map_or(0.0, |own| own.1)
    };
    let mut matrix = DMatrix::from_fn(rows.len(), design.columns.len(), value);
    let term = |(at, column): (usize, &super::design::DesignColumn)| {
        (column.label.clone(), column.has_covariate, matrix.column(at).iter().copied().collect())
    };
    let terms = design.columns.iter().enumerate().skip(1).map(term).collect();
    matrix.column_iter_mut().for_each(|mut column| _ = column.normalize_mut());
    if matrix.rank(1e-8) < design.columns.len() {
        return Err(error!("these subjects cannot tell the terms of `{}` apart", between.formula.text)
            .help("drop a term"));
    }
    Ok((terms, design))
}

/// The effects on the group means. Each acts alike in all of a coefficient's states. The formulas' variables are added to `variables`.
pub fn effects(
    file: &ModelFile,
    scope: &Scope<'_>,
    trials: &Trials,
    entries: &[Entry<'_>],
    variables: &mut Vec<(String, Option<Vec<String>>)>,
) -> Result<Effects> {
    let (spec, mut formulas) = (&file.population, vec![None; entries.len()]);
    // A coefficient's own entry goes before its parameter's.
    for between in spec.between.iter().sorted_by_key(|own| own.name.as_ref().map(|name| name.text.len())) {
        let (terms, design) =
            terms(between, file, scope, trials).map_err(|error| error.at(&between.place))?;
        variables.extend(design.variables);
        let chosen =
            between.name.as_ref().map_or(Ok((0..entries.len()).collect()), |name| select(entries, name))?;
        chosen.into_iter().for_each(|at| formulas[at] = Some(terms.clone()));
    }
    let Laws { all, named } = &spec.effect;
    let mut stated = vec![all.as_ref(); entries.len()];
    for (name, law) in named.iter().sorted_by_key(|(name, _)| name.text.len()) {
        select(entries, name)?.into_iter().for_each(|at| stated[at] = Some(law));
    }
    let (mut all, mut priors) = (Vec::new(), Vec::new());
    for (at, entry) in entries.iter().enumerate().unique_by(|(_, entry)| entry.name) {
        for (label, has_covariate, values) in formulas[at].iter().flatten() {
            let unit = if *has_covariate {
                variance(values).sqrt()
            } else {
                values.iter().fold(0.0, |most: f64, own| own.abs().max(most))
            };
            let scale = entry.spread / if unit > 0.0 { unit } else { mean(values).abs() };
            priors.push(stated[at].map_or_else(
                || Law::parse(&format!("normal(0, {})", rounded(scale, scale))),
                |own| Ok(own.law.clone()),
            )?);
            let entries = entries.iter().positions(|own| own.name == entry.name).collect();
            all.push(Effect { name: format!("{},{label}", entry.name), entries, values: values.clone() });
        }
    }
    if all.len() > MOST_EFFECTS {
        return Err(error!("`between` gives more than the limit of {MOST_EFFECTS} effects")
            .at(&spec.between[0].place));
    }
    Ok(Effects { all, prior: LocationPrior(priors) })
}
