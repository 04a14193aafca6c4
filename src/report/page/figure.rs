//! A figure as numbers: panels of layers of points.

use std::io::{self, Write};

use crate::data::CsvWriter;

/// A figure shows at most this many panels. Its CSV has all.
pub const MOST_PANELS: usize = 60;

/// A place, and the ends of an interval there, which are NaN if it has none.
#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Point {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, lower: f64::NAN, upper: f64::NAN }
    }

    /// From a mean, an SD and an interval.
    pub fn within(x: f64, [y, _, lower, upper]: [f64; 4]) -> Self {
        Self { x, y, lower, upper }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    /// With its intervals as a band.
    Line,
    Dashed,
    /// With their intervals as whiskers.
    Points,
    /// Many small points.
    Cloud,
    /// The whole height, from `lower` to `upper` along the x axis.
    Shade,
    /// A line over the whole height at each `x`.
    Rule,
    /// In the figure's row `x`, a square in column `lower` that shows `y`.
    Tiles,
}

#[derive(Debug, Clone)]
pub struct Layer {
    /// Its entry in the legend, if it has one.
    pub label: String,
    pub mark: Mark,
    /// The number of its colour. Without one it is black, or grey if it only guides the eye.
    pub ink: Option<usize>,
    pub points: Vec<Point>,
}

impl Layer {
    pub fn new(
        label: impl Into<String>,
        mark: Mark,
        ink: impl Into<Option<usize>>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        Self { label: label.into(), mark, ink: ink.into(), points: points.into_iter().collect() }
    }
}

#[derive(Debug, Clone)]
pub struct Panel {
    pub title: String,
    /// The labels of the x and the y axis.
    pub axes: [String; 2],
    pub layers: Vec<Layer>,
}

impl Panel {
    pub fn new(title: impl Into<String>, [x, y]: [&str; 2], layers: impl IntoIterator<Item = Layer>) -> Self {
        Self {
            title: title.into(),
            axes: [x.into(), y.into()],
            layers: layers.into_iter().filter(|own| !own.points.is_empty()).collect(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Figure {
    /// That of its files.
    pub name: String,
    pub title: String,
    pub caption: String,
    pub panels: Vec<Panel>,
    /// If there are any, the figure lies on its side: a point's `x` is one of these rows, and its `y` runs across.
    pub rows: Vec<String>,
    /// The most panels side by side.
    pub columns: usize,
    /// Whether panels with one label on an axis have one scale there.
    pub is_shared: bool,
}

impl Figure {
    pub fn new(
        name: impl Into<String>,
        title: impl Into<String>,
        caption: &str,
        panels: impl IntoIterator<Item = Panel>,
    ) -> Self {
        let panels: Vec<_> = panels.into_iter().filter(|own| !own.layers.is_empty()).collect();
        let more = (panels.len() > MOST_PANELS).then(|| {
            format!(" These are the first {MOST_PANELS} of {} panels; the CSV has all.", panels.len())
        });
        let columns =
            if [4, 5, 6, 9].contains(&panels.len()) { 2 + usize::from(panels.len() > 4) } else { 4 };
        Self {
            name: name.into(),
            title: title.into(),
            caption: caption.to_string() + &more.unwrap_or_default(),
            panels,
            rows: Vec::new(),
            columns,
            is_shared: false,
        }
    }

    #[must_use]
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    #[must_use]
    pub fn in_columns(self, columns: usize) -> Self {
        Self { columns, ..self }
    }

    #[must_use]
    pub fn in_rows(self, rows: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { rows: rows.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer =
            CsvWriter::new(out, ["panel", "series", "x_name", "y_name", "x", "y", "lower", "upper"])?;
        for (panel, layer) in
            self.panels.iter().flat_map(|panel| panel.layers.iter().map(move |layer| (panel, layer)))
        {
            for point in &layer.points {
                writer.texts([&panel.title, &layer.label, &panel.axes[0], &panel.axes[1]])?;
                match self.rows.get(point.x as usize) {
                    Some(row) if layer.mark != Mark::Rule => writer.texts([row])?,
                    _ => writer.numbers([point.x])?,
                };
                writer.numbers([point.y, point.lower, point.upper])?.end_row()?;
            }
        }
        writer.finish()
    }
}
