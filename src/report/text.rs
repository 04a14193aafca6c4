//! Aligned tables for the terminal.

use std::fmt;

use unicode_width::UnicodeWidthStr;

/// Rows of cells. Columns are aligned to the left, apart from those in `numeric`.
pub struct Grid {
    pub rows: Vec<Vec<String>>,
    pub numeric: std::ops::Range<usize>,
}

impl Grid {
    pub fn new(header: &[&str], numeric: std::ops::Range<usize>) -> Self {
        Self { rows: vec![header.iter().map(ToString::to_string).collect()], numeric }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows
                .iter()
                .skip(1)
                .filter_map(|row| row.get(column))
                .map(|cell| cell.width())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.rows[0].len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            // A column with nothing in it is left out.
            for (column, cell) in row.iter().enumerate().filter(|(column, _)| widths[*column] > 0) {
                let padding = " ".repeat(widths[column].max(self.rows[0][column].width()) - cell.width());
                line.extend(if self.numeric.contains(&column) {
                    ["  ", &padding, cell]
                } else {
                    ["  ", cell, &padding]
                });
            }
            writeln!(f, "{}", line.trim_end().replace(char::is_control, " "))?;
        }
        Ok(())
    }
}

/// A number with enough decimals to show two digits of `scale`, and at least three.
pub fn figure(value: f64, scale: f64) -> String {
    let decimals = if scale > 0.0 { (1.0 - scale.log10().floor()).max(3.0) } else { 3.0 };
    if value.abs() >= 1e7 || decimals > 9.0 {
        format!("{value:.3e}")
    } else {
        format!("{value:.*}", decimals as usize)
    }
}
