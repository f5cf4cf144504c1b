//! The subcommands that read a map or list code. Each has a file, with its arguments and a `run`.

mod answer_writer;
mod answerer;
mod basis;
mod blocks;
mod calls;
mod diff;
mod disasm;
mod export;
mod fixups;
mod loaded_at;
mod located;
mod lookup;
mod movable;
mod profile;
mod records;
mod returns;
mod show;
mod shuffle;
mod subject;
mod table;
mod verify;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::streams::{fail, tell};
use crate::map::Stale;
use crate::query::ordered;

#[derive(clap::Subcommand)]
pub enum Query {
    Show(show::Show),
    Lookup(lookup::Lookup),
    Profile(profile::Profile),
    Verify(verify::Verify),
    Diff(diff::Diff),
    Calls(calls::Calls),
    Blocks(blocks::Blocks),
    Fixups(fixups::Fixups),
    Returns(returns::ReturnsQuery),
    Shuffle(shuffle::Shuffle),
    Movable(movable::Movable),
    Disasm(disasm::Disasm),
    Export(export::Export),
}

type Out = BufWriter<StdoutLock<'static>>;

/// How a query ends when nothing went wrong.
enum QueryStatus {
    Found,
    /// With what to tell the user.
    NotFound(String),
}

impl QueryStatus {
    fn found_if(found: bool, otherwise: impl FnOnce() -> String) -> QueryStatus {
        if found { QueryStatus::Found } else { QueryStatus::NotFound(otherwise()) }
    }
}

/// Exits as grep does: 0 for found, 1 for not found or stale, 2 for trouble.
pub fn run(query: Query) -> ExitCode {
    match answer(query, &mut BufWriter::with_capacity(64 << 10, io::stdout().lock())) {
        Ok(QueryStatus::Found) => ExitCode::SUCCESS,
        Ok(QueryStatus::NotFound(message)) => {
            tell(message);
            ExitCode::from(1)
        }
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => fail(&error, if error.is::<Stale>() { 1 } else { 2 }),
    }
}

fn answer(query: Query, out: &mut Out) -> Result<QueryStatus> {
    let outcome = match query {
        Query::Show(query) => query.run(out),
        Query::Lookup(query) => query.run(out),
        Query::Profile(query) => query.run(out),
        Query::Verify(query) => query.run(out),
        Query::Diff(query) => query.run(out),
        Query::Calls(query) => query.records.print(out, &query),
        Query::Blocks(query) => query.records.print(out, &query),
        Query::Fixups(query) => query.records.print(out, &query),
        Query::Returns(query) => query.run(out),
        Query::Shuffle(query) => query.run(out),
        Query::Movable(query) => query.run(out),
        Query::Disasm(query) => query.run(out),
        Query::Export(query) => query.run(out),
    }?;
    out.flush()?;
    Ok(outcome)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn write_json_line(out: &mut Out, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// One row a line.
fn write_json_array<T: Sync, Row: serde::Serialize>(
    out: &mut Out,
    items: &[T],
    row: impl Fn(&T) -> Row + Sync,
) -> io::Result<()> {
    write_json_rows(out, items, |item, page| Ok(serde_json::to_writer(page, &row(item))?))
}

/// The same, where `append` adds a row's text to a page.
fn write_json_rows<T: Sync>(
    out: &mut Out,
    items: &[T],
    append: impl Fn(&T, &mut Vec<u8>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let tasks: Vec<&[T]> = items.chunks(table::ROWS_PER_TASK).collect();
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
