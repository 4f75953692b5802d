//! Reads the rows of a trace. An error names the line and the column.

use std::{borrow::Cow, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;
use strum::VariantArray;
use unicode_normalization::UnicodeNormalization;

use super::{
    Column, MAX_NAME_BYTES, MAX_WORKERS, Trace, TraceJob,
    cells::{Cell, MAX_DAYS},
    header::{Header, build_reader, count_line_breaks},
    numbers::infer_decimal_mark,
};
use crate::{
    model::{Name, Time},
    text::{join_truncated, needs_apostrophe, truncate_chars},
};

pub const MAX_FILE_MIB: u64 = 256;
const MAX_JOBS: usize = 2_000_000;
/// The sum of `workers` over all jobs.
const MAX_PODS: usize = 10_000_000;
const MAX_GPUS: i64 = 10_000;
const MAX_QUOTED_CHARS: usize = 64;

struct Row<'r> {
    header: &'r Header,
    cells: &'r StringRecord,
    line: usize,
    decimal_mark: Option<char>,
}

pub fn read_trace(text: &str) -> Result<Trace> {
    let header = Header::find(text)?;
    let decimal_mark = find_decimal_mark(&text[header.offset..], &header);
    let mut reader = build_reader(&text[header.offset..], header.delimiter);
    let (mut cells, mut submissions) = (StringRecord::new(), Vec::new());
    let (mut line, mut line_offset, mut pod_count, mut has_dates) = (1, 0, 0, None);
    while reader.read_record(&mut cells)? {
        // The reader's own position precedes any blank lines, and counts no line that ends in CR.
        let offset = header.offset + cells.position().map_or(0, |position| position.byte() as usize);
        let offset = text.len() - text[offset..].trim_start_matches(['\r', '\n']).len();
        line += count_line_breaks(&text[std::mem::replace(&mut line_offset, offset)..offset]);
        let row = Row { header: &header, cells: &cells, line, decimal_mark };
        if row.is_decoration() {
            continue;
        }
        row.check_cell_count()?;
        let submit_millis = row.parse_required(Column::SubmitTime, |cell| {
            let (millis, is_date) = cell.parse_time()?;
            ensure!(
                *has_dates.get_or_insert(is_date) == is_date,
                "is not like the earlier rows: use dates or seconds, not both"
            );
            Ok(millis)
        })?;
        let job = row.parse_job()?;
        pod_count += job.workers as usize;
        ensure!(submissions.len() < MAX_JOBS, "line {line}: the trace exceeds the limit of {MAX_JOBS} jobs");
        ensure!(pod_count <= MAX_PODS, "line {line}: the trace exceeds the limit of {MAX_PODS} workers in total");
        submissions.push((Time(submit_millis), job));
    }
    let ignored = join_truncated(header.unknown_headings.iter(), Column::VARIANTS.len());
    let warnings = Vec::from_iter((!ignored.is_empty()).then(|| format!("unknown columns are ignored: {ignored}")));
    let trace = Trace::new(submissions, warnings);
    let (first, last) = trace.jobs.first().zip(trace.jobs.last()).context("has a header, but no jobs")?;
    ensure!(
        last.submit_time <= Duration::from_hours(24 * MAX_DAYS),
        "line {}, column submit_time: is more than {MAX_DAYS} days after that of line {}",
        last.line,
        first.line
    );
    Ok(trace)
}

/// The mark that the first unambiguous number shows. Without one, a comma-separated file has decimal points.
fn find_decimal_mark(table: &str, header: &Header) -> Option<char> {
    let numeric = Column::VARIANTS.iter().filter(|column| !column.is_text());
    let indexes = Vec::from_iter(numeric.filter_map(|column| header.get_index(*column)));
    let find_in_row = |cells: StringRecord| {
        let marked = indexes.iter().filter_map(|index| cells.get(*index)).filter(|text| text.contains(['.', ',']));
        marked.into_iter().find_map(infer_decimal_mark)
    };
    let found = build_reader(table, header.delimiter).into_records().flatten().find_map(find_in_row);
    found.or((header.delimiter == b',').then_some('.'))
}

impl Row<'_> {
    /// Whether the row is empty, a header, a comment, or a spreadsheet's row of totals.
    fn is_decoration(&self) -> bool {
        let Some((index, first)) = self.cells.iter().enumerate().find(|(_, text)| !text.is_empty()) else {
            return true;
        };
        let has_queue = !self.get_text(Column::Queue).is_empty() && self.header.get_index(Column::Queue) != Some(index);
        let is_total = ["total", "totals", "sum"].iter().any(|word| first.eq_ignore_ascii_case(word));
        let is_comment = first.starts_with("# ") || (first.starts_with('#') && self.cells.len() == 1);
        is_comment
            || (is_total && !has_queue && self.get_text(Column::SubmitTime).parse::<f64>().is_err())
            || *self.cells == self.header.cells
    }

    /// An unquoted delimiter in a value would shift the cells after it.
    fn check_cell_count(&self) -> Result<()> {
        let (line, expected) = (self.line, self.header.cells.len());
        ensure!(
            self.cells.iter().skip(expected).all(str::is_empty),
            "line {line}, column {}: the header has only {expected} columns; put quotes around a value that contains {:?}",
            expected + 1,
            char::from(self.header.delimiter)
        );
        Ok(())
    }

    fn get_text(&self, column: Column) -> &str {
        let text = self.header.get_index(column).and_then(|index| self.cells.get(index)).unwrap_or_default();
        // The reader keeps the quotes of a cell that has a space after its delimiter.
        text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
    }

    /// `None` if the column is absent or the cell is empty.
    fn parse_optional<T>(&self, column: Column, parse: impl FnOnce(&Cell<'_>) -> Result<T>) -> Result<Option<T>> {
        let original = self.get_text(column);
        let text = match column {
            _ if original.is_ascii() => Cow::Borrowed(original),
            Column::User => Cow::Owned(original.nfc().collect()),
            _ => Cow::Owned(original.nfkc().collect::<String>().replace('−', "-")),
        };
        let cell = Cell { text: &text, unit: self.header.get_unit(column), decimal_mark: self.decimal_mark };
        (!text.is_empty()).then(|| parse(&cell)).transpose().map_err(|error| {
            let quoted = truncate_chars(original, MAX_QUOTED_CHARS);
            anyhow!("line {}, column {column}: {quoted:?} {error}", self.line)
        })
    }

    fn parse_required<T>(&self, column: Column, parse: impl FnOnce(&Cell<'_>) -> Result<T>) -> Result<T> {
        self.parse_optional(column, parse)?.with_context(|| format!("line {}, column {column}: is empty", self.line))
    }

    fn parse_job(&self) -> Result<TraceJob> {
        // The names of Kubernetes objects are lower case.
        let parse_object_name = |cell: &Cell<'_>| parse_name(&cell.text.to_lowercase());
        let parse_priority = |cell: &Cell<'_>| cell.parse_integer(i32::MIN.into()..=i32::MAX.into());
        Ok(TraceJob {
            line: self.line,
            submit_time: Duration::ZERO,
            duration: self.parse_required(Column::Duration, |cell| cell.parse_duration())?,
            queue: self.parse_required(Column::Queue, parse_object_name)?,
            workers: self.parse_required(Column::Workers, |cell| cell.parse_integer(1..=MAX_WORKERS as i64))? as u32,
            gpus: self.parse_required(Column::Gpus, |cell| cell.parse_integer(0..=MAX_GPUS))? as u32,
            millicores: self.parse_required(Column::Cpus, |cell| cell.parse_millicores())?,
            memory_bytes: self.parse_optional(Column::Memory, |cell| cell.parse_bytes())?.unwrap_or(0),
            user: self.parse_optional(Column::User, |cell| parse_name(cell.text))?,
            priority: self.parse_optional(Column::Priority, parse_priority)?.unwrap_or(0) as i32,
            partition: self.parse_optional(Column::Partition, parse_object_name)?,
        })
    }
}

fn parse_name(text: &str) -> Result<Name> {
    ensure!(!text.contains(['\n', '\r']), "spans several lines; is a closing quote missing?");
    let name = text.strip_prefix('\'').filter(|name| needs_apostrophe(name)).unwrap_or(text);
    ensure!(name.len() <= MAX_NAME_BYTES, "exceeds the limit of {MAX_NAME_BYTES} bytes");
    Ok(name.into())
}
