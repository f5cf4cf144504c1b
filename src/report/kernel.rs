//! The Linux kernel's log, about a process that it ended and about its own faults.
//!
//! ```text
//! app[2075]: segfault at 10 ip 00005573436062c4 sp 00007fff560220f0 error 4 in app[12c4,557343606000+1000]
//! traps: app[123] trap divide error ip:401136 sp:7ffc5a3b1000 error:0 in app[401000+1000]
//! RIP: 0033:0x401136                    a process's register
//! RIP: 0010:probe+0x9/0x20 [shop]       on other CPUs `pc : `, `PC is at `, `epc : ` or `NIP [c000000000012345] `
//!  ? probe+0x9/0x20 [shop 8d5e0f1c]     a call trace, here with the module's build ID
//!  [<ffffffff81001139>] probe+0x9/0x20
//! ```

use super::words::{digits, first_word, prefixed, split_offset};
use super::{Frame, ModuleName, Number, Symbol};
use crate::format::Address;

/// `is_logged` says that the message had a log's prefix, and so was not typed.
pub fn read(message: &str, is_logged: bool) -> Option<Frame<'_>> {
    in_kernel(message, is_logged).or_else(|| in_process(message)).or_else(|| address_alone(message))
}

fn in_kernel(message: &str, is_logged: bool) -> Option<Frame<'_>> {
    let (before, after) = message.split_once("/0x")?;
    let (before, offset) = split_offset(before)?;
    let name = before.rsplit([' ', '\t', ':', '(']).next().filter(|name| !name.is_empty())?;
    let label = before[..before.len() - name.len()].trim_end();
    let (size, rest) = first_word(after);
    let symbol = Symbol { size: Some(digits(size.trim_end_matches(')'))?), ..Symbol::plus(name, offset) };

    let is_in_trace = matches!(label, "" | "?") || label.starts_with('[');
    let is_link_register = ["lr ", "LR ", "ra "].iter().any(|register| label.starts_with(register));
    let mut frame = Frame { symbol: Some(symbol), is_return: is_in_trace || is_link_register, ..Frame::default() };
    if let Some((module, _)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let (module, build_id) = first_word(module);
        frame.module = Some(ModuleName::KernelModule(module));
        frame.build_id = (!build_id.is_empty()).then_some(build_id);
    } else if is_logged || !label.is_empty() {
        frame.module = Some(ModuleName::NoKernelModule);
    }
    Some(frame)
}

fn in_process(message: &str) -> Option<Frame<'_>> {
    let (before, after) = message.split_once(" ip")?;
    let (address, rest) = first_word(after.strip_prefix([' ', ':'])?);
    let address = digits(address)?;
    let faulting_at = before.rsplit_once("segfault at ").and_then(|(_, at)| digits(at));
    if faulting_at.is_none() && !rest.starts_with("sp:") {
        return None;
    }
    let mut frame = Frame::running_at(address);
    let Some((_, mapping)) = rest.split_once(" in ") else { return Some(frame) };
    let (name, numbers) = mapping.rsplit_once(']')?.0.rsplit_once('[')?;
    frame.module = Some(ModuleName::File(name));
    if let Some((offset, _)) = numbers.split_once(',') {
        frame.number = Some(Number::FileOffset(digits(offset)?));
    } else if faulting_at != Some(address) {
        // Had the instruction's own address been at fault, the mapping might not be the executable one.
        let (start, size) = numbers.split_once('+')?;
        let start = Address(digits(start)?);
        frame.number = Some(Number::InMapping { address: Address(address), start, size: digits(size)? });
    }
    Some(frame)
}

fn address_alone(message: &str) -> Option<Frame<'_>> {
    let (first, rest) = first_word(message);
    if let Some(address) = first.strip_prefix("[<").and_then(|word| word.strip_suffix(">]")) {
        return Some(Frame { is_return: true, ..Frame::running_at(digits(address)?) });
    }
    let address = match first {
        "RIP:" => prefixed(rest.split_once(':')?.1),
        "EIP:" => prefixed(rest),
        "pc" => digits(rest.strip_prefix(": ")?),
        _ => None,
    };
    address.map(Frame::running_at)
}
