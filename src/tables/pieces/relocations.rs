//! The ties that the inputs' data calls for. That the map lists no reference to some code does not show that there is
//! none. So each relocation that leads from data to code must be accounted for: by a fixup, or by a section that is not
//! in the output. Otherwise its target is pinned.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Survey;
use super::ties::Ties;
use crate::arch::Role;
use crate::format::{Address, FileKind, Reloc, Section};
use crate::inputs::{IndexedObject, NameId, ObjectIndex, Place, SectionId};
use crate::map::{Fixup, Join, Pin};
use crate::place::Location;
use crate::tables::analysis::Analysis;

/// Their references to code are read from the output, or the section is dropped from the copy.
const READ_ELSEWHERE: [&[u8]; 3] = [b".eh_frame", b".sframe", b".gcc_except_table"];

#[derive(Default)]
struct Findings<'a> {
    ties: Ties,
    /// The code that sections with no known address point to.
    pointed_to: Vec<Address>,
    stale_sections: Vec<&'a [u8]>,
}

/// Returns the names of the output's sections that are not loaded and hold addresses of code, other than DWARF's.
pub(super) fn add_ties<'a>(survey: &Survey<'a>, analysis: &Analysis, ties: &mut Ties) -> Vec<&'a [u8]> {
    let linked = survey.request.linked;
    let winners = linked.placement.placed().filter_map(|(id, _)| Some((linked.index.group(id)?, id.object))).collect();
    let objects: Vec<_> = linked.index.objects().collect();
    let found = objects.into_par_iter().map(|(number, indexed)| {
        let mut audit = Audit { survey, analysis, winners: &winners, number, indexed, found: Findings::default() };
        audit.run();
        audit.found
    });
    let mut pointed_to = HashSet::default();
    let mut stale_sections = Vec::new();
    for found in found.collect::<Vec<_>>() {
        ties.append(found.ties);
        pointed_to.extend(found.pointed_to);
        stale_sections.extend(found.stale_sections);
    }
    pin_unlisted_pointers(survey, analysis, &pointed_to, ties);
    stale_sections.sort_unstable();
    stale_sections.dedup();
    stale_sections.retain(|name| survey.image.file.sections_named(name).any(|(_, section)| !section.is_loaded()));
    stale_sections
}

struct Audit<'s, 'a> {
    survey: &'s Survey<'a>,
    analysis: &'s Analysis,
    /// For each COMDAT group, an object whose copy is in the output.
    winners: &'s HashMap<NameId, ObjectIndex>,
    number: ObjectIndex,
    indexed: &'a IndexedObject<'a>,
    found: Findings<'a>,
}

impl<'a> Audit<'_, 'a> {
    fn run(&mut self) {
        let linked = self.survey.request.linked;
        let object = &self.indexed.object;
        for section in object.file.section_indices() {
            if object.is_code(section) || !object.has_relocations(section) {
                continue;
            }
            let id = SectionId { object: self.number, section };
            let location = linked.placement.location(id);
            if location.is_none() && self.has_lost(id) {
                continue;
            }
            let Some(header) = object.file.section(section) else { continue };
            let name = object.file.section_name(&header);
            if name.starts_with(b".debug_") || READ_ELSEWHERE.iter().any(|known| name.starts_with(known)) {
                continue;
            }
            let mut relocs = object.relocations(section).unwrap_or_default();
            relocs.retain(|reloc| object.arch.classify(reloc.kind).role != Role::Hint);
            match location {
                _ if !header.is_loaded() => self.note_if_stale(name, &relocs),
                Some(location) => self.check_placed(id, location, &relocs),
                None => self.check_unplaced(name, &relocs),
            }
        }
    }

    /// Whether the link took another object's copy of the section's group.
    fn has_lost(&self, id: SectionId) -> bool {
        let winner = self.indexed.group(id.section).and_then(|group| self.winners.get(&group));
        winner.is_some_and(|winner| *winner != self.number)
    }

    fn note_if_stale(&mut self, name: &'a [u8], relocs: &[Reloc]) {
        let mut leads_to_code = false;
        for reloc in relocs {
            self.survey.for_each_home(self.number, self.indexed, reloc.symbol, |_| leads_to_code = true);
        }
        if leads_to_code && self.found.stale_sections.last() != Some(&name) {
            self.found.stale_sections.push(name);
        }
    }

    fn check_placed(&mut self, id: SectionId, location: &Location, relocs: &[Reloc]) {
        let survey = self.survey;
        let mut later: &[Fixup] = &[];
        for reloc in relocs {
            let field = location.address_of(reloc.offset);
            later = &later[later.iter().take_while(|fixup| fixup.address < field).count()..];
            if later.is_empty() {
                later = self.analysis.fixups_from(field);
            }
            let fixup = later.first().filter(|fixup| fixup.address == field);
            let addend = reloc.addend.unwrap_or(0);
            let mut has_home = false;
            survey.for_each_home(self.number, self.indexed, reloc.symbol, |home| {
                has_home = true;
                if fixup.is_some() {
                    return;
                }
                self.found.ties.join_both(home, home.offset(addend), Join::Offset);
                // The loader may look the symbol up, and the symbol follows its function.
                if survey.image.dynamic_relocations().at(field).is_none() {
                    self.found.ties.pin(home, Pin::Reference);
                }
            });
            match fixup {
                // It points past the end of some data, or at a symbol that no object defines.
                Some(fixup) if !has_home => self.found.ties.pin(fixup.target, Pin::Reference),
                Some(fixup) if fixup.has(Fixup::PC_RELATIVE) => self.check_distance(id, location, reloc, fixup.target),
                _ => {}
            }
        }
    }

    /// `.long f - table` becomes a relocation for `f` plus the field's place in the table. If it names `f` by its section,
    /// and we do not know where the table starts, then any function nearby may be the one that it means.
    fn check_distance(&mut self, id: SectionId, location: &Location, reloc: &Reloc, target: Address) {
        let object = &self.indexed.object;
        let Some(symbol) = object.local_symbol(reloc.symbol) else { return };
        let Some(section) = symbol.section else { return };
        let Some(code) = self.survey.request.linked.placement.location(SectionId { section, ..id }) else { return };
        if self.survey.unit_at(code.address).is_none_or(|unit| unit.is_whole()) {
            return;
        }
        let field = location.address_of(reloc.offset);
        let tables = &self.survey.jump_tables;
        let (earlier, later) = tables.split_at(tables.partition_point(|table| table.range.start <= field));
        if earlier.last().is_some_and(|table| table.range.contains(&field)) {
            return;
        }
        // The base lies in the same table, which ends where a variable or another table starts.
        let mut table = location.range();
        table.start = earlier.last().map_or(table.start, |known| known.range.start.max(table.start));
        table.end = later.first().map_or(table.end, |known| known.range.start.min(table.end));
        if let Some((variable, offset)) = object.name_of(Place { section: id.section, offset: reloc.offset })
            && let Some(variable) = object.file.symbol(variable).filter(|variable| variable.size > 0)
        {
            table = field.offset(-offset)..field.offset(-offset) + variable.size;
        }
        let lowest = Address(target.0.saturating_sub(field.since(table.start))).max(code.address);
        let highest = (target + table.end.since(field)).min(code.range().end);
        self.found.ties.join(lowest..highest, Join::Table);
    }

    /// The section may have been collected, or be somewhere that we could not find.
    fn check_unplaced(&mut self, name: &[u8], relocs: &[Reloc]) {
        let survey = self.survey;
        let object = &self.indexed.object;
        let is_linked = survey.request.linked.placement.is_linked(self.number);
        let is_fixed = survey.image.file.kind() == FileKind::FixedImage;
        for reloc in relocs {
            let is_pointer = Some(reloc.kind) == object.arch.pointer_relocation(8);
            // A pointer pins only if the output holds it, so it does no harm to count one that may not be linked.
            let counts = is_linked || is_pointer && is_fixed;
            if !counts || name.starts_with(b".rodata") && self.is_of_folded_code(reloc) {
                continue;
            }
            let is_by_section = object.local_symbol(reloc.symbol).is_some_and(|symbol| !symbol.names_a_place());
            survey.for_each_home(self.number, self.indexed, reloc.symbol, |home| {
                let target = home.offset(reloc.addend.unwrap_or(0));
                let unit = survey.unit_at(home);
                if !unit.is_some_and(|unit| if is_by_section { &unit.section } else { &unit.range }.contains(&target)) {
                    self.found.ties.join_both(home, target, Join::Offset);
                }
                if is_pointer {
                    // In a position-independent file, a pointer has a dynamic relocation, and so a fixup.
                    self.found.pointed_to.extend(is_fixed.then_some(target));
                } else if is_by_section {
                    // A distance may count from anywhere before its field.
                    let lowest = Address(target.0.saturating_sub(reloc.offset)).max(home);
                    self.found.ties.pin_range(lowest.min(target)..target + 1, Pin::Reference);
                } else {
                    self.found.ties.pin(home, Pin::Reference);
                }
            });
        }
    }

    /// A folded function's jump table is not found, since the code that is left refers to the survivor's.
    fn is_of_folded_code(&self, reloc: &Reloc) -> bool {
        let object = &self.indexed.object;
        let section = object.local_symbol(reloc.symbol).and_then(|symbol| symbol.section);
        let placement = self.survey.request.linked.placement;
        let location = section.and_then(|section| placement.location(SectionId { object: self.number, section }));
        location.is_some_and(|location| location.folded) && object.arch.classify(reloc.kind).pc_relative
    }
}

/// Pins each of these addresses that some word of the data holds without a fixup.
fn pin_unlisted_pointers(survey: &Survey, analysis: &Analysis, pointed_to: &HashSet<Address>, ties: &mut Ties) {
    let (Some(lowest), Some(highest)) = (pointed_to.iter().min(), pointed_to.iter().max()) else { return };
    let image = survey.image;
    let holds_data =
        |section: &Section| (section.has_program_bytes() || section.is_initializer_array()) && !section.is_code();
    let sections = image.loaded.iter().filter(|(_, section)| holds_data(section)).map(|(_, section)| section.range());
    for range in sections.chain(analysis.document.data.iter().map(|span| span.address..span.address + span.size)) {
        let rest = image.bytes_from(range.start).unwrap_or_default();
        let bytes = &rest[..rest.len().min(range.end.since(range.start) as usize)];
        // Nothing says that a pointer is aligned.
        for (offset, window) in bytes.windows(8).enumerate() {
            let word: Address = bytemuck::pod_read_unaligned(window);
            if (*lowest..=*highest).contains(&word)
                && pointed_to.contains(&word)
                && !analysis.has_fixup_at(range.start + offset as u64)
            {
                ties.pin(word, Pin::Reference);
            }
        }
    }
}
