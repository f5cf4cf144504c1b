//! What the program may do with the addresses of code that it is given.
//!
//! Mostly it calls them. But some it *plants* as return addresses, though no call precedes them: the C library does so
//! with a signal handler's restorer and with the end of a `makecontext` function, and assembly may push a label. Such
//! code has no caller of its own to go back to, so it is known by having no return instruction.

use std::ops::Range;

use foldhash::HashSet;
use rayon::prelude::*;

use super::function_at;
use super::shapes::Shape;
use crate::format::{Address, Image};
use crate::map::{Document, Fixup, Function};

/// The size of an entry in a table of distances.
const WORD: u64 = 4;
/// How many entries in a row may lead to no code, as those of an abstract class's destructors do.
const MOST_EMPTY_ENTRIES: u64 = 3;

pub struct Pointers {
    /// For each function, whether a pointer may lead to it.
    pub is_taken: Vec<bool>,
    pub planted: Vec<Address>,
}

struct Finder<'f> {
    map: &'f Document<'f>,
    image: &'f Image<'f>,
    shapes: &'f [Shape],
    cases: HashSet<Address>,
    found: Pointers,
}

pub fn find(map: &Document, image: &Image, shapes: &[Shape]) -> Pointers {
    let is_taken = map.functions.iter().map(|function| function.has(Function::ADDRESS_TAKEN)).collect();
    let cases = shapes.iter().flat_map(|shape| &shape.cases).copied().collect();
    let mut finder = Finder { map, image, shapes, cases, found: Pointers { is_taken, planted: Vec::new() } };
    let unwinders: Vec<Range<Address>> =
        image.file.sections_named(b".gcc_except_table").map(|(_, section)| section.range()).collect();
    let mut branch_fields = shapes.iter().flat_map(|shape| &shape.branch_fields).peekable();
    let mut distances = Vec::new();
    for fixup in map.fixups.iter().filter(|fixup| fixup.has(Fixup::HAS_TARGET)) {
        while branch_fields.next_if(|field| **field < fixup.address).is_some() {}
        if branch_fields.peek() == Some(&&fixup.address)
            || map.bytes(fixup.kind).starts_with(b"unwind")
            || unwinders.iter().any(|table| table.contains(&fixup.address))
        {
            continue;
        }
        let is_in_code = map.code.iter().any(|span| fixup.address.since(span.address) < span.size);
        if !is_in_code && fixup.has(Fixup::PC_RELATIVE) && !finder.cases.contains(&fixup.target) {
            distances.push(fixup);
        }
        finder.add(fixup, is_in_code);
    }
    finder.add_distances(&distances);
    finder.add_orphans();
    finder.found
}

impl Finder<'_> {
    fn add(&mut self, fixup: &Fixup, is_in_code: bool) {
        let map = self.map;
        let Some(index) = function_at(map, fixup.target) else { return };
        let shape = &self.shapes[index];
        let is_case = self.cases.contains(&fixup.target);
        let is_by_linker = fixup.has(Fixup::BY_LINKER);
        // Data among the code may be a jump table, or a literal that an instruction loads.
        let is_operand = is_in_code && !is_by_linker && (!is_case || map.block_at(fixup.address).is_some())
            || self.image.is_in_got(fixup.address);

        if fixup.target == map.functions[index].address {
            // Tables of methods lead to many functions that only jump on. Those are no candidates.
            let is_dead_end = !shape.has_tail_call && !is_case && !is_by_linker;
            if !shape.has_return && (is_operand || is_dead_end) {
                self.found.planted.push(fixup.target);
            }
        } else if map.block_at(fixup.target).is_some() {
            if is_operand {
                self.found.planted.push(fixup.target);
            }
            // A label that the function's own jumps do not explain may be a second entry.
            let is_base_of_table = !shape.cases.is_empty() && function_at(map, fixup.address) == Some(index);
            self.found.is_taken[index] |= !is_case && !is_base_of_table;
        }
    }

    /// Assembly may add a constant to the PC, which leaves no fixup, as `makecontext` does on i386. The code there then
    /// seems to have no way in. So does that after a call that never returns, but it has its site already.
    fn add_orphans(&mut self) {
        let map = self.map;
        let mut reached: Vec<Address> = map.successors.iter().chain(map.landing_pads.iter()).copied().collect();
        reached.extend(map.functions.iter().map(|function| function.address));
        reached.par_sort_unstable();
        let mut later = reached.iter().peekable();
        for block in map.blocks.iter().filter(|block| block.size > 0) {
            while later.next_if(|address| **address < block.address).is_some() {}
            if later.peek() != Some(&&block.address) && map.call_returning_to(block.address).is_none() {
                self.found.planted.push(block.address);
            }
        }
    }

    /// An entry of a relative vtable counts from the table's start, but its relocation counts from the entry. So the
    /// fixup overshoots its method by the entry's place in the table, and any function within that distance may be meant.
    fn add_distances(&mut self, fixups: &[&Fixup]) {
        let slack = MOST_EMPTY_ENTRIES * WORD;
        let mut candidates: Vec<Range<Address>> = Vec::new();
        for table in fixups.chunk_by(|one, next| next.address.since(one.address) <= slack + WORD) {
            for fixup in table {
                let place = fixup.address.since(table[0].address) + slack;
                let overshoot = place.max(fixup.addend.max(0) as u64);
                candidates.push(Address(fixup.target.0.saturating_sub(overshoot))..fixup.target + 1);
            }
        }
        candidates.sort_by_key(|range| range.start);
        let mut later = candidates.iter().peekable();
        let mut end = Address(0);
        for (function, is_taken) in self.map.functions.iter().zip(&mut self.found.is_taken) {
            while let Some(range) = later.next_if(|range| range.start <= function.address) {
                end = end.max(range.end);
            }
            *is_taken |= function.address < end;
        }
    }
}
