//! Reports: one HTML page that stands alone, with each figure also as SVG and its numbers as CSV.

mod chart;
mod dynamics;
mod figure;
mod lettering;
mod methods;
mod posterior;
mod predictions;

use std::path::{Path, PathBuf};

use maud::{DOCTYPE, Markup, PreEscaped, html};
use rayon::prelude::*;

pub use dynamics::over_time;
pub use figure::{Figure, Layer, Mark, Panel, Point};
pub use methods::methods;
pub use posterior::{convergence, estimates};
pub use predictions::{compared, predicted};

use super::Grid;
use crate::error::{Error, Result};
use crate::store::write_file;

/// The page, and the folder beside it that has its figures.
pub const PAGE: &str = "report.html";
const FIGURES: &str = "figures";
const MOST_ROWS: usize = 400;

pub enum Part {
    Heading(String),
    Text(String),
    Table(Grid),
    Figure(Figure),
}

impl Part {
    /// A heading with its figures, or nothing if there are none.
    pub fn section(heading: &str, figures: impl IntoIterator<Item = Figure>) -> Vec<Self> {
        let figures: Vec<_> =
            figures.into_iter().filter(|own| !own.panels.is_empty()).map(Self::Figure).collect();
        figures.first().map(|_| Self::Heading(heading.into())).into_iter().chain(figures).collect()
    }
}

/// A page that opens with a verdict.
pub struct Report {
    pub(crate) title: String,
    pub(crate) is_sound: bool,
    /// The verdict, then its reasons, and last what to do.
    pub(crate) verdict: Vec<String>,
    pub(crate) parts: Vec<Part>,
}

/// What is in back quotes is code.
fn paragraph(text: &str) -> Markup {
    html! { p { @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } } }
}

fn table(grid: &Grid) -> Markup {
    let used: Vec<_> = (0..grid.rows[0].len())
        .filter(|&at| grid.rows[1..].iter().any(|row| row.get(at).is_some_and(|own| !own.is_empty())))
        .collect();
    let class = |at: usize| grid.numeric.contains(&at).then_some("number");
    html! {
        table {
            tr { @for &at in &used { th class=[class(at)] { (grid.rows[0][at]) } } }
            @for row in grid.rows[1..].iter().take(MOST_ROWS) {
                tr { @for &at in &used { td class=[class(at)] { (row.get(at).map_or("", String::as_str)) } } }
            }
        }
        @if grid.rows.len() > MOST_ROWS + 1 { p { "These are the first " (MOST_ROWS) " of " (grid.rows.len() - 1) " rows." } }
    }
}

impl Report {
    /// Whether its results can be trusted.
    pub fn is_sound(&self) -> bool {
        self.is_sound
    }

    fn figures(&self) -> Vec<&Figure> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Figure(own) = part { Some(own) } else { None })
            .collect()
    }

    fn page(&self, charts: &[String], linked: bool) -> String {
        let mut charts = charts.iter();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                    link rel="icon" href="data:,";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (self.title) }
                    div.verdict.doubt[!self.is_sound] { @for line in &self.verdict { (paragraph(line)) } }
                    @for part in &self.parts {
                        @match part {
                            Part::Heading(text) => h2 { (text) },
                            Part::Text(text) => (paragraph(text)),
                            Part::Table(grid) => (table(grid)),
                            Part::Figure(own) => figure id=(own.name) {
                                figcaption {
                                    b { (own.title) "." } " " (own.caption)
                                    @for ending in ["svg", "csv"].iter().filter(|_| linked) {
                                        " " a href={ (FIGURES) "/" (own.name) "." (ending) } { (ending.to_uppercase()) }
                                    }
                                }
                                (PreEscaped(charts.next().map_or("", String::as_str)))
                            },
                        }
                    }
                }
            }
        };
        page.into_string()
    }

    fn charts(&self) -> Vec<String> {
        self.figures().par_iter().map(|own| chart::draw(own)).collect()
    }

    /// The page alone.
    pub fn html(&self) -> String {
        self.page(&self.charts(), false)
    }

    /// Writes `report.html` and `figures` into a folder, and returns the page's path.
    pub fn save(&self, folder: &Path) -> Result<PathBuf> {
        let (charts, figures) = (self.charts(), folder.join(FIGURES));
        std::fs::create_dir_all(&figures).map_err(Error::file("write", &figures))?;
        self.figures().par_iter().zip(&charts).try_for_each(|(own, chart)| {
            write_file(&figures.join(format!("{}.svg", own.name)), |out| out.write_all(chart.as_bytes()))?;
            write_file(&figures.join(format!("{}.csv", own.name)), |out| own.write_csv(out))
        })?;
        write_file(&folder.join(PAGE), |out| out.write_all(self.page(&charts, true).as_bytes()))
            .map(|()| folder.join(PAGE))
    }
}
