//! A model file, checked as far as it can be without data.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::contrast::Contrast;
use super::document::{Document, Node, optional};
use super::dynamics_spec::{self, DynamicsSpec};
use super::formula::Formula;
use super::walk_spec::WalkSpec;
use crate::data::{self, Levels, Measure, Roles, Setting};

use crate::error::{Error, Result, error};
use crate::math::interval::Interval;
use crate::observation::{Conventions, Families, Observation, Parameter};
use crate::prior::{Law, Link};
use crate::syntax::{self, Expression};

const LARGEST_FILE: u64 = 1 << 20;
const SECTIONS: [&str; 7] = ["family", "data", "levels", "contrasts", "parameters", "population", "dynamics"];

/// A parsed model file.
#[derive(Clone)]
pub struct ModelFile {
    pub(crate) text: String,
    pub(crate) observation: Arc<dyn Observation>,
    pub(crate) roles: Roles,
    pub(super) contrasts: Vec<(Setting, Contrast)>,
    /// One for each of the observation model's parameters, in its order.
    pub(super) parameters: Vec<ParameterSpec>,
    pub(super) population: PopulationSpec,
    pub(super) dynamics: Option<DynamicsSpec>,
    pub(super) walks: Vec<WalkSpec>,
}

/// A law with its place in the file.
#[derive(Debug, Clone)]
pub struct Stated {
    pub law: Law,
    pub place: String,
}

/// One law for everything, or one for each of some names.
#[derive(Debug, Clone, Default)]
pub struct Laws {
    pub all: Option<Stated>,
    pub named: Vec<(Setting, Stated)>,
}

#[derive(Debug, Clone)]
pub struct ParameterSpec {
    pub parameter: Parameter,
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

/// How subjects relate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Partial,
    None,
    Complete,
}

#[derive(Debug, Clone, Copy)]
pub enum CovarianceSpec {
    InverseWishart { df: f64, scale: f64 },
    HuangWand { df: f64, scale: Option<f64> },
    Lkj { shape: f64 },
    Diagonal,
}

#[derive(Debug, Clone, Default)]
pub struct PopulationSpec {
    pub pooling: Option<Pooling>,
    pub mean: Option<Stated>,
    pub spread: SpreadSpec,
}

/// The prior of a covariance.
#[derive(Debug, Clone, Default)]
pub struct SpreadSpec {
    pub covariance: Option<(CovarianceSpec, String)>,
    pub sd: Laws,
}

impl SpreadSpec {
    pub fn is_stated(&self) -> bool {
        self.covariance.is_some() || self.sd.all.is_some() || !self.sd.named.is_empty()
    }
}

impl ModelFile {
    /// Reads a model file.
    pub fn read(path: &Path, families: &Families) -> Result<Self> {
        if std::fs::metadata(path).map_err(Error::file("read", path))?.len() > LARGEST_FILE {
            return Err(error!("{} is larger than a model file's limit of 1 MiB", path.display()));
        }
        Self::parse(
            &path.display().to_string(),
            &std::fs::read_to_string(path).map_err(Error::file("read", path))?,
            families,
        )
    }

    /// Parses the text of a model file. `source` is its name in messages.
    pub fn parse(source: &str, text: &str, families: &Families) -> Result<Self> {
        let document = Document::parse(source, text)?;
        let entries = document.root().entries()?;
        let [family, data, levels, contrasts, parameters, population, dynamics] =
            SECTIONS.map(|key| entries.iter().find(|entry| entry.key == key).copied());
        let others: Vec<Node<'_>> =
            entries.into_iter().filter(|entry| !SECTIONS.contains(&entry.key)).collect();
        let observation = observation(source, family, &others, families)?;
        let contrasts = optional(contrasts, Node::entries)?.unwrap_or_default();
        let (dynamics, walks) = optional(dynamics, dynamics_spec::read)?.unwrap_or_default();
        Ok(Self {
            text: text.into(),
            roles: roles(data, levels, observation.structure().measure())?,
            contrasts: contrasts
                .iter()
                .map(|node| Ok((node.key_setting(), Contrast::read(node)?)))
                .collect::<Result<_>>()?,
            parameters: parameter_specs(source, parameters, observation.parameters())?,
            population: optional(population, population_spec)?.unwrap_or_default(),
            dynamics,
            walks,
            observation,
        })
    }

    /// The column names that a data file for this model may have, for [`Table::read`](crate::Table::read).
    pub fn column_names(&self) -> Vec<&str> {
        let own = self.observation.structure().measure().map(Measure::role);
        let roles = Roles::NAMES
            .iter()
            .filter(|&&role| !["count", "value"].contains(&role) || own == Some(role))
            .map(|role| self.roles.name(role));
        roles.chain(self.parameters.iter().flat_map(|spec| spec.formula.names())).unique().collect()
    }
}

fn observation(
    source: &str,
    family: Option<Node<'_>>,
    others: &[Node<'_>],
    families: &Families,
) -> Result<Arc<dyn Observation>> {
    let Some(family) = family else {
        let missing = || {
            error!("{source} names no family").help("begin it with `family = \"lba\"` or `family = \"ddm\"`")
        };
        return Err(others
            .iter()
            .find(|node| strsim::damerau_levenshtein(node.key, "family") < 3)
            .map_or_else(missing, |node| node.unknown(SECTIONS)));
    };
    let pairs = others
        .iter()
        .map(|node| Ok((node.key.to_string(), node.code().map_err(|_| node.unknown(SECTIONS))?.text)));
    let mut conventions = Conventions::new(pairs.collect::<Result<Vec<_>>>()?);
    let built = families.build(family.text()?, &mut conventions);
    let last_asked = others.iter().find(|node| conventions.asked().last().is_some_and(|key| key == node.key));
    let built = last_asked.unwrap_or(&family).locate(built)?;
    match others.iter().find(|node| !conventions.asked().iter().any(|key| key == node.key)) {
        Some(stray) => Err(stray.unknown(conventions.asked().iter().map(String::as_str).chain(SECTIONS))),
        None => Ok(built),
    }
}

fn roles(data: Option<Node<'_>>, levels: Option<Node<'_>>, measure: Option<Measure>) -> Result<Roles> {
    let mut roles = Roles::default();
    for node in optional(data, Node::entries)?.unwrap_or_default() {
        let is_for_series = ["count", "value"].contains(&node.key);
        let is_for_choices =
            ["rt", "response", "stimulus", "correct", "error", "upper", "rt_unit"].contains(&node.key);
        if measure
            .map_or(is_for_series, |measure| node.key != measure.role() && (is_for_series || is_for_choices))
        {
            let cure = measure
                .map_or("remove it".into(), |measure| format!("name its column as `{}`", measure.role()));
            return Err(error!("this family has no use for `{}`", node.key).at(node.place()).help(cure));
        }
        match (node.key, Roles::NAMES.into_iter().find(|role| *role == node.key)) {
            ("subject", _) if node.flag() == Ok(false) => roles.one_series = true,
            ("upper", _) => roles.upper = Some(node.code()?),
            ("rt_unit", _) => roles.rt_per_second = Some(node.choice(&[("s", 1.0), ("ms", 1000.0)])?),
            (_, Some(role)) => roles.columns.push((role, node.setting()?)),
            (_, None) => return Err(node.unknown(Roles::NAMES.into_iter().chain(["upper", "rt_unit"]))),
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
    Ok(roles)
}

pub fn stated(node: &Node<'_>) -> Result<Stated> {
    Ok(Stated { law: node.locate(Law::parse(node.text()?))?, place: node.place() })
}

/// The leaves of a table, under their dotted names: TOML reads `hf.word = 1` as a table in a table.
pub fn leaves<'a>(node: &Node<'a>) -> Result<Vec<(Setting, Node<'a>)>> {
    let mut found = Vec::new();
    for entry in node.entries()? {
        if entry.is_table() {
            let prefixed = |(name, leaf): (Setting, _)| {
                (Setting { text: format!("{}.{}", entry.key, name.text), ..name }, leaf)
            };
            found.extend(leaves(&entry)?.into_iter().map(prefixed));
        } else {
            found.push((entry.key_setting(), entry));
        }
    }
    Ok(found)
}

pub fn laws(node: &Node<'_>) -> Result<Laws> {
    if !node.is_table() {
        return Ok(Laws { all: Some(stated(node)?), named: Vec::new() });
    }
    Ok(Laws {
        all: None,
        named: leaves(node)?
            .into_iter()
            .map(|(name, leaf)| Ok((name, stated(&leaf)?)))
            .collect::<Result<_>>()?,
    })
}

fn parameter_specs(
    source: &str,
    section: Option<Node<'_>>,
    parameters: Vec<Parameter>,
) -> Result<Vec<ParameterSpec>> {
    let entries = optional(section, Node::entries)?.unwrap_or_default();
    let names = || parameters.iter().map(|parameter| parameter.name);
    if let Some(stray) = entries.iter().find(|entry| !names().contains(entry.key)) {
        return Err(error!("`{}` is not a parameter of this family", stray.key)
            .at(stray.place())
            .suggest(stray.key, names()));
    }
    let spec = |parameter: &Parameter| {
        let given = entries.iter().position(|entry| entry.key == parameter.name);
        let default = ParameterSpec {
            parameter: parameter.clone(),
            place: source.into(),
            rank: given.unwrap_or(usize::MAX),
            constant: parameter.default.filter(|_| given.is_none()),
            formula: Formula::intercept(),
            link: Link::default_for(parameter.range),
            bounds: parameter.range,
            prior: Laws::default(),
            fixed: Vec::new(),
        };
        given.map_or(Ok(default.clone()), |index| parameter_spec(&entries[index], default))
    };
    parameters.iter().map(spec).collect()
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

fn population_spec(node: &Node<'_>) -> Result<PopulationSpec> {
    let [pooling, mean, covariance, sd] = node.fields(["pooling", "mean", "covariance", "sd"])?;
    let choices = [("partial", Pooling::Partial), ("none", Pooling::None), ("complete", Pooling::Complete)];
    let spec = PopulationSpec {
        pooling: optional(pooling, |node| node.choice(&choices))?,
        mean: optional(mean, stated)?,
        spread: spread_spec(covariance, sd)?,
    };
    if let Some(unused) =
        covariance.or(sd).filter(|_| spec.pooling.is_some_and(|pooling| pooling != Pooling::Partial))
    {
        return Err(error!("`{}` has no use unless pooling is partial", unused.key)
            .at(unused.place())
            .help("remove it"));
    }
    Ok(spec)
}

pub fn spread_spec(covariance: Option<Node<'_>>, sd: Option<Node<'_>>) -> Result<SpreadSpec> {
    let spec = SpreadSpec {
        covariance: optional(covariance, |node| {
            Ok((node.locate(covariance_spec(node.text()?))?, node.place()))
        })?,
        sd: optional(sd, laws)?.unwrap_or_default(),
    };
    if let (Some(sd), Some((CovarianceSpec::InverseWishart { .. } | CovarianceSpec::HuangWand { .. }, _))) =
        (sd, &spec.covariance)
    {
        return Err(error!("this covariance prior sets the SDs itself")
            .at(sd.place())
            .help("remove `sd`, or use `lkj(2)` or `diagonal`"));
    }
    Ok(spec)
}

fn covariance_spec(text: &str) -> Result<CovarianceSpec> {
    let call = match syntax::parse(text)? {
        Expression::Call(call) => call,
        Expression::Name(function) => syntax::Call { function, arguments: Vec::new(), source: String::new() },
        _ => syntax::Call { function: text.into(), arguments: Vec::new(), source: String::new() },
    };
    if call
        .arguments
        .iter()
        .any(|(_, value)| value.constant().is_ok_and(|value| !(1e-6..=1e6).contains(&value)))
    {
        return Err(error!("the arguments of `{}` must lie between 0.000001 and a million", call.function));
    }
    Ok(match call.function.to_lowercase().as_str() {
        "inverse_wishart" => match call.numbers(["df", "scale"])? {
            [Some(df), scale] => CovarianceSpec::InverseWishart { df, scale: scale.unwrap_or(1.0) },
            _ => {
                return Err(
                    error!("`inverse_wishart` needs `df`").help("write inverse_wishart(df = 20, scale = 1)")
                );
            }
        },
        "huang_wand" | "full" => {
            let [scale, df] = call.numbers(["scale", "df"])?;
            CovarianceSpec::HuangWand { df: df.unwrap_or(2.0), scale }
        }
        "lkj" => CovarianceSpec::Lkj { shape: call.numbers(["eta"])?[0].unwrap_or(2.0) },
        "diagonal" => call.numbers([]).map(|_| CovarianceSpec::Diagonal)?,
        name => {
            return Err(error!("`{name}` is not a covariance prior")
                .suggest(name, ["huang_wand", "inverse_wishart", "lkj", "diagonal"]));
        }
    })
}
