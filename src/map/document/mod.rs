//! A whole map, built in memory or borrowed from a file, and the searches over its sorted tables.

pub(super) mod annexes;
pub(super) mod chunks;
pub(super) mod encoding;
pub(super) mod origin;
pub(super) mod pieces;
pub(super) mod records;
pub(super) mod returns;
pub(super) mod strings;

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use self::annexes::Annex;
use self::pieces::{Piece, Shuffling};
use self::records::{Alias, Block, Call, Extent, Fixup, Function, Identity, Mark, Placed, Span};
use self::strings::{Text, readable};
use crate::format::Address;

/// Which tables a map has, so that "none found" can be told from "not looked for".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tables(pub u32);

impl Tables {
    pub const MARKS: Tables = Tables(1);
    pub const CALLS: Tables = Tables(2);
    pub const BLOCKS: Tables = Tables(4);
    pub const FIXUPS: Tables = Tables(8);
    pub const RETURNS: Tables = Tables(16);
    /// The tables that come from decoding all the code, by the names that `emit` takes.
    pub const ANALYSES: [(Tables, &str); 3] =
        [(Tables::CALLS, "calls"), (Tables::BLOCKS, "blocks"), (Tables::FIXUPS, "fixups")];

    pub fn has(self, table: Tables) -> bool {
        self.0 & table.0 != 0
    }

    pub fn has_analysis(self) -> bool {
        self.has(Tables::RETURNS) || Tables::ANALYSES.iter().any(|(table, _)| self.has(*table))
    }
}

/// The linked file that a map describes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Output {
    pub path: Text,
    pub arch: Text,
    pub kind: Text,
    pub build_id: Text,
    pub code_hash: Text,
    pub linker: Text,
}

/// What the executable bytes are, in bytes. With the `uncovered` table, these add up to all of them.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub struct Coverage {
    pub code: u64,
    pub data: u64,
    pub padding: u64,
    pub stubs: u64,
}

/// Every table is sorted by address. Marks that are not live come after those that are.
#[derive(Clone, Default)]
pub struct Document<'a> {
    pub tables: Tables,
    pub output: Output,
    pub coverage: Coverage,
    pub strings: Cow<'a, [u8]>,
    pub marks: Cow<'a, [Mark]>,
    /// The indices of the live marks, sorted by name and then by address.
    pub by_name: Cow<'a, [u32]>,
    pub calls: Cow<'a, [Call]>,
    pub blocks: Cow<'a, [Block]>,
    pub successors: Cow<'a, [Address]>,
    pub fixups: Cow<'a, [Fixup]>,
    pub functions: Cow<'a, [Function]>,
    pub sections: Cow<'a, [Placed]>,
    /// Executable bytes that nothing accounts for, each with the reason.
    pub uncovered: Cow<'a, [Span]>,
    /// Data among the code.
    pub data: Cow<'a, [Span]>,
    /// The output sections that `code_hash` covers, each with its name.
    pub code: Cow<'a, [Span]>,
    /// The blocks that end in a jump whose targets are not all known.
    pub open_blocks: Cow<'a, [Address]>,
    /// The blocks at which the unwinder enters.
    pub landing_pads: Cow<'a, [Address]>,
    /// Absent in a map that knows its program only by the code and the build ID.
    pub identity: Option<Identity>,
    /// The code, by address, and then the data that `identity` covers.
    pub extents: Cow<'a, [Extent]>,
    /// The code that moves whole when the program is shuffled.
    pub pieces: Cow<'a, [Piece]>,
    /// Absent in a map that has no pieces.
    pub shuffling: Option<Shuffling>,
    /// In the order of [`Document::set_aliases`].
    pub aliases: Cow<'a, [Alias]>,
    /// The index that [`ReturnSets::decode`](returns::ReturnSets::decode) reads.
    pub returns: Cow<'a, [u32]>,
    pub annexes: Cow<'a, [Annex]>,
    /// The indices of the functions that are cold parts or repeat an address, and last the number of functions. Empty
    /// in a map that was made without annexes.
    pub unlisted: Cow<'a, [u32]>,
}

impl Document<'_> {
    /// A string's bytes; empty when it is absent.
    pub fn bytes(&self, text: Text) -> &[u8] {
        let rest = self.strings.get(text.0 as usize..).unwrap_or_default();
        let end = memchr::memchr(0, rest).unwrap_or(rest.len());
        &rest[..end]
    }

    /// A string as text; see [`readable`].
    pub fn string(&self, text: Text) -> Cow<'_, str> {
        readable(self.bytes(text))
    }

    /// An embedded table has no names or paths unless they were asked for.
    pub fn has_names(&self) -> bool {
        !self.bytes(self.output.path).is_empty()
    }

    pub fn live_marks(&self) -> &[Mark] {
        &self.marks[..self.marks.partition_point(Mark::is_live)]
    }

    /// The live copies of a mark, by address.
    pub fn marks_named(&self, name: &[u8]) -> impl Iterator<Item = &Mark> + use<'_> {
        let first = self.by_name.partition_point(|index| self.name_of_mark(*index) < Some(name));
        let count = self.by_name[first..].partition_point(|index| self.name_of_mark(*index) == Some(name));
        self.by_name[first..first + count].iter().filter_map(|index| self.marks.get(*index as usize))
    }

    /// Absent for an index that is out of range, as one in a corrupt map may be.
    fn name_of_mark(&self, index: u32) -> Option<&[u8]> {
        let mark = self.marks.get(index as usize)?;
        Some(self.bytes(mark.name))
    }

    pub fn marks_in(&self, range: Range<Address>) -> &[Mark] {
        within(self.live_marks(), range, |mark| mark.address)
    }

    pub fn calls_in(&self, range: Range<Address>) -> &[Call] {
        within(&self.calls, range, |call| call.address)
    }

    pub fn blocks_in(&self, range: Range<Address>) -> &[Block] {
        within(&self.blocks, range, |block| block.address)
    }

    pub fn fixups_in(&self, range: Range<Address>) -> &[Fixup] {
        within(&self.fixups, range, |fixup| fixup.address)
    }

    pub fn successors_of(&self, block: &Block) -> &[Address] {
        let rest = self.successors.get(block.first_successor as usize..).unwrap_or_default();
        rest.get(..block.successor_count as usize).unwrap_or_default()
    }

    pub fn is_open(&self, block: &Block) -> bool {
        block.size > 0 && self.open_blocks.binary_search(&block.address).is_ok()
    }

    pub fn is_landing_pad(&self, block: &Block) -> bool {
        self.landing_pads.binary_search(&block.address).is_ok()
    }

    pub fn function_at(&self, address: Address) -> Option<&Function> {
        let nearest = last_up_to(&self.functions, address, |function| function.address);
        nearest.filter(|function| address.since(function.address) < function.size)
    }

    pub fn functions_in(&self, range: Range<Address>) -> &[Function] {
        within(&self.functions, range, |function| function.address)
    }

    pub fn aliases_of(&self, function: &Function) -> &[Alias] {
        let key = (function.address, function.name.0);
        let later = &self.aliases[self.aliases.partition_point(|alias| (alias.address, alias.function.0) < key)..];
        &later[..later.partition_point(|alias| (alias.address, alias.function.0) == key)]
    }

    /// The function's own name, and then its aliases.
    pub fn names_of(&self, function: &Function) -> impl Iterator<Item = &[u8]> + use<'_> {
        let aliases = self.aliases_of(function).iter().map(|alias| alias.name);
        std::iter::once(function.name).chain(aliases).map(|name| self.bytes(name))
    }

    /// Sorts them by function, and drops repeats.
    pub fn set_aliases(&mut self, mut aliases: Vec<Alias>) {
        aliases.retain(|alias| alias.name != alias.function);
        aliases.sort_by_key(|alias| (alias.address, alias.function.0, alias.name.0));
        aliases.dedup();
        self.aliases = aliases.into();
    }

    pub fn block_at(&self, address: Address) -> Option<&Block> {
        let nearest = last_up_to(&self.blocks, address, |block| block.address);
        nearest.filter(|block| address.since(block.address) < block.size.into())
    }

    pub fn section_at(&self, address: Address) -> Option<&Placed> {
        let nearest = last_up_to(&self.sections, address, |section| section.address);
        nearest.filter(|section| address.since(section.address) < section.size)
    }

    pub fn piece_at(&self, address: Address) -> Option<&Piece> {
        let nearest = last_up_to(&self.pieces, address, |piece| piece.address);
        nearest.filter(|piece| address.since(piece.address) < piece.size)
    }

    /// Whether this is the map of a shuffled copy, and knows where each piece came from.
    pub fn is_of_a_copy(&self) -> bool {
        self.shuffling.is_some_and(|shuffling| shuffling.is_of_a_copy())
    }

    /// Where the link put the byte that is now at `address`. That is `address` itself, unless the program is a shuffled
    /// copy. The filler between a copy's pieces came from nowhere. To translate a return address, pass the byte before it.
    pub fn original_address(&self, address: Address) -> Option<Address> {
        if !self.is_of_a_copy() {
            return Some(address);
        }
        if let Some(piece) = self.piece_at(address) {
            return Some(piece.original + address.since(piece.address));
        }
        let before = last_up_to(&self.pieces, address, |piece| piece.address);
        let section = last_up_to(&self.code, address, |span| span.address);
        let is_filler = before.zip(section).is_some_and(|(piece, section)| {
            section.address <= piece.address && address.since(section.address) < section.size
        });
        (!is_filler).then_some(address)
    }

    /// The call that returns to `address`.
    pub fn call_returning_to(&self, address: Address) -> Option<&Call> {
        let end = self.calls.partition_point(|call| call.address < address);
        self.calls[..end].last().filter(|call| call.return_address() == Some(address))
    }

    /// Sorts the marks, keeping the given order among equals, and indexes their names.
    pub fn set_marks(&mut self, mut marks: Vec<Mark>) {
        marks.sort_by_key(|mark| (mark.status, mark.address));
        self.marks = marks.into();
        let mut by_name = Vec::with_capacity(self.marks.len());
        for (index, mark) in self.live_marks().iter().enumerate() {
            by_name.push((self.bytes(mark.name), index as u32));
        }
        by_name.sort_unstable();
        self.by_name = by_name.into_iter().map(|(_, index)| index).collect();
    }
}

/// The records that start in `range`.
fn within<T>(records: &[T], range: Range<Address>, address: impl Fn(&T) -> Address) -> &[T] {
    let first = records.partition_point(|record| address(record) < range.start);
    let count = records[first..].partition_point(|record| address(record) < range.end);
    &records[first..first + count]
}

/// The last record that starts at or before `limit`.
fn last_up_to<T>(records: &[T], limit: Address, address: impl Fn(&T) -> Address) -> Option<&T> {
    let end = records.partition_point(|record| address(record) <= limit);
    records[..end].last()
}
