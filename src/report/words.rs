//! The numbers and words that the parsers share.

/// A number with or without `0x`.
pub fn hexadecimal(word: &str) -> Option<u64> {
    prefixed(word).or_else(|| digits(word))
}

/// A number after `0x`.
pub fn prefixed(word: &str) -> Option<u64> {
    digits(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))?)
}

/// A hexadecimal number with no `0x`.
pub fn digits(word: &str) -> Option<u64> {
    if word.starts_with('+') { None } else { u64::from_str_radix(word, 16).ok() }
}

/// A number as `%x` prints it. That rules out `Dec` and `Feb`.
pub fn printed_digits(word: &str) -> Option<u64> {
    if word.bytes().any(|byte| byte.is_ascii_uppercase()) { None } else { digits(word) }
}

pub fn is_decimal(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// `1658.730935`
pub fn is_seconds(word: &str) -> bool {
    word.split_once('.').is_some_and(|(whole, fraction)| is_decimal(whole) && is_decimal(fraction))
}

/// The first word, and the text after the spaces that follow it.
pub fn first_word(text: &str) -> (&str, &str) {
    match text.split_once([' ', '\t']) {
        Some((word, rest)) => (word, rest.trim_start()),
        None => (text, ""),
    }
}

/// Splits `NAME+0x10` at its last sign, since the name may be `operator+`.
pub fn split_offset(text: &str) -> Option<(&str, u64)> {
    let (name, offset) = text.rsplit_once('+')?;
    Some((name, prefixed(offset)?))
}

/// `file.c:12`, from that or from `file.c:12:5`.
pub fn source_line(text: &str) -> Option<&str> {
    let (before, _) = text.rsplit_once(':').filter(|(_, last)| is_decimal(last))?;
    let has_column = before.rsplit_once(':').is_some_and(|(_, line)| is_decimal(line));
    Some(if has_column { before } else { text })
}
