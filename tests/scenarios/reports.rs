//! Reports that the real tools write about a running program. The oracle is the source, which has one statement a line.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{CLANG, GCC, Scratch, Toolchain, scenario};

/// The call of `die` is the last instruction of `sell`, so its return address is in no function, or in `innocent`.
const LIBRARY: &str = r#"#include <execinfo.h>
#include <stdlib.h>
#include "ldmark.h"
static __attribute__((noinline, noreturn)) void die(void) { void *f[4]; backtrace_symbols_fd(f, backtrace(f, 4), 1); exit(0); }
static inline __attribute__((always_inline)) void insist(int ok) { if (!ok) die(); }
void sell(void) {
    LDMARK("sale");
    insist(0);
}
int innocent(int x) { return x + 1; }
"#;

const PROGRAM: &str = r#"#include "ldmark.h"
void sell(void);
static __attribute__((noinline)) void poke(volatile int *place) {
    LDMARK("poked");
    *place = 1;
}
int main(int count, char **words) {
    if (count > 1) poke((int *)words[count]);
    sell();
    return 0;
}
"#;

fn build(dir: &Scratch, tools: Toolchain, options: &str, flags: &str) {
    tools.compile(dir, "shop.c", LIBRARY, "-g -O1");
    tools.compile(dir, "main.c", PROGRAM, &format!("-g -O1 {flags}"));
    let cc = format!("ldmark run {options} -- {} -Wl,--build-id", tools.cc());
    dir.run(format!("{cc} -shared -Wl,-soname,libshop.so.1 shop.o -o libshop.so.1.2"));
    dir.run("ln -sf libshop.so.1.2 libshop.so.1");
    dir.run(format!("{cc} {flags} -pie main.o libshop.so.1 -Wl,-rpath,$PWD -o app"));
}

/// What was added to each line of `log` that got anything, with no folders and no offsets.
#[track_caller]
fn added(dir: &Scratch, command: &str) -> Vec<String> {
    let log = dir.read_text("log");
    let copy = dir.run(format!("{command} <log")).stdout;
    assert_eq!(log.lines().count(), copy.lines().count());
    let mut texts = Vec::new();
    for (line, copied) in log.lines().zip(copy.lines()).filter(|(line, copied)| line != copied) {
        let words = copied.strip_prefix(line).unwrap().strip_prefix("  # ").unwrap().split(' ');
        let plain = words.map(|word| word.rsplit('/').next().unwrap().split('+').next().unwrap());
        texts.push(plain.collect::<Vec<_>>().join(" "));
    }
    texts
}

const STACK: [&str; 3] =
    ["die at shop.c:4", "insist at shop.c:5, inlined in sell at shop.c:8; mark sale", "main at main.c:9"];

scenario!(a_backtrace_through_a_library, on [GCC, CLANG]);
fn a_backtrace_through_a_library(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "", "");
    dir.run("./app >log");
    assert_eq!(added(dir, "ldmark symbolize")[..3], STACK);

    // Elsewhere, the lines' paths lead nowhere, and the library has its real name only.
    dir.run("mkdir kept && rm libshop.so.1 && mv app app.* libshop.* kept");
    assert_eq!(added(dir, "ldmark symbolize kept/app kept/libshop.so.1.2")[..3], STACK);
    let answers = dir.attempt("ldmark lookup kept/libshop.so.1.2 --lines <log");
    assert!(answers.stdout.contains("inlined   insist") && !answers.stdout.contains("innocent"), "{answers}");
    assert_eq!(answers.stdout.matches("  function  ").count(), 2, "{answers}");
    assert!(answers.stderr.contains("in another module"), "{answers}");
}

scenario!(a_file_of_the_same_name_is_not_the_module, on[GCC]);
fn a_file_of_the_same_name_is_not_the_module(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "", "");
    dir.run("./app | head -1 >log && mkdir other && gcc -O0 -fPIC -shared shop.c -o other/libshop.so.1");
    let answers = dir.attempt("ldmark lookup other/libshop.so.1 <log");
    assert!(answers.stdout.is_empty() && answers.stderr.contains("in another build"), "{answers}");
}

scenario!(a_signal_handlers_backtrace_has_the_faulting_instruction, on[GCC]);
fn a_signal_handlers_backtrace_has_the_faulting_instruction(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include <execinfo.h>
#include <signal.h>
#include <unistd.h>
static void report(int number) { void *f[4]; backtrace_symbols_fd(f, backtrace(f, 4), 1); _exit(0); }
__attribute__((noipa)) int read_first(int *place) { return *place; }
int main(void) { signal(SIGSEGV, report); return read_first(0) + 1; }
"#;
    tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", source, "-g"));
    dir.run("./app | grep app >log");
    assert_eq!(added(dir, "ldmark symbolize"), ["report at main.c:4", "read_first at main.c:5", "main at main.c:6"]);
}

scenario!(a_sanitizers_report, on[GCC]);
scenario!(a_sanitizers_report, on [CLANG], needs "llvm-symbolizer-22");
fn a_sanitizers_report(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "--store=maps", "-fsanitize=address");
    for setting in ["symbolize=1", "symbolize=0"] {
        dir.attempt(format!("ASAN_OPTIONS={setting} ./app crash 2>&1 | grep '#[01] ' >log"));
        assert_eq!(added(dir, "ldmark symbolize app"), ["poke at main.c:5; after poked", "main at main.c:8"]);
    }
    let log = dir.read_text("log");
    let Some((_, id)) = log.split_once("BuildId: ") else { return };
    let (folder, name) = id.split_once(')').unwrap().0.split_at(2);

    // The program is linked again, and only the store and a debug file still know the one that crashed.
    dir.run(format!("mkdir -p debug/.build-id/{folder} && objcopy --only-keep-debug app old.debug"));
    build(dir, tools, "", "-fsanitize=address -O0");
    let refused = dir.run("ldmark symbolize app <log");
    assert!(refused.stdout == log && refused.warns(), "{refused}");
    let symbolize = "LDMARK_STORE=maps LDMARK_DEBUG_PATH=debug ldmark symbolize";
    assert!(!added(dir, symbolize).iter().any(|text| text.contains("main.c")));
    dir.run(format!("mv old.debug debug/.build-id/{folder}/{name}.debug"));
    assert_eq!(added(dir, symbolize), ["poke at main.c:5; after poked", "main at main.c:8"]);
}

scenario!(gdbs_stack_needs_no_base, on [GCC], needs "gdb");
fn gdbs_stack_needs_no_base(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "", "");
    dir.run("gdb -nx -batch -ex run -ex 'x/i $pc' -ex up --args ./app crash 2>&1 | grep '^=>\\|^#1' >log");
    assert_eq!(added(dir, "ldmark symbolize app"), ["poke at main.c:5; mark poked", "main at main.c:8"]);
}

const INLINED_FAULT: &str = r#"static inline __attribute__((always_inline)) void put(volatile int *place) { *place = 1; }
__attribute__((noipa)) void poke(int *place) { __asm__("nop"); put(place + 1); }
static inline __attribute__((always_inline)) void relay(void) { poke(0); }
int main(void) { relay(); return 1; }
"#;

/// Its one long function lies where all those of `INLINED_FAULT` do.
const STRANGER: &str = r#"void other(void) { __asm__(".fill 400, 1, 0x90"); }
int main(void) { return 0; }
"#;

scenario!(gdbs_names_must_be_those_at_the_address, on [GCC], needs "gdb");
fn gdbs_names_must_be_those_at_the_address(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", INLINED_FAULT);
    dir.write("other.c", STRANGER);
    dir.write("later.c", INLINED_FAULT.replace("__attribute__((noipa))", "__asm__(\"nop\"); __attribute__((noipa))"));
    dir.run("for name in main other later; do gcc -g -O1 -no-pie $name.c -o $name; done");
    dir.run("gdb -nx -batch -ex run -ex 'x/i $pc' -ex bt ./main 2>&1 | grep '^=>\\|0x.* in relay' >log");
    assert_eq!(
        added(dir, "ldmark symbolize main"),
        ["put at main.c:1, inlined in poke at main.c:2", "relay at main.c:3, inlined in main at main.c:4"]
    );
    assert_eq!(added(dir, "ldmark symbolize other"), [""; 0]);
    dir.run("sed -i 2d log");
    assert_eq!(added(dir, "ldmark symbolize later"), [""; 0]);
}

scenario!(a_sanitizers_names_must_be_those_at_the_address, on[GCC]);
fn a_sanitizers_names_must_be_those_at_the_address(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", INLINED_FAULT);
    dir.write("other.c", STRANGER);
    let crash = "-O1 -fsanitize=address -fPIE -pie main.c -o app && ./app 2>&1 | grep '#.* in poke ' >log";
    dir.run(format!("gcc -g {crash}"));
    assert_eq!(added(dir, "ldmark symbolize app"), ["put at main.c:1, inlined in poke at main.c:2"]);
    dir.run(format!("gcc {crash}"));
    assert_eq!(added(dir, "ldmark symbolize"), ["poke"]);
    dir.run("gcc -O1 -fsanitize=address -fPIE -pie other.c -o app");
    assert_eq!(added(dir, "ldmark symbolize"), [""; 0]);
}

scenario!(a_rust_backtrace, on [GCC], needs "rustc");
fn a_rust_backtrace(dir: &Scratch, _: Toolchain) {
    dir.write("shop.rs", "fn sell() {\n    panic!();\n}\nfn main() {\n    sell();\n}\n");
    dir.run("rustc -g shop.rs && RUST_BACKTRACE=full ./shop 2>&1 | grep ' - shop' >log");
    assert_eq!(added(dir, "ldmark symbolize shop"), ["shop::sell at shop.rs:2", "shop::main at shop.rs:5"]);
}

scenario!(a_shuffled_copy_has_its_originals_lines, on[GCC]);
fn a_shuffled_copy_has_its_originals_lines(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "--emit=blocks,fixups", "");
    dir.run("ldmark shuffle app --seed 1 -o copy && ./copy | grep '^./copy' >log");
    assert_eq!(added(dir, "ldmark symbolize"), STACK[2..]);
}

scenario!(other_lines_are_copied_byte_for_byte, on[GCC]);
fn other_lines_are_copied_byte_for_byte(dir: &Scratch, tools: Toolchain) {
    build(dir, tools, "", "");
    let frames = dir.run("./app").stdout;
    let frame = frames.lines().nth(2).unwrap();
    let main = dir.run("nm app | grep ' main$' | cut -c13-16").stdout;
    let mut others = format!("Dec 12 the feed was 0x{main}{main}./absent(+0x1139)[0x1139]\r\n").into_bytes();
    others.extend(b"\xff\0\x1b[2J\r\rtext\n\n");
    others.extend(format!("{}{frame}\n", " ".repeat(3 << 20)).bytes());
    dir.write("log", [&others, format!("{frame}\r\nno line break").as_bytes()].concat());
    dir.run("ldmark symbolize app <log >copy");
    let copy = dir.read("copy");
    let rest = String::from_utf8_lossy(copy.strip_prefix(&others[..]).expect("the other lines are the same"));
    assert!(rest.starts_with(&format!("{frame}  # main+")) && rest.ends_with("main.c:9\r\nno line break"), "{rest}");

    // The answer comes while the input is still open.
    let mut child =
        dir.command("ldmark").arg("symbolize").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{frame}").unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().contains("main.c:9"));
    assert!(child.wait().unwrap().success());
}

scenario!(a_process_outlives_its_file, on[GCC]);
fn a_process_outlives_its_file(dir: &Scratch, tools: Toolchain) {
    let source = "#include <stdio.h>\nint early(void) { return getchar(); }\n\
                  int main(void) { printf(\"%p\\n\", early); fflush(stdout); return early() > 0; }";
    tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", source, "-g"));
    let mut command = dir.command("sh");
    let mut child = command.args(["-c", "exec ./app"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let lookup = format!("ldmark lookup app --lines --pid {} {address}", child.id());
    dir.remove("app");
    for source in [None, Some(source.replace("early", "late"))] {
        if let Some(source) = source {
            tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", &source, "-g -O0"));
        }
        let answer = dir.run(&lookup);
        assert!(answer.stdout.contains("function  early\n") && answer.stdout.contains("main.c:2"), "{answer}");
    }
    assert!(child.wait().unwrap().success());
}
