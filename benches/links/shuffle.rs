//! What it costs to ship a program that can be shuffled, and how well it shuffles.

use serde_json::Value;

use crate::Row;
use crate::support::{Cpu, GCC, Linker, Scratch, Toolchain, repository};

pub const ROWS: &[Row] = &[
    Row { name: "shuffle/table", needs: &["/usr/include/sqlite3.h"], measure: table_size },
    Row {
        name: "shuffle/sqlite",
        needs: &["/usr/include/sqlite3.h"],
        measure: |dir| spread(dir, GCC, "database.c", "-l:libsqlite3.a -lm"),
    },
    Row {
        name: "shuffle/aarch64/bfd",
        needs: &["aarch64-linux-gnu-g++"],
        measure: |dir| spread(dir, Cpu::Aarch64.gcc(Linker::Bfd), "shapes.cc", "-lstdc++ -lm -static"),
    },
    Row {
        name: "shuffle/aarch64/lld",
        needs: &["aarch64-linux-gnu-g++", "clang-22", "ld.lld-22"],
        measure: |dir| spread(dir, Cpu::Aarch64.clang(Linker::Lld), "shapes.cc", "-lstdc++ -lm -static"),
    },
];

fn compile(dir: &Scratch, tools: Toolchain, name: &str) -> String {
    tools.compile(dir, name, &std::fs::read_to_string(repository().join("tests/programs").join(name)).unwrap(), "")
}

fn table_size(dir: &Scratch) -> String {
    let arguments = compile(dir, GCC, "database.c") + " -l:libsqlite3.a -lm -s";
    dir.run(GCC.link_command(&arguments));
    let plain = dir.read("app").len() as f64;
    GCC.link_wrapped(dir, "--emit=blocks,fixups --embed --table=compact", &arguments);
    format!("the compact table adds {:.1}% to stripped SQLite", 100.0 * (dir.read("app").len() as f64 / plain - 1.0))
}

fn spread(dir: &Scratch, tools: Toolchain, source: &str, libraries: &str) -> String {
    let object = compile(dir, tools, source);
    tools.link_wrapped(dir, "--emit=blocks,fixups", &format!("{object} {libraries}"));
    let summary: Value = serde_json::from_str(&dir.run("ldmark shuffle app --seed 1 -o mixed --json").stdout).unwrap();
    let map: Value = serde_json::from_slice(&dir.read("mixed.ldmark.json")).unwrap();
    let number = |hex: &Value| u64::from_str_radix(&hex.as_str().unwrap()[2..], 16).unwrap();
    let pieces = map["pieces"].as_array().unwrap();
    let mut distances: Vec<u64> =
        pieces.iter().map(|it| number(&it["address"]).abs_diff(number(&it["original"]))).collect();
    distances.sort_unstable();
    let span = number(&pieces[pieces.len() - 1]["address"]) - number(&pieces[0]["address"]);
    format!(
        "{} functions, {} pinned, {} pieces, {} bits; the median piece moves by {:.0}% of the code",
        summary["functions"],
        summary["pinned"],
        summary["pieces"],
        summary["entropy_bits"],
        100.0 * distances[distances.len() / 2] as f64 / span as f64
    )
}
