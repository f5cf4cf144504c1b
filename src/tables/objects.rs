//! The tables of objects that have not been linked.
//!
//! The addresses in them are made up. The `sections` table lists every loaded section, data included, and so turns
//! each address back into a section and an offset.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::batch::{RowBatch, SectionDraft};
use super::blocks::BlockDrafts;
use super::names::SharedNames;
use super::{assemble, marks};
use crate::arch;
use crate::code::sources::{FIRST_OBJECT_ADDRESS, ObjectSource};
use crate::code::{Model, end_blocks_at_calls_that_never_return};
use crate::format::Address;
use crate::inputs::Object;
use crate::map::{Document, Output, Placed, Strings, Tables, readable};
use crate::scan::Wanted;
use crate::scan::unlinked::NamedObject;

/// A map with `tables` and marks. Each object comes with its name, and `path` is the file that holds them.
pub fn of_objects(path: &Path, objects: &[NamedObject], tables: Tables, wanted: &Wanted) -> Result<Document<'static>> {
    let NamedObject { object: first, .. } =
        objects.first().with_context(|| format!("{}: it holds no objects", path.display()))?;
    let mut sources = Vec::new();
    let mut start = FIRST_OBJECT_ADDRESS;
    for NamedObject { name, object, .. } in objects {
        let source = source_of(object, start, tables).with_context(|| readable(name).into_owned())?;
        start = source.end();
        sources.push((&name[..], source));
    }

    let shared = SharedNames::new(0);
    let batches = sources
        .par_iter()
        .map(|(name, source)| batch(name, source, tables, &shared).with_context(|| readable(name).into_owned()));
    let mut batches: Vec<RowBatch> = batches.collect::<Result<_>>()?;
    let blocks = BlockDrafts::take_from(&mut batches);
    let mut strings = Strings::default();
    let mut analysis = assemble::assemble(batches, &shared, first.file.machine(), |_| b"", &mut strings);
    analysis.add_blocks(blocks);
    analysis.add_table_entries(&first.file, &mut strings);

    for (name, source) in &sources {
        let sites = wanted.sites(source.object()).with_context(|| readable(name).into_owned())?;
        analysis.selected.extend(marks::of_object(name, source, &sites, &mut analysis.chunks, &mut strings));
    }
    analysis.document.tables = Tables(tables.0 | Tables::MARKS.0);
    analysis.document.output = Output {
        path: strings.intern(path.as_os_str().as_bytes()),
        arch: strings.intern(arch::name(&first.file)),
        kind: strings.intern("object"),
        ..Output::default()
    };
    analysis.into_document(strings)
}

fn source_of<'a>(object: &'a Object<'a>, start: Address, tables: Tables) -> Result<ObjectSource<'a>> {
    if tables.has_analysis() {
        object.file.require_code_model("calls, blocks and fixups")?;
    }
    ensure!(
        object.arch.decoder().is_some() || !tables.has_analysis(),
        "ldmark cannot decode {}",
        arch::name(&object.file)
    );
    let mut source = ObjectSource::new(object, start)?;
    if tables.has(Tables::BLOCKS) {
        // Decoded blocks stand in for a block address map that cannot be read, and their `origin` says so.
        let _ = source.use_compiler_blocks();
    }
    Ok(source)
}

fn batch<'n>(name: &[u8], source: &ObjectSource, tables: Tables, shared: &'n SharedNames) -> Result<RowBatch<'n>> {
    let object = source.object();
    let regions = if tables.has_analysis() { source.regions()? } else { Vec::new() };
    let models = Model::together(source, regions);
    let jump_tables = Model::all_jump_tables(&models);
    let mut models = models.iter().peekable();
    let mut batch = RowBatch::new(tables, shared, 0);
    for (range, section) in source.sections() {
        let flags = object.file.section(*section).map_or(0, |header| Placed::alignment_flags(header.align));
        let draft = SectionDraft {
            row: Placed { address: range.start, size: range.end.since(range.start), flags, ..Placed::default() },
            object: batch.names.of_text(name),
            section: batch.names.of_text(object.section_name(*section)),
        };
        batch.rows.sections.push(draft);
        if let Some(model) = models.next_if(|model| model.region.section == *section) {
            batch.add_code(model);
        } else if tables.has(Tables::FIXUPS) {
            batch.add_fixups(source, &source.data_references(*section, &jump_tables)?);
        }
    }
    if tables.has(Tables::BLOCKS) {
        end_blocks_at_calls_that_never_return(vec![&mut batch.rows.graph], source);
    }
    Ok(batch.finish())
}
