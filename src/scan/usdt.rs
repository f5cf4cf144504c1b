//! USDT probes (`<sys/sdt.h>`). Each is a note: three addresses, then provider, name and argument list.

use anyhow::{Context, Result};

use super::{Object, Shape, Site};
use crate::elf::{Note, SectionIndex};

pub const SECTION: &[u8] = b".note.stapsdt";
const PROBE: u32 = 3;

pub(super) fn sites<'a>(object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
    let (bytes, relocs) = (object.bytes(section), object.relocations(section)?);
    let site = |Note { contents: probe, .. }: Note<'a>| {
        let offset = probe.as_ptr().addr() - bytes.as_ptr().addr();
        let strings = probe.get(3 * usize::from(object.elf.pointer_size())..).unwrap_or_default();
        let mut strings = strings.split(|byte| *byte == 0);
        let mut next =
            || strings.next().with_context(|| format!("the probe at .note.stapsdt+{offset:#x} is truncated"));
        let (name, note) = ([next()?, b":", next()?].concat().into(), next()?.into());
        let place = object.pointer_at(&relocs, offset as u64).flatten();
        Ok(Site { place, shape: Shape::Instruction, name, note, origin: "usdt", ..Site::default() })
    };
    object
        .elf
        .notes(bytes, 4)
        .into_iter()
        .filter(|note| note.owner == b"stapsdt" && note.kind == PROBE)
        .map(site)
        .collect()
}
