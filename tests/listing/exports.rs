//! `ldmark export`, read back by the tools that it is for.

use serde_json::Value;

use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, Trial, beacon};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        GCC.trial("exports::gdb_libraries", ["gdb"], gdb_libraries),
        GCC.trial("exports::csv", [], csv),
        CLANG.trial("exports::uprobe", [], uprobe),
        CLANG.trial("exports::uprobe_semaphores", ["/usr/include/x86_64-linux-gnu/sys/sdt.h"], uprobe_semaphores),
        Cpu::Thumb.gcc(Linker::Bfd).trial("exports::gdb_in_thumb_code", ["gdb-multiarch"], gdb_in_thumb_code),
        GCC.trial("exports::dot", ["dot"], dot),
    ];
    for (tools, kind) in [(GCC, "-no-pie"), (GCC, "-pie"), (CLANG, "-pie"), (GCC, "-static-pie")] {
        trials.push(tools.trial(&format!("exports::gdb{kind}"), ["gdb"], move |dir, tools| gdb(dir, tools, kind)));
    }
    trials
}

/// The second name would be a command to gdb, an attribute to dot, and a formula to a spreadsheet.
const SOURCE: &str = r#"#include "beacon.h"
volatile int sink;
int main(int n, char **v) {
    MARKED("first", 1);
    if (n > 1) sink = 1;
    MARKED("=1+1\" color=\"red\\\nshell touch escaped\n$arg0;@A1", 2);
    return 0;
}
"#;

/// The beacons that gdb shows at the PC after each command.
fn stops(dir: &Scratch, scripts: &str, commands: &[&str]) -> Vec<String> {
    let commands: String = commands.iter().map(|command| format!(" -ex {command} -ex 'x/i $pc'")).collect();
    let outcome = dir.run(format!("gdb -nx -batch {scripts} {commands} ./app"));
    outcome.stdout.lines().filter_map(|line| Some(line.split_once("0x6bea000")?.1[..1].into())).collect()
}

fn gdb(dir: &Scratch, tools: Toolchain, kind: &str) {
    tools.link_wrapped(dir, "", &format!("{} -s {kind}", tools.compile(dir, "main.c", SOURCE, "")));
    dir.run("ldmark export app --to gdb >marks.gdb");
    // With addresses that change, the second run must not use the first one's breakpoints.
    let scripts = "-ex 'set disable-randomization off' -x marks.gdb";
    assert_eq!(stops(dir, scripts, &["run", "continue", "run"]), ["1", "2", "1"]);
    assert!(!dir.exists("escaped"));
}

fn gdb_libraries(dir: &Scratch, tools: Toolchain) {
    for (name, number) in [("linked", 2), ("opened", 3)] {
        let source = format!("#include \"beacon.h\"\nvoid {name}(void) {{ MARKED(\"{name}\", {number}); }}");
        tools.compile(dir, &format!("{name}.c"), &source, "");
        dir.run(format!("ldmark run -- {} -shared -s {name}.o -o lib{name}.so", tools.cc()));
        dir.run(format!("ldmark export lib{name}.so --to gdb >{name}.gdb"));
    }
    let source = r#"#include <dlfcn.h>
        #include "beacon.h"
        void linked(void);
        int main(void) { MARKED("m", 1); linked(); ((void (*)(void))dlsym(dlopen("./libopened.so", RTLD_NOW), "opened"))(); }"#;
    tools.link_wrapped(dir, "", &format!("{} ./liblinked.so -ldl -s", tools.compile(dir, "main.c", source, "")));
    dir.run("ldmark export app --to gdb >app.gdb");
    assert_eq!(stops(dir, "-x app.gdb -x linked.gdb -x opened.gdb", &["run", "continue", "continue"]), ["1", "2", "3"]);
}

fn csv(dir: &Scratch, tools: Toolchain) {
    let map = tools.link(dir, "--emit calls", &tools.compile(dir, "main.c", SOURCE, ""));
    let address = beacon::find(&dir.read("app"), tools.cpu, 1)[0].address;
    let text = dir.run("ldmark export app --to csv").stdout;
    let lines: Vec<_> = text.lines().collect();
    assert!(
        lines[0].starts_with("name,status,folded,address,")
            && lines[1].starts_with(&format!("first,live,,{address:#x},"))
    );
    assert!(lines[2].starts_with(r#""'=1+1"" color=""red\\nshell touch escaped\n$arg0;'@A1",live,"#), "{text}");
    assert_eq!(dir.run("ldmark export app --to csv --table calls").stdout.lines().count(), 1 + map.calls.len());
}

/// With lld, a mark's offset differs from its address.
fn uprobe(dir: &Scratch, tools: Toolchain) {
    tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", SOURCE, ""));
    dir.run("strip app");
    let place = |number| {
        let offset = beacon::find(&dir.read("app"), tools.cpu, number)[0].file_offset;
        format!("{}:{offset:#x}", dir.path("app").canonicalize().unwrap().display())
    };
    let hostile = "__1_1__color__red__shell_touch_escaped__arg0__A1";
    let expected = format!("p:ldmark/first {}\np:ldmark/{hostile} {}\n", place(1), place(2));
    assert_eq!(dir.run("ldmark export app --to uprobe").stdout, expected);
    dir.attempt("cp app 'a b' && ldmark export 'a b' --map app.ldmark.json --to uprobe").assert_refused(&["space"]);
}

fn uprobe_semaphores(dir: &Scratch, tools: Toolchain) {
    let source = r#"#define _SDT_HAS_SEMAPHORES 1
        #include <sys/sdt.h>
        #include "ldmark.h"
        volatile unsigned short shop_sale_semaphore __attribute__((section(".probes"), used));
        int main(void) { LDMARK("same place"); STAP_PROBE(shop, sale); return 0; }"#;
    tools.link_wrapped(dir, "--import=usdt", &tools.compile(dir, "main.c", source, "-fPIE"));
    let bytes = dir.read("app");
    let file = goblin::elf::Elf::parse(&bytes).unwrap();
    let mut sections = file.section_headers.iter();
    let semaphore = sections.find(|section| file.shdr_strtab.get_at(section.sh_name) == Some(".probes")).unwrap();
    let events = dir.run("ldmark export app --to uprobe").stdout;
    assert_eq!(dir.map("app").marks.len(), 2);
    assert!(events.lines().count() == 1 && events.ends_with(&format!("({:#x})\n", semaphore.sh_offset)), "{events}");
    dir.attempt("objcopy -R .note.stapsdt app && ldmark export app --to uprobe").assert_refused(&[".note.stapsdt"]);
}

/// qemu would stop at an ARM breakpoint too, so the test also reads which kind gdb asked it for.
fn gdb_in_thumb_code(dir: &Scratch, tools: Toolchain) {
    tools.link_wrapped(dir, "", &format!("{} -s -static", tools.compile(dir, "main.c", SOURCE, "")));
    let address = beacon::find(&dir.read("app"), tools.cpu, 1)[0].address;
    let session = dir.run(
        "ldmark export app --to gdb --mark first >marks.gdb
        timeout 60 qemu-arm -g stub ./app &
        while [ ! -S stub ] && kill -0 $!; do sleep 0.1; done
        gdb-multiarch -nx -batch app -ex 'target remote stub' -x marks.gdb -ex 'set debug remote 1' -ex continue -ex kill
        wait",
    );
    let is_thumb = [2, 3].iter().any(|kind| session.stderr.contains(&format!("$Z0,{address:x},{kind}")));
    assert!(is_thumb && session.stdout.contains("mark first"), "{session}");
}

fn dot(dir: &Scratch, tools: Toolchain) {
    let map = tools.link(dir, "--emit blocks", &tools.compile(dir, "main.c", SOURCE, ""));
    let graph: Value =
        serde_json::from_str(&dir.run("ldmark export app --to dot -f main | dot -Tjson").stdout).unwrap();
    let blocks: Vec<_> = map.blocks.iter().filter(|block| block.function == "main").collect();
    let nodes = &graph["objects"].as_array().unwrap()[1..];
    assert_eq!(nodes.len(), blocks.len());
    assert_eq!(
        graph["edges"].as_array().unwrap().len(),
        blocks.iter().map(|block| block.successors.len()).sum::<usize>()
    );
    assert!(nodes.iter().all(|node| node["color"].is_null()), "{graph:#}");
    assert!(nodes.iter().any(|node| node["label"].as_str().unwrap().contains("color=\"red")), "{graph:#}");
}
