//! Finds many short runs of bytes in one pass over a lot of code.
//!
//! A text search is slow on machine code, in which no byte is rare. This one reads a word every few bytes, and looks it
//! up among all the words inside the anchors. The step is short enough for every occurrence to hold a word that is read.
//! With the crate `aho-corasick` in its place, the whole of a stripped link of LLVM takes 8% longer.

use foldhash::HashMap;

const WORD: usize = 8;
/// An anchor of this length needs a word to be read every four bytes.
pub(super) const SHORTEST_ANCHOR: usize = WORD + 3;
/// The filter has two to this power of entries, which fit the fastest cache.
const FILTER_BITS: u32 = 14;

pub struct AnchorFinder<'a> {
    anchors: Vec<&'a [u8]>,
    step: usize,
    /// Turns nearly every word away before `by_word` is asked.
    filter: Box<[bool; 1 << FILTER_BITS]>,
    /// The anchors that hold a word, with its offset in them.
    by_word: HashMap<u64, Vec<(usize, usize)>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    /// Its position in the finder's list.
    pub anchor: usize,
    pub offset: usize,
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn filter_entry(word: u64) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (word.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - FILTER_BITS)) as usize
}

impl<'a> AnchorFinder<'a> {
    /// No anchor is shorter than [`SHORTEST_ANCHOR`].
    pub fn new(anchors: Vec<&'a [u8]>) -> AnchorFinder<'a> {
        let shortest = anchors.iter().map(|anchor| anchor.len()).min().unwrap_or(SHORTEST_ANCHOR);
        let step = shortest - WORD + 1;
        let mut filter = Box::new([false; 1 << FILTER_BITS]);
        let mut by_word: HashMap<_, Vec<_>> = HashMap::default();
        for (position, anchor) in anchors.iter().enumerate() {
            for offset in 0..step {
                if let Some(word) = word_at(anchor, offset) {
                    filter[filter_entry(word)] = true;
                    by_word.entry(word).or_default().push((position, offset));
                }
            }
        }
        AnchorFinder { anchors, step, filter, by_word }
    }

    /// Every occurrence in `code`, overlapping ones included; `None` if there are more than `most`.
    pub fn find(&self, code: &[u8], most: usize) -> Option<Vec<Occurrence>> {
        let mut found = Vec::new();
        let mut position = 0;
        while let Some(word) = word_at(code, position) {
            if self.filter[filter_entry(word)]
                && let Some(holders) = self.by_word.get(&word)
            {
                for &(anchor, offset_in_anchor) in holders {
                    if let Some(offset) = position.checked_sub(offset_in_anchor)
                        && code[offset..].starts_with(self.anchors[anchor])
                    {
                        found.push(Occurrence { anchor, offset });
                    }
                }
                if found.len() > most {
                    return None;
                }
            }
            position += self.step;
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_trying_every_offset_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            // With two values, and one of them rare, anchors repeat and overlap.
            let code: Vec<u8> = (0..rng.usize(40..300)).map(|_| u8::from(rng.u8(..8) == 0)).collect();
            let mut anchors = Vec::new();
            let mut expected = Vec::new();
            for anchor in 0..rng.usize(1..4) {
                let length = rng.usize(SHORTEST_ANCHOR..=32);
                let bytes = &code[rng.usize(..=code.len() - length)..][..length];
                let offsets = (0..code.len()).filter(|offset| code[*offset..].starts_with(bytes));
                expected.extend(offsets.map(|offset| Occurrence { anchor, offset }));
                anchors.push(bytes);
            }
            let finder = AnchorFinder::new(anchors);
            let mut found = finder.find(&code, expected.len()).unwrap();
            found.sort();
            assert_eq!(found, expected);
            assert_eq!(finder.find(&code, expected.len() - 1), None);
        }
    }
}
