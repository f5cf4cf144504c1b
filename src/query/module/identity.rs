//! Whether the module that a line names is this file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use object::elf::DT_SONAME;

use super::Module;
use crate::format::{FileId, Image, Mapping};
use crate::map::identity::{build_id_of, code_hash};
use crate::query::Places;
use crate::report::{Frame, ModuleName};

/// A log can name any number of modules.
const MOST_REMEMBERED: usize = 4096;

/// From the least likely to be this file to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Other,
    /// It has this file's name, but another build ID, or its path leads to a different file.
    OtherBuild,
    /// The line names no module.
    Unstated,
    SameName,
    Same,
}

impl Module<'_> {
    pub fn relation_to(&self, frame: &Frame) -> Relation {
        let by_name = match frame.module {
            None => Relation::Unstated,
            Some(ModuleName::File(path)) => self.relation_to_path(path),
            Some(ModuleName::Kernel) if self.is_kernel() => Relation::SameName,
            Some(ModuleName::NoKernelModule) if self.path.extension() != Some("ko".as_ref()) => Relation::Unstated,
            Some(ModuleName::KernelModule(name)) if self.is_kernel_module(name) => Relation::SameName,
            Some(_) => Relation::Other,
        };
        let Some(id) = frame.build_id else { return by_name };
        let own_id = self.build_id();
        if own_id.eq_ignore_ascii_case(id) {
            Relation::Same
        } else if own_id.is_empty() && !self.is_linked() {
            // We read no build ID from an object.
            by_name
        } else if by_name == Relation::Other {
            Relation::Other
        } else {
            Relation::OtherBuild
        }
    }

    pub fn is_linked(&self) -> bool {
        Places::of(&self.map).are_linked()
    }

    /// A kernel is linked in the upper half of the addresses.
    pub(super) fn is_kernel(&self) -> bool {
        self.image().is_some_and(|image| image.loads().any(|segment| segment.address.0 >> 63 == 1))
            || self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"vmlinux"))
    }

    /// The kernel spells `my-shop.ko` as `my_shop`.
    fn is_kernel_module(&self, name: &str) -> bool {
        self.path.file_stem().is_some_and(|stem| stem.to_string_lossy().replace('-', "_") == name.replace('-', "_"))
    }

    fn build_id(&self) -> String {
        self.image().map_or_else(|| self.map.string(self.map.output.build_id).into(), build_id_of)
    }

    fn relation_to_path(&self, path: &str) -> Relation {
        let mut known = self.relations.borrow_mut();
        if let Some(relation) = known.get(path) {
            return *relation;
        }
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        let relation = ModuleName::paths_in(path).map(|path| self.compare_with(path)).max().unwrap_or(Relation::Other);
        known.insert(path.into(), relation);
        relation
    }

    fn compare_with(&self, path: &Path) -> Relation {
        let has_our_name = path.file_name().is_some_and(|name| self.names().iter().any(|own| own == name));
        let by_name = if has_our_name { Relation::SameName } else { Relation::Other };
        // A name with no folder was found through `PATH`, or is all that the tool kept.
        if !path.as_os_str().as_bytes().contains(&b'/') {
            return by_name;
        }
        match self.is_same_build(path) {
            Some(true) => Relation::Same,
            // The report may be from another machine, whose files are here under a folder of their own.
            Some(false) if has_our_name && !self.has_path_ending_in(path) => Relation::OtherBuild,
            Some(false) | None => by_name,
        }
    }

    /// `None` if there is no linked file at `path`.
    fn is_same_build(&self, path: &Path) -> Option<bool> {
        let id = FileId::of(path)?;
        if self.file.as_ref().is_some_and(|file| FileId::of(file.path) == Some(id)) {
            return Some(true);
        }
        let contents = Mapping::open(path).ok()?;
        let other = Image::parse(&contents).ok()?;
        if build_id_of(&other) != self.build_id() {
            return Some(false);
        }
        // A build ID can be absent, or be a constant that the user chose.
        Some(match self.image() {
            Some(image) if image.is_debug_file() => other.build_id().is_some(),
            Some(image) => code_hash(image) == code_hash(&other),
            None => self.map.bytes(self.map.output.code_hash) == code_hash(&other).as_bytes(),
        })
    }

    fn has_path_ending_in(&self, path: &Path) -> bool {
        let tail: PathBuf = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        std::path::absolute(&self.path).is_ok_and(|own| own.ends_with(tail))
    }

    /// The last parts of the paths by which a process may have known the file.
    fn names(&self) -> Vec<std::ffi::OsString> {
        let mut paths = vec![self.path.clone()];
        paths.extend(self.path.canonicalize());
        match &self.file {
            Some(file) => {
                paths.push(file.path.to_owned());
                paths.extend(soname(&file.image).map(|name| OsStr::from_bytes(name).into()));
                if file.image.is_debug_file() {
                    paths.push(file.path.with_extension(""));
                }
            }
            // A shuffled copy's map has the path of the original.
            None if self.map.is_of_a_copy() => {}
            None => paths.push(OsStr::from_bytes(self.map.bytes(self.map.output.path)).into()),
        }
        paths.iter().filter_map(|path| path.file_name()).map(OsStr::to_owned).collect()
    }
}

fn soname<'a>(image: &Image<'a>) -> Option<&'a [u8]> {
    let file = &image.file;
    let contents = |name: &[u8]| file.contents(file.sections_named(name).next()?.0).ok();
    let size = file.pointer_size();
    let mut entries = contents(b".dynamic")?.chunks_exact(2 * usize::from(size));
    let entry = entries.find(|entry| file.number(entry, 0, size) == Some(DT_SONAME.0 as u64))?;
    let name = contents(b".dynstr")?.get(usize::try_from(file.number(entry, size.into(), size)?).ok()?..)?;
    name.split(|byte| *byte == 0).next()
}
