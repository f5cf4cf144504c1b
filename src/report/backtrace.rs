//! glibc's `backtrace_symbols`, which puts a space before the bracket, and `backtrace_symbols_fd`, which does not.
//!
//! ```text
//! ./app(+0x3727)[0x55c28596d727]        the address less the load bias
//! ./app(main+0x34)[0x55c28596d809]      an exported function
//! ./app() [0x401313]                    a file whose load bias is 0
//! ./app[0x401313]
//! [0x401fb3]                            a static program
//! ```

use super::words::{prefixed, split_offset};
use super::{Frame, ModuleName, Number, Symbol};
use crate::format::Address;

pub fn read(line: &str) -> Option<Frame<'_>> {
    let (before, address) = line.strip_suffix(']')?.rsplit_once('[')?;
    let address = prefixed(address)?;
    let mut frame = Frame { is_return: true, ..Frame::running_at(address) };
    if before.is_empty() {
        return Some(frame);
    }
    let Some((path, place)) = before.trim_end().strip_suffix(')').and_then(|text| text.rsplit_once('(')) else {
        // With a space before the bracket, this is some other text that ends with a number.
        frame.module = Some(ModuleName::File(before));
        frame.number = Some(Number::LinkTime(Address(address)));
        return (!before.ends_with(' ')).then_some(frame);
    };
    frame.module = Some(ModuleName::File(path));
    if place.is_empty() {
        frame.number = Some(Number::LinkTime(Address(address)));
        return Some(frame);
    }
    match split_offset(place)? {
        ("", offset) => frame.number = Some(Number::LinkTime(Address(offset))),
        (name, offset) => frame.symbol = Some(Symbol::plus(name, offset)),
    }
    Some(frame)
}
