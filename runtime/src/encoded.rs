//! The binary map as it lies in memory: its header, its directory, and the strings and addresses in its records.
//!
//! ```text
//!  0  magic, version     16  size           88  the directory: for each array its offset (8 bytes),
//! 12  tables present     24  own address        its record count (4) and its record size (4)
//! ```

use core::ffi::CStr;

use crate::fields::Fields;
use crate::packed::{PackedArray, GROUP_LENGTH};

const MAGIC: &[u8] = b"\x7fLDMARK\0";
const FULL_VERSION: u32 = 1;
const COMPACT_VERSION: u32 = 0x101;
const VERSION_OFFSET: usize = 8;
const TABLES_PRESENT_OFFSET: usize = 12;
const SIZE_OFFSET: usize = 16;
const OWN_ADDRESS_OFFSET: usize = 24;
const DIRECTORY_OFFSET: usize = 88;
const DIRECTORY_ENTRY_SIZE: usize = 16;

/// The arrays of records, numbered as in the directory.
#[derive(Clone, Copy)]
pub(crate) enum Array {
    Strings = 0,
    Marks = 1,
    /// The indices of the live marks, sorted by name.
    MarksByName = 2,
    Calls = 3,
    Blocks = 4,
    Successors = 5,
    Fixups = 6,
    Functions = 7,
    /// The 32-bit words of the index of return sets.
    Returns = 19,
    /// What belongs to each function from outside its extent, sorted by function.
    Annexes = 20,
    /// The indices of the functions that are cold parts or repeat an address, and last the number of functions.
    Unlisted = 21,
}

/// Every record starts with two words, which the compact form keeps apart from the rest.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub index: usize,
    /// At run time.
    pub address: usize,
    /// The end of a block, a function or a range, or the target of a call or a fixup; at run time.
    pub other_address: usize,
    pub fields: Fields<'a>,
}

/// The default has no bytes, and so reads as a map in which every array is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct EncodedMap<'a> {
    bytes: &'a [u8],
    /// What turns a link-time address into a run-time one.
    load_bias: usize,
}

impl<'a> EncodedMap<'a> {
    /// A map of the full form, which refers to nothing outside `bytes`.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        EncodedMap::of_version(bytes, FULL_VERSION)
    }

    /// A table of either form.
    ///
    /// # Safety
    ///
    /// `bytes` must be the table of a loaded module, in place.
    pub unsafe fn in_place(bytes: &'a [u8]) -> Option<Self> {
        EncodedMap::new(bytes).or_else(|| EncodedMap::of_version(bytes, COMPACT_VERSION))
    }

    fn of_version(bytes: &'a [u8], version: u32) -> Option<Self> {
        let header = Fields(bytes);
        if !bytes.starts_with(MAGIC) || header.u32(VERSION_OFFSET) != version {
            return None;
        }
        if header.u64(SIZE_OFFSET) > bytes.len() as u64 {
            return None;
        }
        let load_bias = match header.u64(OWN_ADDRESS_OFFSET) as usize {
            // A sidecar has no address.
            0 => 0,
            linked_at => (bytes.as_ptr() as usize).wrapping_sub(linked_at),
        };
        Some(EncodedMap { bytes, load_bias })
    }

    /// A bit for each table.
    pub fn tables_present(self) -> u32 {
        Fields(self.bytes).u32(TABLES_PRESENT_OFFSET)
    }

    pub fn count(self, array: Array) -> usize {
        // Only live marks have an address. They come first, and the index by name lists exactly them.
        let counted = if matches!(array, Array::Marks) { Array::MarksByName } else { array };
        self.directory_entry(counted).u32(8) as usize
    }

    /// A record of an array that is not packed.
    pub fn record(self, array: Array, index: usize) -> Fields<'a> {
        let entry = self.directory_entry(array);
        let array_offset = entry.u64(0) as usize;
        let record_size = entry.u32(12) as usize;
        Fields(self.bytes).skip(index.saturating_mul(record_size).saturating_add(array_offset))
    }

    pub fn row(self, array: Array, index: usize) -> Row<'a> {
        let address;
        let other_address;
        let fields;
        if let Some(packed) = self.packed(array) {
            let stream = packed.at(index);
            fields = stream.template;
            address = stream.address;
            other_address = match array {
                Array::Blocks | Array::Functions => stream.end,
                // SAFETY: only `in_place` accepts the compact form.
                _ => unsafe { stream.target(fields, self.load_bias) },
            };
        } else {
            fields = self.record(array, index);
            address = fields.u64(0) as usize;
            other_address = match array {
                Array::Blocks => address.wrapping_add(fields.u32(8) as usize),
                Array::Functions => address.wrapping_add(fields.u64(8) as usize),
                _ => fields.u64(8) as usize,
            };
        }
        Row { index, address: self.loaded(address), other_address: self.loaded(other_address), fields }
    }

    /// The run-time address of a successor of the block with this index.
    pub fn successor(self, block: usize, successor: usize) -> usize {
        let Some(blocks) = self.packed(Array::Blocks) else {
            let first = self.record(Array::Blocks, block).u32(24) as usize;
            return self.loaded(self.record(Array::Successors, first.saturating_add(successor)).u64(0) as usize);
        };
        let mut stream = blocks.at(block);
        // A block of another table must not lead to a rule that was made for other code.
        if block >= blocks.count || successor >= stream.template.u32(28) as usize {
            return 0;
        }
        for _ in 0..successor {
            stream.next_successor();
        }
        let rule = stream.next_successor();
        // SAFETY: only `in_place` accepts the compact form.
        self.loaded(unsafe { stream.target(rule, self.load_bias) })
    }

    /// How many records have a run-time address below `limit`.
    pub fn count_below(self, array: Array, limit: usize) -> usize {
        let count = self.count(array);
        let Some(packed) = self.packed(array) else {
            return partition_point(count, |index| self.loaded(self.record(array, index).u64(0) as usize) < limit);
        };
        let groups = partition_point(packed.group_count(), |group| self.loaded(packed.group_address(group)) < limit);
        let Some(group) = groups.checked_sub(1) else { return 0 };
        let mut stream = packed.enter(group);
        let end = count.min(groups * GROUP_LENGTH);
        for index in group * GROUP_LENGTH..end {
            stream.next_record();
            if self.loaded(stream.address) >= limit {
                return index;
            }
        }
        end
    }

    /// The link-time address of a run-time one.
    pub fn linked(self, address: usize) -> usize {
        address.wrapping_sub(self.load_bias)
    }

    pub fn loaded(self, address: usize) -> usize {
        address.wrapping_add(self.load_bias)
    }

    fn packed(self, array: Array) -> Option<PackedArray<'a>> {
        if Fields(self.bytes).u32(VERSION_OFFSET) != COMPACT_VERSION {
            return None;
        }
        let successors = match array {
            Array::Calls | Array::Fixups | Array::Functions => None,
            Array::Blocks => Some(self.record(Array::Successors, 0)),
            _ => return None,
        };
        let record_size = self.directory_entry(array).u32(12) as usize;
        let has_sizes = matches!(array, Array::Blocks | Array::Functions);
        Some(PackedArray { start: self.record(array, 0), count: self.count(array), record_size, has_sizes, successors })
    }

    /// The string that a record's field refers to.
    pub fn text(self, record: Fields, offset: usize) -> &'a CStr {
        match record.u32(offset) {
            0 => c"",
            start => CStr::from_bytes_until_nul(self.record(Array::Strings, start as usize).0).unwrap_or_default(),
        }
    }

    /// The directory ends where the strings start. An array that it does not reach is empty.
    fn directory_entry(self, array: Array) -> Fields<'a> {
        let directory = self.bytes.get(..Fields(self.bytes).u64(DIRECTORY_OFFSET) as usize).unwrap_or_default();
        Fields(directory).skip(DIRECTORY_OFFSET + DIRECTORY_ENTRY_SIZE * array as usize)
    }
}

/// The first index below `count` that `is_before` rejects.
pub(crate) fn partition_point(count: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let mut low = 0;
    let mut high = count;
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}
