//! The rows of some neighbouring code. Their names are only numbers: beside a draft's row, or in place of a call's or a
//! fixup's texts.

use std::ops::Range;

use super::names::{BatchNames, NameNumber, SharedNames};
use crate::arch::InstructionSet;
use crate::code::{self, CallKind, Graph, Model, Name, Reference, ReferenceOrigin, Source, UnnamedReference};
use crate::format::{Address, SymbolIndex};
use crate::map::{self, Call, Coverage, Fixup, Function, Mark, Placed, Tables, Text};

pub struct SectionDraft {
    pub row: Placed,
    pub object: NameNumber,
    pub section: NameNumber,
}

pub struct FunctionDraft {
    pub row: Function,
    pub name: NameNumber,
    /// Its part of the batch's calls.
    pub calls: Range<usize>,
    /// No symbol names it.
    pub is_nameless: bool,
    /// Where control goes when it runs off the end of the function's section.
    pub runs_into: Option<Address>,
}

pub struct MarkDraft {
    pub row: Mark,
    pub name: NameNumber,
    pub function: NameNumber,
    pub object: NameNumber,
    pub section: NameNumber,
    pub instruction: NameNumber,
}

/// The lists of rows are sorted by address.
#[derive(Default)]
pub struct Rows {
    pub sections: Vec<SectionDraft>,
    pub functions: Vec<FunctionDraft>,
    /// Each with the place of its function among `functions`.
    pub aliases: Vec<(usize, NameNumber)>,
    pub marks: Vec<MarkDraft>,
    pub calls: Vec<Call>,
    /// It has the same functions, or none.
    pub graph: Graph,
    pub fixups: Vec<Fixup>,
    /// The addresses that fixups give to the program, in no order.
    pub taken: Vec<Address>,
    /// Entries of jump tables, which may lie anywhere.
    pub table_entries: Vec<UnnamedReference>,
    pub data: Vec<Range<Address>>,
    pub undecoded: Vec<Range<Address>>,
    pub coverage: Coverage,
}

pub struct RowBatch<'n> {
    tables: Tables,
    pub rows: Rows,
    pub names: BatchNames<'n>,
    /// Its room serves one model after the other.
    fields: Vec<Address>,
}

impl<'n> RowBatch<'n> {
    /// With room for the rows that `code_size` bytes of compiled code usually have.
    pub fn new(tables: Tables, shared: &'n SharedNames, code_size: u64) -> RowBatch<'n> {
        let mut rows = Rows::default();
        let code_size = code_size as usize;
        if tables.has(Tables::CALLS) {
            rows.calls.reserve(code_size / 24);
        }
        if tables.has(Tables::BLOCKS) {
            rows.graph = Graph::with_room_for(code_size);
        }
        if tables.has(Tables::FIXUPS) {
            rows.fixups.reserve(code_size / 10);
        }
        RowBatch { tables, rows, names: BatchNames::new(shared), fields: Vec::new() }
    }

    /// Gives back the room that was not needed. Shrinking in place would keep most of it.
    pub fn finish(mut self) -> RowBatch<'n> {
        let rows = &mut self.rows;
        rows.calls = rows.calls.to_vec();
        rows.graph.shrink();
        rows.fixups = rows.fixups.to_vec();
        RowBatch { fields: Vec::new(), ..self }
    }

    pub fn add_code(&mut self, model: &Model) {
        for function in &model.functions {
            self.add_function(model.source, function);
            if self.tables.has(Tables::CALLS) {
                model.for_each_call(function, |call| self.add_call(model.source, &call));
            }
            if let Some(draft) = self.rows.functions.last_mut() {
                draft.calls.end = self.rows.calls.len();
            }
        }
        if model.region.next.is_some()
            && let (Some(last), Some(draft)) = (model.functions.last(), self.rows.functions.last_mut())
        {
            draft.runs_into = model.runs_into(last);
        }
        let mut fields = std::mem::take(&mut self.fields);
        fields.clear();
        let wants_fixups = self.tables.has(Tables::FIXUPS);
        if wants_fixups || self.tables.has(Tables::BLOCKS) {
            let mut last_name = None;
            model.for_each_reference(
                #[inline(always)]
                |reference| {
                    fields.push(reference.field);
                    if wants_fixups {
                        self.add_fixup(model.source, reference, &mut last_name);
                    }
                },
            );
        }
        if wants_fixups {
            self.rows.table_entries.append(&mut model.table_entries());
        }
        if self.tables.has(Tables::BLOCKS) {
            model.add_blocks(&fields, &mut self.rows.graph);
        }
        self.fields = fields;
        self.add_coverage(model);
    }

    /// A function alone, with no calls or blocks.
    pub fn add_function(&mut self, source: &dyn Source, function: &code::FunctionBounds) {
        let flags = if function.set == InstructionSet::Alternate { Function::THUMB } else { 0 };
        let Range { start, end } = function.range;
        for alias in source.aliases(start, function.name) {
            self.rows.aliases.push((self.rows.functions.len(), self.names.of(source, alias)));
        }
        self.rows.functions.push(FunctionDraft {
            row: Function { address: start, size: end.since(start), name: Text::default(), flags },
            name: self.names.of(source, function.name),
            calls: self.rows.calls.len()..self.rows.calls.len(),
            is_nameless: matches!(function.name, Name::Unnamed(_)),
            runs_into: None,
        });
    }

    #[inline]
    fn add_call(&mut self, source: &dyn Source, call: &code::CallSite) {
        let mut row = Call { address: call.address, size: call.size, ..Call::default() };
        match call.dispatch {
            CallKind::Direct(target) => row.target = target,
            CallKind::Indirect => row.flags = Call::INDIRECT,
            CallKind::LikelyVirtual { slot } => {
                row.slot = slot;
                row.flags = Call::INDIRECT | Call::LIKELY_VIRTUAL | Call::HAS_SLOT;
            }
        }
        if call.is_tail {
            row.flags |= Call::TAIL;
        }
        if let Some(callee) = call.callee {
            row.callee = self.names.of(source, callee).as_stand_in();
        }
        self.rows.calls.push(row);
    }

    pub fn add_fixups(&mut self, source: &dyn Source, references: &[Reference]) {
        let mut last_name = None;
        for reference in references {
            self.add_fixup(source, reference, &mut last_name);
        }
    }

    /// Most references have the symbol of the one before, as a function's branches all have the function's.
    #[inline(always)]
    fn add_fixup(&mut self, source: &dyn Source, reference: &Reference, last: &mut Option<(SymbolIndex, NameNumber)>) {
        let symbol = match (reference.symbolic.map(|symbolic| symbolic.name), *last) {
            (None, _) => NameNumber::default(),
            (Some(Name::Symbol(symbol)), Some((known, number))) if symbol == known => number,
            (Some(name @ Name::Symbol(symbol)), _) => last.insert((symbol, self.names.of(source, name))).1,
            (Some(name), _) => self.names.of(source, name),
        };
        let kind = match reference.origin {
            ReferenceOrigin::Relocation(kind) | ReferenceOrigin::Dynamic(kind) => self.names.shared.relocation(kind),
            ReferenceOrigin::Linker(table) => self.names.of_text(table.name().as_bytes()),
            ReferenceOrigin::Assembler | ReferenceOrigin::Recorded | ReferenceOrigin::Unknown => {
                self.names.shared.encoding(reference.encoding)
            }
        };
        self.rows.fixups.push(Fixup { symbol: symbol.as_stand_in(), kind: kind.as_stand_in(), ..fixup_row(reference) });
        if !reference.is_branch
            && let Some(target) = reference.target
        {
            self.rows.taken.push(target);
        }
    }

    fn add_coverage(&mut self, model: &Model) {
        let mut other = model.padding;
        for range in &model.data {
            self.add_data(range.clone());
            other += range.end.since(range.start);
        }
        for range in &model.uncovered {
            self.rows.undecoded.push(range.clone());
            other += range.end.since(range.start);
        }
        self.rows.coverage.padding += model.padding;
        self.rows.coverage.code += (model.region.code.bytes.len() as u64).saturating_sub(other);
    }

    /// Data among the code.
    pub fn add_data(&mut self, range: Range<Address>) {
        self.rows.coverage.data += range.end.since(range.start);
        self.rows.data.push(range);
    }
}

#[inline]
fn origin_of(reference: &Reference) -> map::Origin {
    match reference.origin {
        ReferenceOrigin::Relocation(_) | ReferenceOrigin::Recorded => map::Origin::Relocation,
        ReferenceOrigin::Assembler => map::Origin::Assembler,
        ReferenceOrigin::Linker(_) | ReferenceOrigin::Dynamic(_) => map::Origin::Linker,
        ReferenceOrigin::Unknown => map::Origin::Decoded,
    }
}

/// With blank texts.
#[inline(always)]
pub fn fixup_row(reference: &Reference) -> Fixup {
    let flags = origin_of(reference).flag()
        | (u8::from(reference.pc_relative) * Fixup::PC_RELATIVE)
        | (u8::from(reference.target.is_some()) * Fixup::HAS_TARGET)
        | (u8::from(reference.relaxed) * Fixup::RELAXED)
        | (u8::from(reference.via_got) * Fixup::VIA_GOT);
    Fixup {
        address: reference.field,
        target: reference.target.unwrap_or_default(),
        addend: reference.symbolic.map_or(0, |symbolic| symbolic.addend as i32),
        size: reference.size,
        encoding: reference.encoding as u8,
        part: reference.part as u8,
        flags,
        ..Fixup::default()
    }
}
