//! What the user wants read as marks, and the search of one object for all of it.

use anyhow::{Result, bail};

use super::globs::Globs;
use super::site::Site;
use super::{labels, pairing, patchable, pcsections, records, usdt};
use crate::format::{Binary, SectionIndex};
use crate::inputs::Object;

/// Metadata that compilers already write, read as marks.
#[derive(Clone)]
pub enum Import {
    PcSections(pcsections::Schema),
    Usdt,
    Patchable,
}

impl Import {
    pub fn parse(text: &str) -> Result<Import> {
        match text.split_once(':') {
            None if text == "usdt" => Ok(Import::Usdt),
            None if text == "patchable" => Ok(Import::Patchable),
            Some(("pcsections", schema)) => Ok(Import::PcSections(pcsections::Schema::parse(schema)?)),
            _ => bail!("cannot import {text:?}; write pcsections:SECTION[:SCHEMA], usdt or patchable"),
        }
    }

    fn section_name(&self) -> &[u8] {
        match self {
            Import::PcSections(schema) => schema.section.as_bytes(),
            Import::Usdt => usdt::SECTION,
            Import::Patchable => patchable::SECTION,
        }
    }

    fn sites<'a>(&self, object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
        match self {
            Import::PcSections(schema) => schema.sites(object, section),
            Import::Usdt => usdt::sites(object, section),
            Import::Patchable => patchable::sites(object, section),
        }
    }
}

/// What counts as a mark, besides records.
#[derive(Clone)]
pub struct Wanted {
    pub labels: Globs,
    pub imports: Vec<Import>,
}

impl Default for Wanted {
    fn default() -> Wanted {
        Wanted { labels: Globs::starting_with(labels::DEFAULT_PREFIX), imports: Vec::new() }
    }
}

impl Wanted {
    /// Whether all that is wanted has `ldmark` in its name.
    pub fn has_only_our_names(&self) -> bool {
        self.imports.is_empty() && self.labels.common_start().starts_with(labels::DEFAULT_PREFIX)
    }

    /// A quick look, which spares the objects with no marks from being indexed.
    pub fn may_be_in(&self, file: &Binary) -> bool {
        file.record_sections().next().is_some()
            || self.imports.iter().any(|import| has_section(file, import.section_name()))
            || labels::matching(file, &self.labels).next().is_some()
    }

    pub fn sites<'a>(&self, object: &Object<'a>) -> Result<Vec<Site<'a>>> {
        let mut sites = pairing::sites(object, records::read(object)?);
        sites.extend(labels::sites(object, &self.labels));
        for import in &self.imports {
            for (section, _) in object.file.sections_named(import.section_name()) {
                sites.extend(import.sites(object, section)?);
            }
        }
        Ok(sites)
    }
}

fn has_section(file: &Binary, name: &[u8]) -> bool {
    file.sections_named(name).next().is_some()
}
