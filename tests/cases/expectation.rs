//! `//@ expect: NAME STATUS [CLAUSE]...`, where STATUS is `live` or `discarded`.
//!
//! | Clause | Every live copy of the mark... |
//! |---|---|
//! | `copies N` | is one of N. Without this clause there is one |
//! | `in F`, `from O` | is in a function whose name holds F, or came from the object O |
//! | `on load`, `on store` | sits on that kind of instruction, says objdump |
//! | `after N`, `before N`, `spans N` | lies so to beacon N |
//! | `copy K` | sits on the Kth copy of its beacon |
//! | `shares NAME` | has the address of NAME, and exactly one of the two is `folded` |
//! | `value 0xV`, `note TEXT` | carries that. TEXT is the rest of the line |

use crate::Link;
use crate::support::{Cpu, beacon, map::Mark};

pub fn check(link: &Link, expectation: &str) -> Result<(), String> {
    let (expectation, note) = expectation.split_once(" note ").unwrap_or((expectation, ""));
    let words: Vec<_> = expectation.split_whitespace().collect();
    let [name, status, clauses @ ..] = &words[..] else { return Err("it needs a name and a status".into()) };
    let clauses: Vec<_> = clauses.chunks(2).map(|pair| (pair[0], pair[1])).collect();

    let live = link.map.live(name);
    let copies = match *status {
        "live" => clauses.iter().find(|(key, _)| *key == "copies").map_or(1, |(_, count)| count.parse().unwrap()),
        "discarded" if link.map.marks_named(name).is_empty() => return Err("the mark is not listed".into()),
        "discarded" => 0,
        _ => return Err(format!("no such status: {status}")),
    };
    if live.len() != copies {
        return Err(format!("{} copies are live", live.len()));
    }
    for mark in live {
        if mark.note != note {
            return Err(format!("the note is {:?}", mark.note));
        }
        if let Some((key, value)) = clauses.iter().find(|(key, value)| !holds(link, mark, key, value)) {
            return Err(format!("`{key} {value}` is false"));
        }
    }
    Ok(())
}

fn holds(link: &Link, mark: &Mark, key: &str, value: &str) -> bool {
    let address = mark.address.unwrap();
    let cpu = link.tools.cpu;
    let beacon_at = |number, copy: usize| beacon::find(&link.output, cpu, number)[copy - 1].address;
    let named_beacon = || beacon_at(value.parse().unwrap(), 1);
    match (key, value) {
        ("copies", _) => true,
        // A limit that docs/support.md lists: functions there are known only by their descriptors.
        ("in", _) if cpu == Cpu::Powerpc64 => mark.function.is_empty(),
        ("in", _) => mark.function.contains(value),
        ("from", _) => mark.object == value,
        ("on", "load") => link.instruction_at(mark).is_load(cpu),
        ("on", "store") => link.instruction_at(mark).is_store(cpu),
        ("after", _) => address > named_beacon(),
        ("before", _) => address <= named_beacon(),
        ("spans", _) => (address..mark.end.unwrap_or(address)).contains(&named_beacon()),
        ("copy", _) => {
            let (_, number) = link.case.marked_beacons().into_iter().find(|(name, _)| *name == mark.name).unwrap();
            address == beacon_at(number, value.parse().unwrap())
        }
        ("shares", _) => {
            let other = link.map.only(value);
            other.address == mark.address && other.folded != mark.folded
        }
        ("value", _) => mark.value.is_some_and(|number| format!("{number:#x}") == value),
        _ => panic!("no such clause: {key} {value}"),
    }
}
