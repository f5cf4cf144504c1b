//! One indexed object, and what can be worked out about its code before the link has ended.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use object::elf;

use super::{NameId, Refusal};
use crate::arch::{RelocClass, Role};
use crate::elf::{Elf, Reloc, Section, SectionIndex, SymbolIndex};
use crate::scan::Object;

pub struct Unit<'a> {
    pub object: Object<'a>,
    names: Vec<NameId>,
    /// For each section, its COMDAT group's signature.
    groups: Vec<NameId>,
    /// For each section, why it can never be placed.
    pub(super) refusals: Vec<Option<Refusal>>,
    /// By section, as far as there was time for. The rest is worked out on demand, with the same result.
    prepared: Vec<Option<Box<Prepared>>>,
}

struct Prepared {
    masks: Box<[Range<u32>]>,
    inward: Box<[Reloc]>,
    forecast: Vec<u8>,
}

impl<'a> Unit<'a> {
    pub(super) fn new(object: Object<'a>, names: Vec<NameId>, groups: Vec<NameId>) -> Unit<'a> {
        let refusals = object.elf.sections().map(|(_, section)| refusal(&object.elf, &section)).collect();
        Unit { object, names, groups, refusals, prepared: Vec::new() }
    }

    /// Absent for section symbols and the assembler's own labels.
    #[inline]
    pub fn name(&self, symbol: SymbolIndex) -> Option<NameId> {
        self.names.get(symbol.index())?.known()
    }

    pub(super) fn group(&self, section: SectionIndex) -> Option<NameId> {
        self.groups.get(section.index())?.known()
    }

    /// An error is left for the time when the section is needed.
    pub(super) fn prepare(&mut self, section: SectionIndex) {
        let (object, Ok(relocs)) = (&self.object, self.object.relocations(section)) else { return };
        object.outline(section);
        let masks = masks(object, section, &relocs);
        let forecast = object.arch.decoder().map(|decoder| decoder.forecast(object.bytes(section), &masks));
        let inward = self.inward_among(&relocs).into();
        self.prepared.resize_with(object.elf.section_count() as usize, || None);
        self.prepared[section.index()] =
            Some(Box::new(Prepared { masks: masks.into(), inward, forecast: forecast.unwrap_or_default() }));
    }

    fn prepared(&self, section: SectionIndex) -> Option<&Prepared> {
        self.prepared.get(section.index())?.as_deref()
    }

    /// The bytes of a section that a linker may rewrite, sorted and disjoint.
    pub(super) fn masks(&self, section: SectionIndex) -> Result<Cow<'_, [Range<u32>]>> {
        Ok(match self.prepared(section) {
            Some(prepared) => Cow::Borrowed(&prepared.masks),
            None => masks(&self.object, section, &self.object.relocations(section)?).into(),
        })
    }

    /// The few relocations of a section that name a local symbol in a section that can be placed.
    pub fn inward_relocations(&self, section: SectionIndex) -> Result<Cow<'_, [Reloc]>> {
        Ok(match self.prepared(section) {
            Some(prepared) => Cow::Borrowed(&prepared.inward),
            None => self.inward_among(&self.object.relocations(section)?).into(),
        })
    }

    fn inward_among(&self, relocs: &[Reloc]) -> Vec<Reloc> {
        let home = |reloc: &Reloc| self.object.local_symbol(reloc.symbol)?.section;
        relocs
            .iter()
            .filter(|reloc| home(reloc).is_some_and(|home| self.refusals[home.index()].is_none()))
            .copied()
            .collect()
    }

    /// The section's `Decoder::forecast`, or nothing.
    pub fn forecast(&self, section: SectionIndex) -> &[u8] {
        self.prepared(section).map_or(&[], |prepared| &prepared.forecast)
    }
}

fn masks(object: &Object, section: SectionIndex, relocs: &[Reloc]) -> Vec<Range<u32>> {
    let (arch, bytes) = (object.arch, object.bytes(section));
    let mut masks: Vec<Range<u32>> = Vec::with_capacity(relocs.len());
    // A field past 4 GiB goes unmasked, so its section fails the proof.
    let clamp = |offset: u64| offset.min(bytes.len() as u64).min(u32::MAX.into()) as u32;
    let is_bare_hint = |class: RelocClass| class.role == Role::Hint && class.size == 0;
    for reloc in relocs.iter().filter(|reloc| !is_bare_hint(arch.classify(reloc.kind))) {
        let window = arch.rewritable(reloc, bytes);
        let (mut start, mut end) = (clamp(window.start), clamp(window.end));
        while let Some(last) = masks.pop_if(|last| last.end >= start) {
            (start, end) = (start.min(last.start), end.max(last.end));
        }
        masks.push(start..end);
    }
    masks
}

fn refusal(file: &Elf, section: &Section) -> Option<Refusal> {
    if !section.is_loaded() {
        return Some(Refusal::NotLoaded);
    } else if section.is_code() {
        return None;
    } else if section.flags.contains(elf::SHF_TLS) {
        return Some(Refusal::ThreadLocal);
    }
    let name = file.section_name(section);
    let is_rebuilt = [&b".eh_frame"[..], b".sframe", b".ARM.exidx", b".ctors", b".dtors", b".note.gnu."]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    (is_rebuilt || section.flags.contains(elf::SHF_MERGE)).then_some(Refusal::Rebuilt)
}
