//! Why a section gets no address.

use crate::format::{Binary, Section};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotLoaded,
    KeptUnloaded,
    ThreadLocal,
    Rebuilt,
    NoSectionHeaders,
    Rewritten,
    TwoAddresses,
    OtherTargets,
    Overlaps,
    HasTwin,
}

impl Refusal {
    /// Whether the section is of a kind that has no one address, so that no evidence would help.
    pub fn is_inherent(self) -> bool {
        matches!(self, Refusal::NotLoaded | Refusal::KeptUnloaded | Refusal::ThreadLocal | Refusal::Rebuilt)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Refusal::NotLoaded => "its section is not loaded into memory",
            Refusal::KeptUnloaded => "the linker script keeps its section, but does not load it (INFO, NOLOAD)",
            Refusal::ThreadLocal => "it is thread-local, so each thread has another address for it",
            Refusal::Rebuilt => "the linker merges or rebuilds its section",
            Refusal::NoSectionHeaders => "the output has no section headers; remove them after the link instead",
            Refusal::Rewritten => "the linked bytes differ from the object's, in a way that no relocation explains",
            Refusal::TwoAddresses => "the evidence gives its section two addresses",
            Refusal::OtherTargets => "the code where its section should be refers to other targets",
            Refusal::Overlaps => "the evidence gives another section the same bytes of the output",
            Refusal::HasTwin => "another section has the same bytes, and nothing tells the two apart",
        }
    }

    pub(super) fn inherent_in(file: &Binary, section: &Section) -> Option<Refusal> {
        if !section.is_loaded() {
            return Some(Refusal::NotLoaded);
        }
        if section.is_code() {
            return None;
        }
        if section.is_thread_local() {
            return Some(Refusal::ThreadLocal);
        }
        file.is_rebuilt(section).then_some(Refusal::Rebuilt)
    }
}
