//! The symbol table of the copy.

use bytemuck::{Pod, Zeroable};
use object::elf;

use super::container::Numbers;
use super::moves::Moves;
use crate::arch::{self, Contents};
use crate::format::{Address, Binding, Image, SymbolIndex, SymbolKind};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: Address,
    size: u64,
}

impl Entry {
    /// `None` if its section is left out.
    fn renumbered(self, numbers: &Numbers) -> Option<Entry> {
        if self.section >= elf::SHN_LORESERVE {
            return Some(self);
        }
        Some(Entry { section: numbers.of(self.section.into())?, ..self })
    }
}

/// For the loader's table, whose values have fixups, and whose entries must keep their numbers.
pub fn renumber_in_place(table: &mut [u8], numbers: &Numbers) {
    for bytes in table.chunks_exact_mut(size_of::<Entry>()) {
        let old: Entry = bytemuck::pod_read_unaligned(bytes);
        let new = old.renumbered(numbers).unwrap_or(Entry { section: elf::SHN_ABS.0, ..old });
        bytes.copy_from_slice(bytemuck::bytes_of(&new));
    }
}

/// The new table, and the number of its local symbols.
pub fn moved(image: &Image, table: &[u8], moves: &Moves, numbers: &Numbers) -> (Vec<u8>, u32) {
    let file = &image.file;
    let mut locals = Vec::new();
    let mut globals = Vec::new();
    let mut mapping = Vec::new();
    for (index, bytes) in (0..).map(SymbolIndex).zip(table.chunks_exact(size_of::<Entry>())) {
        let Some(symbol) = file.symbol(index) else { continue };
        let Some(mut entry) = bytemuck::pod_read_unaligned::<Entry>(bytes).renumbered(numbers) else { continue };
        let section = symbol.section.and_then(|section| file.section(section));
        if section.is_some_and(|section| section.is_code() && section.contains(entry.value))
            && symbol.kind != SymbolKind::Section
        {
            let mut contents = None;
            if symbol.kind == SymbolKind::Label && symbol.binding == Binding::Local {
                contents = arch::mapping_symbol(file.symbol_name(&symbol));
            }
            mapping.extend(contents.map(|contents| (entry, contents)));
            // Its address now belongs to some other function.
            if symbol.binding == Binding::Local && moves.is_gone(entry.value) {
                continue;
            }
            entry.value = moves.of(entry.value);
        }
        if symbol.binding == Binding::Local { &mut locals } else { &mut globals }.push(entry);
    }
    locals.extend(missing_mapping_symbols(mapping, moves));
    let local_count = locals.len() as u32;
    ([bytemuck::cast_slice(&locals), bytemuck::cast_slice::<Entry, u8>(&globals)].concat(), local_count)
}

/// On AArch64, `$d` says that data follows and `$x` that code does, each up to the next such symbol. A function that was
/// cut from a section may have none of its own, and needs one if it now follows data. `old` have their old addresses.
fn missing_mapping_symbols(mut old: Vec<(Entry, Contents)>, moves: &Moves) -> Vec<Entry> {
    let mut missing = Vec::new();
    if old.is_empty() {
        return missing;
    }
    old.sort_by_key(|(entry, _)| entry.value);
    let in_force_at = |address: Address| old[..old.partition_point(|(entry, _)| entry.value <= address)].last();
    let mut pieces: Vec<_> = moves.pieces().collect();
    pieces.sort_by_key(|(_, start)| *start);
    let mut in_force = None;
    for (range, start) in pieces {
        if let Some((entry, contents)) = in_force_at(range.start)
            && entry.value != range.start
            && in_force != Some(*contents)
        {
            missing.push(Entry { value: start, ..*entry });
        }
        in_force = in_force_at(range.end.offset(-1)).map(|(_, contents)| *contents);
    }
    missing
}
