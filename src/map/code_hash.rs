//! What ties a map to its file: a hash of the executable sections' addresses and bytes.
//!
//! Stripping and installing change other parts of a file, so only the code counts. The map lists the sections, so
//! that a file which has lost its section headers can be checked too.

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::document::Document;
use crate::format::{Address, Image};

/// Pieces are hashed in parallel, so their size is part of the format.
const PIECE_SIZE: usize = 1 << 20;

pub fn of(image: &Image) -> String {
    let mut sections = Vec::new();
    for (index, section) in image.code_sections() {
        sections.push((section.address, image.file.contents(*index).unwrap_or_default()));
    }
    sections.sort_by_key(|(address, _)| *address);
    hash(&sections)
}

/// The file's build ID as a map spells it; empty if it has none.
pub fn build_id_of(image: &Image) -> String {
    image.build_id().unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `map` describes this file's code.
pub fn matches(map: &Document, image: &Image) -> bool {
    // A debug file has no code to hash, but it has the build ID of its link.
    if image.is_debug_file() {
        return image.build_id().is_some() && build_id_of(image) == map.string(map.output.build_id);
    }
    let has_section_headers = !image.loaded.is_empty();
    if !has_section_headers {
        return matches_bytes(map, &|address| image.bytes_from(address).unwrap_or_default());
    }
    of(image).as_bytes() == map.bytes(map.output.code_hash)
}

/// Hashes the sections that the map lists. `bytes_from` gives the program's bytes from an address on.
pub(super) fn matches_bytes<'a>(map: &Document, bytes_from: &dyn Fn(Address) -> &'a [u8]) -> bool {
    let mut sections = Vec::new();
    for span in map.code.iter() {
        let bytes = usize::try_from(span.size).ok().and_then(|size| bytes_from(span.address).get(..size));
        sections.push((span.address, bytes.unwrap_or_default()));
    }
    hash(&sections).as_bytes() == map.bytes(map.output.code_hash)
}

fn hash(sections: &[(Address, &[u8])]) -> String {
    let mut whole = Xxh3::new();
    for (address, bytes) in sections {
        whole.update(&address.0.to_le_bytes());
        let piece_hashes: Vec<u128> = bytes.par_chunks(PIECE_SIZE).map(xxh3_128).collect();
        for piece_hash in piece_hashes {
            whole.update(&piece_hash.to_le_bytes());
        }
    }
    format!("{:032x}", whole.digest128())
}
