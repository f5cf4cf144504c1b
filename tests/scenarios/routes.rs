//! Every way into the wrapper ends at the linker that the compiler driver would have run.

use crate::fixtures::{MARKED_MAIN, assert_main_is_marked, compile_main, take_spied_links, wrapper, write_spy};
use crate::support::{
    CLANG, Cpu, EVERY_LINKER, GCC, Linker, SUPPORTED, Scratch, Toolchain, beacon, program, repository, scenario,
};

/// Runs the two commands, each of which writes `app`, and asserts that the second adds only the map.
#[track_caller]
fn assert_same_link(dir: &Scratch, tools: Toolchain, plain: &str, wrapped: &str) {
    dir.run(format!("{plain} && mv app plain && rm -f app.ldmark.json"));
    let outcome = dir.run(wrapped);
    assert!(dir.read("app") == dir.read("plain") && outcome.stderr.is_empty(), "{outcome}");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(clang_takes_the_wrapper_as_its_linker, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)]);
fn clang_takes_the_wrapper_as_its_linker(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let plain = format!("{} main.o -o app", tools.cc());
    let wrapper = program("ldmark-ld").display().to_string();
    assert_same_link(dir, tools, &plain, &format!("{plain} -fuse-ld='{wrapper}'"));
    assert_same_link(dir, tools, &plain, &format!("{plain} --ld-path='{wrapper}'"));
    assert_same_link(dir, tools, &plain, &format!("PATH=$(ldmark shims):$PATH {plain} -fuse-ld=ldmark"));
}

scenario!(shims_keep_the_choice_of_linker, on SUPPORTED);
fn shims_keep_the_choice_of_linker(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let plain = tools.link_command("main.o");
    assert_same_link(dir, tools, &plain, &format!("{plain} -B\"$(ldmark shims)\""));
}

scenario!(make_takes_the_wrapper_as_ld, on [GCC], needs "make");
fn make_takes_the_wrapper_as_ld(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("Makefile", "app: main.o\n\t$(LD) -e main -o $@ $<\n");
    assert_same_link(dir, tools, "make", "make LD=ldmark-ld");
}

scenario!(ldmark_cc_stands_in_for_the_driver, on [GCC], needs "clang-22");
fn ldmark_cc_stands_in_for_the_driver(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    assert_same_link(dir, tools, "cc main.o -o app", "ldmark-cc main.o -o app");
    assert_same_link(dir, tools, "clang-22 main.o -o app", "LDMARK_CC=clang-22 ldmark-cc main.o -o app");
}

scenario!(wrapper_scripts_pick_their_linker, on EVERY_LINKER, needs "clang-22");
fn wrapper_scripts_pick_their_linker(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let linker = tools.linker;
    let script = repository().join(format!("wrapper-scripts/ld.ldmark-{linker}"));
    let link = |path: &str| format!("clang-22 --ld-path=\"{path}\" main.o -o app");
    assert_same_link(dir, tools, &link(&format!("$(command -v ld.{linker})")), &link(script.to_str().unwrap()));
}

scenario!(one_command_compiles_and_links, on [GCC, CLANG]);
fn one_command_compiles_and_links(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", MARKED_MAIN);
    let map = tools.link(dir, "", "main.c");
    assert!(map.only("in_main").object.starts_with("main."), "a temporary name is in {:#?}", map.marks);
    let first = dir.read("app.ldmark.json");
    tools.link_wrapped(dir, "", "main.c");
    assert!(dir.read("app.ldmark.json") == first, "the same link gave another map");
}

scenario!(the_wrapper_never_runs_itself, on[GCC]);
fn the_wrapper_never_runs_itself(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let plain = "ld -e main main.o -o app";
    assert_same_link(dir, tools, plain, &format!("PATH=$(ldmark shims):$(ldmark shims):$PATH {plain}"));

    // A script is not the same file as the wrapper, so it takes more than file identity to pass it over.
    dir.write_script("own/ld", "[ \"$DEPTH\" = xxxx ] && exit 99\nDEPTH=x$DEPTH exec ldmark-ld \"$@\"");
    assert_same_link(dir, tools, plain, &format!("PATH=$PWD/own:$PATH {plain}"));

    dir.run("ldmark run -- ldmark run -- gcc -B\"$(ldmark shims)\" main.o -o nested");
    assert_main_is_marked(dir, tools, "nested");
}

scenario!(run_passes_on_the_status_and_sums_up, on[GCC]);
fn run_passes_on_the_status_and_sums_up(dir: &Scratch, tools: Toolchain) {
    let idle = dir.attempt("ldmark run -- sh -c 'echo out; exit 7'");
    assert!(idle.status.code() == Some(7) && idle.stdout == "out\n" && idle.stderr.contains("no links seen"), "{idle}");

    compile_main(dir, tools);
    let busy = dir.run("ldmark run -- sh -c 'gcc main.o -o one && gcc main.o -o two'");
    assert!(busy.stderr.lines().count() == 1 && busy.stderr.contains("2 links"), "{busy}");
    dir.attempt("ldmark run -- no-such-command").assert_refused(&["no-such-command"]);
}

scenario!(the_link_need_not_be_clangs_last_job, on [CLANG], needs "llvm-ifs-22");
fn the_link_need_not_be_clangs_last_job(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", MARKED_MAIN);
    dir.run("ldmark run -- clang-22 -emit-interface-stubs main.c -o app");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(run_names_a_link_that_failed, on[GCC]);
fn run_names_a_link_that_failed(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let outcome = dir.run("ldmark run -- sh -c 'gcc main.o main.o -o broken; gcc main.o -o sound'");
    assert!(outcome.stderr.contains("ldmark: the link of broken failed"), "{outcome}");
}

scenario!(run_warns_when_require_checked_nothing, on[GCC]);
fn run_warns_when_require_checked_nothing(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let missed = dir.run("ldmark run --only=my-app --require=in_main -- gcc main.o -o my_app");
    assert!(missed.warns() && missed.stderr.contains("`require`") && missed.stderr.contains("my_app"), "{missed}");
    assert!(dir.run("ldmark run --require=in_main -- true").warns());
    assert!(!dir.run("ldmark run --only=my_app --require=in_main -- gcc main.o -o my_app").warns());
}

scenario!(an_ordinary_link_runs_the_linker_once, on EVERY_LINKER);
fn an_ordinary_link_runs_the_linker_once(dir: &Scratch, tools: Toolchain) {
    let source = format!("{MARKED_MAIN}void unused(void) {{ MARKED(\"unused\", 2); }}");
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    write_spy(dir, tools);
    for strip in ["", "-s"] {
        dir.run(format!("{} --ldmark-linker=./stand-in --gc-sections {strip} -e main main.o -o app", wrapper(tools)));
        let links = take_spied_links(dir);
        assert!(links.len() == 1 && !links[0].contains("-Map"), "{links:#?}");
        dir.map("app").assert_discarded("unused");
    }
}

scenario!(cargo_keeps_its_own_linker, on [GCC], needs "cargo");
fn cargo_keeps_its_own_linker(dir: &Scratch, tools: Toolchain) {
    let manifest = "[package]\nname = \"my-app\"\nedition = \"2021\"\n[workspace]\n";
    dir.write("Cargo.toml", format!("{manifest}[profile.release]\nstrip = true\nlto = true\n"));
    let bytes = format!("{:?}", beacon::encoding(tools.cpu, 1)).replace(['[', ']'], "");
    let body = format!("unsafe {{ std::arch::asm!(\"__ldmark_rust: .byte {bytes}\") }}");
    dir.write(
        "src/main.rs",
        format!("#[allow(named_asm_labels)] #[inline(never)] fn f() {{ {body} }} fn main() {{ f() }}"),
    );

    let build = "cargo build --offline --release --target-dir=target";
    let linker_of = || dir.run("readelf -p .comment target/release/my-app").stdout;
    dir.run(build);
    let plain = linker_of();
    for route in ["CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=ldmark-cc", "ldmark run --embed --map=none --"] {
        dir.run(format!("rm -r target && {route} {build}"));
        beacon::assert_marked(dir, "target/release/my-app", tools.cpu, &[("__ldmark_rust", 1)]);
        assert_eq!(linker_of(), plain);
    }
}
