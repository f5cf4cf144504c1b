//! Cost should grow in step with the input: with the number of marks, and of sections or members that share a name.

use crate::Row;
use crate::measure::{Line, compare};
use crate::support::{GCC, Scratch, same_names};

const NEEDS: &[&str] = &["gcc", "clang-22", "ld.lld-22"];

pub const ROWS: &[Row] = &[
    Row { name: "scaling/10k", needs: NEEDS, measure: |dir| link_marks(dir, 1) },
    Row { name: "scaling/100k", needs: NEEDS, measure: |dir| link_marks(dir, 10) },
    Row { name: "scaling/1m", needs: NEEDS, measure: |dir| link_marks(dir, 100) },
    Row {
        name: "scaling/same-sections",
        needs: NEEDS,
        measure: |dir| link_same_names(dir, same_names::write_sections),
    },
    Row { name: "scaling/same-members", needs: NEEDS, measure: |dir| link_same_names(dir, same_names::write_members) },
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
    let nanoseconds = cost.added * 1e9 / marks;
    let bytes = cost.memory.heap_kib as f64 * 1024.0 / marks;
    format!("{cost}\na mark costs {nanoseconds:.0} ns and {bytes:.0} bytes of heap")
}

/// The worst case: stripped, with two marked twins that only the map of a second link tells apart.
fn link_same_names(dir: &Scratch, write_inputs: fn(&Scratch, usize) -> String) -> String {
    let inputs = write_inputs(dir, 100_000);
    let twin = |name| format!(".section .text.{name},\"ax\"\nLDMARK(\"{name}\")\nxor %eax, %eax\nret\n");
    GCC.compile(dir, "twins.S", &format!("#include \"ldmark.h\"\n{}{}", twin("first"), twin("second")), "");
    let arguments = format!("-s -e 0 twins.o {inputs} -o app");
    let bare = Line::split(&format!("ld.lld-22 {arguments}"));
    let wrapped = Line::split(&format!("ldmark-ld --ldmark-linker=ld.lld-22 --ldmark-strict {arguments}"));
    compare(dir, &bare, &wrapped, 5).to_string()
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
