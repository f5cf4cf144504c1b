//! What a query's answer rests on: the map that a link wrote, or else tables worked out from the file now.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Subject, table_name};
use crate::cli::output::tell;
use crate::format::{Image, Mapping};
use crate::map::{Document, MapFile, Tables};
use crate::scan::Wanted;
use crate::scan::unlinked::{self, ObjectFile};
use crate::tables;

pub enum Basis {
    Map(MapFile),
    /// A linked file that has no map.
    Program,
    /// An object or an archive.
    Objects,
}

impl Basis {
    /// A stale map is refused here.
    pub fn of(subject: &Subject) -> Result<Basis> {
        let contents = Mapping::open(&subject.file)?;
        if unlinked::is_unlinked(&contents) {
            ensure!(subject.map.is_none(), "{subject}: only a linked file has a map; leave out --map");
            return Ok(Basis::Objects);
        }
        if !Image::is_linked(&contents) {
            return subject.open().map(Basis::Map);
        }
        Ok(MapFile::find_if_any(&subject.file, subject.map.as_deref())?.map_or(Basis::Program, Basis::Map))
    }

    pub fn map(&self) -> Option<&MapFile> {
        match self {
            Basis::Map(map) => Some(map),
            Basis::Program | Basis::Objects => None,
        }
    }

    /// The file that holds the code.
    pub fn file<'a>(&'a self, subject: &'a Subject) -> Result<&'a Path> {
        self.map().map_or(Ok(&subject.file), |map| subject.program(map))
    }

    /// Opens the linked file for `read`, whose errors will name it.
    pub fn with_image<T>(&self, subject: &Subject, read: impl FnOnce(&Image, &Path) -> Result<T>) -> Result<T> {
        super::with_image(self.file(subject)?, read)
    }

    /// A map that has `wanted`: the link's own if it does.
    pub fn tables(&self, subject: &Subject, wanted: Tables) -> Result<Cow<'_, Document<'_>>> {
        if let Some(file) = self.map() {
            let map = file.document();
            if map.tables.0 & wanted.0 == wanted.0 {
                return Ok(Cow::Owned(map));
            }
            // A sidecar alone has no code to work anything out from.
            if file.program.is_none() {
                subject.require(&map, Tables(wanted.0 & !map.tables.0))?;
            }
        }
        self.work_out(subject, wanted).map(Cow::Owned)
    }

    pub fn work_out(&self, subject: &Subject, wanted: Tables) -> Result<Document<'static>> {
        if matches!(self, Basis::Objects) {
            let file = ObjectFile::open(&subject.file)?;
            return tables::of_objects(&subject.file, &file.objects()?, wanted, &Wanted::default());
        }
        let map = self.map().map(MapFile::document);
        let path = self.file(subject)?;
        let contents = Mapping::open(path)?;
        let image = Image::parse(&contents).with_context(|| path.display().to_string())?;
        ensure!(
            map.is_some() || image.file.has_code_model(),
            "{subject}: it has no map, and ldmark can do without one only for ELF; link it through ldmark"
        );
        let document = tables::of_linked_file(path, &image, map.as_ref(), wanted);
        let document = document.with_context(|| path.display().to_string())?;

        let lack = match &map {
            Some(map) => format!("the map has no {}", table_name(Tables(wanted.0 & !map.tables.0))),
            None => "it has no map".into(),
        };
        let names = match &map {
            Some(map) if map.tables.has_analysis() => "the map's functions",
            _ if image.file.symbol_count() > 0 => "its symbols",
            _ => "its exports and unwind tables",
        };
        tell(format_args!("{subject}: {lack}, so this rests on the file's code and {names}"));
        let uncovered: u64 = document.uncovered.iter().map(|span| span.size).sum();
        if let Some(first) = document.uncovered.first() {
            tell(format_args!("warning: {subject}: {uncovered} bytes of code are not covered, from {}", first.address));
        }
        Ok(document)
    }
}
