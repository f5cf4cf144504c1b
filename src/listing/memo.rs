//! A printer that remembers. Most of a program is a few thousand instructions over and over, and copying their text
//! is several times faster than formatting it.

use crate::arch::text::{OperandName, Part, Printer};
use crate::arch::{Code, Instruction};

const SLOT_BITS: u32 = 16;
/// What a cache line has left for text.
const LONGEST_TEXT: usize = 53;
/// Stands for the name in a remembered text.
const BLANK: &str = "\0";

pub struct Memo {
    printer: Box<dyn Printer>,
    slots: Vec<Slot>,
    scratch: String,
}

/// One cache line with the text in it, since waiting for memory is most of what a search costs.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Slot {
    key: u64,
    /// The lengths of the text before and after the blank.
    before: u8,
    after: Option<u8>,
    text: [u8; LONGEST_TEXT],
}

const EMPTY: Slot = Slot { key: 0, before: 0, after: None, text: [0; LONGEST_TEXT] };

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, slots: vec![EMPTY; 1 << SLOT_BITS], scratch: String::new() }
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let slot = key(instruction, code, names).and_then(|key| self.find(key, code, names.first()));
        let remembered = slot.and_then(|slot| {
            let whole = slot.text.get(..usize::from(slot.before) + usize::from(slot.after.unwrap_or(0)))?;
            Some((str::from_utf8(whole).ok()?.split_at_checked(slot.before.into())?, slot.after.is_some()))
        });
        let Some(((before, after), has_blank)) = remembered else { return self.printer.print(code, names, text) };
        text.push_str(before);
        if let (true, [name]) = (has_blank, names) {
            text.extend([name.text, after]);
        }
        true
    }

    /// The text of an instruction that has no names, if it is of a kind that is remembered.
    /// `code` starts at the instruction, and may go on past it.
    pub fn recall(&mut self, instruction: &Instruction, code: Code) -> Option<&[u8]> {
        let slot = self.find(key(instruction, code, &[])?, code.of(instruction), None)?;
        slot.text.get(..slot.before.into())
    }

    #[inline]
    fn find(&mut self, key: u64, code: Code, name: Option<&OperandName>) -> Option<&Slot> {
        let index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        if self.slots[index].key != key {
            self.slots[index] = self.learn(key, code, name)?;
        }
        Some(&self.slots[index])
    }

    #[cold]
    fn learn(&mut self, key: u64, code: Code, name: Option<&OperandName>) -> Option<Slot> {
        let blank = name.map(|name| OperandName { text: BLANK, ..*name });
        self.scratch.clear();
        self.printer.print(code, blank.as_slice(), &mut self.scratch).then_some(())?;
        let (before, after) = if name.is_some() { self.scratch.split_once(BLANK)? } else { (&self.scratch[..], "") };
        let mut slot = Slot { key, before: before.len() as u8, after: name.map(|_| after.len() as u8), ..EMPTY };
        let (first, second) = slot.text.get_mut(..before.len() + after.len())?.split_at_mut(before.len());
        first.copy_from_slice(before.as_bytes());
        second.copy_from_slice(after.as_bytes());
        Some(slot)
    }
}

/// The bytes that decide the text, under a top byte that counts them. A field that a name replaces decides nothing.
fn key(instruction: &Instruction, code: Code, names: &[OperandName]) -> Option<u64> {
    // The text of a Thumb instruction depends on any `it` before it.
    if instruction.thumb || instruction.size > 7 {
        return None;
    }
    let short = || code.bytes.iter().rfold(0, |bytes: u64, byte| bytes << 8 | u64::from(*byte));
    let bytes = code.bytes.first_chunk().map_or_else(short, |chunk| u64::from_le_bytes(*chunk))
        & ((1 << (8 * instruction.size)) - 1);
    let unused = match (instruction.reference, names) {
        (None, []) => 0,
        // Only on x86 is a field made of whole bytes after the opcode.
        (Some(field), [name]) if field.offset == name.offset && field.offset > 0 && is_plain(name) => {
            ((1 << (8 * field.size)) - 1) << (8 * field.offset)
        }
        _ => return None,
    };
    Some(u64::from(instruction.size) << 56 | bytes & !unused)
}

fn is_plain(name: &OperandName) -> bool {
    name.part == Part::Whole && !name.via_got
}
