//! The `[columns]` and the `[[learning]]` of a model file.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::document::{Node, optional};
use crate::data::Setting;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::observation::Parameter;
use crate::syntax::{self, Expression};

const MOST_COLUMNS: usize = 200;
const MOST_RULES: usize = 16;

/// An expression, with its text and its place.
#[derive(Debug, Clone)]
pub struct Arithmetic {
    pub setting: Setting,
    pub expression: Expression,
}

impl Arithmetic {
    pub fn read(node: &Node<'_>) -> Result<Self> {
        let setting = node.code()?;
        Ok(Self { expression: node.locate(syntax::parse(&setting.text))?, setting })
    }
}

#[derive(Debug, Clone)]
pub enum Reward {
    /// By the response that was given.
    Earned(Arithmetic),
    /// By each response, had it been given.
    Offered(Vec<(Setting, Arithmetic)>),
}

#[derive(Debug, Clone)]
pub enum RuleKind {
    Reference {
        input: Arithmetic,
    },
    Delta {
        reward: Reward,
        initial: f64,
        /// The column that says what each response stands for, if not for itself.
        options: Vec<(Setting, Setting)>,
    },
}

#[derive(Debug, Clone)]
pub struct RuleSpec {
    pub name: Setting,
    pub parameter: Parameter,
    pub kind: RuleKind,
    /// Columns: each level of the first has its own values, and all are forgotten when the second changes.
    pub by: Option<Setting>,
    pub reset: Option<Setting>,
}

impl RuleSpec {
    pub fn describe(&self) -> String {
        let (name, parameter) = (&self.name.text, self.parameter.name);
        let by = self.by.as_ref().map(|by| format!(", apart for each `{}`", by.text)).unwrap_or_default();
        let reset = self
            .reset
            .as_ref()
            .map(|own| format!(", and begins afresh when `{}` changes", own.text))
            .unwrap_or_default();
        match &self.kind {
            RuleKind::Reference { input } => format!(
                "`{name}` is {parameter} times its last value plus (1 - {parameter}) times `{}`{by}{reset}",
                input.setting.text
            ),
            RuleKind::Delta { initial, .. } => format!(
                "`{name}` begins at {initial} and follows the rewards by the delta rule, at the rate {parameter}{by}{reset}"
            ),
        }
    }

    /// Every name that it mentions.
    pub fn names(&self) -> Vec<&str> {
        let (expressions, columns) = match &self.kind {
            RuleKind::Reference { input } => (vec![input], &[][..]),
            RuleKind::Delta { reward: Reward::Earned(reward), options, .. } => (vec![reward], &options[..]),
            RuleKind::Delta { reward: Reward::Offered(offers), options, .. } => {
                (offers.iter().map(|(_, own)| own).collect(), &options[..])
            }
        };
        let columns =
            columns.iter().map(|(_, own)| own).chain(&self.by).chain(&self.reset).map(|own| &own.text[..]);
        expressions.into_iter().flat_map(|own| own.expression.names()).chain(columns).collect()
    }
}

/// A family's parameters have names that last as long as the program, so a rule's are kept likewise, each once.
fn lasting(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let own = names.get(name).copied().unwrap_or_else(|| String::from(name).leak());
    names.insert(own);
    own
}

fn by_key<T>(node: &Node<'_>, read: impl Fn(&Node<'_>) -> Result<T>) -> Result<Vec<(Setting, T)>> {
    node.entries()?.iter().map(|entry| Ok((entry.key_setting(), read(entry)?))).collect()
}

pub fn columns(node: &Node<'_>) -> Result<Vec<(Setting, Arithmetic)>> {
    let columns = by_key(node, Arithmetic::read)?;
    (columns.len() <= MOST_COLUMNS)
        .then_some(columns)
        .ok_or_else(|| node.must_be(&format!("at most {MOST_COLUMNS} entries")))
}

pub fn rules(node: &Node<'_>) -> Result<Vec<RuleSpec>> {
    match node.items() {
        items if items.len() > MOST_RULES => Err(node.must_be(&format!("at most {MOST_RULES} rules"))),
        items => items.iter().map(rule).collect(),
    }
}

fn rule<'a>(item: &Node<'a>) -> Result<RuleSpec> {
    let needed = |node: Option<Node<'a>>, key: &str, example: &str| {
        node.ok_or_else(|| {
            error!("this rule needs `{key}`")
                .at(item.place())
                .help(format!("add one, such as `{key} = \"{example}\"`"))
        })
    };
    let rule = needed(item.entries()?.into_iter().find(|entry| entry.key == "rule"), "rule", "delta")?;
    let (name, parameter, by, reset, kind, usual);
    if rule.choice(&[("internal_reference", true), ("delta", false)])? {
        let input;
        [_, name, parameter, by, reset, input] =
            item.fields(["rule", "name", "weight", "by", "reset", "input"])?;
        kind = RuleKind::Reference { input: Arithmetic::read(&needed(input, "input", "duration")?)? };
        usual =
            Parameter::new("g", "weight of the last reference", Interval::UNIT, Interval::new(0.05, 0.95));
    } else {
        let (reward, initial, options);
        [_, name, parameter, by, reset, reward, initial, options] =
            item.fields(["rule", "name", "rate", "by", "reset", "reward", "initial", "options"])?;
        let finite = |node: &Node<'_>| {
            node.number().ok().filter(|own| own.is_finite()).ok_or_else(|| node.must_be("a finite number"))
        };
        kind = RuleKind::Delta {
            reward: match needed(reward, "reward", "points")? {
                table if table.is_table() => Reward::Offered(by_key(&table, Arithmetic::read)?),
                one => Reward::Earned(Arithmetic::read(&one)?),
            },
            initial: optional(initial, finite)?.unwrap_or(0.0),
            options: optional(options, |node| by_key(node, |own| own.setting()))?.unwrap_or_default(),
        };
        usual = Parameter::new("alpha", "learning rate", Interval::UNIT, Interval::new(0.02, 0.7));
    }
    let is_word = |name: &str| {
        name.len() <= 64
            && name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let word = |node: &Node<'_>| {
        Some(node.setting()?)
            .filter(|own| is_word(&own.text))
            .ok_or_else(|| node.must_be("a name of letters, digits and `_`"))
    };
    Ok(RuleSpec {
        name: word(&needed(name, "name", "value")?)?,
        parameter: Parameter {
            name: optional(parameter, word)?.map_or(usual.name, |own| lasting(&own.text)),
            ..usual
        },
        kind,
        by: optional(by, Node::setting)?,
        reset: optional(reset, Node::setting)?,
    })
}
