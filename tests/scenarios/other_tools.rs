//! The JSON map in the hands of other programs: validated, rewritten and read.

use serde_json::{Value, json};

use crate::fixtures::compile_branchy;
use crate::support::schema::{self, Validator};
use crate::support::{GCC, Scratch, Toolchain, beacon, repository, scenario};

fn link(dir: &Scratch, tools: Toolchain) -> Value {
    compile_branchy(dir, tools, "");
    tools.link_wrapped(dir, "--emit=calls,blocks,fixups", "main.o pick.o");
    serde_json::from_slice(&dir.read("app.ldmark.json")).unwrap()
}

scenario!(the_schema_describes_every_field, on[GCC]);
fn the_schema_describes_every_field(dir: &Scratch, tools: Toolchain) {
    let mut closed = schema::printed();
    closed["additionalProperties"] = false.into();
    for definition in closed["$defs"].as_object_mut().unwrap().values_mut() {
        definition["additionalProperties"] = false.into();
    }
    let validator = Validator::new(closed);
    validator.check(&link(dir, tools)).unwrap();
    let frozen = std::fs::read(repository().join("fixtures/v1/sample.ldmark.json")).unwrap();
    validator.check(&serde_json::from_slice(&frozen).unwrap()).unwrap();
}

scenario!(the_schema_refuses_a_wrong_map, on[GCC]);
fn the_schema_refuses_a_wrong_map(dir: &Scratch, tools: Toolchain) {
    let map = link(dir, tools);
    let validator = Validator::new(schema::printed());
    for (field, value) in [
        ("/version", json!(2)),
        ("/marks/0/address", json!(4409)),
        ("/marks/0/status", json!("discarded")),
        ("/calls/0/kind", json!("near")),
        ("/blocks/0/successors", json!(["1139"])),
    ] {
        let mut damaged = map.clone();
        *damaged.pointer_mut(field).unwrap() = value;
        assert!(validator.check(&damaged).is_err(), "{field}");
    }
}

scenario!(a_rewritten_map_reads_the_same, on[GCC]);
fn a_rewritten_map_reads_the_same(dir: &Scratch, tools: Toolchain) {
    let mut map = link(dir, tools);
    let original = dir.map("app");
    for table in map.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut) {
        table.reverse();
    }
    // Its keys are sorted too, and it is saved as Windows would.
    let text = serde_json::to_string_pretty(&map).unwrap().replace('\n', "\r\n");
    dir.write("app.ldmark.json", format!("\u{feff}{text}"));
    assert_eq!(dir.map("app"), original);
    link(dir, tools);

    dir.write("wide.json", Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes)));
    dir.attempt("ldmark show wide.json").assert_refused(&["wide.json", "UTF-16"]);
}

scenario!(the_python_example, on [GCC], needs "python3");
fn the_python_example(dir: &Scratch, tools: Toolchain) {
    link(dir, tools);
    let script = repository().join("examples/read_map.py");
    let printed = dir.run(format!("ldmark show app --json | python3 '{}'", script.display())).stdout;
    let mark = beacon::find(&dir.read("app"), tools.cpu, 1)[0];
    assert_eq!(printed, format!("{:#x} in_main in main\n", mark.address));
}
