//! Tests that register themselves, with a line above their own definition:
//!
//! ```ignore
//! scenario!(a_library_is_found, on EVERY_LINKER, needs "make c++");
//! fn a_library_is_found(dir: &Scratch, tools: Toolchain) { ... }
//! ```
//!
//! The test runs once for each toolchain, under the name `MODULE::FUNCTION::TOOLCHAIN`. `needs` lists the programs
//! that it runs besides the toolchain's own. A function may have several such lines, where its needs differ.

use libtest_mimic::Trial;

use super::scratch::Scratch;
use super::toolchain::Toolchain;

pub struct Scenario {
    /// The function's module, starting with the test program's name.
    pub module_path: &'static str,
    pub name: &'static str,
    pub toolchains: fn() -> Vec<Toolchain>,
    /// Separated by spaces.
    pub needs: &'static str,
    pub body: fn(&Scratch, Toolchain),
}

/// The linker gathers the elements, which `scenario!` defines.
#[linkme::distributed_slice]
pub static SCENARIOS: [Scenario];

macro_rules! scenario {
    ($function:ident, on $toolchains:expr) => {
        $crate::support::scenario!($function, on $toolchains, needs "");
    };
    ($function:ident, on $toolchains:expr, needs $needs:expr) => {
        const _: () = {
            #[linkme::distributed_slice($crate::support::SCENARIOS)]
            static SCENARIO: $crate::support::Scenario = $crate::support::Scenario {
                module_path: module_path!(),
                name: stringify!($function),
                toolchains: || Vec::from_iter($toolchains),
                needs: $needs,
                body: $function,
            };
        };
    };
}
pub(crate) use scenario;

impl Scenario {
    /// Every scenario of this test program, by module and name.
    pub fn all() -> Vec<&'static Scenario> {
        let mut all: Vec<&Scenario> = SCENARIOS.iter().collect();
        all.sort_by_key(|scenario| (scenario.module_path, scenario.name, scenario.needs));
        all
    }

    /// The function's module, without the test program's name.
    pub fn module(&self) -> &'static str {
        match self.module_path.split_once("::") {
            Some((_, module)) => module,
            None => self.module_path,
        }
    }

    pub fn trials(&self) -> Vec<Trial> {
        let name = format!("{}::{}", self.module(), self.name);
        let toolchains = (self.toolchains)();
        assert!(!toolchains.is_empty(), "{name} names no toolchain, so it would never run");
        toolchains.into_iter().map(|tools| tools.trial(&name, self.needs.split_whitespace(), self.body)).collect()
    }
}
