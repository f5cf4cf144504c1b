//! The labels of a function that a jump through a pointer could lead to.

use foldhash::{HashMap, HashSet};

use super::table::JumpTable;
use crate::code::decode::Disassembly;
use crate::code::sorted::addresses_within;
use crate::code::sources::FunctionBounds;
use crate::format::Address;

/// Sorted. These are the labels that data points to, and those `in_code`, whose address an instruction computes.
pub fn address_taken_labels(
    code: &Disassembly,
    function: &FunctionBounds,
    in_code: &[Address],
    mut tables: Vec<&JumpTable>,
) -> Vec<Address> {
    let in_data = addresses_within(&code.source.labels().in_data, &function.range);
    if in_data.is_empty() && in_code.is_empty() {
        return Vec::new();
    }
    tables.sort_by_key(|table| table.shape.address);
    tables.dedup_by_key(|table| table.shape.address);

    // A `switch` never lets the pointers in its table out, so a label counts only if it has more pointers than those.
    let mut in_switches: HashMap<Address, usize> = HashMap::default();
    for table in tables.iter().filter(|table| table.shape.is_absolute() && table.is_counted()) {
        for target in table.targets() {
            *in_switches.entry(target).or_default() += 1;
        }
    }
    let mut labels = Vec::new();
    for pointers in in_data.chunk_by(|one, next| one == next) {
        if pointers.len() > in_switches.get(&pointers[0]).copied().unwrap_or(0) {
            labels.push(pointers[0]);
        }
    }
    // The base that a table's entries count from is not meant as a target.
    let bases: HashSet<u64> = tables.iter().map(|table| table.shape.base).collect();
    labels.extend(in_code.iter().filter(|label| !bases.contains(&label.0)));

    labels.retain(|label| *label != function.range.start && code.instructions.size_at(*label).is_some());
    labels.sort_unstable();
    labels.dedup();
    labels
}
