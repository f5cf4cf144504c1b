//! Evidence from the order of the output's symbols. A linker writes the local symbols of one object together:
//!
//! ```text
//! FILE  a.c
//! 0x1130 helper      which of the objects that define `helper`?
//! 0x1150 only_in_a   placed, and from a.o
//! FILE  b.c
//! ```
//!
//! So a symbol is an object's if it lies between two that are, or between the object's own `FILE` symbol and one that is.

use anyhow::Result;

use super::offer::{Claim, Evidence, Offer, Slot, Witness};
use crate::format::{Address, Binding, SectionIndex, Symbol, SymbolKind};
use crate::inputs::{Definition, NameId, ObjectIndex};
use crate::place::link::Link;
use crate::place::linker_map::MOST_RIVALS;
use crate::place::placement::{Placement, Progress};

pub(super) struct Neighbours<'l> {
    link: &'l Link<'l>,
    /// Read on first use, since most links are settled before that.
    runs: Option<Vec<SymbolRun<'l>>>,
    progress: Progress,
}

/// The symbols from one `FILE` symbol to the next. An object that has no such symbol joins the run before it.
struct SymbolRun<'l> {
    source: &'l [u8],
    entries: Vec<Entry>,
}

struct Entry {
    name: NameId,
    output: SectionIndex,
    address: Address,
    is_offered: bool,
}

impl<'l> Neighbours<'l> {
    pub fn new(link: &'l Link<'l>) -> Neighbours<'l> {
        Neighbours { link, runs: None, progress: Progress::default() }
    }
}

impl Evidence for Neighbours<'_> {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        let link = self.link;
        let has_news = placement.placed_since(&mut self.progress).next().is_some();
        let is_of_use = link.guarantees.all_symbols && link.guarantees.all_inputs && link.index.is_whole();
        if !has_news || !is_of_use || !link.goal.marked.iter().any(|id| placement.is_open(*id)) {
            return Ok(None);
        }
        let mut offer = Offer::default();
        for run in self.runs.get_or_insert_with(|| runs(link)) {
            let mut previous: Option<(usize, ObjectIndex)> = None;
            for position in 0..run.entries.len() {
                let Some(object) = owner(link, placement, &run.entries[position]) else { continue };
                let first = match previous.replace((position, object)) {
                    Some((before, other)) if other == object => before + 1,
                    None if starts_with_its_source(link, object, run.source) => 0,
                    _ => continue,
                };
                for entry in run.entries[first..position].iter_mut().filter(|entry| !entry.is_offered) {
                    entry.is_offered = true;
                    let own = listed_together(link, entry.name).filter(|definition| definition.id.object == object);
                    let claims = own.map(|definition| Claim {
                        is_global: definition.binding != Binding::Local,
                        ..Claim::at_offset(definition.id, definition.offset)
                    });
                    offer.add(Slot::new(entry.output, entry.address, Witness::Symbol), claims);
                }
            }
        }
        Ok((!offer.slots.is_empty()).then_some(offer))
    }
}

/// The runs that have a symbol which a marked section could own.
fn runs<'l>(link: &'l Link<'l>) -> Vec<SymbolRun<'l>> {
    let file = link.symbols();
    let mut runs = vec![SymbolRun { source: b"", entries: Vec::new() }];
    let mut is_among_locals = true;
    for (_, symbol) in file.symbols() {
        if is_among_locals && symbol.binding != Binding::Local {
            if !link.guarantees.lists_globals_by_object {
                break;
            }
            is_among_locals = false;
            runs.push(SymbolRun { source: b"", entries: Vec::new() });
        }
        if symbol.kind == SymbolKind::File {
            runs.push(SymbolRun { source: file.symbol_name(&symbol), entries: Vec::new() });
        } else if let Some(run) = runs.last_mut() {
            run.entries.extend(entry(link, &symbol));
        }
    }
    let is_wanted = |entry: &Entry| listed_together(link, entry.name).any(|definition| link.is_marked(definition.id));
    runs.retain(|run| run.entries.iter().any(is_wanted));
    runs
}

fn entry(link: &Link, symbol: &Symbol) -> Option<Entry> {
    let output = symbol.section.filter(|output| link.carries_over(*output))?;
    let name = link.index.find(link.symbols().symbol_name(symbol))?;
    let definitions = link.index.definitions(name);
    // GNU ld and gold list the global symbols that they make local apart, so a name that may be one shows nothing.
    let is_in_its_place = definitions.len() == listed_together(link, name).count();
    let is_plain = symbol.names_a_place() && symbol.kind != SymbolKind::ThreadLocal && !link.is_redirected(name);
    let address = Address(link.arch.symbol_offset(symbol));
    (is_plain && definitions.len() <= MOST_RIVALS && is_in_its_place && !link.index.has_common(name)).then_some(Entry {
        name,
        output,
        address,
        is_offered: false,
    })
}

/// The definitions of a name that the linker would list with the rest of their object's symbols.
fn listed_together<'l>(link: &'l Link<'l>, name: NameId) -> impl Iterator<Item = &'l Definition> {
    let definitions = link.index.definitions(name).iter().take(MOST_RIVALS + 1);
    definitions.filter(|definition| definition.binding == Binding::Local || link.guarantees.lists_globals_by_object)
}

/// The object that a symbol is proven to come from.
fn owner(link: &Link, placement: &Placement, entry: &Entry) -> Option<ObjectIndex> {
    let definitions = link.index.definitions(entry.name);
    let mut here = definitions.iter().filter(|definition| {
        let location = placement.location(definition.id).filter(|location| !location.one_of_twins);
        location.is_some_and(|location| location.puts(definition.offset, entry.output, entry.address))
    });
    let only = here.next()?;
    // Sections that were folded together can each have a symbol of this name at this address.
    let may_be_anothers =
        |other: &Definition| other.id != only.id && link.may_be_folded(other.id) && placement.is_open(other.id);
    (here.next().is_none() && !definitions.iter().any(may_be_anothers)).then_some(only.id.object)
}

/// Whether the run's `FILE` symbol is this object's. If it were another's, the object's own would have come in between.
fn starts_with_its_source(link: &Link, object: ObjectIndex, source: &[u8]) -> bool {
    let Some(indexed) = link.index.object(object) else { return false };
    let first = indexed.object.file.symbols().find(|(_, symbol)| symbol.kind != SymbolKind::Section);
    !source.is_empty()
        && first.is_some_and(|(_, symbol)| {
            symbol.kind == SymbolKind::File && indexed.object.file.symbol_name(&symbol) == source
        })
}
