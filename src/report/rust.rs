//! A Rust backtrace under `RUST_BACKTRACE=full`, which has return addresses. The short form has none.
//!
//! ```text
//!   15:     0x56171ff2bada - app::main::h086b0cfd890a8ea9
//! ```

use super::words::{first_word, is_decimal, prefixed};
use super::{Frame, Symbol};

pub fn read(line: &str) -> Option<Frame<'_>> {
    let (level, rest) = first_word(line);
    if !is_decimal(level.strip_suffix(':')?) {
        return None;
    }
    let (address, rest) = first_word(rest);
    let name = rest.strip_prefix("- ")?;
    let symbol = (name != "<unknown>").then(|| Symbol::from_dwarf(name));
    Some(Frame { symbol, is_return: true, ..Frame::running_at(prefixed(address)?) })
}
