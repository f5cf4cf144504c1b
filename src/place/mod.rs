//! Where did this input section go?
//!
//! Output symbols and the rows of a linker's map each say "one of these sections is here": a [`slots::Slot`]. The
//! bytes rule candidates out, relocations in placed sections point at others, and a slot with one candidate left places
//! it. What remains is discarded only if a map says so, or if no unclaimed part of the output could hold it.

mod fields;
mod gaps;
mod index;
pub mod linker_map;
mod location;
mod placement;
mod proof;
mod relocations;
mod rows;
mod shrink;
mod slots;
mod symbols;
mod unit;

use anyhow::Result;

pub use self::fields::{Field, read_fields};
pub use self::gaps::{Gap, GapKind};
pub use self::index::{Index, NameId, SectionId};
use self::linker_map::LinkerMap;
pub use self::location::Location;
pub use self::placement::{Fate, Placement, Refusal};
use self::slots::Slot;
pub use self::unit::Unit;
use crate::elf::Image;

/// What the command line says about the link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'f> {
    /// Identical code folding is on.
    pub folds: bool,
    /// `--gc-sections`
    pub collects: bool,
    /// Names whose references go to another symbol (`--wrap`).
    pub wrapped: &'f [Vec<u8>],
    /// Names that the command line or a script sets, so that they say nothing about their definitions.
    pub assigned: &'f [Vec<u8>],
    /// A linker script decides the layout, and perhaps the order of the inputs.
    pub scripted: bool,
    /// Some input could not be read, so any section may have a rival that we do not know.
    pub has_unknown_inputs: bool,
}

/// The sections whose fate is needed.
#[derive(Default)]
pub struct Goal {
    /// Sorted.
    pub marked: Vec<SectionId>,
    pub all_code: bool,
    /// Data that points into code.
    pub code_pointers: bool,
}

/// The work in progress. Each file of this module adds its steps.
struct Placer<'p, 'a> {
    index: &'p Index<'a>,
    image: &'p Image<'p>,
    facts: Facts<'p>,
    goal: &'p Goal,
    result: Placement,
    slots: Vec<Slot>,
    /// Sections whose symbol or row is in the output, over bytes that are not theirs.
    rewritten: Vec<SectionId>,
}

pub fn place(index: &Index, image: &Image, map: Option<&LinkerMap>, facts: Facts, goal: &Goal) -> Result<Placement> {
    let mut placer = Placer::new(index, image, facts, goal);
    if image.loaded.is_empty() {
        goal.marked.iter().for_each(|id| placer.result.set(*id, Fate::Refused(Refusal::NoSectionHeaders)));
        return Ok(placer.result);
    }
    placer.add_symbol_slots()?;
    let listing = map.map(|map| placer.add_row_slots(map)).transpose()?;
    placer.deduce()?;
    if let Some(listing) = &listing {
        placer.discard_unlisted(listing);
    }
    placer.refuse_rewritten();
    if index.is_whole() {
        placer.choose_among_unmarked_copies()?;
        placer.fill_gaps(listing.as_ref())?;
    }
    placer.check_marked_fields()?;
    placer.discard_absent()?;
    let folding_is_known = !facts.folds || placer.find_folded(listing.as_ref());
    placer.result.open_question = placer.open_question(folding_is_known)?;
    Ok(placer.result)
}

impl<'p, 'a> Placer<'p, 'a> {
    fn new(index: &'p Index<'a>, image: &'p Image<'p>, facts: Facts<'p>, goal: &'p Goal) -> Self {
        let result = Placement::new(index);
        Placer { index, image, facts, goal, result, slots: Vec::new(), rewritten: Vec::new() }
    }

    fn is_marked(&self, id: SectionId) -> bool {
        self.goal.marked.binary_search(&id).is_ok()
    }

    /// Data is placed only when it may lie among the code, point at a mark, or hold the pointers that were asked for.
    fn wants(&self, id: SectionId) -> bool {
        let Some(Unit { object, .. }) = self.index.unit(id.object) else { return false };
        let may_hold_pointers = || self.goal.code_pointers && object.has_relocations(id.section);
        object.is_code(id.section)
            || self.facts.scripted
            || !self.goal.all_code
            || may_hold_pointers()
            || self.is_marked(id)
    }

    fn open_sections(&self) -> impl Iterator<Item = SectionId> {
        self.index.sections().filter(|id| self.result.is_open(*id))
    }

    /// Applies each kind of evidence until none has anything to add.
    fn deduce(&mut self) -> Result<()> {
        loop {
            self.settle_slots();
            self.discard_losing_groups();
            self.learn_global_addresses();
            let (found_a_group, open_slots) = (self.follow_relocations()?, !self.slots.is_empty());
            // Relocations are followed to their end, so only an open slot can learn more from what they found.
            if !(open_slots && (self.settle_slots() || self.eliminate_by_fields()?)) {
                if found_a_group {
                    self.discard_losing_groups();
                }
                return Ok(());
            }
        }
    }

    fn refuse_rewritten(&mut self) {
        for id in std::mem::take(&mut self.rewritten) {
            if self.result.is_open(id) {
                self.result.set(id, Fate::Refused(Refusal::Rewritten));
            }
        }
    }

    fn open_question(&self, folding_is_known: bool) -> Result<Option<String>> {
        let is_open = |id: &&SectionId| match self.result.fate(**id) {
            Fate::Open => true,
            Fate::Refused(refusal) => !refusal.is_inherent(),
            _ => false,
        };
        let gap = self.result.gaps.iter().find(|gap| self.goal.all_code && gap.kind == GapKind::Unknown);
        Ok(if let Some(id) = self.goal.marked.iter().find(is_open) {
            Some(format!("where the marked section {} went", self.index.describe(*id)))
        } else if let Some(gap) = gap {
            Some(format!("what the {} bytes at {} are", gap.size(), gap.range.start))
        } else if !folding_is_known {
            Some("which marked sections were folded".into())
        } else {
            self.unplaced_code_pointers()?
                .map(|id| format!("where the code pointers in {} went", self.index.describe(id)))
        })
    }
}
