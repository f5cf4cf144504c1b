//! Do the output's bytes at an address come from this section?

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result};

use super::shrink::{self, Walk};
use super::{Index, Location, SectionId};
use crate::arch::{Arch, Rewrite, Shrinking};
use crate::elf::{Address, Image, Reloc, Section, SectionIndex};
use crate::map::readable;

/// An input section, less the bytes that a linker may rewrite.
pub(super) struct Pattern<'a> {
    pub arch: &'static dyn Arch,
    pub header: Section,
    pub bytes: &'a [u8],
    /// Read only for a CPU whose code shrinks.
    pub relocs: Vec<Reloc>,
    pub has_relocs: bool,
    masks: Cow<'a, [Range<u32>]>,
}

impl<'a> Pattern<'a> {
    pub fn of(index: &'a Index, id: SectionId) -> Result<Pattern<'a>> {
        let name = || readable(&index.inputs[id.object as usize].name).into_owned();
        let (unit, header) = index.unit(id.object).zip(index.section(id)).with_context(name)?;
        let (object, arch) = (&unit.object, unit.object.arch);
        let masks = unit.masks(id.section).with_context(name)?;
        let shrinks = matches!(arch.shrinking(), Shrinking::Guided(_));
        let relocs = if shrinks { object.relocations(id.section).with_context(name)? } else { Vec::new() };
        let has_relocs = object.has_relocations(id.section);
        Ok(Pattern { arch, header, bytes: object.bytes(id.section), relocs, has_relocs, masks })
    }

    /// The first offset in `range` at which `output`, which is aligned with the range's start, differs.
    pub fn first_difference(&self, range: Range<usize>, output: &[u8]) -> Option<usize> {
        let masks = &self.masks[self.masks.partition_point(|mask| mask.end as usize <= range.start)..];
        let mut at = range.start;
        for mask in
            masks.iter().map(|mask| mask.start as usize..mask.end as usize).chain(std::iter::once(range.end..range.end))
        {
            let end = mask.start.clamp(at, range.end);
            let (expected, found) = (&self.bytes[at..end], &output[at - range.start..end - range.start]);
            if expected != found {
                return expected
                    .iter()
                    .zip(found)
                    .position(|(expected, found)| expected != found)
                    .map(|skip| at + skip);
            }
            at = mask.end.max(at);
            if at >= range.end {
                break;
            }
        }
        None
    }

    /// The location, if the section could start at `address` of output section `output` and have that `size`.
    pub fn at(&self, image: &Image, output: SectionIndex, address: Address, size: Option<u64>) -> Option<Location> {
        let mut whole = Location::new(output, address, self.header.size, Vec::new());
        let holder = image.elf.section(output).filter(Section::is_loaded)?;
        let room = holder.size.checked_sub(address.since(holder.address))?;
        if matches!(self.arch.shrinking(), Shrinking::Guided(_)) && self.header.is_code() {
            let Walk::Unique(cuts) = self.walk(image, output, address, size)? else { return None };
            return Some(Location::new(output, address, self.header.size, cuts));
        } else if self.header.size > room || size.is_some_and(|size| size != self.header.size) {
            return None;
        } else if !self.header.has_bytes() || self.header.size == 0 {
            return Some(whole);
        }
        let section = Rewrite {
            input: self.bytes,
            output: image.section_bytes(output, address)?.get(..self.bytes.len())?,
            address,
        };
        let mut at = 0;
        while let Some(difference) = self.first_difference(at..self.bytes.len(), &section.output[at..]) {
            at = self.arch.skip_known_patch(section, difference, image).filter(|_| self.header.is_code())?;
            whole.is_patched = true;
        }
        Some(whole)
    }

    fn walk(&self, image: &Image, output: SectionIndex, address: Address, size: Option<u64>) -> Option<Walk> {
        let Shrinking::Guided(shrinker) = self.arch.shrinking() else { return None };
        shrink::walk(
            self,
            shrinker,
            Rewrite { input: self.bytes, output: image.section_bytes(output, address)?, address },
            size,
        )
    }

    /// Whether the section could be in the `room` bytes at `address`, provably or not.
    pub fn could_be_at(&self, image: &Image, output: SectionIndex, address: Address, room: u64) -> bool {
        let is_ambiguous =
            || self.may_shrink() && matches!(self.walk(image, output, address, None), Some(Walk::Ambiguous));
        self.at(image, output, address, None).map_or_else(is_ambiguous, |found| found.size <= room)
    }

    /// The location, if the section's `offset` could be at `address`.
    pub fn through(&self, image: &Image, output: SectionIndex, address: Address, offset: u64) -> Option<Location> {
        let start = Address(address.0.wrapping_sub(offset));
        if !self.may_shrink() {
            return self.at(image, output, start, None);
        }
        // Bytes before the offset may be gone. Usually that is only padding at the section's start.
        const MOST_DELETED: u64 = 64;
        let starts = (0..=offset.min(MOST_DELETED)).step_by(2).map(|deleted| start + deleted);
        let aligned = starts.filter(|start| start.0 % self.header.align.max(1) == 0);
        let mut fits = aligned
            .filter_map(|start| self.at(image, output, start, None))
            .filter(|found| found.address_of(offset) == address);
        fits.next().filter(|_| fits.next().is_none())
    }

    pub fn may_shrink(&self) -> bool {
        self.header.is_code() && self.has_relocs && !matches!(self.arch.shrinking(), Shrinking::Never)
    }

    /// Whether only a known final size can show that no offset moved.
    pub fn needs_size(&self) -> bool {
        self.may_shrink() && matches!(self.arch.shrinking(), Shrinking::Unknown)
    }
}
