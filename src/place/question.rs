//! What a placement leaves open, and what evidence could settle it.

use crate::format::Address;
use crate::inputs::{Index, ObjectIndex, SectionId};

/// Evidence that a placement can be given on another try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// An index of all the inputs, in place of the few around the marks.
    EveryInput,
    /// A private link that keeps its symbols and lists what it folds.
    Symbols,
    /// A private link that also writes the linker's map.
    LinkersMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Where a marked section is, if anywhere. A symbol of its own would show that.
    WhereNamed(SectionId),
    /// The same, for a section that has no name, or only names that its rivals have too.
    WhereUnnamed(SectionId),
    /// Whether a marked section that shares its bytes was folded into its twin, or the twin into it.
    WhetherFolded(SectionId),
    /// Whether anything asks for an archive's member whose marks are all gone. If not, they are left out of the map.
    WhetherWanted(ObjectIndex),
    /// Whether a marked section that can have no address is in the output at all.
    WhetherKept(SectionId),
    WhatCode {
        start: Address,
        size: u64,
    },
    /// Where a section of pointers to code is.
    WherePointers(SectionId),
    /// Which objects link-time optimisation made, when they could not be kept.
    WhatLtoMade,
}

impl Question {
    /// Any one of these may do.
    pub fn remedies(self) -> &'static [Remedy] {
        use Remedy::{EveryInput, LinkersMap, Symbols};
        match self {
            Question::WhereNamed(_) | Question::WhetherFolded(_) => &[EveryInput, Symbols, LinkersMap],
            Question::WhetherKept(_) => &[EveryInput, Symbols, LinkersMap],
            Question::WhereUnnamed(_) | Question::WhatCode { .. } | Question::WherePointers(_) => {
                &[EveryInput, LinkersMap]
            }
            Question::WhetherWanted(_) => &[EveryInput],
            Question::WhatLtoMade => &[LinkersMap],
        }
    }

    /// Completes "we have yet to learn ...". The index is that of the placement which asked.
    pub fn describe(self, index: Option<&Index>) -> String {
        let section = |id| index.map(|index| index.describe(id)).unwrap_or_default();
        match self {
            Question::WhereNamed(id) | Question::WhereUnnamed(id) => {
                format!("where the marked section {} went", section(id))
            }
            Question::WhetherFolded(id) => format!("whether the marked section {} was folded", section(id)),
            Question::WhetherWanted(object) => {
                format!("whether {} was linked", index.map(|index| index.describe_object(object)).unwrap_or_default())
            }
            Question::WhetherKept(id) => format!("whether the marked section {} was linked", section(id)),
            Question::WhatCode { start, size } => format!("what the {size} bytes at {start} are"),
            Question::WherePointers(id) => format!("where the pointers to code in {} went", section(id)),
            Question::WhatLtoMade => "which objects LTO made".to_owned(),
        }
    }
}
