//! What changes over time: each block's coefficients, or each trial's state probabilities and what they imply.

use std::io::{self, Write};

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::CsvWriter;
use crate::diagnostics::Moments;
use crate::draws::Draws;
use crate::dynamics::switching::Conditioning;
use crate::engine::Bands;
use crate::model::{Model, Role};

/// The subject whose rows are the mean of all subjects' paths.
const GROUP: &str = "(mean)";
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

/// Writes each subject's bands. One more than there are subjects is that of their mean, whose trials are numbered from 1.
pub fn write_bands(model: &Model, all: impl IntoIterator<Item = Bands>, out: impl Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(out, ["subject", "time", "parameter", "mean", "sd", "lower", "upper"])?;
    for (at, Bands { names, trials, .. }) in all.into_iter().enumerate() {
        let (id, times) = match (model.trials.subjects.get(at), &model.blocks) {
            (Some(subject), Some(blocks)) => (subject.id.as_str(), blocks.labels.clone()),
            (Some(subject), None) => (subject.id.as_str(), model.trials.times(subject)),
            (None, _) => (GROUP, (1..=trials.len()).map(|trial| trial.to_string()).collect()),
        };
        for (time, row) in times.iter().zip(trials) {
            names.iter().zip(row).try_for_each(|(name, figures)| {
                writer.texts([id, time, name])?.numbers(figures)?.end_row()
            })?;
        }
    }
    writer.finish()
}

/// Each subject's coefficients that change over blocks, with a block in the place of a trial.
pub fn block_bands(model: &Model, draws: &Draws) -> Vec<Bands> {
    let block = |at: usize| model.layout.slots[at].block;
    let columns = model
        .unit_columns()
        .iter()
        .copied()
        .zip(model.shared_columns()..)
        .filter(|&((_, at), _)| block(at).is_some())
        .sorted()
        .collect_vec();
    let of_unit = |own: &[((usize, usize), usize)]| {
        let blocks = own.chunk_by(|a, b| block(a.0.1) == block(b.0.1)).collect_vec();
        let figures = |&(_, column): &(_, usize)| Moments::of(draws.column(column).concat()).figures();
        Bands {
            names: blocks[0].iter().map(|&((_, at), _)| model.slot_name(at)).collect(),
            trials: blocks.iter().map(|own| own.iter().map(figures).collect()).collect(),
            problem: None,
        }
    };
    columns.par_chunk_by(|a, b| a.0.0 == b.0.0).map(of_unit).collect()
}

/// Each subject's probabilities of the states, from at most so many draws, and the first so many coefficients that switch.
pub fn state_bands(
    model: &Model,
    draws: &Draws,
    conditioning: Conditioning,
    [most, coefficients]: [usize; 2],
) -> impl Iterator<Item = Bands> {
    let states = model.layout.states();
    let longest = model.trials.subjects.iter().map(|subject| subject.rows.len()).max().unwrap_or(1);
    let points = draws
        .spread((MOST_NUMBERS / (longest * states)).clamp(50, MOST_DRAWS).min(most))
        .map(|row| model.units_of(&row))
        .collect_vec();
    let role = |coefficient: usize| model.regressions[model.coefficients[coefficient].parameter].role;
    let slots = model
        .layout
        .slots
        .iter()
        .filter(|slot| slot.state == Some(0) && role(slot.coefficient) != Role::Stay);
    let switching = slots.map(|slot| slot.coefficient).take(coefficients).collect_vec();
    let names = (1..=states)
        .map(|state| format!("state[{state}]"))
        .chain(switching.iter().map(|&c| model.coefficients[c].name.clone()))
        .collect_vec();
    let all = model
        .units
        .iter()
        .enumerate()
        .flat_map(|(index, unit)| unit.series.iter().map(move |series| (index, series)));
    all.map(move |(index, series)| {
        let sorted_values = |&coefficient: &usize| {
            let value = |(point, map): (&Vec<Vec<f64>>, &Vec<usize>)| {
                model.coefficients[coefficient].link.natural(point[index][map[coefficient]])
            };
            let values = points.iter().cartesian_product(&model.layout.maps).map(value).zip(0..);
            values
                .filter(|(_, place)| place % states < model.layout.naming.len())
                .sorted_by(|a, b| a.0.total_cmp(&b.0))
                .collect_vec()
        };
        let values = switching.iter().map(sorted_values).collect_vec();
        let probabilities: Vec<Vec<f64>> = points
            .par_iter()
            .map(|point| model.state_probabilities(series, &point[index], conditioning))
            .collect();
        let trial = |trial: usize| {
            let weights = probabilities
                .iter()
                .flat_map(|draw| &draw[trial * states..][..states])
                .map(|p| p.min(1.0))
                .collect_vec();
            let state = |state: usize| {
                Moments::of(weights[state..].iter().step_by(states).copied().collect()).figures()
            };
            (0..states).map(state).chain(values.iter().map(|values| mixture(values, &weights))).collect_vec()
        };
        Bands {
            names: names.clone(),
            trials: (0..series.rows.len()).into_par_iter().map(trial).collect(),
            problem: None,
        }
    })
}
