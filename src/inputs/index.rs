//! The inputs, with each symbol name turned into a number that leads to its definitions. Building it needs no output,
//! so that is done while the linker runs.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::ids::{NameId, ObjectIndex, SectionId};
use super::indexed_object::{IndexedObject, SECTION_PREFIX};
use super::input::Input;
use super::object::Object;
use crate::format::{Binding, Group, SECOND_NAME_PREFIX, Section, SectionIndex, Symbol, SymbolKind};
use crate::map::readable;

#[derive(Clone, Copy, PartialEq)]
pub struct Definition {
    pub id: SectionId,
    /// The symbol's own fields, copied since reading them from the object would miss the cache.
    pub offset: u64,
    pub size: u64,
    pub binding: Binding,
    pub is_resolver: bool,
    /// `name@VERSION`: several such definitions can all win.
    pub is_versioned: bool,
}

pub struct Index<'a> {
    pub inputs: Vec<Input<'a>>,
    objects: Vec<Option<IndexedObject<'a>>>,
    ids: HashMap<&'a [u8], NameId>,
    names: Vec<&'a [u8]>,
    /// Grouped by name, each group in command-line order.
    definitions: Vec<Definition>,
    first_definition: Vec<u32>,
    /// The names that also have a definition outside every section.
    commons: HashSet<NameId>,
    /// The names numbered below this have all their definitions here. Absent when every name does.
    complete_below: Option<usize>,
}

impl<'a> Index<'a> {
    /// Indexes every input that can be read.
    pub fn whole(inputs: &[Input<'a>]) -> Index<'a> {
        Index::build(inputs, inputs.par_iter().map(|input| input.load().ok()).collect(), None)
    }

    /// Indexes some of the inputs. `objects` has an entry for each input, and includes every one that defines a name
    /// among the `sought`. No other name gets definitions.
    pub fn of_some(inputs: &[Input<'a>], objects: Vec<Option<Object<'a>>>, sought: Vec<&'a [u8]>) -> Index<'a> {
        Index::build(inputs, objects, Some(sought))
    }

    fn build(inputs: &[Input<'a>], objects: Vec<Option<Object<'a>>>, sought: Option<Vec<&'a [u8]>>) -> Index<'a> {
        // On large C++ links, about one symbol in four brings a new name.
        let expected = objects.iter().flatten().map(|object| object.file.symbol_count() as usize).sum::<usize>() / 4;
        let mut index = Index {
            inputs: inputs.to_vec(),
            objects: Vec::with_capacity(objects.len()),
            ids: HashMap::with_capacity_and_hasher(expected, Default::default()),
            names: Vec::with_capacity(2 * expected),
            definitions: Vec::new(),
            first_definition: Vec::new(),
            commons: HashSet::default(),
            complete_below: None,
        };
        if let Some(sought) = sought {
            for name in sought {
                index.intern(name);
            }
            index.complete_below = Some(index.names.len());
        }
        let mut definitions = Vec::with_capacity(2 * expected);
        for (position, object) in objects.into_iter().enumerate() {
            let indexed = object.map(|object| index.add(ObjectIndex::new(position), object, &mut definitions));
            index.objects.push(indexed);
        }
        index.group_by_name(&definitions);
        index
    }

    fn intern(&mut self, name: &'a [u8]) -> NameId {
        *self.ids.entry(name).or_insert_with(|| {
            self.names.push(name);
            NameId::new(self.names.len() - 1)
        })
    }

    fn add(
        &mut self,
        number: ObjectIndex,
        object: Object<'a>,
        definitions: &mut Vec<(NameId, Definition)>,
    ) -> IndexedObject<'a> {
        let mut names = vec![None; object.file.symbol_count() as usize];
        let mut names_its_section = vec![false; names.len()];
        for (index, symbol) in object.file.symbols() {
            let is_undefined_global = symbol.section.is_none() && symbol.binding != Binding::Local;
            if !is_undefined_global && !is_evidence(&object, &symbol) {
                continue;
            }
            let (text, is_versioned) = object.file.unversioned_name(&symbol);
            let name = self.intern(text);
            names[index.index()] = Some(name);
            if symbol.is_common_or_absolute() {
                self.commons.insert(name);
            }
            if let Some(section) = symbol.section {
                // The tables need this after the link. Now the name has just been read, and the linker is running.
                names_its_section[index.index()] = object.is_code(section)
                    && !is_versioned
                    && object.section_name(section).strip_prefix(SECTION_PREFIX) == Some(text);
                let definition = Definition {
                    id: SectionId { object: number, section },
                    offset: object.arch.symbol_offset(&symbol),
                    size: symbol.size,
                    binding: symbol.binding,
                    is_resolver: symbol.kind == SymbolKind::Resolver,
                    is_versioned,
                };
                definitions.push((name, definition));
            }
        }
        let mut groups = vec![None; object.file.section_count() as usize];
        for Group { signature, sections } in object.file.groups() {
            let known = names.get(signature.index()).copied().flatten();
            let name = known.unwrap_or_else(|| self.intern(object.symbol_name(signature)));
            for section in sections {
                if let Some(group) = groups.get_mut(section.index()) {
                    *group = Some(name);
                }
            }
        }
        IndexedObject { object, names, names_its_section, groups }
    }

    /// A counting sort, which keeps the command line's order within each name.
    fn group_by_name(&mut self, definitions: &[(NameId, Definition)]) {
        let mut ends = vec![0; self.names.len() + 1];
        for (name, _) in definitions {
            ends[name.index()] += 1;
        }
        for name in 0..self.names.len() {
            ends[name + 1] += ends[name];
        }
        self.definitions = definitions.iter().map(|(_, definition)| *definition).collect();
        for (name, definition) in definitions.iter().rev() {
            ends[name.index()] -= 1;
            self.definitions[ends[name.index()] as usize] = *definition;
        }
        self.first_definition = ends;
    }

    pub fn is_whole(&self) -> bool {
        self.complete_below.is_none()
    }

    pub fn input(&self, object: ObjectIndex) -> &Input<'a> {
        &self.inputs[object.index()]
    }

    /// Absent if the object was left out, or cannot be read.
    #[inline]
    pub fn object(&self, object: ObjectIndex) -> Option<&IndexedObject<'a>> {
        self.objects.get(object.index())?.as_ref()
    }

    pub fn objects(&self) -> impl Iterator<Item = (ObjectIndex, &IndexedObject<'a>)> {
        let numbered = self.objects.iter().enumerate();
        numbered.filter_map(|(position, object)| Some((ObjectIndex::new(position), object.as_ref()?)))
    }

    #[inline]
    pub fn section(&self, id: SectionId) -> Option<Section> {
        self.object(id.object)?.object.file.section(id.section)
    }

    pub fn sections(&self) -> impl Iterator<Item = SectionId> {
        self.objects().flat_map(|(object, _)| self.sections_of(object))
    }

    /// An object that is not indexed has no sections here.
    pub fn sections_of(&self, object: ObjectIndex) -> impl Iterator<Item = SectionId> + use<> {
        let count = self.object(object).map_or(0, |indexed| indexed.object.file.section_count());
        (1..count).map(move |section| SectionId { object, section: SectionIndex(section) })
    }

    pub fn section_name(&self, id: SectionId) -> &'a [u8] {
        self.object(id.object).map(|indexed| indexed.object.section_name(id.section)).unwrap_or_default()
    }

    #[inline]
    pub fn is_code(&self, id: SectionId) -> bool {
        self.object(id.object).is_some_and(|indexed| indexed.object.is_code(id.section))
    }

    /// The signature of the section's COMDAT group.
    #[inline]
    pub fn group(&self, id: SectionId) -> Option<NameId> {
        self.object(id.object)?.group(id.section)
    }

    /// The symbols of a section that would say where it is, if they were found in the output.
    pub fn names_in(&self, id: SectionId) -> impl Iterator<Item = (NameId, Symbol)> {
        self.object(id.object).into_iter().flat_map(move |indexed| {
            indexed.object.symbols_in(id.section).filter_map(|(_, index, symbol)| Some((indexed.name(index)?, symbol)))
        })
    }

    pub fn describe_object(&self, object: ObjectIndex) -> String {
        readable(&self.input(object).name).into_owned()
    }

    /// The section as a linker would print it.
    pub fn describe(&self, id: SectionId) -> String {
        format!("{}:({})", self.describe_object(id.object), readable(self.section_name(id)))
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, id: NameId) -> &'a [u8] {
        self.names[id.index()]
    }

    pub fn find(&self, name: &[u8]) -> Option<NameId> {
        let version = memchr::memchr(b'@', name).unwrap_or(name.len());
        // Microsoft's mangled names have an `@` of their own.
        self.ids.get(name).or_else(|| self.ids.get(&name[..version])).copied()
    }

    #[inline]
    pub fn has_common(&self, name: NameId) -> bool {
        self.commons.contains(&name)
    }

    /// Every definition that could own an output symbol of this name; none if some are not indexed.
    #[inline]
    pub fn definitions(&self, name: NameId) -> &[Definition] {
        if self.complete_below.is_some_and(|limit| name.index() >= limit) {
            return &[];
        }
        let first = self.first_definition[name.index()] as usize;
        &self.definitions[first..self.first_definition[name.index() + 1] as usize]
    }
}

/// Whether finding this symbol in the output would say where its section is.
pub fn is_evidence(object: &Object, symbol: &Symbol) -> bool {
    let starts_with = |prefix| object.file.symbol_name_starts_with(symbol, prefix);
    let is_named = object.is_real_name(symbol)
        || symbol.names_a_place() && (starts_with(b"__ldmark_") || starts_with(SECOND_NAME_PREFIX));
    is_named && symbol.kind != SymbolKind::LabelBetweenAtoms
}
