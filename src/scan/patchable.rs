//! `-fpatchable-function-entry`: a pointer to each function's first no-op. The mark takes the function's name.

use anyhow::Result;

use super::site::{Shape, Site};
use crate::format::SectionIndex;
use crate::inputs::{Object, Place};

pub const SECTION: &[u8] = b"__patchable_function_entries";

pub(super) fn sites<'a>(object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
    let relocs = object.relocations(section)?;
    let section_size = object.bytes(section).len() as u64;
    let mut sites = Vec::new();
    for offset in (0..section_size).step_by(object.file.pointer_size().into()) {
        let place = object.pointer_at(&relocs, offset).flatten();
        let name = place.and_then(|place| function_name(object, place)).unwrap_or(SECTION);
        let name = name.into();
        sites.push(Site { place, shape: Shape::Instruction, name, origin: "patchable", ..Site::default() });
    }
    Ok(sites)
}

/// The function at `place`, or else the next one: with `=N,M` the no-ops start before the function does.
fn function_name<'a>(object: &Object<'a>, place: Place) -> Option<&'a [u8]> {
    let functions = &object.outline(place.section).functions;
    let index = functions.partition_point(|function| function.offset + function.size <= place.offset);
    Some(object.symbol_name(functions.get(index)?.symbol))
}
