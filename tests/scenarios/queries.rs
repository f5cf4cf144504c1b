//! The commands that read a map: their answers, exit codes and manners.

use std::process::Stdio;

use crate::fixtures::compile_branchy;
use crate::support::{GCC, Map, Scratch, Toolchain, objdump, scenario};

fn link(dir: &Scratch, tools: Toolchain) -> Map {
    compile_branchy(dir, tools, "");
    tools.link(dir, "--emit=calls,blocks,fixups", "main.o pick.o")
}

scenario!(lookup_goes_both_ways, on[GCC]);
fn lookup_goes_both_ways(dir: &Scratch, tools: Toolchain) {
    let map = link(dir, tools);
    let mark = format!("{:#x}", map.only("in_main").address.unwrap());
    for query in ["ldmark lookup app in_main", "ldmark lookup app 'in_*'", "echo in_main | ldmark lookup app"] {
        assert!(dir.run(query).stdout.contains(&mark), "{query}");
    }
    assert!(dir.run(format!("ldmark lookup app {mark}")).stdout.contains("in_main"));

    let block = map.blocks.iter().filter(|block| block.function == "pick" && block.size > 1).nth(2).unwrap();
    let answer = dir.run(format!("ldmark lookup app {:#x}", block.address + 1)).stdout;
    for part in ["pick", "pick.o", &format!("{:#x}", block.address)] {
        assert!(answer.contains(part), "{part} is not in {answer}");
    }
}

scenario!(tables_filter_by_function, on[GCC]);
fn tables_filter_by_function(dir: &Scratch, tools: Toolchain) {
    let map = link(dir, tools);
    let pick = &objdump::symbols(dir, tools.cpu, "app")["pick"];
    let tables: [(_, Vec<_>); 3] = [
        ("calls", map.calls.iter().map(|call| call.address).collect()),
        ("blocks", map.blocks.iter().map(|block| block.address).collect()),
        ("fixups", map.fixups.iter().map(|fixup| fixup.address).collect()),
    ];
    for (table, addresses) in tables {
        let expected: Vec<_> = addresses.iter().filter(|at| pick.contains(at)).map(|at| format!("{at:#x}")).collect();
        let text = dir.run(format!("ldmark {table} app --function pick")).stdout;
        let first_column = text.lines().filter_map(|line| line.split_whitespace().next());
        assert_eq!(first_column.filter(|word| word.starts_with("0x")).collect::<Vec<_>>(), expected, "{text}");

        let json = dir.run(format!("ldmark {table} app --function pick --json")).stdout;
        let values = serde_json::Deserializer::from_str(&json).into_iter::<serde_json::Value>();
        assert!(
            values.map(Result::unwrap).count() > 0 && json.matches("\"address\"").count() == expected.len(),
            "{json}"
        );
    }
}

scenario!(names_are_demangled_for_people_only, on [GCC], needs "c++");
fn names_are_demangled_for_people_only(dir: &Scratch, tools: Toolchain) {
    let source = "#include \"ldmark.h\"\nnamespace shop { void sell(int) { LDMARK(\"sale\"); } }\nint main() {}";
    tools.compile(dir, "main.cc", source, "");
    assert_eq!(tools.link(dir, "", "main.o").only("sale").function, "_ZN4shop4sellEi");
    for query in ["show app", "lookup app sale"] {
        assert!(dir.run(format!("ldmark {query}")).stdout.contains("shop::sell(int)"), "{query}");
    }
}

scenario!(exit_codes, on[GCC]);
fn exit_codes(dir: &Scratch, tools: Toolchain) {
    link(dir, tools);
    for (query, code) in [
        ("lookup app in_main", 0),
        ("lookup app absent", 1),
        ("lookup app in_main absent", 1),
        ("lookup app 0x7777777", 1),
        ("calls app --function absent", 1),
        ("lookup absent in_main", 2),
        ("show main.c", 2),
        ("show", 2),
        ("no-such-command", 2),
    ] {
        let outcome = dir.attempt(format!("ldmark {query}"));
        assert!(outcome.status.code() == Some(code) && (code < 2 || !outcome.stderr.is_empty()), "{outcome}");
    }
    tools.link_wrapped(dir, "", "main.o pick.o");
    dir.attempt("ldmark movable app --function main").assert_refused(&["emit"]);
}

scenario!(a_map_can_be_named, on[GCC]);
fn a_map_can_be_named(dir: &Scratch, tools: Toolchain) {
    let map = link(dir, tools);
    dir.run("mv app.ldmark.json kept.json");
    assert!(dir.run("ldmark show app").stderr.contains("--map"));
    assert_eq!(Map::parse(&dir.run("ldmark show app --map kept.json --json").stdout), map);
}

scenario!(a_closed_pipe_ends_a_query_quietly, on[GCC]);
fn a_closed_pipe_ends_a_query_quietly(dir: &Scratch, tools: Toolchain) {
    link(dir, tools);
    for query in ["show app", "show app --json", "lookup app *", "calls app", "blocks app", "fixups app", "header"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = dir.command("ldmark");
        let output = command.args(query.split(' ')).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.stderr.is_empty() && matches!(output.status.code(), Some(0) | None), "{query}: {output:?}");
    }
}
