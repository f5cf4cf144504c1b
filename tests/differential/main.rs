//! Links generated programs in generated ways, and has an independent oracle judge every mark.
//!
//! `DIFFERENTIAL_SEED` is the first program's seed, and `DIFFERENTIAL_LINKS` the number of links. Each program is
//! one test, named after its seed, and a failure leaves its folder behind. With `DIFFERENTIAL_STRICT` set, a single
//! unresolved mark is a failure too. `DIFFERENTIAL_OPTIONS` are passed to `ldmark run`.

mod build;
mod link;
mod oracle;
mod program;
#[path = "../support/mod.rs"]
mod support;
mod tally;

use std::process::ExitCode;

use build::Build;
use fastrand::Rng;
use link::Link;
use oracle::Verdict;
use program::Program;
use support::{Map, Scratch};
use tally::Tally;

/// Compiling costs more than linking, so each program's objects serve several links.
const LINKS_PER_PROGRAM: u64 = 10;
const QUICK_RUN: u64 = 200;
const UNRESOLVED_LIMIT: f64 = 0.0002;

fn main() -> ExitCode {
    let first = setting("DIFFERENTIAL_SEED", 1);
    let programs = setting("DIFFERENTIAL_LINKS", QUICK_RUN).div_ceil(LINKS_PER_PROGRAM);
    let trials = (first..first + programs).map(trial).collect();
    let conclusion = libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials);

    let total = tally::print();
    if total.unresolved as f64 > UNRESOLVED_LIMIT * (total.live + total.discarded) as f64 {
        println!("more than {}% of the marks are unresolved", UNRESOLVED_LIMIT * 100.0);
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn trial(seed: u64) -> support::Trial {
    let mut rng = Rng::with_seed(seed);
    let program = Program::generate(&mut rng);
    let build = Build::choose(&mut rng, &program);
    let links: Vec<_> = (0..LINKS_PER_PROGRAM).map(|_| Link::choose(&mut rng, &build, &program)).collect();
    support::trial(format!("seed_{seed}::{build}"), build.needs(), move |dir| {
        build.compile(dir, &program);
        for link in &links {
            // Stopping here leaves this link's files in the folder.
            let faults = link_and_judge(dir, &program, link);
            assert!(faults.is_empty(), "{}", faults.join("\n"));
        }
        if dir.exists("app") {
            assert_equals_a_plain_link(dir, links.last().unwrap());
        }
    })
}

/// Adds the link to the tallies, and describes each wrong record.
fn link_and_judge(dir: &Scratch, program: &Program, link: &Link) -> Vec<String> {
    let options = std::env::var("DIFFERENTIAL_OPTIONS").unwrap_or_default();
    let command = link.prepare(dir, &format!("--verbose {options}"));
    let outcome = dir.attempt(format!("rm -f app app.ldmark.json && {command}"));
    if !outcome.status.success() {
        // Now and then a linker crashes by itself.
        assert!(!dir.attempt(link.plain_command()).status.success(), "{outcome}");
        return Vec::new();
    }
    let output = dir.read("app");
    // Link-time optimisation may remove every mark, and then there is no map.
    let map =
        if dir.exists("app.ldmark.json") { Map::parse(&dir.read_text("app.ldmark.json")) } else { Map::default() };

    let second_links = usize::from(outcome.stderr.contains("linking again in private"));
    let mut tally = Tally { links: 1, second_links, ..Tally::default() };
    let mut faults = Vec::new();
    for verdict in oracle::judge(dir, program, link, &output, &map) {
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
    tally::record(link, program.has_few_marks, tally);
    faults
}

fn assert_equals_a_plain_link(dir: &Scratch, link: &Link) {
    let wrapped = dir.read("app");
    let plain = dir.run(link.plain_command());
    assert!(dir.read("app") == wrapped, "the output differs from that of {}", plain.line);
}
