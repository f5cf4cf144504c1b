//! Which archive members' marks belong in the map.
//!
//! A library may hold marks in members that the program has no use for, and the map leaves those out. But a member can
//! also be linked and leave no trace that we could place: it was collected whole, or its only section is thread-local.
//! So a mark is left out only if it is proven absent, and nothing that was linked asks for its member.

use foldhash::HashSet;

use super::output_names::OutputNames;
use crate::format::{Binary, Binding};
use crate::inputs::{NameId, ObjectIndex, Provenance};
use crate::place::link::Link;
use crate::place::placement::{Fate, Placement};

pub(super) fn settle(link: &Link, names: &OutputNames, placement: &mut Placement) {
    if link.goal.marked.iter().all(|id| placement.is_linked(id.object)) {
        return;
    }
    if link.index.is_whole() {
        placement.wanted = wanted_members(link, placement);
    }
    for ids in link.goal.marked.chunk_by(|left, right| left.object == right.object) {
        let object = ids[0].object;
        if placement.is_linked(object) {
            continue;
        }
        // Merged constants have no name that the output would keep, so only the rest of their member can speak for them.
        let is_unused = link.index.is_whole() && !placement.is_wanted(object) && names.lacks_every_global_of(object);
        for &id in ids {
            let has_no_address = matches!(placement.fate(id), Fate::Refused(refusal) if refusal.is_inherent());
            if has_no_address && (is_unused || names.lacks_every_name_of(id) || names.map_lacks(id)) {
                placement.discard(id);
            }
        }
    }
}

/// The members that a linker would extract for the objects that are known to be linked, and so on from those.
///
/// This decides only whether a mark that is not in the output is listed as discarded, so it needs no proof.
fn wanted_members(link: &Link, placement: &Placement) -> HashSet<ObjectIndex> {
    let index = link.index;
    let imported = dynamic_names(link);
    let mut wanted = HashSet::default();
    let mut unread: Vec<ObjectIndex> = index.objects().map(|(object, _)| object).collect();
    unread.retain(|object| placement.is_linked(*object));
    let mut asked_for = HashSet::default();
    while let Some(object) = unread.pop() {
        let Some(indexed) = index.object(object) else { continue };
        for (number, symbol) in indexed.object.file.symbols() {
            let needs_a_definition =
                symbol.binding == Binding::Global && symbol.section.is_none() && !symbol.is_common_or_absolute();
            let Some(name) = indexed.name(number).filter(|name| needs_a_definition && asked_for.insert(*name)) else {
                continue;
            };
            let definitions = index.definitions(name).iter().filter(|definition| definition.binding != Binding::Local);
            let mut definers = definitions.map(|definition| definition.id.object);
            let is_met = imported.contains(&name)
                || link.is_redirected(name)
                || definers.clone().any(|definer| placement.is_linked(definer) || wanted.contains(&definer));
            if !is_met && let Some(first) = definers.find(|one| index.input(*one).provenance != Provenance::Generated) {
                wanted.insert(first);
                unread.push(first);
            }
        }
    }
    wanted
}

/// A name that the loader knows came from a shared library, or else its section was kept and has been placed.
fn dynamic_names(link: &Link) -> HashSet<NameId> {
    let Ok(file) = Binary::parse_dynamic(link.image.file.data) else { return HashSet::default() };
    file.symbols().filter_map(|(_, symbol)| link.index.find(file.symbol_name(&symbol))).collect()
}
