//! x86-64 and i386: where instructions start, and where they lead.

use std::ops::Range;

use iced_x86::{DecoderOptions, FlowControl, Mnemonic, OpKind};

use super::common::Common;
use crate::arch::decoder::Forecast;
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, Reference};
use crate::elf::Address;

/// A forecast has a byte for each instruction: its size, with this bit if it has to be decoded from the output.
const LOOK_AGAIN: u8 = 0x80;
/// How many instructions are picked out before they are decoded. Picking needs no branch, which could not be predicted.
const BATCH: usize = 32;

pub(super) fn iced<'a>(bitness: u32, code: Code<'a>) -> iced_x86::Decoder<'a> {
    iced_x86::Decoder::with_ip(bitness, code.bytes, code.address.0, DecoderOptions::NONE)
}

fn flow(raw: &iced_x86::Instruction) -> (Flow, bool) {
    match raw.flow_control() {
        FlowControl::Next => (if raw.mnemonic() == Mnemonic::Hlt { Flow::Trap } else { Flow::Next }, false),
        FlowControl::UnconditionalBranch => (Flow::Jump, false),
        FlowControl::ConditionalBranch => (Flow::Jump, true),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => (Flow::Jump, true),
        FlowControl::IndirectBranch => (Flow::IndirectJump, false),
        FlowControl::Return => (Flow::Return, false),
        // iced counts `syscall` and its kin as calls.
        FlowControl::Call if raw.mnemonic() == Mnemonic::Call => (Flow::Call, false),
        FlowControl::IndirectCall => (Flow::IndirectCall, false),
        FlowControl::Exception => (if raw.is_invalid() { Flow::Invalid } else { Flow::Trap }, false),
        _ => (Flow::Next, false),
    }
}

fn reference(decoder: &iced_x86::Decoder, raw: &iced_x86::Instruction) -> Option<Reference> {
    let is_branch = matches!(raw.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    if !is_branch && !raw.is_ip_rel_memory_operand() {
        return None;
    }
    let (target, offset, size) = if is_branch {
        let is_near =
            raw.is_call_near() || raw.is_jmp_near() || raw.is_jcc_near() || raw.mnemonic() == Mnemonic::Xbegin;
        let size = if !is_near {
            1
        } else if raw.op0_kind() == OpKind::NearBranch16 {
            2
        } else {
            4
        };
        (raw.near_branch_target(), raw.len() - size, size)
    } else {
        (raw.ip_rel_memory_address(), decoder.get_constant_offsets(raw).displacement_offset(), 4)
    };
    let encoding = match size {
        1 => Encoding::Rel8,
        4 => Encoding::Rel32,
        _ => Encoding::Other,
    };
    Some(Reference { target: Address(target), encoding, offset: offset as u8, size: size as u8 })
}

/// Reads the instructions of one run, by the short cut where that applies.
pub(super) struct Reader<'a> {
    bitness: u32,
    code: Code<'a>,
    /// The last eight bytes of the code, and then as many zeros.
    tail: [u8; 16],
    /// Made on first use.
    iced: Option<iced_x86::Decoder<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(bitness: u32, code: Code<'a>) -> Reader<'a> {
        let (mut tail, last) = ([0; 16], &code.bytes[code.bytes.len().saturating_sub(8)..]);
        tail[8 - last.len()..8].copy_from_slice(last);
        Reader { bitness, code, tail, iced: None }
    }

    /// The instruction at `at` if it is a common one, with its first bytes.
    #[inline(always)]
    fn common(&self, at: usize) -> Option<(Common, &[u8; 8])> {
        let window = self.code.bytes[at..].first_chunk().unwrap_or_else(|| self.padded(at));
        let common = Common::at(window)
            .filter(|common| self.bitness == 64 && at + usize::from(common.size) <= self.code.bytes.len())?;
        Some((common, window))
    }

    #[inline(always)]
    fn padded(&self, at: usize) -> &[u8; 8] {
        let from_end = self.code.bytes.len() - at;
        self.tail[8 - from_end..].first_chunk().unwrap_or(&[0; 8])
    }

    #[inline(never)]
    fn uncommon(&mut self, at: usize) -> Instruction {
        let (decoder, address) =
            (self.iced.get_or_insert_with(|| iced(self.bitness, self.code)), self.code.address + at as u64);
        decoder.set_ip(address.0);
        let raw = decoder.set_position(at).map(|()| decoder.decode()).unwrap_or_default();
        match flow(&raw) {
            (Flow::Invalid, _) => Instruction::plain(address, 1).flowing(Flow::Invalid),
            (flow, conditional) => Instruction {
                flow,
                conditional,
                reference: reference(decoder, &raw),
                ..Instruction::plain(address, raw.len() as u8)
            },
        }
    }

    /// Appends the instruction at `at`, and returns its size.
    #[inline(always)]
    fn add(&mut self, at: usize, instructions: &mut Vec<Instruction>) -> u8 {
        // Sharing one `push` would copy each common instruction through the stack.
        if let Some((common, window)) = self.common(at) {
            instructions.push(common.instruction(window, self.code.address + at as u64));
            return common.size;
        }
        let instruction = self.uncommon(at);
        instructions.push(instruction);
        instruction.size
    }

    /// The size of an instruction, and whether it is plain.
    #[inline(always)]
    fn measure(&mut self, at: usize) -> (u8, bool) {
        if let Some((common, _)) = self.common(at) {
            return (common.size, common.is_plain());
        }
        let instruction = self.uncommon(at);
        (instruction.size, instruction.flow == Flow::Next && instruction.reference.is_none())
    }

    pub fn decode(&mut self, instructions: &mut Vec<Instruction>) {
        let mut at = 0;
        while at < self.code.bytes.len() {
            at += usize::from(self.add(at, instructions));
        }
    }

    pub fn forecast(&mut self, unsure: &[Range<u32>]) -> Vec<u8> {
        let end = self.code.bytes.len();
        let (mut steps, mut count, mut at) = (vec![0; end], 0, 0);
        for range in
            unsure.iter().map(|range| range.start as usize..range.end as usize).chain(std::iter::once(end..end))
        {
            while at < range.end.min(end) {
                let (size, is_plain) = self.measure(at);
                at += usize::from(size);
                steps[count] = size | (u8::from(!is_plain | (at > range.start)) * LOOK_AGAIN);
                count += 1;
            }
        }
        steps[..count].to_vec()
    }

    pub fn sketch(&mut self, forecast: &mut Forecast, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        let (mut at, mut picked) = (self.follow(forecast, sizes, notable), [0; BATCH]);
        while at < sizes.len() {
            let mut count = 0;
            while at < sizes.len() && count < BATCH {
                let (size, is_plain) = self.measure(at);
                (sizes[at], picked[count]) = (size, at);
                count += usize::from(!is_plain);
                at += usize::from(size);
            }
            picked[..count].iter().for_each(|start| _ = self.add(*start, notable));
        }
    }

    /// Sketches the code for as long as the forecast holds, and returns the offset where that ends.
    fn follow(&mut self, forecast: &mut Forecast, sizes: &mut [u8], notable: &mut Vec<Instruction>) -> usize {
        while let [step, rest @ ..] = forecast.steps
            && forecast.address < self.code.address
        {
            *forecast = Forecast { address: forecast.address + (step & !LOOK_AGAIN).into(), steps: rest };
        }
        let (mut at, mut picked, mut count) = (0, [0; BATCH], BATCH);
        while count == BATCH && forecast.address == self.code.address + at as u64 {
            let mut steps = forecast.steps;
            count = 0;
            while let [step, rest @ ..] = steps
                && let size = step & !LOOK_AGAIN
                && at + usize::from(size) <= sizes.len()
                && count < BATCH
            {
                (sizes[at], picked[count], steps) = (size, at, rest);
                count += usize::from(step & LOOK_AGAIN != 0);
                at += usize::from(size);
            }
            *forecast = Forecast { address: self.code.address + at as u64, steps };
            for &start in &picked[..count] {
                if self.add(start, notable) != sizes[start] {
                    notable.pop();
                    sizes[start..at].fill(0);
                    return start;
                }
            }
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_iced() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut bytes = [0; 16];
            random.fill(&mut bytes);
            let prefixes = [0x66, random.u8(0x40..0x50), 0x0f].into_iter().filter(|_| random.bool());
            bytes.iter_mut().zip(prefixes).for_each(|(byte, prefix)| *byte = prefix);
            let code = Code { bytes: &bytes, address: Address(0x1000), thumb: false };
            let code = code.take(random.u64(1..24));
            let mut reader = Reader::new(64, code);
            if reader.common(0).is_some() {
                let mut found = Vec::new();
                reader.add(0, &mut found);
                assert_eq!(found, [reader.uncommon(0)], "{bytes:02x?}");
                taken += 1;
            }
        }
        assert!(taken > 50_000);
    }

    #[test]
    fn a_sketch_agrees_with_iced_whatever_the_linker_wrote_in_the_unsure_bytes() {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..400 {
            let (bitness, mut bytes) = (if round % 4 == 0 { 32 } else { 64 }, vec![0; 600]);
            random.fill(&mut bytes);
            let code = |bytes, address| Code { bytes, address: Address(address), thumb: false };
            let unsure: Vec<_> = (0..3).map(|third| third * 200 + random.u32(..190)).map(|at| at..at + 4).collect();
            let steps =
                if round % 5 == 0 { Vec::new() } else { Reader::new(bitness, code(&bytes, 0)).forecast(&unsure) };
            let mut linked = bytes.clone();
            unsure.iter().for_each(|range| random.fill(&mut linked[range.start as usize..range.end as usize]));
            let mut forecast = Forecast { address: Address(0x1000), steps: &steps };
            for run in [0..random.usize(..250), 250 + random.usize(..50)..600] {
                let mut reader = Reader::new(bitness, code(&linked[run.clone()], 0x1000 + run.start as u64));
                let (mut sizes, mut notable) = (vec![0; run.len()], Vec::new());
                reader.sketch(&mut forecast, &mut sizes, &mut notable);
                let (mut at, mut notable) = (0, notable.into_iter().peekable());
                while at < run.len() {
                    let expected = reader.uncommon(at);
                    let (first, rest) = sizes[at..at + usize::from(expected.size)].split_first().unwrap();
                    assert!(*first == expected.size && rest.iter().all(|size| *size == 0));
                    let found = notable.next_if(|one| one.address == expected.address);
                    assert_eq!(found.unwrap_or(Instruction::plain(expected.address, *first)), expected);
                    at += usize::from(expected.size);
                }
                assert_eq!(notable.next(), None);
            }
        }
    }
}
