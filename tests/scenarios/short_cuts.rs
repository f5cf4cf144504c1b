//! What is done only to save time does happen, and does not show in the map.

use crate::fixtures::{
    STRIP, assert_main_is_marked, compile_main, every_decoded_toolchain, old_and_new_linkers, wrapper, write_stand_in,
};
use crate::support::{CLANG, Cpu, GCC, Scratch, Toolchain, beacon, scenario};

scenario!(a_linkers_answers_are_remembered, on[GCC]);
fn a_linkers_answers_are_remembered(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let log_help = r#"case "$*" in *--help*) echo asked >>questions ;; esac"#;
    dir.write_script("stand-in", &format!("{log_help}\nexec {} \"$@\"", tools.ld()));
    let questions_after_a_link = || {
        dir.run("XDG_CACHE_HOME=$PWD/cache ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app");
        assert_main_is_marked(dir, tools, "app");
        dir.read_text("questions").lines().count()
    };
    assert_eq!([questions_after_a_link(), questions_after_a_link()], [1, 1]);
    dir.run("echo '# edited' >>stand-in");
    assert_eq!(questions_after_a_link(), 2);
    dir.run("for file in cache/ldmark/linkers/*; do echo damaged >\"$file\"; done");
    assert_eq!(questions_after_a_link(), 3);
}

scenario!(clangs_choice_is_remembered_until_it_could_differ, on [CLANG], needs "ld.bfd ld.gold");
fn clangs_choice_is_remembered_until_it_could_differ(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run(
        r#"mkdir first second && ln -s "$(command -v ld.bfd)" second/ld.lld && ln -s "$(command -v ld.gold)" planted"#,
    );
    let linker = || {
        let link = r#"clang-22 -B"$(ldmark shims)" -Bfirst -Bsecond -fuse-ld=lld main.o -o app"#;
        dir.run(format!("XDG_CACHE_HOME=$PWD/cache {link}"));
        dir.map("app").output.linker
    };
    // An answer is remembered only once the folders have been still for a while.
    dir.run("sleep 3.1");
    assert_eq!(linker(), "ld.lld");
    dir.run(r#"sed -i 's|"linker":"second/ld.lld"|"linker":"./planted"|' cache/ldmark/clang/*"#);
    assert_eq!(linker(), "planted", "clang was asked again");

    dir.write_script("first/ld.lld", "touch first_ran; exec ld.bfd \"$@\"");
    assert!(linker() == "ld.lld" && dir.exists("first_ran"));
}

scenario!(a_stripped_link_reads_few_objects, on old_and_new_linkers());
/// `deep` is reached only through objects without marks, which are not read, so its bytes are what shows it.
fn a_stripped_link_reads_few_objects(dir: &Scratch, tools: Toolchain) {
    let function = |name: &str, beacon: u32| {
        let bulk: String = (1..6).map(|step| format!("BEACON({});", beacon + step)).collect();
        format!("#include \"beacon.h\"\nint {name}(void) {{ MARKED(\"{name}\", {beacon}); {bulk} return 0; }}\n")
    };
    tools.compile(dir, "main.c", "int deep(void); int main(void) { return deep(); }", "");
    tools.compile(dir, "marked.c", &(function("deep", 10) + &function("unused", 20)), "-ffunction-sections");
    let link = |more: &str| tools.link_wrapped(dir, "--verbose", &format!("{STRIP} main.o marked.o {more}"));
    let outcome = link("");
    assert!(!outcome.stderr.contains("reading every input"), "{outcome}");
    beacon::assert_marked(dir, "app", tools.cpu, &[("deep", 10)]);
    dir.map("app").assert_discarded("unused");

    // The collected function's bytes are now in the output, inside another section and under another name.
    let copy = function("copy", 20).replace("MARKED(\"copy\",", "BEACON(").replace("( ", "(");
    tools.compile(dir, "copy.c", &format!("int before(void) {{ return 7; }}\n{copy}"), "");
    tools.compile(dir, "main.c", "int deep(void), copy(void); int main(void) { return deep() + copy(); }", "");
    link("copy.o");
    assert_eq!(beacon::find(&dir.read("app"), tools.cpu, 20).len(), 1, "the test is broken");
    dir.map("app").assert_discarded("unused");
}

scenario!(references_lead_on_from_the_entry_point, on old_and_new_linkers(), needs "c++");
/// The two copies of `shared` have the same bytes. The way to them leads through the global offset table, or through
/// whatever the linker made of that.
fn references_lead_on_from_the_entry_point(dir: &Scratch, tools: Toolchain) {
    let bulk = "BEACON(2); BEACON(3); BEACON(4); BEACON(5);";
    let shared =
        format!("#include \"beacon.h\"\ninline NOINLINE int shared() {{ MARKED(\"shared\", 1); {bulk} return 0; }}");
    for kind in ["-pie", "-no-pie"] {
        let main = format!("{shared}\nint other(); int main() {{ {bulk} return shared() + other(); }}");
        tools.compile(dir, "main.cc", &main, "-ffunction-sections -fno-plt");
        tools.compile(dir, "other.cc", &format!("{shared}\nint other() {{ return shared() + 1; }}"), "-fno-plt");
        let outcome = tools.link_wrapped(dir, "--verbose", &format!("{kind} {STRIP} main.o other.o"));
        assert!(!outcome.stderr.contains("linking again"), "{outcome}");
        beacon::assert_marked(dir, "app", tools.cpu, &[("shared", 1)]);
        assert_eq!(dir.map("app").only("shared").object, "main.o");
    }
}

/// Links `app`, which must take neither a second link nor an index of every input.
fn link_cheaply(dir: &Scratch, tools: Toolchain, arguments: &str) {
    let outcome = tools.link_wrapped(dir, "--verbose", &format!("{STRIP} {arguments}"));
    assert!(!outcome.stderr.contains("reading every input") && !outcome.stderr.contains("linking again"), "{outcome}");
}

scenario!(a_short_main_is_found_from_the_entry_point, on every_decoded_toolchain());
fn a_short_main_is_found_from_the_entry_point(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "work.c", "int work(void) { return 0; }", "");
    for result in ["0", "work()"] {
        let main =
            format!("#include \"beacon.h\"\nint work(void); int main(void) {{ MARKED(\"m\", 1); return {result}; }}");
        tools.compile(dir, "main.c", &main, "");
        for kind in ["-pie", "-no-pie", "-static"] {
            let arguments = format!("{kind} main.o work.o");
            // This start-up code branches to `main`, which here looks like a linker's veneer.
            if tools.cpu == Cpu::Aarch64 && kind != "-pie" && result == "work()" {
                tools.link(dir, "", &format!("{STRIP} {arguments}"));
            } else {
                link_cheaply(dir, tools, &arguments);
            }
            beacon::assert_marked(dir, "app", tools.cpu, &[("m", 1)]);
        }
    }
}

/// Some instructions that no other function has, enough to be found by.
fn bulk(first: u32) -> String {
    (first..first + 8).map(|number| format!("BEACON({number});")).collect()
}

scenario!(short_functions_are_found_from_a_long_caller, on every_decoded_toolchain());
/// The way to `inner` leads through a short function of another object, a table, and a short function of its own.
fn short_functions_are_found_from_a_long_caller(dir: &Scratch, tools: Toolchain) {
    let marked = r#"#include "beacon.h"
        static NOINLINE int inner(int n) { MARKED("inner", 1); return n + 1; }
        int outer(int n) { MARKED("outer", 2); return inner(n) * 3; }
        int direct(int n) { MARKED("direct", 3); return n + 1; }"#;
    let relay = "int outer(int); int (*table[])(int) = {outer}; int relay(int n) { return table[n](n) + 1; }";
    let caller = format!(
        "#include \"beacon.h\"\nint relay(int), direct(int); int caller(int n) {{ {} return relay(n) + direct(n); }}",
        bulk(10)
    );
    tools.compile(dir, "marked.c", marked, "-ffunction-sections");
    // In a PIE, i386 reaches data by its distance from the GOT, which is not read back.
    let (code, kind) = if tools.cpu == Cpu::I386 { ("-fno-PIC", "-no-pie") } else { ("-fno-PIC -fPIE", "-pie") };
    tools.compile(dir, "relay.c", relay, code);
    tools.compile(dir, "caller.c", &caller, "");
    tools.compile(dir, "main.c", "int caller(int); int main(void) { return caller(0) != 5; }", "");
    link_cheaply(dir, tools, &format!("{kind} main.o caller.o relay.o marked.o"));
    beacon::assert_marked(dir, "app", tools.cpu, &[("inner", 1), ("outer", 2), ("direct", 3)]);
}

scenario!(many_short_functions_with_many_callers, on[GCC]);
/// There are more callers than can be searched for, and each function has more names than users are read.
fn many_short_functions_with_many_callers(dir: &Scratch, tools: Toolchain) {
    let mut marked = String::from("#include \"beacon.h\"\n");
    let mut callers = marked.clone();
    let mut marks = Vec::new();
    for number in 0..40 {
        marked += &format!("void f{number}(void) {{ MARKED(\"f{number}\", {number}); }}\n");
        callers += &format!("void f{number}(void);\n");
        for copy in 0..9 {
            marked += &format!("void f{number}_{copy}(void) __attribute__((alias(\"f{number}\")));\n");
            callers +=
                &format!("void g{number}_{copy}(void) {{ {} f{number}(); }}\n", bulk(100 + 8 * (9 * number + copy)));
        }
        marks.push((format!("f{number}"), number));
    }
    tools.compile(dir, "marked.c", &marked, "-ffunction-sections");
    tools.compile(dir, "callers.c", &(callers + "int main(void) { return 0; }"), "-ffunction-sections");
    link_cheaply(dir, tools, "-Wl,--no-gc-sections marked.o callers.o");
    let marks: Vec<_> = marks.iter().map(|(name, number)| (name.as_str(), *number)).collect();
    beacon::assert_marked(dir, "app", tools.cpu, &marks);
}

scenario!(a_short_function_is_not_taken_for_its_override, on old_and_new_linkers());
/// The strong `hook` is longer than the marked one, and starts with all of its bytes.
fn a_short_function_is_not_taken_for_its_override(dir: &Scratch, tools: Toolchain) {
    let hook = |binding: &str, mark: &str, rest: &str| {
        let body = format!(r#"{mark} BEACON_ASM(1) "\nret\n{rest}\n.size hook, . - hook""#);
        format!("#include \"beacon.h\"\n__asm__(\".{binding} hook\\n.type hook, @function\\nhook:\\n\" {body});")
    };
    let caller = format!("#include \"beacon.h\"\nvoid hook(void); int main(void) {{ {} hook(); return 0; }}", bulk(10));
    tools.compile(dir, "weak.c", &hook("weak", r#"LDMARK_ASM("weak")"#, ""), "");
    tools.compile(dir, "strong.c", &hook("globl", "", "ud2"), "");
    tools.compile(dir, "main.c", &caller, "");
    tools.link(dir, "", &format!("{STRIP} main.o weak.o strong.o")).assert_discarded("weak");
    assert_eq!(beacon::find(&dir.read("app"), tools.cpu, 1).len(), 1, "the test is broken");
}

scenario!(a_short_function_whose_caller_was_collected, on old_and_new_linkers());
fn a_short_function_whose_caller_was_collected(dir: &Scratch, tools: Toolchain) {
    let source = format!(
        r#"#include "beacon.h"
        NOINLINE int kept(void) {{ MARKED("kept", 1); return 0; }}
        NOINLINE int gone(void) {{ MARKED("gone", 2); return 0; }}
        int unused(void) {{ {} return kept() + gone(); }}
        int main(void) {{ return kept(); }}"#,
        bulk(10)
    );
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    tools.link(dir, "", &format!("{STRIP} main.o")).assert_discarded("gone");
    beacon::assert_marked(dir, "app", tools.cpu, &[("kept", 1)]);
}

scenario!(inputs_are_read_while_the_linker_runs, on[GCC]);
/// This linker does not start until ldmark has mapped its input.
fn inputs_are_read_while_the_linker_runs(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_stand_in(dir, tools, r#"until grep -q main.o "/proc/$PPID/maps"; do sleep 0.01; done; exec "$REAL" "$@""#);
    dir.run("timeout 60 ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app");
    assert_main_is_marked(dir, tools, "app");
}

/// Its binary map has 9 MB.
fn link_many_calls(dir: &Scratch, tools: Toolchain) -> String {
    tools.compile(dir, "main.s", ".globl main\nmain:\n.rept 300000\ncall main\n.endr\nret\n", "-Wa,--noexecstack");
    format!("{} --ldmark-emit=calls --ldmark-format=binary -e main main.o -o app", wrapper(tools))
}

scenario!(a_large_map_is_the_same_in_a_file_and_in_a_pipe, on[GCC]);
fn a_large_map_is_the_same_in_a_file_and_in_a_pipe(dir: &Scratch, tools: Toolchain) {
    let link = link_many_calls(dir, tools);
    dir.run(format!("{link} --ldmark-map=/dev/stdout | cat >piped && {link}"));
    assert!(dir.read("piped").len() > 9_000_000 && dir.read("piped") == dir.read("app.ldmark"));
}

scenario!(no_room_for_a_large_map, on[GCC]);
fn no_room_for_a_large_map(dir: &Scratch, tools: Toolchain) {
    let link = link_many_calls(dir, tools);
    let before = dir.files();
    dir.attempt(format!("trap '' XFSZ; ulimit -f 8000; {link}")).assert_refused(&["app.ldmark"]);
    assert_eq!(dir.files(), before);
}

scenario!(the_order_of_symbols_tells_static_twins_apart, on[GCC, CLANG]);
/// Nothing refers to the twins, so only their neighbours in the symbol table show whose each is.
fn the_order_of_symbols_tells_static_twins_apart(dir: &Scratch, tools: Toolchain) {
    for name in ["a", "b"] {
        let source = format!(
            "#include \"beacon.h\"\nstatic __attribute__((used)) void twin(void) {{ MARKED(\"{name}\", 1); }}\n\
             static __attribute__((used)) int only_in_{name}(void) {{ return '{name}'; }}"
        );
        tools.compile(dir, &format!("{name}.c"), &source, "-ffunction-sections");
    }
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    let outcome = tools.link_wrapped(dir, "--verbose --strict", "main.o b.o a.o");
    assert!(!outcome.stderr.contains("linking again"), "{outcome}");
    let truth: Vec<_> = beacon::find(&dir.read("app"), tools.cpu, 1).iter().map(|place| place.address).collect();
    let map = dir.map("app");
    assert_eq!([map.addresses("b"), map.addresses("a")].concat(), truth);
}
