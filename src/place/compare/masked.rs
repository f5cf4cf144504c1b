//! Do the output's bytes at an address come from this section?

use std::ops::Range;

use anyhow::{Context, Result};

use super::masks::Masks;
use super::shrink::{self, Walk};
use crate::arch::{Arch, Rewrite, Role, Shrinkable, Shrinking};
use crate::format::{Address, Image, Reloc, Section, SectionIndex};
use crate::inputs::{Index, Object, SectionId};
use crate::map::readable;
use crate::place::location::Location;

/// With this many bytes that no linker changes, a section does not fit an address by chance, and is no linker's stub.
const DISTINCTIVE_BYTES: u64 = 24;
/// How many starts [`MaskedSection::through`] tries for a section that may have shrunk.
const MOST_STARTS: u64 = 4096;

#[derive(Debug, PartialEq)]
pub enum Fit {
    Yes(Location),
    No,
    /// The section has to count as a rival, but cannot be placed.
    CannotTell,
}

/// An input section, less the bytes that a linker may rewrite.
pub struct MaskedSection<'a> {
    pub arch: &'static dyn Arch,
    pub header: Section,
    pub bytes: &'a [u8],
    pub relocs: Vec<Reloc>,
    pub masks: Masks,
    /// The parts that the linker may shorten, in order.
    shrinkables: Vec<Shrinkable>,
}

impl<'a> MaskedSection<'a> {
    pub fn of(index: &Index<'a>, id: SectionId) -> Result<MaskedSection<'a>> {
        let indexed = index.object(id.object).context("it is not indexed");
        let section = indexed.and_then(|indexed| MaskedSection::read(&indexed.object, id.section));
        section.with_context(|| readable(&index.input(id.object).name).into_owned())
    }

    pub fn read(object: &Object<'a>, section: SectionIndex) -> Result<MaskedSection<'a>> {
        let header = object.file.section(section).with_context(|| format!("it has no section {section}"))?;
        let bytes = object.bytes(section);
        let relocs = object.relocations(section)?;
        let mut shrinkables = Vec::new();
        if let Shrinking::Guided(shrinker) = object.arch.shrinking()
            && header.is_code()
        {
            shrinkables = shrinker.shrinkables(&relocs, bytes);
        }
        let masks = Masks::new(object.arch, bytes, &relocs, &shrinkables);
        Ok(MaskedSection { arch: object.arch, header, bytes, relocs, masks, shrinkables })
    }

    /// Whether the section could start at `address` of section `output`, and have that `size` there if one is given.
    pub fn at(&self, image: &Image, output: SectionIndex, address: Address, size: Option<u64>) -> Fit {
        let Some(holder) = image.file.section(output).filter(Section::is_loaded) else { return Fit::No };
        let Some(room) = holder.size.checked_sub(address.since(holder.address)) else { return Fit::No };
        let linked = image.section_bytes(output, address).unwrap_or_default();
        let rewrite = Rewrite { input: self.bytes, output: linked, address };
        if let Shrinking::Guided(shrinker) = self.arch.shrinking()
            && !self.shrinkables.is_empty()
        {
            return match shrink::walk(shrinker, &self.shrinkables, &self.masks, rewrite, size) {
                Walk::Unique(cuts) => Fit::Yes(Location::new(output, address, self.header.size, cuts)),
                Walk::Ambiguous => Fit::CannotTell,
                Walk::Mismatch => Fit::No,
            };
        }
        if self.shrinks_unpredictably() && size != Some(self.header.size) {
            return Fit::CannotTell;
        }
        if self.header.size > room || size.is_some_and(|size| size != self.header.size) {
            return Fit::No;
        }
        let mut location = Location::new(output, address, self.header.size, Vec::new());
        let Some(linked) = linked.get(..self.bytes.len()) else { return Fit::No };
        let mut offset = 0;
        while let Some(difference) = self.masks.first_difference(self.bytes, offset..linked.len(), &linked[offset..]) {
            match self.arch.skip_known_patch(Rewrite { output: linked, ..rewrite }, difference, image) {
                Some(after) if self.header.is_code() => offset = after.min(linked.len()),
                _ => return Fit::No,
            }
            location.is_patched = true;
        }
        Fit::Yes(location)
    }

    /// Whether the section's `offset` could be at `address`, if the section starts at a multiple of `alignment`.
    pub fn through(&self, image: &Image, output: SectionIndex, address: Address, offset: u64, alignment: u64) -> Fit {
        if self.shrinks_unpredictably() {
            return Fit::CannotTell;
        }
        // Each byte that was deleted before the offset brings the start closer.
        let earliest = Address(address.0.wrapping_sub(offset));
        let before = self.shrinkables.iter().take_while(|shrinkable| shrinkable.offset < offset);
        let most_deleted = before.map(|shrinkable| shrinkable.length).sum::<u64>().min(offset);
        let first = earliest.0.wrapping_neg() % alignment;
        if most_deleted.saturating_sub(first) / alignment > MOST_STARTS {
            return Fit::CannotTell;
        }
        let mut verdict = Fit::No;
        for deleted in (first..=most_deleted).step_by(alignment as usize) {
            match self.at(image, output, earliest + deleted, None) {
                Fit::No => {}
                Fit::Yes(location) if location.address_of(offset) != address => {}
                Fit::Yes(location) if verdict == Fit::No => verdict = Fit::Yes(location),
                Fit::Yes(_) | Fit::CannotTell => return Fit::CannotTell,
            }
        }
        verdict
    }

    /// The sizes that the section can have in the output.
    pub fn sizes(&self) -> std::ops::RangeInclusive<u64> {
        let most_deleted: u64 = self.shrinkables.iter().map(|shrinkable| shrinkable.length).sum();
        self.header.size.saturating_sub(most_deleted)..=self.header.size
    }

    /// The least room that it needs, which is never none.
    pub fn least_size(&self) -> u64 {
        (*self.sizes().start()).max(1)
    }

    /// On a CPU whose relaxations we cannot follow, only a known final size shows that no offset moved.
    pub fn shrinks_unpredictably(&self) -> bool {
        matches!(self.arch.shrinking(), Shrinking::Unknown) && self.header.is_code() && !self.relocs.is_empty()
    }

    /// The runs of bytes that are the same in the output.
    pub fn fixed_runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.masks.unmasked(self.bytes.len())
    }

    /// Empty if a linker may change every byte.
    pub fn longest_fixed_run(&self) -> Range<usize> {
        self.fixed_runs().max_by_key(|run| run.len()).unwrap_or_default()
    }

    pub fn is_distinctive(&self) -> bool {
        self.fixed_runs().map(|run| run.len() as u64).sum::<u64>() >= DISTINCTIVE_BYTES
    }

    /// Whether the instruction at `offset` is a branch that the linker aims.
    pub fn branches_at(&self, offset: u64) -> bool {
        // The field starts the instruction, or follows one byte of opcode.
        self.relocs
            .iter()
            .any(|reloc| reloc.offset.wrapping_sub(offset) <= 1 && self.arch.classify(reloc.kind).role == Role::Branch)
    }
}
