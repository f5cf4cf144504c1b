//! C string literals as they are spelled in source: `"a\n" u8"b" R"(c)"`.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

pub fn decode(spelled: &[u8]) -> Result<Cow<'_, [u8]>> {
    if let [b'"', inner @ .., b'"'] = spelled
        && memchr::memchr2(b'"', b'\\', inner).is_none()
    {
        return Ok(inner.into());
    }
    let (mut rest, mut text) = (spelled.trim_ascii(), Vec::new());
    while !rest.is_empty() {
        rest = literal(rest, &mut text)
            .with_context(|| format!("{} is not a string literal", spelled.escape_ascii()))?
            .trim_ascii();
    }
    ensure!(!text.contains(&0), "{} holds a zero byte, which a mark's text cannot", spelled.escape_ascii());
    Ok(text.into())
}

/// Appends one literal, and returns what follows it.
fn literal<'a>(spelled: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let spelled = spelled.strip_prefix(b"u8").unwrap_or(spelled);
    if let Some(raw) = spelled.strip_prefix(b"R\"") {
        let (delimiter, body) = raw.split_at(memchr::memchr(b'(', raw)?);
        let close = [b")", delimiter, b"\""].concat();
        let end = memchr::memmem::find(body, &close)?;
        text.extend_from_slice(&body[1..end]);
        return Some(&body[end + close.len()..]);
    }
    let mut rest = spelled.strip_prefix(b"\"")?;
    loop {
        rest = match rest {
            [b'"', after @ ..] => return Some(after),
            [b'\\', after @ ..] => escape(after, text)?,
            [byte, after @ ..] => {
                text.push(*byte);
                after
            }
            [] => return None,
        };
    }
}

fn escape<'a>(spelled: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let number = |digits: &'a [u8], radix: u32, most: usize| {
        let count = digits.iter().take(most).take_while(|digit| char::from(**digit).is_digit(radix)).count();
        Some((u32::from_str_radix(str::from_utf8(&digits[..count]).ok()?, radix).ok()?, &digits[count..]))
    };
    let (&first, after) = spelled.split_first()?;
    let (byte, rest) = match first {
        b'0'..=b'7' => number(spelled, 8, 3)?,
        b'x' => number(after, 16, usize::MAX)?,
        b'u' | b'U' => {
            let (code, rest) = number(after, 16, if first == b'u' { 4 } else { 8 })?;
            text.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(rest);
        }
        _ => (
            b"abtnvfre"
                .iter()
                .zip([7, 8, 9, 10, 11, 12, 13, 27])
                .find(|pair| *pair.0 == first)
                .map_or(first.into(), |pair| pair.1),
            after,
        ),
    };
    text.push(u8::try_from(byte).ok()?);
    Some(rest)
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
