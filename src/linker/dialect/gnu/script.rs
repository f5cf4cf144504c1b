//! The files that a linker script names, and the symbols that it sets. Everything else in it is passed over.
//!
//! ```text
//! SEARCH_DIR(lib)  INCLUDE common.ld
//! GROUP ( /lib/libc.so.6 libc_nonshared.a AS_NEEDED ( -lm ) )
//! SECTIONS { .boot : { start.o(.text) } }
//! ```

use crate::inputs::Inputs;
use crate::linker::arguments::Arguments;

#[derive(Debug, PartialEq)]
pub enum Directive<'a> {
    Input(&'a [u8]),
    /// Named in a section description, which makes GNU ld load it.
    Mentioned(&'a [u8]),
    Include(&'a [u8]),
    SearchFolder(&'a [u8]),
    /// A symbol that the script sets, over any object's definition.
    Assigned(&'a [u8]),
    /// A symbol that the script sets if no object defines it.
    Provided(&'a [u8]),
    /// A word in an expression whose value is stored or assigned. It may be a symbol.
    Operand(&'a [u8]),
    /// The symbol at which the program starts.
    Entry(&'a [u8]),
    /// `SECTIONS`
    Layout,
    /// `MEMORY`
    Regions,
}

/// What the link's scripts and `--defsym` options do, besides naming files.
#[derive(Default)]
pub(super) struct Effects {
    pub has_layout: bool,
    pub has_regions: bool,
    pub assigned: Vec<Vec<u8>>,
    pub provided: Vec<Vec<u8>>,
    pub operands: Vec<Vec<u8>>,
    pub entry: Option<Vec<u8>>,
}

impl Effects {
    pub fn of(arguments: &Arguments, inputs: &Inputs) -> Effects {
        let assignments = arguments.items.iter().filter(|item| item.key == "defsym").map(|item| item.bytes());
        let mut effects = Effects::default();
        for directive in assignments.chain(inputs.texts.iter().copied()).flat_map(directives) {
            match directive {
                Directive::Layout => effects.has_layout = true,
                Directive::Regions => effects.has_regions = true,
                Directive::Assigned(name) => effects.assigned.push(name.to_vec()),
                Directive::Provided(name) => effects.provided.push(name.to_vec()),
                Directive::Operand(word) => effects.operands.push(word.to_vec()),
                Directive::Entry(name) => effects.entry = Some(name.to_vec()),
                _ => {}
            }
        }
        effects
    }
}

pub fn directives(text: &[u8]) -> Vec<Directive<'_>> {
    let tokens = tokens(text);
    let token_at = |index: Option<usize>| tokens.get(index?).copied();
    let mut directives = Vec::new();
    let mut input_depth = 0;
    for (index, &token) in tokens.iter().enumerate() {
        let next = token_at(Some(index + 1)).unwrap_or_default();
        let argument = token_at(Some(index + 2)).unwrap_or_default();
        // `PROVIDE(name = ...)` sets a symbol only if no object defines it.
        let is_provided = token_at(index.checked_sub(2)).is_some_and(|earlier| earlier.starts_with(b"PROVIDE"));
        let is_included = token_at(index.checked_sub(1)) == Some(b"INCLUDE");
        match token {
            b"INPUT" | b"GROUP" | b"STARTUP" | b"AS_NEEDED" if next == b"(" => input_depth += 1,
            b")" if input_depth > 0 => input_depth -= 1,
            b"(" | b"," => {}
            _ if input_depth > 0 => directives.push(Directive::Input(token)),
            b"INCLUDE" => directives.push(Directive::Include(next)),
            b"SEARCH_DIR" => directives.push(Directive::SearchFolder(argument)),
            b"ENTRY" => directives.push(Directive::Entry(argument)),
            b"MEMORY" if next == b"{" => directives.push(Directive::Regions),
            b"SECTIONS" => directives.push(Directive::Layout),
            _ if next == b"=" && token != b"." && !is_provided => directives.push(Directive::Assigned(token)),
            _ if next == b"=" && is_provided => directives.push(Directive::Provided(token)),
            _ if is_file_name(token) && !is_included => directives.push(Directive::Mentioned(token)),
            _ => {}
        }
    }
    directives.extend(operands(&tokens).into_iter().map(Directive::Operand));
    directives
}

/// The words on the right of each assignment, and in each `QUAD(...)` and its kin.
fn operands<'t>(tokens: &[&'t [u8]]) -> Vec<&'t [u8]> {
    let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && byte.is_ascii() && !b"_.$".contains(byte);
    let mut words = Vec::new();
    // How many parentheses are open in the expression, if we are in one.
    let mut depth = None;
    for (index, &token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).copied().unwrap_or_default();
        match (token, depth) {
            (b"=" | b"QUAD" | b"SQUAD" | b"LONG" | b"SHORT" | b"BYTE", None) => depth = Some(0),
            (b";" | b"{" | b"}", _) | (b")", Some(0)) => depth = None,
            (b"(", Some(open)) => depth = Some(open + 1),
            (b")", Some(open)) => depth = Some(open - 1),
            // Data and fillers need no semicolon after them, so the next assignment may have begun.
            (_, Some(_)) if next == b"=" && tokens.get(index + 2).is_none_or(|after| *after != b"=") => {}
            (_, Some(_)) => words.extend(token.split(is_separator)),
            (_, None) => {}
        }
    }
    words.retain(|word| *word != b"." && word.first().is_some_and(|first| !first.is_ascii_digit()));
    words
}

/// Section names start with a dot, and patterns load nothing.
fn is_file_name(token: &[u8]) -> bool {
    let is_section = token.starts_with(b".") && !token.contains(&b'/');
    token.contains(&b'.') && !is_section && !token.iter().any(|byte| b"*?[".contains(byte))
}

fn tokens(text: &[u8]) -> Vec<&[u8]> {
    let mut rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        match rest {
            [] => return tokens,
            [b'/', b'*', comment @ ..] => rest = split_at_marker(comment, b"*/").1,
            [b'#', ..] => rest = split_at_marker(rest, b"\n").1,
            [b'"', quoted @ ..] => {
                let (token, after) = split_at_marker(quoted, b"\"");
                tokens.push(token);
                rest = after;
            }
            _ => {
                let (token, after) = rest.split_at(unquoted_length(rest));
                // `name += 4` is an assignment too.
                if !(after.starts_with(b"=") && token.iter().all(|byte| b"+-*/&|^<>".contains(byte))) {
                    tokens.push(token);
                }
                rest = after;
            }
        }
    }
}

/// The length of the word or punctuation mark at the start of `text`.
fn unquoted_length(text: &[u8]) -> usize {
    const PUNCTUATION: &[u8] = b"(){},;=";
    let is_path_under_sysroot = text.starts_with(b"=/") && !text.starts_with(b"=/*");
    if PUNCTUATION.contains(&text[0]) && !is_path_under_sysroot {
        return 1;
    }
    for (length, byte) in text.iter().enumerate().skip(1) {
        if byte.is_ascii_whitespace() || PUNCTUATION.contains(byte) || text[length..].starts_with(b"/* ") {
            return length;
        }
    }
    text.len()
}

/// What comes before the first `marker`, and what comes after it.
fn split_at_marker<'t>(text: &'t [u8], marker: &[u8]) -> (&'t [u8], &'t [u8]) {
    match memchr::memmem::find(text, marker) {
        Some(at) => (&text[..at], &text[at + marker.len()..]),
        None => (text, &[]),
    }
}

#[cfg(test)]
mod tests {
    use super::{Directive::*, directives};

    #[test]
    fn finds_the_files_and_nothing_else() {
        let text = b"/* INPUT(no.o) */ SEARCH_DIR(\"my lib\"); GROUP(a.o, \"b c.a\" AS_NEEDED(-lm) d.a)\nSECTIONS { .t : { s.c.obj(.text) *.o(.x) f=g; PROVIDE(h = .); } }";
        let expected = [
            SearchFolder(b"my lib"),
            Input(b"a.o"),
            Input(b"b c.a"),
            Input(b"-lm"),
            Input(b"d.a"),
            Layout,
            Mentioned(b"s.c.obj"),
            Assigned(b"f"),
            Provided(b"h"),
            Operand(b"g"),
        ];
        assert_eq!(directives(text), expected);
    }

    #[test]
    fn finds_an_assignment_however_it_is_spelled() {
        for text in ["f = g;", "f=/* alias */g;", "f/* alias */ = g;", "\"f\" = g;", "f += 4;", "HIDDEN(f = g);"] {
            assert_eq!(directives(text.as_bytes())[0], Assigned(b"f"), "{text}");
        }
    }

    #[test]
    fn finds_the_symbols_that_a_script_computes_with() {
        let found = directives(b"ENTRY(a) .v : { QUAD(b) LONG((c-d)/4 + 1) e = ALIGN(8) + f; } g = .;");
        let operands: Vec<_> = found.into_iter().filter(|directive| matches!(directive, Operand(_))).collect();
        assert_eq!(operands, ["b", "LONG", "c", "d", "ALIGN", "f"].map(|word| Operand(word.as_bytes())));
    }
}
