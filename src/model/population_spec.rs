//! The `[population]` of a model file.

use itertools::Itertools;

use super::document::{Node, optional};
use super::file::{Laws, Stated, laws, leaves, stated};
use super::formula::Formula;
use crate::data::Setting;
use crate::error::{Result, error};
use crate::syntax;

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
    /// What is the same for all subjects.
    pub shared: Vec<Setting>,
    pub between: Vec<Between>,
    /// The priors of the effects between subjects.
    pub effect: Laws,
}

/// A formula for the group means of some name, or of all.
#[derive(Debug, Clone)]
pub struct Between {
    pub name: Option<Setting>,
    pub formula: Formula,
    pub place: String,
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

pub fn read(node: &Node<'_>) -> Result<PopulationSpec> {
    let [pooling, mean, covariance, sd, shared, between, effect] =
        node.fields(["pooling", "mean", "covariance", "sd", "shared", "between", "effect"])?;
    let formulas = |node: &Node<'_>| {
        let one = |name, node: &Node<'_>| {
            Ok(Between { name, formula: node.locate(Formula::parse(node.text()?))?, place: node.place() })
        };
        if node.is_table() {
            leaves(node)?.into_iter().map(|(name, leaf)| one(Some(name), &leaf)).collect()
        } else {
            one(None, node).map(|own| vec![own])
        }
    };
    if let Some(effect) = effect.filter(|_| between.is_none()) {
        return Err(
            error!("`effect` is the prior of the terms of `between`, and there are none").at(effect.place())
        );
    }
    let choices = [("partial", Pooling::Partial), ("none", Pooling::None), ("complete", Pooling::Complete)];
    let spec = PopulationSpec {
        pooling: optional(pooling, |node| node.choice(&choices))?,
        mean: optional(mean, stated)?,
        spread: spread_spec(covariance, sd)?,
        shared: optional(shared, |node| node.items().iter().map(Node::setting).try_collect())?
            .unwrap_or_default(),
        between: optional(between, formulas)?.unwrap_or_default(),
        effect: optional(effect, laws)?.unwrap_or_default(),
    };
    if let Some(unused) = covariance
        .or(sd)
        .or(shared)
        .or(between)
        .filter(|_| spec.pooling.is_some_and(|pooling| pooling != Pooling::Partial))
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
    let call = syntax::parse_call(text)?;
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
