//! A32 and Thumb as text, through Capstone.

use capstone::prelude::*;

use super::instructions::THUMB;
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
        let modes = [arch::arm::ArchMode::Arm, arch::arm::ArchMode::Thumb];
        let engines = modes.map(|mode| Capstone::new().arm().mode(mode).build().ok());
        ArmPrinter { engines, block: Vec::new() }
    }
}

impl Printer for ArmPrinter {
    fn needs_context(&self, code: Code) -> bool {
        code.set == THUMB
    }

    fn print(&mut self, code: Code, names: &[OperandName], text: &mut String) -> bool {
        let Some(engine) = &self.engines[code.set as usize] else { return false };
        let address = code.address.0.wrapping_sub(self.block.len() as u64);
        self.block.extend_from_slice(code.bytes);
        let decoded = engine.disasm_all(&self.block, address);
        let decoded = decoded.as_deref().unwrap_or_default();
        let last = decoded.last().filter(|last| last.address() == code.address.0);
        let block_length = half_at(&self.block, 0).map_or(0, thumb::block_length);
        if code.set != THUMB || last.is_none() || decoded.len() > block_length.into() {
            self.block.clear();
        }
        let Some(instruction) = last else { return false };
        let start = text.len();
        columns(text, instruction.mnemonic().unwrap_or_default(), instruction.op_str().unwrap_or_default());
        if let Some(name) = names.first()
            && !put_literal(text, start, name.text)
        {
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
