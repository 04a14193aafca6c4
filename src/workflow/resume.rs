//! Work that keeps checkpoints, and going on from one.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Run, fitting, network};
use crate::engine::{Monitor, Network};
use crate::error::{Error, Result, error};
use crate::observation::Families;
use crate::store::{self, Journal, Kind};

/// What to change of work that is taken up again. By default it goes on as it was asked for.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeOptions {
    /// Run until each chain has so many draws in all.
    pub draws: Option<usize>,
    /// Run until converged, though the fit was of a fixed length.
    pub converge: bool,
    /// A fit's time limit, from now.
    pub minutes: Option<f64>,
    /// The number of threads.
    pub threads: Option<usize>,
}

/// What [`resume`] went on with.
pub enum Resumed {
    /// A fit.
    Run(Box<Run>),
    /// The training of a network.
    Network(Box<Network>),
}

/// Goes on with a fit or a training that was stopped or killed, or extends a finished run, and saves it.
///
/// The result is that of unbroken work, on one build and vector level, unless a time limit decides its length.
pub fn resume(
    folder: &Path,
    options: &ResumeOptions,
    families: &Families,
    monitor: &dyn Monitor,
) -> Result<Resumed> {
    super::on_threads(options.threads, || Ok(()))?;
    let holds = |kind| store::version(kind, folder).is_ok();
    if holds(Kind::Study) {
        Err(error!("{} holds a study", folder.display()).help("give the same command again, and it goes on"))
    } else if holds(Kind::Network) || Kind::Network.unfinished(folder).exists() {
        network::resume(folder, options, families, monitor).map(|own| Resumed::Network(own.into()))
    } else {
        fitting::resume(folder, options, families, monitor).map(|own| Resumed::Run(own.into()))
    }
}

/// The checkpoint in a folder of work that is not finished, if there is one. It is an error if that is for a newer format.
pub(super) fn unfinished<T: DeserializeOwned>(kind: Kind, folder: &Path) -> Result<Option<T>> {
    if store::version(kind, folder).is_ok() {
        store::read_manifest::<serde::de::IgnoredAny>(kind, folder)?;
    }
    let path = kind.unfinished(folder);
    path.exists().then(|| store::read_checkpoint(&path)).transpose()
}

/// Does some work, with checkpoints of its job and its state at `path`. The first is written at once.
pub(super) fn journalled<J: Serialize, S: Serialize, T>(
    path: &Path,
    job: impl Fn() -> J + Sync,
    from: Option<S>,
    work: impl FnOnce(Journal<'_, S>) -> Result<T>,
) -> Result<T> {
    let has_state = AtomicBool::new(from.is_some() || path.exists());
    let save = |state: &S| {
        has_state.store(true, Ordering::Relaxed);
        store::write_checkpoint(path, &(job(), Some(state))).map_err(kept)
    };
    store::write_checkpoint(path, &(job(), &from))?;
    // Work that is refused leaves nothing behind.
    work(Journal::new(from, Some(&save))).inspect_err(|_| {
        let _ = (!has_state.load(Ordering::Relaxed)).then(|| std::fs::remove_file(path));
    })
}

/// For a failure to write, after which the last checkpoint still stands.
pub(super) fn kept(error: Error) -> Error {
    error.help("make room, and then go on from the last checkpoint with `driftwalk resume`")
}
