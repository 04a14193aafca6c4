//! A study's folder, with a file for each replicate that has ended, and the joining of shards.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cases::Cases;
use super::source::{Judged, Source};
use super::{Benchmark, Calibration, Findings, Troubles};
use crate::engine::{Monitor, Progress, Stage};
use crate::error::{Error, Result, error, list};
use crate::store::{self, Destination, Kind};

pub const EXACT: &str = "exact";
const MOST_SHARDS: usize = 100_000;
const MOST_MESSAGES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Calibrate,
    Benchmark,
}

/// One of several parts of a study's replicates, written as `2/3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    number: usize,
    of: usize,
}

impl Shard {
    /// All replicates.
    pub const WHOLE: Self = Self { number: 1, of: 1 };
}

impl std::str::FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(number, of)| number.trim().parse().ok().zip(of.trim().parse().ok()));
        let shard = numbers
            .filter(|&(number, of)| (1..=of).contains(&number) && of <= MOST_SHARDS)
            .map(|(number, of)| Self { number, of });
        shard.ok_or_else(|| error!("a shard is I/N, with I from 1 to N and N at most {MOST_SHARDS}"))
    }
}

/// What decides a study's data sets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Setup {
    task: Task,
    /// The texts of the models, and of any that the data come from.
    models: Vec<String>,
    truth: Option<String>,
    /// The CRC-32 of the design.
    design: u32,
    is_data: bool,
    seed: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    setup: Setup,
    pub names: Vec<String>,
    pub judged: Judged,
    replicates: usize,
    pub level: f64,
    shard: Shard,
}

/// What a replicate found, and any reason to doubt that.
#[derive(Serialize, Deserialize)]
pub struct Record<T> {
    pub found: Option<T>,
    pub trouble: Option<String>,
}

impl<T> From<Error> for Record<T> {
    fn from(error: Error) -> Self {
        Self { found: None, trouble: Some(error.to_string().lines().map(str::trim).join("; ")) }
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub manifest: Manifest,
    /// It keeps other processes out while this one writes.
    _claim: Option<Destination>,
}

impl Folder {
    pub fn open(cases: &Cases<'_>, source: &Source, path: &Path) -> Result<Self> {
        let study = cases.study;
        let (names, models) =
            study.models.iter().map(|(name, file)| (name.clone(), file.text.clone())).unzip();
        let truth = study.truth.as_ref().map(|file| file.text.clone());
        let setup = Setup {
            task: cases.task,
            models,
            truth,
            design: crc32fast::hash(study.design.to_csv().as_bytes()),
            is_data: study.is_data,
            seed: study.seed,
        };
        let judged = source.judged(study.filtering);
        Self::claim(
            path,
            Manifest {
                setup,
                names,
                judged,
                replicates: cases.count(),
                level: study.level,
                shard: study.shard,
            },
            study.overwrite,
        )
    }

    fn as_it_is(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), manifest: store::read_manifest(Kind::Study, path)?, _claim: None })
    }

    /// A study that has all its replicates.
    pub fn finished(path: &Path) -> Result<Self> {
        let own = Self::as_it_is(path)?;
        let is_whole =
            own.manifest.shard == Shard::WHOLE && own.own().all(|number| own.result(number).exists());
        is_whole.then_some(own).ok_or_else(|| {
            error!("{} holds no finished study", path.display())
                .help("run the study again, or `merge` its shards")
        })
    }

    /// A paragraph that states what was done.
    pub fn methods(&self) -> Result<String> {
        let Manifest { setup, names, judged, replicates, level, .. } = &self.manifest;
        let origin = match (setup.is_data, &setup.truth) {
            (true, _) => "subjects of real data".into(),
            (_, Some(_)) => format!("data sets from another model's prior (seed {})", setup.seed),
            _ => format!("data sets from the prior (seed {})", setup.seed),
        };
        let test = match setup.task {
            Task::Calibrate => format!("Ranks of the truth were tested for uniformity with simultaneous bands (Säilynoja et al. 2022), at a family-wise level of {level}."),
            Task::Benchmark => "It was compared with exact posteriors, and each noise floor compares two halves of the exact draws.".into(),
        };
        let version = store::version(Kind::Study, &self.path)?;
        Ok(format!(
            "With driftwalk {version}, we judged {} for {} on {replicates} {origin}. {test}",
            judged.name,
            names.join(", ")
        )
        .replace('`', ""))
    }

    /// Takes up the same study, or begins a new one.
    fn claim(path: &Path, manifest: Manifest, overwrite: bool) -> Result<Self> {
        let claim = Destination::claim_for(Kind::Study, path, true)?;
        match claim.is_filled().then(|| store::read_manifest::<Manifest>(Kind::Study, path)) {
            Some(Ok(old)) if old.setup == manifest.setup => {
                store::write_manifest(Kind::Study, path, &manifest)?
            }
            Some(old) if !overwrite => {
                return old.and(Err(error!(
                    "{} holds a study of another model, design or seed",
                    path.display()
                )
                .help("choose another folder, or add `--overwrite`")));
            }
            _ => claim.commit(Kind::Study, |_| Ok(&manifest))?,
        }
        Ok(Self { path: path.into(), manifest, _claim: Some(claim) })
    }

    /// Each source has its own results.
    fn result(&self, number: usize) -> PathBuf {
        let source = crc32fast::hash(&serde_json::to_vec(&self.manifest.judged).unwrap_or_default());
        self.path.join("results").join(format!("{source:08x}")).join(format!("{}.json", number + 1))
    }

    fn own(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        (self.manifest.shard.number - 1..self.manifest.replicates).step_by(self.manifest.shard.of)
    }

    /// Does the replicates that it lacks, each on one thread. An error in `work` is one of the folder, and stops the study.
    pub fn complete<T: Serialize + Send>(
        &self,
        threads: Option<usize>,
        monitor: &dyn Monitor,
        work: impl Fn(usize) -> Result<Record<T>> + Sync,
    ) -> Result<Findings> {
        let (next, done, planned) = (AtomicUsize::new(0), AtomicUsize::new(0), self.own().len());
        let one = |number: usize| {
            if !self.result(number).exists() {
                let record = work(number)?;
                store::write_file(&self.result(number), |out| Ok(serde_json::to_writer(out, &record)?))?;
            }
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            monitor.progress(Progress {
                engine: None,
                stage: Stage::Replicates,
                done,
                planned,
                worst: None,
                loss: None,
            });
            Ok(())
        };
        let worker = || {
            let mut numbers = std::iter::from_fn(|| {
                self.own().nth(next.fetch_add(1, Ordering::Relaxed)).filter(|_| !monitor.cancelled())
            });
            numbers.try_for_each(one).inspect_err(|_: &Error| next.store(planned, Ordering::Relaxed))
        };
        let count = super::super::on_threads(threads, || Ok(rayon::current_num_threads()))?;
        std::thread::scope(|scope| {
            let workers =
                (0..count).map(|_| scope.spawn(|| super::super::on_threads(Some(1), worker))).collect_vec();
            workers
                .into_iter()
                .try_for_each(|own| own.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        match (done.into_inner(), self.manifest.replicates) {
            (done, replicates) if done < replicates => Ok(Findings::Part { done, replicates }),
            _ => self.findings(),
        }
    }

    /// Hands over what each replicate found, in order.
    pub fn read<T: DeserializeOwned>(&self, mut add: impl FnMut(T)) -> Result<Troubles> {
        let mut troubles = Troubles { replicates: self.manifest.replicates, ..Troubles::default() };
        for number in self.own() {
            let Record { found, trouble } = store::read_json(&self.result(number))
                .map_err(|error| error.help("delete that file, and run the study again"))?;
            *(if found.is_some() { &mut troubles.not_converged } else { &mut troubles.failed }) +=
                usize::from(trouble.is_some());
            let room = MOST_MESSAGES - troubles.messages.len();
            troubles.messages.extend(
                trouble.into_iter().take(room).map(|trouble| format!("Replicate {}: {trouble}", number + 1)),
            );
            found.into_iter().for_each(&mut add);
        }
        Ok(troubles)
    }

    pub fn findings(&self) -> Result<Findings> {
        let findings = match self.manifest.setup.task {
            Task::Calibrate => Findings::Calibration(Calibration::new(self)?.into()),
            Task::Benchmark => Findings::Benchmark(Benchmark::new(self)?),
        };
        store::write_file(&self.path.join("findings.json"), |out| {
            Ok(serde_json::to_writer_pretty(out, &findings)?)
        })
        .map(|()| findings)
    }
}

/// Joins the folders of all shards of a study into one.
pub fn merge(shards: &[PathBuf], out: &Path, overwrite: bool) -> Result<Findings> {
    let shards: Vec<Folder> = shards.iter().map(|path| Folder::as_it_is(path)).try_collect()?;
    let first = shards.first().ok_or_else(|| error!("there are no shards to merge"))?;
    let (whole, count) =
        (Manifest { shard: Shard::WHOLE, ..first.manifest.clone() }, first.manifest.shard.of);
    if let Some(other) = shards.iter().find(|own| {
        own.manifest.shard.of != count || whole != Manifest { shard: Shard::WHOLE, ..own.manifest.clone() }
    }) {
        return Err(error!(
            "{} and {} are not shards of one study",
            first.path.display(),
            other.path.display()
        )
        .help("give every shard the same options"));
    }
    let by_number = shards.iter().into_group_map_by(|own| own.manifest.shard.number);
    let missing = (1..=count)
        .filter(|number| !by_number.contains_key(number))
        .map(|number| format!("{number}/{count}"))
        .collect_vec();
    if let Some((number, all)) =
        by_number.iter().filter(|(_, all)| all.len() > 1).min_by_key(|(number, _)| **number)
    {
        return Err(error!(
            "shard {number}/{count} is given twice: {}",
            list(all.iter().map(|own| own.path.display().to_string()))
        ));
    } else if !missing.is_empty() {
        return Err(error!("shard {} is missing", list(missing)));
    } else if let Some(own) = shards.iter().find(|own| own.own().any(|number| !own.result(number).exists())) {
        return Err(error!(
            "shard {}/{count} in {} has not finished",
            own.manifest.shard.number,
            own.path.display()
        )
        .help("run it again; it goes on where it stopped"));
    }
    let merged = Folder::claim(out, whole, overwrite)?;
    let copy = |from: &Path, to: &Path| store::write_file(to, |out| out.write_all(&fs::read(from)?));
    for (shard, number) in shards.iter().flat_map(|own| own.own().map(move |number| (own, number))) {
        copy(&shard.result(number), &merged.result(number))?;
        let kept =
            super::benchmark::kept(&shard.path, number).into_iter().zip(super::benchmark::kept(out, number));
        kept.filter(|(from, _)| from.exists()).try_for_each(|(from, to)| copy(&from, &to))?;
    }
    merged.findings()
}
