//! Which inputs to index. Most links have few marks, and need only the marked objects and those that could hold a rival.
//!
//! A rival defines the same name. If the output will be stripped, a rival may instead hold the same bytes (`anchors`),
//! and a marked section that is too short to search for needs the references that lead to it (`trails`). All this is
//! done while the linker runs.

mod anchor_finder;
mod anchors;
mod selection;
mod trails;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use self::anchors::is_searchable;
pub(super) use self::anchors::{Anchors, MOST_OCCURRENCES};
use self::selection::Selection;
use super::compare::MaskedSection;
use super::facts::Facts;
use super::guarantees::Guarantees;
use crate::arch::Shrinking;
use crate::format::{Binary, Binding, Symbol};
use crate::inputs::{Index, Input, Linkage, Object, ObjectIndex, Provenance, SectionId, is_evidence};

/// The index that a placement works from.
pub struct Scope<'a> {
    pub index: Index<'a>,
    /// Present if the objects were also chosen by their bytes.
    pub(super) anchors: Option<Anchors<'a>>,
}

impl<'a> Scope<'a> {
    pub fn whole(inputs: &[Input<'a>]) -> Scope<'a> {
        Scope { index: Index::whole(inputs), anchors: None }
    }

    /// The objects `with_marks` and their rivals, or every input if no few objects will do.
    pub fn around(
        inputs: &[Input<'a>],
        with_marks: &[ObjectIndex],
        marked: &[SectionId],
        facts: &Facts,
    ) -> Result<Scope<'a>> {
        Ok(narrow(inputs, with_marks, marked, facts)?.unwrap_or_else(|| Scope::whole(inputs)))
    }

    pub fn widen(&mut self) {
        if !self.index.is_whole() {
            self.index = Index::whole(&self.index.inputs);
        }
    }

    /// Whether every section that holds this one's bytes is indexed.
    pub(super) fn has_all_twins_of(&self, id: SectionId) -> bool {
        self.index.is_whole() || self.anchors.iter().flat_map(|anchors| &anchors.0).any(|anchor| anchor.section == id)
    }
}

/// The names to look for in other objects.
#[derive(Default)]
struct SoughtNames<'a> {
    in_order: Vec<&'a [u8]>,
    names: HashSet<&'a [u8]>,
    sizes: HashSet<u64>,
    /// Whether a definition of another size is a rival too.
    has_any_size: bool,
}

impl<'a> SoughtNames<'a> {
    fn add(&mut self, object: &Object<'a>, symbol: &Symbol) {
        let (name, _) = object.file.unversioned_name(symbol);
        if self.names.insert(name) {
            self.in_order.push(name);
        }
        self.sizes.insert(symbol.size);
        self.has_any_size |= !matches!(object.arch.shrinking(), Shrinking::Never);
    }

    fn add_those_of(&mut self, selection: &Selection<'_, 'a>, sections: &[SectionId]) {
        for id in sections {
            let Some(object) = selection.object(id.object) else { continue };
            for (.., symbol) in object.symbols_in(id.section) {
                if is_evidence(object, &symbol) {
                    self.add(object, &symbol);
                }
            }
        }
    }

    /// A rival's symbol mostly has the same size too. Testing that first spares most string tables a read.
    fn any_is_defined_in(&self, file: &Binary) -> bool {
        file.symbols().any(|(_, symbol)| {
            let may_be_a_rival = symbol.names_a_place() && (self.has_any_size || self.sizes.contains(&symbol.size));
            (may_be_a_rival || symbol.is_common_or_absolute()) && self.names.contains(file.unversioned_name(&symbol).0)
        })
    }
}

fn narrow<'a>(
    inputs: &[Input<'a>],
    with_marks: &[ObjectIndex],
    marked: &[SectionId],
    facts: &Facts,
) -> Result<Option<Scope<'a>>> {
    let mut selection = Selection::new(inputs);
    selection.load(with_marks)?;
    let mut sought = SoughtNames::default();
    // Any global symbol of an archive's member can show that it was extracted, even if its marked code is gone.
    let members = with_marks.iter().filter(|number| inputs[number.index()].linkage == Linkage::IfNeeded);
    for object in members.filter_map(|number| selection.object(*number)) {
        for (_, symbol) in object.file.symbols() {
            if symbol.binding == Binding::Global && is_evidence(object, &symbol) {
                sought.add(object, &symbol);
            }
        }
    }
    sought.add_those_of(&selection, marked);
    let mut anchors = None;
    if facts.strips {
        let entry = facts.entry.as_ref().and_then(|name| add_entry_point(&mut selection, &mut sought, name));
        let Some(trails) = trails::trace(&mut selection, marked, entry) else { return Ok(None) };
        sought.add_those_of(&selection, &trails.stops);
        // A reference, unlike a symbol, says nothing of its target's size.
        sought.has_any_size |= !trails.stops.is_empty();
        let Some(taken) = take_anchors(&selection, marked, &trails.landmarks, facts) else { return Ok(None) };
        selection.load(&taken.objects_with_rivals())?;
        anchors = Some(taken);
    }
    selection.load_where(|input| {
        input.provenance == Provenance::Generated
            || Binary::parse(input.data).is_ok_and(|file| sought.any_is_defined_in(&file))
    });
    Ok(Some(Scope { index: Index::of_some(inputs, selection.objects, sought.in_order), anchors }))
}

fn take_anchors<'a>(
    selection: &Selection<'_, 'a>,
    marked: &[SectionId],
    landmarks: &[SectionId],
    facts: &Facts,
) -> Option<Anchors<'a>> {
    // Where a twin could take a marked section's place, all its twins must be known, however short it is.
    let needs_all_twins = !Guarantees::of(facts, false).twins_stay_apart;
    let mut sections = Vec::new();
    for id in marked.iter().chain(landmarks) {
        let section = MaskedSection::read(selection.object(id.object)?, id.section).ok()?;
        if needs_all_twins || is_searchable(&section) {
            sections.push((*id, section));
        }
    }
    Anchors::take(selection.inputs, &sections)
}

/// Returns the section that defines `name`, if there is one that no other can override.
fn add_entry_point<'a>(
    selection: &mut Selection<'_, 'a>,
    sought: &mut SoughtNames<'a>,
    name: &[u8],
) -> Option<SectionId> {
    let numbered = selection.inputs.par_iter().enumerate();
    let found =
        numbered.find_map_first(|(position, input)| Some((ObjectIndex::new(position), definition_in(input, name)?)));
    let (number, symbol) = found?;
    selection.load_readable(&[number]);
    sought.add(selection.object(number)?, &symbol);
    Some(SectionId { object: number, section: symbol.section? })
}

fn definition_in(input: &Input, name: &[u8]) -> Option<Symbol> {
    if input.member.is_some() || input.linkage != Linkage::Always {
        return None;
    }
    let file = Binary::parse(input.data).ok()?;
    let mut symbols = file.symbols().map(|(_, symbol)| symbol);
    symbols.find(|symbol| symbol.binding == Binding::Global && symbol.names_a_place() && file.is_named(symbol, name))
}
