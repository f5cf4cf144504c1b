//! Addresses as a person knows them. In a linked file they are what they are. In objects, whose map has made-up
//! addresses, each is a section and an offset.

use std::ops::Range;

use crate::map::rows::Hex;
use crate::map::{Address, Document, Placed};

#[derive(Clone, Copy)]
pub struct Places<'a> {
    map: &'a Document<'a>,
    is_linked: bool,
}

impl<'a> Places<'a> {
    pub fn of(map: &'a Document<'a>) -> Places<'a> {
        Places { map, is_linked: map.bytes(map.output.kind) != b"object" }
    }

    pub fn are_linked(self) -> bool {
        self.is_linked
    }

    /// The section of an object that holds `address`, or ends there.
    pub fn section(self, address: Address) -> Option<&'a Placed> {
        if self.is_linked {
            return None;
        }
        let earlier = self.map.sections.partition_point(|section| section.address <= address);
        self.map.sections[..earlier].last().filter(|section| address.since(section.address) <= section.size)
    }

    /// Absent for what an object leaves to the link.
    pub fn shown(self, address: Address) -> Option<Address> {
        if self.is_linked { Some(address) } else { Some(Address(address.since(self.section(address)?.address))) }
    }

    pub fn shown_hex(self, Hex(address): Hex) -> Option<Hex> {
        Some(Hex(self.shown(Address(address))?.0))
    }

    /// The name of `target`'s section, if that is not the one that holds `from`.
    pub fn other_section(self, from: Address, target: Address) -> Option<std::borrow::Cow<'a, str>> {
        let section = self.section(target)?;
        (self.section(from)?.address != section.address).then(|| self.map.string(section.section))
    }

    /// `0x10`, or `.rodata+0x10` in another section than `from`. Empty if it is not known.
    pub fn spell(self, from: Address, target: Address) -> String {
        match (self.shown(target), self.other_section(from, target)) {
            (Some(offset), Some(section)) => format!("{section}+{offset}"),
            (Some(address), None) => address.to_string(),
            (None, _) => String::new(),
        }
    }

    /// The map's ranges for one that a person gave. In objects, that is one for each section.
    pub fn ranges(self, shown: &Range<Address>) -> Vec<Range<Address>> {
        if self.is_linked {
            return vec![shown.clone()];
        }
        let sections = self.map.sections.iter().filter(|section| shown.start.0 < section.size);
        sections
            .map(|section| section.address + shown.start.0..section.address + shown.end.0.min(section.size))
            .collect()
    }
}
