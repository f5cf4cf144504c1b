//! Addresses as other tools print them. A line may give its place as a number, as a name with an offset, or as both:
//!
//! ```text
//! 0000000000001139 T main                          nm
//!     1139:  55  push %rbp                         objdump
//! #1  0x0000555555555149 in main ()                gdb
//!     55d0c8a01149 main+0x10 (/usr/bin/app)        perf script
//! [    1.2345] RIP: 0010:probe+0x9/0x20 [shop]     a kernel oops
//! ```

use anyhow::{Result, ensure};

use crate::elf::Address;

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

/// Fails for a trimmed line that cannot be one, as it would otherwise count for less than it holds.
pub fn check_line(line: &str) -> Result<()> {
    ensure!(!line.contains('\0'), "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    ensure!(!line.contains('\r'), "a line ends with a carriage return alone; end lines with LF or CRLF");
    Ok(())
}

pub fn read(line: &str) -> Reading<'_> {
    Reading { address: address_in(line), relative: words(line).find_map(name_and_offset) }
}

/// The first address on a line. Many words are hexadecimal by chance, so only the first may lack its `0x`.
pub fn address_in(line: &str) -> Option<Address> {
    let mut words = words(line).map(|word| word.trim_end_matches(':'));
    let first = words.next()?;
    hexadecimal(first).or_else(|| words.find_map(with_prefix)).map(Address)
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
        ] {
            assert_eq!(address_in(line), Some(Address(0x1139)), "{line}");
        }
        for line in ["main", "+1139", "the bad add", "[ 1.139] 1139", "0x"] {
            assert_eq!(address_in(line), None, "{line}");
        }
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
