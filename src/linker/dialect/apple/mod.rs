//! The command line of Apple's ld64, which lld follows for those systems.

mod dependency_info;
mod inputs;
mod map;
mod options;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::dependency_info::DependencyInfo;
pub(super) use self::options::is_telltale;
use super::{Dialect, InputList, MapSource, PrivatePlan, Style, Tell};
use crate::format::Image;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::{Arguments, with_path};
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::lto;
use crate::linker::option_names::OptionNames;
use crate::linker::temporary::{RemoveOnDrop, Scratch};
use crate::place::{Facts, Folding, LinkerMap};

/// Options that write somewhere that is the user's, or that only report.
#[rustfmt::skip]
const SIDE_OUTPUTS: &[&str] = &[
    "output", "Map", "dependency-file", "reproduce", "time-trace", "t", "v", "why_load", "why_live", "print_statistics",
];
/// Options that put a section where its name would not.
const MOVE_SECTIONS: &[&str] =
    &["rename_section", "rename_segment", "segprot", "sectalign", "move_to_ro_segment", "move_to_rw_segment"];

pub(super) struct Apple;

impl Dialect for Apple {
    fn style(&self) -> Style {
        Style::Apple
    }

    fn parse(&self, words: Vec<OsString>, _names: &OptionNames) -> Arguments {
        options::parse(words)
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
        Some(Box::new(DependencyInfo::request(invocation, arguments, added)?))
    }

    fn facts(&self, invocation: &Invocation, arguments: &Arguments, _inputs: &Inputs) -> Facts {
        let identity = &invocation.identity;
        let folds_by_default = identity.family != Family::Lld && !arguments.has(&["no-icf"]);
        let aliases = arguments.items.iter().filter(|item| item.key == "alias");
        let mut entry = arguments.last(&["entry"]).map(|item| item.bytes().to_vec());
        if !arguments.has(&["dylib", "bundle", "static", "preload"]) {
            entry.get_or_insert(b"_main".into());
        }
        Facts {
            folding: if folds_by_default || arguments.folds() { Folding::Requested } else { Folding::Possible },
            // Whatever the options say, a weak atom may be dropped, and the symbol table may leave names out.
            collects: true,
            strips: true,
            scripted: arguments.has(MOVE_SECTIONS) || arguments.has(&["alias_list"]),
            assigned: aliases.map(|item| arguments.words[item.words.end - 1].as_encoded_bytes().to_vec()).collect(),
            entry,
            has_hidden_options: identity.is_wrapper || identity.family == Family::Unknown,
            may_prefer_later: true,
            ..Facts::default()
        }
    }

    fn search_folder(&self, folder: &Path) -> OsString {
        with_path("-L", folder)
    }

    fn without_side_outputs(&self, arguments: &Arguments) -> Vec<OsString> {
        arguments.without(|item| item.is(SIDE_OUTPUTS) || lto::is_side_output(item))
    }

    fn plan_private_link(
        &self,
        invocation: &Invocation,
        _inputs: &Inputs,
        _first: &Image,
        tell: Tell,
        scratch: &Scratch,
    ) -> Result<PrivatePlan> {
        let named = invocation.arguments.named_output();
        let path = scratch.new_folder()?.join(named.file_name().unwrap_or_default());
        let mut added = AddedFlags::default();
        added.last.extend(["-o".into(), path.clone().into()]);
        // A library holds its own path, ahead of its code.
        if !invocation.arguments.has(&["final_output"]) {
            added.last.extend(["-final_output".into(), named.into()]);
        }
        let mut map = MapSource::None;
        if tell == Tell::MapInAFile {
            let path = scratch.new_path(".map")?;
            added.last.extend(["-map".into(), path.clone().into()]);
            map = MapSource::File(RemoveOnDrop::new(path));
        }
        Ok(PrivatePlan { added, output: RemoveOnDrop::new(path), map, lists_folds: false })
    }

    fn read_map<'m>(
        &self,
        _: &Invocation,
        text: Option<&'m [u8]>,
        _: Option<&'m [u8]>,
        image: &Image,
    ) -> LinkerMap<'m> {
        map::read(text.unwrap_or_default(), image)
    }

    fn with_room(
        &self,
        invocation: &Invocation,
        _inputs: &Inputs,
        _first: &Image,
        object: &Path,
        _keep_file: &dyn Fn(&str, &[u8]) -> Result<PathBuf>,
    ) -> Result<Vec<OsString>> {
        // The user's list of dependencies must not name our object.
        let mut words = invocation.arguments.without(|item| item.is(&["dependency-file", "reproduce"]));
        words.push(object.into());
        Ok(words)
    }
}
