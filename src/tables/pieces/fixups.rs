//! The ties that the map's fixups call for. `shuffle` moves a fixup's target with the piece that holds it, so whatever
//! else the fixup may mean must be in that piece too. And it must be able to rewrite the field.

use rayon::prelude::*;

use super::Survey;
use super::fields::{self, FieldChange};
use super::sections::Unit;
use super::ties::Ties;
use crate::arch::Encoding;
use crate::arch::text::Part;
use crate::code::{LinkerTable, ReferenceOrigin, UnnamedReference};
use crate::format::{Address, FileKind};
use crate::map::{Fixup, Function, Join, Origin, Pin};
use crate::tables::analysis::Analysis;

/// A branch that reaches no farther than this keeps its target with it. `shuffle` keeps any other within its reach.
const SHORT_REACH: i64 = 1 << 12;

pub(super) fn add_ties(survey: &Survey, analysis: &Analysis, ties: &mut Ties) {
    let judged = analysis.chunks.fixups.par_iter().map(|chunk| {
        let mut judge = Judge { survey, analysis, ties: Ties::default(), unreadable: Vec::new() };
        let mut own = None;
        for fixup in chunk {
            own = own
                .filter(|unit: &&Unit| unit.range.contains(&fixup.address))
                .or_else(|| survey.unit_at(fixup.address));
            judge.add(fixup, own);
        }
        (judge.ties, judge.unreadable)
    });
    let mut unreadable = Vec::new();
    for (found, fields) in judged.collect::<Vec<_>>() {
        ties.append(found);
        unreadable.extend(fields);
    }
    survey.for_each_relocation_at(&unreadable, |_, number, indexed, reloc| {
        survey.for_each_home(number, indexed, reloc.symbol, |home| {
            ties.pin(home, Pin::Reference);
            ties.join_both(home, home.offset(reloc.addend.unwrap_or(0)), Join::Offset);
        });
    });
}

fn has_short_reach(fixup: &Fixup) -> bool {
    fixup.encoding().reach().is_some_and(|(_, farthest)| farthest <= SHORT_REACH)
}

struct Judge<'j> {
    survey: &'j Survey<'j>,
    analysis: &'j Analysis,
    ties: Ties,
    /// The fields whose row does not show what they lead to. Their relocations do.
    unreadable: Vec<Address>,
}

impl Judge<'_> {
    /// `own` is the unit that holds the field.
    #[inline]
    fn add(&mut self, fixup: &Fixup, own: Option<&Unit>) {
        let Some(target) = fixup.target() else { return self.add_without_target(fixup) };
        let is_local_distance = fixup.has(Fixup::BY_ASSEMBLER)
            && fields::is_plain_distance(fixup.encoding())
            && own.is_some_and(|unit| unit.range.contains(&target));
        if is_local_distance {
            return;
        }
        // An assembler cannot lead out of its section. Such an operand is the linker's work, or a constant in disguise, as
        // the signature of a restartable sequence is.
        let leaves_its_section = own.is_some_and(|unit| !(unit.section.start..=unit.section.end).contains(&target));
        if fixup.has(Fixup::BY_ASSEMBLER) && leaves_its_section && !self.survey.image.is_in_got(target) {
            self.ties.pin(fixup.address, Pin::Operand);
            return self.ties.pin(target, Pin::Reference);
        }
        let is_to_an_entry = self.survey.entries.contains(&target);
        let is_to_code = is_to_an_entry || self.survey.is_movable(target);
        self.check_rewriting(fixup, target, own.is_some(), is_to_code);

        // Where the symbol is, which the addend counts from.
        let mut home = target;
        if fixup.origin() == Origin::Relocation && !fixup.has(Fixup::VIA_GOT) {
            home = target.offset(-i64::from(fixup.addend));
        }
        // Most references name a function, and mean it.
        if is_to_an_entry && home == target && !fixup.has(Fixup::BY_ASSEMBLER) && !has_short_reach(fixup) {
            return;
        }
        if is_to_code {
            self.check_meaning(fixup, target, home, own);
        } else if home != target && self.survey.is_movable(home) {
            self.ties.pin(home, Pin::Border);
        }
    }

    fn add_without_target(&mut self, fixup: &Fixup) {
        if fixup.has(Fixup::PC_RELATIVE) || fixup.encoding() == Encoding::Unknown {
            self.ties.pin(fixup.address, Pin::Operand);
        }
        // A GOT slot has a fixup of its own, and a high half that the linker relaxed is gone. Any other operand that it
        // relaxed may now be the function's address, and one that is still a distance may be aimed straight at it.
        let is_gone = fixup.has(Fixup::RELAXED) && fixup.part() == Part::High;
        let is_harmless = (is_gone || fixup.has(Fixup::VIA_GOT)) && !fixup.has(Fixup::PC_RELATIVE)
            || fixup.part() == Part::ThreadLocal
            || self.is_looked_up(fixup);
        if fixup.origin() == Origin::Relocation && !is_harmless {
            self.unreadable.push(fixup.address);
        }
    }

    /// Whether the loader fills the field from a symbol, which follows its function.
    fn is_looked_up(&self, fixup: &Fixup) -> bool {
        fixup.addend == 0 && self.survey.image.dynamic_relocations().at(fixup.address).is_some()
    }

    #[inline]
    fn check_rewriting(&mut self, fixup: &Fixup, target: Address, is_from_code: bool, is_to_code: bool) {
        let encoding = fixup.encoding();
        if encoding == Encoding::Rel32 {
            return;
        }
        // A linker's fix for an erratum leaves an instruction that holds only the page of its target, or a branch to a
        // veneer that has the low half.
        let hides_target = match fixup.part() {
            Part::High => encoding == Encoding::A64Adr && target.0.is_multiple_of(4096),
            Part::Low => encoding == Encoding::A64Branch26,
            _ => false,
        };
        if hides_target {
            self.unreadable.push(fixup.address);
            self.ties.pin(target, Pin::Reference);
        }
        let is_relative = fixup.has(Fixup::PC_RELATIVE) || encoding == Encoding::Unknown;
        if !(is_to_code || is_relative && is_from_code) {
            return;
        }
        let Survey { image, rewriter, .. } = *self.survey;
        if matches!(fields::change(image, rewriter, fixup, fixup.address, target), FieldChange::Impossible) {
            self.ties.pin(target, Pin::Reference);
            if is_relative {
                self.ties.pin(fixup.address, Pin::Operand);
            }
        }
    }

    #[inline]
    fn check_meaning(&mut self, fixup: &Fixup, target: Address, home: Address, own: Option<&Unit>) {
        let unit = self.survey.unit_at(target);
        let is_in_home = unit.is_some_and(|unit| unit.range.contains(&home));
        // A section's symbol is only a way to name a place in it, and is left only where no function covers that place.
        let names_a_prefix = unit.is_some_and(|unit| home == unit.section.start && target < unit.entry);
        // The no-ops before a function may start at the very end of the one before, and are then named after that.
        let is_patch_site = unit.is_some_and(|unit| {
            target == unit.certain_from && target < unit.entry && (unit.section.start..target).contains(&home)
        });
        if home != target && !is_in_home && !names_a_prefix && !is_patch_site {
            self.ties.join_both(home, target, Join::Offset);
        }
        let Some(unit) = unit else { return self.ties.join_with_next(target, Join::Label) };
        let is_named_by_its_function = home == unit.entry;
        if target < unit.certain_from && !is_named_by_its_function && unit.range.start != unit.section.start {
            self.join_with_previous(unit);
        }

        if own.is_some() && has_short_reach(fixup) {
            self.ties.join_both(fixup.address, target, Join::ShortBranch);
        }
        if !fixup.has(Fixup::BY_ASSEMBLER) {
            return;
        }
        if fixup.encoding() == Encoding::TableEntry {
            // Such an entry counts from a label of its function, and a case that cannot happen leads to that function's end.
            if target == unit.range.start {
                self.ties.join_both(target.offset(-1), target, Join::Label);
            }
            if own.is_some() {
                self.ties.join_both(fixup.address, target, Join::Table);
            }
        } else if own.is_some_and(|own| own.range.end == target) && self.is_taken(target) {
            // It may be the address of a label at the end of its own function.
            self.ties.join_both(fixup.address, target, Join::Label);
        }
    }

    fn join_with_previous(&mut self, unit: &Unit) {
        let units = &self.survey.units;
        let previous = units[..units.partition_point(|other| other.range.start < unit.range.start)].last();
        if let Some(previous) = previous {
            self.ties.join_both(previous.range.start, unit.entry, Join::Label);
        }
    }

    fn is_taken(&self, address: Address) -> bool {
        self.analysis.document.function_at(address).is_none_or(|function| function.has(Function::ADDRESS_TAKEN))
    }
}

/// The GOT slots that hold code's addresses, where a script has put them in a section of another name. In a
/// position-independent file, dynamic relocations show them all.
pub(super) fn stray_got_slots(survey: &Survey, analysis: &Analysis, ties: &mut Ties) -> Vec<UnnamedReference> {
    let image = survey.image;
    let mut slots = Vec::new();
    if image.file.kind() != FileKind::FixedImage || !survey.request.script.has_layout {
        return slots;
    }
    let may_use_one = |fixup: &&Fixup| {
        fixup.has(Fixup::VIA_GOT | Fixup::RELAXED) && fixup.target().is_none_or(|target| !image.is_in_got(target))
    };
    let users: Vec<&Fixup> = analysis.chunks.fixups.iter().flatten().filter(may_use_one).collect();
    let fields: Vec<Address> = users.iter().map(|fixup| fixup.address).collect();
    survey.for_each_relocation_at(&fields, |position, number, indexed, reloc| {
        if !indexed.object.arch.classify(reloc.kind).via_got {
            return;
        }
        let user = users[position];
        let word = user.target().and_then(|slot| image.file.number(image.bytes_from(slot)?, 0, 8)).map(Address);
        survey.for_each_home(number, indexed, reloc.symbol, |home| {
            let is_direct = user.target().map_or(!user.has(Fixup::VIA_GOT), |target| target == home);
            if word == Some(home) {
                let origin = ReferenceOrigin::Linker(LinkerTable::Got);
                slots.push(UnnamedReference::new(user.target, 8, Encoding::Absolute, origin, home));
            } else if !is_direct {
                ties.pin(home, Pin::Reference);
            }
        });
    });
    slots
}
