//! Checkpoints: their file, and when to write one.
//!
//! The file is the format and then the contents, both as MessagePack, which keeps every float, and last their CRC-32.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::{FORMAT, check_format, write_file};
use crate::error::{Error, Result, error};

/// The pause between checkpoints is a tenth of the time so far, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];
/// It is longer where a write would otherwise take more than one part in this many.
const PARTS: u32 = 50;

pub fn write_checkpoint(path: &Path, contents: &impl Serialize) -> Result<()> {
    let (mut bytes, failed) = (Vec::new(), Error::file("write", path));
    rmp_serde::encode::write(&mut bytes, &FORMAT).map_err(&failed)?;
    rmp_serde::encode::write_named(&mut bytes, contents).map_err(&failed)?;
    write_file(path, |out| {
        out.write_all(&bytes).and_then(|()| out.write_all(&crc32fast::hash(&bytes).to_le_bytes()))
    })
}

pub fn read_checkpoint<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let (bytes, failed) =
        (std::fs::read(path).map_err(Error::file("read", path))?, Error::file("read", path));
    let whole = bytes.split_last_chunk().filter(|(rest, sum)| crc32fast::hash(rest).to_le_bytes() == **sum);
    let (mut rest, _) = whole.ok_or_else(|| {
        error!("{} is damaged: it does not match its checksum", path.display())
            .help("restore it from a copy, or start again with `--overwrite`")
    })?;
    check_format(path, &rmp_serde::from_read(&mut rest).map_err(&failed)?)?;
    rmp_serde::from_slice(rest).map_err(failed)
}

type Save<'a, S> = &'a (dyn Fn(&S) -> Result<()> + Sync);

/// Where long work takes up from, and how it saves its state.
pub struct Journal<'a, S> {
    pub from: Option<S>,
    save: Option<Save<'a, S>>,
    begun: Instant,
    due: Instant,
}

impl<'a, S> Journal<'a, S> {
    pub fn new(from: Option<S>, save: Option<Save<'a, S>>) -> Self {
        Self { from, save, begun: Instant::now(), due: Instant::now() + PAUSES[0] }
    }

    /// For work that starts afresh and saves nothing.
    pub fn none() -> Self {
        Self::new(None, None)
    }

    /// Whether to save now.
    pub fn wants(&self, is_stopping: bool) -> bool {
        self.save.is_some() && (is_stopping || Instant::now() >= self.due)
    }

    pub fn save(&mut self, state: &S) -> Result<()> {
        let started = Instant::now();
        self.save.map_or(Ok(()), |save| save(state))?;
        let pause = (self.begun.elapsed() / 10).clamp(PAUSES[0], PAUSES[1]);
        self.due = Instant::now() + pause.max(PARTS * started.elapsed());
        Ok(())
    }
}
