//! Everyday links, where the wrapper's start-up is what counts.

use crate::Row;
use crate::measure::{Line, compare};
use crate::support::{CLANG, GCC, Scratch, Toolchain, repository};

pub const ROWS: &[Row] = &[
    Row { name: "small/gcc", needs: &["gcc"], measure: |dir| c_program(dir, GCC) },
    Row { name: "small/clang-lld", needs: &["clang-22", "ld.lld-22"], measure: |dir| c_program(dir, CLANG) },
    Row { name: "small/cargo-debug", needs: &["cargo"], measure: cargo_debug_build },
];

fn c_program(dir: &Scratch, tools: Toolchain) -> String {
    tools.compile(dir, "main.c", "#include \"ldmark.h\"\nint main(void) { LDMARK(\"here\"); return 0; }", "");
    let bare = Line::split(&tools.link_command("main.o"));
    compare(dir, &bare, &bare.through_shims(dir), 101).to_string()
}

/// Replays the link that rustc runs for a program with two sizeable dependencies.
fn cargo_debug_build(dir: &Scratch) -> String {
    let dependencies =
        format!("clap = \"4\"\nserde_json = \"1\"\nldmark-runtime.path = {:?}", repository().join("runtime"));
    dir.write(
        "Cargo.toml",
        format!("[package]\nname = \"app\"\nedition = \"2021\"\n[workspace]\n[dependencies]\n{dependencies}"),
    );
    let main = r#"fn main() {
        ldmark_runtime::mark!("here");
        let arguments = clap::Command::new("app").arg(clap::Arg::new("json")).get_matches();
        println!("{:?}", arguments.get_one::<String>("json").map(|text| text.parse::<serde_json::Value>()));
    }"#;
    dir.write("src/main.rs", main);
    let printed = dir.run("cargo rustc --offline --target-dir=target -- -Csave-temps --print=link-args").stdout;

    let quoted = printed.split_once("\"cc\" ").expect("rustc links with cc").1;
    let mut arguments: Vec<_> = quoted.split('"').skip(1).step_by(2).map(String::from).collect();
    let output = arguments.iter().position(|argument| argument == "-o").unwrap() + 1;
    arguments[output] = "app".into();
    let [bare, wrapped] = ["cc", "ldmark-cc"].map(|driver| Line([&[driver.into()], &arguments[..]].concat()));
    compare(dir, &bare, &wrapped, 31).to_string()
}
