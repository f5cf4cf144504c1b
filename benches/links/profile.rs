//! Counting a million samples, beside looking each up with addr2line.

use std::fmt::Write;

use crate::Row;
use crate::measure::Line;
use crate::support::objdump::disassemble;
use crate::support::{GCC, Scratch};

const SAMPLES: usize = 1_000_000;
const NEEDS: &[&str] = &["gcc", "addr2line", "/usr/lib/x86_64-linux-gnu/libsqlite3.a"];

pub const ROWS: &[Row] = &[Row { name: "profile", needs: NEEDS, measure }];

/// The samples are spread evenly over all of SQLite's instructions, which repeats far fewer than a real profile does.
fn measure(dir: &Scratch) -> String {
    let source = "#include \"ldmark.h\"\nint main(void) { LDMARK_BEGIN(\"all\"); LDMARK_END(\"all\"); }";
    GCC.compile(dir, "main.c", source, "");
    GCC.link_wrapped(dir, "", "main.o -Wl,--whole-archive -l:libsqlite3.a -Wl,--no-whole-archive -lm");
    let code = disassemble(dir, GCC.cpu, "app");
    let mut random = fastrand::Rng::with_seed(1);
    let mut samples = String::new();
    for _ in 0..SAMPLES {
        writeln!(samples, "{:16x}", code[random.usize(..code.len())].address).unwrap();
    }
    dir.write("samples", samples);

    let baseline = seconds(dir, "addr2line -f -e app", 1);
    let mut result = format!("{baseline:6.2} s   addr2line -f");
    for command in ["ldmark profile app", "ldmark profile app --by block"] {
        let taken = seconds(dir, command, 5);
        write!(result, "\n{taken:6.2} s   {command}: {:.0}x as fast", baseline / taken).unwrap();
    }
    result
}

fn seconds(dir: &Scratch, command: &str, rounds: usize) -> f64 {
    Line(vec!["sh".into(), "-c".into(), format!("{command} <samples 2>&1")]).median_seconds(dir, rounds)
}
