//! Deciding the pieces: the code that can move whole when the program is shuffled.
//!
//! Two functions can be parted only if nothing depends on the distance between them. No table shows that, since an
//! assembler works out distances within a section and leaves no trace:
//!
//! ```text
//! f:  ...                         a.o, .text        only the objects show that f and g share a section,
//! g:  ...                                           and that a person wrote some of it
//! distance: .long g - f           a.o, .rodata      a plain 16, with no relocation
//! ```
//!
//! So the link decides, and starts from what is proven: the linker was free to put each input section anywhere.
//!
//! 1. `sections` makes a *unit* of each input section, or of each function where a compiler alone wrote the object.
//! 2. Everything that could depend on where a unit is adds *ties*, which join units or pin them: `fixups` for the
//!    references that the map lists, `relocations` for those that it does not, `fences` for the symbols that belong to no
//!    unit, and `output` for what the linker made. `output` also refuses a file with parts that were not read.
//! 3. `ties` merges the units into pieces.

mod authors;
mod fences;
pub mod fields;
mod fixups;
mod locator;
mod names;
mod output;
mod relocations;
mod sections;
mod ties;

use std::ops::Range;

use foldhash::HashSet;
use rayon::prelude::*;

pub use self::locator::Locator;
pub(super) use self::sections::ObjectUnits;
use self::sections::Unit;
use self::ties::Ties;
use super::analysis::Analysis;
use super::linked::Linked;
use crate::arch::{self, Rewriter};
use crate::code::TableExtent;
use crate::format::elf::unwind::UnwindEntry;
use crate::format::{Address, Image};
use crate::map::{Shuffling, Strings};

/// What the link's scripts and `--defsym` options do with addresses.
#[derive(Clone, Copy)]
pub struct ScriptUse<'a> {
    /// A script says where sections go.
    pub has_layout: bool,
    /// The symbols that are set, over any object's definition.
    pub assigned: &'a [Vec<u8>],
    /// The symbols that are set if no object defines them.
    pub provided: &'a [Vec<u8>],
    /// The words in expressions, among which are the symbols that they read.
    pub operands: &'a [Vec<u8>],
    /// The output may lack the symbols that are set, even though it has a symbol table.
    pub may_be_unlisted: bool,
}

/// `None` for a file whose code ldmark cannot move.
pub fn rewriter_for(image: &Image) -> Option<&'static dyn Rewriter> {
    let is_supported = image.file.pointer_size() == 8 && image.file.endian == object::Endianness::Little;
    if is_supported { arch::of(&image.file).rewriter() } else { None }
}

/// The output sections in which code may move, sorted.
pub fn movable_sections(image: &Image) -> Vec<Range<Address>> {
    let code = image.code_sections().filter(|(_, section)| !image.is_plt(section));
    let mut sections: Vec<Range<Address>> = code.map(|(_, section)| section.range()).collect();
    sections.sort_by_key(|section| section.start);
    sections
}

pub(super) struct PieceRequest<'a> {
    pub linked: Linked<'a>,
    pub script: ScriptUse<'a>,
    /// The symbols given to `--wrap`.
    pub wrapped: &'a [Vec<u8>],
    pub unwind_entries: &'a [UnwindEntry],
}

/// What every step reads.
struct Survey<'a> {
    request: &'a PieceRequest<'a>,
    image: &'a Image<'a>,
    rewriter: &'static dyn Rewriter,
    /// See [`movable_sections`].
    sections: Vec<Range<Address>>,
    /// These two are sorted.
    units: Vec<Unit>,
    jump_tables: Vec<TableExtent>,
    locator: Locator,
    /// Where the units' functions start.
    entries: HashSet<Address>,
}

impl Survey<'_> {
    #[inline]
    fn is_movable(&self, address: Address) -> bool {
        self.section_at(address).is_some()
    }

    #[inline]
    fn section_at(&self, address: Address) -> Option<&Range<Address>> {
        let earlier = &self.sections[..self.sections.partition_point(|section| section.start <= address)];
        earlier.last().filter(|section| address < section.end)
    }

    #[inline]
    fn unit_at(&self, address: Address) -> Option<&Unit> {
        self.locator.find(address).map(|index| &self.units[index])
    }
}

/// Adds the pieces to an analysis that has its fixups.
pub(super) fn decide(
    request: &PieceRequest,
    objects: Vec<ObjectUnits>,
    analysis: &mut Analysis,
    strings: &mut Strings,
) {
    let image = request.linked.image;
    let Some(rewriter) = rewriter_for(image) else { return };
    let mut shuffling = Shuffling { version: Shuffling::VERSION, ..Shuffling::default() };
    let (survey, mut ties) = gather(request, rewriter, objects);

    let mut missing = output::landing_pad_bases(&survey, &mut ties);
    missing.extend(fixups::stray_got_slots(&survey, analysis, &mut ties));
    analysis.add_fixups(&image.file, missing, strings);

    match find_ties(&survey, analysis, &mut ties) {
        Ok(stale_sections) => {
            shuffling.stale_sections = strings.intern(stale_sections.join(&b'\n'));
            analysis.document.pieces = ties.into_pieces(&survey).into();
        }
        Err(refusal) => shuffling.refusal = strings.intern(refusal.to_string()),
    }
    analysis.document.shuffling = Some(shuffling);
}

fn gather<'a>(
    request: &'a PieceRequest<'a>,
    rewriter: &'static dyn Rewriter,
    objects: Vec<ObjectUnits>,
) -> (Survey<'a>, Ties) {
    let image = request.linked.image;
    let mut ties = Ties::default();
    let mut units = Vec::with_capacity(objects.iter().map(|object| object.units.len()).sum());
    let mut jump_tables = Vec::new();
    for mut object in objects {
        units.append(&mut object.units);
        jump_tables.append(&mut object.jump_tables);
        ties.append(object.ties);
    }
    units.extend(output::units(request.linked, &mut ties));
    let sections = movable_sections(image);
    units.retain(|unit| sections.iter().any(|section| section.contains(&unit.range.start)));
    units.par_sort_by_key(|unit| unit.range.start);
    jump_tables.sort_by_key(|table| table.range.start);
    let (locator, entries) = rayon::join(
        || Locator::new(units.iter().map(|unit| unit.range.clone()).collect()),
        || units.iter().map(|unit| unit.entry).collect(),
    );
    (Survey { request, image, rewriter, sections, units, jump_tables, locator, entries }, ties)
}

/// Returns the names of the sections that a shuffle would make stale. An error is the reason to refuse the file. It goes
/// into the embedded table, so it names no symbol.
fn find_ties<'a>(survey: &Survey<'a>, analysis: &Analysis, ties: &mut Ties) -> anyhow::Result<Vec<&'a [u8]>> {
    output::check_that_all_was_read(survey, analysis)?;
    // The first two are work for one core, which is done beside the others.
    let [mut by_fixups, mut by_relocations] = [Ties::default(), Ties::default()];
    let (fenced, stale_sections) = rayon::join(
        || {
            output::add_ties(survey, ties);
            fences::add_ties(survey, analysis, ties)
        },
        || {
            let of_fixups = || fixups::add_ties(survey, analysis, &mut by_fixups);
            rayon::join(of_fixups, || relocations::add_ties(survey, analysis, &mut by_relocations)).1
        },
    );
    fenced?;
    ties.append(by_fixups);
    ties.append(by_relocations);
    Ok(stale_sections)
}
