//! The code, cut into chunks: the smallest ranges that can move on their own.
//!
//! Each thing that must stay in one piece gives a range: a function, an entry of the unwind table, a fall-through, a
//! short branch with its target. Ranges that overlap become one chunk, and what is left over is padding.

use std::ops::Range;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use crate::arch::{self, Rewriter};
use crate::format::{Address, Image};
use crate::map::{Document, Fixup, Function, Mark, Origin, Text};

/// A branch that reaches no farther than this keeps its target with it.
const SHORT_REACH: i64 = 1 << 15;
/// Compilers align functions this far for speed. More than that was asked for, and may be relied on.
const USUAL_ALIGNMENT: u64 = 16;

pub struct Chunk {
    pub range: Range<Address>,
    /// Its output section's place among [`Chunks::sections`].
    pub section: usize,
    pub alignment: u64,
    /// Whether it may be wrong, and not only slower, at an address that is less aligned.
    pub needs_alignment: bool,
    pub is_pinned: bool,
}

/// Both lists are sorted.
pub struct Chunks {
    /// The output sections whose code may move.
    pub sections: Vec<Range<Address>>,
    pub all: Vec<Chunk>,
}

impl Chunks {
    pub fn of(image: &Image, map: &Document, rewriter: &dyn Rewriter) -> Result<Chunks> {
        let code = image.code_sections().filter(|(_, section)| section.has_bytes() && !image.is_plt(section));
        let mut sections: Vec<Range<Address>> = code.map(|(_, section)| section.range()).collect();
        sections.sort_by_key(|section| section.start);
        ensure!(
            sections.is_sorted_by(|one, next| one.end <= next.start),
            "its sections of code overlap, as overlays do"
        );

        let ranges = wholes(image, map);
        let mut chunks = Chunks { sections, all: Vec::new() };
        for (index, section) in chunks.sections.iter().enumerate() {
            let own = ranges.iter().filter(|range| section.contains(&range.start) && range.end <= section.end);
            let mut cutter =
                Cutter { image, map, rewriter, section: index, done: section.start, chunks: &mut chunks.all };
            for range in own {
                cutter.add_gap(range.start)?;
                cutter.add(range.clone(), false);
            }
            cutter.add_gap(section.end)?;
        }
        for chunk in &mut chunks.all {
            find_alignment(map, chunk);
        }
        Ok(chunks)
    }

    /// The chunk that holds `address`.
    #[inline]
    pub fn index_at(&self, address: Address) -> Option<usize> {
        let index = self.all.partition_point(|chunk| chunk.range.start <= address).checked_sub(1)?;
        (address < self.all[index].range.end).then_some(index)
    }

    /// The chunk that a fixup's target moves with.
    #[inline]
    pub fn index_of_target(&self, fixup: &Fixup) -> Option<usize> {
        let target = fixup.target()?;
        if !self.sections.iter().any(|section| section.start <= target && target <= section.end) {
            return None;
        }
        // A reference to a function's very end belongs to that function, whatever comes next.
        if fixup.addend > 0
            && let Some(index) = self.index_at(target.offset(-i64::from(fixup.addend)))
            && self.all[index].range.end == target
        {
            return Some(index);
        }
        self.index_at(target)
    }

    pub fn is_pinned_at(&self, address: Address) -> bool {
        self.index_at(address).is_some_and(|index| self.all[index].is_pinned)
    }
}

/// The ranges that must each stay in one piece, by their starts.
fn wholes(image: &Image, map: &Document) -> Vec<Range<Address>> {
    let mut ranges = Vec::new();
    for (index, function) in map.functions.iter().enumerate() {
        ranges.push(function.address..function.address + function.size.max(1));
        let Some(next) = map.functions.get(index + 1) else { continue };
        if let Some(last) = map.blocks_in(function.address..next.address).last() {
            let end = last.address + last.size.into();
            let falling = map.successors_of(last).iter().filter(|successor| (end..=next.address).contains(successor));
            ranges.extend(falling.map(|successor| function.address..*successor + 1));
        }
    }
    ranges.extend(arch::of(&image.file).unwind_entries(image).into_iter().map(|entry| entry.range));
    for mark in map.live_marks().iter().filter(|mark| mark.has(Mark::HAS_END)) {
        ranges.push(mark.address..mark.end);
    }
    for fixup in map.fixups.iter() {
        if let (Some(target), Some((_, ..=SHORT_REACH))) = (fixup.target(), fixup.encoding().reach())
            && fixup.has(Fixup::PC_RELATIVE)
            && map.function_at(fixup.address).is_none_or(|own| target.since(own.address) > own.size)
        {
            ranges.push(fixup.address.min(target)..fixup.address.max(target) + 1);
        }
    }
    for border in shared_borders(map) {
        ranges.push(border.offset(-1)..border + 1);
    }
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// The places where one function ends and the next starts, and that a name may mean as either: that of an empty
/// function, or another than the function's own, such as `stub_end`.
fn shared_borders(map: &Document) -> Vec<Address> {
    let mut borders = Vec::new();
    let mut taken = HashMap::default();
    for pair in map.functions.windows(2).filter(|pair| pair[0].address + pair[0].size == pair[1].address) {
        if pair[1].size == 0 {
            borders.push(pair[1].address);
        } else if pair[1].has(Function::ADDRESS_TAKEN) {
            taken.insert(pair[1].address, pair[1].name);
        }
    }
    for fixup in map.fixups.iter().filter(|fixup| fixup.addend == 0 && fixup.origin() == Origin::Relocation) {
        if let Some(target) = fixup.target()
            && taken.get(&target).is_some_and(|name| !is_known_to_name(map, fixup, *name))
        {
            borders.push(target);
        }
    }
    borders
}

/// Whether the fixup's symbol is this one. An embedded table has no names, and so cannot tell.
pub(super) fn is_known_to_name(map: &Document, fixup: &Fixup, name: Text) -> bool {
    !map.bytes(name).is_empty() && map.bytes(name) == map.bytes(fixup.symbol)
}

/// Makes the chunks of one section, in order.
struct Cutter<'c> {
    image: &'c Image<'c>,
    map: &'c Document<'c>,
    rewriter: &'c dyn Rewriter,
    section: usize,
    done: Address,
    chunks: &'c mut Vec<Chunk>,
}

impl Cutter<'_> {
    fn add(&mut self, range: Range<Address>, is_pinned: bool) {
        // Every chunk starts on a granule, so that they fit in any order.
        let is_attached = range.start < self.done || !range.start.0.is_multiple_of(self.rewriter.granule());
        self.done = self.done.max(range.end);
        match self.chunks.last_mut() {
            Some(last) if last.section == self.section && is_attached => {
                last.range.end = self.done;
                last.is_pinned |= is_pinned;
            }
            _ => {
                let is_pinned = is_pinned || is_attached;
                self.chunks.push(Chunk {
                    range,
                    section: self.section,
                    alignment: 1,
                    needs_alignment: false,
                    is_pinned,
                });
            }
        }
    }

    /// Accounts for the bytes up to `end` that belong to no function.
    fn add_gap(&mut self, end: Address) -> Result<()> {
        while self.done < end {
            let start = self.done;
            let input = self.map.section_at(start);
            let next_input = self.map.sections.get(self.map.sections.partition_point(|input| input.address <= start));
            let border = match (input, next_input) {
                (Some(input), _) => input.address + input.size,
                (None, Some(next)) => next.address,
                (None, None) => end,
            };
            let gap = start..border.min(end);
            match input {
                _ if self.is_padding(&gap) => self.done = gap.end,
                // Code may reach its data from either side, by sums that no fixup shows.
                Some(input) => {
                    if start > input.address
                        && let Some(last) = self.chunks.last_mut().filter(|last| last.section == self.section)
                    {
                        last.range.end = start + 1;
                        self.done = start + 1;
                    }
                    self.add(start..border.min(end + 1), false);
                }
                None => {
                    let is_known = !self.map.fixups_in(gap.clone()).is_empty() || has_data(self.map, &gap);
                    ensure!(is_known, "the linker wrote code at {start} whose references are unknown");
                    self.add(gap, true);
                }
            }
        }
        Ok(())
    }

    fn is_padding(&self, gap: &Range<Address>) -> bool {
        let rest = self.image.bytes_from(gap.start).unwrap_or_default();
        let Some(bytes) = rest.get(..gap.end.since(gap.start) as usize) else { return false };
        let decoder = arch::of(&self.image.file).decoder();
        decoder.is_some_and(|decoder| decoder.padding_run(bytes) == bytes.len())
            && !has_data(self.map, gap)
            && self.map.marks_in(gap.start + 1..gap.end).is_empty()
    }
}

fn has_data(map: &Document, range: &Range<Address>) -> bool {
    let next = map.data.get(map.data.partition_point(|data| data.address + data.size <= range.start));
    next.is_some_and(|data| data.address < range.end)
}

/// A chunk keeps its address modulo the greatest alignment of the input sections that it has part of.
fn find_alignment(map: &Document, chunk: &mut Chunk) {
    let first = map.sections.partition_point(|input| input.address <= chunk.range.start).saturating_sub(1);
    let inputs = map.sections[first..].iter().take_while(|input| input.address < chunk.range.end);
    let greatest = inputs.filter_map(|input| input.alignment()).max().unwrap_or(1);
    let holds_data = has_data(map, &chunk.range);
    let own = 1 << chunk.range.start.0.trailing_zeros().min(32);
    chunk.alignment = if holds_data { greatest } else { greatest.min(own) };
    chunk.needs_alignment = holds_data || chunk.alignment > USUAL_ALIGNMENT;
}
