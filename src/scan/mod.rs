//! From input objects to marks as (section, offset). Each kind of mark has a file here.

mod globs;
mod labels;
mod losses;
mod pairing;
mod patchable;
mod pcsections;
pub mod records;
mod site;
pub mod spelling;
pub mod unlinked;
pub mod usdt;
mod wanted;

pub use self::globs::Globs;
pub use self::losses::is_routine_loss;
pub use self::site::{Shape, Site};
pub use self::wanted::{Import, Wanted};
