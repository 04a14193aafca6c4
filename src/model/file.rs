//! A model file, checked as far as it can be without data.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::contrast::Contrast;
use super::data_spec::{self, Filters};
use super::document::{Document, Node, optional};
use super::dynamics_spec::{self, DynamicsSpec, Kind, SwitchingSpec};
use super::learning_spec::{self, Arithmetic, RuleKind, RuleSpec};
use super::parameter_spec::{self, ParameterSpec};
use super::population_spec::{self, PopulationSpec};
use super::predictor::Recurrence;
use super::walk_spec::WalkSpec;
use crate::data::{Deadline, Measure, Roles, Setting, Table};
use crate::error::{Error, Result, error};
use crate::observation::{Conventions, Families, Guessing, Observation};
use crate::prior::Law;

const LARGEST_FILE: u64 = 1 << 20;
const SECTIONS: [&str; 10] = [
    "family",
    "data",
    "levels",
    "contrasts",
    "parameters",
    "population",
    "dynamics",
    "columns",
    "learning",
    "guessing",
];

/// A parsed model file.
#[derive(Clone)]
pub struct ModelFile {
    pub(crate) text: String,
    pub(crate) family: Arc<dyn Observation>,
    pub(crate) roles: Roles,
    pub(super) filters: Filters,
    pub(super) columns: Vec<(Setting, Arithmetic)>,
    pub(super) rules: Vec<RuleSpec>,
    pub(super) guessing: Option<Guessing>,
    /// Once it has met data, their orthogonal polynomials, which it then keeps for any other.
    pub(super) bases: HashMap<String, Recurrence>,
    pub(super) contrasts: Vec<(Setting, Contrast)>,
    /// In the order of their roles.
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
        let [family, data, levels, contrasts, parameters, population, dynamics, columns, learning, guessing] =
            SECTIONS.map(|key| entries.iter().find(|entry| entry.key == key).copied());
        let others: Vec<Node<'_>> =
            entries.into_iter().filter(|entry| !SECTIONS.contains(&entry.key)).collect();
        let observation = observation(source, family, &others, families)?;
        let contrasts = optional(contrasts, Node::entries)?.unwrap_or_default();
        let (dynamics, walks) = optional(dynamics, dynamics_spec::read)?.unwrap_or_default();
        let (roles, filters) = data_spec::read(data, levels, observation.structure().measure())?;
        let mut file = Self {
            text: text.into(),
            family: observation,
            roles,
            filters,
            columns: optional(columns, learning_spec::columns)?.unwrap_or_default(),
            rules: optional(learning, learning_spec::rules)?.unwrap_or_default(),
            guessing: None,
            bases: HashMap::new(),
            contrasts: contrasts
                .iter()
                .map(|node| Ok((node.key_setting(), Contrast::read(node)?)))
                .collect::<Result<_>>()?,
            parameters: Vec::new(),
            population: optional(population, population_spec::read)?.unwrap_or_default(),
            dynamics,
            walks,
        };
        let entries = optional(parameters, Node::entries)?.unwrap_or_default();
        if guessing.is_some() || file.has_guessing_state() || entries.iter().any(|entry| entry.key == "guess")
        {
            file.guessing = Some(data_spec::guessing(guessing, file.has_guessing_state())?);
        }
        if file.family.structure().measure().is_some()
            && (file.guessing.is_some()
                || file.rules.iter().any(|rule| matches!(rule.kind, RuleKind::Delta { .. })))
        {
            return Err(
                error!("this family has no responses, so nothing to guess or to be rewarded for").at(source)
            );
        }
        file.parameters = parameter_spec::read(source, &entries, &file)?;
        Ok(file)
    }

    pub(super) fn switching(&self) -> Option<&SwitchingSpec> {
        if let Kind::Switching(spec) = &self.dynamics.as_ref()?.kind { Some(spec) } else { None }
    }

    pub(super) fn has_guessing_state(&self) -> bool {
        self.switching().is_some_and(|spec| spec.guessing)
    }

    fn outcome_roles(&self) -> Vec<&'static str> {
        self.family
            .structure()
            .measure()
            .map_or(vec!["rt", "response", "correct", "error"], |own| vec![own.role()])
    }

    /// The columns that may hold outcomes.
    pub(super) fn outcome_names(&self) -> impl Iterator<Item = &str> {
        self.outcome_roles().into_iter().flat_map(|role| [role, self.roles.name(role)])
    }

    /// The role of the outcome that a name stands for.
    pub(super) fn outcome_role(&self, name: &str) -> Option<&'static str> {
        let roles = self.outcome_roles();
        let stated = roles.iter().find(|role| self.roles.name(role).eq_ignore_ascii_case(name));
        stated.or(roles.iter().find(|role| role.eq_ignore_ascii_case(name))).copied()
    }

    /// The rule that supplies a name, and whether that is its total over the responses.
    pub(super) fn rule_of(&self, name: &str) -> Option<(usize, bool)> {
        let (bare, is_total) = name.strip_suffix(".total").map_or((name, false), |bare| (bare, true));
        Some((self.rules.iter().position(|rule| rule.name.text.eq_ignore_ascii_case(bare))?, is_total))
    }

    /// The columns of a design that it names, each with the place where it does.
    pub(super) fn design_names(&self) -> Vec<(&str, &str)> {
        let formulas = self.parameters.iter().map(|spec| (spec.formula.names(), &spec.place));
        let between = self.population.between.iter().map(|own| (own.formula.names(), &own.place));
        let rules = self.rules.iter().map(|rule| (rule.names(), &rule.name.place));
        let filters = self.filters.drop.iter().chain(self.columns.iter().map(|(_, own)| own));
        let deadline = self.roles.limits.deadline.iter().filter_map(|own| {
            if let Deadline::Column(name) = own { Some((vec![&name.text[..]], &name.place)) } else { None }
        });
        let all = formulas
            .chain(between)
            .chain(rules)
            .chain(filters.map(|own| (own.expression.names(), &own.setting.place)));
        let is_column = |name: &str| {
            let is_derived = |(key, own): &(Setting, Arithmetic)| {
                key.text.eq_ignore_ascii_case(name) && !own.expression.names().contains(&name)
            };
            !self.columns.iter().any(is_derived) && self.rule_of(name).is_none()
        };
        all.chain(deadline)
            .flat_map(|(names, place)| names.into_iter().map(|name| (name, &place[..])))
            .filter(|own| is_column(own.0))
            .collect()
    }

    /// The column names that a data file for this model may have, for [`Table::read`].
    pub fn column_names(&self) -> Vec<&str> {
        let own = self.family.structure().measure().map(Measure::role);
        let roles = Roles::NAMES
            .iter()
            .filter(|&&role| !["count", "value"].contains(&role) || own == Some(role))
            .map(|role| self.roles.name(role));
        roles.chain(self.design_names().into_iter().map(|(name, _)| name)).unique().collect()
    }

    /// Reads a data file for this model, or several that each hold their own subjects.
    pub fn read_data(&self, paths: &[impl AsRef<Path>]) -> Result<Table> {
        Table::read_all(paths, &self.column_names(), self.roles.name("subject"))
    }

    /// The same with the orthogonal polynomials of a model that has met data, so that its coefficients keep their meaning.
    #[must_use]
    pub fn like(self, fitted: &super::Model) -> Self {
        Self { bases: fitted.file.bases.clone(), ..self }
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
