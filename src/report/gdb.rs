//! gdb. In a stack, every frame after the first has a return address, except the one that a signal interrupted.
//!
//! ```text
//! #1  0x0000555555557809 in main (n=3) at shop.cc:12
//! #2  0x00007ffff7a4624a in ?? () from /lib/x86_64-linux-gnu/libc.so.6
//! #0  add (done=0x1139 <other>) at m.c:2              no address
//! 0x0000555555557791 in boom (p=0x0) at shop.cc:11    where the program stopped
//! => 0x555555557791 <boom+144>:  movl $0x1,(%rax)     x/i, disassemble
//! rip  0x555555557791  0x555555557791 <boom+144>      info registers
//! $1 = (void (*)(void)) 0x555555557791 <boom+144>     print
//! ```

use super::words::{first_word, is_decimal, prefixed, source_line};
use super::{Frame, ModuleName, Symbol};

#[derive(Default)]
pub struct Stack {
    follows_signal: bool,
}

impl Stack {
    pub fn read<'a>(&mut self, line: &'a str) -> Option<Frame<'a>> {
        let (first, rest) = first_word(line);
        if let Some(level) = first.strip_prefix('#').filter(|level| is_decimal(level)) {
            let was_interrupted = std::mem::replace(&mut self.follows_signal, rest == "<signal handler called>");
            return Some(Frame { is_return: level != "0" && !was_interrupted, ..in_function(rest)? });
        }
        if first.strip_prefix('$').is_some_and(is_decimal) {
            let value = rest.strip_prefix("= ")?;
            let after_type = value.strip_prefix(['(', '{']).and_then(|_| value.find(" 0x"));
            return address_and_symbol(after_type.map_or(value, |space| &value[space + 1..]));
        }
        match first {
            "=>" => address_and_symbol(rest),
            "pc" | "rip" | "eip" | "pswa" => address_and_symbol(first_word(rest).1),
            "Breakpoint" | "Temporary" => in_function(line.split_once(", ")?.1),
            _ if rest.starts_with('<') => address_and_symbol(line),
            _ if rest.contains(" (") => in_function(line),
            _ => None,
        }
    }
}

/// `0x0000555555557809 in main (n=3) at shop.cc:12`
fn in_function(text: &str) -> Option<Frame<'_>> {
    let (address, rest) = first_word(text);
    let mut frame = Frame::running_at(prefixed(address)?);
    let rest = rest.strip_prefix("in ")?;
    let name = rest.split_once(" (").map_or(rest, |(name, _)| name);
    if name != "??" {
        frame.symbol = Some(Symbol::from_dwarf(name));
    }
    // An argument may be a string with any words in it, but a path does not end as the arguments do.
    if !rest.ends_with(')') {
        frame.source = rest.rsplit_once(") at ").and_then(|(_, source)| source_line(source));
        if frame.source.is_none() {
            frame.module = rest.rsplit_once(") from ").map(|(_, path)| ModuleName::File(path));
        }
    }
    Some(frame)
}

/// `0x555555557791`, which `<boom+144>`, a colon and an instruction may follow.
fn address_and_symbol(text: &str) -> Option<Frame<'_>> {
    let (address, rest) = first_word(text);
    let mut frame = Frame::running_at(prefixed(address.trim_end_matches(':'))?);
    if rest.is_empty() || address.ends_with(':') {
        return Some(frame);
    }
    let rest = rest.strip_prefix('<')?;
    let place = rest.split_once(">:").map(|(place, _)| place).or_else(|| rest.strip_suffix('>'))?;
    let (name, offset) = match place.rsplit_once('+') {
        Some((name, offset)) if is_decimal(offset) => (name, offset.parse().ok()?),
        Some((name, offset)) if offset.starts_with("0x") => (name, prefixed(offset)?),
        _ => (place, 0),
    };
    if !name.is_empty() {
        // gdb counts from the start of the whole function, even in a part that lies elsewhere.
        frame.symbol = Some(Symbol { may_be_inlined: true, ..Symbol::plus(name, offset) });
    }
    Some(frame)
}
