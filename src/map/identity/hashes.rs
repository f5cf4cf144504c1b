//! The three hashes by which a map knows its program. They are part of the format: see `docs/formats.md`.

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use crate::format::{Address, Image};
use crate::map::Extent;

/// Chunks are hashed in parallel.
const CHUNK_SIZE: usize = 1 << 20;

/// Gives the bytes of an extent, from wherever the program is.
type BytesOf<'r, 'a> = &'r dyn Fn(&Extent) -> &'a [u8];

/// The hash of a file's executable sections, as a map spells it.
pub fn code_hash(image: &Image) -> String {
    let mut sections = Vec::new();
    for (index, section) in image.code_sections() {
        sections.push((section.address, image.file.contents(*index).unwrap_or_default()));
    }
    sections.sort_by_key(|(address, _)| *address);
    format!("{:032x}", hash(sections.into_iter()).digest128())
}

/// [`code_hash`], of the code that a map lists.
pub(super) fn hash_of_code(code: &[Extent], bytes_of: BytesOf) -> String {
    format!("{:032x}", hash(code.iter().map(|extent| (extent.address, bytes_of(extent)))).digest128())
}

pub(super) fn data_hash(extents: &[Extent], bytes_of: BytesOf) -> u64 {
    let data = extents.iter().filter(|extent| !extent.is_code());
    hash(data.map(|extent| (extent.address, bytes_of(extent)))).digest()
}

/// What the bytes of the data do not show: the sizes of its sections, the loader's fixups, and the names of imports and
/// exports. A sum does not depend on the order of the sections, which patchelf changes.
pub(super) fn outline_hash(image: &Image) -> u64 {
    let sections = image.data_sizes().map(|size| xxh3_64(&size.to_le_bytes()));
    let mut names = Xxh3::new();
    for name in image.loader_names() {
        names.update(name);
        names.update(b"\0");
    }
    sections.chain(image.loader_fixup_tables().map(xxh3_64)).fold(names.digest(), u64::wrapping_add)
}

fn hash<'a>(parts: impl Iterator<Item = (Address, &'a [u8])>) -> Xxh3 {
    let mut whole = Xxh3::new();
    for (address, bytes) in parts {
        whole.update(&address.0.to_le_bytes());
        let chunk_hashes: Vec<u128> = bytes.par_chunks(CHUNK_SIZE).map(xxh3_128).collect();
        for chunk_hash in chunk_hashes {
            whole.update(&chunk_hash.to_le_bytes());
        }
    }
    whole
}
