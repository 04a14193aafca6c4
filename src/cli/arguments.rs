//! The command line's grammar.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::predicting::Predicting;
use super::studying::{Keeping, Studying};
use crate::{Engine, Estimator, EvidenceOptions, FitOptions, Metric, ResumeOptions, TrainOptions};

/// Bayesian models of choices and response times whose parameters change over time.
#[derive(Parser)]
#[command(
    name = "driftwalk",
    version,
    after_help = "Exit status: 0 done, 2 bad input, 3 ran but did not converge, 130 stopped."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Simulate a study, fit a switching LBA to it, and show the estimates beside the truth
    Demo {
        /// The folder to write the run to [default: a temporary one]
        #[arg(long, value_name = "RUN")]
        out: Option<PathBuf>,
        #[command(flatten)]
        fitting: Fitting,
    },
    /// Write a commented model file for a data file
    Init {
        /// The trials (CSV, TSV or a spreadsheet), or several files with their own subjects
        #[arg(required = true)]
        data: Vec<PathBuf>,
        /// The file to write [default: standard output]
        #[arg(long, value_name = "MODEL")]
        out: Option<PathBuf>,
    },
    /// Show what was read, the design and every prior, without fitting
    #[command(override_usage = "driftwalk check <MODEL> --data <FILE>...")]
    Check(Study),
    /// Fit a model to data, until the chains have converged
    #[command(override_usage = "driftwalk fit <MODEL> --data <FILE>... --out <RUN> [OPTIONS]")]
    Fit {
        #[command(flatten)]
        study: Study,
        /// The folder to write the run to
        #[arg(long, value_name = "RUN")]
        out: PathBuf,
        /// Take approximate draws from this trained network
        #[arg(long, value_name = "NET")]
        estimator: Option<PathBuf>,
        #[command(flatten)]
        fitting: Fitting,
    },
    /// Go on with a fit or a training that was stopped, or extend a finished run
    Resume(Resuming),
    /// Train a network on a model's simulations, or on several models' to tell them apart
    Train(Teaching),
    /// Show a run's verdict and estimates
    Summary {
        /// The run's folder
        run: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Also list every parameter: the group level on the link scale, and each subject
        #[arg(long, conflicts_with = "json")]
        all: bool,
    },
    /// Print what changes over time, trial by trial, as CSV
    Paths {
        /// The run's folder
        run: PathBuf,
        /// Judge each trial from the trials up to it only
        #[arg(long)]
        filtering: bool,
        /// Print instead how much each path changed from one trial to another
        #[arg(long, num_args = 2, value_names = ["FROM", "TO"], conflicts_with = "filtering", allow_negative_numbers = true)]
        change: Option<Vec<String>>,
        /// The least difference that counts as a change
        #[arg(long, value_name = "D", default_value_t = 0.0, requires = "change")]
        by: f64,
    },
    /// Simulate data from a run, or forecast, and compare with the observed data
    Predict {
        /// The run's folder
        run: PathBuf,
        #[command(flatten)]
        predicting: Predicting,
        /// Also write every simulated trial to this CSV file
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Replace that file
        #[arg(long, requires = "out")]
        overwrite: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write an HTML page, with figures as SVG and CSV, on a run, on several runs, or on a study
    Report {
        /// The folder of a run or a study, or those of the runs to compare
        #[arg(required = true)]
        folders: Vec<PathBuf>,
        #[command(flatten)]
        predicting: Predicting,
        /// The folder to write report.html and figures to [default: the run's or the study's]
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Give contrasts of a run's parameters, with their probabilities and Savage-Dickey ratios
    Hypothesis {
        /// The run's folder
        run: PathBuf,
        /// Such as "B.accuracy - B.speed" or "mu[v.x] > 0"
        #[arg(required = true)]
        contrasts: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Estimate a run's log marginal likelihood
    Evidence {
        /// The run's folder
        run: PathBuf,
        #[command(flatten)]
        estimating: Estimating,
    },
    /// Estimate how well a run predicts a trial that is left out
    Loo {
        /// The run's folder
        run: PathBuf,
        /// Print instead each trial's log likelihood in each draw, as CSV
        #[arg(long, conflicts_with = "json")]
        pointwise: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Compare runs on the same data by their evidences and by leaving trials out, or models by a trained network
    Compare {
        /// The runs' folders
        #[arg(required_unless_present = "estimator", num_args = 2..)]
        runs: Vec<PathBuf>,
        /// A network that was trained on several models, in place of runs
        #[arg(long, value_name = "NET", requires = "data", conflicts_with = "runs")]
        estimator: Option<PathBuf>,
        /// The trials for that network
        #[arg(long, value_name = "FILE", requires = "estimator")]
        data: Option<PathBuf>,
        #[command(flatten)]
        estimating: Estimating,
    },
    /// Simulate data, and write the true values beside them
    Simulate(Simulating),
    /// Check that posteriors are calibrated, and that they recover the truth, on data from the prior
    Calibrate(Studying),
    /// Compare approximate posteriors with exact ones
    Benchmark(Studying),
    /// Join the shards of a study
    Merge {
        /// The shards' folders
        #[arg(required = true)]
        shards: Vec<PathBuf>,
        #[command(flatten)]
        keeping: Keeping,
    },
    /// Print the log density at each row of a table of points
    Density {
        /// A family, such as lba or ddm
        family: String,
        /// A table with the columns rt, response and the family's parameters
        points: PathBuf,
        /// Also print the derivative by each parameter
        #[arg(long)]
        gradient: bool,
        /// Print the log probability of the response by that time, in place of its density
        #[arg(long)]
        cdf: bool,
    },
}

#[derive(Args)]
pub struct Study {
    /// The model file (TOML)
    pub model: PathBuf,
    /// The trials (CSV, TSV or a spreadsheet), or several files with their own subjects
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    pub data: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Fitting {
    /// The engine [default: the one that suits the model]
    #[arg(long, ignore_case = true)]
    engine: Option<Engine>,
    /// The shape of each subject's block of the metric
    #[arg(long, default_value = "dense")]
    metric: Metric,
    /// One seed gives the same draws on any number of threads
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().seed)]
    seed: u64,
    /// Threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Chains
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().chains)]
    chains: usize,
    /// Warm-up iterations of each chain [default: as many as the model needs]
    #[arg(long, value_name = "N")]
    warmup: Option<usize>,
    /// Draws of each chain [default: until converged]
    #[arg(long, value_name = "N")]
    draws: Option<usize>,
    /// Time limit [default: 30, or none with --draws]
    #[arg(long, value_name = "M")]
    minutes: Option<f64>,
    /// Write no report
    #[arg(long)]
    pub no_report: bool,
    /// Replace a run that is already in the folder
    #[arg(long)]
    pub overwrite: bool,
}

impl Fitting {
    pub fn options(&self) -> FitOptions {
        let &Self { engine, metric, seed, threads, chains, warmup, draws, minutes, .. } = self;
        FitOptions { engine, metric, seed, threads, chains, warmup, draws, minutes }
    }
}

#[derive(Args)]
pub struct Resuming {
    /// The folder of the run or the network
    pub folder: PathBuf,
    /// Run until each chain has this many draws in all
    #[arg(long, value_name = "N")]
    draws: Option<usize>,
    /// Run until converged, though the fit was of a fixed length
    #[arg(long, conflicts_with = "draws")]
    converge: bool,
    /// A fit's time limit, from now [default: as it was]
    #[arg(long, value_name = "M")]
    minutes: Option<f64>,
    /// Threads [default: as they were]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Write no report
    #[arg(long)]
    pub no_report: bool,
}

impl Resuming {
    pub fn options(&self) -> ResumeOptions {
        let &Self { draws, converge, minutes, threads, .. } = self;
        ResumeOptions { draws, converge, minutes, threads }
    }
}

#[derive(Args)]
pub struct Estimating {
    /// The estimator [default: is2, or bridge if its weights fail their check]
    #[arg(long)]
    method: Option<Estimator>,
    /// Run until the standard error is this small
    #[arg(long, value_name = "E", default_value_t = EvidenceOptions::default().standard_error)]
    error: f64,
    /// Time limit for each run
    #[arg(long, value_name = "M", default_value_t = EvidenceOptions::default().minutes)]
    minutes: f64,
    /// The seed
    #[arg(long, value_name = "N", default_value_t = EvidenceOptions::default().seed)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Estimating {
    pub fn options(&self) -> EvidenceOptions {
        EvidenceOptions {
            method: self.method,
            standard_error: self.error,
            minutes: self.minutes,
            seed: self.seed,
        }
    }
}

#[derive(Args)]
pub struct Teaching {
    /// The model files (TOML)
    #[arg(required = true)]
    pub models: Vec<PathBuf>,
    /// Take the conditions and the lengths of the series from this file
    #[arg(long, value_name = "FILE", required_unless_present = "trials")]
    pub like: Option<PathBuf>,
    /// The most trials of a series [default: those of the longest subject]
    #[arg(long, value_name = "T")]
    trials: Option<usize>,
    /// The fewest trials of a series [default: 80% of T, or of the shortest subject's]
    #[arg(long, value_name = "T")]
    shortest: Option<usize>,
    /// The time to train for [default: 5]
    #[arg(long, value_name = "M")]
    minutes: Option<f64>,
    /// A number of steps in place of a time, so that one seed gives one network
    #[arg(long, value_name = "N", conflicts_with = "minutes")]
    steps: Option<usize>,
    /// The seed
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().seed)]
    seed: u64,
    /// Threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The folder to write the network to
    #[arg(long, value_name = "NET")]
    pub out: PathBuf,
    /// Replace a network that is already in the folder
    #[arg(long)]
    pub overwrite: bool,
}

impl Teaching {
    pub fn options(&self) -> TrainOptions {
        let &Self { trials, shortest, minutes, steps, seed, threads, .. } = self;
        TrainOptions { trials, shortest, minutes, steps, seed, threads }
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("design").required(true).args(["like", "trials"]))]
pub struct Simulating {
    /// The model file (TOML)
    pub model: PathBuf,
    /// Take the subjects and conditions from this file
    #[arg(long, value_name = "FILE", conflicts_with = "subjects")]
    pub like: Option<PathBuf>,
    /// The number of subjects
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub subjects: usize,
    /// The trials of each subject
    #[arg(long, value_name = "T")]
    pub trials: Option<usize>,
    /// Parameter values (TOML, JSON, or CSV with name and value); the rest come from the prior
    #[arg(long, value_name = "FILE")]
    pub values: Option<PathBuf>,
    /// Use one draw of this run's posterior
    #[arg(long, value_name = "RUN", conflicts_with = "values")]
    pub from: Option<PathBuf>,
    /// The seed [default: a fresh one, which is printed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The CSV file to write
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// Replace the file even if it is not an earlier simulation
    #[arg(long)]
    pub overwrite: bool,
}
