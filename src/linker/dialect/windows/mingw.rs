//! GNU ld's command line with a Windows target, which lld takes too.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::inputs::{self, Prediction};
use super::{map, microsoft, options};
use crate::format::Image;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::{Arguments, Item, with_path};
use crate::linker::dialect::gnu::Gnu;
use crate::linker::dialect::{Dialect, InputList, PrivatePlan, Style, Tell};
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::option_names::OptionNames;
use crate::linker::temporary::Scratch;
use crate::place::{Facts, Folding, LinkerMap};

const EMULATIONS: [&str; 6] = ["i386pep", "arm64pe", "i386pe", "thumb2pe", "arm64ecpe", "arm64xpe"];

/// Whether `-m` names a Windows target.
pub(in crate::linker::dialect) fn asks_for_pe(words: &[OsString]) -> bool {
    let is_emulation = |name: &[u8]| EMULATIONS.iter().any(|known| known.as_bytes() == name);
    words.iter().enumerate().any(|(position, word)| match word.as_bytes().strip_prefix(b"-m") {
        Some([]) => words.get(position + 1).is_some_and(|name| is_emulation(name.as_bytes())),
        Some(name) => is_emulation(name),
        None => false,
    })
}

pub(in crate::linker::dialect) struct MinGw;

fn is_lld(invocation: &Invocation) -> bool {
    invocation.identity.family == Family::Lld
}

impl Dialect for MinGw {
    fn style(&self) -> Style {
        Style::MinGw
    }

    fn parse(&self, words: Vec<OsString>, names: &OptionNames) -> Arguments {
        let mut arguments = Gnu.parse(words, names);
        // lld hands these on as they are.
        for item in arguments.items.iter_mut().filter(|item| item.key == "Xlink") {
            *item = options::item(OsStr::from_bytes(item.bytes()), item.words.clone());
        }
        microsoft::imply_debug_file(&mut arguments);
        if !arguments.has(&["output"]) {
            let is_lld_library = names.contains("Xlink") && arguments.has(&["shared", "dll"]);
            arguments.items.push(Item::implied("output", if is_lld_library { "a.dll" } else { "a.exe" }.into()));
        }
        arguments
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
        if !is_lld(invocation) {
            return Gnu.request_input_list(invocation, arguments, added);
        }
        if invocation.identity.is_wrapper {
            return None;
        }
        Some(Box::new(Prediction))
    }

    fn facts(&self, invocation: &Invocation, arguments: &Arguments, inputs: &Inputs) -> Facts {
        let gnu = Gnu.facts(invocation, arguments, inputs);
        let folds = options::optimisations(arguments).iter().any(|name| name.contains("icf"));
        let folding = if folds { Folding::Requested } else { gnu.folding };
        let windows = microsoft::facts(invocation, arguments, inputs, folding);
        Facts { scripted: gnu.scripted || windows.scripted, assigned: gnu.assigned, ..windows }
    }

    fn search_folder(&self, folder: &Path) -> OsString {
        Gnu.search_folder(folder)
    }

    fn shortens_names(&self, invocation: &Invocation) -> bool {
        is_lld(invocation)
    }

    fn without_side_outputs(&self, arguments: &Arguments) -> Vec<OsString> {
        arguments
            .without(|item| microsoft::is_side_output(item) || Gnu::is_side_output(item) || item.key == "base-file")
    }

    fn plan_private_link(
        &self,
        invocation: &Invocation,
        inputs: &Inputs,
        first: &Image,
        tell: Tell,
        scratch: &Scratch,
    ) -> Result<PrivatePlan> {
        let mut plan;
        if is_lld(invocation) {
            plan = microsoft::plan_in_lld(invocation, first, tell, scratch)?;
            for word in &mut plan.added.last {
                *word = with_path("--Xlink=", word.as_ref());
            }
            plan.added.last.extend(["-o".into(), plan.output.path().into()]);
        } else {
            plan = Gnu.plan_private_link(invocation, inputs, first, tell, scratch)?;
            // GNU ld may work out a DLL's address from its path.
            plan.added.last.extend(first.loads().next().map(|start| format!("--image-base={}", start.address).into()));
        }
        if let Some(debug_file) = first.debug_file() {
            let name = Path::new(OsStr::from_bytes(debug_file)).file_name().unwrap_or_default();
            plan.added.last.push(with_path("--pdb=", &plan.output.path().with_file_name(name)));
        }
        Ok(plan)
    }

    fn read_map<'m>(
        &self,
        invocation: &Invocation,
        text: Option<&'m [u8]>,
        fold_log: Option<&'m [u8]>,
        image: &Image,
    ) -> LinkerMap<'m> {
        if is_lld(invocation) {
            map::read(text.unwrap_or_default(), image)
        } else {
            Gnu.read_map(invocation, text, fold_log, image)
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
        Gnu.with_room(invocation, inputs, first, object, keep_file)
    }
}
