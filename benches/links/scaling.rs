//! The cost of one mark should stay the same from ten thousand marks to a million.

use crate::Row;
use crate::measure::{Line, compare};
use crate::support::{GCC, Scratch};

const NEEDS: &[&str] = &["gcc", "ld.lld-22"];

pub const ROWS: &[Row] = &[
    Row { name: "scaling/10k", needs: NEEDS, measure: |dir| link_marks(dir, 1) },
    Row { name: "scaling/100k", needs: NEEDS, measure: |dir| link_marks(dir, 10) },
    Row { name: "scaling/1m", needs: NEEDS, measure: |dir| link_marks(dir, 100) },
];

const FUNCTIONS_PER_OBJECT: usize = 1000;
const MARKS_PER_FUNCTION: usize = 10;

fn link_marks(dir: &Scratch, objects: usize) -> String {
    let names: Vec<_> = (0..objects).map(|n| GCC.compile(dir, &format!("{n}.S"), &assembly(n), "")).collect();
    let arguments = format!("-shared {} -o app", names.join(" "));
    let bare = Line::split(&format!("ld.lld-22 {arguments}"));
    let wrapped = Line::split(&format!("ldmark-ld --ldmark-linker=ld.lld-22 --ldmark-format=binary {arguments}"));

    let cost = compare(dir, &bare, &wrapped, 7);
    let marks = (objects * FUNCTIONS_PER_OBJECT * MARKS_PER_FUNCTION) as f64;
    let (nanoseconds, bytes) = (cost.added * 1e9 / marks, cost.memory.heap_kib as f64 * 1024.0 / marks);
    format!("{cost}\na mark costs {nanoseconds:.0} ns and {bytes:.0} bytes of heap")
}

fn assembly(object: usize) -> String {
    let function = |index| {
        let name = format!("f_{object}_{index}");
        let body = format!(".rept {MARKS_PER_FUNCTION}\nLDMARK(\"in_{name}\")\nadd ${index}, %eax\n.endr\nret");
        format!(
            ".section .text.{name},\"ax\"\n.globl {name}\n.type {name},@function\n{name}:\n{body}\n.size {name},.-{name}\n"
        )
    };
    "#include \"ldmark.h\"\n".to_owned() + &(0..FUNCTIONS_PER_OBJECT).map(function).collect::<String>()
}
