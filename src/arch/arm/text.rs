//! A32 and Thumb as text, through Capstone.

use capstone::prelude::*;

use super::thumb;
use crate::arch::bits::half_at;
use crate::arch::instruction::Code;
use crate::arch::text::{OperandName, Part, Printer, columns, put_literal, put_name};

pub struct ArmPrinter {
    /// For A32 and for Thumb.
    engines: [Option<Capstone>; 2],
    /// The current `it` block so far. Capstone forgets it between calls, so it is decoded again each time.
    block: Vec<u8>,
}

impl ArmPrinter {
    pub fn new() -> ArmPrinter {
        let engine = |mode| Capstone::new().arm().mode(mode).build().ok();
        ArmPrinter { engines: [arch::arm::ArchMode::Arm, arch::arm::ArchMode::Thumb].map(engine), block: Vec::new() }
    }
}

impl Printer for ArmPrinter {
    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let Some(engine) = &self.engines[usize::from(code.thumb)] else { return false };
        let address = code.address.0.wrapping_sub(self.block.len() as u64);
        self.block.extend_from_slice(code.bytes);
        let decoded = engine.disasm_all(&self.block, address).ok();
        let count = decoded.as_ref().map_or(0, |decoded| decoded.len());
        let last = decoded.as_ref().and_then(|decoded| decoded.last()).filter(|last| last.address() == code.address.0);
        if !code.thumb || last.is_none() || count > half_at(&self.block, 0).map_or(0, thumb::block_length).into() {
            self.block.clear();
        }
        let Some(instruction) = last else { return false };
        let start = text.len();
        columns(text, instruction.mnemonic().unwrap_or_default(), instruction.op_str().unwrap_or_default());
        if let Some(name) = names.first().filter(|name| !put_literal(text, start, name.text)) {
            let prefix = match name.part {
                Part::High => "#:upper16:",
                Part::Low => "#:lower16:",
                _ => "",
            };
            put_name(text, start, &format!("{prefix}{}", name.text), "@");
        }
        true
    }
}
