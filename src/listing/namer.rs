//! Spells what the operands of one function refer to: labels, names, strings and the targets of jump tables.

use std::fmt::Write;

use super::body::Body;
use super::source::{Location, Name, Operand, Piece};
use super::spelling::{Spellings, write_label, write_string};
use super::style::{Paint, Style};
use super::unit::Unit;
use crate::arch::idioms::Idioms;
use crate::arch::text::Part;
use crate::arch::{Flow, Instruction};
use crate::query::names::Addend;

pub struct Namer<'n, 'a> {
    pub unit: &'n Unit<'a>,
    pub piece: &'n Piece<'a>,
    pub body: &'n Body<'a>,
    pub spellings: &'n Spellings,
    pub style: Style,
}

impl<'a> Namer<'_, 'a> {
    /// Appends the operand's label or name, if it has either, and tells whether it goes through the GOT.
    pub fn write(&self, operand: &Operand<'a>, text: &mut String) -> Option<bool> {
        if let Some(label) = operand.target.filter(|_| !operand.via_got).and_then(|it| self.body.label(self.piece, it))
        {
            self.style.paint(text, Paint::Label, |text| write_label(label, text));
            return Some(false);
        }
        let ((name, addend), via_got) = match operand.meaning {
            Some(meaning) => (meaning, operand.via_got),
            None => match self.unit.source.got_slot(operand.target?) {
                Some(name) => ((name, 0), true),
                None => (self.unit.source.name(operand.target?)?, false),
            },
        };
        self.style.paint(text, Paint::Name, |text| {
            self.spellings.write(name, text);
            if addend != 0 && !self.is_bias(operand, name) {
                let _ = write!(text, "{}", Addend(addend));
            }
        });
        Some(via_got)
    }

    /// Whether the addend only makes up for where the field is, in a way that no relocation type declares.
    fn is_bias(&self, operand: &Operand, name: Name) -> bool {
        name == Name::Symbol(b"_GLOBAL_OFFSET_TABLE_")
            || operand.part == Part::ThreadLocal && self.unit.idioms == Idioms::Arm
    }

    /// Appends the string that an operand points to, or what the literal that it loads refers to.
    pub fn describe_target(&self, operand: &Operand<'a>, instruction: &Instruction, comment: &mut String) {
        let is_plain = !operand.via_got && !matches!(operand.part, Part::High | Part::ThreadLocal);
        let Some(target) = operand.target.filter(|_| is_plain && instruction.target().is_none()) else { return };
        let length = comment.len();
        if let Some(bytes) = self.unit.source.constants(target) {
            let start = separate(comment).len();
            write_string(bytes, comment);
            comment.truncate(if comment.len() == start { length } else { comment.len() });
        } else if let Some(literal) = self.literal_at(target).filter(|_| instruction.flow != Flow::Invalid) {
            if self.write(literal, separate(comment)).is_none() {
                comment.truncate(length);
            }
            self.describe_target(literal, &Instruction { flow: Flow::Invalid, ..*instruction }, comment);
        }
    }

    fn literal_at(&self, target: Location) -> Option<&Operand<'a>> {
        let is_data = self.piece.holds(target) && self.body.instruction_at(target.address)?.flow == Flow::Invalid;
        self.body.operands_in(target.address..target.address + 1).first().filter(|_| is_data)
    }

    pub fn write_cases(&self, jump: &Instruction, comment: &mut String) {
        let cases = &self.body.cases[self.body.cases.partition_point(|case| case.0 < jump.address)..];
        for (index, (_, target)) in cases.iter().take_while(|case| case.0 == jump.address).enumerate() {
            if index == 0 {
                separate(comment).push_str("targets:");
            }
            comment.push(' ');
            if self.write(&Operand::pointing(jump.address, Some(*target), Part::Whole), comment).is_none() {
                let _ = write!(comment, "{}", target.address);
            }
        }
    }
}

/// Makes room for another item in a comment.
pub fn separate(comment: &mut String) -> &mut String {
    comment.push_str(if comment.is_empty() { "" } else { " " });
    comment
}
