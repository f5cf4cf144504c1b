//! What ties a map to its file: a hash of the executable sections' addresses and bytes.
//!
//! Stripping and installing change other parts of a file, so only the code counts. The map lists the sections, so
//! that a file which has lost its section headers can be checked too.

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{Address, Document};
use crate::elf::Image;

/// Pieces are hashed in parallel, so their size is part of the format.
const PIECE: usize = 1 << 20;

fn hash<'a>(sections: impl Iterator<Item = (Address, &'a [u8])>) -> String {
    let mut whole = Xxh3::new();
    for (address, bytes) in sections {
        whole.update(&address.0.to_le_bytes());
        for piece in bytes.par_chunks(PIECE).map(xxh3_128).collect::<Vec<_>>() {
            whole.update(&piece.to_le_bytes());
        }
    }
    format!("{:032x}", whole.digest128())
}

fn code<'a>(image: &Image<'a>) -> impl Iterator<Item = (Address, &'a [u8])> {
    let mut sections: Vec<_> = image.code_sections().collect();
    sections.sort_by_key(|(_, section)| section.address);
    sections.into_iter().map(|(index, section)| (section.address, image.elf.contents(*index).unwrap_or_default()))
}

pub fn of(image: &Image) -> String {
    hash(code(image))
}

/// Whether `map` describes this file's code.
pub fn matches(map: &Document, image: &Image) -> bool {
    let listed = map.code.iter().map(|span| {
        let bytes = image.bytes_from(span.address).and_then(|bytes| bytes.get(..usize::try_from(span.size).ok()?));
        (span.address, bytes.unwrap_or_default())
    });
    let actual = if image.loaded.is_empty() { hash(listed) } else { of(image) };
    actual.as_bytes() == map.bytes(map.output.code_hash)
}
