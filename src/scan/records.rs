//! The records that macros and compiler passes leave in `.ldmark`. `docs/formats.md` is the specification.
//!
//! ```text
//!  0  version, kind, flags, 0     12  value, high half      28  name, note, file and operand,
//!  4  id                          16  place (relocated)         each ending in a zero byte
//!  8  value, low half             24  line
//! ```

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};

use super::{Object, Place, spelling};
use crate::elf::Reloc;

pub const SECTION: &[u8] = b".ldmark";
const VERSION: u8 = 1;
const LONGEST_STRING: usize = 65_536;

const SPELLED: u8 = 1;
const HAS_VALUE: u8 = 2;
const BORROWS_TEXT: u8 = 4;
const UNOPTIMISED: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Point,
    Instruction,
    Begin,
    End,
    OpenLoad,
    OpenStore,
    Close,
    VirtualCall,
    Text,
    Declaration,
}

#[derive(Clone, Default, PartialEq)]
pub struct Words<'a> {
    pub name: Cow<'a, [u8]>,
    pub note: Cow<'a, [u8]>,
    pub file: Cow<'a, [u8]>,
    pub line: u32,
}

pub struct Record<'a> {
    pub kind: Kind,
    pub id: u32,
    pub value: Option<u64>,
    pub place: Option<Place>,
    /// Absent when they are to be borrowed.
    pub words: Option<Words<'a>>,
    pub operand: &'a [u8],
    pub unoptimised: bool,
}

/// Every record of the object, in the order written.
pub fn read<'a>(object: &Object<'a>) -> Result<Vec<Record<'a>>> {
    let mut records = Vec::new();
    for (index, _) in object.elf.sections_named(SECTION) {
        let (bytes, relocs) = (object.bytes(index), object.relocations(index)?);
        let mut at = 0;
        while at < bytes.len() {
            if bytes[at..].iter().take(8).all(|byte| *byte == 0) {
                at += 8;
                continue;
            }
            let (record, end) =
                one(object, bytes, at, &relocs).with_context(|| format!("mark record at .ldmark+{at:#x}"))?;
            records.push(record);
            at = end.next_multiple_of(8);
        }
    }
    Ok(records)
}

fn one<'a>(object: &Object<'a>, bytes: &'a [u8], at: usize, relocs: &[Reloc]) -> Result<(Record<'a>, usize)> {
    use Kind::*;
    let version = bytes[at];
    ensure!(version == VERSION, "it has version {version}, and this ldmark reads {VERSION}; upgrade it");
    let (head, mut rest) = bytes[at..].split_at_checked(28).context("it is truncated")?;
    let kinds = [Point, Instruction, Begin, End, OpenLoad, OpenStore, Close, VirtualCall, Text, Declaration];
    let Some(&kind) = kinds.get(usize::from(head[1]).wrapping_sub(1)) else { bail!("its kind {} is unknown", head[1]) };
    let (flags, word) = (head[2], |offset| object.elf.number(head, offset, 4).unwrap_or(0));
    let mut string = || {
        let length = memchr::memchr(0, rest).context("it is truncated")?;
        ensure!(length <= LONGEST_STRING, "a string of {length} bytes exceeds the limit of {LONGEST_STRING}");
        let (string, after) = (&rest[..length], &rest[length + 1..]);
        rest = after;
        Ok(string)
    };
    let mut text = || if flags & SPELLED != 0 { spelling::decode(string()?) } else { string().map(Cow::Borrowed) };
    let words = Words { name: text()?, note: text()?, file: text()?, line: word(24) as u32 };
    let operand = string()?;
    // A partial link that collects the code may drop the relocation, or leave one of type "none".
    let place = object.pointer_at(relocs, at as u64 + 16).flatten();
    if let Some(place) = place {
        let size = object.elf.section(place.section).map_or(0, |section| section.size);
        ensure!(
            place.offset <= size,
            "it points outside section {}",
            object.section_name(place.section).escape_ascii()
        );
    }
    let record = Record {
        kind,
        id: word(4) as u32,
        value: (flags & HAS_VALUE != 0).then(|| word(12) << 32 | word(8)),
        place,
        words: (flags & BORROWS_TEXT == 0).then_some(words),
        operand,
        unoptimised: flags & UNOPTIMISED != 0,
    };
    Ok((record, bytes.len() - rest.len()))
}
