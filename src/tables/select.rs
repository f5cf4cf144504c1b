//! `select=KIND[:GLOB]`: every instruction of a kind, in the chosen functions, becomes a mark.

use anyhow::{Result, bail};

use super::batch::{MarkDraft, RowBatch};
use super::marks::{self, InstructionText};
use crate::arch::{Flow, Instruction};
use crate::code::{FunctionBounds, Model};
use crate::format::Image;
use crate::inputs::Object;
use crate::map::{Document, Mark};
use crate::place::Location;
use crate::query::names::{demangled, demangled_path};
use crate::scan::Globs;

#[derive(Clone, Copy, PartialEq)]
enum SelectorKind {
    Load,
    Store,
    Call,
    Return,
    Branch,
    Exit,
}

const KINDS: [(SelectorKind, &str); 6] = [
    (SelectorKind::Load, "load"),
    (SelectorKind::Store, "store"),
    (SelectorKind::Call, "call"),
    (SelectorKind::Return, "return"),
    (SelectorKind::Branch, "branch"),
    (SelectorKind::Exit, "exit"),
];

#[derive(Clone)]
pub struct Selector {
    kind: SelectorKind,
    functions: Option<Globs>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Selector> {
        let (name, functions) = match text.split_once(':') {
            Some((name, glob)) => (name, Some(Globs::new([glob])?)),
            None => (text, None),
        };
        let Some(&(kind, _)) = KINDS.iter().find(|(_, known)| *known == name) else {
            bail!(
                "cannot select {name:?}; write load, store, call, return, branch or exit, and optionally :FUNCTION_GLOB"
            )
        };
        Ok(Selector { kind, functions })
    }

    /// Whether it makes marks of this one's name, in this one's function.
    pub fn chooses(&self, map: &Document, mark: &Mark) -> bool {
        let function = map.function_at(mark.address);
        let mut names =
            function.into_iter().flat_map(|function| map.names_of(function)).chain([map.bytes(mark.function)]);
        KINDS.iter().any(|(kind, name)| *kind == self.kind && name.as_bytes() == map.bytes(mark.name))
            && names.any(|name| self.covers(name))
    }

    /// A glob may be for the symbol, or for the demangled name with or without its parameters.
    fn covers(&self, function: &[u8]) -> bool {
        let Some(globs) = &self.functions else { return true };
        globs.matches(function)
            || globs.matches(demangled(function).as_bytes())
            || globs.matches(demangled_path(function).as_bytes())
    }
}

/// The placed section that a model is of.
pub(super) struct SelectedSection<'s> {
    pub image: &'s Image<'s>,
    pub location: &'s Location,
    pub object: &'s Object<'s>,
    pub object_name: &'s [u8],
}

pub(super) fn add_marks(selectors: &[Selector], model: &Model, section: &SelectedSection, batch: &mut RowBatch) {
    let mut text = InstructionText::default();
    // Where the linker deleted bytes, an address does not lead back to one offset.
    let has_offsets = section.location.size == section.object.bytes(model.region.section).len() as u64;
    for function in &model.functions {
        let aliases = model.source.aliases(function.range.start, function.name);
        let names: Vec<_> = aliases.into_iter().chain([function.name]).map(|name| model.source.text(name)).collect();
        for (kind, name) in KINDS {
            if !selectors.iter().any(|selector| selector.kind == kind && names.iter().any(|name| selector.covers(name)))
            {
                continue;
            }
            for instruction in instructions_of(kind, model, function) {
                let mut row = Mark::default();
                marks::set_instruction(&mut row, model.region.code.of(&instruction));
                marks::set_address(&mut row, section.image, section.location, instruction.address);
                if has_offsets {
                    row.offset = instruction.address.since(section.location.address);
                    row.flags |= Mark::HAS_OFFSET;
                }
                let text = text.of(model.source.decoder(), model.region.code.of(&instruction));
                let draft = MarkDraft {
                    row,
                    name: batch.names.of_text(name.as_bytes()),
                    function: batch.names.of(model.source, function.name),
                    object: batch.names.of_text(section.object_name),
                    section: batch.names.of_text(section.object.section_name(model.region.section)),
                    instruction: batch.names.of_text(text.as_bytes()),
                };
                batch.rows.marks.push(draft);
            }
        }
    }
}

fn instructions_of(kind: SelectorKind, model: &Model, function: &FunctionBounds) -> Vec<Instruction> {
    let decoder = model.source.decoder();
    let code = model.region.code;
    let mut instructions = model.instructions.all_in(&function.range);
    match kind {
        SelectorKind::Load => instructions.retain(|instruction| decoder.effect(code.of(instruction)).loads),
        SelectorKind::Store => instructions.retain(|instruction| decoder.effect(code.of(instruction)).stores),
        SelectorKind::Call => instructions.retain(Instruction::is_call),
        SelectorKind::Return => instructions.retain(|instruction| instruction.flow == Flow::Return),
        SelectorKind::Branch => {
            instructions.retain(|instruction| matches!(instruction.flow, Flow::Jump | Flow::IndirectJump))
        }
        SelectorKind::Exit => instructions = model.exits_of(function),
    }
    instructions
}
