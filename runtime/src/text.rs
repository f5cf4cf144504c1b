//! Compile-time checks that text reaches the object file as it was written.
//!
//! The macros hand a literal's source spelling to the assembler, whose escapes only partly agree with Rust's.

/// Panics unless the assembler reads this spelling of a literal as Rust does.
pub const fn check_literal(spelling: &str) {
    let [b'"', inside @ .., b'"'] = spelling.as_bytes() else {
        panic!("ldmark: a name or note must be a plain string literal");
    };
    let mut rest = inside;
    loop {
        rest = match rest {
            [] => return,
            [b'\\', b'\\' | b'"' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\' | ..b' ', ..] => panic!(r#"ldmark: keep the text on one line, with no escapes but \\ \" \n \r \t"#),
            [_, rest @ ..] => rest,
        }
    }
}

/// Panics unless the path of a source file can go between quotes as it is.
pub const fn check_path(path: &str) {
    assert!(!contains(path, b'"') && !contains(path, b'\\'), "ldmark: the file's path holds a quote or a backslash");
}

/// Panics unless the text survives in a template that has operands.
pub const fn check_template(text: &str) {
    let is_plain = !contains(text, b'{') && !contains(text, b'}') && !contains(text, b'$');
    assert!(is_plain, "ldmark: this kind of mark cannot hold braces or a dollar sign");
}

/// The number that pairs the two brackets of an access: the FNV-1a hash of a text that tells it from others.
pub const fn id(text: &str) -> u32 {
    let mut hash = 0x811c_9dc5_u32;
    let mut rest = text.as_bytes();
    while let [byte, tail @ ..] = rest {
        hash = (hash ^ *byte as u32).wrapping_mul(0x0100_0193);
        rest = tail;
    }
    hash
}

const fn contains(text: &str, wanted: u8) -> bool {
    let mut rest = text.as_bytes();
    while let [byte, tail @ ..] = rest {
        if *byte == wanted {
            return true;
        }
        rest = tail;
    }
    false
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::check_literal;

    #[test]
    fn escapes_that_the_assembler_shares_pass() {
        for spelling in [r#""""#, r#""a\\b\"c\n\r\t""#, r#""100% {é} $0""#, r#""\\x41""#] {
            check_literal(spelling);
        }
    }

    #[test]
    fn other_spellings_are_rejected() {
        for spelling in [r#""\x41B""#, r#""\0""#, r#""\u{e9}""#, r#""\'""#, "\"a\nb\"", r#"r"a""#, r#"b"a""#, "1"] {
            assert!(std::panic::catch_unwind(|| check_literal(spelling)).is_err(), "{spelling}");
        }
    }
}
