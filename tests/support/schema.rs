//! Every map that a test reads is held against `ldmark schema`.

use std::process::Command;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

pub struct Validator {
    schemas: Schemas,
    root: SchemaIndex,
}

impl Validator {
    pub fn new(schema: Value) -> Validator {
        const NAME: &str = "file:///ldmark.schema.json";
        let mut schemas = Schemas::new();
        let mut compiler = Compiler::new();
        compiler.add_resource(NAME, schema).unwrap();
        let root = compiler.compile(NAME, &mut schemas).expect("the schema is a valid one");
        Validator { schemas, root }
    }

    pub fn check(&self, map: &Value) -> Result<(), String> {
        self.schemas.validate(map, self.root).map_err(|error| format!("{error:#}"))
    }
}

pub fn printed() -> Value {
    let output = Command::new(super::program("ldmark")).arg("schema").output().unwrap();
    serde_json::from_slice(&output.stdout).expect("the schema is JSON")
}

#[track_caller]
pub fn assert_valid(map: &Value) {
    static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| Validator::new(printed()));
    if let Err(fault) = VALIDATOR.check(map) {
        panic!("the map breaks its schema: {fault:.3000}");
    }
}
