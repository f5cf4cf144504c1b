//! Instruction boundaries and mnemonics against objdump's, over each CPU's whole C library.
//! Run with `--nocapture` to see the rates.

use std::collections::BTreeMap;

use crate::support::{Cpu, Linker, Scratch, Toolchain, Trial};

pub fn trials() -> Vec<Trial> {
    let cpus = [Cpu::X86_64, Cpu::I386, Cpu::Aarch64, Cpu::Riscv64, Cpu::Thumb];
    cpus.map(|cpu| cpu.gcc(Linker::Bfd).trial("agreement::libc", [], libc)).into()
}

/// The member, the section and the offset.
type Place<'a> = (&'a str, &'a str, &'a str);

fn libc(dir: &Scratch, tools: Toolchain) {
    let cpu = tools.cpu;
    let library = format!("$({} -print-file-name=libc.a)", tools.cc());
    let theirs = dir.run(format!("{} -dz --no-show-raw-insn {library}", cpu.tool("objdump"))).stdout;
    let ours = dir.run(format!("ldmark disasm {library}")).stdout;
    let theirs = instructions(&theirs);
    let ours = instructions(&ours);
    let mut unmatched = Vec::new();
    let mut padding = 0;
    let mut differences = BTreeMap::<_, usize>::new();
    let mut rest = &ours[..];
    for &(place, text) in &theirs {
        // Looking a little ahead gets past an instruction that only we have.
        let Some(index) = rest.iter().take(8).position(|ours| ours.0 == place) else {
            if is_filler(text) {
                padding += 1
            } else {
                unmatched.push((place, text))
            }
            continue;
        };
        unmatched.extend(&rest[..index]);
        let pair = (mnemonic(text), mnemonic(rest[index].1));
        if !is_same(cpu, pair.0, pair.1) {
            *differences.entry(pair).or_default() += 1;
        }
        rest = &rest[index + 1..];
    }
    unmatched.extend(rest);
    // This one pads with an odd number of zeros, after which objdump is out of step with the branches.
    unmatched.retain(|((member, ..), _)| *member != "strrchr-ia32.o");
    let total = theirs.len() - padding;
    let different = differences.values().sum::<usize>();
    println!(
        "{cpu}: of {total} instructions, {} boundaries and {different} mnemonics differ: {differences:?}",
        unmatched.len()
    );
    assert!(total > 200_000, "the test is broken: objdump found {total} instructions");
    assert!(unmatched.is_empty(), "{:#?}", &unmatched[..unmatched.len().min(20)]);
    assert!(different * 1000 < total, "more than 0.1% of the mnemonics differ: {differences:?}");
}

/// Reads either program's listing, without the data that mapping symbols declare.
fn instructions(listing: &str) -> Vec<(Place<'_>, &str)> {
    let mut member = "";
    let mut section = "";
    let mut found = Vec::new();
    for line in listing.lines() {
        if let Some((offset, text)) = line.strip_prefix(' ').and_then(|line| line.split_once(':')) {
            let offset = offset.trim_start();
            let text = text.trim_start();
            let is_data = [".word", ".short", ".byte"].iter().any(|directive| text.starts_with(directive));
            found.extend((!is_data && !offset.contains(' ')).then_some(((member, section, offset), text)));
        } else if let Some(name) = line.strip_prefix("Section ").or(line.strip_prefix("Disassembly of section ")) {
            section = name.trim_end_matches(':');
        } else if let Some(name) = line.strip_prefix("Member ").or(line.split_once(":     file format").map(|it| it.0))
        {
            member = name;
        }
    }
    found
}

fn mnemonic(text: &str) -> &str {
    text.split_whitespace().find(|word| !matches!(*word, "data16" | "cs")).unwrap_or_default()
}

/// What assemblers put between functions, which ldmark leaves out.
fn is_filler(text: &str) -> bool {
    let words: Vec<_> = text.split_whitespace().collect();
    mnemonic(text).starts_with("nop")
        || matches!(words[..], ["unimp"] | ["xchg", "%ax,%ax"] | ["lea", "0x0(%esi),%esi" | "0x0(%esi,%eiz,1),%esi"])
}

fn is_same(cpu: Cpu, theirs: &str, ours: &str) -> bool {
    let lacks_suffix = |short: &str, long: &str| long.strip_prefix(short).is_some_and(|end| "bwlq".contains(end));
    theirs == ours
        || match cpu {
            Cpu::X86_64 | Cpu::I386 => lacks_suffix(theirs, ours) || lacks_suffix(ours, theirs),
            Cpu::Riscv64 => {
                theirs == ours.replace('i', "") || matches!((theirs, ours), ("mv", "addi") | ("jr", "jalr"))
            }
            Cpu::Thumb => is_same_on_arm(theirs, ours),
            _ => false,
        }
}

fn is_same_on_arm(theirs: &str, ours: &str) -> bool {
    const ALIASES: [(&str, &str); 11] = [
        ("ldmia", "ldm"),
        ("ldmia", "pop"),
        ("stmia", "stm"),
        ("stmdb", "push"),
        ("neg", "rsb"),
        ("add", "adr"),
        ("mov", "lsl"),
        ("mov", "lsr"),
        ("mov", "asr"),
        ("mov", "ror"),
        ("nop", "mov"),
    ];
    let plain = |name: &str| name.replace(".w", "").replace(".n", "").replace("hs", "cs").replace("lo", "cc");
    let theirs = plain(theirs);
    let ours = plain(ours);
    let is_alias = |alias: &(&str, &str)| {
        theirs.strip_prefix(alias.0).is_some_and(|rest| ours.strip_prefix(alias.1) == Some(rest))
    };
    theirs == ours || ALIASES.iter().any(is_alias)
}
