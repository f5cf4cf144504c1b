//! Each record with its strings looked up and its flags decoded. A field that does not apply is `None`.
//!
//! Strings are the text that JSON shows; see [`readable`](crate::map::readable). `docs/formats.md` defines each field.

use std::borrow::Cow;
use std::ops::Range;

use crate::format::{Address, FileOffset};
use crate::map::{
    Block, Call, Document, Encoding, Fixup, Function, Join, Mark, Origin, Part, Piece, Pin, Placed, Span, Status, Text,
};

#[inline]
fn optional<'a>(map: &'a Document, text: Text) -> Option<Cow<'a, str>> {
    if text == Text::default() {
        return None;
    }
    let string = map.string(text);
    if string.is_empty() { None } else { Some(string) }
}

/// The linked file that a map describes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputView<'a> {
    /// As the link named it.
    pub path: Cow<'a, str>,
    pub arch: Cow<'a, str>,
    /// `executable`, `pie` or `shared`.
    pub kind: Cow<'a, str>,
    pub build_id: Option<Cow<'a, str>>,
    pub code_hash: Option<Cow<'a, str>>,
    pub linker: Option<Cow<'a, str>>,
}

impl<'a> OutputView<'a> {
    pub fn of(map: &'a Document) -> Self {
        OutputView {
            path: map.string(map.output.path),
            arch: map.string(map.output.arch),
            kind: map.string(map.output.kind),
            build_id: optional(map, map.output.build_id),
            code_hash: optional(map, map.output.code_hash),
            linker: optional(map, map.output.linker),
        }
    }
}

/// One copy of a mark.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MarkView<'a> {
    pub name: Cow<'a, str>,
    pub status: Status,
    /// Whether identical code folding merged its section into another.
    pub folded: bool,
    /// Present exactly when the mark is live.
    pub address: Option<Address>,
    pub file_offset: Option<FileOffset>,
    /// Where the code is stored, if start-up code copies it to `address`.
    pub load_address: Option<Address>,
    /// The length of the instruction at the address.
    pub size: Option<u8>,
    pub instruction: Option<Cow<'a, str>>,
    /// Whether that is a Thumb instruction.
    pub thumb: bool,
    /// The end of a range.
    pub end: Option<Address>,
    pub function: Option<Cow<'a, str>>,
    /// The input file. With `section` and `offset`, it gives the mark's place before the link.
    pub object: Option<Cow<'a, str>>,
    pub section: Option<Cow<'a, str>>,
    pub offset: Option<u64>,
    pub value: Option<u64>,
    pub note: Option<Cow<'a, str>>,
    /// The file and line, as in `main.c:12`.
    pub source: Option<Cow<'a, str>>,
    /// What made the mark: `macro`, `label`, `select` or the name of an import.
    pub origin: Option<Cow<'a, str>>,
    /// Why the mark is not live.
    pub reason: Option<Cow<'a, str>>,
}

impl<'a> MarkView<'a> {
    pub fn of(map: &'a Document, mark: &Mark) -> Self {
        MarkView {
            name: map.string(mark.name),
            status: mark.status(),
            folded: mark.has(Mark::FOLDED),
            thumb: mark.has(Mark::THUMB),
            address: mark.is_live().then_some(mark.address),
            file_offset: mark.has(Mark::HAS_FILE_OFFSET).then_some(mark.file_offset),
            load_address: mark.has(Mark::HAS_LOAD_ADDRESS).then_some(mark.load_address),
            size: if mark.size == 0 { None } else { Some(mark.size) },
            instruction: optional(map, mark.instruction),
            end: mark.has(Mark::HAS_END).then_some(mark.end),
            function: optional(map, mark.function),
            object: optional(map, mark.object),
            section: optional(map, mark.section),
            offset: mark.has(Mark::HAS_OFFSET).then_some(mark.offset),
            value: mark.has(Mark::HAS_VALUE).then_some(mark.value),
            note: optional(map, mark.note),
            source: optional(map, mark.source),
            origin: optional(map, mark.origin),
            reason: optional(map, mark.reason),
        }
    }
}

/// How sure it is that a call is a C++ virtual call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The compiler said so.
    Virtual,
    /// The instructions have that shape.
    LikelyVirtual,
}

/// A call instruction, or a jump that serves as one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallView<'a> {
    pub address: Address,
    pub size: u8,
    /// Absent exactly for a tail call.
    pub return_address: Option<Address>,
    /// Absent exactly for an indirect call. It may be a PLT entry or a thunk.
    pub target: Option<Address>,
    /// The function that the call is meant to reach.
    pub callee: Option<Cow<'a, str>>,
    /// The function that holds the call.
    pub function: Option<Cow<'a, str>>,
    pub dispatch: Option<Dispatch>,
    /// The index in the vtable.
    pub slot: Option<u16>,
    pub class: Option<Cow<'a, str>>,
}

impl<'a> CallView<'a> {
    pub(crate) fn dispatch_of(call: &Call) -> Option<Dispatch> {
        if call.has(Call::VIRTUAL) {
            Some(Dispatch::Virtual)
        } else if call.has(Call::LIKELY_VIRTUAL) {
            Some(Dispatch::LikelyVirtual)
        } else {
            None
        }
    }

    pub fn of(map: &'a Document, call: &Call) -> Self {
        CallView {
            address: call.address,
            size: call.size,
            return_address: call.return_address(),
            target: if call.has(Call::INDIRECT) { None } else { Some(call.target) },
            callee: optional(map, call.callee),
            function: optional(map, call.function),
            dispatch: CallView::dispatch_of(call),
            slot: call.has(Call::HAS_SLOT).then_some(call.slot),
            class: optional(map, call.class),
        }
    }
}

/// A basic block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockView<'a> {
    pub address: Address,
    pub size: u32,
    /// How many fixups it holds.
    pub fixups: u32,
    pub successors: &'a [Address],
    pub function: Option<Cow<'a, str>>,
    /// The compiler's number for the block. Absent for one that ldmark found by decoding.
    pub id: Option<u32>,
    /// Whether it ends in a jump that may go elsewhere than to its successors.
    pub open: bool,
    /// Whether the unwinder enters here.
    pub landing_pad: bool,
}

impl<'a> BlockView<'a> {
    pub fn of(map: &'a Document, block: &Block) -> Self {
        BlockView {
            address: block.address,
            size: block.size,
            fixups: block.fixups,
            successors: map.successors_of(block),
            function: optional(map, block.function),
            id: if block.id == Block::DECODED { None } else { Some(block.id) },
            open: map.is_open(block),
            landing_pad: map.is_landing_pad(block),
        }
    }
}

/// An operand that holds an address or a distance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FixupView<'a> {
    /// Where the field is.
    pub address: Address,
    pub size: u8,
    /// The relocation's name, or the encoding's where the assembler resolved it.
    pub kind: Cow<'a, str>,
    pub encoding: Encoding,
    pub pc_relative: bool,
    /// Absent for a thread-local offset, and for what the loader fills in from another module.
    pub target: Option<Address>,
    /// With `addend`, what the source meant.
    pub symbol: Option<Cow<'a, str>>,
    pub addend: i32,
    pub part: Part,
    /// Whether `target` is a GOT slot.
    pub via_got: bool,
    /// Whether the assembler resolved it, and left no relocation.
    pub by_assembler: bool,
    pub origin: Origin,
    /// Whether the linker rewrote the instruction.
    pub relaxed: bool,
}

impl<'a> FixupView<'a> {
    pub fn of(map: &'a Document, fixup: &Fixup) -> Self {
        FixupView {
            address: fixup.address,
            size: fixup.size,
            kind: map.string(fixup.kind),
            encoding: fixup.encoding(),
            pc_relative: fixup.has(Fixup::PC_RELATIVE),
            target: fixup.target(),
            symbol: optional(map, fixup.symbol),
            addend: fixup.addend,
            part: fixup.part(),
            via_got: fixup.has(Fixup::VIA_GOT),
            by_assembler: fixup.has(Fixup::BY_ASSEMBLER),
            origin: fixup.origin(),
            relaxed: fixup.has(Fixup::RELAXED),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionView<'a> {
    pub name: Option<Cow<'a, str>>,
    /// Its other names, sorted.
    pub aliases: Vec<Cow<'a, str>>,
    pub address: Address,
    pub size: u64,
    pub thumb: bool,
    /// Whether a pointer, a stub or another module may lead to it. Known only in a map that has fixups.
    pub address_taken: bool,
}

impl<'a> FunctionView<'a> {
    pub fn of(map: &'a Document, function: &Function) -> Self {
        let mut aliases: Vec<_> = map.aliases_of(function).iter().map(|alias| map.string(alias.name)).collect();
        aliases.sort_unstable();
        FunctionView {
            aliases,
            name: optional(map, function.name),
            address: function.address,
            size: function.size,
            thumb: function.has(Function::THUMB),
            address_taken: function.has(Function::ADDRESS_TAKEN),
        }
    }
}

/// An input section at its final address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlacedView<'a> {
    pub object: Cow<'a, str>,
    pub section: Cow<'a, str>,
    pub address: Address,
    pub size: u64,
    /// Several objects hold the same bytes, and nothing shows which copy is here.
    pub one_of_copies: bool,
    /// What the input asked its address to be a multiple of.
    pub align: Option<u64>,
}

impl<'a> PlacedView<'a> {
    pub fn of(map: &'a Document, placed: &Placed) -> Self {
        PlacedView {
            object: map.string(placed.object),
            section: map.string(placed.section),
            address: placed.address,
            size: placed.size,
            one_of_copies: placed.flags & Placed::ONE_OF_COPIES != 0,
            align: placed.alignment(),
        }
    }
}

/// Executable bytes that nothing accounts for. The other tables say nothing about them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UncoveredView<'a> {
    pub range: Range<Address>,
    pub reason: Cow<'a, str>,
}

impl<'a> UncoveredView<'a> {
    pub fn of(map: &'a Document, span: &Span) -> Self {
        UncoveredView { range: span.address..span.address + span.size, reason: map.string(span.text) }
    }
}

/// Code that moves whole when the program is shuffled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PieceView {
    pub address: Address,
    pub size: u64,
    /// It may move only by a multiple of this.
    pub align: u64,
    pub pinned: Option<Pin>,
    pub joined: Option<Join>,
    /// No piece may pass from one side of it to the other.
    pub fence: bool,
    /// It starts inside the input section in which the piece before it ends.
    pub cut: bool,
    /// Where the link put it, if the program is a shuffled copy.
    pub original: Option<Address>,
}

impl PieceView {
    pub fn of(map: &Document, piece: &Piece) -> Self {
        PieceView {
            address: piece.address,
            size: piece.size,
            align: piece.align(),
            pinned: piece.pinned(),
            joined: piece.joined(),
            fence: piece.has(Piece::FENCE),
            cut: piece.has(Piece::CUT),
            original: map.is_of_a_copy().then_some(piece.original),
        }
    }
}
