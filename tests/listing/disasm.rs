//! `ldmark disasm`

use serde_json::Value;

use crate::support::{CLANG, Cpu, EVERY_CPU, GCC, Linker, NOTHING, Scratch, Toolchain, Trial, objdump, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        GCC.trial("disasm::filters", [], filters),
        GCC.trial("disasm::styles", ["c++", "script"], styles),
        GCC.trial("disasm::archives", ["ar"], archives),
        GCC.trial("disasm::undecodable_bytes", [], undecodable_bytes),
        GCC.trial("disasm::damaged_files", [], damaged_files),
        trial("disasm::refusals", NOTHING, refusals),
        Cpu::S390x.gcc(Linker::Bfd).trial("disasm::foreign", ["llvm-objdump-22"], foreign),
    ];
    let others = [CLANG, Cpu::Aarch64.clang(Linker::Lld), Cpu::Thumb.clang(Linker::Lld)];
    for tools in EVERY_CPU.map(|cpu| cpu.gcc(Linker::Bfd)).into_iter().chain(others) {
        trials.push(tools.trial("disasm::names", [], names));
        trials.push(tools.trial("disasm::jump_tables", [], jump_tables));
    }
    for tools in [Cpu::X86_64, Cpu::Riscv64, Cpu::Thumb].map(|cpu| cpu.gcc(Linker::Bfd)) {
        trials.push(tools.trial("disasm::source_lines", [], source_lines));
    }
    trials.extend(
        [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd), Cpu::I386.gcc(Linker::Bfd)]
            .map(|it| it.trial("disasm::stripped", [], stripped)),
    );
    trials
}

const WORK: &str = r#"#include "beacon.h"
int puts(const char *);
static volatile int counter = 1, table[8];
__attribute__((section(".text.far"))) static NOINLINE int elsewhere(int x) { return x * counter; }
NOINLINE int work(int x) {
    counter = 7; table[3] = x;
    MARKED("ready", 1);
    puts("hello there");
    return elsewhere(x) + 1;
}
int main(int n, char **v) { return work(n) != 8; }
"#;

#[track_caller]
fn rows(dir: &Scratch, arguments: &str) -> Vec<Value> {
    serde_json::from_str(&dir.run(format!("ldmark disasm {arguments} --json")).stdout).unwrap()
}

fn address(row: &Value) -> u64 {
    u64::from_str_radix(&row["address"].as_str().unwrap()[2..], 16).unwrap()
}

#[track_caller]
fn assert_shows(listing: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(listing.contains(phrase), "no {phrase:?} in\n{listing}");
    }
}

/// The instructions that objdump takes for calls carry the callees' names, in the object and in a stripped program.
fn names(dir: &Scratch, tools: Toolchain) {
    let flags = if tools.cc().contains("clang") { "-mno-global-merge -w" } else { "" };
    let object = tools.compile(dir, "main.c", WORK, flags);
    tools.link_wrapped(dir, "--emit fixups", &format!("{object} -s"));
    for file in ["main.o", "app"] {
        let listing = dir.run(format!("ldmark disasm {file} --function work")).stdout;
        assert_shows(&listing, &["counter", "table", "\"hello there\"", "mark ready", "puts", "elsewhere"]);
    }
    let calls = objdump::disassemble(dir, tools.cpu, "--disassemble=work main.o");
    let calls: Vec<_> = calls.iter().filter(|one| one.is_call(tools.cpu)).rev().take(2).collect();
    let rows = rows(dir, "main.o -f work");
    for (call, callee) in calls.iter().zip(["elsewhere", "puts"]) {
        let row = rows.iter().find(|row| address(row) == call.address).unwrap();
        assert!(row["text"].as_str().unwrap().contains(callee), "{row} should call {callee}");
    }
    assert_eq!(calls.len(), 2);
}

/// With no map, a stripped program still has its PLT, its strings and its unwind tables.
fn stripped(dir: &Scratch, tools: Toolchain) {
    dir.run(tools.link_command(&tools.compile(dir, "main.c", WORK, "")));
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    assert_shows(&dir.run("ldmark disasm app -f work").stdout, &["counter", "elsewhere", "puts@plt"]);
    dir.run(format!("{} app", tools.cpu.tool("strip")));
    let listing = dir.run(format!("ldmark disasm app -f sub_{:x}", symbols["work"].start)).stdout;
    assert_shows(&listing, &["puts@plt", "\"hello there\"", &format!("sub_{:x}\n", symbols["elsewhere"].start)]);
}

/// Case N holds beacon N, so the Nth target must lead to it before any other.
fn jump_tables(dir: &Scratch, tools: Toolchain) {
    const CASES: u32 = 24;
    let function = |name: &str, first: u32| {
        let cases: String =
            (0..CASES).map(|n| format!("case {n}: BEACON({}); return sink * {n};\n", first + n)).collect();
        format!("NOINLINE int {name}(unsigned x) {{ switch (x) {{\n{cases}}} return -1; }}\n")
    };
    let pick = function("pick", 0);
    let next = function("next", 100);
    let source =
        format!("#include \"beacon.h\"\nstatic volatile int sink;\n{pick}{next}int main(void) {{ return 0; }}");
    dir.run(tools.link_command(&tools.compile(dir, "main.c", &source, "")));
    let hex = |n| crate::support::beacon::encoding(tools.cpu, n).iter().map(|byte| format!("{byte:02x}")).collect();
    let beacons: Vec<String> = (0..CASES).map(hex).collect();
    for file in ["main.o", "app"] {
        let rows = rows(dir, &format!("{file} -f pick"));
        let targets = rows.iter().find_map(|row| row["comment"].as_str()?.split_once("targets: "));
        let (_, targets) = targets.unwrap_or_else(|| panic!("{file} shows no targets"));
        let from = |label: &str| rows.iter().position(|row| row["label"] == label).unwrap();
        let reached = |label: &str| {
            // In A32, gcc writes a row of branches in place of a table.
            let label = rows[from(label)]["text"].as_str().unwrap().strip_prefix("b      ").unwrap_or(label);
            rows[from(label)..].iter().find_map(|row| beacons.iter().position(|beacon| row["bytes"] == **beacon))
        };
        let reached: Vec<_> = targets.split(' ').map(reached).collect();
        assert_eq!(reached, (0..CASES as usize).map(Some).collect::<Vec<_>>(), "{file}: {targets}");
    }
}

fn source_lines(dir: &Scratch, tools: Toolchain) {
    dir.run(tools.link_command(&tools.compile(dir, "main.c", WORK, "-g")));
    for (file, section) in [("main.o", "-j .text"), ("app", "")] {
        let rows = rows(dir, &format!("{file} -f work --lines"));
        let addresses: Vec<_> = rows.iter().map(|row| format!("{:#x}", address(row))).collect();
        let truth = dir.run(format!("{} -e {file} {section} {}", tools.cpu.tool("addr2line"), addresses.join(" ")));
        let truth: Vec<_> = truth.stdout.lines().map(|line| line.split(" (").next().unwrap()).collect();
        assert_eq!(rows.iter().map(|row| row["source"].as_str().unwrap()).collect::<Vec<_>>(), truth, "{file}");
    }
    tools.compile(dir, "main.c", WORK, "");
    dir.attempt("ldmark disasm main.o --lines").assert_refused(&["main.o", "-g"]);
}

fn filters(dir: &Scratch, tools: Toolchain) {
    let map = tools.link(dir, "--emit blocks,fixups", &tools.compile(dir, "main.c", WORK, ""));
    let mark = map.only("ready").address.unwrap();
    let work = &objdump::symbols(dir, tools.cpu, "app")["work"];
    assert_eq!(rows(dir, "app --mark 'rea*'"), rows(dir, "app.ldmark.json --function work"));
    let one = rows(dir, &format!("app --addresses {mark:#x}..{:#x}", mark + 1));
    assert!(one.len() == 1 && one[0]["marks"][0] == "ready" && address(&one[0]) == mark, "{one:?}");
    for file in ["main.o", "app"] {
        // Two stores, a string and two calls.
        let block = &rows(dir, &format!("{file} -f work --blocks"))[0]["block"];
        assert!(block["size"] == work.end - work.start && block["fixups"] == 5, "{file}: {block}");
    }
    assert_eq!(dir.attempt("ldmark disasm app -f absent").status.code(), Some(1));
}

fn styles(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.cc", "namespace ns { void far(int); void near(long *p) { *p = 1; far(2); } }", "");
    let listing = |options: &str| dir.run(format!("ldmark disasm main.o -f ns::near {options}")).stdout;
    assert_shows(&listing(""), &["ns::near(long*):", "movq   $1,(%rdi)", "jmp    ns::far(int)"]);
    assert_shows(&listing("--no-demangle --syntax intel --bytes"), &["_ZN2ns3farEi", "ptr [rdi],1", "48c70701000000"]);
    assert!(!listing("").contains('\x1b') && listing("--color always").contains('\x1b'));
    let on_a_terminal = |no_color: &str| {
        dir.run(format!("TERM=xterm NO_COLOR={no_color} script -qec 'ldmark disasm main.o' /dev/null")).stdout
    };
    assert!(on_a_terminal("").contains('\x1b') && !on_a_terminal("1").contains('\x1b'));
}

fn archives(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "one.c", "int two(void); int one(void) { return two() + 1; }", "");
    tools.compile(dir, "two.c", "int two(void) { return 2; }", "");
    dir.run("ar rc plain.a one.o one.c two.o && ar rcT thin.a one.o two.o");
    for archive in ["plain.a", "thin.a"] {
        assert_shows(
            &dir.run(format!("ldmark disasm {archive}")).stdout,
            &["Member one.o", "call   two", "Member two.o"],
        );
    }
}

fn undecodable_bytes(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "odd.s", "\"f\x1b[2J\": nop\n.byte 0x06\nret\n.byte 0xe8\n", "");
    let texts: Vec<_> = rows(dir, "odd.o").iter().map(|row| row["text"].clone()).collect();
    assert_eq!(texts, ["nop", ".byte  0x06", "ret", ".byte  0xe8"]);
    assert!(!dir.run("ldmark disasm odd.o").stdout.contains('\x1b'));
}

fn foreign(dir: &Scratch, tools: Toolchain) {
    dir.run(tools.link_command(&tools.compile(dir, "main.c", WORK, "")));
    dir.run("ar rc lib.a main.o");
    assert_shows(&dir.run("ldmark disasm main.o --objdump llvm-objdump-22").stdout, &[", puts\n", "\"hello there\""]);
    dir.attempt("ldmark disasm main.o").assert_refused(&["main.o", "s390", "--objdump"]);
    dir.attempt("ldmark disasm main.o --objdump ./absent").assert_refused(&["cannot run ./absent"]);
    dir.attempt("ldmark disasm main.o --objdump true").assert_refused(&["no instructions"]);
    for (file, puts) in [("main.o", "%r14,puts\n"), ("lib.a", "%r14,puts\n"), ("app", "%r14,puts@plt\n")] {
        let listing = dir.run(format!("ldmark disasm {file} -f work --objdump {}", tools.cpu.tool("objdump"))).stdout;
        assert_shows(&listing, &[puts, "%r14,elsewhere\n", ",counter\n", "\"hello there\""]);
    }
}

fn refusals(dir: &Scratch) {
    dir.write("notes.txt", "hello");
    dir.write("module.o", b"BC\xc0\xde");
    dir.attempt("ldmark disasm notes.txt").assert_refused(&["ldmark: error: notes.txt: "]);
    dir.attempt("ldmark disasm module.o").assert_refused(&["module.o", "bitcode"]);
    dir.attempt("ldmark disasm absent.o").assert_refused(&["absent.o"]);
}

fn damaged_files(dir: &Scratch, tools: Toolchain) {
    dir.run(tools.link_command(&tools.compile(dir, "main.c", WORK, "-g")));
    let mut random = fastrand::Rng::with_seed(7);
    for (round, file) in ["main.o", "app"].iter().cycle().take(60).enumerate() {
        let mut bytes = dir.read(file);
        // The symbols, the relocations and the section headers are at the end.
        for _ in 0..12 {
            let at = bytes.len() - random.usize(1..4000.min(bytes.len()));
            bytes[at] = [0xff, 0, random.u8(..)][round % 3];
        }
        dir.write("damaged", bytes);
        let outcome =
            dir.attempt(format!("ldmark disasm damaged --blocks {}", if round % 4 < 2 { "--lines" } else { "" }));
        if !outcome.status.success() {
            outcome.assert_refused(&["damaged"]);
        }
    }
}
