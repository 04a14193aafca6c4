//! The report of a study.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;

use super::folder::Folder;
use super::{Benchmark, Calibration, Findings, benchmark, calibrate};
use crate::calibration::{Confusion, Measure, Quantity};
use crate::error::{Result, error};
use crate::report::page::{Figure, Layer, Mark, Panel, Part, Point, Report};

const MOST_QUANTITIES: usize = 32;
const SHOWN_REPLICATES: usize = 300;

fn diagonal([low, high]: [f64; 2]) -> Layer {
    Layer::new("", Mark::Dashed, None, [Point::at(low, low), Point::at(high, high)])
}

/// A path's name without its trial, and that trial.
fn on_trial(quantity: &Quantity) -> Option<(String, f64)> {
    let (path, trial) = quantity.name.strip_suffix(']')?.rsplit_once(',')?;
    (path.starts_with("path.") || path.starts_with("filtered."))
        .then_some((format!("{path}]"), trial.parse().ok()?))
}

fn calibration(own: &Calibration, folder: &Folder) -> Result<Vec<Figure>> {
    let shown = own
        .quantities
        .iter()
        .filter(|own| own.p_value.is_some())
        .sorted_by_key(|quantity| (!own.fails(quantity), quantity.recovery.is_some()))
        .take(MOST_QUANTITIES)
        .collect_vec();
    let ranks = |quantity: &&Quantity| {
        let band = own
            .band
            .iter()
            .map(|own| Point::within(own.at, [0.0, 0.0, own.lower - own.at, own.upper - own.at]));
        let found = own.band.iter().zip(&quantity.ecdf).map(|(own, share)| Point::at(own.at, share - own.at));
        let (label, ink) = if own.fails(quantity) { ("fails", 1) } else { ("passes", 0) };
        Panel::new(
            &quantity.name,
            ["rank of the truth", "ECDF less uniform"],
            [Layer::new("band", Mark::Dashed, None, band), Layer::new(label, Mark::Line, ink, found)],
        )
    };
    let mut clouds: IndexMap<_, _> = shown.iter().map(|own| (own.name.clone(), Vec::new())).collect();
    folder.read(|found| {
        for finding in if let calibrate::Found::Ranks(own) = found { own } else { Vec::new() } {
            let cloud = clouds.get_mut(&finding.name).filter(|own| own.len() < SHOWN_REPLICATES);
            cloud
                .into_iter()
                .zip(finding.moments)
                .for_each(|(own, [truth, mean, _])| own.push(Point::at(truth, mean)));
        }
    })?;
    let recovery = |(name, cloud): (String, Vec<Point>)| {
        let ends = cloud.iter().map(|own| own.x).minmax().into_option()?;
        Some(Panel::new(
            name,
            ["truth", "posterior mean"],
            [diagonal(ends.into()), Layer::new("", Mark::Cloud, 0, cloud)],
        ))
    };
    let trials = own
        .quantities
        .iter()
        .filter_map(|own| on_trial(own).map(|(path, trial)| (path, (trial, own))))
        .into_group_map()
        .into_iter()
        .sorted_by(|a, b| a.0.cmp(&b.0))
        .collect_vec();
    type Reading = fn(&Quantity) -> Option<f64>;
    let measures: [(&str, Reading); 3] = [
        ("R²", |own| Some(own.recovery?.r2)),
        ("contraction", |own| Some(own.recovery?.contraction)),
        ("95% coverage", |own| own.coverage[2]),
    ];
    let over_time = trials
        .iter()
        .map(|(path, own)| (path.split_once('.').unwrap_or_default(), own))
        .into_group_map_by(|own| own.0.1)
        .into_iter()
        .sorted_by_key(|own| own.0)
        .flat_map(|(name, kinds)| {
            measures.map(|(label, of)| {
                let layer = |&((kind, _), own): &((&str, &str), &Vec<(f64, &Quantity)>)| {
                    let points = own.iter().filter_map(|(trial, own)| Some(Point::at(*trial, of(own)?)));
                    Layer::new(
                        if kind == "path" { "given all trials" } else { "given the trials so far" },
                        Mark::Line,
                        usize::from(kind != "path"),
                        points,
                    )
                };
                Panel::new(name, ["trial", label], kinds.iter().map(layer))
            })
        });
    Ok(vec![
        Figure::new(
            "ranks",
            "Ranks",
            "A calibrated posterior keeps every curve within the band. Any that fail come first.",
            shown.iter().map(ranks),
        )
        .shared(),
        Figure::new(
            "recovery",
            "Recovery",
            "Each point is a replicate.",
            clouds.into_iter().filter_map(recovery),
        ),
        Figure::new("recovery-over-time", "Recovery over time", "At ten trials of each path.", over_time)
            .in_columns(3),
    ])
}

fn confusion(own: &Confusion) -> Vec<Figure> {
    let tiles = own.matrix.iter().enumerate().flat_map(|(row, shares)| {
        shares
            .iter()
            .zip(1..)
            .map(move |(&y, found)| Point { lower: f64::from(found), ..Point::at(row as f64, y) })
    });
    let matrix = Panel::new(
        "",
        ["true model", "number of the most probable model"],
        [Layer::new("", Mark::Tiles, 5, tiles)],
    );
    let curve = |(name, bins): (&String, &Vec<crate::calibration::Bin>)| {
        let points =
            bins.iter().filter(|own| own.replicates > 0).map(|own| Point::at(own.probability, own.frequency));
        Panel::new(
            name,
            ["its probability", "share that it made"],
            [diagonal([0.0, 1.0]), Layer::new("", Mark::Points, 0, points)],
        )
    };
    vec![
        Figure::new("confusion", "Confusion matrix", "Each row is the model that made the data.", [matrix])
            .in_rows(own.models.iter().zip(1..).map(|(name, number)| format!("{number}: {name}"))),
        Figure::new(
            "calibration",
            "Calibration of the probabilities",
            "Honest probabilities lie on the line.",
            own.models.iter().zip(&own.curves).map(curve),
        ),
    ]
}

fn agreement(own: &Benchmark, folder: &Folder) -> Result<Vec<Figure>> {
    let measure = |(measure, name): (Measure, &str)| {
        let scores = || {
            own.parameters
                .iter()
                .enumerate()
                .filter_map(|(row, own)| Some((row as f64, own.scores.get(&measure)?)))
        };
        let floor = Layer::new(
            "exact against exact",
            Mark::Points,
            6,
            scores().map(|(row, own)| Point::at(row, own.floor)),
        );
        Panel::new(
            "",
            ["parameter", name],
            [
                Layer::new(
                    "approximate",
                    Mark::Points,
                    1,
                    scores().map(|(row, own)| Point::at(row, own.value)),
                ),
                floor,
            ],
        )
    };
    let over_time = own
        .over_time
        .chunk_by(|a, b| a.name == b.name)
        .cartesian_product([(Measure::Error, "error (exact SDs)"), (Measure::SdRatio, "SD ratio")])
        .map(|(trials, (measure, label))| {
            let line = |of: fn(&crate::calibration::Score) -> f64| {
                trials
                    .iter()
                    .filter_map(move |own| Some(Point::at(own.trial? as f64, of(own.scores.get(&measure)?))))
            };
            Panel::new(
                &trials[0].name,
                ["trial", label],
                [
                    Layer::new("approximate", Mark::Line, 1, line(|own| own.value)),
                    Layer::new("exact against exact", Mark::Line, 6, line(|own| own.floor)),
                ],
            )
        });
    let (mut examples, mut number) = (Vec::new(), 0);
    folder.read(|found: benchmark::Found| {
        number += 1;
        for (name, both) in found.paths {
            let layer = |(ink, trials): (usize, Vec<[f64; 4]>)| {
                Layer::new(
                    ["exact", "approximate"][ink],
                    Mark::Line,
                    ink,
                    trials.into_iter().zip(1..).map(|(own, trial)| Point::within(f64::from(trial), own)),
                )
            };
            examples.push(Panel::new(
                format!("data set {number}"),
                ["trial", &name],
                both.into_iter().enumerate().map(layer),
            ));
        }
    })?;
    Ok(vec![
        Figure::new(
            "agreement",
            "Agreement",
            "Means over the data sets, each beside its noise floor.",
            Measure::ALL.into_iter().zip(Measure::NAMES).map(measure),
        )
        .in_rows(own.parameters.iter().map(|own| &own.name)),
        Figure::new(
            "paths",
            "Approximate against exact paths",
            "Posterior means with 95% bands, for the first data sets.",
            examples,
        )
        .in_columns(3),
        Figure::new("agreement-over-time", "Agreement over time", "Means over the data sets.", over_time)
            .in_columns(2),
    ])
}

/// A page on a finished study, for the source that it last judged.
pub fn report_study(path: &Path) -> Result<Report> {
    let folder = Folder::finished(path)?;
    let findings = folder.findings()?;
    let (title, verdict, troubles, table, figures, next) = match &findings {
        Findings::Calibration(own) => {
            let figures =
                own.recovery.as_ref().map_or_else(|| calibration(own, &folder), |own| Ok(confusion(own)))?;
            let next = if own.passed {
                "see below how well the truth is recovered, which calibration does not promise"
            } else {
                "see below which quantities fail, and run the study again with another seed"
            };
            ("A calibration study", own.verdict(), &own.troubles, own.grid(), figures, next)
        }
        Findings::Benchmark(own) => {
            let next = "figures near their noise floors mean that the estimator is as good as exact; for others, train for longer";
            let errors =
                own.parameters.iter().filter_map(|own| Some((&own.name, own.scores.get(&Measure::Error)?)));
            let worst = errors.max_by(|a, b| a.1.value.total_cmp(&b.1.value));
            let worst = worst.map(|(name, own)| {
                format!(
                    "The mean of `{name}` is furthest off, by {:.2} ({:.2}) exact SDs.",
                    own.value, own.floor
                )
            });
            (
                "A benchmark",
                format!("{} {} {}", own.verdict(), worst.unwrap_or_default(), own.costs),
                &own.troubles,
                own.grid(),
                agreement(own, &folder)?,
                next,
            )
        }
        _ => return Err(error!("{} holds no finished study", path.display())),
    };
    let mut parts = vec![Part::Heading("Findings".into()), Part::Table(table)];
    parts.extend(Part::section("Figures", figures));
    parts.extend([Part::Heading("For a methods section".into()), Part::Text(folder.methods()?)]);
    let verdict = [verdict]
        .into_iter()
        .chain(troubles.to_string().lines().map(|line| line.trim().into()))
        .chain([format!("Next: {next}.")])
        .collect();
    Ok(Report { title: title.into(), is_sound: findings.is_sound(), verdict, parts })
}
