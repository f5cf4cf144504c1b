//! Links generated programs in generated ways, and has an independent oracle judge every mark.
//!
//! `DIFFERENTIAL_SEED` is the first program's seed, and `DIFFERENTIAL_LINKS` the number of links. Each program is
//! one test, named after its seed, and a failure leaves its folder behind. With `DIFFERENTIAL_STRICT`
//! set, a single unresolved mark is a failure too.

mod build;
mod oracle;
mod program;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;

use build::{Build, Link};
use fastrand::Rng;
use oracle::Verdict;
use program::Program;
use support::{Cpu, Linker, Map, Scratch};

/// Compiling costs more than linking, so each program's objects serve several links.
const LINKS_PER_PROGRAM: u64 = 10;
const QUICK_RUN: u64 = 200;
const UNRESOLVED_LIMIT: f64 = 0.001;

#[derive(Default, Clone, Copy)]
struct Tally {
    links: usize,
    live: usize,
    discarded: usize,
    unresolved: usize,
    wrong: usize,
}

static TALLIES: Mutex<BTreeMap<(Cpu, Linker), Tally>> = Mutex::new(BTreeMap::new());

fn main() -> ExitCode {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = setting("DIFFERENTIAL_SEED", 1);
    let programs = setting("DIFFERENTIAL_LINKS", QUICK_RUN).div_ceil(LINKS_PER_PROGRAM);
    let trials = (first..first + programs).map(trial).collect();
    let conclusion = libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials);

    let total = print_tallies();
    if total.unresolved as f64 > UNRESOLVED_LIMIT * (total.live + total.discarded) as f64 {
        println!("more than {}% of the marks are unresolved", UNRESOLVED_LIMIT * 100.0);
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

fn trial(seed: u64) -> support::Trial {
    let mut rng = Rng::with_seed(seed);
    let program = Program::generate(&mut rng);
    let build = Build::choose(&mut rng, &program);
    let links: Vec<_> = (0..LINKS_PER_PROGRAM).map(|_| build.choose_link(&mut rng, &program)).collect();
    support::trial(format!("seed_{seed}::{build}"), build.needs(), move |dir| {
        build.compile(dir, &program);
        let faults: Vec<_> = links.iter().flat_map(|link| link_and_judge(dir, &program, link)).collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        assert_equals_a_plain_link(dir, links.last().unwrap());
    })
}

/// Adds the link to the tallies, and describes each wrong record.
fn link_and_judge(dir: &Scratch, program: &Program, link: &Link) -> Vec<String> {
    let command = link.tools.link_command(&link.arguments);
    dir.run(format!("rm -f app app.ldmark.json && ldmark run -- {command}"));
    let output = dir.read("app");

    let map = Map::parse(&dir.read_text("app.ldmark.json"));
    let verdicts = oracle::judge(dir, program, link, &output, &map);
    let mut faults = Vec::new();
    let mut tallies = TALLIES.lock().unwrap();
    let tally = tallies.entry((link.tools.cpu, link.tools.linker)).or_default();
    tally.links += 1;
    for verdict in verdicts {
        match verdict {
            Verdict::Live => tally.live += 1,
            Verdict::Discarded => tally.discarded += 1,
            Verdict::Unresolved(why) => {
                tally.unresolved += 1;
                let report = format!("unresolved: {why}: {command}");
                if std::env::var_os("DIFFERENTIAL_STRICT").is_some() {
                    faults.push(report)
                } else {
                    println!("{report}")
                }
            }
            Verdict::Wrong(why) => {
                tally.wrong += 1;
                faults.push(format!("wrong: {why}: {command}"));
            }
        }
    }
    faults
}

fn assert_equals_a_plain_link(dir: &Scratch, link: &Link) {
    let wrapped = dir.read("app");
    let plain = dir.run(link.tools.link_command(&link.arguments));
    assert!(dir.read("app") == wrapped, "the output differs from that of {}", plain.line);
}

fn print_tallies() -> Tally {
    let row = |title: &str, Tally { links, live, discarded, unresolved, wrong }| {
        println!(
            "{title:16}{links:6} links{live:8} live{discarded:8} discarded{unresolved:5} unresolved{wrong:5} wrong"
        );
    };
    let mut total = Tally::default();
    for ((cpu, linker), tally) in TALLIES.lock().unwrap().iter() {
        row(&format!("{cpu} {linker}"), *tally);
        total.links += tally.links;
        total.live += tally.live;
        total.discarded += tally.discarded;
        total.unresolved += tally.unresolved;
        total.wrong += tally.wrong;
    }
    if total.links > 0 {
        row("total", total);
    }
    total
}
