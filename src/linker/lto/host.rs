//! What runs LLVM's link-time optimisation, and how each such host is asked to keep the objects.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::gcc::names_lto_wrapper;
use crate::format::Mapping;
use crate::linker::arguments::{Arguments, with_path};
use crate::linker::dialect::Style;
use crate::linker::identity::Family;
use crate::linker::invocation::Invocation;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Host {
    Lld,
    Plugin,
    /// lld for Windows takes no path for the objects. It saves each beside the output or beside its bitcode.
    WindowsLld {
        is_mingw: bool,
        /// From release 20 on, it can save the objects without every stage before them.
        saves_objects_alone: bool,
    },
    /// lld or ld64.
    Apple,
}

impl Host {
    pub fn of(invocation: &Invocation, arguments: &Arguments) -> Option<Host> {
        let identity = &invocation.identity;
        match (invocation.dialect.style(), identity.family) {
            (Style::Apple, Family::Lld | Family::Ld64) => Some(Host::Apple),
            (Style::Gnu, Family::Lld) => Some(Host::Lld),
            (style, Family::Lld) => Some(Host::WindowsLld {
                is_mingw: style == Style::MinGw,
                saves_objects_alone: identity.lld_release() >= Some(20),
            }),
            _ => loads_llvms_plugin(arguments).then_some(Host::Plugin),
        }
    }

    /// The words that keep every object: in `folder`, where the host allows that.
    pub fn keep_objects(self, folder: &Path) -> Vec<OsString> {
        match self {
            Host::Lld => vec![with_path("--lto-obj-path=", &folder.join("lto.o"))],
            Host::Plugin => vec![with_path("-plugin-opt=obj-path=", &folder.join("lto.o"))],
            Host::WindowsLld { is_mingw, saves_objects_alone } => {
                let prefix = if is_mingw { "--Xlink=" } else { "" };
                let stage = if saves_objects_alone { ":prelink" } else { "" };
                vec![format!("{prefix}/lldsavetemps{stage}").into()]
            }
            Host::Apple => vec!["-object_path_lto".into(), folder.into()],
        }
    }

    /// The words that make `folder` the cache of thin modules.
    pub fn cache_in(self, folder: &Path) -> Vec<OsString> {
        match self {
            Host::Lld | Host::WindowsLld { is_mingw: true, .. } => vec![with_path("--thinlto-cache-dir=", folder)],
            Host::Plugin => vec![with_path("-plugin-opt=cache-dir=", folder)],
            Host::WindowsLld { is_mingw: false, .. } => vec![with_path("/lldltocache:", folder)],
            Host::Apple => vec!["-cache_path_lto".into(), folder.into()],
        }
    }
}

/// Where lld for Windows saves the object that it makes of the full modules.
pub(super) fn saved_beside(output: &Path) -> PathBuf {
    let mut path = output.as_os_str().to_owned();
    path.push(".lto.obj");
    path.into()
}

/// Moves what lld for Windows has saved in the neighbours of `folder` into it, unless the cache there has the same.
pub(super) fn gather_saved_objects(folder: &Path) {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let hash = |file: &Path| Mapping::open(file).ok().map(|bytes| xxh3_128(&bytes));
    let cached: HashSet<_> = entries(folder).map(|file| hash(&file)).collect();
    let neighbours = entries(&folder.with_file_name("")).filter(|neighbour| neighbour != folder);
    for (number, file) in neighbours.flat_map(|neighbour| entries(&neighbour)).enumerate() {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name.contains(".lto.") && name.ends_with(".obj") && !file.is_symlink() {
            if cached.contains(&hash(&file)) {
                let _ = std::fs::remove_file(&file);
                continue;
            }
            let _ = std::fs::rename(&file, folder.join(number.to_string()));
        }
    }
}

fn loads_llvms_plugin(arguments: &Arguments) -> bool {
    // A plugin's options go to the last plugin that was loaded.
    let Some(last) = arguments.items.iter().rposition(|item| item.key == "plugin") else { return false };
    if arguments.items[last..].iter().any(names_lto_wrapper) {
        return false;
    }
    // Its file can have any name, but holds the names of its options. One that cannot be opened is on the library path.
    let path = arguments.items[last].path();
    match Mapping::open(path) {
        Ok(plugin) => memchr::memmem::find(&plugin, b"obj-path").is_some(),
        Err(_) => path.as_os_str().as_bytes().starts_with(b"LLVM"),
    }
}
