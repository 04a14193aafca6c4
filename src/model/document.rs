//! Walking a TOML document so that every complaint can point at its line.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::data::Setting;
use crate::error::{Error, Result, error};

pub struct Document<'a> {
    source: &'a str,
    text: &'a str,
    root: Spanned<DeValue<'a>>,
}

/// A value, with its key.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document<'a>,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

fn place(source: &str, text: &str, span: Range<usize>) -> String {
    let before = text.get(..span.start).unwrap_or(text).matches('\n').count();
    let line: String = text.lines().nth(before).unwrap_or_default().trim().chars().take(120).collect();
    format!("{source}:{}  {line}", before + 1)
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a str, text: &'a str) -> Result<Self> {
        let root = DeValue::Table(
            DeTable::parse(text)
                .map_err(|cause| {
                    error!("{source} is not valid TOML: {}", cause.message())
                        .at(place(source, text, cause.span().unwrap_or_default()))
                        .help("text, formulas and priors go in straight quotes, and each key may appear once")
                })?
                .into_inner(),
        );
        Ok(Self { source, text, root: Spanned::new(0..0, root) })
    }

    pub fn root(&'a self) -> Node<'a> {
        Node { document: self, key: self.source, value: &self.root }
    }
}

impl<'a> Node<'a> {
    pub fn place(&self) -> String {
        place(self.document.source, self.document.text, self.value.span())
    }

    /// Puts any error at this value's line.
    pub fn locate<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self.place()))
    }

    pub fn must_be(&self, kind: &str) -> Error {
        error!("`{}` must be {kind}", self.key).at(self.place())
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.must_be("a table"))?;
        Ok(table.iter().map(|(key, value)| Self { key: key.get_ref(), value, ..*self }).collect())
    }

    /// The entries of a table that may have only these keys.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<Self>; N]> {
        let entries = self.entries()?;
        if let Some(stray) = entries.iter().find(|entry| !keys.contains(&entry.key)) {
            return Err(stray.unknown(keys));
        }
        Ok(keys.map(|key| entries.iter().find(|entry| entry.key == key).copied()))
    }

    pub fn unknown<S: AsRef<str>>(&self, keys: impl IntoIterator<Item = S>) -> Error {
        error!("unknown key `{}`", self.key).at(self.place()).suggest(self.key, keys)
    }

    /// The items of an array. Anything else counts as an array of itself.
    pub fn items(&self) -> Vec<Self> {
        self.value
            .get_ref()
            .as_array()
            .map_or(vec![*self], |array| array.iter().map(|value| Self { value, ..*self }).collect())
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.must_be("text in quotes"))
    }

    /// The text, with its place.
    pub fn setting(&self) -> Result<Setting> {
        Ok(Setting { text: self.text()?.into(), place: self.place() })
    }

    /// The key, with its place.
    pub fn key_setting(&self) -> Setting {
        Setting { text: self.key.into(), place: self.place() }
    }

    /// A code as a data file would hold it: text, a number or a truth value.
    pub fn code(&self) -> Result<Setting> {
        let text = self
            .number()
            .map(|number| number.to_string())
            .or_else(|_| self.flag().map(|flag| flag.to_string()));
        text.map(|text| Setting { text, place: self.place() }).or_else(|_| self.setting())
    }

    pub fn flag(&self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.must_be("true or false"))
    }

    pub fn number(&self) -> Result<f64> {
        let number = match self.value.get_ref() {
            DeValue::Integer(value) => {
                i64::from_str_radix(value.as_str(), value.radix()).ok().map(|value| value as f64)
            }
            DeValue::Float(value) => value.as_str().parse().ok().filter(|value: &f64| !value.is_nan()),
            _ => None,
        };
        number.ok_or_else(|| self.must_be("a number"))
    }

    pub fn whole(&self, range: std::ops::RangeInclusive<usize>) -> Result<usize> {
        let whole = self
            .number()
            .ok()
            .filter(|number| number.fract() == 0.0 && *number >= 0.0)
            .map(|number| number as usize);
        whole
            .filter(|whole| range.contains(whole))
            .ok_or_else(|| self.must_be(&format!("a whole number from {} to {}", range.start(), range.end())))
    }

    /// The value that the text names.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let unknown = || {
            error!("`{text}` is not a choice for `{}`", self.key)
                .at(self.place())
                .suggest(text, choices.iter().map(|c| c.0))
        };
        choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|choice| choice.1)
            .ok_or_else(unknown)
    }
}

/// Reads a value if it is there.
pub fn optional<'a, T>(
    node: Option<Node<'a>>,
    read: impl FnOnce(&Node<'a>) -> Result<T>,
) -> Result<Option<T>> {
    node.as_ref().map(read).transpose()
}
