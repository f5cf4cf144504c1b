//! What a log puts before a message.
//!
//! ```text
//! Dec 03 06:21:54 host kernel: MESSAGE                syslog, journalctl
//! 2026-12-03T06:21:54+0100 host app[2075]: MESSAGE    rsyslog, journalctl -o short-iso
//! <4>[   12.345678][  T123] MESSAGE                   dmesg, a console
//! [Thu Dec  3 06:21:54 2026] MESSAGE                  dmesg -T
//! ```

use super::words::{first_word, is_decimal, is_seconds};

/// The message, which is the whole line if that has no prefix.
pub fn strip(line: &str) -> &str {
    let line = after_syslog_header(line).unwrap_or(line);
    after_kernel_time(line).unwrap_or(line)
}

fn after_syslog_header(line: &str) -> Option<&str> {
    let (first, mut rest) = first_word(line);
    let is_iso_time = first.split_once('T').is_some_and(|(date, time)| date.len() == 10 && is_clock(time));
    if !is_iso_time {
        // The month's name depends on the language.
        let (day, after_day) = first_word(rest);
        let (time, after_time) = first_word(after_day);
        if !is_decimal(day) || !is_clock(time) {
            return None;
        }
        rest = after_time;
    }
    let (_host, rest) = first_word(rest);
    let (tag, message) = first_word(rest);
    tag.ends_with(':').then_some(message)
}

fn after_kernel_time(line: &str) -> Option<&str> {
    let line = match line.as_bytes() {
        [b'<', b'0'..=b'7', b'>', ..] => &line[3..],
        _ => line,
    };
    let (time, rest) = line.strip_prefix('[')?.split_once(']')?;
    if !is_seconds(time.trim_start()) && !time.split(' ').any(is_clock) {
        return None;
    }
    // The number of the thread or the CPU follows with no space.
    let after_caller = rest.strip_prefix('[').and_then(|caller| caller.split_once(']'));
    Some(after_caller.map_or(rest, |(_, message)| message).trim_start())
}

/// Whether the word starts as `06:21:54` does.
fn is_clock(word: &str) -> bool {
    matches!(word.as_bytes(), [b'0'..=b'2', b'0'..=b'9', b':', _, _, b':', _, _, ..])
}
