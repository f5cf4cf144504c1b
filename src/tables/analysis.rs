//! The tables, before marks and strings complete them to a map.

use super::batch::FunctionDraft;
use crate::code::UnnamedReference;
use crate::format::Address;
use crate::map::{Chunks, Document, Mark};

#[derive(Default)]
pub struct Analysis {
    /// Without marks, and without its strings.
    pub document: Document<'static>,
    /// Its calls, blocks and fixups.
    pub chunks: Chunks,
    /// The marks that selectors made.
    pub selected: Vec<Mark>,
    pub warnings: Vec<String>,
    /// These three are gathered from the batches, for the steps that need them all.
    pub(super) function_drafts: Vec<Vec<FunctionDraft>>,
    pub(super) taken: Vec<Vec<Address>>,
    pub(super) table_entries: Vec<UnnamedReference>,
}
