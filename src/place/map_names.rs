//! Turns a map's unescaped, ambiguous names into the sections that they could mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;

use super::linker_map::{ObjectName, SectionKey, SectionName};
use crate::format::{FileId, SectionIndex};
use crate::inputs::{Index, ObjectIndex, Provenance, SectionId};

/// What one name could mean.
#[derive(Clone)]
pub(super) struct Meanings {
    /// Sorted.
    pub sections: Rc<[SectionId]>,
    /// Otherwise it is the linker's own, an object of link-time optimisation, or an input that we missed.
    pub is_known_file: bool,
    pub only_object: Option<ObjectIndex>,
    pub has_unindexed_object: bool,
}

pub(super) struct MapNames<'i, 'm> {
    index: &'i Index<'i>,
    by_file: HashMap<FileId, Vec<ObjectIndex>>,
    /// By archive, and the last part of the member's name.
    by_member: HashMap<(FileId, &'i [u8]), Vec<ObjectIndex>>,
    by_member_offset: HashMap<(FileId, usize), Vec<ObjectIndex>>,
    generated: Rc<[ObjectIndex]>,
    // A map repeats its names, and thousands of sections can share one. So every answer is kept.
    origins: HashMap<ObjectName<'m>, Option<Rc<[ObjectIndex]>>>,
    sections: HashMap<ObjectIndex, HashMap<&'i [u8], Vec<SectionIndex>>>,
    meanings: HashMap<(Option<ObjectName<'m>>, SectionKey<'m>), Meanings>,
}

fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl<'i, 'm> MapNames<'i, 'm> {
    pub fn new(index: &'i Index<'i>) -> Self {
        let mut by_file: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_member: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_member_offset: HashMap<_, Vec<_>> = HashMap::default();
        let mut generated = Vec::new();
        for (position, input) in index.inputs.iter().enumerate() {
            let object = ObjectIndex::new(position);
            if input.provenance == Provenance::Generated {
                generated.push(object);
                continue;
            }
            let Some(member) = &input.member else {
                by_file.entry(input.file).or_default().push(object);
                continue;
            };
            let mut spellings = vec![(member.archive, member.name)];
            if member.outermost_archive != member.archive {
                spellings.push((member.outermost_archive, member.name));
            }
            if let Some((copy, name)) = &member.in_numbered_copy {
                spellings.push((*copy, name));
            }
            for (archive, name) in spellings {
                by_member.entry((archive, base_name(name))).or_default().push(object);
                if let Some(offset) = member.offset {
                    by_member_offset.entry((archive, offset)).or_default().push(object);
                }
            }
            // GNU ld prints a thin archive's member as the file that it is.
            if member.offset.is_none() {
                by_file.entry(input.file).or_default().push(object);
            }
        }
        MapNames {
            index,
            by_file,
            by_member,
            by_member_offset,
            generated: generated.into(),
            origins: HashMap::default(),
            sections: HashMap::default(),
            meanings: HashMap::default(),
        }
    }

    pub fn resolve(&mut self, name: SectionName<'m>) -> Meanings {
        if !self.origins.contains_key(&name.origin) {
            let objects = self.objects_of(name.origin);
            self.origins.insert(name.origin, objects.map(Rc::from));
        }
        let known = self.origins[&name.origin].clone();
        // The linker's names for generated objects are not ours, so any unknown file could be any of them.
        let key = (known.as_ref().map(|_| name.origin), name.section);
        if let Some(meanings) = self.meanings.get(&key) {
            return meanings.clone();
        }
        let objects = known.clone().unwrap_or_else(|| self.generated.clone());
        let mut sections = Vec::new();
        for &object in objects.iter() {
            sections.extend(
                self.sections_of(object, name.section).into_iter().map(|section| SectionId { object, section }),
            );
        }
        let meanings = Meanings {
            sections: sections.into(),
            is_known_file: known.is_some(),
            only_object: match known.as_deref() {
                Some(&[only]) => Some(only),
                _ => None,
            },
            has_unindexed_object: objects.iter().any(|object| self.index.object(*object).is_none()),
        };
        self.meanings.insert(key, meanings.clone());
        meanings
    }

    /// Linkers spell paths their own ways, so files are compared by identity.
    fn objects_of(&self, origin: ObjectName) -> Option<Vec<ObjectIndex>> {
        match origin {
            ObjectName::Member { archive, offset } => {
                self.by_member_offset.get(&(FileId::of(as_path(archive))?, offset)).cloned()
            }
            ObjectName::Printed(text) => {
                // Any `(` may start a member's name.
                let mut members = memchr::memchr_iter(b'(', text).filter_map(|open| {
                    self.members_named(as_path(&text[..open]), text[open + 1..].strip_suffix(b")")?)
                });
                members.next().or_else(|| self.by_file.get(&FileId::of(as_path(text))?).cloned())
            }
        }
    }

    fn members_named(&self, archive: &Path, name: &[u8]) -> Option<Vec<ObjectIndex>> {
        let same_base_name = self.by_member.get(&(FileId::of(archive)?, base_name(name)))?;
        // lld prints a thin archive's member relative to the archive, and the others relative to the working folder.
        let files = [FileId::of(&archive.with_file_name("").join(as_path(name))), FileId::of(as_path(name))];
        let mut exact = same_base_name.clone();
        exact.retain(|object| {
            let input = self.index.input(*object);
            files.contains(&Some(input.file)) || input.member.as_ref().is_some_and(|member| member.name == name)
        });
        Some(if exact.is_empty() { same_base_name.clone() } else { exact })
    }

    fn sections_of(&mut self, object: ObjectIndex, selector: SectionKey) -> Vec<SectionIndex> {
        let Some(indexed) = self.index.object(object) else { return Vec::new() };
        let file = &indexed.object.file;
        match selector {
            SectionKey::Index(section) if file.section(section).is_some_and(|header| header.is_loaded()) => {
                vec![section]
            }
            SectionKey::Index(_) => Vec::new(),
            SectionKey::Name(name) => {
                let by_name = self.sections.entry(object).or_insert_with(|| {
                    let mut by_name: HashMap<_, Vec<_>> = HashMap::default();
                    for (section, header) in file.sections().filter(|(_, header)| header.is_loaded()) {
                        by_name.entry(file.section_name(&header)).or_default().push(section);
                    }
                    by_name
                });
                by_name.get(name).cloned().unwrap_or_default()
            }
        }
    }
}
