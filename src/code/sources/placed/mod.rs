//! The inputs of a link that has just ended.

mod references;
mod source;
mod unplaced;

pub use self::source::{LinkContext, PlacedSource};
pub use self::unplaced::UnplacedPointers;
