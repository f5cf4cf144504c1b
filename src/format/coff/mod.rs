//! Windows: COFF objects, and the PE programs and libraries that are linked from them. Only 64-bit ones are read.

mod directives;
mod headers;
mod reservation;
mod seal;

pub use self::directives::directives;
pub(super) use self::headers::{Relocations, heading, read};
pub(super) use self::reservation::reservation;
pub(super) use self::seal::seal;

pub(super) const RECORDS_SECTION: &[u8] = b".ldmark";
/// Compilers give a weak definition a second name, which nobody wrote. It stays when the definition loses.
pub const SECOND_NAME_PREFIX: &[u8] = b".weak.";
/// A PE file keeps only eight bytes of a section's name.
pub(super) const TABLE_SECTION: &str = ".ldmtab";

/// What follows a `$` only decides the order within the output section.
fn stem(section_name: &[u8]) -> &[u8] {
    section_name.split(|byte| *byte == b'$').next().unwrap_or_default()
}

/// Linkers know these by name, and sort or rebuild what they hold.
fn is_rebuilt(section_name: &[u8]) -> bool {
    matches!(stem(section_name), b".pdata" | b".idata" | b".didat" | b".edata" | b".rsrc" | b".sxdata" | b".gfids")
}
