//! Draws as one CSV, in the form that R's `posterior` reads.

use std::io::{self, Write};

use crate::data::CsvWriter;
use crate::draws::Draws;

pub fn write_draws(draws: &Draws, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(
        out,
        [".chain", ".iteration", ".draw"].map(String::from).into_iter().chain(draws.names()),
    )?;
    for draw in 0..draws.total() {
        let counters =
            [draw / draws.length(), draw % draws.length(), draw].map(|index| (index + 1).to_string());
        writer.texts(counters)?.numbers(draws.row(draw))?.end_row()?;
    }
    writer.finish()
}
