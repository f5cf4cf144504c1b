//! The copy's embedded table. It is made from the original's own table, whichever map the shuffle read, so that the
//! copy's bytes do not depend on that.

use anyhow::{Result, bail};

use super::remap::Remapper;
use crate::format::{Address, Image};
use crate::map::binary::{self, Layout};
use crate::map::embedded::{self, Form};
use crate::map::{Document, Text, compact};

/// The offset of the table in the file, and the bytes to put there. `None` if there is no table.
pub fn for_the_copy(original: &Image, remapper: &Remapper, is_dropped: bool) -> Result<Option<(usize, Vec<u8>)>> {
    let Some(start) = embedded::table_in(original) else { return Ok(None) };
    let bytes = &original.file.data[start..];
    let compact_header = compact::header(bytes);
    let header = compact_header.map_or_else(|| binary::header(bytes), Ok)?;
    let room = embedded::Room::find(original).map_or(header.size, |room| room.size).min(bytes.len() as u64) as usize;
    if is_dropped {
        // That is how a table looks before a link fills it in.
        return Ok(Some((start, vec![0; room])));
    }

    let expanded;
    let (old, form) = if compact_header.is_some() {
        expanded = compact::expand(bytes, &|address| original.bytes_from(address).unwrap_or_default())?;
        (binary::read(bytemuck::cast_slice(&expanded))?, Form::Compact)
    } else {
        let old = binary::read(bytes)?;
        let form = if old.has_names() { Form::Full } else { Form::Plain };
        (old, form)
    };
    let mut map = remapper.moved(&old)?;
    let first_instruction = map.strings.len();
    remapper.renew_instructions(&mut map);
    let mut table = encode(&map, remapper.copy, header.address, form)?;
    // What a table can do without if it lacks room, from the least missed on. No program reads these as it runs.
    let economies: [&dyn Fn(&mut Document); 3] =
        [&drop_sections, &|map| drop_new_instructions(map, first_instruction), &|map| {
            drop_origin(map, old.strings.len())
        }];
    for economise in economies {
        if table.len() > room {
            economise(&mut map);
            table = encode(&map, remapper.copy, header.address, form)?;
        }
    }
    if table.len() > room {
        let needed = table.len();
        let enough = needed + needed / 16;
        bail!(
            "its new table needs {needed} bytes but has {room}; pass --drop-table, or link with LDMARK_RESERVE({enough})"
        );
    }
    table.resize(room, 0);
    Ok(Some((start, table)))
}

/// A section that was cut has a row for each piece.
fn drop_sections(map: &mut Document) {
    map.sections = Default::default();
}

/// A mark's instruction may name an address, and then has a new text. Those come last among the strings.
fn drop_new_instructions(map: &mut Document, first: usize) {
    for mark in map.marks.to_mut().iter_mut().filter(|mark| mark.instruction.0 as usize >= first) {
        mark.instruction = Text::default();
    }
    map.strings.to_mut().truncate(first);
}

fn drop_origin(map: &mut Document, old_strings: usize) {
    if let Some(shuffling) = &mut map.shuffling {
        shuffling.original_build_id = Text::default();
        shuffling.original_code_hash = Text::default();
    }
    map.strings.to_mut().truncate(old_strings);
}

fn encode(map: &Document, image: &Image, address: Address, form: Form) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match form {
        Form::Plain => Layout::of(&embedded::without_names(map.clone())?, address)?.write(&mut bytes)?,
        Form::Full => Layout::of(map, address)?.write(&mut bytes)?,
        Form::Compact => Layout::of_encoded(&compact::encode(map, image)?, address).write(&mut bytes)?,
    }
    Ok(bytes)
}
