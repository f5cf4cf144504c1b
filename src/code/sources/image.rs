//! The memory of a linked file, as its program finds it.

use std::ops::Range;
use std::sync::OnceLock;

use object::elf::{PF_W, PF_X};

use super::source::Memory;
use crate::arch::{self, Arch};
use crate::format::elf::unwind::{self, LandingPads, UnwindEntry};
use crate::format::{Address, Image, SectionIndex};

/// An output section, or a segment of a file that has lost its section headers.
pub struct LoadedSection<'a> {
    /// For a segment, its place among the loaded ones.
    pub index: SectionIndex,
    pub name: &'a [u8],
    pub range: Range<Address>,
    /// Empty if the section takes no room in the file.
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub is_writable: bool,
    pub is_plt: bool,
}

pub struct LoadedImage<'a> {
    pub image: &'a Image<'a>,
    pub arch: &'static dyn Arch,
    /// By index.
    pub sections: Vec<LoadedSection<'a>>,
    /// Where each starts, with its place in `sections`. Sorted.
    by_address: Vec<(Address, usize)>,
    has_overlays: bool,
    got: Option<Address>,
    unwind_entries: OnceLock<Vec<UnwindEntry>>,
    landing_pads: OnceLock<LandingPads>,
}

impl<'a> LoadedImage<'a> {
    pub fn new(image: &'a Image<'a>) -> LoadedImage<'a> {
        let mut sections = Vec::new();
        for (index, section) in &image.loaded {
            sections.push(LoadedSection {
                index: *index,
                name: image.file.section_name(section),
                range: section.range(),
                bytes: image.file.contents(*index).unwrap_or_default(),
                is_code: section.is_code(),
                is_writable: section.is_writable(),
                is_plt: image.is_plt(section),
            });
        }
        if sections.is_empty() {
            for (index, segment) in (0..).map(SectionIndex).zip(image.loads()) {
                sections.push(LoadedSection {
                    index,
                    name: b"",
                    range: segment.address..segment.address + segment.file_size,
                    bytes: image.file.bytes_at(segment.offset, segment.file_size).unwrap_or_default(),
                    is_code: segment.flags.contains(PF_X),
                    is_writable: segment.flags.contains(PF_W),
                    is_plt: false,
                });
            }
        }
        sections.retain(|section| !section.range.is_empty());
        let arch = arch::of(&image.file);
        let mut by_address: Vec<(Address, usize)> =
            sections.iter().map(|section| section.range.start).zip(0..).collect();
        by_address.sort_unstable();
        let has_overlays = by_address.windows(2).any(|pair| pair[1].0 < sections[pair[0].1].range.end);
        let got_names: [&[u8]; 2] = [b".got.plt", b".got"];
        let got = got_names.iter().find_map(|name| sections.iter().find(|section| section.name == *name));
        LoadedImage {
            image,
            arch,
            got: got.map(|section| section.range.start),
            sections,
            by_address,
            has_overlays,
            unwind_entries: OnceLock::new(),
            landing_pads: OnceLock::new(),
        }
    }

    pub fn section(&self, index: SectionIndex) -> Option<&LoadedSection<'a>> {
        self.sections.get(self.sections.binary_search_by_key(&index, |section| section.index).ok()?)
    }

    /// The section that holds `address`, unless overlays put several there.
    pub fn section_at(&self, address: Address) -> Option<&LoadedSection<'a>> {
        if !self.has_overlays {
            let earlier = self.by_address.partition_point(|(start, _)| *start <= address);
            let (_, place) = self.by_address[..earlier].last()?;
            return Some(&self.sections[*place]).filter(|last| address < last.range.end);
        }
        let mut holders = self.sections.iter().filter(|section| section.range.contains(&address));
        let holder = holders.next()?;
        if holders.next().is_some() { None } else { Some(holder) }
    }

    pub fn has_overlays(&self) -> bool {
        self.has_overlays
    }

    pub fn memory(&self, address: Address) -> Option<Memory<'a>> {
        let section = self.section_at(address)?;
        let bytes = section.bytes.get(address.since(section.range.start) as usize..).unwrap_or_default();
        Some(Memory { bytes, is_code: section.is_code, is_writable: section.is_writable })
    }

    pub fn number_at(&self, address: Address, size: u8) -> Option<u64> {
        let memory = self.memory(address)?;
        let stored = self.image.file.number(memory.bytes, 0, size)?;
        if memory.is_writable { self.arch.loaded_pointer(self.image, address, stored) } else { Some(stored) }
    }

    pub fn is_stub(&self, address: Address) -> bool {
        self.section_at(address).is_some_and(|section| section.is_plt)
    }

    /// The address that GOT-relative operands count from.
    pub fn got(&self) -> Option<Address> {
        self.got
    }

    pub fn unwind_entries(&self) -> &[UnwindEntry] {
        self.unwind_entries.get_or_init(|| self.arch.unwind_entries(self.image))
    }

    pub fn landing_pads(&self) -> &LandingPads {
        self.landing_pads.get_or_init(|| {
            let mut found = unwind::landing_pads(self.image, self.unwind_entries());
            for pad in &mut found.pads {
                *pad = self.arch.code_address(*pad);
            }
            found
        })
    }
}
