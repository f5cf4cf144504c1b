//! The command line of GNU ld, which gold, lld, mold and wild share.

pub mod dependency_file;
mod facts;
mod inputs;
pub mod map;
mod options;
mod private;
mod room;
pub mod script;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::dependency_file::DependencyFile;
use super::{Dialect, InputList, PrivatePlan, Style, Tell};
use crate::format::Image;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::{Arguments, Item, with_path};
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::option_names::OptionNames;
use crate::linker::temporary::Scratch;
use crate::place::{Facts, LinkerMap};

pub struct Gnu;

impl Gnu {
    pub(super) fn is_side_output(item: &Item) -> bool {
        private::is_side_output(item)
    }
}

impl Dialect for Gnu {
    fn style(&self) -> Style {
        Style::Gnu
    }

    fn parse(&self, words: Vec<OsString>, names: &OptionNames) -> Arguments {
        options::parse(words, names)
    }

    fn predict_inputs<'f>(&self, arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f> {
        inputs::predict(arguments, files)
    }

    fn request_input_list(
        &self,
        invocation: &Invocation,
        arguments: &Arguments,
        added: &mut AddedFlags,
    ) -> Option<Box<dyn InputList>> {
        Some(Box::new(DependencyFile::request(invocation, arguments, added)?))
    }

    fn facts(&self, invocation: &Invocation, arguments: &Arguments, inputs: &Inputs) -> Facts {
        facts::of(arguments, &invocation.identity, inputs)
    }

    fn search_folder(&self, folder: &Path) -> OsString {
        with_path("-L", folder)
    }

    fn without_side_outputs(&self, arguments: &Arguments) -> Vec<OsString> {
        arguments.without(private::is_side_output)
    }

    fn plan_private_link(
        &self,
        invocation: &Invocation,
        inputs: &Inputs,
        first: &Image,
        tell: Tell,
        scratch: &Scratch,
    ) -> Result<PrivatePlan> {
        private::plan(invocation, inputs, first, tell, scratch)
    }

    fn read_map<'m>(
        &self,
        invocation: &Invocation,
        text: Option<&'m [u8]>,
        fold_log: Option<&'m [u8]>,
        image: &Image,
    ) -> LinkerMap<'m> {
        match text {
            Some(layout)
                if invocation.identity.family == Family::Wild && !invocation.identity.options.contains("Map") =>
            {
                map::read_wild_layout(layout, image)
            }
            _ => map::read(text.unwrap_or_default(), fold_log, image),
        }
    }

    fn with_room(
        &self,
        invocation: &Invocation,
        inputs: &Inputs,
        first: &Image,
        object: &Path,
        keep_file: &dyn Fn(&str, &[u8]) -> Result<PathBuf>,
    ) -> Result<Vec<OsString>> {
        room::add(invocation, inputs, first, object, keep_file)
    }
}
