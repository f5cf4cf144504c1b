//! LLVM's `!pcsections`. A record is some self-relative PCs and then one set of constants that they share; a
//! function's is its PC, its size and constants. Relocations show where the PCs are, but nothing describes the
//! constants, so the user gives a schema.

use anyhow::{Context, Result, bail, ensure};

use super::{Object, Shape, Site};
use crate::elf::{Reloc, SectionIndex};

#[derive(Clone, Copy, PartialEq)]
enum Constant {
    Fixed(u8),
    Uleb,
}

#[derive(Clone, Default)]
pub struct Schema {
    pub section: String,
    constants: Vec<Constant>,
    /// The encoding of the size, in records that describe functions.
    function_size: Option<Constant>,
    /// Stated by the user; otherwise the relocations decide.
    pc_count: Option<usize>,
    pc_size: Option<u8>,
}

impl Schema {
    /// Parses `SECTION[!C][:WORD+WORD...]`.
    pub(super) fn parse(text: &str) -> Result<Schema> {
        let (section, words) = text.split_once(':').unwrap_or((text, ""));
        let (section, compressed) = section.strip_suffix("!C").map_or((section, false), |section| (section, true));
        ensure!(!section.is_empty(), "pcsections needs a section name: pcsections:SECTION[:SCHEMA]");
        let integer = |size: u8| if compressed && size > 1 { Constant::Uleb } else { Constant::Fixed(size) };
        let mut schema = Schema { section: section.into(), ..Schema::default() };
        for word in words.split(['+', ':']).filter(|word| !word.is_empty()) {
            match word {
                "u8" | "i8" => schema.constants.push(integer(1)),
                "u16" | "i16" => schema.constants.push(integer(2)),
                "u32" | "i32" => schema.constants.push(integer(4)),
                "u64" | "i64" => schema.constants.push(integer(8)),
                "uleb" => schema.constants.push(Constant::Uleb),
                "function" => schema.function_size = Some(integer(4)),
                "pc32" => schema.pc_size = Some(4),
                "pc64" => schema.pc_size = Some(8),
                _ => match word.strip_prefix('x').and_then(|count| count.parse().ok()) {
                    Some(count @ 1..) => schema.pc_count = Some(count),
                    _ => bail!(
                        "{word:?} is not a schema word; join u8, u16, u32, u64, uleb, function, xN or pc64 with +"
                    ),
                },
            }
        }
        Ok(schema)
    }

    pub(super) fn sites<'a>(&self, object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
        let relocs = object.relocations(section)?;
        let mut reader = Reader { object, bytes: object.bytes(section), relocs: &relocs, at: 0 };
        let mut sites = Vec::new();
        while reader.at < reader.bytes.len() as u64 {
            let start = reader.at;
            let context = || format!("the schema does not fit the record at {}+{start:#x}", self.section);
            self.record(&mut reader, object.section_name(section), &mut sites).with_context(context)?;
        }
        Ok(sites)
    }

    fn record<'a>(&self, reader: &mut Reader<'_, 'a>, name: &'a [u8], sites: &mut Vec<Site<'a>>) -> Result<()> {
        let most = if self.function_size.is_some() { Some(1) } else { self.pc_count };
        let mut places = Vec::new();
        while let Some(reloc) = reader.relocation_within(1).filter(|_| Some(places.len()) != most) {
            // Machines that we cannot decode do not tell a relocation's width.
            let size = self.pc_size.unwrap_or(reader.object.arch.classify(reloc.kind).size.max(4));
            places.push(reader.object.pointer_at(reader.relocs, reader.at).flatten());
            reader.at += u64::from(size);
        }
        ensure!(places.len() >= most.unwrap_or(1), "expected a PC at offset {:#x}, but found no relocation", reader.at);
        if let Some(size) = self.function_size {
            reader.constant(size)?;
        }
        let mut values = Vec::new();
        for constant in &self.constants {
            let (start, size) = (reader.at, if let Constant::Fixed(size) = constant { *size } else { 1 });
            ensure!(
                reader.relocation_within(size).is_none(),
                "expected a constant at offset {start:#x}, but found a PC"
            );
            values.push(reader.constant(*constant)?);
        }
        let listed: Vec<String> = values.iter().map(u64::to_string).collect();
        let note = if values.len() > 1 { listed.join(" ").into_bytes() } else { Vec::new() };
        let shape = if self.function_size.is_some() { Shape::Point } else { Shape::Instruction };
        let site = Site {
            shape,
            name: name.into(),
            note: note.into(),
            value: values.first().copied(),
            origin: "pcsections",
            ..Site::default()
        };
        sites.extend(places.into_iter().map(|place| Site { place, ..site.clone() }));
        Ok(())
    }
}

struct Reader<'r, 'a> {
    object: &'r Object<'a>,
    bytes: &'a [u8],
    relocs: &'r [Reloc],
    at: u64,
}

impl<'r> Reader<'r, '_> {
    fn relocation_within(&self, size: u8) -> Option<&'r Reloc> {
        let next = self.relocs.get(self.relocs.partition_point(|reloc| reloc.offset < self.at));
        next.filter(|reloc| reloc.offset - self.at < size.into())
    }

    fn constant(&mut self, constant: Constant) -> Result<u64> {
        let rest = self.bytes.get(self.at as usize..).unwrap_or_default();
        let read = match constant {
            Constant::Fixed(size) => self.object.elf.number(rest, 0, size).map(|value| (value, size.into())),
            Constant::Uleb => {
                let mut slice = gimli::EndianSlice::new(rest, gimli::LittleEndian);
                gimli::Reader::read_uleb128(&mut slice).ok().map(|value| (value, rest.len() - slice.len()))
            }
        };
        let (value, size) =
            read.with_context(|| format!("the section ends inside the constant at offset {:#x}", self.at))?;
        self.at += size as u64;
        Ok(value)
    }
}
