//! The grammar of `predict` and `report`, and what they do.

use std::path::{Path, PathBuf};

use clap::Args;

use super::progress::Bar;
use crate::error::error;
use crate::{EvidenceOptions, Families, Horizon, Origin, PredictOptions, Prediction, Result, Run};

#[derive(Args)]
pub struct Predicting {
    /// Whose parameters to simulate with
    #[arg(long, default_value = "posterior")]
    from: Origin,
    /// Forecast so many more trials of each subject
    #[arg(long, value_name = "T", group = "horizon")]
    ahead: Option<usize>,
    /// Forecast the trials of this design, after each subject's own
    #[arg(long, value_name = "FILE", group = "horizon")]
    like: Option<PathBuf>,
    /// Fit again without each subject's last so many trials, and forecast those
    #[arg(long, value_name = "T", group = "horizon")]
    holdout: Option<usize>,
    /// Predict each held-out trial from all trials before it
    #[arg(long, requires = "holdout")]
    one_step: bool,
    /// The number of simulated data sets [default: 200, or fewer in the report of a large study]
    #[arg(long, value_name = "N")]
    draws: Option<usize>,
    /// The seed
    #[arg(long, value_name = "N", default_value_t = PredictOptions::default().seed)]
    seed: u64,
    /// The columns that make the conditions [default: the model's factors]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    by: Vec<String>,
    /// The covariates to show responses against [default: the model's]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    against: Vec<String>,
}

impl Predicting {
    fn options(&self, run: &Run, usual: &PredictOptions) -> Result<PredictOptions> {
        let design = self.like.as_ref().map(|path| run.model().file().read_data(&[path])).transpose()?;
        let horizon = Horizon::new(self.ahead, design, self.holdout, self.one_step)?;
        let (by, against) = (self.by.clone(), self.against.clone());
        Ok(PredictOptions {
            origin: self.from,
            horizon,
            draws: self.draws.unwrap_or(usual.draws),
            seed: self.seed,
            by,
            against,
        })
    }

    pub fn predict(&self, run: &Run, out: Option<&Path>, overwrite: bool) -> Result<Prediction> {
        let options = self.options(run, &PredictOptions::default())?;
        match out {
            Some(path) => run.predict_into(&options, path, overwrite, &Bar::new()),
            None => run.predict(&options, None, &Bar::new()),
        }
    }

    /// Writes the report of a run, of several, or of a study. Returns its path, and whether it is sound.
    pub fn report(
        &self,
        folders: &[PathBuf],
        out: Option<&Path>,
        families: &Families,
    ) -> Result<(PathBuf, bool)> {
        let report = match folders {
            [study] if crate::is_study(study) => crate::report_study(study)?,
            [run] => {
                let run = Run::open(run, families)?;
                run.report(&self.options(&run, &run.report_options())?, &Bar::new())?
            }
            _ if out.is_none() => {
                return Err(
                    error!("the report of several runs needs a folder of its own").help("add `--out FOLDER`")
                );
            }
            _ => {
                let runs = super::open_runs(folders, families)?;
                let options = self.options(&runs[0].1, &runs[0].1.report_options())?;
                crate::compare(&runs, &EvidenceOptions::default())?.report(&runs, &options, &Bar::new())?
            }
        };
        Ok((report.save(out.unwrap_or(&folders[0]))?, report.is_sound()))
    }
}
