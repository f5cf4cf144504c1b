//! Turns each instruction of a studied function into a row: its text with names in it, and what goes around it.

use std::fmt::Write;
use std::ops::Range;

use super::body::Body;
use super::memo::Memo;
use super::namer::{Namer, separate};
use super::source::{Operand, Piece};
use super::spelling::Spellings;
use super::style::{Page, Row};
use super::unit::Unit;
use super::{Options, blocks};
use crate::arch::idioms::Idioms;
use crate::arch::text::OperandName;
use crate::arch::{Flow, Instruction};

/// One thread's tools and buffers.
pub struct Lister<'l, 'a> {
    options: &'l Options,
    spellings: &'l Spellings,
    /// The members of an archive need not all be for one CPU.
    printer: Option<(Idioms, Memo)>,
    body: Body<'a>,
    names: [String; 2],
    text: String,
    comment: String,
}

impl<'l, 'a> Lister<'l, 'a> {
    pub fn new(options: &'l Options, spellings: &'l Spellings) -> Self {
        let (body, names, text, comment) = Default::default();
        Lister { options, spellings, printer: None, body, names, text, comment }
    }

    pub fn list(&mut self, unit: &Unit<'a>, batch: Range<usize>) -> Vec<u8> {
        if self.printer.as_ref().is_none_or(|(idioms, _)| *idioms != unit.idioms) {
            let printer = unit.arch.decoder().map(|decoder| decoder.printer(self.options.syntax));
            self.printer = printer.map(|printer| (unit.idioms, Memo::new(printer)));
        }
        let mut page = Page::new(self.options, unit, unit.pieces[batch.clone()].iter().map(|it| it.bytes.len()).sum());
        for index in batch {
            let piece = &unit.pieces[index];
            self.text.clear();
            piece.name.inspect(|name| self.spellings.write(*name, &mut self.text));
            page.begin(piece, index.checked_sub(1).map(|previous| &unit.pieces[previous]), &self.text);
            self.body.study(unit, piece);
            self.list_body(unit, piece, &mut page);
        }
        page.finish()
    }

    fn list_body(&mut self, unit: &Unit<'a>, piece: &Piece<'a>, page: &mut Page) {
        let blocks = if self.options.blocks { blocks::of(unit, piece, &self.body) } else { Vec::new() };
        let (marks, wanted) = (unit.marks_in(piece), &self.options.addresses);
        let (mut marks, mut blocks) = (&marks[..], &blocks[..]);
        let mut lines = &unit.lines[unit.lines.partition_point(|line| line.location < piece.start)..];
        let (mut first_operand, mut next_label, mut line) = (0, 0, None);
        for index in 0..self.body.instructions.len() {
            let instruction = self.body.instructions[index];
            let (address, end) = (instruction.address, instruction.end());
            let count = self.body.operands[first_operand..].iter().take_while(|it| it.field < end).count();
            let operands = first_operand..first_operand + count;
            first_operand += count;
            let is_labelled = self.body.labels.get(next_label) == Some(&address);
            next_label += usize::from(is_labelled);
            let own_marks = take_while(&mut marks, |mark| mark.location.address < end);
            let block = take_while(&mut blocks, |block| block.0 <= address).last().map(|block| block.1);
            line = take_while(&mut lines, |line| line.location <= piece.start.with(address)).last().or(line);
            if end <= wanted.start || address >= wanted.end {
                continue;
            }
            let is_bare =
                operands.is_empty() && !is_labelled && own_marks.is_empty() && block.is_none() && line.is_none();
            if is_bare
                && page.takes_bare_rows()
                && let Some(text) = self.recall(unit, piece, &instruction)
            {
                page.bare_row(address, text);
                continue;
            }
            self.spell(unit, piece, &instruction, operands);
            page.row(&Row {
                address,
                bytes: piece.code().of(&instruction).bytes,
                label: is_labelled.then_some(next_label),
                marks: own_marks,
                block,
                line,
                text: &self.text,
                comment: &self.comment,
            });
        }
        if piece.range().end <= wanted.end {
            page.end(piece.range().end, marks);
        }
    }

    /// The remembered text of an instruction that needs no comment.
    fn recall(&mut self, unit: &Unit, piece: &Piece, instruction: &Instruction) -> Option<&[u8]> {
        let is_ordinary = unit.foreign.is_none() && !matches!(instruction.flow, Flow::Invalid | Flow::IndirectJump);
        self.printer.as_mut().filter(|_| is_ordinary)?.1.recall(instruction, piece.code().from(instruction.address))
    }

    /// Fills `text` and `comment`.
    fn spell(&mut self, unit: &Unit<'a>, piece: &Piece<'a>, instruction: &Instruction, operands: Range<usize>) {
        let namer = Namer { unit, piece, body: &self.body, spellings: self.spellings, style: self.options.style };
        let (code, operands) = (piece.code().of(instruction), &self.body.operands[operands]);
        self.text.clear();
        self.comment.clear();
        let mut names = const { [OperandName::NONE; 2] };
        let mut count = 0;
        for (operand, text) in operands.iter().zip(&mut self.names) {
            text.clear();
            let Some(via_got) = namer.write(operand, text) else { continue };
            let Operand { field, part, pc_relative, .. } = *operand;
            names[count] = OperandName { offset: field.since(code.address) as u8, text, part, pc_relative, via_got };
            count += 1;
        }
        let names = &names[..count];
        let is_placed = match (&unit.foreign, &mut self.printer) {
            _ if instruction.flow == Flow::Invalid => false,
            (Some(foreign), _) => foreign.print(piece.start.with(code.address), names, &mut self.text),
            (None, printer) => printer.as_mut().is_some_and(|it| it.1.print(instruction, code, names, &mut self.text)),
        };
        if self.text.is_empty() {
            write_data(unit, code.bytes, &mut self.text);
        }
        for name in names.iter().filter(|_| !is_placed) {
            separate(&mut self.comment).push_str(name.text);
        }
        for operand in operands {
            namer.describe_target(operand, instruction, &mut self.comment);
        }
        if instruction.flow == Flow::IndirectJump {
            namer.write_cases(instruction, &mut self.comment);
        }
    }
}

fn write_data(unit: &Unit, bytes: &[u8], text: &mut String) {
    let word = if matches!(unit.idioms, Idioms::X86 { .. } | Idioms::Unknown) { ".long" } else { ".word" };
    let (directive, size) = match bytes.len() {
        4 => (word, 4),
        2 => (".short", 2),
        _ => (".byte", 1),
    };
    let _ = write!(text, "{directive:6}");
    for (index, item) in bytes.chunks(size).enumerate() {
        let value = unit.elf.number(item, 0, size as u8).unwrap_or_default();
        let _ = write!(text, "{}{value:#0width$x}", if index == 0 { " " } else { "," }, width = 2 + 2 * size);
    }
}

/// Removes and returns the items at the front that pass the test.
fn take_while<'t, T>(items: &mut &'t [T], test: impl Fn(&T) -> bool) -> &'t [T] {
    let (taken, rest) = items.split_at(items.iter().take_while(|item| test(item)).count());
    *items = rest;
    taken
}
