//! The map of the shuffled file, and the two things in the file that depend on it: its embedded table and its build ID.

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::layout::Moves;
use crate::arch::{self, Code, Encoding};
use crate::format::{Address, FileOffset, Image};
use crate::map::binary::{self, Layout};
use crate::map::embedded::Form;
use crate::map::{
    Alias, Block, Call, Document, Fixup, Function, Mark, Placed, Span, Text, compact, embedded, identity,
};
use crate::tables::marks::InstructionText;

/// Completes `bytes`, whose code is shuffled already, and returns their map.
pub fn finish(old: &Document, moves: &Moves, seed: u64, path: &[u8], bytes: &mut [u8]) -> Result<Document<'static>> {
    let image = Image::parse(bytes)?;
    let mut map = moved(old, moves);
    move_marks(&mut map, moves, &image);
    // An embedded table has little room to spare, and every hash has the same length.
    let hash = identity::code_hash(&image);
    let start = map.output.code_hash.0 as usize;
    let old_hash =
        map.strings.to_mut().get_mut(start..start + hash.len()).context("its map has no hash of the code")?;
    old_hash.copy_from_slice(hash.as_bytes());
    identity::renew_data(&mut map, &image);
    map.output.build_id = Text::default();

    let mut patches = Vec::new();
    if let Some(start) = embedded::table_in(&image) {
        patches.push((start, embedded_table(&map, &image, start, old.strings.len())?));
    }
    if let Some(old_id) = image.build_id() {
        let id = new_build_id(old_id, &hash, seed);
        let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        map.output.build_id = append(&mut map, digits.as_bytes());
        patches.push((image.offset_of(old_id).0 as usize, id));
    }
    map.output.path = append(&mut map, path);
    for (offset, patch) in patches {
        bytes[offset..offset + patch.len()].copy_from_slice(&patch);
    }
    Ok(map)
}

fn append(map: &mut Document, string: &[u8]) -> Text {
    let strings = map.strings.to_mut();
    let text = Text(strings.len() as u32);
    strings.extend_from_slice(string);
    strings.push(0);
    text
}

fn new_build_id(old: &[u8], code_hash: &str, seed: u64) -> Vec<u8> {
    let mut hash = Xxh3::with_seed(seed);
    hash.update(old);
    let mut new = Vec::new();
    while new.len() < old.len() {
        hash.update(code_hash.as_bytes());
        new.extend(hash.digest128().to_le_bytes());
    }
    new.truncate(old.len());
    new
}

/// Each row changed by `change`, and then sorted.
fn reordered<T: Copy + Send + Sync>(rows: &[T], change: impl Fn(T) -> T + Sync, address: fn(&T) -> Address) -> Vec<T> {
    let mut rows: Vec<T> = rows.par_iter().map(|row| change(*row)).collect();
    rows.par_sort_by_key(address);
    rows
}

fn moved(old: &Document, moves: &Moves) -> Document<'static> {
    let mut successors = old.successors.to_vec();
    successors.par_iter_mut().for_each(|successor| *successor = moves.of(*successor));
    let mut map = Document {
        tables: old.tables,
        output: old.output,
        coverage: old.coverage,
        strings: old.strings.to_vec().into(),
        marks: old.marks.to_vec().into(),
        code: old.code.to_vec().into(),
        identity: old.identity,
        extents: old.extents.to_vec().into(),
        successors: successors.into(),
        sections: moved_sections(old, moves).into(),
        ..Document::default()
    };
    map.calls = reordered(&old.calls, |call| moved_call(call, moves), |call| call.address).into();
    map.fixups = reordered(&old.fixups, |fixup| moved_fixup(fixup, moves), |fixup| fixup.address).into();
    map.blocks =
        reordered(&old.blocks, |block| Block { address: moves.of(block.address), ..block }, |block| block.address)
            .into();
    map.functions = reordered(
        &old.functions,
        |function| Function { address: moves.of(function.address), ..function },
        |function| function.address,
    )
    .into();
    map.set_aliases(old.aliases.iter().map(|alias| Alias { address: moves.of(alias.address), ..*alias }).collect());
    map.data =
        reordered(&old.data, |data| Span { address: moves.of(data.address), ..data }, |data| data.address).into();
    map.open_blocks = reordered(&old.open_blocks, |address| moves.of(address), |address| *address).into();
    map.landing_pads = reordered(&old.landing_pads, |address| moves.of(address), |address| *address).into();
    sort_unwind_index(map.fixups.to_mut());
    map
}

fn moved_call(call: Call, moves: &Moves) -> Call {
    let target = if call.has(Call::INDIRECT) { call.target } else { moves.of(call.target) };
    Call { address: moves.of(call.address), target, ..call }
}

fn moved_fixup(fixup: Fixup, moves: &Moves) -> Fixup {
    Fixup { address: moves.of(fixup.address), target: moves.of_target(&fixup), ..fixup }
}

/// The rows of the unwinder's search table stay where they are, and take their targets in the new order.
fn sort_unwind_index(fixups: &mut [Fixup]) {
    let mut rows: Vec<&mut Fixup> = fixups
        .iter_mut()
        .filter(|fixup| fixup.encoding() == Encoding::TableEntry && fixup.has(Fixup::BY_LINKER))
        .collect();
    let mut sorted: Vec<Fixup> = rows.iter().map(|row| **row).collect();
    sorted.sort_by_key(|row| row.target);
    for (row, new) in rows.iter_mut().zip(sorted) {
        **row = Fixup { address: row.address, ..new };
    }
}

/// An input section gets a row for each chunk that has part of it.
fn moved_sections(old: &Document, moves: &Moves) -> Vec<Placed> {
    let chunks = &moves.chunks.all;
    let mut rows = Vec::with_capacity(old.sections.len());
    for section in old.sections.iter() {
        let end = section.address + section.size;
        let later = &chunks[chunks.partition_point(|chunk| chunk.range.end <= section.address)..];
        for chunk in later.iter().take_while(|chunk| chunk.range.start < end) {
            let start = chunk.range.start.max(section.address);
            rows.push(Placed { address: moves.of(start), size: chunk.range.end.min(end).since(start), ..*section });
        }
    }
    rows.sort_by_key(|row| row.address);
    rows
}

fn move_marks(map: &mut Document, moves: &Moves, image: &Image) {
    let mut text = InstructionText::default();
    let mut marks = map.marks.to_vec();
    for mark in marks.iter_mut().filter(|mark| mark.is_live()) {
        // A mark with no instruction is at the end of its function, and stays with that.
        let is_at_end = mark.size == 0
            && mark.function != Text::default()
            && moves.chunks.index_at(mark.address.offset(-1)).is_some();
        let anchor = if is_at_end { mark.address.offset(-1) } else { mark.address };
        let distance = moves.of(anchor).since(anchor);
        mark.address = mark.address + distance;
        if mark.has(Mark::HAS_END) {
            mark.end = mark.end + distance;
        }
        if mark.has(Mark::HAS_FILE_OFFSET) {
            mark.file_offset = FileOffset(mark.file_offset.0.wrapping_add(distance));
        }
        if mark.has(Mark::HAS_LOAD_ADDRESS) {
            mark.load_address = mark.load_address + distance;
        }
        // The text may hold an address.
        if let (Some(decoder), Some(bytes)) = (arch::of(&image.file).decoder(), image.bytes_from(mark.address))
            && mark.instruction != Text::default()
        {
            let new = text.of(decoder, Code::new(bytes, mark.address).take(mark.size.into()));
            if new.as_bytes() != map.bytes(mark.instruction) {
                mark.instruction = append(map, new.as_bytes());
            }
        }
    }
    map.set_marks(marks);
}

/// The bytes to put in place of the table at `start`, in the same form. The strings that the old map had end at
/// `old_strings`.
fn embedded_table(map: &Document, image: &Image, start: usize, old_strings: usize) -> Result<Vec<u8>> {
    let old_table = &image.file.data[start..];
    let (header, form) = match compact::header(old_table) {
        Some(header) => (header, Form::Compact),
        None if binary::read(old_table)?.has_names() && map.has_names() => (binary::header(old_table)?, Form::Full),
        None => (binary::header(old_table)?, Form::Plain),
    };
    let room = embedded::Room::find(image).map_or(header.size, |room| room.size).min(old_table.len() as u64) as usize;
    let mut table = encode(map, image, header.address, form)?;
    if table.len() > room {
        // Split sections and new texts take more room than the old ones, and no program reads either as it runs.
        let mut smaller =
            Document { sections: Default::default(), strings: map.strings[..old_strings].into(), ..map.clone() };
        for mark in smaller.marks.to_mut().iter_mut().filter(|mark| mark.instruction.0 as usize >= old_strings) {
            mark.instruction = Text::default();
        }
        table = encode(&smaller, image, header.address, form)?;
    }
    if table.len() > room {
        let needed = table.len();
        bail!(
            "its new table needs {needed} bytes but has {room}; link it with LDMARK_RESERVE({})",
            needed + needed / 16
        );
    }
    table.resize(room, 0);
    Ok(table)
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
