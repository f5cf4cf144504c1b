//! Disassembly with names in the operands. The model of the code has worked everything out; this only formats it.
//!
//! A [`ListedFile`] holds what goes around the code: marks, source lines, and a borrowed disassembler's text. Each
//! region of it is a job for a [`Lister`], which cuts the region's model into passages and writes a page of rows.

mod file;
mod foreign;
mod lines;
mod lister;
mod memo;
mod namer;
mod options;
mod page;
mod passage;
mod spelling;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use self::file::{Job, ListedFile};
use self::lister::Lister;
pub use self::options::{ListingOptions, Style};
use self::page::Binder;
use crate::code::sources::{FIRST_OBJECT_ADDRESS, LinkedSource, ObjectSource};
use crate::format::{Image, Mapping};
use crate::map::{Document, readable};
use crate::query::names::Demangler;
use crate::query::ordered;
use crate::scan::unlinked::{self, ObjectFile};

/// Lists an object, an archive or a linked file, and tells whether there was any code to list.
pub fn write(path: &Path, map: Option<&Document>, options: &ListingOptions, out: &mut impl Write) -> Result<bool> {
    let contents = Mapping::open(path)?;
    if unlinked::is_unlinked(&contents) {
        return write_objects(path, options, out);
    }
    let name = path.display().to_string();
    let image = Image::parse(&contents).context(name.clone())?;
    image.file.require_code_model("listings").context(name.clone())?;
    let source = LinkedSource::new(&image, map).context(name.clone())?;
    let file = ListedFile::linked(path, &source, map, options).context(name)?;
    write_files(&[file], options, out)
}

fn write_objects(path: &Path, options: &ListingOptions, out: &mut impl Write) -> Result<bool> {
    let container = ObjectFile::open(path)?;
    let objects = container.objects()?;
    let mut sources = Vec::new();
    for named in &objects {
        let source = named
            .object
            .file
            .require_code_model("listings")
            .and_then(|()| ObjectSource::new(&named.object, FIRST_OBJECT_ADDRESS));
        let mut source = source.with_context(|| readable(&named.name).into_owned())?;
        if options.blocks {
            // Decoded blocks stand in for a block address map that cannot be read.
            let _ = source.use_compiler_blocks();
        }
        sources.push(source);
    }
    let mut files = Vec::new();
    for (named, source) in objects.iter().zip(&sources) {
        let file = ListedFile::object(path, named.member, source, options);
        files.push(file.with_context(|| readable(&named.name).into_owned())?);
    }
    write_files(&files, options, out)
}

fn write_files(files: &[ListedFile], options: &ListingOptions, out: &mut impl Write) -> Result<bool> {
    let jobs: Vec<Job> = files.iter().flat_map(|file| file.jobs(options)).collect();
    let demangler = Demangler::new(options.demangle);
    let mut binder = Binder::open(out, options.style)?;
    ordered::for_each(&jobs, || Lister::new(options, &demangler), Lister::list, |job, page| binder.add(job, &page))?;
    Ok(binder.close()?)
}
