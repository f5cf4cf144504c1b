//! Works out where each mark truly is, from the output's bytes and objdump, and judges the map by that.

use std::collections::{BTreeMap, BTreeSet};

use crate::attempt::Attempt;
use crate::program::{Evidence, Program, Site};
use crate::support::beacon::{self, Place};
use crate::support::target::Code;
use crate::support::{Cpu, Map, Scratch, map::Mark, objdump};

/// What one record of the map is worth. A record that is missing is wrong too.
pub enum Verdict {
    Live,
    Discarded,
    Unresolved(String),
    Wrong(String),
}

pub fn judge(dir: &Scratch, program: &Program, attempt: &Attempt, map: &Map) -> Vec<Verdict> {
    let bytes = &dir.read(attempt.output);
    let code = (!bytes.starts_with(b"\x7fELF")).then(|| Code::read(dir, attempt.cpu));
    let truth = locate_marks(&Output { dir, cpu: attempt.cpu, bytes, code }, program);
    let mut verdicts = Vec::new();
    for (name, places) in &truth {
        let records = map.marks_named(name);
        let is_certain = |site: &Site| site.name.as_deref() == Some(name) && attempt.certain_units.contains(&site.unit);
        if records.is_empty() && (!places.is_empty() || program.sites.iter().any(is_certain)) {
            verdicts.push(Verdict::Wrong(format!("{name} is not listed; it is at {places:x?}")));
        }
        verdicts.extend(judge_copies(&records, places));
    }
    let strangers = map.marks.iter().filter(|mark| !truth.contains_key(mark.name.as_str()));
    verdicts.extend(strangers.map(|mark| Verdict::Wrong(format!("no such mark was made: {mark:x?}"))));
    verdicts
}

fn judge_copies(records: &[&Mark], truth: &BTreeSet<Place>) -> Vec<Verdict> {
    let reported: BTreeSet<_> = records.iter().filter_map(|mark| mark.place()).collect();
    let unresolved = records.iter().filter(|mark| mark.status == "unresolved").count();
    // A true copy that no record can stand for was either left out or called discarded.
    let is_complete = truth.difference(&reported).count() <= unresolved;
    let judge = |mark: &&Mark| {
        let owners = records.iter().filter(|other| other.address == mark.address && !other.folded).count();
        match (mark.status.as_str(), mark.place()) {
            ("unresolved", None) => Verdict::Unresolved(format!("{}: {}", mark.name, mark.reason)),
            ("discarded", None) if is_complete => Verdict::Discarded,
            ("live", Some(place)) if is_complete && truth.contains(&place) && owners <= 1 => Verdict::Live,
            _ => Verdict::Wrong(format!("the truth is {truth:x?}, and the map has {mark:x?}")),
        }
    };
    records.iter().map(judge).collect()
}

fn locate_marks<'a>(output: &Output, program: &'a Program) -> BTreeMap<&'a str, BTreeSet<Place>> {
    let mut truth = BTreeMap::new();
    let mut explained = BTreeMap::<u32, BTreeSet<Place>>::new();
    for site in &program.sites {
        let places = output.locate(site);
        explained.entry(site.beacon).or_default().extend(&places);
        truth.extend(site.name.as_deref().map(|name| (name, places)));
    }
    for (beacon, places) in explained {
        assert_eq!(places, output.copies(beacon), "the oracle cannot explain every copy of beacon {beacon}");
    }
    truth
}

struct Output<'a> {
    dir: &'a Scratch,
    cpu: Cpu,
    bytes: &'a [u8],
    /// Present for Windows and macOS, where llvm-objdump is the judge.
    code: Option<Code>,
}

impl Output<'_> {
    fn copies(&self, beacon: u32) -> BTreeSet<Place> {
        match &self.code {
            Some(code) => code.find(beacon).into_iter().collect(),
            None => beacon::find(self.bytes, self.cpu, beacon).into_iter().collect(),
        }
    }

    fn locate(&self, site: &Site) -> BTreeSet<Place> {
        let copies = self.copies(site.beacon);
        match site.evidence {
            Evidence::Beacon => copies,
            Evidence::Callee { caller } => {
                let callees = self.copies(caller).into_iter().map(|place| self.next_callee(place));
                callees.map(|entry| *copies.iter().find(|copy| copy.address >= entry).expect("a twin")).collect()
            }
            Evidence::Witness => {
                let witness = format!("<{}>", site.name.as_deref().unwrap());
                let has_won = memchr::memmem::find(self.bytes, witness.as_bytes()).is_some();
                if has_won { copies } else { BTreeSet::new() }
            }
        }
    }

    /// The target of the first call after `place`.
    fn next_callee(&self, place: Place) -> u64 {
        if self.code.is_some() {
            return Code::next_callee(self.dir, place);
        }
        let listing = objdump::disassemble_at(self.dir, self.cpu, place, 64);
        let call = listing.iter().find(|instruction| instruction.is_call(self.cpu));
        call.and_then(objdump::Instruction::target).unwrap_or_else(|| panic!("no direct call in {listing:#x?}"))
    }
}
