//! The inputs, with their symbol names turned into numbers. Building it needs no output, so it runs beside the linker.
//!
//! A link with a few marks needs only the marked objects and those that could be their rivals. The whole index is for
//! the tables, and for marks that the small one leaves open.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::{Fate, Unit};
use crate::elf::{Binding, Elf, Section, SectionIndex, Symbol, SymbolIndex, SymbolKind};
use crate::map::readable;
use crate::scan::{Input, Linkage, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId {
    pub object: u32,
    pub section: SectionIndex,
}

/// A symbol name, without its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameId(pub u32);

impl NameId {
    const NONE: NameId = NameId(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn known(self) -> Option<NameId> {
        (self != NameId::NONE).then_some(self)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Definition {
    pub id: SectionId,
    pub symbol: SymbolIndex,
    /// The symbol's own fields, copied since reading them from the object would miss the cache.
    pub offset: u64,
    pub size: u64,
    pub binding: Binding,
    pub is_resolver: bool,
    /// `name@VERSION`: several such definitions can all win.
    pub versioned: bool,
}

pub struct Index<'a> {
    pub inputs: &'a [Input<'a>],
    units: Vec<Option<Unit<'a>>>,
    ids: HashMap<&'a [u8], NameId>,
    names: Vec<&'a [u8]>,
    /// Grouped by name, each group in command-line order.
    definitions: Vec<Definition>,
    first_definition: Vec<u32>,
    /// The names numbered below this have all their definitions here. Absent when every name does.
    complete_below: Option<usize>,
}

fn unversioned(name: &[u8]) -> &[u8] {
    &name[..memchr::memchr(b'@', name).unwrap_or(name.len())]
}

impl<'a> Index<'a> {
    /// Indexes the readable ones of all the inputs.
    pub fn whole(inputs: &'a [Input<'a>]) -> Index<'a> {
        Index::build(inputs, inputs.par_iter().map(|input| load(input).ok()).collect(), None)
    }

    /// Indexes the objects in `marked`, and every object that a symbol or a map row could confuse with those sections.
    pub fn around(inputs: &'a [Input<'a>], marked: &[SectionId], others: &[u32]) -> Result<Index<'a>> {
        let mut objects: Vec<Option<Object>> = inputs.iter().map(|_| None).collect();
        let mut wanted: Vec<u32> = marked.iter().map(|id| id.object).chain(others.iter().copied()).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let loaded: Vec<_> = wanted.par_iter().map(|object| load(&inputs[*object as usize])).collect();
        for (number, object) in wanted.iter().zip(loaded) {
            objects[*number as usize] = Some(object?);
        }
        let (mut sought, mut sizes) = (Vec::new(), HashSet::default());
        for (id, object) in marked.iter().filter_map(|id| Some((id, objects[id.object as usize].as_ref()?))) {
            let named = object.symbols_in(id.section).filter(|(.., symbol)| is_evidence(object, symbol));
            for (.., symbol) in named {
                sought.push(object.elf.unversioned_name(&symbol).0);
                sizes.insert(symbol.size);
            }
        }
        let names: HashSet<&[u8]> = sought.iter().copied().collect();
        let members: HashSet<_> = wanted.iter().filter_map(|object| inputs[*object as usize].member).collect();
        // A rival's symbol has the same size, where sizes survive linking. That spares most string tables a read.
        let keeps_sizes =
            objects.iter().flatten().all(|object| matches!(object.arch.shrinking(), crate::arch::Shrinking::Never));
        let is_rival = |input: &Input| {
            let defines = |file: Elf| {
                let mut symbols = file
                    .symbols()
                    .filter(|(_, symbol)| symbol.names_a_place() && (!keeps_sizes || sizes.contains(&symbol.size)));
                symbols.any(|(_, symbol)| names.contains(file.unversioned_name(&symbol).0))
            };
            input.generated
                || input.member.is_some_and(|member| members.contains(&member))
                || Elf::parse(input.data).is_ok_and(defines)
        };
        objects.par_iter_mut().zip(inputs).filter(|(object, input)| object.is_none() && is_rival(input)).for_each(
            |(object, input)| {
                *object = load(input).ok();
            },
        );
        Ok(Index::build(inputs, objects, Some(sought)))
    }

    fn build(inputs: &'a [Input<'a>], objects: Vec<Option<Object<'a>>>, sought: Option<Vec<&'a [u8]>>) -> Index<'a> {
        // On large C++ links, about one symbol in four brings a new name.
        let expected = objects.iter().flatten().map(|object| object.elf.symbol_count() as usize).sum::<usize>() / 4;
        let (ids, names) =
            (HashMap::with_capacity_and_hasher(expected, Default::default()), Vec::with_capacity(2 * expected));
        let mut index = Index {
            inputs,
            units: Vec::new(),
            ids,
            names,
            definitions: Vec::new(),
            first_definition: Vec::new(),
            complete_below: None,
        };
        if let Some(sought) = sought {
            sought.into_iter().for_each(|name| _ = index.intern(name));
            index.complete_below = Some(index.names.len());
        }
        let mut definitions = Vec::with_capacity(2 * expected);
        for (number, object) in (0..).zip(objects) {
            let unit = object.map(|object| index.add(number, object, &mut definitions));
            index.units.push(unit);
        }
        index.group_definitions(&definitions);
        index
    }

    /// A counting sort, which keeps the command line's order within each name.
    fn group_definitions(&mut self, definitions: &[(NameId, Definition)]) {
        let mut ends = vec![0; self.names.len() + 1];
        definitions.iter().for_each(|(name, _)| ends[name.index()] += 1);
        (0..self.names.len()).for_each(|name| ends[name + 1] += ends[name]);
        self.definitions = definitions.iter().map(|(_, definition)| *definition).collect();
        for (name, definition) in definitions.iter().rev() {
            ends[name.index()] -= 1;
            self.definitions[ends[name.index()] as usize] = *definition;
        }
        self.first_definition = ends;
    }

    fn intern(&mut self, name: &'a [u8]) -> NameId {
        *self.ids.entry(name).or_insert_with(|| {
            self.names.push(name);
            NameId(self.names.len() as u32 - 1)
        })
    }

    fn add(&mut self, number: u32, object: Object<'a>, definitions: &mut Vec<(NameId, Definition)>) -> Unit<'a> {
        let mut names = vec![NameId::NONE; object.elf.symbol_count() as usize];
        for (index, symbol) in object.elf.symbols() {
            if is_evidence(&object, &symbol) || symbol.section.is_none() && symbol.binding != Binding::Local {
                let (name, versioned) = object.elf.unversioned_name(&symbol);
                let name = self.intern(name);
                names[index.index()] = name;
                let definition = |section| Definition {
                    id: SectionId { object: number, section },
                    symbol: index,
                    offset: object.arch.symbol_offset(&symbol),
                    size: symbol.size,
                    binding: symbol.binding,
                    is_resolver: symbol.kind == SymbolKind::Resolver,
                    versioned,
                };
                definitions.extend(symbol.section.map(|section| (name, definition(section))));
            }
        }
        let mut groups = vec![NameId::NONE; object.elf.section_count() as usize];
        for (signature, sections) in object.groups() {
            let known = names.get(signature.index()).and_then(|name| name.known());
            let name = known.unwrap_or_else(|| self.intern(object.symbol_name(signature)));
            sections.for_each(|section| _ = groups.get_mut(section.index()).map(|group| *group = name));
        }
        Unit::new(object, names, groups)
    }

    /// Does ahead of time what placing and decoding would do on demand, until `is_late`. It takes one core, which is
    /// about what a linker leaves idle, and only the code that will likely be linked.
    pub fn prepare_code(&mut self, is_late: impl Fn() -> bool) {
        const SECTIONS_BETWEEN_LOOKS: u32 = 256;
        let mut first_copies = vec![None; self.names.len()];
        let sure = self.units.iter_mut().zip(self.inputs).filter(|(_, input)| input.linkage == Linkage::Always);
        for (number, unit) in (0_u32..).zip(sure.filter_map(|(unit, _)| unit.as_mut())) {
            for section in unit.object.elf.section_indices() {
                if section.0 % SECTIONS_BETWEEN_LOOKS == 0 && is_late() {
                    return;
                }
                let is_first = |group: NameId| *first_copies[group.index()].get_or_insert(number) == number;
                if unit.object.is_code(section) && unit.group(section).is_none_or(is_first) {
                    unit.prepare(section);
                }
            }
        }
    }

    pub fn is_whole(&self) -> bool {
        self.complete_below.is_none()
    }

    pub fn unit(&self, object: u32) -> Option<&Unit<'a>> {
        self.units.get(object as usize)?.as_ref()
    }

    /// The signature of the section's COMDAT group.
    pub(super) fn group(&self, id: SectionId) -> Option<NameId> {
        self.unit(id.object)?.group(id.section)
    }

    pub fn units(&self) -> impl Iterator<Item = (u32, &Unit<'a>)> {
        (0..).zip(&self.units).filter_map(|(number, unit)| Some((number, unit.as_ref()?)))
    }

    pub fn section(&self, id: SectionId) -> Option<Section> {
        self.unit(id.object)?.object.elf.section(id.section)
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = SectionId> {
        self.units().flat_map(|(object, unit)| {
            unit.object.elf.section_indices().skip(1).map(move |section| SectionId { object, section })
        })
    }

    pub(super) fn describe(&self, id: SectionId) -> String {
        let section = self.unit(id.object).map(|unit| unit.object.section_name(id.section)).unwrap_or_default();
        format!("{}:({})", readable(&self.inputs[id.object as usize].name), readable(section))
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    pub fn name_bytes(&self) -> usize {
        self.names.iter().map(|name| name.len() + 1).sum()
    }

    pub fn name(&self, id: NameId) -> &'a [u8] {
        self.names[id.index()]
    }

    pub(super) fn find(&self, name: &[u8]) -> Option<NameId> {
        self.ids.get(unversioned(name)).copied()
    }

    /// Finds the name of an output symbol. Linkers list symbols much as they first meet them, and so names are
    /// numbered: trying those after the `previous` symbol's spares most lookups their cache misses.
    pub(super) fn find_after(&self, previous: NameId, file: &Elf, symbol: &Symbol) -> Option<NameId> {
        let mut next = (previous.0..).zip(self.names.get(previous.index()..).unwrap_or_default()).skip(1).take(8);
        let guess = next.find(|(_, name)| file.is_named(symbol, name)).map(|(number, _)| NameId(number));
        guess.or_else(|| self.ids.get(file.unversioned_name(symbol).0).copied())
    }

    /// Every definition that could own an output symbol of this name; `None` if some are not indexed.
    pub(super) fn definitions(&self, name: NameId) -> Option<&[Definition]> {
        let range = self.first_definition[name.index()] as usize..self.first_definition[name.index() + 1] as usize;
        self.complete_below.is_none_or(|limit| name.index() < limit).then(|| &self.definitions[range])
    }

    pub(super) fn initial_fates(&self) -> Vec<Vec<Fate>> {
        let fates =
            |unit: &Unit| unit.refusals.iter().map(|refusal| refusal.map_or(Fate::Open, Fate::Refused)).collect();
        self.units.par_iter().map(|unit| unit.as_ref().map_or_else(Vec::new, fates)).collect()
    }
}

fn load<'a>(input: &Input<'a>) -> Result<Object<'a>> {
    Elf::parse(input.data).and_then(Object::new).with_context(|| readable(&input.name).into_owned())
}

/// Whether finding this symbol in the output would say where its section is.
fn is_evidence(object: &Object, symbol: &Symbol) -> bool {
    object.is_real_name(symbol) || symbol.names_a_place() && object.elf.symbol_name_starts_with(symbol, b"__ldmark_")
}
