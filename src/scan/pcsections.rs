//! LLVM's `!pcsections`.
//!
//! A record is some self-relative PCs and then one set of constants that they share. A function's record is its PC,
//! its size and constants. For two loads that both carry `!{i32 7}`:
//!
//! ```text
//! .long first - .
//! .long second - .
//! .long 7
//! ```
//!
//! Relocations show where the PCs are, but nothing describes the constants, so the user gives a schema.

use anyhow::{Context, Result, bail, ensure};

use super::site::{Shape, Site};
use crate::format::{Reloc, SectionIndex};
use crate::inputs::{Object, Place};

/// How a constant is stored.
#[derive(Clone, Copy, PartialEq)]
enum ConstantFormat {
    Fixed { size: u8 },
    Uleb,
}

impl ConstantFormat {
    /// In a section whose name ends in `!C`, LLVM compresses each integer that is wider than a byte.
    fn integer(size: u8, is_compressed: bool) -> ConstantFormat {
        if is_compressed && size > 1 { ConstantFormat::Uleb } else { ConstantFormat::Fixed { size } }
    }

    fn least_size(self) -> u8 {
        match self {
            ConstantFormat::Fixed { size } => size,
            ConstantFormat::Uleb => 1,
        }
    }
}

/// The layout of one section's records.
#[derive(Clone, Default)]
pub struct Schema {
    pub section: String,
    constants: Vec<ConstantFormat>,
    /// Present if the records describe functions.
    function_size: Option<ConstantFormat>,
    /// Stated by the user; otherwise the relocations decide.
    pc_count: Option<usize>,
    pc_size: Option<u8>,
}

impl Schema {
    /// Parses `SECTION[!C][:WORD+WORD...]`.
    pub(super) fn parse(text: &str) -> Result<Schema> {
        let (section, words) = text.split_once(':').unwrap_or((text, ""));
        let is_compressed = section.ends_with("!C");
        let section = section.strip_suffix("!C").unwrap_or(section);
        ensure!(!section.is_empty(), "pcsections needs a section name: pcsections:SECTION[:SCHEMA]");

        let mut schema = Schema { section: section.into(), ..Schema::default() };
        for word in words.split(['+', ':']) {
            match word {
                "" => {}
                "u8" | "i8" => schema.constants.push(ConstantFormat::integer(1, is_compressed)),
                "u16" | "i16" => schema.constants.push(ConstantFormat::integer(2, is_compressed)),
                "u32" | "i32" => schema.constants.push(ConstantFormat::integer(4, is_compressed)),
                "u64" | "i64" => schema.constants.push(ConstantFormat::integer(8, is_compressed)),
                "uleb" => schema.constants.push(ConstantFormat::Uleb),
                "function" => schema.function_size = Some(ConstantFormat::integer(4, is_compressed)),
                "pc32" => schema.pc_size = Some(4),
                "pc64" => schema.pc_size = Some(8),
                _ => schema.pc_count = Some(parse_pc_count(word)?),
            }
        }
        Ok(schema)
    }

    pub(super) fn sites<'a>(&self, object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
        let relocs = object.relocations(section)?;
        let mut cursor = SectionCursor { object, bytes: object.bytes(section), relocs: &relocs, offset: 0 };
        let mut sites = Vec::new();
        while cursor.offset < cursor.bytes.len() as u64 {
            let start = cursor.offset;
            let record = self
                .read_record(&mut cursor, object.section_name(section))
                .with_context(|| format!("the schema does not fit the record at {}+{start:#x}", self.section))?;
            sites.extend(record);
        }
        Ok(sites)
    }

    /// A site for each of the record's PCs.
    fn read_record<'a>(&self, cursor: &mut SectionCursor, name: &'a [u8]) -> Result<Vec<Site<'a>>> {
        let places = self.read_pcs(cursor)?;
        let mut site = Site { shape: Shape::Instruction, name: name.into(), origin: "pcsections", ..Site::default() };
        if let Some(format) = self.function_size {
            cursor.read_constant(format)?;
            site.shape = Shape::Point;
        }

        let mut values = Vec::new();
        for &format in &self.constants {
            if cursor.relocation_within(format.least_size()).is_some() {
                bail!("expected a constant at offset {:#x}, but found a PC", cursor.offset);
            }
            values.push(cursor.read_constant(format)?);
        }
        site.value = values.first().copied();
        if values.len() > 1 {
            let decimals: Vec<String> = values.iter().map(u64::to_string).collect();
            site.note = decimals.join(" ").into_bytes().into();
        }
        Ok(places.into_iter().map(|place| Site { place, ..site.clone() }).collect())
    }

    /// A place is absent if a partial link removed its code.
    fn read_pcs(&self, cursor: &mut SectionCursor) -> Result<Vec<Option<Place>>> {
        let exact_count = if self.function_size.is_some() { Some(1) } else { self.pc_count };
        let mut places = Vec::new();
        while Some(places.len()) != exact_count
            && let Some(reloc) = cursor.relocation_within(1)
        {
            // On a CPU that ldmark does not decode, a relocation's size is unknown and reads as 0.
            let relocated_size = cursor.object.arch.classify(reloc.kind).size.max(4);
            places.push(cursor.object.pointer_at(cursor.relocs, cursor.offset).flatten());
            cursor.offset += u64::from(self.pc_size.unwrap_or(relocated_size));
        }
        if places.len() < exact_count.unwrap_or(1) {
            bail!("expected a PC at offset {:#x}, but found no relocation", cursor.offset);
        }
        Ok(places)
    }
}

/// Parses `xN`.
fn parse_pc_count(word: &str) -> Result<usize> {
    match word.strip_prefix('x').map(str::parse) {
        Some(Ok(count @ 1..)) => Ok(count),
        _ => bail!("{word:?} is not a schema word; join u8, u16, u32, u64, uleb, function, xN or pc64 with +"),
    }
}

/// A position in a section of records.
struct SectionCursor<'a> {
    object: &'a Object<'a>,
    bytes: &'a [u8],
    relocs: &'a [Reloc],
    offset: u64,
}

impl<'a> SectionCursor<'a> {
    /// The first relocation in the next `size` bytes.
    fn relocation_within(&self, size: u8) -> Option<&'a Reloc> {
        let next = self.relocs.partition_point(|reloc| reloc.offset < self.offset);
        self.relocs.get(next).filter(|reloc| reloc.offset - self.offset < size.into())
    }

    fn read_constant(&mut self, format: ConstantFormat) -> Result<u64> {
        let rest = self.bytes.get(self.offset as usize..).unwrap_or_default();
        let constant = match format {
            ConstantFormat::Fixed { size } => self.object.file.number(rest, 0, size).map(|value| (value, size.into())),
            ConstantFormat::Uleb => read_uleb(rest),
        };
        let Some((value, size)) = constant else {
            bail!("the section ends inside the constant at offset {:#x}", self.offset);
        };
        self.offset += size as u64;
        Ok(value)
    }
}

/// The number that `bytes` start with, and its size.
fn read_uleb(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut rest = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let value = gimli::Reader::read_uleb128(&mut rest).ok()?;
    Some((value, bytes.len() - rest.len()))
}
