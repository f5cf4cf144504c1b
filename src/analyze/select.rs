//! `select=KIND[:GLOB]`: every instruction of a kind, in the chosen functions, becomes a mark.

use anyhow::{Result, bail};

use super::Scope;
use super::chunk::Chunk;
use super::code::Decoded;
use super::marks;
use crate::arch::text::Syntax;
use crate::arch::{Flow, Instruction};
use crate::map::Mark;
use crate::query::names::{demangled, demangled_path};
use crate::scan::Globs;

#[derive(Clone, Copy)]
enum Kind {
    Load,
    Store,
    Call,
    Return,
    Branch,
}

const KINDS: [(Kind, &str); 5] = [
    (Kind::Load, "load"),
    (Kind::Store, "store"),
    (Kind::Call, "call"),
    (Kind::Return, "return"),
    (Kind::Branch, "branch"),
];

#[derive(Clone)]
pub struct Selector {
    kind: Kind,
    functions: Option<Globs>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Selector> {
        let (kind, glob) = text.split_once(':').map_or((text, None), |(kind, glob)| (kind, Some(glob)));
        let Some(&(kind, _)) = KINDS.iter().find(|known| known.1 == kind) else {
            bail!("cannot select {kind:?}; write load, store, call, return or branch, and optionally :FUNCTION_GLOB")
        };
        Ok(Selector { kind, functions: glob.map(|glob| Globs::new([glob])).transpose()? })
    }

    /// A glob may be for the symbol, or for the demangled name with or without its parameters.
    fn covers(&self, function: &[u8]) -> bool {
        let as_read =
            |globs: &Globs| [demangled, demangled_path].iter().any(|read| globs.matches(read(function).as_bytes()));
        self.functions.as_ref().is_none_or(|globs| globs.matches(function) || as_read(globs))
    }
}

pub(super) fn add(scope: &Scope, section: &Decoded, chunk: &mut Chunk) {
    let (object, mut printer) = (&scope.unit.object, None);
    for (number, body) in section.bodies.iter().enumerate().filter(|_| !scope.request.selectors.is_empty()) {
        let name = body.symbol.map(|symbol| object.symbol_name(symbol)).unwrap_or_default();
        let is_chosen =
            |kind: Kind| scope.request.selectors.iter().any(|one| one.kind as u8 == kind as u8 && one.covers(name));
        let is_of = |kind: Kind, one: &Instruction| match kind {
            Kind::Load => scope.decoder.effect(section.code.of(one)).loads,
            Kind::Store => scope.decoder.effect(section.code.of(one)).stores,
            Kind::Call => one.is_call(),
            Kind::Return => one.flow == Flow::Return,
            Kind::Branch => matches!(one.flow, Flow::Jump | Flow::IndirectJump),
        };
        for (kind, kind_name) in KINDS.into_iter().filter(|(kind, _)| is_chosen(*kind)) {
            let common = Mark {
                name: chunk.text(kind_name),
                origin: chunk.text("select"),
                function: chunk.functions_of(section)[number].name,
                object: chunk.text(&scope.linked.index.input(scope.object).name),
                section: chunk.text(object.section_name(section.section)),
                ..Mark::default()
            };
            for instruction in section.all_in(body.range.clone()).iter().filter(|one| is_of(kind, one)) {
                let mut text = String::new();
                printer.get_or_insert_with(|| scope.decoder.printer(Syntax::default())).print(
                    section.code.of(instruction),
                    &[],
                    &mut text,
                );
                let mut mark =
                    Mark { size: instruction.size, instruction: chunk.text(marks::one_line(&text)), ..common };
                marks::set_address(&mut mark, scope.linked.image, section.location, instruction.address);
                // Where the linker deleted bytes, an address does not lead back to one offset.
                if section.location.size == object.bytes(section.section).len() as u64 {
                    (mark.offset, mark.flags) =
                        (instruction.address.since(section.location.address), mark.flags | Mark::HAS_OFFSET);
                }
                chunk.marks.push(mark);
            }
        }
    }
}
