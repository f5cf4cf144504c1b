//! Sources and set-ups that several topics use.

use crate::support::{
    Cpu, EVERY_CPU, EVERY_LINKER, Linker, NEWER_LINKERS, SUPPORTED, Scratch, Toolchain, beacon, repository,
};

pub const GOLD: Toolchain = Cpu::X86_64.gcc(Linker::Gold);
pub const MOLD: Toolchain = Cpu::X86_64.clang(Linker::Mold);
pub const MOLD2: Toolchain = Cpu::X86_64.clang(Linker::Mold2);
pub const WILD: Toolchain = Cpu::X86_64.clang(Linker::Wild);

pub fn old_and_new_linkers() -> impl Iterator<Item = Toolchain> {
    EVERY_LINKER.into_iter().chain(NEWER_LINKERS)
}

/// How a release build is linked.
pub const STRIP: &str = "-s -Wl,--gc-sections";

pub const MARKED_MAIN: &str = "#include \"beacon.h\"\nint main(void) { MARKED(\"in_main\", 1); return 0; }\n";

/// Compilers for AArch64 make no jump table for a switch that is much smaller.
pub const SWITCH_CASES: usize = 18;

/// A jump table, a loop, calls of every kind and references to data.
pub const BRANCHY: &str = r#"#include "beacon.h"
int puts(const char *), outside(int);
int total;
#define CASE(n) case n: BEACON(100 + n); break;
int (*volatile hook)(int) = outside;
static NOINLINE int helper(int x) { return x * total; }

NOINLINE int forward(int x) { return helper(x + 1); }

int pick(int x) {
    switch (x) {
    case 0: return outside(1) + 2;
    case 1: total++; break;
    case 2: total = helper(total); break;
    case 3: total -= hook(total); break;
    case 4: total ^= puts("four"); break;
    case 5: total = forward(9) * 3; break;
    case 6: total *= 11; break;
    CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15) CASE(16) CASE(17)
    }
    for (int i = 0; i < x; i++) total += helper(i);
    return total;
}
"#;

const BRANCHY_MAIN: &str = r#"#include "beacon.h"
int pick(int);
int outside(int x) { return x; }
int main(int count, char **words) { MARKED("in_main", 1); return !pick(count); }
"#;

/// Each decoded CPU with GNU's tools and with LLVM's.
pub fn decoded_toolchains() -> impl Iterator<Item = Toolchain> {
    EVERY_CPU.into_iter().flat_map(|cpu| [cpu.gcc(Linker::Bfd), cpu.clang(Linker::Lld)])
}

/// Every supported toolchain whose CPU ldmark decodes.
pub fn every_decoded_toolchain() -> impl Iterator<Item = Toolchain> {
    SUPPORTED.into_iter().filter(|tools| EVERY_CPU.contains(&tools.cpu))
}

/// Makes `main.o`, with the mark `in_main`.
pub fn compile_main(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MARKED_MAIN, "");
}

/// Makes `pick.o` from [`BRANCHY`], and a `main.o` that completes it.
pub fn compile_branchy(dir: &Scratch, tools: Toolchain, flags: &str) {
    tools.compile(dir, "pick.c", BRANCHY, flags);
    tools.compile(dir, "main.c", BRANCHY_MAIN, "");
}

/// Compiles one of `tests/programs/`.
pub fn compile_program(dir: &Scratch, tools: Toolchain, name: &str, flags: &str) {
    let text = std::fs::read_to_string(repository().join("tests/programs").join(name)).unwrap();
    tools.compile(dir, name, &text, flags);
}

/// A file that defines `int NAME(void)`, with a mark of the same name on the given beacon.
pub fn marked_function(name: &str, beacon: u32) -> String {
    format!("#include \"beacon.h\"\nint {name}(void) {{ MARKED(\"{name}\", {beacon}); return 0; }}\n")
}

#[track_caller]
pub fn assert_main_is_marked(dir: &Scratch, tools: Toolchain, file: &str) {
    beacon::assert_marked(dir, file, tools.cpu, &[("in_main", 1)]);
}

/// `ldmark-ld` in front of the toolchain's linker, with no compiler driver.
pub fn wrapper(tools: Toolchain) -> String {
    format!("ldmark-ld --ldmark-linker={}", tools.ld())
}

/// Writes `./stand-in`, a linker that answers probes as the real one does, and runs `script` for a link.
/// In the script, `$REAL` is the real linker.
pub fn write_stand_in(dir: &Scratch, tools: Toolchain, script: &str) {
    let probes = r#"case "$*" in -v | -V | *--version* | *--help*) exec "$REAL" "$@" ;; esac"#;
    dir.write_script("stand-in", &format!("REAL={}\n{probes}\n{script}", tools.ld()));
}

/// Writes a `./stand-in` that links as usual, and adds a line to `links.log` each time.
pub fn write_spy(dir: &Scratch, tools: Toolchain) {
    write_stand_in(dir, tools, r#"echo "$@" >>links.log; exec "$REAL" "$@""#);
}

/// The arguments of each link that the spy saw since the last call.
pub fn take_spied_links(dir: &Scratch) -> Vec<String> {
    let log = dir.read_text("links.log");
    dir.remove("links.log");
    log.lines().map(String::from).collect()
}

/// Makes `twins.o`, whose functions `f` and `g` have the same bytes, beacon 2 among them, and marks of their own names.
pub fn compile_twins(dir: &Scratch, tools: Toolchain) {
    let twin = |name| format!("int {name}(int x) {{ MARKED(\"{name}\", 2); return x * 3; }}\n");
    let source = format!("#include \"beacon.h\"\n{}{}", twin("f"), twin("g"));
    tools.compile(dir, "twins.c", &source, "-O1 -ffunction-sections");
}
