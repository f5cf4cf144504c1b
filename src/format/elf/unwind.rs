//! Function bounds and landing pads from unwind tables, which survive stripping.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DwEhPe, EhFrame, EndianSlice, Pointer, Reader, RunTimeEndian,
    UnwindSection,
};
use object::Endian;

use crate::format::Address;
use crate::format::Binary;
use crate::format::Image;

/// In place of an encoding: the field is absent.
const OMITTED: u8 = 0xff;

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;

/// The code that one entry of an unwind table covers.
pub struct UnwindEntry {
    pub range: Range<Address>,
    /// Where the table holds the start of the range.
    pub start_field: PointerField,
    /// The table of exception handlers (the LSDA).
    pub handlers: Option<Address>,
}

#[derive(Clone, Copy)]
pub struct PointerField {
    pub address: Address,
    pub size: u8,
    pub form: PointerForm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PointerForm {
    Absolute,
    /// From the field itself.
    Relative,
    /// The same, with the top bit left for other uses.
    Relative31,
    Other,
}

impl PointerField {
    fn new(file: &Binary, address: Address, encoding: DwEhPe) -> PointerField {
        let size = match encoding.format() {
            gimli::DW_EH_PE_absptr => file.pointer_size(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => 4,
            gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => 8,
            _ => return PointerField { address, size: 1, form: PointerForm::Other },
        };
        let form = match encoding.application() {
            gimli::DW_EH_PE_absptr => PointerForm::Absolute,
            gimli::DW_EH_PE_pcrel => PointerForm::Relative,
            _ => PointerForm::Other,
        };
        PointerField { address, size, form }
    }

    fn read(self, file: &Binary, bytes: &[u8]) -> Option<Address> {
        let number = file.number(bytes, 0, self.size)?;
        match self.form {
            PointerForm::Relative if self.size == 4 => Some(self.address.offset((number as i32).into())),
            PointerForm::Relative => Some(self.address + number),
            _ => Some(Address(number)),
        }
    }
}

/// A file whose sections have addresses, and whose pointers are filled in.
pub trait Loaded {
    fn file(&self) -> &Binary<'_>;

    /// The bytes from `address` on, as far as they are contiguous.
    fn loaded_bytes(&self, address: Address) -> Option<&[u8]>;
}

impl Loaded for Image<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.file
    }

    fn loaded_bytes(&self, address: Address) -> Option<&[u8]> {
        self.bytes_from(address)
    }
}

fn endian(file: &Binary) -> RunTimeEndian {
    if file.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little }
}

/// The entries of an `.eh_frame` section at `address`, up to the first malformed one.
pub fn dwarf_entries(file: &Binary, section: &[u8], address: Address) -> Vec<UnwindEntry> {
    const SHORTEST_ENTRY: usize = 16;
    let mut found = Vec::with_capacity(section.len() / SHORTEST_ENTRY);
    let mut table = EhFrame::new(section, endian(file));
    table.set_address_size(file.pointer_size());
    let bases = BaseAddresses::default().set_eh_frame(address.0);
    // Thousands of entries in a row share their common part.
    let mut last_common: Option<CommonInformationEntry<Bytes>> = None;
    let mut entries = table.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|table, bases, offset| match &last_common {
            Some(common) if common.offset() == offset.0 => Ok(common.clone()),
            _ => table.cie_from_offset(bases, offset).inspect(|common| last_common = Some(common.clone())),
        });
        let Ok(entry) = parsed else { continue };
        let start = Address(entry.initial_address());
        let handlers = match entry.lsda() {
            Some(Pointer::Direct(address)) => Some(Address(address)),
            _ => None,
        };
        // The start follows the entry's length and the distance to its common part.
        let header_size = u64::from(entry.cie().encoding().format.initial_length_size()) + 4;
        let encoding = entry.cie().fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr);
        let start_field = PointerField::new(file, address + entry.offset() as u64 + header_size, encoding);
        found.push(UnwindEntry { range: start..start + entry.len(), start_field, handlers });
    }
    found
}

/// The personality routines that an `.eh_frame` section points straight at, each with the field that does.
pub fn personalities(file: &Binary, section: &[u8], address: Address) -> Vec<(PointerField, Address)> {
    let mut found = Vec::new();
    let mut table = EhFrame::new(section, endian(file));
    table.set_address_size(file.pointer_size());
    let bases = BaseAddresses::default().set_eh_frame(address.0);
    let mut entries = table.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Cie(common) = entry else { continue };
        let Some((encoding, Pointer::Direct(routine))) = common.personality_with_encoding() else { continue };
        // gimli does not say where the pointer is, but its encoding comes right before it.
        for offset in common.offset() + 1..section.len().min(common.offset() + common.entry_len()) {
            let field = PointerField::new(file, address + offset as u64, encoding);
            if section[offset - 1] == encoding.0 && field.read(file, &section[offset..]) == Some(Address(routine)) {
                found.push((field, Address(routine)));
                break;
            }
        }
    }
    found
}

/// A row of `.eh_frame_hdr`'s search table holds a function's start and its entry, both as distances from the section.
pub const INDEX_ROW_SIZE: usize = 8;

/// Where the search table is in `.eh_frame_hdr`. Empty unless it has the one form that unwinders search.
pub fn index_rows(file: &Binary, section: &[u8]) -> Range<usize> {
    const VERSION_AND_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    const HEADER_SIZE: usize = 12;
    match file.number(section, 8, 4) {
        Some(count) if section.starts_with(&VERSION_AND_ENCODINGS) => {
            HEADER_SIZE..section.len().min(HEADER_SIZE + count as usize * INDEX_ROW_SIZE)
        }
        _ => 0..0,
    }
}

/// Where exceptions land. Both lists are sorted.
#[derive(Default)]
pub struct LandingPads {
    pub pads: Vec<Address>,
    /// The starts of the entries that have a pad outside their own range, as the parts of a split function do.
    pub caught_elsewhere: Vec<Address>,
}

/// A malformed table of handlers gives the pads before its fault.
pub fn landing_pads(file: &dyn Loaded, entries: &[UnwindEntry]) -> LandingPads {
    let mut tables: Vec<Address> = entries.iter().filter_map(|entry| entry.handlers).collect();
    tables.sort_unstable();
    let mut found = LandingPads::default();
    for entry in entries {
        let Some(table) = entry.handlers else { continue };
        // Each part of a function that clang splits has a table, whose stated length runs over the later parts' tables.
        let next_table = tables.get(tables.partition_point(|other| *other <= table));
        let room = next_table.map_or(u64::MAX, |next| next.since(table));
        let first = found.pads.len();
        read_call_sites(file, table, room, entry.range.start, &mut found.pads);
        if found.pads[first..].iter().any(|pad| !entry.range.contains(pad)) {
            found.caught_elsewhere.push(entry.range.start);
        }
    }
    found.pads.sort_unstable();
    found.pads.dedup();
    found
}

/// Reads at most `room` bytes of the table.
fn read_call_sites(
    file: &dyn Loaded,
    table: Address,
    room: u64,
    function: Address,
    pads: &mut Vec<Address>,
) -> Option<()> {
    let loaded = file.loaded_bytes(table)?;
    let mut bytes = Bytes::new(&loaded[..room.min(loaded.len() as u64) as usize], endian(file.file()));
    let stated_base = read_base(file.file(), &mut bytes, table)?;
    let base = stated_base.unwrap_or(function);
    // A linker may drop the unwind entry of an empty part, and then only its own header shows where its table starts.
    let starts_another_table = |address: Address| {
        let start = Address(address.0.next_multiple_of(4));
        let Some(rest) = loaded.get(start.since(table) as usize..) else { return false };
        stated_base.is_some()
            && rest.first() == loaded.first()
            && read_base(file.file(), &mut Bytes::new(rest, endian(file.file())), start) == Some(stated_base)
    };
    let has_types = bytes.read_u8().ok()? != OMITTED;
    if has_types {
        bytes.read_uleb128().ok()?;
    }
    let encoding = bytes.read_u8().ok()?;
    let length = bytes.read_uleb128().ok()?;
    let mut sites = bytes.split(length.min(bytes.len() as u64) as usize).ok()?;
    while !sites.is_empty() && !starts_another_table(table + (sites.as_ptr().addr() - loaded.as_ptr().addr()) as u64) {
        let _start = read_number(file.file(), &mut sites, encoding)?;
        let _length = read_number(file.file(), &mut sites, encoding)?;
        let pad = read_number(file.file(), &mut sites, encoding)?;
        let _action = sites.read_uleb128().ok()?;
        if pad != 0 {
            pads.push(base + pad);
        }
    }
    Some(())
}

/// Reads the start of the `table` of handlers: the address from which its landing pads count, if it states one.
fn read_base(file: &Binary, bytes: &mut Bytes, table: Address) -> Option<Option<Address>> {
    const PC_RELATIVE: u8 = 0x10;
    Some(match bytes.read_u8().ok()? {
        OMITTED => None,
        encoding if encoding & 0x70 == PC_RELATIVE => Some(table + 1 + read_number(file, bytes, encoding)?),
        encoding => Some(Address(read_number(file, bytes, encoding)?)),
    })
}

/// Reads a number in one of DWARF's `DW_EH_PE_` formats.
fn read_number(file: &Binary, bytes: &mut Bytes, encoding: u8) -> Option<u64> {
    match encoding & 0xf {
        0 => bytes.read_address(file.pointer_size()).ok(),
        1 => bytes.read_uleb128().ok(),
        2 => bytes.read_u16().ok().map(u64::from),
        3 => bytes.read_u32().ok().map(u64::from),
        4 | 12 => bytes.read_u64().ok(),
        11 => bytes.read_i32().ok().map(|value| value as u64),
        _ => None,
    }
}
