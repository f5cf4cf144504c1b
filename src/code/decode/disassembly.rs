//! One region, cut into functions, data and padding, and decoded.

use std::ops::Range;

use super::portions::{self, Portion, PortionKind, Verdict, Verdicts};
use crate::arch::{Code, Decoder, Flow, Helper, Instruction, InstructionSet, Role};
use crate::code::instructions::Instructions;
use crate::code::sources::{Destination, FunctionBounds, Name, Region, Source};
use crate::format::Address;
use crate::inputs::Standing;

/// Each list is sorted.
pub struct Disassembly<'a> {
    pub source: &'a dyn Source,
    /// The source's, which is asked for too often to look it up each time.
    pub decoder: &'static dyn Decoder,
    pub region: Region<'a>,
    pub instructions: Instructions<'a>,
    pub functions: Vec<FunctionBounds<'a>>,
    pub data: Vec<Range<Address>>,
    pub uncovered: Vec<Range<Address>>,
    /// In bytes.
    pub padding: u64,
    /// Whether every byte of every function is in an instruction, as is usual.
    is_all_code: bool,
}

impl<'a> Disassembly<'a> {
    fn empty(source: &'a dyn Source, region: Region<'a>) -> Disassembly<'a> {
        Disassembly {
            source,
            decoder: source.decoder(),
            instructions: Instructions::new(region.code),
            region,
            functions: Vec::new(),
            data: Vec::new(),
            uncovered: Vec::new(),
            padding: 0,
            is_all_code: true,
        }
    }

    /// For a CPU that we cannot decode. `decode` appends the instructions that another program found.
    pub fn borrowed(
        source: &'a dyn Source,
        region: Region<'a>,
        decode: impl Fn(Code, &mut Vec<Instruction>),
    ) -> Disassembly<'a> {
        let mut found = Vec::new();
        decode(region.code, &mut found);
        let mut disassembly = Disassembly { is_all_code: false, ..Disassembly::empty(source, region) };
        for instruction in found {
            disassembly.instructions.push(instruction);
        }
        for portion in portions::cut(source, &disassembly.region) {
            disassembly.add_function(&portion, portion.range.clone());
        }
        disassembly
    }

    /// A portion that has no verdicts is taken for what it is declared to be.
    pub(super) fn by_verdicts(
        source: &'a dyn Source,
        region: Region<'a>,
        portions: &[Portion<'a>],
        verdicts: &Verdicts,
    ) -> Disassembly<'a> {
        let mut disassembly = Disassembly::empty(source, region);
        for portion in portions {
            let later = &verdicts[verdicts.partition_point(|(range, _)| range.end <= portion.range.start)..];
            let own = &later[..later.partition_point(|(range, _)| range.start < portion.range.end)];
            if own.is_empty() {
                let presumed = match portion.kind {
                    PortionKind::Padding => Verdict::Padding,
                    PortionKind::Hash => Verdict::Data,
                    _ => portion.declared_set().map_or(Verdict::Uncovered, Verdict::Code),
                };
                disassembly.add_portion(portion, &[(portion.range.clone(), presumed)]);
            } else {
                disassembly.add_portion(portion, own);
            }
        }
        disassembly
    }

    fn add_portion(&mut self, portion: &Portion<'a>, verdicts: &[(Range<Address>, Verdict)]) {
        let is_declared = portion.standing().is_some();
        let mut code: Option<Range<Address>> = None;
        for (range, verdict) in verdicts {
            let mut range = range.start.max(portion.range.start)..range.end.min(portion.range.end);
            if !matches!(verdict, Verdict::Code(_)) && !matches!(portion.kind, PortionKind::Padding | PortionKind::Hash)
            {
                self.is_all_code = false;
            }
            match *verdict {
                Verdict::Data => extend_or_push(&mut self.data, range),
                Verdict::Uncovered => extend_or_push(&mut self.uncovered, range),
                Verdict::Padding => self.padding += range.end.since(range.start),
                Verdict::Code(set) => {
                    if !is_declared && code.is_none() {
                        let padding = self.decoder.padding_run(self.region.code.slice(&range).bytes) as u64;
                        self.padding += padding;
                        range.start = range.start + padding;
                    }
                    if !range.is_empty() {
                        self.decode(&range, set);
                        code = Some(code.map_or(range.start, |code| code.start)..range.end);
                    }
                }
            }
        }

        let mut range = match (&portion.kind, &code) {
            (PortionKind::Declared(_), Some(_)) => portion.range.clone(),
            (PortionKind::Declared(declaration), None) if declaration.standing == Standing::Function => {
                portion.range.clone()
            }
            (_, Some(code)) => code.clone(),
            (_, None) => return,
        };
        if !matches!(&portion.kind, PortionKind::Declared(declaration) if declaration.is_sized) {
            range.end = self.trim_padding(&range, verdicts);
        }
        self.add_function(portion, range);
    }

    fn add_function(&mut self, portion: &Portion<'a>, range: Range<Address>) {
        let first = self.instructions.over(range.start);
        let mut function = FunctionBounds {
            name: Name::Unnamed(range.start),
            range,
            standing: Standing::LocalLabel,
            is_sized: false,
            set: first.map(|first| first.set).unwrap_or_default(),
        };
        if let PortionKind::Declared(declaration) = &portion.kind {
            function.name = declaration.name;
            function.standing = declaration.standing;
            function.is_sized = declaration.is_sized;
        }
        self.functions.push(function);
    }

    fn decode(&mut self, range: &Range<Address>, set: InstructionSet) {
        let decoder = self.decoder;
        let run = self.instructions.decode(decoder, range, set);
        self.source.relocate(&self.region, run);
        let helpers = self.source.helpers();
        for instruction in run {
            if instruction.flow == Flow::Invalid {
                self.is_all_code = false;
                let bytes = self.region.code.slice(&(instruction.address..range.end)).bytes;
                if decoder.padding_run(bytes) < bytes.len() {
                    extend_or_push(&mut self.uncovered, instruction.address..instruction.end());
                }
            } else if !helpers.is_empty() {
                stand_in_for_helper(instruction, helpers);
            }
        }
    }

    /// Where a function with no size ends: before the padding that nothing runs into.
    fn trim_padding(&mut self, range: &Range<Address>, verdicts: &[(Range<Address>, Verdict)]) -> Address {
        if let Some((padding, Verdict::Padding)) = verdicts.last() {
            return range.end.min(padding.start);
        }
        match self.instructions.last_before_padding(self.decoder, range) {
            Some(last) if !last.falls_through() => {
                self.padding += range.end.since(last.end());
                self.instructions.forget(&(last.end()..range.end));
                last.end()
            }
            _ => range.end,
        }
    }

    pub fn is_all_code(&self) -> bool {
        self.is_all_code
    }

    pub fn function_at(&self, address: Address) -> Option<&FunctionBounds<'a>> {
        let earlier = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..earlier].last().filter(|function| address < function.range.end)
    }

    /// The places inside a function whose address its instructions compute.
    pub fn labels_taken_by_code(&self, function: &FunctionBounds) -> Vec<Address> {
        let mut labels = Vec::new();
        for instruction in self.instructions.notable_in(&function.range) {
            if let (Flow::Next, Some(operand)) = (instruction.flow, instruction.operand)
                && !operand.is_high_half()
            {
                labels.push(operand.target);
            }
        }
        let arch = self.source.arch();
        for reloc in self.region.relocs_in(function.range.clone()) {
            let class = arch.classify(reloc.kind);
            if matches!(class.role, Role::High | Role::FromGot) || class.role == Role::Word && !class.pc_relative {
                let is_in_instruction = self.instructions.extent_over(self.region.field_of(reloc)).is_some();
                if is_in_instruction {
                    labels.extend(self.source.local_target(reloc));
                }
            }
        }
        labels.retain(|label| {
            function.range.start < *label && *label < function.range.end && self.instructions.size_at(*label).is_some()
        });
        labels
    }

    /// What the relocation of an instruction refers to, if it has one.
    pub fn destination(&self, instruction: &Instruction) -> Option<Destination<'a>> {
        self.source.destination(&self.region, instruction, self.region.reloc_of(self.source.arch(), instruction)?)
    }

    /// The helper that an instruction calls or jumps to.
    pub fn helper_of(&self, instruction: &Instruction) -> Option<Helper> {
        if instruction.flow == Flow::Next {
            return None;
        }
        helper_at(self.source.helpers(), instruction.operand?.target)
    }
}

fn helper_at(helpers: &[(Address, Helper)], address: Address) -> Option<Helper> {
    let index = helpers.binary_search_by_key(&address, |(address, _)| *address).ok()?;
    Some(helpers[index].1)
}

/// Gives a branch to a helper the flow of the instruction that the helper stands for.
fn stand_in_for_helper(instruction: &mut Instruction, helpers: &[(Address, Helper)]) {
    let Some(helper) = instruction.target().and_then(|target| helper_at(helpers, target)) else { return };
    instruction.flow = match (helper, instruction.flow) {
        (Helper::Return, Flow::Jump) => Flow::Return,
        (Helper::Indirect(_), Flow::Call) => Flow::IndirectCall,
        (Helper::Indirect(_), Flow::Jump) | (Helper::Switch { .. }, Flow::Call) => Flow::IndirectJump,
        (_, flow) => flow,
    };
}

fn extend_or_push(ranges: &mut Vec<Range<Address>>, range: Range<Address>) {
    match ranges.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}
