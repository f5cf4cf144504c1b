//! Function bounds and landing pads from a linked file's unwind tables, which survive stripping.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EhFrameOffset, EndianSlice, Pointer, Reader,
    RunTimeEndian, UnwindSection,
};
use object::{Endian, elf};

use super::{Address, Image};

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;

/// The code that one unwind entry covers.
pub struct Frame {
    pub range: Range<Address>,
    /// The table of exception handlers (the LSDA).
    handlers: Option<Address>,
}

/// All frames, sorted by address. A malformed entry ends the list.
pub fn frames(image: &Image) -> Vec<Frame> {
    let mut frames = dwarf_frames(image);
    if image.elf.machine() == elf::EM_ARM {
        frames.extend(arm_frames(image));
    }
    frames.sort_by_key(|frame| frame.range.start);
    frames
}

fn endian(image: &Image) -> RunTimeEndian {
    if image.elf.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little }
}

fn dwarf_frames(image: &Image) -> Vec<Frame> {
    let Some((index, section)) = image.elf.sections_named(b".eh_frame").next() else { return Vec::new() };
    let mut table = EhFrame::new(image.elf.contents(index).unwrap_or_default(), endian(image));
    table.set_address_size(image.elf.pointer_size());
    let bases = BaseAddresses::default().set_eh_frame(section.address.0);
    let (mut entries, mut frames) = (table.entries(&bases), Vec::new());
    // Thousands of entries in a row share one CIE.
    let mut last: Option<CommonInformationEntry<Bytes>> = None;
    let mut common = |table: &EhFrame<_>, bases: &BaseAddresses, offset: EhFrameOffset| match &last {
        Some(known) if known.offset() == offset.0 => Ok(known.clone()),
        _ => table.cie_from_offset(bases, offset).inspect(|new| last = Some(new.clone())),
    };
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(&mut common) else { continue };
        let start = Address(entry.initial_address());
        let handlers = match entry.lsda() {
            Some(Pointer::Direct(address)) => Some(Address(address)),
            _ => None,
        };
        frames.push(Frame { range: start..start + entry.len(), handlers });
    }
    frames
}

/// ARM's index has two words a function: its start, and unwind codes or a pointer to them.
fn arm_frames(image: &Image) -> Vec<Frame> {
    let word = |at: Address| image.elf.number(image.bytes_from(at)?, 0, 4).map(|word| word as u32);
    let pointer = |at: Address| {
        let word = word(at).filter(|word| word >> 31 == 0 && *word != 1)?;
        Some(Address(at.offset(i64::from((word << 1) as i32 >> 1)).0 & 0xffff_fffe))
    };
    let handlers = |entry: Address| {
        let table = pointer(entry + 4)?;
        pointer(table)?;
        Some(table + 8 + 4 * u64::from(word(table + 4)? >> 24))
    };
    let tables = image.loaded.iter().filter(|(_, section)| section.kind == elf::SHT_ARM_EXIDX);
    let entries = tables.flat_map(|(_, table)| (0..table.size / 8).map(|index| table.address + 8 * index));
    let starts: Vec<_> = entries.filter_map(|entry| Some((pointer(entry)?, handlers(entry)))).collect();
    let frame = |(index, &(start, handlers)): (usize, &(Address, Option<Address>))| {
        let end = starts.get(index + 1).map(|next| next.0);
        let end = end.or_else(|| image.sections_at(start).next().map(|(_, section)| section.range().end))?;
        Some(Frame { range: start..end, handlers })
    };
    starts.iter().enumerate().filter_map(frame).collect()
}

impl Frame {
    /// Where exceptions thrown in this frame land.
    pub fn landing_pads(&self, image: &Image) -> Vec<Address> {
        let mut pads = Vec::new();
        if let Some(table) = self.handlers {
            self.read_call_sites(image, table, &mut pads);
        }
        pads
    }

    fn read_call_sites(&self, image: &Image, table: Address, pads: &mut Vec<Address>) -> Option<()> {
        const OMITTED: u8 = 0xff;
        const PC_RELATIVE: u8 = 0x10;
        let mut bytes = Bytes::new(image.bytes_from(table)?, endian(image));
        let number = |bytes: &mut Bytes, encoding: u8| match encoding & 0xf {
            0 => bytes.read_address(image.elf.pointer_size()).ok(),
            1 => bytes.read_uleb128().ok(),
            2 => bytes.read_u16().ok().map(u64::from),
            3 => bytes.read_u32().ok().map(u64::from),
            4 | 12 => bytes.read_u64().ok(),
            11 => bytes.read_i32().ok().map(|value| value as u64),
            _ => None,
        };
        let base = match bytes.read_u8().ok()? {
            OMITTED => self.range.start,
            encoding if encoding & 0x70 == PC_RELATIVE => table + 1 + number(&mut bytes, encoding)?,
            encoding => Address(number(&mut bytes, encoding)?),
        };
        if bytes.read_u8().ok()? != OMITTED {
            bytes.read_uleb128().ok()?;
        }
        let encoding = bytes.read_u8().ok()?;
        let length = bytes.read_uleb128().ok()?;
        let mut sites = bytes.split(usize::try_from(length).ok()?).ok()?;
        while !sites.is_empty() {
            let [_start, _length, pad] = [(); 3].map(|()| number(&mut sites, encoding));
            sites.read_uleb128().ok()?;
            pads.extend(pad.filter(|pad| *pad != 0).map(|pad| base + pad));
        }
        Some(())
    }
}
