//! What holds for every link of every case, unasked. `Toolchain::link` has already compared it with a plain link.

use std::collections::BTreeSet;

use crate::Link;
use crate::support::{EVERY_CPU, Map, beacon, map::Mark, objdump};

pub fn check(link: &Link) {
    every_mark_is_expected(link);
    marks_sit_on_their_beacons(link);
    sources_name_the_right_line(link);
    functions_agree_with_nm(link);
    if EVERY_CPU.contains(&link.tools.cpu) {
        sizes_agree_with_objdump(link);
    }
    if link.map.output.kind != "shared" {
        link.tools.execute(link.dir, "app");
    }
    another_link_in_the_binary_format_gives_the_same_map(link);
}

impl Link<'_> {
    pub fn instruction_at(&self, mark: &Mark) -> objdump::Instruction {
        objdump::disassemble_at(self.dir, self.tools.cpu, mark.place().unwrap(), 16).remove(0)
    }
}

fn every_mark_is_expected(link: &Link) {
    let expected: BTreeSet<_> = link.case.directives("expect").filter_map(|line| line.split(' ').next()).collect();
    for mark in &link.map.marks {
        assert!(expected.contains(mark.name.as_str()) && mark.status != "unresolved", "{}: {mark:#x?}", link.arguments);
        assert_eq!(mark.address.is_some(), mark.status == "live", "{}: {mark:#x?}", link.arguments);
    }
    assert!(link.map.marks.iter().filter_map(|mark| mark.address).is_sorted(), "the marks are not sorted by address");
}

fn marks_sit_on_their_beacons(link: &Link) {
    let beacons = link.case.marked_beacons();
    for number in beacons.iter().map(|(_, number)| *number).collect::<BTreeSet<_>>() {
        let truth = BTreeSet::from_iter(beacon::find(&link.output, link.tools.cpu, number));
        let names = beacons.iter().filter(|beacon| beacon.1 == number).map(|(name, _)| name);
        let reported: BTreeSet<_> = names.flat_map(|name| beacon::reported(&link.map, name)).collect();
        let agree = if link.case.has_unmarked_beacon(number) { reported.is_subset(&truth) } else { reported == truth };
        assert!(agree, "{}: beacon {number} is at {truth:x?}, but the map says {reported:x?}", link.arguments);
    }
}

fn sources_name_the_right_line(link: &Link) {
    for mark in link.map.marks.iter().filter(|mark| mark.origin == "macro") {
        let number = mark.source.strip_prefix(&format!("{}:", link.case.file)).and_then(|line| line.parse().ok());
        let line = number.and_then(|number: usize| link.case.text.lines().nth(number - 1));
        assert!(line.is_some_and(|line| line.contains(&format!("\"{}\"", mark.name))), "{mark:#x?}");
    }
}

fn functions_agree_with_nm(link: &Link) {
    // Among same-named functions, and for a definition that lost, the symbol may be another function's.
    if link.case.variants("unit").len() > 1 {
        return;
    }
    let symbols = objdump::symbols(link.dir, link.tools.cpu, "app");
    for mark in &link.map.marks {
        if let (Some(address), Some(extent)) = (mark.address, symbols.get(&mark.function)) {
            assert!((extent.start..=extent.end).contains(&address), "nm says {extent:x?} of {mark:#x?}");
        }
    }
}

fn sizes_agree_with_objdump(link: &Link) {
    for mark in link.map.marks.iter().filter(|mark| mark.size.is_some()) {
        let instruction = link.instruction_at(mark);
        assert!(mark.size == Some(instruction.size) && !mark.instruction.is_empty(), "{instruction:x?} {mark:#x?}");
    }
}

fn another_link_in_the_binary_format_gives_the_same_map(link: &Link) {
    assert_eq!(Map::parse(&link.dir.read_text("app.ldmark.json")), link.map);
    link.dir.remove("app.ldmark.json");
    link.tools.link_wrapped(link.dir, &format!("--format=binary {}", link.case.options()), &link.arguments);
    assert_eq!(link.dir.map("app.ldmark"), link.map, "{}", link.arguments);
    link.dir.remove("app.ldmark");
}
