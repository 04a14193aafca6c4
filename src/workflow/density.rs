//! Log densities and gradients at the points of a table, by the code that fits use.

use std::io::{self, Write};

use itertools::Itertools;

use crate::data::{self, CsvWriter, Table};
use crate::error::{Result, error};
use crate::math::lanes::padded;
use crate::observation::{Batch, Columns, Conventions, Families, Observation, Output, Structure};

const BATCH: usize = 256;
const MOST_ACCUMULATORS: usize = 32;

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

/// The points, as numbers.
struct Points {
    /// The parameter columns, with their names if they are in the table.
    columns: Vec<(Option<String>, Vec<f64>)>,
    /// For each accumulator, the column of each parameter.
    sets: Vec<Vec<usize>>,
    responses: Vec<usize>,
    rt: Vec<f64>,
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

fn tabulate(
    family: &str,
    table: &Table,
    [cumulative, gradient]: [bool; 2],
    families: &Families,
) -> Result<Densities> {
    let mut defaults = Conventions::default();
    let observation = families.build(family, &mut defaults)?;
    if !observation.abilities().density || (gradient && !observation.abilities().gradient) {
        return Err(error!("the family `{family}` has no {}", if gradient { "gradient" } else { "density" }));
    }
    if cumulative && observation.structure().measure().is_some() {
        return Err(error!("the family `{family}` has no response times, and so no distribution of them"));
    }
    let points = read_points(&*observation, table)?;
    let keys: Vec<_> =
        defaults.asked().iter().filter_map(|key| Some((key, table.find(key).ok()??))).collect();
    let kind =
        |&row: &usize| (keys.iter().map(|(_, column)| column.text(row)).collect_vec(), points.responses[row]);
    let mut results = vec![vec![0.0; table.len()]; 1 + if gradient { points.columns.len() } else { 0 }];
    for ((choices, response), rows) in
        (0..table.len()).into_group_map_by(kind).into_iter().sorted_by_key(|(_, rows)| rows[0])
    {
        let mut conventions = Conventions::new(
            keys.iter().zip(choices).map(|((key, _), choice)| (key.to_string(), choice.into())),
        );
        let observation =
            families.build(family, &mut conventions).map_err(|error| error.at(table.place(rows[0])))?;
        let work = if cumulative { accumulate } else { evaluate };
        rows.chunks(BATCH).for_each(|rows| work(&*observation, &points, response, rows, &mut results));
    }
    let names = points.columns.iter().map(|(name, _)| name.as_ref());
    let log_density = results.remove(0);
    let derivatives = names.zip(results).filter_map(|(name, values)| Some((name?, values)));
    let derivatives = derivatives.sorted_by_key(|(name, _)| table.names().position(|own| own == *name));
    Ok(Densities(
        [(if cumulative { "log_cdf" } else { "log_density" }.into(), log_density)]
            .into_iter()
            .chain(derivatives.map(|(name, values)| (format!("d_{name}"), values)))
            .collect(),
    ))
}

fn accumulate(
    observation: &dyn Observation,
    points: &Points,
    response: usize,
    rows: &[usize],
    results: &mut [Vec<f64>],
) {
    let sources = points.sets.concat();
    for &row in rows {
        let point = sources.iter().map(|&source| points.columns[source].1[row]).collect_vec();
        let chance = observation.cdf(&point, response, points.rt[row]);
        results[0][row] = chance.value.max(0.0).ln();
        for (source, slope) in sources.iter().zip(chance.slopes) {
            results
                .get_mut(source + 1)
                .into_iter()
                .for_each(|derivatives| derivatives[row] += slope / chance.value);
        }
    }
}

fn evaluate(
    observation: &dyn Observation,
    points: &Points,
    response: usize,
    rows: &[usize],
    results: &mut [Vec<f64>],
) {
    let length = padded(rows.len());
    let gather =
        |values: &[f64]| (0..length).map(|lane| values[rows[lane.min(rows.len() - 1)]]).collect_vec();
    let values = points.columns.iter().flat_map(|(_, values)| gather(values)).collect_vec();
    let mut sets = points.sets.clone();
    sets.swap(0, response % points.sets.len());
    let sources = sets.concat();
    let (mut log_density, mut gradient) = (vec![0.0; length], vec![0.0; length * sources.len()]);
    let batch = Batch {
        parameters: Columns::new(&values, &sources, length),
        rt: &gather(&points.rt),
        response: &vec![response as f64; length],
    };
    observation.evaluate(
        &batch,
        Output { log_density: &mut log_density, gradient: (results.len() > 1).then_some(&mut gradient) },
    );
    for (lane, &row) in rows.iter().enumerate() {
        results[0][row] = log_density[lane];
        for (column, &source) in sources.iter().enumerate() {
            if let Some(derivatives) = results.get_mut(source + 1) {
                derivatives[row] +=
                    if log_density[lane].is_finite() { gradient[column * length + lane] } else { f64::NAN };
            }
        }
    }
}

fn read_points(observation: &dyn Observation, table: &Table) -> Result<Points> {
    let (mut parameters, race) = (observation.parameters(), observation.structure() == Structure::Race);
    let is_full = parameters.iter().any(|own| own.optional && table.column(own.name).is_ok());
    parameters.retain(|own| is_full || !own.optional);
    let numbered =
        |name: &str, number: usize| table.find(&format!("{name}{number}")).ok().flatten().filter(|_| race);
    let last = (1..=MOST_ACCUMULATORS)
        .rfind(|&number| parameters.iter().any(|parameter| numbered(parameter.name, number).is_some()));
    let accumulators = if race { last.unwrap_or(2) } else { 1 };
    let (mut columns, mut sets) = (Vec::<(Option<String>, Vec<f64>)>::new(), vec![Vec::new(); accumulators]);
    for (index, set) in sets.iter_mut().enumerate() {
        for parameter in &parameters {
            let column = numbered(parameter.name, index + 1)
                .map_or_else(|| table.find(parameter.name), |own| Ok(Some(own)))?;
            let name = column.map(|column| column.name.clone());
            if let Some(known) = columns.iter().position(|(own, _)| own.is_some() && *own == name) {
                set.push(known);
                continue;
            }
            let values = match (column, parameter.default) {
                (Some(column), _) => table.covariate(column)?,
                (None, Some(default)) => vec![default; table.len()],
                (None, None) if last.is_some() => {
                    return Err(table.no_column(&format!("{}{}", parameter.name, index + 1)));
                }
                (None, None) => return Err(table.no_column(parameter.name)),
            };
            if let Some(row) = values.iter().position(|&value| !parameter.range.contains(value)) {
                return Err(error!(
                    "`{}` must be in {}, not {}",
                    parameter.name, parameter.range, values[row]
                )
                .at(table.place(row)));
            }
            set.push(columns.len());
            columns.push((name, values));
        }
    }
    let choices = if race {
        (1..=accumulators).map(|number| number.to_string()).collect_vec()
    } else {
        vec!["upper".into(), "lower".into()]
    };
    let response = |text: &str| {
        choices
            .iter()
            .position(|choice| *choice == data::code(text))
            .ok_or_else(|| error!("unknown response `{text}`").suggest(text, &choices))
    };
    if let Some(measure) = observation.structure().measure() {
        let rt = table.covariate(table.column(measure.role())?)?;
        return match rt.iter().position(|&value| !measure.admits(value)) {
            Some(row) => Err(error!("this family has no such `{}`", measure.role()).at(table.place(row))),
            None => Ok(Points { columns, sets, responses: vec![0; rt.len()], rt }),
        };
    }
    let column = table.column("rt")?;
    let rt = table
        .numbers(column)?
        .into_iter()
        .enumerate()
        .map(|(row, rt)| rt.ok_or_else(|| table.gap(column, row)))
        .collect::<Result<_>>()?;
    Ok(Points { columns, sets, responses: table.convert(table.column("response")?, response)?, rt })
}
