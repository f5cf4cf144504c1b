//! gcc's link-time optimisation. Its plugin runs `lto-wrapper` on the objects that it claimed, and links the files that
//! `lto-wrapper` prints. ldmark stands in for `lto-wrapper`: it runs the real one, and keeps each file.

use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use foldhash::HashSet;

use crate::format::FileId;
use crate::inputs::Inputs;
use crate::inputs::Linkage;
use crate::linker::arguments::{Arguments, Item, with_path};
use crate::linker::identity::{Family, Identity};
use crate::linker::response;
use crate::linker::temporary::Scratch;

/// ldmark stands in when it is called with this before its name. A link to it with another name would cost every gcc
/// link a folder.
const STAND_IN_MARK: &str = "././";
/// The stand-in's first argument says where objects are kept. The real command follows.
const FOLDER_OPTION: &str = "--ldmark-keep-in=";
/// In that folder: the arguments of `lto-wrapper`, and a file that says that every object was kept.
const ARGUMENTS_FILE: &str = "arguments";
const DONE_FILE: &str = "done";

pub(super) struct GccCapture {
    /// The stand-in makes it, if it runs.
    folder: PathBuf,
}

pub(super) fn names_lto_wrapper(item: &Item) -> bool {
    item.key == "plugin-opt"
        && (item.bytes().ends_with(b"lto-wrapper") || item.value == std::env::var_os("COLLECT_LTO_WRAPPER"))
}

impl GccCapture {
    /// gcc passes its plugin to every link. Standing in costs less than looking for LTO objects first.
    pub fn plan(identity: &Identity, arguments: &Arguments, scratch: &Scratch) -> Option<GccCapture> {
        // lld runs no plugin. It lets gcc's own options for one pass, and refuses others.
        let hands_options_on = !matches!(identity.family, Family::Lld | Family::Unknown);
        if !hands_options_on || !arguments.items.iter().any(names_lto_wrapper) {
            return None;
        }
        Some(GccCapture { folder: scratch.promise_folder().ok()? })
    }

    pub fn with_stand_in(&self, arguments: &Arguments) -> Result<Vec<OsString>> {
        let program = std::env::current_exe()?;
        let stand_in = program.with_file_name(STAND_IN_MARK).join(program.file_name().unwrap_or_default());
        let folder_option = with_path(FOLDER_OPTION, &self.folder);
        Ok(arguments.edited(|item| {
            if !names_lto_wrapper(item) {
                return None;
            }
            // The plugin runs the first word that it does not know, with the later ones as arguments.
            let command = [&stand_in, Path::new(&folder_option), item.path()];
            Some(command.map(|word| with_path("-plugin-opt=", word)).into())
        }))
    }

    pub fn generated(&self) -> Vec<(PathBuf, Linkage)> {
        let mut objects = Vec::new();
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().as_bytes().ends_with(b".o") {
                objects.push((entry.path(), Linkage::Always));
            }
        }
        objects
    }

    /// Drops the objects that the plugin claimed, whose own code was not linked. Returns whether all of the code that
    /// replaces them was kept.
    pub fn finish(&self, inputs: &mut Inputs) -> bool {
        if !self.folder.exists() {
            return true;
        }
        let arguments = std::fs::read(self.folder.join(ARGUMENTS_FILE)).unwrap_or_default();
        let claimed: HashSet<_> = response::split(&arguments).iter().filter_map(|word| claimed_file(word)).collect();
        inputs.objects.retain(|input| {
            let offset = input.member.as_ref().and_then(|member| member.offset);
            !claimed.contains(&(input.file, offset))
        });
        self.folder.join(DONE_FILE).exists()
    }
}

/// The file that an argument of `lto-wrapper` names, with the offset of a member: `x.o` or `libx.a@0x44`.
fn claimed_file(word: &OsStr) -> Option<(FileId, Option<usize>)> {
    let bytes = word.as_bytes();
    let Some(at) = memchr::memmem::rfind(bytes, b"@0x") else { return Some((FileId::of(word.as_ref())?, None)) };
    let offset = usize::from_str_radix(str::from_utf8(&bytes[at + 3..]).ok()?, 16).ok()?;
    Some((FileId::of(OsStr::from_bytes(&bytes[..at]).as_ref())?, Some(offset)))
}

pub fn is_stand_in(called_as: &Path) -> bool {
    let name = called_as.file_name().unwrap_or_default();
    let folder = called_as.as_os_str().as_bytes().strip_suffix(name.as_bytes()).unwrap_or_default();
    called_as.is_absolute() && folder.ends_with(STAND_IN_MARK.as_bytes())
}

/// Runs gcc's `lto-wrapper`, and keeps each object that it names before passing the name on. Failing to keep one does
/// not fail the link.
pub fn stand_in_for_wrapper(arguments: &[OsString], out: &mut impl Write) -> Result<ExitStatus> {
    let mut words = response::expand(arguments)?.words;
    let position = words.iter().position(|word| word.as_bytes().starts_with(FOLDER_OPTION.as_bytes()));
    let Some(position) = position.filter(|position| position + 1 < words.len()) else {
        bail!("cannot find gcc's lto-wrapper");
    };
    let folder_option = words.remove(position);
    let real_wrapper = words.remove(position);
    let folder = Path::new(OsStr::from_bytes(&folder_option.as_bytes()[FOLDER_OPTION.len()..]));

    let mut command = Command::new(&real_wrapper);
    let mut has_kept_all = save_arguments(folder, &words).is_ok();
    if has_kept_all {
        command.arg(with_path("@", &folder.join(ARGUMENTS_FILE)));
    } else {
        command.args(words);
    }
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| real_wrapper.display().to_string())?;
    let printed = child.stdout.take().context("lto-wrapper has no output")?;
    for (number, line) in BufReader::new(printed).split(b'\n').enumerate() {
        let line = line?;
        let object = Path::new(OsStr::from_bytes(&line));
        if object.is_file() {
            let kept = folder.join(format!("{number}.o"));
            has_kept_all &= std::fs::hard_link(object, &kept).is_ok() || std::fs::copy(object, &kept).is_ok();
        }
        out.write_all(&[&line[..], b"\n"].concat())?;
    }
    if has_kept_all {
        let _ = std::fs::write(folder.join(DONE_FILE), "");
    }
    Ok(child.wait()?)
}

fn save_arguments(folder: &Path, words: &[OsString]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    std::fs::write(folder.join(ARGUMENTS_FILE), response::join(words))
}
