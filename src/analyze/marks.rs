//! From a mark in an object to its record in the map.

use foldhash::HashSet;
use rayon::prelude::*;

use super::Linked;
use super::dataflow::{Origin, Trace};
use crate::arch::text::{Printer, Syntax};
use crate::arch::{Arch, Code, Contents, Decoder, Flow, Instruction, Rewrite};
use crate::elf::{Address, FileOffset, Image};
use crate::map::{Call, Mark, Pieces, Status, Strings, Text};
use crate::place::{Fate, Location, ObjectIndex, SectionId};
use crate::scan::{Object, Place, Shape, Site};

/// The marks of one object.
pub struct Sites<'a> {
    pub object: ObjectIndex,
    pub sites: Vec<Site<'a>>,
}

/// A record before its strings are stored.
struct Draft<'d> {
    object: ObjectIndex,
    site: &'d Site<'d>,
    mark: Mark,
    function: &'d [u8],
    instruction: String,
    reason: &'static str,
}

/// Why a mark has no address.
type Refusal = &'static str;

pub(super) fn set_address(mark: &mut Mark, image: &Image, location: &Location, address: Address) {
    mark.address = address;
    mark.flags |= u16::from(location.folded) * Mark::FOLDED;
    let Some(section) = image.elf.section(location.output).filter(|section| section.has_bytes()) else { return };
    // An erratum's veneer may be in another section.
    let inside = Some(address.since(section.address)).filter(|offset| *offset <= section.size);
    let Some(offset) =
        inside.map(|offset| FileOffset(section.offset.0 + offset)).or_else(|| image.file_offset(address))
    else {
        return;
    };
    (mark.file_offset, mark.flags) = (offset, mark.flags | Mark::HAS_FILE_OFFSET);
    if let Some(stored) = image.load_address(offset).filter(|stored| *stored != address && section.contains(address)) {
        (mark.load_address, mark.flags) = (stored, mark.flags | Mark::HAS_LOAD_ADDRESS);
    }
}

pub(super) fn one_line(instruction: &str) -> String {
    instruction
        .split_once(' ')
        .map_or_else(|| instruction.to_owned(), |(mnemonic, operands)| format!("{mnemonic} {}", operands.trim_start()))
}

/// A disassembler builds its tables on first use. That is a tenth of a small link, unless the linker is still running.
pub fn warm_up(arch: &dyn Arch) {
    if let Some(decoder) = arch.decoder() {
        let code = Code { bytes: &[0; 4], address: Address(0), thumb: false };
        decoder.printer(Syntax::default()).print(code, &[], &mut String::new());
        decoder.effect(code);
    }
}

/// A mark in a placed section.
struct Spot<'s> {
    image: &'s Image<'s>,
    object: &'s Object<'s>,
    location: &'s Location,
    place: Place,
}

impl<'s> Spot<'s> {
    /// The output's code from the mark to the end of its function, if the mark is on code.
    fn code(&self) -> Option<(&'s dyn Decoder, Code<'s>)> {
        let header = self.object.elf.section(self.place.section).filter(|header| header.is_code())?;
        let outline = self.object.outline(self.place.section);
        let Contents::Code { thumb } = outline.contents_at(self.place.offset) else { return None };
        let end =
            outline.function_at(self.place.offset).map_or(header.size, |function| function.offset + function.size);
        let [address, end] = [self.place.offset, end].map(|offset| self.location.address_of(offset));
        let bytes = self.image.section_bytes(self.location.output, address)?;
        Some((self.object.arch.decoder()?, Code { bytes, address, thumb }.take(end.since(address))))
    }

    /// The instruction at `offset`, wherever an erratum fix has put it.
    fn after_errata(&self, offset: u64, code: Code<'s>) -> Code<'s> {
        let input = self.object.bytes(self.place.section).get(offset as usize..).unwrap_or_default();
        let veneer = self.object.arch.veneer(Rewrite { input, output: code.bytes, address: code.address }, self.image);
        veneer
            .and_then(|address| Some(Code { bytes: self.image.bytes_from(address)?, address, ..code }))
            .unwrap_or(code)
    }

    fn the_access(&self, stores: bool, end: u64, pointer: &[u8], unoptimised: bool) -> Result<Code<'s>, Refusal> {
        let (decoder, code) = self.code().ok_or("finding the access needs a decoder for this CPU")?;
        let (run, mut found) =
            (decoder.instructions(code.take(self.location.address_of(end).since(code.address))), Vec::new());
        for (index, instruction) in run.iter().enumerate() {
            let moved =
                self.after_errata(self.place.offset + instruction.address.since(code.address), code.of(instruction));
            if instruction.flow != Flow::Next && moved.address == instruction.address {
                return Err("the code between its brackets branches or calls, as sanitizers make it do");
            }
            let effect = decoder.effect(moved);
            let is_spill = effect.base == Some(decoder.stack_pointer())
                || unoptimised && effect.base == Some(decoder.frame_pointer(code.thumb));
            // The pointer is opaque to the compiler, so an access at a known address is another one.
            let is_direct = instruction.reference.is_some() && moved.address == instruction.address;
            found.extend((if stores { effect.stores } else { effect.loads } && !is_spill && !is_direct).then_some((
                moved,
                index,
                effect.base,
            )));
        }
        let pointer = str::from_utf8(pointer).ok().and_then(|name| decoder.register(name));
        if found.len() > 1 {
            let trace = |index: usize| Trace::new(decoder, code, run[index], run[..index].iter().rev().copied());
            // Unoptimised code reloads the pointer, where it computes the addresses in a large frame.
            let is_through_pointer =
                |&(_, index, base): &(Code, usize, Option<u8>)| match base.map(|base| trace(index).origin(base)) {
                    Some((Origin::Incoming(register), 0)) => Some(register) == pointer,
                    Some((Origin::Load(_), 0)) => unoptimised,
                    _ => false,
                };
            if found.iter().any(is_through_pointer) {
                found.retain(is_through_pointer);
            }
        }
        match found[..] {
            [(access, ..)] => Ok(access),
            [] => Err("no access of its kind lies between its brackets"),
            _ => Err("more than one access lies between its brackets; the value may be too wide for one instruction"),
        }
    }

    /// Follows the straight line from an anchor to the indirect call that uses the anchor's register.
    fn the_virtual_call(&self, callee: &[u8]) -> Result<Code<'s>, Refusal> {
        const LONGEST: u64 = 512;
        let (decoder, code) = self.code().ok_or("finding the call needs a decoder for this CPU")?;
        let register = str::from_utf8(callee).ok().and_then(|name| decoder.register(name));
        let (mut run, mut next, mut has_called): (Vec<Instruction>, _, _) = (Vec::new(), code.address, false);
        while let Some(instruction) =
            decoder.first(code.from(next).take(LONGEST)).filter(|_| (run.len() as u64) < LONGEST)
        {
            run.push(instruction);
            next = instruction.target().filter(|_| instruction.flow == Flow::Jump).unwrap_or(instruction.end());
            if matches!(instruction.flow, Flow::IndirectCall | Flow::IndirectJump) {
                let mut trace = Trace::new(decoder, code, instruction, run.iter().rev().skip(1).copied());
                match trace.target() {
                    Origin::Incoming(found) if Some(found) == register => return Ok(code.of(&instruction)),
                    // Unoptimised code keeps the target on the stack.
                    Origin::Load(load) if trace.is_on_stack(&load) && !has_called => return Ok(code.of(&instruction)),
                    _ => has_called = true,
                }
            }
            if instruction.ends_block() && (instruction.conditional || instruction.flow != Flow::Jump) {
                break;
            }
        }
        Err("no indirect call through its register follows it in straight-line code")
    }

    fn resolve(&self, shape: Shape, draft: &mut Draft, printer: &mut Option<Box<dyn Printer>>) -> Result<(), Refusal> {
        let here = self.code().map(|(_, code)| code);
        let code = match shape {
            Shape::Broken(reason) => return Err(reason),
            Shape::Instruction if self.location.is_deleted(self.place.offset) => {
                return Err("the linker deleted its instruction");
            }
            Shape::Instruction => here.map(|code| self.after_errata(self.place.offset, code)),
            Shape::Access { stores, end, pointer, unoptimised } => {
                Some(self.the_access(stores, end, pointer, unoptimised)?)
            }
            Shape::VirtualCall { callee } => Some(self.the_virtual_call(callee)?),
            Shape::Range { end } => {
                (draft.mark.end, draft.mark.flags) = (self.location.address_of(end), draft.mark.flags | Mark::HAS_END);
                here
            }
            Shape::Point | Shape::Declaration { .. } => here,
        };
        set_address(
            &mut draft.mark,
            self.image,
            self.location,
            code.map_or(self.location.address_of(self.place.offset), |code| code.address),
        );
        if let Some((decoder, code)) = self.object.arch.decoder().zip(code)
            && let Some(first) = decoder.first(code)
        {
            let mut text = String::new();
            printer.get_or_insert_with(|| decoder.printer(Syntax::default())).print(code.of(&first), &[], &mut text);
            (draft.mark.size, draft.instruction) = (first.size, one_line(&text));
        }
        Ok(())
    }
}

/// `None` for a mark in an archive member that was not linked.
fn draft<'d>(
    linked: Linked<'d>,
    number: ObjectIndex,
    site: &'d Site<'d>,
    printer: &mut Option<Box<dyn Printer>>,
) -> Option<Draft<'d>> {
    let object = &linked.index.object(number)?.object;
    let mark = Mark {
        value: site.value.unwrap_or(0),
        flags: u16::from(site.value.is_some()) * Mark::HAS_VALUE,
        ..Mark::default()
    };
    let mut draft = Draft { object: number, site, mark, function: &[], instruction: String::new(), reason: "" };
    let id = site.place.map(|place| SectionId { object: number, section: place.section });
    let fate = id.map_or(Fate::Discarded, |id| linked.placement.fate(id));
    if let Some(place) = site.place {
        (draft.mark.offset, draft.mark.flags) = (place.offset, draft.mark.flags | Mark::HAS_OFFSET);
        let function = object
            .elf
            .section(place.section)
            .filter(|section| section.is_code())
            .and_then(|_| object.outline(place.section).function_at(place.offset));
        draft.function = function.map(|function| object.symbol_name(function.symbol)).unwrap_or_default();
    }
    let is_in_doubt = matches!(fate, Fate::Refused(refusal) if !refusal.is_inherent());
    let outcome = match (fate, id.and_then(|id| linked.placement.location(id)).zip(site.place)) {
        (_, Some((location, place))) if place.offset <= object.elf.section(place.section)?.size => {
            Spot { image: linked.image, object, location, place }.resolve(site.shape, &mut draft, printer)
        }
        (Fate::Placed(_), _) => Err("it lies outside its section"),
        (Fate::Open, _) => Err("nothing proves where its section went, or that it was dropped"),
        _ if !linked.placement.is_linked(number) && !is_in_doubt => return None,
        (Fate::Refused(refusal), _) => Err(refusal.reason()),
        (Fate::Discarded, _) => match site.shape {
            Shape::Declaration { unresolved_because: Some(reason) } => Err(reason),
            shape => {
                draft.mark.status = Status::Discarded as u8;
                if matches!(shape, Shape::Declaration { .. }) {
                    draft.reason = "the compiler removed its instruction";
                }
                Ok(())
            }
        },
    };
    if let Err(reason) = outcome {
        (draft.mark.status, draft.reason) = (Status::Unresolved as u8, reason);
    }
    Some(draft)
}

/// The records of all the marks. Calls that the compiler knows to be virtual are flagged in `pieces`.
pub fn resolve(linked: Linked, all: &[Sites], pieces: &mut Pieces, strings: &mut Strings) -> Vec<Mark> {
    let sites = || all.iter().flat_map(|sites| sites.sites.iter().map(|site| (sites.object, site)));
    let is_declaration = |site: &Site| matches!(site.shape, Shape::Declaration { .. });
    let has_declarations = sites().any(|(_, site)| is_declaration(site));
    let arrived = sites().filter(|(_, site)| has_declarations && !is_declaration(site));
    let arrived: HashSet<_> = arrived.map(|(_, site)| (&site.name, site.id, site.value)).collect();
    let wanted: Vec<_> = sites()
        .filter(|(_, site)| !is_declaration(site) || !arrived.contains(&(&site.name, site.id, site.value)))
        .collect();
    let drafts = wanted.par_chunks(1024).flat_map_iter(|sites| {
        let mut printer = None;
        sites.iter().filter_map(move |(object, site)| draft(linked, *object, site, &mut printer)).collect::<Vec<_>>()
    });
    let store = |Draft { object, site, mark, function, instruction, reason }| {
        let section =
            site.place.zip(linked.index.object(object)).map(|(place, unit)| unit.object.section_name(place.section));
        let source = if site.line == 0 {
            site.file.to_vec()
        } else {
            [&site.file[..], format!(":{}", site.line).as_bytes()].concat()
        };
        let mark = Mark {
            name: strings.intern(&site.name),
            function: strings.intern(function),
            object: strings.intern(&linked.index.input(object).name),
            section: strings.intern(section.unwrap_or_default()),
            note: strings.intern(&site.note),
            source: if site.file.is_empty() { Text::default() } else { strings.intern(source) },
            reason: strings.intern(reason),
            instruction: strings.intern(instruction),
            origin: strings.intern(site.origin),
            ..mark
        };
        if matches!(site.shape, Shape::VirtualCall { .. })
            && mark.is_live()
            && let Some(call) = pieces.call_at(mark.address)
        {
            (call.class, call.flags) = (mark.note, call.flags & !Call::LIKELY_VIRTUAL | Call::VIRTUAL);
        }
        mark
    };
    drafts.collect::<Vec<_>>().into_iter().map(store).collect()
}
