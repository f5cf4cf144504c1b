//! Follows each recipe of docs/recipes.md to the letter.
//!
//! In a recipe's section, a code block whose first line is a comment that names a file is that file, and the `sh`
//! block is the build.

use crate::support::beacon::assert_marked;
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, repository, scenario};

/// Writes the files of the section with this heading, and returns its commands.
fn set_up(dir: &Scratch, heading: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(&format!("{heading}\n"))).expect(heading);
    dir.run(format!("cp -r '{}/wrapper-scripts' .", repository().display()));
    dir.write(
        "main.c",
        "#include \"beacon.h\"\nint work(void);\nint main(void) { MARKED(\"start\", 1); return work(); }",
    );
    dir.write("work.c", crate::fixtures::marked_function("work", 2));

    let mut commands = String::from("set -e\n");
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", text) => commands += text,
            (_, text) => dir.write(text.split_whitespace().nth(1).unwrap(), text),
        }
    }
    commands
}

/// Build caches and remote builders need maps that hold no trace of one particular run.
#[track_caller]
fn assert_no_temporary_paths(dir: &Scratch, file: &str) {
    let json = dir.run(format!("ldmark show {file} --json")).stdout;
    assert!(!json.contains(dir.temporary_folder().to_str().unwrap()) && !json.contains("/rustc"), "{json}");
}

#[track_caller]
fn assert_builds_a_marked_program(dir: &Scratch, tools: Toolchain, heading: &str, program: &str) {
    dir.run(set_up(dir, heading));
    assert_marked(dir, program, tools.cpu, &[("start", 1), ("work", 2)]);
    assert_no_temporary_paths(dir, program);
}

scenario!(make, on [GCC], needs "make");
fn make(dir: &Scratch, tools: Toolchain) {
    assert_builds_a_marked_program(dir, tools, "Make", "app");
    assert!(!dir.map("app").calls.is_empty());
}

scenario!(cmake, on [GCC], needs "cmake make");
fn cmake(dir: &Scratch, tools: Toolchain) {
    assert_builds_a_marked_program(dir, tools, "CMake", "build/app");
    assert!(!dir.map("build/app").calls.is_empty() && !dir.map("build/app").blocks.is_empty());
}

scenario!(meson, on [GCC], needs "meson ninja");
fn meson(dir: &Scratch, tools: Toolchain) {
    assert_builds_a_marked_program(dir, tools, "Meson", "build/app");
}

scenario!(any_build_with_no_edits, on [GCC], needs "cmake ninja");
fn any_build_with_no_edits(dir: &Scratch, tools: Toolchain) {
    dir.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(p C)\nadd_executable(app main.c work.c)",
    );
    assert_builds_a_marked_program(dir, tools, "Any build, with no edits", "build/app");
}

scenario!(autotools, on [GCC], needs "autoreconf automake libtoolize make");
fn autotools(dir: &Scratch, tools: Toolchain) {
    dir.run(set_up(dir, "Autotools with libtool"));
    assert_marked(dir, ".libs/libwork.so", tools.cpu, &[("work", 2)]);
    assert_marked(dir, ".libs/app", tools.cpu, &[("start", 1)]);
    assert_no_temporary_paths(dir, ".libs/libwork.so");
}

scenario!(cargo, on [GCC], needs "cargo");
fn cargo(dir: &Scratch, _: Toolchain) {
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nedition = \"2021\"\n");
    let runtime = format!("ldmark-runtime = {{ path = {:?} }}", repository().join("runtime"));
    dir.write("Cargo.toml", "[workspace]\nmembers = [\"my-app\", \"macros\"]\nresolver = \"2\"\n");
    dir.write("macros/Cargo.toml", package("macros") + "[lib]\nproc-macro = true\n");
    dir.write("macros/src/lib.rs", "use proc_macro::*; #[proc_macro] pub fn same(x: TokenStream) -> TokenStream { x }");
    dir.write(
        "my-app/Cargo.toml",
        package("my-app") + &format!("[dependencies]\nmacros.path = \"../macros\"\n{runtime}"),
    );
    dir.write("my-app/build.rs", "fn main() {}");
    dir.write("my-app/src/main.rs", "fn main() { ldmark_runtime::mark!(\"start\"); macros::same!(println!()); }");

    let commands = format!("export CARGO_NET_OFFLINE=true\n{}", set_up(dir, "Cargo"));
    let build = || {
        dir.run(format!("rm -rf target\n{commands}"));
        assert_no_temporary_paths(dir, "target/release/my-app");
        dir.map("target/release/my-app")
    };
    let first = build();
    assert!(first.only("start").function.contains("main"));
    assert_eq!(dir.files().iter().filter(|name| name.ends_with(".ldmark.json")).count(), 1);
    assert!(build() == first, "a second build gave another map");
}

scenario!(go, on [GCC], needs "go");
fn go(dir: &Scratch, tools: Toolchain) {
    let commands = set_up(dir, "Go");
    dir.remove("main.c");
    dir.write("go.mod", "module shop\n");
    dir.write("main.go", "package main\n// int work(void);\nimport \"C\"\nfunc main() { C.work() }\n");
    let cache = format!("export GOCACHE='{}/go-cache' GOFLAGS=-buildvcs=false", env!("CARGO_TARGET_TMPDIR"));
    dir.run(format!("{cache}\n{commands}\nldmark show app --json >found && mv found app.ldmark.json"));
    assert_marked(dir, "app", tools.cpu, &[("work", 2)]);
}

scenario!(an_installed_program, on[GCC]);
fn an_installed_program(dir: &Scratch, tools: Toolchain) {
    let commands = set_up(dir, "An installed program");
    dir.run(format!("{commands}\nldmark show prefix/bin/shop --json >found && mv found prefix/bin/shop.ldmark.json"));
    assert_marked(dir, "prefix/bin/shop", tools.cpu, &[("start", 1), ("work", 2)]);
}

scenario!(a_driver_with_its_own_linker, on[CLANG]);
fn a_driver_with_its_own_linker(dir: &Scratch, tools: Toolchain) {
    assert_builds_a_marked_program(dir, tools, "A driver that brings its own linker", "app");
}

scenario!(bare_metal, on[Cpu::Thumb.gcc(Linker::Bfd)]);
fn bare_metal(dir: &Scratch, tools: Toolchain) {
    assert_builds_a_marked_program(dir, tools, "Bare metal", "firmware");
    let map = dir.map("firmware");
    let work = map.only("work");
    let image = dir.read("firmware.bin");
    let stored = &image[(work.load_address.unwrap() - 0x0800_0000) as usize..];
    assert!(
        work.address.unwrap() >= 0x2000_0000 && stored.starts_with(&crate::support::beacon::encoding(tools.cpu, 2))
    );
}
