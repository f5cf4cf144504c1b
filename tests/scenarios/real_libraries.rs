//! Labels all over the system's own static libraries, in a stripped and collected program. nm judges each by the same
//! link with its symbols.

use std::collections::{BTreeMap, BTreeSet};

use crate::fixtures::{compile_program, old_and_new_linkers};
use crate::support::{Cpu, Linker, Scratch, Toolchain, scenario};

const LABELS: usize = 400;

/// Each name that nm lists as defined, with the value of each definition. An indirect function is left out, since a
/// linker may list its PLT entry in place of its code.
fn definitions(dir: &Scratch, tools: Toolchain, files: &str) -> BTreeMap<String, Vec<u64>> {
    let mut found = BTreeMap::<String, Vec<u64>>::new();
    for line in dir.run(format!("{} --defined-only {files}", tools.cpu.tool("nm"))).stdout.lines() {
        if let [value, kind, name] = line.split(' ').collect::<Vec<_>>()[..]
            && !matches!(kind, "a" | "A" | "i" | "n" | "N")
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            found.entry(name.into()).or_default().push(u64::from_str_radix(value, 16).unwrap());
        }
    }
    found
}

scenario!(
    no_label_is_wrong_or_missing,
    on old_and_new_linkers().chain([Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Aarch64.clang(Linker::Lld), Cpu::Riscv64.gcc(Linker::Bfd)])
);
fn no_label_is_wrong_or_missing(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "c_library.c", "");
    tools.compile(dir, "rest.c", "int run_machine() { return 0; }", "");
    let library = dir.run(format!("{} -print-file-name=libc.a", tools.cc())).stdout;
    let in_library = definitions(dir, tools, library.trim());
    let mut flags = vec!["-Wl,--gc-sections"];
    if !tools.linker.is_gnu_ld() && tools.linker != Linker::Wild {
        flags.push("-Wl,--gc-sections,--icf=all");
    }
    for (seed, flags) in (1..).zip(flags) {
        let arguments = format!("-static {flags} c_library.o rest.o -lm");
        dir.run(tools.link_command(&arguments));
        let in_program = definitions(dir, tools, "app");
        let layout = || dir.run("readelf -SW app | grep ' A' | cut -d] -f2 | awk '{print $1, $3}'").stdout;
        let with_symbols = layout();

        let mut random = fastrand::Rng::with_seed(seed);
        let linked = in_library.keys().filter(|name| in_program.contains_key(*name));
        let mut labels: BTreeSet<&String> = random.choose_multiple(linked, LABELS).into_iter().collect();
        labels.extend(random.choose_multiple(in_library.keys(), LABELS));
        // These have no one address, which once made them vanish.
        labels.extend(in_library.keys().filter(|name| *name == "errno" || name.starts_with("__libc_tsd_")));
        let list = labels.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(",");
        dir.run(format!("ldmark run --label={list} -- {}", tools.link_command(&format!("-s {arguments}"))));
        // wild leaves out the symbols' section headers, which come before the code.
        let is_same_layout = layout() == with_symbols;
        assert!(is_same_layout || tools.linker == Linker::Wild, "the test is broken: stripping moved the sections");

        let map = dir.map("app");
        let mut live = 0;
        for name in labels {
            let marks = map.marks_named(name);
            let truth = in_program.get(name).cloned().unwrap_or_default();
            let addresses: Vec<u64> = marks.iter().filter_map(|mark| mark.address).collect();
            let unresolved: Vec<_> = marks.iter().filter(|mark| mark.status == "unresolved").collect();
            let context = format!("{flags}: nm has {name} at {truth:x?}, and the map has {marks:#x?}");
            for mark in &unresolved {
                assert!(mark.reason.contains("thread-local") || mark.reason.contains("merges"), "{context}");
            }
            let unlisted = truth.iter().filter(|address| is_same_layout && !addresses.contains(address)).count();
            assert!(unlisted <= unresolved.len() && truth.len() <= addresses.len() + unresolved.len(), "{context}");
            // nm does not show a definition that lost to another, or a local name that was folded away.
            if is_same_layout && in_library[name].len() == 1 && marks.iter().all(|mark| !mark.folded) {
                assert!(addresses.iter().all(|address| truth.contains(address)), "{context}");
            }
            live += addresses.len();
        }
        assert!(live > LABELS * 3 / 4, "the test is broken: only {live} labels are live");
    }
}
