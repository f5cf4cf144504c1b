//! Finding the table, and searching it in place.

use core::ffi::CStr;

use crate::records::{Block, Call, Fixup, Mark, Row};

const MAGIC_AND_VERSION: &[u8] = b"\x7fLDMARK\0\x01\0\0\0";
const DIRECTORY: usize = 88;
const ENTRY_SIZE: usize = 16;

/// The entries of the map's directory.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Strings = 0,
    Marks = 1,
    Names = 2,
    Calls = 3,
    Blocks = 4,
    Successors = 5,
    Fixups = 6,
}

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
    bytes: &'a [u8],
    bias: usize,
}

impl Table<'static> {
    /// The table of the module that this crate is linked into. Empty if ldmark did not write one.
    // Never inlined, so that the directives and the references stay in one object file.
    #[inline(never)]
    pub fn own() -> Self {
        extern "C" {
            static __start_ldmark_table: [u8; 0];
            static __stop_ldmark_table: [u8; 0];
        }
        // SAFETY: these are only directives. Stable Rust has no other way to declare a weak symbol.
        unsafe {
            core::arch::asm!(
                ".weak __start_ldmark_table, __stop_ldmark_table",
                ".hidden __start_ldmark_table, __stop_ldmark_table",
                options(nomem, nostack, preserves_flags),
            );
        }
        // The compiler takes two statics to be distinct and not null. With no section they are neither.
        let [start, stop] = core::hint::black_box([&raw const __start_ldmark_table, &raw const __stop_ldmark_table]);
        match stop as usize - start as usize {
            0 => Table::default(),
            // SAFETY: the linker put these symbols around a read-only section of this module.
            size => Table::new(unsafe { core::slice::from_raw_parts(start.cast(), size) }),
        }
    }
}

impl<'a> Table<'a> {
    /// The table at the start of `bytes`. Empty if they hold none, or one of another version.
    ///
    /// A binary sidecar can be read too. It gives link-time addresses.
    pub fn new(bytes: &'a [u8]) -> Self {
        let header = Row(bytes);
        if !bytes.starts_with(MAGIC_AND_VERSION) || header.u64(16) > bytes.len() as u64 {
            return Table::default();
        }
        let bias = match header.u64(24) as usize {
            0 => 0,
            linked_at => (bytes.as_ptr() as usize).wrapping_sub(linked_at),
        };
        Table { bytes, bias }
    }

    /// Which tables are present. It tells "no" from "no table".
    pub fn tables(self) -> Tables {
        let has = |bit| Row(self.bytes).u32(12) & bit != 0;
        Tables { marks: has(1), calls: has(2), blocks: has(4), fixups: has(8) }
    }

    /// The live marks.
    pub fn marks(self) -> impl ExactSizeIterator<Item = Mark<'a>> {
        self.rows(Part::Marks).map(move |row| Mark::read(self, row))
    }

    /// Every call, tail calls included.
    pub fn calls(self) -> impl ExactSizeIterator<Item = Call<'a>> {
        self.rows(Part::Calls).map(move |row| Call::read(self, row))
    }

    /// Every basic block.
    pub fn blocks(self) -> impl ExactSizeIterator<Item = Block<'a>> {
        self.rows(Part::Blocks).map(move |row| Block::read(self, row))
    }

    /// Every fixup.
    pub fn fixups(self) -> impl ExactSizeIterator<Item = Fixup<'a>> {
        self.rows(Part::Fixups).map(move |row| Fixup::read(self, row))
    }

    /// Each copy of the mark with this name.
    pub fn find(self, name: &str) -> impl ExactSizeIterator<Item = Mark<'a>> + use<'a> {
        let ranked = move |rank| Mark::read(self, self.row(Part::Marks, self.row(Part::Names, rank).u32(0) as usize));
        let first = partition_point(self.count(Part::Names), |rank| ranked(rank).name.to_bytes() < name.as_bytes());
        let end = partition_point(self.count(Part::Names), |rank| ranked(rank).name.to_bytes() <= name.as_bytes());
        (first..end).map(ranked)
    }

    /// The marks at exactly `pc`.
    pub fn marks_at(self, pc: usize) -> impl ExactSizeIterator<Item = Mark<'a>> {
        let pc = without_thumb_bit(pc);
        self.rows_within(Part::Marks, pc, pc.saturating_add(1)).map(move |row| Mark::read(self, row))
    }

    /// The call that returns to `pc`.
    pub fn call_returning_to(self, pc: usize) -> Option<Call<'a>> {
        let pc = without_thumb_bit(pc);
        let row = self.rows_within(Part::Calls, 0, pc).next_back()?;
        Some(Call::read(self, row)).filter(|call| call.return_address == Some(pc))
    }

    /// The block that holds `pc`.
    pub fn block_at(self, pc: usize) -> Option<Block<'a>> {
        let pc = without_thumb_bit(pc);
        let row = self.rows_within(Part::Blocks, 0, pc.saturating_add(1)).next_back()?;
        Some(Block::read(self, row)).filter(|block| pc.wrapping_sub(block.address) < block.size)
    }

    /// The fixups whose fields start in a range of addresses.
    pub fn fixups_in(self, range: core::ops::Range<usize>) -> impl ExactSizeIterator<Item = Fixup<'a>> {
        self.rows_within(Part::Fixups, range.start, range.end).map(move |row| Fixup::read(self, row))
    }

    pub(crate) fn address(self, row: Row, offset: usize) -> usize {
        (row.u64(offset) as usize).wrapping_add(self.bias)
    }

    pub(crate) fn text(self, row: Row, offset: usize) -> &'a CStr {
        match row.u32(offset) {
            0 => c"",
            start => CStr::from_bytes_until_nul(self.row(Part::Strings, start as usize).0).unwrap_or_default(),
        }
    }

    pub(crate) fn row(self, part: Part, index: usize) -> Row<'a> {
        let entry = self.entry(part);
        let start = index.saturating_mul(entry.u32(12) as usize).saturating_add(entry.u64(0) as usize);
        Row(self.bytes).from(start)
    }

    fn entry(self, part: Part) -> Row<'a> {
        Row(self.bytes).from(DIRECTORY + ENTRY_SIZE * part as usize)
    }

    /// Only live marks have an address. They come first, and each has an entry among the names.
    fn count(self, part: Part) -> usize {
        self.entry(if matches!(part, Part::Marks) { Part::Names } else { part }).u32(8) as usize
    }

    fn rows(self, part: Part) -> impl ExactSizeIterator<Item = Row<'a>> {
        (0..self.count(part)).map(move |index| self.row(part, index))
    }

    fn rows_within(
        self,
        part: Part,
        start: usize,
        end: usize,
    ) -> impl ExactSizeIterator<Item = Row<'a>> + DoubleEndedIterator {
        let below = |limit| partition_point(self.count(part), |index| self.address(self.row(part, index), 0) < limit);
        (below(start)..below(end)).map(move |index| self.row(part, index))
    }
}

/// The first index below `count` that `is_before` rejects.
fn partition_point(count: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

fn without_thumb_bit(pc: usize) -> usize {
    pc & !usize::from(cfg!(target_arch = "arm"))
}
