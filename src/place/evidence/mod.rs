//! The kinds of evidence. Each one only offers slots, and places nothing.
//!
//! To add a kind, implement [`Evidence`] in a file of this folder, and list it in [`Sources::new`].

mod folds;
mod neighbours;
mod offer;
mod open_sections;
mod references;
mod rows;
mod search;
mod symbols;
mod tiling;

use self::folds::Folds;
use self::neighbours::Neighbours;
pub(super) use self::offer::{Claim, Evidence, Offer, SizeClaim, Slot, SlotIndex, Witness};
use self::references::References;
use self::rows::Rows;
use self::search::Search;
use self::symbols::Symbols;
use self::tiling::Tiling;
use super::scope::Scope;
use crate::place::link::Link;

/// Each list runs from the cheapest evidence to the dearest.
pub(super) struct Sources<'l> {
    /// These point at a section by its name, or by bytes that are its own.
    pub direct: Vec<Box<dyn Evidence + 'l>>,
    /// These reason from what is left over, so they come after everything else has been tried.
    pub by_elimination: Vec<Box<dyn Evidence + 'l>>,
}

impl<'l> Sources<'l> {
    pub fn new(link: &'l Link<'l>, scope: &'l Scope<'l>) -> Sources<'l> {
        Sources {
            direct: vec![
                Box::new(Symbols::new(link)),
                Box::new(References::new(link)),
                Box::new(Rows::new(link)),
                Box::new(Folds::new(link)),
                Box::new(Neighbours::new(link)),
                Box::new(Search::new(link, scope)),
            ],
            by_elimination: vec![Box::new(Tiling::new(link))],
        }
    }
}
