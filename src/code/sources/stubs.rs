//! PLT entries and thunks. Each linker has several layouts for each CPU, but every stub computes one address from
//! constants: that of a GOT slot to load, or of the code to go to. So a stub is recognised by running its few
//! instructions.

use std::ops::Range;

use super::image::LoadedImage;
use super::linkage::{Lead, Route};
use crate::arch::{Code, Flow, InstructionSet, Register, Step, Sum};
use crate::format::{Address, Binary, SymbolIndex};

/// No layout has a longer stub.
const LONGEST_STUB: u64 = 32;

pub struct Stub {
    pub range: Range<Address>,
    /// Literals may follow.
    pub end_of_code: Address,
    pub set: InstructionSet,
    pub goal: StubTarget,
    /// It does nothing but compute its goal and jump there, unlike a function that starts with a call or a jump.
    is_bare: bool,
    /// How many of its instructions before the jump compute nothing that is known.
    idle: usize,
}

#[derive(Clone, Copy)]
pub enum StubTarget {
    /// Wherever this GOT slot points.
    Slot(Address),
    Code(Address),
}

pub fn all_in(loaded: &LoadedImage, whole: Code) -> Vec<Stub> {
    let mut stubs = Vec::new();
    let Some(decoder) = loaded.arch.decoder() else { return stubs };
    let mut at = whole.address;
    while at < whole.range().end {
        let code = whole.from(at);
        let padding = decoder.padding(code.bytes) as u64;
        if padding > 0 {
            at = at + padding;
        } else if let Some(stub) = stub_at(loaded, code) {
            at = stub.range.end;
            stubs.push(stub);
        } else {
            at = at + decoder.first(code).map_or(1, |first| first.size.into());
        }
    }
    stubs
}

/// See [`Linkage::follow`](super::Linkage::follow).
pub fn follow<'a>(loaded: &LoadedImage<'a>, route: Route) -> Option<Lead<'a>> {
    let slot = match route {
        Route::ThroughSlot(slot) => slot,
        Route::Direct(address) => {
            let address = behind_thunks(loaded, address);
            if !loaded.is_stub(address) {
                return Some(Lead::Code(address));
            }
            match stub_at(loaded, Code::new(loaded.memory(address)?.bytes, address))?.goal {
                StubTarget::Slot(slot) => slot,
                StubTarget::Code(_) => return None,
            }
        }
    };
    // The program can change any other pointer.
    if !loaded.image.is_in_got(slot) {
        return None;
    }
    match loaded.image.dynamic_relocations().at(slot).filter(|reloc| reloc.symbol != SymbolIndex::NULL) {
        Some(reloc) => {
            let dynamic = Binary::parse_dynamic(loaded.image.file.data).ok()?;
            let symbol = dynamic.symbol(reloc.symbol).filter(|symbol| symbol.section.is_none())?;
            Some(Lead::Import(dynamic.symbol_name(&symbol)))
        }
        None => {
            let pointer = loaded.number_at(slot, loaded.image.file.pointer_size())?;
            Some(Lead::Code(loaded.arch.code_address(Address(pointer))))
        }
    }
}

/// Whether lld, GNU ld or mold would give a thunk this name. gold gives none.
pub fn is_thunk_name(name: &[u8]) -> bool {
    let is_gnu = [&b"_veneer"[..], b"_from_arm", b"_from_thumb"].iter().any(|suffix| name.ends_with(suffix));
    name.starts_with(b"__") && (is_gnu || memchr::memmem::find(name, b"Thunk_").is_some()) || name.ends_with(b"$thunk")
}

/// Where the thunk at `address` leads, or else `address`.
pub fn behind_thunks(loaded: &LoadedImage, mut address: Address) -> Address {
    /// A linker chains thunks to cross a very large section, or to change the instruction set on the way.
    const LONGEST_CHAIN: usize = 8;
    for _ in 0..LONGEST_CHAIN {
        if !loaded.arch.has_thunks() || loaded.is_stub(address) {
            break;
        }
        match loaded.memory(address).and_then(|memory| stub_at(loaded, Code::new(memory.bytes, address))) {
            Some(Stub { goal: StubTarget::Code(next), is_bare: true, .. }) => address = next,
            _ => break,
        }
    }
    address
}

/// The function that the PLT entry at `address` leads to.
pub fn callee_of_stub<'a>(loaded: &LoadedImage<'a>, address: Address) -> Option<&'a [u8]> {
    if !loaded.is_stub(address) {
        return None;
    }
    let memory = loaded.memory(address)?;
    let StubTarget::Slot(slot) = stub_at(loaded, Code::new(memory.bytes, address))?.goal else { return None };
    slot_symbol(loaded, &Binary::parse_dynamic(loaded.image.file.data).ok()?, slot)
}

/// The symbol from which the loader fills a GOT slot.
pub fn slot_symbol<'a>(loaded: &LoadedImage, dynamic: &Binary<'a>, slot: Address) -> Option<&'a [u8]> {
    let reloc = loaded.image.dynamic_relocations().at(slot).filter(|reloc| reloc.symbol != SymbolIndex::NULL)?;
    Some(dynamic.symbol_name(&dynamic.symbol(reloc.symbol)?))
}

/// The function that the loader calls to fill a GOT slot that has no symbol.
pub fn slot_resolver(loaded: &LoadedImage, slot: Address) -> Option<Address> {
    let elf = &loaded.image.file;
    let pointer = match loaded.image.dynamic_relocations().at(slot)?.addend {
        Some(addend) => addend as u64,
        None => elf.number(loaded.memory(slot)?.bytes, 0, elf.pointer_size())?,
    };
    Some(loaded.arch.code_address(Address(pointer)))
}

/// Bytes in the wrong instruction set may look like a jump, but never like the load of a slot. They may also run on
/// into a later stub, but then the first of them are of no use to it.
fn stub_at(loaded: &LoadedImage, code: Code) -> Option<Stub> {
    let sets = loaded.arch.decoder()?.conventions().instruction_sets;
    let readings = sets.iter().filter_map(|set| run(loaded, code.in_set(*set).take(LONGEST_STUB)));
    readings.min_by_key(|stub| (matches!(stub.goal, StubTarget::Code(_)), stub.idle))
}

fn run(loaded: &LoadedImage, code: Code) -> Option<Stub> {
    let decoder = loaded.arch.decoder()?;
    let mut registers = Registers { known: Vec::new(), pointer_size: loaded.image.file.pointer_size() };
    if let Some(register) = decoder.conventions().got_register {
        registers.set(register, loaded.got());
    }
    let mut slot = None;
    let mut end = code.address;
    let mut steps = Vec::new();
    let mut has_other_effects = false;
    let mut idle = 0;
    for instruction in decoder.instructions(code) {
        end = end.max(instruction.end());
        steps.clear();
        decoder.steps(code.of(&instruction), &mut steps);
        let arguments = decoder.conventions().results;
        has_other_effects |= decoder.effect(code.of(&instruction)).writes.0 & arguments.0 != 0;
        let last_known = registers.known.last().copied();
        for step in &steps {
            match *step {
                Step::Assign { to, value } => registers.set(to, registers.sum(value)),
                Step::AssignHigh { to, value } => registers.set(to, Some(value)),
                Step::Load { to, address, width } => {
                    let mut value = None;
                    match registers.sum(address) {
                        Some(literal) if code.range().contains(&literal) => {
                            end = end.max(literal + width.size.into());
                            value = loaded.number_at(literal, width.size).map(Address);
                        }
                        Some(address) if loaded.memory(address).is_some_and(|memory| memory.is_writable) => {
                            slot = Some(address)
                        }
                        _ => {}
                    }
                    registers.set(to, value);
                }
                _ => registers.known.retain(|(register, _)| !step.writes(*register)),
            }
        }
        if instruction.flow != Flow::Next {
            let target = instruction.target().or(registers.value(Some(Register::TARGET)).map(Address));
            let goal = match (slot, target.map(|target| loaded.arch.code_address(target))) {
                (Some(slot), _) => StubTarget::Slot(slot),
                (None, Some(target)) if !instruction.conditional && loaded.memory(target)?.is_code => {
                    StubTarget::Code(target)
                }
                _ => return None,
            };
            let is_bare = !instruction.is_call() && !has_other_effects;
            return Some(Stub {
                range: code.address..end,
                end_of_code: instruction.end(),
                set: code.set,
                goal,
                is_bare,
                idle,
            });
        }
        idle += usize::from(registers.known.last().copied() == last_known);
    }
    None
}

struct Registers {
    known: Vec<(Register, Address)>,
    pointer_size: u8,
}

impl Registers {
    fn set(&mut self, register: Register, value: Option<Address>) {
        self.known.retain(|(known, _)| *known != register);
        self.known.extend(value.map(|value| (register, value)));
    }

    fn value(&self, register: Option<Register>) -> Option<u64> {
        let Some(register) = register else { return Some(0) };
        self.known.iter().find(|(known, _)| *known == register).map(|(_, value)| value.0)
    }

    fn sum(&self, sum: Sum) -> Option<Address> {
        let total =
            self.value(sum.base)?.wrapping_add(self.value(sum.index)? << sum.shift).wrapping_add_signed(sum.constant);
        Some(Address(total & u64::MAX >> (64 - 8 * u32::from(self.pointer_size))))
    }
}
