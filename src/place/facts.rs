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

/// What the command line and the linker say. `Guarantees` works out what follows from that.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub folding: Folding,
    /// Unused sections are dropped, on request or by default.
    pub collects: bool,
    /// Symbols are removed from the output, or it may never have had them all.
    pub strips: bool,
    /// A linker script decides the layout, and perhaps the order of the inputs.
    pub scripted: bool,
    /// Names whose references go to another symbol (`--wrap`).
    pub wrapped: Vec<Vec<u8>>,
    /// Names that the command line or a script sets, so that they say nothing about their definitions.
    pub assigned: Vec<Vec<u8>>,
    /// Names that a script sets if no object defines them.
    pub provided: Vec<Vec<u8>>,
    /// The words in the expressions of scripts, among which are the symbols that they read.
    pub operands: Vec<Vec<u8>>,
    /// The symbol at which the program starts, where that is known.
    pub entry: Option<Vec<u8>>,
    /// A wrapper, or a linker that we do not know, may act on options that we have not seen.
    pub has_hidden_options: bool,
    /// The linker's list has the inputs in the order of the command line, so no hidden option changed that.
    pub is_order_confirmed: bool,
    /// The linker lists each object's global symbols together.
    pub lists_globals_by_object: bool,
    /// Of several weak definitions, the linker may prefer a later one, say for its alignment.
    pub may_prefer_later: bool,
    /// Some input could not be read, so any section may have a rival that we do not know.
    pub has_unknown_inputs: bool,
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
