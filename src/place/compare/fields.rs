//! Relocated fields, read back from the output.

use foldhash::HashMap;

use crate::arch::{FieldValue, RelocClass, Rewrite, Role, sign_extend};
use crate::format::{Address, GOT_SYMBOL, Image, Reloc, SectionIndex, SymbolIndex};
use crate::inputs::Object;
use crate::place::location::Location;

/// One relocation of a placed section.
pub struct Field<'f> {
    pub reloc: &'f Reloc,
    pub class: RelocClass,
    pub place: Address,
    /// The value of symbol plus addend that the linker used, where it can be read. Both halves of a pair get the whole.
    pub value: Option<Address>,
}

impl Field<'_> {
    /// The address of the global offset table, if that is what this field computes.
    #[inline]
    pub fn got_address(&self, object: &Object, image: &Image, location: &Location) -> Option<Address> {
        let Field { reloc, class, place, .. } = *self;
        let is_a_distance = class.pc_relative && class.role == Role::Other && !class.via_got;
        if !is_a_distance || object.symbol_name(reloc.symbol) != GOT_SYMBOL {
            return None;
        }
        let linked = image.section_bytes(location.output, place)?;
        let distance = sign_extend(image.file.number(linked, 0, class.size)?, 8 * u32::from(class.size));
        Some(place.offset(distance.wrapping_sub(reloc.addend?)))
    }
}

/// Reads each of a placed section's `relocs` back from the output.
pub fn read_fields<'f>(
    object: &Object,
    section: SectionIndex,
    image: &Image,
    location: &Location,
    relocs: &'f [Reloc],
) -> Vec<Field<'f>> {
    let linked = image.section_bytes(location.output, location.address).unwrap_or_default();
    let mut fields = Vec::with_capacity(relocs.len());
    let mut halves = Vec::new();
    // Relaxing a thread-local access overwrites the call that follows it, relocated field and all.
    let mut overwritten_until = 0;
    for reloc in relocs {
        let class = object.arch.classify(reloc.kind);
        let place = location.address_of(reloc.offset);
        let mut stored = None;
        if reloc.offset >= overwritten_until
            && !location.is_deleted(reloc.offset)
            && let Some(bytes) = linked.get(place.since(location.address) as usize..)
        {
            stored = object.arch.read_back(image, reloc.kind, bytes, place);
        }
        match class.role {
            Role::ThreadLocal => overwritten_until = object.arch.rewritable(reloc, object.bytes(section)).end,
            Role::High | Role::Low | Role::LowOfLabel => halves.push((fields.len(), stored)),
            _ => {}
        }
        let value = match stored {
            Some(FieldValue::Whole(whole)) => Some(whole),
            _ => None,
        };
        fields.push(Field { reloc, class, place, value });
    }
    if !halves.is_empty() {
        let rewrite = Rewrite { input: object.bytes(section), output: linked, address: location.address };
        join_halves(object, rewrite, &halves, &mut fields);
    }
    fields
}

/// What the halves of one address have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PairKey {
    /// The low half names the place of the high one.
    HighAt(u64),
    /// The linker relaxed the load from the global offset table at this offset, and perhaps no other of that symbol.
    RelaxedAt(u64),
    Target {
        symbol: SymbolIndex,
        addend: i64,
        via_got: bool,
    },
}

impl PairKey {
    fn of(object: &Object, field: &Field) -> Option<PairKey> {
        let Field { reloc, class, .. } = field;
        Some(match class.role {
            Role::LowOfLabel => PairKey::HighAt(object.target(reloc)?.offset),
            Role::High if class.pc_relative && object.arch.pairs_by_label() => PairKey::HighAt(reloc.offset),
            _ => PairKey::Target { symbol: reloc.symbol, addend: reloc.addend.unwrap_or(0), via_got: class.via_got },
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Halves {
    high: Option<Address>,
    low: Option<i64>,
}

/// A key for each of the `halves`.
fn pair_keys(
    object: &Object,
    section: Rewrite,
    halves: &[(usize, Option<FieldValue>)],
    fields: &[Field],
) -> Vec<Option<PairKey>> {
    let mut keys: Vec<Option<PairKey>> = Vec::with_capacity(halves.len());
    for (position, _) in halves {
        let field = &fields[*position];
        let Field { reloc, class, .. } = field;
        let mut key = PairKey::of(object, field);
        if class.via_got
            && class.role == Role::Low
            && object.arch.was_relaxed(reloc.kind, section, reloc.offset as usize)
        {
            let own_key = Some(PairKey::RelaxedAt(reloc.offset));
            // Linkers relax only a low half that comes straight after its high half.
            if let Some(previous) = keys.last_mut().filter(|previous| **previous == key) {
                *previous = own_key;
            }
            key = own_key;
        }
        keys.push(key);
    }
    keys
}

/// Gives a value to the fields in `halves`, which holds their positions in `fields` and what was read there.
fn join_halves(object: &Object, section: Rewrite, halves: &[(usize, Option<FieldValue>)], fields: &mut [Field]) {
    const LOW_BITS: u64 = 0xfff;
    let keys = pair_keys(object, section, halves, fields);
    let mut pairs: HashMap<PairKey, Halves> = HashMap::default();
    for ((_, stored), key) in halves.iter().zip(&keys) {
        let Some(key) = *key else { continue };
        let pair = pairs.entry(key).or_default();
        match *stored {
            Some(FieldValue::High(high)) => pair.high = Some(high),
            Some(FieldValue::Low(low)) => pair.low = Some(low),
            // The linker put the whole address into one instruction.
            Some(FieldValue::Whole(whole)) => {
                pair.high.get_or_insert(Address(whole.0 & !LOW_BITS));
                pair.low = Some((whole.0 & LOW_BITS) as i64);
            }
            None => {}
        }
    }
    for ((position, stored), key) in halves.iter().zip(keys) {
        let field = &mut fields[*position];
        let mut pair = key.and_then(|key| pairs.get(&key).copied()).unwrap_or_default();
        match *stored {
            Some(FieldValue::Whole(_)) => continue,
            Some(FieldValue::High(high)) => pair.high = Some(high),
            Some(FieldValue::Low(low)) => pair.low = Some(low),
            None => {}
        }
        field.value = pair.high.zip(pair.low).map(|(high, low)| high.offset(low));
    }
}
