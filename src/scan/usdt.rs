//! USDT probes (`<sys/sdt.h>`). Each is a note: three addresses, then provider, name and argument list.

use anyhow::{Result, bail};

use super::site::{Shape, Site};
use crate::format::{Address, Binary, SectionIndex};
use crate::inputs::Object;

pub const SECTION: &[u8] = b".note.stapsdt";
const NOTE_OWNER: &[u8] = b"stapsdt";
const NOTE_KIND: u32 = 3;

/// The address of each probe of a linked file, with that of its semaphore if it has one. `None` if the notes are gone.
pub fn semaphores(file: &Binary) -> Option<Vec<(Address, Option<Address>)>> {
    let (section, _) = file.sections_named(SECTION).next()?;
    let size = file.pointer_size();
    let mut probes = Vec::new();
    for probe in file.notes(file.contents(section).ok()?, 4) {
        if probe.owner == NOTE_OWNER && probe.kind == NOTE_KIND {
            let address = file.number(probe.contents, 0, size)?;
            let semaphore = file.number(probe.contents, 2 * u64::from(size), size)?;
            probes.push((Address(address), (semaphore != 0).then_some(Address(semaphore))));
        }
    }
    Some(probes)
}

pub(super) fn sites<'a>(object: &Object<'a>, section: SectionIndex) -> Result<Vec<Site<'a>>> {
    let bytes = object.bytes(section);
    let relocs = object.relocations(section)?;
    let addresses_size = 3 * usize::from(object.file.pointer_size());
    let mut sites = Vec::new();
    for probe in object.file.notes(bytes, 4) {
        if probe.owner != NOTE_OWNER || probe.kind != NOTE_KIND {
            continue;
        }
        let offset = probe.contents.as_ptr().addr() - bytes.as_ptr().addr();
        let strings = probe.contents.get(addresses_size..).unwrap_or_default();
        let strings: Vec<&[u8]> = strings.split(|byte| *byte == 0).take(3).collect();
        let [provider, name, arguments] = strings[..] else {
            bail!("the probe at .note.stapsdt+{offset:#x} is truncated");
        };
        sites.push(Site {
            // The first of the three addresses is the probe's.
            place: object.pointer_at(&relocs, offset as u64).flatten(),
            shape: Shape::Instruction,
            name: [provider, b":", name].concat().into(),
            note: arguments.into(),
            origin: "usdt",
            ..Site::default()
        });
    }
    Ok(sites)
}
