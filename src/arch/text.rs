//! Instructions as text, with names in place of the numbers in their operands.

use std::fmt::Write;
use std::ops::Range;

use super::instruction::Code;
use super::relocation::Role;
pub use crate::map::Part;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

impl Part {
    pub fn of(role: Role) -> Part {
        match role {
            Role::High => Part::High,
            Role::Low | Role::LowOfLabel => Part::Low,
            Role::ThreadLocal => Part::ThreadLocal,
            Role::FromGot => Part::FromGot,
            _ => Part::Whole,
        }
    }
}

/// The name for the operand whose field starts at `offset` in its instruction.
#[derive(Clone, Copy, Debug)]
pub struct OperandName<'a> {
    pub offset: u8,
    pub text: &'a str,
    pub part: Part,
    pub pc_relative: bool,
    pub via_got: bool,
}

impl OperandName<'_> {
    pub const NONE: Self = OperandName { offset: 0, text: "", part: Part::Whole, pc_relative: false, via_got: false };
}

pub trait Printer {
    /// Appends the instruction at the start of `code`; false if it does not decode.
    /// Instructions of one run must be given in order.
    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool;

    /// Whether the instruction's text can depend on the instructions before it.
    fn needs_context(&self, _code: Code) -> bool {
        false
    }
}

/// Puts `name` in place of the last number in the operands of `text[start..]`.
/// With no number there, the name goes into a memory operand that left out its zero, or else into a comment.
pub(super) fn put_name(text: &mut String, start: usize, name: &str, comment: &str) {
    let operands = text[start..].find(' ').map_or(text.len(), |space| start + space);
    if let Some(number) = last_number(text, operands) {
        text.replace_range(number, name);
    } else if text.ends_with(']') {
        text.insert_str(text.len() - 1, &format!(", {name}"));
    } else {
        let _ = write!(text, "  {comment} {name}");
    }
}

/// Replaces a whole PC-relative memory operand, as in `ldr r0, [pc, #8]`.
pub(super) fn put_literal(text: &mut String, start: usize, name: &str) -> bool {
    let Some(open) = text[start..].find("[pc") else { return false };
    text.replace_range(start + open.., name);
    true
}

fn last_number(text: &str, from: usize) -> Option<Range<usize>> {
    let mut found = None;
    let mut start = from;
    let mut previous = "";
    for token in text[from..].split([' ', ',', '[', ']', '(', ')', '!']) {
        let is_number = token.trim_start_matches(['#', '-']).starts_with(|first: char| first.is_ascii_digit());
        if is_number && previous != "lsl" {
            found = Some(start..start + token.len());
        }
        start += token.len() + 1;
        previous = token;
    }
    found
}

/// Writes the mnemonic and operands in two columns.
pub(super) fn columns(text: &mut String, mnemonic: &str, operands: impl std::fmt::Display) {
    let _ = write!(text, "{mnemonic:<6} {operands}");
    text.truncate(text.trim_end().len());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_replaces_the_operand_that_held_the_number() {
        for (before, after) in [
            ("tbz w0, #3, #0x40", "tbz w0, #3, x"),
            ("ldr x0, [x1, #8]", "ldr x0, [x1, x]"),
            ("ldr x0, [x1]", "ldr x0, [x1, x]"),
            ("add x0, x0, #0, lsl #12", "add x0, x0, x, lsl #12"),
            ("ld a0,-8(a1)", "ld a0,x(a1)"),
            ("blr x1", "blr x1  // x"),
        ] {
            let mut text = before.to_owned();
            put_name(&mut text, 0, "x", "//");
            assert_eq!(text, after);
        }
    }
}
