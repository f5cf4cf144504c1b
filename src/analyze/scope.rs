//! The analysis of one object: which steps run on its sections, and in what order.

use std::sync::OnceLock;

use anyhow::Result;
use rayon::prelude::*;

use super::chunk::Chunk;
use super::code::{Decoded, TableEntry};
use super::jump_tables::JumpTables;
use super::stretches::{Member, Stretch};
use super::texts::UsedTexts;
use super::{Linked, Request, address_map, blocks, calls, fixups, select};
use crate::arch::Decoder;
use crate::elf::{Address, SectionIndex, unwind};
use crate::map::Tables;
use crate::place::{IndexedObject, Location, ObjectIndex, SectionId};
use crate::scan::Place;

/// What the analysis of one object needs to know.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub linked: Linked<'a>,
    pub request: &'a Request<'a>,
    pub decoder: &'a dyn Decoder,
    /// Read on first use: few objects have code without symbols.
    pub frames: &'a OnceLock<Vec<unwind::Frame>>,
    /// Sorted.
    pub landing_pads: &'a [Address],
    pub used: &'a UsedTexts,
    pub object: ObjectIndex,
    pub unit: &'a IndexedObject<'a>,
}

impl<'a> Scope<'a> {
    pub fn location(&self, section: SectionIndex) -> Option<&'a Location> {
        self.linked.placement.location(SectionId { object: self.object, section })
    }

    pub fn address_of(&self, place: Place) -> Option<Address> {
        Some(self.location(place.section)?.address_of(place.offset))
    }

    pub fn is_code(&self, section: SectionIndex) -> bool {
        self.unit.object.is_code(section)
    }

    /// The calls table only asks whether a jump has a table at all.
    pub fn needs_every_target(&self) -> bool {
        self.request.tables.has(Tables::BLOCKS) || self.request.tables.has(Tables::FIXUPS)
    }

    fn add_code(&self, section: &Decoded, hints: Option<&blocks::Hints>, chunk: &mut Chunk) {
        let (tables, first_fixup) = (self.request.tables, chunk.fixups.len());
        chunk.add_code(self, section);
        if tables.has(Tables::CALLS) {
            calls::add(self, section, chunk);
        }
        // Blocks count their fixups.
        if tables.has(Tables::FIXUPS) || hints.is_some() {
            fixups::add_for_code(self, section, chunk);
        }
        if let Some(hints) = hints {
            blocks::add(self, section, hints, first_fixup, chunk);
        }
        if !tables.has(Tables::FIXUPS) {
            chunk.fixups.clear();
        }
        select::add(self, section, chunk);
    }

    /// The chunks of the object's code, and the entries of its jump tables.
    fn code_chunks(&self, code: &[&Stretch<'a>], warnings: &mut Vec<String>) -> Result<Vec<(Chunk, Vec<TableEntry>)>> {
        let sections = || code.iter().flat_map(|stretch| stretch.members).map(|member| member.id.section);
        let inward: Vec<_> = sections().map(|section| self.unit.inward_relocations(section)).collect::<Result<_>>()?;
        let tables = JumpTables::new(self, inward.iter().flat_map(|relocs| relocs.iter()))?;
        let decode = |member: &Member<'a>| {
            let mut section = Decoded::new(self, member.id.section, member.location)?;
            tables.follow(self, &mut section);
            Ok(section)
        };
        let recorded = self.request.tables.has(Tables::BLOCKS).then(|| address_map::read(self, warnings));
        // One section at a time stays in the cache. Only the blocks of split functions need to see them all first.
        let is_split = recorded.is_some()
            && sections().zip(&inward).any(|(section, relocs)| blocks::jumps_across_sections(self, section, relocs));
        let early: Vec<Vec<Decoded>> = if is_split {
            code.par_iter().map(|stretch| stretch.members.iter().map(decode).collect()).collect::<Result<_>>()?
        } else {
            code.iter().map(|_| Vec::new()).collect()
        };
        let hints = recorded.as_ref().map(|recorded| blocks::Hints { entered: blocks::exits(self, &early), recorded });
        let chunk_of = |(stretch, early): (&&Stretch<'a>, Vec<Decoded<'a>>)| {
            let (mut chunk, mut entries, mut early) =
                (Chunk::for_stretch(self, stretch), Vec::new(), early.into_iter());
            for member in stretch.members {
                let mut section = early.next().map_or_else(|| decode(member), Ok)?;
                self.add_code(&section, hints.as_ref(), &mut chunk);
                entries.append(&mut section.table_entries);
            }
            Ok((chunk.finish(self.used), entries))
        };
        code.par_iter().zip(early).map(chunk_of).collect()
    }

    pub fn chunks(&self, stretches: &[Stretch<'a>], warnings: &mut Vec<String>) -> Result<Vec<Chunk>> {
        let (code, others): (Vec<&Stretch>, Vec<&Stretch>) = stretches.iter().partition(|one| one.needs_decoding);
        let (mut chunks, entries): (Vec<_>, Vec<_>) = self.code_chunks(&code, warnings)?.into_iter().unzip();
        let wants_fixups = self.request.tables.has(Tables::FIXUPS);
        let mut entries: Vec<TableEntry> = entries.into_iter().filter(|_| wants_fixups).flatten().collect();
        entries.sort();
        for stretch in others {
            let mut chunk = Chunk::for_stretch(self, stretch);
            for member in stretch.members {
                chunk.add_other(self, member);
                if wants_fixups && !member.is_repeat {
                    fixups::add_for_data(self, member.id.section, member.location, &entries, &mut chunk)?;
                }
            }
            chunks.extend((!chunk.is_empty()).then(|| chunk.finish(self.used)));
        }
        Ok(chunks)
    }
}
