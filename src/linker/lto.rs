//! Link-time optimisation makes its objects during the link and deletes them. Each toolchain has one way to keep them
//! that leaves the output unchanged:
//!
//! | Case | Way |
//! |---|---|
//! | gcc | Stand in for `lto-wrapper`, and keep each file that it names |
//! | LLVM, full or mixed | `obj-path`. With only thin modules, it would add a file symbol to the output |
//! | LLVM, thin | A private cache; or the user's, all of whose entries are then candidates |

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};

use super::arguments::{Item, with_path};
use super::bitcode::{self, Module};
use super::inputs::Inputs;
use super::process::Scratch;
use super::{Arguments, Linker, response};
use crate::elf::Elf;
use crate::scan::Linkage;

/// ldmark stands in for gcc's `lto-wrapper` when called with this before its name. A link with another name would cost
/// every gcc link a folder.
const STAND_IN_MARK: &str = "././";
/// The stand-in's first argument says where objects are kept. The real command follows.
const FOLDER_OPTION: &str = "--ldmark-keep-in=";

#[derive(Clone, Copy, PartialEq)]
enum Toolchain {
    Gcc,
    Lld,
    LlvmPlugin,
}

/// How one link keeps its generated objects.
#[derive(Default)]
pub struct Capture {
    toolchain: Option<Toolchain>,
    folder: PathBuf,
    users_cache: Option<PathBuf>,
    bitcode_files: usize,
    is_partial: bool,
}

fn has_section(file: &Elf, prefix: &[u8]) -> bool {
    file.sections().any(|(_, section)| file.section_name(&section).starts_with(prefix))
}

fn is_gcc_wrapper(item: &Item) -> bool {
    item.key == "plugin-opt" && item.path().file_name() == Some("lto-wrapper".as_ref())
}

fn cache_folder(item: &Item) -> Option<&[u8]> {
    item.plugin_option("cache-dir=").or((item.key == "thinlto-cache-dir").then(|| item.bytes()))
}

/// Whether the option writes LTO's objects or caches where a private link must not.
pub fn is_side_output(item: &Item) -> bool {
    let plugin_options = ["cache-dir=", "cache-policy=", "obj-path=", "save-temps", "stats-file=", "opt-remarks-"];
    item.is(&["thinlto-cache-dir", "thinlto-cache-policy", "lto-obj-path", "save-temps"])
        || plugin_options.iter().any(|prefix| item.plugin_option(prefix).is_some())
}

impl Capture {
    /// Edits `arguments` so that the link keeps its objects. A private link, whose inputs are given, may change its
    /// output's symbols.
    pub fn plan(
        arguments: &mut Arguments,
        linker: &Linker,
        scratch: &Scratch,
        private: Option<&Inputs>,
    ) -> Result<Capture> {
        let has_llvm_plugin =
            arguments.items.iter().any(|item| item.key == "plugin" && item.path().ends_with("LLVMgold.so"));
        // Bitcode has to be classified before the link starts, so that is spared the linkers that cannot read it.
        let may_read_bitcode = has_llvm_plugin || !linker.is_named_other_than_lld();
        let named =
            if private.is_none() && may_read_bitcode { Inputs::named_by(arguments, linker) } else { Inputs::default() };
        let inputs = private.unwrap_or(&named);
        let reads_fat_objects = has_llvm_plugin || arguments.has(&["fat-lto-objects"]);
        let has_fat_objects = reads_fat_objects
            && inputs
                .objects
                .iter()
                .any(|input| Elf::parse(input.data).is_ok_and(|file| has_section(&file, b".llvm.lto")));
        let toolchain = match arguments.items.iter().find(|item| is_gcc_wrapper(item)) {
            _ if (!inputs.bitcode.is_empty() || has_fat_objects) && linker.is_lld() => Toolchain::Lld,
            _ if (!inputs.bitcode.is_empty() || has_fat_objects) && has_llvm_plugin => Toolchain::LlvmPlugin,
            // gcc passes its plugin to every link. Standing in costs less than looking for LTO objects first.
            Some(wrapper) if !linker.is_named_lld() => {
                let Ok(folder) = scratch.promise_folder() else { return Ok(Capture::default()) };
                let program = env::current_exe()?;
                let stand_in = program.with_file_name(STAND_IN_MARK).join(program.file_name().unwrap_or_default());
                // The plugin runs the first word that it does not know, with the later ones as arguments.
                let command = [stand_in, with_path(FOLDER_OPTION, &folder).into(), wrapper.path().into()];
                let words = command.map(|word| with_path("-plugin-opt=", &word));
                *arguments = arguments.edited(|item| is_gcc_wrapper(item).then(|| words.to_vec()));
                return Ok(Capture { toolchain: Some(Toolchain::Gcc), folder, ..Capture::default() });
            }
            _ => return Ok(Capture::default()),
        };
        let mut capture = Capture {
            toolchain: Some(toolchain),
            folder: scratch.new_folder()?,
            bitcode_files: inputs.bitcode.len(),
            ..Capture::default()
        };
        let flag = if private.is_some() {
            Some(capture.object_path_flag())
        } else {
            capture.plan_for_llvm(arguments, inputs, has_fat_objects)
        };
        *arguments = arguments.clone().with(flag);
        Ok(capture)
    }

    fn object_path_flag(&self) -> OsString {
        let option = if self.toolchain == Some(Toolchain::Lld) { "--lto-obj-path=" } else { "-plugin-opt=obj-path=" };
        with_path(option, &self.folder.join("lto.o"))
    }

    fn plan_for_llvm(&mut self, arguments: &Arguments, inputs: &Inputs, has_fat_objects: bool) -> Option<OsString> {
        let classified: Option<Vec<_>> =
            inputs.bitcode.iter().map(|(data, linkage)| Some((bitcode::modules(data)?, *linkage))).collect();
        let modules: Vec<_> = classified
            .iter()
            .flatten()
            .flat_map(|(modules, linkage)| modules.iter().map(move |module| (*module, *linkage)))
            .collect();
        let has = |wanted: Module| modules.iter().any(|(module, _)| *module == wanted);
        let has_thin = has(Module::Thin { hashed: true }) || has(Module::Thin { hashed: false });
        self.users_cache = arguments
            .items
            .iter()
            .rev()
            .find_map(cache_folder)
            .filter(|_| has_thin)
            .map(|folder| OsStr::from_bytes(folder).into());
        // A policy may prune this link's own entries before we read them.
        let may_prune = has_thin
            && (arguments.has(&["thinlto-cache-policy"]) || arguments.plugin_option("cache-policy=").is_some());
        let keeps_own = arguments.has(&["lto-obj-path", "reproduce"])
            || ["obj-path=", "save-temps"].iter().any(|prefix| arguments.plugin_option(prefix).is_some());
        self.is_partial = classified.is_none() || has_fat_objects || keeps_own;
        if self.is_partial {
            None
        } else if !has_thin || modules.contains(&(Module::Full, Linkage::Always)) {
            self.is_partial = may_prune && self.users_cache.is_some();
            Some(self.object_path_flag())
        } else {
            self.is_partial = may_prune || has(Module::Full) || has(Module::Thin { hashed: false });
            let option =
                if self.toolchain == Some(Toolchain::Lld) { "--thinlto-cache-dir=" } else { "-plugin-opt=cache-dir=" };
            self.users_cache.is_none().then(|| with_path(option, &self.folder))
        }
    }

    /// Whether some objects may escape, so that a private link has to make them again.
    pub fn is_partial(&self, inputs: &Inputs) -> bool {
        self.is_partial || inputs.bitcode.len() > self.bitcode_files && self.toolchain != Some(Toolchain::Gcc)
    }

    /// Whether the link may make objects, whose marks cannot be known before it runs.
    pub fn may_generate(&self, inputs: &Inputs) -> bool {
        let is_gcc_lto = |input: &crate::scan::Input| {
            Elf::parse_headers(input.data).is_ok_and(|file| has_section(&file, b".gnu.lto_"))
        };
        self.toolchain.is_some_and(|toolchain| toolchain != Toolchain::Gcc || inputs.objects.iter().any(is_gcc_lto))
    }

    /// After the link: `inputs` with the generated objects, if there are any.
    pub fn collect(&self, inputs: &Inputs) -> Option<Inputs> {
        let list = |folder: &Path, linkage| {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
                .map(move |entry| (entry.path(), linkage))
        };
        let toolchain = self.toolchain?;
        let cached = self.users_cache.iter().flat_map(|cache| list(cache, Linkage::IfNeeded));
        let files: Vec<_> = list(&self.folder, Linkage::Always).chain(cached).collect();
        (!files.is_empty()).then(|| {
            let mut inputs = inputs.clone();
            let is_slim_or_fat =
                |file: &Elf| has_section(file, if toolchain == Toolchain::Gcc { b".gnu.lto_" } else { b".llvm.lto" });
            inputs.add_generated(&files, is_slim_or_fat);
            inputs
        })
    }
}

pub fn is_stand_in(called_as: &Path) -> bool {
    let folder = called_as.as_os_str().as_bytes().strip_suffix(called_as.file_name().unwrap_or_default().as_bytes());
    called_as.is_absolute() && folder.is_some_and(|folder| folder.ends_with(STAND_IN_MARK.as_bytes()))
}

/// Runs gcc's `lto-wrapper`, and keeps each object that it names before passing the name on.
pub fn stand_in_for_wrapper(arguments: &[OsString], out: &mut impl Write) -> Result<ExitStatus> {
    let words = response::expand(arguments)?.words;
    let names_folder = |word: &OsString| word.as_bytes().starts_with(FOLDER_OPTION.as_bytes());
    let (before, rest) = words.split_at(words.iter().position(names_folder).unwrap_or(words.len()));
    let [folder, real, after @ ..] = rest else { bail!("cannot find gcc's lto-wrapper") };
    let folder = Path::new(OsStr::from_bytes(&folder.as_bytes()[FOLDER_OPTION.len()..]));
    // A folder of its own keeps this file from being taken for an object.
    let file = folder.join("arguments/all");
    (DirBuilder::new().recursive(true).mode(0o700).create(folder.join("arguments")))
        .and_then(|()| std::fs::write(&file, response::join(&[before, after].concat())))
        .with_context(|| folder.display().to_string())?;
    let mut child = Command::new(real)
        .arg(with_path("@", &file))
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| real.display().to_string())?;
    for (number, line) in child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n')).enumerate()
    {
        let line = line?;
        let (object, kept) = (Path::new(OsStr::from_bytes(&line)), folder.join(format!("{number}.o")));
        if object.is_file() {
            let copy = |_: io::Error| std::fs::copy(object, &kept).map(drop);
            std::fs::hard_link(object, &kept)
                .or_else(copy)
                .with_context(|| format!("cannot keep {}", object.display()))?;
        }
        out.write_all(&[&line[..], b"\n"].concat())?;
    }
    Ok(child.wait()?)
}
