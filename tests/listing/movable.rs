//! `ldmark movable`. The assembler judges the limits: a branch must fit at the limit, and not a step beyond it.

use serde_json::Value;

use crate::support::{Cpu, GCC, Linker, Scratch, Toolchain, Trial, objdump};

pub fn trials() -> Vec<Trial> {
    vec![
        Cpu::Aarch64.gcc(Linker::Bfd).trial("movable::limits", [], limits),
        Cpu::Aarch64.gcc(Linker::Bfd).trial("movable::trap", [], trap),
        GCC.trial("movable::function", [], function),
    ]
}

#[track_caller]
fn report(dir: &Scratch, arguments: &str) -> Value {
    serde_json::from_str::<Value>(&dir.run(format!("ldmark movable app {arguments} --json")).stdout).unwrap()[0].take()
}

fn limits(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "ldmark.h"
        .globl main; .type main, %function
main:   cbz x0, 1f
        LDMARK_BEGIN("part")
1:      subs x0, x0, 1
        b.gt 1b
        tbz x0, 3, 2f
        LDMARK_END("part")
        nop
2:      ret
        .size main, . - main
"#;
    tools.link_wrapped(dir, "--emit fixups", &tools.compile(dir, "main.S", source, ""));
    let report = report(dir, "--range part");
    let ways: Vec<_> =
        report["references"].as_array().unwrap().iter().map(|it| [&it["direction"], &it["encoding"]]).collect();
    assert_eq!(ways, [["enters", "imm19"], ["leaves", "branch14"]]);
    assert_eq!(report["copy"], report["move"]);
    let fits = |branch: &str, distance: i64| {
        dir.write("try.s", format!("{branch}, . + {distance}\n"));
        dir.attempt(format!("{} -c try.s", tools.cc())).status.success()
    };
    let limit = |reference: usize, way: &str| report["references"][reference][way].as_i64().unwrap();
    for (beyond, expected) in [(0, true), (4, false)] {
        assert_eq!(fits("cbz x0", 4 + limit(0, "up") + beyond), expected);
        assert_eq!(fits("cbz x0", 4 - limit(0, "down") - beyond), expected);
        assert_eq!(fits("tbz x0, 3", 8 - limit(1, "up") - beyond), expected);
        assert_eq!(fits("tbz x0, 3", 8 + limit(1, "down") + beyond), expected);
    }
}

fn function(dir: &Scratch, tools: Toolchain) {
    let source = "static volatile int counter;
        __attribute__((noinline)) int spin(int n) { while (n--) counter = n; return 0; }
        int (*const pointer)(int) = spin;
        int main(int n, char **v) { return spin(n) + counter; }";
    tools.link_wrapped(dir, "--emit fixups", &tools.compile(dir, "main.c", source, "-fPIE"));
    let report = report(dir, "--function spin");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let references = report["references"].as_array().unwrap();
    let has = |way: &str, target: &str, reach: &str| {
        let target = format!("{:#x}", symbols[target].start);
        references.iter().any(|it| it["direction"] == way && it["target"] == target && it["reach"] == reach)
    };
    assert!(has("leaves", "counter", "limited") && has("enters", "spin", "limited"), "{report:#}");
    let of_inputs = references.iter().filter(|reference| reference["origin"] != "linker");
    assert!(has("enters", "spin", "unlimited") && of_inputs.count() == 3, "{report:#}");
    assert!(references.iter().any(|reference| reference["type"] == "unwind"), "{report:#}");
    assert!(dir.run("ldmark movable app -f spin").stdout.contains("A copy may go 0x7ff"));
    assert_eq!(dir.attempt("ldmark movable app --range absent").status.code(), Some(1));
}

/// mold pads with the same instruction.
fn trap(dir: &Scratch, tools: Toolchain) {
    let source = ".globl main\n.type main, %function\nmain: str x0, [x1]\nbrk 1000\n.size main, . - main\n";
    tools.link_wrapped(dir, "--emit fixups", &tools.compile(dir, "main.S", source, ""));
    assert_eq!(report(dir, "--function main").get("obstacle"), None);
}
