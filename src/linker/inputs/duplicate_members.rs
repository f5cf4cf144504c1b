//! No map tells two members of an archive apart if they have the same name. A private link can, by reading a copy of
//! the archive in which they are numbered.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::list::{Archive, Inputs};
use crate::format::FileId;
use crate::inputs::{Input, Membership};
use crate::linker::arguments::{Arguments, INPUT, split_flavor, with_path};
use crate::linker::temporary::Scratch;

/// A member's header ends just before its data, and starts with its name.
const HEADER_SIZE: usize = 60;
const HEADER_END: &[u8] = b"`\n";
const NAME_SIZE: usize = 16;

/// Returns the words of a link that reads the copies. The members in `inputs` then go by their numbers as far as the
/// linker's map is concerned, and keep their names for our own.
pub fn number_duplicate_members(
    inputs: &mut Inputs,
    arguments: &Arguments,
    scratch: &Scratch,
) -> Result<Vec<OsString>> {
    let mut by_archive: HashMap<FileId, Vec<&mut Input>> = HashMap::default();
    for input in &mut inputs.objects {
        if let Some(Membership { archive, offset: Some(_), .. }) = input.member {
            by_archive.entry(archive).or_default().push(input);
        }
    }
    let mut copies: HashMap<FileId, PathBuf> = HashMap::default();
    let mut search_flags = Vec::new();
    for archive in &inputs.archives {
        let Some(mut members) = by_archive.remove(&archive.file.id) else { continue };
        if let Some(copy) = write_numbered_copy(archive, &mut members, scratch)? {
            search_flags.push(with_path("-L", &copy.with_file_name("")));
            copies.insert(archive.file.id, copy);
        }
    }
    let words = arguments.edited(|item| {
        if item.key != INPUT || copies.is_empty() {
            return None;
        }
        let copy = copies.get(&FileId::of(&arguments.locate(item.path()))?)?;
        Some(vec![copy.into()])
    });
    let (flavor, rest) = split_flavor(&words);
    Ok([flavor, &search_flags, rest].concat())
}

/// `None` if no two members share a name.
fn write_numbered_copy(archive: &Archive, members: &mut [&mut Input], scratch: &Scratch) -> Result<Option<PathBuf>> {
    let mut counts: HashMap<&[u8], u32> = HashMap::default();
    for member in members.iter().filter_map(|input| input.member.as_ref()) {
        *counts.entry(member.name).or_default() += 1;
    }
    if counts.len() == members.len() {
        return Ok(None);
    }
    let mut bytes = archive.file.data.to_vec();
    let mut numbered_names = Vec::new();
    for (number, member) in members.iter().filter_map(|input| input.member.as_ref()).enumerate() {
        let mut numbered = None;
        // In a BSD archive, a long name lies between the header and the data.
        if let Some(data_start) = member.offset
            && counts[member.name] > 1
            && bytes[..data_start].ends_with(HEADER_END)
        {
            let name = format!("ld{number:x}mk.o");
            let field = format!("{:NAME_SIZE$}", format!("{name}/"));
            bytes[data_start - HEADER_SIZE..][..NAME_SIZE].copy_from_slice(field.as_bytes());
            numbered = Some(name.into_bytes());
        }
        numbered_names.push(numbered);
    }
    let copy = scratch.new_folder()?.join(archive.path.file_name().unwrap_or_default());
    std::fs::write(&copy, bytes).with_context(|| copy.display().to_string())?;
    let copy_id = FileId::of(&copy).with_context(|| copy.display().to_string())?;
    for (input, numbered) in members.iter_mut().zip(numbered_names) {
        if let Some(member) = &mut input.member {
            let name = numbered.unwrap_or_else(|| member.name.to_vec());
            member.in_numbered_copy = Some((copy_id, name));
        }
    }
    Ok(Some(copy))
}
