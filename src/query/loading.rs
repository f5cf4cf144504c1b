//! Between a map's addresses and the ones that a person has, which depend on where the file was loaded.

use anyhow::{Result, bail};

use super::Places;
use crate::map::{Address, Document, Placed};

pub enum Loading {
    /// All of a linked file moves by one distance, which may be 0.
    Whole { bias: u64 },
    /// Each section of an object, such as a kernel module, goes somewhere of its own. They are known by name.
    BySection(Vec<(String, Address)>),
}

/// An address as a person knows it. With a section, it is an offset in that.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub section: Option<&'a Placed>,
    pub address: Address,
}

impl Loading {
    /// Fails unless each name is that of one section.
    pub fn check(&self, map: &Document) -> Result<()> {
        let Loading::BySection(loaded) = self else { return Ok(()) };
        for (name, _) in loaded {
            match sections_named(map, name).count() {
                0 => bail!("it has no section {name}"),
                1 => {}
                _ => bail!("it has several sections named {name}"),
            }
        }
        Ok(())
    }

    /// The addresses of the map that a person's address may mean. An offset in an object means one in each section.
    pub fn in_map(&self, map: &Document, given: Address) -> Vec<Address> {
        let mut addresses = Vec::new();
        match self {
            Loading::Whole { bias } if Places::of(map).are_linked() => {
                addresses.push(Address(given.0.wrapping_sub(*bias)))
            }
            Loading::Whole { .. } => {
                addresses.extend(Places::of(map).ranges(&(given..given + 1)).iter().map(|range| range.start));
                addresses.retain(|address| map.function_at(*address).is_some());
            }
            Loading::BySection(loaded) => {
                for (name, start) in loaded {
                    let holders = sections_named(map, name).filter(|section| given.since(*start) < section.size);
                    addresses.extend(holders.map(|section| section.address + given.since(*start)));
                }
            }
        }
        addresses
    }

    pub fn shown<'a>(&self, map: &'a Document<'a>, address: Address) -> Shown<'a> {
        let section = Places::of(map).section(address);
        match (self, section) {
            (Loading::Whole { bias }, None) => Shown { section, address: address + *bias },
            (Loading::BySection(loaded), Some(placed)) => {
                let offset = address.since(placed.address);
                match loaded.iter().find(|(name, _)| name.as_bytes() == map.bytes(placed.section)) {
                    Some((_, start)) => Shown { section: None, address: *start + offset },
                    None => Shown { section, address: Address(offset) },
                }
            }
            (_, Some(placed)) => Shown { section, address: Address(address.since(placed.address)) },
            (_, None) => Shown { section, address },
        }
    }
}

pub fn sections_named<'a>(map: &'a Document, name: &'a str) -> impl Iterator<Item = &'a Placed> {
    map.sections.iter().filter(|section| map.bytes(section.section) == name.as_bytes())
}
