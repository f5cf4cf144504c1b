//! Relocated fields, read back from the output.

use foldhash::HashMap;

use super::location::Location;
use crate::arch::{FieldValue, RelocClass, Role};
use crate::elf::{Address, Image, Reloc, SectionIndex, SymbolIndex};
use crate::scan::Object;

/// One relocation of a placed section.
pub struct Field<'f> {
    pub reloc: &'f Reloc,
    pub class: RelocClass,
    pub place: Address,
    /// The value of symbol plus addend that the linker used, where it can be read. Both halves of a pair get the whole.
    pub value: Option<Address>,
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
        join_halves(object, &halves, &mut fields);
    }
    fields
}

/// What the halves of one address have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PairKey {
    /// The low half names the place of the high one.
    HighAt(u64),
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

/// Gives a value to the fields in `halves`, which holds their positions in `fields` and what was read there.
fn join_halves(object: &Object, halves: &[(usize, Option<FieldValue>)], fields: &mut [Field]) {
    const LOW_BITS: u64 = 0xfff;
    let mut pairs: HashMap<PairKey, Halves> = HashMap::default();
    for (position, stored) in halves {
        let Some(key) = PairKey::of(object, &fields[*position]) else { continue };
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
    for (position, stored) in halves {
        let field = &mut fields[*position];
        let mut pair = PairKey::of(object, field).and_then(|key| pairs.get(&key).copied()).unwrap_or_default();
        match *stored {
            Some(FieldValue::Whole(_)) => continue,
            Some(FieldValue::High(high)) => pair.high = Some(high),
            Some(FieldValue::Low(low)) => pair.low = Some(low),
            None => {}
        }
        field.value = pair.high.zip(pair.low).map(|(high, low)| high.offset(low));
    }
}
