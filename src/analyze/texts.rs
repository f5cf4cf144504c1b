//! Provisional texts. While records are made, each [`Text`] is only a number for what it means. That keeps threads
//! away from the string table, and the table free of unused names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use object::elf::RelocationType;

use super::Linked;
use crate::arch::{self, Encoding};
use crate::map::{Strings, Text};
use crate::place::NameId;

/// What `-ffunction-sections` puts before a function's name, so that one string can serve for both.
pub(super) const SECTION_PREFIX: &[u8] = b".text.";

const FIRST_ENCODING: u32 = 1;
const FIRST_RELOCATION: u32 = FIRST_ENCODING + 256;
/// More than any of the decoded CPUs has.
const RELOCATION_KINDS: u32 = 2048;
/// From here on, each name is followed by its section's.
const FIRST_NAME: u32 = FIRST_RELOCATION + RELOCATION_KINDS;
const FIRST_OWN: u32 = 1 << 31;

pub(super) enum Meant {
    Encoding(Encoding),
    Relocation(RelocationType),
    Name(NameId),
    /// The name after [`SECTION_PREFIX`].
    SectionOf(NameId),
    /// One of a chunk's own strings.
    Own(usize),
}

impl Meant {
    #[inline]
    pub fn text(self) -> Text {
        Text(match self {
            Meant::Encoding(encoding) => FIRST_ENCODING + encoding as u32,
            Meant::Relocation(kind) => FIRST_RELOCATION + kind.0.min(RELOCATION_KINDS - 1),
            Meant::Name(name) => FIRST_NAME + 2 * name.index() as u32,
            Meant::SectionOf(name) => FIRST_NAME + 2 * name.index() as u32 + 1,
            Meant::Own(index) => FIRST_OWN + index as u32,
        })
    }
}

/// Whether the text means the same in every chunk.
pub(super) fn is_shared(text: Text) -> bool {
    text.0 < FIRST_OWN
}

/// The final text, given those of the shared texts and of the chunk's own.
#[inline]
pub(super) fn settled(text: Text, shared: &[Text], own: &[Text]) -> Text {
    if is_shared(text) { shared[text.0 as usize] } else { own[(text.0 - FIRST_OWN) as usize] }
}

/// Which of the shared texts some record has.
pub(super) struct UsedTexts(Vec<AtomicBool>);

impl UsedTexts {
    pub fn new(linked: Linked) -> UsedTexts {
        UsedTexts((0..FIRST_NAME as usize + 2 * linked.index.name_count()).map(|_| AtomicBool::new(false)).collect())
    }

    #[inline]
    pub fn note(&self, text: Text) {
        // A needless store would take the cache line from the other threads.
        if let Some(used) = self.0.get(text.0 as usize).filter(|used| !used.load(Relaxed)) {
            used.store(true, Relaxed);
        }
    }

    /// Stores the strings in use, and returns the final text of each shared one.
    pub fn store(&self, linked: Linked, strings: &mut Strings) -> Vec<Text> {
        let is_used = |number: u32| self.0[number as usize].load(Relaxed);
        let mut texts = Vec::with_capacity(self.0.len());
        texts.extend((0..FIRST_NAME).map(|number| match number {
            _ if number == 0 || !is_used(number) => Text::default(),
            ..FIRST_RELOCATION => strings.intern(Encoding::from_code((number - FIRST_ENCODING) as u8).name()),
            _ => {
                strings.intern(arch::relocation_name(
                    linked.image.elf.machine(),
                    RelocationType(number - FIRST_RELOCATION),
                ))
            }
        }));
        // Untouched room costs nothing.
        strings.reserve(linked.index.name_bytes() + SECTION_PREFIX.len() * linked.index.name_count());
        for name in (0..linked.index.name_count()).map(NameId::new) {
            let [alone, in_section] = [Meant::Name(name), Meant::SectionOf(name)].map(|meant| is_used(meant.text().0));
            let section = if in_section { strings.begin(SECTION_PREFIX) } else { Text::default() };
            texts.extend([
                if alone || in_section { strings.push(linked.index.name(name)) } else { Text::default() },
                section,
            ]);
        }
        texts
    }
}
