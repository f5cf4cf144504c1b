//! From the addresses that other tools print to marks, functions and lines. The oracles are binutils.

use serde_json::Value;

use crate::support::objdump::{disassemble, symbols};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, beacon, repository, scenario};

const PROGRAM: &str = r#"#include "beacon.h"
int puts(const char *);
INLINE void inner(void) { BEACON(3); }
NOINLINE int add(void) { return puts("add") + 1; }
NOINLINE void work(void) {
    MARKED("before", 1);
    LDMARK_BEGIN("hot"); BEACON(2); inner(); LDMARK_END("hot");
    BEACON(4);
}
int main(void) { work(); return add() < 0; }
"#;

fn link(dir: &Scratch, tools: Toolchain, options: &str, flags: &str) {
    tools.compile(dir, "main.c", PROGRAM, "-g");
    tools.link_wrapped(dir, options, &format!("main.o {flags}"));
}

fn beacon_at(dir: &Scratch, tools: Toolchain, number: u32) -> u64 {
    beacon::find(&dir.read("app"), tools.cpu, number)[0].address
}

/// The kind and the first word of each answer to `input`.
#[track_caller]
fn answers(dir: &Scratch, arguments: &str, input: &str) -> Vec<String> {
    dir.write("queries", input);
    let printed = dir.run(format!("ldmark lookup {arguments} <queries")).stdout;
    printed.lines().map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(" ")).collect()
}

scenario!(addresses_as_tools_print_them, on [GCC, CLANG]);
fn addresses_as_tools_print_them(dir: &Scratch, tools: Toolchain) {
    link(dir, tools, "", "");
    let work = symbols(dir, tools.cpu, "app")["work"].clone();
    let at = beacon_at(dir, tools, 4);
    let offset = at - work.start;
    let loaded = at + 0x5555_5555_4000;
    for line in [
        format!("{at:016x}"),
        format!("\u{feff}0X{at:X}\r\n"),
        format!("    {at:x}:\t0f 1f 80 \tnopl 0x6bea0004(%rax)"),
        format!("#1  {at:#018x} in work () at main.c:8"),
        format!("    {loaded:x} work+{offset:#x} (/usr/bin/app)"),
        format!("[    1.234567] RIP: 0010:work+{offset:#x}/{:#x}", (work.end - work.start).next_multiple_of(16)),
        format!("./app(work+{offset:#x})[{loaded:#x}]"),
        format!("./app(+{at:#x})[{loaded:#x}]"),
        format!("==1139==ERROR: AddressSanitizer: SEGV on unknown address 0x0 (pc {at:#x} bp 0x1 sp 0x2 T0)"),
    ] {
        assert!(answers(dir, "app", &line).contains(&format!("function work+{offset:#x}")), "{line}");
    }
    for line in [format!("{:x} work+{offset:#x}", loaded + 1), "work+0x1000".into(), "work+0x1/0x2".into()] {
        assert_eq!(dir.attempt(format!("ldmark lookup app '{line}'")).status.code(), Some(1), "{line}");
    }
    dir.attempt(r"printf '\377\3761\0002\000' | ldmark lookup app").assert_refused(&["stdin", "UTF-16"]);
}

scenario!(a_name_stays_a_name, on[GCC]);
fn a_name_stays_a_name(dir: &Scratch, tools: Toolchain) {
    link(dir, tools, "", "");
    let printed = dir.run("ldmark lookup app add").stdout;
    assert_eq!(printed, format!("{:#x}  function  add\n", symbols(dir, tools.cpu, "app")["add"].start));

    // Its first word is an address in the program.
    tools.compile(dir, "main.c", &PROGRAM.replace("before", "1100 bytes in"), "");
    tools.link_wrapped(dir, "", "main.o");
    for query in ["1100 bytes in", "1100 b*"] {
        assert_eq!(answers(dir, "app", query), ["mark 1100"]);
    }
}

scenario!(ranges_and_earlier_marks, on [GCC, CLANG]);
fn ranges_and_earlier_marks(dir: &Scratch, tools: Toolchain) {
    for (options, flags) in [("", ""), ("--emit=calls", "-s"), ("--emit=calls --embed --table=compact --map=none", "")]
    {
        link(dir, tools, options, flags);
        let start = beacon_at(dir, tools, 2);
        let inside = answers(dir, "app", &format!("{:#x}", beacon_at(dir, tools, 3)));
        assert_eq!(inside[..2], ["range hot+0x7", "function work+0xe"]);
        let past = beacon_at(dir, tools, 4);
        assert_eq!(answers(dir, "app", &format!("{past:#x}"))[0], format!("after hot+{:#x}", past - start));
        assert_eq!(answers(dir, "app", &format!("{:#x}", start - 1))[0], "after before+0x6");
        // The marks of the function before do not count.
        assert!(answers(dir, "app", "main+0x1").iter().all(|answer| !answer.starts_with("after")));
    }
}

scenario!(entries_of_the_plt, on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd)]);
fn entries_of_the_plt(dir: &Scratch, tools: Toolchain) {
    link(dir, tools, "--emit=calls", "");
    let code = disassemble(dir, tools.cpu, "app");
    let entry = code.iter().find(|found| found.symbol == "puts@plt").unwrap();
    assert_eq!(answers(dir, "app", &format!("{:x}", entry.address + 4)), ["function puts@plt+0x4"]);
}

scenario!(the_thumb_bit, on[Cpu::Thumb.gcc(Linker::Bfd)]);
fn the_thumb_bit(dir: &Scratch, tools: Toolchain) {
    link(dir, tools, "", "");
    let code = disassemble(dir, tools.cpu, "app");
    let call = code.iter().find(|found| found.symbol == "main" && found.operands.ends_with("<work>")).unwrap();
    let printed = dir.run(format!("ldmark lookup app {:#x}", call.end() | 1)).stdout;
    assert!(printed.contains(&format!("{:#x}  return    from work", call.end())), "{printed}");
}

/// Each frame as `FUNCTION FILE:LINE`.
#[track_caller]
fn frames(dir: &Scratch, command: &str) -> Vec<String> {
    let printed = dir.run(format!("{command} --lines --json")).stdout;
    let rows = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["line"].take());
    let frames = rows.filter(Value::is_object);
    frames
        .map(|frame| format!("{} {}", frame["function"].as_str().unwrap(), frame["source"].as_str().unwrap()))
        .collect()
}

fn frames_by_addr2line(dir: &Scratch, arguments: &str) -> Vec<String> {
    let printed = dir.run(format!("addr2line -fi {arguments}")).stdout;
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines.len(), 4, "the test is broken: nothing was inlined");
    lines.chunks(2).map(|pair| pair.join(" ")).collect()
}

scenario!(lines_come_from_a_debug_file, on[GCC]);
fn lines_come_from_a_debug_file(dir: &Scratch, tools: Toolchain) {
    for build_id in ["none", "0x1234abcd"] {
        link(dir, tools, "--emit=calls", &format!("-Wl,--build-id={build_id}"));
        let at = beacon_at(dir, tools, 3);
        let expected = frames_by_addr2line(dir, &format!("-e app {at:#x}"));
        let lookup = format!("ldmark lookup app {at:#x}");
        assert_eq!(frames(dir, &lookup), expected);

        dir.run("objcopy --only-keep-debug --compress-debug-sections app app.debug");
        dir.run("objcopy --strip-all --add-gnu-debuglink=app.debug app && mkdir -p .debug && mv app.debug .debug");
        assert_eq!(frames(dir, &lookup), expected);
        assert!(dir.run("ldmark calls app --callee puts --lines").stdout.contains("main.c:4"));
        assert!(dir.run("ldmark disasm app --function add --lines").stdout.contains("main.c:4"));

        // The debug file of another link has the right name, and wrong lines.
        dir.run("mkdir -p symbols/.build-id/12 && mv .debug/app.debug symbols/.build-id/12/34abcd.debug");
        dir.run("gcc -g -O0 -I. main.c -o app.debug");
        dir.attempt(format!("{lookup} --lines")).assert_refused(&["app", "no debug file of this link"]);
        if build_id != "none" {
            assert_eq!(frames(dir, &format!("LDMARK_DEBUG_PATH=symbols {lookup}")), expected);
        }
    }
}

scenario!(a_module_is_known_by_its_sections, on[GCC]);
fn a_module_is_known_by_its_sections(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", PROGRAM, "-g");
    dir.run("ld -r main.o -o module.ko");
    let code = disassemble(dir, tools.cpu, "module.ko");
    let offset = code.iter().find(|found| found.operands.starts_with("0x6bea0003")).unwrap().address;
    let loaded = 0xffff_ffff_c000_1230 + offset;
    dir.write("sections/.text", "0xffffffffc0001230\n");
    dir.write("sections/.not.in.the.file", "0xffffffffc0009000\n");

    for place in ["--section .text=ffffffffc0001230", "--sections-from sections"] {
        let arguments = format!("module.ko {place}");
        assert_eq!(answers(dir, &arguments, &format!("{loaded:x}"))[..2], ["range hot+0x7", "function work+0xe"]);
        let by_name = dir.run(format!("ldmark lookup {arguments} hot")).stdout;
        assert!(by_name.starts_with(&format!("{:#x}  mark", loaded - 7)), "{by_name}");
    }
    for query in ["work+0xe/0x20 [module]".to_owned(), format!(".text+{offset:#x}")] {
        assert_eq!(answers(dir, "module.ko", &query)[0], "range hot+0x7");
    }
    let expected = frames_by_addr2line(dir, &format!("-e module.ko -j .text {offset:#x}"));
    assert_eq!(frames(dir, "ldmark lookup module.ko work+0xe"), expected);

    dir.attempt("ldmark lookup module.ko hot --section .txt=0x1000").assert_refused(&["module.ko", "no section .txt"]);
    dir.write("sections/.text", "0x0000000000000000\n");
    dir.attempt("ldmark lookup module.ko hot --sections-from sections").assert_refused(&["sections", "root"]);
}

scenario!(require_checks_a_module_that_only_names, on[GCC]);
fn require_checks_a_module_that_only_names(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", PROGRAM, "");
    let link = "ld -r main.o -o module.ko";
    let passed = dir.run(format!("ldmark run --only='*.ko' --require=hot -- {link}"));
    assert!(!passed.warns() && passed.stderr.contains("0 maps, 2 live marks"), "{passed}");
    dir.attempt(format!("ldmark run --only='*.ko' --require=cold -- {link}")).assert_refused(&["module.ko", "cold"]);
    assert!(!dir.exists("module.ko"));
    // Here it is a step towards a program, whose other inputs may have the mark.
    dir.run(format!("ldmark run --require=cold -- {link}"));
}

scenario!(show_filters_marks, on[GCC]);
fn show_filters_marks(dir: &Scratch, tools: Toolchain) {
    tools.compile(
        dir,
        "main.c",
        &format!("{PROGRAM} void unused(void) {{ LDMARK(\"gone\"); }}"),
        "-ffunction-sections",
    );
    tools.link_wrapped(dir, "", "main.o -Wl,--gc-sections");
    for (filter, expected) in
        [("--status discarded", "gone"), ("--mark 'h*'", "hot"), ("-m '*e' --status live", "before")]
    {
        let map = Map::parse(&dir.run(format!("ldmark show app --json {filter}")).stdout);
        assert_eq!(Vec::from_iter(map.marks.iter().map(|mark| &mark.name)), [expected]);
    }
    assert_eq!(dir.attempt("ldmark show app --status unresolved").status.code(), Some(1));
}

scenario!(the_guides_crash, on [GCC], needs "gdb");
fn the_guides_crash(dir: &Scratch, _: Toolchain) {
    let guides = std::fs::read_to_string(repository().join("docs/guides.md")).unwrap();
    let session = guides.split("## From a crash to marks").nth(1).unwrap().split("```").nth(1).unwrap();
    dir.write("words.c", include_str!("../../examples/words.c"));
    let mut printed = String::new();
    for command in session.lines().filter_map(|line| line.strip_prefix("$ ")) {
        printed = dir.run(command).stdout;
    }
    for part in ["hash", "function  digest+", "inlined   mix", "words.c:6", "words.c:12"] {
        assert!(session.contains(part) && printed.contains(part), "{part} is not in {printed}");
    }
}
