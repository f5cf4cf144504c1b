//! Names and strings as a listing spells them.

use std::borrow::Cow;
use std::fmt::Write;

use crate::code::{Name, Source};
use crate::map::readable;
use crate::query::names::{Demangler, printable};

const SHORTEST_STRING: usize = 2;
const LONGEST_STRING: usize = 60;

pub fn write_name<'a>(demangler: &Demangler<'a>, source: &'a dyn Source, name: Name<'a>, text: &mut String) {
    match source.text(name) {
        Cow::Borrowed(symbol) => text.push_str(&demangler.spell(symbol)),
        Cow::Owned(made_up) => text.push_str(&printable(&readable(&made_up))),
    }
    if matches!(name, Name::Stub(_)) {
        text.push_str("@plt");
    }
}

/// `.L{number}`, written out because one instruction in five needs it, and `fmt` is slow.
pub fn write_label(number: usize, text: &mut String) {
    match number / 10 {
        0 => text.push_str(".L"),
        tens => write_label(tens, text),
    }
    text.push(char::from(b'0' + (number % 10) as u8));
}

/// Appends the string at the start of `bytes` in quotes, and tells whether they look like one.
pub fn write_string(bytes: &[u8], text: &mut String) -> bool {
    let window = &bytes[..bytes.len().min(LONGEST_STRING)];
    let end = memchr::memchr(0, window);
    let Some(chunk) = window[..end.unwrap_or(window.len())].utf8_chunks().next() else { return false };
    let string = chunk.valid();
    // The window may end inside a character.
    let is_whole = end.map_or(string.len() + 4 > LONGEST_STRING, |end| string.len() == end);
    let is_text = string.chars().all(|character| !character.is_control() || "\t\n\r\x1b".contains(character));
    if !is_whole || !is_text || string.len() < SHORTEST_STRING {
        return false;
    }
    let _ = write!(text, "{string:?}{}", if end.is_some() { "" } else { "..." });
    true
}
