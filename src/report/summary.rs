//! The summary of a run: a verdict, the table that people read, and every parameter's diagnostics.

use std::fmt;
use std::io::{self, Write};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::modes::{self, Mode};
use super::text::{Grid, figure};
use crate::data::CsvWriter;
use crate::diagnostics::{Estimate, LARGEST_RHAT, Moments, SMALLEST_ESS};
use crate::engine::{Engine, Posterior};
use crate::math::stats;
use crate::model::{Model, Role};
use crate::prior::Link;

/// An RT this far below the subject's 5% quantile stands apart from the rest.
const ISOLATED: f64 = 0.6;
const SHOWN_CORRELATIONS: usize = 6;

/// One column of the draws.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ParameterSummary {
    /// Its name, such as `mu[B.speed]`.
    pub name: String,
    /// Its posterior and diagnostics.
    #[serde(flatten)]
    pub estimate: Estimate,
}

/// A row of the table that people read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Headline {
    /// The coefficient, with its state or subject.
    pub name: String,
    /// Its unit, or for an effect the scale that it is on.
    pub unit: String,
    /// Its posterior on the natural scale. Under a population it is that of the typical subject.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The posterior mean of the subjects' SD, on the link scale.
    pub subject_sd: Option<f64>,
}

/// What a run found, and whether to trust it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Whether every check passed. If not, `problems` says why.
    pub converged: bool,
    /// Why the estimates cannot be trusted.
    pub problems: Vec<String>,
    /// The engine that ran.
    pub engine: Engine,
    /// Whether the draws are from an approximation to the posterior.
    pub approximate: bool,
    /// The model and its conventions.
    pub model: Vec<String>,
    /// What to know about the data and the fit.
    pub notes: Vec<String>,
    /// The number of subjects.
    pub subjects: usize,
    /// The number of rows of the data.
    pub trials: usize,
    /// The number of chains.
    pub chains: usize,
    /// The kept draws of each chain.
    pub draws: usize,
    /// The iterations of each chain before those.
    pub warmup: usize,
    /// How many iterations each kept draw stands for.
    pub thinning: usize,
    /// The divergent transitions after warm-up, over all subjects.
    pub divergences: usize,
    /// The main estimates, on the natural scale.
    pub natural: Vec<Headline>,
    /// Under switching, the modes of the group means and of each subject, where there are several.
    pub modes: Vec<Mode>,
    /// Every column of the draws.
    pub parameters: Vec<ParameterSummary>,
}

impl Summary {
    pub(crate) fn new(model: &Model, posterior: &Posterior, modes: Vec<Mode>) -> Self {
        let named = posterior.draws.names().into_iter().zip(&posterior.estimates);
        let parameters = named.map(|(name, &estimate)| ParameterSummary { name, estimate }).collect_vec();
        let mut problems = if posterior.engine.is_exact() { failed_checks(&parameters) } else { Vec::new() };
        problems.extend(posterior.problems.iter().cloned());
        Self {
            converged: problems.is_empty(),
            problems,
            engine: posterior.engine,
            approximate: !posterior.engine.is_exact(),
            model: model.conventions(),
            notes: model.notes.iter().cloned().chain(fast_guesses(model, &parameters)).chain((model.has_ties() && model.layout.exchanges()).then(|| {
                "With `shared`, chains make no jumps between modes, so only their agreement speaks against a mode that they missed.".into()
            })).collect(),
            subjects: model.trials.subjects.len(),
            trials: model.trials.table.len(),
            chains: posterior.draws.chains(),
            draws: posterior.draws.length(),
            warmup: posterior.warmup,
            thinning: posterior.thinning,
            divergences: posterior.divergences,
            natural: headlines(model, posterior, &parameters),
            modes,
            parameters,
        }
    }

    /// The estimate of the column of that name.
    pub fn get(&self, name: &str) -> Option<&Estimate> {
        self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| &parameter.estimate)
    }

    /// Writes every column's estimate as CSV, with the run's verdict on each row.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let header = [
            "name",
            "mean",
            "sd",
            "lower",
            "median",
            "upper",
            "mcse_mean",
            "rhat",
            "ess_bulk",
            "ess_tail",
            "converged",
        ];
        let mut writer = CsvWriter::new(out, header)?;
        for ParameterSummary { name, estimate } in &self.parameters {
            let Moments { mean, sd, lower, median, upper } = estimate.moments;
            let diagnostics = [estimate.mcse_mean, estimate.rhat, estimate.ess_bulk, estimate.ess_tail]
                .map(|value| value.unwrap_or(f64::NAN));
            writer
                .texts([name])?
                .numbers([mean, sd, lower, median, upper])?
                .numbers(diagnostics)?
                .texts([self.converged.to_string()])?
                .end_row()?;
        }
        writer.finish()
    }

    /// The verdict, in plain words.
    pub fn verdict(&self) -> String {
        if !self.converged {
            let state = if self.engine == Engine::Amortized {
                "APPROXIMATE, AND NOT RELIABLE"
            } else {
                "NOT CONVERGED"
            };
            return format!("{state}. Do not report these estimates.\n  {}", self.problems.join("\n  "));
        }
        if self.engine == Engine::Amortized {
            return "APPROXIMATE: the draws are a network's. Check it against an exact fit, or on simulated data, before you report them.".into();
        }
        if self.approximate {
            return "APPROXIMATE: a mode with a normal approximation about it. Sample before you report intervals.".into();
        }
        let estimates = || self.parameters.iter().map(|parameter| &parameter.estimate);
        let rhat = estimates().filter_map(|estimate| estimate.rhat).fold(0.0, f64::max);
        let ess = estimates().map(Estimate::ess).fold(f64::INFINITY, f64::min);
        format!(
            "Converged: over all {} parameters, R-hat is at most {rhat:.3} and ESS at least {ess:.0}.",
            self.parameters.len()
        )
    }

    /// The correlations between subjects' parameters, from the one that is furthest from zero for its SD.
    pub fn correlations(&self) -> Vec<&ParameterSummary> {
        let distance = |own: &ParameterSummary| own.estimate.mean.abs() / own.estimate.sd;
        let all = self.parameters.iter().filter(|own| own.name.starts_with("correlation["));
        all.sorted_by(|a, b| distance(b).total_cmp(&distance(a))).collect()
    }

    /// The tables that people read, with their titles.
    pub(crate) fn tables(&self) -> Vec<(String, Grid)> {
        let title = match self.parameters.first().is_some_and(|first| first.name.starts_with("mu[")) {
            true => "The typical subject, on the natural scale (the subjects' SD is on the link scale)",
            false => "On the natural scale",
        };
        let mut natural =
            Grid::new(&[&["parameter"], &COLUMNS[..], &["subjects' SD", "unit"]].concat(), 1..8);
        for Headline { name, unit, estimate, subject_sd } in &self.natural {
            natural.rows.push(
                [
                    cells(name, estimate),
                    vec![subject_sd.map(|sd| figure(sd, sd)).unwrap_or_default(), unit.clone()],
                ]
                .concat(),
            );
        }
        let (all, mut grid) =
            (self.correlations(), Grid::new(&[&["parameters"], &COLUMNS[..]].concat(), 1..7));
        grid.rows.extend(all.iter().take(SHOWN_CORRELATIONS).map(|own| cells(&own.name, &own.estimate)));
        let correlations = match all.len() {
            0 => None,
            1..=SHOWN_CORRELATIONS => {
                Some("Correlations between subjects' parameters, on the link scale".into())
            }
            count => Some(format!(
                "The clearest of {count} correlations between subjects' parameters (`summary --all` has the rest)"
            )),
        };
        [(title.into(), natural)].into_iter().chain(correlations.map(|title| (title, grid))).collect()
    }

    /// A table of every column of the draws.
    pub fn full_table(&self) -> String {
        let mut grid = Grid::new(&[&["parameter"], &COLUMNS[..]].concat(), 1..7);
        grid.rows.extend(self.parameters.iter().map(|parameter| cells(&parameter.name, &parameter.estimate)));
        grid.to_string()
    }
}

const COLUMNS: [&str; 6] = ["mean", "sd", "2.5%", "97.5%", "R-hat", "ESS"];

fn cells(name: &str, estimate: &Estimate) -> Vec<String> {
    let figures =
        [estimate.mean, estimate.sd, estimate.lower, estimate.upper].map(|value| figure(value, estimate.sd));
    let diagnostics = [
        estimate.rhat.map(|rhat| format!("{rhat:.3}")),
        estimate.ess_bulk.map(|_| format!("{:.0}", estimate.ess())),
    ];
    [name.to_string()].into_iter().chain(figures).chain(diagnostics.map(Option::unwrap_or_default)).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", self.verdict(), self.model.join("\n"))?;
        write!(f, "{} trials of {} subject(s); engine {}", self.trials, self.subjects, self.engine)?;
        if !self.approximate {
            let thinned =
                if self.thinning > 1 { format!(" (1 in {})", self.thinning) } else { String::new() };
            write!(
                f,
                ", {} chain(s) of {} draws{thinned} after {} of warm-up",
                self.chains, self.draws, self.warmup
            )?;
            write!(f, "; {} divergent transition(s)", self.divergences)?;
        }
        writeln!(f)?;
        self.tables().iter().try_for_each(|(title, grid)| write!(f, "\n{title}\n{grid}"))?;
        modes::write(&self.modes, f)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}

fn failed_checks(parameters: &[ParameterSummary]) -> Vec<String> {
    let rhat = |parameter: &&ParameterSummary| parameter.estimate.rhat.unwrap_or(f64::INFINITY);
    let apart = parameters
        .iter()
        .filter(|parameter| rhat(parameter) > LARGEST_RHAT)
        .sorted_by(|a, b| rhat(b).total_cmp(&rhat(a)))
        .collect_vec();
    let few = parameters
        .iter()
        .filter(|p| p.estimate.ess() < SMALLEST_ESS)
        .sorted_by(|a, b| a.estimate.ess().total_cmp(&b.estimate.ess()))
        .collect_vec();
    let total = parameters.len();
    let mut problems = Vec::new();
    problems.extend(apart.first().map(|worst| {
        let value = worst.estimate.rhat.map_or("undefined".into(), |rhat| format!("{rhat:.3}"));
        format!(
            "R-hat is above {LARGEST_RHAT} for {} of {total} parameters; for `{}` it is {value}.",
            apart.len(),
            worst.name
        )
    }));
    problems.extend(few.first().map(|worst| {
        format!(
            "ESS is below {SMALLEST_ESS} for {} of {total} parameters; for `{}` it is {:.0}.",
            few.len(),
            worst.name,
            worst.estimate.ess()
        )
    }));
    problems
}

fn headline(model: &Model, coordinate: usize, name: String, estimate: Estimate) -> Headline {
    Headline { name, unit: unit(model, coordinate), estimate, subject_sd: None }
}

pub(super) fn unit(model: &Model, coordinate: usize) -> String {
    let other = match model.extra(coordinate).map(|extra| extra.key) {
        Some("sd" | "trend") => "on the link scale, for each trial",
        Some("amplitude") => "on the link scale",
        Some("length") => "share of the trials",
        Some("jump") | None => "probability",
        Some(_) => "",
    };
    model.layout.slots.get(coordinate).map_or(other.into(), |slot| {
        let coefficient = &model.coefficients[slot.coefficient];
        let regression = &model.regressions[coefficient.parameter];
        match regression.link {
            _ if coefficient.is_level => regression.parameter.unit.into(),
            _ if regression.role == Role::Stay => "effect on the log odds of staying".into(),
            Link::Identity => format!("effect {}", regression.parameter.unit).trim().into(),
            link => format!("effect on the {} scale", link.name()),
        }
    })
}

fn headlines(model: &Model, posterior: &Posterior, parameters: &[ParameterSummary]) -> Vec<Headline> {
    let (draws, columns) =
        (&posterior.draws, model.unit_columns().iter().copied().zip(model.shared_columns()..));
    if !model.has_level() {
        let row = |((_, coordinate), column): ((usize, usize), usize)| {
            headline(model, coordinate, parameters[column].name.clone(), parameters[column].estimate)
        };
        return columns
            .filter(|((_, at), _)| model.extra(*at).is_none_or(|extra| extra.is_pooled()))
            .sorted_by_key(|((unit, _), _)| *unit)
            .map(row)
            .collect();
    }
    let estimate = |value: &dyn Fn(&[Vec<f64>], usize) -> f64| {
        let chains = draws
            .traces
            .iter()
            .map(|trace| (0..draws.length()).map(|draw| value(&trace.0, draw)).collect_vec())
            .collect_vec();
        let estimate = Estimate::of(&chains.iter().map(Vec::as_slice).collect_vec());
        if posterior.engine.is_exact() { estimate } else { Estimate::without_diagnostics(estimate.moments) }
    };
    let (means, varying) =
        (model.mean_coordinates(), model.population.as_ref().map_or(&[][..], |own| &own.covariance.varying));
    let group_row = |(column, &coordinate): (usize, &usize)| {
        let natural = estimate(&|series, draw| model.link_of(coordinate).natural(series[column][draw]));
        let subject_sd = varying
            .iter()
            .position(|&own| own == column)
            .map(|at| parameters[means.len() + at].estimate.mean);
        Headline { subject_sd, ..headline(model, coordinate, model.slot_name(coordinate), natural) }
    };
    // Effects between subjects and what changes over blocks are shown as they are recorded.
    let of_blocks =
        parameters[..model.shared_columns()].iter().filter_map(|ParameterSummary { name, estimate }| {
            let units = [
                ("effect[", "effect between subjects, on the link scale"),
                ("trend[", "effect on the link scale"),
                ("persistence[", ""),
                ("block_sigma[", "SD on the link scale"),
            ];
            let (_, unit) = units.into_iter().find(|(start, _)| name.starts_with(start))?;
            Some(Headline { name: name.clone(), unit: unit.into(), estimate: *estimate, subject_sd: None })
        });

    let difference = |(coordinate, first): (usize, usize)| {
        let natural =
            |series: &[Vec<f64>], at: usize, draw: usize| model.link_of(at).natural(series[at][draw]);
        let name = format!("{} - {}", model.slot_name(coordinate), model.slot_name(first));
        headline(
            model,
            coordinate,
            name,
            estimate(&|series, draw| natural(series, coordinate, draw) - natural(series, first, draw)),
        )
    };
    let later = model.layout.slots.iter().enumerate().filter(|(_, slot)| slot.state > Some(0));
    let differences =
        later.map(|(coordinate, slot)| (coordinate, model.layout.maps[0][slot.coefficient])).map(difference);
    let stay_row = |state: usize| {
        let coordinate = model.layout.slots.len() + state;
        let own = columns
            .clone()
            .filter(|((_, own), _)| *own == coordinate)
            .map(|(_, column)| column)
            .collect_vec();
        let average = estimate(&|series, draw| {
            own.iter().map(|&column| series[column][draw]).sum::<f64>() / own.len() as f64
        });
        Headline {
            unit: "probability, mean of subjects".into(),
            ..headline(model, coordinate, format!("stay[{}]", state + 1), average)
        }
    };
    let rows = means
        .iter()
        .enumerate()
        .sorted_by_key(|(_, coordinate)| model.layout.rank(**coordinate))
        .map(group_row);
    let stays = (0..model.layout.stays().len()).filter(|_| !model.layout.pools_stays).map(stay_row);
    rows.chain(stays).chain(differences).chain(of_blocks).collect()
}

/// Names each lone fast RT that holds a non-decision time down.
fn fast_guesses(model: &Model, parameters: &[ParameterSummary]) -> Vec<String> {
    let (trials, mut notes) = (&model.trials, Vec::new());
    for ((unit, coordinate), ParameterSummary { name, estimate }) in
        model.unit_columns().iter().copied().zip(&parameters[model.shared_columns()..])
    {
        let unit = &model.units[unit];
        let Some(cap) = unit.caps.iter().find(|cap| cap.coordinate == coordinate) else { continue };
        let rows = unit.series.iter().flat_map(|series| &series.rows);
        let times = stats::sorted(rows.filter_map(|&row| trials.outcomes[row].rt()).collect());
        let (rt, usual) = (trials.outcomes[cap.row].rt().unwrap_or_default(), stats::quantile(&times, 0.05));
        if rt < ISOLATED * usual && estimate.upper > 0.5 * rt {
            let place = trials.table.place(cap.row);
            notes.push(format!("`{name}` is capped by the RT of {rt} s at {place}, though 95% exceed {usual:.3} s. If that is a fast guess, add `guess = \"1\"` under [parameters], or an `rt_range` under [data]."));
        }
    }
    notes
}
