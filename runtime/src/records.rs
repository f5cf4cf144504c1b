//! The table's records, and where their fields lie. A text that is absent reads as empty.

use core::ffi::CStr;

use crate::encoded::{Array, EncodedMap, Row};

/// One copy of a live mark.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mark<'a> {
    /// The name that the source gave it.
    pub name: &'a CStr,
    /// Where it is.
    pub address: usize,
    /// The size of the instruction at the address.
    pub size: usize,
    /// Where it ends, if it is a range.
    pub end: Option<usize>,
    /// The constant that the source gave it.
    pub value: Option<u64>,
    /// The text that the source gave it.
    pub note: &'a CStr,
    /// The symbol of the function that holds it.
    pub function: &'a CStr,
    /// The file and line, as in `main.rs:12`.
    pub source: &'a CStr,
    /// Whether identical code folding merged its function into another.
    pub folded: bool,
}

impl<'a> Mark<'a> {
    const FOLDED: u16 = 1;
    const HAS_END: u16 = 2;
    const HAS_VALUE: u16 = 4;

    pub(crate) fn read(map: EncodedMap<'a>, row: Row) -> Self {
        let record = row.fields;
        let flags = record.u16(86);
        Mark {
            name: map.text(record, 48),
            address: row.address,
            size: record.u8(84).into(),
            end: (flags & Self::HAS_END != 0).then_some(row.other_address),
            value: (flags & Self::HAS_VALUE != 0).then_some(record.u64(40)),
            note: map.text(record, 64),
            function: map.text(record, 52),
            source: map.text(record, 68),
            folded: flags & Self::FOLDED != 0,
        }
    }
}

/// How sure it is that a call is a C++ virtual call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The compiler said so.
    Virtual,
    /// The instructions have that shape.
    LikelyVirtual,
}

/// A call instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// Where it is.
    pub address: usize,
    /// Where it returns to, unless it is a tail call.
    pub return_address: Option<usize>,
    /// Where it goes, unless it is indirect. That may be a PLT entry or a thunk.
    pub target: Option<usize>,
    /// The symbol of the function that it means to call.
    pub callee: &'a CStr,
    /// The symbol of the function that holds it.
    pub function: &'a CStr,
    /// Whether it is virtual.
    pub dispatch: Option<Dispatch>,
    /// The index in the vtable.
    pub slot: Option<u16>,
    /// The class of a virtual call.
    pub class: &'a CStr,
}

impl<'a> Call<'a> {
    const INDIRECT: u8 = 1;
    const TAIL: u8 = 2;
    const VIRTUAL: u8 = 4;
    const LIKELY_VIRTUAL: u8 = 8;
    const HAS_SLOT: u8 = 16;

    pub(crate) fn read(map: EncodedMap<'a>, row: Row) -> Self {
        let record = row.fields;
        let flags = record.u8(31);
        let address = row.address;
        let end = address.wrapping_add(record.u8(30).into());
        let dispatch = if flags & Self::VIRTUAL != 0 {
            Some(Dispatch::Virtual)
        } else if flags & Self::LIKELY_VIRTUAL != 0 {
            Some(Dispatch::LikelyVirtual)
        } else {
            None
        };
        Call {
            address,
            return_address: (flags & Self::TAIL == 0).then_some(end),
            target: (flags & Self::INDIRECT == 0).then_some(row.other_address),
            callee: map.text(record, 20),
            function: map.text(record, 16),
            dispatch,
            slot: (flags & Self::HAS_SLOT != 0).then_some(record.u16(28)),
            class: map.text(record, 24),
        }
    }
}

/// A function, known by its entry. Its cold parts belong to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Function<'a> {
    /// Its entry.
    pub address: usize,
    /// The size of the part at `address`.
    pub size: usize,
    /// Its symbol.
    pub name: &'a CStr,
    /// How many parts it has, with that one.
    pub parts: usize,
    /// The size of them all.
    pub total_size: usize,
}

impl<'a> Function<'a> {
    /// The kinds of annex that lead from a function to a cold part, and back.
    const PART: u32 = 1;
    const ENTRY: u32 = 2;

    pub(crate) fn read(map: EncodedMap<'a>, row: Row) -> Self {
        let size = row.other_address.wrapping_sub(row.address);
        let name = map.text(row.fields, 16);
        let mut function = Function { address: row.address, size, name, parts: 1, total_size: size };
        for part in Self::annexes(map, row.address, Self::PART) {
            function.parts += 1;
            function.total_size = function.total_size.wrapping_add(part.fields.u32(16) as usize);
        }
        function
    }

    /// The entry of the function that has a part at `start`.
    pub(crate) fn entry_of(map: EncodedMap<'a>, start: usize) -> usize {
        Self::annexes(map, start, Self::ENTRY).next().map_or(start, |annex| annex.other_address)
    }

    fn annexes(map: EncodedMap<'a>, function: usize, kind: u32) -> impl Iterator<Item = Row<'a>> {
        (map.count_below(Array::Annexes, function)..map.count(Array::Annexes))
            .map(move |index| map.row(Array::Annexes, index))
            .take_while(move |annex| annex.address == function)
            .filter(move |annex| annex.fields.u32(20) == kind)
    }
}

/// A basic block.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// Where it starts.
    pub address: usize,
    /// Its size in bytes.
    pub size: usize,
    /// How many fixups it holds.
    pub fixups: usize,
    /// The symbol of the function that holds it.
    pub function: &'a CStr,
    pub(crate) index: usize,
    pub(crate) successor_count: usize,
}

impl<'a> Block<'a> {
    pub(crate) fn read(map: EncodedMap<'a>, row: Row) -> Self {
        let record = row.fields;
        Block {
            address: row.address,
            size: row.other_address.wrapping_sub(row.address),
            fixups: record.u32(12) as usize,
            function: map.text(record, 16),
            index: row.index,
            successor_count: record.u32(28) as usize,
        }
    }
}

/// An operand that holds an address or a distance.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fixup<'a> {
    /// Where its field is: inside the instruction on x86, and the instruction itself on other CPUs.
    pub address: usize,
    /// The size of the field in bytes.
    pub size: usize,
    /// The address that it designates. Absent for a thread-local offset, and for what the loader fills in.
    pub target: Option<usize>,
    /// What the source meant, with `addend`.
    pub symbol: &'a CStr,
    /// The distance from `symbol`.
    pub addend: i32,
    /// The relocation's name, or the encoding's where the assembler resolved it.
    pub kind: &'a CStr,
    /// The form of the field, as numbered in the description of the binary map.
    pub encoding: u8,
    /// Whether the field holds a distance from itself.
    pub pc_relative: bool,
    /// Whether the assembler resolved it, and left no relocation.
    pub by_assembler: bool,
    /// Whether the linker rewrote the instruction.
    pub relaxed: bool,
    /// Whether `target` is a GOT slot.
    pub via_got: bool,
}

impl<'a> Fixup<'a> {
    const PC_RELATIVE: u8 = 1;
    const HAS_TARGET: u8 = 2;
    const BY_ASSEMBLER: u8 = 4;
    const RELAXED: u8 = 8;
    const VIA_GOT: u8 = 16;

    pub(crate) fn read(map: EncodedMap<'a>, row: Row) -> Self {
        let record = row.fields;
        let flags = record.u8(31);
        Fixup {
            address: row.address,
            size: record.u8(28).into(),
            target: (flags & Self::HAS_TARGET != 0).then_some(row.other_address),
            symbol: map.text(record, 16),
            addend: record.u32(20) as i32,
            kind: map.text(record, 24),
            encoding: record.u8(29),
            pc_relative: flags & Self::PC_RELATIVE != 0,
            by_assembler: flags & Self::BY_ASSEMBLER != 0,
            relaxed: flags & Self::RELAXED != 0,
            via_got: flags & Self::VIA_GOT != 0,
        }
    }
}
