//! A calibration study: one replicate, and what all say together.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Troubles;
use super::cases::Cases;
use super::folder::{Folder, Record};
use super::source::{self, Source};
use crate::calibration::{self, Band, Choice, Confusion, Finding, Quantity, Tallies};
use crate::data::{CsvWriter, Table};
use crate::engine::{Goal, Reader};
use crate::error::{Result, error};
use crate::evidence::{self, EvidenceOptions};
use crate::math::elementary::exponentiate;
use crate::math::random;
use crate::math::stats::total;
use crate::model::Model;
use crate::report::Grid;
use crate::store;

/// A rank among 99 draws needs far fewer than a published estimate.
const GOAL: Goal = Goal { rhat: 1.05, ess: 200.0, first: 100, most: 4000, minutes: None };
/// The text shows this many quantities, and beyond those only ones that failed.
const SHOWN: usize = 60;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Found {
    Ranks(Vec<Finding>),
    Choice(Choice),
}

fn ranks(cases: &Cases<'_>, source: &Source, number: usize) -> Result<(Found, Option<String>)> {
    let ((data, truth), key) = (cases.case(number)?, cases.key(number));
    let (model, truth) = (Model::new(cases.files[0].clone(), data)?, truth.unwrap_or_default());
    let answer = source.answer(&model, number, GOAL, key.named("fit"))?;
    let whole = source.is_joint() && cases.study.truth.is_none();
    let mut findings =
        calibration::findings(&model, &truth, &answer.sample, whole, &mut key.named("ranks").stream());
    if findings.is_empty() {
        return Err(error!("the draws and the truth have no parameter in common"));
    }
    let bands = cases
        .study
        .filtering
        .then(|| source.bands(&model, &answer, key.named("filter")))
        .transpose()?
        .flatten();
    findings.extend(bands.iter().flat_map(|bands| calibration::filtered_findings(&model, &truth, bands)));
    Ok((Found::Ranks(findings), answer.doubt.or(bands.and_then(|bands| bands.problem))))
}

/// Each model's probability, up to a factor.
fn odds(
    cases: &Cases<'_>,
    source: &Source,
    data: &Table,
    number: usize,
) -> Result<(Vec<f64>, Option<String>)> {
    let models: Vec<_> =
        cases.files.iter().map(|file| Model::new(file.clone(), data.clone())).try_collect()?;
    if let Source::Network(network) = source {
        let reader = Reader::new(network, &models.iter().collect_vec())?;
        let logs = Reader::pooled(&reader.log_probabilities()[0]);
        return Ok((logs.into_iter().map(f64::exp).collect(), reader.problems().pop()));
    }
    let engine = if let Source::Exact(engine) = source { *engine } else { None };
    // With no time, an evidence takes its first round of weights alone, which is the same on any machine.
    let options =
        EvidenceOptions { minutes: f64::MIN_POSITIVE, seed: number as u64, ..EvidenceOptions::default() };
    let of_model = |model: &Model| {
        let posterior = source::fit(model, engine, None, GOAL, cases.key(number).named("fit"))?;
        let evidence = evidence::of_run(model, posterior.engine, &posterior.draws, &options)?;
        Ok((evidence.log_evidence, posterior.problems.into_iter().chain(evidence.problems).next()))
    };
    let (mut logs, doubts): (Vec<_>, Vec<_>) = models.iter().map(of_model).collect::<Result<_>>()?;
    exponentiate(&mut logs)
        .is_finite()
        .then(|| (logs, doubts.into_iter().flatten().next()))
        .ok_or_else(|| error!("no model has a finite evidence"))
}

fn choice(cases: &Cases<'_>, source: &Source, number: usize) -> Result<(Found, Option<String>)> {
    let (odds, doubt) = odds(cases, source, &cases.case(number)?.0, number)?;
    let (probabilities, uniform) = (
        odds.iter().map(|own| own / total(&odds)).collect(),
        random::uniform(&mut cases.key(number).stream()),
    );
    Ok((Found::Choice(Choice { truth: number % odds.len(), probabilities, uniform }), doubt))
}

pub fn replicate(cases: &Cases<'_>, source: &Source, number: usize) -> Result<Record<Found>> {
    let found =
        if cases.files.len() > 1 { choice(cases, source, number) } else { ranks(cases, source, number) };
    Ok(found.map_or_else(Record::from, |(found, trouble)| Record { found: Some(found), trouble }))
}

/// What a calibration study found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Calibration {
    /// Whether `p_value` is at least `level`, and at most a tenth of the replicates went wrong.
    pub passed: bool,
    /// The smallest p-value times the number of quantities.
    pub p_value: f64,
    /// The probability that a calibrated posterior fails.
    pub level: f64,
    /// What was judged.
    pub source: String,
    /// The replicates that went wrong.
    #[serde(flatten)]
    pub troubles: Troubles,
    /// The band that the distribution functions of all quantities' ranks stay within, if they are calibrated.
    pub band: Vec<Band>,
    /// With one model, each quantity.
    pub quantities: Vec<Quantity>,
    /// With several, their recovery.
    pub recovery: Option<Confusion>,
}

impl Calibration {
    pub(super) fn new(folder: &Folder) -> Result<Self> {
        let (manifest, mut tallies, mut choices) = (&folder.manifest, Tallies::default(), Vec::new());
        let troubles = folder.read(|found| match found {
            Found::Ranks(findings) => findings.into_iter().for_each(|finding| tallies.add(finding)),
            Found::Choice(choice) => choices.push(choice),
        })?;
        let (quantities, recovery) = (
            tallies.quantities(),
            (manifest.names.len() > 1).then(|| Confusion::new(manifest.names.clone(), choices.into_iter())),
        );
        let tests = quantities
            .iter()
            .filter_map(|own| own.p_value)
            .chain(recovery.iter().map(|own| own.p_value))
            .collect_vec();
        let p_value =
            tests.iter().copied().reduce(f64::min).map_or(0.0, |least| (least * tests.len() as f64).min(1.0));
        let ranked = quantities.iter().map(|own| own.replicates).max();
        let band = ranked
            .map(|ranked| calibration::band(ranked, manifest.level / tests.len() as f64))
            .unwrap_or_default();
        let passed = p_value >= manifest.level && troubles.are_few();
        let own = Self {
            passed,
            p_value,
            level: manifest.level,
            source: manifest.judged.name.clone(),
            troubles,
            band,
            quantities,
            recovery,
        };
        store::write_file(&folder.path.join("findings.csv"), |out| {
            let mut writer = CsvWriter::new(out, ["name"].iter().chain(&COLUMNS))?;
            own.quantities.iter().try_for_each(|own| {
                writer
                    .texts([&own.name])?
                    .numbers(figures(own).map(|figure| figure.unwrap_or(f64::NAN)))?
                    .end_row()
            })?;
            writer.finish()
        })?;
        Ok(own)
    }

    pub(super) fn fails(&self, quantity: &Quantity) -> bool {
        let tests = self.quantities.iter().filter(|own| own.p_value.is_some()).count();
        quantity.p_value.is_some_and(|own| own * (tests as f64) < self.level)
    }
}

const COLUMNS: [&str; 9] =
    ["p_value", "cover50", "cover90", "cover95", "bias", "rmse", "r2", "correlation", "contraction"];

fn figures(own: &Quantity) -> [Option<f64>; 9] {
    let recovery = own
        .recovery
        .map_or([None; 5], |own| [own.bias, own.rmse, own.r2, own.correlation, own.contraction].map(Some));
    let mut all = [own.p_value].into_iter().chain(own.coverage).chain(recovery);
    std::array::from_fn(|_| all.next().flatten().filter(|figure| figure.is_finite()))
}

impl Calibration {
    pub(super) fn verdict(&self) -> String {
        let verdict = match (self.passed, self.troubles.are_few()) {
            (true, _) => "PASSED: no sign of miscalibration in",
            (_, true) => "FAILED: the truth does not fall as it should under",
            (_, false) => "FAILED: too many replicates went wrong to judge",
        };
        format!(
            "{verdict} {} (p = {:.2e} over all tests, against a level of {}).",
            self.source, self.p_value, self.level
        )
    }

    pub(super) fn grid(&self) -> Grid {
        if let Some(Confusion { models, matrix, calibration_errors, .. }) = &self.recovery {
            let header = ["made by \\ found"]
                .into_iter()
                .chain(models.iter().map(String::as_str))
                .chain(["calibration error"])
                .collect_vec();
            let mut grid = Grid::new(&header, 1..header.len());
            for (name, row, error) in itertools::izip!(models, matrix, calibration_errors) {
                grid.rows.push(
                    [name.clone()]
                        .into_iter()
                        .chain(row.iter().chain([error]).map(|share| format!("{share:.3}")))
                        .collect(),
                );
            }
            return grid;
        }
        let mut grid = Grid::new(&[&["quantity"], &COLUMNS[..], &[""]].concat(), 1..10);
        for (_, own) in self
            .quantities
            .iter()
            .enumerate()
            .filter(|(at, own)| *at < SHOWN || own.recovery.is_none() || self.fails(own))
        {
            let cells =
                figures(own).map(|figure| figure.map(|figure| format!("{figure:.3}")).unwrap_or_default());
            grid.rows.push(
                [&[own.name.clone()][..], &cells, &[if self.fails(own) { "fails" } else { "" }.into()]]
                    .concat(),
            );
        }
        grid
    }
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n{}", self.verdict(), self.troubles, self.grid())?;
        match &self.recovery {
            Some(own) => writeln!(
                f,
                "The true model is the most probable in {:.1}% of the replicates.",
                100.0 * own.accuracy
            ),
            None => writeln!(f, "The study's findings.csv has all {} quantities.", self.quantities.len()),
        }
    }
}
