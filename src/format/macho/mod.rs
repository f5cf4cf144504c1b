//! macOS: Mach-O objects, programs and libraries. Only 64-bit ones are read.

mod atoms;
mod fat;
mod headers;
mod reservation;
mod seal;

pub use self::atoms::Atoms;
pub use self::fat::slice_for;
pub(super) use self::headers::{heading, read};
pub(super) use self::reservation::reservation;
pub(super) use self::seal::seal;

pub(super) const RECORDS_SECTION: &[u8] = b"__ldmark";
pub(super) const TABLE_SECTION: &str = "__ldmark_table";

pub(super) fn holds_stubs(section_name: &[u8]) -> bool {
    matches!(section_name, b"__stubs" | b"__auth_stubs" | b"__stub_helper" | b"__objc_stubs" | b"__delay_stubs")
}

pub(super) fn is_got(section_name: &[u8]) -> bool {
    matches!(section_name, b"__got" | b"__auth_got" | b"__la_symbol_ptr" | b"__nl_symbol_ptr")
}
