//! Styles of command line. A dialect knows how its linkers are spoken to, and how they answer.

mod apple;
pub mod gnu;
mod map_text;
mod windows;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::arguments::{Arguments, split_flavor};
use super::invocation::{AddedFlags, Invocation};
use super::option_names::OptionNames;
use super::response::Quoting;
use super::temporary::{RemoveOnDrop, Scratch};
use crate::format::Image;
use crate::inputs::{InputFiles, Inputs};
use crate::place::{Facts, LinkerMap};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// `-o app`, for ELF.
    Gnu,
    /// The same spelling, for Windows.
    MinGw,
    /// `/out:app.exe`
    Microsoft,
    /// `-arch arm64 -o app`
    Apple,
}

impl Style {
    /// What the `words` alone show, for any linker.
    pub fn of_words(words: &[OsString]) -> Style {
        match split_flavor(words).0 {
            [_, flavor] if flavor == "link" => return Style::Microsoft,
            [_, flavor] if flavor == "darwin" || flavor == "ld64" => return Style::Apple,
            _ => {}
        }
        if windows::asks_for_pe(words) {
            Style::MinGw
        } else if words.iter().any(|word| apple::is_telltale(word)) {
            Style::Apple
        } else if words.iter().any(|word| windows::is_telltale(word)) {
            Style::Microsoft
        } else {
            Style::Gnu
        }
    }

    /// The linker to run when nobody names one.
    pub fn usual_linker(self) -> &'static str {
        match self {
            Style::Gnu | Style::MinGw => "ld",
            Style::Microsoft => "lld-link",
            Style::Apple => "ld64.lld",
        }
    }

    /// How the words of a response file are quoted.
    pub fn quoting(self) -> Quoting {
        if self == Style::Microsoft { Quoting::Windows } else { Quoting::Gnu }
    }
}

/// The dialect in which this linker reads these words.
pub fn of(linker: &Path, words: &[OsString]) -> &'static dyn Dialect {
    let name = linker.file_name().unwrap_or_default().to_string_lossy();
    let style = match Style::of_words(words) {
        _ if name.contains("lld-link") => Style::Microsoft,
        _ if name.starts_with("ld64") || name.contains("-apple-") => Style::Apple,
        Style::Gnu if name.contains("mingw") => Style::MinGw,
        style => style,
    };
    match style {
        Style::Gnu => &gnu::Gnu,
        Style::MinGw => &windows::MinGw,
        Style::Microsoft => &windows::Microsoft,
        Style::Apple => &apple::Apple,
    }
}

pub trait Dialect: Sync {
    fn style(&self) -> Style;

    /// `names` are the options that the linker has, and are empty until it has been asked.
    fn parse(&self, words: Vec<OsString>, names: &OptionNames) -> Arguments;

    /// The files that the linker will probably read.
    fn predict_inputs<'f>(&self, arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f>;

    /// Has the link list the files that it does read, if that can be done without harm.
    fn request_input_list(
        &self,
        invocation: &Invocation,
        arguments: &Arguments,
        added: &mut AddedFlags,
    ) -> Option<Box<dyn InputList>>;

    fn facts(&self, invocation: &Invocation, arguments: &Arguments, inputs: &Inputs) -> Facts;

    /// The words that make the linker look for libraries in `folder`.
    fn search_folder(&self, folder: &Path) -> OsString;

    /// Whether the linker's map gives only the last part of each path, so that two objects can have one name there.
    fn shortens_names(&self, _invocation: &Invocation) -> bool {
        false
    }

    /// The same link, less the options that write a file of the user's or only report.
    fn without_side_outputs(&self, arguments: &Arguments) -> Vec<OsString>;

    /// Sends a private link's output, and what it is asked to `tell`, to files of our own. `first` is the output of the
    /// user's link.
    fn plan_private_link(
        &self,
        invocation: &Invocation,
        inputs: &Inputs,
        first: &Image,
        tell: Tell,
        scratch: &Scratch,
    ) -> Result<PrivatePlan>;

    /// Reads what a private link has told. Either text may be absent.
    fn read_map<'m>(
        &self,
        invocation: &Invocation,
        map: Option<&'m [u8]>,
        fold_log: Option<&'m [u8]>,
        image: &Image,
    ) -> LinkerMap<'m>;

    /// The user's link with one more object, which has room for the table. `keep_file` stores any other file that this
    /// takes, given its suffix and its contents.
    fn with_room(
        &self,
        invocation: &Invocation,
        inputs: &Inputs,
        first: &Image,
        object: &Path,
        keep_file: &dyn Fn(&str, &[u8]) -> Result<PathBuf>,
    ) -> Result<Vec<OsString>>;
}

/// The linker's own list of the files that it read.
pub trait InputList {
    /// After the link: the paths, or `None` if there is no whole list. `known` are the predicted and generated inputs.
    fn read(self: Box<Self>, invocation: &Invocation, known: &Inputs, files: &InputFiles) -> Option<Vec<PathBuf>>;
}

/// What a private link is asked for, besides its output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tell {
    Nothing,
    Folds,
    /// Its folds, and a map in a file. Nothing else that the linker or a wrapper prints gets into a file.
    MapInAFile,
    /// Its folds, and a map on stdout, which a full disk cannot cut short.
    MapOnStdout,
}

pub struct PrivatePlan {
    pub added: AddedFlags,
    pub output: RemoveOnDrop,
    pub map: MapSource,
    /// The link prints which sections it folds.
    pub lists_folds: bool,
}

pub enum MapSource {
    None,
    File(RemoveOnDrop),
    Stdout,
}
