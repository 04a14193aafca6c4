//! Working out the set of responses, each row's response, and the response that its stimulus calls for.

use itertools::Itertools;

use super::cell;
use super::roles::{Needs, Roles};
use super::table::{Column, Factor, Table};
use crate::error::{Result, error, list};

const MOST_RESPONSES: usize = 32;
/// With no stimulus to vouch for it, a third response rarer than this is taken for a slip.
const RAREST_RESPONSE: f64 = 0.005;
/// So is a stimulus that is this rare, and is all but a response.
const RAREST_STIMULUS: f64 = 0.02;
/// A mark for no response on more than this share of the rows that have an RT is taken for a response.
const MOST_UNANSWERED: f64 = 0.1;
/// Pairs of codes in which one implies the other. The first two say for themselves which is upper.
const PAIRS: [[&str; 2]; 3] = [["upper", "lower"], ["correct", "error"], ["1", "0"]];

/// The response that a trial's stimulus calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stimulus {
    Response(usize),
    /// A stimulus that equals no response.
    Neither,
    Unknown,
}

/// Where the responses came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// There are none, but a number on each row.
    Series(super::Measure),
    ResponseColumn,
    /// A `correct` or `error` column, which gives the responses of those names.
    Accuracy,
}

#[derive(Debug, Clone)]
pub struct Responses {
    pub given: Factor,
    pub stimuli: Vec<Stimulus>,
    pub origin: Origin,
}

impl Responses {
    /// `timed` says whether a row has an RT. Only a response with one can be a new kind of response.
    pub fn read(table: &Table, roles: &Roles, needs: Needs, timed: impl Fn(usize) -> bool) -> Result<Self> {
        let find = |role| if needs.outcomes { roles.find(table, role) } else { table.find(roles.name(role)) };
        let response = find("response")?;
        let accuracy = match (find("correct")?, find("error")?) {
            (Some(column), _) if roles.stated("error").is_none() => Some((column, true)),
            (_, error) => error.map(|column| (column, false)),
        };
        let stimulus = roles.find(table, "stimulus")?.map(|column| table.factor(column, None)).transpose();
        // A column of items can have more levels than a factor may; it then names no responses.
        let stimulus =
            stimulus.unwrap_or_else(|_| Some(Factor { levels: Vec::new(), rows: vec![None; table.len()] }));
        let declared = roles.responses();

        let (mut given, origin) = match (response, accuracy) {
            (Some(column), _) => {
                let answers = (0..table.len()).filter(|&row| timed(row)).map(|row| column.text(row)).counts();
                let total: usize = answers.values().sum();
                // A mark for no response, such as a full stop, can also be the key that was pressed.
                let is_key = |text: &str, count: usize| {
                    count as f64 > MOST_UNANSWERED * total as f64
                        || stimulus.as_ref().is_some_and(|factor| factor.find(text).is_some())
                };
                let missing = |text: &str| {
                    cell::is_missing(text)
                        || answers.get(text).is_none_or(|&count| cell::is_blank(text) && !is_key(text, count))
                };
                (table.categories(column, declared, missing)?, Origin::ResponseColumn)
            }
            (None, Some((column, is_correct))) => {
                let rows = correctness(table, column, is_correct)?
                    .into_iter()
                    .map(|hit| hit.map(|hit| u32::from(!hit)));
                (Factor { levels: PAIRS[1].map(String::from).into(), rows: rows.collect() }, Origin::Accuracy)
            }
            (None, None) if needs.outcomes => {
                let absent = Roles::absent(table, "response");
                let help = format!(
                    "{}; or name a 0/1 column as `correct`",
                    absent.help.as_deref().unwrap_or_default()
                );
                return Err(absent.help(help));
            }
            (None, None) => {
                let levels = declared.map(|declared| declared.names.clone());
                let implied =
                    stimulus.as_ref().filter(|_| !needs.boundaries).map(|factor| factor.levels.clone());
                (
                    Factor { levels: levels.or(implied).unwrap_or_default(), rows: vec![None; table.len()] },
                    Origin::ResponseColumn,
                )
            }
        };
        if let Some(no_go) = roles.limits.no_go.as_ref().filter(|no_go| given.find(&no_go.text).is_none()) {
            if declared.is_some() || origin == Origin::Accuracy {
                return Err(error!("`{}` is not a response", no_go.text)
                    .at(&no_go.place)
                    .suggest(&no_go.text, &given.levels));
            }
            given.levels.push(no_go.text.clone());
        }
        if needs.boundaries {
            order_boundaries(table, roles, &mut given, stimulus.as_ref())?;
        } else if let Some(upper) = &roles.upper {
            return Err(error!("a race has no upper boundary").at(&upper.place).help("remove `upper`"));
        } else {
            complete_race(table, &mut given, stimulus.as_ref(), declared.is_some())?;
        }

        let coded_by_accuracy = response.zip(accuracy).is_some_and(|(a, (b, _))| std::ptr::eq(a, b));
        let mut stimuli = vec![Stimulus::Unknown; table.len()];
        if let (Some(correct), Some(_)) = (given.find("correct"), given.find("error")) {
            stimuli.fill(Stimulus::Response(correct));
        } else if let Some(factor) = &stimulus {
            let called = |level: &String| {
                given.find(level).filter(|_| !coded_by_accuracy).map_or(Stimulus::Neither, Stimulus::Response)
            };
            let calls: Vec<_> = factor.levels.iter().map(called).collect();
            check_stimuli(table, factor, &calls, &given.levels)?;
            stimuli = factor
                .rows
                .iter()
                .map(|level| level.map_or(Stimulus::Unknown, |level| calls[level as usize]))
                .collect();
        }
        if let Some((column, is_correct)) = accuracy
            && given.levels.len() == 2
            && stimuli.contains(&Stimulus::Unknown)
        {
            // A column that the model file does not name may be anything; it then supplies nothing.
            let hits = match correctness(table, column, is_correct) {
                Err(_) if roles.stated("correct").or(roles.stated("error")).is_none() => Vec::new(),
                hits => hits?,
            };
            for ((stimulus, hit), response) in stimuli.iter_mut().zip(hits).zip(&given.rows) {
                if let (Stimulus::Unknown, Some(hit), Some(response)) = (*stimulus, hit, *response) {
                    *stimulus = Stimulus::Response(if hit { response } else { 1 - response } as usize);
                }
            }
        }
        Ok(Self { given, stimuli, origin })
    }
}

/// Checks that no slip of the finger has become a stimulus with no correct response.
fn check_stimuli(table: &Table, stimulus: &Factor, calls: &[Stimulus], responses: &[String]) -> Result<()> {
    let counts = stimulus.rows.iter().flatten().map(|&level| level as usize).counts();
    let others = (0..calls.len()).filter(|&level| calls[level] == Stimulus::Neither).collect_vec();
    if others.iter().map(|level| counts[level]).sum::<usize>() > table.len() / 2 {
        return Ok(());
    }
    for level in
        others.into_iter().filter(|level| (counts[level] as f64) < RAREST_STIMULUS * table.len() as f64)
    {
        let is_near = |own: &&String| cell::resembles(&stimulus.levels[level], own);
        if let Some((meant, row)) = responses.iter().find(is_near).zip(stimulus.rows_at(level).next()) {
            return Err(error!(
                "the stimulus `{}` is no response, but looks like `{meant}`",
                stimulus.levels[level]
            )
            .at(table.place(row))
            .help(
                "correct the cell; if no response is correct there, give it a name that is unlike theirs",
            ));
        }
    }
    Ok(())
}

/// Whether each row was correct, from a column in which 1 means `is_correct`.
pub(super) fn correctness(table: &Table, column: &Column, is_correct: bool) -> Result<Vec<Option<bool>>> {
    table.convert(column, |text| match cell::code(text).as_str() {
        "1" | "yes" => Ok(Some(is_correct)),
        "0" | "no" => Ok(Some(!is_correct)),
        _ if cell::is_blank(text) => Ok(None),
        _ => Err(error!("`{text}` in column `{}` is neither 0 nor 1", column.name)
            .help("write 0 or 1, or leave the cell empty if there was no response")),
    })
}

fn partner(level: &str) -> Option<&'static str> {
    let code = cell::code(level);
    PAIRS.iter().find_map(|pair| Some(pair[1 - pair.iter().position(|name| *name == code)?]))
}

/// The upper response with the lower one that goes with it, when there are no data to name that.
pub fn boundary_pair(upper: &str) -> [String; 2] {
    [upper, partner(upper).unwrap_or("lower")].map(String::from)
}

fn unknown_response(
    table: &Table,
    given: &Factor,
    level: usize,
    known: &[&String],
    cure: &str,
) -> crate::error::Error {
    let error = error!("unknown response `{}`; the responses are {}", given.levels[level], list(known))
        .help(format!("correct the cell, or empty it if there was no response{cure}"));
    given.rows_at(level).next().into_iter().fold(error, |error, row| error.at(table.place(row)))
}

/// Makes the levels the upper response and the lower one, in that order.
fn order_boundaries(
    table: &Table,
    roles: &Roles,
    given: &mut Factor,
    stimulus: Option<&Factor>,
) -> Result<()> {
    let names_itself =
        |pair: &&[&str; 2]| given.levels.is_empty() || pair.iter().any(|name| given.find(name).is_some());
    let upper = match (&roles.upper, PAIRS[..2].iter().find(names_itself)) {
        (Some(upper), _) => upper.text.as_str(),
        (None, Some(pair)) => pair[0],
        (None, None) => {
            return Err(error!("the model file does not say which response is at the upper boundary")
                .help(format!("under [data], set `upper = \"…\"` to one of {}", list(&given.levels))));
        }
    };
    let in_stimuli = |name: &str| stimulus.is_some_and(|factor| factor.find(name).is_some());
    let implied = |other: &String| {
        roles.limits.no_go.as_ref().is_some_and(|no_go| no_go.text == *other)
            || partner(other) == Some(&cell::code(upper))
            || (in_stimuli(other) && in_stimuli(upper))
    };
    if given.find(upper).is_none() {
        if given.levels.len() > 1 || !given.levels.iter().all(implied) {
            let error = error!("no response is `{upper}`").suggest(upper, &given.levels);
            return Err(roles.upper.iter().fold(error, |error, upper| error.at(&upper.place)));
        }
        given.levels.push(upper.into());
    }
    let upper = given.find(upper).unwrap_or(0);
    let mut others: Vec<usize> = (0..given.levels.len()).filter(|&level| level != upper).collect();
    others.sort_by_cached_key(|&level| std::cmp::Reverse(given.rows_at(level).count()));
    if let [lower, .., third] = others[..] {
        return Err(unknown_response(table, given, third, &[&given.levels[upper], &given.levels[lower]], ""));
    }
    let other_stimulus = || {
        stimulus
            .filter(|_| in_stimuli(&given.levels[upper]))?
            .levels
            .iter()
            .find(|level| given.find(level).is_none())
    };
    let lower = others.first().map(|&level| &given.levels[level]).or_else(other_stimulus).cloned();
    let [first, implied] = boundary_pair(&given.levels[upper]);
    given.levels = vec![first, lower.unwrap_or(implied)];
    given.rows.iter_mut().flatten().for_each(|level| *level = u32::from(*level as usize != upper));
    Ok(())
}

/// Checks that no slip of the finger has become an accumulator, and that there are at least two.
fn complete_race(table: &Table, given: &mut Factor, stimulus: Option<&Factor>, declared: bool) -> Result<()> {
    const CURE: &str = "; if it is a real response, list them all under [levels], as `response = [...]`";
    let stimulus = stimulus.filter(|factor| given.levels.iter().any(|level| factor.find(level).is_some()));
    if given.levels.len() < 2 && !declared {
        let unused =
            stimulus.iter().flat_map(|factor| &factor.levels).filter(|level| given.find(level).is_none());
        let mut implied: Vec<String> = unused.cloned().collect();
        if implied.is_empty() {
            implied = given.levels.first().map_or(vec!["1".into(), "2".into()], |only| {
                partner(only).into_iter().map(String::from).collect()
            });
        }
        given.levels.extend(implied);
    }
    let unanswered =
        stimulus.is_some_and(|factor| factor.levels.iter().any(|level| given.find(level).is_none()));
    if (given.levels.len() > 2 || unanswered) && !declared {
        let common = |level| given.rows_at(level).count() as f64 >= RAREST_RESPONSE * table.len() as f64;
        let vouched = |&level: &usize| {
            stimulus.map_or_else(|| common(level), |factor| factor.find(&given.levels[level]).is_some())
        };
        let (known, unknown): (Vec<_>, Vec<_>) = (0..given.levels.len()).partition(vouched);
        if let Some(level) = unknown.into_iter().min_by_key(|&level| given.rows_at(level).count()) {
            let known: Vec<_> = known.into_iter().map(|level| &given.levels[level]).collect();
            return Err(unknown_response(table, given, level, &known, CURE));
        }
    }
    if !(2..=MOST_RESPONSES).contains(&given.levels.len()) {
        return Err(error!(
            "a race needs 2 to {MOST_RESPONSES} responses, but there are {}",
            given.levels.len()
        )
        .help("list them all under [levels], as `response = [...]`"));
    }
    Ok(())
}
