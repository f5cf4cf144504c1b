//! Links generated programs in generated ways, shuffles each from every form of its map, and runs it. A program prints
//! what it finds out about itself, and a copy must print the same.
//!
//! `SHUFFLING_SEED` is the first seed, and `SHUFFLING_PROGRAMS` the number of programs. The objects of one seed serve
//! several programs, each of which links another choice of them. A failure leaves its folder behind.

mod build;
mod link;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod tally;

use std::process::ExitCode;

use build::Build;
use fastrand::Rng;
use link::Link;
use support::Scratch;
use tally::Tally;

const PROGRAMS_PER_SEED: u64 = 10;
const QUICK_RUN: u64 = 120;
/// Refusing everything, or pinning it, would break no program.
const MOST_REFUSED: f64 = 0.03;
const MOST_PINNED: f64 = 0.05;
const LEAST_MOVED: f64 = 0.8;

fn main() -> ExitCode {
    let first = setting("SHUFFLING_SEED", 1);
    let seeds = setting("SHUFFLING_PROGRAMS", QUICK_RUN).div_ceil(PROGRAMS_PER_SEED);
    let trials = (first..first + seeds).map(trial).collect();
    let conclusion = libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials);

    let total = tally::print();
    // A few programs say little about shares.
    let is_timid =
        total.refused_share() > MOST_REFUSED || total.pinned_share() > MOST_PINNED || total.moved_share() < LEAST_MOVED;
    if total.programs >= QUICK_RUN / 2 && is_timid {
        println!("too many programs were refused, or too little of their code moved");
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn trial(seed: u64) -> support::Trial {
    let mut rng = Rng::with_seed(seed);
    let build = Build::choose(&mut rng);
    let links: Vec<Link> = (0..PROGRAMS_PER_SEED).map(|_| Link::choose(&mut rng, &build)).collect();
    let needs: Vec<String> = links.iter().flat_map(|link| link.tools.needs()).collect();
    support::trial(format!("seed_{seed}::{}", build.tools.cpu), needs, move |dir| {
        build.compile(dir, &mut rng);
        for link in &links {
            try_program(dir, link, &mut rng);
        }
    })
}

fn try_program(dir: &Scratch, link: &Link, rng: &mut Rng) {
    dir.run("rm -rf app* copy* twice* store client");
    let command = link.prepare(dir);
    let linked = dir.attempt(&command);
    if !linked.status.success() {
        assert!(!dir.attempt(link.plain_command()).status.success(), "{linked}");
        return tally::record(link, Tally { unusable: 1, ..Tally::default() });
    }
    // Some choices of flags give a program that crashes before any shuffle.
    let original = dir.attempt(link.run_command("app"));
    if !original.status.success() {
        return tally::record(link, Tally { unusable: 1, ..Tally::default() });
    }

    let options = format!("--seed {} {}", rng.u64(..), if rng.u8(..8) == 0 { "--unit section" } else { "" });
    let shuffled = dir.attempt(format!("ldmark shuffle app {options} -o copy --json"));
    if !shuffled.status.success() {
        shuffled.assert_refused(&["app"]);
        println!("refused: {}: {command}", shuffled.stderr.trim());
        return tally::record(link, Tally { programs: 1, refused: 1, ..Tally::default() });
    }
    let assert_runs = |name: &str| {
        let copy = dir.attempt(link.run_command(name));
        assert!(copy.status.success() && copy.stdout == original.stdout, "{command}; {options}\n{original}\n{copy}");
    };
    assert_runs("copy");

    let mut others = vec!["app --map store/*/*.ldmark"];
    if link.is_embedded {
        dir.run("mkdir client && cp app client");
        others.push("client/app");
    }
    for other in others {
        dir.run(format!("ldmark shuffle {other} {options} -o copy2"));
        assert!(dir.read("copy") == dir.read("copy2"), "{other} gives another file: {command}; {options}");
    }
    let complaints = |name: &str| dir.attempt(format!("readelf -aW {name} >/dev/null")).stderr.lines().count();
    assert!(complaints("copy") == 0 || complaints("app") > 0, "readelf complains: {command}");
    // This tries the copy's own map.
    if rng.u8(..3) == 0 {
        dir.run("ldmark shuffle copy2 --seed 1 -o twice");
        assert_runs("twice");
    }

    let summary: serde_json::Value = serde_json::from_str(&shuffled.stdout).unwrap();
    let count = |field: &str| summary[field].as_u64().unwrap();
    let tally = Tally {
        programs: 1,
        bytes: count("bytes"),
        pinned_bytes: count("pinned_bytes"),
        moved_bytes: count("moved_bytes"),
        ..Tally::default()
    };
    tally::record(link, tally);
}
