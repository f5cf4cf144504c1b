//! Holds the predicted inputs against the files that the linker says that it read.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::files::InputFiles;
use super::input::{Input, Linkage, Provenance};
use super::list::{Inputs, Machine, NamedFile};
use crate::format::{Binary, FileId, archive, is_bitcode};

/// Corrects `inputs` for a link that made `output`, and returns whether that changed any of them. `opened` is the
/// linker's list, if it gave one.
pub fn confirm<'f>(
    inputs: &mut Inputs<'f>,
    opened: Option<&[PathBuf]>,
    output: &Binary,
    files: &'f InputFiles,
) -> bool {
    let mut has_changed = false;
    if let Some(opened) = opened {
        let mut positions: HashMap<FileId, usize> = HashMap::default();
        for (position, id) in opened.iter().filter_map(|path| files.id_of(path)).enumerate() {
            positions.entry(id).or_insert(position);
        }
        has_changed |= drop_unopened(inputs, &positions);
        inputs.is_order_confirmed = is_in_order(inputs, &positions);
        has_changed |= add_unforeseen(inputs, opened, files);
    }
    // GNU ld and gold open a library for another machine before they pass over it.
    let count = inputs.objects.len();
    let wanted = Machine::of(output.data);
    inputs.objects.retain(|input| Machine::of(input.data).is_none_or(|machine| Some(machine) == wanted));
    has_changed || inputs.objects.len() != count
}

fn drop_unopened(inputs: &mut Inputs, opened: &HashMap<FileId, usize>) -> bool {
    // Of a thin archive, some linkers name the archive and others its members.
    let was_opened = |input: &Input| {
        opened.contains_key(&input.file)
            || input.member.as_ref().is_some_and(|member| opened.contains_key(&member.outermost_archive))
    };
    let count = inputs.objects.len();
    inputs.objects.retain(|input| input.provenance == Provenance::Generated || was_opened(input));
    inputs.bitcode.retain(|bitcode| opened.contains_key(&bitcode.container) || opened.contains_key(&bitcode.file));
    inputs.problems.retain(|(path, _)| FileId::of(path).is_none_or(|id| opened.contains_key(&id)));
    inputs.objects.len() != count
}

/// Whether the objects that are sure to be linked have the same order in the linker's list.
fn is_in_order(inputs: &Inputs, positions: &HashMap<FileId, usize>) -> bool {
    let mut listed = Vec::new();
    for input in &inputs.objects {
        if input.linkage == Linkage::Always && input.provenance == Provenance::Predicted {
            let archive = input.member.as_ref().and_then(|member| positions.get(&member.outermost_archive));
            listed.push(archive.or(positions.get(&input.file)));
        }
    }
    listed.is_sorted()
}

/// Adds the objects among `opened` that have not been looked at, and returns whether there were any.
pub fn add_unforeseen<'f>(inputs: &mut Inputs<'f>, opened: &[PathBuf], files: &'f InputFiles) -> bool {
    let has_generated = inputs.objects.iter().any(|input| input.provenance == Provenance::Generated);
    let mut has_changed = false;
    for path in opened {
        if files.id_of(path).is_some_and(|id| !inputs.examined.insert(id)) || is_device(path) {
            continue;
        }
        let file = match files.open(path) {
            Ok(file) => file,
            // The list includes the objects of link-time optimisation, which are gone by now.
            Err(_) if (has_generated || !inputs.bitcode.is_empty()) && !path.exists() => continue,
            Err(error) => {
                inputs.problems.push((path.clone(), format!("the linker read it, but: {}", error.root_cause())));
                has_changed = true;
                continue;
            }
        };
        let linkage = if archive::is_archive(file.data) {
            Linkage::IfNeeded
        } else if Binary::is_object(file.data) || is_bitcode(file.data) {
            Linkage::Always
        } else {
            // The files that a script names are in the list themselves.
            if !Binary::is_known(file.data) {
                inputs.texts.push(file.data);
            }
            continue;
        };
        let is_a_copy = |input: &Input| input.provenance == Provenance::Generated && input.data == file.data;
        if !(has_generated && inputs.objects.iter().any(is_a_copy)) {
            inputs.add(&[NamedFile { path: path.clone(), file, linkage, provenance: Provenance::Unforeseen }], files);
            has_changed = true;
        }
    }
    has_changed
}

/// `/dev/null` is a common stand-in for an empty script.
fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| std::os::unix::fs::FileTypeExt::is_char_device(&metadata.file_type()))
}
