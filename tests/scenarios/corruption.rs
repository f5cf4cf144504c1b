//! Damaged objects, archives, records and maps get a message that names the file, and never a crash.

use fastrand::Rng;

use crate::fixtures::{compile_branchy, compile_main, wrapper, write_stand_in};
use crate::support::{GCC, Outcome, Scratch, Toolchain, scenario};

/// The real linker would refuse a damaged input first, so this one hands over the output of a sound link.
fn write_lenient_linker(dir: &Scratch, tools: Toolchain, arguments: &str) {
    dir.run(format!("{} {arguments} -o sound", tools.ld()));
    write_stand_in(dir, tools, "cp sound app");
}

scenario!(truncated_inputs, on[GCC]);
fn truncated_inputs(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run("ar rcs libx.a main.o");
    write_lenient_linker(dir, tools, "-e main main.o");
    for (input, cut) in [("main.o", "cut.o"), ("libx.a", "cut.a")] {
        let bytes = dir.read(input);
        for length in [40, bytes.len() / 2, bytes.len() - 8] {
            dir.write(cut, &bytes[..length]);
            let outcome = dir.attempt(format!("ldmark-ld --ldmark-linker=./stand-in --ldmark-strict {cut} -o app"));
            outcome.assert_refused(&[cut]);
            dir.attempt(format!("ldmark disasm {cut}")).assert_refused(&[cut]);
        }
    }
}

scenario!(malformed_records, on[GCC]);
fn malformed_records(dir: &Scratch, tools: Toolchain) {
    let place = ".long 0, 0, 0; .quad main; .long 0";
    for record in [
        format!(r#".byte 99, 2, 0, 0; {place}; .asciz "version", "", "", """#),
        format!(r#".byte 1, 99, 0, 0; {place}; .asciz "kind", "", "", """#),
        format!(r#".byte 1, 2, 0, 0; {place}; .ascii "unterminated""#),
        format!(r#".byte 1, 2, 0, 0; {place}; .fill 70000, 1, 65; .asciz "", "", "", """#),
        ".byte 1, 2, 0".into(),
    ] {
        let source = format!(".globl main\nmain: ret\n.section .ldmark,\"e\",@progbits\n{record}\n");
        tools.compile(dir, "bad.s", &source, "-Wa,--noexecstack");
        dir.attempt(format!("{} --ldmark-strict -e main bad.o -o app", wrapper(tools))).assert_refused(&["bad.o"]);
    }
}

fn link_both_maps(dir: &Scratch, tools: Toolchain) -> [&'static str; 2] {
    compile_branchy(dir, tools, "");
    for format in ["json", "binary"] {
        tools.link_wrapped(
            dir,
            &format!("--emit=calls,blocks,fixups --format={format} --map={format}"),
            "main.o pick.o",
        );
    }
    ["json", "binary"]
}

scenario!(truncated_maps, on[GCC]);
fn truncated_maps(dir: &Scratch, tools: Toolchain) {
    for sidecar in link_both_maps(dir, tools) {
        let bytes = dir.read(sidecar);
        for length in [0, 7, 100, bytes.len() / 2, bytes.len() - 3] {
            dir.write("cut.map", &bytes[..length]);
            let outcome = dir.attempt("ldmark show app --map cut.map");
            outcome.assert_refused(&["cut.map"]);
            assert_eq!(outcome.status.code(), Some(2), "{outcome}");
        }
    }
}

fn damaged(rng: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..8 {
        bytes[rng.usize(..sound.len())] = if rng.bool() { 0xff } else { rng.u8(..) };
    }
    bytes
}

#[track_caller]
fn assert_no_crash(outcome: &Outcome) {
    assert!(matches!(outcome.status.code(), Some(0..=2)) && !outcome.stderr.contains("panicked"), "{outcome}");
}

scenario!(randomly_damaged_objects, on[GCC]);
fn randomly_damaged_objects(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    dir.run(format!("{} -r main.o pick.o -o both.o", tools.ld()));
    write_lenient_linker(dir, tools, "-shared both.o");
    let sound = dir.read("both.o");
    let mut rng = Rng::with_seed(1);
    for _ in 0..100 {
        dir.write("both.o", damaged(&mut rng, &sound));
        let options = "--ldmark-linker=./stand-in --ldmark-emit=calls,blocks,fixups";
        assert_no_crash(&dir.attempt(format!("ldmark-ld {options} -shared both.o -o app")));
        assert_no_crash(&dir.attempt("ldmark disasm both.o"));
    }
}

scenario!(randomly_damaged_maps, on[GCC]);
fn randomly_damaged_maps(dir: &Scratch, tools: Toolchain) {
    let [_, binary] = link_both_maps(dir, tools);
    let sound = dir.read(binary);
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        dir.write("damaged", damaged(&mut rng, &sound));
        for query in ["show damaged --json", "blocks damaged", "lookup damaged '*' 0x1100"] {
            assert_no_crash(&dir.attempt(format!("ldmark {query}")));
        }
    }
}
