//! Symbols that name a border rather than code: `__start_hot`, a script's `_etext = .`, a label in an empty section.
//!
//! Such a symbol stays where it is, and the code on each side of it stays on that side. The piece at its address is
//! pinned, since a reference to that address could mean either the border or the function.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use rayon::prelude::*;

use super::Survey;
use super::ties::Ties;
use crate::arch;
use crate::code::sources::without_part_suffix;
use crate::format::{Address, Binary, Binding, GOT_SYMBOL, Symbol, SymbolIndex, SymbolKind};
use crate::inputs::{IndexedObject, NameId, Object, ObjectIndex, SectionId, is_real_name};
use crate::map::{Fixup, Pin};
use crate::place::GapKind;
use crate::tables::analysis::Analysis;

const NEEDS_SYMBOLS: &str = "its linker script sets symbols whose addresses only the symbol table would show; link \
                             without -s or --retain-symbols-file, and strip it afterwards";

pub(super) fn add_ties(survey: &Survey, analysis: &Analysis, ties: &mut Ties) -> Result<()> {
    let index = survey.request.linked.index;
    let script = survey.request.script;
    let dynamic = Binary::parse_dynamic(survey.image.file.data).ok();
    let imports = dynamic.iter().flat_map(|file| {
        let undefined = file.symbols().filter(|(_, symbol)| symbol.section.is_none());
        // The value of an imported function may be its PLT entry. That of any other symbol here is absolute.
        let undefined = undefined.filter(|(_, symbol)| symbol.value == 0 || symbol.is_function());
        undefined.filter_map(|(_, symbol)| index.find(file.symbol_name(&symbol)))
    });
    let mut computed_with = HashSet::default();
    for name in script.operands.iter().filter_map(|operand| index.find(operand)) {
        survey.for_each_definition(name, &mut |home| _ = computed_with.insert(home));
    }
    let finder = FenceFinder {
        computed_with,
        survey,
        analysis,
        imports: imports.collect(),
        assigned: script.assigned.iter().filter_map(|name| index.find(name)).collect(),
    };
    for file in dynamic.iter().chain([&survey.image.file]) {
        finder.add_symbols_of(file, ties);
    }
    finder.add_section_starts(ties);
    finder.add_script(ties)?;

    // A stripped file has no symbol table, so the references have to show where the fences are.
    let objects: Vec<_> =
        index.objects().filter(|(number, _)| survey.request.linked.placement.is_linked(*number)).collect();
    let found = objects.into_par_iter().map(|(number, indexed)| finder.referred_to_by(number, indexed));
    ties.append(found.try_reduce(Ties::default, |all, more| Ok(all.merged(more)))?);
    Ok(())
}

struct FenceFinder<'f> {
    survey: &'f Survey<'f>,
    analysis: &'f Analysis,
    /// The names that other modules define.
    imports: HashSet<NameId>,
    assigned: HashSet<NameId>,
    /// The code whose symbols a script reads.
    computed_with: HashSet<Address>,
}

impl FenceFinder<'_> {
    /// Whether the output lists the symbols that a script sets.
    fn has_symbols(&self) -> bool {
        self.survey.image.file.symbol_count() > 0 && !self.survey.request.script.may_be_unlisted
    }

    /// A symbol that is only another name for a function is no border.
    fn add(&self, address: Address, ties: &mut Ties) {
        if !self.computed_with.contains(&address) {
            ties.pin(address, Pin::Fence);
        }
    }

    /// Whether no object gives the name to code or data of its own.
    fn names_a_border(&self, name: NameId) -> bool {
        let index = self.survey.request.linked.index;
        let mut definitions = index.definitions(name).iter().filter(|it| it.binding != Binding::Local);
        let is_defined = definitions.any(|definition| {
            let object = index.object(definition.id.object).map(|indexed| &indexed.object);
            definition.size > 0
                || object.is_none_or(|object| {
                    !object.symbols_in(definition.id.section).any(|(.., symbol)| marks_a_border(object, &symbol))
                })
        });
        self.assigned.contains(&name) || !is_defined && !index.has_common(name) && !self.imports.contains(&name)
    }

    /// The output's symbols that no input has. Those of the linker's own stubs are no borders.
    fn add_symbols_of(&self, file: &Binary, ties: &mut Ties) {
        let linked = self.survey.request.linked;
        let mut stubs: Vec<_> = linked.placement.gaps.iter().filter(|gap| gap.kind == GapKind::Stub).collect();
        stubs.sort_by_key(|gap| gap.range.start);
        for (_, symbol) in file.symbols() {
            let address = Address(symbol.value);
            if symbol.size > 0 || !self.survey.is_movable(address) || !is_real_name(file, &symbol) {
                continue;
            }
            let stub = stubs.get(stubs.partition_point(|gap| gap.range.end <= address));
            if symbol.kind == SymbolKind::ThreadLocal || stub.is_some_and(|gap| gap.range.contains(&address)) {
                continue;
            }
            let is_border = match linked.index.find(file.symbol_name(&symbol)) {
                Some(name) if symbol.binding == Binding::Local => {
                    self.assigned.contains(&name) || linked.index.definitions(name).is_empty()
                }
                Some(name) => self.names_a_border(name),
                None => symbol.kind == SymbolKind::Label,
            };
            let section = symbol.section.and_then(|section| file.section(section));
            if is_border && section.is_some_and(|section| section.is_loaded()) {
                self.add(address, ties);
            }
        }
    }

    /// The names of these borders say where they are.
    fn add_section_starts(&self, ties: &mut Ties) {
        let image = self.survey.image;
        let is_used =
            |prefix: &[u8], name: &[u8]| self.survey.request.linked.index.find(&[prefix, name].concat()).is_some();
        for (_, section) in &image.loaded {
            let name = image.file.section_name(section);
            if is_used(b"__start_", name) {
                ties.pin(section.address, Pin::Fence);
            }
            if is_used(b"__stop_", name) {
                ties.pin(section.range().end, Pin::Fence);
            }
        }
    }

    /// A script may store a function's address or compute with it, and no relocation shows where.
    fn add_script(&self, ties: &mut Ties) -> Result<()> {
        let script = self.survey.request.script;
        let set: HashSet<&Vec<u8>> = script.assigned.iter().chain(script.provided).collect();
        let reads_its_own = script.operands.iter().any(|operand| set.contains(operand));
        ensure!(self.has_symbols() || !script.has_layout || !reads_its_own, NEEDS_SYMBOLS);
        for home in &self.computed_with {
            ties.pin(*home, Pin::Script);
        }
        Ok(())
    }

    fn referred_to_by(&self, number: ObjectIndex, indexed: &IndexedObject) -> Result<Ties> {
        let mut ties = Ties::default();
        let object = &indexed.object;
        let is_border = |index: SymbolIndex, symbol: &Symbol| match indexed.name(index) {
            Some(name) if symbol.section.is_none() => self.names_a_border(name),
            Some(name) => marks_a_border(object, symbol) || !self.assigned.is_empty() && self.assigned.contains(&name),
            None => false,
        };
        let symbols = object.file.symbols().filter(|(index, symbol)| is_border(*index, symbol));
        let mut borders: Vec<SymbolIndex> = symbols.map(|(index, _)| index).collect();
        // Nearly every object that is compiled as position-independent code names it.
        borders.retain(|index| object.symbol_name(*index) != GOT_SYMBOL);
        if borders.is_empty() {
            return Ok(ties);
        }
        for (section, _) in object.file.sections().filter(|(_, header)| header.is_loaded()) {
            let location = self.survey.request.linked.placement.location(SectionId { object: number, section });
            for reloc in
                object.relocations(section)?.iter().filter(|reloc| borders.binary_search(&reloc.symbol).is_ok())
            {
                let Some(location) = location else {
                    let is_weak = object.file.symbol(reloc.symbol).is_some_and(|it| it.binding == Binding::Weak);
                    let may_be_lost = self.survey.request.script.has_layout && !object.is_code(section) && !is_weak;
                    ensure!(self.has_symbols() || !may_be_lost, NEEDS_SYMBOLS);
                    continue;
                };
                let field = location.address_of(reloc.offset);
                // Relaxation may have moved the field by a byte.
                let nearby = self.analysis.fixups_from(field.offset(-1)).first();
                match nearby.filter(|fixup| fixup.address <= field + 1 && fixup.target().is_some()) {
                    Some(fixup) => self.add_reference(fixup, &mut ties),
                    // The linker may have relaxed the operand into a constant, which nothing ties to the symbol.
                    None if object.is_code(section) && !self.has_symbols() => {
                        let script = self.survey.request.script;
                        let name = object.symbol_name(reloc.symbol);
                        ensure!(!script.assigned.iter().chain(script.provided).any(|set| set == name), NEEDS_SYMBOLS);
                    }
                    None => {}
                }
            }
        }
        Ok(ties)
    }

    fn add_reference(&self, fixup: &Fixup, ties: &mut Ties) {
        let Some(target) = fixup.target() else { return };
        // Linkers aim a branch to a weak function that nothing defines at the next instruction.
        if fixup.has(Fixup::PC_RELATIVE) && target == fixup.address + fixup.size.into() {
            return;
        }
        self.add(target.offset(-i64::from(fixup.addend)), ties);
        // A slot is known by its section's name, unless a script has changed that.
        let image = self.survey.image;
        let may_be_slot = fixup.has(Fixup::RELAXED) && self.survey.request.script.has_layout;
        if !(fixup.has(Fixup::VIA_GOT) || may_be_slot && image.file.sections_named(b".got").next().is_none()) {
            return;
        }
        let stored = image.bytes_from(target).and_then(|bytes| image.file.number(bytes, 0, 8));
        if let Some(pointer) = stored.and_then(|stored| arch::of(&image.file).loaded_pointer(image, target, stored)) {
            self.add(Address(pointer), ties);
        }
    }
}

/// A label in an empty section of code marks where the linker put that section. clang's empty blocks are no such marks.
fn marks_a_border(object: &Object, symbol: &Symbol) -> bool {
    symbol.kind == SymbolKind::Label
        && symbol.section.is_some_and(|section| object.is_code(section) && object.bytes(section).is_empty())
        && object.is_real_name(symbol)
        && !is_part_of_a_function(object.file.symbol_name(symbol))
}

fn is_part_of_a_function(name: &[u8]) -> bool {
    without_part_suffix(name) != name
}
