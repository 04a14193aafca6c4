//! A first model file for a data file.

use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;

use crate::data::{self, Column, Table};
use crate::error::{Result, error};
use crate::math::stats::{quantile, sorted};
use crate::model::{Model, ModelFile};
use crate::observation::Families;

/// The names that each role's column commonly has, the likeliest first.
const NAMES: [(&str, &[&str]); 7] = [
    (
        "subject",
        &[
            "subject",
            "subjects",
            "participant",
            "subject_id",
            "participant_id",
            "subj_idx",
            "subject_nr",
            "subj",
            "sub",
            "pp",
            "ppt",
            "sid",
            "id",
        ],
    ),
    ("rt", &["rt", "rt_ms", "rt_s", "rts", "response_time", "reaction_time", "latency", "key_resp.rt"]),
    ("response", &["response", "resp", "choice", "key_resp.keys", "key", "answer", "r"]),
    ("stimulus", &["stimulus", "stim", "stim_cat", "correct_response", "target", "s"]),
    ("correct", &["correct", "accuracy", "acc", "is_correct", "key_resp.corr", "corr"]),
    ("count", &["count", "counts"]),
    ("value", &["value", "y"]),
];
/// A response that is no stimulus, and rarer than this, is taken for a slip.
const SLIPS: f64 = 0.02;
const MOST_LEVELS: usize = 12;

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A column's name as an expression has it.
fn term(name: &str) -> String {
    let is_plain = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
    if is_plain { name.into() } else { format!("`{}`", name.replace(char::is_control, " ")) }
}

struct Draft<'a> {
    table: &'a Table,
    roles: Vec<(&'static str, &'a Column)>,
    /// The lines of `[data]`.
    data: Vec<String>,
}

impl<'a> Draft<'a> {
    fn column(&self, role: &str) -> Option<&'a Column> {
        self.roles.iter().find(|own| own.0 == role).map(|own| own.1)
    }

    /// Says what the RTs and the responses need, and returns the responses.
    fn read_choices(&mut self, rt: &Column) -> Result<Vec<String>> {
        let times = self.table.numbers(rt)?;
        let (usable, mut ignored) =
            (sorted(times.iter().flatten().copied().filter(|&own| own > 0.0).collect()), Vec::new());
        let is_ms = !usable.is_empty() && quantile(&usable, 0.5) > data::UNIT_DIVIDE;
        self.data.push(format!("rt_unit = \"{}\"", if is_ms { "ms" } else { "s" }));
        ignored.extend(
            times.iter().flatten().any(|&own| own <= 0.0).then(|| format!("{} <= 0", term(&rt.name))),
        );
        let mut responses = Vec::new();
        if let Some(column) = self.column("response") {
            let (given, stimuli) = (
                self.table.factor(column, None)?,
                self.column("stimulus").and_then(|own| self.table.factor(own, None).ok()),
            );
            let counts = given
                .rows
                .iter()
                .zip(&times)
                .filter(|(_, rt)| rt.is_some())
                .filter_map(|(own, _)| *own)
                .counts();
            for (level, name) in (0..).zip(given.levels).filter(|(level, _)| counts.contains_key(level)) {
                let is_slip = (counts[&level] as f64) < SLIPS * times.len() as f64
                    && stimuli.as_ref().is_none_or(|own| own.find(&name).is_none());
                if is_slip && counts.len() > 2 {
                    ignored.push(format!("{} == '{name}'", term(&column.name)));
                } else {
                    responses.push(name);
                }
            }
        }
        if !ignored.is_empty() {
            self.data.push(format!(
                "ignore = [{}]    # these look like slips, and add nothing to the likelihood",
                ignored.iter().map(|own| quoted(own)).join(", ")
            ));
        }
        if let [first, _] = &responses[..] {
            let upper = responses
                .iter()
                .find(|own| ["upper", "correct", "1"].contains(&&data::code(own)[..]))
                .unwrap_or(first);
            self.data.push(format!("upper = {}    # the response at the upper boundary", quoted(upper)));
        }
        let [low, high] = if is_ms { ["150", "3000"] } else { ["0.15", "3"] };
        self.data.push(format!("# rt_range = [{low}, {high}]    # leave out other RTs, and allow for that"));
        self.data.push(format!("# deadline = {high}    # a row with no RT is then an omission"));
        Ok(responses)
    }

    /// Lines for `[parameters]` and for `[population]` that use the other columns.
    fn suggestions(&self, parameter: &str) -> [Vec<String>; 2] {
        let (subject, [mut within, mut between]) = (self.column("subject"), [Vec::new(), Vec::new()]);
        for column in self
            .table
            .columns
            .iter()
            .filter(|own| !own.name.is_empty() && !self.roles.iter().any(|role| role.1.name == own.name))
        {
            let (rows, name) = (0..self.table.len(), term(&column.name));
            let levels = rows.clone().map(|row| column.text(row)).unique().take(MOST_LEVELS + 1).count();
            let is_between = subject.is_some_and(|subject| {
                rows.map(|row| (subject.text(row), column.text(row))).unique().map(|own| own.0).all_unique()
            });
            match (column.is_numeric(), levels) {
                (_, 1) | (false, 13..) => (),
                _ if is_between => between.push(format!("# between = {{ {parameter} = {} }}", quoted(&name))),
                (true, _) => within.push(format!("# {parameter} = {}    # a slope", quoted(&name))),
                (false, _) => within.push(format!(
                    "# {parameter} = {}    # a value for each of {levels} levels",
                    quoted(&format!("0 + {name}"))
                )),
            }
        }
        [within, between]
    }

    fn text(&self, family: &str, parameters: &[(&str, &str, &str)]) -> String {
        let (formulas, lead) = (
            parameters
                .iter()
                .map(|(name, formula, meaning)| format!("{name} = \"{formula}\"    # {meaning}")),
            parameters[parameters.len() / 2].0,
        );
        let [within, between] = self.suggestions(lead);
        let guess =
            self.column("rt").map(|_| "# guess = \"1\"    # a share of the trials are guesses".into());
        let lines = [
            vec![
                "# `driftwalk check` shows what this reads, and every prior.".into(),
                format!("family = \"{family}\""),
                "\n[data]".into(),
            ],
            self.data.clone(),
            vec!["\n[parameters]    # each is a formula, or a number that fixes it".into()],
            formulas.chain(guess).collect(),
            if within.is_empty() {
                Vec::new()
            } else {
                vec!["# Other columns could enter a formula:".into()]
            },
            within,
            vec!["\n[population]".into(), "# pooling = \"none\"    # fit each subject alone".into()],
            between,
            vec![format!(
                "\n# [[dynamics]]    # let parameters change over time\n# kind = \"random_walk\"    # or \"switching\"\n# parameters = [\"{lead}\"]\n"
            )],
        ];
        lines.concat().join("\n")
    }
}

/// Writes a commented model file that runs on these data files as it is.
pub fn init(paths: &[impl AsRef<Path>]) -> Result<String> {
    let expected = NAMES.iter().flat_map(|own| own.1.iter().copied()).collect_vec();
    let find = |table: &Table, names: &[&str]| {
        let is =
            |column: &Column, name: &str| column.name.replace([' ', '-'], "_").eq_ignore_ascii_case(name);
        names.iter().find_map(|name| table.columns.iter().position(|column| is(column, name)))
    };
    let first = Table::read_all(&paths[..paths.len().min(1)], &expected, "subject")?;
    let table = Table::read_all(
        paths,
        &expected,
        find(&first, NAMES[0].1).map_or("subject", |at| &first.columns[at].name),
    )?;
    // A stimulus says which response is right, so it is coded like the responses.
    let codes = |at: usize| {
        (0..table.len())
            .map(|row| table.columns[at].text(row))
            .unique()
            .map(data::code)
            .collect::<HashSet<_>>()
    };
    let responses = find(&table, NAMES[2].1).map(codes);
    let suits = |role: &str, at: usize| {
        role != "stimulus" || responses.as_ref().is_none_or(|own| !own.is_disjoint(&codes(at)))
    };
    let column = |role: &str, names: &[&str]| {
        names.iter().filter_map(|&name| find(&table, &[name])).find(|&at| suits(role, at))
    };
    let roles = NAMES
        .iter()
        .filter_map(|(role, names)| Some((*role, &table.columns[column(role, names)?])))
        .collect_vec();
    let is_timed = roles.iter().any(|own| own.0 == "rt");
    let roles = roles
        .into_iter()
        .filter(|own| own.0 == "subject" || is_timed != ["count", "value"].contains(&own.0))
        .collect_vec();
    let data = roles.iter().map(|(role, column)| format!("{role} = {}", quoted(&column.name))).collect();
    let mut draft = Draft { table: &table, roles, data };
    if draft.column("subject").is_none() {
        draft.data.push("subject = false    # CHECK THIS: no column looks like the subject's, so all rows count as one person's".into());
    }
    let (a, t0) = (("a", "1", "boundary separation"), ("t0", "1", "non-decision time"));
    let race = |formula| {
        vec![
            ("v", formula, "mean drift of each accumulator"),
            ("A", "1", "start range"),
            ("B", "1", "threshold gap"),
            t0,
        ]
    };
    let (family, choices) = match (draft.column("rt"), draft.column("count"), draft.column("value")) {
        (Some(rt), ..) if draft.read_choices(rt)?.len() > 2 => {
            ("lba", vec![race("0 + match"), race("0 + accumulator")])
        }
        (Some(_), ..) => {
            let plain = vec![("v", "1", "drift towards the upper boundary"), a, t0];
            let signed = draft
                .column("response")
                .map(|_| vec![("v", "0 + direction", "drift towards the correct response"), a, t0]);
            ("ddm", signed.into_iter().chain([plain]).collect())
        }
        (_, Some(_), _) => ("poisson", vec![vec![("rate", "1", "mean count")]]),
        (.., Some(_)) => ("gaussian", vec![vec![("mean", "1", "mean")]]),
        _ => {
            return Err(error!("no column of {} looks like the RT", table.source)
                .help("name it `rt`, or a series' column `count` or `value`"));
        }
    };
    let attempt = |parameters: &Vec<_>| {
        let text = draft.text(family, parameters);
        Model::new(ModelFile::parse("the new model file", &text, &Families::default())?, table.clone())
            .map(|_| text)
    };
    choices
        .iter()
        .map(attempt)
        .find_or_last(Result::is_ok)
        .unwrap_or_else(|| Err(error!("no model suits these data")))
}
