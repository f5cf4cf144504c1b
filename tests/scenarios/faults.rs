//! Whatever goes wrong: no partial map, no old map beside a new file, no temporary file, no orphaned linker.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;

use crate::fixtures::{assert_main_is_marked, compile_main, marked_function, wrapper, write_stand_in};
use crate::support::{CLANG, GCC, Scratch, Toolchain, beacon, scenario};

/// Stripped, so that the wrapper has a temporary file to clean up.
const LINK: &str = "-s -e main main.o -o app";

scenario!(no_room_for_the_map, on[GCC]);
fn no_room_for_the_map(dir: &Scratch, tools: Toolchain) {
    let marks = "LDMARK(\"many\");".repeat(1000);
    tools.compile(dir, "main.c", &format!("#include \"ldmark.h\"\nint main(void) {{ {marks} return 0; }}"), "");
    let before = dir.files();
    for format in ["json", "binary"] {
        let link = format!("{} --ldmark-format={format} {LINK}", wrapper(tools));
        dir.run(&link);
        // The limit lets the program through, and stops the map part of the way, as a full disk would.
        dir.attempt(format!("trap '' XFSZ; ulimit -f 64; {link}")).assert_refused(&["app.ldmark"]);
        assert_eq!(dir.files(), before);
    }
}

scenario!(a_map_that_cannot_be_written, on[GCC]);
fn a_map_that_cannot_be_written(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("taken/file", "");
    let before = dir.files();
    for path in ["no/such/folder/map.json", "main.c/map.json", "taken"] {
        dir.attempt(format!("{} --ldmark-map={path} {LINK}", wrapper(tools))).assert_refused(&[path]);
        assert_eq!(dir.files(), before);
    }
}

scenario!(a_linker_that_is_killed, on[GCC]);
fn a_linker_that_is_killed(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for signal in [libc::SIGKILL, libc::SIGSEGV, libc::SIGTERM] {
        write_stand_in(dir, tools, &format!("echo half >app; kill -{signal} $$"));
        let before = dir.files();
        dir.run(format!("{} {LINK}", wrapper(tools)));
        let outcome = dir.attempt(format!("ulimit -c 0; exec ldmark-ld --ldmark-linker=./stand-in {LINK}"));
        assert!(outcome.status.signal() == Some(signal) && outcome.stderr.is_empty(), "{outcome}");
        dir.run("rm -f app");
        assert_eq!(dir.files(), before);
    }
}

scenario!(an_interrupted_link, on[GCC]);
/// Ctrl-C goes to the whole process group. A build tool's timeout goes to the wrapper alone.
fn an_interrupted_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_stand_in(dir, tools, "echo $$ >started; exec sleep 60");
    dir.run("mkfifo started");
    let before = dir.files();
    for (signal, group) in [(libc::SIGINT, "-"), (libc::SIGTERM, ""), (libc::SIGHUP, "")] {
        // A test run in the background inherits an ignored SIGINT.
        let line = format!("exec env --default-signal ldmark-ld --ldmark-linker=./stand-in {LINK}");
        let mut wrapper = dir.command("sh").args(["-c", &line]).process_group(0).spawn().unwrap();
        let linker = dir.run("timeout 60 cat started").stdout;
        dir.run(format!("kill -{signal} {group}{}", wrapper.id()));
        assert_eq!(wrapper.wait().unwrap().signal(), Some(signal));
        // A process that has ended has no command line, even before it is reaped.
        let command_line = std::fs::read(format!("/proc/{}/cmdline", linker.trim())).unwrap_or_default();
        assert!(command_line.is_empty(), "signal {signal} left the linker running");
        assert_eq!(dir.files(), before);
    }
}

scenario!(output_to_dev_null, on [GCC, CLANG]);
fn output_to_dev_null(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let before = dir.files();
    let outcome = dir.run(format!("{} -e main main.o -o /dev/null", wrapper(tools)));
    assert!(outcome.stderr.is_empty() && !Path::new("/dev/null.ldmark.json").exists(), "{outcome}");
    assert_eq!(dir.files(), before);
}

scenario!(many_links_at_once, on [GCC], needs "make");
fn many_links_at_once(dir: &Scratch, tools: Toolchain) {
    const LINKS: u32 = 12;
    compile_main(dir, tools);
    for n in 1..=LINKS {
        dir.write(format!("f{n}.c"), marked_function("own", 100 + n));
    }
    let programs: String = (1..=LINKS).map(|n| format!(" app{n}")).collect();
    dir.write("Makefile", format!("all:{programs}\napp%: f%.c\n\tgcc -B\"$$(ldmark shims)\" -s main.o $< -o $@\n"));
    // The folder of shims is new, so the links race to make that too.
    dir.run("XDG_DATA_HOME=$PWD/data ldmark run -- make -j && rm -r data app* && XDG_DATA_HOME=$PWD/data make -j");
    for n in 1..=LINKS {
        assert_main_is_marked(dir, tools, &format!("app{n}"));
        beacon::assert_marked(dir, &format!("app{n}"), tools.cpu, &[("own", 100 + n)]);
    }
    assert_eq!(dir.temporary_folder().read_dir().unwrap().count(), 0);
}
