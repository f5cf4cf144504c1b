//! A new address for each chunk.
//!
//! Chunks change places only within a *window*: a run of neighbours with no pinned chunk among them. A window has room
//! for its chunks in any order, so a layout never fails. Where an operand cannot reach across its windows, they are
//! halved until it can, whatever the order.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::chunks::{Chunk, Chunks};
use crate::arch::Rewriter;
use crate::format::Address;
use crate::map::{Document, Fixup};

/// What an operand counts from may be this far from its field.
const REACH_MARGIN: i64 = 8;

pub struct Moves<'m> {
    pub chunks: &'m Chunks,
    /// For each chunk.
    pub starts: Vec<Address>,
    /// The addresses of each window that has several chunks.
    pub windows: Vec<Range<Address>>,
}

impl<'m> Moves<'m> {
    pub fn draw(map: &Document, chunks: &'m Chunks, rewriter: &dyn Rewriter, seed: u64) -> Moves<'m> {
        let mut windows = Windows::between_pins(chunks);
        let first = chunks.sections.first().map_or(Address(0), |section| section.start);
        let last = chunks.sections.last().map_or(Address(0), |section| section.end);
        for fixup in map.fixups.iter().filter(|fixup| fixup.has(Fixup::PC_RELATIVE)) {
            if let (Some(target), Some(reach)) = (fixup.target(), fixup.encoding().reach()) {
                let around = first.min(target).min(fixup.address)..last.max(target).max(fixup.address);
                if !reaches(reach, &around, &around) {
                    windows.narrow_for(fixup, reach);
                }
            }
        }

        let starts = chunks.all.iter().map(|chunk| chunk.range.start).collect();
        let mut moves = Moves { chunks, starts, windows: Vec::new() };
        let mut pending: Vec<Range<usize>> = windows.firsts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        while let Some(window) = pending.pop() {
            if window.len() < 2 {
                continue;
            }
            match moves.fill(window.clone(), rewriter.granule(), seed) {
                Ok(()) => moves.windows.push(extent(chunks, &window)),
                Err(stuck) => pending.extend([window.start..stuck, stuck + 1..window.end]),
            }
        }
        moves
    }

    /// Lays one window out. A chunk gets the alignment that it only prefers as long as there is room to spare. Fails
    /// with a chunk that has to stay, if there may be too little for those that need theirs.
    fn fill(&mut self, window: Range<usize>, granule: u64, seed: u64) -> Result<(), usize> {
        let chunks = &self.chunks.all;
        let room = extent(self.chunks, &window);
        let size = |index: usize| chunks[index].range.end.since(chunks[index].range.start).next_multiple_of(granule);
        let total: u64 = window.clone().map(size).sum();
        // The last chunk may end inside a granule, with no padding after it.
        let mut spare = room.end.since(room.start).checked_sub(total).ok_or(window.end - 1)?;
        for index in window.clone() {
            spare = spare.checked_sub(reserve(&chunks[index], granule)).ok_or(index)?;
        }

        let mut order: Vec<usize> = window.collect();
        order.sort_by_cached_key(|index| xxh3_64_with_seed(&chunks[*index].range.start.0.to_le_bytes(), seed));
        let mut next = room.start;
        for index in order {
            let chunk = &chunks[index];
            spare += reserve(chunk, granule);
            let padding = chunk.range.start.since(next) % chunk.alignment;
            if padding <= spare {
                spare -= padding;
                next = next + padding;
            }
            self.starts[index] = next;
            next = next + size(index);
        }
        Ok(())
    }

    fn shift(&self, index: Option<usize>, address: Address) -> Address {
        index.map_or(address, |index| self.starts[index] + address.since(self.chunks.all[index].range.start))
    }

    /// Where the byte at `address` goes.
    #[inline]
    pub fn of(&self, address: Address) -> Address {
        self.shift(self.chunks.index_at(address), address)
    }

    /// Where a label goes, which may be at the very end of its chunk. The end of a section stays.
    pub fn of_label(&self, address: Address) -> Address {
        if self.chunks.sections.iter().any(|section| section.end == address) {
            return address;
        }
        self.shift(self.chunks.index_at(address).or_else(|| self.chunks.index_at(address.offset(-1))), address)
    }

    #[inline]
    pub fn of_target(&self, fixup: &Fixup) -> Address {
        self.shift(self.chunks.index_of_target(fixup), fixup.target)
    }

    pub fn moved_bytes(&self) -> u64 {
        let moved = self.chunks.all.iter().zip(&self.starts).filter(|(chunk, start)| chunk.range.start != **start);
        moved.map(|(chunk, _)| chunk.range.end.since(chunk.range.start)).sum()
    }
}

/// The most padding that a chunk can need before it.
fn reserve(chunk: &Chunk, granule: u64) -> u64 {
    if chunk.needs_alignment { chunk.alignment.saturating_sub(granule) } else { 0 }
}

/// From a window's first chunk to whatever follows its last.
fn extent(chunks: &Chunks, window: &Range<usize>) -> Range<Address> {
    let first = &chunks.all[window.start];
    let next = chunks.all.get(window.end).filter(|next| next.section == first.section);
    first.range.start..next.map_or(chunks.sections[first.section].end, |next| next.range.start)
}

/// Whether an operand anywhere in `fields` reaches anywhere in `targets`.
fn reaches((least, greatest): (i64, i64), fields: &Range<Address>, targets: &Range<Address>) -> bool {
    (targets.start.since(fields.end) as i64).saturating_sub(REACH_MARGIN) >= least
        && (targets.end.since(fields.start) as i64) <= greatest
}

struct Windows<'w> {
    chunks: &'w Chunks,
    /// The first chunk of each, and then the number of chunks.
    firsts: Vec<usize>,
}

impl<'w> Windows<'w> {
    fn between_pins(chunks: &'w Chunks) -> Windows<'w> {
        let mut firsts = vec![0];
        for (index, pair) in chunks.all.windows(2).enumerate() {
            if pair[0].is_pinned || pair[1].is_pinned || pair[0].section != pair[1].section {
                firsts.push(index + 1);
            }
        }
        firsts.push(chunks.all.len());
        Windows { chunks, firsts }
    }

    /// The window of a chunk, if that can move.
    fn holding(&self, chunk: Option<usize>) -> Option<Range<usize>> {
        let chunk = chunk?;
        let next = self.firsts.partition_point(|first| *first <= chunk);
        Some(self.firsts[next - 1]..self.firsts[next]).filter(|window| window.len() > 1)
    }

    fn narrow_for(&mut self, fixup: &Fixup, reach: (i64, i64)) {
        let chunks = self.chunks;
        let field_chunk = chunks.index_at(fixup.address);
        let target_chunk = chunks.index_of_target(fixup);
        if field_chunk == target_chunk {
            return;
        }
        loop {
            let field_window = self.holding(field_chunk);
            let target_window = self.holding(target_chunk);
            let fields = field_window.as_ref().map_or(fixup.address..fixup.address, |window| extent(chunks, window));
            let targets = target_window.as_ref().map_or(fixup.target..fixup.target, |window| extent(chunks, window));
            let wider = if fields.end.since(fields.start) > targets.end.since(targets.start) {
                field_window
            } else {
                target_window
            };
            match wider {
                Some(window) if !reaches(reach, &fields, &targets) => {
                    let middle = window.start.midpoint(window.end);
                    self.firsts.insert(self.firsts.partition_point(|first| *first < middle), middle);
                }
                _ => return,
            }
        }
    }
}
