//! A printer that remembers. Most of a program is a few thousand instructions over and over, and copying their text
//! instead of formatting it saves about a seventh of the time that listing a large x86-64 library takes.

use std::ops::Range;

use foldhash::HashMap;

use crate::arch::text::{OperandName, Part, Printer};
use crate::arch::{Code, Instruction};

/// Stands for the name in a remembered text.
const BLANK: &str = "\0";
/// With more, the table would no longer fit in the cache.
const MOST_TEXTS: usize = 1 << 16;

pub struct Memo {
    printer: Box<dyn Printer>,
    /// By [`key`].
    known: HashMap<u64, Remembered>,
    texts: String,
}

/// Parts of `texts`.
#[derive(Clone)]
struct Remembered {
    before_name: Range<u32>,
    end: u32,
}

impl Memo {
    pub fn new(printer: Box<dyn Printer>) -> Memo {
        Memo { printer, known: HashMap::default(), texts: String::new() }
    }

    pub fn print(&mut self, instruction: &Instruction, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let Some(Remembered { before_name, end }) = self.find(instruction, code, names) else {
            return self.printer.print(code, names, text);
        };
        text.push_str(&self.texts[before_name.start as usize..before_name.end as usize]);
        if let [name] = names {
            text.push_str(name.text);
            text.push_str(&self.texts[before_name.end as usize + BLANK.len()..end as usize]);
        }
        true
    }

    #[inline]
    fn find(&mut self, instruction: &Instruction, code: Code, names: &[OperandName]) -> Option<Remembered> {
        if self.printer.needs_context(code) {
            return None;
        }
        let key = key(instruction, code, names)?;
        self.known.get(&key).cloned().or_else(|| self.learn(key, code, names.first()))
    }

    #[cold]
    fn learn(&mut self, key: u64, code: Code, name: Option<&OperandName>) -> Option<Remembered> {
        if self.known.len() == MOST_TEXTS {
            self.known.clear();
            self.texts.clear();
        }
        let start = self.texts.len();
        let blank = name.map(|name| OperandName { text: BLANK, ..*name });
        let is_printed = self.printer.print(code, blank.as_slice(), &mut self.texts);
        let blank_offset = self.texts[start..].find(BLANK);
        if !is_printed || blank_offset.is_some() != name.is_some() {
            self.texts.truncate(start);
            return None;
        }
        let length = blank_offset.unwrap_or(self.texts.len() - start);
        let remembered =
            Remembered { before_name: start as u32..(start + length) as u32, end: self.texts.len() as u32 };
        self.known.insert(key, remembered.clone());
        Some(remembered)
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
