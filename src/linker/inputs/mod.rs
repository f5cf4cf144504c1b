//! Every object that the linker may read: a superset, since only the output shows which archive members it took.

pub mod kept;
mod names;
mod namesakes;
mod search;

use std::path::PathBuf;

use anyhow::Result;
use object::elf;
use rayon::prelude::*;

use self::kept::keep;
pub use self::names::tidy;
use self::search::{Found, Search};
use super::{Arguments, Linker};
use crate::elf::archive::{self, Contents};
use crate::elf::{Elf, FileId, is_bitcode};
use crate::scan::{Input, Linkage};

#[derive(Clone, Default)]
pub struct Inputs {
    /// In command-line order.
    pub objects: Vec<Input<'static>>,
    pub bitcode: Vec<(&'static [u8], Linkage)>,
    archives: Vec<(PathBuf, FileId, &'static [u8])>,
    /// Why the list may be incomplete.
    pub problems: Vec<String>,
    /// A script among the inputs has a `SECTIONS` command.
    pub has_layout_script: bool,
    /// The symbols that `--defsym` and scripts set.
    pub assigned: Vec<Vec<u8>>,
}

impl Inputs {
    pub fn gather(arguments: &Arguments, linker: &Linker) -> Inputs {
        Inputs::find(arguments, linker, linker.is_named_lld() && !arguments.has(&["no-dependent-libraries"]))
    }

    /// Without the libraries that objects ask for, which takes reading each object's section headers.
    pub fn named_by(arguments: &Arguments, linker: &Linker) -> Inputs {
        Inputs::find(arguments, linker, false)
    }

    fn find(arguments: &Arguments, linker: &Linker, follows_dependencies: bool) -> Inputs {
        // This is a link's first parallel step. As one of the pool, the main thread never waits for another to wake.
        let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
        let (mut search, mut inputs) = (Search::new(arguments, linker), Inputs::default());
        while !search.found.is_empty() {
            let first_new = inputs.objects.len();
            let found = std::mem::take(&mut search.found);
            for (file, contents) in found.iter().zip(found.par_iter().map(contents).collect::<Vec<_>>()) {
                inputs.archives.extend(archive::is_archive(file.data).then(|| (file.path.clone(), file.id, file.data)));
                match contents {
                    Ok(contents) => contents.into_iter().for_each(|input| inputs.add(input)),
                    Err(error) => inputs.problems.push(format!("{}: {error:#}", file.path.display())),
                }
            }
            if follows_dependencies {
                let libraries: Vec<_> =
                    inputs.objects[first_new..].par_iter().flat_map_iter(dependent_libraries).collect();
                libraries.into_iter().for_each(|name| search.add_dependency(name));
            }
        }
        inputs.problems.append(&mut search.problems);
        (inputs.has_layout_script, inputs.assigned) = (search.has_layout_script, search.assigned);
        inputs
    }

    fn add(&mut self, input: Input<'static>) {
        if is_bitcode(input.data) {
            self.bitcode.push((input.data, input.linkage));
        } else if matches!(Elf::identify(input.data), Some((elf::ET_REL, _))) {
            self.objects.push(input);
        }
    }

    /// Adds the objects that link-time optimisation made, and drops the fat objects whose code they replace.
    pub fn add_generated(&mut self, files: &[(PathBuf, Linkage)], is_replaced: impl Fn(&Elf) -> bool) {
        self.objects.retain(|input| !Elf::parse(input.data).is_ok_and(|file| is_replaced(&file)));
        // Another link may prune a shared cache at any time.
        let readable = files.iter().filter_map(|(path, linkage)| Some((keep(path).ok()?, *linkage)));
        let mut generated: Vec<_> = (readable.filter(|((data, _), _)| Elf::is_elf(data)))
            .map(|((data, file), linkage)| Input {
                name: names::after_source(data),
                data,
                file,
                member: None,
                linkage,
                generated: true,
            })
            .collect();
        generated.sort_by(|left, right| (&left.name, left.data).cmp(&(&right.name, right.data)));
        self.objects.append(&mut generated);
    }
}

/// The file itself, or its members.
fn contents(found: &Found) -> Result<Vec<Input<'static>>> {
    let Found { ref path, data, id, linkage } = *found;
    let input = |name, data, file, member| Input { name, data, file, member, linkage, generated: false };
    if !archive::is_archive(data) {
        return Ok(vec![input(names::of_object(path, data), data, id, None)]);
    }
    let archive_name = names::of_archive(path);
    let member = |member: archive::Member| {
        let (data, file) = match &member.contents {
            Contents::Inside(range) => (&data[range.clone()], id),
            Contents::Outside(path) => keep(path)?,
        };
        let name = [&archive_name[..], b"(", &member.name, b")"].concat();
        Ok(input(name, data, file, Some((id, &*member.name.leak()))))
    };
    archive::members(path, data)?.into_iter().map(member).collect()
}

/// The libraries in an object's `.deplibs` section, which lld loads.
fn dependent_libraries(input: &Input<'static>) -> Vec<&'static [u8]> {
    let Ok(file) = Elf::parse_headers(input.data) else { return Vec::new() };
    let lists = file.sections().filter(|(_, section)| section.kind == elf::SHT_LLVM_DEPENDENT_LIBRARIES);
    let names = lists.flat_map(|(index, _)| file.contents(index).unwrap_or_default().split(|byte| *byte == 0));
    names.filter(|name| !name.is_empty()).collect()
}
