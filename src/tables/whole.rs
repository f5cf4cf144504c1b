//! What only the whole tables show: the fixups that lie outside every batch, and whose address is taken.

use rayon::prelude::*;

use super::analysis::Analysis;
use super::assemble::in_order;
use super::batch::fixup_row;
use crate::arch::{self, Encoding};
use crate::code::{LinkerTable, ReferenceOrigin, UnnamedReference};
use crate::format::{Address, Binary};
use crate::map::{Fixup, Function, Strings, Text};

/// What decides a fixup's `type`.
type FixupType = (ReferenceOrigin, Encoding);

impl Analysis {
    pub(super) fn has_fixup_at(&self, field: Address) -> bool {
        self.fixups_from(field).first().is_some_and(|fixup| fixup.address == field)
    }

    /// From `address` to the end of their chunk.
    pub(super) fn fixups_from(&self, address: Address) -> &[Fixup] {
        let chunks = &self.chunks.fixups;
        let earlier = chunks.partition_point(|chunk| chunk.last().is_some_and(|last| last.address < address));
        let Some(chunk) = chunks.get(earlier) else { return &[] };
        &chunk[chunk.partition_point(|fixup| fixup.address < address)..]
    }

    /// Adds the entries of jump tables that the batches have found, if their fields have no fixup yet.
    pub(super) fn add_table_entries(&mut self, file: &Binary, strings: &mut Strings) {
        let entries = std::mem::take(&mut self.table_entries);
        self.add_fixups(file, entries, strings);
    }

    /// Adds the `references` whose fields have no fixup yet. Each is named after the function that it leads into.
    pub(super) fn add_fixups(&mut self, file: &Binary, mut references: Vec<UnnamedReference>, strings: &mut Strings) {
        if references.is_empty() {
            return;
        }
        if !references.is_sorted_by(|one, next| one.field < next.field) {
            references.par_sort_by_key(|reference| reference.field);
            references.dedup_by_key(|reference| reference.field);
        }
        let mut kinds: Vec<(FixupType, Text)> = Vec::new();
        for reference in &references {
            let kind = (reference.origin, reference.encoding);
            if kinds.iter().rev().all(|(known, _)| *known != kind) {
                kinds.push((kind, strings.intern(kind_name(file, reference))));
            }
        }
        let parts = self.cut_at_chunks(&references);
        let taken =
            parts.par_iter().with_max_len(8).map(|references| references.iter().filter_map(taken_address).collect());
        self.taken.par_extend(taken);
        let chunks = parts.into_par_iter().with_max_len(8).map(|references| self.new_rows(references, &kinds));
        let mut chunks: Vec<_> = chunks.filter(|chunk| !chunk.is_empty()).collect();
        chunks.append(&mut self.chunks.fixups);
        self.chunks.fixups = in_order(chunks, |fixup| fixup.address);
    }

    /// Cuts sorted references wherever a chunk of the fixups starts. A part that reached across chunks would have to be
    /// merged with all of them.
    fn cut_at_chunks<'r>(&self, mut references: &'r [UnnamedReference]) -> Vec<&'r [UnnamedReference]> {
        const ROWS_PER_CHUNK: usize = 4096;
        let mut parts = Vec::new();
        for first in self.chunks.fixups.iter().filter_map(|chunk| chunk.first()) {
            let (before, rest) =
                references.split_at(references.partition_point(|reference| reference.field < first.address));
            parts.extend(before.chunks(ROWS_PER_CHUNK));
            references = rest;
        }
        parts.extend(references.chunks(ROWS_PER_CHUNK));
        parts
    }

    /// The rows of the `references` whose fields have none yet. They are sorted, and reach into one chunk at most.
    fn new_rows(&self, references: &[UnnamedReference], kinds: &[(FixupType, Text)]) -> Vec<Fixup> {
        let mut known = references.first().map_or(&[][..], |first| self.fixups_from(first.field));
        let mut rows = Vec::with_capacity(references.len());
        let mut functions = &self.document.functions[..0];
        for reference in references {
            known = &known[known.iter().take_while(|fixup| fixup.address < reference.field).count()..];
            if known.first().is_some_and(|fixup| fixup.address == reference.field) {
                continue;
            }
            let mut row = fixup_row(&(*reference).into());
            if let Some((_, name)) = kinds.iter().find(|(kind, _)| *kind == (reference.origin, reference.encoding)) {
                row.kind = *name;
            }
            functions = self.functions_from(reference.target, functions);
            if let Some(function) = functions.first().filter(|it| reference.target.since(it.address) < it.size) {
                row.symbol = function.name;
                row.addend = row.target.since(function.address) as i32;
            }
            rows.push(row);
        }
        rows
    }

    /// The functions from the last one that starts at or before `address`. Unwind tables lead to one function after the
    /// other, and a jump table stays in one, so the `previous` answer mostly saves the search.
    fn functions_from<'f>(&'f self, address: Address, previous: &'f [Function]) -> &'f [Function] {
        let all = &self.document.functions;
        let near = previous.windows(2).take(2).position(|two| (two[0].address..two[1].address).contains(&address));
        match near {
            Some(step) => &previous[step..],
            None => &all[all.partition_point(|function| function.address <= address).saturating_sub(1)..],
        }
    }

    /// Comes after the last fixup was added.
    pub(super) fn flag_taken_functions(&mut self, file: &Binary) {
        let arch = arch::of(file);
        let functions = &self.document.functions;
        let (Some(first), Some(last)) = (functions.first(), functions.last()) else { return };
        let starts = first.address..=last.address;
        self.taken.par_iter_mut().for_each(|targets| {
            targets.retain_mut(|target| {
                *target = arch.code_address(*target);
                starts.contains(target)
            });
        });
        let mut taken = self.taken.concat();
        taken.par_sort_unstable();
        let mut later = taken.iter().peekable();
        for function in self.document.functions.to_mut() {
            while later.next_if(|target| **target < function.address).is_some() {}
            if later.peek() == Some(&&function.address) {
                function.flags |= Function::ADDRESS_TAKEN;
            }
        }
    }
}

/// The unwinder and a function's own jump tables hand no address to the program.
fn taken_address(reference: &UnnamedReference) -> Option<Address> {
    match reference.origin {
        ReferenceOrigin::Linker(LinkerTable::Unwind | LinkerTable::UnwindIndex) | ReferenceOrigin::Assembler => None,
        _ => Some(reference.target),
    }
}

fn kind_name(file: &Binary, reference: &UnnamedReference) -> String {
    match reference.origin {
        ReferenceOrigin::Relocation(kind) | ReferenceOrigin::Dynamic(kind) => {
            arch::relocation_name(file.machine(), kind)
        }
        ReferenceOrigin::Linker(table) => table.name().into(),
        ReferenceOrigin::Recorded | ReferenceOrigin::Assembler | ReferenceOrigin::Unknown => {
            reference.encoding.name().into()
        }
    }
}
