//! The map of the shuffled file.

use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::Pod;
use rayon::prelude::*;

use super::moves::Moves;
use super::{SidecarPaths, Unit};
use crate::arch::{self, Code};
use crate::format::{Address, FileOffset, Image};
use crate::map::{
    Alias, Block, Call, Document, Fixup, Function, Mark, Piece, Placed, ReturnSets, ReturnSite, Shuffling, Span,
    Tables, Text, identity,
};
use crate::tables::annexes;
use crate::tables::marks::InstructionText;

pub struct Remapper<'r> {
    original: &'r Image<'r>,
    /// It lacks only its table and its build ID.
    pub copy: &'r Image<'r>,
    moves: &'r Moves<'r>,
    unit: Unit,
    /// All the original's addresses, cut into ranges that each move whole, in the copy's order.
    stretches: Vec<Range<Address>>,
    code_hash: String,
    /// The copy's. Empty if the original has none.
    pub build_id: Vec<u8>,
}

impl<'r> Remapper<'r> {
    pub fn new(original: &'r Image<'r>, copy: &'r Image<'r>, moves: &'r Moves<'r>, unit: Unit) -> Remapper<'r> {
        let code_hash = identity::code_hash(copy);
        let old_id = original.build_id().unwrap_or_default();
        let mut build_id = vec![0; old_id.len()];
        let mut hasher = blake3::Hasher::new_derive_key("ldmark shuffle build ID 1");
        hasher.update(code_hash.as_bytes()).update(old_id).finalize_xof().fill(&mut build_id);

        let mut stretches = Vec::new();
        let mut end = Address(0);
        for (range, start) in moves.pieces() {
            if end < range.start {
                stretches.push((end, end..range.start));
            }
            end = range.end;
            stretches.push((start, range));
        }
        stretches.push((end, end..Address(u64::MAX)));
        stretches.par_sort_by_key(|(start, _)| *start);
        let stretches = stretches.into_iter().map(|(_, range)| range).collect();
        Remapper { original, copy, moves, unit, stretches, code_hash, build_id }
    }

    pub fn sidecar(&self, old: &Document, paths: &SidecarPaths) -> Result<Document<'static>> {
        let mut map = self.moved(old)?;
        self.renew_instructions(&mut map);
        let digits: String = self.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        map.output.build_id = append(&mut map, digits.as_bytes());
        map.output.path = append(&mut map, paths.copy);
        if !old.is_of_a_copy() {
            let original_path = append(&mut map, paths.original);
            map.shuffling = map.shuffling.map(|shuffling| Shuffling { original_path, ..shuffling });
        }
        Ok(map)
    }

    /// Its marks still have the old texts of their instructions.
    pub fn moved(&self, old: &Document) -> Result<Document<'static>> {
        let moves = self.moves;
        let mut map = Document {
            tables: old.tables,
            output: old.output,
            coverage: old.coverage,
            strings: old.strings.to_vec().into(),
            marks: Default::default(),
            by_name: Default::default(),
            calls: self.reordered(&old.calls, |call| call.address, |call| self.moved_call(call)).into(),
            blocks: self
                .reordered(&old.blocks, |it| it.address, |it| Block { address: moves.of(it.address), ..it })
                .into(),
            successors: old.successors.par_iter().map(|successor| moves.of(*successor)).collect::<Vec<_>>().into(),
            fixups: self.reordered(&old.fixups, |fixup| fixup.address, |fixup| self.moved_fixup(fixup)).into(),
            functions: self
                .reordered(&old.functions, |it| it.address, |it| Function { address: moves.of(it.address), ..it })
                .into(),
            sections: self.moved_sections(old).into(),
            uncovered: old.uncovered.to_vec().into(),
            data: self.reordered(&old.data, |it| it.address, |it| Span { address: moves.of(it.address), ..it }).into(),
            code: old.code.to_vec().into(),
            open_blocks: self.reordered(&old.open_blocks, |address| *address, |address| moves.of(address)).into(),
            landing_pads: self.reordered(&old.landing_pads, |address| *address, |address| moves.of(address)).into(),
            identity: old.identity,
            extents: old.extents.to_vec().into(),
            pieces: self.reordered(&old.pieces, |piece| piece.address, |piece| self.moved_piece(old, piece)).into(),
            shuffling: old.shuffling,
            aliases: Default::default(),
            returns: self.moved_returns(old)?.into(),
            annexes: Default::default(),
            unlisted: Default::default(),
        };
        map.set_aliases(old.aliases.iter().map(|alias| Alias { address: moves.of(alias.address), ..*alias }).collect());
        self.sort_unwind_index(map.fixups.to_mut());
        map.set_marks(old.marks.iter().map(|mark| self.moved_mark(*mark)).collect());
        if !old.unlisted.is_empty() {
            let mut parts: Vec<_> =
                annexes::parts(old).iter().map(|(part, entry)| (moves.of(*part), moves.of(*entry))).collect();
            parts.sort_unstable();
            annexes::set(&mut map, self.copy, &parts);
        }
        self.renew_identity(old, &mut map)?;
        Ok(map)
    }

    fn moved_returns(&self, old: &Document) -> Result<Vec<u32>> {
        if !old.tables.has(Tables::RETURNS) {
            return Ok(Vec::new());
        }
        let mut returns = ReturnSets::decode(&old.returns).context("its return sets are damaged")?;
        for set in &mut returns.sets {
            set.address = self.moves.of(set.address);
        }
        // Between two pieces, an address may be both the end of a call and the start of a function.
        for site in std::mem::take(&mut returns.sites) {
            if site.planted {
                returns.sites.push(ReturnSite { address: self.moves.of(site.address), group: 0, ..site });
            }
            if !site.planted || site.group != 0 {
                let address = self.moves.of(site.address.offset(-1)) + 1;
                returns.sites.push(ReturnSite { address, planted: false, ..site });
            }
        }
        returns.sort();
        returns.encode(&old.code)
    }

    fn renew_identity(&self, old: &Document, map: &mut Document) -> Result<()> {
        // An embedded table has little room to spare, and every hash has the same length.
        let start = map.output.code_hash.0 as usize;
        let hash = map.strings.to_mut().get_mut(start..start + self.code_hash.len());
        hash.context("its map has no hash of the code")?.copy_from_slice(self.code_hash.as_bytes());
        identity::renew_data(map, self.copy);
        map.output.build_id = Text::default();
        // The copy of a copy leads back to the link's own output, which has the debug information.
        if let Some(mut shuffling) = map.shuffling.filter(|shuffling| !shuffling.is_of_a_copy()) {
            shuffling.original_code_hash = append(map, old.bytes(old.output.code_hash));
            shuffling.original_build_id = append(map, identity::build_id_of(self.original).as_bytes());
            map.shuffling = Some(shuffling);
        }
        Ok(())
    }

    /// Each row changed by `change`, in the copy's order. The rows of a piece stay together, so that needs no sorting.
    fn reordered<T: Pod + Send + Sync>(
        &self,
        rows: &[T],
        address: impl Fn(&T) -> Address + Sync,
        change: impl Fn(T) -> T + Sync,
    ) -> Vec<T> {
        const ROWS_PER_TASK: usize = 1 << 14;
        let rows_in = |range: &Range<Address>| {
            let later = &rows[rows.partition_point(|row| address(row) < range.start)..];
            &later[..later.iter().take_while(|row| address(row) < range.end).count()]
        };
        let parts: Vec<&[T]> = self.stretches.par_iter().map(rows_in).collect();
        let mut new = bytemuck::zeroed_vec(parts.iter().map(|part| part.len()).sum());
        let mut rest = &mut new[..];
        let mut copies = Vec::with_capacity(parts.len());
        for part in parts.into_iter().flat_map(|part| part.chunks(ROWS_PER_TASK)) {
            let (room, after) = rest.split_at_mut(part.len());
            copies.push((room, part));
            rest = after;
        }
        copies.into_par_iter().for_each(|(room, part)| {
            for (new, old) in room.iter_mut().zip(part) {
                *new = change(*old);
            }
        });
        new
    }

    fn moved_call(&self, call: Call) -> Call {
        let target = if call.has(Call::INDIRECT) { call.target } else { self.moves.of(call.target) };
        Call { address: self.moves.of(call.address), target, ..call }
    }

    #[inline]
    fn moved_fixup(&self, fixup: Fixup) -> Fixup {
        let target = fixup.target().map_or(fixup.target, |target| self.moves.of(target));
        Fixup { address: self.moves.of(fixup.address), target, ..fixup }
    }

    fn moved_piece(&self, old: &Document, piece: Piece) -> Piece {
        let original = if old.is_of_a_copy() { piece.original } else { piece.address };
        // The rest of its section is elsewhere now.
        let flags = if self.unit == Unit::Piece { piece.flags & !Piece::CUT } else { piece.flags };
        Piece { address: self.moves.of(piece.address), original, flags, ..piece }
    }

    /// The rows of the unwinder's search table stay where they are, and take their targets in the new order.
    fn sort_unwind_index(&self, fixups: &mut [Fixup]) {
        for (_, section) in self.copy.file.sections_named(b".eh_frame_hdr") {
            let first = fixups.partition_point(|fixup| fixup.address < section.address);
            let count = fixups[first..].partition_point(|fixup| section.contains(fixup.address));
            let rows = &mut fixups[first..first + count];
            let addresses: Vec<Address> = rows.iter().map(|row| row.address).collect();
            rows.par_sort_by_key(|row| row.target);
            for (row, address) in rows.iter_mut().zip(addresses) {
                row.address = address;
            }
        }
    }

    /// An input section gets a row for each part of it that moves on its own.
    fn moved_sections(&self, old: &Document) -> Vec<Placed> {
        let mut rows: Vec<Placed> = Vec::with_capacity(old.sections.len());
        for section in old.sections.iter() {
            let end = section.address + section.size;
            let later = &old.pieces[old.pieces.partition_point(|piece| piece.range().end <= section.address)..];
            if self.unit == Unit::Section || later.first().is_none_or(|piece| piece.address >= end) {
                rows.push(Placed { address: self.moves.of(section.address), ..*section });
                continue;
            }
            for piece in later.iter().take_while(|piece| piece.address < end) {
                let start = piece.address.max(section.address);
                let size = piece.range().end.min(end).since(start);
                rows.push(Placed { address: self.moves.of(start), size, ..*section });
            }
        }
        rows.par_sort_by_key(|row| row.address);
        rows
    }

    fn moved_mark(&self, mut mark: Mark) -> Mark {
        if !mark.is_live() {
            return mark;
        }
        // A mark with no instruction is at the end of its function, and stays with that.
        let is_at_end = mark.size == 0 || self.moves.is_gone(mark.address);
        let previous = mark.address.offset(-1);
        let anchor = if is_at_end && self.moves.piece_at(previous).is_some() { previous } else { mark.address };
        let distance = self.moves.of(anchor).since(anchor);
        mark.address = mark.address + distance;
        if mark.has(Mark::HAS_END) {
            // With basic blocks in sections of their own, a range can end in another piece.
            let last = mark.end.offset(-1);
            mark.end = if mark.end + distance == mark.address { mark.address } else { self.moves.of(last) + 1 };
        }
        if mark.has(Mark::HAS_FILE_OFFSET) {
            mark.file_offset = FileOffset(mark.file_offset.0.wrapping_add(distance));
        }
        if mark.has(Mark::HAS_LOAD_ADDRESS) {
            mark.load_address = mark.load_address + distance;
        }
        mark
    }

    /// The text of an instruction may hold an address.
    pub fn renew_instructions(&self, map: &mut Document) {
        let Some(decoder) = arch::of(&self.copy.file).decoder() else { return };
        let mut text = InstructionText::default();
        let mut marks = std::mem::take(&mut map.marks).into_owned();
        for mark in marks.iter_mut().filter(|mark| mark.is_live() && mark.instruction != Text::default()) {
            let Some(bytes) = self.copy.bytes_from(mark.address) else { continue };
            let new = text.of(decoder, Code::new(bytes, mark.address).take(mark.size.into()));
            if new.as_bytes() != map.bytes(mark.instruction) {
                mark.instruction = append(map, new.as_bytes());
            }
        }
        map.marks = marks.into();
    }
}

fn append(map: &mut Document, string: &[u8]) -> Text {
    if string.is_empty() {
        return Text::default();
    }
    let strings = map.strings.to_mut();
    let text = Text(strings.len() as u32);
    strings.extend_from_slice(string);
    strings.push(0);
    text
}
