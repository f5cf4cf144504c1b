//! From a map to its compact form.

use std::cmp::Reverse;
use std::mem::take;

use anyhow::{Context, Result};
use bytemuck::Pod;
use foldhash::HashMap;

use super::bits::{BitWriter, best_order, zigzag};
use super::layout::{Column, GROUP_LENGTH, Packed, PackedHeader, SIZE_OFFSET, VERSION, VERSION_OFFSET};
use super::rule::{CodeReader, FieldPlace, Rule};
use crate::format::{Address, Image};
use crate::map::binary::Layout;
use crate::map::embedded::without_names;
use crate::map::{Block, Call, Document, Fixup, Function, Piece, Placed, Span, Text};

/// The compact table of the program `image`. Its header does not yet have its own address.
pub fn encode(map: &Document, image: &Image) -> Result<Vec<u8>> {
    let mut map = map.clone();
    // Each distinct instruction would need a string, and each distinct addend a template.
    for mark in map.marks.to_mut() {
        mark.instruction = Text::default();
    }
    for fixup in map.fixups.to_mut() {
        fixup.addend = 0;
    }
    let mut map = without_names(map)?;
    let code = &|address| code_at(image, address);
    let (blocks, successors) = pack_blocks(&map, code)?;
    let mut tables = vec![
        (Packed::Calls, pack_calls(&take(&mut map.calls), code)?),
        (Packed::Blocks, blocks),
        (Packed::Successors, successors),
        (Packed::Fixups, pack_fixups(&take(&mut map.fixups), code)?),
        (Packed::Functions, pack_ranges(&take(&mut map.functions), split_function)?),
        (Packed::Sections, pack_ranges(&take(&mut map.sections), split_section)?),
        (Packed::Data, pack_ranges(&take(&mut map.data), split_span)?),
    ];
    if map.shuffling.is_some() {
        tables.push((Packed::Pieces, pack_pieces(&take(&mut map.pieces), map.is_of_a_copy())?));
    }
    map.blocks = Default::default();
    map.successors = Default::default();

    // What is left is laid out as in the full form, and the packed tables follow it.
    let mut bytes = Vec::new();
    Layout::of(&map, Address(0))?.write(&mut bytes)?;
    for (table, packed) in tables {
        let entry = table.directory_entry();
        let offset = bytes.len() as u64;
        overwrite(&mut bytes, entry, &offset.to_le_bytes());
        overwrite(&mut bytes, entry + 8, &packed.count.to_le_bytes());
        bytes.extend(packed.bytes);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    let size = bytes.len() as u64;
    overwrite(&mut bytes, SIZE_OFFSET, &size.to_le_bytes());
    overwrite(&mut bytes, VERSION_OFFSET, &VERSION.to_le_bytes());
    Ok(bytes)
}

fn overwrite(bytes: &mut [u8], offset: usize, field: &[u8]) {
    bytes[offset..offset + field.len()].copy_from_slice(field);
}

/// Only code is sure to be the same in memory as in the file, and only where no overlay takes turns with it.
fn code_at<'a>(image: &Image<'a>, address: Address) -> &'a [u8] {
    let mut sections = image.sections_at(address);
    match (sections.next(), sections.next()) {
        (Some((index, section)), None) if section.is_code() => image.section_bytes(*index, address).unwrap_or_default(),
        _ => &[],
    }
}

fn pack_calls(calls: &[Call], code: &CodeReader) -> Result<PackedTable> {
    let mut packer = Packer::default();
    for call in calls {
        let mut rule = Rule::default();
        if !call.has(Call::INDIRECT) {
            rule = Rule::finding(call.target, call.address, FieldPlace::EndingAt(call.size), code);
        }
        packer.begin(call.address, &Call { address: rule.in_place_of_an_address(), target: Address(0), ..*call });
        packer.add_target(rule, call.target);
    }
    packer.finish(&[])
}

fn pack_fixups(fixups: &[Fixup], code: &CodeReader) -> Result<PackedTable> {
    let mut packer = Packer::default();
    for fixup in fixups {
        let mut rule = Rule::default();
        if let Some(target) = fixup.target() {
            // The loader may rewrite an absolute field, so only a distance is read from the code.
            let code = if fixup.has(Fixup::PC_RELATIVE) { code } else { &|_| &[][..] };
            rule = Rule::finding(target, fixup.address, FieldPlace::AtAnchor, code);
        }
        packer.begin(fixup.address, &Fixup { address: rule.in_place_of_an_address(), target: Address(0), ..*fixup });
        packer.add_target(rule, fixup.target);
    }
    packer.finish(&[])
}

/// The blocks, and the templates of their successors.
fn pack_blocks(map: &Document, code: &CodeReader) -> Result<(PackedTable, PackedTable)> {
    let mut packer = Packer::default();
    let mut successor_templates = Templates::default();
    for block in map.blocks.iter() {
        let mut rule = Rule::default();
        let has_id = block.id != Block::DECODED;
        rule.has_id = has_id.into();
        let address = rule.in_place_of_an_address();
        packer.begin(block.address, &Block { address, size: 0, id: Block::DECODED, first_successor: 0, ..*block });
        packer.add_size(block.size.into());
        if has_id {
            packer.numbers.push((Column::Size, block.id.into()));
        }
        for &successor in map.successors_of(block) {
            let rule = Rule::finding(successor, packer.end, FieldPlace::EndingAt(0), code);
            packer.numbers.push((Column::Successor, successor_templates.add(&rule)));
            packer.add_target(rule, successor);
        }
    }
    let (bytes, ranks) = successor_templates.by_frequency();
    let header = PackedHeader { template_count: ranks.len() as u32, ..PackedHeader::default() };
    let successors = PackedTable { count: 0, bytes: [bytemuck::bytes_of(&header), &bytes].concat() };
    Ok((packer.finish(&ranks)?, successors))
}

fn pack_pieces(pieces: &[Piece], has_originals: bool) -> Result<PackedTable> {
    let mut rule = Rule::default();
    if has_originals {
        rule.target = Rule::SPELLED_OUT;
    }
    let mut packer = Packer::default();
    for piece in pieces {
        let template = Piece { address: rule.in_place_of_an_address(), size: 0, original: Address(0), ..*piece };
        packer.begin(piece.address, &template);
        packer.add_size(piece.size);
        packer.add_target(rule, piece.original);
    }
    packer.finish(&[])
}

/// `split` gives a record's address, its size, and the rest of it.
fn pack_ranges<T: Pod>(records: &[T], split: fn(T) -> (Address, u64, T)) -> Result<PackedTable> {
    let mut packer = Packer::default();
    for record in records {
        let (address, size, template) = split(*record);
        packer.begin(address, &template);
        packer.add_size(size);
    }
    packer.finish(&[])
}

fn split_function(function: Function) -> (Address, u64, Function) {
    (function.address, function.size, Function { address: Address(0), size: 0, ..function })
}

fn split_section(section: Placed) -> (Address, u64, Placed) {
    (section.address, section.size, Placed { address: Address(0), size: 0, ..section })
}

fn split_span(span: Span) -> (Address, u64, Span) {
    (span.address, span.size, Span { address: Address(0), size: 0, ..span })
}

/// The distinct templates of a table, numbered as they first occur.
#[derive(Default)]
struct Templates {
    numbers: HashMap<Vec<u8>, usize>,
    uses: Vec<u64>,
}

impl Templates {
    fn add(&mut self, template: &impl Pod) -> u64 {
        let bytes = bytemuck::bytes_of(template);
        let number = match self.numbers.get(bytes) {
            Some(number) => *number,
            None => {
                self.numbers.insert(bytes.to_vec(), self.uses.len());
                self.uses.push(0);
                self.uses.len() - 1
            }
        };
        self.uses[number] += 1;
        number as u64
    }

    /// The templates with the commonest first, and the rank in that order of each number that `add` gave.
    fn by_frequency(self) -> (Vec<u8>, Vec<u64>) {
        let mut sorted: Vec<(Vec<u8>, usize)> = self.numbers.into_iter().collect();
        sorted.sort_by_key(|(_, number)| (Reverse(self.uses[*number]), *number));
        let mut bytes = Vec::new();
        let mut ranks = vec![0; sorted.len()];
        for (rank, (template, number)) in (0..).zip(sorted) {
            bytes.extend(template);
            ranks[number] = rank;
        }
        (bytes, ranks)
    }
}

struct PackedTable {
    count: u32,
    bytes: Vec<u8>,
}

/// Collects a table's numbers. They become bits only once all are known, since that decides the codes.
#[derive(Default)]
struct Packer {
    templates: Templates,
    numbers: Vec<(Column, u64)>,
    /// The address of each group, and the position of its first number.
    groups: Vec<(Address, usize)>,
    count: usize,
    end: Address,
    last_target: Address,
}

impl Packer {
    fn begin(&mut self, address: Address, template: &impl Pod) {
        if self.count.is_multiple_of(GROUP_LENGTH) {
            self.groups.push((address, self.numbers.len()));
            self.end = address;
            self.last_target = address;
        }
        self.count += 1;
        self.numbers.push((Column::Template, self.templates.add(template)));
        // Where records overlap this wraps, and takes many bits. That is rare.
        self.numbers.push((Column::Gap, address.since(self.end)));
        self.end = address;
    }

    fn add_size(&mut self, size: u64) {
        self.numbers.push((Column::Size, size));
        self.end = self.end + size;
    }

    fn add_target(&mut self, rule: Rule, target: Address) {
        if rule.target == Rule::SPELLED_OUT {
            self.numbers.push((Column::Target, zigzag(target.since(self.last_target) as i64)));
            self.last_target = target;
        }
    }

    fn finish(mut self, successor_ranks: &[u64]) -> Result<PackedTable> {
        let (templates, ranks) = self.templates.by_frequency();
        for (column, number) in &mut self.numbers {
            match column {
                Column::Template => *number = ranks[*number as usize],
                Column::Successor => *number = successor_ranks[*number as usize],
                Column::Gap | Column::Size | Column::Target => {}
            }
        }
        let mut header = PackedHeader { template_count: ranks.len() as u32, ..PackedHeader::default() };
        for wanted in [Column::Template, Column::Gap, Column::Size, Column::Target, Column::Successor] {
            let numbers = self.numbers.iter().filter(|(column, _)| *column == wanted);
            header.orders[wanted as usize] = best_order(numbers.map(|(_, number)| *number));
        }

        let mut bytes = [bytemuck::bytes_of(&header), &templates].concat();
        let mut bits = BitWriter::default();
        let mut groups = self.groups.iter().peekable();
        for (position, (column, number)) in self.numbers.iter().enumerate() {
            if let Some((address, _)) = groups.next_if(|(_, first)| *first == position) {
                let first_bit = u32::try_from(bits.position).context("a compact table cannot exceed 512 MiB")?;
                bytes.extend(address.0.to_le_bytes());
                bytes.extend(first_bit.to_le_bytes());
            }
            bits.number(*number, header.orders[*column as usize]);
        }
        bytes.extend(bits.bytes);
        Ok(PackedTable { count: self.count as u32, bytes })
    }
}
