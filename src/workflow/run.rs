//! A fitted model: keeping it, reopening it, and what can be asked of it.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::fitting::{self, Job};
use crate::draws::Draws;
use crate::engine::{Engine, FitOptions, Monitor, Network, Posterior, Standing};
use crate::error::{Error, Result, error};
use crate::evidence::{self, Evidence, EvidenceOptions, Hypothesis, Loo};
use crate::math::lanes;
use crate::math::random::Key;
use crate::model::{Model, Values};
use crate::observation::Families;
use crate::report::{self, Summary};
use crate::store::{self, Destination, Journal, Kind};

pub(super) const MODEL: &str = "model.toml";
pub(super) const DATA: &str = "data.csv";
const SUMMARY: &str = "summary.json";
const POSTERIOR: &str = "posterior.zarr";
pub(super) const CHECKPOINT: &str = "checkpoint.msgpack";
/// The group of the store that has whole paths.
const PATHS: &str = "paths";
/// The folder of the network that made a run.
const NETWORK: &str = "network";

/// How a run was made.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Manifest {
    options: FitOptions,
    simd: String,
    seconds: f64,
    converged: bool,
    variables: Vec<crate::draws::Variable>,
    /// The draws of each chain that have whole paths.
    path_draws: usize,
    /// The CRC-32 of the model and the data, that of the summary, and that of the draws.
    checksums: [u32; 3],
}

/// A model with its posterior.
pub struct Run {
    model: Model,
    pub(super) draws: Draws,
    pub(super) paths: Draws,
    summary: Summary,
    manifest: Manifest,
    pub(super) network: Option<Network>,
    /// That of the driftwalk that fitted it.
    version: String,
    /// The sampler's statistics and last state, which a run that was opened leaves on disk.
    sampler: Option<(Draws, Option<Standing>)>,
}

/// What a run says of some contrasts.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Hypotheses {
    /// In the order asked.
    pub hypotheses: Vec<Hypothesis>,
    /// Why they cannot be trusted.
    pub problems: Vec<String>,
}

impl std::fmt::Display for Hypotheses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        self.hypotheses.iter().try_for_each(|own| own.fmt(f))
    }
}

/// Line ends may change in a copy, and do not count.
fn checksum(texts: &[&str], draws: &[&Draws]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    texts.iter().flat_map(|text| text.split('\r')).for_each(|part| sum.update(part.as_bytes()));
    draws.iter().for_each(|own| own.digest(&mut sum));
    sum.finalize()
}

fn text(folder: &Path, name: &str) -> Result<String> {
    std::fs::read_to_string(folder.join(name)).map_err(Error::file("read", &folder.join(name)))
}

fn damaged(folder: &Path, part: &str) -> Error {
    error!("the run in {} is damaged: the checksum of its {part} does not match", folder.display())
        .help("copy it or fit it again")
}

fn read_summary(folder: &Path) -> Result<(Manifest, Summary)> {
    let (manifest, text): (Manifest, _) = (store::read_manifest(Kind::Run, folder)?, text(folder, SUMMARY)?);
    if checksum(&[&text], &[]) != manifest.checksums[1] {
        return Err(damaged(folder, "summary"));
    }
    Ok((manifest, serde_json::from_str(&text).map_err(Error::file("read", &folder.join(SUMMARY)))?))
}

impl Run {
    pub(super) fn new(
        model: Model,
        network: Option<&Network>,
        options: &FitOptions,
        mut posterior: Posterior,
        seconds: f64,
    ) -> Self {
        let has_modes = model.layout.switches() && posterior.engine.is_exact();
        let (modes, assigned) =
            if has_modes { report::modes(&model, &posterior.draws) } else { Default::default() };
        if !assigned.is_empty() {
            posterior
                .statistics
                .add_scalar("mode", assigned.into_iter().map(|mode| (mode + 1) as f64).collect());
        }
        let summary = Summary::new(&model, &posterior, modes);
        let manifest = Manifest {
            options: options.clone(),
            simd: lanes::level_name().into(),
            seconds,
            converged: summary.converged,
            variables: posterior.draws.variables.clone(),
            path_draws: posterior.paths.length(),
            checksums: [0; 3],
        };
        Self {
            model,
            draws: posterior.draws,
            paths: posterior.paths,
            summary,
            manifest,
            network: network.cloned(),
            version: env!("CARGO_PKG_VERSION").into(),
            sampler: Some((posterior.statistics, posterior.standing)),
        }
    }

    /// Whether a run that was opened is of this job's model and data.
    pub(super) fn came_from(&self, job: &Job) -> bool {
        self.manifest.checksums[0] == checksum(&[&job.model, &job.data], &[])
    }

    /// The model and its data.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The draws of every parameter.
    pub fn draws(&self) -> &Draws {
        &self.draws
    }

    /// If coefficients change on every trial, the fewer draws that have their whole paths too, as `path.NAME`.
    pub fn paths(&self) -> Option<&Draws> {
        Some(&self.paths).filter(|paths| paths.total() > 0)
    }

    /// The settings that it was fitted with.
    pub fn options(&self) -> &FitOptions {
        &self.manifest.options
    }

    /// The estimates and the verdict.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Writes a run that was just fitted to a folder that stands alone.
    pub fn save(&self, destination: Destination) -> Result<()> {
        let Manifest { options, seconds, .. } = &self.manifest;
        self.save_job(&Job::new(&self.model, self.network.as_ref(), options, *seconds), &destination)
    }

    pub(super) fn save_job(&self, job: &Job, destination: &Destination) -> Result<()> {
        let (statistics, standing) = self
            .sampler
            .as_ref()
            .ok_or_else(|| error!("this run is already on disk").help("copy its folder"))?;
        destination.commit(Kind::Run, |folder| {
            let write = |name: &str, contents: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
                store::write_file(&folder.join(name), contents)
            };
            let arrays = || {
                store::write_zarr(
                    &folder.join(POSTERIOR),
                    &[("posterior", &self.draws), ("sample_stats", statistics), (PATHS, &self.paths)],
                )
            };
            let (arrays, table) =
                rayon::join(arrays, || write("draws.csv", &|out| store::write_draws(&self.draws, out)));
            arrays.and(table)?;
            self.network.iter().try_for_each(|own| own.write(&folder.join(NETWORK)))?;
            let summary =
                serde_json::to_string_pretty(&self.summary).map_err(Error::file("write", folder))?;
            for (name, text) in [(MODEL, &job.model), (DATA, &job.data), (SUMMARY, &summary)] {
                write(name, &|out| out.write_all(text.as_bytes()))?;
            }
            write("summary.csv", &|out| self.summary.write_csv(out))?;
            store::write_checkpoint(&folder.join(CHECKPOINT), &(job, standing))?;
            let checksums = [
                checksum(&[&job.model, &job.data], &[]),
                checksum(&[&summary], &[]),
                checksum(&[], &[&self.draws, &self.paths]),
            ];
            Ok(Manifest { checksums, ..self.manifest.clone() })
        })
    }

    /// Reads only the summary of a saved run.
    pub fn open_summary(folder: &Path) -> Result<Summary> {
        read_summary(folder).map(|(_, summary)| summary)
    }

    /// Opens a saved run.
    pub fn open(folder: &Path, families: &Families) -> Result<Self> {
        let ((manifest, summary), model, data) =
            (read_summary(folder)?, text(folder, MODEL)?, text(folder, DATA)?);
        let model = (checksum(&[&model, &data], &[]) == manifest.checksums[0])
            .then(|| fitting::join(&model, &data, families))
            .transpose()?;
        let model = model.filter(|model| model.variables() == manifest.variables).ok_or_else(|| {
            error!("the model or the data in {} no longer match its draws", folder.display())
                .help("fit again")
        })?;
        let draws = store::read_zarr(
            &folder.join(POSTERIOR),
            "posterior",
            model.variables(),
            summary.chains,
            summary.draws,
        )?;
        let paths = (!model.walks.is_empty()).then(|| {
            store::read_zarr(
                &folder.join(POSTERIOR),
                PATHS,
                model.variables_with_paths(),
                summary.chains,
                manifest.path_draws,
            )
        });
        let paths = paths.transpose()?.unwrap_or_default();
        if checksum(&[], &[&draws, &paths]) != manifest.checksums[2] {
            return Err(damaged(folder, "draws"));
        }
        Ok(Self {
            network: (summary.engine == Engine::Amortized)
                .then(|| Network::open(&folder.join(NETWORK)))
                .transpose()?,
            paths,
            model,
            draws,
            summary,
            manifest,
            sampler: None,
            version: store::version(Kind::Run, folder)?,
        })
    }

    /// The log marginal likelihood of the data.
    pub fn evidence(&self, options: &EvidenceOptions) -> Result<Evidence> {
        self.check_density("an evidence")?;
        Ok(evidence::of_run(&self.model, self.summary.engine, &self.draws, options)?
            .doubting(&self.summary_doubt()))
    }

    /// The expected log density of a trial that was left out, summed over trials.
    pub fn loo(&self) -> Result<Loo> {
        self.check_density("leaving trials out")?;
        let mut loo = evidence::loo(&self.model, self.paths().unwrap_or(&self.draws));
        loo.problems.extend(self.summary_doubt());
        Ok(loo)
    }

    /// The terms of [`Run::loo`] in every draw, for other programs. Under walks, the draws are those of [`Run::paths`].
    pub fn log_likelihood(&self) -> Result<Draws> {
        self.check_density("a log likelihood")?;
        evidence::log_likelihood(&self.model, self.paths().unwrap_or(&self.draws))
    }

    /// Judges contrasts such as `B.accuracy - B.speed` or `mu[v.x] > 0`, in the names of the summary.
    pub fn hypotheses(&self, contrasts: &[impl AsRef<str>]) -> Result<Hypotheses> {
        let hypotheses = contrasts.iter().map(|own| Hypothesis::new(&self.model, &self.draws, own.as_ref()));
        Ok(Hypotheses {
            hypotheses: hypotheses.collect::<Result<_>>()?,
            problems: self.summary_doubt().into_iter().collect(),
        })
    }

    /// Another model's fit, made as this one was.
    pub(super) fn refit(&self, model: Model, monitor: &dyn Monitor) -> Result<Self> {
        fitting::run(model, self.network.as_ref(), &self.manifest.options, monitor, Journal::none(), 0.0)
    }

    /// A paragraph that states the model, the priors and the sampler.
    pub fn methods(&self) -> String {
        report::page::methods(&self.model, &self.summary, &self.manifest.options, &self.version)
    }

    pub(super) fn check_density(&self, job: &str) -> Result<()> {
        let lack = || {
            error!("this family has no density, which {job} needs")
                .help("`driftwalk train` with several model files can compare such models")
        };
        self.model.observation.abilities().density.then_some(()).ok_or_else(lack)
    }

    pub(super) fn summary_doubt(&self) -> Option<String> {
        (!self.summary.converged)
            .then(|| "The run has not converged.".into())
            .or(self.summary.approximate.then(|| "The run's draws are approximate.".into()))
    }

    /// One draw of the posterior, picked by the seed, as values to simulate from.
    pub fn random_values(&self, seed: u64) -> Values {
        let draw =
            rand::RngExt::random_range(&mut Key::new(seed).named("draw").stream(), 0..self.draws.total());
        Values(self.draws.names().into_iter().zip(self.draws.row(draw)).collect())
    }
}
