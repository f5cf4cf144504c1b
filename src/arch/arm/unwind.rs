//! ARM's own unwind index, `.ARM.exidx`. It has two words a function: its start, and unwind codes or a pointer to them.

use object::elf::SHT_ARM_EXIDX;

use crate::arch::bits::signed_bits;
use crate::format::elf::unwind::{PointerField, PointerForm, UnwindEntry};
use crate::format::{Address, Image};

/// The index has no sizes, so an entry lasts until the next one, or until the end of its section.
pub fn index_entries(image: &Image) -> Vec<UnwindEntry> {
    let mut entries: Vec<UnwindEntry> = Vec::new();
    for (_, index) in image.loaded.iter().filter(|(_, section)| section.elf_type() == SHT_ARM_EXIDX) {
        for row in 0..index.size / 8 {
            let place = index.address + 8 * row;
            let Some(start) = pointer(image, place) else { continue };
            if let Some(previous) = entries.last_mut() {
                previous.range.end = previous.range.end.min(start);
            }
            if let Some((_, section)) = image.sections_at(start).next() {
                let start_field = PointerField { address: place, size: 4, form: PointerForm::Relative31 };
                entries.push(UnwindEntry {
                    range: start..section.range().end,
                    start_field,
                    handlers: handlers(image, place),
                });
            }
        }
    }
    entries
}

fn word(image: &Image, place: Address) -> Option<u32> {
    Some(image.file.number(image.bytes_from(place)?, 0, 4)? as u32)
}

/// A distance in 31 bits. With its top bit set, the word holds unwind codes instead.
fn pointer(image: &Image, place: Address) -> Option<Address> {
    const CANNOT_UNWIND: u32 = 1;
    let word = word(image, place)?;
    if word >> 31 == 1 || word == CANNOT_UNWIND {
        return None;
    }
    Some(Address(place.offset(signed_bits(word, 30, 0)).0 & 0xffff_fffe))
}

/// The table of handlers follows a pointer to the personality routine and the unwind codes, whose first byte counts
/// their further words.
fn handlers(image: &Image, row: Address) -> Option<Address> {
    let table = pointer(image, row + 4)?;
    pointer(image, table)?;
    Some(table + 8 + 4 * u64::from(word(image, table + 4)? >> 24))
}
