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
use crate::elf::{Address, Binding, Reloc};
use crate::map::{Block, Text};

/// Where the blocks of some sections start. Hot and cold parts jump to each other, so they are taken together.
pub(super) struct Starts<'s> {
    /// Sorted.
    targets: Vec<Address>,
    /// By the address of the function.
    recorded: &'s HashMap<Address, Vec<CompilerBlock>>,
}

/// Whether the section refers into the middle of another section's function, or to a split-off part.
pub(super) fn jumps_across_sections(scope: &Scope, section: u32, relocs: &[Reloc]) -> bool {
    let object = &scope.unit.object;
    relocs.iter().filter(|reloc| object.local_symbol(reloc.symbol).is_some()).any(|reloc| {
        object.target(reloc).is_some_and(|place| place.section != section && object.is_code(place.section)) && {
            let meaning = object.meaning(reloc, object.arch.pc_bias(reloc.kind, 4));
            meaning.addend != 0 || family(object.symbol_name(meaning.symbol)) != object.symbol_name(meaning.symbol)
        }
    })
}

impl<'s> Starts<'s> {
    pub fn find(scope: &Scope, sections: &[Decoded], recorded: &'s HashMap<Address, Vec<CompilerBlock>>) -> Starts<'s> {
        let mut targets = Vec::new();
        for section in sections {
            let is_local = |one: &&Instruction| {
                one.flow == Flow::Jump || one.target().is_some_and(|target| section.location.range().contains(&target))
            };
            targets.extend(section.instructions.iter().filter(is_local).filter_map(Instruction::target));
            targets.extend(section.table_entries.iter().filter_map(|entry| scope.address_of(entry.1)));
            targets.extend(section.switches.iter().flat_map(|switch| &switch.1));
            let exported = scope
                .unit
                .object
                .symbols_in(section.section)
                .filter(|(.., symbol)| symbol.binding != Binding::Local && scope.unit.object.is_real_name(symbol));
            targets.extend(exported.map(|(offset, ..)| section.location.address_of(offset)));
            let pads = &scope.landing_pads[scope.landing_pads.partition_point(|pad| *pad < section.location.address)..];
            targets.extend(pads.iter().take_while(|pad| **pad < section.location.range().end));
        }
        targets.sort_unstable();
        Starts { targets, recorded }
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
            chunk.successors.extend(jump.target().filter(|_| !self.scope.is_tail_call(self.section, self.body, jump)));
            if jump.flow == Flow::IndirectJump {
                chunk.successors.extend(self.section.switch_at(jump.address).unwrap_or_default());
            }
        }
        let next = next.filter(|next| {
            run.last().is_none_or(Instruction::falls_through) && !chunk.successors[first..].contains(next)
        });
        chunk.successors.extend(next);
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
        let all = &self.section.instructions;
        for (index, block) in blocks.iter().enumerate() {
            let run = &all[all.partition_point(|one| one.address < block.range.start)
                ..all.partition_point(|one| one.address < block.range.end)];
            let next = blocks.get(index + 1).filter(|_| block.can_fall_through).map(|next| next.range.start);
            self.add_block(block.range.clone(), run, next, block.id, chunk);
        }
    }

    fn add_decoded(&mut self, targets: &[Address], chunk: &mut Chunk) {
        let mut targets = &targets[targets.partition_point(|target| *target < self.body.range.start)..];
        let mut is_target = |address: Address| {
            while targets.first().is_some_and(|target| *target < address) {
                targets = &targets[1..];
            }
            targets.first() == Some(&address)
        };
        let (mut rest, mut is_reached) = (self.section.run_of(self.body), true);
        while let Some(first) = rest.first() {
            // Alignment after a jump belongs to no block.
            if !is_reached
                && !is_target(first.address)
                && self.scope.decoder.padding(self.section.code.of(first).bytes) > 0
            {
                rest = &rest[1..];
                continue;
            }
            let continues = |pair: &&[Instruction]| {
                !pair[0].ends_block() && pair[0].end() == pair[1].address && !is_target(pair[1].address)
            };
            let (run, after) = rest.split_at(1 + rest.windows(2).take_while(continues).count());
            let end = run[run.len() - 1].end();
            let next = after.first().map(|next| next.address).filter(|next| *next == end);
            self.add_block(first.address..end, run, next, Block::DECODED, chunk);
            (rest, is_reached) = (after, next.is_some() && run[run.len() - 1].falls_through());
        }
    }
}

/// The chunk must have its fixups already.
pub(super) fn add(scope: &Scope, section: &Decoded, starts: &Starts, chunk: &mut Chunk) {
    let mut fixups_passed = 0;
    for (number, body) in section.bodies.iter().enumerate() {
        let mut walk = Walk { scope, section, body, function: chunk.functions[number].name, fixups_passed };
        match starts
            .recorded
            .get(&body.range.start)
            .filter(|blocks| blocks.last().is_some_and(|last| last.range.end <= body.range.end))
        {
            Some(blocks) => walk.add_recorded(blocks, chunk),
            None => walk.add_decoded(&starts.targets, chunk),
        }
        fixups_passed = walk.fixups_passed;
    }
}
