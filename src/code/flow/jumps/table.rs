//! Reading a jump table. Nothing in a file marks where one ends.
//!
//! A range check before the jump gives the length. Without one, the table is read for as long as its entries lead to
//! instructions of the function, and is later cut where another table starts. The index may then also be negative, or
//! never less than some number, so that the address which the code computes is not the table's start.

use std::ops::Range;

use crate::arch::{Width, sign_extend};
use crate::code::decode::Disassembly;
use crate::code::sorted::range_over;
use crate::code::sources::{FunctionBounds, Name, are_parts_of_one_function};
use crate::format::Address;

/// A range check that allows more is about something else.
pub const MOST_ENTRIES: u64 = 1 << 16;
/// By how many entries the address that the code computes may miss the table's start.
const MOST_BIAS: u64 = 1 << 10;

/// Entry `n` is at `address + n * stride`, and leads to `base + (entry << shift)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableShape {
    pub address: Address,
    pub stride: u64,
    pub width: Width,
    pub shift: u8,
    pub base: u64,
    pub count: Option<u64>,
}

impl TableShape {
    /// Whether the entries are whole pointers.
    pub fn is_absolute(&self) -> bool {
        self.base == 0 && self.shift == 0 && self.width.size >= 4
    }

    /// For `table[n - 3]`, a compiler may fold the 3 into the address, while the entries still count from the table's
    /// real start. This gives the shape that begins at that start, if the two are a few whole entries apart.
    fn starting_at_its_base(self) -> Option<TableShape> {
        let distance = self.address.0.abs_diff(self.base);
        let bias = distance.checked_div(self.stride).filter(|bias| (1..MOST_BIAS).contains(bias))?;
        let count = match self.count {
            Some(count) if self.address.0 < self.base => Some(count.checked_sub(bias)?),
            Some(count) => Some(count + bias),
            None => None,
        };
        distance.is_multiple_of(self.stride).then_some(TableShape { address: Address(self.base), count, ..self })
    }
}

#[derive(Clone, PartialEq)]
pub struct JumpTable {
    pub shape: TableShape,
    /// Where each entry leads. A hole in an array of labels leads nowhere, and nor does a case that cannot occur.
    pub entries: Vec<Option<Address>>,
    /// What follows the last entry may be another, which leads to a part of the function that has lost its name.
    pub may_go_on: bool,
}

/// What an address is to the function whose table holds it.
#[derive(PartialEq)]
pub enum Landing {
    /// An instruction of the function, or of a part that was split off it.
    Own,
    /// The function's very end, where compilers put the cases that cannot occur.
    End,
    /// The start of another function.
    Entry,
    /// Other code, or bytes of the function that were not decoded.
    Unsure,
    Nowhere,
}

pub fn landing(code: &Disassembly, function: &FunctionBounds, target: Address) -> Landing {
    let source = code.source;
    if function.range.contains(&target) {
        let is_undecoded = || code.region.mapping.is_none() && code.instructions.extent_over(target).is_none();
        return match code.instructions.size_at(target) {
            Some(_) if target == function.range.start => Landing::Entry,
            Some(_) => Landing::Own,
            None if is_undecoded() => Landing::Unsure,
            None => Landing::Nowhere,
        };
    }
    match source.function_at(target) {
        Some(other) if are_parts_of_one_function(&source.text(function.name), &source.text(other.name)) => Landing::Own,
        _ if target == function.range.end => Landing::End,
        Some(other) if other.range.start == target && !matches!(other.name, Name::Unnamed(_)) => Landing::Entry,
        _ if source.memory(target).is_some_and(|memory| memory.is_code) => Landing::Unsure,
        _ => Landing::Nowhere,
    }
}

impl JumpTable {
    /// `None` if the table leads nowhere in the function, as one of function pointers does.
    pub fn read(code: &Disassembly, function: &FunctionBounds, shape: TableShape) -> Option<JumpTable> {
        // If the entries count from an address in data, that address is the table's own start.
        if let Some(from_base) = shape.starting_at_its_base()
            && code.source.memory(from_base.address).is_some_and(|memory| !memory.is_code)
            && let Some(table) = JumpTable::read_as(code, function, from_base)
        {
            return Some(table);
        }
        JumpTable::read_as(code, function, shape)
    }

    fn read_as(code: &Disassembly, function: &FunctionBounds, shape: TableShape) -> Option<JumpTable> {
        let mut table = JumpTable { shape, entries: Vec::new(), may_go_on: false };
        let mut is_own = false;
        // Zeros pass for entries that count from a label, and the next section may hold a great many.
        let end_of_section = code.source.memory(shape.address).map(|memory| shape.address + memory.bytes.len() as u64);
        let mut end = table.end_of_inline_data(code).or(end_of_section);
        for index in 0..shape.count.unwrap_or(MOST_ENTRIES).min(MOST_ENTRIES) {
            let place = shape.address + index.wrapping_mul(shape.stride);
            if end.is_some_and(|end| place + shape.width.size.into() > end) {
                break;
            }
            let Some(target) = table.target_at(code, place) else { break };
            let is_counted = shape.count.is_some();
            // An entry cannot lead into its own table, so a table among the code ends at the nearest of its targets.
            let follows_table = function.range.contains(&shape.address) && target > place;
            table.entries.push(match landing(code, function, target) {
                Landing::Own => {
                    is_own = true;
                    Some(target)
                }
                Landing::Unsure if function.range.contains(&target) && (is_counted || follows_table) => {
                    is_own = true;
                    Some(target)
                }
                Landing::End => None,
                Landing::Entry if is_counted || target == function.range.start && is_own => Some(target),
                // Without symbols, a cold part looks like any other code.
                Landing::Unsure
                    if is_counted || is_own && matches!(function.name, Name::Unnamed(_)) && shape.is_absolute() =>
                {
                    Some(target)
                }
                Landing::Nowhere if shape.is_absolute() && target.0 == 0 => None,
                Landing::Unsure => {
                    let other = code.source.function_at(target);
                    table.may_go_on = !code.source.labels().is_complete
                        && other.is_none_or(|other| matches!(other.name, Name::Unnamed(_)));
                    break;
                }
                _ => break,
            });
            if follows_table {
                end = Some(end.map_or(target, |end| end.min(target)));
            }
        }
        while table.entries.pop_if(|entry| entry.is_none() && shape.is_absolute()).is_some() {}
        is_own.then_some(table)
    }

    /// Where the entries before the table's start lead, which a negative index would choose. That can only be told
    /// where they count from a place that is no part of the function, as i386's count from the GOT. `others` are the
    /// tables of known length, sorted.
    pub fn earlier_targets(
        &self,
        code: &Disassembly,
        function: &FunctionBounds,
        others: &[Range<Address>],
    ) -> Vec<Address> {
        let TableShape { address, stride, base, .. } = self.shape;
        let mut targets = Vec::new();
        if self.is_counted() || self.shape.is_absolute() || base == address.0 || function.range.contains(&Address(base))
        {
            return targets;
        }
        for index in 1..MOST_BIAS {
            let place = address.offset(-(index.wrapping_mul(stride) as i64));
            match self.target_at(code, place) {
                _ if range_over(others, place).is_some() => break,
                Some(target) if landing(code, function, target) == Landing::Own => targets.push(target),
                _ => break,
            }
        }
        targets
    }

    fn end_of_inline_data(&self, code: &Disassembly) -> Option<Address> {
        code.region.mapping.as_ref()?;
        range_over(&code.data, self.shape.address).map(|data| data.end)
    }

    fn target_at(&self, code: &Disassembly, place: Address) -> Option<Address> {
        let TableShape { width, shift, base, .. } = self.shape;
        let mut entry = match code.source.number_at(place, width.size) {
            Some(entry) => entry,
            // An overlay's own table.
            None => code.source.file().number(code.region.code.from(place).bytes, 0, width.size)?,
        };
        if width.signed {
            entry = sign_extend(entry, 8 * u32::from(width.size)) as u64;
        }
        Some(code_address(code, base.wrapping_add(entry.wrapping_shl(shift.into()))))
    }

    /// Whether a range check gives its length.
    pub fn is_counted(&self) -> bool {
        self.shape.count.is_some()
    }

    pub fn range(&self) -> Range<Address> {
        self.shape.address..self.shape.address + self.shape.stride.wrapping_mul(self.entries.len() as u64)
    }

    pub fn targets(&self) -> impl Iterator<Item = Address> {
        self.entries.iter().flatten().copied()
    }

    /// A table may be shorter than its index allows, where the compiler knows that the greatest values cannot occur.
    pub fn limit_to(&mut self, count: u64) {
        if self.entries.len() as u64 >= count {
            self.entries.truncate(count as usize);
            self.shape.count = Some(count);
            self.may_go_on = false;
        }
    }

    /// Cuts a table of unknown length where the next one starts. `others` are sorted by address.
    pub fn end_before(&mut self, others: &[TableShape]) {
        if self.is_counted() {
            return;
        }
        let later = &others[others.partition_point(|other| other.address <= self.shape.address)..];
        // Code may index one array of labels from several starts, so a table with the same base and no length of its
        // own may be this very one.
        if let Some(next) =
            later.iter().find(|other| other.base != self.shape.base || other.count.is_some_and(|count| count > 1))
        {
            let room = next.address.since(self.shape.address) / self.shape.stride;
            self.may_go_on &= room > self.entries.len() as u64;
            self.entries.truncate(room.max(1).try_into().unwrap_or(usize::MAX));
        }
    }
}

/// Where a jump to a computed number lands: it wraps to the CPU's width, and may have a bit for the instruction set.
pub fn code_address(code: &Disassembly, number: u64) -> Address {
    code.source.arch().code_address(wrapped(code, number))
}

pub fn wrapped(code: &Disassembly, number: u64) -> Address {
    let unused_bits = 64 - 8 * u32::from(code.source.file().pointer_size());
    Address(number << unused_bits >> unused_bits)
}
