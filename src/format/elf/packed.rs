//! The two ways to pack dynamic relocations.
//!
//! RELR lists only places, each of which holds its own addend. An even word is the address of a place. An odd word has a
//! bit for each of the words that follow the last place or bitmap.
//!
//! Android's format is a stream of signed LEB128 numbers. Offsets and addends count from those of the relocation before,
//! and a group's flags say which fields its members share:
//!
//! ```text
//! "APS2"  count  first offset  { size  flags  [offset] [info] [addend]  { [offset] [info] [addend] } }
//! ```

use std::ops::Range;

use crate::format::{Binary, Reloc, RelocKind, SymbolIndex};

const SHARES_INFO: i64 = 1;
const SHARES_OFFSET_STEP: i64 = 2;
const SHARES_ADDEND: i64 = 4;
const HAS_ADDEND: i64 = 8;

/// The places that a RELR table lists.
pub fn relr_places(file: &Binary, table: &[u8]) -> Vec<u64> {
    let word_size = u64::from(file.pointer_size());
    let bit_count = 8 * word_size - 1;
    let mut places = Vec::new();
    let mut next = 0_u64;
    for word in table.chunks_exact(word_size as usize).filter_map(|word| file.number(word, 0, file.pointer_size())) {
        if word & 1 == 0 {
            places.push(word);
            next = word.wrapping_add(word_size);
        } else {
            let set = (0..bit_count).filter(|bit| word >> (bit + 1) & 1 == 1);
            places.extend(set.map(|bit| next.wrapping_add(bit * word_size)));
            next = next.wrapping_add(bit_count * word_size);
        }
    }
    places
}

/// A relocation of an Android table, and the bytes of the table that last changed its offset and its addend.
pub struct AndroidEntry {
    pub reloc: Reloc,
    pub offset_field: Range<usize>,
    pub addend_field: Range<usize>,
}

/// Visits the entries in order. Returns `None` if the table is malformed, after those that come before the fault.
pub fn read_android(file: &Binary, table: &[u8], has_addends: bool, mut visit: impl FnMut(AndroidEntry)) -> Option<()> {
    table.strip_prefix(b"APS2")?;
    let mut numbers = Numbers { table, at: 4 };
    // A group can state any size in a few bytes, but each relocation has a word of the file to itself.
    let most = file.data.len() / usize::from(file.pointer_size());
    let mut remaining = usize::try_from(numbers.next()?.value).ok().filter(|count| *count <= most)?;
    let mut offset = numbers.next()?.value;
    let mut addend = Number::default();
    while remaining > 0 {
        let size = usize::try_from(numbers.next()?.value).ok()?;
        remaining = remaining.checked_sub(size)?;
        let flags = numbers.next()?.value;
        let shared_step = if flags & SHARES_OFFSET_STEP != 0 { Some(numbers.next()?) } else { None };
        let shared_info = if flags & SHARES_INFO != 0 { Some(numbers.next()?) } else { None };
        if flags & HAS_ADDEND == 0 {
            addend = Number::default();
        } else if flags & SHARES_ADDEND != 0 {
            addend = numbers.next()?.plus(addend.value);
        }
        for _ in 0..size {
            let step = shared_step.clone().or_else(|| numbers.next())?;
            let info = shared_info.clone().or_else(|| numbers.next())?;
            if flags & (HAS_ADDEND | SHARES_ADDEND) == HAS_ADDEND {
                addend = numbers.next()?.plus(addend.value);
            }
            offset = offset.wrapping_add(step.value);
            let reloc = relocation(file, offset as u64, info.value as u64, has_addends.then_some(addend.value));
            visit(AndroidEntry { reloc, offset_field: step.field, addend_field: addend.field.clone() });
        }
    }
    Some(())
}

fn relocation(file: &Binary, offset: u64, info: u64, addend: Option<i64>) -> Reloc {
    let (offset, symbol, kind) = match file.pointer_size() {
        8 => (offset, (info >> 32) as u32, info as u32),
        _ => (offset & 0xffff_ffff, info as u32 >> 8, info as u32 & 0xff),
    };
    let kind: RelocKind = object::elf::RelocationType(kind);
    Reloc { offset, kind, symbol: SymbolIndex(symbol), addend }
}

#[derive(Clone, Default)]
struct Number {
    value: i64,
    field: Range<usize>,
}

impl Number {
    fn plus(self, earlier: i64) -> Number {
        Number { value: self.value.wrapping_add(earlier), ..self }
    }
}

struct Numbers<'t> {
    table: &'t [u8],
    at: usize,
}

impl Numbers<'_> {
    fn next(&mut self) -> Option<Number> {
        let start = self.at;
        let mut rest = object::Bytes(self.table.get(start..)?);
        let value = rest.read_sleb128().ok()?;
        self.at = self.table.len() - rest.len();
        Some(Number { value, field: start..self.at })
    }
}
