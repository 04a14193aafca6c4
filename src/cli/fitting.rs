//! The commands that work for long, and that a signal stops cleanly: `demo`, `fit`, `train` and `resume`.

use std::path::{Path, PathBuf};

use super::arguments::{Fitting, Resuming, Study, Teaching};
use super::progress::{Bar, STOPPED};
use super::{named_models, read_for, remark, status};
use crate::error::error;
use crate::{Destination, Families, Network, Result, Resumed, Run};

/// What to print, and the exit status.
type Ending = (String, u8);

fn stoppable<T>(
    folder: &Path,
    work: impl FnOnce(&Bar) -> Result<T>,
    end: impl FnOnce(T) -> Ending,
) -> Result<Ending> {
    match Bar::stoppable(work) {
        (result, false) => result.map(end),
        (result, true) => result.map(|_| {
            remark(&format!(
                "Stopped. The work is kept, and `driftwalk resume {}` goes on with it.",
                folder.display()
            ));
            (String::new(), STOPPED)
        }),
    }
}

/// Writes a saved run's report, and says where they are. A report that fails costs no run.
fn fitted(run: &Run, text: &impl std::fmt::Display, folder: &Path, no_report: bool) -> Ending {
    let report = || {
        crate::workflow::on_threads(run.options().threads, || {
            run.report(&run.report_options(), &crate::Silent)?.save(folder)
        })
    };
    let page = (!no_report).then(report).and_then(|own| {
        own.inspect_err(|error| remark(&format!("warning: there is no report: {error}"))).ok()
    });
    if !run.summary().converged {
        let fault = if run.summary().approximate { "cannot be trusted" } else { "did not converge" };
        remark(&format!("warning: the fit {fault}; its draws are kept"));
    }
    let page = page.map(|own| format!("The report is {}\n", own.display())).unwrap_or_default();
    (format!("{text}\nThe run is in {}\n{page}", folder.display()), status(run.summary().converged))
}

fn trained(network: &Network, folder: &Path) -> Ending {
    (format!("{network}The network is in {}\n", folder.display()), 0)
}

pub fn demo(folder: Option<PathBuf>, fitting: &Fitting) -> Result<Ending> {
    let temporary =
        || tempfile::Builder::new().prefix("driftwalk-demo-").tempdir().map(tempfile::TempDir::keep);
    let folder = folder
        .map_or_else(temporary, Ok)
        .map_err(|cause| error!("cannot make a temporary folder: {cause}"))?;
    let destination = Destination::claim(&folder, fitting.overwrite)?;
    let work = |bar: &Bar| crate::demo(&fitting.options(), Some(destination), bar);
    stoppable(&folder, work, |demo| fitted(&demo.run, &demo, &folder, fitting.no_report))
}

pub fn fit(
    study: &Study,
    folder: &Path,
    estimator: Option<&Path>,
    fitting: &Fitting,
    families: &Families,
) -> Result<Ending> {
    let model = crate::load_model(&study.model, &study.data, families)?;
    let network = estimator.map(Network::open).transpose()?;
    let destination = Destination::claim(folder, fitting.overwrite)?;
    let work = |bar: &Bar| crate::fit_into(model, network.as_ref(), &fitting.options(), destination, bar);
    stoppable(folder, work, |run| fitted(&run, run.summary(), folder, fitting.no_report))
}

pub fn train(arguments: &Teaching, families: &Families) -> Result<Ending> {
    let (files, options, folder) =
        (named_models(&arguments.models, families)?, arguments.options(), &arguments.out);
    let design = match &arguments.like {
        Some(path) => read_for(&files, path)?,
        None => files[0].1.training_design(options.seed)?,
    };
    let destination = Destination::claim_for_network(folder, arguments.overwrite)?;
    let work = |bar: &Bar| crate::train(&files, &design, &options, Some(destination), bar);
    stoppable(folder, work, |network| trained(&network, folder))
}

pub fn resume(arguments: &Resuming, families: &Families) -> Result<Ending> {
    let folder = &arguments.folder;
    let end = |resumed| match resumed {
        Resumed::Run(run) => fitted(&run, run.summary(), folder, arguments.no_report),
        Resumed::Network(network) => trained(&network, folder),
    };
    stoppable(folder, |bar| crate::resume(folder, &arguments.options(), families, bar), end)
}
