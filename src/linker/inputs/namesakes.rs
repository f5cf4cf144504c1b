//! No map tells two members of an archive apart if they have the same name. A private link can, by reading a copy of
//! the archive in which they are numbered.

use std::ffi::OsString;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::Inputs;
use crate::elf::FileId;
use crate::linker::Arguments;
use crate::linker::arguments::with_path;
use crate::linker::process::Scratch;

/// A member's header ends just before its data, and starts with its name.
const HEADER_SIZE: usize = 60;
const NAME_SIZE: usize = 16;

impl Inputs {
    /// Returns the arguments that read the copies. The inputs then answer to the names in those, and keep their own.
    pub fn number_namesakes(&mut self, arguments: Arguments, scratch: &Scratch) -> Result<Arguments> {
        let mut counts: HashMap<_, u32> = HashMap::default();
        self.objects.iter().filter_map(|input| input.member).for_each(|member| *counts.entry(member).or_default() += 1);
        let (mut copies, mut folders) = (HashMap::default(), Vec::<OsString>::new());
        for (path, id, data) in &self.archives {
            let is_inside = |input: &&mut crate::scan::Input| input.file == *id && input.member.is_some();
            let mut members: Vec<_> = self.objects.iter_mut().filter(is_inside).collect();
            let header = |member: &[u8]| {
                (member.as_ptr().addr() - data.as_ptr().addr())
                    .checked_sub(HEADER_SIZE)
                    .filter(|at| data[at + HEADER_SIZE - 2..].starts_with(b"`\n"))
            };
            let has_namesake = |member: Option<_>| member.is_some_and(|member| counts[&member] > 1);
            if !members.iter().any(|input| has_namesake(input.member) && header(input.data).is_some()) {
                continue;
            }
            let (mut bytes, mut names) = (data.to_vec(), Vec::new());
            for (number, input) in members.iter().enumerate() {
                let at = header(input.data).filter(|_| has_namesake(input.member));
                names.push(at.map(|at| {
                    let name = format!("ld{number}mark.o");
                    bytes[at..at + NAME_SIZE]
                        .copy_from_slice(&format!("{:NAME_SIZE$}", name.clone() + "/").as_bytes()[..NAME_SIZE]);
                    name.leak().as_bytes()
                }));
            }
            let copy = scratch.new_folder()?.join(path.file_name().unwrap_or_default());
            std::fs::write(&copy, bytes).with_context(|| copy.display().to_string())?;
            let copy_id = FileId::of(&copy).with_context(|| copy.display().to_string())?;
            for (input, name) in members.iter_mut().zip(names) {
                (input.file, input.member) = (copy_id, input.member.map(|(_, own)| (copy_id, name.unwrap_or(own))));
            }
            folders.extend(copy.parent().map(|folder| with_path("-L", folder)));
            copies.insert(*id, copy);
        }
        let copy_of = |item: &crate::linker::arguments::Item| {
            copies.get(&FileId::of(item.path()).filter(|_| item.key.is_empty())?)
        };
        let mut words =
            arguments.edited(|item| (!copies.is_empty()).then(|| copy_of(item))?.map(|copy| vec![copy.into()])).words;
        let first = if words.first().is_some_and(|word| word == "-flavor") { 2 } else { 0 };
        words.splice(first..first, folders);
        Ok(Arguments::parse(words))
    }
}
