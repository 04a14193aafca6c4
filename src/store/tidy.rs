//! Draws as one CSV, in the form that R's `posterior` reads.

use std::io::{self, Write};

use crate::data::CsvWriter;
use crate::draws::Draws;

/// Leaves out the values of single blocks, which are many.
pub fn write_draws(draws: &Draws, out: &mut dyn Write) -> io::Result<()> {
    let kept: Vec<bool> = draws
        .variables
        .iter()
        .flat_map(|v| vec![v.axes.iter().all(|axis| axis.name != "block"); v.size()])
        .collect();
    let names = draws.names().into_iter().zip(&kept).filter(|(_, kept)| **kept).map(|(name, _)| name);
    let mut writer =
        CsvWriter::new(out, [".chain", ".iteration", ".draw"].map(String::from).into_iter().chain(names))?;
    for draw in 0..draws.total() {
        let counters =
            [draw / draws.length(), draw % draws.length(), draw].map(|index| (index + 1).to_string());
        writer
            .texts(counters)?
            .numbers(
                draws.row(draw).into_iter().zip(&kept).filter(|(_, kept)| **kept).map(|(value, _)| value),
            )?
            .end_row()?;
    }
    writer.finish()
}
