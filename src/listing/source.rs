//! What a listing asks of a file, whether it is an object or has been linked.

use std::ops::Range;

use crate::arch::text::Part;
use crate::arch::{Code, Contents, Instruction};
use crate::elf::Address;
use crate::map::Document;

/// A place in a file. The address alone will not do: an object's sections all start at 0, and overlays share theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub section: u32,
    pub address: Address,
}

impl Location {
    pub fn with(self, address: Address) -> Location {
        Location { address, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Name<'a> {
    Symbol(&'a [u8]),
    /// The PLT entry that leads to a symbol.
    Plt(&'a [u8]),
    /// Code that only its address tells apart.
    Unnamed(Address),
}

/// A function, or a stretch of code between two functions.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub start: Location,
    pub bytes: &'a [u8],
    pub name: Option<Name<'a>>,
    pub section_name: &'a [u8],
    pub ends_section: bool,
}

impl<'a> Piece<'a> {
    pub fn range(&self) -> Range<Address> {
        self.start.address..self.start.address + self.bytes.len() as u64
    }

    pub fn holds(&self, location: Location) -> bool {
        location.section == self.start.section && self.range().contains(&location.address)
    }

    pub fn code(&self) -> Code<'a> {
        Code { bytes: self.bytes, address: self.start.address, thumb: false }
    }

    /// Cuts a whole section at its functions, which come in order as (offset, size, name).
    pub fn cut(self, functions: impl Iterator<Item = (u64, u64, Name<'a>)>, pieces: &mut Vec<Piece<'a>>) {
        let total = self.bytes.len() as u64;
        let mut push = |range: Range<u64>, name| {
            let bytes =
                self.code().from(self.start.address + range.start).take(range.end.saturating_sub(range.start)).bytes;
            let start = self.start.with(self.start.address + range.start);
            pieces.extend((!bytes.is_empty()).then_some(Piece {
                start,
                bytes,
                name,
                ends_section: range.end >= total,
                ..self
            }));
        };
        let (mut functions, mut done) = (functions.peekable(), 0);
        while let Some((offset, size, name)) = functions.next() {
            let end = offset.saturating_add(size).min(functions.peek().map_or(total, |next| next.0));
            push(done..offset, None);
            push(offset..end, Some(name));
            done = end;
        }
        push(done..total, None);
    }
}

/// A field that holds an address or a distance.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub field: Address,
    /// What the source meant, as a name and an addend. Without one, the target is named by what is there.
    pub meaning: Option<(Name<'a>, i64)>,
    pub target: Option<Location>,
    pub part: Part,
    pub pc_relative: bool,
    pub via_got: bool,
}

impl<'a> Operand<'a> {
    pub fn pointing(field: Address, target: Option<Location>, part: Part) -> Operand<'a> {
        Operand { field, meaning: None, target, part, pc_relative: true, via_got: false }
    }
}

/// Where a mark is, or where its range ends.
pub struct MarkAt {
    pub location: Location,
    pub is_end: bool,
    pub name: Vec<u8>,
}

/// How a jump table's entries give its targets: `base + (entry << shift)`.
#[derive(Clone, Copy)]
pub struct Entries {
    pub size: u8,
    pub signed: bool,
    pub shift: u8,
    pub base: Address,
    /// The base is a label in the function, so even an object's entries need no relocations.
    pub is_based_in_code: bool,
}

impl Entries {
    pub fn target(self, entry: u64) -> Address {
        let entry = if self.signed { crate::arch::sign_extend(entry, 8 * u32::from(self.size)) as u64 } else { entry };
        self.base + entry.wrapping_shl(self.shift.into())
    }
}

pub trait Source<'a>: Sync {
    /// All the code, by section and then by address.
    fn pieces(&self) -> Vec<Piece<'a>>;

    fn marks(&self) -> anyhow::Result<Vec<MarkAt>>;

    /// Cuts a piece into runs of data and of each instruction set.
    fn runs(&self, piece: &Piece, each: &mut dyn FnMut(Range<Address>, Contents));

    /// Appends the operands that the instructions alone do not explain.
    fn operands(&self, piece: &Piece, instructions: &[Instruction], operands: &mut Vec<Operand<'a>>);

    /// The place that an address means to the code of `piece`.
    fn locate(&self, piece: &Piece, address: Address) -> Option<Location>;

    /// The best name for a place, and how far past that name the place is.
    fn name(&self, target: Location) -> Option<(Name<'a>, i64)>;

    /// What the GOT slot at `target` points to, if one is there.
    fn got_slot(&self, _target: Location) -> Option<Name<'a>> {
        None
    }

    /// The bytes from `location` on, if they are constant data.
    fn constants(&self, location: Location) -> Option<&'a [u8]>;

    /// The code that an entry of a jump table leads to.
    fn table_entry(&self, piece: &Piece, table: Location, index: u64, entries: Entries) -> Option<Location>;

    /// The address that position-independent tables may be relative to.
    fn got(&self) -> Option<Address> {
        None
    }

    /// The map, if it describes this piece.
    fn map(&self, _piece: &Piece) -> Option<&'a Document<'a>> {
        None
    }
}
