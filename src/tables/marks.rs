//! From a mark in an object to its row in the map.

use foldhash::HashSet;
use rayon::prelude::*;

use super::linked::Linked;
use crate::arch::text::{Printer, Syntax};
use crate::arch::{Arch, Code, Decoder, InstructionSet};
use crate::code::Position;
use crate::code::marked::{MarkedPlace, Reason};
use crate::code::sources::ObjectSource;
use crate::format::{Address, FileOffset, Image};
use crate::inputs::{Object, ObjectIndex, SectionId};
use crate::map::{Call, Chunks, Mark, Status, Strings};
use crate::place::{Fate, Location};
use crate::scan::{Shape, Site};

const MARKS_PER_TASK: usize = 1024;

/// The marks of one object.
pub struct Sites<'a> {
    pub object: ObjectIndex,
    pub sites: Vec<Site<'a>>,
}

/// Spells instructions for the `instruction` field. A printer is costly to make, so it is made on first use.
#[derive(Default)]
pub struct InstructionText(Option<Box<dyn Printer>>);

impl InstructionText {
    pub fn of(&mut self, decoder: &dyn Decoder, code: Code) -> String {
        let mut text = String::new();
        self.0.get_or_insert_with(|| decoder.printer(Syntax::default())).print(code, &[], &mut text);
        match text.split_once(' ') {
            Some((mnemonic, operands)) => format!("{mnemonic} {}", operands.trim_start()),
            None => text,
        }
    }
}

/// A disassembler builds its tables on first use. That is a tenth of a small link, unless the linker is still running.
pub fn warm_up(arch: &dyn Arch) {
    if let Some(decoder) = arch.decoder() {
        let code = Code::new(&[0; 4], Address(0));
        InstructionText::default().of(decoder, code);
        decoder.effect(code);
    }
}

/// A row before its strings are stored.
struct Draft<'d> {
    site: &'d Site<'d>,
    row: Mark,
    object: &'d [u8],
    section: &'d [u8],
    function: &'d [u8],
    instruction: String,
    reason: Reason,
}

impl<'d> Draft<'d> {
    /// With all that the object alone tells.
    fn new(site: &'d Site<'d>, object: &Object<'d>, name: &'d [u8]) -> Draft<'d> {
        let row = Mark::default();
        let mut draft =
            Draft { site, row, object: name, section: b"", function: b"", instruction: String::new(), reason: "" };
        if let Some(value) = site.value {
            draft.row.value = value;
            draft.row.flags |= Mark::HAS_VALUE;
        }
        if let Some(place) = site.place {
            draft.row.offset = place.offset;
            draft.row.flags |= Mark::HAS_OFFSET;
            draft.section = object.section_name(place.section);
            if object.is_code(place.section)
                && let Some(function) = object.outline(place.section).function_at(place.offset)
            {
                draft.function = object.file.source_spelling(object.symbol_name(function.symbol));
            }
        }
        draft
    }

    /// Returns the mark's address, if it gets one.
    fn locate(&mut self, place: &MarkedPlace, text: &mut InstructionText) -> Option<Address> {
        let found = match place.resolve(self.site.shape) {
            Ok(found) => found,
            Err(reason) => {
                self.refuse(reason);
                return None;
            }
        };
        self.row.address = found.address;
        if let Some(end) = found.end {
            self.row.end = end;
            self.row.flags |= Mark::HAS_END;
        }
        if let (Some(decoder), Some(code)) = (place.object.arch.decoder(), found.instruction) {
            set_instruction(&mut self.row, code);
            self.instruction = text.of(decoder, code);
        }
        Some(found.address)
    }

    fn refuse(&mut self, reason: Reason) {
        self.row.status = Status::Unresolved as u8;
        self.reason = reason;
    }

    fn discard(&mut self) {
        self.row.status = Status::Discarded as u8;
        match self.site.shape {
            Shape::Declaration { unresolved_because: Some(reason) } => self.refuse(reason),
            Shape::Declaration { unresolved_because: None } => self.reason = "the compiler removed its instruction",
            _ => {}
        }
    }

    /// A call that the compiler knows to be virtual is flagged in `chunks`.
    fn store(self, chunks: &mut Chunks, strings: &mut Strings) -> Mark {
        let site = self.site;
        let mut source = site.file.to_vec();
        if !source.is_empty() && site.line != 0 {
            source.extend(format!(":{}", site.line).bytes());
        }
        let mark = Mark {
            name: strings.intern(&site.name),
            function: strings.intern(self.function),
            object: strings.intern(self.object),
            section: strings.intern(self.section),
            note: strings.intern(&site.note),
            source: strings.intern(source),
            reason: strings.intern(self.reason),
            instruction: strings.intern(self.instruction),
            origin: strings.intern(site.origin),
            ..self.row
        };
        if matches!(site.shape, Shape::VirtualCall { .. })
            && mark.is_live()
            && let Some(call) = chunks.call_at(mark.address)
        {
            call.class = mark.note;
            call.flags = call.flags & !Call::LIKELY_VIRTUAL | Call::VIRTUAL;
        }
        mark
    }
}

fn is_declaration(site: &Site) -> bool {
    matches!(site.shape, Shape::Declaration { .. })
}

/// Leaves out the declarations of marks of which a copy has arrived.
fn drop_fulfilled_declarations<T>(sites: &mut Vec<(T, &Site)>) {
    if !sites.iter().any(|(_, site)| is_declaration(site)) {
        return;
    }
    let copies = sites.iter().map(|(_, site)| *site).filter(|site| !is_declaration(site));
    let arrived: HashSet<_> = copies.map(|site| (&site.name, site.id, site.value)).collect();
    sites.retain(|(_, site)| !is_declaration(site) || !arrived.contains(&(&site.name, site.id, site.value)));
}

/// The rows of all the marks of a link.
pub fn resolve(linked: Linked, all: &[Sites], chunks: &mut Chunks, strings: &mut Strings) -> Vec<Mark> {
    let mut sites = Vec::new();
    for of_object in all {
        sites.extend(of_object.sites.iter().map(|site| (of_object.object, site)));
    }
    drop_fulfilled_declarations(&mut sites);
    let drafts = sites.par_chunks(MARKS_PER_TASK).flat_map_iter(|sites| {
        let mut text = InstructionText::default();
        sites.iter().filter_map(|(object, site)| in_link(linked, *object, site, &mut text)).collect::<Vec<_>>()
    });
    let drafts: Vec<Draft> = drafts.collect();
    drafts.into_iter().map(|draft| draft.store(chunks, strings)).collect()
}

/// `None` for a mark in an archive member that was not linked.
fn in_link<'d>(
    linked: Linked<'d>,
    index: ObjectIndex,
    site: &'d Site,
    text: &mut InstructionText,
) -> Option<Draft<'d>> {
    let Linked { placement, image, .. } = linked;
    let object = &linked.index.object(index)?.object;
    let mut draft = Draft::new(site, object, &linked.index.input(index).name);
    let fate = match site.place {
        Some(place) => placement.fate(SectionId { object: index, section: place.section }),
        None => Fate::Discarded,
    };
    match fate {
        Fate::Placed(location) => {
            let bytes = image.section_bytes(location.output, location.address).unwrap_or_default();
            let position = Position::Placed(location);
            let place = MarkedPlace { object, place: site.place?, position, bytes, image: Some(image) };
            if let Some(address) = draft.locate(&place, text) {
                set_address(&mut draft.row, image, location, address);
            }
        }
        Fate::Open => draft.refuse("nothing proves where its section went, or that it was dropped"),
        Fate::Refused(refusal) => draft.refuse(refusal.reason()),
        Fate::Discarded if placement.is_wanted(index) => draft.discard(),
        Fate::Discarded => return None,
    }
    Some(draft)
}

/// The rows of the marks of an object that has not been linked.
pub(super) fn of_object(
    name: &[u8],
    source: &ObjectSource,
    sites: &[Site],
    chunks: &mut Chunks,
    strings: &mut Strings,
) -> Vec<Mark> {
    let object = source.object();
    let mut sites = sites.iter().map(|site| (site.place, site)).collect();
    drop_fulfilled_declarations(&mut sites);
    let mut text = InstructionText::default();
    let mut marks = Vec::new();
    for (place, site) in sites {
        let mut draft = Draft::new(site, object, name);
        match place.map(|place| source.marked_place(place)) {
            Some(Some(place)) => _ = draft.locate(&place, &mut text),
            Some(None) => draft.refuse("its section is not loaded into memory"),
            None => draft.discard(),
        }
        marks.push(draft.store(chunks, strings));
    }
    marks
}

pub(super) fn set_instruction(mark: &mut Mark, code: Code) {
    mark.size = code.bytes.len() as u8;
    if code.set == InstructionSet::Alternate {
        mark.flags |= Mark::THUMB;
    }
}

pub(super) fn set_address(mark: &mut Mark, image: &Image, location: &Location, address: Address) {
    mark.address = address;
    if location.folded {
        mark.flags |= Mark::FOLDED;
    }
    let Some(section) = image.file.section(location.output).filter(|section| section.has_bytes()) else { return };
    let distance = address.since(section.address);
    // An erratum's veneer may be in another section.
    let offset = if distance < section.stored_size || distance == section.size && distance == section.stored_size {
        Some(FileOffset(section.offset.0 + distance))
    } else {
        image.file_offset(address)
    };
    let Some(offset) = offset else { return };
    mark.file_offset = offset;
    mark.flags |= Mark::HAS_FILE_OFFSET;
    if let Some(stored) = image.load_address(offset)
        && stored != address
        && section.contains(address)
    {
        mark.load_address = stored;
        mark.flags |= Mark::HAS_LOAD_ADDRESS;
    }
}
