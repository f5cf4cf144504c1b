//! `ldmark.h` and the Rust crate: the macros, and the readers of the table inside a program.

mod support;

use support::objdump::disassemble;
use support::{CLANG, Cpu, EVERY_CPU, EVERY_LINKER, GCC, Linker, Map, Scratch, Toolchain, beacon};

const AARCH64: Toolchain = Cpu::Aarch64.gcc(Linker::Bfd);
const AARCH64_CLANG: Toolchain = Cpu::Aarch64.clang(Linker::Lld);
const EVERY_TABLE: &str = "--emit=calls,blocks,fixups";
const RUST_TABLES: &str = "Tables { marks: true, calls: true, blocks: true, fixups: true }";

fn main() {
    let mut trials = vec![
        CLANG.trial("text_that_would_change_is_refused", [], text_that_would_change_is_refused),
        CLANG.trial("own_warnings_stay_on", [], own_warnings_stay_on),
        CLANG.trial("no_sysroot", [], no_sysroot),
        GCC.trial("rust::debug", ["rustc"], |dir, tools| rust(dir, tools, "-Copt-level=0")),
        GCC.trial("rust::release", ["rustc"], |dir, tools| rust(dir, tools, "-Copt-level=3 -Clto")),
        GCC.trial("rust::compact", ["rustc"], rust_with_a_compact_table),
        GCC.trial("rust::returns_and_functions", ["rustc"], rust_returns_and_functions),
        GCC.trial("damage::full", [], |dir, tools| damage(dir, tools, "full")),
        GCC.trial("damage::compact", [], |dir, tools| damage(dir, tools, "compact")),
        GCC.trial("rust::no_table", ["rustc"], rust_with_no_table),
        GCC.trial("rust::too_little_room", ["rustc"], rust_with_too_little_room),
        CLANG.trial("readers::block_ids", [], |dir, tools| compact_readers(dir, tools, "-fbasic-block-address-map")),
        AARCH64_CLANG.trial("big_endian", ["qemu-aarch64_be"], big_endian),
    ];
    for cpu in EVERY_CPU {
        let tools = cpu.gcc(Linker::Bfd);
        trials.push(tools.trial("no_warnings", ["clang-14", "clang-19", "clang-22"], no_warnings));
        trials.push(tools.trial("no_libc", ["clang-22"], no_libc));
        trials.push(tools.trial("readers::compact", [], |dir, tools| compact_readers(dir, tools, "")));
        trials.push(tools.trial("no_headers", ["clang-22"], no_headers));
        trials.push(tools.trial("readers", [], |dir, tools| readers(dir, tools, "")));
        for tools in [tools, cpu.clang(Linker::Lld)] {
            trials.push(tools.trial("macros::O0", ["c++"], |dir, tools| macros(dir, tools, "main.c", "-O0")));
            trials.push(tools.trial("macros::O2", ["c++"], |dir, tools| macros(dir, tools, "main.cc", "")));
        }
    }
    for tools in [GCC, CLANG] {
        trials.push(tools.trial("macros::intel", [], |dir, tools| macros(dir, tools, "main.c", "-masm=intel")));
        trials.push(tools.trial("readers::lto", [], |dir, tools| readers(dir, tools, "-flto")));
    }
    for tools in EVERY_LINKER.into_iter().chain([AARCH64]) {
        trials.push(tools.trial("modules::reserved", [], |dir, tools| modules(dir, tools, "room.S", "")));
        trials.push(tools.trial("modules::embedded", [], |dir, tools| modules(dir, tools, "", "--embed")));
        trials.push(tools.trial("modules::after_patchelf", ["patchelf"], modules_after_patchelf));
    }
    support::run_trials(trials);
}

fn no_warnings(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", include_str!("runtime/macros.c"));
    let strict = "-Wall -Wextra -pedantic -Wshadow -Wconversion -Wcast-qual -Wundef -Werror -c main.c";
    let mut compilers = vec![(tools.cc(), tools.cpu.has_gnu_cxx() && support::is_installed(&tools.cpu.tool("g++")))];
    compilers.extend([14, 19, 22].map(|version| (format!("clang-{version} --target={}", tools.cpu.triple()), true)));
    for (compiler, has_cxx) in compilers {
        dir.run(format!("{compiler} -std=c99 {strict}"));
        if has_cxx {
            dir.run(format!("{compiler} -xc++ -std=c++11 -Wold-style-cast -O2 {strict}"));
        }
    }
}

fn own_warnings_stay_on(dir: &Scratch, tools: Toolchain) {
    for (warning, body) in [
        ("c2y-extensions", "return __COUNTER__ + *p;"),
        ("shadow", "return LDMARK_LOAD(\"load\", __extension__({ int *p = 0; p; }));"),
        ("unused-variable", "int unused; return *p;"),
    ] {
        dir.write("main.c", format!("#include \"ldmark.h\"\nint f(int *p) {{ {body} }}\n"));
        dir.attempt(format!("{} -std=c17 -pedantic -Wall -Wshadow -Werror -c main.c", tools.cc()))
            .assert_refused(&[warning]);
    }
}

fn no_sysroot(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", include_str!("runtime/macros.c"));
    for target in ["loongarch64-linux-gnu", "mips-linux-gnu", "riscv32-unknown-elf", "x86_64-linux-gnu --sysroot=none"]
    {
        dir.run(format!("clang-22 --target={target} -Wall -Werror -c main.c"));
    }
    dir.run("gcc --sysroot=none -Wall -Werror -c main.c");
}

fn macros(dir: &Scratch, tools: Toolchain, source: &str, flags: &str) {
    tools.link_wrapped(dir, "", &tools.compile(dir, source, include_str!("runtime/macros.c"), flags));
    let map = dir.map("app");
    let value = |name| map.live(name).first().and_then(|mark| mark.value);
    assert_eq!([value("answer"), value("negative")], [Some(42), Some(u64::MAX - 1)]);
    assert_eq!(value("spread value"), Some(0xfedc_ba98_7654_3210));
    assert_eq!(map.only("100% {a|b}").note, "\"quoted\" \\ $0 AB\n");
    assert_eq!(map.only("point").source, format!("{source}:36"));
    let range = map.only("range");
    let inside = map.only("instruction").address;
    assert!(range.address <= inside && inside < range.end);
    assert_accesses(dir, tools.cpu, &map, &["inner", "outer", "get", "spread load"], &["put", "spread store"]);
    if source.ends_with(".cc") {
        assert_eq!(value("template value"), Some(7));
        assert_accesses(dir, tools.cpu, &map, &["lambda load"], &[]);
    }
    tools.execute(dir, "app");
}

fn assert_accesses(dir: &Scratch, cpu: Cpu, map: &Map, loads: &[&str], stores: &[&str]) {
    let code = disassemble(dir, cpu, "app");
    for name in loads.iter().chain(stores) {
        assert!(!map.live(name).is_empty(), "{name} is not live in {:#?}", map.marks);
        for address in map.addresses(name) {
            let found = code.iter().find(|found| found.address == address).expect("the mark is on an instruction");
            let is_right = if loads.contains(name) { found.is_load(cpu) } else { found.is_store(cpu) };
            // The pointer arrives whole, whereas the frame is reached at an offset.
            let has_offset = ["0x", "#", "-"].iter().any(|sign| found.operands.replace("#0]", "").contains(sign));
            assert!(is_right && !has_offset, "{name} is on {found:?}");
        }
    }
}

fn text_that_would_change_is_refused(dir: &Scratch, tools: Toolchain) {
    let compiles = |flags: &str, body: &str| {
        dir.write("main.c", format!("#include \"ldmark.h\"\nvoid f(const char *name) {{ {body}; }}"));
        dir.attempt(format!("{} {flags} -c main.c", tools.cc())).status.success()
    };
    assert!(compiles("", r#"__asm__(LDMARK_ASM("ab") "nop" : :)"#));
    assert!(!compiles("", r#"__asm__(LDMARK_ASM("a{b|c}") "nop" : :)"#));
    assert!(!compiles("", "LDMARK(name)"));
    assert!(compiles("", r#"LDMARK("$")"#));
    assert!(!compiles("-masm=intel", r#"LDMARK("$")"#));
}

fn no_libc(dir: &Scratch, tools: Toolchain) {
    for tools in [tools, tools.cpu.clang(Linker::Lld)] {
        let flags = "-O0 -ffreestanding -fno-pic -fno-stack-protector -fno-unwind-tables";
        let object = tools.compile(dir, "main.c", include_str!("runtime/freestanding.c"), flags);
        let undefined = dir.run(format!("{} -uj {object}", tools.cpu.tool("nm"))).stdout;
        assert_eq!(undefined, "__start_ldmark_table\n__stop_ldmark_table\n");
        assert!(!dir.run(format!("readelf -S {object}")).stdout.contains(".note.ldmark"));
    }
}

/// As in the Linux kernel, which has no standard headers, and its own idea of `inline` and of `uint64_t`.
fn no_headers(dir: &Scratch, tools: Toolchain) {
    let prelude = "#define inline inline __attribute__((__gnu_inline__, __unused__))
        #define __inline__ inline
        typedef unsigned long long uint64_t;
        #include \"ldmark.h\"
        extern uint64_t unchanged;
        extern unsigned long long unchanged;
        long peek(long *p) { LDMARK_VALUE(\"valued\", 1); return LDMARK_LOAD(\"load\", p); }\n";
    for tools in [tools, tools.cpu.clang(Linker::Lld)] {
        let flags = "-nostdinc -Wall -Wextra -Wdeclaration-after-statement -Werror";
        let reading = format!("{prelude}int has_table(void) {{ return ldmark_tables() != 0; }}");
        dir.write("main.c", &reading);
        dir.run(format!("{} {flags} -c main.c", tools.cc()));
        tools.compile(dir, "main.c", &reading, &format!("{flags} -D__KERNEL__"));
    }
    dir.write("main.c", "#include \"ldmark.h\"");
    let expanded = dir.run(format!("{} -DLDMARK_MARKS_ONLY -E -P main.c", tools.cc()));
    assert_eq!(expanded.stdout.trim(), "", "the header declared or included something");
}

fn big_endian(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", include_str!("runtime/freestanding.c"));
    let flags = "--target=aarch64_be-linux-gnu -O2 -ffreestanding -nostdlib -static -fuse-ld=lld";
    for form in ["plain", "compact"] {
        dir.run(format!("ldmark run --table={form} -- clang-22 {flags} main.c -o app && qemu-aarch64_be ./app"));
    }
}

/// What the dump programs print after their first line.
fn expected_dump(dir: &Scratch, cpu: Cpu, map: &Map) -> Vec<String> {
    let mut lines = Vec::new();
    for mark in map.marks.iter().filter(|mark| mark.status == "live") {
        let [address, end, value] = [mark.address, mark.end, mark.value].map(Option::unwrap_or_default);
        lines.push(format!("mark {address:x} {} {end:x} {value:x} {} {}", mark.name, mark.note, mark.function));
    }
    for call in &map.calls {
        let [back, target] = [call.return_address, call.target].map(Option::unwrap_or_default);
        lines.push(format!("call {:x} {back:x} {target:x} {}", call.address, call.callee));
    }
    for block in &map.blocks {
        let successors: String = block.successors.iter().map(|next| format!(" {next:x}")).collect();
        lines.push(format!("block {:x} {} {}{successors}", block.address, block.size, block.fixups));
    }
    for fixup in &map.fixups {
        let target = fixup.target.unwrap_or(0);
        let relative = u8::from(fixup.pc_relative);
        lines.push(format!("fixup {:x} {} {target:x} {} {relative}", fixup.address, fixup.size, fixup.r#type));
    }
    let beacons = beacon::find(&dir.read("app"), cpu, 1);
    lines.push(format!("found {:x} {:x}", beacons[0].address, beacons[1].address));
    lines
}

/// The program's view of its table equals the JSON map's, and its search finds the beacons.
fn assert_dump(dir: &Scratch, tools: Toolchain, first_line: &str, map: Map) -> Map {
    let output = tools.execute(dir, "app");
    let expected = [vec![first_line.to_owned()], expected_dump(dir, tools.cpu, &map)].concat();
    assert!(!map.calls.is_empty() && !map.blocks.is_empty() && !map.fixups.is_empty());
    assert_eq!(output.lines().zip(&expected).find(|(printed, expected)| printed != expected), None);
    assert_eq!(output.lines().count(), expected.len());
    assert_eq!(map.only("valued").value, Some(0xfedc_ba98_7654_3210));
    assert!(map.only("range").end > map.only("range").address);
    map
}

fn readers(dir: &Scratch, tools: Toolchain, flags: &str) {
    let object = tools.compile(dir, "main.c", include_str!("runtime/dump.c"), flags);
    let arguments = format!("{flags} {object} -Wl,--gc-sections");
    dir.run(tools.link_command(&arguments));
    assert_eq!(tools.execute(dir, "app"), "tables 0, called properly 0\n");
    tools.link_wrapped(dir, EVERY_TABLE, &arguments);
    assert_dump(dir, tools, "tables 15, called properly 1", dir.map("app.ldmark.json").without_names());
    tools.link_wrapped(dir, &format!("{EVERY_TABLE} --table=full"), &arguments);
    assert_dump(dir, tools, "tables 15, called properly 1", dir.map("app.ldmark.json"));
}

fn compact_readers(dir: &Scratch, tools: Toolchain, flags: &str) {
    let object = tools.compile(dir, "main.c", include_str!("runtime/dump.c"), flags);
    tools.link_wrapped(dir, &format!("{EVERY_TABLE} --table=compact"), &object);
    assert_dump(dir, tools, "tables 15, called properly 1", compact_table(dir));
}

/// The table in `app`, which must be its sidecar without the names.
fn compact_table(dir: &Scratch) -> Map {
    let expected = dir.map("app.ldmark.json").compacted();
    dir.remove("app.ldmark.json");
    let table = dir.map("app");
    assert!(table.fixups.len() > 64, "the test is broken: there is only one group");
    assert!(table == expected, "the compact table differs from the sidecar");
    table
}

fn damage(dir: &Scratch, tools: Toolchain, form: &str) {
    let sanitizers = "-fsanitize=address,undefined -fno-sanitize-recover=all";
    tools.compile(dir, "main.c", include_str!("runtime/damage.c"), &format!("-Os -fno-pic {sanitizers}"));
    let options = format!("{EVERY_TABLE},returns --embed --table={form}");
    tools.link_wrapped(dir, &options, &format!("main.o -no-pie {sanitizers}"));
    let counts = dir.run("ASAN_OPTIONS=detect_leaks=0 ./app").stdout;
    assert!(counts.split_whitespace().all(|count| count.parse::<u32>().unwrap() > 100), "opened and refused: {counts}");
}

/// Builds the crate, and returns the command that builds `app` from `main.rs`.
fn rustc(dir: &Scratch, flags: &str) -> String {
    let library = support::repository().join("runtime/src/lib.rs");
    dir.run(format!("rustc --edition=2021 --crate-type=rlib --crate-name=ldmark_runtime -O '{}'", library.display()));
    format!("rustc --edition=2024 -Dwarnings {flags} --extern ldmark_runtime=libldmark_runtime.rlib main.rs -o app")
}

fn rust(dir: &Scratch, tools: Toolchain, flags: &str) {
    dir.write("main.rs", include_str!("runtime/dump.rs"));
    let outcome = dir.run(format!("ldmark run {EVERY_TABLE} --table=full -- {}", rustc(dir, flags)));
    assert!(!outcome.warns(), "{outcome}");
    let map = assert_dump(dir, tools, RUST_TABLES, dir.map("app.ldmark.json"));
    assert_eq!(map.only("é sorts last").note, r#"100% {a|b} $0 "q" \"#);
    assert_eq!(map.only("valued").source, "main.rs:34");
    assert_accesses(dir, tools.cpu, &map, &["get"], &["put"]);
}

fn rust_with_a_compact_table(dir: &Scratch, tools: Toolchain) {
    dir.write("main.rs", include_str!("runtime/dump.rs"));
    dir.run(format!("ldmark run {EVERY_TABLE} --table=compact -- {}", rustc(dir, "-O")));
    assert_dump(dir, tools, RUST_TABLES, compact_table(dir));
}

fn rust_returns_and_functions(dir: &Scratch, tools: Toolchain) {
    dir.write("main.rs", include_str!("runtime/returns.rs"));
    tools.compile(dir, "callees.c", include_str!("runtime/callees.c"), "-fvisibility=hidden");
    for form in ["plain", "compact"] {
        let build = rustc(dir, "-O -Clink-arg=callees.o");
        dir.run(format!("ldmark run --emit=blocks,returns --embed --table={form} -- {build}"));
        let mut functions = dir.map("app").functions;
        assert!(functions.iter().any(|function| function.name == "split.cold"));
        functions.retain(|function| function.name != "split.cold" && function.size > 0);
        functions.dedup_by_key(|function| function.address);
        let expected: String = functions.iter().map(|it| format!("{:x} {}\n", it.address, it.size)).collect();
        assert_eq!(tools.execute(dir, "app"), expected);
    }
}

fn rust_with_no_table(dir: &Scratch, tools: Toolchain) {
    let source = r#"fn main() { ldmark_runtime::mark!("here"); print!("{}", ldmark_runtime::find("here").len()) }"#;
    dir.write("main.rs", source);
    let build = rustc(dir, "-O");
    dir.run(&build);
    assert_eq!(tools.execute(dir, "app"), "0");
    dir.run(format!("ldmark run --embed -- {build}"));
    assert_eq!(tools.execute(dir, "app"), "1");
}

fn rust_with_too_little_room(dir: &Scratch, _: Toolchain) {
    dir.write("main.rs", r#"ldmark_runtime::reserve!(8); fn main() { ldmark_runtime::mark!("here") }"#);
    let outcome = dir.attempt(format!("ldmark run -- {}", rustc(dir, "-O")));
    outcome.assert_refused(&["write reserve!("]);
}

fn modules(dir: &Scratch, tools: Toolchain, room: &str, options: &str) {
    dir.write("main.c", include_str!("runtime/modules.c"));
    dir.write("room.S", "#include \"ldmark.h\"\nLDMARK_RESERVE(16384)\n.section .note.GNU-stack,\"\",%progbits\n");
    let options = format!("--emit=calls {options}");
    let inputs = format!("-O2 -fPIC main.c {room} -Wl,--gc-sections");
    tools.link_wrapped(dir, &options, &format!("{inputs} -DLIBRARY -shared"));
    dir.run("mv app library.so");
    tools.link_wrapped(dir, &options, &inputs);
    tools.execute(dir, "app");
}

/// A longer search path does not fit, so patchelf moves the notes, one of which leads to the table.
fn modules_after_patchelf(dir: &Scratch, tools: Toolchain) {
    modules(dir, tools, "", "--embed");
    dir.run(format!("patchelf --set-rpath /{} app library.so", "long/".repeat(500)));
    tools.execute(dir, "app");
}
