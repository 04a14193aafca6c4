//! A benchmark against exact posteriors: one replicate, and what all say together.

use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Troubles;
use super::cases::Cases;
use super::folder::{EXACT, Folder, Record};
use super::source::{Answer, Source};
use crate::calibration::{self, Agreement, Agreements, Measure, Sample};
use crate::data::CsvWriter;
use crate::diagnostics::Moments;
use crate::engine::{Bands, Goal};
use crate::error::{Error, Result, error};
use crate::math::random::Key;
use crate::model::Model;
use crate::report::Grid;
use crate::store;

const GOAL: Goal = Goal { rhat: 1.02, ess: 400.0, first: 300, most: 10_000, minutes: None };

/// The replicates whose paths a report shows.
const SHOWN: usize = 3;

/// Each path's figures on each trial, if it has them.
type Figures = Vec<Option<Vec<[f64; 4]>>>;

/// What is kept of an exact posterior beside its draws.
#[derive(Serialize, Deserialize)]
struct Kept {
    doubt: Option<String>,
    seconds: Option<f64>,
    /// Two independent filters, once they have been needed.
    filters: Vec<Figures>,
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    agreements: Vec<Agreement>,
    /// Of the exact fit, and of the other.
    seconds: [Option<f64>; 2],
    /// In the first few replicates, each path's exact figures and the other's.
    #[serde(default)]
    pub(super) paths: Vec<(String, [Vec<[f64; 4]>; 2])>,
}

/// The files of a replicate's exact posterior.
pub fn kept(folder: &Path, number: usize) -> [PathBuf; 2] {
    ["safetensors", "json"].map(|ending| folder.join(EXACT).join(format!("{}.{ending}", number + 1)))
}

fn by_path(model: &Model, bands: &Bands) -> Figures {
    let path = |own: usize| {
        bands
            .trials
            .iter()
            .map(|trial| Some(trial[own]).filter(|all| all.iter().all(|figure| figure.is_finite())))
            .collect()
    };
    (0..model.walks.count()).map(path).collect()
}

/// The exact posterior, from the folder if it is there. The inner error is that of the fit or of a filter.
fn exact(
    model: &Model,
    filtering: bool,
    [draws, rest]: [PathBuf; 2],
    key: Key,
) -> Result<Result<(Sample, Kept)>> {
    let save = |kept: &Kept| store::write_file(&rest, |out| Ok(serde_json::to_writer(out, kept)?));
    if !rest.exists() {
        let Answer { sample, doubt, seconds } = match Answer::new(model, None, None, GOAL, key) {
            Ok(answer) => answer,
            Err(error) => return Ok(Err(error)),
        };
        let values = sample.0.values().flatten().map(|&value| value as f32).collect_vec();
        let bytes =
            store::to_tensors([("draws".into(), [sample.0.len(), sample.len()], &values[..])].into_iter())?;
        store::write_file(&draws, |out| out.write_all(&bytes))?;
        save(&Kept { doubt, seconds, filters: Vec::new() })?;
    }
    let (mut kept, names): (Kept, _) = (store::read_json(&rest)?, Sample::names(model));
    let matrix = store::tensor(&std::fs::read(&draws).map_err(Error::file("read", &draws))?, "draws");
    let (values, count) = matrix
        .filter(|(values, count)| *count > 1 && values.len() == count * names.len())
        .ok_or_else(|| error!("{} is damaged", draws.display()).help(format!("delete {}", rest.display())))?;
    let sample = Sample(
        names
            .into_iter()
            .zip(values.chunks(count).map(|column| column.iter().map(|&value| value.into()).collect()))
            .collect(),
    );
    let answer = Answer { sample, doubt: None, seconds: None };
    for number in (kept.filters.len()..2).filter(|_| filtering) {
        let bands = match answer.filter(model, 0.5, key.named("filter").branch(number)) {
            Ok(bands) => bands,
            Err(error) => return Ok(Err(error)),
        };
        kept.filters.push(by_path(model, &bands));
        kept.doubt = kept.doubt.or(bands.problem);
        save(&kept)?;
    }
    Ok(Ok((answer.sample, kept)))
}

pub fn replicate(cases: &Cases<'_>, source: &Source, folder: &Path, number: usize) -> Result<Record<Found>> {
    let (key, is_filter) =
        (cases.key(number), matches!(source, Source::Draws(imported) if imported.filtering));
    let begun = cases.case(number).and_then(|(data, truth)| {
        let model = Model::new(cases.files[0].clone(), data)?;
        let other = source.answer(&model, number, GOAL, key.named("other"))?;
        let bands = cases
            .study
            .filtering
            .then(|| source.bands(&model, &other, key.named("filter")))
            .transpose()?
            .flatten();
        Ok((model, truth, other, bands))
    });
    let (model, truth, other, bands) = match begun {
        Ok(begun) => begun,
        Err(error) => return Ok(error.into()),
    };
    let (exact, kept) =
        match exact(&model, is_filter || bands.is_some(), kept(folder, number), key.named("exact"))? {
            Ok(exact) => exact,
            Err(error) => return Ok(error.into()),
        };
    let names = Sample::names(&model);
    let of_draws = |sample: &Sample| -> Figures {
        let figures = |name: &String| sample.0.get(name).map(|own| Moments::of(own.clone()).figures());
        (0..model.walks.count())
            .map(|own| names[model.path_columns(0, own)].iter().map(figures).collect())
            .collect()
    };
    let shown = (number < SHOWN).then(|| {
        [
            kept.filters.first().filter(|_| is_filter).cloned().unwrap_or_else(|| of_draws(&exact)),
            of_draws(&other.sample),
        ]
    });
    let paths =
        shown.into_iter().flat_map(|[exact, other]| itertools::izip!(model.path_names(), exact, other));
    let paths = paths.filter_map(|(name, exact, other)| Some((name.into(), [exact?, other?]))).collect();
    let mut agreements = if is_filter {
        Vec::new()
    } else {
        calibration::of_draws(&model, &exact, &other.sample, truth.as_ref(), source.is_joint())
    };
    if let (Some(filter), [first, second]) = (
        bands.map(|bands| by_path(&model, &bands)).or(is_filter.then(|| of_draws(&other.sample))),
        &kept.filters[..],
    ) {
        agreements.extend(calibration::of_bands(&model, [first, second, &filter], truth.as_ref()));
    }
    Ok(Record {
        found: Some(Found { agreements, seconds: [kept.seconds, other.seconds], paths }),
        trouble: kept.doubt.or(other.doubt),
    })
}

/// What the two ways cost, in seconds of one thread.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// One data set's exact smoothing posterior.
    pub exact: Option<f64>,
    /// One data set's approximate one.
    pub approximate: Option<f64>,
    /// The estimator's training.
    pub training: Option<f64>,
    /// The number of data sets from which training and the estimator cost less than exact fits.
    pub pays_off_at: Option<f64>,
}

/// What a benchmark found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// What was judged.
    pub source: String,
    /// The replicates that went wrong.
    #[serde(flatten)]
    pub troubles: Troubles,
    /// The costs.
    pub costs: Costs,
    /// Each parameter's figures, as means over the data sets and over a path's trials.
    pub parameters: Vec<Agreement>,
    /// Those of each trial of each path.
    pub over_time: Vec<Agreement>,
}

impl Benchmark {
    pub(super) fn new(folder: &Folder) -> Result<Self> {
        let (mut sums, mut times, judged) = (Agreements::default(), [(0.0, 0.0); 2], &folder.manifest.judged);
        let troubles = folder.read(|Found { agreements, seconds, .. }| {
            agreements.into_iter().for_each(|own| sums.add(own));
            times
                .iter_mut()
                .zip(seconds)
                .for_each(|(sum, own)| *sum = own.map_or(*sum, |own| (sum.0 + own, sum.1 + 1.0)));
        })?;
        let ([exact, approximate], means) =
            (times.map(|(sum, count)| (count > 0.0).then(|| sum / count)), sums.means());
        let saved = exact
            .zip(approximate)
            .map(|(exact, approximate)| exact - approximate)
            .filter(|&saved| saved > 0.0);
        let pays_off_at = judged.training.zip(saved).map(|(training, saved)| (training / saved).ceil());
        store::write_file(&folder.path.join("findings.csv"), |out| {
            let mut writer = CsvWriter::new(out, ["name", "trial", "measure", "value", "floor"])?;
            for (own, (measure, score)) in
                means.iter().flat_map(|own| own.scores.iter().map(move |score| (own, score)))
            {
                let texts = [&own.name, &own.trial.iter().join(""), Measure::NAMES[*measure as usize]];
                writer.texts(texts)?.numbers([score.value, score.floor])?.end_row()?;
            }
            writer.finish()
        })?;
        let (parameters, over_time) = means.into_iter().partition(|own| own.trial.is_none());
        Ok(Self {
            source: judged.name.clone(),
            troubles,
            costs: Costs { exact, approximate, training: judged.training, pays_off_at },
            parameters,
            over_time,
        })
    }
}

impl Benchmark {
    pub(super) fn verdict(&self) -> String {
        let doubt =
            if self.troubles.are_few() { "" } else { "NOT RELIABLE, as too many replicates went wrong. " };
        format!("{doubt}The exact posteriors against {}, with noise floors in brackets.", self.source)
    }

    pub(super) fn grid(&self) -> Grid {
        let mut grid = Grid::new(&[&["parameter"], &Measure::NAMES[..]].concat(), 1..8);
        for own in &self.parameters {
            let cells = Measure::ALL.map(|measure| {
                own.scores
                    .get(&measure)
                    .map(|own| format!("{:.3} ({:.3})", own.value, own.floor))
                    .unwrap_or_default()
            });
            grid.rows.push([&[own.name.clone()][..], &cells].concat());
        }
        grid
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [exact, approximate, training] = [self.exact, self.approximate, self.training]
            .map(|own| own.map_or("unknown".into(), |own| format!("{own:.3} s")));
        let gain = self
            .pays_off_at
            .map(|count| format!(", which pays off from {count} data sets"))
            .unwrap_or_default();
        write!(
            f,
            "CPU time for a data set: exact {exact}, approximate {approximate}. Training: {training}{gain}."
        )
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}{}", self.verdict(), self.troubles, self.grid(), self.costs)?;
        writeln!(f, "The study's findings.csv has each trial's figures.")
    }
}
