//! Long calls, which release the GIL and stop on Ctrl-C, and what passes in and out of them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use driftwalk::{Monitor, Progress};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// How often Python gets a turn, and how long work that is cancelled is waited for.
const TURN: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(2);

pyo3::create_exception!(
    driftwalk,
    Error,
    PyValueError,
    "Bad input, or a file that cannot be read or written."
);

pub fn raised(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

/// A result as text for people, and as JSON.
pub type Shown = (String, String);

pub fn shown(result: &(impl serde::Serialize + ToString)) -> driftwalk::Result<Shown> {
    Ok((result.to_string(), serde_json::to_string(result).map_err(plain)?))
}

pub fn plain(cause: impl ToString) -> driftwalk::Error {
    driftwalk::Error::new(cause.to_string())
}

/// Options from the JSON of some keywords.
pub fn parsed<T: serde::de::DeserializeOwned>(json: &str) -> driftwalk::Result<T> {
    serde_json::from_str(json).and_then(serde_json::from_value).map_err(plain)
}

#[derive(Default)]
pub struct Watch {
    latest: Mutex<Option<Progress>>,
    is_cancelled: AtomicBool,
}

impl Monitor for Watch {
    fn progress(&self, progress: Progress) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(progress);
    }

    fn cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

/// Does some work on another thread. Meanwhile this one takes signals, and gives the progress to `show`.
pub fn watched<T: Send + 'static>(
    py: Python<'_>,
    show: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&Watch) -> driftwalk::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (watch, (sender, mut receiver)) = (Arc::new(Watch::default()), mpsc::channel());
    let theirs = Arc::clone(&watch);
    std::thread::Builder::new().stack_size(8 << 20).spawn(move || sender.send(work(&theirs)).is_ok())?;
    let mut wait = |time: Duration| {
        let receiver = &mut receiver;
        py.detach(move || receiver.recv_timeout(time))
    };
    let turn = || {
        py.check_signals().and_then(|()| crate::family::failure())?;
        let latest = watch.latest.lock().unwrap_or_else(PoisonError::into_inner).take();
        show.zip(latest)
            .map_or(Ok(()), |(show, own)| show.call1((own.labels(), own.done, own.planned)).map(drop))
    };
    loop {
        match wait(TURN) {
            Ok(result) => return crate::family::failure().and_then(|()| result.map_err(raised)),
            Err(RecvTimeoutError::Disconnected) => return Err(PyRuntimeError::new_err("driftwalk failed")),
            Err(RecvTimeoutError::Timeout) => turn().inspect_err(|_| {
                watch.is_cancelled.store(true, Ordering::Relaxed);
                drop((wait(GRACE), crate::family::failure()));
            })?,
        }
    }
}
