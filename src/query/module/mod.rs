//! A file that a report may be about, and the place in it that a frame means.
//!
//! A frame is answered only if nothing on its line speaks against this file: not its module, its build ID or its name.
//! `identity` judges the first two. `locate` turns the number into an address, and checks the name there.

mod identity;
mod locate;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashMap;

pub use self::identity::Relation;
use super::loading::Loading;
use super::{NameIndex, SourceFrame, SourceLines, bias, symbols};
use crate::format::Image;
use crate::map::{Address, Call, Document, Function, MapFile, Tables};
use crate::report::Frame;
use crate::{arch, tables};

/// The linked file itself, or its debug file.
pub struct LinkedFile<'a> {
    pub path: &'a Path,
    pub image: Image<'a>,
}

pub struct Module<'a> {
    /// The path by which the user knows the file. It may be that of a sidecar, or of a file that was replaced since.
    pub path: PathBuf,
    /// The link's map. For an object it is worked out, and for a linked file with no map it may be empty.
    pub map: Document<'a>,
    map_file: Option<&'a MapFile>,
    pub file: Option<LinkedFile<'a>>,
    pub loading: Loading,
    /// What the lines' paths turned out to be.
    relations: RefCell<HashMap<String, Relation>>,
    /// The load bias of the last frame whose name could only be this file's.
    seen_bias: Cell<Option<u64>>,
    pub map_names: NameIndex,
    pub function_names: NameIndex,
    functions: OnceCell<Document<'static>>,
    /// The place of each function in its table, sorted by the offset of its start in a page.
    by_page_offset: OnceCell<Vec<u32>>,
    /// Every symbol with its name, by address.
    labels: OnceCell<Vec<(Address, &'a [u8])>>,
    calls: OnceCell<Document<'static>>,
    lines: OnceCell<Option<SourceLines>>,
}

impl<'a> Module<'a> {
    pub fn new(path: &Path, map: Document<'a>, map_file: Option<&'a MapFile>, file: Option<LinkedFile<'a>>) -> Self {
        Module {
            path: path.to_owned(),
            map,
            map_file,
            file,
            loading: Loading::Whole { bias: 0 },
            relations: RefCell::default(),
            seen_bias: Cell::new(None),
            map_names: NameIndex::default(),
            function_names: NameIndex::default(),
            functions: OnceCell::new(),
            by_page_offset: OnceCell::new(),
            labels: OnceCell::new(),
            calls: OnceCell::new(),
            lines: OnceCell::new(),
        }
    }

    pub fn image(&self) -> Option<&Image<'a>> {
        self.file.as_ref().map(|file| &file.image)
    }

    pub fn can_be_decoded(&self) -> bool {
        self.image().is_some_and(|image| {
            image.file.has_code_model() && arch::of(&image.file).decoder().is_some() && !image.is_debug_file()
        })
    }

    /// A map that has the functions: with the file in sight, also those of its PLT and of its debug file.
    pub fn functions(&self) -> Result<&Document<'_>> {
        // Only ELF's symbols say where each function ends.
        let Some(LinkedFile { path, image }) = self.file.as_ref().filter(|file| file.image.file.has_code_model())
        else {
            return Ok(&self.map);
        };
        get_or_make(&self.functions, || {
            symbols::functions_of(path, image, &self.map).with_context(|| path.display().to_string())
        })
    }

    pub fn is_code(&self, address: Address) -> bool {
        let is_in = |start: Address, size: u64| address.since(start) < size;
        match self.image() {
            Some(image) if self.map.code.is_empty() => {
                let mut sections = image.loaded.iter().filter(|(_, section)| section.is_executable());
                sections.any(|(_, section)| is_in(section.address, section.size))
                    || image.loaded.is_empty() && bias::code_segments(image).any(|it| is_in(it.address, it.file_size))
            }
            _ => self.map.code.iter().any(|it| is_in(it.address, it.size)) || self.map.function_at(address).is_some(),
        }
    }

    /// On ARM, a pointer to Thumb code has its lowest bit set.
    pub fn without_mode_bit(&self, pointer: Address) -> Address {
        let mode_bit = match self.image() {
            Some(image) => arch::of(&image.file).mode_bit(),
            None => self.map.function_at(pointer).is_some_and(|function| function.has(Function::THUMB)).into(),
        };
        Address(pointer.0 & !mode_bit)
    }

    /// A map that has the calls, if they can be known. `known` is one that is at hand, and may have them.
    fn calls<'s>(&'s self, known: &'s Document<'s>) -> Result<Option<&'s Document<'s>>> {
        if known.tables.has(Tables::CALLS) {
            return Ok(Some(known));
        }
        if !self.can_be_decoded() {
            return Ok(None);
        }
        let Some(LinkedFile { path, image }) = &self.file else {
            return Ok(None);
        };
        let decode = || tables::of_linked_file(path, image, Some(&self.map), Tables::CALLS);
        get_or_make(&self.calls, || decode().with_context(|| path.display().to_string())).map(Some)
    }

    /// A place in the instruction that a frame at `address` stands for. In a stack that is the call before it, whose
    /// function and line may differ from those of `address` itself. But a backtrace that a signal handler took
    /// also has the interrupted instruction's own address, so the step back is taken only if a call does end there.
    pub fn instruction_of(&self, frame: &Frame, address: Address, known: &Document) -> Result<Address> {
        if !frame.is_return {
            return Ok(address);
        }
        let Some(calls) = self.calls(known)? else { return Ok(address.offset(-1)) };
        // A tail call leaves no frame, but gdb makes one up from the DWARF.
        let may_be_a_jump = frame.source.is_some();
        let last = calls.calls_in(Address(0)..address).last().filter(|call| may_be_a_jump || !call.has(Call::TAIL));
        Ok(last.filter(|call| call.address + call.size.into() == address).map_or(address, |call| call.address))
    }

    /// Empty if the file has no source lines.
    pub fn source_frames(&self, address: Address) -> Result<Vec<SourceFrame>> {
        let lines = get_or_make(&self.lines, || match &self.file {
            Some(file) => SourceLines::find(file.path, self.map_file),
            None => Ok(None),
        });
        lines?.as_ref().map_or(Ok(Vec::new()), |lines| lines.frames(address))
    }

    /// Takes the load address from a trace that says where its program's code is, unless one was given. Returns false if
    /// this file is a program, and not that one.
    pub fn meet_program(&mut self, code: &Range<Address>) -> bool {
        let Some(image) = self.image() else { return true };
        let Some(bias) = bias::from_code(image, code) else { return image.kind() == "shared" };
        if matches!(self.loading, Loading::Whole { bias: 0 }) {
            self.loading = Loading::Whole { bias };
        }
        true
    }
}

pub fn get_or_make<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}
