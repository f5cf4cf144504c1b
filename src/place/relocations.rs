//! Evidence from relocations: a placed section points at the sections that its local symbols are in.
//! This tells twins apart, and finds folded sections and those with no symbol.

use anyhow::Result;
use object::elf;
use rayon::prelude::*;

use super::proof::Pattern;
use super::{Field, Location, Placer, SectionId, Unit, read_fields};
use crate::arch::Role;
use crate::elf::{Address, Reloc, SectionIndex, SymbolKind};

impl Placer<'_, '_> {
    /// Returns whether a section of a COMDAT group was placed.
    pub(super) fn follow_relocations(&mut self) -> Result<bool> {
        let units: Vec<_> = self.index.units().filter(|(object, _)| self.result.changed[*object as usize]).collect();
        let found: Vec<_> =
            units.par_iter().map(|(object, unit)| self.follow_within(*object, unit)).collect::<Result<_>>()?;
        let any = found.iter().flatten().any(|(id, _)| self.index.group(*id).is_some());
        found.into_iter().flatten().for_each(|(id, location)| self.result.place(id, location));
        self.result.changed.fill(false);
        Ok(any)
    }

    fn follow_within(&self, object: u32, unit: &Unit) -> Result<Vec<(SectionId, Location)>> {
        let id = |section| SectionId { object, section };
        let is_sought = |section: SectionIndex| {
            let has_content = || {
                unit.object
                    .elf
                    .section(section)
                    .is_some_and(|header| header.size > 0 && header.has_bytes() && !header.is_initializer_array())
            };
            self.result.is_open(id(section))
                && self.wants(id(section))
                && (has_content() || self.is_marked(id(section)))
        };
        let mut sought: Vec<bool> = unit.object.elf.section_indices().map(is_sought).collect();
        let mut pending = Vec::new();
        if sought.contains(&true) {
            let placed = unit.object.elf.section_indices().filter(|section| unit.object.has_relocations(*section));
            pending.extend(placed.filter_map(|section| Some((section, self.result.location(id(section))?.clone()))));
        }
        let mut found = Vec::new();
        while let Some((section, from)) = pending.pop() {
            let is_lead = |reloc: &Reloc| local_target(unit, reloc).is_some_and(|(target, _)| sought[target.index()]);
            if !unit.inward_relocations(section)?.iter().any(is_lead) {
                continue;
            }
            let relocs = unit.object.relocations(section)?;
            for Field { reloc, value, .. } in read_fields(&unit.object, section, self.image, &from, &relocs) {
                let Some(((target, offset), value)) = local_target(unit, reloc).zip(value) else { continue };
                // Which copy won must be certain before it can vouch for a mark.
                if !sought[target.index()] || from.one_of_copies && self.is_marked(id(target)) {
                    continue;
                }
                if let Some(mut location) =
                    self.pointed_at(id(target), offset, value.offset(-reloc.addend.unwrap_or(0)))?
                {
                    location.one_of_copies = from.one_of_copies;
                    sought[target.index()] = false;
                    pending.push((target, location.clone()));
                    found.push((id(target), location));
                }
            }
        }
        Ok(found)
    }

    /// The section's location, given that its `offset` seems to be at `address`. A thunk there fails the proof.
    fn pointed_at(&self, id: SectionId, offset: u64, address: Address) -> Result<Option<Location>> {
        let pattern = Pattern::of(self.index, id)?;
        let address = if pattern.header.is_code() { Address(address.0 & !pattern.arch.mode_bit()) } else { address };
        let holders =
            self.image.sections_at(address).filter(|(_, section)| !self.image.is_plt(section) && !pattern.needs_size());
        let mut fits = holders.filter_map(|(output, _)| pattern.through(self.image, *output, address, offset));
        let Some(location) = fits.next().filter(|_| fits.next().is_none()) else { return Ok(None) };
        // A section that is one relocated jump has the same bytes as the thunk that leads to it.
        let may_be_thunk =
            pattern.arch.has_thunks() && pattern.header.is_code() && pattern.header.size <= 4 && pattern.has_relocs;
        Ok((!may_be_thunk && self.fields_agree(id, &location)?).then_some(location))
    }

    /// An unplaced data section that may be in the output and hold pointers to code, if those are wanted.
    pub(super) fn unplaced_code_pointers(&self) -> Result<Option<SectionId>> {
        for id in self.open_sections().filter(|id| self.goal.code_pointers && self.result.is_linked(id.object)) {
            let Some((unit, header)) = self.index.unit(id.object).zip(self.index.section(id)) else { continue };
            let name = unit.object.section_name(id.section);
            // Collection keeps only what is referred to, which relocations have placed, and what is a root.
            let is_root =
                || header.flags.contains(elf::SHF_GNU_RETAIN) || self.facts.scripted || !name.starts_with(b".");
            if header.kind != elf::SHT_PROGBITS || header.is_code() || self.facts.collects && !is_root() {
                continue;
            }
            let points_at_code = |reloc: &Reloc| {
                let global = || self.result.global_address(unit.name(reloc.symbol)?);
                let local = unit.object.target(reloc).and_then(|place| unit.object.elf.section(place.section));
                local.map_or_else(
                    || global().is_some_and(|at| self.image.sections_at(at).any(|(_, section)| section.is_code())),
                    |section| section.is_code(),
                )
            };
            if unit.object.relocations(id.section)?.iter().any(points_at_code) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

/// The section and offset of a relocation's symbol, if no other object's definition can take its place.
fn local_target(unit: &Unit, reloc: &Reloc) -> Option<(SectionIndex, u64)> {
    let symbol = unit.object.local_symbol(reloc.symbol).filter(|symbol| symbol.kind != SymbolKind::Resolver)?;
    let class = unit.object.arch.classify(reloc.kind);
    let is_direct =
        !class.via_got && matches!(class.role, Role::Word | Role::Branch | Role::Field | Role::High | Role::Low);
    Some((symbol.section.filter(|_| is_direct)?, unit.object.arch.symbol_offset(&symbol)))
}
