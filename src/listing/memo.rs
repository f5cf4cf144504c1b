//! A printer that remembers. Most of a program is a few thousand instructions over and over, and copying their text
//! is several times faster than formatting it.

use crate::arch::text::{OperandName, Part, Printer};
use crate::arch::{Code, Instruction};

const SLOT_BITS: u32 = 13;
/// Stands for the name in a remembered text.
const BLANK: &str = "\0";

pub struct Memo {
    printer: Box<dyn Printer>,
    slots: Vec<Slot>,
}

#[derive(Clone, Default)]
struct Slot {
    key: u64,
    text: String,
    blank: Option<usize>,
}

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, slots: vec![Slot::default(); 1 << SLOT_BITS] }
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let Some(key) = key(instruction, code, names) else { return self.printer.print(code, names, text) };
        let slot = &mut self.slots[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        if slot.key != key {
            slot.text.clear();
            let blank = names.first().map(|name| OperandName { text: BLANK, ..*name });
            self.printer.print(code, blank.as_slice(), &mut slot.text);
            (slot.key, slot.blank) = (key, blank.and_then(|_| slot.text.find(BLANK)));
        }
        match (slot.blank, names) {
            (Some(at), [name]) => text.extend([&slot.text[..at], name.text, &slot.text[at + BLANK.len()..]]),
            (_, []) => text.push_str(&slot.text),
            _ => return self.printer.print(code, names, text),
        }
        !slot.text.is_empty()
    }
}

/// The bytes that decide the text, under a top byte that counts them. A field that a name replaces decides nothing.
fn key(instruction: &Instruction, code: Code, names: &[OperandName]) -> Option<u64> {
    // The text of a Thumb instruction depends on any `it` before it.
    if instruction.thumb || code.bytes.len() > 7 {
        return None;
    }
    let bytes = code.bytes.iter().rfold(0, |bytes: u64, byte| bytes << 8 | u64::from(*byte));
    let unused = match (instruction.reference, names) {
        (None, []) => 0,
        // Only on x86 is a field made of whole bytes after the opcode.
        (Some(field), [name]) if field.offset == name.offset && field.offset > 0 && is_plain(name) => {
            ((1 << (8 * field.size)) - 1) << (8 * field.offset)
        }
        _ => return None,
    };
    Some((code.bytes.len() as u64) << 56 | bytes & !unused)
}

fn is_plain(name: &OperandName) -> bool {
    name.part == Part::Whole && !name.via_got
}
