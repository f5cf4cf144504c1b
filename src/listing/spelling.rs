//! Names and strings as a listing spells them.

use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::source::Name;
use crate::map::readable;
use crate::query::names::{demangled, printable};

/// Demangling a name costs as much as printing a hundred instructions, so the threads share what they have done.
pub struct Spellings {
    demangles: bool,
    /// By where the name is in memory.
    shards: Vec<Mutex<HashMap<usize, Box<str>>>>,
}

impl Spellings {
    pub fn new(demangles: bool) -> Spellings {
        Spellings { demangles, shards: (0..251).map(|_| Mutex::default()).collect() }
    }

    pub fn write(&self, name: Name, text: &mut String) {
        match name {
            Name::Symbol(symbol) => self.write_symbol(symbol, text),
            Name::Plt(symbol) => {
                self.write_symbol(symbol, text);
                text.push_str("@plt");
            }
            Name::Unnamed(address) => _ = write!(text, "sub_{:x}", address.0),
        }
    }

    fn write_symbol(&self, symbol: &[u8], text: &mut String) {
        if !self.demangles || !symbol.starts_with(b"_") {
            return text.push_str(&printable(&readable(symbol)));
        }
        let key = symbol.as_ptr().addr();
        let mut shard = self.shards[key % self.shards.len()].lock().unwrap_or_else(PoisonError::into_inner);
        text.push_str(shard.entry(key).or_insert_with(|| printable(&demangled(symbol)).into()));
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

/// Appends the string at the start of `bytes` in quotes, if they look like one.
pub fn write_string(bytes: &[u8], text: &mut String) {
    const SHORTEST: usize = 2;
    const LONGEST: usize = 60;
    let window = &bytes[..bytes.len().min(LONGEST)];
    let end = memchr::memchr(0, window);
    let Some(chunk) = window[..end.unwrap_or(window.len())].utf8_chunks().next() else { return };
    let string = chunk.valid();
    // The window may end inside a character.
    let is_whole = end.map_or(string.len() + 4 > LONGEST, |end| string.len() == end);
    let is_text = |character: char| !character.is_control() || "\t\n\r\x1b".contains(character);
    if is_whole && string.len() >= SHORTEST && string.chars().all(is_text) {
        let _ = write!(text, "{string:?}{}", if end.is_some() { "" } else { "..." });
    }
}
