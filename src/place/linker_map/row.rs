//! One row of a map, in the same terms for every linker.

use crate::format::{Address, SectionIndex};

/// The object that a section comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectName<'m> {
    /// A path, or `archive(member)`, or a name of the linker's own.
    Printed(&'m [u8]),
    /// The member whose bytes start at this offset.
    Member { archive: &'m [u8], offset: usize },
}

/// Which of an object's sections is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SectionKey<'m> {
    Name(&'m [u8]),
    Index(SectionIndex),
}

/// An input section, as a linker names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SectionName<'m> {
    pub origin: ObjectName<'m>,
    pub section: SectionKey<'m>,
}

impl<'m> SectionName<'m> {
    pub(super) fn printed(file: &'m [u8], section: &'m [u8]) -> SectionName<'m> {
        SectionName { origin: ObjectName::Printed(file), section: SectionKey::Name(section) }
    }

    /// Reads `file:(section)`.
    pub(super) fn from_colon_form(text: &'m [u8]) -> Option<SectionName<'m>> {
        let text = text.strip_suffix(b")")?;
        let colon = memchr::memmem::rfind(text, b":(")?;
        Some(SectionName::printed(&text[..colon], &text[colon + 2..]))
    }
}

#[derive(Debug, PartialEq)]
pub struct Row<'m> {
    pub name: SectionName<'m>,
    /// The output section's index.
    pub output: SectionIndex,
    pub address: Address,
    pub size: u64,
}

impl Row<'_> {
    pub fn is_linkers_own(&self) -> bool {
        matches!(self.name.origin, ObjectName::Printed(b"<internal>" | b"linker stubs" | b""))
    }

    pub fn looks_like_stubs(&self) -> bool {
        let SectionKey::Name(name) = self.name.section else { return false };
        [".text", "stub", "glue", "veneer", "plt"]
            .iter()
            .any(|word| memchr::memmem::find(name, word.as_bytes()).is_some())
    }
}

/// Finds the output section with this name and address.
pub type FindOutput<'f> = &'f dyn Fn(&[u8], Address) -> Option<SectionIndex>;
