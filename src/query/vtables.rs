//! Which virtual calls can reach a method.
//!
//! The compiler's plugin gives each virtual call the class that declares its method, and the call's instructions give
//! its slot. The program's symbols and type information give the rest:
//!
//! ```text
//! _ZTV6Square:  0, &_ZTI6Square, &Square::area          slot 0 of a vtable of Square
//! _ZTI6Square:  ..., &_ZTI5Shape                        whose base is Shape
//! ```
//!
//! So `Square::area` is reached by the calls of slot 0 whose class is `Square` or `Shape`. Whatever is unknown, a slot
//! or a class or a base, matches everything.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::names::demangled;
use crate::arch;
use crate::format::elf::Packing;
use crate::format::{Address, Image};
use crate::map::{Call, Document, Encoding, Fixup};

/// A class, as the address of its type information.
type Class = Address;

/// A word of a vtable that points to a method.
struct VtableEntry {
    slot: u64,
    /// The vtable's class and all its bases, if they are known.
    classes: Option<HashSet<Class>>,
}

struct VirtualSite {
    slot: Option<u64>,
    /// Classes in different files may share a name. Empty if none has this one.
    classes: Vec<Class>,
    /// Absent for a tail call.
    return_address: Option<Address>,
}

pub struct VirtualCallers {
    /// By the method's address. `None` stands for a reference from elsewhere than a vtable.
    references: HashMap<Address, Vec<Option<VtableEntry>>>,
    sites: Vec<VirtualSite>,
    /// The places in `sites` of the calls with each slot and class, where `None` stands for an unknown one.
    by_key: HashMap<(Option<u64>, Option<Class>), Vec<usize>>,
    /// The same by slot alone.
    by_slot: HashMap<Option<u64>, Vec<usize>>,
}

impl VirtualCallers {
    /// Absent unless the map has calls that the compiler knew to be virtual.
    pub fn of(map: &Document, image: &Image) -> Option<VirtualCallers> {
        let calls: Vec<&Call> = map.calls.iter().filter(|call| call.has(Call::VIRTUAL)).collect();
        calls.first()?;
        let types = Types::of(image);
        let sites = calls.iter().map(|call| VirtualSite {
            slot: call.has(Call::HAS_SLOT).then_some(call.slot.into()),
            classes: types.by_name.get(&without_spaces(&map.string(call.class))).cloned().unwrap_or_default(),
            return_address: call.return_address(),
        });
        let mut references: HashMap<Address, Vec<Option<VtableEntry>>> = HashMap::default();
        for fixup in map.fixups.iter().filter(|fixup| takes_an_address(map, image, fixup)) {
            references.entry(fixup.target).or_default().push(types.entry_at(fixup.address));
        }
        let sites: Vec<VirtualSite> = sites.collect();
        let mut by_key: HashMap<_, Vec<usize>> = HashMap::default();
        let mut by_slot: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, site) in sites.iter().enumerate() {
            by_slot.entry(site.slot).or_default().push(index);
            for class in site.classes.iter().copied().map(Some).chain(site.classes.is_empty().then_some(None)) {
                by_key.entry((site.slot, class)).or_default().push(index);
            }
        }
        Some(VirtualCallers { references, sites, by_key, by_slot })
    }

    /// Of the virtual calls that can reach any of `methods`, sorted. Absent if something else than a vtable leads to
    /// one of them, or if one of the calls is a tail call, which returns to its own function's callers.
    pub fn return_addresses(&self, methods: &[Address]) -> Option<Vec<Address>> {
        let mut slots = HashSet::default();
        let mut keys = HashSet::default();
        for method in methods {
            for entry in self.references.get(method)? {
                let entry = entry.as_ref()?;
                for slot in [Some(entry.slot), None] {
                    match &entry.classes {
                        Some(classes) => {
                            keys.extend(classes.iter().copied().map(Some).chain([None]).map(|class| (slot, class)))
                        }
                        None => _ = slots.insert(slot),
                    }
                }
            }
        }
        let lists = slots
            .iter()
            .filter_map(|slot| self.by_slot.get(slot))
            .chain(keys.iter().filter_map(|key| self.by_key.get(key)));
        let mut reaching: Vec<usize> = lists.flatten().copied().collect();
        reaching.sort_unstable();
        reaching.dedup();
        reaching.into_iter().map(|site| self.sites[site].return_address).collect()
    }
}

/// Whether the fixup hands a function's address to the program. A dynamic relocation's addend only repeats its word.
fn takes_an_address(map: &Document, image: &Image, fixup: &Fixup) -> bool {
    let Some(target) = fixup.target() else { return false };
    map.function_at(target).is_some_and(|function| function.address == target)
        && !map.bytes(fixup.kind).starts_with(b"unwind")
        && !image.sections_at(fixup.address).any(|(_, section)| Packing::of(&image.file, section).is_some())
        && (fixup.encoding() == Encoding::Absolute || !is_in_direct_call(map, fixup))
}

fn is_in_direct_call(map: &Document, fixup: &Fixup) -> bool {
    let earlier = &map.calls[..map.calls.partition_point(|call| call.address <= fixup.address)];
    earlier.last().is_some_and(|call| fixup.address.since(call.address) < call.size.into() && !call.has(Call::INDIRECT))
}

/// Demanglers differ in where they put spaces.
fn without_spaces(name: &str) -> String {
    name.replace(' ', "")
}

struct Types<'t> {
    image: &'t Image<'t>,
    /// Sorted.
    vtables: Vec<Range<Address>>,
    /// The size of each class's type information.
    sizes: HashMap<Class, u64>,
    by_name: HashMap<String, Vec<Class>>,
}

impl<'t> Types<'t> {
    fn of(image: &'t Image<'t>) -> Types<'t> {
        let mut types = Types { image, vtables: Vec::new(), sizes: HashMap::default(), by_name: HashMap::default() };
        for (_, symbol) in image.file.symbols().filter(|(_, symbol)| symbol.names_a_place()) {
            let name = image.file.symbol_name(&symbol);
            let address = Address(symbol.value);
            if name.starts_with(b"_ZTV") {
                types.vtables.push(address..address + symbol.size);
            } else if name.starts_with(b"_ZTI")
                && types.has_name(address)
                && let Some(class) = demangled(name).strip_prefix("typeinfo for ")
            {
                types.sizes.insert(address, symbol.size);
                types.by_name.entry(without_spaces(class)).or_default().push(address);
            }
        }
        types.vtables.sort_by_key(|vtable| vtable.start);
        types
    }

    /// The loader fills a copy of another module's type information, so the file shows neither its name nor its bases.
    fn has_name(&self, class: Class) -> bool {
        self.pointer_at(class + self.word_size()).is_some_and(|name| name != Address(0))
    }

    fn word_size(&self) -> u64 {
        self.image.file.pointer_size().into()
    }

    /// Absent where the loader looks a symbol up.
    fn pointer_at(&self, address: Address) -> Option<Address> {
        let file = &self.image.file;
        let stored = file.number(self.image.bytes_from(address)?, 0, file.pointer_size())?;
        arch::of(file).loaded_pointer(self.image, address, stored).map(Address)
    }

    /// The slots of a vtable count from the word after its pointer to the type information.
    fn entry_at(&self, field: Address) -> Option<VtableEntry> {
        let vtable = self.vtables[..self.vtables.partition_point(|vtable| vtable.start <= field)].last()?;
        if !vtable.contains(&field) {
            return None;
        }
        (0..field.since(vtable.start) / self.word_size()).find_map(|slot| {
            let class = self.pointer_at(field.offset(-(((slot + 1) * self.word_size()) as i64)))?;
            self.sizes.contains_key(&class).then(|| VtableEntry { slot, classes: self.with_bases(class) })
        })
    }

    /// After its own vtable pointer and its name, a class's type information holds only its bases and small numbers.
    fn with_bases(&self, class: Class) -> Option<HashSet<Class>> {
        let mut classes = HashSet::from_iter([class]);
        let mut pending = vec![class];
        while let Some(class) = pending.pop() {
            let size = self.sizes[&class];
            let has_one_base = size == 3 * self.word_size();
            // With several, two 32-bit numbers come first, and an offset follows each base.
            let first = 2 * self.word_size() + if has_one_base { 0 } else { 8 };
            for offset in (first..size).step_by(2 * self.word_size() as usize) {
                let base = self.pointer_at(class + offset).filter(|base| self.sizes.contains_key(base))?;
                if classes.insert(base) {
                    pending.push(base);
                }
            }
        }
        Some(classes)
    }
}
