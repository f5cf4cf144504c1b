//! Each record as JSON shows it: strings in place, flags as fields, and nothing for what does not apply.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Address, Block, Call, Document, FileOffset, Fixup, Function, Mark, Output, Placed, Span, Status, Strings, Text,
};
use crate::arch::Encoding;
use crate::arch::text::Part;

/// A number written `"0x..."`, since JSON readers round anything above 2^53.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Address(self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Hex, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        let number = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        number.map(Hex).ok_or_else(|| serde::de::Error::custom(format!("{text:?} is not a number like \"0x1f\"")))
    }
}

/// Declares a row. The fields after `optional` are left out when they are empty, absent or false.
macro_rules! row {
    ($name:ident { $($field:ident: $type:ty),*; optional $($maybe:ident: $maybe_type:ty),* }) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name<'a> {
            $(pub $field: $type,)*
            $(#[serde(default, skip_serializing_if = "is_default")] pub $maybe: $maybe_type,)*
        }
    };
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

type Str<'a> = Cow<'a, str>;

row!(OutputRow { path: Str<'a>, arch: Str<'a>, kind: Str<'a>; optional build_id: Str<'a>, code_hash: Str<'a>, linker: Str<'a> });
row!(MarkRow {
    name: Str<'a>, status: Status;
    optional folded: bool, address: Option<Hex>, file_offset: Option<Hex>, load_address: Option<Hex>, size: u8,
    instruction: Str<'a>, end: Option<Hex>, function: Str<'a>, object: Str<'a>, section: Str<'a>, offset: Option<Hex>,
    value: Option<Hex>, note: Str<'a>, source: Str<'a>, origin: Str<'a>, reason: Str<'a>
});
row!(CallRow {
    address: Hex, size: u8, kind: Str<'a>;
    optional return_address: Option<Hex>, tail: bool, target: Option<Hex>, callee: Str<'a>, function: Str<'a>,
    dispatch: Str<'a>, slot: Option<u16>, class: Str<'a>, source: Str<'a>
});
row!(BlockRow {
    address: Hex, size: u32, fixups: u32, successors: Vec<Hex>;
    optional function: Str<'a>, origin: Str<'a>, id: Option<u32>, source: Str<'a>
});
row!(FixupRow {
    address: Hex, size: u8, r#type: Str<'a>, encoding: Str<'a>, pc_relative: bool;
    optional target: Option<Hex>, symbol: Str<'a>, addend: i32, part: Str<'a>, via_got: bool, origin: Str<'a>,
    relaxed: bool, source: Str<'a>
});
row!(FunctionRow { name: Str<'a>, address: Hex, size: u64; optional thumb: bool });
row!(PlacedRow { object: Str<'a>, section: Str<'a>, address: Hex, size: u64; optional one_of_copies: bool });
row!(SpanRow { address: Hex, size: u64; optional reason: Str<'a>, section: Str<'a> });

fn flag<T: Default>(set: bool, flag: T) -> T {
    if set { flag } else { T::default() }
}

fn address(hex: Option<Hex>) -> Address {
    Address(hex.unwrap_or_default().0)
}

impl<'a> OutputRow<'a> {
    pub fn of(map: &'a Document) -> Self {
        let Output { path, arch, kind, build_id, code_hash, linker } = map.output;
        let [path, arch, kind, build_id, code_hash, linker] =
            [path, arch, kind, build_id, code_hash, linker].map(|text| map.string(text));
        OutputRow { path, arch, kind, build_id, code_hash, linker }
    }

    pub fn record(&self, strings: &mut Strings) -> Output {
        let fields = [&self.path, &self.arch, &self.kind, &self.build_id, &self.code_hash, &self.linker];
        let [path, arch, kind, build_id, code_hash, linker] = fields.map(|text| strings.intern(&**text));
        Output { path, arch, kind, build_id, code_hash, linker }
    }
}

impl<'a> MarkRow<'a> {
    pub fn of(map: &'a Document, mark: &Mark) -> Self {
        let when = |flag: u16, number: u64| mark.has(flag).then_some(Hex(number));
        MarkRow {
            name: map.string(mark.name),
            status: mark.status(),
            folded: mark.has(Mark::FOLDED),
            address: mark.is_live().then_some(Hex(mark.address.0)),
            file_offset: when(Mark::HAS_FILE_OFFSET, mark.file_offset.0),
            load_address: when(Mark::HAS_LOAD_ADDRESS, mark.load_address.0),
            size: mark.size,
            instruction: map.string(mark.instruction),
            end: when(Mark::HAS_END, mark.end.0),
            function: map.string(mark.function),
            object: map.string(mark.object),
            section: map.string(mark.section),
            offset: when(Mark::HAS_OFFSET, mark.offset),
            value: when(Mark::HAS_VALUE, mark.value),
            note: map.string(mark.note),
            source: map.string(mark.source),
            origin: map.string(mark.origin),
            reason: map.string(mark.reason),
        }
    }

    pub fn record(&self, strings: &mut Strings) -> Mark {
        Mark {
            address: address(self.address),
            end: address(self.end),
            file_offset: FileOffset(self.file_offset.unwrap_or_default().0),
            load_address: address(self.load_address),
            offset: self.offset.unwrap_or_default().0,
            value: self.value.unwrap_or_default().0,
            name: strings.intern(&*self.name),
            function: strings.intern(&*self.function),
            object: strings.intern(&*self.object),
            section: strings.intern(&*self.section),
            note: strings.intern(&*self.note),
            source: strings.intern(&*self.source),
            reason: strings.intern(&*self.reason),
            instruction: strings.intern(&*self.instruction),
            origin: strings.intern(&*self.origin),
            size: self.size,
            status: self.status as u8,
            flags: flag(self.folded, Mark::FOLDED)
                | flag(self.end.is_some(), Mark::HAS_END)
                | flag(self.value.is_some(), Mark::HAS_VALUE)
                | flag(self.file_offset.is_some(), Mark::HAS_FILE_OFFSET)
                | flag(self.load_address.is_some(), Mark::HAS_LOAD_ADDRESS)
                | flag(self.offset.is_some(), Mark::HAS_OFFSET),
        }
    }
}

impl<'a> CallRow<'a> {
    pub fn of(map: &'a Document, call: &Call) -> Self {
        CallRow {
            address: Hex(call.address.0),
            size: call.size,
            kind: if call.has(Call::INDIRECT) { "indirect" } else { "direct" }.into(),
            return_address: call.return_address().map(|address| Hex(address.0)),
            tail: call.has(Call::TAIL),
            target: (!call.has(Call::INDIRECT)).then_some(Hex(call.target.0)),
            callee: map.string(call.callee),
            function: map.string(call.function),
            dispatch: if call.has(Call::VIRTUAL) {
                "virtual"
            } else {
                flag(call.has(Call::LIKELY_VIRTUAL), "likely-virtual")
            }
            .into(),
            slot: call.has(Call::HAS_SLOT).then_some(call.slot),
            class: map.string(call.class),
            source: Str::default(),
        }
    }

    pub fn record(&self, strings: &mut Strings) -> Call {
        Call {
            address: Address(self.address.0),
            target: address(self.target),
            function: strings.intern(&*self.function),
            callee: strings.intern(&*self.callee),
            class: strings.intern(&*self.class),
            slot: self.slot.unwrap_or(0),
            size: self.size,
            flags: flag(self.kind == "indirect", Call::INDIRECT)
                | flag(self.tail, Call::TAIL)
                | flag(self.dispatch == "virtual", Call::VIRTUAL)
                | flag(self.dispatch == "likely-virtual", Call::LIKELY_VIRTUAL)
                | flag(self.slot.is_some(), Call::HAS_SLOT),
        }
    }
}

impl<'a> BlockRow<'a> {
    pub fn of(map: &'a Document, block: &Block) -> Self {
        let id = (block.id != Block::DECODED).then_some(block.id);
        BlockRow {
            address: Hex(block.address.0),
            size: block.size,
            fixups: block.fixups,
            successors: map.successors_of(block).iter().map(|address| Hex(address.0)).collect(),
            function: map.string(block.function),
            origin: if id.is_some() { "compiler" } else { "decoded" }.into(),
            id,
            source: Str::default(),
        }
    }

    pub fn record(&self, strings: &mut Strings, successors: &mut Vec<Address>) -> Block {
        let first_successor = successors.len() as u32;
        successors.extend(self.successors.iter().map(|hex| Address(hex.0)));
        Block {
            address: Address(self.address.0),
            size: self.size,
            fixups: self.fixups,
            function: strings.intern(&*self.function),
            id: self.id.unwrap_or(Block::DECODED),
            first_successor,
            successor_count: self.successors.len() as u32,
        }
    }
}

impl<'a> FixupRow<'a> {
    pub fn of(map: &'a Document, fixup: &Fixup) -> Self {
        FixupRow {
            address: Hex(fixup.address.0),
            size: fixup.size,
            r#type: map.string(fixup.kind),
            encoding: fixup.encoding().name().into(),
            pc_relative: fixup.has(Fixup::PC_RELATIVE),
            target: fixup.target().map(|target| Hex(target.0)),
            symbol: map.string(fixup.symbol),
            addend: fixup.addend,
            part: flag(fixup.part() != Part::Whole, Part::ALL[fixup.part() as usize].1).into(),
            via_got: fixup.has(Fixup::VIA_GOT),
            origin: if fixup.has(Fixup::BY_ASSEMBLER) { "assembler" } else { "relocation" }.into(),
            relaxed: fixup.has(Fixup::RELAXED),
            source: Str::default(),
        }
    }

    pub fn record(&self, strings: &mut Strings) -> Fixup {
        Fixup {
            address: Address(self.address.0),
            target: address(self.target),
            symbol: strings.intern(&*self.symbol),
            addend: self.addend,
            kind: strings.intern(&*self.r#type),
            size: self.size,
            encoding: Encoding::from_name(&self.encoding) as u8,
            part: Part::ALL.iter().position(|part| part.1 == self.part).unwrap_or(0) as u8,
            flags: flag(self.pc_relative, Fixup::PC_RELATIVE)
                | flag(self.target.is_some(), Fixup::HAS_TARGET)
                | flag(self.origin == "assembler", Fixup::BY_ASSEMBLER)
                | flag(self.relaxed, Fixup::RELAXED)
                | flag(self.via_got, Fixup::VIA_GOT),
        }
    }
}

impl<'a> FunctionRow<'a> {
    pub fn of(map: &'a Document, function: &Function) -> Self {
        let thumb = function.flags & Function::THUMB != 0;
        FunctionRow { name: map.string(function.name), address: Hex(function.address.0), size: function.size, thumb }
    }

    pub fn record(&self, strings: &mut Strings) -> Function {
        let flags = flag(self.thumb, Function::THUMB);
        Function { address: Address(self.address.0), size: self.size, name: strings.intern(&*self.name), flags }
    }
}

impl<'a> PlacedRow<'a> {
    pub fn of(map: &'a Document, placed: &Placed) -> Self {
        let (object, section) = (map.string(placed.object), map.string(placed.section));
        let one_of_copies = placed.flags & Placed::ONE_OF_COPIES != 0;
        PlacedRow { object, section, address: Hex(placed.address.0), size: placed.size, one_of_copies }
    }

    pub fn record(&self, strings: &mut Strings) -> Placed {
        let (object, section) = (strings.intern(&*self.object), strings.intern(&*self.section));
        let flags = flag(self.one_of_copies, Placed::ONE_OF_COPIES);
        Placed { address: Address(self.address.0), size: self.size, object, section, flags }
    }
}

impl<'a> SpanRow<'a> {
    pub fn with_reason(map: &'a Document, span: &Span) -> Self {
        SpanRow {
            address: Hex(span.address.0),
            size: span.size,
            reason: map.string(span.text),
            section: Str::default(),
        }
    }

    pub fn with_section(map: &'a Document, span: &Span) -> Self {
        SpanRow {
            section: map.string(span.text),
            ..SpanRow::with_reason(map, &Span { text: Text::default(), ..*span })
        }
    }

    pub fn record(&self, strings: &mut Strings) -> Span {
        let text = if self.reason.is_empty() { &self.section } else { &self.reason };
        Span::new(Address(self.address.0), self.size, strings.intern(&**text))
    }
}
