//! Bytes alone cannot tell a section from one that differs only in what it refers to. Its relocated fields can.

use anyhow::Result;

use super::fields::{Field, read_fields};
use super::landing::landing;
use super::linker_code::{is_all_padding, jump_target, thunk_length};
use super::masked::MaskedSection;
use crate::arch::{Rewrite, Role};
use crate::format::{Address, Binding, Reloc, SymbolKind};
use crate::inputs::{IndexedObject, SectionId};
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::Placement;

/// False if, with the section at `location`, some field would surely miss its target.
pub fn fields_agree(link: &Link, placement: &Placement, id: SectionId, location: &Location) -> Result<bool> {
    let Some(indexed) = link.index.object(id.object) else { return Ok(true) };
    let relocs = indexed.object.relocations(id.section)?;
    for field in read_fields(&indexed.object, id.section, link.image, location, &relocs) {
        if field.class.via_got || field.class.role == Role::LowOfLabel {
            continue;
        }
        // Zero is what a linker leaves for the loader, in formats of dynamic relocation that we do not read.
        if let Some(found) = field.value
            && found != Address(0)
            && let Some(expected) = expected_value(link, placement, id, location, field.reloc)
            && !is_same_address(link, &field, found, expected)
            && !may_have_been_reaimed(link, indexed, &field, found, expected)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// False if, with the section at `location`, a branch is neither a branch nor the no-ops that replace a call to an
/// absent weak function. Its bytes are masked, so a function that is little more than a branch would fit anywhere.
pub fn has_linkers_fields(link: &Link, id: SectionId, section: &MaskedSection, location: &Location) -> bool {
    let Some(indexed) = link.index.object(id.object) else { return true };
    let fields = read_fields(&indexed.object, id.section, link.image, location, &section.relocs);
    // A thread-local access ends in a call that can become anything.
    if fields.iter().any(|field| field.class.role == Role::ThreadLocal) {
        return true;
    }
    let linked = link.image.section_bytes(location.output, location.address).unwrap_or_default();
    let rewrite = Rewrite { input: section.bytes, output: linked, address: location.address };
    // On x86, the whole of a jump through the global offset table is masked.
    let is_all_masked = section.fixed_runs().next().is_none();
    let is_unaccounted_for = |field: &Field| {
        let start = field.place.since(location.address) as usize;
        let bytes = linked.get(start..start + usize::from(field.class.size)).unwrap_or_default();
        (field.class.role == Role::Branch || field.class.via_got && is_all_masked)
            && link.arch.was_relaxed(field.reloc.kind, rewrite, field.reloc.offset as usize)
            && landing(link, field, None).is_none()
            && !is_all_padding(link.image, bytes)
    };
    !fields.iter().any(is_unaccounted_for)
}

/// Symbol plus addend, if that is certain.
fn expected_value(link: &Link, placement: &Placement, id: SectionId, own: &Location, reloc: &Reloc) -> Option<Address> {
    let indexed = link.index.object(id.object)?;
    let symbol = indexed.object.file.symbol(reloc.symbol)?;
    let addend = reloc.addend?;
    if symbol.binding != Binding::Local {
        return Some(placement.global_address(indexed.name(reloc.symbol)?)?.offset(addend));
    }
    if symbol.kind == SymbolKind::Resolver {
        return None;
    }
    let target = SectionId { object: id.object, section: symbol.section? };
    let home = if target == id { own } else { placement.location(target).filter(|home| !home.one_of_twins)? };
    let offset = link.arch.symbol_offset(&symbol);
    let expected = home.address_of(offset).offset(addend);
    // Linkers differ on whether deleted bytes count against an addend.
    let spans_a_cut = addend > 0 && expected != home.address_of(offset.saturating_add_signed(addend));
    (!spans_a_cut).then_some(expected)
}

/// Compares as many bits as the field holds, less the one that selects an instruction set.
fn is_same_address(link: &Link, field: &Field, found: Address, expected: Address) -> bool {
    let bytes = field.class.size.max(4).min(link.image.file.pointer_size());
    let mask = u64::MAX >> (64 - 8 * u32::from(bytes));
    found.since(expected) & mask <= link.arch.mode_bit()
}

/// Linkers send a reference through a stub, past a function that only jumps on, or to a `--wrap` that we did not see.
fn may_have_been_reaimed(
    link: &Link,
    indexed: &IndexedObject,
    field: &Field,
    found: Address,
    expected: Address,
) -> bool {
    const MOST_JUMPS: usize = 64;
    // A branch's field is relative to the end of the instruction on some CPUs.
    let bias = link.arch.pc_bias(field.reloc.kind, 4);
    let reached = Address(found.offset(bias).0 & !link.arch.mode_bit());
    for (output, section) in link.image.sections_at(reached) {
        let is_thunk = field.class.role == Role::Branch && thunk_length(link.image, *output, reached).is_some();
        if is_thunk || link.image.is_plt(section) {
            return true;
        }
    }
    // In data, such as a table of relative pointers to functions, the field has no bias.
    for bias in [bias, 0] {
        let jumps = std::iter::successors(Some(expected.offset(bias)), |from| jump_target(link.image, *from));
        if field.class.pc_relative && jumps.take(MOST_JUMPS).any(|end| end == found.offset(bias)) {
            return true;
        }
    }
    let name = indexed.object.symbol_name(field.reloc.symbol);
    link.index.find(&[b"__wrap_", name].concat()).is_some()
}
