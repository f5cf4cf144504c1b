//! A printer that remembers. Most of a program is a few thousand instructions over and over, and copying their text
//! is several times faster than formatting it.

use crate::arch::text::{OperandName, Printer};
use crate::arch::{Code, Instruction};

const SLOT_BITS: u32 = 14;

pub struct Memo {
    printer: Box<dyn Printer>,
    /// An instruction's bytes after a 1 that fixes their number, and its text.
    slots: Vec<(u128, String)>,
}

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, slots: vec![Default::default(); 1 << SLOT_BITS] }
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        // The text of these depends on more than their bytes: in Thumb code, on an `it` before them.
        if !names.is_empty() || instruction.reference.is_some() || instruction.thumb {
            return self.printer.print(code, names, text);
        }
        let key = code.bytes.iter().fold(1, |key: u128, byte| key << 8 | u128::from(*byte));
        let hash = (key as u64 ^ (key >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (known, spelling) = &mut self.slots[(hash >> (64 - SLOT_BITS)) as usize];
        if *known != key {
            spelling.clear();
            *known = key;
            self.printer.print(code, names, spelling);
        }
        text.push_str(spelling);
        !spelling.is_empty()
    }
}
