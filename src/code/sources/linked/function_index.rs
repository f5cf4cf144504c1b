//! Finds the function at an address. In a linked file that is how each of a million calls gets its callee's name, and
//! a binary search of all the functions would miss the CPU's cache at most of its steps.

use std::ops::Range;

use crate::code::sources::FunctionBounds;
use crate::format::Address;

/// A few functions of average size.
const STRIDE: u64 = 1 << 10;

pub struct FunctionIndex {
    start: Address,
    /// For each multiple of [`STRIDE`] from `start` on, how many functions start before it.
    counts: Vec<u32>,
}

impl FunctionIndex {
    /// `functions` are sorted, and lie in `code`.
    pub fn new(functions: &[FunctionBounds], code: &Range<Address>) -> FunctionIndex {
        let mut counts = Vec::new();
        let mut count = 0;
        for step in 0..code.end.since(code.start) / STRIDE + 2 {
            while functions.get(count).is_some_and(|next| next.range.start.since(code.start) < step * STRIDE) {
                count += 1;
            }
            counts.push(count as u32);
        }
        FunctionIndex { start: code.start, counts }
    }

    /// `functions` are those that the index was made of.
    pub fn find<'f, 'a>(
        &self,
        functions: &'f [FunctionBounds<'a>],
        address: Address,
    ) -> Option<&'f FunctionBounds<'a>> {
        let &[first, end, ..] = self.counts.get((address.since(self.start) / STRIDE) as usize..)? else { return None };
        let nearby = &functions[first as usize..end as usize];
        let count = first as usize + nearby.partition_point(|function| function.range.start <= address);
        functions[..count].last().filter(|function| function.range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::InstructionSet;
    use crate::code::sources::Name;
    use crate::inputs::Standing;

    #[test]
    fn it_finds_what_a_look_at_each_function_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let start = Address(0x1234);
        let mut end = start;
        let mut functions = Vec::new();
        for _ in 0..60 {
            let first = end + random.choice([0, 0, 7, STRIDE]).unwrap();
            end = first + random.choice([1, 30, STRIDE, 3 * STRIDE + 1]).unwrap();
            let name = Name::Unnamed(first);
            let set = InstructionSet::Main;
            functions.push(FunctionBounds {
                range: first..end,
                name,
                standing: Standing::Function,
                is_sized: true,
                set,
            });
        }
        let index = FunctionIndex::new(&functions, &(start..end));
        for address in (0..end.0 + 3 * STRIDE).map(Address) {
            let expected = functions.iter().find(|function| function.range.contains(&address));
            assert_eq!(index.find(&functions, address).map(|found| found.name), expected.map(|found| found.name));
        }
    }
}
