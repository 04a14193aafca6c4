//! Reading delimited text and spreadsheets into a [`Table`].

use std::io::Cursor;
use std::path::Path;

use calamine::Reader;

use super::cell;
use super::table::{Column, Table, same_name};
use crate::error::{Error, Result, error, list};

const LARGEST_FILE: u64 = 1 << 30;
const MOST_COLUMNS: usize = 2000;
pub const MOST_ROWS: usize = 20_000_000;
/// The header is looked for among this many filled rows.
const HEADER_SEARCH: usize = 100;
const SPREADSHEETS: [&str; 5] = ["xlsx", "xlsm", "xlsb", "xls", "ods"];

/// A row's line number and cells.
type Row = (usize, csv::StringRecord);

impl Table {
    /// Reads a CSV, TSV or spreadsheet file.
    ///
    /// `expected` are names that the header may hold. They tell it from any title rows above it, and the
    /// sheet with the data from a workbook's other sheets.
    pub fn read(path: &Path, expected: &[&str]) -> Result<Self> {
        if std::fs::metadata(path).map_err(Error::file("read", path))?.len() > LARGEST_FILE {
            return Err(error!("{} is larger than the limit of 1 GiB", path.display()));
        }
        let bytes = std::fs::read(path).map_err(Error::file("read", path))?;
        let source = path.display().to_string();
        if path
            .extension()
            .is_some_and(|end| SPREADSHEETS.iter().any(|known| end.eq_ignore_ascii_case(known)))
        {
            return from_workbook(&source, bytes, expected);
        }
        let encoding = encoding_rs::Encoding::for_label(csv_nose::detect_encoding(&bytes).name.as_bytes());
        Self::parse(&source, &encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes).0, expected)
    }

    /// Reads delimited text, as [`Table::read`] does. `source` is its name in messages.
    pub fn parse(source: &str, text: &str, expected: &[&str]) -> Result<Self> {
        if text.contains('\0') {
            return Err(
                error!("{source} is not a text file").help("save it as CSV, or as a workbook named .xlsx")
            );
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if text.bytes().filter(|&byte| byte == b'\n').count() > MOST_ROWS + 1 {
            return Err(error!("{source} has more than the limit of {MOST_ROWS} rows"));
        }
        // The separator is the one that makes a header of the expected names, or else the most columns.
        let delimiter = [b' ', b'|', b'\t', b';', b','].into_iter().max_by_key(|&delimiter| {
            let head: Vec<Row> =
                records(&text, delimiter).map_while(Result::ok).filter(filled).take(HEADER_SEARCH).collect();
            head.iter()
                .map(|(_, cells)| header_score(cells, expected))
                .map(|(named, width)| (named, width * usize::from(delimiter != b' ')))
                .max()
        });
        let delimiter = delimiter.unwrap_or(b',');
        assemble(source, records(&text, delimiter), expected, delimiter == b';')
    }
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Row>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().map(move |record| {
        let record = record.map_err(|cause| error!("cannot read the data: {cause}"))?;
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let line = line + text.bytes().skip(byte).take_while(|&byte| byte == b'\n').count();
        // Runs of spaces that align columns are one separator.
        Ok((
            line,
            if delimiter == b' ' { record.iter().filter(|cell| !cell.is_empty()).collect() } else { record },
        ))
    })
}

fn from_workbook(source: &str, bytes: Vec<u8>, expected: &[&str]) -> Result<Table> {
    let failed = |cause: calamine::Error| error!("cannot read {source} as a workbook: {cause}");
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(failed)?;
    let mut sheets = Vec::new();
    for name in workbook.sheet_names() {
        let range = workbook.worksheet_range(&name).map_err(failed)?;
        let first = range.start().map_or(1, |(row, _)| row as usize + 1);
        let rows = (first..).zip(range.rows().map(|cells| cells.iter().map(ToString::to_string).collect()));
        let rows: Vec<Row> = rows.filter(filled).collect();
        let named = rows.iter().take(HEADER_SEARCH).map(|(_, cells)| header_score(cells, expected).0).max();
        sheets.extend(named.map(|named| (named, name, rows)));
    }
    let (best, count) = (sheets.iter().map(|sheet| sheet.0).max(), sheets.len());
    sheets.retain(|sheet| Some(sheet.0) == best);
    if sheets.len() > 1 {
        return Err(error!(
            "{source} has several sheets that could be the data: {}",
            list(sheets.iter().map(|s| &s.1))
        )
        .help("put all trials on one sheet, and save that alone"));
    }
    let (_, name, rows) = sheets.pop().unwrap_or_default();
    let mut table = assemble(source, rows.into_iter().map(Ok), expected, false)?;
    if count > 1 {
        table.notes.push(format!("Read the sheet `{name}`, and none of the {} other(s).", count - 1));
    }
    Ok(table)
}

/// A cell without the space around it, or the apostrophe that keeps a spreadsheet from running it.
fn clean(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || ['\u{feff}', '\u{200b}'].contains(&c));
    let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    text.strip_prefix('\'').filter(|text| cell::looks_like_formula(text)).unwrap_or(text)
}

fn filled((_, cells): &Row) -> bool {
    cells.iter().any(|text| !clean(text).is_empty())
}

/// How many expected names a row holds, and how many cells that are not numbers.
fn header_score(cells: &csv::StringRecord, expected: &[&str]) -> (usize, usize) {
    let named = expected.iter().filter(|name| cells.iter().any(|text| same_name(clean(text), name))).count();
    (named, cells.iter().map(clean).filter(|text| !text.is_empty() && cell::number(text).is_none()).count())
}

fn assemble(
    source: &str,
    rows: impl Iterator<Item = Result<Row>>,
    expected: &[&str],
    commas_are_decimal: bool,
) -> Result<Table> {
    let mut rows = rows.filter(|row| row.as_ref().map_or(true, filled));
    let mut head: Vec<Row> = rows.by_ref().take(HEADER_SEARCH).collect::<Result<_>>()?;
    let best = (0..head.len()).rev().max_by_key(|&row| header_score(&head[row].1, expected));
    let above = best.ok_or_else(|| error!("{source} is empty"))?;
    let (_, header) = head.drain(..=above).next_back().unwrap_or_default();
    if header.len() > MOST_COLUMNS {
        return Err(error!("{source} has more than the limit of {MOST_COLUMNS} columns"));
    }
    let mut table = Table::new(source);
    table.columns =
        header.iter().map(|name| Column { name: clean(name).into(), ..Column::default() }).collect();
    let named = table.columns.iter().rposition(|column| !column.name.is_empty()).map_or(0, |last| last + 1);
    let (mut repeated, mut short) = (0, Vec::new());
    for row in head.into_iter().map(Ok).chain(rows) {
        let (line, cells) = row?;
        let place = || format!("{source}:{line}");
        if cells.iter().map(clean).eq(header.iter().map(clean)) {
            repeated += 1;
            continue;
        }
        if cells.iter().skip(header.len()).any(|text| !clean(text).is_empty()) {
            return Err(error!("this row has {} cells, but the header has {}", cells.len(), header.len())
                .at(place())
                .help("look for a stray separator, such as a decimal comma outside quotes"));
        }
        let swallows =
            |text: &str| text.contains('\n') && text.matches([',', ';', '\t']).count() + 1 >= named.max(2);
        if cells.as_slice().contains('\n') && cells.iter().any(swallows) {
            return Err(error!("a quote that opens in this row swallows the rows after it")
                .at(place())
                .help("close or remove the quote"));
        }
        if cells.len() < named {
            short.push(line);
        }
        for (index, column) in table.columns.iter_mut().enumerate() {
            column.push(cells.get(index).map_or("", clean));
        }
        table.lines.push(line);
    }
    if table.is_empty() {
        return Err(error!("{source} has no rows below its header"));
    }
    table
        .columns
        .retain(|column| !column.name.is_empty() || column.texts.iter().any(|text| !text.is_empty()));
    table.columns.iter_mut().for_each(|column| read_decimal_commas(column, commas_are_decimal));
    if above > 0 {
        table.notes.push(format!("Skipped {above} row(s) above the header."));
    }
    if repeated > 0 {
        table.notes.push(format!("Skipped {repeated} repeat(s) of the header."));
    }
    if let Some(first) = short.first() {
        table.notes.push(format!(
            "{} row(s) end early, first at line {first}; their last cells count as empty.",
            short.len()
        ));
    }
    Ok(table)
}

/// Turns decimal commas into points, unless every one of them could as well mark thousands.
fn read_decimal_commas(column: &mut Column, presumed: bool) {
    let with_point = |text: &str| {
        text.contains(',').then(|| text.replace(',', ".")).filter(|new| cell::number(new).is_some())
    };
    let certain = column.texts.iter().any(|text| with_point(text).is_some() && !cell::is_grouped(text, ','));
    let has_points = || column.texts.iter().any(|text| text.contains('.') && cell::number(text).is_some());
    let has_hundreds =
        || column.texts.iter().filter_map(|text| cell::number(text)).any(|value| value.abs() >= 100.0);
    if certain
        || (presumed
            && column.texts.iter().any(|text| text.contains(','))
            && !has_points()
            && !has_hundreds())
    {
        let old = std::mem::take(column);
        column.name.clone_from(&old.name);
        for row in 0..old.rows.len() {
            column.push(with_point(old.text(row)).as_deref().unwrap_or(old.text(row)));
        }
    }
}
