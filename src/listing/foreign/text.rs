//! What objdump prints.
//!
//! ```text
//! Disassembly of section .text:
//! 0000000000000000 <work>:
//!   2c:   brasl   %r14,2c <work+0x2c>
//! ```

use std::ops::Range;

use foldhash::HashMap;

use super::{ForeignInstruction, ForeignSection, LastOperand};
use crate::format::Address;
use crate::map::readable;
use crate::query::names::printable;

/// Sections may share a name, so they are matched to ours in order. `knows_cpu` says that we can tell addresses from
/// constants ourselves, and then objdump's own names are dropped.
pub fn parse(listing: &str, mut sections: Vec<ForeignSection>, knows_cpu: bool) -> Vec<ForeignInstruction> {
    let mut functions: Functions = HashMap::default();
    for (address, name) in listing.lines().filter_map(heading) {
        functions.entry(name).or_default().push(address);
    }
    let mut current = None;
    let mut instructions = Vec::new();
    for line in listing.lines() {
        if let Some(name) = line.strip_prefix("Disassembly of section ").and_then(|rest| rest.strip_suffix(':')) {
            let index = sections.iter().position(|section| readable(section.name) == name);
            current = index.map(|index| sections.remove(index));
        } else if let Some(section) = &current
            && let Some((address, mut text)) = instruction(line)
        {
            // Only objdump knows this CPU's PLT.
            let stub = text.strip_suffix("@plt>").and_then(|rest| Some(format!("{}@plt", rest.split_once(" <")?.1)));
            let last = if knows_cpu { bare_operand(&mut text) } else { named_operand(&text, address, &functions) };
            let last =
                last.map(|last| LastOperand { number: last.number.map(|number| section.origin + number.0), ..last });
            instructions.push(ForeignInstruction {
                section: section.index,
                address: section.origin + address,
                text,
                last,
                stub,
            });
        }
    }
    instructions
}

/// The addresses of each name that heads some code.
type Functions<'a> = HashMap<&'a str, Vec<u64>>;

fn heading(line: &str) -> Option<(u64, &str)> {
    let (address, name) = line.strip_suffix(">:")?.split_once(" <")?;
    Some((number(address)?, name))
}

fn instruction(line: &str) -> Option<(u64, String)> {
    let (address, rest) = line.split_once(':')?;
    let mut words = rest.split_whitespace();
    let text = format!("{:6} {}", words.next()?, words.collect::<Vec<_>>().join(" "));
    Some((number(address.trim_start())?, printable(text.trim_end()).into_owned()))
}

fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Takes objdump's comment and name off `text`, and finds what then ends it.
fn bare_operand(text: &mut String) -> Option<LastOperand> {
    let end = [" # ", " <"].iter().filter_map(|start| text.find(start)).min().unwrap_or(text.len());
    text.truncate(text[..end].trim_end().len());
    let place = text.rfind([' ', ','])? + 1..text.len();
    Some(LastOperand { number: number(&text[place.clone()]).map(Address), place, is_named: false })
}

/// Finds `2c <work+0x2c>` or `0x2c <work+0x2c>`. Some disassemblers print no name, and until a target is relocated, it is
/// the instruction's own address.
fn named_operand(text: &str, own_address: u64, functions: &Functions) -> Option<LastOperand> {
    let Some((before, name)) = text.split_once(" <") else {
        let before = text.strip_suffix(&format!("{own_address:#x}")).filter(|before| before.ends_with([' ', ',']))?;
        return Some(LastOperand {
            number: Some(Address(own_address)),
            place: before.len()..text.len(),
            is_named: false,
        });
    };
    let name = &name[..name.rfind('>')?];
    let digits = before.rsplit(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-').next()?;
    let address = number(digits)?;
    // The number may be a distance, which the name then does not bear out.
    let (function, offset) = name.rsplit_once("+0x").map_or((name, Some(0)), |(name, offset)| (name, number(offset)));
    if functions.get(function).is_some_and(|starts| !starts.contains(&address.wrapping_sub(offset.unwrap_or(0)))) {
        return None;
    }
    let place: Range<usize> = before.len() - digits.len()..before.len() + " <>".len() + name.len();
    Some(LastOperand { number: Some(Address(address)), place, is_named: true })
}
