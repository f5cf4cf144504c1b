//! A place as a person or a simulator writes it: `0x1139`, `1139`, `main+0x10`, or `main+16` as gdb has it.

use super::words::{hexadecimal, prefixed};
use super::{Frame, Symbol};

pub fn address(text: &str) -> Option<Frame<'_>> {
    hexadecimal(text).or_else(|| prefixed(text.strip_suffix([':', ','])?)).map(Frame::running_at)
}

pub fn name_and_offset(text: &str) -> Option<Frame<'_>> {
    let (name, offset) = text.rsplit_once('+').filter(|(name, _)| !name.is_empty())?;
    let offset = prefixed(offset).or_else(|| offset.parse().ok())?;
    Some(Frame { symbol: Some(Symbol::plus(name, offset)), ..Frame::default() })
}
