//! Finding the instruction that a mark stands for, when the compiler could only put the mark near it.

use super::flow::history::{Derivation, History, Moment, Root};
use super::sources::{ObjectSource, Position};
use crate::arch::{Code, Contents, Decoder, Flow, Instruction, Register, Rewrite};
use crate::format::{Address, Image};
use crate::inputs::{Object, Place};
use crate::scan::Shape;

/// Why a mark has no instruction.
pub type Reason = &'static str;

/// Where a mark is in a section that has an address.
pub struct MarkedPlace<'m> {
    pub object: &'m Object<'m>,
    pub place: Place,
    pub position: Position<'m>,
    /// From the section's start on, as they will run.
    pub bytes: &'m [u8],
    /// The linked file, if there is one.
    pub image: Option<&'m Image<'m>>,
}

/// What a mark stands for.
pub struct Resolved<'m> {
    pub address: Address,
    pub end: Option<Address>,
    /// The bytes of the instruction at the address, if one is there.
    pub instruction: Option<Code<'m>>,
}

impl<'a> ObjectSource<'a> {
    /// Absent if the section is not one that a program loads.
    pub fn marked_place(&self, place: Place) -> Option<MarkedPlace<'a>> {
        let object = self.object();
        let position = self.position(place.section)?;
        Some(MarkedPlace { object, place, position, bytes: object.bytes(place.section), image: None })
    }
}

impl<'m> MarkedPlace<'m> {
    pub fn resolve(&self, shape: Shape) -> Result<Resolved<'m>, Reason> {
        let offset = self.place.offset;
        if self.object.file.section(self.place.section).is_none_or(|section| offset > section.size) {
            return Err("it lies outside its section");
        }
        let mut resolved = Resolved { address: self.position.address_of(offset), end: None, instruction: None };
        let decoder = self.object.arch.decoder();
        let mut code = self.rest_of_function();
        match shape {
            Shape::Broken(reason) => return Err(reason),
            Shape::Instruction if self.position.is_deleted(offset) => return Err("the linker deleted its instruction"),
            Shape::Instruction => code = code.map(|code| self.after_errata(code)),
            Shape::Access { stores, end, pointer, unoptimised } => {
                let (decoder, rest) = decoder.zip(code).ok_or("finding the access needs a decoder for this CPU")?;
                let between = rest.take(self.position.address_of(end).since(rest.address));
                let wanted =
                    Access { is_store: stores, pointer: register(decoder, pointer), is_unoptimised: unoptimised };
                code = Some(access(decoder, between, &wanted, |code| self.after_errata(code))?);
            }
            Shape::VirtualCall { callee } => {
                let (decoder, rest) = decoder.zip(code).ok_or("finding the call needs a decoder for this CPU")?;
                code = Some(virtual_call(decoder, rest, register(decoder, callee))?);
            }
            Shape::Range { end } => resolved.end = Some(self.position.address_of(end)),
            Shape::Point | Shape::Declaration { .. } => {}
        }
        if let (Some(decoder), Some(code)) = (decoder, code) {
            resolved.address = code.address;
            let is_mapped = |address| self.image.is_none_or(|image| image.sections_at(address).next().is_some());
            let first = decoder.first(code).map(|first| code.of(&first));
            resolved.instruction = first.filter(|first| !decoder.is_for_another_mode(*first, &is_mapped));
        }
        Ok(resolved)
    }

    /// The code from the mark to the end of its function, if the mark is on code that we can decode.
    fn rest_of_function(&self) -> Option<Code<'m>> {
        self.object.arch.decoder()?;
        let Place { section, offset } = self.place;
        let header = self.object.file.section(section).filter(|header| header.is_code())?;
        let outline = self.object.outline(section);
        let Contents::Code(set) = outline.contents_at(offset) else { return None };
        let end = outline.function_at(offset).map_or(header.size, |function| function.end());
        let whole = Code::new(self.bytes, self.position.address_of(0)).in_set(set);
        Some(whole.slice(&(self.position.address_of(offset)..self.position.address_of(end))))
    }

    /// The instruction at the start of `code`, wherever an erratum fix has put it.
    fn after_errata(&self, code: Code<'m>) -> Code<'m> {
        let offset = self.place.offset + code.address.since(self.position.address_of(self.place.offset));
        let input = self.object.bytes(self.place.section).get(offset as usize..).unwrap_or_default();
        let rewrite = Rewrite { input, output: code.bytes, address: code.address };
        if let Some(image) = self.image
            && let Some(address) = self.object.arch.veneer(rewrite, image)
            && let Some(bytes) = image.bytes_from(address)
        {
            return Code { bytes, address, ..code };
        }
        code
    }
}

fn register(decoder: &dyn Decoder, name: &[u8]) -> Option<Register> {
    decoder.register(str::from_utf8(name).ok()?)
}

/// The one access that lies between a pair of brackets.
struct Access {
    is_store: bool,
    /// Where the pointer is at the opening bracket.
    pointer: Option<Register>,
    is_unoptimised: bool,
}

/// Finds the access in `between`. `after_errata` gives an instruction's bytes from wherever the linker moved them.
fn access<'c>(
    decoder: &dyn Decoder,
    between: Code<'c>,
    wanted: &Access,
    after_errata: impl Fn(Code<'c>) -> Code<'c>,
) -> Result<Code<'c>, Reason> {
    let conventions = decoder.conventions();
    let run = decoder.instructions(between);
    let mut found = Vec::new();
    let mut through_pointer = Vec::new();
    for (index, instruction) in run.iter().enumerate() {
        let code = after_errata(between.of(instruction));
        let is_in_place = code.address == instruction.address;
        if is_in_place && instruction.flow != Flow::Next {
            return Err("the code between its brackets branches or calls, as sanitizers make it do");
        }
        let effect = decoder.effect(code);
        let is_of_kind = if wanted.is_store { effect.stores } else { effect.loads };
        let is_spill = effect.base == Some(conventions.stack_pointer)
            || wanted.is_unoptimised && effect.base == Some(conventions.frame_pointer(between.set));
        // The pointer is opaque to the compiler, so an access at a known address is another one.
        let is_direct = is_in_place && instruction.operand.is_some();
        if !is_of_kind || is_spill || is_direct {
            continue;
        }
        found.push(code);
        let Some(base) = effect.base else { continue };
        let earlier = run[..index].iter().rev().copied();
        let mut history = History::new(earlier, |instruction, steps| decoder.steps(between.of(instruction), steps));
        match history.derivation(base, Moment::END) {
            Derivation { root: Root::Incoming(register), added: 0 }
                if Some(register) == wanted.pointer && history.is_exhausted() =>
            {
                through_pointer.push(code);
            }
            // Unoptimised code reloads the pointer, where it computes the addresses in a large frame.
            Derivation { root: Root::Load { .. }, added: 0 } if wanted.is_unoptimised => through_pointer.push(code),
            _ => {}
        }
    }
    match (&through_pointer[..], &found[..]) {
        ([access], _) | (_, [access]) => Ok(*access),
        (_, []) => Err("no access of its kind lies between its brackets"),
        _ => Err("more than one access lies between its brackets; the value may be too wide for one instruction"),
    }
}

/// Follows the straight line from an anchor to the indirect call through what `callee` held there.
fn virtual_call<'c>(decoder: &dyn Decoder, code: Code<'c>, callee: Option<Register>) -> Result<Code<'c>, Reason> {
    const LONGEST_LINE: usize = 512;
    let conventions = decoder.conventions();
    let stack_registers = [conventions.stack_pointer, conventions.frame_pointer(code.set)];
    let mut line: Vec<Instruction> = Vec::new();
    let mut next = code.address;
    let mut has_called = false;
    while line.len() < LONGEST_LINE
        && let Some(instruction) = decoder.first(code.from(next))
    {
        line.push(instruction);
        if matches!(instruction.flow, Flow::IndirectCall | Flow::IndirectJump) {
            let path = line.iter().rev().copied();
            let mut history = History::new(path, |instruction, steps| decoder.steps(code.of(instruction), steps));
            let target = history.derivation(Register::TARGET, Moment::END);
            let is_the_call = match target.root {
                Root::Incoming(register) => Some(register) == callee && history.is_exhausted(),
                // Unoptimised code keeps the target on the stack.
                Root::Load { address, .. } => {
                    !has_called && address.base.is_some_and(|base| stack_registers.contains(&base))
                }
                Root::Computed { .. } => false,
            };
            if is_the_call && target.added == 0 {
                return Ok(code.of(&instruction));
            }
            has_called = true;
        }
        next = match instruction.target() {
            Some(target) if instruction.flow == Flow::Jump && !instruction.conditional => target,
            _ if instruction.ends_block() => break,
            _ => instruction.end(),
        };
    }
    Err("no indirect call through its register follows it in straight-line code")
}
