//! The instructions of one region, stored compactly.
//!
//! Two instructions in three just go on to the next, and of those only the length is kept.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::arch::{Code, Decoder, Flow, Instruction, InstructionSet};
use crate::format::Address;

/// No CPU has a longer instruction.
pub const LONGEST_INSTRUCTION: u64 = 16;

pub struct Instructions<'a> {
    pub code: Code<'a>,
    /// Sorted. Every instruction that is not [`Instruction::plain`] is here.
    pub notable: Vec<Instruction>,
    /// For each byte, the size of the instruction that starts there, or 0.
    sizes: Vec<u8>,
}

impl<'a> Instructions<'a> {
    pub fn new(code: Code<'a>) -> Instructions<'a> {
        Instructions { code, notable: Vec::with_capacity(code.bytes.len() / 8 + 4), sizes: vec![0; code.bytes.len()] }
    }

    /// Decodes `range`, which must follow all that is decoded so far. Returns what that adds to `notable`.
    pub fn decode(&mut self, decoder: &dyn Decoder, range: &Range<Address>, set: InstructionSet) -> &mut [Instruction] {
        let first = self.notable.len();
        let offsets = self.offsets(range);
        decoder.sketch(self.code.slice(range).in_set(set), &mut self.sizes[offsets], &mut self.notable);
        &mut self.notable[first..]
    }

    /// Appends an instruction that someone else decoded.
    pub fn push(&mut self, instruction: Instruction) {
        if let Some(size) = self.sizes.get_mut(instruction.address.since(self.code.address) as usize) {
            *size = instruction.size;
            self.notable.push(instruction);
        }
    }

    /// Forgets the instructions in `range`, which are the last that were decoded.
    pub fn forget(&mut self, range: &Range<Address>) {
        let offsets = self.offsets(range);
        self.sizes[offsets].fill(0);
        self.notable.truncate(self.notable.partition_point(|instruction| instruction.address < range.start));
    }

    fn offsets(&self, range: &Range<Address>) -> Range<usize> {
        let end = range.end.since(self.code.address).min(self.sizes.len() as u64);
        range.start.since(self.code.address).min(end) as usize..end as usize
    }

    /// The size of the instruction that starts at `address`, if one does.
    #[inline]
    pub fn size_at(&self, address: Address) -> Option<u8> {
        self.sizes.get(address.since(self.code.address) as usize).copied().filter(|size| *size != 0)
    }

    /// Whether an instruction starts at `address`. This is quicker than `size_at` if many of the addresses are outside.
    #[inline]
    pub fn is_start(&self, address: Address) -> bool {
        let offset = address.since(self.code.address) as usize;
        let is_inside = offset < self.sizes.len();
        is_inside & (self.sizes.get(select_unpredictable(is_inside, offset, 0)).is_some_and(|size| *size != 0))
    }

    /// The bytes of the instruction that holds `address`.
    #[inline]
    pub fn extent_over(&self, address: Address) -> Option<Range<Address>> {
        for distance in 0..LONGEST_INSTRUCTION {
            let start = address.offset(-(distance as i64));
            if let Some(size) = self.size_at(start) {
                return (distance < size.into()).then_some(start..start + size.into());
            }
        }
        None
    }

    /// The instruction that holds `address`.
    #[inline]
    pub fn over(&self, address: Address) -> Option<Instruction> {
        let extent = self.extent_over(address)?;
        Some(match self.notable.binary_search_by_key(&extent.start, |instruction| instruction.address) {
            Ok(index) => self.notable[index],
            Err(_) => Instruction::plain(extent.start, extent.end.since(extent.start) as u8),
        })
    }

    /// Like [`Instructions::over`], for a caller that asks about rising addresses. `later` starts as all of `notable`,
    /// and loses those that are passed, which spares a search for each address.
    #[inline(always)]
    pub fn next_over(&self, address: Address, later: &mut &[Instruction]) -> Option<Instruction> {
        *later = &later[later.iter().take_while(|instruction| instruction.end() <= address).count()..];
        match later.first() {
            Some(next) if next.address <= address => Some(*next),
            _ => self
                .extent_over(address)
                .map(|extent| Instruction::plain(extent.start, extent.end.since(extent.start) as u8)),
        }
    }

    /// The instruction that ends at `address`.
    #[inline]
    pub fn before(&self, address: Address) -> Option<Instruction> {
        self.back_from(address).next()
    }

    /// The instruction that ends at `address`, then the one that ends where that starts, and so on.
    #[inline]
    pub fn back_from(&self, address: Address) -> impl Iterator<Item = Instruction> {
        let mut earlier = &self.notable[..self.notable.partition_point(|instruction| instruction.address < address)];
        let mut end = address;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let previous = match earlier.split_last() {
                    Some((last, rest)) if last.end() == end => {
                        earlier = rest;
                        *last
                    }
                    _ => {
                        let extent = self.extent_over(end.offset(-1)).filter(|extent| extent.end == end)?;
                        Instruction::plain(extent.start, end.since(extent.start) as u8)
                    }
                };
                end = previous.address;
                Some(previous)
            },
        )
    }

    /// Whether control can arrive at `address`. Besides the starts of instructions, code may jump over a prefix such
    /// as x86's `lock`, which leaves an instruction with the same end.
    #[inline]
    pub fn can_land_at(&self, decoder: &dyn Decoder, address: Address) -> bool {
        if self.size_at(address).is_some() {
            return true;
        }
        let Some(extent) = self.extent_over(address) else { return false };
        decoder.first(self.code.from(address)).is_some_and(|rest| rest.end() == extent.end)
    }

    pub fn notable_in(&self, range: &Range<Address>) -> &[Instruction] {
        // Most regions are one function.
        if *range == self.code.range() {
            return &self.notable;
        }
        let rest = &self.notable[self.notable.partition_point(|instruction| instruction.address < range.start)..];
        &rest[..rest.partition_point(|instruction| instruction.address < range.end)]
    }

    /// Every instruction that starts in `range`.
    pub fn all_in(&self, range: &Range<Address>) -> Vec<Instruction> {
        let offsets = self.offsets(range);
        let mut notable = self.notable_in(range);
        let mut all = Vec::with_capacity(offsets.len() / 3);
        let mut offset = offsets.start;
        while offset < offsets.end {
            let address = self.code.address + offset as u64;
            let size = self.sizes[offset];
            if let [next, rest @ ..] = notable
                && next.address == address
            {
                all.push(*next);
                notable = rest;
            } else if size != 0 {
                all.push(Instruction::plain(address, size));
            }
            offset += usize::from(size.max(1));
        }
        all
    }

    /// The last instruction of `range` that is no padding, if only padding follows it there. Some linkers pad with the
    /// trap that compilers use too, so a trap that control runs into counts.
    pub fn last_before_padding(&self, decoder: &dyn Decoder, range: &Range<Address>) -> Option<Instruction> {
        let mut trap = None;
        for last in self.back_from(range.end).take_while(|last| last.address >= range.start) {
            if decoder.padding(self.code.slice(&(last.address..range.end)).bytes) == 0 {
                return if last.falls_through() && !last.is_call() { trap.or(Some(last)) } else { Some(last) };
            }
            if last.flow == Flow::Trap {
                trap = Some(last);
            }
        }
        None
    }
}
