//! Probes, failed links and links that are none of ldmark's business look exactly as they do without it.

use crate::fixtures::{GOLD, assert_main_is_marked, compile_main, marked_function, wrapper};
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, scenario};

/// Runs the linker bare and wrapped, and compares status, streams and the named files. Returns standard output.
#[track_caller]
fn assert_indistinguishable(dir: &Scratch, tools: Toolchain, prefix: &str, arguments: &str, files: &[&str]) -> String {
    let linker = format!("\"$(command -v {})\"", tools.ld());
    let observe = |program: String| {
        dir.run(format!("rm -f {} app.ldmark.json", files.join(" ")));
        let outcome = dir.attempt(format!("{prefix} {program} {arguments}"));
        let contents: Vec<_> = files.iter().map(|name| dir.read_text(name)).collect();
        (outcome.status, outcome.stdout, outcome.stderr, contents)
    };
    let plain = observe(linker.clone());
    let wrapped = observe(format!("ldmark-ld --ldmark-linker={linker}"));
    assert_eq!(wrapped, plain, "with `{arguments}`");
    plain.1
}

scenario!(probes, on EVERY_LINKER);
fn probes(dir: &Scratch, tools: Toolchain) {
    let before = dir.files();
    for arguments in ["--version", "-v", "-V", "--help", "--verbose", "", "--no-such-flag", "-m elf_x86_64 --version"] {
        assert_indistinguishable(dir, tools, "", arguments, &[]);
    }
    assert_eq!(dir.files(), before);
}

scenario!(probes_through_the_driver, on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd)]);
fn probes_through_the_driver(dir: &Scratch, tools: Toolchain) {
    let probe = tools.link_command("-Wl,--version");
    assert_eq!(dir.run(format!("{probe} -B\"$(ldmark shims)\"")).stdout, dir.run(probe).stdout);

    // This is how `configure` finds out what the linker can do.
    let ask = format!("$({} -print-prog-name=ld) -V", tools.cc());
    assert_eq!(dir.run(format!("ldmark run -- sh -c '{ask}'")).stdout, dir.run(ask).stdout);
}

scenario!(failed_links, on EVERY_LINKER);
fn failed_links(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.compile(dir, "broken.c", "void gone(void); void call(void) { gone(); }", "");
    for inputs in ["broken.o", "-s broken.o", "absent.o", "-labsent", "-T absent.ld", "@absent.rsp"] {
        dir.run(format!("{} -e main main.o -o app", wrapper(tools)));
        dir.attempt(format!("{} -e main main.o {inputs} -o app", wrapper(tools))).assert_refused(&[]);
        assert!(dir.exists("app") || !dir.exists("app.ldmark.json"), "with {inputs}, a map outlived its file");
        dir.run("rm -f app");
        assert_indistinguishable(dir, tools, "", &format!("-e main main.o {inputs} -o app"), &[]);
        assert!(!dir.exists("app.ldmark.json"));
    }
}

scenario!(chatty_links, on EVERY_LINKER);
fn chatty_links(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for flags in ["-v", "--trace", "--trace-symbol=main", "-e no_such_entry", "--gc-sections --print-gc-sections -s"] {
        assert_indistinguishable(dir, tools, "", &format!("-e main main.o {flags} -o app"), &["app"]);
        assert_main_is_marked(dir, tools, "app");
    }
    assert_indistinguishable(dir, tools, "", "-e main main.o", &["a.out"]);
    assert_main_is_marked(dir, tools, "a.out");
}

scenario!(partial_links, on EVERY_LINKER);
fn partial_links(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.compile(dir, "f.c", &marked_function("f", 2), "");
    assert_indistinguishable(dir, tools, "", "-r main.o f.o -o both.o", &["both.o"]);
    assert!(!dir.exists("both.o.ldmark.json"));
    tools.link(dir, "", "both.o");
    crate::support::beacon::assert_marked(dir, "app", tools.cpu, &[("in_main", 1), ("f", 2)]);
}

scenario!(output_that_is_not_elf, on [GCC, CLANG]);
fn output_that_is_not_elf(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    assert_indistinguishable(dir, tools, "LDMARK_EMIT=calls", "--oformat binary -e main main.o -o app", &["app"]);
    assert!(!dir.exists("app.ldmark.json"));
}

scenario!(the_users_own_map, on EVERY_LINKER);
fn the_users_own_map(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let mut requests = vec![("-Map=own.map", true), ("-Map own.map", true), ("-M", false), ("--print-map", false)];
    if tools.linker != Linker::Mold {
        requests.extend([("--cref", false), ("--cref -Map=own.map", true), ("-Map=/dev/stdout -M", false)]);
    }
    for (flags, writes_a_file) in requests {
        let files: &[_] = if writes_a_file { &["app", "own.map"] } else { &["app"] };
        let stdout = assert_indistinguishable(dir, tools, "", &format!("-s -e main main.o {flags} -o app"), files);
        assert_eq!(stdout.is_empty(), writes_a_file, "{flags}");
        assert_main_is_marked(dir, tools, "app");
    }
}

scenario!(another_language, on [GCC, GOLD], needs "/usr/share/locale/fr/LC_MESSAGES/ld.mo");
fn another_language(dir: &Scratch, tools: Toolchain) {
    let source = marked_function("main", 1) + &marked_function("unused", 2);
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    let link = "-s --gc-sections --print-gc-sections -e main main.o -o app";
    for flags in ["", "-M"] {
        assert_indistinguishable(dir, tools, "LC_ALL=C.UTF-8 LANGUAGE=fr", &format!("{link} {flags}"), &["app"]);
        crate::support::beacon::assert_marked(dir, "app", tools.cpu, &[("main", 1)]);
        dir.map("app").assert_discarded("unused");
    }
    let help = |language: &str| dir.run(format!("LC_ALL=C.UTF-8 LANGUAGE={language} {} --help", tools.ld())).stdout;
    assert!(help("fr") != help("en"), "the test is broken: the linker speaks no French");
}

scenario!(an_unmarked_link_leaves_no_map, on[GCC]);
fn an_unmarked_link_leaves_no_map(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.link_wrapped(dir, "", "main.o");
    tools.link_wrapped(dir, "--format=binary", "main.o");
    assert!(dir.exists("app.ldmark") && !dir.exists("app.ldmark.json"), "a map in the other format outlived its link");
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    tools.link_wrapped(dir, "", "main.o");
    assert!(!dir.exists("app.ldmark") && !dir.exists("app.ldmark.json"));
}
