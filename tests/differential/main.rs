//! Links generated programs in generated ways, and has an independent oracle judge every mark.
//!
//! `DIFFERENTIAL_SEED` is the first program's seed, and `DIFFERENTIAL_LINKS` the number of links for each of the
//! `DIFFERENTIAL_FORMATS`: `elf`, `pe` and `mach-o`. Each program is one test, named after its seed, and a failure leaves its folder behind. With `DIFFERENTIAL_STRICT` set, a single
//! unresolved mark is a failure too. `DIFFERENTIAL_OPTIONS` are passed to `ldmark run`.

mod attempt;
mod build;
mod link;
mod oracle;
mod other_systems;
mod program;
#[path = "../support/mod.rs"]
mod support;
mod tally;

use std::process::ExitCode;

use attempt::Attempt;
use build::Build;
use fastrand::Rng;
use link::Link;
use oracle::Verdict;
use program::{Format, Program};
use support::{Map, Scratch};
use tally::Tally;

/// Compiling costs more than linking, so each program's objects serve several links.
const LINKS_PER_PROGRAM: u64 = 10;
/// Each with its name, and the number of links in an ordinary run.
const FORMATS: [(Format, &str, u64); 3] =
    [(Format::Elf, "elf", 200), (Format::Pe, "pe", 60), (Format::MachO, "mach-o", 60)];
const UNRESOLVED_LIMIT: f64 = 0.0002;

fn main() -> ExitCode {
    let first = setting("DIFFERENTIAL_SEED", 1);
    let chosen = std::env::var("DIFFERENTIAL_FORMATS").ok();
    let mut trials = Vec::new();
    for (format, name, links) in FORMATS {
        if chosen.as_ref().is_none_or(|chosen| chosen.split(',').any(|one| one == name)) {
            let programs = setting("DIFFERENTIAL_LINKS", links).div_ceil(LINKS_PER_PROGRAM);
            trials.extend((first..first + programs).map(|seed| trial(seed, format)));
        }
    }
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

fn trial(seed: u64, format: Format) -> support::Trial {
    let mut rng = Rng::with_seed(seed);
    let program = Program::generate(&mut rng, format);
    let options = format!("--verbose {}", std::env::var("DIFFERENTIAL_OPTIONS").unwrap_or_default());
    if format == Format::Elf {
        let build = Build::choose(&mut rng, &program);
        let links: Vec<_> = (0..LINKS_PER_PROGRAM).map(|_| Link::choose(&mut rng, &build, &program)).collect();
        support::trial(format!("seed_{seed}::{build}"), build.needs(), move |dir| {
            build.compile(dir, &program);
            judge_each(dir, &program, links.iter().map(|link| link.prepare(dir, &options)));
        })
    } else {
        let build = other_systems::Build::choose(&mut rng, &program, format);
        let links: Vec<_> =
            (0..LINKS_PER_PROGRAM).map(|_| other_systems::Link::choose(&mut rng, &build, &program)).collect();
        support::trial(format!("seed_{seed}::{}", build.target), build.needs(), move |dir| {
            build.compile(dir, &program);
            judge_each(dir, &program, links.iter().map(|link| link.prepare(&options)));
        })
    }
}

fn judge_each(dir: &Scratch, program: &Program, attempts: impl Iterator<Item = Attempt>) {
    let mut last = None;
    for attempt in attempts {
        // Stopping here leaves this link's files in the folder.
        let faults = link_and_judge(dir, program, &attempt);
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        last = Some(attempt);
    }
    if let Some(attempt) = last.filter(|attempt| dir.exists(attempt.output)) {
        assert_equals_a_plain_link(dir, &attempt);
    }
}

/// Adds the link to the tallies, and describes each wrong record.
fn link_and_judge(dir: &Scratch, program: &Program, attempt: &Attempt) -> Vec<String> {
    let Attempt { command, output, .. } = attempt;
    let sidecar = format!("{output}.ldmark.json");
    let outcome = dir.attempt(format!("rm -f {output} {sidecar} && {command}"));
    if !outcome.status.success() {
        // Now and then a linker crashes by itself.
        assert!(!dir.attempt(&attempt.plain_command).status.success(), "{outcome}");
        println!("the linker refuses: {command}: {}", outcome.foreign_stderr().first().unwrap_or(&""));
        return Vec::new();
    }
    // Link-time optimisation may remove every mark, and then there is no map.
    let map = if dir.exists(&sidecar) { Map::parse(&dir.read_text(&sidecar)) } else { Map::default() };

    let second_links = usize::from(outcome.stderr.contains("linking again in private"));
    let mut tally = Tally { links: 1, second_links, ..Tally::default() };
    let mut faults = Vec::new();
    for verdict in oracle::judge(dir, program, attempt, &map) {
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
    tally::record(attempt, program.has_few_marks, tally);
    faults
}

fn assert_equals_a_plain_link(dir: &Scratch, attempt: &Attempt) {
    let output_of = |command: &str| {
        dir.run(command);
        dir.read(attempt.output)
    };
    let is_equal = dir.read(attempt.output) == output_of(&attempt.plain_command)
        || attempt.varies_by_itself && output_of(&attempt.command) == output_of(&attempt.plain_command);
    assert!(is_equal, "the output differs from that of {}", attempt.plain_command);
}
