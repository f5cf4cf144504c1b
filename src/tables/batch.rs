//! The rows of some neighbouring code. Their texts are blank, and the number of each name is kept beside its row.

use std::ops::Range;

use super::names::{NameNumber, Names, SharedNames};
use crate::arch::InstructionSet;
use crate::code::{self, Dispatch, Graph, Model, Name, Origin, Reference, Source};
use crate::elf::Address;
use crate::map::{self, Block, Call, Coverage, Fixup, Function, Mark, Placed, Tables, Text};

pub struct SectionDraft {
    pub row: Placed,
    pub object: NameNumber,
    pub section: NameNumber,
}

pub struct FunctionDraft {
    pub row: Function,
    pub name: NameNumber,
    /// Its parts of the batch's lists.
    pub calls: Range<usize>,
    pub blocks: Range<usize>,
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

#[derive(Clone, Copy)]
pub struct FixupNames {
    pub symbol: NameNumber,
    pub kind: NameNumber,
}

/// The lists of rows are sorted by address.
#[derive(Default)]
pub struct Rows {
    pub sections: Vec<SectionDraft>,
    pub functions: Vec<FunctionDraft>,
    pub marks: Vec<MarkDraft>,
    pub calls: Vec<Call>,
    /// One for each call.
    pub callees: Vec<NameNumber>,
    pub blocks: Vec<Block>,
    pub successors: Vec<Address>,
    pub open_blocks: Vec<Address>,
    pub landing_pads: Vec<Address>,
    pub fixups: Vec<Fixup>,
    /// One for each fixup.
    pub fixup_names: Vec<FixupNames>,
    /// The addresses that fixups give to the program, in no order.
    pub taken: Vec<Address>,
    /// Entries of jump tables, which may lie anywhere.
    pub table_entries: Vec<Reference<'static>>,
    pub data: Vec<Range<Address>>,
    pub undecoded: Vec<Range<Address>>,
    pub coverage: Coverage,
}

pub struct Batch<'n> {
    tables: Tables,
    pub rows: Rows,
    pub names: Names<'n>,
    graph: Graph,
}

impl<'n> Batch<'n> {
    /// With room for the rows that `code_size` bytes of compiled code usually have.
    pub fn new(tables: Tables, shared: &'n SharedNames, code_size: u64) -> Batch<'n> {
        let mut rows = Rows::default();
        let code_size = code_size as usize;
        if tables.has(Tables::CALLS) {
            rows.calls.reserve(code_size / 24);
            rows.callees.reserve(code_size / 24);
        }
        if tables.has(Tables::BLOCKS) {
            rows.blocks.reserve(code_size / 12);
            rows.successors.reserve(code_size / 8);
        }
        if tables.has(Tables::FIXUPS) {
            rows.fixups.reserve(code_size / 10);
            rows.fixup_names.reserve(code_size / 10);
        }
        Batch { tables, rows, names: Names::new(shared), graph: Graph::default() }
    }

    /// Gives back the room that was not needed. Shrinking in place would keep most of it.
    pub fn finish(mut self) -> Batch<'n> {
        let rows = &mut self.rows;
        rows.calls = rows.calls.to_vec();
        rows.callees = rows.callees.to_vec();
        rows.blocks = rows.blocks.to_vec();
        rows.successors = rows.successors.to_vec();
        rows.fixups = rows.fixups.to_vec();
        rows.fixup_names = rows.fixup_names.to_vec();
        Batch { graph: Graph::default(), ..self }
    }

    pub fn add_code(&mut self, model: &Model) {
        let first_function = self.rows.functions.len();
        for function in &model.functions {
            self.add_function(model.source, function);
            if self.tables.has(Tables::CALLS) {
                model.for_each_call(function, |call| self.add_call(model.source, &call));
            }
            if let Some(draft) = self.rows.functions.last_mut() {
                draft.calls.end = self.rows.calls.len();
            }
        }
        if let (Some(last), Some(draft)) = (model.functions.last(), self.rows.functions.last_mut()) {
            draft.runs_into = model.runs_into(last);
        }
        if self.tables.has(Tables::BLOCKS) || self.tables.has(Tables::FIXUPS) {
            let references = model.references();
            if self.tables.has(Tables::BLOCKS) {
                self.add_blocks(model, &references, first_function);
            }
            if self.tables.has(Tables::FIXUPS) {
                self.add_fixups(model.source, &references);
                self.rows.table_entries.append(&mut model.table_entries());
            }
        }
        self.add_coverage(model);
    }

    /// A function alone, with no calls or blocks.
    pub fn add_function(&mut self, source: &dyn Source, function: &code::Function) {
        let flags = if function.set == InstructionSet::Alternate { Function::THUMB } else { 0 };
        let Range { start, end } = function.range;
        self.rows.functions.push(FunctionDraft {
            row: Function { address: start, size: end.since(start), name: Text::default(), flags },
            name: self.names.of(source, function.name),
            calls: self.rows.calls.len()..self.rows.calls.len(),
            blocks: 0..0,
            is_nameless: matches!(function.name, Name::Unnamed(_)),
            runs_into: None,
        });
    }

    #[inline]
    fn add_call(&mut self, source: &dyn Source, call: &code::Call) {
        let mut row = Call { address: call.address, size: call.size, ..Call::default() };
        match call.dispatch {
            Dispatch::Direct(target) => row.target = target,
            Dispatch::Indirect => row.flags = Call::INDIRECT,
            Dispatch::LikelyVirtual { slot } => {
                row.slot = slot;
                row.flags = Call::INDIRECT | Call::LIKELY_VIRTUAL | Call::HAS_SLOT;
            }
        }
        if call.is_tail {
            row.flags |= Call::TAIL;
        }
        self.rows.calls.push(row);
        self.rows.callees.push(call.callee.map(|callee| self.names.of(source, callee)).unwrap_or_default());
    }

    fn add_blocks(&mut self, model: &Model, references: &[Reference], first_function: usize) {
        model.find_blocks(references, &mut self.graph);
        let rows = &mut self.rows;
        for block in &self.graph.blocks {
            let own = &mut rows.functions[first_function + block.function].blocks;
            if own.start == own.end {
                own.start = rows.blocks.len();
            }
            own.end = rows.blocks.len() + 1;
            rows.blocks.push(Block {
                address: block.range.start,
                size: block.range.end.since(block.range.start) as u32,
                fixups: block.reference_count,
                function: Text::default(),
                id: block.id.unwrap_or(Block::DECODED),
                first_successor: (rows.successors.len() + block.successors.start) as u32,
                successor_count: block.successors.len() as u32,
            });
            if block.is_open {
                rows.open_blocks.push(block.range.start);
            }
            if block.is_landing_pad {
                rows.landing_pads.push(block.range.start);
            }
        }
        rows.successors.extend_from_slice(&self.graph.successors);
    }

    pub fn add_fixups(&mut self, source: &dyn Source, references: &[Reference]) {
        let shared = self.names.shared;
        for reference in references {
            let symbol = reference.symbolic.map(|symbolic| self.names.of(source, symbolic.name)).unwrap_or_default();
            let kind = match reference.origin {
                Origin::Relocation(kind) | Origin::Dynamic(kind) => shared.relocation(kind),
                Origin::Recorded(kind) => self.names.of_text(kind),
                Origin::Linker(kind) => self.names.of_text(kind.as_bytes()),
                Origin::Assembler | Origin::Unknown => shared.encoding(reference.encoding),
            };
            self.rows.fixups.push(fixup_row(reference));
            self.rows.fixup_names.push(FixupNames { symbol, kind });
            if let Some(target) = reference.target
                && !reference.is_branch
            {
                self.rows.taken.push(target);
            }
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
        Origin::Relocation(_) | Origin::Recorded(_) => map::Origin::Relocation,
        Origin::Assembler => map::Origin::Assembler,
        Origin::Linker(_) | Origin::Dynamic(_) => map::Origin::Linker,
        Origin::Unknown => map::Origin::Decoded,
    }
}

/// With blank texts.
#[inline]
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
