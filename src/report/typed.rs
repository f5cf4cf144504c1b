//! A place as a person or a simulator writes it: `0x1139`, `1139` or `main+0x10`.

use super::words::{hexadecimal, prefixed, split_offset};
use super::{Frame, Symbol};

pub fn address(text: &str) -> Option<Frame<'_>> {
    hexadecimal(text).or_else(|| prefixed(text.strip_suffix([':', ','])?)).map(Frame::running_at)
}

pub fn name_and_offset(text: &str) -> Option<Frame<'_>> {
    let (name, offset) = split_offset(text).filter(|(name, _)| !name.is_empty())?;
    Some(Frame { symbol: Some(Symbol::plus(name, offset)), ..Frame::default() })
}
