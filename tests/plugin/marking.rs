//! The ready-made passes whose marks are part of the code.

use crate::llvm::{LLVM_19, LLVM_22, Llvm, instruction_at};
use crate::support::objdump::{Instruction, disassemble};
use crate::support::{CLANG, Cpu, Linker, Map, Scratch, Toolchain, Trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        LLVM_22.trial("unknown_pass", CLANG, unknown_pass),
        LLVM_22.trial("virtual_calls_lto", CLANG, |dir, tools| virtual_calls(dir, tools, &LLVM_22, "-O2 -flto=thin")),
    ];
    for llvm in [&LLVM_19, &LLVM_22] {
        for tools in [CLANG, Cpu::Aarch64.clang(Linker::Lld)] {
            for level in ["-O0", "-O2"] {
                let name = format!("virtual_calls{level}");
                trials.push(llvm.trial(&name, tools, move |dir, tools| virtual_calls(dir, tools, llvm, level)));
                let name = format!("accesses{level}");
                trials.push(llvm.trial(&name, tools, move |dir, tools| accesses(dir, tools, llvm, level)));
            }
        }
    }
    trials
}

fn virtual_calls(dir: &Scratch, tools: Toolchain, llvm: &Llvm, flags: &str) {
    dir.write("main.cc", include_str!("dispatch.cc"));
    dir.run(format!("{} {flags} -c main.cc", llvm.compiler(dir, tools, "virtual-calls")));
    let map = tools.link(dir, "--emit=calls", &format!("{flags} -rdynamic main.o -lstdc++"));
    let code = disassemble(dir, tools.cpu, "app");
    let mut found = Vec::new();
    for call in map.calls.iter().filter(|call| call.dispatch == "virtual") {
        let instruction = instruction_at(&code, Some(call.address));
        assert!(instruction.operands.starts_with(['*', 'x']), "{instruction:?} is not indirect");
        found.push((instruction.symbol.as_str(), call.class.as_str()));
    }
    found.retain(|(function, _)| *function != "main");
    found.sort();
    let shape = "geometry::Shape";
    let expected = [
        ("one_of_two", shape),
        ("one_plain", shape),
        ("one_tail", shape),
        ("one_that_may_throw", shape),
        ("one_with_large_arguments", "Sink"),
        ("two_inlined", shape),
        ("two_inlined", shape),
    ];
    assert_eq!(found, expected);
    tools.execute(dir, "app");
}

fn accesses(dir: &Scratch, tools: Toolchain, llvm: &Llvm, level: &str) {
    dir.write("main.c", include_str!("accesses.c"));
    dir.run(format!("{} {level} -g -c main.c", llvm.compiler(dir, tools, "loads,stores")));
    let map = tools.link(dir, "", "main.o");
    let code = disassemble(dir, tools.cpu, "app");
    for mark in &map.marks {
        let found = instruction_at(&code, mark.address);
        let is_right = if mark.name == "load" { found.is_load(tools.cpu) } else { found.is_store(tools.cpu) };
        assert!(is_right, "{mark:?} is on {found:?}");
    }
    assert!(map.marks.windows(2).all(|pair| pair[0].address < pair[1].address), "two marks share an instruction");
    assert!(map.live("load").iter().any(|mark| mark.note == "double" && mark.source.ends_with("main.c:11")));
    if level == "-O2" {
        assert_counts_follow_names(&map, &code);
    }
    tools.execute(dir, "app");
}

fn assert_counts_follow_names(map: &Map, code: &[Instruction]) {
    for function in code.iter().map(|found| &found.symbol).filter(|symbol| symbol.get(2..4) == Some("_s")) {
        let loads = map.live("load").iter().filter(|mark| mark.function == *function).count();
        let stores = map.live("store").iter().filter(|mark| mark.function == *function).count();
        let counted = format!("l{loads}_s{stores}");
        assert!(function.starts_with(&counted), "{function} has {counted}");
    }
}

fn unknown_pass(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", "int main(void) { return 0; }");
    let outcome = dir.attempt(format!("{} -c main.c", LLVM_22.compiler(dir, tools, "lods")));
    outcome.assert_refused(&["lods", "virtual-calls, loads or stores"]);
}
