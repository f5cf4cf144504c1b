//! The map follows a program that is installed, renamed or stripped.

use crate::fixtures::{MARKED_MAIN, assert_main_is_marked, compile_main};
use crate::support::{EVERY_LINKER, GCC, Map, Scratch, Toolchain, beacon, repository, scenario};

#[track_caller]
fn stored_map(dir: &Scratch, file: &str) -> Map {
    Map::parse(&dir.run(format!("LDMARK_STORE=maps ldmark show {file} --json")).stdout)
}

scenario!(an_installed_program_finds_its_map, on EVERY_LINKER);
fn an_installed_program_finds_its_map(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.link_wrapped(dir, "--store=maps --emit=calls", "main.o");
    assert_main_is_marked(dir, tools, "app");
    let linked = dir.map("app");
    dir.run("install -D -s app bin/tool && rm app app.ldmark.json");
    assert_eq!(stored_map(dir, "bin/tool"), linked);
    dir.attempt("ldmark show bin/tool --json | grep in_main").assert_refused(&[]);

    dir.run("objcopy --remove-section .note.gnu.build-id bin/tool");
    assert_eq!(stored_map(dir, "bin/tool"), linked);
}

scenario!(parallel_links_share_a_store, on[GCC]);
/// All the programs have the same code, and each pair of links writes the very same file.
fn parallel_links_share_a_store(dir: &Scratch, tools: Toolchain) {
    let mut build = String::new();
    for number in 0..6 {
        let source = MARKED_MAIN.replace("in_main", &format!("mark{number}")) + &format!("int data = {number} + 1;");
        let object = tools.compile(dir, &format!("{number}.c"), &source, "");
        for copy in ["a", "b"] {
            build += &format!("gcc -Wl,--build-id {object} -o {copy}{number} & ");
        }
    }
    dir.run(format!("ldmark run --store=maps --map=none -- sh -c '{build} wait'"));
    assert_eq!(dir.files().iter().filter(|name| name.starts_with("maps/")).count(), 1 + 6, "{:#?}", dir.files());
    for number in 0..6 {
        assert_eq!(stored_map(dir, &format!("b{number}")).marks[0].name, format!("mark{number}"));
    }

    // With no build ID, its data tells which of the six is its map.
    dir.run("objcopy --remove-section .note.gnu.build-id a0");
    assert_eq!(stored_map(dir, "a0").marks[0].name, "mark0");
}

scenario!(a_store_that_cannot_be_made_stops_the_link, on[GCC]);
fn a_store_that_cannot_be_made_stops_the_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.attempt(format!("ldmark run --store=main.c -- {}", tools.link_command("main.o")))
        .assert_refused(&["main.c", "cannot make the store"]);
    assert!(!dir.exists("app"));
}

scenario!(cargo_install, on [GCC], needs "cargo");
fn cargo_install(dir: &Scratch, tools: Toolchain) {
    let runtime = format!("ldmark-runtime = {{ path = {:?} }}", repository().join("runtime"));
    let package = "[package]\nname = \"my-app\"\nedition = \"2021\"\n[workspace]\n[profile.release]\nstrip = true";
    dir.write("app/Cargo.toml", format!("{package}\n[dependencies]\n{runtime}"));
    let marked = r#"ldmark_runtime::marked_asm!("start", ".byte 0x0f, 0x1f, 0x80", ".long 0x6bea0001")"#;
    dir.write("app/src/main.rs", format!("fn main() {{ unsafe {{ {marked} }} }}"));
    dir.run("ldmark run --store=maps -- cargo install --offline --path app --root . && rm -r app");
    let truth = beacon::find(&dir.read("bin/my-app"), tools.cpu, 1);
    assert!(truth.len() == 1 && beacon::reported(&stored_map(dir, "bin/my-app"), "start") == truth);
}
