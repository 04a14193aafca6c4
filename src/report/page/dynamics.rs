//! Figures of what changes over time: paths over the shaded conditions, blocks, and the probabilities of states.

use itertools::Itertools;

use super::{Figure, Layer, Mark, Panel, Point};
use crate::calibration::{Conditions, time_bins};
use crate::draws::Draws;
use crate::dynamics::switching::Conditioning;
use crate::engine::Bands;
use crate::math::stats::{mean, quantile, sorted};
use crate::model::Model;
use crate::report::summary::unit;
use crate::report::{block_bands, smoothed, state_bands};

/// The draws behind the probabilities of states.
const STATE_DRAWS: usize = 100;
/// Conditions are shaded only if they last this many trials on average.
const SHORTEST_SHADE: usize = 8;
const MOST_PATHS: usize = 8;

fn shades(model: &Model, conditions: &Conditions, subject: usize) -> Vec<Layer> {
    let rows = &model.trials.subjects[subject].rows;
    let ends =
        rows.chunk_by(|&a, &b| conditions.of_row[a] == conditions.of_row[b]).scan(0.5, |start, own| {
            let lower = std::mem::replace(start, *start + own.len() as f64);
            Some((conditions.of_row[own[0]], Point { x: lower, y: f64::NAN, lower, upper: *start }))
        });
    let stretches = ends.collect_vec();
    let layer = |(at, name): (usize, &String)| {
        Layer::new(
            name,
            Mark::Shade,
            [4, 2, 3, 5, 6, 7, 1, 0][at % 8],
            stretches.iter().filter(|own| own.0 == at).map(|own| own.1),
        )
    };
    let is_blocked = stretches.len() > 1 && stretches.len() * SHORTEST_SHADE <= rows.len();
    conditions.names.iter().enumerate().filter(|_| is_blocked).map(layer).collect()
}

fn line(bands: &Bands, at: usize) -> Layer {
    Layer::new(
        "",
        Mark::Line,
        0,
        bands.trials.iter().zip(1..).map(|(own, time)| Point::within(f64::from(time), own[at])),
    )
}

/// The median and the quartiles over subjects of their mean probability of each state, by block or by stretches of trials.
fn states_by_block(model: &Model, all: &[Bands]) -> Figure {
    let (blocks, bins) = (model.trials.blocks().ok().filter(|own| own.0.len() > 1), time_bins(model, 20, 10));
    let place = |(at, label): (usize, &String)| label.parse().unwrap_or(at as f64 + 1.0);
    let (name, of_row, places) = blocks.map_or(("trial", bins.of_row, bins.centres), |(labels, of_row)| {
        ("block", of_row, labels.iter().enumerate().map(place).collect())
    });
    let panel = |state: usize| {
        let of_subject = |(subject, bands): (&crate::data::Subject, &Bands)| {
            subject
                .rows
                .iter()
                .zip(&bands.trials)
                .map(|(&row, own)| (of_row[row], own[state][0]))
                .into_group_map()
        };
        let means = model
            .trials
            .subjects
            .iter()
            .zip(all)
            .flat_map(of_subject)
            .map(|(block, own)| (block, mean(&own)))
            .into_group_map();
        let point = |(block, own): (usize, Vec<f64>)| {
            let own = sorted(own);
            Point::within(places[block], [0.5, 0.5, 0.25, 0.75].map(|share| quantile(&own, share)))
        };
        Panel::new(
            format!("state {}", state + 1),
            [name, "probability"],
            [Layer::new("", Mark::Line, state, means.into_iter().sorted_by_key(|own| own.0).map(point))],
        )
    };
    Figure::new(
        "states-by-block",
        "States over time",
        "The median over subjects of each state's probability, with their quartiles.",
        (0..model.layout.states()).map(panel),
    )
    .shared()
}

/// `paths` are the draws that have whole paths, if there are such.
pub fn over_time(
    model: &Model,
    draws: &Draws,
    paths: Option<&Draws>,
    conditions: &Conditions,
) -> Vec<Figure> {
    let (count, x) = (model.trials.subjects.len(), if model.blocks.is_some() { "block" } else { "trial" });
    let all = match paths {
        Some(paths) => (0..count).map(|unit| smoothed(model, paths, unit..unit + 1)).collect_vec(),
        None if model.blocks.is_some() => block_bands(model, draws),
        None if model.layout.switches() && model.observation.abilities().density => {
            state_bands(model, draws, Conditioning::Smoothing, [STATE_DRAWS, 0]).collect()
        }
        None => return Vec::new(),
    };
    let label = |name: &String| {
        let unit = model
            .coefficients
            .iter()
            .position(|own| own.name == *name)
            .map(|at| unit(model, model.layout.maps[0][at]));
        unit.map_or(format!("probability of {}", name.replace('[', " ").replace(']', "")), |own| {
            if own.is_empty() { name.clone() } else { format!("{name} ({own})") }
        })
    };
    let panel = |subject: usize, at: usize| {
        let shades = if model.blocks.is_some() { Vec::new() } else { shades(model, conditions, subject) };
        Panel::new(
            if count > 1 { &model.trials.subjects[subject].id[..] } else { "" },
            [x, &label(&all[0].names[at])],
            shades.into_iter().chain([line(&all[subject], at)]),
        )
    };
    let shown = 0..if model.layout.switches() {
        model.layout.states() - usize::from(model.layout.states() == 2)
    } else {
        all[0].trials[0].len().min(MOST_PATHS)
    };
    let caption = "Posterior means with 95% bands, given all trials.";
    let mut figures = Vec::from_iter(model.layout.switches().then(|| states_by_block(model, &all)));
    if let Some(mean) = paths.filter(|_| count > 1).map(|paths| smoothed(model, paths, 0..count)) {
        let panels = mean
            .names
            .iter()
            .take(shown.end)
            .enumerate()
            .map(|(at, name)| Panel::new("", [x, &label(name)], [line(&mean, at)]));
        figures.push(
            Figure::new("mean-paths", "The mean of the subjects' paths", caption, panels).in_columns(2),
        );
    }
    if count == 1 {
        figures.push(Figure::new("paths", "Paths", caption, shown.map(|at| panel(0, at))).in_columns(1));
    } else {
        let figure = |at: usize| {
            Figure::new(
                format!("paths-{}", at + 1),
                format!("By subject: {}", label(&all[0].names[at])),
                caption,
                (0..count).map(|subject| panel(subject, at)),
            )
        };
        figures.extend(shown.map(|at| figure(at).shared().in_columns(if count > 20 { 4 } else { 2 })));
    }
    figures
}
