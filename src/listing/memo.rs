//! A printer that remembers. Most of a program is a few thousand instructions over and over, and copying their text
//! is several times faster than formatting it.

use crate::arch::text::{OperandName, Part, Printer};
use crate::arch::{Code, Instruction};

const SLOT_BITS: u32 = 16;
/// How much text to gather before starting afresh.
const MOST_TEXT: usize = 4 << 20;
/// Stands for the name in a remembered text.
const BLANK: &str = "\0";

pub struct Memo {
    printer: Box<dyn Printer>,
    slots: Vec<Slot>,
    texts: String,
}

/// Small, since waiting for memory is most of what a search costs.
#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    start: u32,
    /// The lengths of the text before and after the blank.
    before: u8,
    after: Option<u8>,
}

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, slots: vec![Slot::default(); 1 << SLOT_BITS], texts: String::new() }
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let slot = key(instruction, code, names).and_then(|key| self.find(key, code, names.first()));
        let Some(Slot { start, before, after, .. }) = slot else { return self.printer.print(code, names, text) };
        let (before, rest) = self.texts[start as usize..].split_at(before.into());
        text.push_str(before);
        if let (Some(after), [name]) = (after, names) {
            text.extend([name.text, &rest[BLANK.len()..][..after.into()]]);
        }
        true
    }

    /// The text of an instruction that has no names, if it is of a kind that is remembered.
    pub fn recall(&mut self, instruction: &Instruction, code: Code) -> Option<&str> {
        let slot = self.find(key(instruction, code, &[])?, code, None)?;
        self.texts.get(slot.start as usize..)?.get(..slot.before.into())
    }

    fn find(&mut self, key: u64, code: Code, name: Option<&OperandName>) -> Option<Slot> {
        let index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        if self.slots[index].key != key {
            self.slots[index] = self.learn(key, code, name)?;
        }
        Some(self.slots[index])
    }

    fn learn(&mut self, key: u64, code: Code, name: Option<&OperandName>) -> Option<Slot> {
        if self.texts.len() > MOST_TEXT {
            self.texts.clear();
            self.slots.fill(Slot::default());
        }
        let (start, blank) = (self.texts.len(), name.map(|name| OperandName { text: BLANK, ..*name }));
        self.printer.print(code, blank.as_slice(), &mut self.texts).then_some(())?;
        let (text, length) = (&self.texts[start..], |text: &str| u8::try_from(text.len()).ok());
        let (before, after) = match name {
            Some(_) => text.split_once(BLANK).and_then(|(before, after)| Some((before, Some(length(after)?))))?,
            None => (text, None),
        };
        Some(Slot { key, start: start as u32, before: length(before)?, after })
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
