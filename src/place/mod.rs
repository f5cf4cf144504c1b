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
mod proof;
mod relocations;
mod rows;
mod shrink;
mod slots;
mod symbols;

use anyhow::Result;

pub use self::fields::{Field, read_fields};
pub use self::gaps::{Gap, GapKind};
pub use self::index::{Index, NameId, SectionId, Unit};
use self::linker_map::LinkerMap;
pub use self::location::Location;
use self::slots::Slot;
use crate::elf::{Address, Image};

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

#[derive(Clone, Default)]
pub enum Fate {
    #[default]
    Open,
    Placed(Location),
    Discarded,
    /// The evidence contradicts itself, or the section is of a kind that has no one address.
    Refused(&'static str),
}

pub struct Placement {
    /// By object, then by section. Empty for an object that was not indexed.
    fates: Vec<Vec<Fate>>,
    linked: Vec<bool>,
    /// The objects with a section placed since their relocations were last followed.
    changed: Vec<bool>,
    /// The address of each global name, where it is certain.
    globals: Vec<Option<Address>>,
    /// The executable bytes between input sections, when the goal is all code.
    pub gaps: Vec<Gap>,
    /// The first thing that more evidence could settle.
    pub open_question: Option<String>,
}

impl Placement {
    pub fn fate(&self, id: SectionId) -> &Fate {
        self.fates[id.object as usize].get(id.section as usize).unwrap_or(&Fate::Open)
    }

    pub fn location(&self, id: SectionId) -> Option<&Location> {
        if let Fate::Placed(location) = self.fate(id) { Some(location) } else { None }
    }

    pub fn placed(&self) -> impl Iterator<Item = (SectionId, &Location)> {
        (0..).zip(&self.fates).flat_map(|(object, fates)| {
            (0..).zip(fates).filter_map(move |(section, fate)| match fate {
                Fate::Placed(location) => Some((SectionId { object, section }, location)),
                _ => None,
            })
        })
    }

    /// Whether the linker is known to have loaded this object.
    pub fn is_linked(&self, object: u32) -> bool {
        self.linked[object as usize]
    }

    pub fn global_address(&self, name: NameId) -> Option<Address> {
        self.globals.get(name.index()).copied().flatten()
    }

    fn is_open(&self, id: SectionId) -> bool {
        matches!(self.fate(id), Fate::Open)
    }

    fn set(&mut self, id: SectionId, fate: Fate) {
        if let Fate::Placed(location) = &fate {
            self.linked[id.object as usize] |= !location.one_of_copies;
            self.changed[id.object as usize] = true;
        }
        self.fates[id.object as usize][id.section as usize] = fate;
    }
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
        goal.marked.iter().for_each(|id| {
            placer
                .result
                .set(*id, Fate::Refused("the output has no section headers; remove them after the link instead"))
        });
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
        let result = Placement {
            fates: index.initial_fates(),
            linked: index.inputs.iter().map(|input| input.linkage == crate::scan::Linkage::Always).collect(),
            changed: vec![false; index.inputs.len()],
            globals: vec![None; index.name_count()],
            gaps: Vec::new(),
            open_question: None,
        };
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
            let (followed, open_slots) = (self.follow_relocations()?, !self.slots.is_empty());
            // Relocations are followed to their end, so only an open slot can learn more from what they found.
            if !(open_slots && (self.settle_slots() || self.eliminate_by_fields()?)) {
                if followed {
                    self.discard_losing_groups();
                }
                return Ok(());
            }
        }
    }

    fn refuse_rewritten(&mut self) {
        for id in std::mem::take(&mut self.rewritten) {
            if self.result.is_open(id) {
                self.result.set(
                    id,
                    Fate::Refused("the linked bytes differ from the object's, in a way that no relocation explains"),
                );
            }
        }
    }

    fn open_question(&self, folding_is_known: bool) -> Result<Option<String>> {
        let is_open = |id: &&SectionId| match self.result.fate(**id) {
            Fate::Open => true,
            Fate::Refused(_) => self.index.initial_fate(**id).is_none(),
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
