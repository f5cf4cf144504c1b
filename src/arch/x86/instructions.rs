//! x86-64 and i386: where instructions start, and where they lead.

use iced_x86::{Code as Opcode, DecoderOptions, FlowControl, Mnemonic, OpKind};

use super::{apx, common};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, RelativeOperand};
use crate::format::Address;

pub fn iced<'a>(bitness: u32, code: Code<'a>) -> iced_x86::Decoder<'a> {
    iced_x86::Decoder::with_ip(bitness, code.bytes, code.address.0, DecoderOptions::NONE)
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    // A branch that cuts the PC to 16 bits is what code for real mode looks like when it is read as 32-bit code.
    if raw.op0_kind() == OpKind::NearBranch16 || raw.code() == Opcode::Retnw {
        return Flow::Invalid;
    }
    match raw.flow_control() {
        FlowControl::Next if raw.mnemonic() == Mnemonic::Hlt => Flow::Trap,
        FlowControl::UnconditionalBranch if raw.is_jmp_far() => Flow::IndirectJump,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => Flow::Jump,
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => Flow::Jump,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return => Flow::Return,
        FlowControl::Call if raw.is_call_far() => Flow::IndirectCall,
        // iced counts `syscall` and its kin as calls.
        FlowControl::Call if raw.mnemonic() == Mnemonic::Call => Flow::Call,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Exception if raw.is_invalid() => Flow::Invalid,
        FlowControl::Exception => Flow::Trap,
        _ => Flow::Next,
    }
}

fn relative_operand(decoder: &iced_x86::Decoder, raw: &iced_x86::Instruction) -> Option<RelativeOperand> {
    if raw.is_ip_rel_memory_operand() {
        let offset = decoder.get_constant_offsets(raw).displacement_offset() as i8;
        let target = Address(raw.ip_rel_memory_address());
        return Some(RelativeOperand { target, encoding: Encoding::Rel32, offset, size: 4 });
    }
    if !matches!(raw.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64) {
        return None;
    }
    let is_near = raw.is_call_near() || raw.is_jmp_near() || raw.is_jcc_near() || raw.mnemonic() == Mnemonic::Xbegin;
    let (encoding, size) = if is_near { (Encoding::Rel32, 4) } else { (Encoding::Rel8, 1) };
    let offset = raw.len() as i8 - size as i8;
    Some(RelativeOperand { target: Address(raw.near_branch_target()), encoding, offset, size })
}

/// Decodes the instruction that `decoder` is at.
fn next_instruction(decoder: &mut iced_x86::Decoder) -> Option<Instruction> {
    let address = Address(decoder.ip());
    let raw = decoder.decode();
    let flow = flow(&raw);
    if flow == Flow::Invalid {
        return None;
    }
    Some(Instruction {
        flow,
        conditional: flow == Flow::Jump && raw.flow_control() != FlowControl::UnconditionalBranch,
        operand: relative_operand(decoder, &raw),
        ..Instruction::plain(address, raw.len() as u8)
    })
}

/// An instruction of APX, which iced does not know.
fn extended_instruction(code: Code) -> Option<Instruction> {
    if let Some(instruction) = apx::absolute_jump(code).or_else(|| apx::evex_instruction(code)) {
        return Some(instruction);
    }
    let legacy = apx::without_rex2(code)?;
    let mut instruction = next_instruction(&mut iced(64, legacy.code()))?;
    instruction.address = code.address;
    instruction.size += legacy.bytes_saved;
    if let Some(operand) = &mut instruction.operand {
        operand.offset += legacy.bytes_saved as i8;
    }
    Some(instruction)
}

/// Reads the instructions of one run, by the short cut where that applies.
pub struct InstructionReader<'a> {
    bitness: u32,
    code: Code<'a>,
    /// Made on first use.
    iced: Option<iced_x86::Decoder<'a>>,
}

impl<'a> InstructionReader<'a> {
    pub fn new(bitness: u32, code: Code<'a>) -> InstructionReader<'a> {
        InstructionReader { bitness, code, iced: None }
    }

    #[inline(never)]
    fn uncommon(&mut self, at: usize) -> Instruction {
        let address = self.code.address + at as u64;
        let decoder = self.iced.get_or_insert_with(|| iced(self.bitness, self.code));
        decoder.set_ip(address.0);
        if decoder.set_position(at).is_ok()
            && let Some(instruction) = next_instruction(decoder)
        {
            return instruction;
        }
        if self.bitness == 64
            && let Some(instruction) = extended_instruction(self.code.from(address))
        {
            return instruction;
        }
        Instruction::plain(address, 1).with_flow(Flow::Invalid)
    }

    pub fn decode(&mut self, instructions: &mut Vec<Instruction>) {
        let mut at = 0;
        while at < self.code.bytes.len() {
            let rest = self.code.from(self.code.address + at as u64);
            let common = if self.bitness == 64 { common::first(rest) } else { None };
            let instruction = common.unwrap_or_else(|| self.uncommon(at));
            instructions.push(instruction);
            at += usize::from(instruction.size);
        }
    }

    pub fn sketch(&mut self, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        let mut at = 0;
        loop {
            if self.bitness == 64 {
                at = common::sketch(self.code, at, sizes, notable);
            }
            let Some(size) = sizes.get_mut(at) else { return };
            let instruction = self.uncommon(at);
            if instruction.flow != Flow::Next || instruction.operand.is_some() {
                notable.push(instruction);
            }
            *size = instruction.size;
            at += usize::from(instruction.size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_iced() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..200_000 {
            let mut bytes = Vec::new();
            for prefix in [random.u8(0x64..=0x66), random.u8(0x40..0x50), 0x0f] {
                if random.bool() {
                    bytes.push(prefix);
                }
            }
            bytes.resize_with(16, || random.u8(..));
            taken += usize::from(compare_with_iced(Code::new(&bytes, Address(0x1000)).take(random.u64(1..24))));
        }
        assert!(taken > 50_000);
    }

    #[test]
    fn the_short_cut_agrees_with_iced_on_long_fillers() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut taken = 0;
        for _ in 0..5_000 {
            let mut bytes: Vec<u8> = (0..random.usize(2..10)).filter_map(|_| random.choice([0x66, 0x2e])).collect();
            bytes.extend([0x0f, 0x1f]);
            bytes.extend(random.choice([0x00, 0x40, 0x44, 0x80, 0x84]));
            bytes.resize(random.usize(3..20), 0);
            taken += usize::from(compare_with_iced(Code::new(&bytes, Address(0x1000))));
        }
        assert!(taken > 1_000);
    }

    /// Returns whether the short cut applies.
    fn compare_with_iced(code: Code) -> bool {
        let Some(found) = common::first(code) else { return false };
        assert_eq!(found, InstructionReader::new(64, code).uncommon(0), "{:02x?}", code.bytes);
        true
    }

    #[test]
    fn a_sketch_has_every_size_and_leaves_out_only_plain_instructions() {
        let mut random = fastrand::Rng::with_seed(2);
        for bitness in [32, 64] {
            let mut bytes = vec![0; 50_000];
            random.fill(&mut bytes);
            let mut reader = InstructionReader::new(bitness, Code::new(&bytes, Address(0)));
            let mut sizes = vec![0; bytes.len()];
            let mut notable = Vec::new();
            reader.sketch(&mut sizes, &mut notable);

            let mut all = Vec::new();
            reader.decode(&mut all);
            let mut expected_sizes = vec![0; bytes.len()];
            for instruction in &all {
                expected_sizes[instruction.address.0 as usize] = instruction.size;
            }
            all.retain(|one| *one != Instruction::plain(one.address, one.size));
            assert!(sizes == expected_sizes && notable == all);
        }
    }
}
