//! The chunks that must stay where they are. A chunk may move only if every fixup that it holds, or that leads into it,
//! is one that can be rewritten and whose meaning is certain.

use std::ops::Range;

use rayon::prelude::*;

use super::chunks::{Chunks, is_known_to_name};
use super::fields::{self, FieldChange};
use crate::arch::text::Part;
use crate::arch::{Encoding, Rewriter};
use crate::format::{Address, Image};
use crate::map::{Document, Fixup, Origin};

/// An entry of a jump table is off by its place in the table, if nothing showed where the table starts.
const LONGEST_TABLE: i64 = 4096;

pub fn pin(image: &Image, map: &Document, rewriter: &dyn Rewriter, chunks: &mut Chunks) {
    let judge = PinFinder { image, map, rewriter, chunks };
    let ranges: Vec<Range<Address>> = map.fixups.par_iter().flat_map_iter(|fixup| judge.must_stay(fixup)).collect();
    for range in ranges {
        let first = chunks.all.partition_point(|chunk| chunk.range.end <= range.start);
        for chunk in chunks.all[first..].iter_mut().take_while(|chunk| chunk.range.start < range.end) {
            chunk.is_pinned = true;
        }
    }
}

struct PinFinder<'j> {
    image: &'j Image<'j>,
    map: &'j Document<'j>,
    rewriter: &'j dyn Rewriter,
    chunks: &'j Chunks,
}

impl PinFinder<'_> {
    /// The addresses whose chunks this fixup pins.
    fn must_stay(&self, fixup: &Fixup) -> Vec<Range<Address>> {
        let mut ranges = Vec::new();
        let is_relative = fixup.has(Fixup::PC_RELATIVE) || fixup.encoding() == Encoding::Unknown;
        let Some(target) = fixup.target() else {
            if is_relative {
                ranges.push(at(fixup.address));
            }
            return ranges;
        };
        let is_in_code = self.chunks.sections.iter().any(|section| section.contains(&target));
        if !is_relative && !is_in_code {
            return ranges;
        }
        // An erratum fix may leave an instruction that holds only the page of its target, which the map cannot show.
        let hides_target =
            is_in_code && fixup.part() == Part::High && !fixup.encoding().is_page() && target.0.is_multiple_of(4096);
        let unmoved = fields::change(self.image, self.rewriter, fixup, fixup.address, target);
        if hides_target || matches!(unmoved, FieldChange::Impossible) {
            ranges.push(if hides_target { target..target + 4096 } else { at(target) });
            if is_relative {
                ranges.push(at(fixup.address));
            }
        }
        if is_in_code {
            self.add_doubts(fixup, target, &mut ranges);
        }
        ranges
    }

    /// Adds every chunk that the target may be meant to move with, if there is more than one.
    fn add_doubts(&self, fixup: &Fixup, target: Address, ranges: &mut Vec<Range<Address>>) {
        let chunks = self.chunks;
        let Some(index) = chunks.index_of_target(fixup) else {
            // Padding stays only between two chunks that do.
            let next = chunks.all.partition_point(|chunk| chunk.range.start <= target);
            ranges.extend(chunks.all[next.saturating_sub(1)..].iter().take(2).map(|chunk| chunk.range.clone()));
            return;
        };
        if fixup.origin() != Origin::Relocation {
            return;
        }
        let symbol = target.offset(-i64::from(fixup.addend));
        let home = chunks.index_at(symbol);
        // A section's symbol is only a way to name a place in it.
        if home != Some(index) && (home.is_none() || !self.map.bytes(fixup.symbol).starts_with(b".")) {
            ranges.extend([at(symbol), at(target)]);
        }
        // A symbol such as `__start_hot` is the start of the section, whichever function comes first.
        if chunks.sections.iter().any(|section| section.start == target)
            && self.map.function_at(target).is_none_or(|first| !is_known_to_name(self.map, fixup, first.name))
        {
            ranges.push(at(target));
        }
        if fixup.has(Fixup::PC_RELATIVE) && chunks.index_at(fixup.address).is_none() && !self.is_label(target) {
            ranges.push(Address(target.0.saturating_add_signed(-LONGEST_TABLE))..target + 1);
        }
    }

    /// Whether a block starts or ends at `address`.
    fn is_label(&self, address: Address) -> bool {
        !self.map.blocks_in(at(address)).is_empty()
            || self
                .map
                .function_at(address.offset(-1))
                .is_some_and(|function| function.address + function.size == address)
    }
}

fn at(address: Address) -> Range<Address> {
    address..address + 1
}
