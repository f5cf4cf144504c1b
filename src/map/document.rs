//! A whole map, built in memory or borrowed from a file, and the searches over its sorted tables.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::{Address, Block, Call, Fixup, Function, Mark, Placed, Span, Text};

/// Which tables a map has, so that "none found" can be told from "not looked for".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tables(pub u32);

impl Tables {
    pub const MARKS: Tables = Tables(1);
    pub const CALLS: Tables = Tables(2);
    pub const BLOCKS: Tables = Tables(4);
    pub const FIXUPS: Tables = Tables(8);
    /// The tables that come from decoding all the code, by the names that `emit` takes.
    pub const ANALYSES: [(Tables, &str); 3] =
        [(Tables::CALLS, "calls"), (Tables::BLOCKS, "blocks"), (Tables::FIXUPS, "fixups")];

    pub fn has(self, table: Tables) -> bool {
        self.0 & table.0 != 0
    }

    pub fn has_analysis(self) -> bool {
        Tables::ANALYSES.iter().any(|(table, _)| self.has(*table))
    }
}

/// The linked file that a map describes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Output {
    pub path: Text,
    pub arch: Text,
    pub kind: Text,
    pub build_id: Text,
    pub code_hash: Text,
    pub linker: Text,
}

/// What the executable bytes are, in bytes. With the `uncovered` table, these add up to all of them.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub struct Coverage {
    pub code: u64,
    pub data: u64,
    pub padding: u64,
    pub stubs: u64,
}

/// Every table is sorted by address. Marks that are not live come after those that are.
#[derive(Clone, Default)]
pub struct Document<'a> {
    pub tables: Tables,
    pub output: Output,
    pub coverage: Coverage,
    pub strings: Cow<'a, [u8]>,
    pub marks: Cow<'a, [Mark]>,
    /// The indices of the live marks, sorted by name and then by address.
    pub by_name: Cow<'a, [u32]>,
    pub calls: Cow<'a, [Call]>,
    pub blocks: Cow<'a, [Block]>,
    pub successors: Cow<'a, [Address]>,
    pub fixups: Cow<'a, [Fixup]>,
    pub functions: Cow<'a, [Function]>,
    pub sections: Cow<'a, [Placed]>,
    /// Executable bytes that nothing accounts for, each with the reason.
    pub uncovered: Cow<'a, [Span]>,
    /// Data among the code.
    pub data: Cow<'a, [Span]>,
    /// The output sections that `code_hash` covers, each with its name.
    pub code: Cow<'a, [Span]>,
}

impl Document<'_> {
    /// A string's bytes; empty when it is absent.
    pub fn bytes(&self, text: Text) -> &[u8] {
        let rest = self.strings.get(text.0 as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }

    /// A string as text; see [`readable`].
    pub fn string(&self, text: Text) -> Cow<'_, str> {
        readable(self.bytes(text))
    }

    pub fn live_marks(&self) -> &[Mark] {
        &self.marks[..self.marks.partition_point(Mark::is_live)]
    }

    /// The live copies of a mark, by address.
    pub fn marks_named(&self, name: &[u8]) -> impl Iterator<Item = &Mark> {
        let name_of = |index: &u32| self.marks.get(*index as usize).map(|mark| self.bytes(mark.name));
        let first = self.by_name.partition_point(|index| name_of(index) < Some(name));
        let count = self.by_name[first..].partition_point(|index| name_of(index) == Some(name));
        self.by_name[first..first + count].iter().filter_map(|index| self.marks.get(*index as usize))
    }

    pub fn marks_in(&self, range: Range<Address>) -> &[Mark] {
        within(self.live_marks(), range, |mark| mark.address)
    }

    pub fn calls_in(&self, range: Range<Address>) -> &[Call] {
        within(&self.calls, range, |call| call.address)
    }

    pub fn blocks_in(&self, range: Range<Address>) -> &[Block] {
        within(&self.blocks, range, |block| block.address)
    }

    pub fn fixups_in(&self, range: Range<Address>) -> &[Fixup] {
        within(&self.fixups, range, |fixup| fixup.address)
    }

    pub fn successors_of(&self, block: &Block) -> &[Address] {
        let rest = self.successors.get(block.first_successor as usize..).unwrap_or_default();
        rest.get(..block.successor_count as usize).unwrap_or_default()
    }

    pub fn function_at(&self, address: Address) -> Option<&Function> {
        containing(&self.functions, address, |function| (function.address, function.size))
    }

    pub fn block_at(&self, address: Address) -> Option<&Block> {
        containing(&self.blocks, address, |block| (block.address, block.size.into()))
    }

    pub fn section_at(&self, address: Address) -> Option<&Placed> {
        containing(&self.sections, address, |section| (section.address, section.size))
    }

    /// The call that returns to `address`.
    pub fn call_returning_to(&self, address: Address) -> Option<&Call> {
        let before = self.calls.partition_point(|call| call.address < address).checked_sub(1)?;
        Some(&self.calls[before]).filter(|call| call.return_address() == Some(address))
    }

    /// Sorts the marks, keeping the given order among equals, and indexes their names.
    pub fn set_marks(&mut self, mut marks: Vec<Mark>) {
        marks.sort_by_key(|mark| (mark.status, mark.address));
        self.marks = marks.into();
        let mut by_name: Vec<(&[u8], u32)> =
            self.live_marks().iter().map(|mark| self.bytes(mark.name)).zip(0..).collect();
        by_name.sort_unstable();
        self.by_name = by_name.into_iter().map(|(_, index)| index).collect();
    }
}

/// The largest tables as the analysis leaves them, in many pieces. The binary form is written straight from
/// these, which spares a large link a second copy of them.
#[derive(Default)]
pub struct Pieces {
    pub calls: Vec<Vec<Call>>,
    pub blocks: Vec<Vec<Block>>,
    pub successors: Vec<Vec<Address>>,
    pub fixups: Vec<Vec<Fixup>>,
}

impl Pieces {
    pub fn call_at(&mut self, address: Address) -> Option<&mut Call> {
        let piece = self.calls.partition_point(|piece| piece.last().is_some_and(|last| last.address < address));
        let piece = self.calls.get_mut(piece)?;
        piece.binary_search_by_key(&address, |call| call.address).ok().map(|index| &mut piece[index])
    }

    pub fn move_into(&mut self, document: &mut Document) {
        let Pieces { calls, blocks, successors, fixups } = std::mem::take(self);
        document.calls = calls.concat().into();
        (document.blocks, document.successors, document.fixups) =
            (blocks.concat().into(), successors.concat().into(), fixups.concat().into());
    }
}

fn within<T>(records: &[T], range: Range<Address>, address: impl Fn(&T) -> Address) -> &[T] {
    let rest = &records[records.partition_point(|record| address(record) < range.start)..];
    &rest[..rest.partition_point(|record| address(record) < range.end)]
}

fn containing<T>(records: &[T], address: Address, extent: impl Fn(&T) -> (Address, u64)) -> Option<&T> {
    let last = records[..records.partition_point(|record| extent(record).0 <= address)].last()?;
    let (start, size) = extent(last);
    (address.since(start) < size).then_some(last)
}

/// Bytes as text. A byte that is not UTF-8 is written `\xNN`, so that two names never become one.
pub fn readable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}

/// A string table in the making.
pub struct Strings {
    bytes: Vec<u8>,
    known: HashMap<Box<[u8]>, Text>,
}

impl Default for Strings {
    fn default() -> Strings {
        Strings { bytes: vec![0], known: HashMap::default() }
    }
}

impl Strings {
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Adds a string, or finds it.
    pub fn intern(&mut self, string: impl AsRef<[u8]>) -> Text {
        let string = string.as_ref();
        if string.is_empty() {
            return Text::default();
        }
        if let Some(text) = self.known.get(string) {
            return *text;
        }
        let text = self.push(string);
        self.known.insert(string.into(), text);
        text
    }

    /// Adds a string that the caller will not add again.
    pub fn push(&mut self, string: &[u8]) -> Text {
        let text = Text(self.bytes.len() as u32);
        self.bytes.extend_from_slice(string);
        self.bytes.push(0);
        text
    }

    /// Starts a string whose end is the one that is pushed next.
    pub fn begin(&mut self, prefix: &[u8]) -> Text {
        let text = Text(self.bytes.len() as u32);
        self.bytes.extend_from_slice(prefix);
        text
    }

    pub fn finish(self) -> anyhow::Result<Vec<u8>> {
        anyhow::ensure!(u32::try_from(self.bytes.len()).is_ok(), "the map's names exceed the format's limit of 4 GiB");
        Ok(self.bytes)
    }
}
