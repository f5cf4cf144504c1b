//! Joins batches into whole tables, all but that of the blocks.

use std::ops::Range;

use object::elf::Machine;
use rayon::prelude::*;

use super::analysis::Analysis;
use super::batch::{RowBatch, Rows};
use super::names::{NameNumber, SharedNames, Texts};
use crate::arch;
use crate::format::{Address, Image};
use crate::map::{Alias, Call, Document, Function, Mark, Placed, Span, Strings, Text};

const UNDECODED: &str = "it may run, but does not decode as this CPU's instructions";

/// `batches` are in the order of their addresses. `symbol` gives the name for each number that they share.
pub fn assemble<'n>(
    batches: Vec<RowBatch>,
    shared: &SharedNames,
    machine: Machine,
    symbol: impl Fn(usize) -> &'n [u8] + Sync,
    strings: &mut Strings,
) -> Analysis {
    shared.store_beside(machine, symbol, strings, |texts, strings| join(batches, texts, strings))
}

/// `shared` has the texts of the names that the batches share.
fn join(batches: Vec<RowBatch>, shared: &[Text], strings: &mut Strings) -> Analysis {
    let texts: Vec<Texts> = batches.iter().map(|batch| batch.names.store(shared, strings)).collect();
    let mut all: Vec<Rows> = batches.into_iter().map(|batch| batch.rows).collect();
    let mut analysis = Analysis::default();
    let document = &mut analysis.document;
    document.functions = sorted(functions(&mut all, &texts), |function| function.address).into();
    document.set_aliases(all.iter().zip(&texts).flat_map(|(rows, texts)| aliases(rows, texts)).collect());

    document.sections.to_mut().reserve(all.iter().map(|rows| rows.sections.len()).sum());
    for (rows, texts) in all.iter().zip(&texts) {
        add_small_tables(rows, texts, document, strings);
        analysis.table_entries.extend(&rows.table_entries);
        analysis.selected.extend(selected_marks(rows, texts, strings));
    }
    sort_small_tables(document);

    let document = &analysis.document;
    all.par_iter_mut().zip(texts).for_each(|(rows, texts)| fill_in(rows, &texts, document));
    analysis.taken = take(&mut all, |rows| &mut rows.taken);
    analysis.chunks.calls = in_order(take(&mut all, |rows| &mut rows.calls), |call| call.address);
    analysis.chunks.fixups = in_order(take(&mut all, |rows| &mut rows.fixups), |fixup| fixup.address);
    analysis.function_drafts = all.into_iter().map(|rows| rows.functions).collect();
    analysis
}

/// Names each function. A nameless one that the section before it runs into is the rest of that section's last
/// function, as crtn.o holds the rest of the `_init` that crti.o starts.
fn functions(all: &mut [Rows], texts: &[Texts]) -> Vec<Function> {
    let mut functions: Vec<Function> = Vec::with_capacity(all.iter().map(|rows| rows.functions.len()).sum());
    let mut runs_into = None;
    for (rows, texts) in all.iter_mut().zip(texts) {
        for draft in &mut rows.functions {
            match functions.last_mut() {
                Some(last) if draft.is_nameless && runs_into == Some(draft.row.address) => {
                    draft.row.name = last.name;
                    last.size = (draft.row.address + draft.row.size).since(last.address);
                }
                _ => {
                    draft.row.name = texts.of(draft.name);
                    functions.push(draft.row);
                }
            }
            runs_into = draft.runs_into;
        }
    }
    functions
}

fn aliases(rows: &Rows, texts: &Texts) -> impl Iterator<Item = Alias> {
    rows.aliases.iter().map(|(function, name)| {
        let function = rows.functions[*function].row;
        Alias { address: function.address, function: function.name, name: texts.of(*name) }
    })
}

fn add_small_tables(rows: &Rows, texts: &Texts, document: &mut Document, strings: &mut Strings) {
    for draft in &rows.sections {
        let row = Placed { object: texts.of(draft.object), section: texts.of(draft.section), ..draft.row };
        document.sections.to_mut().push(row);
    }
    for range in &rows.data {
        document.data.to_mut().push(span(range, Text::default()));
    }
    for range in &rows.undecoded {
        document.uncovered.to_mut().push(span(range, strings.intern(UNDECODED)));
    }
    document.coverage.code += rows.coverage.code;
    document.coverage.data += rows.coverage.data;
    document.coverage.padding += rows.coverage.padding;
}

pub fn sort_small_tables(document: &mut Document) {
    document.data.to_mut().sort_by_key(|span| span.address);
    document.uncovered.to_mut().sort_by_key(|span| span.address);
}

fn selected_marks(rows: &Rows, texts: &Texts, strings: &mut Strings) -> impl Iterator<Item = Mark> {
    rows.marks.iter().map(move |draft| Mark {
        name: texts.of(draft.name),
        function: texts.of(draft.function),
        object: texts.of(draft.object),
        section: texts.of(draft.section),
        instruction: texts.of(draft.instruction),
        origin: strings.intern("select"),
        ..draft.row
    })
}

/// Gives the calls and the fixups their texts.
fn fill_in(rows: &mut Rows, texts: &Texts, document: &Document) {
    for function in &rows.functions {
        for call in &mut rows.calls[function.calls.clone()] {
            call.function = function.row.name;
        }
    }
    for call in &mut rows.calls {
        let has_no_callee = call.callee == NameNumber::default().as_stand_in();
        texts.replace(&mut call.callee);
        // Only decoding finds a function with no symbol, and that may have been another batch's work.
        if has_no_callee
            && !call.has(Call::INDIRECT)
            && let Some(function) = document.function_at(call.target)
        {
            call.callee = function.name;
        }
    }
    for fixup in &mut rows.fixups {
        texts.replace(&mut fixup.symbol);
        texts.replace(&mut fixup.kind);
    }
}

pub fn span(range: &Range<Address>, text: Text) -> Span {
    Span::new(range.start, range.end.since(range.start), text)
}

fn take<T>(all: &mut [Rows], table: fn(&mut Rows) -> &mut Vec<T>) -> Vec<Vec<T>> {
    all.iter_mut().map(|rows| std::mem::take(table(rows))).filter(|chunk| !chunk.is_empty()).collect()
}

/// The chunks, in address order. Each is sorted, and few overlap: those of overlays, and the linker's own fixups.
pub fn in_order<T: Send>(mut chunks: Vec<Vec<T>>, address: fn(&T) -> Address) -> Vec<Vec<T>> {
    chunks.sort_by_key(|chunk| chunk.first().map(address));
    let mut groups: Vec<Vec<Vec<T>>> = Vec::with_capacity(chunks.len());
    let mut end = None;
    for chunk in chunks {
        let overlaps = chunk.first().map(address) < end;
        end = end.max(chunk.last().map(address));
        match groups.last_mut() {
            Some(group) if overlaps => group.push(chunk),
            _ => groups.push(vec![chunk]),
        }
    }
    let joined = groups.into_par_iter().map(|mut group| match group.len() {
        1 => group.remove(0),
        _ => sorted(group.into_iter().flatten().collect(), address),
    });
    joined.collect()
}

fn sorted<T: Send>(mut rows: Vec<T>, address: fn(&T) -> Address) -> Vec<T> {
    if !rows.is_sorted_by_key(address) {
        rows.par_sort_by_key(address);
    }
    rows
}

/// The tables of a CPU without a decoder: all of its code is uncovered.
pub fn undecodable(image: &Image, strings: &mut Strings) -> Analysis {
    let reason = strings.intern(format!("ldmark cannot decode {}", arch::name(&image.file)));
    let mut analysis = Analysis::default();
    analysis.document.uncovered = image.code_sections().map(|(_, section)| span(&section.range(), reason)).collect();
    sort_small_tables(&mut analysis.document);
    analysis
}

impl Analysis {
    /// A whole map, for a query to read.
    pub(super) fn into_document(mut self, strings: Strings) -> anyhow::Result<Document<'static>> {
        self.chunks.move_into(&mut self.document);
        self.document.strings = strings.finish()?.into();
        self.document.set_marks(self.selected);
        Ok(self.document)
    }
}
