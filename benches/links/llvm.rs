//! The large link: all of Debian's LLVM 22 static libraries, whole. It has 3,000 objects and a million calls.

use std::collections::BTreeSet;

use crate::Row;
use crate::measure::{Line, compare};
use crate::support::{Cpu, GCC, Scratch, objdump};

pub const PACKAGES: &str = "clang-22 lld-22 mold llvm-22-dev libpolly-22-dev libedit-dev libffi-dev libxml2-dev libz3-dev libzstd-dev zlib1g-dev";
const NEEDS: &[&str] = &["clang++-22", "llvm-config-22", "ld.lld-22", "mold", "/usr/lib/llvm-22/lib/libPolly.a"];

const LLD: &str = "ld.lld-22";
/// By default mold returns before it has finished, and the next run would pay for the rest.
const MOLD: &str = "mold --no-fork";
const MARKED: &str = "LDMARK(\"here\");";
/// This gives `main` enough bytes of its own to be found by them.
const MARKED_LONGER: &str = "LDMARK(\"here\"); volatile int number = 7; number = number * 1000003 + 11;";
/// Nothing refers to this function of one byte, and only a private link can show that it is gone.
const MARKED_UNUSED: &str = r#"__asm__(".pushsection .text.unused, \"ax\"\n" LDMARK_ASM("here") "ret\n.popsection");"#;
const STRIP: &str = "-s --gc-sections";
const CALLS: &str = "--ldmark-emit=calls --ldmark-format=binary";
const EVERYTHING: &str = "--ldmark-emit=calls,blocks,fixups --ldmark-format=binary";

const fn row(name: &'static str, measure: fn(&Scratch) -> String) -> Row {
    Row { name, needs: NEEDS, measure }
}

pub const ROWS: &[Row] = &[
    row("llvm/no-marks/lld", |dir| link(dir, "", LLD, "", 9)),
    row("llvm/no-marks/mold", |dir| link(dir, "", MOLD, "", 9)),
    row("llvm/marks/lld", |dir| link(dir, MARKED, LLD, "", 9)),
    row("llvm/marks/mold", |dir| link(dir, MARKED, MOLD, "", 9)),
    row("llvm/marks/gnu-ld", |dir| link(dir, MARKED, "ld.bfd", "", 1)),
    row("llvm/marks/clang", driven_by_clang),
    row("llvm/stripped/lld", |dir| link(dir, MARKED, &format!("{LLD} {STRIP}"), "", 9)),
    row("llvm/stripped/mold", |dir| link(dir, MARKED, &format!("{MOLD} {STRIP}"), "", 9)),
    row("llvm/longer/lld", |dir| link(dir, MARKED_LONGER, &format!("{LLD} {STRIP}"), "", 9)),
    row("llvm/longer/mold", |dir| link(dir, MARKED_LONGER, &format!("{MOLD} {STRIP}"), "", 9)),
    row("llvm/collected/lld", |dir| link(dir, MARKED_UNUSED, &format!("{LLD} {STRIP}"), "", 5)),
    row("llvm/collected/mold", |dir| link(dir, MARKED_UNUSED, &format!("{MOLD} {STRIP}"), "", 5)),
    row("llvm/calls/binary", |dir| link(dir, "", LLD, CALLS, 7)),
    row("llvm/calls/json", |dir| link(dir, "", LLD, "--ldmark-emit=calls", 3)),
    row("llvm/everything", |dir| link(dir, "", LLD, EVERYTHING, 5)),
    row("llvm/lookup", lookup),
    row("llvm/disasm", disassemble),
    row("llvm/unmapped-calls", calls_with_no_map),
    row("llvm/shuffle", shuffle),
    row("llvm/agreement", compare_calls_with_objdump),
];

/// Compiles a `main` that starts with `statement`, and returns the driver's command to link it.
fn driver_command(dir: &Scratch, statement: &str) -> String {
    let main = format!("void *LLVMContextCreate(void); int main(void) {{ {statement} return !LLVMContextCreate(); }}");
    GCC.compile(dir, "main.c", &format!("#include \"ldmark.h\"\n{main}"), "");
    let config = |query| dir.run(format!("llvm-config-22 --link-static {query}")).stdout.replace('\n', " ");
    let archives = config("--libfiles all");
    let system = config("--system-libs");
    format!("clang++-22 main.o -Wl,--whole-archive {archives} -Wl,--no-whole-archive {system} -ledit -lffi -o app")
}

/// The linker's own command, bare and wrapped. `linker` may carry flags.
fn linker_commands(dir: &Scratch, statement: &str, linker: &str, options: &str) -> [Line; 2] {
    let plan = dir.run(format!("{} -###", driver_command(dir, statement))).stderr;
    let (_, arguments) = plan.lines().last().unwrap().trim().split_once(' ').unwrap();
    dir.write("link.rsp", arguments);
    [format!("{linker} @link.rsp"), format!("ldmark-ld {options} --ldmark-linker={linker} @link.rsp")]
        .map(|command| Line::split(&command))
}

fn link(dir: &Scratch, statement: &str, linker: &str, options: &str, rounds: usize) -> String {
    let [bare, wrapped] = linker_commands(dir, statement, linker, options);
    compare(dir, &bare, &wrapped, rounds).to_string()
}

fn driven_by_clang(dir: &Scratch) -> String {
    let bare = Line::split(&(driver_command(dir, MARKED) + " -fuse-ld=lld"));
    compare(dir, &bare, &bare.through_shims(dir), 7).to_string()
}

fn link_once(dir: &Scratch, options: &str) {
    let [_, wrapped] = linker_commands(dir, MARKED, LLD, options);
    wrapped.seconds(dir);
}

fn lookup(dir: &Scratch) -> String {
    link_once(dir, EVERYTHING);
    let address = objdump::symbols(dir, Cpu::X86_64, "app")["LLVMContextCreate"].start + 1;
    let time = |arguments: String| {
        let milliseconds = Line::split(&format!("ldmark lookup {arguments}")).median_seconds(dir, 21) * 1e3;
        format!("{milliseconds:5.1} ms  ldmark lookup {arguments}")
    };
    ["app here".into(), format!("app {address:#x}"), format!("app.ldmark {address:#x}")].map(time).join("\n")
}

/// Each command's time on `app`, beside that of `objdump` with these `flags`.
fn against_objdump(dir: &Scratch, flags: &str, commands: &[&str]) -> String {
    let objdump = Line::split(&format!("objdump {flags} app")).seconds(dir);
    let mut report = format!("{objdump:6.2} s   objdump {flags} app");
    for command in commands {
        let line = Line::split(command);
        let memory = line.peak_memory(dir);
        let seconds = line.median_seconds(dir, 5);
        report += &format!("\n{seconds:6.2} s   {command}: {:.1}x as fast  {memory}", objdump / seconds);
    }
    report
}

fn disassemble(dir: &Scratch) -> String {
    link_once(dir, EVERYTHING);
    against_objdump(dir, "-d", &["ldmark disasm app --no-demangle", "ldmark disasm app"])
}

fn calls_with_no_map(dir: &Scratch) -> String {
    let [bare, _] = linker_commands(dir, "", LLD, "");
    bare.seconds(dir);
    let commands = ["ldmark calls app --no-demangle", "ldmark calls app --json", "ldmark calls app"];
    [against_objdump(dir, "-d", &commands), against_objdump(dir, "-d -C", &["ldmark calls app"])].join("\n")
}

fn shuffle(dir: &Scratch) -> String {
    let [bare, wrapped] = linker_commands(dir, "", LLD, EVERYTHING);
    let link = bare.median_seconds(dir, 3);
    wrapped.seconds(dir);
    let command = "ldmark shuffle app --seed 1 -o mixed";
    let summary = dir.run(format!("{command} && ./mixed")).stdout;
    let seconds = Line::split(command).median_seconds(dir, 3);
    format!(
        "{:5.2}x  bare link {:.0} ms, shuffle {:.0} ms  {}",
        seconds / link,
        link * 1e3,
        seconds * 1e3,
        summary.trim_end()
    )
}

fn compare_calls_with_objdump(dir: &Scratch) -> String {
    link_once(dir, CALLS);
    // The whole listing is gigabytes, so grep keeps only what could be a call, and the section headings.
    let listing = dir.run("objdump -dw app | grep -E '^Disassembly|\t[^<]*call'").stdout;
    let calls = objdump::parse(&listing).filter(|at| at.is_call(Cpu::X86_64) && !at.section.contains("plt"));
    let truth: BTreeSet<_> = calls.map(|call| (call.address, call.end())).collect();
    let found: BTreeSet<_> =
        dir.map("app").calls.iter().filter_map(|call| Some((call.address, call.return_address?))).collect();
    let missing = truth.difference(&found).count();
    let extra = found.difference(&truth).count();
    format!("objdump finds {} calls and ldmark {}: {missing} missing, {extra} extra", truth.len(), found.len())
}
