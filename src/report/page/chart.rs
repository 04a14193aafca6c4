//! A figure as SVG. Every text gets the room that it needs, so none overlaps another or is cut off.

use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};

use super::figure::{Figure, Layer, MOST_PANELS, Mark, Panel, Point};
use super::lettering::{LEADING, SIZE, ticks, width, wrap};
use crate::math::interval::Interval;

const WIDTH: f64 = 920.0;
/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
const INKS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a800"];
const GAP: f64 = 14.0;
const WIDEST_ROW_NAME: f64 = 230.0;
/// A longer line is drawn as the means of so many stretches of it.
const MOST_POINTS: usize = 320;

fn ink(layer: &Layer) -> &'static str {
    layer
        .ink
        .map_or(if matches!(layer.mark, Mark::Rule | Mark::Dashed) { "#777777" } else { "#000000" }, |at| {
            INKS[at % INKS.len()]
        })
}

fn tenth(value: f64) -> f64 {
    (10.0 * value).round() / 10.0
}

/// Lines of text, the first with its baseline at `y`. If `upright`, they read from the bottom up.
fn lines(lines: &[String], [x, y]: [f64; 2], anchor: &str, upright: bool) -> Markup {
    let place = |at: usize| {
        if upright { [-y, x + LEADING * at as f64] } else { [x, y + LEADING * at as f64] }.map(tenth)
    };
    html! { @for (at, line) in lines.iter().enumerate() {
        text x=(place(at)[0]) y=(place(at)[1]) text-anchor=(anchor) transform=[upright.then_some("rotate(-90)")] { (line) }
    } }
}

/// Where a panel's values go.
struct Frame {
    /// Left to right, and top to bottom.
    area: [Interval; 2],
    ranges: [Interval; 2],
    /// If it lies on its side, the middle of each row as a share of the height.
    rows: Vec<f64>,
}

impl Frame {
    fn along(&self, axis: usize, value: f64) -> f64 {
        let share = (value - self.ranges[axis].low) / self.ranges[axis].width();
        match (axis, self.rows.is_empty()) {
            (0, false) => self.area[1].at(self.rows[value as usize]),
            (1, true) => self.area[1].at(1.0 - share),
            _ => self.area[0].at(share),
        }
    }

    /// A path through some values, which begins afresh at each if it has a `stroke` to make there.
    fn path(&self, points: impl Iterator<Item = [f64; 2]>, stroke: &str, nudge: f64) -> String {
        let (mut path, mut is_down) = (String::new(), false);
        for [x, y] in points {
            if (x + y).is_finite() {
                let (along, across) = (self.along(0, x) + nudge, self.along(1, y));
                let [x, y] = if self.rows.is_empty() { [along, across] } else { [across, along] }.map(tenth);
                let _ =
                    write!(path, "{}{x} {y}{stroke}", if is_down && stroke.is_empty() { ' ' } else { 'M' });
            }
            is_down = (x + y).is_finite();
        }
        path
    }

    fn draw(&self, layer: &Layer, nudge: f64) -> Markup {
        let (colour, [across, down]) = (ink(layer), self.area);
        let points = if matches!(layer.mark, Mark::Line | Mark::Dashed) {
            thinned(&layer.points)
        } else {
            layer.points.clone()
        };
        let centres = |stroke: &str| self.path(points.iter().map(|own| [own.x, own.y]), stroke, nudge);
        let ranged = points.iter().filter(|own| (own.lower + own.upper).is_finite()).collect_vec();
        let band = ranged
            .iter()
            .map(|own| [own.x, own.lower])
            .chain(ranged.iter().rev().map(|own| [own.x, own.upper]));
        let whiskers = ranged.iter().flat_map(|own| [[own.x, own.lower], [own.x, own.upper], [f64::NAN; 2]]);
        html! { @match if points.len() == 1 && layer.mark == Mark::Line { Mark::Points } else { layer.mark } {
                Mark::Line | Mark::Dashed => {
                @if !ranged.is_empty() { path d=(self.path(band, "", 0.0)) fill=(colour) fill-opacity="0.2" {} }
                path d=(centres("")) fill="none" stroke=(colour) stroke-width="1.3" stroke-dasharray=[(layer.mark == Mark::Dashed).then_some("4 3")] {}
            },
            Mark::Points => {
                @if !ranged.is_empty() { path d=(self.path(whiskers, "", nudge)) fill="none" stroke=(colour) stroke-width="1.3" {} }
                path d=(centres("h0")) stroke=(colour) stroke-width=(if points.len() > 30 && ranged.is_empty() { "3.4" } else { "5" }) {}
            },
            Mark::Cloud => path d=(centres("h0")) stroke=(colour) stroke-width=(if points.len() > 120 { "2.8" } else { "4" }) stroke-opacity="0.6" {},
            Mark::Shade => @for own in &points {
                @let [left, right] = [own.lower, own.upper].map(|end| tenth(self.along(0, end).clamp(across.low, across.high)));
                rect x=(left) y=(tenth(down.low)) width=(tenth(right - left)) height=(tenth(down.width())) fill=(colour) fill-opacity="0.13" {}
            },
            Mark::Rule => @for own in &points {
                path d={ "M" (tenth(self.along(usize::from(!self.rows.is_empty()), own.x))) " " (tenth(down.low)) "V" (tenth(down.high)) } stroke=(colour) stroke-dasharray="4 3" {}
            },
            Mark::Tiles => @for own in &points {
                @let (x, y, side) = (self.along(1, own.lower), self.along(0, own.x), across.width() / self.ranges[1].width() - 2.0);
                rect x=(tenth(x - 0.5 * side)) y=(tenth(y - 0.5 * LEADING)) width=(tenth(side)) height=(LEADING) fill=(colour) fill-opacity=(format!("{:.2}", 0.7 * own.y)) {}
                @if side > width("0.00") { (lines(&[format!("{:.2}", own.y)], [x, y + 0.35 * SIZE], "middle", false)) }
            },
        } }
    }
}

fn thinned(points: &[Point]) -> Vec<Point> {
    let mean = |own: &[Point]| {
        let of = |part: fn(&Point) -> f64| own.iter().map(part).sum::<f64>() / own.len() as f64;
        Point {
            x: of(|own| own.x),
            y: of(|own| own.y),
            lower: of(|own| own.lower),
            upper: of(|own| own.upper),
        }
    };
    points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).map(mean).collect()
}

/// A range with room for all values of some panels along an axis.
fn range<'p>(panels: impl Iterator<Item = &'p Panel>, axis: usize, is_sideways: bool) -> Interval {
    let values = |layer: &'p Layer| {
        layer.points.iter().flat_map(move |own| match (layer.mark, axis) {
            (Mark::Shade, _) => [f64::NAN; 3],
            (Mark::Rule, _) => [if axis == usize::from(is_sideways) { own.x } else { f64::NAN }; 3],
            (Mark::Tiles, 1) => [own.lower - 0.45, own.lower, own.lower + 0.45],
            (_, 0) => [own.x; 3],
            _ => [own.y, own.lower, own.upper],
        })
    };
    let ends =
        panels.flat_map(|panel| &panel.layers).flat_map(values).filter(|own| own.abs() < 1e300).minmax();
    let (low, high) = ends.into_option().unwrap_or((0.0, 1.0));
    let margin = if high - low > 1e-9 * high.abs() { 0.04 * (high - low) } else { 0.1 * high.abs().max(0.1) };
    Interval::new(low - margin, high + margin)
}

/// The legend, and its height.
fn legend(panels: &[Panel]) -> (Markup, f64) {
    const KEY: f64 = 26.0;
    let layers = panels
        .iter()
        .flat_map(|panel| &panel.layers)
        .filter(|own| !own.label.is_empty())
        .unique_by(|own| &own.label);
    let (mut x, mut y, mut height, mut entries) = (4.0, 4.0, 0.0, Vec::new());
    for layer in layers {
        let text = wrap(&layer.label, WIDTH - KEY - 10.0);
        let length = KEY + text.iter().map(|line| width(line)).fold(0.0, f64::max);
        if x + length > WIDTH {
            (x, y, height) = (4.0, y + height, 0.0);
        }
        let frame = Frame {
            area: [Interval::new(x, x + KEY - 6.0), Interval::new(y + 2.0, y + 13.0)],
            ranges: [Interval::UNIT; 2],
            rows: Vec::new(),
        };
        let [lower, upper] =
            if layer.points.iter().any(|own| own.lower.is_finite()) { [0.0, 1.0] } else { [f64::NAN; 2] };
        let places: &[f64] =
            if matches!(layer.mark, Mark::Line | Mark::Dashed) { &[0.0, 1.0] } else { &[0.5] };
        let key =
            Layer::new("", layer.mark, layer.ink, places.iter().map(|&x| Point { x, y: 0.5, lower, upper }));
        entries.push(html! { (frame.draw(&key, 0.0)) (lines(&text, [x + KEY, y + SIZE], "start", false)) });
        (x, height) = (x + length + GAP, f64::max(height, LEADING * text.len() as f64));
    }
    (html! { @for entry in entries { (entry) } }, y + height + 4.0)
}

/// What all panels of a figure share.
struct Layout<'a> {
    figure: &'a Figure,
    panels: &'a [Panel],
    columns: usize,
    /// The room for the names of rows, that left of each panel, and a panel's own size.
    names: f64,
    margin: f64,
    size: [f64; 2],
    rows: Vec<Vec<String>>,
    ranges: Vec<[Interval; 2]>,
}

impl<'a> Layout<'a> {
    fn new(figure: &'a Figure) -> Self {
        let (panels, is_sideways) =
            (&figure.panels[..figure.panels.len().min(MOST_PANELS)], !figure.rows.is_empty());
        let columns = figure.columns.min(panels.len()).max(1);
        let of_panel = |own: &Panel| {
            [0, 1].map(|axis| {
                let is_peer = |other: &&Panel| {
                    std::ptr::eq(*other, own) || (figure.is_shared && other.axes[axis] == own.axes[axis])
                };
                range(panels.iter().filter(is_peer), axis, is_sideways)
            })
        };
        let (ranges, rows) = (
            panels.iter().map(of_panel).collect_vec(),
            figure.rows.iter().map(|own| wrap(own, WIDEST_ROW_NAME)).collect_vec(),
        );
        let names = rows.iter().flatten().map(|line| width(line) + 8.0).fold(0.0, f64::max);
        let height = if is_sideways {
            rows.iter().map(|own| LEADING * own.len().max(1) as f64 + 2.0).sum()
        } else {
            [230.0, 170.0, 140.0, 115.0][columns.min(4) - 1]
        };
        let mut layout =
            Self { figure, panels, columns, names, margin: GAP, size: [0.0, height], rows, ranges };
        if !is_sideways {
            let numbers = layout
                .ranges
                .iter()
                .flat_map(|own| layout.ticks(own, 1))
                .map(|own| width(&own.1))
                .fold(0.0, f64::max);
            layout.margin = 10.0
                + numbers
                + LEADING
                    * panels.iter().map(|own| wrap(&own.axes[1], height).len()).max().unwrap_or(0) as f64;
        }
        layout.size[0] = ((WIDTH - names) / columns as f64 - layout.margin - GAP).max(40.0);
        layout
    }

    /// The ticks that run across a panel (0), or up it (1).
    fn ticks(&self, ranges: &[Interval; 2], side: usize) -> Vec<(f64, String)> {
        let range = ranges[if self.rows.is_empty() { side } else { 1 }];
        let is_tiled = self.panels[0].layers[0].mark == Mark::Tiles;
        let least = if is_tiled { 0.99 * self.size[0] / range.width() } else { 0.0 };
        ticks(range, self.size[side], |label| {
            if side == 0 { (width(label) + GAP).max(least).max(self.size[0] / 9.0) } else { 1.7 * LEADING }
        })
    }

    /// Draws a panel whose area has its corner here.
    fn panel(&self, at: usize, [left, top]: [f64; 2]) -> Markup {
        let (panel, ranges, [across, down]) = (&self.panels[at], self.ranges[at], self.size);
        let heights = self.rows.iter().map(|own| (LEADING * own.len().max(1) as f64 + 2.0) / down);
        let rows =
            heights.scan(0.0, |end, own| Some(std::mem::replace(end, *end + own) + 0.5 * own)).collect_vec();
        let frame = Frame {
            area: [Interval::new(left, left + across), Interval::new(top, top + down)],
            ranges,
            rows,
        };
        let (is_sideways, bottom) = (!self.rows.is_empty(), top + down);
        let placed = |side: usize| {
            self.ticks(&ranges, side)
                .into_iter()
                .map(|(value, label)| (tenth(frame.along(if is_sideways { 1 } else { side }, value)), label))
                .collect_vec()
        };
        let (along, up) = (placed(0), if is_sideways { Vec::new() } else { placed(1) });
        let marks = along
            .iter()
            .map(|(x, _)| format!("M{x} {}v4", tenth(bottom)))
            .chain(up.iter().map(|(y, _)| format!("M{} {y}h-4", tenth(left))));
        let is_whole = |(x, label): &&(f64, String)| {
            x + 0.5 * width(label) < left + across + GAP && x - 0.5 * width(label) > left - self.margin
        };
        let beside = panel.layers.iter().filter(|own| is_sideways && own.mark == Mark::Points).collect_vec();
        let nudge = |layer: &Layer| {
            beside
                .iter()
                .position(|own| std::ptr::eq(*own, layer))
                .map_or(0.0, |at| (at as f64 - 0.5 * (beside.len() - 1) as f64) * 9.0 / beside.len() as f64)
        };
        html! {
            @for layer in &panel.layers { (frame.draw(layer, nudge(layer))) }
            path d={ "M" (tenth(left)) " " (tenth(top)) "V" (tenth(bottom)) "h" (tenth(across)) (marks.format("").to_string()) } fill="none" stroke="#444" stroke-width="0.8" {}
            g fill="#444" {
                @for (x, label) in along.iter().filter(is_whole) { (lines(std::slice::from_ref(label), [*x, bottom + LEADING + 3.0], "middle", false)) }
                @for (y, label) in &up { (lines(std::slice::from_ref(label), [left - 6.0, y + 0.3 * SIZE], "end", false)) }
            }
            @if !is_sideways && (at.is_multiple_of(self.columns) || panel.title.is_empty() || self.panels[at - 1].axes[1] != panel.axes[1]) {
                (lines(&wrap(&panel.axes[1], down), [left - self.margin + SIZE + 2.0, top + 0.5 * down], "middle", true))
            }
            @for (name, share) in self.rows.iter().zip(&frame.rows).filter(|_| at.is_multiple_of(self.columns)) {
                (lines(name, [left - GAP, top + share * down - 0.5 * LEADING * name.len() as f64 + SIZE], "end", false))
            }
        }
    }

    /// Draws a row of panels from this height down, and returns where it ends.
    fn row(&self, first: usize, top: f64) -> (Markup, f64) {
        let ([across, down], panels) = (self.size, first..self.panels.len().min(first + self.columns));
        let titles =
            panels.clone().map(|at| wrap(&self.panels[at].title, (across + GAP - 4.0) / 1.12)).collect_vec();
        let labels = panels
            .clone()
            .map(|at| wrap(&self.panels[at].axes[usize::from(!self.figure.rows.is_empty())], across + GAP))
            .collect_vec();
        let [above, below] =
            [&titles, &labels].map(|all| LEADING * all.iter().map(Vec::len).max().unwrap_or(0) as f64);
        let (area, left) = (top + above + 9.0, |at: usize| {
            self.names + (at - first) as f64 * (self.margin + across + GAP) + self.margin
        });
        let markup = html! { @for (at, title, label) in itertools::izip!(panels, &titles, &labels) {
            g font-weight="bold" { (lines(title, [left(at), top + above - LEADING * title.len() as f64 + SIZE], "start", false)) }
            (self.panel(at, [left(at), area]))
            (lines(label, [left(at) + 0.5 * across, area + down + 2.0 * LEADING + 4.0], "middle", false))
        } };
        (markup, area + down + LEADING + below + GAP)
    }
}

pub fn draw(figure: &Figure) -> String {
    let layout = Layout::new(figure);
    let (legend, mut bottom) = legend(layout.panels);
    let row = |first: usize| {
        let markup;
        (markup, bottom) = layout.row(first, bottom);
        markup
    };
    let (rows, height) =
        ((0..layout.panels.len()).step_by(layout.columns).map(row).collect_vec(), bottom.ceil());
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height) viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(wrap(&figure.title, f64::MAX).concat())
            font-family="Helvetica, Arial, sans-serif" font-size=(SIZE) stroke-linecap="round" stroke-linejoin="round" {
            rect width="100%" height="100%" fill="#ffffff" {}
            (legend)
            @for row in rows { (row) }
        }
    };
    svg.into_string()
}
