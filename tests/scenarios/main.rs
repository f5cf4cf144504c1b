//! Tests that take more than one source file and one link: a module a topic, a function a test.

mod block_maps;
mod blocks;
mod calls;
mod corruption;
mod coverage;
mod faults;
mod fixtures;
mod fixups;
mod imports;
mod inputs;
mod layouts;
mod lto;
mod options;
mod overrides;
mod passthrough;
mod queries;
mod recipes;
mod response_files;
mod routes;
mod select;
mod short_cuts;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod trust;

use support::{Scratch, Toolchain, Trial};

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    /// Adds a test under its function's name, once for each toolchain. `needs` lists the other programs that it runs.
    pub fn add<Test>(&mut self, test: Test, toolchains: impl IntoIterator<Item = Toolchain>, needs: &str)
    where
        Test: Fn(&Scratch, Toolchain) + Copy + Send + 'static,
    {
        let name = std::any::type_name::<Test>().trim_start_matches("scenarios::");
        self.0.extend(toolchains.into_iter().map(|tools| tools.trial(name, needs.split_whitespace(), test)));
    }
}

fn main() {
    let mut suite = Suite::default();
    for register in [
        routes::register,
        recipes::register,
        passthrough::register,
        options::register,
        inputs::register,
        response_files::register,
        layouts::register,
        overrides::register,
        lto::register,
        trust::register,
        faults::register,
        corruption::register,
        calls::register,
        blocks::register,
        fixups::register,
        select::register,
        coverage::register,
        queries::register,
        table::register,
        imports::register,
        block_maps::register,
        short_cuts::register,
    ] {
        register(&mut suite);
    }
    support::run_trials(suite.0);
}
