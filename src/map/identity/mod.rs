//! Which program a map belongs to. Every command, the library and the store decide that here.
//!
//! Equal code is not enough. Take `int main(void) { return 0; }`, linked once with `int a, b;` and once with
//! `int b, a;`: the code is the same, and a label on `a` has moved. So a map describes a file if the code is the same,
//! and so is the build ID. Where either has no build ID, or the user fixed it by hand, the data must be the same instead.
//! And a program that has its symbols must have its labels where the map does.
//!
//! The map lists the extents that it hashed, so that a file which has lost its section headers can be compared too, and
//! so can a raw image for a flash memory.

mod hashes;
mod labels;

use std::cell::{OnceCell, RefCell};

pub use self::hashes::code_hash;
use self::hashes::{data_hash, hash_of_code, outline_hash};
use super::{Document, Extent, Identity};
use crate::format::{Address, Image, Room};

/// The file's build ID as a map spells it; empty if it has none.
pub fn build_id_of(image: &Image) -> String {
    image.build_id().unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Records the data of `image` in its map. `room` is where the table goes.
pub fn record(map: &mut Document, image: &Image, room: Option<Room>, has_fixed_build_id: bool) {
    let mut extents = Vec::new();
    for (_, section) in image.code_sections() {
        let load_address = image.load_address(section.offset).unwrap_or(section.address);
        extents.push(Extent { address: section.address, load_address, size: section.size, flags: Extent::CODE });
    }
    extents.sort_by_key(|extent| extent.address);
    for (range, load_address) in image.data_ranges(room) {
        let size = range.end.since(range.start);
        match extents.last_mut() {
            // Each row takes room in the embedded table.
            Some(last) if last.continues_as_data_at(range.start, load_address) => last.size += size,
            _ => extents.push(Extent { address: range.start, load_address, size, flags: 0 }),
        }
    }
    map.identity = Some(Identity {
        data_hash: data_hash(&extents, &|extent| bytes_in(image, extent)),
        outline_hash: outline_hash(image),
        table_load_address: room.and_then(|room| image.load_address(room.offset)).unwrap_or_default(),
        flags: if has_fixed_build_id { Identity::FIXED_BUILD_ID } else { 0 },
    });
    map.extents = extents.into();
    note_labels(map, image);
}

/// Hashes the data again, for a copy of the program in which every section kept its place.
pub fn renew_data(map: &mut Document, image: &Image) {
    if let Some(identity) = &mut map.identity {
        identity.data_hash = data_hash(&map.extents, &|extent| bytes_in(image, extent));
        identity.outline_hash = outline_hash(image);
    }
    note_labels(map, image);
}

fn note_labels(map: &mut Document, image: &Image) {
    let flag = if labels::can_be_compared(map, image) { Identity::LABELS_ARE_SYMBOLS } else { 0 };
    if let Some(identity) = &mut map.identity {
        identity.flags = identity.flags & !Identity::LABELS_ARE_SYMBOLS | flag;
    }
}

fn bytes_in<'a>(image: &Image<'a>, extent: &Extent) -> &'a [u8] {
    image.stored_bytes(extent.address, extent.load_address, extent.size).unwrap_or_default()
}

/// Where a map was found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    /// Such a table holds no build ID, since the ID covers the table. The program's ID is its own.
    InsideTheProgram,
    Elsewhere,
}

/// A linked file that maps are held against. It remembers its hashes, since a store may offer many maps.
pub(super) struct Program<'a> {
    image: &'a Image<'a>,
    pub build_id: String,
    code_hash: OnceCell<String>,
    outline_hash: OnceCell<u64>,
    last_data_hash: RefCell<Option<(Vec<Extent>, u64)>>,
}

impl<'a> Program<'a> {
    pub fn new(image: &'a Image<'a>) -> Program<'a> {
        Program {
            image,
            build_id: build_id_of(image),
            code_hash: OnceCell::new(),
            outline_hash: OnceCell::new(),
            last_data_hash: RefCell::new(None),
        }
    }

    pub fn code_hash(&self) -> &str {
        self.code_hash.get_or_init(|| code_hash(self.image))
    }

    pub fn is_described_by(&self, map: &Document, found: Found) -> bool {
        self.has_contents_of(map, found) && (found == Found::InsideTheProgram || self.has_labels_of(map))
    }

    fn has_labels_of(&self, map: &Document) -> bool {
        let can_be_compared = map.identity.is_some_and(|identity| identity.has_labels_as_symbols());
        !can_be_compared || self.image.file.symbol_count() == 0 || labels::agree_with_symbols(map, self.image)
    }

    fn has_contents_of(&self, map: &Document, found: Found) -> bool {
        let has_id = !self.build_id.is_empty();
        let maps_id = map.bytes(map.output.build_id);
        let shares_id = has_id && (maps_id == self.build_id.as_bytes() || found == Found::InsideTheProgram);
        // A debug file has neither code nor data, but it has the build ID of its link.
        if self.image.is_debug_file() {
            return shares_id;
        }
        let has_another_id = has_id && !shares_id && !maps_id.is_empty();
        if has_another_id || !self.has_code_of(map) {
            return false;
        }
        match &map.identity {
            Some(identity) if shares_id && !identity.has_fixed_build_id() => true,
            Some(identity) => self.has_data_of(identity, &map.extents),
            // The map holds nothing more to compare.
            None => shares_id || !has_id,
        }
    }

    fn has_section_headers(&self) -> bool {
        !self.image.loaded.is_empty()
    }

    fn has_code_of(&self, map: &Document) -> bool {
        let expected = map.bytes(map.output.code_hash);
        if self.has_section_headers() {
            return self.code_hash().as_bytes() == expected;
        }
        hash_of_code(&code_extents(map), &|extent| bytes_in(self.image, extent)).as_bytes() == expected
    }

    fn has_data_of(&self, identity: &Identity, extents: &[Extent]) -> bool {
        if self.has_section_headers()
            && *self.outline_hash.get_or_init(|| outline_hash(self.image)) != identity.outline_hash
        {
            return false;
        }
        let mut last = self.last_data_hash.borrow_mut();
        last.take_if(|(hashed, _)| hashed != extents);
        let (_, hash) =
            last.get_or_insert_with(|| (extents.to_vec(), data_hash(extents, &|extent| bytes_in(self.image, extent))));
        *hash == identity.data_hash
    }
}

/// A map with no extents does not say where its code is stored, so that is taken to be where it runs.
fn code_extents(map: &Document) -> Vec<Extent> {
    if map.identity.is_some() {
        return map.extents.iter().copied().filter(Extent::is_code).collect();
    }
    let spans = map.code.iter();
    spans
        .map(|it| Extent { address: it.address, load_address: it.address, size: it.size, flags: Extent::CODE })
        .collect()
}

/// Whether `bytes_from`, which gives a program's bytes from an address on, gives the code that `map` describes.
pub(super) fn has_code_at_its_addresses<'a>(map: &Document, bytes_from: &dyn Fn(Address) -> &'a [u8]) -> bool {
    let bytes_of = |extent: &Extent| first_bytes(bytes_from(extent.address), extent.size).unwrap_or_default();
    hash_of_code(&code_extents(map), &bytes_of).as_bytes() == map.bytes(map.output.code_hash)
}

fn first_bytes(bytes: &[u8], size: u64) -> Option<&[u8]> {
    bytes.get(..usize::try_from(size).ok()?)
}

/// How the bytes of a raw image compare with the table inside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RawImage {
    Same,
    Different,
    /// Some of the program would lie outside the file, so it cannot be compared.
    Incomplete,
}

/// `map` is the table that starts at `start` in the raw image, and that was linked for `table_address`. Such an image
/// has no headers, so each extent is sought by its distance from the table.
pub(super) fn compare_raw(map: &Document, image: &[u8], start: usize, table_address: Address) -> RawImage {
    let origin = map.identity.map_or(table_address, |identity| identity.table_load_address);
    let find = |extent: &Extent| {
        let offset = usize::try_from((start as u64).wrapping_add(extent.load_address.since(origin))).ok()?;
        first_bytes(image.get(offset..)?, extent.size)
    };
    let code = code_extents(map);
    if code.iter().chain(map.extents.iter()).any(|extent| find(extent).is_none()) {
        return RawImage::Incomplete;
    }
    let bytes_of = |extent: &Extent| find(extent).unwrap_or_default();
    let has_code = hash_of_code(&code, &bytes_of).as_bytes() == map.bytes(map.output.code_hash);
    let has_data = map.identity.is_none_or(|identity| data_hash(&map.extents, &bytes_of) == identity.data_hash);
    if has_code && has_data { RawImage::Same } else { RawImage::Different }
}
