//! Inputs and options that the command line does not show plainly. The linker's word corrects what ldmark expected.

use crate::fixtures::{
    MOLD, assert_main_is_marked, compile_main, marked_function, old_and_new_linkers, wrapper, write_stand_in,
};
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, beacon, scenario};

/// Makes `main.o`, which calls the marked `work` in `work.o`.
fn compile_work(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int work(void); int main(void) { return work(); }", "");
    tools.compile(dir, "work.c", &marked_function("work", 2), "");
}

#[track_caller]
fn assert_work_is_found(dir: &Scratch, tools: Toolchain, arguments: &str) {
    let outcome =
        dir.run(format!("rm -f app*; {} --ldmark-strict -e main {arguments} -o \"$PWD/app\"", wrapper(tools)));
    assert!(!outcome.warns(), "{outcome}");
    beacon::assert_marked(dir, "app", tools.cpu, &[("work", 2)]);
}

scenario!(ways_to_name_an_input_to_gnu_ld, on [GCC, Cpu::X86_64.clang(Linker::Bfd246)]);
fn ways_to_name_an_input_to_gnu_ld(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    dir.run(
        "ar rc libwork.a work.o && gcc -shared work.o -o libwork.so && mkdir k=v && cp work.o k=v && cp work.o bare",
    );
    dir.write("equals.ld", "INPUT(k=v/work.o)");
    dir.write("bare.ld", "SECTIONS { .text : { bare(.text) *(.text*) } }");
    dir.write("old.mri", "LOAD main.o\nLOAD work.o\nEND\n");
    for arguments in ["main.o -L. -a archive -lwork", "main.o equals.ld", "main.o -T bare.ld", "--mri-script old.mri"] {
        assert_work_is_found(dir, tools, arguments);
    }
}

scenario!(a_linker_that_changes_folder, on[MOLD]);
fn a_linker_that_changes_folder(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    dir.run("mkdir inner && mv main.o work.o inner");
    assert_work_is_found(dir, tools, "-m elf_x86_64 -C inner main.o work.o");
}

scenario!(an_input_that_the_linker_replaces, on[CLANG]);
fn an_input_that_the_linker_replaces(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    tools.compile(dir, "named.c", &marked_function("work", 2).replace("\"work\"", "\"replaced\""), "");
    assert_work_is_found(dir, tools, "main.o named.o --remap-inputs=named.o=work.o");
    assert!(dir.map("app").marks_named("replaced").is_empty());
}

scenario!(a_library_for_another_cpu_comes_first, on [GCC], needs "i686-linux-gnu-gcc");
fn a_library_for_another_cpu_comes_first(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    let other = marked_function("work", 3).replace("\"work\"", "\"other_class\"");
    Cpu::I386.gcc(Linker::Bfd).compile(dir, "32/work.c", &other, "");
    dir.run("ar rc 32/libwork.a 32/work.o && ar rc libwork.a work.o");
    assert_work_is_found(dir, tools, "main.o -L32 -L. -lwork");
    assert!(dir.map("app").marks_named("other_class").is_empty());
}

scenario!(abbreviated_options, on[GCC]);
fn abbreviated_options(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    let unneeded = marked_function("work", 3).replace("\"work\"", "\"never_extracted\"");
    tools.compile(dir, "strong.c", &unneeded, "");
    dir.run("objcopy --weaken work.o && ar rc libstrong.a strong.o && ar rc libempty.a");
    assert_work_is_found(dir, tools, "main.o work.o --whole-a libempty.a --no-whole libstrong.a");
    assert!(dir.map("app").marks_named("never_extracted").is_empty());

    assert_work_is_found(dir, tools, "--strip-a main.o work.o --Ma=own.map");
    assert!(dir.read_text("own.map").contains("work.o"));
}

scenario!(windows_quoting_in_a_response_file, on[CLANG]);
fn windows_quoting_in_a_response_file(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    dir.run("mv work.o \"it's.o\"");
    dir.write("words", "main.o it's.o\n");
    assert_work_is_found(dir, tools, "--rsp-quoting=windows @words");
}

scenario!(the_users_own_dependency_file, on old_and_new_linkers());
fn the_users_own_dependency_file(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    let arguments = "main.o work.o --dependency-file=app.d";
    dir.run(format!("{} -e main {arguments} -o \"$PWD/app\" && mv app.d plain.d", tools.ld()));
    for embed in ["", "--ldmark-embed"] {
        assert_work_is_found(dir, tools, &format!("{embed} {arguments}"));
        assert_eq!(dir.read_text("app.d"), dir.read_text("plain.d"));
    }
}

scenario!(a_thin_archive_that_has_lost_a_member, on [GCC, CLANG]);
fn a_thin_archive_that_has_lost_a_member(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    tools.compile(dir, "lost.c", &marked_function("lost", 3), "");
    dir.run("ar rcT libwork.a lost.o work.o && rm lost.o");
    let arguments = "-e main main.o libwork.a -o app";
    let plain = dir.attempt(format!("{} {arguments}", tools.ld()));
    let wrapped = dir.attempt(format!("{} {arguments}", wrapper(tools)));
    assert_eq!((wrapped.status, &wrapped.stderr), (plain.status, &plain.stderr));
    if plain.status.success() {
        beacon::assert_marked(dir, "app", tools.cpu, &[("work", 2)]);
    }
}

scenario!(an_archive_with_members_that_are_no_objects, on [GCC, CLANG]);
fn an_archive_with_members_that_are_no_objects(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    compile_main(dir, tools);
    dir.run("echo text >notes.txt && ar rc inner.a main.o && ar rc libwork.a notes.txt inner.a work.o");
    assert_work_is_found(dir, tools, "main.o -u work libwork.a");
}

scenario!(a_script_on_a_pipe_survives_a_second_link, on [GCC, CLANG], needs "bash");
fn a_script_on_a_pipe_survives_a_second_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("layout.ld", "SECTIONS { . = 0x770000; .text : { *(.text*) } }");
    for embed in ["", "--ldmark-embed"] {
        dir.run(format!("timeout 60 bash -c '{} {embed} -T <(cat layout.ld) -e main main.o -o app'", wrapper(tools)));
        assert_main_is_marked(dir, tools, "app");
        assert_eq!(dir.map("app").code[0].address & !0xffff, 0x770000);
    }
}

scenario!(a_linker_that_lists_no_inputs, on EVERY_LINKER);
/// An object that nobody mentioned then shows as code that no known input explains.
fn a_linker_that_lists_no_inputs(dir: &Scratch, tools: Toolchain) {
    compile_work(dir, tools);
    let without_the_flag = r#"for word; do shift; case $word in --dep*) ;; *) set -- "$@" "$word" ;; esac; done"#;
    write_stand_in(dir, tools, &format!("{without_the_flag}\nexec \"$REAL\" \"$@\" work.o"));
    dir.run("ldmark-ld --ldmark-linker=./stand-in --ldmark-strict -e main main.o -o app");
    beacon::assert_marked(dir, "app", tools.cpu, &[("work", 2)]);
}
