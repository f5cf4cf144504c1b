//! Adding an object with room for the table to a link.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::script::Effects;
use crate::format::{Binary, Image, Mapping, Section};
use crate::inputs::Inputs;
use crate::linker::arguments::{Arguments, INPUT, Item, with_path};
use crate::linker::identity::Family;
use crate::linker::invocation::Invocation;

pub(super) fn add(
    invocation: &Invocation,
    inputs: &Inputs,
    first: &Image,
    object: &Path,
    keep_file: &dyn Fn(&str, &[u8]) -> Result<PathBuf>,
) -> Result<Vec<OsString>> {
    // The user's list of dependencies must not name our object.
    let arguments = invocation.parse(invocation.arguments.without(|item| item.is(&["dependency-file", "reproduce"])));
    let mut words = arguments.words.clone();
    words.insert(place_for_an_object(&arguments), object.into());
    if invocation.identity.family == Family::Lld
        && let Some(script) = script_to_follow_the_code(&Effects::of(&arguments, inputs), first)
    {
        words.push(with_path("--script=", &keep_file(".ld", &script)?));
    }
    Ok(words)
}

/// lld puts a section that the user's script does not name after one like it. Where there is none, and no memory
/// region to keep to, it goes before the code, and takes the address that the script meant for that.
fn script_to_follow_the_code(scripts: &Effects, image: &Image) -> Option<Vec<u8>> {
    let is_constant_data =
        |section: &Section| section.has_program_bytes() && !section.is_code() && !section.is_writable();
    if !scripts.has_layout || scripts.has_regions || image.loaded.iter().any(|(_, section)| is_constant_data(section)) {
        return None;
    }
    let (_, code) = image.code_sections().last()?;
    let name = image.file.section_name(code);
    Some([b"SECTIONS { ldmark_table : { KEEP(*(ldmark_table)) } } INSERT AFTER ", name, b";"].concat())
}

/// The position among the words at which one more object is read as an object, and linked for certain. Options and
/// scripts can switch to raw data or to optional objects, so that is right after the first plain object. Going before
/// it would change the file from which some linkers take the program's flags.
fn place_for_an_object(arguments: &Arguments) -> usize {
    let is_object = |item: &Item| {
        let file = Mapping::open(&arguments.locate(item.path()));
        file.is_ok_and(|file| Binary::is_object(&file))
    };
    match arguments.items.iter().find(|item| item.is(&[INPUT, "library", "format", "start-lib"])) {
        Some(first) if first.key == INPUT && is_object(first) => first.words.end,
        Some(first) => first.words.start,
        None => arguments.words.len(),
    }
}
