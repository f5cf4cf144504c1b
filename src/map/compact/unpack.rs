//! From the compact form back to a map.

use bytemuck::Pod;

use super::bits::{BitReader, from_zigzag};
use super::layout::{Column, GROUP_ENTRY_SIZE, GROUP_LENGTH, Packed, PackedHeader, VERSION, VERSION_OFFSET};
use super::rule::{CodeReader, Rule};
use crate::format::Address;
use crate::map::{Block, Document, FormatError, Piece, binary};

/// The same map in the full form, in words so that it is aligned. Where the code has changed, so have the targets that
/// come from it, so the caller must go on to check the map's `code_hash`.
pub fn expand(bytes: &[u8], code: &CodeReader) -> Result<Vec<u64>, FormatError> {
    // Without the packed tables, it is a map of the full form.
    let bytes = &bytes[..binary::header_of_version(bytes, VERSION)?.size as usize];
    let mut plain = bytes.to_vec();
    plain[VERSION_OFFSET..VERSION_OFFSET + 4].copy_from_slice(&binary::VERSION.to_le_bytes());
    for table in Packed::ALL.into_iter().filter(|table| table.is_listed_in(bytes)) {
        plain[table.directory_entry()..][..12].fill(0);
    }
    let mut map = binary::parse(&plain)?;
    if unpack_into(&mut map, bytes, code).is_none() {
        return Err(FormatError::Corrupt("a packed table is malformed".into()));
    }
    let layout = binary::Layout::of(&map, Address(0)).map_err(|error| FormatError::Corrupt(error.to_string()))?;
    Ok(layout.to_words())
}

fn unpack_into(map: &mut Document, bytes: &[u8], code: &CodeReader) -> Option<()> {
    map.calls = unpack(bytes, Packed::Calls, code)?.into();
    map.fixups = unpack(bytes, Packed::Fixups, code)?.into();
    map.functions = unpack(bytes, Packed::Functions, code)?.into();
    map.sections = unpack(bytes, Packed::Sections, code)?.into();
    map.data = unpack(bytes, Packed::Data, code)?.into();
    if map.shuffling.is_some() {
        map.pieces = unpack_pieces(bytes, code)?.into();
    }
    unpack_blocks(map, bytes, code)
}

fn unpack_pieces(bytes: &[u8], code: &CodeReader) -> Option<Vec<Piece>> {
    let mut unpacker = Unpacker::<Piece>::new(bytes, Packed::Pieces)?;
    let mut pieces = Vec::new();
    for index in 0..unpacker.count {
        let (address, template) = unpacker.begin(index)?;
        let size = unpacker.size()?;
        let original = unpacker.target(Rule::of_template(template.address), address, code)?;
        pieces.push(Piece { address, size, original, ..template });
    }
    Some(pieces)
}

/// A table whose records start with two words: the address, and then the size or the target.
fn unpack<T: Pod>(bytes: &[u8], table: Packed, code: &CodeReader) -> Option<Vec<T>> {
    let mut unpacker = Unpacker::<T>::new(bytes, table)?;
    let mut records = Vec::new();
    for index in 0..unpacker.count {
        let (address, mut record) = unpacker.begin(index)?;
        let words: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut record));
        let rule = Rule::of_template(Address(words[0]));
        words[0] = address.0;
        words[1] = if table.has_sizes() { unpacker.size()? } else { unpacker.target(rule, address, code)?.0 };
        records.push(record);
    }
    Some(records)
}

fn unpack_blocks(map: &mut Document, bytes: &[u8], code: &CodeReader) -> Option<()> {
    let successor_rules = Unpacker::<Rule>::new(bytes, Packed::Successors)?.templates;
    let mut unpacker = Unpacker::<Block>::new(bytes, Packed::Blocks)?;
    let successors = map.successors.to_mut();
    for index in 0..unpacker.count {
        let (address, template) = unpacker.begin(index)?;
        let size = unpacker.size()?.try_into().ok()?;
        let mut block = Block { address, size, first_successor: successors.len() as u32, ..template };
        if Rule::of_template(template.address).has_id != 0 {
            block.id = unpacker.number(Column::Size)?.try_into().ok()?;
        }
        for _ in 0..block.successor_count {
            let rule = successor_rules.get(unpacker.number(Column::Successor)? as usize)?;
            successors.push(unpacker.target(*rule, unpacker.end, code)?);
        }
        map.blocks.to_mut().push(block);
    }
    Some(())
}

/// Each method gives `None` if the table is malformed.
struct Unpacker<'a, T> {
    count: usize,
    header: PackedHeader,
    templates: Vec<T>,
    groups: &'a [u8],
    bits: BitReader<'a>,
    end: Address,
    last_target: Address,
}

impl<'a, T: Pod> Unpacker<'a, T> {
    fn new(bytes: &'a [u8], table: Packed) -> Option<Self> {
        let entry = bytes.get(table.directory_entry()..)?;
        let offset = u64::from_le_bytes(*entry.first_chunk()?);
        let count = u32::from_le_bytes(*entry.get(8..)?.first_chunk()?) as usize;
        let (header, rest) = bytes.get(usize::try_from(offset).ok()?..)?.split_at_checked(size_of::<PackedHeader>())?;
        let header: PackedHeader = bytemuck::pod_read_unaligned(header);
        let (templates, rest) = rest.split_at_checked((header.template_count as usize).checked_mul(size_of::<T>())?)?;
        let (groups, bits) = rest.split_at_checked(count.div_ceil(GROUP_LENGTH) * GROUP_ENTRY_SIZE)?;
        Some(Unpacker {
            count,
            header,
            templates: templates.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
            groups,
            bits: BitReader { bytes: bits, position: 0 },
            end: Address(0),
            last_target: Address(0),
        })
    }

    /// The address and the template of the next record.
    fn begin(&mut self, index: usize) -> Option<(Address, T)> {
        if index.is_multiple_of(GROUP_LENGTH) {
            let group = &self.groups[index / GROUP_LENGTH * GROUP_ENTRY_SIZE..];
            self.end = Address(u64::from_le_bytes(*group.first_chunk()?));
            self.last_target = self.end;
        }
        let rank = self.number(Column::Template)?;
        self.end = self.end + self.number(Column::Gap)?;
        Some((self.end, *self.templates.get(rank as usize)?))
    }

    fn number(&mut self, column: Column) -> Option<u64> {
        self.bits.number(self.header.orders[column as usize])
    }

    fn size(&mut self) -> Option<u64> {
        let size = self.number(Column::Size)?;
        self.end = self.end + size;
        Some(size)
    }

    /// As in the full form, a record with no target holds 0.
    fn target(&mut self, rule: Rule, anchor: Address, code: &CodeReader) -> Option<Address> {
        match rule.target {
            Rule::NO_TARGET => Some(Address(0)),
            Rule::SPELLED_OUT => {
                self.last_target = self.last_target.offset(from_zigzag(self.number(Column::Target)?));
                Some(self.last_target)
            }
            // If the code is gone, the map will be found stale, which is the better explanation.
            Rule::DERIVED => Some(rule.derive(anchor, code).unwrap_or_default()),
            _ => None,
        }
    }
}
