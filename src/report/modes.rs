//! The modes of a switching posterior, each with its probability.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::text::{Grid, figure};
use crate::diagnostics::{self, Estimate};
use crate::draws::Draws;
use crate::math::stats;
use crate::model::Model;

/// One of several modes of the group means, or of one subject's parameters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mode {
    /// The subject, unless it is a mode of the group means.
    pub subject: Option<String>,
    /// Its posterior probability.
    pub probability: f64,
    /// The Monte Carlo error of that.
    pub mcse: Option<f64>,
    /// Each coefficient's posterior mean within the mode, on the natural scale.
    pub means: IndexMap<String, f64>,
}

/// The modes of some points, if there are several, and the mode of each point.
fn census(
    model: &Model,
    subject: Option<&str>,
    points: &[Vec<f64>],
    length: usize,
) -> (Vec<Mode>, Vec<usize>) {
    let assigned = diagnostics::assign_modes(points);
    let count = assigned.iter().max().map_or(0, |last| last + 1);
    let mode = |mode: usize| {
        let inside = assigned.iter().map(|&own| f64::from(own == mode)).collect_vec();
        let share = Estimate::of(&inside.chunks(length).collect_vec());
        let mean = |at: usize| {
            let members = points.iter().zip(&assigned).filter(|(_, own)| **own == mode);
            (
                model.slot_name(at),
                stats::mean(&members.map(|(point, _)| model.link_of(at).natural(point[at])).collect_vec()),
            )
        };
        let order = (0..points[0].len()).sorted_by_key(|&at| model.layout.rank(at));
        Mode {
            subject: subject.map(String::from),
            probability: share.mean,
            mcse: share.mcse_mean,
            means: order.map(mean).collect(),
        }
    };
    ((0..count).filter(|_| count > 1).map(mode).collect(), assigned)
}

/// The modes of the group means and then of each subject, and the group's mode in each draw.
pub fn modes(model: &Model, draws: &Draws) -> (Vec<Mode>, Vec<usize>) {
    let points = |columns: &[(usize, usize)], linked: bool| {
        let columns = columns
            .iter()
            .map(|&(at, column)| (model.link_of(at), draws.column(column).concat()))
            .collect_vec();
        let point = |draw: usize| {
            columns
                .iter()
                .map(|(link, values)| if linked { values[draw] } else { link.apply(values[draw]) })
                .collect()
        };
        (0..draws.total()).map(point).collect_vec()
    };
    let means = model.mean_coordinates().into_iter().zip(0..).collect_vec();
    let (mut modes, assigned) = if means.is_empty() {
        Default::default()
    } else {
        census(model, None, &points(&means, true), draws.length())
    };
    let size = model.layout.stays().end;
    let own = model
        .unit_columns()
        .iter()
        .zip(model.shared_columns()..)
        .filter(|((_, at), _)| *at < size)
        .map(|(&(unit, at), column)| (unit, (at, column)))
        .sorted()
        .collect_vec();
    modes.par_extend(own.par_chunks(size).flat_map_iter(|own| {
        let columns = own.iter().map(|(_, column)| *column).collect_vec();
        census(model, Some(&model.units[own[0].0].label), &points(&columns, false), draws.length()).0
    }));
    (modes, assigned)
}

/// The group's modes side by side, and a line on the subjects'.
pub fn write(modes: &[Mode], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (group, own): (Vec<&Mode>, Vec<&Mode>) = modes.iter().partition(|mode| mode.subject.is_none());
    if let Some(first) = group.first() {
        let titles = (1..=group.len()).map(|mode| format!("mode {mode}")).collect_vec();
        let mut grid = Grid::new(
            &[""].into_iter().chain(titles.iter().map(String::as_str)).collect_vec(),
            1..group.len() + 1,
        );
        let mut row = |name: &str, cell: &dyn Fn(&Mode) -> String| {
            grid.rows
                .push([name.to_string()].into_iter().chain(group.iter().map(|mode| cell(mode))).collect())
        };
        row("probability", &|mode| format!("{:.3}", mode.probability));
        row("its Monte Carlo error", &|mode| {
            mode.mcse.map(|error| format!("{error:.3}")).unwrap_or_default()
        });
        first
            .means
            .iter()
            .for_each(|(name, size)| row(name, &|mode| figure(mode.means[name], 0.1 * size.abs())));
        write!(
            f,
            "\nThe group means have {} modes, which the table above averages over. The typical subject in each:\n{grid}",
            group.len()
        )?;
    }
    let of_subject = |modes: &[&Mode]| {
        let shares = modes.iter().map(|mode| format!("{:.2}", mode.probability)).join(", ");
        format!("{} ({shares})", modes[0].subject.as_deref().unwrap_or_default())
    };
    if own.is_empty() {
        return Ok(());
    }
    let subjects = own.chunk_by(|a, b| a.subject == b.subject).map(of_subject).join("; ");
    writeln!(
        f,
        "\nSubjects with several modes, and their probabilities (`--json` has their means): {subjects}"
    )
}
