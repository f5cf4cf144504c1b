//! What is done only to save time does happen, and does not show in the map.

use crate::fixtures::{assert_main_is_marked, compile_main, old_and_new_linkers, wrapper, write_stand_in};
use crate::support::{CLANG, GCC, Scratch, Toolchain, beacon, scenario};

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
    let link =
        |more: &str| tools.link_wrapped(dir, "--verbose", &format!("-s -Wl,--gc-sections main.o marked.o {more}"));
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
        let outcome = tools.link_wrapped(dir, "--verbose", &format!("{kind} -s -Wl,--gc-sections main.o other.o"));
        assert!(!outcome.stderr.contains("linking again"), "{outcome}");
        beacon::assert_marked(dir, "app", tools.cpu, &[("shared", 1)]);
        assert_eq!(dir.map("app").only("shared").object, "main.o");
    }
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
