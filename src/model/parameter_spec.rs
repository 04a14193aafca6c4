//! The `[parameters]` of a model file.

use itertools::Itertools;

use super::document::{Node, optional};
use super::file::{Laws, ModelFile, laws, leaves};
use super::formula::{Formula, Term};
use crate::data::Setting;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::observation::{Parameter, Procedure};
use crate::prior::Link;

/// What the odds of staying in a state are multiplied by on a trial.
const STAY: Parameter = Parameter {
    default: Some(1.0),
    ..Parameter::new("stay", "factor on the odds of staying", Interval::POSITIVE, Interval::new(0.05, 20.0))
};

/// What a parameter belongs to. The observation model is handed the first four kinds, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Family,
    Guess,
    GuessTime,
    Deadline,
    Rule,
    Stay,
}

#[derive(Debug, Clone)]
pub struct ParameterSpec {
    pub parameter: Parameter,
    pub role: Role,
    /// Whether a trial is impossible unless its RT exceeds it.
    pub caps: bool,
    pub place: String,
    /// Its position in the file, which is its position in every table.
    pub rank: usize,
    pub constant: Option<f64>,
    pub formula: Formula,
    pub link: Link,
    pub bounds: Interval,
    pub prior: Laws,
    pub fixed: Vec<(Setting, f64)>,
}

/// Every parameter that a file's other parts give it.
fn parameters(entries: &[Node<'_>], file: &ModelFile) -> Vec<(Role, Parameter)> {
    let is_named = |name: &str| entries.iter().any(|entry| entry.key == name);
    let mut family = file.family.parameters();
    let is_full = family.iter().any(|own| own.optional && is_named(own.name));
    family.retain(|own| is_full || !own.optional);
    let mut all = family.into_iter().map(|own| (Role::Family, own)).collect_vec();
    if let Some((guess, times)) =
        file.guessing.iter().flat_map(|own| own.parameters()).collect_vec().split_first()
    {
        all.push((
            Role::Guess,
            Parameter { default: file.has_guessing_state().then_some(0.0), ..guess.clone() },
        ));
        all.extend(times.iter().map(|own| (Role::GuessTime, own.clone())));
    }
    all.extend(file.roles.limits.deadline.as_ref().map(|_| (Role::Deadline, Procedure::DEADLINE)));
    all.extend(
        file.rules.iter().map(|rule| (Role::Rule, rule.parameter.clone())).unique_by(|(_, own)| own.name),
    );
    all.extend(file.switching().filter(|_| is_named(STAY.name)).map(|_| (Role::Stay, STAY)));
    all
}

pub fn read(source: &str, entries: &[Node<'_>], file: &ModelFile) -> Result<Vec<ParameterSpec>> {
    let parameters = parameters(entries, file);
    let names = || parameters.iter().filter(|(role, _)| *role != Role::Deadline).map(|(_, own)| own.name);
    if let Some(stray) = entries.iter().find(|entry| !names().contains(entry.key)) {
        let known = file.family.parameters().into_iter().map(|own| own.name).chain(names()).unique();
        return Err(error!("`{}` is not a parameter of this family", stray.key)
            .at(stray.place())
            .suggest(stray.key, known));
    }
    let taken = [
        "mu",
        "sigma",
        "correlation",
        "effect",
        "trend",
        "persistence",
        "leave",
        "subject",
        "state",
        "block",
        "chain",
        "draw",
    ];
    if let Some(twice) = parameters.iter().map(|(_, own)| own.name).chain(taken).duplicates().next() {
        return Err(error!("the name `{twice}` is taken, so a rule's parameter cannot have it").at(source));
    }
    if let Some(rule) = file.rules.iter().duplicates_by(|rule| rule.name.text.to_lowercase()).next() {
        return Err(error!("two rules are named `{}`", rule.name.text).at(&rule.name.place));
    }
    let spec = |&(role, ref parameter): &(Role, Parameter)| {
        let given = entries.iter().position(|entry| entry.key == parameter.name);
        let default = ParameterSpec {
            parameter: parameter.clone(),
            role,
            caps: parameter.below_rt && file.guessing.is_none(),
            place: source.into(),
            rank: given.unwrap_or(usize::MAX),
            constant: parameter.default.filter(|_| given.is_none()),
            formula: Formula::intercept(),
            link: Link::default_for(parameter.range),
            bounds: parameter.range,
            prior: Laws::default(),
            fixed: Vec::new(),
        };
        let spec = given.map_or(Ok(default.clone()), |index| parameter_spec(&entries[index], default))?;
        if role == Role::Stay { of_staying(spec) } else { Ok(spec) }
    };
    parameters.iter().map(spec).collect()
}

/// Each state's own staying probability takes the place of the intercept.
fn of_staying(mut spec: ParameterSpec) -> Result<ParameterSpec> {
    if spec.constant.is_some()
        || spec.link != Link::Log
        || spec.formula.terms.len() < 2
        || spec.formula.terms[0] != Term::new()
    {
        return Err(error!("`stay` must be a formula with an intercept and some terms, and takes no link")
            .at(&spec.place)
            .help("write one such as `stay = \"payoff\"`; the prior of the staying probabilities goes under [[dynamics]]"));
    }
    spec.fixed.push((Setting { text: "intercept".into(), place: spec.place.clone() }, 1.0));
    Ok(spec)
}

fn parameter_spec(node: &Node<'_>, default: ParameterSpec) -> Result<ParameterSpec> {
    let mut spec = ParameterSpec { place: node.place(), ..default };
    let (name, range) = (spec.parameter.name, spec.parameter.range);
    if let Ok(value) = node.number() {
        return if range.contains(value) {
            Ok(ParameterSpec { constant: Some(value), ..spec })
        } else {
            Err(node.must_be(&format!("in {range}")))
        };
    }
    let keys = ["formula", "link", "prior", "bounds", "fixed"];
    let [formula, link, prior, bounds, fixed] =
        if node.is_table() { node.fields(keys)? } else { [Some(*node), None, None, None, None] };
    if let Some(formula) = formula {
        (spec.formula, spec.place) = (formula.locate(Formula::parse(formula.text()?))?, formula.place());
    }
    spec.link =
        optional(link, |link| link.choice(&Link::ALL.map(|link| (link.name(), link))))?.unwrap_or(spec.link);
    spec.prior = optional(prior, laws)?.unwrap_or_default();
    for (coefficient, value) in optional(fixed, leaves)?.unwrap_or_default() {
        spec.fixed.push((coefficient, value.number()?));
    }
    if let Some(bounds) = bounds {
        let ends: Vec<f64> = bounds.items().iter().map(Node::number).collect::<Result<_>>()?;
        let &[low, high] = ends.as_slice() else {
            return Err(bounds.must_be("two numbers, such as [0, 4] or [0.1, inf]"));
        };
        spec.bounds = Interval::new(low, high).intersect(range);
        if let Link::ScaledLogit(range) = &mut spec.link {
            *range = spec.bounds;
        }
        if spec.bounds.intersect(spec.link.range()).is_empty() {
            let reach = range.intersect(spec.link.range());
            return Err(
                bounds.must_be(&format!("in rising order and overlap {reach}, where `{name}` can lie"))
            );
        }
    }
    if matches!(spec.link, Link::ScaledLogit(range) if bounds.is_none() || !range.width().is_finite()) {
        return Err(error!("the link `scaled_logit` needs finite `bounds`, such as [0, 6]").at(node.place()));
    }
    Ok(spec)
}
