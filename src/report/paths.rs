//! What changes over time: each block's coefficients, or each trial's state probabilities and what they imply.

use std::io::{self, Write};

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::CsvWriter;
use crate::diagnostics::Moments;
use crate::draws::Draws;
use crate::dynamics::switching::Conditioning;
use crate::model::{Model, Role};

/// Paths are averaged over at most this many draws, evenly spread.
const MOST_DRAWS: usize = 1000;
/// Fewer are used where a subject's probabilities would be more numbers than this.
const MOST_NUMBERS: usize = 20_000_000;

/// The mean, SD and central 95% interval of a coefficient, given its sorted values and the place of each one's weight.
fn mixture(values: &[(f64, usize)], weights: &[f64]) -> [f64; 4] {
    let total: f64 = values.iter().map(|&(_, place)| weights[place]).sum();
    let mean = values.iter().map(|&(value, place)| value * weights[place]).sum::<f64>() / total;
    let variance =
        values.iter().map(|&(value, place)| (value - mean).powi(2) * weights[place]).sum::<f64>() / total;
    let end = |values: &mut dyn Iterator<Item = &(f64, usize)>| {
        let mut passed = values.scan(0.0, |mass, &(value, place)| {
            *mass += weights[place];
            Some((value, *mass))
        });
        passed.find(|&(_, mass)| mass >= 0.025 * total).map_or(mean, |(value, _)| value)
    };
    [mean, variance.sqrt(), end(&mut values.iter()), end(&mut values.iter().rev())]
}

pub(super) const HEADER: [&str; 7] = ["subject", "time", "parameter", "mean", "sd", "lower", "upper"];

pub fn write_block_paths(model: &Model, draws: &Draws, labels: &[String], out: impl Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(out, HEADER)?;
    for ((unit, coordinate), column) in
        model.unit_columns().iter().copied().zip(model.shared_columns()..).sorted()
    {
        if let Some(block) = model.layout.slots[coordinate].block {
            writer
                .texts([&model.units[unit].label, &labels[block], &model.slot_name(coordinate)])?
                .numbers(Moments::of(draws.column(column).concat()).figures())?
                .end_row()?;
        }
    }
    writer.finish()
}

pub fn write_paths(
    model: &Model,
    draws: &Draws,
    conditioning: Conditioning,
    out: impl Write,
) -> io::Result<()> {
    let states = model.layout.states();
    let longest = model.trials.subjects.iter().map(|subject| subject.rows.len()).max().unwrap_or(1);
    let points = draws
        .spread((MOST_NUMBERS / (longest * states)).clamp(50, MOST_DRAWS))
        .map(|row| model.units_of(&row))
        .collect_vec();
    let switching = model
        .layout
        .slots
        .iter()
        .filter(|slot| {
            slot.state == Some(0)
                && model.regressions[model.coefficients[slot.coefficient].parameter].role != Role::Stay
        })
        .map(|slot| slot.coefficient)
        .collect_vec();
    let names = (1..=states)
        .map(|state| format!("state[{state}]"))
        .chain(switching.iter().map(|&c| model.coefficients[c].name.clone()))
        .collect_vec();

    let mut writer = CsvWriter::new(out, HEADER)?;
    for (index, unit) in model.units.iter().enumerate() {
        let sorted_values = |&coefficient: &usize| {
            let value = |(point, map): (&Vec<Vec<f64>>, &Vec<usize>)| {
                model.coefficients[coefficient].link.natural(point[index][map[coefficient]])
            };
            points
                .iter()
                .cartesian_product(&model.layout.maps)
                .map(value)
                .zip(0..)
                .filter(|(_, place)| place % states < model.layout.naming.len())
                .sorted_by(|a, b| a.0.total_cmp(&b.0))
                .collect_vec()
        };
        let values = switching.iter().map(sorted_values).collect_vec();
        for series in &unit.series {
            let probabilities: Vec<Vec<f64>> = points
                .par_iter()
                .map(|point| model.state_probabilities(series, &point[index], conditioning))
                .collect();
            let subject = &model.trials.subjects[series.subject];
            let trial = |trial: usize| {
                let weights = probabilities
                    .iter()
                    .flat_map(|draw| &draw[trial * states..][..states])
                    .map(|p| p.min(1.0))
                    .collect_vec();
                let state = |state: usize| {
                    Moments::of(weights[state..].iter().step_by(states).copied().collect()).figures()
                };
                (0..states)
                    .map(state)
                    .chain(values.iter().map(|values| mixture(values, &weights)))
                    .collect_vec()
            };
            let rows: Vec<_> = (0..subject.rows.len()).into_par_iter().map(trial).collect();
            for (time, row) in model.trials.times(subject).iter().zip(rows) {
                for (name, figures) in names.iter().zip(row) {
                    writer.texts([&subject.id, time, name])?.numbers(figures)?.end_row()?;
                }
            }
        }
    }
    writer.finish()
}
