//! wild has no map, but `--write-layout` saves where each section went, in postcard's encoding. The structures here
//! follow its `linker-layout` crate field by field. A layout of another shape gives no rows, or rows that the bytes
//! will not confirm.

use std::ops::Range;

use serde::Deserialize;

use super::row;
use crate::format::{Address, Image, SectionIndex};
use crate::inputs::{ObjectName, SectionKey, SectionName};
use crate::place::Row;

#[derive(Deserialize)]
struct LaidOutFile<'m> {
    path: &'m [u8],
    member: Option<LaidOutMember<'m>>,
    /// The addresses of each section, by its index.
    sections: Vec<Option<Range<u64>>>,
    _is_temporary: bool,
}

#[derive(Deserialize)]
struct LaidOutMember<'m> {
    bytes: Range<usize>,
    _name: &'m [u8],
}

pub(super) fn rows<'m>(layout: &'m [u8], image: &Image) -> Vec<Row<'m>> {
    let mut rows = Vec::new();
    let Ok((files, _)) = postcard::take_from_bytes::<Vec<LaidOutFile>>(layout) else { return rows };
    for file in files {
        let origin = match file.member {
            Some(member) => ObjectName::Member { archive: file.path, offset: member.bytes.start },
            None => ObjectName::Printed(file.path),
        };
        for (section, addresses) in (0..).map(SectionIndex).zip(file.sections) {
            let Some(addresses) = addresses else { continue };
            let address = Address(addresses.start);
            if let Some((output, _)) = image.sections_at(address).next() {
                let name = SectionName { origin, section: SectionKey::Index(section) };
                rows.push(row(name, *output, address, addresses.end.saturating_sub(addresses.start)));
            }
        }
    }
    rows
}
