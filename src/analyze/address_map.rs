//! LLVM's basic block address maps (`-fbasic-block-address-map`). For each function, with numbers in ULEB128:
//!
//! ```text
//! version  features  [range count]  { address  block count  { [id]  offset  [call ends]  size  flags  [hash] } }  [profile]
//! ```
//!
//! clang 14 writes another section type, with no version or features, and measures offsets from the function.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use gimli::Reader as _;

use super::Scope;
use crate::arch::Role;
use crate::elf::{Address, Reloc};
use crate::scan::{Object, Place};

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

pub(super) struct CompilerBlock {
    pub id: u32,
    pub range: Range<Address>,
    pub can_fall_through: bool,
}

/// The blocks of each placed function that has a map, by its address.
pub(super) fn read(scope: &Scope, warnings: &mut Vec<String>) -> HashMap<Address, Vec<CompilerBlock>> {
    let (object, mut functions) = (&scope.unit.object, HashMap::default());
    for (index, section) in
        object.elf.sections().filter(|(_, section)| matches!(section.kind.0, UNVERSIONED_TYPE | VERSIONED_TYPE))
    {
        let mut read_section = || {
            let mut reader = Reader { object, bytes: object.bytes(index), relocs: object.relocations(index)?, at: 0 };
            while reader.at < reader.bytes.len() {
                reader.function(scope, section.kind.0 == VERSIONED_TYPE, &mut functions)?;
            }
            anyhow::Ok(())
        };
        if let (Err(error), true) = (read_section(), warnings.is_empty()) {
            warnings.push(format!("cannot use its block address map ({error:#}); its blocks are decoded instead"));
        }
    }
    functions
}

struct Reader<'r> {
    object: &'r Object<'r>,
    bytes: &'r [u8],
    relocs: Vec<Reloc>,
    at: usize,
}

impl Reader<'_> {
    fn fixed(&mut self, size: u8) -> Result<u64> {
        let value = self.object.elf.number(self.bytes, self.at as u64, size).context("it is truncated")?;
        self.at += usize::from(size);
        Ok(value)
    }

    /// Where the linker may delete bytes, a distance is a pair of relocations, which are applied here to input offsets.
    fn number(&mut self) -> Result<u64> {
        let mut rest = gimli::EndianSlice::new(self.bytes.get(self.at..).unwrap_or_default(), gimli::LittleEndian);
        let written = rest.read_uleb128().ok().context("it is truncated")?;
        let here = std::mem::replace(&mut self.at, self.bytes.len() - rest.len()) as u64;
        let relocs = self.relocs[self.relocs.partition_point(|reloc| reloc.offset < here)..]
            .iter()
            .take_while(|reloc| reloc.offset == here);
        let term = |role| {
            relocs
                .clone()
                .find(|reloc| self.object.arch.classify(reloc.kind).role == role)
                .and_then(|reloc| self.object.target(reloc))
        };
        Ok(term(Role::Minuend)
            .zip(term(Role::Subtrahend))
            .map_or(written, |(end, start)| end.offset.wrapping_sub(start.offset)))
    }

    fn function(
        &mut self,
        scope: &Scope,
        is_versioned: bool,
        functions: &mut HashMap<Address, Vec<CompilerBlock>>,
    ) -> Result<()> {
        let version = if is_versioned { self.fixed(1)? } else { 0 };
        ensure!(version <= 5, "version {version} is unknown");
        let features = if is_versioned { self.fixed(if version >= 5 { 2 } else { 1 })? } else { 0 };
        ensure!(features >> 8 == 0, "features {features:#x} are unknown");
        ensure!(version != 3 || features & CALL_ENDS == 0, "version 3 has two meanings for its call offsets");
        let mut block_count = 0_u64;
        for _ in 0..if features & SEVERAL_RANGES != 0 { self.number()? } else { 1 } {
            let start = self
                .object
                .pointer_at(&self.relocs, self.at as u64)
                .context("a function's address has no relocation")?;
            self.fixed(self.object.elf.pointer_size())?;
            let count = self.number()?;
            block_count = block_count.saturating_add(count);
            if features & NO_BLOCKS == 0 {
                let blocks = self.blocks(scope, start, count, version, features)?;
                let is_own = |place: &Place| scope.location(place.section).is_some_and(|location| !location.folded);
                functions.extend(
                    start.filter(is_own).and_then(|start| scope.address_of(start)).map(|address| (address, blocks)),
                );
            }
        }
        self.skip_profile(features, block_count)
    }

    fn blocks(
        &mut self,
        scope: &Scope,
        function: Option<Place>,
        count: u64,
        version: u64,
        features: u64,
    ) -> Result<Vec<CompilerBlock>> {
        let (mut blocks, mut end) = (Vec::new(), 0_u64);
        for index in 0..count {
            let id = if version >= 2 { self.number()? } else { index } as u32;
            let start = self.number()?.saturating_add(if version >= 1 { end } else { 0 });
            ensure!(start >= end, "its blocks overlap");
            end = start;
            // With call ends, the size is what follows the last call.
            for _ in 0..=if features & CALL_ENDS != 0 { self.number()? } else { 0 } {
                end = end.saturating_add(self.number()?);
            }
            let can_fall_through = self.number()? & CAN_FALL_THROUGH != 0;
            if features & HASHES != 0 {
                self.fixed(8)?;
            }
            let Some(function) = function else { continue };
            ensure!(
                function.offset.saturating_add(end) <= self.object.bytes(function.section).len() as u64,
                "a block lies outside its section"
            );
            let address = |offset: u64| scope.address_of(Place { offset: function.offset + offset, ..function });
            blocks.extend(address(start).zip(address(end)).map(|(start, end)| CompilerBlock {
                id,
                range: start..end,
                can_fall_through,
            }));
        }
        Ok(blocks)
    }

    fn skip_profile(&mut self, features: u64, block_count: u64) -> Result<()> {
        let has = |feature: u64| u64::from(features & feature != 0);
        let skip = |reader: &mut Self, count: u64| (0..count).try_for_each(|_| reader.number().map(drop));
        skip(self, has(ENTRY_COUNT))?;
        for _ in 0..block_count * (has(FREQUENCIES) | has(PROBABILITIES)) {
            skip(self, has(FREQUENCIES) * (1 + has(MEASURED_FREQUENCIES)))?;
            let successors = if has(PROBABILITIES) == 1 { self.number()? } else { 0 };
            skip(self, successors.saturating_mul(2 + has(MEASURED_FREQUENCIES)))?;
        }
        Ok(())
    }
}
