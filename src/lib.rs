//! Bayesian inference for models of choices and response times whose parameters change over time.
//!
//! A [`ModelFile`] and a [`Table`] make a [`Model`], which [`fit`] turns into a [`Run`]:
//!
//! ```
//! use driftwalk::{Families, FitOptions, Model, ModelFile, Silent, Values};
//!
//! let file = ModelFile::parse("model", "family = 'ddm'", &Families::default())?;
//! let design = Model::for_design(file.clone(), file.plain_design(1, 500, 1)?)?;
//! let truth = Values([("v".into(), 1.0), ("a".into(), 1.5), ("t0".into(), 0.3)].into());
//! let data = driftwalk::simulate(&design, &truth, 1)?.data;
//!
//! let run = driftwalk::fit(Model::new(file, data)?, &FitOptions::default(), &Silent)?;
//! assert!(run.summary().converged);
//! assert!((run.summary().get("t0").unwrap().mean - 0.3).abs() < 0.03);
//! # Ok::<(), driftwalk::Error>(())
//! ```
//!
//! To add an observation model, implement [`observation::Observation`] and register it in [`Families`].

// The one exception is the call of `gemm`.
#![deny(unsafe_code)]
#![warn(missing_docs)]

// Each group of modules imports only from the groups above it.
mod error;
mod math;
mod syntax;

mod data;
mod draws;
mod prior;

mod dynamics;
pub mod observation;
mod population;

mod diagnostics;
mod neural;
mod sampler;
mod store;

mod model;

mod engine;

mod calibration;
mod evidence;

mod report;

mod workflow;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

#[cfg(test)]
mod testing;

pub use calibration::{Agreement, Band, Bin, Check, Confusion, Measure, Origin, Quantity, Recovery, Score};
pub use data::{Outcome, Table};
pub use diagnostics::{Estimate, Moments};
pub use draws::{Axis, Draws, Variable};
pub use engine::{
    Engine, FitOptions, Metric, Monitor, Network, Progress, Silent, Stage, TrainOptions, Training,
};
pub use error::{Error, Result};
pub use evidence::{Estimator, Evidence, EvidenceOptions, Hypothesis, Loo};
pub use math::interval::Interval;
pub use math::random::Stream;
pub use model::{Model, ModelFile, Values};
pub use observation::Families;
pub use report::page::Report;
pub use report::{Headline, Mode, ParameterSummary, Stretch, Summary};
pub use store::Destination;
pub use workflow::{
    Arrays, Benchmark, Calibration, Classification, Classified, Compared, Comparison, Costs, Demo, Densities,
    Findings, Horizon, Hypotheses, Imported, PredictOptions, Prediction, ResumeOptions, Resumed, Run, Shard,
    Simulation, Source, Study, Troubles, Weighed, compare, demo, densities, distributions, fit, fit_into,
    fit_with, init, is_study, load_model, merge, report_study, resume, simulate, train,
};
