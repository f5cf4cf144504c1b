//! x86-64 and i386: the decoder.

use std::ops::Range;

use iced_x86::{Mnemonic, OpKind};

use super::effects::{effect, number};
use super::instructions::{Reader, iced};
use super::text::X86Printer;
use crate::arch::decoder::{Decoder, Forecast, TableAt, TableShape};
use crate::arch::effect::{Effect, Register};
use crate::arch::instruction::{Code, Instruction};
use crate::arch::text::{Printer, Syntax};
use crate::elf::Address;

pub struct X86Decoder {
    pub bitness: u32,
}

/// The length of the `nopl` or `nopw` with no displacement at the start of `bytes`, as assemblers write them.
fn usual_filler(bytes: &[u8]) -> Option<usize> {
    let prefixes = bytes.iter().take(7).take_while(|byte| matches!(byte, 0x66 | 0x2e)).count();
    let length = match bytes[prefixes..] {
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, 0, ..] => 4,
        [0x0f, 0x1f, 0x44, 0, 0, ..] => 5,
        [0x0f, 0x1f, 0x80, 0, 0, 0, 0, ..] => 7,
        [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, ..] => 8,
        _ => return None,
    };
    Some(prefixes + length)
}

impl Decoder for X86Decoder {
    fn unit(&self) -> u8 {
        1
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        Reader::new(self.bitness, code).decode(instructions);
    }

    fn forecast(&self, input: &[u8], unsure: &[Range<u32>]) -> Vec<u8> {
        Reader::new(self.bitness, Code { bytes: input, address: Address(0), thumb: false }).forecast(unsure)
    }

    fn sketch(&self, code: Code, forecast: &mut Forecast, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        Reader::new(self.bitness, code).sketch(forecast, &mut sizes[..code.bytes.len()], notable);
    }

    fn effect(&self, code: Code) -> Effect {
        effect(self.bitness, code)
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        match bytes {
            [0 | 0x90 | 0xcc, ..] => return 1,
            [0x0f, 0x1f, ..] | [0x2e | 0x66, ..] | [0xeb, _, 0x90, ..] | [0xe9, _, _, _, _, 0x90, ..] => {}
            [0x89 | 0x8d, ..] if self.bitness == 32 => {}
            _ => return 0,
        }
        if let Some(length) = usual_filler(bytes) {
            return length;
        }
        let raw = iced(self.bitness, Code { bytes, address: Address(0), thumb: false }).decode();
        // A long fill starts with a jump over the rest of it.
        let jumped = (raw.near_branch_target() as usize).min(bytes.len() + 1);
        if raw.is_jmp_short_or_near()
            && bytes.get(raw.len()..jumped).is_some_and(|fill| fill.len() > 4 && fill.iter().all(|byte| *byte == 0x90))
        {
            return jumped;
        }
        // Assemblers for i386 pad with `lea 0(%esi),%esi`.
        let copies_itself = raw.mnemonic() == Mnemonic::Lea
            && self.bitness == 32
            && (raw.op0_register(), raw.memory_index(), 0)
                == (raw.memory_base(), iced_x86::Register::None, raw.memory_displacement32());
        // A no-op with a displacement was written on purpose.
        let is_filler = raw.mnemonic() == Mnemonic::Nop && matches!(raw.memory_displacement32(), 0 | 8 | 0x200);
        if is_filler || copies_itself || self.bitness == 32 && bytes.starts_with(&[0x89, 0xf6]) { raw.len() } else { 0 }
    }

    fn stack_pointer(&self) -> Register {
        4
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        5
    }

    fn register(&self, name: &str) -> Option<Register> {
        let name = name.trim_start_matches('%').strip_prefix(['r', 'e'])?;
        let named = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"].iter().position(|known| *known == name);
        named.map(|index| index as Register).or_else(|| name.parse().ok())
    }

    /// `movslq (%table,%index,4),%r; add %table,%r; jmp *%r`
    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let recent = run.iter().rev().take(8).map(|instruction| iced(self.bitness, code.of(instruction)).decode());
        let mut loads = recent.filter(|raw| raw.mnemonic() == Mnemonic::Movsxd && raw.memory_index_scale() == 4);
        let at = TableAt::Register(number(loads.next()?.memory_base())?);
        Some(TableShape { at, entry_size: 4, signed: true, shift: 0, base: None, count: None })
    }

    fn plt_slot(&self, code: Code, got: Address) -> Option<Address> {
        // An entry may start with `endbr`, and mold's then load an index.
        let lead_in = |raw: &iced_x86::Instruction| {
            matches!(raw.mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64 | Mnemonic::Mov)
        };
        let jump = iced(self.bitness, code.take(16)).into_iter().find(|raw| !lead_in(raw))?;
        (jump.is_jmp_near_indirect() && jump.op0_kind() == OpKind::Memory).then(|| match number(jump.memory_base()) {
            Some(_) => got.offset((jump.memory_displacement32() as i32).into()),
            None => Address(jump.memory_displacement64()),
        })
    }

    fn printer(&self, syntax: Syntax) -> Box<dyn Printer> {
        Box::new(X86Printer::new(self.bitness, syntax))
    }
}
