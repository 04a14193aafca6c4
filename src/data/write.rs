//! Writing CSV in which users' text stays text.

use std::io::{self, Write};

use super::cell::looks_like_formula;
use super::table::Table;

/// Writes rows cell by cell. Text that a spreadsheet would run gets an apostrophe, which reading removes.
pub struct CsvWriter<W: Write> {
    inner: csv::Writer<W>,
    buffer: String,
}

impl<W: Write> CsvWriter<W> {
    pub fn new<S: AsRef<str>>(out: W, header: impl IntoIterator<Item = S>) -> io::Result<Self> {
        let mut writer = Self { inner: csv::Writer::from_writer(out), buffer: String::new() };
        writer.texts(header)?.end_row()?;
        Ok(writer)
    }

    pub fn texts<S: AsRef<str>>(&mut self, texts: impl IntoIterator<Item = S>) -> io::Result<&mut Self> {
        for text in texts {
            let text = text.as_ref();
            self.buffer.clear();
            self.buffer.extend([if looks_like_formula(text) { "'" } else { "" }, text]);
            self.inner.write_field(&self.buffer).map_err(plain)?;
        }
        Ok(self)
    }

    /// Writes numbers so that they read back exactly. NaN leaves the cell empty.
    pub fn numbers(&mut self, values: impl IntoIterator<Item = f64>) -> io::Result<&mut Self> {
        let mut digits = ryu::Buffer::new();
        for value in values {
            let text = if value.is_nan() { "" } else { digits.format(value) };
            self.inner.write_field(text).map_err(plain)?;
        }
        Ok(self)
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.inner.write_record(None::<&[u8]>).map_err(plain)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Keeps the kind of an I/O error, so that callers can tell a closed pipe.
fn plain(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

impl Table {
    pub(crate) fn to_csv(&self) -> String {
        let mut bytes = Vec::new();
        // Text that is written to memory cannot fail.
        self.write(&mut bytes).ok().and_then(|()| String::from_utf8(bytes).ok()).unwrap_or_default()
    }

    /// Writes the table as CSV.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut writer = CsvWriter::new(out, self.names())?;
        for row in 0..self.len() {
            writer.texts(self.columns.iter().map(|column| column.text(row)))?.end_row()?;
        }
        writer.finish()
    }
}
