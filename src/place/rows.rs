//! Evidence from a linker's map file, and from its list of folded sections.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::linker_map::{LinkerMap, Named};
use super::slots::{Claim, Slot};
use super::{Fate, GapKind, Index, Placer, SectionId};
use crate::elf::{Address, FileId, SectionIndex};

/// What a map says beyond its slots.
#[derive(Default)]
pub(super) struct Listing<'m> {
    with_row: HashSet<SectionId>,
    folded: HashSet<SectionId>,
    /// The names of sections listed under files that we do not know.
    strays: HashSet<&'m [u8]>,
    /// Whether absence from both lists means that a section is gone.
    is_complete: bool,
    /// Rows that are not input code, as (output section, range, what it is).
    pub others: Vec<(SectionIndex, Range<Address>, GapKind)>,
}

impl Listing<'_> {
    pub fn has_row_for(&self, id: SectionId) -> bool {
        self.with_row.contains(&id)
    }
}

/// Turns a map's unescaped, ambiguous names into the sections that they could mean.
struct Resolver<'r, 'm> {
    index: &'r Index<'r>,
    by_file: HashMap<FileId, Vec<u32>>,
    by_member: HashMap<(FileId, &'r [u8]), Vec<u32>>,
    generated: Vec<u32>,
    files: HashMap<&'m [u8], Option<Vec<u32>>>,
    sections: HashMap<u32, HashMap<&'r [u8], Vec<SectionIndex>>>,
}

fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

impl<'r, 'm> Resolver<'r, 'm> {
    fn new(index: &'r Index<'r>) -> Self {
        let (by_file, by_member, files, sections) = Default::default();
        let mut resolver = Resolver { index, by_file, by_member, generated: Vec::new(), files, sections };
        for (number, input) in (0..).zip(index.inputs) {
            if let Some((archive, name)) = input.member {
                resolver.by_member.entry((archive, base_name(name))).or_default().push(number);
            }
            if input.generated {
                resolver.generated.push(number);
            } else if input.member.is_none_or(|(archive, _)| archive != input.file) {
                resolver.by_file.entry(input.file).or_default().push(number);
            }
        }
        resolver
    }

    /// Linkers spell paths their own ways, so files are compared by identity. Any `(` may start a member's name.
    fn objects(&self, file: &[u8]) -> Option<Vec<u32>> {
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let member = |open: usize| {
            let (archive, name) = (path(&file[..open]), file[open + 1..].strip_suffix(b")")?);
            let namesakes = self.by_member.get(&(FileId::of(&archive)?, base_name(name)))?;
            // A thin archive's member is printed relative to the archive by lld, and to the working folder by the
            // others.
            let files = [archive.with_file_name("").join(path(name)), path(name)].map(|path| FileId::of(&path));
            let is_exact = |object: &u32| {
                let input = &self.index.inputs[*object as usize];
                files.contains(&Some(input.file)) || input.member.is_some_and(|member| member.1 == name)
            };
            let exact: Vec<u32> = namesakes.iter().copied().filter(is_exact).collect();
            Some(if exact.is_empty() { namesakes.clone() } else { exact })
        };
        memchr::memchr_iter(b'(', file)
            .find_map(member)
            .or_else(|| self.by_file.get(&FileId::of(&path(file))?).cloned())
    }

    /// The sections that `named` could be, and whether its file is one of the inputs.
    fn sections(&mut self, named: Named<'m>) -> (Vec<SectionId>, Option<&[u32]>) {
        if !self.files.contains_key(named.file) {
            self.files.insert(named.file, self.objects(named.file));
        }
        let known = self.files[named.file].as_deref();
        let mut ids = Vec::new();
        for (&object, unit) in
            known.unwrap_or(&self.generated).iter().filter_map(|object| Some((object, self.index.unit(*object)?)))
        {
            let by_name = self.sections.entry(object).or_insert_with(|| {
                let mut by_name: HashMap<_, Vec<SectionIndex>> = HashMap::default();
                let loaded = unit.object.elf.sections().filter(|(_, section)| section.is_loaded());
                loaded.for_each(|(index, _)| by_name.entry(unit.object.section_name(index)).or_default().push(index));
                by_name
            });
            ids.extend(by_name.get(named.section).into_iter().flatten().map(|&section| SectionId { object, section }));
        }
        (ids, known)
    }
}

impl Placer<'_, '_> {
    pub(super) fn add_row_slots<'m>(&mut self, map: &LinkerMap<'m>) -> Result<Listing<'m>> {
        let mut resolver = Resolver::new(self.index);
        let is_complete = !map.rows.is_empty() && (!self.facts.folds || map.folds.is_some());
        let mut listing = Listing { is_complete, ..Listing::default() };
        let (mut slots, mut claims) = (Vec::new(), Vec::new());
        let mut add = |placer: &Self, row: &super::linker_map::Row, ids: &[SectionId], has_unknown_rival: bool| {
            if ids.iter().any(|id| placer.wants(*id) && placer.result.is_open(*id)) {
                claims.extend(ids.iter().map(|&id| Claim {
                    id,
                    offset: 0,
                    slot: slots.len() as u32,
                    size: Some(row.size),
                }));
                slots.push(Slot::for_row(row.output, row.address, has_unknown_rival));
            }
        };
        for row in &map.rows {
            let (mut ids, objects) = resolver.sections(row.named);
            let has_unknown_rival = objects.map_or(self.facts.has_unknown_inputs, |objects| {
                objects.iter().any(|object| self.index.unit(*object).is_none())
            });
            match objects {
                Some(&[only]) => self.result.linked[only as usize] = true,
                Some(_) => {}
                // A section's name is common to LTO's objects, and to the linker's own sections. Its size must fit too.
                None => ids.retain(|id| {
                    self.index.section(*id).is_some_and(|section| section.size >= row.size && row.size > 0)
                }),
            }
            listing.strays.extend(
                (objects.is_none() && ids.is_empty() && row.size > 0 && !row.is_linkers_own())
                    .then_some(row.named.section),
            );
            listing.with_row.extend(&ids);
            let is_code = ids.iter().any(|id| self.index.section(*id).is_some_and(|section| section.is_code()));
            if !is_code && (!ids.is_empty() || row.is_linkers_own()) {
                let kind = if ids.is_empty() && row.looks_like_stubs() { GapKind::Stub } else { GapKind::Data };
                listing.others.push((row.output, row.address..row.address + row.size, kind));
            }
            add(self, row, &ids, has_unknown_rival);
        }
        let mut rows_by_name: HashMap<Named, Vec<_>> = HashMap::default();
        if map.folds.as_ref().is_some_and(|folds| !folds.is_empty()) {
            map.rows.iter().for_each(|row| rows_by_name.entry(row.named).or_default().push(row));
        }
        for fold in map.folds.iter().flatten() {
            let (ids, objects) = resolver.sections(fold.removed);
            listing.strays.extend((objects.is_none() && ids.is_empty()).then_some(fold.removed.section));
            listing.folded.extend(&ids);
            // Survivor and folded share the address, so one candidate's presence there says nothing of another's.
            if let (Some([row]), [_]) = (rows_by_name.get(&fold.kept).map(Vec::as_slice), &ids[..]) {
                add(self, row, &ids, false);
            }
        }
        listing.others.sort_by_key(|(output, range, _)| (*output, range.start));
        self.add_slots(slots, claims)?;
        Ok(listing)
    }

    /// Discards what the map leaves out, and candidates all of whose rows went to other sections.
    pub(super) fn discard_unlisted(&mut self, listing: &Listing) {
        let contested: HashSet<SectionId> = self
            .slot_candidates()
            .chain(self.rewritten.iter().copied().filter(|id| listing.has_row_for(*id)))
            .collect();
        let is_gone = |id: &SectionId| {
            let Some((unit, header)) = self.index.unit(id.object).zip(self.index.section(*id)) else { return false };
            // An empty section may be left out with its output section, and LTO's cannot be told apart.
            let may_be_collected = self.facts.collects && !self.index.inputs[id.object as usize].generated;
            let would_be_listed = header.size > 0 || may_be_collected || !self.result.is_linked(id.object);
            would_be_listed
                && self.wants(*id)
                && !contested.contains(id)
                && !listing.folded.contains(id)
                && !listing.strays.contains(unit.object.section_name(id.section))
        };
        if listing.is_complete {
            for id in self.open_sections().filter(is_gone).collect::<Vec<_>>() {
                self.result.set(id, Fate::Discarded);
            }
            self.learn_global_addresses();
        }
    }
}
