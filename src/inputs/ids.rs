//! Numbers that stand for objects, their sections, and symbol names.

use crate::format::SectionIndex;

/// An object's position among the link's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectIndex(u32);

impl ObjectIndex {
    pub fn new(position: usize) -> ObjectIndex {
        ObjectIndex(position as u32)
    }

    /// For indexing a slice that has an element for each input.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One section of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId {
    pub object: ObjectIndex,
    pub section: SectionIndex,
}

/// A symbol name, without its version. It is stored plus one, so that an `Option` of it takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(std::num::NonZeroU32);

impl NameId {
    pub fn new(position: usize) -> NameId {
        NameId(std::num::NonZeroU32::MIN.saturating_add(position as u32))
    }

    /// For indexing a slice that has an element for each name.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}
