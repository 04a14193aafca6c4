//! Atomic writes of files, and a folder's kind and format version.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, error};

pub(super) const MANIFEST: &str = "manifest.json";
/// How the name of anything begins that is still being written.
pub(super) const PARTIAL: &str = ".partial-";

/// The version of the folder's layout.
pub(super) const FORMAT: u64 = 1;

/// What a folder holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Run,
    Network,
    Study,
}

impl Kind {
    /// Its name, and the command that writes one.
    pub(super) fn words(self) -> [&'static str; 2] {
        match self {
            Self::Run => ["run", "fit"],
            Self::Network => ["network", "train"],
            Self::Study => ["study", "calibrate"],
        }
    }

    /// What only some folders of its kind have, and so must not pass from one that is replaced to the next.
    pub(super) fn optional(self) -> &'static [&'static str] {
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

    /// The checkpoint of work that has yet to be put into a folder.
    pub fn unfinished(self, folder: &Path) -> PathBuf {
        folder.join(format!("unfinished-{}.msgpack", self.words()[0]))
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
            .prefix(PARTIAL)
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

pub(super) fn stamp(kind: Kind, folder: &Path) -> Result<serde_json::Value> {
    super::destination::recover(kind, folder)?;
    let (path, [name, command]) = (folder.join(MANIFEST), kind.words());
    let manifest = path.is_file().then(|| read_json::<serde_json::Value>(&path)).transpose()?;
    manifest.filter(|manifest| manifest["kind"] == kind.stamp()).ok_or_else(|| {
        if kind.unfinished(folder).exists() {
            return error!("the {name} in {} is not finished", folder.display())
                .help("wait for it or, if it has stopped, go on with `driftwalk resume`");
        }
        error!("{} is not a {name}", folder.display())
            .help(format!("name the folder that `driftwalk {command} --out` wrote"))
    })
}

pub(super) fn check_format(path: &Path, format: &serde_json::Value) -> Result<()> {
    if *format != FORMAT {
        return Err(error!(
            "{} has format {format}, but this driftwalk reads format {FORMAT}",
            path.display()
        )
        .help("upgrade driftwalk"));
    }
    Ok(())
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
    check_format(folder, &manifest["format"])?;
    serde_json::from_value(manifest).map_err(Error::file("read", &folder.join(MANIFEST)))
}
