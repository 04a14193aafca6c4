//! Text in a figure: how wide it may be in any common font, its lines, and the numbers on an axis.

use unicode_width::UnicodeWidthChar;

use crate::math::interval::Interval;

/// The size of all lettering, and the distance between its lines.
pub const SIZE: f64 = 11.5;
pub const LEADING: f64 = 15.5;

pub fn width(text: &str) -> f64 {
    let ems = |c: char| match c {
        ' ' | 'i' | 'j' | 'l' | '.' | ',' | ':' | ';' | '\'' | '|' | '!' | 'I' => 0.34,
        'f' | 't' | 'r' | '(' | ')' | '[' | ']' | '-' | '/' => 0.42,
        'a'..='l' | 'n'..='v' | 'x'..='z' | '0'..='9' | '_' => 0.64,
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 1.0,
        _ if c.is_ascii() => 0.84,
        _ => [0.0, 0.85, 1.15][c.width().unwrap_or(1).min(2)],
    };
    SIZE * text.chars().map(ems).sum::<f64>()
}

/// Lines no wider than `room`, broken after a space or a mark where there is one.
pub fn wrap(text: &str, room: f64) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for c in
        text.chars().map(|c| if c.is_control() || ['\u{fffe}', '\u{ffff}'].contains(&c) { ' ' } else { c })
    {
        line.push(c);
        if width(&line) > room && c != ' ' && line.len() > c.len_utf8() {
            let last = line.len() - c.len_utf8();
            let rest = line.split_off(
                line[..last]
                    .rfind([' ', '.', ',', '_', '-'])
                    .map(|at| at + 1)
                    .filter(|&at| 3 * at > last)
                    .unwrap_or(last),
            );
            lines.push(std::mem::replace(&mut line, rest).trim_end().into());
        }
    }
    lines.into_iter().chain(Some(line).filter(|own| !own.is_empty())).collect()
}

/// Round numbers within a range, with their labels. They are as many as fit in `length`, given the room that a label needs.
pub fn ticks(range: Interval, length: f64, room: impl Fn(&str) -> f64) -> Vec<(f64, String)> {
    let power = (range.width() / 12.0).log10().floor();
    let with_step = |step: f64| {
        let numbers = ((range.low / step).ceil() as i64..=(range.high / step).floor() as i64)
            .map(|count| count as f64 * step + 0.0);
        let (largest, decimals) =
            (range.low.abs().max(range.high.abs()), (-step.log10() - 1e-9).ceil().max(0.0) as usize);
        let digits = (largest.log10().floor() - (step.log10() + 1e-9).floor()).max(0.0) as usize;
        let label = |own: f64| {
            if (largest >= 1e6 || decimals > 5) && own != 0.0 {
                format!("{own:.digits$e}")
            } else {
                format!("{own:.decimals$}")
            }
        };
        let all: Vec<_> = numbers.map(|own| (own, label(own).replace('-', "−"))).collect();
        all.iter().all(|(_, label)| room(label) <= length * step / range.width()).then_some(all)
    };
    (0..5)
        .flat_map(|more| [1.0, 2.0, 5.0].map(|own| own * 10f64.powf(power + f64::from(more))))
        .find_map(with_step)
        .unwrap_or_default()
}
