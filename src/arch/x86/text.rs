//! x86-64 and i386 as text, through iced.

use std::cell::RefCell;
use std::rc::Rc;

use iced_x86::{
    Decoder, DecoderOptions, Formatter, GasFormatter, IntelFormatter, OpKind, SymbolResolver, SymbolResult,
};

use crate::arch::instruction::Code;
use crate::arch::text::{OperandName, Part, Printer, Syntax};

/// The names for the instruction being formatted; empty where it has none.
#[derive(Default)]
struct PendingNames {
    displacement: String,
    immediate: String,
}

/// Hands the pending names to iced, which asks for them while it formats.
struct NameLender {
    pending: Rc<RefCell<PendingNames>>,
    lent: String,
}

impl SymbolResolver for NameLender {
    fn symbol(
        &mut self,
        raw: &iced_x86::Instruction,
        _: u32,
        operand: Option<u32>,
        value: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let mut pending = self.pending.borrow_mut();
        let name =
            if raw.op_kind(operand?) == OpKind::Memory { &mut pending.displacement } else { &mut pending.immediate };
        if name.is_empty() {
            return None;
        }
        std::mem::swap(name, &mut self.lent);
        name.clear();
        Some(SymbolResult::with_str(value, &self.lent))
    }
}

pub struct X86Printer {
    bitness: u32,
    formatter: Box<dyn Formatter>,
    pending: Rc<RefCell<PendingNames>>,
}

impl X86Printer {
    pub fn new(bitness: u32, syntax: Syntax) -> X86Printer {
        let pending = Rc::new(RefCell::new(PendingNames::default()));
        let names =
            Some(Box::new(NameLender { pending: Rc::clone(&pending), lent: String::new() }) as Box<dyn SymbolResolver>);
        let mut formatter: Box<dyn Formatter> = match syntax {
            Syntax::Att => Box::new(GasFormatter::with_options(names, None)),
            Syntax::Intel => Box::new(IntelFormatter::with_options(names, None)),
        };
        let options = formatter.options_mut();
        options.set_first_operand_char_index(7);
        options.set_uppercase_hex(false);
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_rip_relative_addresses(true);
        options.set_show_useless_prefixes(true);
        X86Printer { bitness, formatter, pending }
    }
}

impl Printer for X86Printer {
    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let mut decoder = Decoder::with_ip(self.bitness, code.bytes, code.address.0, DecoderOptions::NONE);
        let raw = decoder.decode();
        if raw.is_invalid() {
            return false;
        }
        let mut pending = self.pending.borrow_mut();
        pending.displacement.clear();
        pending.immediate.clear();
        for name in names {
            let fields = decoder.get_constant_offsets(&raw);
            if fields.has_displacement() && fields.displacement_offset() == usize::from(name.offset) {
                write_name(name, &mut pending.displacement);
            } else if fields.has_immediate() && fields.immediate_offset() == usize::from(name.offset) {
                write_name(name, &mut pending.immediate);
            }
        }
        drop(pending);
        self.formatter.format(&raw, text);
        true
    }
}

fn write_name(name: &OperandName, text: &mut String) {
    text.push_str(name.text);
    text.push_str(match name.part {
        _ if name.via_got => "@GOT",
        Part::ThreadLocal => "@TLS",
        Part::FromGot => "@GOTOFF",
        _ => "",
    });
}
