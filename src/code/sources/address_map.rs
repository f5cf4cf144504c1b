//! LLVM's basic block address maps (`-fbasic-block-address-map`). For each function, with numbers in ULEB128:
//!
//! ```text
//! version  features  [range count]  { address  block count  { [id]  offset  [call ends]  size  flags  [hash] } }  [profile]
//! ```
//!
//! clang 14 writes another section type, with no version or features, and measures offsets from the function.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use gimli::Reader as _;

use super::input::InputObject;
use super::region::Position;
use super::source::CompilerBlock;
use crate::arch::Role;
use crate::format::{Address, Reloc};
use crate::inputs::Place;

const UNVERSIONED_TYPE: u32 = 0x6fff_4c08;
const VERSIONED_TYPE: u32 = 0x6fff_4c0a;

const ENTRY_COUNT: u64 = 1;
const FREQUENCIES: u64 = 2;
const PROBABILITIES: u64 = 4;
const SEVERAL_RANGES: u64 = 8;
const NO_BLOCKS: u64 = 16;
const CALL_ENDS: u64 = 32;
const HASHES: u64 = 64;
const MEASURED_FREQUENCIES: u64 = 128;

const CAN_FALL_THROUGH: u64 = 8;

/// The blocks of each function that has a map, by the function's address.
pub fn read(input: &InputObject) -> Result<HashMap<Address, Vec<CompilerBlock>>> {
    let object = input.object;
    let mut functions = HashMap::default();
    for (index, section) in object.file.sections() {
        if !matches!(section.elf_type().0, UNVERSIONED_TYPE | VERSIONED_TYPE) {
            continue;
        }
        let mut reader = MapParser { input, bytes: object.bytes(index), relocs: object.relocations(index)?, at: 0 };
        while reader.at < reader.bytes.len() {
            let format = if section.elf_type().0 == VERSIONED_TYPE {
                reader.format()?
            } else {
                MapVersion { version: 0, features: 0 }
            };
            reader.function(format, &mut functions)?;
        }
    }
    Ok(functions)
}

#[derive(Clone, Copy)]
struct MapVersion {
    version: u64,
    features: u64,
}

impl MapVersion {
    fn has(self, feature: u64) -> bool {
        self.features & feature != 0
    }
}

struct MapParser<'r> {
    input: &'r InputObject<'r>,
    bytes: &'r [u8],
    relocs: Vec<Reloc>,
    at: usize,
}

impl MapParser<'_> {
    fn fixed(&mut self, size: u8) -> Result<u64> {
        let value = self.input.object.file.number(self.bytes, self.at as u64, size).context("it is truncated")?;
        self.at += usize::from(size);
        Ok(value)
    }

    /// Where the linker may delete bytes, a distance is a pair of relocations, which are applied here to input offsets.
    fn number(&mut self) -> Result<u64> {
        let start = self.at as u64;
        let mut rest = gimli::EndianSlice::new(self.bytes.get(self.at..).unwrap_or_default(), gimli::LittleEndian);
        let written = rest.read_uleb128().ok().context("it is truncated")?;
        self.at = self.bytes.len() - rest.len();
        Ok(match (self.term(start, Role::Minuend), self.term(start, Role::Subtrahend)) {
            (Some(end), Some(start)) => end.offset.wrapping_sub(start.offset),
            _ => written,
        })
    }

    fn term(&self, offset: u64, role: Role) -> Option<Place> {
        let object = self.input.object;
        let rest = &self.relocs[self.relocs.partition_point(|reloc| reloc.offset < offset)..];
        let mut here = rest.iter().take_while(|reloc| reloc.offset == offset);
        object.target(here.find(|reloc| object.arch.classify(reloc.kind).role == role)?)
    }

    fn skip_numbers(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            self.number()?;
        }
        Ok(())
    }

    fn format(&mut self) -> Result<MapVersion> {
        let version = self.fixed(1)?;
        ensure!(version <= 5, "version {version} is unknown");
        let features = self.fixed(if version >= 5 { 2 } else { 1 })?;
        ensure!(features >> 8 == 0, "features {features:#x} are unknown");
        ensure!(version != 3 || features & CALL_ENDS == 0, "version 3 has two meanings for its call offsets");
        Ok(MapVersion { version, features })
    }

    fn function(&mut self, format: MapVersion, functions: &mut HashMap<Address, Vec<CompilerBlock>>) -> Result<()> {
        let object = self.input.object;
        let range_count = if format.has(SEVERAL_RANGES) { self.number()? } else { 1 };
        let mut block_count = 0_u64;
        for _ in 0..range_count {
            let start =
                object.pointer_at(&self.relocs, self.at as u64).context("a function's address has no relocation")?;
            self.fixed(object.file.pointer_size())?;
            let count = self.number()?;
            block_count = block_count.saturating_add(count);
            if format.has(NO_BLOCKS) {
                continue;
            }
            let blocks = self.blocks(format, start, count)?;
            let Some(start) = start else { continue };
            match self.input.position(start.section) {
                Some(Position::Placed(location)) if location.folded => {}
                Some(position) => _ = functions.insert(position.address_of(start.offset), blocks),
                None => {}
            }
        }
        self.skip_profile(format, block_count)
    }

    fn blocks(&mut self, format: MapVersion, function: Option<Place>, count: u64) -> Result<Vec<CompilerBlock>> {
        let mut blocks = Vec::new();
        let mut end = 0_u64;
        for index in 0..count {
            let id = if format.version >= 2 { self.number()? } else { index } as u32;
            let start = self.number()?.saturating_add(if format.version >= 1 { end } else { 0 });
            ensure!(start >= end, "its blocks overlap");
            end = start;
            // With call ends, the size is what follows the last call.
            let call_count = if format.has(CALL_ENDS) { self.number()? } else { 0 };
            for _ in 0..=call_count {
                end = end.saturating_add(self.number()?);
            }
            let can_fall_through = self.number()? & CAN_FALL_THROUGH != 0;
            if format.has(HASHES) {
                self.fixed(8)?;
            }
            let Some(function) = function else { continue };
            let section_size = self.input.object.bytes(function.section).len() as u64;
            ensure!(function.offset.saturating_add(end) <= section_size, "a block lies outside its section");
            if let Some(position) = self.input.position(function.section) {
                let range = position.address_of(function.offset + start)..position.address_of(function.offset + end);
                blocks.push(CompilerBlock { id, range, can_fall_through });
            }
        }
        Ok(blocks)
    }

    fn skip_profile(&mut self, format: MapVersion, block_count: u64) -> Result<()> {
        let measured = u64::from(format.has(MEASURED_FREQUENCIES));
        self.skip_numbers(format.has(ENTRY_COUNT).into())?;
        if !format.has(FREQUENCIES | PROBABILITIES) {
            return Ok(());
        }
        for _ in 0..block_count {
            if format.has(FREQUENCIES) {
                self.skip_numbers(1 + measured)?;
            }
            if format.has(PROBABILITIES) {
                let successors = self.number()?;
                self.skip_numbers(successors.saturating_mul(2 + measured))?;
            }
        }
        Ok(())
    }
}
