//! One function, studied: its instructions, what their operands mean, and which of them need a label.

use std::ops::Range;

use super::jump_tables;
use super::source::{Location, Operand, Piece};
use super::unit::Unit;
use crate::arch::text::Part;
use crate::arch::{Code, Contents, Encoding, Flow, Instruction};
use crate::elf::Address;

/// Its vectors are reused from one function to the next.
#[derive(Default)]
pub struct Body<'a> {
    /// Every byte is in one. Data counts as [`Flow::Invalid`].
    pub instructions: Vec<Instruction>,
    /// Sorted by field.
    pub operands: Vec<Operand<'a>>,
    /// Each indirect jump with each place that it may go to, sorted by the jump.
    pub cases: Vec<(Address, Location)>,
    /// Sorted. The first is `.L1`.
    pub labels: Vec<Address>,
}

impl<'a> Body<'a> {
    pub fn study(&mut self, unit: &Unit<'a>, piece: &Piece<'a>) {
        self.decode(unit, piece);
        self.find_operands(unit, piece);
        self.cases = jump_tables::cases(unit, piece, self);
        self.place_labels(piece);
    }

    fn decode(&mut self, unit: &Unit, piece: &Piece) {
        self.instructions.clear();
        unit.source.runs(piece, &mut |run, contents| {
            let code = piece.code().from(run.start).take(run.end.since(run.start));
            match contents {
                Contents::Code { thumb } => unit.decode(piece, Code { thumb, ..code }, &mut self.instructions),
                Contents::Data => cut_data(code, &mut self.instructions),
            }
        });
    }

    fn find_operands(&mut self, unit: &Unit<'a>, piece: &Piece) {
        self.operands.clear();
        unit.source.operands(piece, &self.instructions, &mut self.operands);
        self.operands.sort_by_key(|operand| operand.field);
        let known = self.operands.len();
        for instruction in &self.instructions {
            // A page's address means nothing without its low half.
            let Some(reference) = instruction.reference.filter(|it| it.encoding != Encoding::A64Page) else { continue };
            let field = instruction.address + reference.offset.into();
            let extent = field..field + reference.size.max(1).into();
            if within(&self.operands[..known], extent).is_empty() {
                self.operands.push(Operand::pointing(field, unit.source.locate(piece, reference.target), Part::Whole));
            }
        }
        if known > 0 {
            self.operands.sort_by_key(|operand| operand.field);
        }
    }

    fn place_labels(&mut self, piece: &Piece) {
        let operands = self.operands.iter().filter(|operand| !operand.via_got).filter_map(|operand| operand.target);
        let targets = operands.chain(self.cases.iter().map(|case| case.1)).filter(|target| piece.holds(*target));
        self.labels.clear();
        self.labels.extend(targets.filter(|it| *it != piece.start || piece.name.is_none()).map(|it| it.address));
        self.labels.sort_unstable();
        self.labels.dedup();
        let mut starts = self.instructions.iter().map(|instruction| instruction.address).peekable();
        self.labels.retain(|label| {
            while starts.next_if(|start| start < label).is_some() {}
            starts.peek() == Some(label)
        });
    }

    /// The number of the label at `target`.
    pub fn label(&self, piece: &Piece, target: Location) -> Option<usize> {
        piece.holds(target).then(|| self.labels.binary_search(&target.address).ok()).flatten().map(|index| index + 1)
    }

    /// The instruction or the data that holds `address`.
    pub fn instruction_at(&self, address: Address) -> Option<&Instruction> {
        let rest = &self.instructions[self.instructions.partition_point(|one| one.end() <= address)..];
        rest.first().filter(|first| first.address <= address)
    }

    pub fn operands_in(&self, range: Range<Address>) -> &[Operand<'a>] {
        within(&self.operands, range)
    }
}

fn within<'b, 'a>(operands: &'b [Operand<'a>], range: Range<Address>) -> &'b [Operand<'a>] {
    let rest = &operands[operands.partition_point(|operand| operand.field < range.start)..];
    &rest[..rest.partition_point(|operand| operand.field < range.end)]
}

/// Cuts data into aligned words, with halves and bytes at its ends.
pub fn cut_data(mut data: Code, instructions: &mut Vec<Instruction>) {
    let fits = |data: Code, size: u8| data.address.0.is_multiple_of(size.into()) && data.bytes.len() >= size.into();
    while let Some(size) = [4, 2, 1].into_iter().find(|size| fits(data, *size)) {
        instructions.push(Instruction { flow: Flow::Invalid, ..Instruction::plain(data.address, size) });
        data = data.from(data.address + size.into());
    }
}
