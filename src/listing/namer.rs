//! Spells what the operands of one passage refer to: labels, names, strings and the targets of jump tables.

use std::fmt::Write;

use super::options::{Paint, Style};
use super::passage::Body;
use super::spelling::{write_label, write_name, write_string};
use crate::arch::text::Part;
use crate::code::{Model, Reference, Symbolic};
use crate::format::Address;
use crate::query::names::{Addend, Demangler};

pub struct Namer<'n, 'a> {
    pub model: &'n Model<'a>,
    pub body: &'n Body<'n, 'a>,
    pub demangler: &'a Demangler<'a>,
    pub style: Style,
}

impl<'a> Namer<'_, 'a> {
    /// Appends the operand's label or name, and tells whether it has either.
    pub fn write(&self, operand: &Reference<'a>, is_in_data: bool, text: &mut String) -> bool {
        // The linker has put another instruction here, which may have nothing to do with the symbol.
        if operand.relaxed && operand.target.is_none() {
            return false;
        }
        if !operand.via_got && operand.target.is_some_and(|target| self.write_label(target, text)) {
            return true;
        }
        let Some(mut symbolic) = operand.symbolic.or_else(|| self.model.name_of(operand.target?)) else { return false };
        // These addends only make up for where the field is, in a way that no relocation type declares.
        if symbolic.addend != 0
            && (is_in_data && operand.part == Part::ThreadLocal
                || *self.model.source.text(symbolic.name) == *b"_GLOBAL_OFFSET_TABLE_")
        {
            symbolic.addend = 0;
        }
        self.write_symbolic(symbolic, text);
        true
    }

    fn write_label(&self, target: Address, text: &mut String) -> bool {
        let Some(number) = self.body.label(target) else { return false };
        text.push_str(self.style.start(Paint::Label));
        write_label(number, text);
        text.push_str(self.style.end());
        true
    }

    fn write_symbolic(&self, symbolic: Symbolic<'a>, text: &mut String) {
        text.push_str(self.style.start(Paint::Name));
        write_name(self.demangler, self.model.source, symbolic.name, text);
        if symbolic.addend != 0 {
            let _ = write!(text, "{}", Addend(symbolic.addend));
        }
        text.push_str(self.style.end());
    }

    /// Appends the string that an operand points to, or what the literal that it loads refers to.
    pub fn describe_target(&self, operand: &Reference<'a>, is_in_data: bool, comment: &mut String) {
        let Some(target) = operand.target else { return };
        if operand.via_got || matches!(operand.part, Part::High | Part::ThreadLocal) {
            return;
        }
        let length = comment.len();
        if self.body.range.contains(&target) {
            if !is_in_data
                && self.model.instructions.extent_over(target).is_none()
                && let Some(literal) = self.body.reference_at(target)
            {
                if !self.write(literal, true, separate(comment)) {
                    comment.truncate(length);
                }
                self.describe_target(literal, true, comment);
            }
        } else if let Some(memory) = self.model.source.memory(target)
            && !memory.is_code
            && !memory.is_writable
            && !write_string(memory.bytes, separate(comment))
        {
            comment.truncate(length);
        }
    }

    pub fn write_targets(&self, jump: Address, comment: &mut String) {
        let Some(jump) = self.model.indirect_jump(jump) else { return };
        for (index, target) in jump.targets.iter().enumerate() {
            if index == 0 {
                separate(comment).push_str("targets:");
            }
            comment.push(' ');
            if self.write_label(target, comment) {
                continue;
            }
            match self.model.name_of(target) {
                Some(symbolic) => self.write_symbolic(symbolic, comment),
                None => _ = write!(comment, "{target}"),
            }
        }
    }
}

/// Makes room for another item in a comment.
pub fn separate(comment: &mut String) -> &mut String {
    if !comment.is_empty() {
        comment.push(' ');
    }
    comment
}
