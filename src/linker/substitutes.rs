//! Edited copies of input files, which a second link reads in place of the user's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::arguments::{Arguments, INPUT, split_flavor};
use super::dialect::Dialect;
use super::temporary::Scratch;
use crate::format::FileId;
use crate::inputs::{Archive, Input, Inputs, Membership};

#[derive(Default)]
pub struct Substitutes(Vec<(FileId, PathBuf)>);

impl Substitutes {
    /// The copy keeps the file's name, by which `-l` finds it. Returns the copy's identity.
    pub fn add(&mut self, original: FileId, path: &Path, bytes: &[u8], scratch: &Scratch) -> Result<FileId> {
        let copy = scratch.new_folder()?.join(path.file_name().unwrap_or_default());
        std::fs::write(&copy, bytes).with_context(|| copy.display().to_string())?;
        let id = FileId::of(&copy).with_context(|| copy.display().to_string())?;
        self.0.push((original, copy));
        Ok(id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The words of a link that reads the copies, wherever the command line names a file or asks for a library.
    pub fn apply(&self, dialect: &dyn Dialect, arguments: &Arguments) -> Vec<OsString> {
        let copies: HashMap<FileId, &PathBuf> = self.0.iter().map(|(original, copy)| (*original, copy)).collect();
        let words = arguments.edited(|item| {
            if item.key != INPUT || copies.is_empty() {
                return None;
            }
            let copy = copies.get(&FileId::of(&arguments.locate(item.path()))?)?;
            Some(vec![copy.into()])
        });
        let folders: Vec<_> = self.0.iter().map(|(_, copy)| dialect.search_folder(&copy.with_file_name(""))).collect();
        let (flavor, rest) = split_flavor(&words);
        [flavor, &folders, rest].concat()
    }
}

/// A member's header ends just before its data, and starts with its name.
const HEADER_SIZE: usize = 60;
const HEADER_END: &[u8] = b"`\n";
const NAME_SIZE: usize = 16;

/// No map tells two members of an archive apart if they have the same name. This makes copies in which they are
/// numbered. The members in `inputs` then go by their numbers in the linker's map, and keep their names in ours.
pub fn number_duplicate_members(inputs: &mut Inputs, scratch: &Scratch) -> Result<Substitutes> {
    let mut by_archive: HashMap<FileId, Vec<&mut Input>> = HashMap::default();
    for input in &mut inputs.objects {
        if let Some(Membership { archive, offset: Some(_), .. }) = input.member {
            by_archive.entry(archive).or_default().push(input);
        }
    }
    let mut substitutes = Substitutes::default();
    for archive in &inputs.archives {
        if let Some(mut members) = by_archive.remove(&archive.file.id) {
            number_members(archive, &mut members, &mut substitutes, scratch)?;
        }
    }
    Ok(substitutes)
}

fn number_members(
    archive: &Archive,
    members: &mut [&mut Input],
    substitutes: &mut Substitutes,
    scratch: &Scratch,
) -> Result<()> {
    let mut counts: HashMap<&[u8], u32> = HashMap::default();
    for member in members.iter().filter_map(|input| input.member.as_ref()) {
        *counts.entry(member.name).or_default() += 1;
    }
    if counts.len() == members.len() {
        return Ok(());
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
    let copy_id = substitutes.add(archive.file.id, &archive.path, &bytes, scratch)?;
    for (input, numbered) in members.iter_mut().zip(numbered_names) {
        if let Some(member) = &mut input.member {
            let name = numbered.unwrap_or_else(|| member.name.to_vec());
            member.in_numbered_copy = Some((copy_id, name));
        }
    }
    Ok(())
}
