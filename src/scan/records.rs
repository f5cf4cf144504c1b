//! The records that macros and compiler passes leave in `.ldmark`. `docs/formats.md` is the specification.
//!
//! ```text
//!  0  version, kind, flags, 0     12  value, high half      28  name, note, file and operand,
//!  4  id                          16  place (relocated)         each ending in a zero byte
//!  8  value, low half             24  line
//! ```

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use object::Endian;

use super::spelling;
use crate::format::Reloc;
use crate::inputs::{Object, Place};

const VERSION: u8 = 1;
const ALIGNMENT: usize = 8;
const PLACE_OFFSET: u64 = 16;
const HEADER_SIZE: usize = 28;
const LONGEST_STRING: usize = 65_536;

// The flags.
const SPELLED: u8 = 1;
const HAS_VALUE: u8 = 2;
const BORROWS_TEXT: u8 = 4;
const UNOPTIMISED: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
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
    Lost,
}

impl RecordKind {
    fn from_code(code: u8) -> Result<RecordKind> {
        let kind = match code {
            1 => RecordKind::Point,
            2 => RecordKind::Instruction,
            3 => RecordKind::Begin,
            4 => RecordKind::End,
            5 => RecordKind::OpenLoad,
            6 => RecordKind::OpenStore,
            7 => RecordKind::Close,
            8 => RecordKind::VirtualCall,
            9 => RecordKind::Text,
            10 => RecordKind::Declaration,
            11 => RecordKind::Lost,
            _ => bail!("its kind {code} is unknown"),
        };
        Ok(kind)
    }
}

/// What the source says about a mark.
#[derive(Clone, Default, PartialEq)]
pub struct MarkText<'a> {
    pub name: Cow<'a, [u8]>,
    pub note: Cow<'a, [u8]>,
    pub file: Cow<'a, [u8]>,
    pub line: u32,
}

pub struct MarkRecord<'a> {
    pub kind: RecordKind,
    pub id: u32,
    pub value: Option<u64>,
    pub place: Option<Place>,
    /// Absent when it is to come from the `Text` record with the same id.
    pub text: Option<MarkText<'a>>,
    pub operand: &'a [u8],
    pub unoptimised: bool,
}

/// Every record of the object, in the order written.
pub fn read<'a>(object: &Object<'a>) -> Result<Vec<MarkRecord<'a>>> {
    let mut records = Vec::new();
    for section in object.file.record_sections() {
        let bytes = object.bytes(section);
        let relocs = object.relocations(section)?;
        let mut start = 0;
        while start < bytes.len() {
            let mut rest = &bytes[start..];
            let is_padding = rest.iter().take(ALIGNMENT).all(|byte| *byte == 0);
            if is_padding {
                start += ALIGNMENT;
                continue;
            }
            let record = take_record(&mut rest, object, &relocs, start as u64)
                .with_context(|| format!("mark record at .ldmark+{start:#x}"))?;
            records.push(record);
            start = (bytes.len() - rest.len()).next_multiple_of(ALIGNMENT);
        }
    }
    Ok(records)
}

/// Takes a record from the front of `rest`, which is at offset `start` in its section.
fn take_record<'a>(rest: &mut &'a [u8], object: &Object, relocs: &[Reloc], start: u64) -> Result<MarkRecord<'a>> {
    // A later version's records may be shorter, and then the version is the better explanation.
    if let Some(&version) = rest.first() {
        ensure!(version == VERSION, "it has version {version}, and this ldmark reads {VERSION}; upgrade it");
    }
    let header = rest.split_off(..HEADER_SIZE).context("it is truncated")?;
    let (words, _) = header.as_chunks::<4>();
    let [_, kind, flags, _] = words[0];
    let kind = RecordKind::from_code(kind)?;
    let endian = object.file.endian;
    let value = u64::from(endian.read_u32(words[3])) << 32 | u64::from(endian.read_u32(words[2]));

    let text = MarkText {
        name: take_text(rest, flags)?,
        note: take_text(rest, flags)?,
        file: take_text(rest, flags)?,
        line: endian.read_u32(words[6]),
    };
    Ok(MarkRecord {
        kind,
        id: endian.read_u32(words[1]),
        value: if flags & HAS_VALUE != 0 { Some(value) } else { None },
        text: if flags & BORROWS_TEXT != 0 { None } else { Some(text) },
        operand: take_string(rest)?,
        place: read_place(object, relocs, start + PLACE_OFFSET)?,
        unoptimised: flags & UNOPTIMISED != 0,
    })
}

fn take_text<'a>(rest: &mut &'a [u8], flags: u8) -> Result<Cow<'a, [u8]>> {
    let string = take_string(rest)?;
    if flags & SPELLED != 0 { spelling::decode(string) } else { Ok(string.into()) }
}

fn take_string<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = memchr::memchr(0, rest).context("it is truncated")?;
    ensure!(length <= LONGEST_STRING, "a string of {length} bytes exceeds the limit of {LONGEST_STRING}");
    let string = &rest[..length];
    *rest = &rest[length + 1..];
    Ok(string)
}

fn read_place(object: &Object, relocs: &[Reloc], field: u64) -> Result<Option<Place>> {
    // A partial link that collects the code may drop the relocation, or leave one of type "none".
    let Some(place) = object.pointer_at(relocs, field).flatten() else { return Ok(None) };
    let section_size = object.file.section(place.section).map_or(0, |section| section.size);
    if place.offset > section_size {
        bail!("it points outside section {}", object.section_name(place.section).escape_ascii());
    }
    Ok(Some(place))
}
