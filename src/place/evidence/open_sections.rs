//! The code sections that are not placed yet, looked up by the bytes that they start with.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use crate::arch::Shrinking;
use crate::inputs::{ObjectIndex, SectionId};
use crate::place::compare::MaskedSection;
use crate::place::link::Link;
use crate::place::placement::Placement;

/// A section is filed under the longest of these prefixes that no linker changes.
const PREFIX_LENGTHS: [usize; 7] = [64, 32, 16, 8, 4, 2, 0];
/// With more sections than this to try at one address, a linker's map is the cheaper way.
const MOST_CANDIDATES: usize = 4096;

pub(super) struct OpenSections<'l> {
    by_prefix: HashMap<&'l [u8], Vec<(SectionId, MaskedSection<'l>)>>,
}

impl<'l> OpenSections<'l> {
    /// Leaves out the sections that cannot fit in `room` bytes.
    pub fn new(link: &'l Link<'l>, placement: &Placement, room: u64) -> Result<OpenSections<'l>> {
        let may_shrink = !matches!(link.arch.shrinking(), Shrinking::Never);
        let is_candidate = |id: &SectionId| {
            link.index.is_code(*id)
                && placement.is_open(*id)
                && link.index.section(*id).is_some_and(|header| header.size > 0 && (may_shrink || header.size <= room))
        };
        let objects = (0..link.index.inputs.len()).into_par_iter().map(ObjectIndex::new);
        let ids: Vec<SectionId> =
            objects.flat_map_iter(|object| link.index.sections_of(object)).filter(is_candidate).collect();
        let sections: Vec<_> = ids.par_iter().map(|id| MaskedSection::of(link.index, *id)).collect::<Result<_>>()?;
        let mut by_prefix: HashMap<_, Vec<_>> = HashMap::default();
        for (id, section) in ids.into_iter().zip(sections) {
            let fixed = section.fixed_runs().next().filter(|run| run.start == 0).unwrap_or_default();
            let length = PREFIX_LENGTHS.into_iter().find(|length| *length <= fixed.end).unwrap_or(0);
            by_prefix.entry(&section.bytes[..length]).or_default().push((id, section));
        }
        Ok(OpenSections { by_prefix })
    }

    /// The sections that `bytes` could start with; `None` if there are too many.
    pub fn starting_with(&self, bytes: &[u8]) -> Option<Vec<(SectionId, &MaskedSection<'l>)>> {
        let mut found = Vec::new();
        for length in PREFIX_LENGTHS {
            let Some(sections) = bytes.get(..length).and_then(|prefix| self.by_prefix.get(prefix)) else { continue };
            if found.len() + sections.len() > MOST_CANDIDATES {
                return None;
            }
            found.extend(sections.iter().map(|(id, section)| (*id, section)));
        }
        Some(found)
    }
}
