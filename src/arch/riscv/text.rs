//! RISC-V as text, through disc-v.

use std::fmt::Write;

use super::instructions::{AUIPC, JALR, Variant};
use crate::arch::bits::half_at;
use crate::arch::instruction::Code;
use crate::arch::text::{OperandName, Part, Printer, put_name};

pub struct RiscvPrinter {
    pub variant: Variant,
}

impl Printer for RiscvPrinter {
    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool {
        // disc-v would print the floating-point store whose encoding these have taken over.
        if half_at(code.bytes, 0).is_some_and(|half| self.variant.is_code_size_instruction(half)) {
            return false;
        }
        let isa = if self.variant.is_64 { disc_v::Isa::Rv64 } else { disc_v::Isa::Rv32 };
        let Some(mut instruction) = disc_v::decode_bytes(isa, code.address.0, code.bytes) else { return false };
        if instruction.is_illegal() {
            return false;
        }
        let opcode = code.bytes[0] as u32 & 0x7f;
        // `mv a0,a0` and `jalr ra` are aliases that hide the zero which the name replaces.
        if !names.is_empty() && matches!(opcode, 0x13 | JALR) {
            instruction = instruction.without_aliases();
        }
        let start = text.len();
        // `mnemonic()` would leave out the ordering of an atomic instruction.
        let _ = write!(text, "{instruction}");
        if let Some(length) = text[start..].find(' ') {
            text.insert_str(start + length, "      ".get(length..).unwrap_or_default());
        }
        let Some(name) = names.first() else { return true };
        let modifier = match (name.part, opcode) {
            (Part::ThreadLocal, _) => "%tls",
            (_, AUIPC) if name.via_got => "%got_pcrel_hi",
            (_, AUIPC) => "%pcrel_hi",
            (Part::High, _) => "%hi",
            (Part::Low, _) if !name.pc_relative => "%lo",
            (Part::Low, _) | (_, JALR) => "%pcrel_lo",
            _ => "",
        };
        if !modifier.is_empty() {
            put_name(text, start, &format!("{modifier}({})", name.text), "#");
        } else if let Some(last) = text[start..].rfind([',', ' ']) {
            text.replace_range(start + last + 1.., name.text);
        }
        true
    }
}
