//! The calls table. A callee's name comes from the input's relocation, so it sees through PLTs, GOTs and thunks.

use super::Scope;
use super::chunk::Chunk;
use super::code::{Body, Decoded};
use super::dataflow::{Origin, Trace};
use crate::arch::{Flow, Instruction, Role};
use crate::elf::{Address, Reloc, SectionIndex, SymbolIndex};
use crate::map::{Call, Text};
use crate::scan::Meaning;

/// The name without the suffix that marks a function's split-off part.
pub(super) fn family(name: &[u8]) -> &[u8] {
    let Some(dot) = memchr::memchr(b'.', name) else { return name };
    let split = [".cold", ".__part.", ".eh"]
        .iter()
        .filter_map(|suffix| memchr::memmem::find(&name[dot..], suffix.as_bytes()))
        .min();
    split.map_or(name, |split| &name[..dot + split])
}

/// The relocation of a RISC-V `auipc` and `jalr` pair is on the first of the two.
fn operand_start(instruction: &Instruction) -> Address {
    let is_pair = instruction.reference.is_some_and(|reference| reference.size == 0);
    instruction.address.offset(if is_pair { -4 } else { 0 })
}

impl Scope<'_> {
    /// The relocation that supplies an instruction's operand.
    pub(super) fn operand_of<'d>(&self, section: &'d Decoded, instruction: &Instruction) -> Option<&'d Reloc> {
        let start = operand_start(instruction);
        let passed = section.relocs.partition_point(|reloc| section.location.address_of(reloc.offset) < start);
        self.next_operand(section, &mut &section.relocs[passed..], instruction)
    }

    /// The same for a walk through the section, in which `ahead` holds the relocations that are not yet passed.
    fn next_operand<'d>(
        &self,
        section: &Decoded,
        ahead: &mut &'d [Reloc],
        instruction: &Instruction,
    ) -> Option<&'d Reloc> {
        let (start, place) = (operand_start(instruction), |reloc: &Reloc| section.location.address_of(reloc.offset));
        *ahead = &ahead[ahead.iter().take_while(|reloc| place(reloc) < start).count()..];
        (ahead.iter().take_while(|reloc| place(reloc) < instruction.end()))
            .filter(|reloc| !section.location.is_deleted(reloc.offset))
            .find(|reloc| self.unit.object.arch.classify(reloc.kind).role != Role::Hint)
    }

    fn branch_meaning(&self, reloc: &Reloc) -> Meaning {
        self.unit.object.meaning(reloc, self.unit.object.arch.pc_bias(reloc.kind, 4))
    }

    /// Whether a direct jump leaves its function for the start of another.
    #[inline]
    pub(super) fn is_tail_call(&self, section: &Decoded, body: &Body, jump: &Instruction) -> bool {
        let stays = |target: Address| target.since(body.range.start) < body.range.end.since(body.range.start);
        jump.target().is_some_and(|target| !stays(target) && self.starts_another_function(section, body, jump, target))
    }

    fn starts_another_function(&self, section: &Decoded, body: &Body, jump: &Instruction, target: Address) -> bool {
        let object = &self.unit.object;
        let is_another = |symbol: SymbolIndex| {
            let (own, other) =
                (body.symbol.map(|own| object.symbol_name(own)).unwrap_or_default(), object.symbol_name(symbol));
            own == other || family(own) != family(other)
        };
        let is_cold = |section: SectionIndex| {
            [&b".text.unlikely"[..], b".text.split"].iter().any(|cold| object.section_name(section).starts_with(cold))
        };
        match (self.operand_of(section, jump).map(|reloc| self.branch_meaning(reloc)), section.body_at(target)) {
            (Some(meaning), _) if self.unit.name(meaning.symbol).is_some() => {
                meaning.addend == 0 && is_another(meaning.symbol)
            }
            (_, Some(other)) => other.range.start == target && other.symbol.is_none_or(is_another),
            (Some(meaning), None) => {
                !is_cold(section.section) && !meaning.place.is_some_and(|place| is_cold(place.section))
            }
            (None, None) => false,
        }
    }

    fn callee(&self, section: &Decoded, call: &Instruction, operand: Option<&Reloc>, chunk: &mut Chunk) -> Text {
        let local = || section.body_at(call.target()?)?.symbol;
        let meant = operand.filter(|reloc| self.unit.object.arch.classify(reloc.kind).role != Role::ThreadLocal);
        let is_named = |symbol: &SymbolIndex| self.unit.name(*symbol).is_some();
        let named = |reloc: &Reloc| {
            Some(reloc.symbol).filter(is_named).or_else(|| Some(self.branch_meaning(reloc).symbol).filter(is_named))
        };
        let Some(symbol) = meant.and_then(named).or_else(local) else {
            return Text::default();
        };
        self.redirected(symbol, chunk).unwrap_or_else(|| chunk.symbol(self, symbol))
    }

    /// The name that `--wrap` puts in place of an undefined symbol's.
    fn redirected(&self, symbol: SymbolIndex, chunk: &mut Chunk) -> Option<Text> {
        self.request.wrapped.first()?;
        let object = &self.unit.object;
        let name = object.symbol_name(object.elf.symbol(symbol)?.section.is_none().then_some(symbol)?);
        let is_wrapped = |name: &[u8]| self.request.wrapped.iter().any(|wrapped| wrapped == name);
        let real = name.strip_prefix(b"__real_").filter(|name| is_wrapped(name)).map(<[u8]>::to_vec);
        Some(chunk.text(real.or_else(|| is_wrapped(name).then(|| [b"__wrap_", name].concat()))?))
    }

    /// The function whose GOT slot the instruction reads.
    fn slot_owner(&self, section: &Decoded, load: &Instruction, chunk: &mut Chunk) -> Option<Text> {
        let reloc = self.operand_of(section, load)?;
        let is_slot = self.unit.object.arch.classify(reloc.kind).via_got;
        is_slot.then(|| self.redirected(reloc.symbol, chunk).unwrap_or_else(|| chunk.symbol(self, reloc.symbol)))
    }

    fn describe_indirect(
        &self,
        section: &Decoded,
        body: &Body,
        branch: Instruction,
        call: &mut Call,
        chunk: &mut Chunk,
    ) {
        call.flags |= Call::INDIRECT;
        let earlier = section.backwards(body.range.start..branch.address);
        let mut trace = Trace::new(self.decoder, section.code, branch, earlier);
        let origin @ (Origin::Load(_) | Origin::Computed) = trace.target() else { return };
        if let Some(owner) = self.slot_owner(section, &trace.current, chunk) {
            call.callee = owner;
        } else if let Origin::Load(slot) = origin
            && let Some(offset) = trace.vtable_offset(&slot)
            && let pointer = i64::from(self.unit.object.elf.pointer_size())
            && let (Ok(slot), 0) = (u16::try_from(offset / pointer), offset % pointer)
        {
            call.slot = slot;
            call.flags |= Call::LIKELY_VIRTUAL | Call::HAS_SLOT;
        }
    }
}

pub(super) fn add(scope: &Scope, section: &Decoded, chunk: &mut Chunk) {
    let mut ahead = &section.relocs[..];
    for (number, body) in section.bodies.iter().enumerate() {
        let function = chunk.functions_of(section)[number].name;
        for instruction in section.notable_in(body) {
            let flags = match instruction.flow {
                Flow::Call | Flow::IndirectCall => 0,
                Flow::Jump if scope.is_tail_call(section, body, instruction) => Call::TAIL,
                Flow::IndirectJump if section.switch_at(instruction.address).is_none() => Call::TAIL,
                _ => continue,
            };
            let mut call =
                Call { address: instruction.address, size: instruction.size, function, flags, ..Call::default() };
            match instruction.target() {
                Some(target) => {
                    let operand = scope.next_operand(section, &mut ahead, instruction);
                    (call.target, call.callee) = (target, scope.callee(section, instruction, operand, chunk));
                }
                None => scope.describe_indirect(section, body, *instruction, &mut call, chunk),
            }
            chunk.calls.push(call);
        }
    }
}
