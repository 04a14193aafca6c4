//! The grammar of `calibrate` and `benchmark`, and the study that it describes.

use std::path::PathBuf;

use clap::Args;

use super::progress::Bar;
use crate::error::error;
use crate::{Engine, Families, Findings, Imported, ModelFile, Network, Result, Shard, Source, Study};

#[derive(Args)]
pub struct Studying {
    /// The model file (TOML); for `calibrate`, several make a study of model recovery
    #[arg(required = true)]
    models: Vec<PathBuf>,
    /// Take the subjects and conditions from this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["subjects", "trials"])]
    like: Option<PathBuf>,
    /// For `benchmark`, take each subject of these real data in place of simulations
    #[arg(long, value_name = "FILE", conflicts_with_all = ["like", "subjects", "trials", "replicates"])]
    data: Option<PathBuf>,
    /// The number of subjects in a replicate
    #[arg(long, value_name = "N", default_value_t = 1)]
    subjects: usize,
    /// The trials of each subject [default: the most that the network takes]
    #[arg(long, value_name = "T")]
    trials: Option<usize>,
    /// The number of simulated data sets, for each model
    #[arg(long, value_name = "N", default_value_t = 100)]
    replicates: usize,
    /// Simulate from this model, and fit the other
    #[arg(long, value_name = "MODEL")]
    truth: Option<PathBuf>,
    /// Judge this engine [default: the one that suits the model]
    #[arg(long, ignore_case = true, group = "source")]
    engine: Option<Engine>,
    /// Judge this trained network
    #[arg(long, value_name = "NET", group = "source")]
    estimator: Option<PathBuf>,
    /// Only write the data and the truth, for another estimator
    #[arg(long, group = "source")]
    export: bool,
    /// Judge these draws for the exported data (npz, CSV or Zarr)
    #[arg(long, value_name = "FILE", group = "source")]
    posterior: Option<PathBuf>,
    /// Judge filtering posteriors too; with --posterior, its draws are such
    #[arg(long)]
    filtering: bool,
    /// The draws of --posterior were made for each trial on its own
    #[arg(long, requires = "posterior")]
    per_trial: bool,
    /// The CPU seconds that training took, for --posterior
    #[arg(long, value_name = "S", requires = "posterior")]
    training_seconds: Option<f64>,
    /// The CPU seconds that one data set took, for --posterior
    #[arg(long, value_name = "S", requires = "posterior")]
    seconds: Option<f64>,
    /// The probability that a calibrated posterior fails
    #[arg(long, value_name = "P", default_value_t = 0.01)]
    level: f64,
    /// The seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Do only the I-th of N parts, for `merge` to join
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    pub keeping: Keeping,
}

#[derive(Args)]
pub struct Keeping {
    /// The study's folder; a study that is there already goes on
    #[arg(long, value_name = "STUDY")]
    pub out: PathBuf,
    /// Replace another study that is in the folder
    #[arg(long)]
    pub overwrite: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Studying {
    fn source(&self) -> Result<Source> {
        Ok(match (&self.estimator, &self.posterior) {
            (Some(network), _) => Source::Network(Network::open(network)?.into()),
            (_, Some(draws)) => {
                let mut imported = Imported::read(draws)?;
                (imported.per_trial, imported.filtering) = (self.per_trial, self.filtering);
                (imported.training_seconds, imported.seconds) = (self.training_seconds, self.seconds);
                Source::Draws(imported)
            }
            _ => Source::Exact(self.engine),
        })
    }

    pub fn run(&self, is_benchmark: bool, families: &Families) -> Result<Findings> {
        let (files, source) = (super::named_models(&self.models, families)?, self.source()?);
        let trials = self.trials.or(if let Source::Network(network) = &source {
            Some(network.trials()[1])
        } else {
            None
        });
        let design = match (self.like.as_ref().or(self.data.as_ref()), trials) {
            (Some(path), _) => super::read_for(&files, path)?,
            (_, Some(trials)) => files[0].1.plain_design(self.subjects, trials, self.seed)?,
            _ => return Err(error!("a study needs a design").help("give `--trials T` or `--like FILE`")),
        };
        let mut study = Study::new(files, design, self.replicates);
        study.truth = self.truth.as_ref().map(|path| ModelFile::read(path, families)).transpose()?;
        (study.is_data, study.filtering, study.overwrite) =
            (self.data.is_some(), self.filtering, self.keeping.overwrite);
        (study.seed, study.level, study.threads, study.shard) =
            (self.seed, self.level, self.threads, self.shard.unwrap_or(Shard::WHOLE));
        match (self.export, is_benchmark) {
            (true, _) => study.export(is_benchmark, &self.keeping.out),
            (_, true) => study.benchmark(&source, &self.keeping.out, &Bar::new()),
            (_, false) => study.calibrate(&source, &self.keeping.out, &Bar::new()),
        }
    }
}
