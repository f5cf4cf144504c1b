//! Each record as JSON shows it: strings in place, flags as fields, and nothing for what does not apply.
//!
//! The `source` of a function, call, block or fixup is not in a map. A query fills it in from debug information.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::{self, JsonFields, JsonText};
use crate::format::Address;
use crate::map::{
    Block, BlockView, Call, CallView, Dispatch, Document, Fixup, FixupView, Function, FunctionView, Mark, MarkView,
    OutputView, Part, Placed, PlacedView, Span, Status,
};

/// A number written `"0x..."`, since JSON readers round anything above 2^53.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hex(pub u64);

fn hex(address: Address) -> Hex {
    Hex(address.0)
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Address(self.0))
    }
}

impl JsonText for Hex {
    fn append_to(&self, text: &mut Vec<u8>) {
        text.push(b'"');
        super::hex::append(text, self.0);
        text.push(b'"');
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
    ($name:ident { $($field:ident: $type:ty,)* } optional { $($maybe:ident: $maybe_type:ty,)* }) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name<'a> {
            $(pub $field: $type,)*
            $(#[serde(default, skip_serializing_if = "is_default")] pub $maybe: $maybe_type,)*
        }

        impl JsonFields for $name<'_> {
            fn append_fields(&self, text: &mut Vec<u8>) {
                $(text::append_field(text, stringify!($field), &self.$field);)*
                $(if !is_default(&self.$maybe) {
                    text::append_field(text, stringify!($maybe), &self.$maybe);
                })*
            }
        }
    };
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

type Str<'a> = Cow<'a, str>;

row! {
    OutputRow {
        path: Str<'a>,
        arch: Str<'a>,
        kind: Str<'a>,
    }
    optional {
        build_id: Str<'a>,
        code_hash: Str<'a>,
        linker: Str<'a>,
    }
}

row! {
    MarkRow {
        name: Str<'a>,
        status: Status,
    }
    optional {
        folded: bool,
        address: Option<Hex>,
        file_offset: Option<Hex>,
        load_address: Option<Hex>,
        size: u8,
        instruction: Str<'a>,
        thumb: bool,
        end: Option<Hex>,
        function: Str<'a>,
        object: Str<'a>,
        section: Str<'a>,
        offset: Option<Hex>,
        value: Option<Hex>,
        note: Str<'a>,
        source: Str<'a>,
        origin: Str<'a>,
        reason: Str<'a>,
    }
}

row! {
    CallRow {
        address: Hex,
        size: u8,
        kind: Str<'a>,
    }
    optional {
        return_address: Option<Hex>,
        tail: bool,
        target: Option<Hex>,
        callee: Str<'a>,
        function: Str<'a>,
        dispatch: Str<'a>,
        slot: Option<u16>,
        class: Str<'a>,
        source: Str<'a>,
    }
}

row! {
    BlockRow {
        address: Hex,
        size: u32,
        fixups: u32,
        successors: Vec<Hex>,
    }
    optional {
        function: Str<'a>,
        origin: Str<'a>,
        id: Option<u32>,
        open: bool,
        landing_pad: bool,
        source: Str<'a>,
    }
}

row! {
    FixupRow {
        address: Hex,
        size: u8,
        r#type: Str<'a>,
        encoding: Str<'a>,
        pc_relative: bool,
    }
    optional {
        target: Option<Hex>,
        symbol: Str<'a>,
        addend: i32,
        part: Str<'a>,
        via_got: bool,
        origin: Str<'a>,
        relaxed: bool,
        source: Str<'a>,
    }
}

row! {
    FunctionRow {
        name: Str<'a>,
        address: Hex,
        size: u64,
    }
    optional {
        aliases: Vec<Str<'a>>,
        thumb: bool,
        address_taken: bool,
        source: Str<'a>,
    }
}

row! {
    PlacedRow {
        object: Str<'a>,
        section: Str<'a>,
        address: Hex,
        size: u64,
    }
    optional {
        one_of_copies: bool,
        align: Option<u64>,
    }
}

row! {
    PieceRow {
        address: Hex,
        size: u64,
        align: u64,
    }
    optional {
        pinned: Str<'a>,
        joined: Str<'a>,
        fence: bool,
        cut: bool,
        original: Option<Hex>,
    }
}

row! {
    SpanRow {
        address: Hex,
        size: u64,
    }
    optional {
        reason: Str<'a>,
        section: Str<'a>,
    }
}

impl<'a> OutputRow<'a> {
    pub fn of(map: &'a Document) -> Self {
        let output = OutputView::of(map);
        OutputRow {
            path: output.path,
            arch: output.arch,
            kind: output.kind,
            build_id: output.build_id.unwrap_or_default(),
            code_hash: output.code_hash.unwrap_or_default(),
            linker: output.linker.unwrap_or_default(),
        }
    }
}

impl<'a> MarkRow<'a> {
    pub fn of(map: &'a Document, mark: &Mark) -> Self {
        let mark = MarkView::of(map, mark);
        MarkRow {
            name: mark.name,
            status: mark.status,
            folded: mark.folded,
            address: mark.address.map(hex),
            file_offset: mark.file_offset.map(|offset| Hex(offset.0)),
            load_address: mark.load_address.map(hex),
            size: mark.size.unwrap_or_default(),
            instruction: mark.instruction.unwrap_or_default(),
            thumb: mark.thumb,
            end: mark.end.map(hex),
            function: mark.function.unwrap_or_default(),
            object: mark.object.unwrap_or_default(),
            section: mark.section.unwrap_or_default(),
            offset: mark.offset.map(Hex),
            value: mark.value.map(Hex),
            note: mark.note.unwrap_or_default(),
            source: mark.source.unwrap_or_default(),
            origin: mark.origin.unwrap_or_default(),
            reason: mark.reason.unwrap_or_default(),
        }
    }
}

impl<'a> CallRow<'a> {
    pub fn of(map: &'a Document, call: &Call) -> Self {
        let call = CallView::of(map, call);
        let kind = if call.target.is_some() { "direct" } else { "indirect" };
        let dispatch = match call.dispatch {
            Some(Dispatch::Virtual) => "virtual",
            Some(Dispatch::LikelyVirtual) => "likely-virtual",
            None => "",
        };
        CallRow {
            address: hex(call.address),
            size: call.size,
            kind: kind.into(),
            return_address: call.return_address.map(hex),
            tail: call.return_address.is_none(),
            target: call.target.map(hex),
            callee: call.callee.unwrap_or_default(),
            function: call.function.unwrap_or_default(),
            dispatch: dispatch.into(),
            slot: call.slot,
            class: call.class.unwrap_or_default(),
            source: Str::default(),
        }
    }
}

impl<'a> BlockRow<'a> {
    pub fn of(map: &'a Document, block: &Block) -> Self {
        let block = BlockView::of(map, block);
        let origin = if block.id.is_some() { "compiler" } else { "decoded" };
        BlockRow {
            address: hex(block.address),
            size: block.size,
            fixups: block.fixups,
            successors: block.successors.iter().copied().map(hex).collect(),
            function: block.function.unwrap_or_default(),
            origin: origin.into(),
            id: block.id,
            open: block.open,
            landing_pad: block.landing_pad,
            source: Str::default(),
        }
    }
}

impl<'a> FixupRow<'a> {
    pub fn of(map: &'a Document, fixup: &Fixup) -> Self {
        let fixup = FixupView::of(map, fixup);
        let part = if fixup.part == Part::Whole { "" } else { fixup.part.name() };
        FixupRow {
            address: hex(fixup.address),
            size: fixup.size,
            r#type: fixup.kind,
            encoding: fixup.encoding.name().into(),
            pc_relative: fixup.pc_relative,
            target: fixup.target.map(hex),
            symbol: fixup.symbol.unwrap_or_default(),
            addend: fixup.addend,
            part: part.into(),
            via_got: fixup.via_got,
            origin: fixup.origin.name().into(),
            relaxed: fixup.relaxed,
            source: Str::default(),
        }
    }
}

impl<'a> FunctionRow<'a> {
    pub fn of(map: &'a Document, function: &Function) -> Self {
        let FunctionView { name, aliases, address, size, thumb, address_taken } = FunctionView::of(map, function);
        FunctionRow {
            name: name.unwrap_or_default(),
            address: hex(address),
            size,
            aliases,
            thumb,
            address_taken,
            source: Str::default(),
        }
    }
}

impl<'a> PlacedRow<'a> {
    pub fn of(map: &'a Document, placed: &Placed) -> Self {
        let PlacedView { object, section, address, size, one_of_copies, align } = PlacedView::of(map, placed);
        PlacedRow { object, section, address: hex(address), size, one_of_copies, align }
    }
}

impl<'a> SpanRow<'a> {
    pub fn with_reason(map: &'a Document, span: &Span) -> Self {
        SpanRow { address: hex(span.address), size: span.size, reason: map.string(span.text), section: Str::default() }
    }

    pub fn with_section(map: &'a Document, span: &Span) -> Self {
        SpanRow { address: hex(span.address), size: span.size, reason: Str::default(), section: map.string(span.text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_same_as_serde(row: &(impl JsonText + Serialize)) {
        let mut text = Vec::new();
        row.append_to(&mut text);
        assert_eq!(String::from_utf8(text).unwrap(), serde_json::to_string(row).unwrap());
    }

    #[test]
    fn the_text_is_that_of_serde() {
        for number in [0, 1, 0xf, 0x10, 0x1234_5678_9abc_def0, u64::MAX] {
            assert_same_as_serde(&vec![Hex(number), Hex(0)]);
        }
        assert_same_as_serde(&Vec::<Hex>::new());
        for character in (0..=0x100).filter_map(char::from_u32) {
            for length in [1, 15, 20, 40] {
                let plain = "a".repeat(length);
                assert_same_as_serde(&Str::from(format!("{plain}{character}b")));
                assert_same_as_serde(&Str::from(format!("{character}{plain}")));
            }
        }
        let map = Document::default();
        assert_same_as_serde(&FixupRow::of(&map, &Fixup { addend: -4, flags: u8::MAX, ..Fixup::default() }));
        assert_same_as_serde(&MarkRow::of(&map, &Mark { flags: u16::MAX, ..Mark::default() }));
    }
}
