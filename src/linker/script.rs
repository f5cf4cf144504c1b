//! The files that a linker script names, and the symbols that it sets. Everything else in it is passed over.
//!
//! ```text
//! SEARCH_DIR(lib)  INCLUDE common.ld
//! GROUP ( /lib/libc.so.6 libc_nonshared.a AS_NEEDED ( -lm ) )
//! SECTIONS { .boot : { start.o(.text) } }
//! ```

#[derive(Debug, PartialEq)]
pub enum Directive<'a> {
    Input(&'a [u8]),
    /// Named in a section description, which makes GNU ld load it.
    Mentioned(&'a [u8]),
    Include(&'a [u8]),
    SearchFolder(&'a [u8]),
    /// A symbol that the script sets, over any object's definition.
    Assigned(&'a [u8]),
    /// `SECTIONS`
    Layout,
}

pub fn directives(text: &[u8]) -> Vec<Directive<'_>> {
    let (tokens, mut directives) = (tokens(text), Vec::new());
    let mut input_depth = 0;
    let is_provided = |index: usize| index >= 2 && tokens[index - 2].starts_with(b"PROVIDE");
    for (index, &token) in tokens.iter().enumerate() {
        let next = |skip: usize| tokens.get(index + skip).copied().unwrap_or_default();
        match token {
            b"INPUT" | b"GROUP" | b"STARTUP" | b"AS_NEEDED" if next(1) == b"(" => input_depth += 1,
            b")" if input_depth > 0 => input_depth -= 1,
            b"(" | b"," => {}
            _ if input_depth > 0 => directives.push(Directive::Input(token)),
            b"INCLUDE" => directives.push(Directive::Include(next(1))),
            b"SEARCH_DIR" => directives.push(Directive::SearchFolder(next(2))),
            b"SECTIONS" => directives.push(Directive::Layout),
            _ if next(1) == b"=" && !is_provided(index) => directives.push(Directive::Assigned(token)),
            _ if is_file_name(token) && tokens[index.saturating_sub(1)] != b"INCLUDE" => {
                directives.push(Directive::Mentioned(token))
            }
            _ => {}
        }
    }
    directives
}

/// Section names start with a dot, and patterns load nothing.
fn is_file_name(token: &[u8]) -> bool {
    let is_section = token.starts_with(b".") && !token.contains(&b'/');
    token.contains(&b'.') && !is_section && !token.iter().any(|byte| b"*?[".contains(byte))
}

fn tokens(mut text: &[u8]) -> Vec<&[u8]> {
    let is_punctuation = |byte: &u8| b"(){},;=".contains(byte);
    let after = |text: &'_ [u8], end: &[u8]| memchr::memmem::find(text, end).map_or(text.len(), |at| at + end.len());
    let mut tokens = Vec::new();
    loop {
        text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
        let (token, length) = match text {
            [] => return tokens,
            [b'/', b'*', rest @ ..] => (None, 2 + after(rest, b"*/")),
            [b'#', ..] => (None, after(text, b"\n")),
            [b'"', rest @ ..] => (rest.split(|byte| *byte == b'"').next(), 1 + after(rest, b"\"")),
            // `=/lib` is a path under the sysroot.
            [first, rest @ ..] if is_punctuation(first) && !(*first == b'=' && rest.starts_with(b"/")) => {
                (Some(&text[..1]), 1)
            }
            _ => {
                let length = text[1..]
                    .iter()
                    .position(|byte| byte.is_ascii_whitespace() || is_punctuation(byte))
                    .map_or(text.len(), |end| end + 1);
                (Some(&text[..length]), length)
            }
        };
        tokens.extend(token);
        text = &text[length..];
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
        ];
        assert_eq!(directives(text), expected);
    }
}
