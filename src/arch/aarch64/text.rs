//! AArch64 as text, through Capstone.

use capstone::prelude::*;

use crate::arch::instruction::Code;
use crate::arch::text::{OperandName, Part, Printer, columns, put_name};

pub struct A64Printer(Option<Capstone>);

impl A64Printer {
    pub fn new() -> A64Printer {
        A64Printer(Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build().ok())
    }
}

impl Printer for A64Printer {
    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let Some(capstone) = &self.0 else { return false };
        let Ok(decoded) = capstone.disasm_count(code.bytes, code.address.0, 1) else { return false };
        let Some(instruction) = decoded.first() else { return false };
        let start = text.len();
        let mnemonic = match instruction.mnemonic().unwrap_or_default() {
            "b.hs" => "b.cs",
            "b.lo" => "b.cc",
            mnemonic => mnemonic,
        };
        columns(text, mnemonic, instruction.op_str().unwrap_or_default());
        if let Some(name) = names.first() {
            let prefix = match (name.part, name.via_got) {
                _ if mnemonic == "adr" => "",
                (Part::Low, true) => ":got_lo12:",
                (Part::Low, false) => ":lo12:",
                (Part::ThreadLocal, _) => ":tls:",
                (_, true) => ":got:",
                _ => "",
            };
            put_name(text, start, &format!("{prefix}{}", name.text), "//");
        }
        true
    }
}
