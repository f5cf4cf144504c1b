//! `show`, `lookup`, `verify`, `calls`, `blocks` and `fixups`

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::{EVERY_LINKER, GCC, Scratch, Toolchain, Trial, beacon, objdump};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        GCC.trial("queries::show", ["c++"], show),
        GCC.trial("queries::lookup", ["c++"], lookup),
        GCC.trial("queries::tables", ["c++"], tables),
        GCC.trial("queries::verify", [], verify),
        GCC.trial("queries::closed_pipe", [], closed_pipe),
    ];
    trials.extend(EVERY_LINKER.map(|tools| tools.trial("queries::running_process", [], running_process)));
    trials
}

const SOURCE: &str = r#"#include "beacon.h"
extern "C" int puts(const char *);
volatile int counter;
namespace ns {
NOINLINE int work(int x) {
    MARKED("ready", 1);
    if (x) counter = puts("one");
    LDMARK_NOTE("odd", "\x1b[2J");
    return counter;
}
}
void unused() { LDMARK("dropped"); }
int main(int n, char **) { return ns::work(n) + 1; }
"#;

fn link(dir: &Scratch, tools: Toolchain, options: &str) -> u64 {
    let object = tools.compile(dir, "main.cc", SOURCE, "-g -ffunction-sections");
    tools.link_wrapped(dir, options, &format!("{object} -Wl,--gc-sections"));
    beacon::find(&dir.read("app"), tools.cpu, 1)[0].address
}

fn show(dir: &Scratch, tools: Toolchain) {
    let ready = link(dir, tools, "");
    let table = dir.run("ldmark show app").stdout;
    let line = |word: &str| table.lines().find(|line| line.contains(word)).unwrap_or_else(|| panic!("{word}: {table}"));
    assert!(line("ready").starts_with(&format!("{ready:#x} ")) && line("dropped").starts_with("discarded"), "{table}");
    assert_eq!(line("ready").find("ns::work(int)"), line("ADDRESS").find("FUNCTION"), "{table}");
    assert!(!table.contains('\x1b') && line("odd").contains("\\u{1b}[2J"), "{table}");
    assert_eq!(dir.run("ldmark show app --json").stdout, dir.read_text("app.ldmark.json"));
    assert!(dir.run("ldmark calls app").stderr.contains("app: the map has no calls"));
    dir.run("mkdir away && mv app.ldmark.json away && rm app");
    dir.attempt("ldmark calls away/app.ldmark.json").assert_refused(&["ldmark: error: away/app", "emit=calls"]);
}

fn lookup(dir: &Scratch, tools: Toolchain) {
    let ready = link(dir, tools, "--emit calls,blocks --format binary");
    let answer = |queries: &str| dir.run(format!("ldmark lookup app {queries}")).stdout;
    assert!(answer("ready").starts_with(&format!("{ready:#x}  mark")));
    assert_eq!(answer("'r?ad*'"), answer("ready"));
    assert_eq!(dir.run("printf 'ready\\n\\nmain\\n' | ldmark lookup app").stdout, answer("ready main"));
    let work = objdump::symbols(dir, tools.cpu, "app")["_ZN2ns4workEi"].start;
    assert_eq!(answer("ns::work"), format!("{work:#x}  function  ns::work(int)\n"));
    assert!(answer("ready --base 0x70000000").starts_with(&format!("{:#x} ", ready + 0x7000_0000)));

    let code = objdump::disassemble(dir, tools.cpu, "--disassemble=_ZN2ns4workEi app");
    let call = code.iter().find(|instruction| instruction.is_call(tools.cpu)).unwrap();
    let after = answer(&format!("{:#x}", call.end()));
    for phrase in [&format!("ns::work(int)+{:#x}", call.end() - work), "block", "main.o", "return    from puts"] {
        assert!(after.contains(phrase), "no {phrase:?} in {after}");
    }
    let json = answer(&format!("{:#x} --json", call.address));
    let last: Value = serde_json::from_str(json.lines().last().unwrap()).unwrap();
    assert_eq!(last["call"]["callee"], "puts");
    for absent in ["absent", "dropped", "0x1", "ready absent"] {
        assert_eq!(dir.attempt(format!("ldmark lookup app {absent}")).status.code(), Some(1), "{absent}");
    }
}

fn tables(dir: &Scratch, tools: Toolchain) {
    link(dir, tools, "--emit calls,blocks,fixups");
    let rows = |query: &str| -> Vec<Value> {
        serde_json::from_str(&dir.run(format!("ldmark {query} --json")).stdout).unwrap()
    };
    let code = objdump::disassemble(dir, tools.cpu, "--disassemble=_ZN2ns4workEi app");
    let call = code.iter().find(|instruction| instruction.is_call(tools.cpu)).unwrap();
    let calls = rows("calls app --function ns::work --lines");
    assert!(calls.len() == 1 && calls[0]["address"] == format!("{:#x}", call.address), "{calls:?}");
    assert!(calls[0]["source"].as_str().unwrap().ends_with("main.cc:7"), "{calls:?}");
    assert_eq!(rows("calls app --callee puts --kind direct --object '*main.o' --lines"), calls);
    assert_eq!(rows("blocks app -f _ZN2ns4workEi")[0]["address"], format!("{:#x}", code[0].address));
    let branches = code.iter().filter(|instruction| instruction.mnemonic.starts_with('j')).count();
    assert_eq!(rows("fixups app -f 'ns::*' --origin assembler").len(), branches);
    assert!(dir.run("ldmark fixups app --symbol counter").stdout.contains("ns::work(int)+0x"));
    assert_eq!(dir.attempt("ldmark blocks app -f absent").status.code(), Some(1));
}

fn verify(dir: &Scratch, tools: Toolchain) {
    let object =
        tools.compile(dir, "main.c", "#include \"beacon.h\"\nint main(void) { MARKED(\"m\", 1); return 0; }", "");
    let offset = tools.link(dir, "", &object).only("m").file_offset.unwrap();
    dir.run("strip app && ldmark verify app && mkdir far && cp app.ldmark.json far/kept.json");
    let moved = dir
        .read_text("app.ldmark.json")
        .replace(&format!("\"file_offset\":\"{offset:#x}\""), "\"file_offset\":\"0x1\"");
    dir.write("moved.json", moved);
    dir.attempt("ldmark verify app --map moved.json").assert_refused(&["file offset", "\"m\""]);

    dir.run(tools.link_command(&tools.compile(dir, "main.c", "int main(void) { return 1; }", "")));
    for query in ["verify app", "show app", "lookup app m", "disasm app", "export app --to gdb"] {
        let outcome = dir.attempt(format!("ldmark {query}"));
        assert!(
            outcome.status.code() == Some(1) && outcome.stderr.contains("stale") && outcome.stdout.is_empty(),
            "{outcome}"
        );
    }
    let orphan = dir.attempt("rm app && ldmark verify far/kept.json");
    assert!(orphan.status.code() == Some(2) && orphan.stderr.contains("not in sight"), "{orphan}");
}

fn closed_pipe(dir: &Scratch, tools: Toolchain) {
    let object = tools.compile(dir, "main.c", "int main(void) { __asm__(\".rept 9000\\ncall main\\n.endr\"); }", "");
    tools.link_wrapped(dir, "--emit calls", &object);
    for query in ["disasm app", "calls app", "calls app --json", "show app --json", "export app --to csv --table calls"]
    {
        let outcome = dir.run(format!("(ldmark {query}; echo $? >&2) | head -c 1"));
        assert_eq!(outcome.stderr, "0\n", "{query}");
    }
}

/// The program prints where its own label is, and waits.
fn running_process(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include <stdio.h>
        extern const char __ldmark_here[] __attribute__((visibility("hidden")));
        int main(void) { __asm__ volatile("__ldmark_here: nop"); printf("%p\n", __ldmark_here); fflush(stdout); return getchar(); }"#;
    let object = tools.compile(dir, "main.c", source, "");
    for kind in ["-pie", "-no-pie"] {
        tools.link_wrapped(dir, "", &format!("{object} {kind}"));
        let mut child =
            dir.command("sh").args(["-c", "exec ./app"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        for query in ["__ldmark_here", &address] {
            let answer = dir.run(format!("ldmark lookup app {query} --pid {}", child.id())).stdout;
            assert!(answer.starts_with(&format!("{address}  mark      __ldmark_here")), "{address}: {answer}");
        }
        let other =
            format!("cp app copy && ldmark lookup copy __ldmark_here --map app.ldmark.json --pid {}", child.id());
        dir.attempt(other).assert_refused(&["another file"]);
        child.wait().unwrap();
    }
}
