//! The `[[dynamics]]` of a model file.

use super::document::{Node, optional};
use super::file::{Laws, Stated, laws, stated};
use super::population_spec::{SpreadSpec, spread_spec};
use super::walk_spec::{self, Transition, WalkSpec};
use crate::data::Setting;
use crate::dynamics::switching::MOST_STATES;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::prior::Law;

const HIGHEST_DEGREE: usize = 5;

#[derive(Debug, Clone)]
pub struct DynamicsSpec {
    /// The parameters or coefficients that change; all, if there are none here.
    pub parameters: Vec<Setting>,
    pub place: String,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Switching(Box<SwitchingSpec>),
    Blocks(Box<BlocksSpec>),
}

#[derive(Debug, Clone)]
pub struct SwitchingSpec {
    pub states: usize,
    /// Whether the last of them is pure guessing.
    pub guessing: bool,
    pub stay: Law,
    pub pool_stay: bool,
    pub order_by: Option<Setting>,
}

#[derive(Debug, Clone)]
pub struct BlocksSpec {
    /// `None` if the blocks' noise is independent.
    pub persistence: Option<Laws>,
    pub degree: usize,
    pub raw_time: bool,
    /// The prior of the trend's terms beyond the intercept.
    pub prior: Option<Stated>,
    pub subject_means: bool,
    pub spread: SpreadSpec,
}

/// Switching or dynamics over blocks, or else any number of walks.
pub fn read(node: &Node<'_>) -> Result<(Option<DynamicsSpec>, Vec<WalkSpec>)> {
    let (mut spec, mut walks) = (None, Vec::new());
    for item in node.items() {
        let entries = item.entries()?;
        let get = |key: &str| entries.iter().find(|entry| entry.key == key).copied();
        let Some(kind) = get("kind") else {
            let missing = || {
                error!("[[dynamics]] needs a `kind`")
                    .at(item.place())
                    .help("add one, such as `kind = \"switching\"` or `kind = \"random_walk\"`")
            };
            return Err(entries
                .iter()
                .find(|entry| strsim::damerau_levenshtein(entry.key, "kind") < 2)
                .map_or_else(missing, |entry| entry.unknown(["kind"])));
        };
        let others = [("switching", None), ("trend", None)];
        let transition = kind.choice(
            &Transition::NAMED
                .map(|(name, own)| (name, Some(own)))
                .into_iter()
                .chain(others)
                .collect::<Vec<_>>(),
        )?;
        let names = |node: &Node<'_>| match node.items().as_slice() {
            [] => Err(node.must_be("a list of at least one name")),
            items => items.iter().map(Node::setting).collect(),
        };
        let parameters: Vec<Setting> = optional(get("parameters"), names)?.unwrap_or_default();
        let over_blocks = get("over").is_some_and(|over| over.choice(&[("block", ())]).is_ok());
        let kind = match transition {
            Some(Transition::Autoregressive) if over_blocks => {
                Some(Kind::Blocks(Box::new(blocks(&item, true)?)))
            }
            Some(transition) => {
                walks.push(walk_spec::read(&item, transition, parameters.clone())?);
                None
            }
            None if kind.text()?.eq_ignore_ascii_case("trend") => {
                Some(Kind::Blocks(Box::new(blocks(&item, false)?)))
            }
            None => Some(Kind::Switching(Box::new(switching(&item)?))),
        };
        let second =
            kind.and_then(|kind| spec.replace(DynamicsSpec { parameters, place: item.place(), kind }));
        if second.is_some() || (spec.is_some() && !walks.is_empty()) {
            return Err(error!("a model that switches, or changes by block, has one kind of dynamics")
                .at(item.place())
                .help("list all that changes under one [[dynamics]]"));
        }
    }
    Ok((spec, walks))
}

fn switching(item: &Node<'_>) -> Result<SwitchingSpec> {
    let [_, _, states, stay, pool_stay, order_by, guessing] =
        item.fields(["kind", "parameters", "states", "stay", "pool_stay", "order_by", "guessing"])?;
    let pool_stay = optional(pool_stay, Node::flag)?.unwrap_or(false);
    let stay = optional(stay, |node| match stated(node)?.law {
        law if !pool_stay => node.locate(law.truncated(Interval::UNIT)),
        law if law.support().low < 0.0 => Ok(law),
        _ => Err(error!("with `pool_stay`, this prior is on the logit scale, but it has no negative values")
            .at(node.place())
            .help("use a law such as `normal(2, 1)`")),
    })?;
    Ok(SwitchingSpec {
        states: optional(states, |node| node.whole(2..=MOST_STATES))?.unwrap_or(2),
        guessing: optional(guessing, Node::flag)?.unwrap_or(false),
        stay: stay.map_or_else(|| Law::parse(if pool_stay { "normal(2, 1)" } else { "beta(4, 1)" }), Ok)?,
        pool_stay,
        order_by: optional(order_by, Node::setting)?,
    })
}

fn blocks(item: &Node<'_>, persists: bool) -> Result<BlocksSpec> {
    let keys = [
        "kind",
        "parameters",
        "over",
        "subject_means",
        "covariance",
        "sd",
        "persistence",
        "degree",
        "time",
        "prior",
    ];
    let [_, _, over, subject_means, covariance, sd, persistence, degree, time, prior] = item.fields(keys)?;
    let over = over.ok_or_else(|| {
        error!("these dynamics act over blocks").at(item.place()).help("add `over = \"block\"`")
    })?;
    over.choice(&[("block", ())])?;
    if let Some(stray) = persistence.filter(|_| !persists) {
        return Err(error!("a trend's blocks are independent")
            .at(stray.place())
            .help("use `kind = \"autoregressive\"`, which takes a `degree` too"));
    }
    Ok(BlocksSpec {
        persistence: persists
            .then(|| optional(persistence, laws))
            .transpose()?
            .map(Option::unwrap_or_default),
        degree: optional(degree, |node| node.whole(0..=HIGHEST_DEGREE))?.unwrap_or(usize::from(!persists)),
        raw_time: optional(time, |node| node.choice(&[("scaled", false), ("raw", true)]))?.unwrap_or(false),
        prior: optional(prior, stated)?,
        subject_means: optional(subject_means, Node::flag)?.unwrap_or(true),
        spread: spread_spec(covariance, sd)?,
    })
}
