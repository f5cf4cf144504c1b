//! Edited copies of input files, which a second link reads in place of the user's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::arguments::{Arguments, INPUT, split_flavor, with_path};
use super::dialect::Dialect;
use super::temporary::Scratch;
use crate::format::FileId;
use crate::inputs::{Input, Inputs, Membership, ShortName};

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

    /// The same file under another `name`, in a folder of its own.
    pub fn add_link(&mut self, original: FileId, path: &Path, name: &OsStr, scratch: &Scratch) -> Result<PathBuf> {
        let link = scratch.new_folder()?.join(name);
        std::os::unix::fs::symlink(std::path::absolute(path)?, &link).with_context(|| link.display().to_string())?;
        self.0.push((original, link.clone()));
        Ok(link)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The words of a link that reads the copies, wherever the command line names a file or asks for a library.
    pub fn apply(&self, dialect: &dyn Dialect, arguments: &Arguments) -> Vec<OsString> {
        let copies: HashMap<FileId, &PathBuf> = self.0.iter().map(|(original, copy)| (*original, copy)).collect();
        let words = arguments.edited(|item| {
            if !item.is(&[INPUT, "wholearchive", "defaultlib", "force_load", "load_hidden"]) || copies.is_empty() {
                return None;
            }
            let copy = copies.get(&FileId::of(&arguments.locate(item.path()))?)?;
            let mut words = arguments.words[item.words.clone()].to_vec();
            let last = words.pop()?;
            let option = last.as_encoded_bytes().strip_suffix(item.bytes())?;
            words.push(with_path(str::from_utf8(option).ok()?, copy));
            Some(words)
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
/// numbered. If the map `shortens_names`, the same goes for members of like-named archives, and for plain objects. The
/// `inputs` then go by their numbers in the linker's map, and keep their names in ours.
pub fn number_duplicates(inputs: &mut Inputs, shortens_names: bool, scratch: &Scratch) -> Result<Substitutes> {
    let names: Vec<_> = inputs.objects.iter().map(|input| name_in_map(input, shortens_names)).collect();
    let mut counts: HashMap<_, u32> = HashMap::default();
    // lld for Apple's systems credits the code that it compiles to the bitcode's member.
    let compiled: Vec<_> =
        inputs.bitcode.iter().filter_map(|file| Some(NameInMap::Whole(file.container, file.member_name?))).collect();
    for name in names.iter().chain(&compiled) {
        *counts.entry(name).or_default() += 1;
    }
    let is_duplicate: Vec<bool> = names.iter().map(|name| counts[name] > 1).collect();

    let mut substitutes = Substitutes::default();
    let mut by_archive: HashMap<FileId, Vec<(Option<String>, &mut Membership)>> = HashMap::default();
    for (position, input) in inputs.objects.iter_mut().enumerate() {
        let new_name = is_duplicate[position].then(|| format!("{position:x}mk.o"));
        match (&mut input.member, new_name) {
            (Some(member), new_name) if member.offset.is_some() => {
                by_archive.entry(member.archive).or_default().push((new_name, member));
            }
            (None, Some(new_name)) if shortens_names => {
                input.path = substitutes.add_link(input.file, &input.path, new_name.as_ref(), scratch)?.into();
            }
            _ => {}
        }
    }
    for archive in &inputs.archives {
        if let Some(mut members) = by_archive.remove(&archive.file.id)
            && members.iter().any(|(new_name, _)| new_name.is_some())
        {
            let mut bytes = archive.file.data.to_vec();
            for (new_name, member) in &mut members {
                new_name.take_if(|name| !rename(&mut bytes, member, name));
            }
            let copy = substitutes.add(archive.file.id, &archive.path, &bytes, scratch)?;
            for (new_name, member) in members {
                member.in_numbered_copy = Some((copy, new_name.map_or(member.name.to_vec(), String::into_bytes)));
            }
        }
    }
    Ok(substitutes)
}

#[derive(PartialEq, Eq, Hash)]
enum NameInMap<'i> {
    Short(ShortName<'i>),
    Whole(FileId, &'i [u8]),
}

fn name_in_map<'i>(input: &'i Input, shortens_names: bool) -> NameInMap<'i> {
    match &input.member {
        _ if shortens_names => NameInMap::Short(input.short_name()),
        Some(member) => NameInMap::Whole(member.archive, member.name),
        None => NameInMap::Whole(input.file, b""),
    }
}

/// Returns whether the member has room for the new name.
fn rename(archive: &mut [u8], member: &Membership, name: &str) -> bool {
    let before_data = &mut archive[..member.offset.unwrap_or(0)];
    let Some(header_start) = memchr::memmem::rfind(before_data, HEADER_END)
        .and_then(|end| (end + HEADER_END.len()).checked_sub(HEADER_SIZE))
    else {
        return false;
    };
    let (header, long_name) = before_data[header_start..].split_at_mut(HEADER_SIZE);
    // In a BSD archive, a long name lies between the header and the data, and no name ends in a slash.
    if long_name.is_empty() {
        let end = if header[..NAME_SIZE].contains(&b'/') { "/" } else { "" };
        header[..NAME_SIZE].copy_from_slice(format!("{:NAME_SIZE$}", format!("{name}{end}")).as_bytes());
    } else if long_name.len() >= name.len() {
        long_name.fill(0);
        long_name[..name.len()].copy_from_slice(name.as_bytes());
    }
    long_name.is_empty() || long_name.len() >= name.len()
}
