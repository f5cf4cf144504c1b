//! Lines of text from a stream that may hold anything.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

/// The longest demangled names take some tens of kilobytes.
pub const LONGEST_LINE: u64 = 1 << 20;

/// Without the spaces around it, and without what Windows puts at the start of a file.
pub fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

/// Puts the next line in `line`, with its line break. Returns false at the end of the input.
pub fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let length = input.take(LONGEST_LINE + 1).read_until(b'\n', line)?;
    ensure!(length as u64 <= LONGEST_LINE || line.ends_with(b"\n"), "a line is longer than the limit of 1 MiB");
    Ok(length > 0)
}

/// Fails for a line that cannot be one, as it would otherwise count for less than it holds.
pub fn check_line(line: &str) -> Result<()> {
    let bytes = line.as_bytes().trim_ascii();
    if memchr::memchr2(0, b'\r', bytes).is_some() {
        ensure!(!bytes.contains(&0), "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
        ensure!(!bytes.contains(&b'\r'), "a line ends with a carriage return alone; end lines with LF or CRLF");
    }
    Ok(())
}
