//! Atomic writes of files and of folders, and a folder's format version.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::error::{Error, Result, error};

const MANIFEST: &str = "manifest.json";

/// The version of the folder's layout.
const FORMAT: u64 = 1;

/// What a folder holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Run,
    Network,
    Study,
}

impl Kind {
    /// Its name, and the command that writes one.
    fn words(self) -> [&'static str; 2] {
        match self {
            Self::Run => ["run", "fit"],
            Self::Network => ["network", "train"],
            Self::Study => ["study", "calibrate"],
        }
    }

    /// What only some folders of its kind have, and so must not pass from one that is replaced to the next.
    fn optional(self) -> &'static [&'static str] {
        match self {
            Self::Run => &["network", "report.html", "figures"],
            Self::Network => &[],
            Self::Study => &[
                "exact",
                "results",
                "data.csv",
                "truth.csv",
                "findings.json",
                "findings.csv",
                "report.html",
                "figures",
            ],
        }
    }

    /// What the manifest says that its folder is.
    fn stamp(self) -> String {
        format!("driftwalk {}", self.words()[0])
    }
}

#[derive(Serialize)]
struct Stamped<'a, T> {
    kind: String,
    format: u64,
    driftwalk: &'static str,
    #[serde(flatten)]
    contents: &'a T,
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a file beside its place and then moves it there.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        fs::create_dir_all(parent(path))?;
        let mut file = tempfile::Builder::new()
            .prefix(".partial-")
            .make_in(parent(path), |path| fs::File::create_new(path))?;
        let mut buffered = BufWriter::new(file.as_file_mut());
        write(&mut buffered)?;
        buffered.into_inner()?.sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    attempt().map_err(Error::file("write", path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path).map_err(Error::file("read", path))?)
        .map_err(Error::file("read", path))
}

fn stamp(kind: Kind, folder: &Path) -> Result<serde_json::Value> {
    let (path, [name, command]) = (folder.join(MANIFEST), kind.words());
    let manifest = path.is_file().then(|| read_json::<serde_json::Value>(&path)).transpose()?;
    manifest.filter(|manifest| manifest["kind"] == kind.stamp()).ok_or_else(|| {
        error!("{} is not a {name}", folder.display())
            .help(format!("name the folder that `driftwalk {command} --out` wrote"))
    })
}

/// The version of driftwalk that wrote a folder. It is an error if the folder is of another kind.
pub fn version(kind: Kind, folder: &Path) -> Result<String> {
    Ok(stamp(kind, folder)?["driftwalk"].as_str().unwrap_or_default().into())
}

pub fn write_manifest(kind: Kind, folder: &Path, contents: &impl Serialize) -> Result<()> {
    let stamped =
        Stamped { kind: kind.stamp(), format: FORMAT, driftwalk: env!("CARGO_PKG_VERSION"), contents };
    write_file(&folder.join(MANIFEST), |out| Ok(serde_json::to_writer(out, &stamped)?))
}

/// Reads a folder's manifest, if its format is one that this version knows.
pub fn read_manifest<T: DeserializeOwned>(kind: Kind, folder: &Path) -> Result<T> {
    let manifest = stamp(kind, folder)?;
    if manifest["format"] != FORMAT {
        return Err(error!(
            "{} has format {}, but this driftwalk reads format {FORMAT}",
            folder.display(),
            manifest["format"]
        )
        .help("upgrade driftwalk"));
    }
    serde_json::from_value(manifest).map_err(Error::file("read", &folder.join(MANIFEST)))
}

/// A place for a run or a network. Claim it first, so that a bad path costs no work.
#[derive(Debug)]
pub struct Destination {
    kind: Kind,
    path: PathBuf,
    overwrite: bool,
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

    /// The same place, for one of several writes that replace one another.
    pub(crate) fn again(&self) -> Self {
        Self { kind: self.kind, path: self.path.clone(), overwrite: true }
    }

    pub(crate) fn claim_for(kind: Kind, path: &Path, overwrite: bool) -> Result<Self> {
        let failed = Error::file("write", path);
        let path =
            if path.exists() { path.canonicalize().map_err(&failed)? } else { path.components().collect() };
        let destination = Self { kind, path, overwrite };
        destination.is_taken()?;
        destination.stage().map(|_| destination)
    }

    /// Whether there is one of its kind to replace. Anything else in the way is an error.
    fn is_taken(&self) -> Result<bool> {
        let (name, [kind, _]) = (self.path.display(), self.kind.words());
        if !self.path.exists() || fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none()) {
            return Ok(false);
        }
        match stamp(self.kind, &self.path) {
            Ok(_) if self.overwrite => Ok(true),
            Ok(_) => {
                Err(error!("{name} already holds a {kind}")
                    .help("choose another folder, or add `--overwrite`"))
            }
            Err(_) => {
                Err(error!("{name} exists and is not a {kind}").help("choose a new or an empty folder"))
            }
        }
    }

    fn stage(&self) -> Result<TempDir> {
        let beside = parent(&self.path);
        fs::create_dir_all(beside)
            .and_then(|()| tempfile::Builder::new().prefix(".partial-").tempdir_in(beside))
            .map_err(Error::file("write", &self.path))
    }

    /// Fills a folder beside the destination and then moves it there. Files that the user added to one
    /// that is replaced are kept.
    pub(crate) fn commit(
        self,
        kind: Kind,
        manifest: &impl Serialize,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        if kind != self.kind {
            return Err(error!("{} was claimed for a {}", self.path.display(), self.kind.words()[0]));
        }
        let staging = self.stage()?;
        let (fresh, old) = (staging.path().join("run"), staging.path().join("replaced"));
        fs::create_dir(&fresh).map_err(Error::file("write", &fresh))?;
        fill(&fresh)?;
        write_manifest(kind, &fresh, manifest)?;
        let swap = |taken: bool| -> io::Result<()> {
            if !taken {
                let _ = fs::remove_dir(&self.path);
                return fs::rename(&fresh, &self.path);
            }
            fs::rename(&self.path, &old)?;
            fs::rename(&fresh, &self.path)?;
            for name in fs::read_dir(&old)?.map(|entry| entry.map(|entry| entry.file_name())) {
                let name = name?;
                if !self.path.join(&name).exists() && !kind.optional().iter().any(|own| name == *own) {
                    fs::rename(old.join(&name), self.path.join(&name))?;
                }
            }
            Ok(())
        };
        let moved = self.is_taken().and_then(|taken| swap(taken).map_err(Error::file("write", &self.path)));
        moved.map_err(|error| error.help(format!("nothing is lost: look in {}", staging.keep().display())))
    }
}
