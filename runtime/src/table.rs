//! Finding the table, and searching it in place.

use core::ops::Range;

use crate::encoded::{partition_point, Array, EncodedMap, Row};
use crate::records::{Block, Call, Fixup, Function, Mark};
use crate::returns::ReturnIndex;

/// Which tables are present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    /// True of every table that ldmark filled in.
    pub marks: bool,
    /// Asked for with `emit=calls`.
    pub calls: bool,
    /// Asked for with `emit=blocks`.
    pub blocks: bool,
    /// Asked for with `emit=fixups`.
    pub fixups: bool,
}

/// The map of one program or shared library.
///
/// Addresses are run-time addresses, without the Thumb bit, and records come in their order. Searches take O(log n).
/// Nothing allocates or locks, so all of it is safe in a signal handler.
#[derive(Clone, Copy, Default)]
pub struct Table<'a> {
    map: EncodedMap<'a>,
}

impl Table<'static> {
    /// The table of the module that this crate is linked into. Empty if ldmark did not write one.
    pub fn own() -> Self {
        // SAFETY: the bytes are where the program has them.
        let map = unsafe { EncodedMap::in_place(crate::sections::own_room()) };
        Table { map: map.unwrap_or_default() }
    }
}

impl<'a> Table<'a> {
    /// The table at the start of `bytes`. Empty if they hold none, or one of another version. A compact table
    /// refers to its code, so only [`Table::own`] reads one.
    ///
    /// A binary sidecar can be read too. It gives link-time addresses.
    pub fn new(bytes: &'a [u8]) -> Self {
        Table { map: EncodedMap::new(bytes).unwrap_or_default() }
    }

    /// Which tables are present. It tells "no" from "no table".
    pub fn tables(self) -> Tables {
        let bits = self.map.tables_present();
        Tables { marks: bits & 1 != 0, calls: bits & 2 != 0, blocks: bits & 4 != 0, fixups: bits & 8 != 0 }
    }

    /// Whether the link had `emit=returns`.
    pub fn has_returns(self) -> bool {
        ReturnIndex::of(self.map).is_some()
    }

    /// Whether the function that holds `from` may return to `to`. An address outside the module is allowed if the
    /// function can be entered from there. False without return sets.
    pub fn may_return(self, from: usize, to: usize) -> bool {
        let [from, to] = [from, to].map(|pc| self.map.linked(without_thumb_bit(pc)));
        ReturnIndex::of(self.map).is_some_and(|index| index.allows(from, to))
    }

    /// Every function of an embedded table that has blocks or fixups. Cold parts are not listed, and folded functions
    /// count as one.
    pub fn functions(self) -> impl ExactSizeIterator<Item = Function<'a>> {
        let map = self.map;
        let unlisted = map.count(Array::Unlisted);
        let count = unlisted.checked_sub(1).map_or(0, |hidden| map.count(Array::Functions).saturating_sub(hidden));
        let listed_before = move |place| (map.record(Array::Unlisted, place).u32(0) as usize).saturating_sub(place);
        (0..count).map(move |index| {
            let hidden = partition_point(unlisted, |place| listed_before(place) <= index);
            Function::read(map, map.row(Array::Functions, index + hidden))
        })
    }

    /// The function that holds `pc`, in any of its parts.
    pub fn function_at(self, pc: usize) -> Option<Function<'a>> {
        let pc = without_thumb_bit(pc);
        let part = self.last_record_below(Array::Functions, pc.saturating_add(1))?;
        if pc >= part.other_address || self.map.count(Array::Unlisted) == 0 {
            return None;
        }
        let entry = Function::entry_of(self.map, part.address);
        Some(Function::read(self.map, self.last_record_below(Array::Functions, entry.saturating_add(1))?))
    }

    /// The live marks.
    pub fn marks(self) -> impl ExactSizeIterator<Item = Mark<'a>> {
        self.records(Array::Marks).map(move |record| Mark::read(self.map, record))
    }

    /// Every call, tail calls included.
    pub fn calls(self) -> impl ExactSizeIterator<Item = Call<'a>> {
        self.records(Array::Calls).map(move |record| Call::read(self.map, record))
    }

    /// Every basic block.
    pub fn blocks(self) -> impl ExactSizeIterator<Item = Block<'a>> {
        self.records(Array::Blocks).map(move |record| Block::read(self.map, record))
    }

    /// Every fixup.
    pub fn fixups(self) -> impl ExactSizeIterator<Item = Fixup<'a>> {
        self.records(Array::Fixups).map(move |record| Fixup::read(self.map, record))
    }

    /// Each copy of the mark with this name.
    pub fn find(self, name: &str) -> impl ExactSizeIterator<Item = Mark<'a>> + use<'a> {
        let count = self.map.count(Array::MarksByName);
        let first = partition_point(count, |rank| self.mark_by_name(rank).name.to_bytes() < name.as_bytes());
        let end = partition_point(count, |rank| self.mark_by_name(rank).name.to_bytes() <= name.as_bytes());
        (first..end).map(move |rank| self.mark_by_name(rank))
    }

    /// The marks at exactly `pc`.
    pub fn marks_at(self, pc: usize) -> impl ExactSizeIterator<Item = Mark<'a>> {
        let pc = without_thumb_bit(pc);
        self.records_in(Array::Marks, pc..pc.saturating_add(1)).map(move |record| Mark::read(self.map, record))
    }

    /// The call that returns to `pc`.
    pub fn call_returning_to(self, pc: usize) -> Option<Call<'a>> {
        let pc = without_thumb_bit(pc);
        let call = Call::read(self.map, self.last_record_below(Array::Calls, pc)?);
        (call.return_address == Some(pc)).then_some(call)
    }

    /// The block that holds `pc`.
    pub fn block_at(self, pc: usize) -> Option<Block<'a>> {
        let pc = without_thumb_bit(pc);
        let block = Block::read(self.map, self.last_record_below(Array::Blocks, pc.saturating_add(1))?);
        (pc.wrapping_sub(block.address) < block.size).then_some(block)
    }

    /// The fixups whose fields start in a range of addresses.
    pub fn fixups_in(self, range: Range<usize>) -> impl ExactSizeIterator<Item = Fixup<'a>> {
        self.records_in(Array::Fixups, range).map(move |record| Fixup::read(self.map, record))
    }

    /// The mark that has `rank` others before it in the order of their names.
    fn mark_by_name(self, rank: usize) -> Mark<'a> {
        let index = self.map.record(Array::MarksByName, rank).u32(0);
        Mark::read(self.map, self.map.row(Array::Marks, index as usize))
    }

    fn records(self, array: Array) -> impl ExactSizeIterator<Item = Row<'a>> {
        (0..self.map.count(array)).map(move |index| self.map.row(array, index))
    }

    fn records_in(self, array: Array, addresses: Range<usize>) -> impl ExactSizeIterator<Item = Row<'a>> {
        let first = self.map.count_below(array, addresses.start);
        let end = self.map.count_below(array, addresses.end);
        (first..end).map(move |index| self.map.row(array, index))
    }

    fn last_record_below(self, array: Array, limit: usize) -> Option<Row<'a>> {
        let index = self.map.count_below(array, limit).checked_sub(1)?;
        Some(self.map.row(array, index))
    }
}

impl<'a> Block<'a> {
    /// The addresses of the blocks that can run next. `table` is the one that this block came from.
    pub fn successors(self, table: Table<'a>) -> impl ExactSizeIterator<Item = usize> + 'a {
        (0..self.successor_count).map(move |successor| table.map.successor(self.index, successor))
    }
}

fn without_thumb_bit(pc: usize) -> usize {
    if cfg!(target_arch = "arm") {
        pc & !1
    } else {
        pc
    }
}
