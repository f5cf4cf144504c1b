//! A printer that remembers. Most of a program is a few thousand instructions over and over, and their text is copied
//! in place of being formatted again.
//!
//! What is left of the cost is waiting for memory. So each instruction has one slot that its text can be in, and a slot
//! is one cache line, with the text inside. Against a hash map of ranges of one string, that takes a fifth off the
//! time for listing a large x86-64 program.

use std::hint::black_box;

use arrayvec::ArrayString;

use crate::arch::text::{OperandName, Part, Printer};
use crate::arch::{Code, Instruction};

/// Stands for the name in a text that is being learnt.
const BLANK: &str = "\0";
/// The table starts small, so that a short listing does not pay for clearing megabytes.
const FEWEST_SLOT_BITS: u32 = 10;
const MOST_SLOT_BITS: u32 = 16;

pub struct Memo {
    printer: Box<dyn Printer>,
    slots: Vec<Slot>,
    /// Since the slots last grew in number.
    misses: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot {
    /// By [`key`], which is never 0.
    key: u64,
    /// Where in the text the name goes.
    name_offset: u8,
    text: ArrayString<48>,
}

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, slots: vec![Slot::default(); 1 << FEWEST_SLOT_BITS], misses: 0 }
    }

    /// Reads the slots of instructions that are about to be printed. In this short loop the CPU fetches many at once.
    pub fn prefetch(&self, instructions: &[Instruction], code: Code) {
        let keys = instructions.iter().filter_map(|instruction| key(instruction, code.of(instruction), &[]));
        black_box(keys.fold(0, |all, key| all | self.slots[self.index_of(key)].key));
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let key = match key(instruction, code, names) {
            Some(key) if !self.printer.needs_context(code) => key,
            _ => return self.printer.print(code, names, text),
        };
        if self.slots[self.index_of(key)].key != key && self.learn(key, code, names.first(), text).is_none() {
            return self.printer.print(code, names, text);
        }
        let slot = &self.slots[self.index_of(key)];
        if let [name] = names {
            let (before, after) = slot.text.split_at(slot.name_offset.into());
            text.extend([before, name.text, after]);
        } else {
            text.push_str(&slot.text);
        }
        true
    }

    #[inline]
    fn index_of(&self, key: u64) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        ((key ^ key >> 29).wrapping_mul(GOLDEN_RATIO) >> (64 - self.slots.len().ilog2())) as usize
    }

    /// `None` if the text does not fit a slot, or has no place for the name. `scratch` is left as it was.
    #[cold]
    fn learn(&mut self, key: u64, code: Code, name: Option<&OperandName>, scratch: &mut String) -> Option<()> {
        self.misses += 1;
        if self.misses > self.slots.len() && self.slots.len() < 1 << MOST_SLOT_BITS {
            self.slots = vec![Slot::default(); 8 * self.slots.len()];
            self.misses = 0;
        }
        let start = scratch.len();
        let blank = name.map(|name| OperandName { text: BLANK, ..*name });
        let is_printed = self.printer.print(code, blank.as_slice(), scratch);
        let slot = if is_printed { Slot::new(key, &scratch[start..], name.is_some()) } else { None };
        scratch.truncate(start);
        let index = self.index_of(key);
        self.slots[index] = slot?;
        Some(())
    }
}

impl Slot {
    fn new(key: u64, text: &str, has_name: bool) -> Option<Slot> {
        let (before, after) = if has_name { text.split_once(BLANK)? } else { (text, "") };
        let mut text = ArrayString::from(before).ok()?;
        text.try_push_str(after).ok()?;
        Some(Slot { key, name_offset: before.len() as u8, text })
    }
}

/// The bytes that decide the text, under a top byte that counts them. A field that a name replaces decides nothing.
#[inline]
fn key(instruction: &Instruction, code: Code, names: &[OperandName]) -> Option<u64> {
    if code.bytes.len() > 7 {
        return None;
    }
    let bytes = code.bytes.iter().rfold(0, |bytes: u64, byte| bytes << 8 | u64::from(*byte));
    let unused = match (instruction.operand, names) {
        (None, []) => 0,
        // A field that starts after the opcode is made of whole bytes.
        (Some(field), [name]) if field.offset > 0 && field.offset as u8 == name.offset && is_plain(name) => {
            ((1 << (8 * field.size)) - 1) << (8 * field.offset)
        }
        _ => return None,
    };
    Some((code.bytes.len() as u64) << 56 | u64::from(!names.is_empty()) << 63 | bytes & !unused)
}

fn is_plain(name: &OperandName) -> bool {
    name.part == Part::Whole && !name.via_got
}
