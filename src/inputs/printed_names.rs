//! Turns the unescaped, ambiguous names that a linker prints into the sections that they could mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::ids::{ObjectIndex, SectionId};
use super::index::Index;
use super::input::{Provenance, ShortName, base_name};
use crate::format::{FileId, SectionIndex};

/// The object that a section comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectName<'m> {
    /// A path, or `archive(member)`, or a name of the linker's own.
    Printed(&'m [u8]),
    /// The member whose bytes start at this offset.
    Member { archive: &'m [u8], offset: usize },
    /// Only the last part of an object's or a member's path, and that of its archive without the extension.
    Short { archive: Option<&'m [u8]>, object: &'m [u8] },
}

/// Which of an object's sections is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SectionKey<'m> {
    Name(&'m [u8]),
    Index(SectionIndex),
    /// The section that defines this symbol.
    Symbol(&'m [u8]),
}

/// An input section, as a linker names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SectionName<'m> {
    pub origin: ObjectName<'m>,
    pub section: SectionKey<'m>,
}

impl<'m> SectionName<'m> {
    pub fn printed(file: &'m [u8], section: &'m [u8]) -> SectionName<'m> {
        SectionName { origin: ObjectName::Printed(file), section: SectionKey::Name(section) }
    }

    /// Reads `file:(section)`.
    pub fn from_colon_form(text: &'m [u8]) -> Option<SectionName<'m>> {
        let text = text.strip_suffix(b")")?;
        let colon = memchr::memmem::rfind(text, b":(")?;
        Some(SectionName::printed(&text[..colon], &text[colon + 2..]))
    }
}

/// What one name could mean.
#[derive(Clone)]
pub struct Meanings {
    /// Sorted.
    pub sections: Arc<[SectionId]>,
    /// Otherwise it is the linker's own, an object of link-time optimisation, or an input that we missed.
    pub is_known_file: bool,
    pub only_object: Option<ObjectIndex>,
    pub has_unindexed_object: bool,
}

/// The objects that one name could mean.
#[derive(Clone)]
struct Origin {
    objects: Arc<[ObjectIndex]>,
    is_known_file: bool,
}

pub struct PrintedNames<'i, 'm> {
    index: &'i Index<'i>,
    by_file: HashMap<FileId, Vec<ObjectIndex>>,
    /// By archive, and the last part of the member's name.
    by_member: HashMap<(FileId, &'i [u8]), Vec<ObjectIndex>>,
    by_member_offset: HashMap<(FileId, usize), Vec<ObjectIndex>>,
    by_short_name: HashMap<ShortName<'i>, Vec<ObjectIndex>>,
    /// The objects of link-time optimisation, each with the names that the linker is seen to have for it.
    generated: Vec<(ObjectIndex, HashSet<ObjectName<'m>>)>,
    // A map repeats its names, and thousands of sections can share one. So every answer is kept.
    origins: HashMap<ObjectName<'m>, Origin>,
    sections: HashMap<ObjectIndex, HashMap<&'i [u8], Vec<SectionIndex>>>,
    meanings: HashMap<SectionName<'m>, Meanings>,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl<'i, 'm> PrintedNames<'i, 'm> {
    pub fn new(index: &'i Index<'i>) -> Self {
        let mut by_file: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_member: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_member_offset: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_short_name: HashMap<_, Vec<_>> = HashMap::default();
        let mut generated = Vec::new();
        for (position, input) in index.inputs.iter().enumerate() {
            let object = ObjectIndex::new(position);
            if input.provenance == Provenance::Generated {
                generated.push((object, HashSet::default()));
                continue;
            }
            by_short_name.entry(input.short_name()).or_default().push(object);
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
        PrintedNames {
            index,
            by_file,
            by_member,
            by_member_offset,
            by_short_name,
            generated,
            origins: HashMap::default(),
            sections: HashMap::default(),
            meanings: HashMap::default(),
        }
    }

    /// The linker's names for the objects of link-time optimisation are not ours. But where only one of those objects
    /// has code under some name, the `rows` show what the linker calls it. It then goes by no other name.
    pub fn learn_generated(&mut self, rows: impl Iterator<Item = SectionName<'m>>) {
        let mut holders: HashMap<SectionKey, Option<usize>> = HashMap::default();
        for (position, (object, _)) in self.generated.iter().enumerate() {
            for id in self.index.sections_of(*object).filter(|id| self.index.is_code(*id)) {
                let symbols = self.index.names_in(id).map(|(name, _)| SectionKey::Symbol(self.index.name(name)));
                for key in symbols.chain([SectionKey::Name(self.index.section_name(id))]) {
                    let holder = holders.entry(key).or_insert(Some(position));
                    *holder = holder.filter(|holder| *holder == position);
                }
            }
        }
        for row in rows {
            if let Some(Some(position)) = holders.get(&row.section)
                && !self.origin(row.origin).is_known_file
            {
                self.generated[*position].1.insert(row.origin);
            }
        }
        self.origins.retain(|_, origin| origin.is_known_file);
    }

    pub fn resolve(&mut self, name: SectionName<'m>) -> Meanings {
        if let Some(meanings) = self.meanings.get(&name) {
            return meanings.clone();
        }
        let Origin { objects, is_known_file } = self.origin(name.origin);
        let mut sections = Vec::new();
        for &object in objects.iter() {
            sections.extend(
                self.sections_of(object, name.section).into_iter().map(|section| SectionId { object, section }),
            );
        }
        let meanings = Meanings {
            sections: sections.into(),
            is_known_file,
            only_object: match objects[..] {
                [only] if is_known_file => Some(only),
                _ => None,
            },
            has_unindexed_object: objects.iter().any(|object| self.index.object(*object).is_none()),
        };
        self.meanings.insert(name, meanings.clone());
        meanings
    }

    fn origin(&mut self, name: ObjectName<'m>) -> Origin {
        if let Some(origin) = self.origins.get(&name) {
            return origin.clone();
        }
        let origin = match self.objects_of(name) {
            Some(objects) => Origin { objects: objects.into(), is_known_file: true },
            None => {
                let possible = self.generated.iter().filter(|(_, names)| names.is_empty() || names.contains(&name));
                Origin { objects: possible.map(|(object, _)| *object).collect(), is_known_file: false }
            }
        };
        self.origins.insert(name, origin.clone());
        origin
    }

    /// Linkers spell paths their own ways, so files are compared by identity.
    fn objects_of(&self, origin: ObjectName) -> Option<Vec<ObjectIndex>> {
        match origin {
            ObjectName::Member { archive, offset } => {
                self.by_member_offset.get(&(FileId::of(as_path(archive))?, offset)).cloned()
            }
            ObjectName::Short { archive, object } => self.by_short_name.get(&(archive, object)).cloned(),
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
            SectionKey::Symbol(name) => {
                let definitions = self.index.find(name).map_or(&[][..], |name| self.index.definitions(name));
                // They are in the order of the inputs.
                let first = definitions.partition_point(|definition| definition.id.object < object);
                let own = definitions[first..].iter().take_while(|definition| definition.id.object == object);
                let mut sections: Vec<_> = own.map(|definition| definition.id.section).collect();
                sections.sort_unstable();
                sections.dedup();
                sections
            }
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
