//! What the commands print with: the two streams, aligned tables, and JSON.

pub mod located;
mod streams;
pub mod table;

use std::io::{self, BufWriter, StdoutLock, Write};

pub use self::streams::{fail, print, tell};
use crate::query::ordered;

pub type Out = BufWriter<StdoutLock<'static>>;

/// How a query ends when nothing went wrong.
pub enum QueryStatus {
    Found,
    /// With what to tell the user.
    NotFound(String),
}

impl QueryStatus {
    pub fn found_if(found: bool, otherwise: impl FnOnce() -> String) -> QueryStatus {
        if found { QueryStatus::Found } else { QueryStatus::NotFound(otherwise()) }
    }
}

pub fn write_json_line(out: &mut Out, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// One row a line.
pub fn write_json_array<T: Sync, Row: serde::Serialize>(
    out: &mut Out,
    items: &[T],
    row: impl Fn(&T) -> Row + Sync,
) -> io::Result<()> {
    write_json_rows(out, items, |item, page| Ok(serde_json::to_writer(page, &row(item))?))
}

/// The same, where `append` adds a row's text to a page.
pub fn write_json_rows<T: Sync>(
    out: &mut Out,
    items: &[T],
    append: impl Fn(&T, &mut Vec<u8>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    write_json_rows_by(table::ROWS_PER_TASK, out, items, append)
}

/// The same, for rows so long that fewer should be in memory at once.
pub fn write_json_rows_by<T: Sync>(
    rows_per_task: usize,
    out: &mut Out,
    items: &[T],
    append: impl Fn(&T, &mut Vec<u8>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let tasks: Vec<&[T]> = items.chunks(rows_per_task).collect();
    let mut skipped = ",".len();
    write!(out, "[")?;
    ordered::for_each(
        &tasks,
        || 0,
        |last_length, items| {
            let mut page = Vec::with_capacity(*last_length + *last_length / 4);
            for item in *items {
                page.extend_from_slice(b",\n");
                append(item, &mut page)?;
            }
            *last_length = page.len();
            Ok(page)
        },
        |_, page: io::Result<Vec<u8>>| out.write_all(&page?[std::mem::take(&mut skipped)..]),
    )?;
    writeln!(out, "\n]")
}
