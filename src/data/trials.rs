//! A table read as subjects and their trials.

use std::collections::HashMap;

use itertools::Itertools;

use super::cell;
use super::responses::{Origin, Responses, Stimulus};
use super::roles::{Needs, Roles};
use super::table::{Factor, Table};
use crate::error::{Result, error, list};
use crate::math::stats;

/// A median RT above this cannot be in seconds, and one below it cannot be in milliseconds.
pub const UNIT_DIVIDE: f64 = 60.0;

/// What happened on one trial.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// A response, by its index, after `rt` seconds.
    Response {
        /// The index of the response.
        response: usize,
        /// The response time in seconds.
        rt: f64,
    },
    /// The number of a series, which has no response.
    Value(f64),
    /// No response came, by the deadline or ever. That has a probability, and so tells about the parameters.
    Omission,
    /// Nothing was recorded. The trial keeps its place in time and tells nothing.
    Missing,
}

impl Outcome {
    /// The response time: infinite for an omission, and `None` if the trial has none.
    pub fn rt(self) -> Option<f64> {
        match self {
            Self::Response { rt, .. } => Some(rt),
            Self::Omission => Some(f64::INFINITY),
            Self::Value(_) | Self::Missing => None,
        }
    }

    /// The response time, or the number of a series.
    pub(crate) fn number(self) -> Option<f64> {
        if let Self::Value(value) = self { Some(value) } else { self.rt() }
    }

    /// The index of the response, if there was one.
    pub fn response(self) -> Option<usize> {
        if let Self::Response { response, .. } = self { Some(response) } else { None }
    }
}

#[derive(Debug, Clone)]
pub struct Subject {
    pub id: String,
    /// The subject's rows of the table, in the order of time.
    pub rows: Vec<usize>,
}

/// The data of a study. `outcomes`, `recorded`, `stimuli` and `deadlines` have an entry for each row of the table.
#[derive(Debug, Clone)]
pub struct Trials {
    pub table: Table,
    pub roles: Roles,
    pub subjects: Vec<Subject>,
    pub responses: Vec<String>,
    pub outcomes: Vec<Outcome>,
    /// What happened, whether or not it counts in the likelihood. A response's RT may be NaN.
    pub recorded: Vec<Outcome>,
    /// In seconds; infinite where there is none.
    pub deadlines: Vec<f64>,
    pub stimuli: Vec<Stimulus>,
    origin: Origin,
}

impl Trials {
    /// The `ignored` rows are not checked, and add nothing to the likelihood.
    pub fn read(table: Table, roles: &Roles, needs: Needs, ignored: &[bool]) -> Result<Self> {
        if table.is_empty() {
            return Err(error!("{} has no rows", table.source));
        }
        let subjects = subjects(&table, roles, needs.measure.is_some())?;
        roles.find(&table, "block")?;
        let deadlines = roles.limits.deadlines(&table, roles.rt_per_second.unwrap_or(1.0))?;
        let (recorded, Responses { given, stimuli, origin }) = match needs.measure {
            Some(measure) => {
                let outcomes = if needs.outcomes {
                    measure.read(&table, roles)?
                } else {
                    vec![Outcome::Missing; table.len()]
                };
                let (given, stimuli) =
                    (Factor { levels: Vec::new(), rows: Vec::new() }, vec![Stimulus::Unknown; table.len()]);
                (outcomes, Responses { given, stimuli, origin: Origin::Series(measure) })
            }
            None => choices(&table, roles, needs, &deadlines, ignored)?,
        };
        let counted = |(&outcome, &ignored): (&Outcome, &bool)| {
            if ignored || outcome.rt().is_some_and(f64::is_nan) { Outcome::Missing } else { outcome }
        };
        let (outcomes, roles) = (recorded.iter().zip(ignored).map(counted).collect(), roles.clone());
        let mut trials = Self {
            table,
            roles,
            subjects,
            responses: given.levels,
            outcomes,
            recorded,
            deadlines,
            stimuli,
            origin,
        };
        if needs.outcomes {
            trials.take_stock(ignored)?;
        }
        Ok(trials)
    }

    /// Screens the trials, and notes those that are no plain responses.
    fn take_stock(&mut self, ignored: &[bool]) -> Result<()> {
        let neither = self.stimuli.iter().positions(|own| *own == Stimulus::Neither).collect_vec();
        if (1..self.stimuli.len()).contains(&neither.len()) {
            self.table.notes.push(format!(
                "{} row(s) have a stimulus that equals no response, so none is right there. The first is {}.",
                neither.len(),
                self.table.place(neither[0])
            ));
        }
        let (needed, lacking) = match self.origin {
            Origin::Series(_) => ("a value", "have no value"),
            _ => ("both a response and an RT", "have no response or no RT"),
        };
        let omitted = match self.roles.limits.censors() {
            true => "are omissions: no response came in time, and the probability of that counts",
            false => "are omissions (an infinite RT), and count as trials that never finished",
        };
        let missing = format!("{lacking}; they keep their place in time and add nothing to the likelihood");
        for (kind, text) in [(Outcome::Missing, &missing[..]), (Outcome::Omission, omitted)] {
            let rows: Vec<_> =
                (0..ignored.len()).filter(|&row| self.outcomes[row] == kind && !ignored[row]).collect();
            let note = rows.first().map(|&first| {
                format!("{} row(s) {text}. The first is {}.", rows.len(), self.table.place(first))
            });
            self.table.notes.extend(note);
        }
        self.screen()?;
        match self
            .subjects
            .iter()
            .find(|own| own.rows.iter().all(|&row| self.outcomes[row] == Outcome::Missing))
        {
            Some(silent) => Err(error!("subject `{}` has no trial with {needed}", silent.id)
                .at(self.table.place(silent.rows[0]))
                .help("remove those rows, or `drop` them under [data]")),
            None => Ok(()),
        }
    }

    /// The blocks' labels in the order of time, and each row's block. Whole numbers keep their gaps, and
    /// anything else goes by first appearance.
    pub fn blocks(&self) -> Result<(Vec<String>, Vec<usize>)> {
        const MOST_BLOCKS: f64 = 10_000.0;
        let (table, column) = (&self.table, self.roles.require(&self.table, "block")?);
        let declared = self.roles.levels_of(&column.name);
        if declared.is_none() && column.is_numeric() {
            let numbers = table.covariate(column)?;
            let (first, last) = numbers
                .iter()
                .fold((f64::MAX, f64::MIN), |(first, last), &number| (first.min(number), last.max(number)));
            if let Some(row) =
                numbers.iter().position(|number| number.fract() != 0.0 || number - first >= MOST_BLOCKS)
            {
                return Err(error!("block numbers must be whole, and within {MOST_BLOCKS} of one another")
                    .at(table.place(row)));
            }
            let labels = (0..=(last - first) as usize).map(|block| (first + block as f64).to_string());
            return Ok((labels.collect(), numbers.iter().map(|number| (number - first) as usize).collect()));
        }
        let factor = table.factor(column, declared)?;
        let block = |(row, level): (usize, &Option<u32>)| {
            level.map(|level| level as usize).ok_or_else(|| table.gap(column, row))
        };
        let of_row: Vec<usize> = factor.rows.iter().enumerate().map(block).collect::<Result<_>>()?;
        let mut steps =
            self.subjects.iter().flat_map(|subject| subject.rows.windows(2)).filter(|_| declared.is_none());
        if let Some(pair) = steps.find(|pair| of_row[pair[1]] < of_row[pair[0]]) {
            return Err(error!("the blocks' names come in more than one order")
                .at(table.place(pair[1]))
                .help("number the blocks, or list them in order under [levels]"));
        }
        Ok((factor.levels, of_row))
    }

    /// The label of each of a subject's trials: its `time`, or else its number from 1.
    pub fn times(&self, subject: &Subject) -> Vec<String> {
        let column = self.roles.stated("time").and_then(|time| self.table.column(&time.text).ok());
        let label = |(index, &row): (usize, &usize)| {
            column.map_or_else(|| (index + 1).to_string(), |c| c.text(row).into())
        };
        subject.rows.iter().enumerate().map(label).collect()
    }

    /// The table with new outcomes in place of all its outcome columns, in the form that `read` takes.
    pub fn table_with(&self, outcomes: &[Outcome]) -> Result<Table> {
        let (roles, mut table) = (&self.roles, self.table.clone());
        let had = |role| {
            self.table.find(roles.name(role)).is_ok_and(|column| column.is_some())
                || roles.stated(role).is_some()
        };
        let spelt =
            |role| self.table.column(roles.name(role)).map_or(roles.name(role), |column| &column.name);
        if let Origin::Series(measure) = self.origin {
            table.remove(roles.name(measure.role()));
            table.set(
                spelt(measure.role()),
                outcomes.iter().map(|o| o.number().map_or(String::new(), |value| value.to_string())),
            )?;
            return Ok(table);
        }
        for role in ["response", "correct", "error", "rt"] {
            table.remove(role);
            table.remove(roles.name(role));
        }
        for (role, marks_hits) in [("correct", true), ("error", false)] {
            let mark = |(row, &outcome)| {
                self.is_right(row, outcome).map_or("", |hit| if hit == marks_hits { "1" } else { "0" })
            };
            if had(role) && self.stimuli.iter().any(|stimulus| matches!(stimulus, Stimulus::Response(_))) {
                table.set(spelt(role), outcomes.iter().enumerate().map(mark))?;
            }
        }
        if self.origin == Origin::ResponseColumn {
            table.set(
                spelt("response"),
                outcomes.iter().map(|o| o.response().map_or("", |r| &self.responses[r])),
            )?;
        }
        let per_second = roles.rt_per_second.unwrap_or(1.0);
        table.set(
            spelt("rt"),
            outcomes.iter().map(|o| o.rt().map_or(String::new(), |rt| (rt * per_second).to_string())),
        )?;
        Ok(table)
    }
}

fn choices(
    table: &Table,
    roles: &Roles,
    needs: Needs,
    deadlines: &[f64],
    ignored: &[bool],
) -> Result<(Vec<Outcome>, Responses)> {
    let times = if needs.outcomes { response_times(table, roles, ignored)? } else { vec![None; table.len()] };
    let timed =
        |row: usize| !needs.outcomes || (times[row].is_some_and(|rt| rt < deadlines[row]) && !ignored[row]);
    let (responses, censors) =
        (Responses::read(table, roles, needs, timed)?, roles.limits.censors() && needs.outcomes);
    let withheld = roles.limits.no_go.as_ref().and_then(|no_go| responses.given.find(&no_go.text));
    let outcome = |row: usize| {
        match (responses.given.rows[row].map(|own| own as usize), times[row]) {
        (_, None) if censors => Ok(Outcome::Omission),
        (given, Some(rt)) if censors && (rt >= deadlines[row] || given.map_or(rt <= 0.0, |_| given == withheld)) => Ok(Outcome::Omission),
        (_, Some(f64::INFINITY)) if needs.omissions || ignored[row] => Ok(Outcome::Omission),
        (_, Some(f64::INFINITY)) => Err(error!("an infinite RT marks a trial that never finished, but in this model all do")
            .at(table.place(row))
            .help("under [data], state the `deadline`; or empty the cell to count the trial as missing")),
        (Some(_), Some(rt)) if rt <= 0.0 && !ignored[row] => Err(error!("an RT must be above zero")
            .at(table.place(row))
            .help("empty the cell if there was no response; if the sign codes errors, move that to a column of its own")),
        (Some(response), rt) if needs.outcomes => Ok(Outcome::Response { response, rt: rt.filter(|&rt| rt > 0.0).unwrap_or(f64::NAN) }),
        _ => Ok(Outcome::Missing),
    }
    };
    let outcomes: Vec<Outcome> = (0..table.len()).map(outcome).collect::<Result<_>>()?;
    let answered = outcomes.iter().filter(|outcome| outcome.response().is_some()).count();
    let late = times
        .iter()
        .zip(deadlines)
        .filter(|(rt, deadline)| rt.is_some_and(|rt| rt.is_finite() && rt > 1.5 * **deadline))
        .count();
    let median = stats::sorted(times.iter().flatten().copied().filter(|rt| rt.is_finite()).collect());
    let is_far = |rt: &f64| {
        deadlines.iter().any(|deadline| deadline.is_finite() && *deadline > 300.0 * rt && *rt > 0.0)
    };
    if (answered == 0 && late > 0) || median.get(median.len() / 2).is_some_and(is_far) {
        return Err(error!("the deadline is so far from the RTs that it looks like another unit")
            .help("give it in the unit of the RTs"));
    }
    Ok((outcomes, responses))
}

/// A `series` with no subject column is that of one subject.
fn subjects(table: &Table, roles: &Roles, series: bool) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    if roles.one_series || (series && roles.find(table, "subject")?.is_none()) {
        subjects.push(Subject { id: "1".into(), rows: (0..table.len()).collect() });
    } else {
        let column = roles.find(table, "subject")?.ok_or_else(|| {
            let candidates = table.names().filter(|name| !Roles::NAMES.iter().any(|role| roles.name(role).eq_ignore_ascii_case(name)));
            error!("{} has no `subject` column", table.source).help(format!(
                "under [data], set `subject = \"…\"` to its name (candidates: {}), or `subject = false` if all rows are one person's",
                list(candidates)
            ))
        })?;
        let mut spellings = HashMap::new();
        let indices = table.convert(column, |id| {
            if cell::is_missing(id) {
                return Err(error!("this row has no subject").help("fill in the cell, or remove the row"));
            }
            if let Some(other) = spellings.insert(id.trim_end_matches(".0").to_lowercase(), id.to_string()) {
                return Err(error!("subjects `{other}` and `{id}` differ only in how they are written")
                    .help("spell them alike if they are one person, and differently if they are two"));
            }
            subjects.push(Subject { id: id.into(), rows: Vec::new() });
            Ok(subjects.len() - 1)
        })?;
        indices.into_iter().enumerate().for_each(|(row, index)| subjects[index].rows.push(row));
    }
    if roles.stated("time").is_some() {
        let column = roles.require(table, "time")?;
        let times = table.covariate(column)?;
        for Subject { id, rows } in &mut subjects {
            rows.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
            if let Some(pair) = rows.windows(2).find(|pair| times[pair[0]] == times[pair[1]]) {
                return Err(error!("subject `{id}` has two rows at {} {}", column.name, column.text(pair[1]))
                    .at(table.place(pair[1]))
                    .help("give `time` a column that runs through the whole session, or leave it out to use the order of the rows"));
            }
        }
    }
    Ok(subjects)
}

/// Each row's RT in seconds.
fn response_times(table: &Table, roles: &Roles, ignored: &[bool]) -> Result<Vec<Option<f64>>> {
    let column = roles.require(table, "rt")?;
    let all = table.numbers(column)?;
    let times: Vec<_> = all.iter().zip(ignored).map(|(rt, ignored)| rt.filter(|_| !ignored)).collect();
    let sorted =
        stats::sorted(times.iter().flatten().copied().filter(|rt| rt.is_finite() && *rt > 0.0).collect());
    let median = sorted.get(sorted.len() / 2).copied();
    let per_second = roles.rt_per_second.unwrap_or(1.0);
    let typical =
        || error!("the median of column `{}` is {}", column.name, median.unwrap_or_default()).message;
    if roles.rt_per_second.is_none() && median.is_some_and(|median| median > UNIT_DIVIDE) {
        let row = times.iter().position(|rt| *rt == median).unwrap_or(0);
        return Err(error!("{}, so the RTs look like milliseconds", typical()).at(table.place(row)).help(
            "under [data], set `rt_unit = \"ms\"`; if they really are seconds, set `rt_unit = \"s\"`",
        ));
    }
    if per_second > 1.0 && median.is_some_and(|median| median < UNIT_DIVIDE) {
        return Err(error!("{}, so the RTs look like seconds, not milliseconds", typical())
            .help("under [data], set `rt_unit = \"s\"`"));
    }
    // A few cells in the other unit, or with a point between their thousands, would pass for trials.
    let stray = |rt: f64| {
        if per_second > 1.0 {
            rt < 10.0 && rt.fract() != 0.0
        } else {
            rt > 100.0 && rt > 100.0 * median.unwrap_or(rt) && rt.fract() == 0.0
        }
    };
    if let Some(row) = times.iter().position(|rt| rt.is_some_and(|rt| rt > 0.0 && stray(rt))) {
        return Err(error!("{}, but this RT is {}, which looks like another unit or a code", typical(), column.text(row))
            .at(table.place(row))
            .help("write all RTs in one unit with no thousands separator, and empty the cell if there was no response"));
    }
    Ok(all.into_iter().map(|rt| rt.map(|rt| rt / per_second)).collect())
}
