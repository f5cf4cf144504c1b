//! `perf script`. A sample has a run-time address, in a column 16 wide. After `perf record -g` it has a call chain
//! instead, whose lines start with a tab, and have file offsets for all but the kernel.
//!
//! ```text
//!      app 12104  3171.921869:  1000000 cpu-clock:      55c29923fa6f V::operator++0x21 (/tmp/app)
//!      55c29923fa6f V::operator++0x21                     -F ip,sym,symoff
//!
//! app 12206  3174.850357:  5000000 cpu-clock:
//! <TAB>            2a6f V::operator++0x21 (/tmp/app)
//! <TAB>           27304 __libc_start_main_impl+0x84 (inlined)
//! ```
//!
//! A name is demangled and may hold anything, so a line is taken apart from both of its ends.

use super::words::{first_word, is_decimal, is_seconds, printed_digits, split_offset};
use super::{Frame, Line, ModuleName, Number, Symbol};
use crate::format::Address;

const COLUMN: usize = 16;

/// The call chain that is being read.
#[derive(Default)]
pub struct Chain {
    /// The number on the line before, with whether that was the leaf and whether it was a return address.
    last: Option<(u64, bool, bool)>,
}

impl Chain {
    pub fn read<'a>(&mut self, line: &'a str) -> Option<Line<'a>> {
        let (column, rest) = line.strip_prefix('\t')?.split_at_checked(COLUMN)?;
        if column.starts_with('0') || !rest.is_empty() && !rest.starts_with(' ') {
            return None;
        }
        let number = printed_digits(column.trim_start())?;
        let (is_leaf, is_return) = match self.last {
            None => (true, false),
            Some((last, is_leaf, is_return)) if last == number => (is_leaf, is_return),
            // Where the kernel was entered, the process may have been stopped at any instruction.
            Some((last, ..)) => (false, is_in_kernel(last) == is_in_kernel(number)),
        };
        self.last = Some((number, is_leaf, is_return));
        let number = if is_in_kernel(number) { Number::RunTime(Address(number)) } else { Number::FileOffset(number) };
        Some(Line::InChain { frame: Frame { is_return, ..place(number, rest) }, is_leaf })
    }
}

fn is_in_kernel(number: u64) -> bool {
    number >> 63 == 1
}

/// What `-F +srcline` adds after a sample or a frame: `  shop.cc:8`, or `  app[1139]` where there is no DWARF.
pub fn is_source_line(line: &str) -> bool {
    let Some(text) = line.strip_prefix("  ").filter(|text| !text.starts_with(' ')) else { return false };
    let text = text.strip_suffix(" (inlined)").unwrap_or(text);
    text.rsplit_once(':').is_some_and(|(_, number)| is_decimal(number)) || text.ends_with(']') && !text.contains(' ')
}

/// A line that is in no call chain.
pub fn read(line: &str) -> Option<Line<'_>> {
    let after_time = after_time(line);
    if after_time.is_some_and(|rest| rest.ends_with(':') || rest.trim_start().starts_with("PERF_RECORD_")) {
        return Some(Line::Remark);
    }
    let (before, address, rest) = match aligned_address(after_time.unwrap_or(line)) {
        Some(parts) => parts,
        None => {
            // Somebody has taken the padding away.
            let (address, rest) = first_word(after_time.map_or(line, after_event).trim_start());
            let frame = place(Number::RunTime(Address(printed_digits(address)?)), rest);
            let is_sure = frame.module.is_some() || frame.symbol.is_some_and(|symbol| symbol.offset.is_some());
            // No process has code at so small a number as in `1200 items`.
            let is_likely = !rest.contains(' ') && (after_time.is_some() || address.len() >= 6);
            return (is_sure || is_likely).then_some(Line::Frame(frame));
        }
    };
    // Other tables have aligned numbers too.
    let is_sample = after_time.is_some() || before.is_empty() || !rest.is_empty();
    is_sample.then(|| Line::Frame(place(Number::RunTime(Address(address)), rest)))
}

/// What follows `3171.921869:`.
fn after_time(line: &str) -> Option<&str> {
    let (before, rest) = line.split_once(": ")?;
    is_seconds(before.rsplit(' ').next()?).then_some(rest)
}

fn after_event(text: &str) -> &str {
    text.split_once(": ").map_or(text, |(_, rest)| rest)
}

/// The text before the address's column, the address, and the text after it. A command that is called `dd`, or the
/// address of the data, can fill such a column too, but then the instruction's comes next.
fn aligned_address(text: &str) -> Option<(&str, u64, &str)> {
    let mut found = None;
    let mut rest = text;
    while !rest.is_empty() {
        let start = rest.len() - rest.trim_start().len();
        let end = rest[start..].find(' ').map_or(rest.len(), |space| start + space);
        match if end >= COLUMN { printed_digits(&rest[start..end]) } else { None } {
            Some(address) => found = Some((&text[..text.len() - rest.len()], address, &rest[end..])),
            None if found.is_some() => break,
            None => {}
        }
        rest = &rest[end..];
    }
    found
}

/// `text` is what follows the number: any of a name, an offset and a module.
fn place(number: Number, text: &str) -> Frame<'_> {
    let mut frame = Frame::at(number);
    let mut text = text.trim_start();
    let mut may_be_inlined = false;
    if let Some(name) = text.strip_suffix("(inlined)") {
        text = name;
        may_be_inlined = true;
    } else if let Some(inner) = text.strip_suffix(')')
        && let Some(open) = inner.rfind("(/").or_else(|| inner.rfind("(["))
        && (open == 0 || inner[..open].ends_with(' '))
    {
        let mut module = &inner[open + 1..];
        text = &inner[..open];
        // The field `dsoff` adds the file offset.
        if let Some((path, offset)) = split_offset(module) {
            module = path;
            if !is_in_kernel(number.value()) {
                frame.number = Some(Number::FileOffset(offset));
            }
        }
        frame.module = Some(module_name(module));
    }
    let text = text.trim_end();
    if !text.is_empty() && text != "[unknown]" {
        let (name, offset) = split_offset(text).map_or((text, None), |(name, offset)| (name, Some(offset)));
        frame.symbol = Some(Symbol { name, offset, size: None, may_be_inlined });
    }
    frame
}

fn module_name(text: &str) -> ModuleName<'_> {
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some("kernel.kallsyms") => ModuleName::Kernel,
        Some("unknown" | "vdso" | "vsyscall" | "stack" | "heap") => ModuleName::File(text),
        Some(name) => ModuleName::KernelModule(name),
        None => ModuleName::File(text.strip_suffix(" (deleted)").unwrap_or(text)),
    }
}
