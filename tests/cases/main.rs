//! Each C, C++ or assembly file in this folder is a test, run once for each CPU and linker.
//!
//! ```c
//! //@ on: !bfd                  toolchains whose name holds one of the words, and none of the !words
//! //@ cflags: -O0               each line is one build
//! //@ unit: -DFIRST             each line compiles the file once more, to 1.o, 2.o and so on
//! //@ link: -Wl,--gc-sections   each line is one link of each build
//! //@ ldmark: --label=probe_*   options for `ldmark run`
//! //@ expect: kept live in main see expectation.rs
//! ```
//!
//! Every link also gets the checks in invariants.rs.

mod case;
mod expectation;
mod invariants;
#[path = "../support/mod.rs"]
mod support;

use std::sync::Arc;

use case::Case;
use support::{Compiler, Linker, Map, SUPPORTED, Scratch, Toolchain};

/// One link of a case, and what ldmark said about it.
pub struct Link<'a> {
    pub dir: &'a Scratch,
    pub case: &'a Case,
    pub tools: Toolchain,
    pub arguments: String,
    pub output: Vec<u8>,
    pub map: Map,
}

fn main() {
    let mut trials = Vec::new();
    for case in Case::all().into_iter().map(Arc::new) {
        for tools in SUPPORTED.into_iter().filter(|tools| case.applies_to(*tools)) {
            let case = Arc::clone(&case);
            let is_cxx = case.file.ends_with(".cc");
            let uses_plugin = tools.compiler == Compiler::Clang && tools.linker != Linker::Lld && case.uses_lto();
            let needs = [is_cxx.then_some("c++"), uses_plugin.then_some(support::LLVM_GOLD)].into_iter().flatten();
            trials.push(tools.trial(&case.name(), needs, move |dir, tools| run(dir, &case, tools)));
        }
    }
    support::run_trials(trials);
}

fn run(dir: &Scratch, case: &Case, tools: Toolchain) {
    for cflags in case.variants("cflags") {
        let mut objects = String::new();
        for (number, unit) in (1..).zip(case.variants("unit")) {
            let object = tools.compile(dir, &case.file, &case.text, &format!("{cflags} {unit}"));
            std::fs::rename(dir.path(object), dir.path(format!("{number}.o"))).unwrap();
            objects += &format!("{number}.o ");
        }
        for flags in case.variants("link") {
            let arguments = format!("{objects} {cflags} {flags}");
            let map = tools.link(dir, &case.options(), &arguments);
            let link = Link { dir, case, tools, arguments, output: dir.read("app"), map };
            for expectation in case.directives("expect") {
                if let Err(fault) = expectation::check(&link, expectation) {
                    panic!("`{expectation}` fails with `{}`: {fault}\n{:#x?}", link.arguments, link.map.marks);
                }
            }
            invariants::check(&link);
        }
    }
}
