//! `ldmark disasm --objdump` on the CPUs whose branches it knows. The oracle is the assembly source.

use serde_json::Value;

use crate::support::{Scratch, Trial, trial};

struct Cpu {
    triple: &'static str,
    /// Branches to the label `1`, forwards.
    branch: &'static str,
    /// With the constant 8, which is also the offset of an instruction.
    constant: &'static str,
    call: &'static str,
    through_got: &'static str,
    direct: &'static str,
}

const CPUS: [Cpu; 5] = [
    Cpu {
        triple: "s390x-linux-gnu",
        branch: "cije %r2, 0, 1f",
        constant: "lghi %r2, 8",
        call: "brasl %r14, far",
        through_got: "lgrl %r1, ext@GOTENT",
        direct: "lgrl %r1, ext",
    },
    Cpu {
        triple: "loongarch64-linux-gnu -mno-relax",
        branch: "beqz $a0, 1f",
        constant: "addi.d $a0, $a0, 8",
        call: "bl far",
        through_got: "pcalau12i $a0, %got_pc_hi20(ext)",
        direct: "pcalau12i $a0, %pc_hi20(ext)",
    },
    Cpu { triple: "mips-linux-gnu -fno-pic -mno-abicalls", ..MIPS },
    Cpu { triple: "mips64el-linux-gnuabi64 -fno-pic -mno-abicalls", ..MIPS },
    Cpu {
        triple: "powerpc64le-linux-gnu",
        branch: "beq 1f",
        constant: "li 3, 8",
        call: "bl far; nop",
        through_got: "addis 3, 2, ext@got@ha",
        direct: "addis 3, 2, ext@toc@ha",
    },
];

const MIPS: Cpu = Cpu {
    triple: "",
    branch: "beqz $4, 1f",
    constant: "addiu $4, $4, 8",
    call: "jal far",
    through_got: "lw $2, %got(ext)($28)",
    direct: "lw $2, %lo(ext)($28)",
};

pub fn trials() -> Vec<Trial> {
    let trial_for = |cpu: &'static Cpu| {
        let name = format!("foreign::operands::{}", cpu.triple.split('-').next().unwrap());
        trial(&name, ["clang-22", "ld.lld-22", "llvm-objdump-22"], move |dir| operands(dir, cpu))
    };
    CPUS.iter().map(trial_for).collect()
}

fn operands(dir: &Scratch, cpu: &Cpu) {
    let Cpu { triple, branch, constant, call, through_got, direct } = cpu;
    let function =
        |name: &str, body: &str| format!(".type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n");
    let filler = format!(".rept 16\n{constant}\n.endr");
    let text = [
        function("first", &filler),
        function("work", &format!("{branch}\n{constant}\n{constant}\n1: {call}\n{through_got}\n{direct}")),
        ".section .text.far, \"ax\"\n".into(),
        function("near", &filler),
        function("far", constant),
        ".data\n.globl ext\n.p2align 3\next: .quad 0\n".into(),
    ];
    dir.write("a.s", text.concat());
    dir.run(format!("clang-22 --target={triple} -c a.s && ld.lld-22 --no-relax a.o -o app"));
    for file in ["a.o", "app"] {
        let printed = dir.run(format!("ldmark disasm {file} -f work --objdump llvm-objdump-22 --json")).stdout;
        let rows: Vec<Value> = serde_json::from_str(&printed).unwrap();
        let text = |row: &Value| format!("{} {}", row["text"].as_str().unwrap(), row["comment"].as_str().unwrap_or(""));
        let texts: Vec<String> = rows.iter().map(|row| text(row).trim_end().into()).collect();
        assert!(texts[0].ends_with(" .L1") && !printed.contains('<') && !printed.contains("first"), "{printed}");
        assert!(texts.iter().any(|text| text.ends_with(" 8") || text.ends_with(" 0x8")), "{printed}");
        assert!(!printed.contains(".L2"), "{printed}");
        let target = rows.iter().find(|row| !row["label"].is_null()).unwrap();
        assert!(text(target).ends_with(" far "), "{printed}");
        if file == "a.o" {
            let [.., through_got, direct] = &texts[..] else { panic!("{printed}") };
            assert!(through_got.contains("ext@GOT") && direct.contains("ext") && !direct.contains("GOT"), "{printed}");
        }
    }
}
