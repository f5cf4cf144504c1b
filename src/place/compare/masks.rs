//! The bytes of a section that a linker may rewrite.

use std::ops::Range;

use crate::arch::{Arch, Role, Shrinkable};
use crate::format::Reloc;

/// Sorted and disjoint.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Masks(Vec<Range<usize>>);

impl Masks {
    /// `relocs` and `shrinkables` are sorted.
    pub fn new(arch: &dyn Arch, bytes: &[u8], relocs: &[Reloc], shrinkables: &[Shrinkable]) -> Masks {
        let mut masks = Masks(Vec::with_capacity(relocs.len()));
        let mut shrinkables = shrinkables.iter().peekable();
        for reloc in relocs {
            while let Some(shrinkable) = shrinkables.next_if(|shrinkable| shrinkable.offset <= reloc.offset) {
                masks.add(shrinkable.offset..shrinkable.offset + shrinkable.length, bytes.len());
            }
            let class = arch.classify(reloc.kind);
            if class.role != Role::Hint || class.size != 0 {
                masks.add(arch.rewritable(reloc, bytes), bytes.len());
            }
        }
        masks
    }

    fn add(&mut self, window: Range<u64>, section_size: usize) {
        let mut start = window.start.min(section_size as u64) as usize;
        let mut end = window.end.min(section_size as u64) as usize;
        while let Some(last) = self.0.pop_if(|last| last.end >= start) {
            start = start.min(last.start);
            end = end.max(last.end);
        }
        self.0.push(start..end);
    }

    /// The non-empty runs between the masks of a section of `size` bytes.
    pub fn unmasked(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|mask| mask.end));
        let ends = self.0.iter().map(|mask| mask.start).chain([size]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|run| !run.is_empty())
    }

    /// The first unmasked offset in `range` of `input` at which `output`, which starts with that range, differs.
    pub fn first_difference(&self, input: &[u8], range: Range<usize>, output: &[u8]) -> Option<usize> {
        let mut masks = self.0[self.0.partition_point(|mask| mask.end <= range.start)..].iter();
        let mut start = range.start;
        while start < range.end {
            let mask = masks.next().cloned().unwrap_or(range.end..range.end);
            let end = mask.start.clamp(start, range.end);
            let expected = &input[start..end];
            let found = &output[start - range.start..end - range.start];
            if expected != found {
                return Some(start + expected.iter().zip(found).take_while(|(left, right)| left == right).count());
            }
            start = mask.end.max(start);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unmasked_bytes_have_to_match() {
        let mut masks = Masks(Vec::new());
        for window in [1..3, 2..4, 6..99] {
            masks.add(window, 8);
        }
        assert_eq!(masks.unmasked(8).collect::<Vec<_>>(), [0..1, 4..6]);
        assert_eq!(masks.first_difference(b"abcdefgh", 0..8, b"a...ef.."), None);
        assert_eq!(masks.first_difference(b"abcdefgh", 0..8, b"a...eX.."), Some(5));
        assert_eq!(masks.first_difference(b"abcdefgh", 2..6, b"..Xf"), Some(4));
    }
}
