//! Which objects a link with a few marks has to read: the marked ones, and those that define the same names. If
//! the output will be stripped, also those that hold the same bytes, and the one with the entry point.

use anyhow::{Context, Result};
use foldhash::HashSet;
use rayon::prelude::*;

use super::facts::Facts;
use super::fingerprints::Fingerprints;
use super::ids::{ObjectIndex, SectionId};
use super::input::{Input, Linkage, Provenance};
use super::masked::MaskedSection;
use crate::arch::Shrinking;
use crate::elf::{Binding, Elf, Symbol};
use crate::map::readable;
use crate::scan::Object;

pub(super) struct Rivals<'a> {
    /// For each input; absent if it does not matter.
    pub objects: Vec<Option<Object<'a>>>,
    /// The names whose definitions are all among them.
    pub names: Vec<&'a [u8]>,
    pub fingerprints: Option<Fingerprints<'a>>,
}

/// The names to look for in other objects.
#[derive(Default)]
struct SoughtNames<'a> {
    in_order: Vec<&'a [u8]>,
    names: HashSet<&'a [u8]>,
    sizes: HashSet<u64>,
    /// Whether a symbol's size in the output is its size in its object.
    may_resize: bool,
}

impl<'a> SoughtNames<'a> {
    fn add(&mut self, object: &Object<'a>, symbol: &Symbol) {
        let (name, _) = object.elf.unversioned_name(symbol);
        if self.names.insert(name) {
            self.in_order.push(name);
        }
        self.sizes.insert(symbol.size);
        self.may_resize |= !matches!(object.arch.shrinking(), Shrinking::Never);
    }

    /// A rival's symbol has the same size too. Testing that first spares most string tables a read.
    fn any_is_defined_in(&self, file: &Elf) -> bool {
        file.symbols().any(|(_, symbol)| {
            symbol.names_a_place()
                && (self.may_resize || self.sizes.contains(&symbol.size))
                && self.names.contains(file.unversioned_name(&symbol).0)
        })
    }
}

/// `None` if no few objects will do.
pub(super) fn find<'a>(
    inputs: &[Input<'a>],
    with_marks: &[ObjectIndex],
    marked: &[SectionId],
    facts: &Facts,
) -> Result<Option<Rivals<'a>>> {
    let mut objects: Vec<Option<Object>> = inputs.iter().map(|_| None).collect();
    let loaded: Vec<_> = with_marks.par_iter().map(|object| load(&inputs[object.index()])).collect();
    let mut sought = SoughtNames::default();
    for (number, object) in with_marks.iter().zip(loaded) {
        let object = object?;
        // Any global symbol of an archive's member can show that it was extracted, even if its marked code is gone.
        if inputs[number.index()].linkage == Linkage::IfNeeded {
            for (_, symbol) in object.elf.symbols() {
                if symbol.binding == Binding::Global && is_evidence(&object, &symbol) {
                    sought.add(&object, &symbol);
                }
            }
        }
        objects[number.index()] = Some(object);
    }
    for id in marked {
        let Some(object) = &objects[id.object.index()] else { continue };
        for (.., symbol) in object.symbols_in(id.section) {
            if is_evidence(object, &symbol) {
                sought.add(object, &symbol);
            }
        }
    }
    let mut fingerprints = None;
    if facts.strips {
        let Some(taken) = take_fingerprints(inputs, &objects, marked) else { return Ok(None) };
        for number in taken.objects_with_lookalikes() {
            if objects[number.index()].is_none() {
                objects[number.index()] = Some(load(&inputs[number.index()])?);
            }
        }
        fingerprints = Some(taken);
        if let Some((object, symbol)) = inputs.par_iter().find_map_first(|input| definition_in(input, facts.entry())) {
            sought.add(&object, &symbol);
        }
    }
    objects.par_iter_mut().zip(inputs).for_each(|(object, input)| {
        if object.is_none()
            && (input.provenance == Provenance::Generated
                || Elf::parse(input.data).is_ok_and(|file| sought.any_is_defined_in(&file)))
        {
            *object = load(input).ok();
        }
    });
    Ok(Some(Rivals { objects, names: sought.in_order, fingerprints }))
}

fn take_fingerprints<'a>(
    inputs: &[Input<'a>],
    objects: &[Option<Object<'a>>],
    marked: &[SectionId],
) -> Option<Fingerprints<'a>> {
    let mut sections = Vec::new();
    for id in marked {
        sections.push((*id, MaskedSection::read(objects[id.object.index()].as_ref()?, id.section).ok()?));
    }
    Fingerprints::take(inputs, &sections)
}

/// A definition of `name` that no other can override.
fn definition_in<'a>(input: &Input<'a>, name: &[u8]) -> Option<(Object<'a>, Symbol)> {
    if input.member.is_some() || input.linkage != Linkage::Always {
        return None;
    }
    let file = Elf::parse(input.data).ok()?;
    let mut symbols = file.symbols().map(|(_, symbol)| symbol);
    let symbol = symbols
        .find(|symbol| symbol.binding == Binding::Global && symbol.names_a_place() && file.is_named(symbol, name))?;
    Some((load(input).ok()?, symbol))
}

pub(super) fn load<'a>(input: &Input<'a>) -> Result<Object<'a>> {
    Elf::parse(input.data).and_then(Object::new).with_context(|| readable(&input.name).into_owned())
}

/// Whether finding this symbol in the output would say where its section is.
pub(super) fn is_evidence(object: &Object, symbol: &Symbol) -> bool {
    object.is_real_name(symbol) || symbol.names_a_place() && object.elf.symbol_name_starts_with(symbol, b"__ldmark_")
}
