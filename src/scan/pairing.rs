//! From records to marks. Some marks are made of several records, and the optimiser may copy, reorder or separate
//! them, so each is matched by its position, and one without a clear partner is reported rather than guessed.

use foldhash::HashMap;

use super::records::{Kind, Record, Words};
use super::{Object, Shape, Site};

pub(super) fn sites<'a>(object: &Object<'a>, mut records: Vec<Record<'a>>) -> Vec<Site<'a>> {
    lend_text(&mut records);
    records.retain(|record| record.kind != Kind::Text);
    records.sort_by_key(|record| record.place);
    let mut shapes: Vec<Option<Shape>> = records.iter().map(alone).collect();
    pair_brackets(&records, &mut shapes);
    pair_ranges(object, &records, &mut shapes);
    let site = |(record, shape): (Record<'a>, Option<Shape<'a>>)| {
        let shape = if record.words.is_some() {
            shape?
        } else {
            shape.and(Some(Shape::Broken("its name was separated from it")))?
        };
        let Words { name, note, file, line } = record.words.unwrap_or_default();
        Some(Site {
            place: record.place,
            shape,
            name,
            note,
            file,
            line,
            value: record.value,
            id: record.id,
            origin: "macro",
        })
    };
    records.into_iter().zip(shapes).filter_map(site).collect()
}

/// The shape of a record that finds no partner; none for one that is no mark of its own.
fn alone<'a>(record: &Record<'a>) -> Option<Shape<'a>> {
    Some(match record.kind {
        Kind::Point => Shape::Point,
        Kind::Instruction => Shape::Instruction,
        Kind::VirtualCall => Shape::VirtualCall { callee: record.operand },
        Kind::Declaration => Shape::Declaration,
        Kind::Begin | Kind::End => Shape::Broken("its beginning and its end do not alternate within one function"),
        Kind::OpenLoad | Kind::OpenStore => Shape::Broken("the optimiser separated the brackets around the access"),
        Kind::Close | Kind::Text => return None,
    })
}

/// Ids from different sources can collide after LTO. Then only the text right before a record is surely its own.
fn lend_text(records: &mut [Record]) {
    let mut lenders: HashMap<u32, Option<usize>> = HashMap::default();
    for (index, record) in records.iter().enumerate().filter(|(_, record)| record.kind == Kind::Text) {
        let agreed = lenders.entry(record.id).or_insert(Some(index));
        *agreed = agreed.filter(|first| records[*first].words == record.words);
    }
    for index in 0..records.len() {
        let id = records[index].id;
        if records[index].words.is_none() && records[index].kind != Kind::Close {
            let adjacent =
                index.checked_sub(1).filter(|before| (records[*before].kind, records[*before].id) == (Kind::Text, id));
            let lender = adjacent.or_else(|| *lenders.get(&id)?);
            records[index].words = lender.and_then(|lender| records[lender].words.clone());
        }
    }
}

fn pair_brackets<'a>(records: &[Record<'a>], shapes: &mut [Option<Shape<'a>>]) {
    let mut open = HashMap::default();
    for (index, record) in records.iter().enumerate() {
        let Some(place) = record.place else { continue };
        if matches!(record.kind, Kind::OpenLoad | Kind::OpenStore) {
            open.insert((place.section, record.id), index);
        } else if let Some(index) =
            (record.kind == Kind::Close).then(|| open.remove(&(place.section, record.id))).flatten()
        {
            let Record { kind, operand: pointer, unoptimised, .. } = records[index];
            shapes[index] =
                Some(Shape::Access { stores: kind == Kind::OpenStore, end: place.offset, pointer, unoptimised });
        }
    }
}

fn pair_ranges(object: &Object, records: &[Record], shapes: &mut [Option<Shape>]) {
    let mut ranges: HashMap<_, Vec<usize>> = HashMap::default();
    for (index, record) in
        records.iter().enumerate().filter(|(_, record)| matches!(record.kind, Kind::Begin | Kind::End))
    {
        let (Some(place), Some(words)) = (record.place, &record.words) else {
            shapes[index] = shapes[index].filter(|_| record.kind == Kind::Begin);
            continue;
        };
        let outline = object.outline(place.section);
        // An end at the very start of a function closes the function before.
        let closes_previous = record.kind == Kind::End && place.offset > 0 && {
            let here = outline.function_at(place.offset).map(|function| function.offset);
            !ranges.contains_key(&(place.section, here, &words.name)) && here == Some(place.offset)
        };
        let function = outline.function_at(place.offset - u64::from(closes_previous)).map(|function| function.offset);
        ranges.entry((place.section, function, &words.name)).or_default().push(index);
    }
    for indices in ranges.values() {
        let is_pair = |pair: &[usize]| pair.iter().map(|index| records[*index].kind).eq([Kind::Begin, Kind::End]);
        if indices.chunks(2).all(is_pair) {
            for pair in indices.chunks(2) {
                shapes[pair[0]] = records[pair[1]].place.map(|end| Shape::Range { end: end.offset });
                shapes[pair[1]] = None;
            }
        } else if indices.iter().any(|index| records[*index].kind == Kind::Begin) {
            indices.iter().filter(|index| records[**index].kind == Kind::End).for_each(|index| shapes[*index] = None);
        }
    }
}
