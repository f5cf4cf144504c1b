//! The blocks table. The compiler's own blocks are used where it recorded them. Otherwise a block starts at an entry,
//! a branch or table target, a landing pad, or after a branch. A call does not end one.

use std::ops::Range;

use foldhash::HashMap;

use super::Scope;
use super::address_map::CompilerBlock;
use super::calls::family;
use super::chunk::Chunk;
use super::code::{Body, Decoded};
use crate::arch::{Flow, Instruction};
use crate::elf::{Address, Binding, Reloc, SectionIndex};
use crate::map::{Block, Text};

/// What the blocks of a section depend on, besides its own code.
pub(super) struct Hints<'s> {
    /// Where the object's sections jump into each other, as hot and cold parts do. Sorted.
    pub entered: Vec<Address>,
    /// The compiler's blocks, by the address of their function.
    pub recorded: &'s HashMap<Address, Vec<CompilerBlock>>,
}

/// Whether the section refers into the middle of another section's function, or to a split-off part.
pub(super) fn jumps_across_sections(scope: &Scope, section: SectionIndex, inward: &[Reloc]) -> bool {
    let object = &scope.unit.object;
    inward.iter().any(|reloc| {
        object.target(reloc).is_some_and(|place| place.section != section && object.is_code(place.section)) && {
            let meaning = object.meaning(reloc, object.arch.pc_bias(reloc.kind, 4));
            meaning.addend != 0 || family(object.symbol_name(meaning.symbol)) != object.symbol_name(meaning.symbol)
        }
    })
}

/// Visits each address that the section's code can jump to.
fn for_each_target(scope: &Scope, section: &Decoded, mut visit: impl FnMut(Address)) {
    let range = section.location.range();
    for instruction in &section.notable {
        let target = instruction.target();
        target.filter(|target| instruction.flow == Flow::Jump || range.contains(target)).map(&mut visit);
    }
    section.table_entries.iter().filter_map(|entry| scope.address_of(entry.1)).for_each(&mut visit);
    section.switches.iter().flat_map(|switch| &switch.1).copied().for_each(visit);
}

/// Where the sections of these stretches jump out of themselves, sorted.
pub(super) fn exits(scope: &Scope, stretches: &[Vec<Decoded>]) -> Vec<Address> {
    let mut exits = Vec::new();
    for section in stretches.iter().flatten() {
        for_each_target(scope, section, |to| exits.extend((!section.location.range().contains(&to)).then_some(to)));
    }
    exits.sort_unstable();
    exits
}

/// The places in a section where a block has to start or to end, a bit for each byte.
struct Borders {
    start: Address,
    words: Vec<u64>,
}

impl Borders {
    fn of(scope: &Scope, section: &Decoded, hints: &Hints) -> Borders {
        let (range, object) = (section.location.range(), &scope.unit.object);
        let mut borders = Borders { start: range.start, words: vec![0; section.code.bytes.len() / 64 + 1] };
        for data in section.data.iter().filter(|data| section.size_at(data.start).is_none()) {
            borders.add(data.start);
        }
        // A jump into the middle of an instruction, as over a `lock` prefix, starts no block.
        let mut add_target = |target: Address| _ = section.size_at(target).map(|_| borders.add(target));
        for_each_target(scope, section, &mut add_target);
        let exported = (object.symbols_in(section.section)).filter(|(offset, _, symbol)| {
            *offset > 0 && symbol.binding != Binding::Local && object.is_real_name(symbol)
        });
        exported.for_each(|(offset, ..)| add_target(section.location.address_of(offset)));
        for sorted in [scope.landing_pads, &hints.entered] {
            let later = sorted[sorted.partition_point(|target| *target < range.start)..].iter();
            later.take_while(|target| **target < range.end).copied().for_each(&mut add_target);
        }
        borders
    }

    fn add(&mut self, address: Address) {
        let offset = address.since(self.start);
        if let Some(word) = self.words.get_mut(offset as usize / 64) {
            *word |= 1 << (offset % 64);
        }
    }

    /// The first border from `address` on, or else `limit`.
    fn next(&self, address: Address, limit: Address) -> Address {
        let mut offset = address.since(self.start);
        while let Some(word) = self.words.get(offset as usize / 64).filter(|_| self.start + offset < limit) {
            match word >> (offset % 64) {
                0 => offset = (offset + 1).next_multiple_of(64),
                bits => return limit.min(self.start + offset + bits.trailing_zeros().into()),
            }
        }
        limit
    }
}

struct Walk<'w> {
    scope: &'w Scope<'w>,
    section: &'w Decoded<'w>,
    body: &'w Body,
    function: Text,
    /// How many of the chunk's fixups lie before the current block.
    fixups_passed: usize,
}

impl Walk<'_> {
    /// `run` holds the block's instructions, or at least those that end it. `next` is where it may fall through to.
    #[inline]
    fn add_block(
        &mut self,
        range: Range<Address>,
        run: &[Instruction],
        next: Option<Address>,
        id: u32,
        chunk: &mut Chunk,
    ) {
        let first = chunk.successors.len();
        for jump in run.iter().filter(|one| one.ends_block()) {
            match jump.target() {
                Some(target) if !self.scope.is_tail_call(self.section, self.body, jump) => {
                    chunk.successors.push(target)
                }
                None if jump.flow == Flow::IndirectJump => {
                    chunk.successors.extend(self.section.switch_at(jump.address).unwrap_or_default())
                }
                _ => {}
            }
        }
        if let Some(next) = next.filter(|next| chunk.successors[first..].iter().all(|known| known != next)) {
            chunk.successors.push(next);
        }
        let before = |end: Address, from: usize| {
            from + chunk.fixups[from..].iter().take_while(|fixup| fixup.address < end).count()
        };
        let start = before(range.start, self.fixups_passed);
        self.fixups_passed = before(range.end, start);
        chunk.blocks.push(Block {
            address: range.start,
            size: range.end.since(range.start) as u32,
            fixups: (self.fixups_passed - start) as u32,
            function: self.function,
            id,
            first_successor: first as u32,
            successor_count: (chunk.successors.len() - first) as u32,
        });
    }

    fn add_recorded(&mut self, blocks: &[CompilerBlock], chunk: &mut Chunk) {
        let all = &self.section.notable;
        for (index, block) in blocks.iter().enumerate() {
            let run = &all[all.partition_point(|one| one.address < block.range.start)
                ..all.partition_point(|one| one.address < block.range.end)];
            let last = self.section.backwards(block.range.clone()).next();
            let falls_through = block.can_fall_through && last.is_none_or(|last| last.falls_through());
            let next = blocks.get(index + 1).filter(|_| falls_through).map(|next| next.range.start);
            self.add_block(block.range.clone(), run, next, block.id, chunk);
        }
    }

    fn add_decoded(&mut self, borders: &Borders, chunk: &mut Chunk) {
        let (section, Range { start: mut at, end: limit }) = (self.section, self.body.range.clone());
        let mut enders = section.notable_in(self.body).iter().filter(|one| one.ends_block());
        let (mut ender, mut is_reached) = (enders.next(), true);
        while at < limit {
            let Some(size) = section.size_at(at).map(u64::from) else {
                at = at + 1;
                continue;
            };
            // Alignment after a jump belongs to no block.
            if !is_reached
                && borders.next(at, at + 1) != at
                && self.scope.decoder.padding(section.code.from(at).take(size).bytes) > 0
            {
                at = at + size;
                continue;
            }
            while ender.is_some_and(|passed| passed.address < at) {
                ender = enders.next();
            }
            let border = borders.next(at + 1, ender.map_or(limit, Instruction::end));
            let last = ender.filter(|ender| ender.end() == border);
            let falls_through = last.is_none_or(|last| last.conditional);
            let next = Some(border).filter(|next| falls_through && *next < limit && section.size_at(*next).is_some());
            self.add_block(at..border, last.map_or(&[], std::slice::from_ref), next, Block::DECODED, chunk);
            (at, is_reached) = (border, next.is_some());
        }
    }
}

/// The chunk must have the section's fixups already, from number `first_fixup` on.
pub(super) fn add(scope: &Scope, section: &Decoded, hints: &Hints, first_fixup: usize, chunk: &mut Chunk) {
    let (borders, mut fixups_passed) = (Borders::of(scope, section, hints), first_fixup);
    for (number, body) in section.bodies.iter().enumerate() {
        let mut walk = Walk { scope, section, body, function: chunk.functions_of(section)[number].name, fixups_passed };
        match (hints.recorded.get(&body.range.start))
            .filter(|blocks| blocks.last().is_some_and(|last| last.range.end <= body.range.end))
        {
            Some(blocks) => walk.add_recorded(blocks, chunk),
            None => walk.add_decoded(&borders, chunk),
        }
        fixups_passed = walk.fixups_passed;
    }
}
