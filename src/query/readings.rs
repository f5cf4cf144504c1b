//! Addresses as other tools print them. A line may give its place as a number, as a name with an offset, or as both:
//!
//! ```text
//! 0000000000001139 T main                          nm
//!     1139:  55  push %rbp                         objdump
//! #1  0x0000555555555149 in main ()                gdb
//!     55d0c8a01149 main+0x10 (/usr/bin/app)        perf script
//! ./app(+0x1149)[0x555555555149]                   backtrace_symbols
//! [    1.2345] RIP: 0010:probe+0x9/0x20 [shop]     a kernel oops
//! ```

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

use crate::format::Address;

/// What a line says about its place.
#[derive(Debug, Default, PartialEq)]
pub struct Reading<'a> {
    pub address: Option<Address>,
    pub relative: Option<NameAndOffset<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NameAndOffset<'a> {
    pub name: &'a str,
    pub offset: u64,
    /// The kernel adds the distance to the next symbol, which tells functions of one name apart.
    pub size: Option<u64>,
}

/// Without the spaces around it, and without what Windows puts at the start of a file.
pub fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

/// The longest demangled names take some tens of kilobytes.
const LONGEST_LINE: u64 = 1 << 20;

/// Puts the next line in `line`, with its line break. Returns false at the end of the input.
pub fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let length = input.take(LONGEST_LINE + 1).read_until(b'\n', line)?;
    ensure!(length as u64 <= LONGEST_LINE || line.ends_with(b"\n"), "a line is longer than the limit of 1 MiB");
    Ok(length > 0)
}

/// Fails for a trimmed line that cannot be one, as it would otherwise count for less than it holds.
pub fn check_line(line: &str) -> Result<()> {
    ensure!(!line.contains('\0'), "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    ensure!(!line.contains('\r'), "a line ends with a carriage return alone; end lines with LF or CRLF");
    Ok(())
}

pub fn read(line: &str) -> Reading<'_> {
    Reading { address: address_in(line), relative: words(line).find_map(name_and_offset) }
}

/// The address that a line is about. Many words are hexadecimal by chance, and many numbers are no code's address.
pub fn address_in(line: &str) -> Option<Address> {
    let words: Vec<&str> = words(line).collect();
    let bare = |word: &str| hexadecimal(word.trim_end_matches(':'));
    let prefixed = |word: &str| with_prefix(word.trim_end_matches(':'));
    let number = if let Some(time) = words.iter().position(|word| is_time_stamp(word)) {
        // perf puts a command and its process before the time, and may put an event after it.
        let rest = &words[time + 1..];
        let event = rest.iter().position(|word| word.ends_with(':'));
        bare(rest.get(event.map_or(0, |event| event + 1))?)
    } else if let Some(number) = words.windows(2).find_map(|pair| value_of_pc(pair[0], pair[1])) {
        Some(number)
    } else {
        match words[..] {
            // A frame with no address of its own may still show its arguments.
            [frame, second, ..] if frame.starts_with('#') => prefixed(second),
            [frame, second, ..] if is_frame_number(frame) && prefixed(second).is_some() => prefixed(second),
            // A sanitizer starts its lines with `==PID==`.
            [first, ..] if bare(first).is_some() && !line.starts_with("==") => bare(first),
            _ => words.iter().find_map(|word| prefixed(word)),
        }
    };
    number.map(Address)
}

/// `1658.730935:`
fn is_time_stamp(word: &str) -> bool {
    let parts = word.strip_suffix(':').and_then(|time| time.split_once('.'));
    parts.is_some_and(|(whole, fraction)| is_decimal(whole) && is_decimal(fraction))
}

/// `3:`
fn is_frame_number(word: &str) -> bool {
    word.strip_suffix(':').is_some_and(|number| number.len() <= 3 && is_decimal(number))
}

fn is_decimal(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// `pc 0x1139`, or a kernel's `ip 0000000000001139`.
fn value_of_pc(label: &str, value: &str) -> Option<u64> {
    const SHORTEST_BARE: usize = 8;
    let label = label.trim_end_matches(':');
    if !["pc", "ip", "rip", "eip"].iter().any(|name| label.eq_ignore_ascii_case(name)) {
        return None;
    }
    if value.len() >= SHORTEST_BARE { hexadecimal(value) } else { with_prefix(value) }
}

/// The link-time address in `PATH(+0x1149)` or `(PATH+0x1149)`, if the file there is called `name`.
pub fn offset_in_file(line: &str, name: &str) -> Option<Address> {
    let (before, after) = line.split_once("+0x")?;
    let path = match before.rsplit_once('(')? {
        (earlier, "") => earlier.rsplit([' ', '\t']).next()?,
        (_, path) => path,
    };
    let (offset, _) = after.split_once(')')?;
    if path.rsplit('/').next() == Some(name) { digits(offset).map(Address) } else { None }
}

/// A number with or without `0x`.
pub fn hexadecimal(word: &str) -> Option<u64> {
    with_prefix(word).or_else(|| digits(word))
}

fn with_prefix(word: &str) -> Option<u64> {
    digits(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))?)
}

fn digits(word: &str) -> Option<u64> {
    if word.starts_with('+') { None } else { u64::from_str_radix(word, 16).ok() }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', '[', ']', '<', '>', '(', ')', ',', ';', '"', '=']).filter(|word| !word.is_empty())
}

fn name_and_offset(word: &str) -> Option<NameAndOffset<'_>> {
    let (mut name, numbers) = word.trim_end_matches(':').rsplit_once('+')?;
    // An x86 oops starts the name with a segment's number.
    if let Some((segment, rest)) = name.split_once(':')
        && digits(segment).is_some()
        && !rest.starts_with(':')
    {
        name = rest;
    }
    let mut numbers = numbers.split('/');
    let offset = with_prefix(numbers.next()?)?;
    let size = numbers.next().and_then(with_prefix);
    (!name.is_empty()).then_some(NameAndOffset { name, offset, size })
}

impl Reading<'_> {
    /// Whether the name and offset, if they mean `address`, agree with the number. Loading moves only whole pages.
    pub fn agrees_with(&self, address: Address) -> bool {
        const PAGE_SIZE: u64 = 4096;
        self.address.is_none_or(|printed| printed.since(address).is_multiple_of(PAGE_SIZE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_address_is_found() {
        for line in [
            "0000000000001139 T main",
            "1139:\t55\tpush %rbp",
            "#1  0x0000000000001139 in main ()",
            "=> 0x1139 <main+4>:\tmov $0x10,%eax",
            "[<0000000000001139>] dump",
            "pc=0X1139, lr=0x2000",
            "==2075==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000000 (pc 0x1139 bp 0x1 sp 0x2 T0)",
            "app[2075]: segfault at 10 ip 0000000000001139 sp 00007ffc error 4",
            "3:     0x1139 - crash",
            "dd 2075 [001] 1658.730935: 250000 cpu-clock:u:  1139 crash+0x4 (/bin/dd)",
            "dd 2075  1658.730935:  1139 [unknown]",
        ] {
            assert_eq!(address_in(line), Some(Address(0x1139)), "{line}");
        }
        for line in ["main", "+1139", "the bad add", "[ 1.139] 1139", "0x", "#0  add (done=0x1139 <other>) at m.c:2"] {
            assert_eq!(address_in(line), None, "{line}");
        }
    }

    #[test]
    fn an_offset_counts_only_in_its_own_file() {
        for line in ["./app(+0x1139)[0x55b588bd1139]", "#0 0x55b588bd1139  (/tmp/app+0x1139) (BuildId: 12ab)"] {
            assert_eq!(offset_in_file(line, "app"), Some(Address(0x1139)), "{line}");
            assert_eq!(offset_in_file(line, "pp"), None, "{line}");
        }
        assert_eq!(offset_in_file("./app(main+0x1d)[0x1139]", "app"), None);
    }

    #[test]
    fn a_name_and_its_offset_are_found() {
        let probe = NameAndOffset { name: "probe", offset: 9, size: Some(0x20) };
        for line in ["[    1.2345] RIP: 0010:probe+0x9/0x20 [shop]", "? probe+0x9/0x20", "pc : probe+0x9/0x20"] {
            assert_eq!(read(line), Reading { address: None, relative: Some(probe) }, "{line}");
        }
        assert_eq!(read("add::up+0x4").relative.unwrap().name, "add::up");
        assert_eq!(read("./app(main+0x1d) [0x1139]").relative.unwrap().offset, 0x1d);
    }
}
