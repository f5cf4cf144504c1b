//! Runs each example as a user would, and checks what it prints against the CPU or against binutils.

mod support;

use std::collections::BTreeSet;

use support::objdump::{Instruction, disassemble, symbols};
use support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain};

const AARCH64: Toolchain = Cpu::Aarch64.gcc(Linker::Bfd);
const PASS_TOOLS: [&str; 4] = ["make", "g++", "llvm-config-22", "/usr/lib/llvm-22/include/llvm/Pass.h"];

fn main() {
    let mut trials = vec![
        GCC.trial("return_addresses", ["make", "c++"], return_addresses),
        CLANG.trial("virtual_return_addresses", PASS_TOOLS, virtual_return_addresses),
        GCC.trial("return_hook", ["make"], return_hook),
        GCC.trial("blocks", ["make"], blocks),
        Cpu::Aarch64.clang(Linker::Bfd).trial("tagged_loads", PASS_TOOLS, tagged_loads),
    ];
    for (tools, pie) in [(GCC, "yes"), (GCC, "no"), (AARCH64, "yes"), (AARCH64, "no")] {
        let examples = [
            ("first", first as fn(&Scratch, &str)),
            ("trampoline", trampoline),
            ("relocate", relocate),
            ("return-check", return_check),
        ];
        for (target, check) in examples {
            trials.push(tools.trial(&format!("{target}::pie_{pie}"), ["make"], move |dir, tools| {
                let root = format!("/usr/{}", tools.cpu.triple());
                let run = tools.cpu.emulator().map(|qemu| format!("{qemu} -L {root} -E LD_LIBRARY_PATH={root}/lib"));
                let settings = format!("CC='{}' RUN='{}' PIE={pie}", tools.cc(), run.unwrap_or_default());
                check(dir, &make(dir, &format!("{target} {settings}")));
            }));
        }
    }
    support::run_trials(trials);
}

fn make(dir: &Scratch, arguments: &str) -> String {
    let examples = support::repository().join("examples");
    let programs = support::program_folder();
    let folders = format!("-C '{}' BIN='{}' OUT=\"$PWD\"", examples.display(), programs.display());
    let outcome = dir.run(format!("make -s {folders} {arguments}"));
    assert!(!outcome.stderr.contains("warning"), "{outcome}");
    outcome.stdout
}

/// The first address on each line that starts with `prefix`.
fn printed(output: &str, prefix: &str) -> Vec<u64> {
    output.lines().filter_map(|line| first_address(line.strip_prefix(prefix)?)).collect()
}

fn first_address(text: &str) -> Option<u64> {
    let digits = text.split_once("0x")?.1.split([' ', ':']).next()?;
    u64::from_str_radix(digits, 16).ok()
}

fn first(dir: &Scratch, output: &str) {
    let map = dir.map("first");
    let bias = printed(output, "the load bias is")[0];
    for (name, copies) in [("start", 1), ("step", 2), ("finish", 1)] {
        let mapped = map.addresses(name);
        assert_eq!(mapped.len(), copies);
        assert!(mapped.iter().all(|address| output.contains(&format!("{address:x}"))), "no map in {output}");
        let expected: Vec<_> = mapped.iter().map(|address| address + bias).collect();
        assert_eq!(printed(output, &format!("{name:9} runs at")), expected, "{output}");
    }
    map.assert_discarded("unused");
}

fn trampoline(_: &Scratch, output: &str) {
    let blocks = printed(output, "the block runs");
    let trampolines = printed(output, "the trampoline runs");
    let copy = printed(output, "a copy at")[0];
    assert!(
        matches!(blocks[..], [original, moved] if original < copy && (copy..copy + 64).contains(&moved)),
        "{output}"
    );
    assert!(matches!(trampolines[..], [before, after] if before == after), "{output}");
    assert!(output.contains("out of reach") && printed(output, "  it is the")[0].abs_diff(blocks[0]) < 64, "{output}");
}

fn relocate(_: &Scratch, output: &str) {
    let (_, days) = output.split_once("the original can no longer run\n").expect(output);
    assert_eq!(days.lines().count(), 6, "{output}");
    assert!(days.contains("day 3: water at 6:30\n") && days.ends_with("day 5: reap, and rest\n"), "{output}");
}

fn return_check(_: &Scratch, output: &str) {
    let earlier = "one byte earlier: INVALID";
    let program = "the program: valid";
    let library = "the library: valid";
    let libc = "libc: unknown, since its module has no table";
    let verdicts: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("a return to ")).collect();
    assert_eq!(verdicts, [program, earlier, library, earlier, library, earlier, libc]);
}

fn return_hook(dir: &Scratch, _: Toolchain) {
    let root = support::repository().display();
    dir.run(format!("gcc -O2 '{root}/examples/return-hook/commonest.c' -o plain"));
    let expected = dir.run(format!("./plain <'{root}/LICENSE'")).stdout;
    assert!(expected.contains(" the\n"), "{expected}");
    for pie in ["yes", "no"] {
        let output = make(dir, &format!("return-hook PIE={pie}"));
        assert!(
            output.strip_prefix(&expected).is_some_and(|rest| rest.starts_with("stopped: the function")),
            "{output}"
        );
    }
}

fn return_addresses(dir: &Scratch, tools: Toolchain) {
    let output = make(dir, "return-addresses");
    let bias = printed(&output, "main is at")[0] - symbols(dir, tools.cpu, "shapes")["main"].start;
    let calls = disassemble(dir, tools.cpu, "shapes").into_iter().filter(|found| found.is_call(tools.cpu));
    let expected: Vec<_> = calls.map(|call| call.end() + bias).collect();
    assert_eq!(printed(&output, "return address"), expected);
    assert!(expected.contains(&printed(&output, "area returns to")[0]), "{output}");
}

fn virtual_return_addresses(dir: &Scratch, _: Toolchain) {
    let output = make(dir, "virtual-return-addresses");
    assert_eq!(printed(&output, "return address"), printed(&output, "area returns to"), "{output}");
    assert!(output.contains("from Shape"), "{output}");
}

fn blocks(dir: &Scratch, tools: Toolchain) {
    let output = make(dir, "blocks");
    let mut code = disassemble(dir, tools.cpu, "--disassemble=collatz blocks");
    code.retain(|found| !found.mnemonic.contains("nop") && found.mnemonic != "xchg");
    let targets: BTreeSet<u64> = code.iter().filter(|found| is_jump(found)).filter_map(Instruction::target).collect();
    let expected: Vec<&[Instruction]> = code
        .chunk_by(|this, next| !is_jump(this) && this.mnemonic != "ret" && !targets.contains(&next.address))
        .collect();
    assert!(expected.len() > 3, "the test is broken: {code:#?}");

    let reported: Vec<PrintedBlock> = output.lines().filter_map(PrintedBlock::parse).collect();
    assert_eq!(reported.len(), expected.len(), "{output}");
    for block in expected {
        let start = block[0].address - code[0].address;
        let end = block.last().unwrap().end() - code[0].address;
        // objdump names the target of exactly the operands that are fixups.
        let fixups = block.iter().filter(|found| found.operands.contains('<')).count();
        // A block may also hold the padding around its instructions.
        let printed = reported.iter().find(|row| row.offset <= start && end <= row.offset + row.size);
        assert_eq!(printed.map(|row| row.fixups), Some(fixups), "the block at +{start:#x} in {output}");
    }
}

fn is_jump(found: &Instruction) -> bool {
    found.mnemonic.starts_with('j')
}

/// A line of the blocks example.
struct PrintedBlock {
    offset: u64,
    size: u64,
    fixups: usize,
}

impl PrintedBlock {
    fn parse(line: &str) -> Option<PrintedBlock> {
        let (offset, rest) = line.strip_prefix("block at +0x")?.split_once(' ')?;
        let mut counts = rest.split(' ').filter_map(|word| word.parse::<u64>().ok());
        let offset = u64::from_str_radix(offset, 16).ok()?;
        Some(PrintedBlock { offset, size: counts.next()?, fixups: counts.next()? as usize })
    }
}

fn tagged_loads(dir: &Scratch, tools: Toolchain) {
    let output = make(dir, "tagged-loads");
    let map = dir.map("packet");
    let code = disassemble(dir, tools.cpu, "packet");
    assert_eq!(map.marks.len(), 4, "{output}");
    // Each field has a width of its own, so the instruction shows which one it loads.
    for (offset, expected) in [(0, "ldr x"), (8, "ldr w"), (12, "ldrh w"), (14, "ldrb w")] {
        let mark = map.live("field").into_iter().find(|mark| mark.value == Some(offset)).expect("the field is marked");
        let load = code.iter().find(|found| Some(found.address) == mark.address).expect("the mark is on code");
        assert!(format!("{} {}", load.mnemonic, load.operands).starts_with(expected), "{load:?} for {mark:?}");
        let row = output.lines().find(|line| first_address(line) == mark.address);
        assert!(mark.note == "packet" && row.is_some_and(|row| row.contains("packet")), "{output}");
    }
    assert!(dir.read("packet") == dir.read("packet-plain"), "the pass changed the program");
    assert_eq!(tools.execute(dir, "packet"), "");
}
