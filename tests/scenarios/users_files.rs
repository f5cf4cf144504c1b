//! Nothing of the user's is lost or changed, and no unfinished program passes for finished.

use std::os::unix::process::ExitStatusExt;

use crate::fixtures::{MOLD2, assert_main_is_marked, compile_main, compile_twins, wrapper, write_stand_in};
use crate::support::{CLANG, GCC, Scratch, Toolchain, scenario};

const LINK: &str = "-e main main.o -o app";

scenario!(a_file_with_a_maps_name_is_not_removed, on[GCC]);
fn a_file_with_a_maps_name_is_not_removed(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("app.ldmark", "my notes");
    dir.run(format!("{} {LINK}", wrapper(tools)));
    assert_main_is_marked(dir, tools, "app");
    dir.attempt(format!("{} --ldmark-format=binary {LINK}", wrapper(tools)))
        .assert_refused(&["app.ldmark", "not a map"]);
    assert_eq!(dir.read_text("app.ldmark"), "my notes");
}

scenario!(the_map_may_not_replace_a_file_of_the_link, on [GCC, CLANG]);
fn the_map_may_not_replace_a_file_of_the_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("exports.map", "{ global: main; };");
    // An empty file could be there to be filled, so only the linker's word protects this one.
    dir.write("included.ld", "");
    dir.write("outer.ld", "INCLUDE included.ld");
    dir.run("ln -s exports.map alias.map");
    let object = dir.read("main.o");
    for path in ["exports.map", "alias.map", "./main.o", "app", "own.map", "included.ld"] {
        let link = format!("--ldmark-map={path} -shared --version-script=exports.map -Map=own.map outer.ld {LINK}");
        dir.attempt(format!("{} {link}", wrapper(tools))).assert_refused(&[path, "overwrite"]);
        assert!(dir.read_text("exports.map") == "{ global: main; };" && dir.read("included.ld").is_empty());
        assert!(dir.read("main.o") == object && !dir.exists("app"));
    }
}

scenario!(a_failed_link_that_keeps_the_program_keeps_its_map, on[CLANG]);
fn a_failed_link_that_keeps_the_program_keeps_its_map(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.compile(dir, "broken.c", "void gone(void); void call(void) { gone(); }", "");
    dir.run(format!("{} {LINK}", wrapper(tools)));
    dir.attempt(format!("{} broken.o {LINK}", wrapper(tools))).assert_refused(&["gone"]);
    assert_main_is_marked(dir, tools, "app");
}

scenario!(an_input_that_changes_during_the_link, on[GCC]);
fn an_input_that_changes_during_the_link(dir: &Scratch, tools: Toolchain) {
    for change in [": >main.o", "cp other.o main.o", "cp other.o new.o && mv new.o main.o"] {
        compile_main(dir, tools);
        tools.compile(dir, "other.c", "int main(void) { return 1; }", "");
        // The wrapper opens its inputs as the linker starts.
        let opened = r#"until grep -q main.o "/proc/$PPID/maps"; do sleep 0.01; done"#;
        write_stand_in(dir, tools, &format!("\"$REAL\" \"$@\" && {opened} && {change}"));
        let outcome = dir.attempt(format!("timeout 60 ldmark-ld --ldmark-linker=./stand-in {LINK}"));
        outcome.assert_refused(&["main.o", "changed during the link"]);
        assert!(!dir.exists("app") && !dir.exists("app.ldmark.json"), "with {change}");
    }
}

scenario!(a_signal_after_the_first_link, on[GCC]);
/// The signal comes during the second link that `embed` needs, when a whole program without a table exists.
fn a_signal_after_the_first_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_stand_in(dir, tools, r#"[ -e app ] || exec "$REAL" "$@"; kill -TERM $PPID; exec sleep 60"#);
    let before = dir.files();
    let outcome = dir.attempt(format!("exec ldmark-ld --ldmark-linker=./stand-in --ldmark-embed {LINK}"));
    assert_eq!(outcome.status.signal(), Some(libc::SIGTERM), "{outcome}");
    assert_eq!(dir.files(), before);
}

scenario!(a_private_link_leaves_the_side_files_alone, on[CLANG]);
fn a_private_link_leaves_the_side_files_alone(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    compile_twins(dir, tools);
    let link = format!("-s twins.o -Map=own.map --dependency-file=own.d --why-extract=own.why {LINK}");
    dir.run(format!("{} {link} && cat own.* >plain", tools.ld()));
    let outcome = dir.run(format!("{} --ldmark-verbose {link} && cat own.* | cmp - plain", wrapper(tools)));
    assert!(outcome.stderr.contains("linking again in private"), "the test is broken: {outcome}");
}

scenario!(saved_files_of_thin_lto_are_whole, on[CLANG]);
/// With a cache, which is how ldmark keeps the objects of ThinLTO, lld would write these files empty.
fn saved_files_of_thin_lto_are_whole(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", crate::fixtures::MARKED_MAIN, "-flto=thin");
    for flag in ["--save-temps", "--plugin-opt=emit-asm"] {
        let saved = |linker: String| dir.run(format!("rm -f app*; {linker} {flag} {LINK} && cksum app.lto.*")).stdout;
        assert_eq!(saved(wrapper(tools)), saved(tools.ld()));
    }
}

scenario!(a_separate_debug_file_still_matches, on[MOLD2]);
fn a_separate_debug_file_still_matches(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", crate::fixtures::MARKED_MAIN, "-g");
    dir.run(format!("{} --ldmark-embed --build-id --separate-debug-file --no-detach {LINK}", wrapper(tools)));
    let build_id = |file| dir.run(format!("readelf -n {file} | grep 'Build ID'")).stdout;
    assert_eq!(build_id("app"), build_id("app.dbg"));
    assert_main_is_marked(dir, tools, "app");
}

scenario!(the_tables_room_is_not_read_as_raw_data, on [GCC, CLANG]);
fn the_tables_room_is_not_read_as_raw_data(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("blob.txt", "hello");
    dir.write("blob.ld", "TARGET(binary) INPUT(blob.txt)");
    let blob = if tools.linker.is_gnu_ld() { "-z noexecstack -bbinary blob.txt" } else { "blob.ld" };
    dir.run(format!("{} --ldmark-embed --ldmark-map=none {LINK} {blob}", wrapper(tools)));
    assert_main_is_marked(dir, tools, "app");
}
