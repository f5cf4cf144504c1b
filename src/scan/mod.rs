//! From input objects to marks as (section, offset). Each kind of mark has a file here.

mod labels;
mod object;
mod outline;
mod pairing;
mod patchable;
mod pcsections;
pub mod records;
pub mod spelling;
mod symbols;
mod usdt;

use std::borrow::Cow;

use anyhow::{Result, bail};

pub use self::labels::Globs;
pub use self::object::{Meaning, Object};
pub use self::outline::{Outline, Stretch};
pub use self::symbols::Place;
use crate::elf::Elf;

/// One mark in one object.
#[derive(Clone, Default)]
pub struct Site<'a> {
    /// Absent when the code was gone before this link.
    pub place: Option<Place>,
    pub shape: Shape<'a>,
    pub name: Cow<'a, [u8]>,
    pub note: Cow<'a, [u8]>,
    pub file: Cow<'a, [u8]>,
    pub line: u32,
    pub value: Option<u64>,
    /// The compiler's number for the mark, which its copies share.
    pub id: u32,
    pub origin: &'static str,
}

/// What a mark stands for. An `end` is an offset in the same section.
#[derive(Clone, Copy, Default)]
pub enum Shape<'a> {
    #[default]
    Point,
    Instruction,
    Range {
        end: u64,
    },
    /// The one load or store before `end`, whose address is in the register named `pointer`.
    Access {
        stores: bool,
        end: u64,
        pointer: &'a [u8],
        unoptimised: bool,
    },
    /// The next indirect call through the named register.
    VirtualCall {
        callee: &'a [u8],
    },
    /// The compiler's promise that it made this mark, to be reported if no copy arrives.
    Declaration,
    /// Unresolved whatever the linker does, for this reason.
    Broken(&'static str),
}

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
            Some(("pcsections", rest)) => pcsections::Schema::parse(rest).map(Import::PcSections),
            _ => bail!("cannot import {text:?}; write pcsections:SECTION[:SCHEMA], usdt or patchable"),
        }
    }

    fn section(&self) -> &[u8] {
        match self {
            Import::PcSections(schema) => schema.section.as_bytes(),
            Import::Usdt => usdt::SECTION,
            Import::Patchable => patchable::SECTION,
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
        Wanted { labels: Globs::default_labels(), imports: Vec::new() }
    }
}

impl Wanted {
    /// A quick look, which spares the objects with no marks from being indexed.
    pub fn may_be_in(&self, file: &Elf) -> bool {
        let mut sections = std::iter::once(records::SECTION).chain(self.imports.iter().map(Import::section));
        sections.any(|name| file.sections_named(name).next().is_some())
            || labels::matching(file, &self.labels).next().is_some()
    }

    pub fn sites<'a>(&self, object: &Object<'a>) -> Result<Vec<Site<'a>>> {
        let mut sites = pairing::sites(object, records::read(object)?);
        sites.extend(labels::sites(object, &self.labels));
        for import in &self.imports {
            for (index, _) in object.elf.sections_named(import.section()) {
                sites.extend(match import {
                    Import::PcSections(schema) => schema.sites(object, index)?,
                    Import::Usdt => usdt::sites(object, index)?,
                    Import::Patchable => patchable::sites(object, index)?,
                });
            }
        }
        Ok(sites)
    }
}
