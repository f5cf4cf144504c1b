//! Names for people: demangled, and safe to print. A name comes from a file, so it may hold any bytes.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::sync::OnceLock;

use cpp_demangle::DemangleOptions;
use elsa::sync::FrozenMap;
use foldhash::HashMap;

use crate::map::{Document, Text, readable};

/// Escapes what a terminal would act on: control characters, and those that reverse the direction of text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_plain_ascii = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(is_active) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_active(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe.into()
}

fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A C++ or Rust symbol as its source spells it. Other names stay as they are.
pub fn demangled(symbol: &[u8]) -> Cow<'_, str> {
    demangle(symbol, DemangleOptions::new()).map_or_else(|| readable(symbol), Cow::Owned)
}

/// Like [`demangled`], but without parameters or a return type.
pub fn demangled_path(symbol: &[u8]) -> Cow<'_, str> {
    demangle(symbol, DemangleOptions::new().no_params().no_return_type()).map_or_else(|| readable(symbol), Cow::Owned)
}

fn demangle(symbol: &[u8], options: DemangleOptions) -> Option<String> {
    let text = str::from_utf8(symbol).ok().filter(|text| text.starts_with("_Z") || text.starts_with("_R"))?;
    let mut name = Bounded(String::with_capacity(2 * text.len()));
    // Rust's older scheme is a subset of C++'s, told apart by the hash at its end.
    let may_be_rust = text.starts_with("_R") || text.contains("17h");
    if may_be_rust && let Ok(rust) = rustc_demangle::try_demangle(text) {
        write!(name, "{rust:#}").ok()?;
    } else {
        cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options).ok()?;
    }
    Some(name.0)
}

/// Back-references let a short symbol spell a name of any length.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LONGEST: usize = 16 << 10;
        self.0.push_str(text);
        if self.0.len() <= LONGEST { Ok(()) } else { Err(fmt::Error) }
    }
}

fn spelling(symbol: &[u8], demangles: bool) -> Cow<'_, str> {
    match if demangles { demangled(symbol) } else { readable(symbol) } {
        Cow::Borrowed(text) => printable(text),
        Cow::Owned(text) => printable(&text).into_owned().into(),
    }
}

/// Spells symbols for people. Demangling one costs as much as printing a hundred instructions, so each is done once,
/// for all threads.
pub struct Demangler<'a> {
    is_on: bool,
    /// By where the symbol is in memory, which spares hashing its bytes.
    known: FrozenMap<(usize, usize), Box<str>>,
    symbols: PhantomData<&'a [u8]>,
}

impl<'a> Demangler<'a> {
    pub fn new(is_on: bool) -> Demangler<'a> {
        Demangler { is_on, known: FrozenMap::new(), symbols: PhantomData }
    }

    /// The result is [`printable`].
    pub fn spell<'s>(&'s self, symbol: &'a [u8]) -> Cow<'s, str>
    where
        'a: 's,
    {
        if !self.is_on || !symbol.starts_with(b"_") {
            return spelling(symbol, false);
        }
        let key = (symbol.as_ptr().addr(), symbol.len());
        self.known.get(&key).unwrap_or_else(|| self.known.insert(key, spelling(symbol, true).into())).into()
    }
}

/// The symbol names of a map.
pub struct Names<'a> {
    map: &'a Document<'a>,
    demangler: Demangler<'a>,
    /// Where each name is in `of_functions`.
    positions: HashMap<Text, u32>,
    /// The spelling of each function's name. Empty unless [`Names::expect_many`] was called.
    of_functions: Vec<OnceLock<Cow<'a, str>>>,
}

impl<'a> Names<'a> {
    pub fn new(map: &'a Document<'a>, demangles: bool) -> Names<'a> {
        Names { map, demangler: Demangler::new(demangles), positions: HashMap::default(), of_functions: Vec::new() }
    }

    /// Gives each function's name a place of its own, where it is found with no lock and without being read again.
    pub fn expect_many(&mut self) {
        self.positions = self.map.functions.iter().map(|function| function.name).zip(0..).collect();
        self.of_functions = vec![OnceLock::new(); self.map.functions.len()];
    }

    pub fn get(&self, name: Text) -> Cow<'_, str> {
        match self.positions.get(&name).map(|position| &self.of_functions[*position as usize]) {
            Some(place) => Cow::Borrowed(place.get_or_init(|| spelling(self.map.bytes(name), self.demangler.is_on))),
            None => self.demangler.spell(self.map.bytes(name)),
        }
    }
}

/// A distance from a name: `+0x10`, `-0x4`, or nothing.
pub struct Addend(pub i64);

impl fmt::Display for Addend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            0 => Ok(()),
            1.. => write!(formatter, "+{:#x}", self.0),
            _ => write!(formatter, "-{:#x}", self.0.unsigned_abs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_is_demangled() {
        assert_eq!(demangled(b"_ZN2ns4workEi"), "ns::work(int)");
        assert_eq!(demangled_path(b"_ZN2ns4workEi"), "ns::work");
        assert_eq!(demangled(b"_ZN3app4main17h0123456789abcdefE"), "app::main");
        assert_eq!(demangled(b"_RNvCs1234_3app4main"), "app::main");
        assert_eq!(demangled(b"i"), "i");
        assert_eq!(demangled(b"_Z\xff"), "_Z\\xff");
    }

    #[test]
    fn nothing_printable_moves_the_cursor() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }
}
