//! The binary map as it lies in memory: its header, its directory, and the strings and addresses in its records.
//!
//! ```text
//!  0  magic, version     16  size           88  the directory: for each array its offset (8 bytes),
//! 12  tables present     24  own address        its record count (4) and its record size (4)
//! ```

use core::ffi::CStr;

use crate::fields::Fields;

const MAGIC_AND_VERSION: &[u8] = b"\x7fLDMARK\0\x01\0\0\0";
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
}

/// The default has no bytes, and so reads as a map in which every array is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct EncodedMap<'a> {
    bytes: &'a [u8],
    /// What turns a link-time address into a run-time one.
    load_bias: usize,
}

impl<'a> EncodedMap<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let header = Fields(bytes);
        if !bytes.starts_with(MAGIC_AND_VERSION) || header.u64(SIZE_OFFSET) > bytes.len() as u64 {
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

    pub fn record(self, array: Array, index: usize) -> Fields<'a> {
        let entry = self.directory_entry(array);
        let array_offset = entry.u64(0) as usize;
        let record_size = entry.u32(12) as usize;
        Fields(self.bytes).skip(index.saturating_mul(record_size).saturating_add(array_offset))
    }

    /// The run-time address that a record's field stands for.
    pub fn address(self, record: Fields, offset: usize) -> usize {
        (record.u64(offset) as usize).wrapping_add(self.load_bias)
    }

    /// The string that a record's field refers to.
    pub fn text(self, record: Fields, offset: usize) -> &'a CStr {
        match record.u32(offset) {
            0 => c"",
            start => CStr::from_bytes_until_nul(self.record(Array::Strings, start as usize).0).unwrap_or_default(),
        }
    }

    fn directory_entry(self, array: Array) -> Fields<'a> {
        Fields(self.bytes).skip(DIRECTORY_OFFSET + DIRECTORY_ENTRY_SIZE * array as usize)
    }
}
