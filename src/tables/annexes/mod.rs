//! What belongs to each function, or leads into it, from outside its own extent.
//!
//! A copy of a function must take its cold parts and its jump tables along, and is in doubt if anything else leads to
//! one of its *labels*: the addresses in it other than its entry. The fixups say so, but they are sorted by where they
//! are and not by where they lead. The link goes through them once, so that a move does not have to.

mod exposure;
mod function_code;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use self::function_code::FunctionCode;
pub use self::function_code::instructions_in;
use crate::code::sources::without_part_suffix;
use crate::format::{Address, Image, Section};
use crate::map::{Annex, Document, Encoding, Fixup, Function, Part, Tables};

/// Nothing says where a table of addresses ends, and its last entries may be null. So it is taken to reach to the next
/// thing that is known. Past this size it is not copied.
const LARGEST_TABLE: u64 = 1 << 20;

/// Gives `map` what a running program needs to list and to move functions.
pub fn add_to(map: &mut Document, image: &Image) {
    if map.tables.has(Tables::BLOCKS) || map.tables.has(Tables::FIXUPS) {
        set(map, image, &parts(map));
    }
}

/// The same for a map that may have no names, given its `parts`.
pub fn set(map: &mut Document, image: &Image, parts: &[(Address, Address)]) {
    map.annexes = of(map, image, parts).into();
    let mut unlisted = Vec::new();
    for (index, function) in map.functions.iter().enumerate() {
        let is_repeat = map.functions.get(index + 1).is_some_and(|next| next.address == function.address);
        if is_repeat || entry_of(parts, function.address) != function.address {
            unlisted.push(index as u32);
        }
    }
    unlisted.push(map.functions.len() as u32);
    map.unlisted = unlisted.into();
}

/// Each cold part with the entry of its function, sorted. A part is named after its function, and is in the same object.
pub fn parts(map: &Document) -> Vec<(Address, Address)> {
    if !map.annexes.is_empty() {
        return map
            .annexes
            .iter()
            .filter(|annex| annex.kind == Annex::ENTRY)
            .map(|annex| (annex.function, annex.address))
            .collect();
    }
    let key = |function: &Function, name| {
        (without_part_suffix(name), map.section_at(function.address).map(|section| map.bytes(section.object)))
    };
    let is_part = |function: &&Function| {
        function.size > 0 && map.names_of(function).all(|name| without_part_suffix(name) != name)
    };
    let cold: Vec<&Function> = map.functions.par_iter().filter(is_part).collect();
    let mut entries: HashMap<_, Vec<Address>> =
        cold.iter().map(|part| (key(part, map.bytes(part.name)), Vec::new())).collect();
    for function in map.functions.iter().filter(|function| !cold.is_empty() && !is_part(function)) {
        for name in map.names_of(function) {
            if let Some(found) = entries.get_mut(&key(function, name)) {
                found.push(function.address);
                found.dedup();
            }
        }
    }
    let mut parts = Vec::new();
    for part in cold {
        // A part that was folded into another, or whose name fits two functions, stands alone.
        if let [entry] = entries[&key(part, map.bytes(part.name))][..]
            && map.functions_in(part.address..part.address + 1).len() == 1
        {
            parts.push((part.address, entry));
        }
    }
    parts
}

fn entry_of(parts: &[(Address, Address)], start: Address) -> Address {
    parts.binary_search_by_key(&start, |(part, _)| *part).map_or(start, |index| parts[index].1)
}

/// Sorted.
pub fn of(map: &Document, image: &Image, parts: &[(Address, Address)]) -> Vec<Annex> {
    let mut annexes = Vec::new();
    for &(part, entry) in parts {
        let size_at = |address| map.function_at(address).map_or(0, |function| function.size as u32);
        annexes.push(Annex { function: entry, address: part, size: size_at(part), kind: Annex::PART });
        annexes.push(Annex { function: part, address: entry, size: size_at(entry), kind: Annex::ENTRY });
    }
    let mut finder = Finder { map, image, parts, addressed: Vec::new() };
    finder.addressed = map.fixups.par_iter().filter_map(|fixup| finder.data_addressed_by(fixup)).collect();
    finder.addressed.par_sort_unstable();
    let foreign: Vec<(usize, Address)> =
        (0..map.fixups.len()).into_par_iter().filter_map(|index| finder.foreign_reference(index)).collect();

    let mut later = &foreign[..];
    while let Some(&(first, function)) = later.first() {
        let mut annex = finder.table_with(&map.fixups[first], function).unwrap_or_else(|| {
            let run = later.iter().zip(first..).take_while(|(next, index)| **next == (*index, function));
            let start = map.fixups[first].address;
            let distances = run.map(|(_, index)| map.fixups[index].address.since(start));
            let last = distances.take_while(|distance| *distance < LARGEST_TABLE).last().unwrap_or(0);
            Annex { function, address: start, size: last as u32 + 1, kind: Annex::REFERENCES }
        });
        let count = later.partition_point(|(index, _)| map.fixups[*index].address < annex.address + annex.size.into());
        let covered;
        (covered, later) = later.split_at(count.max(1));
        // The function may index one table of addresses from several places in it.
        if let Some(before) = annexes.pop_if(|before| {
            (before.function, before.kind, annex.kind) == (function, Annex::ADDRESS_TABLE, Annex::ADDRESS_TABLE)
                && before.address + before.size.into() == annex.address
        }) {
            annex = Annex { size: before.size + annex.size, ..before };
        }
        // An entry that is never used may lead anywhere, as to the function after this one.
        for &(index, other) in covered.iter().filter(|(_, other)| *other != function) {
            annexes.push(Annex {
                function: other,
                address: map.fixups[index].address,
                size: 1,
                kind: Annex::REFERENCES,
            });
        }
        annexes.push(annex);
    }
    annexes.par_sort_unstable();
    note_exposed_labels(map, image, &mut annexes);
    annexes.par_sort_unstable();
    annexes
}

/// The annexes of one function, among all that are sorted.
pub fn of_function(all: &[Annex], function: Address) -> &[Annex] {
    let later = &all[all.partition_point(|annex| annex.function < function)..];
    &later[..later.partition_point(|annex| annex.function == function)]
}

/// Adds the exposed operands, and takes the exposed tables of addresses for references that a copy cannot follow.
fn note_exposed_labels(map: &Document, image: &Image, annexes: &mut Vec<Annex>) {
    let examine = |function: &Function| {
        let own = of_function(annexes, function.address);
        if own.iter().any(|annex| annex.kind == Annex::ENTRY) {
            return None;
        }
        let mut parts = vec![function.address..function.address + function.size];
        parts.extend(own.iter().filter(|annex| annex.kind == Annex::PART).map(Annex::range));
        let code = FunctionCode::new(map, image, parts)?;
        Some(exposure::exposed(&code, own).into_iter().map(move |address| (code.entry, address)))
    };
    let mut exposed: HashSet<(Address, Address)> = HashSet::default();
    exposed.extend(map.functions.par_iter().filter_map(examine).flatten_iter().collect::<Vec<_>>());
    for table in annexes.iter_mut().filter(|annex| annex.kind == Annex::ADDRESS_TABLE) {
        if exposed.remove(&(table.function, table.address)) {
            table.kind = Annex::REFERENCES;
        }
    }
    annexes.extend(exposed.into_iter().map(|(function, address)| Annex {
        function,
        address,
        size: 1,
        kind: Annex::EXPOSED,
    }));
}

struct Finder<'f> {
    map: &'f Document<'f>,
    image: &'f Image<'f>,
    parts: &'f [(Address, Address)],
    /// Each address of data that code refers to, sorted. With it is the entry of that code's function, if the operand
    /// is one that a move can lead elsewhere.
    addressed: Vec<(Address, Option<Address>)>,
}

impl Finder<'_> {
    /// The entry of the function that holds `address`.
    fn owner(&self, address: Address) -> Option<Address> {
        self.map.function_at(address).map(|function| entry_of(self.parts, function.address))
    }

    /// The same, if `address` is a label.
    fn owner_of_label(&self, address: Option<Address>) -> Option<Address> {
        self.owner(address?).filter(|entry| Some(*entry) != address)
    }

    fn is_code(&self, address: Address) -> bool {
        self.map.code.iter().any(|span| address.since(span.address) < span.size)
    }

    fn data_addressed_by(&self, fixup: &Fixup) -> Option<(Address, Option<Address>)> {
        let target = fixup.target().filter(|target| !self.is_code(*target))?;
        let is_whole = matches!(fixup.encoding(), Encoding::Rel32 | Encoding::Absolute) && fixup.part() == Part::Whole;
        Some((target, if is_whole { self.owner(fixup.address) } else { None }))
    }

    /// The fixup's index and the function, if it leads from outside a function to one of its labels.
    fn foreign_reference(&self, index: usize) -> Option<(usize, Address)> {
        let fixup = &self.map.fixups[index];
        // The loader's and the unwinder's tables only repeat what the code and the data say.
        if fixup.has(Fixup::BY_LINKER) && !self.is_code(fixup.address) {
            return None;
        }
        let function = self.owner_of_label(fixup.target())?;
        (self.owner(fixup.address) != Some(function)).then_some((index, function))
    }

    /// The jump table of `function` that has this entry, if a copy of it would serve as well.
    fn table_with(&self, entry: &Fixup, function: Address) -> Option<Annex> {
        let (_, section) = self.image.sections_at(entry.address).next().filter(|(_, it)| self.is_constant(it))?;
        let (earlier, later) = self.addressed.split_at(self.addressed.partition_point(|(at, _)| *at <= entry.address));
        let &(start, _) = earlier.last()?;
        earlier.binary_search(&(start, Some(function))).ok()?;
        let limit = later.first().map_or(section.range().end, |(at, _)| section.range().end.min(*at));
        let fixups = self.map.fixups_in(start..limit);
        if !section.contains(start) || fixups.first()?.address != start {
            return None;
        }

        let (kind, end) = if entry.encoding() == Encoding::Absolute {
            (entry.size == 8 && entry.address.since(start).is_multiple_of(8))
                .then_some((Annex::ADDRESS_TABLE, limit))?
        } else {
            let is_next = |(fixup, place): &(&Fixup, u64)| self.is_distance_at(fixup, start, 4 * place);
            (Annex::DISTANCE_TABLE, start + 4 * fixups.iter().zip(0..).take_while(is_next).count() as u64)
        };
        let size = end.since(start);
        (entry.address < end && size <= LARGEST_TABLE).then_some(Annex {
            function,
            address: start,
            size: size as u32,
            kind,
        })
    }

    /// A variable must not be copied, since the copy would not see it change.
    fn is_constant(&self, section: &Section) -> bool {
        !section.is_code()
            && (!section.is_writable() || self.image.file.section_name(section).starts_with(b".data.rel.ro"))
    }

    /// Whether the fixup lies `offset` bytes into a table, and holds a distance from the table's `start`.
    fn is_distance_at(&self, fixup: &Fixup, start: Address, offset: u64) -> bool {
        let stored = self.image.bytes_from(fixup.address).and_then(|bytes| self.image.file.number(bytes, 0, 4));
        fixup.address == start + offset
            && fixup.encoding() == Encoding::Rel32
            && stored.map(|distance| start.offset((distance as i32).into())) == fixup.target()
    }
}
