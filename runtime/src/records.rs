//! The table's records, and where their fields lie. A text that is absent reads as empty.

use core::ffi::CStr;

use crate::table::{Part, Table};

/// The bytes from a record's start. Fields are little-endian on every CPU, and read as zero past the table's end.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub &'a [u8]);

impl Row<'_> {
    pub fn from(self, offset: usize) -> Self {
        Row(self.0.get(offset..).unwrap_or_default())
    }

    pub fn u8(self, offset: usize) -> u8 {
        u8::from_le_bytes(self.field(offset))
    }

    pub fn u16(self, offset: usize) -> u16 {
        u16::from_le_bytes(self.field(offset))
    }

    pub fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.field(offset))
    }

    pub fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.field(offset))
    }

    fn field<const SIZE: usize>(self, offset: usize) -> [u8; SIZE] {
        self.from(offset).0.first_chunk().copied().unwrap_or([0; SIZE])
    }
}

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
    pub(crate) fn read(table: Table<'a>, row: Row) -> Self {
        let flag = |bit| row.u16(86) & bit != 0;
        Mark {
            name: table.text(row, 48),
            address: table.address(row, 0),
            size: row.u8(84).into(),
            end: flag(2).then(|| table.address(row, 8)),
            value: flag(4).then(|| row.u64(40)),
            note: table.text(row, 64),
            function: table.text(row, 52),
            source: table.text(row, 68),
            folded: flag(1),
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
    pub(crate) fn read(table: Table<'a>, row: Row) -> Self {
        let flag = |bit| row.u8(31) & bit != 0;
        let address = table.address(row, 0);
        Call {
            address,
            return_address: (!flag(2)).then(|| address.wrapping_add(row.u8(30).into())),
            target: (!flag(1)).then(|| table.address(row, 8)),
            callee: table.text(row, 20),
            function: table.text(row, 16),
            dispatch: flag(4).then_some(Dispatch::Virtual).or(flag(8).then_some(Dispatch::LikelyVirtual)),
            slot: flag(16).then(|| row.u16(28)),
            class: table.text(row, 24),
        }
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
    first_successor: usize,
    successor_count: usize,
}

impl<'a> Block<'a> {
    pub(crate) fn read(table: Table<'a>, row: Row) -> Self {
        Block {
            address: table.address(row, 0),
            size: row.u32(8) as usize,
            fixups: row.u32(12) as usize,
            function: table.text(row, 16),
            first_successor: row.u32(24) as usize,
            successor_count: row.u32(28) as usize,
        }
    }

    /// The addresses of the blocks that can run next. `table` is the one that this block came from.
    pub fn successors(self, table: Table<'a>) -> impl ExactSizeIterator<Item = usize> + 'a {
        let indices = self.first_successor..self.first_successor.saturating_add(self.successor_count);
        indices.map(move |index| table.address(table.row(Part::Successors, index), 0))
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
    pub(crate) fn read(table: Table<'a>, row: Row) -> Self {
        let flag = |bit| row.u8(31) & bit != 0;
        Fixup {
            address: table.address(row, 0),
            size: row.u8(28).into(),
            target: flag(2).then(|| table.address(row, 8)),
            symbol: table.text(row, 16),
            addend: row.u32(20) as i32,
            kind: table.text(row, 24),
            encoding: row.u8(29),
            pc_relative: flag(1),
            by_assembler: flag(4),
            relaxed: flag(8),
            via_got: flag(16),
        }
    }
}
