//! What is known about a link before its output is read, and what is wanted of it.

use crate::inputs::SectionId;

/// Whether sections with the same contents were merged (identical code folding).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Folding {
    /// The linker has no such option.
    Impossible,
    /// It has, but we saw nobody ask.
    #[default]
    Possible,
    Requested,
}

/// What the command line and the linker say. Each fact only narrows what the output's bytes leave open.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub folding: Folding,
    /// Unused sections are dropped, on request or by default.
    pub collects: bool,
    /// Symbols are removed from the output.
    pub strips: bool,
    /// A linker script decides the layout, and perhaps the order of the inputs.
    pub scripted: bool,
    /// Names whose references go to another symbol (`--wrap`).
    pub wrapped: Vec<Vec<u8>>,
    /// Names that the command line or a script sets, so that they say nothing about their definitions.
    pub assigned: Vec<Vec<u8>>,
    /// The symbol at which the program starts, if it is not `_start`.
    pub entry: Option<Vec<u8>>,
    /// A wrapper, or a linker that we do not know, may act on options that we have not seen.
    pub has_hidden_options: bool,
    /// The linker's list has the inputs in the order of the command line, so no hidden option changed that.
    pub is_order_confirmed: bool,
    /// Some input could not be read, so any section may have a rival that we do not know.
    pub has_unknown_inputs: bool,
}

impl Facts {
    pub(super) fn may_fold(&self) -> bool {
        match self.folding {
            Folding::Impossible => false,
            Folding::Possible => self.has_hidden_options,
            Folding::Requested => true,
        }
    }

    /// Whether a script may decide the layout, be it one that a wrapper added.
    pub(super) fn may_be_scripted(&self) -> bool {
        self.scripted || self.has_hidden_options
    }

    /// Whether a name may have been set to another, by a statement or an option that we did not recognise.
    pub(super) fn may_redirect(&self) -> bool {
        self.may_be_scripted() || !self.assigned.is_empty()
    }

    pub(super) fn entry(&self) -> &[u8] {
        self.entry.as_deref().unwrap_or(b"_start")
    }

    /// Whether every section of a linked object, outside a COMDAT group, has its own place in the output.
    pub(super) fn keeps_every_section(&self) -> bool {
        !(self.collects || self.may_be_scripted() || self.may_fold())
    }
}

/// How much of the output's code has to be explained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    MarkedSections,
    /// Each byte must come from some known input. That shows that no input was missed.
    EveryByte,
    /// Each byte must come from one section, which the tables will describe.
    EverySection,
}

/// The sections whose fate is needed.
#[derive(Clone, Default)]
pub struct Goal {
    /// Sorted.
    pub marked: Vec<SectionId>,
    pub extent: Extent,
    /// Data that points into code is needed too.
    pub code_pointers: bool,
}
