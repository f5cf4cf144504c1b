//! The sanitizers of clang and gcc. They step back from a return address themselves, so each number is inside its call.
//!
//! ```text
//! ==13783==ERROR: AddressSanitizer: SEGV on unknown address 0x0 (pc 0x560542de9835 bp 0x7fffab109570 sp ...
//!     #0 0x560542de9835 in boom /tmp/m.c:1:20
//!     #4 0x560542d01360 in _start (/tmp/app+0x2d360) (BuildId: c7b67da0)      the address less the load bias
//!     #1 0x55c1dcc2185c  (/tmp/app+0x11585c)
//!     #1 main /tmp/m.c:1:36 (app+0xe92a5)                                     ThreadSanitizer
//! SUMMARY: AddressSanitizer: SEGV (/tmp/app+0x115835)
//! ```

use super::words::{first_word, is_decimal, prefixed, source_line, split_offset};
use super::{Frame, ModuleName, Number, Symbol};
use crate::format::Address;

pub fn read(line: &str) -> Option<Frame<'_>> {
    let (first, rest) = first_word(line);
    let is_numbered = first.strip_prefix('#').is_some_and(is_decimal);
    if (is_numbered || first == "SUMMARY:" || first.starts_with('('))
        && let Some(frame) = in_module(line)
    {
        return Some(frame);
    }
    if is_numbered { with_source(rest) } else { faulting_instruction(line) }
}

fn in_module(line: &str) -> Option<Frame<'_>> {
    let (line, build_id) = match line.rsplit_once(" (BuildId: ") {
        Some((before, id)) => (before, Some(id.strip_suffix(')')?)),
        None => (line, None),
    };
    let (before, offset) = split_offset(line.strip_suffix(')')?)?;
    // The path may hold brackets, and so may the function's name before it.
    let path = before.rsplit_once(" (/").map(|(_, tail)| &before[before.len() - tail.len() - 1..]);
    let path = path.or_else(|| before.rsplit_once('(').map(|(_, path)| path))?;
    // With no build ID, only the function's name can show that the file was linked again.
    let name = before[..before.len() - path.len()].strip_suffix(" (").and_then(|text| text.split_once(" in "));
    let name = name.filter(|(start, _)| build_id.is_none() && start.starts_with('#')).map(|(_, name)| name.trim());
    let symbol = name.map(|name| Symbol::from_dwarf(split_offset(name).map_or(name, |(name, _)| name)));
    let frame = Frame::at(Number::LinkTime(Address(offset)));
    Some(Frame { module: Some(ModuleName::File(path)), build_id, symbol, ..frame })
}

/// `0x560542de9835 in boom /tmp/m.c:1:20`
fn with_source(text: &str) -> Option<Frame<'_>> {
    let (address, rest) = first_word(text);
    let frame = Frame::running_at(prefixed(address)?);
    if rest == "(<unknown module>)" {
        return Some(Frame { module: Some(ModuleName::File("<unknown module>")), ..frame });
    }
    let (name, source) = rest.strip_prefix("in ")?.rsplit_once(' ')?;
    // gdb's frames start alike, but have their arguments after a space.
    if name.ends_with(") at") || name.ends_with(") from") || !source.contains(['/', '.']) || rest.ends_with([')', ','])
    {
        return None;
    }
    Some(Frame { symbol: Some(Symbol::from_dwarf(name)), source: source_line(source), ..frame })
}

fn faulting_instruction(line: &str) -> Option<Frame<'_>> {
    let (before, _) = line.split_once(" bp ")?;
    let (label, address) = before.rsplit_once(' ')?;
    if label.ends_with("(pc") || label.ends_with(" at pc") { prefixed(address).map(Frame::running_at) } else { None }
}
