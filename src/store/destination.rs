//! A folder that one process writes, and whose contents are replaced all together or not at all.
//!
//! New contents are written inside it and renamed to `ready`. From then on anyone who holds the lock can finish:
//! clear the old contents, rename `ready` to `moving`, and move its entries up, the manifest last.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::folder::{Kind, MANIFEST, PARTIAL, stamp, write_manifest};
use crate::error::{Error, Result, error};

const LOCK: &str = ".lock";

#[derive(Debug)]
struct Lock(File);

impl Lock {
    /// Where the file system has no locks, as on some clusters, it is granted.
    fn take(folder: &Path) -> Result<Self> {
        let file = File::options().append(true).create(true).open(folder.join(LOCK));
        let file = file.map_err(Error::file("write", folder))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(error!("another process is writing to {}", folder.display())
                    .help("wait for it, or choose another folder"))
            }
            _ => Ok(Self(file)),
        }
    }
}

impl Drop for Lock {
    /// Closing would not be enough while a forked child has the file too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn stages(kind: Kind, folder: &Path) -> [PathBuf; 2] {
    ["ready", "moving"].map(|stage| folder.join(format!(".{stage}-{}", kind.words()[0])))
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map_ok(|entry| entry.file_name().display().to_string()).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Puts new contents in their place, however far that has got. Files that the user added are kept.
fn settle(kind: Kind, folder: &Path, _: &Lock) -> Result<()> {
    let [ready, moving] = stages(kind, folder);
    let attempt = || -> io::Result<()> {
        if ready.exists() {
            let old = [MANIFEST].iter().chain(kind.optional()).map(|name| folder.join(name));
            old.chain([kind.unfinished(folder)]).try_for_each(|path| remove(&path))?;
            fs::rename(&ready, &moving)?;
        }
        if moving.exists() {
            for name in names(&moving)?.into_iter().sorted_by_key(|name| name == MANIFEST) {
                remove(&folder.join(&name))?;
                fs::rename(moving.join(&name), folder.join(&name))?;
            }
            fs::remove_dir(&moving)?;
        }
        Ok(())
    };
    attempt().map_err(Error::file("write", folder))
}

/// Finishes a replacement that was cut off.
pub(super) fn recover(kind: Kind, folder: &Path) -> Result<()> {
    let is_midway = stages(kind, folder).iter().any(|stage| stage.exists());
    if is_midway { settle(kind, folder, &Lock::take(folder)?) } else { Ok(()) }
}

/// A place for a run or a network, which no other process can write to while this lasts. Claim it first, so that a
/// bad path costs no work.
#[derive(Debug)]
pub struct Destination {
    kind: Kind,
    path: PathBuf,
    is_new: bool,
    lock: Lock,
}

impl Destination {
    /// Checks that the folder can be written, and that it is new, empty, or a run that may be overwritten.
    pub fn claim(path: &Path, overwrite: bool) -> Result<Self> {
        Self::claim_for(Kind::Run, path, overwrite)
    }

    /// The same for a network.
    pub fn claim_for_network(path: &Path, overwrite: bool) -> Result<Self> {
        Self::claim_for(Kind::Network, path, overwrite)
    }

    pub(crate) fn claim_for(kind: Kind, path: &Path, overwrite: bool) -> Result<Self> {
        let (is_new, failed) = (!path.exists(), Error::file("write", path));
        // Nothing is put into a folder that is someone else's, not even a lock.
        if !is_new && !path.join(LOCK).exists() {
            check(kind, path, overwrite)?;
        }
        let path = fs::create_dir_all(path).and_then(|()| std::path::absolute(path)).map_err(&failed)?;
        let own = Self { kind, lock: Lock::take(&path)?, path, is_new };
        settle(kind, &own.path, &own.lock)?;
        check(kind, &own.path, overwrite)?;
        let mut abandoned =
            names(&own.path).map_err(&failed)?.into_iter().filter(|name| name.starts_with(PARTIAL));
        abandoned.try_for_each(|name| remove(&own.path.join(name))).map_err(&failed)?;
        Ok(own)
    }

    /// Where the checkpoints of the work for it go.
    pub(crate) fn unfinished(&self, kind: Kind) -> Result<PathBuf> {
        if kind != self.kind {
            return Err(error!("{} was claimed for a {}", self.path.display(), self.kind.words()[0]));
        }
        Ok(kind.unfinished(&self.path))
    }

    /// Whether it has contents that a commit would replace.
    pub(crate) fn is_filled(&self) -> bool {
        self.path.join(MANIFEST).exists()
    }

    /// Replaces the contents by those that `fill` writes, and by the manifest that it returns.
    pub(crate) fn commit<M: Serialize>(
        &self,
        kind: Kind,
        fill: impl FnOnce(&Path) -> Result<M>,
    ) -> Result<()> {
        self.unfinished(kind)?;
        let failed = Error::file("write", &self.path);
        let staging = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(&self.path).map_err(&failed)?;
        write_manifest(kind, staging.path(), &fill(staging.path())?)?;
        fs::rename(staging.path(), &stages(kind, &self.path)[0]).map_err(&failed)?;
        settle(kind, &self.path, &self.lock)
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if names(&self.path).is_ok_and(|names| names == [LOCK]) {
            let _ = remove(&if self.is_new { self.path.clone() } else { self.path.join(LOCK) });
        }
    }
}

/// Anything in the way is an error, but for one of this kind that may be overwritten.
fn check(kind: Kind, folder: &Path, overwrite: bool) -> Result<()> {
    let (name, [word, _]) = (folder.display(), kind.words());
    if names(folder).is_ok_and(|names| names.iter().all(|name| name == LOCK || name.starts_with(PARTIAL))) {
        return Ok(());
    }
    match (kind.unfinished(folder).exists(), stamp(kind, folder).is_ok()) {
        (false, false) => {
            Err(error!("{name} exists and is not a {word}").help("choose a new or an empty folder"))
        }
        _ if overwrite => Ok(()),
        (true, _) => Err(error!("{name} holds a {word} that is not finished")
            .help("go on with `driftwalk resume`, or add `--overwrite`")),
        _ => Err(error!("{name} already holds a {word}").help("choose another folder, or add `--overwrite`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_that_was_cut_off_is_finished_by_the_next_reader() {
        let write = |folder: &Path, age: &str| {
            fs::create_dir_all(folder.join("network")).unwrap();
            ["data.csv", "network/weights"]
                .iter()
                .for_each(|name| fs::write(folder.join(name), age).unwrap());
            write_manifest(Kind::Run, folder, &serde_json::json!({ "age": age })).unwrap();
        };
        for moved in [None, Some(0), Some(1), Some(2), Some(3)] {
            let scratch = tempfile::tempdir().unwrap();
            let (folder, [ready, moving]) = (scratch.path(), stages(Kind::Run, scratch.path()));
            write(folder, "old");
            fs::write(folder.join("mine"), "notes").unwrap();
            write(if moved.is_some() { &moving } else { &ready }, "new");
            if let Some(count) = moved {
                [MANIFEST, "network"].iter().for_each(|name| remove(&folder.join(name)).unwrap());
                for name in &["network", "data.csv", MANIFEST][..count] {
                    fs::rename(moving.join(name), folder.join(name)).unwrap();
                }
            }
            assert_eq!(stamp(Kind::Run, folder).unwrap()["age"], "new");
            let texts = ["data.csv", "network/weights", "mine"]
                .map(|name| fs::read_to_string(folder.join(name)).unwrap());
            assert_eq!(texts, ["new", "new", "notes"]);
        }
    }
}
