//! The `[data]`, `[levels]` and `[guessing]` of a model file, and the filters of the first at work.

use itertools::Itertools;

use super::ModelFile;
use super::document::{Node, optional};
use super::file::stated;
use super::learning_spec::Arithmetic;
use super::scope::Scope;
use crate::data::{self, Deadline, Ewma, Levels, Measure, Roles, Table};
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::observation::Guessing;
use crate::prior::Law;

const FOR_CHOICES: [&str; 11] = [
    "rt",
    "response",
    "stimulus",
    "correct",
    "error",
    "upper",
    "rt_unit",
    "deadline",
    "rt_range",
    "no_go",
    "fast_guesses",
];

/// Comparisons that pick rows.
#[derive(Debug, Clone, Default)]
pub struct Filters {
    /// Rows to take out of the table.
    pub drop: Vec<Arithmetic>,
    /// Trials that keep their place, and add nothing to the likelihood.
    pub ignore: Vec<Arithmetic>,
}

pub fn read(
    data: Option<Node<'_>>,
    levels: Option<Node<'_>>,
    measure: Option<Measure>,
) -> Result<(Roles, Filters)> {
    let (mut roles, mut filters) = (Roles::default(), Filters::default());
    for node in optional(data, Node::entries)?.unwrap_or_default() {
        let is_for_series = ["count", "value"].contains(&node.key);
        if measure.map_or(is_for_series, |measure| {
            node.key != measure.role() && (is_for_series || FOR_CHOICES.contains(&node.key))
        }) {
            let cure = measure
                .map_or("remove it".into(), |measure| format!("name its column as `{}`", measure.role()));
            return Err(error!("this family has no use for `{}`", node.key).at(node.place()).help(cure));
        }
        match (node.key, Roles::NAMES.into_iter().find(|role| *role == node.key)) {
            ("subject", _) if node.flag() == Ok(false) => roles.one_series = true,
            ("upper", _) => roles.upper = Some(node.code()?),
            ("rt_unit", _) => roles.rt_per_second = Some(node.choice(&[("s", 1.0), ("ms", 1000.0)])?),
            ("deadline", _) => roles.limits.deadline = Some(deadline(&node)?),
            ("rt_range", _) => roles.limits.range = Some(range(&node)?),
            ("no_go", _) => roles.limits.no_go = Some(node.code()?),
            ("fast_guesses", _) => roles.limits.ewma = Some(ewma(&node)?),
            ("drop", _) => filters.drop = node.items().iter().map(Arithmetic::read).try_collect()?,
            ("ignore", _) => filters.ignore = node.items().iter().map(Arithmetic::read).try_collect()?,
            (_, Some(role)) => roles.columns.push((role, node.setting()?)),
            (_, None) => {
                return Err(node.unknown(
                    Roles::NAMES.into_iter().chain(FOR_CHOICES).chain(["drop", "ignore"]).unique(),
                ));
            }
        }
    }
    if let (Some(_), Some(second)) = (roles.stated("correct"), roles.stated("error")) {
        return Err(error!("`correct` and `error` say the same thing twice")
            .at(&second.place)
            .help("keep one"));
    }
    for node in optional(levels, Node::entries)?.unwrap_or_default() {
        let names: Vec<String> =
            node.items().iter().map(|item| Ok(item.code()?.text)).collect::<Result<_>>()?;
        if names.is_empty() || !names.iter().map(|name| data::code(name)).all_unique() {
            return Err(node.must_be("a list of different levels"));
        }
        roles.levels.push(Levels { column: node.key_setting(), names });
    }
    Ok((roles, filters))
}

fn deadline(node: &Node<'_>) -> Result<Deadline> {
    match node.number() {
        Ok(time) if Interval::POSITIVE.surrounds(time) => Ok(Deadline::Fixed(time)),
        _ => node
            .setting()
            .map(Deadline::Column)
            .map_err(|_| node.must_be("a time above zero, or the name of a column")),
    }
}

fn range(node: &Node<'_>) -> Result<Interval> {
    match node.items().iter().map(Node::number).collect::<Result<Vec<_>>>()?[..] {
        [low, high] if 0.0 <= low && low < high => Ok(Interval::new(low, high)),
        _ => Err(node.must_be("two rising times, such as [0.2, 3] or [0.15, inf]")),
    }
}

fn ewma(node: &Node<'_>) -> Result<Ewma> {
    let call = node.locate(crate::syntax::parse_call(node.text()?))?;
    match node.locate(call.numbers(["lambda", "limit"]))? {
        [weight, limit] if call.function.eq_ignore_ascii_case("ewma") => {
            Some(Ewma { weight: weight.unwrap_or(0.01), limit: limit.unwrap_or(1.5) })
        }
        _ => None,
    }
    .filter(|own| Interval::UNIT.surrounds(own.weight) && own.limit > 0.0)
    .ok_or_else(|| {
        node.must_be("\"ewma\" or, with a lambda under 1, such as \"ewma(lambda = 0.01, limit = 1.5)\"")
    })
}

/// The law of a guess's time. A state of guessing has enough of them to estimate it.
pub fn guessing(section: Option<Node<'_>>, is_state: bool) -> Result<Guessing> {
    let law = |node: &Node<'_>| match node.text()?.trim() {
        text if text.eq_ignore_ascii_case("lognormal") => Ok(Guessing::Estimated),
        _ => node.locate(stated(node)?.law.truncated(Interval::POSITIVE)).map(Guessing::Stated),
    };
    match optional(optional(section, |node| node.fields(["rt"]))?.and_then(|[rt]| rt), law)? {
        Some(guessing) => Ok(guessing),
        None if is_state => Ok(Guessing::Estimated),
        None => Law::parse("uniform(0, 5)").map(Guessing::Stated),
    }
}

impl ModelFile {
    /// A table without the rows that `drop` picks and, if it has outcomes, which of the rest `ignore` picks.
    pub(super) fn filtered(&self, mut table: Table, outcomes: bool) -> Result<(Table, Vec<bool>)> {
        let pick = |table: &mut Table, filters: &[Arithmetic], is_drop: bool| {
            let mut all = vec![false; table.len()];
            for filter in filters {
                let picks = Scope::new(self, table, None).picks(filter, !is_drop)?;
                let fresh = (0..all.len()).filter(|&row| picks[row] && !all[row]).collect_vec();
                fresh.iter().for_each(|&row| all[row] = true);
                let first = fresh
                    .first()
                    .map(|&row| format!(" The first is {}.", table.place(row)))
                    .unwrap_or_default();
                let (verb, kind) = if is_drop { ("Dropped", "row") } else { ("Left out", "trial") };
                table.notes.push(format!(
                    "{verb} {} {kind}(s) with {}.{first}",
                    fresh.len(),
                    filter.setting.text
                ));
            }
            Ok(all)
        };
        let kept = pick(&mut table, &self.filters.drop, true)?
            .into_iter()
            .positions(|dropped| !dropped)
            .collect_vec();
        if kept.is_empty() && !table.is_empty() {
            return Err(
                error!("`drop` leaves no row of {}", table.source).at(&self.filters.drop[0].setting.place)
            );
        } else if kept.len() < table.len() {
            table = table.select(&kept);
        }
        let ignored = pick(&mut table, if outcomes { &self.filters.ignore } else { &[] }, false)?;
        Ok((table, ignored))
    }
}
