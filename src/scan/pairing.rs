//! From records to marks.
//!
//! Some marks are made of several records. `LDMARK_LOAD("x", p)` leaves three, which share an id:
//!
//! ```text
//! Text      "x"      the name, which cannot go through inline assembly that has operands
//! OpenLoad  %rdi     before the load
//! Close              after it
//! ```
//!
//! The optimiser may copy, reorder or separate them. So each record is matched by its position in the code, and one
//! without a clear partner is reported rather than guessed.

use foldhash::HashMap;

use super::losses;
use super::records::{MarkRecord, MarkText, RecordKind};
use super::site::{Shape, Site};
use crate::format::SectionIndex;
use crate::inputs::{Object, Place};

/// For each record, the mark that it stands for. `None` if it is only a part of another record's mark.
type Shapes<'a> = [Option<Shape<'a>>];

pub(super) fn sites<'a>(object: &Object<'a>, mut records: Vec<MarkRecord<'a>>) -> Vec<Site<'a>> {
    fill_in_text(&mut records);
    records.retain(|record| record.kind != RecordKind::Text);
    keep_ends_in_their_atoms(object, &mut records);
    records.sort_by_key(|record| record.place);

    let mut shapes: Vec<Option<Shape>> = records.iter().map(unpaired_shape).collect();
    pair_brackets(&records, &mut shapes);
    pair_ranges(object, &records, &mut shapes);

    let mut sites = Vec::with_capacity(records.len());
    for (record, shape) in records.into_iter().zip(shapes) {
        let Some(mut shape) = shape else { continue };
        if record.text.is_none() {
            shape = Shape::Broken("its name was separated from it");
        }
        let MarkText { name, note, file, line } = record.text.unwrap_or_default();
        let MarkRecord { place, value, id, .. } = record;
        sites.push(Site { place, shape, name, note, file, line, value, id, origin: "macro" });
    }
    sites
}

/// In Mach-O, the very end of one atom reads as the start of the next. The end of a range belongs with its beginning.
fn keep_ends_in_their_atoms(object: &Object, records: &mut [MarkRecord]) {
    let Some(atoms) = object.file.atoms() else { return };
    let mut beginnings = HashMap::default();
    for record in records {
        let (Some(text), Some(place)) = (&record.text, &mut record.place) else { continue };
        if record.kind == RecordKind::Begin {
            beginnings.insert(text.name.clone(), place.section);
        } else if record.kind == RecordKind::End
            && let Some(section) = beginnings.remove(&text.name)
            && let Some(atom) = object.file.section(section)
            && place.offset == 0
            && atoms.start_of(section).wrapping_add(atom.size) == atoms.start_of(place.section)
        {
            *place = Place { section, offset: atom.size };
        }
    }
}

/// What a record stands for unless a partner is found for it.
fn unpaired_shape<'a>(record: &MarkRecord<'a>) -> Option<Shape<'a>> {
    let shape = match record.kind {
        RecordKind::Point => Shape::Point,
        RecordKind::Instruction => Shape::Instruction,
        RecordKind::VirtualCall => Shape::VirtualCall { callee: record.operand },
        RecordKind::Declaration => Shape::Declaration { unresolved_because: None },
        RecordKind::Lost => match record.place {
            Some(_) => Shape::Broken(losses::reason_for(record.operand)),
            None => Shape::Declaration { unresolved_because: Some(losses::reason_for(record.operand)) },
        },
        RecordKind::Begin | RecordKind::End => {
            Shape::Broken("its beginning and its end do not alternate within one function")
        }
        RecordKind::OpenLoad | RecordKind::OpenStore => {
            Shape::Broken("the optimiser separated the brackets around the access")
        }
        RecordKind::Close | RecordKind::Text => return None,
    };
    Some(shape)
}

/// Gives each record that has no text the text of the `Text` record with its id.
///
/// Ids from different source files can collide after LTO. Then only the text right before a record is surely its own.
fn fill_in_text(records: &mut [MarkRecord]) {
    let unambiguous = unambiguous_text_records(records);
    for index in 0..records.len() {
        let record = &records[index];
        if record.text.is_some() || record.kind == RecordKind::Close {
            continue;
        }
        let source = match records[..index].last() {
            Some(previous) if previous.kind == RecordKind::Text && previous.id == record.id => Some(index - 1),
            _ => unambiguous.get(&record.id).copied(),
        };
        if let Some(source) = source {
            records[index].text = records[source].text.clone();
        }
    }
}

/// For each id whose `Text` records all agree, the index of one of them.
fn unambiguous_text_records(records: &[MarkRecord]) -> HashMap<u32, usize> {
    let mut first_by_id = HashMap::default();
    let mut ambiguous_ids = Vec::new();
    for (index, record) in records.iter().enumerate() {
        if record.kind == RecordKind::Text {
            let first = *first_by_id.entry(record.id).or_insert(index);
            if records[first].text != record.text {
                ambiguous_ids.push(record.id);
            }
        }
    }
    for id in ambiguous_ids {
        first_by_id.remove(&id);
    }
    first_by_id
}

/// Pairs each closing bracket with the nearest opening one before it that has the same id.
fn pair_brackets<'a>(records: &[MarkRecord<'a>], shapes: &mut Shapes<'a>) {
    let mut unclosed = HashMap::default();
    for (index, record) in records.iter().enumerate() {
        let Some(place) = record.place else { continue };
        let key = (place.section, record.id);
        if matches!(record.kind, RecordKind::OpenLoad | RecordKind::OpenStore) {
            unclosed.insert(key, index);
        } else if record.kind == RecordKind::Close
            && let Some(opening_index) = unclosed.remove(&key)
        {
            let opening = &records[opening_index];
            shapes[opening_index] = Some(Shape::Access {
                stores: opening.kind == RecordKind::OpenStore,
                end: place.offset,
                pointer: opening.operand,
                unoptimised: opening.unoptimised,
            });
        }
    }
}

/// What a beginning and an end must share to make a range.
#[derive(PartialEq, Eq, Hash)]
struct RangeKey<'r> {
    section: SectionIndex,
    /// The offset of the function, if a symbol covers the place.
    function: Option<u64>,
    name: &'r [u8],
}

impl<'r> RangeKey<'r> {
    fn at(object: &Object, place: Place, name: &'r [u8]) -> RangeKey<'r> {
        let function = object.outline(place.section).function_at(place.offset);
        RangeKey { section: place.section, function: function.map(|function| function.offset), name }
    }
}

fn pair_ranges(object: &Object, records: &[MarkRecord], shapes: &mut Shapes) {
    let mut groups: HashMap<RangeKey, Vec<usize>> = HashMap::default();
    for (index, record) in records.iter().enumerate() {
        if !matches!(record.kind, RecordKind::Begin | RecordKind::End) {
            continue;
        }
        let is_end = record.kind == RecordKind::End;
        if let Some(place) = record.place
            && let Some(text) = &record.text
        {
            let mut key = RangeKey::at(object, place, &text.name);
            // An end after a function's last instruction has the offset of the next function.
            if is_end && place.offset > 0 && key.function == Some(place.offset) && !groups.contains_key(&key) {
                key = RangeKey::at(object, Place { offset: place.offset - 1, ..place }, &text.name);
            }
            groups.entry(key).or_default().push(index);
        } else if is_end {
            // The beginning speaks for the range.
            shapes[index] = None;
        }
    }
    for group in groups.values() {
        pair_within_group(records, group, shapes);
    }
}

/// `group` holds the indices of one name's beginnings and ends in one function, in the order of the code.
fn pair_within_group(records: &[MarkRecord], group: &[usize], shapes: &mut Shapes) {
    let (pairs, left_over) = group.as_chunks::<2>();
    let alternates = left_over.is_empty()
        && pairs
            .iter()
            .all(|&[begin, end]| records[begin].kind == RecordKind::Begin && records[end].kind == RecordKind::End);
    if alternates {
        for &[begin, end] in pairs {
            shapes[begin] = records[end].place.map(|end| Shape::Range { end: end.offset });
            shapes[end] = None;
        }
    } else if group.iter().any(|&index| records[index].kind == RecordKind::Begin) {
        // The beginnings report the fault, and the ends need not repeat it.
        for &index in group {
            if records[index].kind == RecordKind::End {
                shapes[index] = None;
            }
        }
    }
}
