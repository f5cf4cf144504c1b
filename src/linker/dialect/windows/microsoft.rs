//! The command line of `lld-link`, which follows Microsoft's linker.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::inputs::{self, Prediction};
use super::{map, options};
use crate::format::Image;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::{Arguments, Item, with_path};
use crate::linker::dialect::{Dialect, InputList, MapSource, PrivatePlan, Style, Tell};
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::lto;
use crate::linker::option_names::OptionNames;
use crate::linker::temporary::{RemoveOnDrop, Scratch};
use crate::place::{Facts, Folding, LinkerMap};

/// Options that write somewhere that is the user's, or that only report.
#[rustfmt::skip]
const SIDE_OUTPUTS: &[&str] = &[
    "output", "Map", "lldmap", "mapinfo", "pdb", "pdbaltpath", "pdbstripped", "out-implib", "output-def", "manifestfile",
    "reproduce", "dwodir", "print-symbol-order", "verbose", "summary", "time", "-time-trace",
];

pub(in crate::linker::dialect) struct Microsoft;

impl Dialect for Microsoft {
    fn style(&self) -> Style {
        Style::Microsoft
    }

    fn parse(&self, words: Vec<OsString>, _names: &OptionNames) -> Arguments {
        let mut arguments = options::parse(words);
        imply_debug_file(&mut arguments);
        arguments
    }

    fn predict_inputs<'f>(&self, arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f> {
        inputs::predict(arguments, files)
    }

    fn request_input_list(
        &self,
        invocation: &Invocation,
        _: &Arguments,
        _: &mut AddedFlags,
    ) -> Option<Box<dyn InputList>> {
        if invocation.identity.is_wrapper || invocation.identity.family != Family::Lld {
            return None;
        }
        Some(Box::new(Prediction))
    }

    fn facts(&self, invocation: &Invocation, arguments: &Arguments, inputs: &Inputs) -> Facts {
        // Folding is the default without `/debug`, and comes with `/opt:ref`.
        let asked = options::optimisations(arguments);
        let has_debug = arguments.last(&["debug"]).is_some_and(|item| !is_one_of(item, &["none"]));
        let folds = match asked.iter().rfind(|name| name.contains("icf")) {
            Some(name) => name != "noicf",
            None => !has_debug || asked.iter().any(|name| name == "ref") || arguments.has(&["profile"]),
        };
        let folding = if folds { Folding::Requested } else { Folding::Possible };
        facts(invocation, arguments, inputs, folding)
    }

    fn search_folder(&self, folder: &Path) -> OsString {
        with_path("/libpath:", folder)
    }

    fn shortens_names(&self, _invocation: &Invocation) -> bool {
        true
    }

    fn without_side_outputs(&self, arguments: &Arguments) -> Vec<OsString> {
        arguments.without(is_side_output)
    }

    fn plan_private_link(
        &self,
        invocation: &Invocation,
        _inputs: &Inputs,
        first: &Image,
        tell: Tell,
        scratch: &Scratch,
    ) -> Result<PrivatePlan> {
        let mut plan = plan_in_lld(invocation, first, tell, scratch)?;
        plan.added.last.push(with_path("/out:", plan.output.path()));
        Ok(plan)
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
        let mut words = invocation.arguments.without(|item| item.key == "reproduce");
        words.push(object.into());
        Ok(words)
    }
}

fn is_one_of(item: &Item, values: &[&str]) -> bool {
    values.iter().any(|value| item.bytes().eq_ignore_ascii_case(value.as_bytes()))
}

/// `/debug` writes a PDB unless it says otherwise.
pub(super) fn imply_debug_file(arguments: &mut Arguments) {
    if arguments.last(&["debug"]).is_some_and(|item| !is_one_of(item, &["none", "dwarf", "symtab"])) {
        arguments.items.push(Item::implied("pdb", OsString::new()));
    }
}

pub(super) fn is_side_output(item: &Item) -> bool {
    item.is(SIDE_OUTPUTS) || lto::is_side_output(item)
}

/// What holds for any link for Windows.
pub(super) fn facts(invocation: &Invocation, arguments: &Arguments, inputs: &Inputs, folding: Folding) -> Facts {
    let identity = &invocation.identity;
    let joins_the_code = |item: &Item| item.key == "merge" && memchr::memmem::find(item.bytes(), b".text").is_some();
    Facts {
        folding,
        // Whatever the options say, a COMDAT section may be dropped, and a symbol table may be absent or leave names out.
        collects: true,
        strips: true,
        scripted: arguments.items.iter().any(joins_the_code) || arguments.has(&["section"]),
        wrapped: arguments.wrapped_symbols(),
        entry: arguments.last(&["entry"]).map(|item| item.bytes().to_vec()),
        has_hidden_options: identity.is_wrapper || identity.family == Family::Unknown,
        is_order_confirmed: inputs.is_order_confirmed,
        // A COMDAT group may ask for the largest copy to be kept, and `/force` allows a name to be defined twice.
        may_prefer_later: true,
        ..Facts::default()
    }
}

/// All of a private link's words but the one that names its output, which each style spells its own way.
pub(super) fn plan_in_lld(
    invocation: &Invocation,
    first: &Image,
    tell: Tell,
    scratch: &Scratch,
) -> Result<PrivatePlan> {
    // A DLL holds the name of its file.
    let path = scratch.new_folder()?.join(invocation.arguments.named_output().file_name().unwrap_or_default());
    let mut added = AddedFlags::default();
    // A longer path would move the data that follows it.
    if let Some(debug_file) = first.debug_file() {
        added.last.push(with_path("/pdbaltpath:", OsStr::from_bytes(debug_file).as_ref()));
    }
    let mut map = MapSource::None;
    if tell == Tell::MapInAFile {
        let path = scratch.new_path(".map")?;
        added.last.push(with_path("/map:", &path));
        map = MapSource::File(RemoveOnDrop::new(path));
    }
    Ok(PrivatePlan { added, output: RemoveOnDrop::new(path), map, lists_folds: false })
}
