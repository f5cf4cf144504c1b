//! LLVM's link-time optimisation, in lld or through a plugin. Which option keeps its objects depends on the bitcode:
//!
//! | Bitcode | Option |
//! |---|---|
//! | Full, or full and thin | `obj-path`. With only thin modules, it would add a file symbol to the output |
//! | Thin | A private cache; or the user's, all of whose entries are then candidates |
//!
//! For Apple's systems, debug information holds the path of each object, so there `obj-path` is safe only without any. For
//! Windows its like is safe only with no thin modules, whose objects it would leave beside the user's files.
//!
//! A fat object has both machine code and bitcode, and the linker chooses between them object by object. So its machine
//! code stays among the inputs, as something that may not have been linked.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::HashSet;

use super::host::{self, Host};
use crate::format::Binary;
use crate::inputs::{Input, Inputs, Linkage, Provenance};
use crate::linker::arguments::{Arguments, Item};
use crate::linker::bitcode::{self, Module};
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::substitutes::Substitutes;
use crate::linker::temporary::{RemoveOnDrop, Scratch};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    ObjectPath,
    Cache,
    /// Any option of ours would change a file of the user's.
    None,
}

pub(super) struct LlvmCapture {
    method: Method,
    folder: PathBuf,
    /// A folder of the user's that has the objects, perhaps among those of other links.
    users_cache: Option<PathBuf>,
    /// An object that the linker saves elsewhere than in `folder`, and the guard that removes it if we asked for it.
    elsewhere: Option<(PathBuf, Option<RemoveOnDrop>)>,
    /// The linker saves objects all over our scratch folder.
    is_scattered: bool,
    /// A policy may remove this link's own entries from a cache before we read them.
    may_prune: bool,
    reads_fat_objects: bool,
}

/// Whether the bitcode among the inputs has to be looked at before the link starts.
pub fn may_read_bitcode(invocation: &Invocation) -> bool {
    Host::of(invocation, &invocation.arguments).is_some()
}

/// Whether the option writes LTO's objects, caches or reports where a private link must not.
pub fn is_side_output(item: &Item) -> bool {
    let plugin_options = [
        "cache-dir=",
        "cache-policy=",
        "obj-path=",
        "save-temps",
        "stats-file=",
        "opt-remarks-",
        "dwo_dir=",
        "time-trace",
    ];
    item.is(&["thinlto-cache-dir", "thinlto-cache-policy", "lto-obj-path", "save-temps"])
        || plugin_options.iter().any(|prefix| item.plugin_option(prefix).is_some())
}

/// For a link with no capture: whether LLVM may have made code all the same.
pub(super) fn may_have_run_unseen(invocation: &Invocation, inputs: &Inputs) -> bool {
    if Host::of(invocation, &invocation.arguments).is_none() && !invocation.identity.is_wrapper {
        return false;
    }
    !inputs.bitcode.is_empty()
        || invocation.identity.is_wrapper && inputs.objects.iter().any(|input| embedded_bitcode(input).is_some())
}

/// The bitcode in a fat object.
fn embedded_bitcode<'f>(input: &Input<'f>) -> Option<&'f [u8]> {
    if input.provenance == Provenance::Generated {
        return None;
    }
    let file = Binary::parse_headers(input.data).ok()?;
    let (index, _) = file.sections_named(b".llvm.lto").next()?;
    file.contents(index).ok()
}

/// The modules that the link may compile; `None` if some bitcode is malformed.
fn modules(inputs: &Inputs, reads_fat_objects: bool) -> Option<Vec<(Module, Linkage)>> {
    let mut files: Vec<(&[u8], Linkage)> = inputs.bitcode.iter().map(|file| (file.data, file.linkage)).collect();
    if reads_fat_objects {
        files.extend(inputs.objects.iter().filter_map(embedded_bitcode).map(|data| (data, Linkage::IfNeeded)));
    }
    let mut modules = Vec::new();
    for (data, linkage) in files {
        modules.extend(bitcode::modules(data)?.into_iter().map(|module| (module, linkage)));
    }
    Some(modules)
}

fn are_all_cached(modules: &[(Module, Linkage)]) -> bool {
    modules.iter().all(|(module, _)| *module == Module::Thin { hashed: true })
}

fn is_forced_full(arguments: &Arguments) -> bool {
    arguments.last(&["lto"]).is_some_and(|item| item.bytes() == b"full")
}

fn users_cache(arguments: &Arguments) -> Option<PathBuf> {
    for item in arguments.items.iter().rev() {
        if item.key == "thinlto-cache-dir" {
            return Some(item.path().to_owned());
        }
        if let Some(folder) = item.plugin_option("cache-dir=") {
            return Some(OsStr::from_bytes(folder).into());
        }
    }
    None
}

/// Whether the user keeps LTO's files. A cache leaves those empty, and a second `obj-path` replaces the first.
fn user_keeps_files(invocation: &Invocation, arguments: &Arguments) -> bool {
    arguments.has(&["lto-obj-path", "save-temps"])
        || arguments.has_plugin_option(&["obj-path=", "save-temps"])
        || ["obj-path", "save-temps", "cache-dir"].iter().any(|word| invocation.identity.script_mentions(word))
        || invocation.records_command_line()
}

/// Whether the user's link is the same with the option that keeps every object, and leaves nothing behind.
fn can_keep_objects(host: Host, arguments: &Arguments, inputs: &Inputs, has_thin: bool) -> bool {
    match host {
        Host::Lld | Host::Plugin => true,
        Host::WindowsLld { saves_objects_alone, .. } => {
            let is_one_object =
                !has_thin && !arguments.items.iter().any(|item| item.bytes().starts_with(b"lldltopart"));
            saves_objects_alone && is_one_object && !host::saved_beside(&arguments.output()).exists()
        }
        Host::Apple => {
            arguments.has(&["S"]) || !inputs.bitcode.iter().any(|file| bitcode::may_have_debug_info(file.data))
        }
    }
}

impl LlvmCapture {
    fn new(method: Method, reads_fat_objects: bool, scratch: &Scratch) -> Result<LlvmCapture> {
        let folder = scratch.new_folder()?;
        Ok(LlvmCapture {
            method,
            folder,
            users_cache: None,
            elsewhere: None,
            is_scattered: false,
            may_prune: false,
            reads_fat_objects,
        })
    }

    fn add_flags(&self, host: Host, added: &mut AddedFlags) {
        match self.method {
            Method::ObjectPath => added.last.extend(host.keep_objects(&self.folder)),
            Method::Cache if self.users_cache.is_none() => added.last.extend(host.cache_in(&self.folder)),
            Method::Cache | Method::None => {}
        }
    }

    pub fn plan(
        invocation: &Invocation,
        arguments: &Arguments,
        inputs: &Inputs,
        added: &mut AddedFlags,
        scratch: &Scratch,
    ) -> Result<Option<LlvmCapture>> {
        let Some(host) = Host::of(invocation, arguments) else { return Ok(None) };
        let reads_fat_objects = host == Host::Plugin || arguments.has(&["fat-lto-objects"]);
        let modules = modules(inputs, reads_fat_objects);
        if modules.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let has_thin =
            !is_forced_full(arguments) && modules.iter().flatten().any(|(module, _)| *module != Module::Full);
        // clang and Xcode ask for the objects themselves, since `dsymutil` will want them.
        if host == Host::Apple
            && let Some(path) = arguments.last(&["lto-obj-path"]).map(|item| item.path().to_owned())
        {
            let capture = LlvmCapture::new(Method::ObjectPath, reads_fat_objects, scratch)?;
            return Ok(Some(LlvmCapture { users_cache: Some(path.clone()), elsewhere: Some((path, None)), ..capture }));
        }
        let method = match modules {
            _ if user_keeps_files(invocation, arguments) => Method::None,
            None => Method::None,
            Some(modules) if has_thin && !modules.contains(&(Module::Full, Linkage::Always)) => Method::Cache,
            Some(_) if can_keep_objects(host, arguments, inputs, has_thin) => Method::ObjectPath,
            Some(_) => Method::None,
        };
        let mut capture = LlvmCapture::new(method, reads_fat_objects, scratch)?;
        if method == Method::ObjectPath && matches!(host, Host::WindowsLld { .. }) {
            let path = host::saved_beside(&arguments.output());
            capture.elsewhere = Some((path.clone(), Some(RemoveOnDrop::new(path))));
        }
        if has_thin && !(host == Host::Apple && method == Method::ObjectPath) {
            capture.users_cache = users_cache(arguments);
            capture.may_prune = (method == Method::Cache || capture.users_cache.is_some())
                && (arguments.has(&["thinlto-cache-policy"]) || arguments.has_plugin_option(&["cache-policy="]));
        }
        capture.add_flags(host, added);
        Ok(Some(capture))
    }

    /// `has_cache_failed` says that a cache is known to miss some of the objects.
    pub fn plan_privately(
        invocation: &Invocation,
        arguments: &Arguments,
        inputs: &Inputs,
        has_cache_failed: bool,
        added: &mut AddedFlags,
        scratch: &Scratch,
    ) -> Result<Option<LlvmCapture>> {
        let host = match Host::of(invocation, arguments) {
            Some(host) => host,
            // Bitcode was linked, so the wrapper loads the plugin.
            None if inputs.bitcode.iter().any(|file| file.linkage == Linkage::Always) => Host::Plugin,
            None if invocation.identity.script_mentions("-plugin") => Host::Plugin,
            None => return Ok(None),
        };
        if inputs.bitcode.is_empty() && !inputs.objects.iter().any(|input| embedded_bitcode(input).is_some()) {
            return Ok(None);
        }
        let reads_fat_objects =
            host == Host::Plugin || arguments.has(&["fat-lto-objects"]) || invocation.identity.is_wrapper;
        // Among thin modules, `obj-path` adds an empty object, which on RISC-V has an ABI that lld then refuses.
        let mut method = Method::ObjectPath;
        let is_windows = matches!(host, Host::WindowsLld { .. });
        if (!has_cache_failed || is_windows)
            && !is_forced_full(arguments)
            && modules(inputs, reads_fat_objects).is_some_and(|modules| are_all_cached(&modules))
        {
            method = Method::Cache;
        }
        let mut capture = LlvmCapture::new(method, reads_fat_objects, scratch)?;
        capture.is_scattered = method == Method::ObjectPath && is_windows;
        capture.add_flags(host, added);
        // It saves the objects of like-named thin modules under one name, but its cache keeps them apart.
        if capture.is_scattered {
            added.last.extend(host.cache_in(&capture.folder));
        }
        Ok(Some(capture))
    }

    /// For a linker that saves its objects beside the bitcode: other paths to that, which lie in our scratch folder.
    pub fn substitutes(&self, inputs: &Inputs, scratch: &Scratch) -> Result<Substitutes> {
        let mut substitutes = Substitutes::default();
        let mut seen = HashSet::default();
        for file in inputs.bitcode.iter().filter(|file| self.is_scattered && seen.insert(file.container)) {
            substitutes.add_link(file.container, &file.path, file.path.file_name().unwrap_or_default(), scratch)?;
        }
        Ok(substitutes)
    }

    pub fn generated(&self) -> Vec<(PathBuf, Linkage)> {
        if self.is_scattered {
            host::gather_saved_objects(&self.folder);
        }
        let mut objects = files_in(&self.folder, Linkage::Always);
        objects.extend(
            self.elsewhere.iter().filter(|(path, _)| path.is_file()).map(|(path, _)| (path.clone(), Linkage::Always)),
        );
        if let Some(cache) = &self.users_cache {
            objects.extend(files_in(cache, Linkage::IfNeeded));
        }
        objects
    }

    /// Makes the machine code of fat objects optional, and returns whether all the generated code was kept.
    pub fn finish(&self, inputs: &mut Inputs) -> bool {
        let generated = inputs.objects.iter().filter(|input| input.provenance == Provenance::Generated).count();
        if self.reads_fat_objects && generated > 0 {
            for input in &mut inputs.objects {
                if embedded_bitcode(input).is_some() {
                    input.linkage = Linkage::IfNeeded;
                }
            }
        }
        let Some(modules) = modules(inputs, self.reads_fat_objects) else {
            return self.method == Method::ObjectPath && generated > 0;
        };
        let certain = modules.iter().filter(|(_, linkage)| *linkage == Linkage::Always).count();
        match self.method {
            _ if self.may_prune => false,
            Method::None => false,
            Method::ObjectPath
                if self.is_scattered && modules.iter().any(|(module, _)| *module == Module::Thin { hashed: false }) =>
            {
                false
            }
            Method::ObjectPath => generated > 0 || certain == 0,
            // An option that we did not see can have thin modules compiled as one, and no cache holds that.
            Method::Cache => generated >= certain && are_all_cached(&modules),
        }
    }
}

fn files_in(folder: &Path, linkage: Linkage) -> Vec<(PathBuf, Linkage)> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_file()) {
            files.push((entry.path(), linkage));
        }
    }
    files
}
