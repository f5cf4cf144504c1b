//! One ELF file made ready for listing: the regions that may have been asked for, and what is shown around their code.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::foreign::{Foreign, ForeignSection};
use super::lines::{self, SourceLine};
use super::options::ListingOptions;
use crate::arch;
use crate::code::sources::{Linkage, LinkedSource, ObjectSource};
use crate::code::{Graph, Model, Name, Region, SideEntries, Source, end_blocks_at_calls_that_never_return};
use crate::format::{Address, SectionIndex};
use crate::map::{Document, Mark, Tables};
use crate::query::Patterns;
use crate::scan::{Shape, Wanted};

/// Where a mark is, or where its range ends.
pub struct MarkAt {
    pub section: SectionIndex,
    pub address: Address,
    pub is_end: bool,
    pub name: Vec<u8>,
}

/// A region, with what only the file knows about it.
pub struct ListedRegion<'a> {
    pub region: Region<'a>,
    pub section_name: &'a [u8],
    /// What to subtract from an address to show it. An object's are made up, so they are shown as offsets.
    pub origin: Address,
    /// The file's map, if that has the region's blocks.
    pub blocks: Option<&'a Document<'a>>,
}

pub struct ListedFile<'a> {
    /// Its name in an archive.
    pub member: Option<&'a [u8]>,
    pub source: &'a dyn Source,
    linkage: &'a dyn Linkage,
    pub foreign: Option<Foreign>,
    /// Set once a job needs them.
    side_entries: OnceLock<SideEntries>,
    /// These three are sorted by section and address.
    regions: Vec<ListedRegion<'a>>,
    marks: Vec<MarkAt>,
    lines: Vec<SourceLine>,
}

/// One region to list.
pub struct Job<'a> {
    pub file: &'a ListedFile<'a>,
    pub listed: &'a ListedRegion<'a>,
    /// Present if it had to be worked out together with the others.
    pub model: Option<Model<'a>>,
    /// Filled if the model is present.
    pub graph: Graph,
}

impl<'a> ListedFile<'a> {
    pub fn linked(
        path: &Path,
        source: &'a LinkedSource<'a>,
        map: Option<&Document>,
        options: &ListingOptions,
    ) -> Result<ListedFile<'a>> {
        let regions = source.regions().into_iter().map(|region| ListedRegion {
            section_name: source.section_name(region.section),
            origin: Address(0),
            blocks: source.map_of(&region).filter(|map| map.tables.has(Tables::BLOCKS)),
            region,
        });
        let mut marks = Vec::new();
        if let Some(map) = map {
            for mark in map.live_marks() {
                let Some(section) = source.section_of(mark) else { continue };
                let end = mark.has(Mark::HAS_END).then_some(mark.end);
                add_mark(&mut marks, section, mark.address, end, map.bytes(mark.name));
            }
        }
        let mut file = ListedFile::new(Some(path), None, source, regions.collect(), marks, options)?;
        if options.lines {
            file.lines = lines::of_linked(path, &file.chosen_regions(options))?;
        }
        Ok(file)
    }

    pub fn object(
        path: &Path,
        member: Option<&'a [u8]>,
        source: &'a ObjectSource<'a>,
        options: &ListingOptions,
    ) -> Result<ListedFile<'a>> {
        let object = source.object();
        let regions = source.regions()?.into_iter().map(|region| ListedRegion {
            section_name: object.section_name(region.section),
            origin: region.code.address,
            blocks: None,
            region,
        });
        let mut marks = Vec::new();
        for site in Wanted::default().sites(object)? {
            let Some(place) = site.place else { continue };
            let Some(address) = source.address_of(place) else { continue };
            // Only the link narrows a bracket down to its one access.
            let end = match site.shape {
                Shape::Range { end } | Shape::Access { end, .. } => Some(address + end.wrapping_sub(place.offset)),
                _ => None,
            };
            add_mark(&mut marks, place.section, address, end, &site.name);
        }
        let own_path = if member.is_none() { Some(path) } else { None };
        let mut file = ListedFile::new(own_path, member, source, regions.collect(), marks, options)?;
        let chosen = file.chosen_regions(options);
        if options.lines && !chosen.is_empty() {
            let lines = lines::of_object(source, &chosen)?;
            // A library may mix members with and without them.
            ensure!(!lines.is_empty() || member.is_some(), "no source lines; compile with -g");
            file.lines = lines;
        }
        Ok(file)
    }

    /// `path` is absent for a member of an archive.
    fn new(
        path: Option<&Path>,
        member: Option<&'a [u8]>,
        source: &'a (impl Source + Linkage),
        regions: Vec<ListedRegion<'a>>,
        mut marks: Vec<MarkAt>,
        options: &ListingOptions,
    ) -> Result<ListedFile<'a>> {
        ensure!(
            source.arch().decoder().is_some() || options.objdump.is_some(),
            "ldmark cannot decode {}; pass --objdump with a disassembler that can",
            arch::name(source.file())
        );
        marks.sort_by_key(|mark| (mark.section, mark.address));
        let mut file = ListedFile {
            member,
            source,
            linkage: source,
            foreign: None,
            side_entries: OnceLock::new(),
            regions,
            marks,
            lines: Vec::new(),
        };
        if let Some(objdump) = &options.objdump
            && !file.chosen_regions(options).is_empty()
        {
            let mut sections: Vec<ForeignSection> = file.regions.iter().map(ListedRegion::foreign_section).collect();
            sections.dedup_by_key(|section| section.index);
            file.foreign = Some(Foreign::run(objdump, path, source.file(), sections)?);
        }
        Ok(file)
    }

    fn chosen_regions(&self, options: &ListingOptions) -> Vec<&Region<'a>> {
        let chosen = self.regions.par_iter().filter(|listed| self.may_be_chosen(listed, options));
        chosen.map(|listed| &listed.region).collect()
    }

    pub fn jobs(&'a self, options: &ListingOptions) -> Vec<Job<'a>> {
        let mut jobs: Vec<Job> = self
            .regions
            .iter()
            .map(|listed| Job { file: self, listed, model: None, graph: Graph::default() })
            .collect();
        // A block starts wherever any other region jumps to, and ends at a call of any function that never returns.
        if options.blocks && self.foreign.is_none() && self.regions.iter().all(|listed| listed.blocks.is_none()) {
            let regions = self.regions.iter().map(|listed| listed.region.clone()).collect();
            jobs.par_iter_mut().zip(Model::together(self.source, regions)).for_each(|(job, model)| {
                job.graph = model.graph();
                job.model = Some(model);
            });
            end_blocks_at_calls_that_never_return(jobs.iter_mut().map(|job| &mut job.graph).collect(), self.linkage);
        }
        let jobs: Vec<Job> = jobs.into_par_iter().filter(|job| self.may_be_chosen(job.listed, options)).collect();
        // This needs every core, so no job should be the first to ask.
        if self.foreign.is_none() && jobs.iter().any(|job| job.model.is_none()) {
            self.side_entries();
        }
        jobs
    }

    pub fn side_entries(&self) -> &SideEntries {
        let regions = self.regions.par_iter().map(|listed| listed.region.clone());
        self.side_entries.get_or_init(|| SideEntries::of(self.source, regions))
    }

    /// Rules a region out without decoding it.
    fn may_be_chosen(&self, listed: &ListedRegion, options: &ListingOptions) -> bool {
        let region = &listed.region;
        let whole = region.code.range();
        let marks = self.marks_in(region.section, &whole);
        overlaps(&listed.shown(&whole), &options.addresses)
            && (options.marks.is_empty() || marks.iter().any(|mark| mark.matches(&options.marks)))
            && (options.functions.is_empty()
                || options.may_want_unnamed
                || region
                    .functions
                    .iter()
                    .any(|function| self.is_named(function.range.start, function.name, &options.functions)))
    }

    /// Whether any name of the function at `start` matches.
    pub fn is_named(&self, start: Address, name: Name, patterns: &Patterns) -> bool {
        self.matches(name, patterns)
            || self.source.aliases(start, name).into_iter().any(|alias| self.matches(alias, patterns))
    }

    fn matches(&self, name: Name, patterns: &Patterns) -> bool {
        let text = self.source.text(name);
        match name {
            Name::Stub(_) => patterns.matches(&[&text[..], b"@plt"].concat()),
            _ => patterns.matches_symbol(&text),
        }
    }

    /// Those at either end of the range are included.
    pub fn marks_in(&self, section: SectionIndex, range: &Range<Address>) -> &[MarkAt] {
        let first = self.marks.partition_point(|mark| (mark.section, mark.address) < (section, range.start));
        let rest = &self.marks[first..];
        &rest[..rest.partition_point(|mark| (mark.section, mark.address) <= (section, range.end))]
    }

    /// The source line of the instruction at `address`.
    pub fn line_at(&self, section: SectionIndex, address: Address) -> Option<&SourceLine> {
        let earlier = self.lines.partition_point(|line| (line.section, line.range.start) <= (section, address));
        self.lines[..earlier].last().filter(|line| line.section == section && address < line.range.end)
    }
}

impl<'a> ListedRegion<'a> {
    pub fn shown(&self, range: &Range<Address>) -> Range<Address> {
        Address(range.start.since(self.origin))..Address(range.end.since(self.origin))
    }

    fn foreign_section(&self) -> ForeignSection<'a> {
        ForeignSection { index: self.region.section, name: self.section_name, origin: self.origin }
    }
}

impl MarkAt {
    pub fn matches(&self, patterns: &Patterns) -> bool {
        patterns.matches(&self.name)
    }
}

fn add_mark(marks: &mut Vec<MarkAt>, section: SectionIndex, address: Address, end: Option<Address>, name: &[u8]) {
    marks.push(MarkAt { section, address, is_end: false, name: name.into() });
    if let Some(address) = end {
        marks.push(MarkAt { section, address, is_end: true, name: name.into() });
    }
}

pub fn overlaps(one: &Range<Address>, other: &Range<Address>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}
