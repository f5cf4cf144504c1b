//! No command should grow faster than its input and its output. Each row makes a program that is large in one way, and
//! then ten times as large, and prints by how much each command's time and output grew.

use std::fmt::Write;
use std::time::Instant;

use crate::Row;
use crate::support::{GCC, Scratch};

const NEEDS: &[&str] = &["gcc", "ld.lld-22"];

pub const ROWS: &[Row] = &[
    Row { name: "growth/functions", needs: NEEDS, measure: |dir| grow(dir, 10_000, calls) },
    Row { name: "growth/tail-calls", needs: NEEDS, measure: |dir| grow(dir, 10_000, tail_calls) },
    Row { name: "growth/blocks", needs: NEEDS, measure: |dir| grow(dir, 10_000, blocks) },
    Row { name: "growth/switches", needs: NEEDS, measure: |dir| grow(dir, 2_000, switches) },
    Row { name: "growth/cases", needs: NEEDS, measure: |dir| grow(dir, 5_000, cases) },
    Row { name: "growth/pointer-jumps", needs: NEEDS, measure: |dir| grow(dir, 5_000, pointer_jumps) },
    Row { name: "growth/handlers", needs: NEEDS, measure: |dir| grow(dir, 200, handlers) },
    Row { name: "growth/data-in-code", needs: NEEDS, measure: |dir| grow(dir, 5_000, data_in_code) },
    Row { name: "growth/names", needs: NEEDS, measure: |dir| grow(dir, 10_000, aliases) },
];

const LINK: &str = "ldmark-ld --ldmark-linker=ld.lld-22 --ldmark-format=binary -e main main.o";

/// Each writes its result to `out`. `bare` is the program without its map, and `queries` has a line for each unit of size.
const COMMANDS: &[(&str, &str)] = &[
    ("emit=calls", "LINK --ldmark-emit=calls -o other && cp other.ldmark out"),
    ("select", "LINK --ldmark-select=exit -o other && cp other.ldmark out"),
    ("embed compact", "LINK --ldmark-emit=calls,blocks,fixups --ldmark-embed --ldmark-table=compact -o out"),
    ("emit=all", "LINK --ldmark-emit=calls,blocks,fixups -o app && cp app.ldmark out"),
    ("show", "ldmark show app --json >out"),
    ("verify", "ldmark verify app >out"),
    ("diff", "ldmark diff app app >out"),
    ("functions", "ldmark functions app >out"),
    ("calls", "ldmark calls app --callee 'f*' >out"),
    ("blocks", "ldmark blocks app >out"),
    ("fixups", "ldmark fixups app >out"),
    ("blocks, no map", "ldmark blocks bare >out"),
    ("blocks, object", "ldmark blocks main.o >out"),
    ("returns", "ldmark returns app >out"),
    ("lookup", "ldmark lookup app <queries >out"),
    ("profile", "ldmark profile app --by block <queries >out"),
    ("disasm", "ldmark disasm app --blocks >out"),
    ("export", "ldmark export app --to dot -f main >out"),
    ("movable", "ldmark movable app -f main >out"),
    ("shuffle", "ldmark shuffle app --seed 1 -o out"),
];

/// Assembly, and the queries to ask about it.
struct Program {
    source: String,
    queries: String,
}

fn grow(dir: &Scratch, size: usize, generate: fn(usize) -> Program) -> String {
    let [small, large] = [size, 10 * size].map(|size| run_commands(dir, &generate(size)));
    let mut report = format!("from {size} to {}", 10 * size);
    for (((name, _), small), large) in COMMANDS.iter().zip(small).zip(large) {
        let time = large.seconds / small.seconds;
        let output = large.bytes / small.bytes;
        write!(report, "\n{name:16}{:8.0} ms  time {time:5.1}x  output {output:5.1}x", large.seconds * 1e3).unwrap();
    }
    report
}

struct Cost {
    seconds: f64,
    bytes: f64,
}

fn run_commands(dir: &Scratch, program: &Program) -> Vec<Cost> {
    GCC.compile(dir, "main.s", &program.source, "");
    dir.write("queries", &program.queries);
    dir.run("ld.lld-22 -e main main.o -o bare");
    let cost = |(name, command): &(&str, &str)| {
        dir.write("out", "");
        let start = Instant::now();
        // A query that finds nothing exits with 1.
        let outcome = dir.attempt(format!("{} || [ $? = 1 ]", command.replace("LINK", LINK)));
        assert!(outcome.status.success(), "{name}: {outcome}");
        Cost { seconds: start.elapsed().as_secs_f64(), bytes: dir.path("out").metadata().unwrap().len().max(1) as f64 }
    };
    COMMANDS.iter().map(cost).collect()
}

fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

fn function(name: &str, body: &str) -> String {
    format!(
        ".section .text.{name},\"ax\"\n.globl {name}\n.type {name},@function\n{name}:\n{body}\n.size {name},.-{name}\n"
    )
}

/// One function, with `data` after it.
fn only_main(count: usize, body: &str, data: &str) -> Program {
    let source = format!("{}.section .rodata\n{data}", function("main", body));
    Program { source, queries: each(count, |number| format!("main+{number:#x}")) }
}

fn with_functions(count: usize, source: String) -> Program {
    Program { source, queries: each(count, |number| format!("f{number}+0x1")) }
}

/// Whether each returns depends on the next, and the last never does.
fn calls(count: usize) -> Program {
    let chain = each(count, |number| function(&format!("f{number}"), &format!("call f{}\nret", number + 1)));
    with_functions(count, function("main", "call f0\nret") + &chain + &function(&format!("f{count}"), "ud2"))
}

fn tail_calls(count: usize) -> Program {
    let chain = each(count, |number| function(&format!("f{number}"), &format!("jmp f{}", number + 1)));
    with_functions(count, function("main", "call f0\nret") + &chain + &function(&format!("f{count}"), "ret"))
}

fn blocks(count: usize) -> Program {
    let body = each(count, |number| format!("cmp ${number}, %edi\nje .Lout\nja 1f\ncall *%rsi\ncall main\n1:"));
    only_main(count, &format!("push %rbx\n{body}.Lout: pop %rbx\nret"), "")
}

/// One after the other, in a loop.
fn switches(count: usize) -> Program {
    let body = each(count, |n| {
        format!(
            "cmp $1, %edi\nja .Lb{n}\nlea .Lt{n}(%rip), %rdx\nmovslq (%rdx,%rdi,4), %rax\nadd %rdx, %rax\njmp *%rax
            .La{n}: inc %edi\n.Lb{n}:"
        )
    });
    let tables = each(count, |n| format!(".Lt{n}: .long .La{n} - .Lt{n}, .Lb{n} - .Lt{n}"));
    only_main(count, &format!(".Ltop: {body}dec %esi\njnz .Ltop\nret"), &tables)
}

fn cases(count: usize) -> Program {
    let body = each(count, |number| format!(".L{number}: mov ${number}, %eax\nret"));
    let table = each(count, |number| format!(".quad .L{number}"));
    only_main(
        count,
        &format!("cmp ${count}, %edi\njae .L0\njmp *.Ltable(,%rdi,8)\n{body}"),
        &format!(".Ltable: {table}"),
    )
}

/// Tail calls through pointers, in a function that has no frame.
fn pointer_jumps(count: usize) -> Program {
    only_main(
        count,
        &(each(count, |number| format!("cmp ${number}, %esi\njne 1f\njmp *{}(%rdi)\n1:", 8 * number)) + "ret"),
        "",
    )
}

/// A threaded interpreter, in which every handler has an edge to every other.
fn handlers(count: usize) -> Program {
    const DISPATCH: &str = "movzwl (%rdi), %eax\nadd $2, %rdi\njmp *(%rcx,%rax,8)";
    let body = each(count, |number| format!(".L{number}: add ${number}, %esi\n{DISPATCH}"));
    let table = each(count, |number| format!(".quad .L{number}"));
    only_main(count, &format!("lea .Ltable(%rip), %rcx\n{DISPATCH}\n{body}"), &format!(".Ltable: {table}"))
}

fn data_in_code(count: usize) -> Program {
    only_main(count, &(each(count, |_| "add 1f(%rip), %eax\njmp 2f\n1: .long 0x06060606\n2:".into()) + "ret"), "")
}

/// One function with that many names, each of which is called.
fn aliases(count: usize) -> Program {
    let names = each(count, |number| format!(".globl f{number}\n.type f{number},@function\nf{number}:"));
    let calls = each(count, |number| format!("call f{number}"));
    with_functions(count, function("main", &(calls + "ret")) + &function("real", &(names + "nop\nret")))
}
