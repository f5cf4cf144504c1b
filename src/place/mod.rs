//! Where did this input section go?
//!
//! A mark is an offset in a section of an object, so its address is known once its section's is. No linker tells that
//! cheaply, and none tells it unambiguously. It has to be proven from the output.
//!
//! # An example
//!
//! Two files each have a marked `static int helper(int)`, with the same bytes. `main` calls the one in `a.o`. Nothing
//! calls the one in `b.o`, and the link has `--gc-sections`. The output's symbols are:
//!
//! ```text
//! 0x1130 helper
//! 0x1140 main
//! ```
//!
//! 1. Each symbol is a *slot*, which each definition of that name claims. Only `a.o:(.text.main)` claims 0x1140, and
//!    the bytes there are its bytes, apart from the relocated fields. So it is placed.
//! 2. Both helpers claim 0x1130, and both fit. They are *rivals* for the slot, and *twins* by their bytes.
//! 3. `main` has a relocation against its own object's `helper`. In the output, that call leads to 0x1130, so
//!    `a.o:(.text.helper)` is placed there.
//! 4. The other helper is not yet known to be gone: it could have been folded into the first, or kept with no symbol.
//!    But no placed code refers to it, the linker was not folding, and its bytes are in no part of the output that is
//!    still unclaimed. So it is discarded.
//!
//! Had `main` called `helper` in a way that cannot be read back, both marks would have stayed open. The caller then
//! gets a [`Question`], which says what evidence could settle it, and comes back with that.
//!
//! # The method
//!
//! | Step | Where |
//! |---|---|
//! | While the linker runs, choose which inputs to index | `scope` |
//! | Work out what this link guarantees | `guarantees` |
//! | Each kind of evidence offers slots, with the sections that could own them | `evidence` |
//! | Each claim is held against the output's bytes: it fits, it does not, or we cannot tell | `compare` |
//! | A slot with one candidate left places it, which lets the evidence offer more | `solver` |
//! | The result is audited, and only then is anything called discarded | `verdict` |

mod compare;
mod evidence;
mod facts;
mod gaps;
mod guarantees;
mod link;
mod linker_map;
mod location;
mod placement;
mod question;
mod refusal;
mod scope;
mod solver;
#[cfg(test)]
mod tests;
mod verdict;

use anyhow::Result;

pub use self::compare::{Field, read_fields};
use self::evidence::Sources;
pub use self::facts::{Extent, Facts, Folding, Goal};
use self::link::Link;
pub use self::link::SecondLink;
pub use self::linker_map::{Fold, LinkerMap, Maker, Row};
pub use self::location::Location;
pub use self::placement::{Fate, Gap, GapKind, Placement};
pub use self::question::{Question, Remedy};
pub use self::refusal::Refusal;
pub use self::scope::Scope;
use crate::format::{Binding, Image};
use crate::inputs::{Index, NameId};

/// Works out what `goal` asks for about the link that made `image`. The map of a `second` link needs a whole index.
pub fn place(
    scope: &Scope,
    image: &Image,
    second: Option<&SecondLink>,
    facts: &Facts,
    goal: &Goal,
) -> Result<Placement> {
    let index = &scope.index;
    if image.lacks_section_headers() {
        let mut placement = Placement::new(index);
        for id in &goal.marked {
            placement.refuse(*id, Refusal::NoSectionHeaders);
        }
        return Ok(placement);
    }
    let mut link = Link::new(index, image, second, facts, goal);
    let placement = prove(&link, scope)?;
    // A symbol that contradicts the linker's own word, or the bytes, may have been set by an option that we did not see.
    let distrusted = if link.map.is_some() { global_names_of_refused(index, &placement) } else { Vec::new() };
    if distrusted.is_empty() {
        return Ok(placement);
    }
    link.distrust(distrusted);
    prove(&link, scope)
}

fn prove(link: &Link, scope: &Scope) -> Result<Placement> {
    let mut sources = Sources::new(link, scope);
    let solution = solver::solve(link, &mut sources)?;
    verdict::judge(link, scope, solution)
}

fn global_names_of_refused(index: &Index, placement: &Placement) -> Vec<NameId> {
    let mut names = Vec::new();
    for id in index.sections() {
        if let Fate::Refused(refusal) = placement.fate(id)
            && !refusal.is_inherent()
        {
            let globals = index.names_in(id).filter(|(_, symbol)| symbol.binding != Binding::Local);
            names.extend(globals.map(|(name, _)| name));
        }
    }
    names
}
