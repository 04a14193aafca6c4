//! Training a network, and comparing models with one.

use std::fmt;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::resume::{ResumeOptions, journalled, kept, unfinished};
use crate::data::Table;
use crate::engine::{self, Monitor, Network, Reader, Schooling, TrainOptions};
use crate::error::{Result, error};
use crate::math::stats;
use crate::model::{Model, ModelFile};
use crate::observation::Families;
use crate::report::Grid;
use crate::store::{Destination, Journal, Kind};

/// Trains an estimator of one model's posteriors or, given several named models, an ensemble that tells them apart.
///
/// `design` has the conditions and the lengths of the series. A `destination` gets checkpoints for
/// [`resume`](crate::resume), and the network once it is finished.
pub fn train(
    files: &[(String, ModelFile)],
    design: &Table,
    options: &TrainOptions,
    destination: Option<Destination>,
    monitor: &dyn Monitor,
) -> Result<Network> {
    teach(files, design, options, None, destination, monitor)
}

/// All that training was given, so that a checkpoint stands alone.
#[derive(Serialize, Deserialize)]
struct Job {
    /// The name and the text of each.
    models: Vec<(String, String)>,
    /// As CSV.
    design: String,
    options: TrainOptions,
}

pub(super) fn resume(
    folder: &Path,
    changes: &ResumeOptions,
    families: &Families,
    monitor: &dyn Monitor,
) -> Result<Network> {
    if *changes != (ResumeOptions { threads: changes.threads, ..ResumeOptions::default() }) {
        return Err(error!(
            "training goes on for the length that it was given, and only `threads` can change"
        ));
    }
    let destination = Destination::claim_for_network(folder, true)?;
    let Some((job, from)) = unfinished::<(Job, _)>(Kind::Network, folder)? else {
        return Network::open(folder);
    };
    let file = |(name, text): &(String, String)| Ok((name.clone(), ModelFile::parse(name, text, families)?));
    let files: Vec<_> = job.models.iter().map(file).collect::<Result<_>>()?;
    let design = Table::parse(
        "the design",
        &job.design,
        &files.iter().flat_map(|own| own.1.column_names()).collect_vec(),
    )?;
    let options = TrainOptions { threads: changes.threads.or(job.options.threads), ..job.options };
    teach(&files, &design, &options, from, Some(destination), monitor)
}

fn teach(
    files: &[(String, ModelFile)],
    design: &Table,
    options: &TrainOptions,
    from: Option<Schooling>,
    destination: Option<Destination>,
    monitor: &dyn Monitor,
) -> Result<Network> {
    if let Some(name) = files.iter().map(|(name, _)| name).duplicates().next() {
        return Err(error!("two models are named `{name}`"));
    }
    let models: Vec<_> = files
        .iter()
        .map(|(_, file)| Model::for_design(file.clone().unpooled(), design.clone()))
        .try_collect()?;
    let named = files.iter().map(|(name, _)| name.clone()).zip(&models).collect_vec();
    let work = |journal: Journal<'_, _>| {
        super::on_threads(options.threads, || engine::train(&named, options, monitor, journal))
    };
    let Some(destination) = destination else { return work(Journal::none()) };
    let models = files.iter().map(|(name, file)| (name.clone(), file.text.clone())).collect();
    let job = Job { models, design: design.to_csv(), options: options.clone() };
    let network = journalled(&destination.unfinished(Kind::Network)?, || &job, from, work)?;
    if network.training().finished {
        network.save(destination).map_err(kept)?;
    }
    Ok(network)
}

/// What an ensemble says of one model.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Weighed {
    /// The model's name.
    pub model: String,
    /// Its probability, if all are equally probable beforehand: the mean over the members.
    pub probability: f64,
    /// The SD of the members' probabilities.
    pub probability_sd: f64,
    /// Its log Bayes factor against the most probable model.
    pub log_bayes_factor: f64,
    /// The SD of the members' log Bayes factors.
    pub log_bayes_factor_sd: f64,
}

/// What an ensemble says of one subject.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Classified {
    /// The subject.
    pub subject: String,
    /// Whether its data lie outside what the network was trained on.
    pub flagged: bool,
    /// In the order of training.
    pub models: Vec<Weighed>,
}

/// Each subject's approximate probabilities of some models.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Classification {
    /// In the order of the data.
    pub subjects: Vec<Classified>,
    /// Why any of the figures cannot be trusted.
    pub problems: Vec<String>,
}

impl Network {
    fn files(&self, families: &Families) -> Result<Vec<ModelFile>> {
        if self.models().len() < 2 {
            return Err(error!("this network is for one model, and compares none")
                .help("give `train` several model files, or use `fit --estimator`"));
        }
        self.models()
            .iter()
            .map(|own| Ok(ModelFile::parse(&own.name, &own.text, families)?.unpooled()))
            .collect()
    }

    /// Reads a data file for the models that it tells apart.
    pub fn read_data(&self, path: &Path, families: &Families) -> Result<Table> {
        Table::read(
            path,
            &self.files(families)?.iter().flat_map(ModelFile::column_names).unique().collect_vec(),
        )
    }

    /// Each subject's probabilities of the models that it tells apart.
    pub fn classify(&self, data: &Table, families: &Families) -> Result<Classification> {
        let models: Vec<_> =
            self.files(families)?.into_iter().map(|file| Model::new(file, data.clone())).try_collect()?;
        let reader = Reader::new(self, &models.iter().collect_vec())?;
        let classified = |(subject, members): (usize, Vec<Vec<f64>>)| {
            let of_members =
                |value: &dyn Fn(&[f64]) -> f64| members.iter().map(|logs| value(logs)).collect_vec();
            let logs = Reader::pooled(&members);
            let best = logs.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or(0);
            let weighed = |model: usize| Weighed {
                model: self.models()[model].name.clone(),
                probability: logs[model].exp(),
                probability_sd: stats::variance(&of_members(&|logs| logs[model].exp())).sqrt(),
                log_bayes_factor: logs[model] - logs[best],
                log_bayes_factor_sd: stats::variance(&of_members(&|logs| logs[model] - logs[best])).sqrt(),
            };
            let id = models[0].trials.subjects[subject].id.clone();
            Classified {
                subject: id,
                flagged: reader.doubt(subject).is_some(),
                models: (0..models.len()).map(weighed).collect(),
            }
        };
        Ok(Classification {
            subjects: reader.log_probabilities().into_iter().enumerate().map(classified).collect(),
            problems: reader.problems(),
        })
    }
}

impl fmt::Display for Classification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "NOT RELIABLE. {problem}"))?;
        let mut grid =
            Grid::new(&["subject", "model", "probability", "SD", "log Bayes factor", "SD", ""], 2..6);
        for Classified { subject, flagged, models } in &self.subjects {
            for own in models {
                let figures = [
                    (own.probability, 3),
                    (own.probability_sd, 3),
                    (own.log_bayes_factor, 2),
                    (own.log_bayes_factor_sd, 2),
                ];
                let figures = figures.map(|(value, decimals)| format!("{value:.decimals$}"));
                grid.rows.push(
                    [
                        &[subject.clone(), own.model.clone()][..],
                        &figures,
                        &[if *flagged { "flagged" } else { "" }.into()],
                    ]
                    .concat(),
                );
            }
        }
        writeln!(
            f,
            "APPROXIMATE: these are a network's estimates, and each SD is over the members of its ensemble.\n{grid}\
            Bayes factors are against the subject's best model; probabilities assume equal odds beforehand."
        )
    }
}
