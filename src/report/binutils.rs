//! nm and objdump, from GNU or LLVM.
//!
//! ```text
//! 0000000000001139 T main
//! 0000000000001139 000000000000000b T main      nm -S
//! 0000000000001139 <main>:
//!     1139:<TAB>55<TAB>push %rbp                LLVM has spaces after the colon, and a tab later
//!     1139:  push %rbp                          after a terminal turned the tabs into spaces
//! ```

use super::words::{first_word, hexadecimal, printed_digits};
use super::{Frame, Number};
use crate::format::Address;

pub fn read(line: &str) -> Option<Frame<'_>> {
    instruction(line).or_else(|| symbol(line)).map(|address| Frame::at(Number::Listed(Address(address))))
}

fn instruction(line: &str) -> Option<u64> {
    let (address, rest) = line.split_once(':')?;
    let is_set_apart = rest.starts_with("  ") || rest.starts_with([' ', '\t']) && rest.contains('\t');
    let is_word = address.starts_with(|first: char| first.is_ascii_uppercase());
    // perf pads the address after the name of an event, which may be `cafe`.
    let is_sample =
        rest.starts_with("  ") && printed_digits(first_word(rest.trim_start()).0).is_some_and(|n| n >> 32 > 0);
    if is_set_apart && !is_word && !is_sample { hexadecimal(address) } else { None }
}

fn symbol(line: &str) -> Option<u64> {
    let (address, mut rest) = first_word(line);
    if !matches!(address.len(), 8 | 16) {
        return None;
    }
    let number = printed_digits(address)?;
    if rest.starts_with('<') && rest.ends_with(">:") {
        return Some(number);
    }
    let (size, after_size) = first_word(rest);
    if size.len() == address.len() && printed_digits(size).is_some() {
        rest = after_size;
    }
    let (kind, name) = first_word(rest);
    (matches!(kind.as_bytes(), [letter] if letter.is_ascii_alphabetic()) && !name.is_empty()).then_some(number)
}
