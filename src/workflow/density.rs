//! Log densities, their gradients and simulated trials at given parameters, by the code that fits use.

use std::io::{self, Write};
use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;

use super::points::{Arrays, Points, Sheet, append, cell};
use crate::data::{self, CsvWriter, Outcome, Table};
use crate::error::{Result, error};
use crate::math::lanes::padded;
use crate::math::random::Key;
use crate::observation::{Batch, Columns, Conventions, Families, Observation, Output, Structure};

/// The rows that are evaluated at once, and those that a thread takes at once.
const BATCH: usize = 256;
const TASK: usize = 32 * BATCH;

/// The columns `log_density` and, if asked for, `d_NAME` for each parameter column of the points.
#[derive(Debug, Clone)]
pub struct Densities(pub Vec<(String, Vec<f64>)>);

impl Densities {
    /// Writes them as CSV. The derivatives at an impossible point are left empty.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let mut writer = CsvWriter::new(out, self.0.iter().map(|(name, _)| name))?;
        for row in 0..self.0.first().map_or(0, |(_, values)| values.len()) {
            writer.numbers(self.0.iter().map(|(_, values)| values[row]))?.end_row()?;
        }
        writer.finish()
    }
}

/// Evaluates a family at each row of a table.
///
/// The columns are `rt`, `response` (`upper` or `lower`, or an accumulator's number) and the parameters. In a
/// race, `v1`, `v2` and so on give each accumulator its own. A convention such as `drift` may be a column too.
pub fn densities(family: &str, table: &Table, gradient: bool, families: &Families) -> Result<Densities> {
    tabulate(family, table, [false, gradient], families)
}

/// The same for the probability of each row's response by its time, as `log_cdf`.
pub fn distributions(family: &str, table: &Table, gradient: bool, families: &Families) -> Result<Densities> {
    tabulate(family, table, [true, gradient], families)
}

fn tabulate(family: &str, table: &Table, wanted: [bool; 2], families: &Families) -> Result<Densities> {
    let mut defaults = Conventions::default();
    let observation = families.build(family, &mut defaults)?;
    check(family, &*observation, wanted)?;
    let points = Points::new(&*observation, table)?;
    let (rt, response) = outcomes(observation.structure(), points.sets.len(), table)?;
    let job = |observation: &dyn Observation| {
        Job { observation, points: &points, rt: &rt, response: &response }.run(table, wanted)
    };
    let keys: Vec<_> =
        defaults.asked().iter().filter_map(|key| Some((key, table.find(key).ok()??))).collect();
    let (mut all, choices) = (job(&*observation)?, |&row: &usize| {
        keys.iter().map(|(key, column)| (key.to_string(), column.text(row).to_string())).collect_vec()
    });
    for (choices, rows) in (0..table.len())
        .filter(|_| !keys.is_empty())
        .into_group_map_by(choices)
        .into_iter()
        .sorted_by_key(|own| own.1[0])
    {
        let own = job(&*families
            .build(family, &mut Conventions::new(choices))
            .map_err(|error| error.at(table.place(rows[0])))?)?;
        all.0
            .iter_mut()
            .zip(own.0)
            .for_each(|(all, own)| rows.iter().for_each(|&row| all.1[row] = own.1[row]));
    }
    all.0[1..].sort_by_key(|(name, _)| table.names().position(|own| own == &name[2..]));
    Ok(all)
}

fn check(family: &str, observation: &dyn Observation, [cumulative, gradient]: [bool; 2]) -> Result<()> {
    if !observation.abilities().density || (gradient && !observation.abilities().gradient) {
        return Err(error!("the family `{family}` has no {}", if gradient { "gradient" } else { "density" }));
    } else if cumulative && observation.structure().measure().is_some() {
        return Err(error!("the family `{family}` has no response times, and so no distribution of them"));
    }
    Ok(())
}

/// A table's RTs or numbers, and its responses as [`Arrays`] has them.
fn outcomes(structure: Structure, accumulators: usize, table: &Table) -> Result<(Vec<f64>, Vec<f64>)> {
    if let Some(measure) = structure.measure() {
        return Ok((table.covariate(table.column(measure.role())?)?, vec![1.0]));
    }
    let (first, choices) = match structure {
        Structure::Race => (1, (1..=accumulators).map(|number| number.to_string()).collect_vec()),
        _ => (0, vec!["lower".into(), "upper".into()]),
    };
    let response = |text: &str| {
        let at = choices.iter().position(|choice| *choice == data::code(text));
        at.map(|at| (first + at) as f64)
            .ok_or_else(|| error!("unknown response `{text}`").suggest(text, &choices))
    };
    let column = table.column("rt")?;
    let rt = table
        .numbers(column)?
        .into_iter()
        .enumerate()
        .map(|(row, rt)| rt.ok_or_else(|| table.gap(column, row)))
        .try_collect()?;
    Ok((rt, table.convert(table.column("response")?, response)?))
}

impl Arrays<'_> {
    /// The log densities of some outcomes or, if `cumulative`, their log distribution functions. A series has its
    /// numbers as `rt`, and 1 as its response.
    pub fn densities(
        &self,
        rt: &[f64],
        response: &[f64],
        cumulative: bool,
        gradient: bool,
        families: &Families,
    ) -> Result<Densities> {
        let (observation, points) = self.read(families)?;
        check(self.family, &*observation, [cumulative, gradient])?;
        self.check_length("rt", rt).and(self.check_length("response", response))?;
        Job { observation: &*observation, points: &points, rt, response }.run(self, [cumulative, gradient])
    }

    /// Each trial's RT or number, and its response. An omission has an infinite RT, and NaN as its response.
    pub fn simulate(&self, seed: u64, families: &Families) -> Result<[Vec<f64>; 2]> {
        let (observation, points) = self.read(families)?;
        let (mut rt, mut response, sources) =
            (vec![0.0; self.trials], vec![0.0; self.trials], points.sets.concat());
        let code =
            |own: usize| if observation.structure() == Structure::Race { own + 1 } else { 1 - own } as f64;
        rt.par_chunks_mut(TASK).zip(response.par_chunks_mut(TASK)).enumerate().for_each(
            |(task, (rt, response))| {
                let (rows, mut values, mut outcomes) =
                    (task * TASK..task * TASK + rt.len(), Vec::new(), vec![Outcome::Missing; rt.len()]);
                points.columns.iter().for_each(|own| append(&mut values, &own.1, &rows));
                observation.simulate(
                    &Columns::new(&values, &sources, padded(rows.len())),
                    &mut Key::new(seed).branch(task).stream(),
                    &mut outcomes,
                );
                for (rt, response, own) in itertools::izip!(rt, response, outcomes) {
                    (*rt, *response) =
                        (own.number().unwrap_or(f64::NAN), own.response().map_or(f64::NAN, code));
                }
            },
        );
        match rt.iter().position(|own| own.is_nan()) {
            Some(row) => Err(error!("these parameters are out of their range").at(self.place(row))),
            None => Ok([rt, response]),
        }
    }
}

struct Job<'a> {
    observation: &'a dyn Observation,
    points: &'a Points<'a>,
    rt: &'a [f64],
    response: &'a [f64],
}

impl Job<'_> {
    /// The index of a response, as a number.
    fn index(&self) -> impl Fn(f64) -> f64 {
        let is_race = self.observation.structure() == Structure::Race;
        move |code| if is_race { code - 1.0 } else { f64::from(code <= 0.0) }
    }

    fn check(&self, sheet: &impl Sheet, rows: &Range<usize>) -> Result<()> {
        let structure = self.observation.structure();
        let (low, high) =
            if structure == Structure::Race { (1, self.points.sets.len() as i32) } else { (-1, 1) };
        let (measure, is_known) =
            (structure.measure(), |code: f64| f64::from((code as i32).clamp(low, high)) == code);
        let is_possible = |value: f64| measure.map_or(!value.is_nan(), |own| own.admits(value));
        if let Some(row) = rows.clone().find(|&row| !is_known(cell(self.response, row))) {
            return Err(error!("a response must be a whole number from {low} to {high}").at(sheet.place(row)));
        }
        let row = rows.clone().find(|&row| !is_possible(cell(self.rt, row)));
        row.map_or(Ok(()), |row| {
            Err(error!("this family has no such `{}`", measure.map_or("rt", |own| own.role()))
                .at(sheet.place(row)))
        })
    }

    fn run(&self, sheet: &(impl Sheet + Sync), [cumulative, gradient]: [bool; 2]) -> Result<Densities> {
        let count = if gradient { self.points.columns.len() } else { 0 };
        let mut results = (0..=count).map(|_| vec![0.0; sheet.rows()]).collect_vec();
        let mut parts = results.iter_mut().map(|own| own.chunks_mut(TASK)).collect_vec();
        let tasks: Vec<Vec<_>> =
            std::iter::from_fn(|| parts.iter_mut().map(Iterator::next).collect()).collect();
        let work = |(task, mut out): (usize, Vec<&mut [f64]>)| {
            let rows = task * TASK..task * TASK + out[0].len();
            self.check(sheet, &rows)?;
            if cumulative {
                self.accumulate(rows, &mut out)
            } else {
                self.evaluate(rows, &mut out)
            };
            Ok(())
        };
        tasks
            .into_par_iter()
            .enumerate()
            .map(work)
            .collect::<Vec<Result<()>>>()
            .into_iter()
            .collect::<Result<()>>()?;
        let names = self.points.columns.iter().map(|own| own.0.map(|name| format!("d_{name}")));
        let names =
            [Some(if cumulative { "log_cdf" } else { "log_density" }.into())].into_iter().chain(names);
        Ok(Densities(names.zip(results).filter_map(|(name, values)| Some((name?, values))).collect()))
    }

    fn accumulate(&self, rows: Range<usize>, out: &mut [&mut [f64]]) {
        let sources = self.points.sets.concat();
        for (at, row) in rows.enumerate() {
            let point = sources.iter().map(|&source| cell(&self.points.columns[source].1, row)).collect_vec();
            let chance = self.observation.cdf(
                &point,
                self.index()(cell(self.response, row)) as usize,
                cell(self.rt, row),
            );
            out[0][at] = chance.value.max(0.0).ln();
            for (source, slope) in sources.iter().zip(chance.slopes) {
                out.get_mut(source + 1).into_iter().for_each(|own| own[at] += slope / chance.value);
            }
        }
    }

    fn evaluate(&self, all: Range<usize>, out: &mut [&mut [f64]]) {
        let (Points { columns, sets }, width, index) = (self.points, self.points.sets[0].len(), self.index());
        // In a race, the accumulator that responded changes places with the first.
        let source = |place: usize, response: f64| {
            let (own, winner) = (place / width, response as usize % sets.len());
            sets[if own == 0 { winner } else { own * usize::from(own != winner) }][place % width]
        };
        let (places, [mut values, mut rt, mut response, mut logs, mut slopes]) =
            ((0..width * sets.len()).collect_vec(), <[Vec<f64>; 5]>::default());
        for rows in all.clone().step_by(BATCH).map(|first| first..all.end.min(first + BATCH)) {
            let (length, first) = (padded(rows.len()), rows.start - all.start);
            [&mut values, &mut rt, &mut response].into_iter().for_each(Vec::clear);
            append(&mut rt, self.rt, &rows);
            append(&mut response, self.response, &rows);
            response.iter_mut().for_each(|own| *own = index(*own));
            for &place in &places {
                if let [only] = &sets[..] {
                    append(&mut values, &columns[only[place]].1, &rows);
                } else {
                    values.extend(
                        response
                            .iter()
                            .zip(rows.start..)
                            .map(|(&own, row)| cell(&columns[source(place, own)].1, row.min(rows.end - 1))),
                    );
                }
            }
            logs.resize(length, 0.0);
            slopes.resize(if out.len() > 1 { length * places.len() } else { 0 }, 0.0);
            let batch =
                Batch { parameters: Columns::new(&values, &places, length), rt: &rt, response: &response };
            self.observation.evaluate(
                &batch,
                Output { log_density: &mut logs, gradient: (out.len() > 1).then_some(&mut slopes) },
            );
            out[0][first..][..rows.len()].copy_from_slice(&logs[..rows.len()]);
            for ((place, own), lane) in slopes.chunks(length).enumerate().cartesian_product(0..rows.len()) {
                out[1 + source(place, response[lane])][first + lane] +=
                    if logs[lane].is_finite() { own[lane] } else { f64::NAN };
            }
        }
    }
}
