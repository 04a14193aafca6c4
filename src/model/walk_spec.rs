//! The `[[dynamics]]` of a model file that act on every trial.

use super::document::{Node, optional};
use super::file::{Stated, leaves, stated};
use crate::data::Setting;
use crate::dynamics::walks::Edge;
use crate::error::{Result, error};

const HIGHEST_ORDER: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    RandomWalk,
    MixtureWalk,
    LevyFlight,
    Jumps,
    Autoregressive,
    Independent,
    GaussianProcess,
}

impl Transition {
    pub const NAMED: [(&str, Self); 7] = [
        ("random_walk", Self::RandomWalk),
        ("mixture_walk", Self::MixtureWalk),
        ("levy_flight", Self::LevyFlight),
        ("jumps", Self::Jumps),
        ("autoregressive", Self::Autoregressive),
        ("independent", Self::Independent),
        ("gaussian_process", Self::GaussianProcess),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// The keys that it takes, beside those of all transitions.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::RandomWalk => &["sd", "trend"],
            Self::MixtureWalk => &["sd", "jump"],
            Self::LevyFlight => &["sd", "stability"],
            Self::Jumps => &["jump"],
            Self::Autoregressive => &["sd", "persistence", "coupling", "order"],
            Self::Independent => &["sd"],
            Self::GaussianProcess => &["amplitude", "length"],
        }
    }

    pub fn takes(self, key: &str) -> bool {
        self.keys().contains(&key)
    }
}

/// A number that fixes a parameter, or its prior.
#[derive(Debug, Clone)]
pub enum Given {
    Number(f64, String),
    Prior(Stated),
}

/// What a key says: for every path, or for those of some names.
#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub name: Option<Setting>,
    pub given: Given,
}

#[derive(Debug, Clone)]
pub struct WalkSpec {
    pub transition: Transition,
    /// The parameters or coefficients that change; all, if there are none here.
    pub parameters: Vec<Setting>,
    pub place: String,
    pub edge: Edge,
    pub order: usize,
    pub entries: Vec<Entry>,
}

pub fn read(item: &Node<'_>, transition: Transition, parameters: Vec<Setting>) -> Result<WalkSpec> {
    let nodes = item.entries()?;
    let keys = || ["kind", "parameters", "over", "edge"].iter().chain(transition.keys());
    if let Some(stray) = nodes.iter().find(|node| !keys().any(|key| *key == node.key)) {
        let for_blocks = transition == Transition::Autoregressive
            && ["subject_means", "covariance", "degree"].contains(&stray.key);
        let blocks = || {
            error!("`{}` is for dynamics over blocks", stray.key)
                .at(stray.place())
                .help("add `over = \"block\"`")
        };
        return Err(if for_blocks { blocks() } else { stray.unknown(keys()) });
    }
    let get = |key: &str| nodes.iter().find(|node| node.key == key).copied();
    optional(get("over"), |node| node.choice(&[("trial", ())]))?;
    let given = |node: &Node<'_>| {
        node.number()
            .map(|number| Given::Number(number, node.place()))
            .or_else(|_| stated(node).map(Given::Prior))
    };
    let mut entries = Vec::new();
    for node in nodes.iter().filter(|node| transition.takes(node.key) && node.key != "order") {
        let each = if node.is_table() {
            leaves(node)?.into_iter().map(|(name, leaf)| (Some(name), leaf)).collect()
        } else {
            vec![(None, *node)]
        };
        for (name, leaf) in each {
            entries.push(Entry { key: node.key.into(), name, given: given(&leaf)? });
        }
    }
    let order = optional(get("order"), |node| node.whole(1..=HIGHEST_ORDER))?;
    Ok(WalkSpec {
        transition,
        parameters,
        place: item.place(),
        edge: optional(get("edge"), |node| node.choice(&[("reflect", Edge::Reflect), ("clip", Edge::Clip)]))?
            .unwrap_or(Edge::Reflect),
        order: order.unwrap_or((transition == Transition::Autoregressive).into()),
        entries,
    })
}
