//! From JSON rows back to records.

use std::borrow::Cow;

use super::rows::{BlockRow, CallRow, FixupRow, FunctionRow, Hex, MarkRow, OutputRow, PlacedRow, SpanRow};
use crate::format::{Address, FileOffset};
use crate::map::{Alias, Block, Call, Encoding, Fixup, Function, Mark, Origin, Output, Part, Placed, Span, Strings};

fn flag_if<T: Default>(is_set: bool, flag: T) -> T {
    if is_set { flag } else { T::default() }
}

/// A record stores an absent number as 0, and says by a flag that it is absent.
fn stored(number: Option<Hex>) -> u64 {
    number.unwrap_or_default().0
}

impl OutputRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Output {
        Output {
            path: strings.intern(&*self.path),
            arch: strings.intern(&*self.arch),
            kind: strings.intern(&*self.kind),
            build_id: strings.intern(&*self.build_id),
            code_hash: strings.intern(&*self.code_hash),
            linker: strings.intern(&*self.linker),
        }
    }
}

impl MarkRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Mark {
        Mark {
            address: Address(stored(self.address)),
            end: Address(stored(self.end)),
            file_offset: FileOffset(stored(self.file_offset)),
            load_address: Address(stored(self.load_address)),
            offset: stored(self.offset),
            value: stored(self.value),
            name: strings.intern(&*self.name),
            function: strings.intern(&*self.function),
            object: strings.intern(&*self.object),
            section: strings.intern(&*self.section),
            note: strings.intern(&*self.note),
            source: strings.intern(&*self.source),
            reason: strings.intern(&*self.reason),
            instruction: strings.intern(&*self.instruction),
            origin: strings.intern(&*self.origin),
            size: self.size,
            status: self.status as u8,
            flags: flag_if(self.folded, Mark::FOLDED)
                | flag_if(self.thumb, Mark::THUMB)
                | flag_if(self.end.is_some(), Mark::HAS_END)
                | flag_if(self.value.is_some(), Mark::HAS_VALUE)
                | flag_if(self.file_offset.is_some(), Mark::HAS_FILE_OFFSET)
                | flag_if(self.load_address.is_some(), Mark::HAS_LOAD_ADDRESS)
                | flag_if(self.offset.is_some(), Mark::HAS_OFFSET),
        }
    }
}

impl CallRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Call {
        Call {
            address: Address(self.address.0),
            target: Address(stored(self.target)),
            function: strings.intern(&*self.function),
            callee: strings.intern(&*self.callee),
            class: strings.intern(&*self.class),
            slot: self.slot.unwrap_or(0),
            size: self.size,
            flags: flag_if(self.kind == "indirect", Call::INDIRECT)
                | flag_if(self.tail, Call::TAIL)
                | flag_if(self.dispatch == "virtual", Call::VIRTUAL)
                | flag_if(self.dispatch == "likely-virtual", Call::LIKELY_VIRTUAL)
                | flag_if(self.slot.is_some(), Call::HAS_SLOT),
        }
    }
}

impl BlockRow<'_> {
    pub fn record(&self, strings: &mut Strings, successors: &mut Vec<Address>) -> Block {
        let first_successor = successors.len() as u32;
        successors.extend(self.successors.iter().map(|hex| Address(hex.0)));
        Block {
            address: Address(self.address.0),
            size: self.size,
            fixups: self.fixups,
            function: strings.intern(&*self.function),
            id: self.id.unwrap_or(Block::DECODED),
            first_successor,
            successor_count: self.successors.len() as u32,
        }
    }
}

impl FixupRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Fixup {
        Fixup {
            address: Address(self.address.0),
            target: Address(stored(self.target)),
            symbol: strings.intern(&*self.symbol),
            addend: self.addend,
            kind: strings.intern(&*self.r#type),
            size: self.size,
            encoding: Encoding::from_name(&self.encoding) as u8,
            part: Part::from_name(&self.part) as u8,
            flags: flag_if(self.pc_relative, Fixup::PC_RELATIVE)
                | flag_if(self.target.is_some(), Fixup::HAS_TARGET)
                | Origin::from_name(&self.origin).flag()
                | flag_if(self.relaxed, Fixup::RELAXED)
                | flag_if(self.via_got, Fixup::VIA_GOT),
        }
    }
}

impl FunctionRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Function {
        let flags = flag_if(self.thumb, Function::THUMB) | flag_if(self.address_taken, Function::ADDRESS_TAKEN);
        Function { address: Address(self.address.0), size: self.size, name: strings.intern(&*self.name), flags }
    }

    pub fn alias_records(&self, strings: &mut Strings) -> Vec<Alias> {
        let address = Address(self.address.0);
        let alias =
            |name: &Cow<str>| Alias { address, function: strings.intern(&*self.name), name: strings.intern(&**name) };
        self.aliases.iter().map(alias).collect()
    }
}

impl PlacedRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Placed {
        let object = strings.intern(&*self.object);
        let section = strings.intern(&*self.section);
        let flags = flag_if(self.one_of_copies, Placed::ONE_OF_COPIES) | self.align.map_or(0, Placed::alignment_flags);
        Placed { address: Address(self.address.0), size: self.size, object, section, flags }
    }
}

impl SpanRow<'_> {
    pub fn record(&self, strings: &mut Strings) -> Span {
        let text = if self.reason.is_empty() { &self.section } else { &self.reason };
        Span::new(Address(self.address.0), self.size, strings.intern(&**text))
    }
}
