//! The names that a linked file has for its addresses, from every place that holds some.

use object::elf::{PF_W, PF_X, SHF_WRITE};
use rayon::slice::ParallelSliceMut;

use super::source::{Location, Name};
use crate::arch::{self, Arch, Code, Contents};
use crate::elf::{Address, Binding, Elf, Image, SectionIndex, Symbol, SymbolKind, unwind};
use crate::map::{Document, Function};

/// A section, or a segment of a file that has lost its section headers.
pub struct Region<'a> {
    pub name: &'a [u8],
    pub address: Address,
    pub size: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub is_writable: bool,
    /// Its index in the file, or 0.
    index: SectionIndex,
    is_plt: bool,
}

/// Where a name came from. Of several for one address, the first in this order wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Map,
    Symbol(SymbolKind, Binding),
    Plt,
    Unwinding,
}

pub struct Entry<'a> {
    pub start: Location,
    /// Zero when unknown.
    pub size: u64,
    pub name: Name<'a>,
    /// What the entry itself says about its bytes.
    pub contents: Option<Contents>,
    origin: Origin,
}

/// A [`Location`]'s section is an index into `regions`.
pub struct Directory<'a> {
    pub regions: Vec<Region<'a>>,
    /// Sorted, one an address.
    pub entries: Vec<Entry<'a>>,
    /// Where each entry starts. Searching these alone touches far less memory.
    starts: Vec<Location>,
    /// What the mapping symbols say, sorted.
    pub changes: Vec<(Location, Contents)>,
    pub got: Option<Address>,
    /// The GOT slots that the loader fills from a symbol, sorted.
    slots: Vec<(Address, &'a [u8])>,
}

impl<'a> Directory<'a> {
    pub fn of(image: &Image<'a>, map: Option<&'a Document>) -> Directory<'a> {
        let (regions, arch) = (regions(image), arch::of(&image.elf));
        let named = |name: &[u8]| regions.iter().find(|region| region.name == name).map(|region| region.address);
        let (got, slots) = (named(b".got.plt").or(named(b".got")), image.dynamic_relocations().named_slots(&image.elf));
        let mut directory =
            Directory { regions, entries: Vec::new(), starts: Vec::new(), changes: Vec::new(), got, slots };
        if let Some(map) = map {
            directory.add_functions(map);
        }
        if image.elf.symbol_count() > 0 {
            directory.add_symbols(&image.elf, arch);
        } else if let Ok(dynamic) = Elf::parse_dynamic(image.elf.data) {
            directory.add_symbols(&dynamic, arch);
        }
        directory.add_plt_entries(arch);
        directory.add_frames(image);
        directory.entries.par_sort_by_key(|entry| (entry.start, entry.origin));
        // A label, or an unwind entry for part of a function, does not start another.
        directory.entries.dedup_by(|entry, last| {
            let is_minor = matches!(entry.origin, Origin::Symbol(SymbolKind::Label, _) | Origin::Unwinding);
            entry.start == last.start || is_minor && last.holds(entry.start)
        });
        directory.starts = directory.entries.iter().map(|entry| entry.start).collect();
        directory.changes.sort_by_key(|change| change.0);
        directory
    }

    /// The one region that holds `address`.
    pub fn locate(&self, address: Address) -> Option<Location> {
        let mut holders =
            self.regions.iter().zip(0..).filter(|(region, _)| address.since(region.address) < region.size);
        let (_, section) = holders.next()?;
        holders.next().is_none().then_some(Location { section, address })
    }

    /// The last entry at or before `location` in its region.
    pub fn before(&self, location: Location) -> Option<&Entry<'a>> {
        let earlier = &self.entries[..self.starts.partition_point(|start| *start <= location)];
        earlier.last().filter(|entry| entry.start.section == location.section)
    }

    pub fn slot(&self, address: Address) -> Option<&'a [u8]> {
        self.slots.binary_search_by_key(&address, |slot| slot.0).ok().map(|index| self.slots[index].1)
    }

    fn add_functions(&mut self, map: &'a Document) {
        for function in map.functions.iter() {
            let (Some(start), name @ [_, ..]) = (self.locate(function.address), map.bytes(function.name)) else {
                continue;
            };
            let contents = Some(Contents::Code { thumb: function.flags & Function::THUMB != 0 });
            self.entries.push(Entry {
                start,
                size: function.size,
                name: Name::Symbol(name),
                contents,
                origin: Origin::Map,
            });
        }
    }

    fn add_symbols(&mut self, elf: &Elf<'a>, arch: &'static dyn Arch) {
        let is_placed = |symbol: &Symbol| symbol.names_a_place() && symbol.kind != SymbolKind::ThreadLocal;
        for symbol in elf.symbols().map(|(_, symbol)| symbol).filter(is_placed) {
            let address = Address(arch.symbol_offset(&symbol));
            let Ok(section) = self.regions.binary_search_by_key(&symbol.section, |region| Some(region.index)) else {
                continue;
            };
            let (region, name) = (&self.regions[section], elf.symbol_name(&symbol));
            let start = Location { section: section as u32, address };
            let is_internal = name.is_empty() || name.starts_with(b".L") || name.starts_with(b"__ldmark_");
            if let Some(contents) = arch::mapping_symbol(name) {
                self.changes.push((start, contents));
            } else if !is_internal && address.since(region.address) < region.size {
                let contents = match symbol.kind {
                    SymbolKind::Data => Some(Contents::Data),
                    SymbolKind::Label => None,
                    _ => Some(Contents::Code { thumb: symbol.value & arch.mode_bit() != 0 }),
                };
                let origin = Origin::Symbol(symbol.kind, symbol.binding);
                self.entries.push(Entry { start, size: symbol.size, name: Name::Symbol(name), contents, origin });
            }
        }
    }

    fn add_plt_entries(&mut self, arch: &dyn Arch) {
        let Some(decoder) = arch.decoder() else { return };
        for (region, section) in self.regions.iter().zip(0..).filter(|(region, _)| region.is_plt) {
            let code = Code { bytes: region.bytes, address: region.address, thumb: false };
            let mut last_slot = None;
            for address in decoder.instructions(code).iter().map(|instruction| instruction.address) {
                // An entry that opens with a landing pad matches again after it.
                let slot = decoder.plt_slot(code.from(address), self.got.unwrap_or_default());
                let name = slot.filter(|_| slot != last_slot).and_then(|slot| self.slot(slot));
                last_slot = slot;
                if let Some(name) = name.map(Name::Plt) {
                    let (start, contents) = (Location { section, address }, Some(Contents::Code { thumb: false }));
                    self.entries.push(Entry { start, size: 0, name, contents, origin: Origin::Plt });
                }
            }
        }
    }

    /// Unwind tables matter only where stripping has removed the local symbols.
    fn add_frames(&mut self, image: &Image) {
        if self.entries.iter().any(|entry| entry.origin == Origin::Symbol(SymbolKind::Function, Binding::Local)) {
            return;
        }
        for range in unwind::frames(image).into_iter().map(|frame| frame.range) {
            let is_function = |start: &Location| self.regions[start.section as usize].is_function_code();
            let Some(start) = self.locate(range.start).filter(is_function) else { continue };
            let (size, name) = (range.end.since(range.start), Name::Unnamed(range.start));
            self.entries.push(Entry { start, size, name, contents: None, origin: Origin::Unwinding });
        }
    }
}

impl Region<'_> {
    fn is_function_code(&self) -> bool {
        self.is_code && !self.is_plt
    }
}

impl Entry<'_> {
    pub fn holds(&self, location: Location) -> bool {
        location.section == self.start.section && location.address.since(self.start.address) < self.size.max(1)
    }
}

fn regions<'a>(image: &Image<'a>) -> Vec<Region<'a>> {
    let sections = image.loaded.iter().map(|(index, section)| Region {
        name: image.elf.section_name(section),
        address: section.address,
        size: section.size,
        bytes: image.elf.contents(*index).unwrap_or_default(),
        is_code: section.is_code(),
        is_writable: section.flags.contains(SHF_WRITE),
        index: *index,
        is_plt: image.is_plt(section),
    });
    let segments = image.loads().map(|segment| Region {
        name: b"",
        address: segment.address,
        size: segment.file_size,
        bytes: image.elf.bytes_at(segment.offset, segment.file_size).unwrap_or_default(),
        is_code: segment.flags.contains(PF_X),
        is_writable: segment.flags.contains(PF_W),
        index: SectionIndex::NULL,
        is_plt: false,
    });
    let mut regions: Vec<_> = if image.loaded.is_empty() { segments.collect() } else { sections.collect() };
    regions.retain(|region| region.address.0.checked_add(region.size).is_some());
    regions
}
