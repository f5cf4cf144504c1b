//! `-fpatchable-function-entry`: a pointer to each function's first no-op. The mark takes the function's name.

use anyhow::Result;

use super::{Object, Place, Shape, Site};
use crate::elf::SectionIndex;

pub const SECTION: &[u8] = b"__patchable_function_entries";

pub(super) fn sites<'a>(object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
    let relocs = object.relocations(section)?;
    // With `=N,M` the no-ops start before the function does.
    let function = |place: Place| {
        let functions = &object.outline(place.section).functions;
        let next = functions.partition_point(|function| function.offset + function.size <= place.offset);
        functions.get(next).map(|function| object.symbol_name(function.symbol))
    };
    let site = |offset| {
        let place = object.pointer_at(&relocs, offset).flatten();
        let name = place.and_then(function).unwrap_or(SECTION).into();
        Site { place, shape: Shape::Instruction, name, origin: "patchable", ..Site::default() }
    };
    Ok((0..object.bytes(section).len() as u64).step_by(object.elf.pointer_size().into()).map(site).collect())
}
