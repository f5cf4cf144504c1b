//! Where each function may return to. A set that lacks an address makes a check kill a correct program, so whatever is
//! in doubt goes in.
//!
//! A function returns to the instruction after each call of it. If `hop` ends in a jump to `leaf`, then `leaf` also
//! returns wherever `hop` would have. So each function has *donors*, which hand control to it without a call: by a tail
//! call, from a hot part to a cold one, or by falling into it. Its return addresses are those of the direct calls of
//! itself and of all the functions that reach it through donors.
//!
//! Nothing says where a pointer or a stub leads, so all the functions that one may lead to share one more set. It has
//! the return addresses of the calls through those, and of the functions that jump through one.
//!
//! ```text
//! shapes     what each function's instructions do, where the tables do not say
//! pointers   which code a pointer may lead to, and which addresses may be planted as return addresses
//! graph      the calls and the donors, and from them the sets
//! groups     numbers the functions so that a set is a few ranges
//! ```

mod graph;
mod groups;
mod pointers;
mod shapes;

use anyhow::{Result, bail};

pub use self::graph::CallGraph;
use crate::format::Image;
use crate::map::{Document, Tables};

/// The tables from which the sets are worked out.
pub const INGREDIENTS: Tables = Tables(Tables::CALLS.0 | Tables::BLOCKS.0 | Tables::FIXUPS.0);

/// The tables to make for a link that asks for `wanted`.
pub fn with_ingredients(wanted: Tables) -> Tables {
    if wanted.has(Tables::RETURNS) { Tables(wanted.0 | INGREDIENTS.0) } else { wanted }
}

/// Gives `map` its sets, and takes out the ingredients that are not among its `tables`.
pub fn add_to(map: &mut Document, image: &Image) -> Result<()> {
    map.returns = CallGraph::of(map, image)?.sets.encode(&map.code)?.into();
    if !map.tables.has(Tables::CALLS) {
        map.calls = Default::default();
    }
    if !map.tables.has(Tables::BLOCKS) {
        map.blocks = Default::default();
        map.successors = Default::default();
        map.open_blocks = Default::default();
        map.landing_pads = Default::default();
    }
    if !map.tables.has(Tables::FIXUPS) {
        map.fixups = Default::default();
    }
    if !map.tables.has(Tables::BLOCKS) || !map.tables.has(Tables::FIXUPS) {
        map.pieces = Default::default();
        map.shuffling = None;
    }
    Ok(())
}

fn require_covered(map: &Document) -> Result<()> {
    if let Some(span) = map.uncovered.first() {
        let reason = map.string(span.text);
        bail!("the code at {} is not covered, so its calls and the return sets are unknown: {reason}", span.address);
    }
    Ok(())
}

/// The place among the map's functions of the one that holds `address`. Of folded ones, the last stands for all.
fn function_at(map: &Document, address: crate::format::Address) -> Option<usize> {
    let index = map.functions.partition_point(|function| function.address <= address).checked_sub(1)?;
    let function = &map.functions[index];
    (address.since(function.address) < function.size.max(1)).then_some(index)
}
