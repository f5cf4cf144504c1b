//! The unit that a Mach-O linker moves or drops is the *atom*: the bytes from one symbol to the next.
//!
//! ```text
//! __text   0x00 _f   0x20 _g   0x28 _h            one section, and three atoms
//! ```
//!
//! So each atom of an object is presented as a section of its own, and nothing above needs to know. A relocation that
//! gives only an address in the object is led to the atom that holds it.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use object::read::macho::{Nlist, Section as _};
use object::{LittleEndian as LE, macho};

use crate::format::tables::{NO_SYMBOL, NativeReloc, NativeTarget, Tables};
use crate::format::{Address, Binding, FileOffset, Group, Section, SectionIndex, Symbol, SymbolIndex, SymbolKind};

#[derive(Default)]
pub struct Atoms<'a> {
    /// For each atom, its address in the object. The first entry is the empty one.
    starts: Vec<u64>,
    wholes: Vec<Whole<'a>>,
    /// The symbol for the start of each atom has the atom's number, plus this.
    symbol_shift: u32,
    hints: &'a [u8],
    /// For each atom. Most objects are never asked.
    sorted: OnceLock<Vec<Sorted>>,
}

/// A section of the file.
struct Whole<'a> {
    address: u64,
    atoms: Range<usize>,
    relocations: &'a [macho::Relocation<LE>],
}

#[derive(Clone, Default)]
struct Sorted {
    relocations: Vec<NativeReloc>,
    hinted: Vec<u64>,
}

impl<'a> Atoms<'a> {
    /// Replaces the sections of `tables` by their atoms. Unless the object `is_divisible`, each section is one.
    pub(super) fn cut(
        tables: &mut Tables<'a>,
        data: &'a [u8],
        raw_sections: Vec<&'a macho::Section64<LE>>,
        raw_symbols: &[macho::Nlist64<LE>],
        is_divisible: bool,
        hints: &'a [u8],
    ) -> Result<Atoms<'a>> {
        let wholes = std::mem::replace(&mut tables.sections, vec![Section::NULL]);
        let mut cuts: Vec<Vec<u64>> = wholes.iter().map(|whole| vec![whole.address.0]).collect();
        for (symbol, raw) in tables.symbols[1..].iter().zip(raw_symbols) {
            let Some(section) = symbol.section else { continue };
            let whole = wholes[section.index()];
            ensure!(Address(symbol.value).since(whole.address) <= whole.size, "a symbol lies outside its section");
            if is_divisible && whole.is_loaded() && !raw.n_desc(LE).contains(macho::N_ALT_ENTRY) {
                cuts[section.index()].push(symbol.value);
            }
        }

        let symbol_shift = tables.symbols.len() as u32 - 1;
        let mut atoms = Atoms { starts: vec![0], symbol_shift, hints, ..Atoms::default() };
        for ((whole, mut cuts), raw) in wholes.into_iter().zip(cuts).skip(1).zip(raw_sections) {
            cuts.sort_unstable();
            cuts.dedup();
            let first = atoms.starts.len();
            for (position, &start) in cuts.iter().enumerate() {
                let offset = Address(start).since(whole.address);
                let end = cuts.get(position + 1).map_or(whole.size, |next| Address(*next).since(whole.address));
                ensure!(offset <= end, "a section wraps around the address space");
                let section = tables.add_section(Section {
                    address: Address(0),
                    offset: FileOffset(whole.offset.0.saturating_add(offset)),
                    size: end - offset,
                    stored_size: end - offset,
                    align: whole.align.min(1 << offset.trailing_zeros().min(32)),
                    ..whole
                });
                tables.symbols.push(Symbol { section: Some(section), ..NO_SYMBOL });
            }
            atoms.starts.extend(cuts);
            let relocations = if raw.nreloc(LE) == 0 { &[] } else { raw.relocations(LE, data)? };
            atoms.wholes.push(Whole { address: whole.address.0, atoms: first..atoms.starts.len(), relocations });
        }

        for (number, raw) in (1..=symbol_shift).zip(raw_symbols) {
            let symbol = &mut tables.symbols[number as usize];
            let Some(whole) = symbol.section else { continue };
            let (atom, offset) = atoms.holder(&atoms.wholes[whole.index() - 1], symbol.value);
            symbol.section = Some(atom);
            symbol.value = offset;
            if offset == 0 && symbol.binding == Binding::Local && raw.n_desc(LE).contains(macho::N_ALT_ENTRY) {
                symbol.kind = SymbolKind::LabelBetweenAtoms;
            }
            // Of the atoms that define one weak name, a linker keeps one.
            if symbol.binding == Binding::Weak && offset == 0 && !tables.sections[atom.index()].is_in_a_group() {
                tables.add_group(Group { signature: SymbolIndex(number), sections: vec![atom] });
            }
        }
        Ok(atoms)
    }

    /// The atom of a section that holds an address of the object, and the offset in it.
    fn holder(&self, whole: &Whole, address: u64) -> (SectionIndex, u64) {
        let before = self.starts[whole.atoms.clone()].partition_point(|start| *start <= address);
        let atom = whole.atoms.start + before.saturating_sub(1);
        (SectionIndex(atom as u32), address.wrapping_sub(self.starts[atom]))
    }

    /// The address in the object at which an atom starts.
    pub fn start_of(&self, atom: SectionIndex) -> u64 {
        self.starts.get(atom.index()).copied().unwrap_or(0)
    }

    /// A symbol and an addend for an address in the file's section with this `number`.
    pub fn symbol_for(&self, number: u32, address: u64) -> Option<(SymbolIndex, i64)> {
        let (atom, offset) = self.holder(self.wholes.get((number as usize).checked_sub(1)?)?, address);
        Some((SymbolIndex(self.symbol_shift + atom.0), offset as i64))
    }

    /// Entries that belong together, such as the two terms of a difference, keep their order.
    pub fn relocations(&self, atom: SectionIndex) -> &[NativeReloc] {
        self.sorted().get(atom.index()).map_or(&[], |sorted| &sorted.relocations)
    }

    /// The offsets of the instructions that the object invites the linker to rewrite.
    pub fn hinted(&self, atom: SectionIndex) -> &[u64] {
        self.sorted().get(atom.index()).map_or(&[], |sorted| &sorted.hinted)
    }

    fn sorted(&self) -> &[Sorted] {
        self.sorted.get_or_init(|| {
            let mut sorted = vec![Sorted::default(); self.starts.len()];
            for whole in &self.wholes {
                for info in whole.relocations.iter().map(|raw| raw.info(LE)) {
                    let (atom, offset) = self.holder(whole, whole.address.wrapping_add(info.r_address.into()));
                    let target = if info.r_extern {
                        NativeTarget::Symbol(SymbolIndex(info.r_symbolnum + 1))
                    } else {
                        NativeTarget::Number(info.r_symbolnum)
                    };
                    let reloc = NativeReloc { offset, kind: info.r_type.0.into(), target, size: 1 << info.r_length };
                    sorted[atom.index()].relocations.push(reloc);
                }
            }
            for address in hinted_addresses(self.hints) {
                let holders = self.wholes.iter().filter(|whole| whole.address <= address);
                let Some(whole) = holders.max_by_key(|whole| whole.address) else { continue };
                let (atom, offset) = self.holder(whole, address);
                sorted[atom.index()].hinted.push(offset);
            }
            sorted
        })
    }
}

/// Each hint is its kind, a count, and that many addresses, all in ULEB128.
fn hinted_addresses(hints: &[u8]) -> Vec<u64> {
    let mut rest = object::Bytes(hints);
    let mut addresses = Vec::new();
    while let (Ok(_kind), Ok(count)) = (rest.read_uleb128(), rest.read_uleb128()) {
        addresses.extend((0..count).map_while(|_| rest.read_uleb128().ok()));
    }
    addresses
}
