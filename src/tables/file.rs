//! The tables of a linked file, worked out after the link from what the file still holds.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::assemble::{self, span};
use super::batch::RowBatch;
use super::blocks::BlockDrafts;
use super::names::SharedNames;
use crate::arch;
use crate::code::sources::LinkedSource;
use crate::code::{Model, Name, SideEntries, Source};
use crate::format::{Image, SymbolIndex};
use crate::map::{Alias, Document, Function, Output, Placed, Strings, Tables, identity};

/// A map with `tables`, and no marks. `map` is the file's own, if it has one, and adds names and input sections.
pub fn of_linked_file(path: &Path, image: &Image, map: Option<&Document>, tables: Tables) -> Result<Document<'static>> {
    image.file.require_code_model("calls, blocks and fixups")?;
    ensure!(arch::of(&image.file).decoder().is_some(), "ldmark cannot decode {}", arch::name(&image.file));
    ensure!(!image.is_debug_file(), "a separate debug file has no machine code; name the linked file");
    let source = LinkedSource::new(image, map)?;
    let shared = SharedNames::new(source.symbol_count());
    let (stubs, regions): (Vec<_>, Vec<_>) =
        source.regions().into_iter().partition(|region| source.is_plt(region.section));
    let mut batches: Vec<RowBatch> = if tables.has(Tables::BLOCKS) {
        Model::together(&source, regions).into_par_iter().map(|model| batch(&model, tables, &shared)).collect()
    } else if tables.has(Tables::FIXUPS) {
        let side_entries = SideEntries::of(&source, regions.par_iter().cloned());
        regions
            .into_par_iter()
            .map(|region| batch(&Model::alone(&source, region, &side_entries), tables, &shared))
            .collect()
    } else {
        // One model at a time stays in the cache.
        regions.into_par_iter().map(|region| batch(&Model::for_calls(&source, region), tables, &shared)).collect()
    };
    let mut blocks = BlockDrafts::take_from(&mut batches);
    blocks.end_at_calls_that_never_return(&source);

    let mut strings = Strings::default();
    let symbols = source.file();
    let name_of = |number: usize| match symbols.symbol(SymbolIndex(number as u32)) {
        Some(symbol) => symbols.symbol_name(&symbol),
        None => b"",
    };
    let mut analysis = assemble::assemble(batches, &shared, symbols.machine(), name_of, &mut strings);
    analysis.add_blocks(blocks);

    if tables.has(Tables::FIXUPS) {
        analysis.add_fixups(&image.file, source.linker_references(), &mut strings);
        analysis.add_table_entries(&image.file, &mut strings);
        analysis.flag_taken_functions(&image.file);
    }

    let document = &mut analysis.document;
    document.tables = tables;
    document.coverage.stubs = stubs.iter().map(|region| region.code.bytes.len() as u64).sum();
    describe_output(path, image, document, &mut strings);
    if let Some(map) = map {
        for placed in map.sections.iter() {
            let object = strings.intern(map.bytes(placed.object));
            let section = strings.intern(map.bytes(placed.section));
            document.sections.to_mut().push(Placed { object, section, ..*placed });
        }
    }
    analysis.into_document(strings)
}

/// A map of nothing but functions, which takes no decoding. The PLT's entries are among them, as `NAME@plt`.
pub fn functions_of_linked_file(image: &Image, map: Option<&Document>) -> Result<Document<'static>> {
    image.file.require_code_model("functions")?;
    let source = LinkedSource::new(image, map)?;
    let mut strings = Strings::default();
    let mut functions = Vec::new();
    let mut aliases = Vec::new();
    for function in source.declared_functions() {
        let name = match function.name {
            Name::Stub(callee) => strings.push(&[callee, b"@plt"].concat()),
            name => strings.push(&source.text(name)),
        };
        let size = function.range.end.since(function.range.start);
        for alias in source.aliases(function.range.start, function.name) {
            aliases.push(Alias {
                address: function.range.start,
                function: name,
                name: strings.push(&source.text(alias)),
            });
        }
        functions.push(Function { address: function.range.start, size, name, flags: 0 });
    }
    functions.sort_by_key(|function| function.address);
    let mut document =
        Document { functions: functions.into(), strings: strings.finish()?.into(), ..Document::default() };
    document.set_aliases(aliases);
    Ok(document)
}

fn batch<'n>(model: &Model, tables: Tables, shared: &'n SharedNames) -> RowBatch<'n> {
    let mut batch = RowBatch::new(tables, shared, model.region.code.bytes.len() as u64);
    batch.add_code(model);
    batch.finish()
}

/// Fills in what a map says about its file, but for the build ID and the linker.
pub fn describe_output(path: &Path, image: &Image, document: &mut Document, strings: &mut Strings) {
    let mut code = Vec::new();
    for (_, section) in image.code_sections() {
        code.push(span(&section.range(), strings.intern(image.file.section_name(section))));
    }
    code.sort_by_key(|span| span.address);
    document.code = code.into();
    document.output = Output {
        path: strings.intern(path.as_os_str().as_bytes()),
        arch: strings.intern(arch::name(&image.file)),
        kind: strings.intern(image.kind()),
        code_hash: strings.intern(identity::code_hash(image)),
        ..Output::default()
    };
}
