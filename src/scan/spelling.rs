//! C string literals as they are spelled in source: `"a\n" u8"b" R"(c)"`.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

/// The text that one literal, or several in a row, stand for.
pub fn decode(spelled: &[u8]) -> Result<Cow<'_, [u8]>> {
    if let [b'"', inner @ .., b'"'] = spelled
        && memchr::memchr2(b'"', b'\\', inner).is_none()
    {
        return Ok(inner.into());
    }
    let mut text = Vec::new();
    let mut rest = spelled.trim_ascii();
    while !rest.is_empty() {
        let Some(after) = append_literal(rest, &mut text) else {
            bail!("{} is not a string literal", spelled.escape_ascii());
        };
        rest = after.trim_ascii();
    }
    ensure!(!text.contains(&0), "{} holds a zero byte, which a mark's text cannot", spelled.escape_ascii());
    Ok(text.into())
}

/// Appends the literal that `spelled` starts with, and returns what follows it.
fn append_literal<'a>(spelled: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let spelled = spelled.strip_prefix(b"u8").unwrap_or(spelled);
    if let Some(raw) = spelled.strip_prefix(b"R\"") {
        return append_raw_literal(raw, text);
    }
    let mut rest = spelled.strip_prefix(b"\"")?;
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(rest),
            b'\\' => rest = append_escape(rest, text)?,
            byte => text.push(byte),
        }
    }
}

/// `spelled` starts after `R"`, as in `delimiter(body)delimiter"`.
fn append_raw_literal<'a>(spelled: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let parenthesis = memchr::memchr(b'(', spelled)?;
    let delimiter = &spelled[..parenthesis];
    let body = &spelled[parenthesis + 1..];
    let terminator = [b")", delimiter, b"\""].concat();
    let length = memchr::memmem::find(body, &terminator)?;
    text.extend_from_slice(&body[..length]);
    Some(&body[length + terminator.len()..])
}

/// `spelled` starts after the backslash.
fn append_escape<'a>(spelled: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (&letter, after_letter) = spelled.split_first()?;
    match letter {
        b'0'..=b'7' | b'x' => {
            let (code, rest) = match letter {
                b'x' => split_number(after_letter, 16, usize::MAX)?,
                _ => split_number(spelled, 8, 3)?,
            };
            text.push(u8::try_from(code).ok()?);
            Some(rest)
        }
        b'u' | b'U' => {
            let digit_count = if letter == b'u' { 4 } else { 8 };
            let (code, rest) = split_number(after_letter, 16, digit_count)?;
            text.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes());
            Some(rest)
        }
        _ => {
            text.push(escaped_character(letter));
            Some(after_letter)
        }
    }
}

fn escaped_character(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b'e' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        other => other,
    }
}

/// The number that `spelled` starts with, and what follows it.
fn split_number(spelled: &[u8], radix: u32, most_digits: usize) -> Option<(u32, &[u8])> {
    let count = spelled.iter().take(most_digits).take_while(|byte| char::from(**byte).is_digit(radix)).count();
    let (digits, rest) = spelled.split_at(count);
    let number = u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?;
    Some((number, rest))
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn literals_mean_what_they_mean_in_c() {
        assert_eq!(&*decode(br#""a\a\101\x42\u00e9\"" u8"b" R"x(\n)")x""#).unwrap(), "a\x07ABé\"b\\n)\"".as_bytes());
    }

    #[test]
    fn anything_else_is_refused() {
        for spelled in [r#"name"#, r#""open"#, r#""\x100""#, r#""a\0b""#, r#"L"wide""#, r#"R"x(a)""#] {
            assert!(decode(spelled.as_bytes()).is_err(), "{spelled}");
        }
    }
}
