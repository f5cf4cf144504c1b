//! `ldmark plugin`. The other tests use the plugins that it builds.

use crate::support::{NOTHING, Scratch, Trial, trial};

pub fn trials() -> Vec<Trial> {
    vec![trial("building::what_is_missing_is_named", NOTHING, refusals), trial("building::once", NOTHING, once)]
}

/// An LLVM of this version, whose headers would be in `include`.
fn stand_in(dir: &Scratch, version: &str) {
    dir.write_script("config", &format!("case $1 in --version) echo {version};; --includedir) echo include;; esac"));
}

fn refusals(dir: &Scratch) {
    dir.attempt("ldmark plugin --llvm-config ./llvm-config-21").assert_refused(&["llvm-config-21", "llvm-21-dev"]);
    let plugin = "ldmark plugin --llvm-config ./config";
    stand_in(dir, "14.0.6");
    dir.attempt(plugin).assert_refused(&["LLVM 14", "llvm-22-dev"]);
    stand_in(dir, "19.1.7");
    dir.attempt(plugin).assert_refused(&["PassBuilder.h", "llvm-19-dev"]);
    dir.write("include/llvm/Passes/PassBuilder.h", "");
    dir.attempt(format!("CXX=./absent {plugin}")).assert_refused(&["./absent", "g++"]);
    dir.attempt(format!("CXX=false {plugin}")).assert_refused(&["could not build"]);
    dir.attempt(format!("{plugin} Absent.cpp")).assert_refused(&["Absent.cpp"]);
}

fn once(dir: &Scratch) {
    stand_in(dir, "22.1.0");
    dir.write("include/llvm/Passes/PassBuilder.h", "");
    dir.write_script("compiler", "for output; do :; done; echo built | tee -a runs >\"$output\"");
    let plugin = || dir.run("XDG_CACHE_HOME=$PWD/cache CXX=./compiler ldmark plugin --llvm-config ./config").stdout;
    let first = plugin();
    assert_eq!((plugin(), dir.read_text("runs")), (first.clone(), "built\n".into()));
    stand_in(dir, "22.1.1");
    assert_ne!(plugin(), first);
    assert_eq!(dir.run("ls -A cache/ldmark/plugins").stdout.lines().count(), 2);
}
