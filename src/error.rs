//! The one error type: what went wrong, where, and what to do about it.

use std::fmt;
use std::path::Path;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A problem with the input, or with reading or writing a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// What is wrong.
    pub message: String,
    /// The file and line, where there is one.
    pub place: Option<String>,
    /// The cure, where one is known.
    pub help: Option<String>,
}

impl Error {
    /// An error with neither a place nor a cure.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, help: None }
    }

    /// Says where the problem is, unless a more exact place is already known.
    #[must_use]
    pub fn at(mut self, place: impl Into<String>) -> Self {
        self.place.get_or_insert_with(|| place.into());
        self
    }

    /// Says what to do.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Offers the choice nearest to a misspelt word, or lists the choices.
    #[must_use]
    pub(crate) fn suggest<S: AsRef<str>>(self, word: &str, choices: impl IntoIterator<Item = S>) -> Self {
        let choices: Vec<S> = choices.into_iter().collect();
        let word = word.to_lowercase();
        let distance = |choice: &&S| strsim::damerau_levenshtein(&word, &choice.as_ref().to_lowercase());
        match choices.iter().min_by_key(distance) {
            Some(best) if distance(&best) <= word.chars().count() / 3 => {
                self.help(format!("did you mean `{}`?", best.as_ref()))
            }
            Some(_) => self.help(format!("the choices are {}", list(&choices))),
            None => self,
        }
    }

    /// Wraps a failure to `action` ("read" or "write") a file.
    pub(crate) fn file<'a, E: fmt::Display>(action: &'a str, path: &'a Path) -> impl Fn(E) -> Self + 'a {
        move |cause| Self::new(format!("cannot {action} {}: {cause}", path.display()))
    }
}

/// Names in back quotes, cut short after the first twelve.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 12;
    let mut names: Vec<String> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.len() > SHOWN {
        let more = names.drain(SHOWN..).count();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(place) = &self.place {
            write!(f, "\n  {place}")?;
        }
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from a format string.
macro_rules! error {
    ($($format:tt)*) => { $crate::error::Error::new(format!($($format)*)) };
}
pub(crate) use error;
